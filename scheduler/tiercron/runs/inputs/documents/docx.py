"""The text of a Word document, with tracked changes accepted. This runs in the child process."""

import re
from collections.abc import Iterator
from io import BytesIO
from xml.etree.ElementTree import Element, ParseError, fromstring
from zipfile import BadZipFile, ZipFile

from tiercron.core.errors import Failed

_UNPACKED = 64 * 2**20
_PARTS = ("header", "document", "footnotes", "endnotes", "footer")
_PART = re.compile(rf"word/({'|'.join(_PARTS)})\d*\.xml")
# `Fallback` repeats a text box for older programs, and `pPr` has tab stops, which are not tabs.
_NOT_SHOWN = frozenset({"del", "moveFrom", "Fallback", "pPr"})
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}


def text(data: bytes) -> str:
    try:
        with ZipFile(BytesIO(data)) as archive:
            parts = {
                part: _PARTS.index(named[1])
                for part in archive.infolist()
                if (named := _PART.fullmatch(part.filename))
            }
            if sum(part.file_size for part in parts) > _UNPACKED:
                raise Failed(f"it unpacks to more than the limit of {_UNPACKED >> 20} MiB")
            texts = [
                "\n".join(_lines(fromstring(archive.read(part)))).strip()
                for part in sorted(parts, key=parts.__getitem__)
            ]
    except (BadZipFile, ParseError):
        raise Failed("it is a damaged DOCX") from None
    if not any(texts):
        raise Failed("it is a DOCX with no text; a scan needs OCR first")
    return "\n\n".join(filter(None, dict.fromkeys(texts)))  # Sections repeat their headers.


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]  # Strict documents have another namespace.


def _find(element: Element, *names: str) -> Iterator[Element]:
    """The outermost elements with these names, through content controls and other wrappers."""
    for child in element:
        if _name(child) in names:
            yield child
        elif _name(child) not in _NOT_SHOWN:
            yield from _find(child, *names)


def _lines(element: Element) -> Iterator[str]:
    for block in _find(element, "p", "tr"):
        if _name(block) == "p":
            listed = block.find("{*}pPr/{*}numPr") is not None
            yield "- " * listed + "".join(_pieces(block))
        elif block.find("{*}trPr/{*}del") is None:
            yield f"| {' | '.join(_cells(block))} |"


def _pieces(paragraph: Element) -> Iterator[str]:
    for piece in _find(paragraph, "t", "txbxContent", *_CHARACTERS):
        if _name(piece) == "txbxContent":
            yield "\n".join(["", *_lines(piece), ""])
        else:
            yield _CHARACTERS.get(_name(piece), piece.text or "")


def _cells(row: Element) -> Iterator[str]:
    """Merged and skipped cells leave empty ones, so that each value stays under its heading."""
    yield from [""] * _count(row, "{*}trPr/{*}gridBefore")
    for cell in _find(row, "tc"):
        yield " ".join(" ".join(_lines(cell)).split()).replace("|", r"\|")
        yield from [""] * (_count(cell, "{*}tcPr/{*}gridSpan") - 1)


def _count(element: Element, path: str) -> int:
    found = element.find(path)
    return 0 if found is None else int(next(iter(found.attrib.values()), 0))
