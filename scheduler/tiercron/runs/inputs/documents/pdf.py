"""The text of a PDF. This runs in the child process."""

import re
from contextlib import closing

import pypdfium2 as pdfium
from pypdfium2 import raw

from tiercron.core.errors import Failed

_LOCKED = (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
_MOST_PAGES = 5000
_STAMP = 60  # Scanners and fax machines add a line of their own to the picture of a page.
_MANY_SHAPES = 50  # Letters that were turned into outlines.
_UNREADABLE = re.compile(r"[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_HYPHEN_AT_LINE_END = re.compile(r"(?<=\w)[\x02\ufffe]")


def text(data: bytes) -> str:
    """A page that cannot be read is marked in its place, so that no reader takes it for blank."""
    try:
        with closing(pdfium.PdfDocument(data)) as pdf:
            if len(pdf) > _MOST_PAGES:
                raise Failed(f"it is a PDF of more than the limit of {_MOST_PAGES:,} pages")
            pdf.init_forms()
            pages = [_page(pdf, index) for index in range(len(pdf))]
    except pdfium.PdfiumError as error:
        locked = error.err_code in _LOCKED
        fault = "an encrypted PDF; save it without a password" if locked else "a damaged PDF"
        raise Failed(f"it is {fault}") from None
    read, scanned = sum(map(bool, pages)), pages.count(None)
    if not read or scanned > read:
        where = f" on {scanned} of its {len(pages)} pages" if read else ""
        raise Failed(f"it is a PDF with no text{where}; a scan needs OCR first, as by ocrmypdf")
    return "\n\n".join(
        page or f"[Page {number} is a picture, and its text could not be read.]"
        for number, page in enumerate(pages, 1)
        if page != ""
    )


def _page(pdf: pdfium.PdfDocument, index: int) -> str | None:
    """Empty for a blank page, and None for one that shows something other than text."""
    if pdf.formenv:  # What was typed into a form is no part of the page until it is flattened.
        with closing(pdf[index]) as page:
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    with closing(pdf[index]) as page:
        found: str = page.get_textpage().get_text_bounded()
        if 2 * len(_UNREADABLE.findall(found)) > len("".join(found.split())):
            return None  # Its font does not say which letters it draws.
        found = _HYPHEN_AT_LINE_END.sub("-\n", found.replace("\r\n", "\n")).strip()
        if len(found) > _STAMP:
            return found
        shapes = list(page.get_objects())
        pictures = [shape.get_bounds() for shape in shapes if shape.type == raw.FPDF_PAGEOBJ_IMAGE]
        if not found:
            return None if pictures or len(shapes) > _MANY_SHAPES else ""
        covered = sum((right - left) * (top - bottom) for left, bottom, right, top in pictures)
        return None if covered > 0.8 * page.get_width() * page.get_height() else found
