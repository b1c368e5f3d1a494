"""The text of PDF, DOCX and XLSX documents, which are known by their bytes and not their names."""

import re

from tiercron.core.errors import Failed
from tiercron.core.process import MAX_INPUT
from tiercron.runs.inputs.documents.child import in_child

MAX_DOCUMENT = 64 * 2**20
"""The most bytes of a document that is an item. Most of them are pictures, and not kept."""
ENDINGS = (".pdf", ".docx", ".xlsx")

_PDF = re.compile(rb"(?:\xef\xbb\xbf)?\s*%PDF-\d")
_ZIP = b"PK\x03\x04"
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"


def kind_of(data: bytes) -> str | None:
    if _PDF.match(data):
        return "pdf"
    if data.startswith(_COMPOUND_FILE):
        return "compound"
    if data.startswith(_ZIP):
        # A zip ends with the names of its parts, after any document that is embedded in it.
        place, kind = max(
            (data.rfind(b"word/document"), "docx"), (data.rfind(b"xl/workbook"), "xlsx")
        )
        return kind if place >= 0 else None
    return None


def document_text(data: bytes) -> str | None:
    """Blocking. None if it is no document. Raises Failed, with a reason that calls it "it"."""
    if not (kind := kind_of(data)):
        return None
    if kind == "compound":
        fix = "save it as DOCX or XLSX, without a password"
        raise Failed(f"it is an encrypted or an old Office document; {fix}")
    text: str = in_child(f"{__name__}.{kind}:text", data)
    if len(text) > MAX_INPUT:
        raise Failed("its text is over the limit of 20 MiB")
    return text
