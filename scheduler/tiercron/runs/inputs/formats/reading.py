"""Which format some bytes have, the values that they list, and those values as a prompt's text."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any, TextIO
from urllib.parse import urlsplit

from tiercron.config.job import Format
from tiercron.core.errors import Failed
from tiercron.core.items import Around, ignore
from tiercron.core.text import NotText, open_text
from tiercron.runs.inputs import feeds
from tiercron.runs.inputs.formats import delimited, json_lists, xlsx

_SNIFFED = 16_000
_ENDINGS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".rss", ".atom", ".rdf"), "feed"),
    ".json": "json",
}
_CONTENT_TYPES: tuple[tuple[str, Format], ...] = (
    (r"ndjson|jsonl|json-lines", "jsonl"),
    (r"[/+]json$", "json"),
    (r"rss|atom|rdf", "feed"),
    (r"csv|separated-values", "csv"),
    (r"spreadsheetml", "xlsx"),
)
_FEED_NAME = re.compile(r"(?i)(?:\.xml|/(?:rss2?|atom|feed)/?)$")
_JSON_FEED = re.compile(rb'"version"\s*:\s*"https?:\\?/\\?/jsonfeed\.org')
_JSON = re.compile(r'\s*(?:\{\s*["}]|\[\s*[{\]]|\[\s*"[^"\n]*"\s*[,\]])')
_WEB_PAGE = re.compile(
    r"\s*(?>(?:<\?.*?\?>\s*|<!--.*?-->\s*)*)<(?:!doctype\s+html|html|head|body)[\s>]", re.I | re.S
)
_NAMES = {"feed": "a feed", "csv": "CSV", "json": "JSON", "jsonl": "JSON Lines"}


def format_of(name: str, content_type: str, data: bytes) -> Format:
    """`name` is a file's name or a URL. What says nothing of its format is `text`."""
    path = urlsplit(name).path if "://" in name else name
    kind = content_type.partition(";")[0].strip().lower()
    by_type = next((format for words, format in _CONTENT_TYPES if re.search(words, kind)), None)
    format = _ENDINGS.get(PurePosixPath(path).suffix.lower()) or by_type
    if format in (None, "json") and _is_json_feed(data):
        return "feed"
    if format:
        return format
    if data.startswith(b"PK") and b"xl/workbook.xml" in data:
        return "xlsx"
    # Only ASCII matters here, and without its zeros UTF-16 reads as that.
    head, end = (
        part.replace(b"\0", b"").decode("ascii", "ignore")
        for part in (data[:_SNIFFED], data[-1000:])
    )
    if feeds.feed_start(head + end, kind) is not None:
        return "feed"
    if _FEED_NAME.search(path) and (_WEB_PAGE.match(head) or not data.strip()):
        return "feed"  # So that an error page is refused, and not taken for the feed's one item.
    return "json" if _JSON.match(head) else "text"


def records(
    data: bytes,
    format: Format,
    *,
    json_path: str | None,
    encoding: str | None,
    content_type: str = "",
    base: str = "",
) -> Iterator[Any]:
    """The values that `data` lists. `base` is the address against which links are resolved."""
    format = true_format(data, format, json_path)
    return (value for _, value in numbered(data, format, json_path, encoding, content_type, base))


def true_format(data: bytes, format: Format, json_path: str | None) -> Format:
    """A JSON Feed is a feed, unless `json_path` asks for its JSON as it is."""
    if format in ("json", "feed") and _is_json_feed(data):
        return "json" if json_path else "feed"
    return format


def numbered(
    data: bytes,
    format: Format,
    json_path: str | None,
    encoding: str | None,
    content_type: str,
    base: str,
    around: Around = ignore,
    assumed: Around = ignore,
) -> Iterator[tuple[int, Any]]:
    """Each value after its line or row, or in a feed or a JSON list its position."""
    if format == "xlsx" and not json_path:
        yield from xlsx.read(data, around, assumed)
        return
    text = _opened(data, format, encoding, content_type)
    head = text.read(_SNIFFED)
    text.seek(0)
    if _WEB_PAGE.match(head) and (format in _NAMES or json_path):
        wanted = "JSON" if json_path else _NAMES[format]
        raise Failed(f"it is a web page, not {wanted}; it may be an error or a login page")
    if json_path and format not in ("json", "jsonl"):
        raise Failed(f"`json_path` needs JSON, but this is read as {format}; set `format: json`")
    match format:
        case "csv" if _JSON.match(head):
            raise Failed("it is JSON, not CSV; it may be an error message")
        case "csv":
            yield from delimited.read(text, around, assumed)
        case "json":
            yield from enumerate(json_lists.read(text, json_path, around), 1)
        case "jsonl":
            yield from json_lists.read_lines(text, json_path, around)
        case "feed" if _JSON.match(head):
            yield from enumerate(feeds.json_entries(json_lists.whole(text), base, around), 1)
        case "feed":
            yield from enumerate(feeds.entries(text.read(), base, around), 1)
        case "lines":
            yield from ((n, line.rstrip()) for n, line in enumerate(text, 1) if line.strip())
        case _:
            if (whole := text.read()).strip():
                yield 1, whole


def as_text(values: Iterable[Any], format: Format) -> str:
    """What a prompt gets for a list."""
    parts = []
    for value in values:
        fields = value.keys() if isinstance(value, dict) else set()
        if format == "feed" and fields >= feeds.FIELDS:
            parts.append(f"{feeds.entry_text(value)}\n")
        elif format == "text" and fields == {"path", "text"}:
            parts.append(f"==> {value['path']} <==\n{value['text'].rstrip()}\n")
        elif format in ("lines", "text") and isinstance(value, str):
            parts.append(value)
        else:
            parts.append(json.dumps(value, ensure_ascii=False))
    text = "\n".join(parts)
    return text.removesuffix("\n") if format == "feed" else text


def _opened(data: bytes, format: Format, encoding: str | None, content_type: str) -> TextIO:
    from tiercron.runs.inputs.charsets import declared_encodings

    # Only a feed declares its own encoding. A cell or a field may quote any page.
    declared = declared_encodings(data if format == "feed" else b"", content_type)
    try:
        return open_text(data, declared, encoding)
    except NotText as error:
        hint = "; for a workbook, set `format: xlsx`" if data.startswith(b"PK") else ""
        raise Failed(f"it {error}{hint}") from None


def _is_json_feed(data: bytes) -> bool:
    start = data[:100].removeprefix(b"\xef\xbb\xbf").lstrip()
    return start.startswith(b"{") and _JSON_FEED.search(data) is not None
