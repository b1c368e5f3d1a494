"""YAML as it is written: mappings, lists and text. The models decide what a text means."""

import json
import re
import sys
from collections.abc import Iterable
from dataclasses import field
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from tiercron.config.files import MAX_BYTES, read_bytes
from tiercron.config.problems import (
    MOST_SHOWN,
    ConfigError,
    Fault,
    Place,
    Problem,
    may_be_secret,
    quoted,
)
from tiercron.core.frozen import frozen

Loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_MAX_DEPTH = 50
_MAX_WEIGHT = 4 * MAX_BYTES  # Characters, with aliases written out.
_NODE_WEIGHT = 16
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_NUMBER = re.compile(r"[-+]?(?=\.?[0-9])(0|[1-9][0-9]{0,99})?(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?")

_QUOTE = "put the value in quotes"
_TABS = "indent with spaces, not tabs"
_INDENT = f"check the indentation; {_QUOTE} if it has quotes, brackets or braces in it"
# A part of the parser's complaint, and what usually cures it.
_FIXES = {
    "nesting depth": f"the limit is {_MAX_DEPTH} levels",
    "tab character": _TABS,
    "alias": f"{_QUOTE} if it starts with *",
    "cannot start any token": f"{_QUOTE} if it starts with @, % or `, and {_TABS}",
    "mapping values are not allowed": f"{_QUOTE} if it has ': ' in it, or check the indentation",
    "escape": "use single quotes around a value with backslashes",
    "quoted scalar": "close the quotes, and use single quotes around backslashes",
    "flow": f"close the bracket, and {_QUOTE} if it has ${{VAR}}, {{{{ }}}} or a URL in it",
    "simple key": "write each setting as `name: value`, and indent the lines of a long value",
}
_PASTED = {
    rb"(?m)^ *(?:-|[\w-]+:)?\xc2\xa0": (
        "has a no-break space, which YAML takes for a letter; type an ordinary space"
    ),
    rb"(?m)^(?:\xef\xbb\xbf)?```": "has a Markdown code fence; remove the lines of ```",
}


class Plain(str):
    """A scalar without quotes: `12:30`, `no` or `1.10`, still as it was written."""

    __slots__ = ()


def as_json(value: Any) -> Any:
    """Give unquoted numbers, `true` and `false` their JSON types, as YAML 1.2 does."""
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if not isinstance(value, str):
        return value
    if isinstance(value, Plain):
        if value.lower() in ("true", "false"):
            return value.lower() == "true"
        if number := _NUMBER.fullmatch(value):
            return float(value) if number[2] or number[3] else int(value)
    return str(value)


def on_one_line(value: object) -> str:
    """As YAML that is quoted only where it must be, also inside brackets or braces."""
    listed = yaml.safe_dump(
        [value], default_flow_style=True, width=10**6, sort_keys=False, allow_unicode=True
    )
    return listed.strip()[1:-1]


@frozen
class Document:
    file: str
    data: dict[str, Any] = field(repr=False)
    source: bytes = field(default=b"", repr=False)

    @property
    def text(self) -> str:
        return self.source.decode(json.detect_encoding(self.source), "replace")

    def problems(self, faults: Iterable[Fault]) -> list[Problem]:
        """Find each fault's line. Only a broken file pays for this second reading."""
        root = yaml.compose(self.source, Loader)
        shown = islice(faults, MOST_SHOWN)
        return [Problem(self.file, _line(root, at), text, _dotted(at)) for at, text in shown]

    def error(self, faults: Iterable[Fault]) -> ConfigError:
        return ConfigError(*_pasting_faults(self.file, self.source), *self.problems(faults))


def _pasting_faults(file: str, source: bytes) -> list[Problem]:
    """Causes that come with text copied from a web page, and that the parser does not name."""
    return [
        Problem(file, source.count(b"\n", 0, found.end()) + 1, why)
        for pattern, why in _PASTED.items()
        if (found := re.search(pattern, source))
    ]


def _line_of(marked: Any) -> int:
    return int(marked.start_mark.line) + 1


def _line(node: yaml.Node | None, place: Place) -> int | None:
    line = None
    for step in place:
        if isinstance(node, yaml.MappingNode):
            pairs = [pair for pair in node.value if pair[0].value.lower() == str(step).lower()]
            if not pairs:
                break
            marked, node = pairs[-1]
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            if step >= len(node.value):
                break
            marked = node = node.value[step]
        else:
            break
        line = _line_of(marked)
    return line


