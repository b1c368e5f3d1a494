"""Bytes as text. A byte that cannot be read is written as `\\xff`, so no edit goes unseen."""

import codecs
import io
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TextIO

_SNIFFED = 8000
_SAMPLE = 100_000
_STRAY = 100  # One byte in this many may be wrong, as in a log that two programs write.
_DOCUMENT = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:%PDF-\d|%!PS-Adobe)")  # Often all printable.
_CONTROLS = re.compile(r"[\x00-\x06\x0e-\x19]")
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")


class NotText(ValueError):
    """The message ends a sentence that begins with the name of the bytes."""


def read_text(data: bytes, declared: Iterable[str] = ()) -> str:
    """Raises NotText. `declared` are the encodings that the source claims, likeliest first."""
    return data.decode(_text_encoding(data, declared), "backslashreplace")


def text_in(data: bytes, encoding: str | None, declared: Iterable[str] = ()) -> str:
    """`read_text`, unless the user has chosen an `encoding`."""
    return open_text(data, (), encoding).read() if encoding else read_text(data, declared)


def open_text(data: bytes, declared: Iterable[str], encoding: str | None) -> TextIO:
    """Like `read_text`, but a piece at a time, and with every line ending read as `\\n`.

    `encoding` is the user's choice, and overrides what is found.
    """
    if encoding is None:
        encoding = _text_encoding(data, declared)
    elif _wrong_bytes(data, encoding) > max(8, len(data) // _STRAY):
        raise NotText(f"is not text in {encoding}")
    if codecs.lookup(encoding).name == "utf-8":
        encoding = "utf-8-sig"
    return io.TextIOWrapper(io.BytesIO(data), encoding, "backslashreplace")


def decode(data: bytes) -> str:
    """Like `read_text`, for output that must be kept whatever it is."""
    return data.decode(_encoding(data, ()), "backslashreplace")


def _text_encoding(data: bytes, declared: Iterable[str]) -> str:
    if _DOCUMENT.match(data):
        raise NotText("is not text, but a PDF or PostScript document")
    encoding = _encoding(data, declared)
    head = data[: 4 * _SNIFFED].decode(encoding, "backslashreplace")[:_SNIFFED]
    if len(_CONTROLS.findall(head)) > max(2, len(head) // _STRAY):
        raise NotText("is not text")
    if _wrong_bytes(data, encoding) > max(8, len(data) // _STRAY):
        raise NotText(f"is not text, or mixes {encoding} with another encoding")
    return encoding


def _encoding(data: bytes, declared: Iterable[str]) -> str:
    wide = json.detect_encoding(data)  # By a byte order mark, or the zeros of UTF-16 and UTF-32.
    if wide != "utf-8" and (not wide.endswith(("-le", "-be")) or _is_wide(data)):
        return wide
    if not data.isascii() and _is_utf8(data):  # Whatever is declared: it is no accident.
        return "utf-8"
    for encoding in declared:
        with suppress(LookupError, ValueError):
            if not codecs.lookup(encoding).name.startswith(("utf-16", "utf-32")):
                _length(data, encoding, "strict")
                return encoding
    if data.isascii():
        return "utf-8"
    import chardet

    guess = chardet.detect(_sample(data), encoding_era=chardet.EncodingEra.MODERN_WEB)
    return guess["encoding"] or "utf-8"


def _is_wide(data: bytes) -> bool:
    head = data[:_SNIFFED]
    return len(data) % 2 == 0 and head.count(0) * 10 > len(head)


def _is_utf8(data: bytes) -> bool:
    """Whether it is UTF-8 but for stray bytes, which a detector would take for another encoding.

    Other encodings seldom form a valid sequence, and hardly ever a whole word of them.
    """
    if not (wrong := _wrong_bytes(data, "utf-8")):
        return True
    right = len(data.decode(errors="ignore")) - len(data.decode("ascii", "ignore"))
    words = _NOT_ASCII.findall(_sample(data))
    return right >= 2 * wrong or 4 * sum(not _wrong_bytes(w, "utf-8") for w in words) >= len(words)


def _sample(data: bytes) -> bytes:
    """The part that can tell encodings apart, however much ASCII comes before it."""
    start = max(0, first.start() - 200) if (first := _NOT_ASCII.search(data)) else 0
    return data[start : start + _SAMPLE]


def _wrong_bytes(data: bytes, encoding: str) -> int:
    if encoding == "utf-8" and data.isascii():
        return 0
    with suppress(UnicodeError):
        _length(data, encoding, "strict")
        return 0
    try:
        return _length(data, encoding, "replace") - _length(data, encoding, "ignore")
    except UnicodeError:  # UTF-16 without a byte order mark.
        return len(data)


def _length(data: bytes, encoding: str, errors: str) -> int:
    """In characters. The whole text could take four times the memory of its bytes."""
    text = io.TextIOWrapper(io.BytesIO(data), encoding, errors, newline="")
    return sum(map(len, iter(lambda: text.read(_SAMPLE), "")))
