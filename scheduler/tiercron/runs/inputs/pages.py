"""A download as text for a model. The same content always gives the same text."""

import html
import re
import threading
from http import HTTPStatus

from tiercron.config.job import Job, UrlInput
from tiercron.core.errors import Failed
from tiercron.core.text import NotText, text_in
from tiercron.runs.inputs.charsets import declared_encodings
from tiercron.runs.inputs.documents import document_text
from tiercron.runs.inputs.feeds import feed_start, feed_text, first_element
from tiercron.runs.inputs.fetch import Download
from tiercron.runs.inputs.html_text import markdown
from tiercron.runs.inputs.links import without_tokens

_NOT_TEXT = re.compile(r"(image/(?!svg)|audio/|video/|font/|application/(pdf|zip|gzip))")
_CONVERSIONS = threading.Semaphore(4)  # A large page takes hundreds of megabytes for a moment.


def page_text(page: Download, job: Job, spec: UrlInput) -> str:
    """Blocking. What a job gets of a page or a document."""
    text = document_text(page.body)
    with _CONVERSIONS:
        if text is None:
            text = readable(
                page,
                may_be_empty=job.when == "nonempty",
                encoding=spec.encoding,
                as_it_is=spec.format == "text",
            )
        return text if keeps_tokens(job, spec) else without_tokens(text)


def keeps_tokens(job: Job, spec: UrlInput) -> bool:
    """A command may need a signed link whole, and a sensitive run is local in any case."""
    return bool(job.sensitive or (job.command and not spec.extract))


def readable(
    page: Download, *, may_be_empty: bool, encoding: str | None = None, as_it_is: bool = False
) -> str:
    """Blocking. Feeds become their entries, HTML becomes Markdown, other text stays as it is.

    A blank body is more often a fault of the site than news, so it fails unless `may_be_empty`.
    """
    kind = page.content_type.lower()
    try:
        if _NOT_TEXT.match(kind):
            raise NotText("is not text, or a PDF, DOCX or XLSX document")
        declared = declared_encodings(page.body, page.content_type)
        text = text_in(page.body, encoding, declared).replace("\r\n", "\n")
    except NotText as error:
        fix = "use `image:` for a picture, or convert it by `command:`"
        raise Failed(f"the page {error}; {fix}") from None
    if not text.strip():
        if may_be_empty or page.status == HTTPStatus.NO_CONTENT:
            return ""
        raise Failed("the page has no text; if that means no news, set `when: nonempty`")
    if as_it_is:
        return text
    if (start := feed_start(text, kind)) is not None:
        return feed_text(text[start:], page.base)
    # Many servers call everything HTML, and converting would run the lines of a text together.
    is_data = text.lstrip()[0] in "{[" and text.rstrip()[-1] in "}]"
    element = first_element(text)
    if element in ("html", "head", "body") or ("html" in kind and "<" in text and not is_data):
        if text := markdown(text, page.base):
            return text
        raise Failed("the page has no text; if scripts draw it, read the address that they read")
    return html.unescape(text) if "html" in kind and not is_data else text