def _dotted(place: Place) -> str:
    steps = (
        f"[{step}]"
        if isinstance(step, int)
        else ".(not shown)"
        if may_be_secret(step)
        else f".{step}"
        for step in place
    )
    return "".join(steps).removeprefix(".")


class _Refusal(Exception):
    def __init__(self, event: Any, message: str) -> None:
        super().__init__(message)
        self.line = _line_of(event)


class _Builder:
    """Builds values from the parser's events, so that limits hold before memory is spent."""

    def __init__(self, source: bytes) -> None:
        self._next: Any = Loader(source).get_event
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._weight = 0
        self._deepest = 0
        self.duplicates: list[tuple[int, str]] = []

    def document(self) -> Any:
        self._next()
        found = None
        while isinstance(start := self._next(), yaml.DocumentStartEvent):
            value = self._value(self._next(), 1)
            if value is not None and found is not None:
                raise _Refusal(start, "a second document starts here; keep one in each file")
            found = found if value is None else value
            self._next()
        return found

    def _spend(self, event: Any, weight: int, depth: int) -> None:
        self._weight += weight
        self._deepest = max(self._deepest, depth)
        if depth > _MAX_DEPTH:
            raise _Refusal(event, f"is nested deeper than the limit of {_MAX_DEPTH} levels")
        if self._weight > _MAX_WEIGHT:
            raise _Refusal(event, "has too many values: the limit is 4 MiB with aliases expanded")

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise _Refusal(event, f"no such anchor comes before this alias; {_FIXES['alias']}")
            value, weight, height = self._anchors[event.anchor]
            self._spend(event, weight, depth + height)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise _Refusal(event, f"YAML tags are not supported; {_QUOTE} if it starts with !")
        if event.anchor is None:
            return self._node(event, depth)
        weight, deepest, self._deepest = self._weight, self._deepest, depth
        value = self._node(event, depth)
        self._anchors[event.anchor] = value, self._weight - weight, self._deepest - depth
        self._deepest = max(self._deepest, deepest)
        return value

    def _node(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.ScalarEvent:
            self._spend(event, _NODE_WEIGHT + len(event.value), depth - 1)
            if not event.implicit[0]:
                return event.value
            return None if event.value in _NULLS else Plain(event.value)
        self._spend(event, _NODE_WEIGHT, depth)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(depth)
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(event, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        items: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                raise _Refusal(event, f"a name was expected; {_QUOTE} if it starts with {{{{")
            self._node(event, depth + 1)
            key, value = sys.intern(event.value), self._value(self._next(), depth + 1)
            if key == "<<" and event.implicit[0]:
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise _Refusal(event, "<< merges only mappings")
                    merged = other | merged
                continue
            if key in items:
                message = f"duplicate key {quoted(key)}; keep one of them"
                self.duplicates.append((_line_of(event), message))
            items[key] = value
        return merged | items if merged else items


def _syntax_problem(file: str, error: yaml.MarkedYAMLError) -> Problem:
    # str(error) is not used: it may quote the line, secrets included.
    complaint = f"{error.problem} {error.context or ''}".strip()
    fix = next((fix for part, fix in _FIXES.items() if part in complaint), _INDENT)
    # An open quote or bracket is noticed only later; the fault is where it began.
    began = any(part in complaint for part in ("quoted scalar", "flow", "simple key"))
    mark = (began and error.context_mark) or error.problem_mark
    return Problem(file, mark.line + 1 if mark else None, f"not valid YAML ({complaint}); {fix}")


def parse_document(file: str, source: bytes) -> Document:
    try:
        builder = _Builder(source)
        data = builder.document()
    except _Refusal as refusal:
        raise ConfigError(Problem(file, refusal.line, str(refusal))) from None
    except yaml.MarkedYAMLError as error:
        raise ConfigError(*_pasting_faults(file, source), _syntax_problem(file, error)) from None
    except yaml.reader.ReaderError as error:
        line = source.count(b"\n", 0, error.position) + 1
        message = f"is not UTF-8 text ({error.reason}); save it as UTF-8"
        raise ConfigError(Problem(file, line, message)) from None
    if builder.duplicates:
        raise ConfigError(*(Problem(file, *duplicate) for duplicate in builder.duplicates))
    if not isinstance(data, dict | None):
        message = "write each setting as `name: value`, with a space after the colon"
        raise ConfigError(*_pasting_faults(file, source), Problem(file, 1, message))
    return Document(file, data or {}, source)


def read_document(root: Path, file: str) -> Document:
    return parse_document(file, read_bytes(root, file))
