"""The key that identifies an item from run to run, and repeats within one list."""

import json
import re
from typing import Any

from tiercron.config.job import Format
from tiercron.core.errors import Failed
from tiercron.core.hashes import text_hash
from tiercron.core.items import Item, ItemSink
from tiercron.runs.inputs import feeds
from tiercron.runs.inputs.formats.quoting import listed, quoted
from tiercron.runs.inputs.formats.reading import numbered, true_format
from tiercron.runs.inputs.formats.table import AS_A_FOOTER

MAX_KEY = 200
_OWN_KEY = 80  # A line of up to this length is its own key.
_UNITS = {"csv": "line", "jsonl": "line", "lines": "line", "xlsx": "row"}
_WORLDWIDE_ID = re.compile(r"(?i)://|^(?:urn|tag|oai|doi|yt):|[\da-f]{8}(?:-?[\da-f]{4}){4}")
_TRACKING = re.compile(r"[?&]utm_\w+=[^&#]*")
_ABSENT = object()
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode

# Repeats are found by numbers of 60 bits, which take a third of the memory that keys would.
_KEY_MASK = 2**60 - 1
_CONTENT_MASK = 2**36 - 1
_PLACES = 2**24


class Lister:
    """Hands the items of one input to a sink, each once, from any number of files or pages."""

    def __init__(self, sink: ItemSink, key: str | None) -> None:
        self._sink, self._key = sink, key
        self._seen: dict[int, int] = {}
        """By the hash of a key: the hash of its item, and the item's place."""
        self._places = 0
        """Places count on from one file or page to the next."""

    def _assumed(self, layout: str) -> None:
        # A wrong header would not have the field that `key` names.
        if not self._key or layout.endswith(AS_A_FOOTER):
            self._sink.assumed(layout)

    def add(
        self,
        data: bytes,
        format: Format,
        *,
        json_path: str | None,
        encoding: str | None,
        content_type: str = "",
        base: str = "",
    ) -> None:
        format = true_format(data, format, json_path)
        unit, start = _UNITS.get(format, "item"), self._places
        told = self._sink.around, self._assumed
        values = numbered(data, format, json_path, encoding, content_type, base, *told)
        for number, value in values:
            if format == "lines" and self._places == start:
                self._sink.first_line(value)
            self._places = start + number
            if self._key is None:
                key, content = _default_key(value, format, base), 0
            else:
                key = _field_key(value, self._key, f"{unit} {number}")
                content = hash(_canonical(value)) & _CONTENT_MASK
            if (seen := self._seen.get(short := hash(key) & _KEY_MASK)) is None:
                self._seen[short] = content * _PLACES + min(self._places, _PLACES - 1)
                if self._sink.wants(key):
                    self._sink.add(Item(key, value))
            elif seen // _PLACES != content:
                first = seen % _PLACES - start
                other = f"{unit} {first}" if first > 0 else "an item of an earlier page or file"
                raise _bad_key(
                    f"{unit} {number} and {other} differ, but both have the key {quoted(key)}; "
                    "`key` must name a field that no two items share",
                    value,
                    quoted(key),
                )
            elif self._key is None and format != "feed" and seen % _PLACES > start:
                self._sink.repeated()


def _field_key(value: Any, field: str, place: str) -> str:
    found = _field(value, field)
    if found is _ABSENT and field.startswith("$."):
        found = _field(value, field[2:])
    if found is _ABSENT and isinstance(value, dict):  # One export says `ID`, and the next `id`.
        alike = [name for name in value if name.casefold() == field.casefold()]
        found = value[alike[0]] if len(alike) == 1 else _ABSENT
    if isinstance(found, str) and (text := found.strip()):
        return _printable(text)
    if isinstance(found, int | float):
        is_whole = isinstance(found, float) and found.is_integer()
        return _printable(json.dumps(int(found) if is_whole else found))
    if found is _ABSENT:
        fault = f"has no field `{field}` for its key"
    elif isinstance(found, list | dict):
        fault = f"has a list or an object in `{field}`, and a key must be one value"
    else:
        fault = f"has nothing in `{field}`, which is its key"
    inner = field.rpartition(".")[0]
    if found is _ABSENT and inner and isinstance(parent := _field(value, inner), dict):
        raise _bad_key(f"{place} {fault}", {f"{inner}.{name}": None for name in parent})
    raise _bad_key(f"{place} {fault}", value)


def _field(value: Any, path: str) -> Any:
    """A dot goes one level down, unless it is part of a field's name."""
    if isinstance(value, list):
        value = {str(index): member for index, member in enumerate(value)}
    if not isinstance(value, dict):
        return _ABSENT
    if path in value:
        return value[path]
    for dot in re.finditer(r"\.", path := re.sub(r"\[(\d+)\]", r".\1", path).lstrip(".")):
        found = _field(value.get(path[: dot.start()]), path[dot.end() :])
        if found is not _ABSENT:
            return found
    return value.get(path, _ABSENT)


def _bad_key(reason: str, value: Any, *quotes: str) -> Failed:
    if isinstance(value, dict) and value:
        return Failed(f"{reason}; its fields are {listed(value)}", quotes=(listed(value), *quotes))
    hint = "; check `format`, or leave `key` out" if isinstance(value, str) else ""
    return Failed(f"{reason}; it has no fields{hint}", quotes=quotes)


def _default_key(value: Any, format: Format, base: str) -> str:
    if format == "feed" and isinstance(value, dict) and value.keys() >= feeds.FIELDS:
        return _printable(_entry_key(value, base))
    text = value if isinstance(value, str) else _canonical(value)
    plain = isinstance(value, str | int) and 0 < len(text) <= _OWN_KEY and text == text.strip()
    return text if plain and text.isprintable() else _digest(text)


def _entry_key(entry: dict[str, Any], base: str) -> str:
    """An id such as `42` means something only together with its link, or else its feed."""
    name: str = entry["id"]
    link: str = entry["link"]
    if _WORLDWIDE_ID.search(name):
        return name
    # In RSS an id stands in for a missing link, which then says nothing more.
    if link and link not in (name, feeds.absolute(name, base)):
        return f"{_TRACKING.sub('', link)} {name}".rstrip()
    if name:
        return f"{name} {_digest(base.partition('?')[0] + entry['feed'])}"
    dated = entry["title"] and entry["published"]
    return _digest(_canonical([entry["title"], entry["published"], "" if dated else entry["text"]]))


def _printable(key: str) -> str:
    if len(key) <= MAX_KEY and key.isprintable():
        return key
    digest = _digest(key)
    start = "".join(c if c.isprintable() else " " for c in key[: MAX_KEY - len(digest) - 1])
    return f"{start.strip()}~{digest}"


def _digest(text: str) -> str:
    """Starts with a letter, so that it is never taken for a number."""
    return "h" + text_hash(text, 23)
