"""Edit a top-level list of the settings file, and leave every other character as it is.

Loading and dumping would indent the file anew, and drop the comments that follow a removed item.
So the parser only says where things are, and the text is cut there.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml import events

from tiercron.config.document import (
    Document,
    Loader,
    as_json,
    on_one_line,
    parse_document,
    read_document,
)
from tiercron.config.home import Home, build_home, settings_file
from tiercron.config.problems import ConfigError, Problem
from tiercron.core.files import replace_file
from tiercron.core.frozen import frozen


@frozen
class _Node:
    opening: Any
    end: int
    children: tuple["_Node", ...] = ()

    @property
    def start(self) -> int:
        return int(self.opening.start_mark.index)

    @property
    def is_list(self) -> bool:
        return isinstance(self.opening, events.SequenceStartEvent)

    @property
    def in_brackets(self) -> bool:
        return bool(getattr(self.opening, "flow_style", False))


def _end(event: Any) -> int:
    return int(event.end_mark.index)


def _node(opening: Any, stream: Iterator[Any]) -> _Node:
    if not isinstance(opening, events.CollectionStartEvent):
        return _Node(opening, _end(opening))
    children = []
    while not isinstance(event := next(stream), events.CollectionEndEvent):
        children.append(_node(event, stream))
    end = _end(event) if opening.flow_style else children[-1].end
    return _Node(opening, end, tuple(children))


def _find(text: str, key: str) -> tuple[_Node | None, _Node | None, _Node | None]:
    """The file's mapping, and the name and the value of this key in it."""
    stream = yaml.parse(text, Loader)
    opening = next((e for e in stream if isinstance(e, events.MappingStartEvent)), None)
    if opening is None:
        return None, None, None
    top = _node(opening, stream)
    for name, value in zip(top.children[::2], top.children[1::2], strict=True):
        if name.opening.value == key:
            return top, name, value
    return top, None, None


def _line_end(text: str, index: int) -> int:
    return text.index("\n", index - 1) + 1


def _dash(text: str, item: _Node) -> re.Match[str]:
    return list(re.finditer(r"(?m)^ *-(?=\s|$)", text[: item.start]))[-1]


def _appended(text: str, key: str, old: list[Any], entry: object) -> str:
    top, name, value = _find(text, key)
    item = on_one_line(entry)
    if not name or not value:
        if top and top.in_brackets:
            return f"{text[: top.start + 1]}{key}: [{item}], {text[top.start + 1 :]}"
        margin = " " * top.opening.start_mark.column if top else ""
        return f"{text}{margin}{key}:\n{margin}  - {item}\n"
    if value.is_list and old:
        last = value.children[-1]
        if value.in_brackets:
            return f"{text[: last.end]}, {item}{text[last.end :]}"
        cut = _line_end(text, last.end)
        return f"{text[:cut]}{_dash(text, last)[0]} {item}\n{text[cut:]}"
    if old or (top and top.in_brackets):
        return f"{text[: value.start]}{on_one_line([*as_json(old), entry])}{text[value.end :]}"
    if value.start < value.end:
        text = text[: value.start].rstrip(" ") + text[value.end :]
    cut = _line_end(text, name.end)
    return f"{text[:cut]}{' ' * name.opening.start_mark.column}  - {item}\n{text[cut:]}"


def _without(text: str, key: str, index: int) -> str:
    value = _find(text, key)[2]
    if value is None:
        return text
    if not value.is_list:
        return f"{text[: value.start]}[]{text[value.end :]}"
    item = value.children[index]
    if value.in_brackets:
        before, after = text[: item.start], text[item.end :]
        if comma := re.match(r"\s*, *", after):
            return before + after[comma.end() :]
        return re.sub(r", *\Z", "", before) + after
    start, end = _dash(text, item).start(), _line_end(text, item.end)
    comments = re.findall(r"(?m)^ *#.*\n", text[start:end])
    return text[:start] + "".join(comments) + text[end:]


class ListEdit:
    """Changes to one list, which reach the file only if the home still loads with them."""

    def __init__(self, root: Path, key: str) -> None:
        self._root, self._key = root, key
        self._document = read_document(root, settings_file(root))
        self._encoding = json.detect_encoding(self._document.source)
        text = self._document.source.decode(self._encoding)
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._text = text.replace("\r\n", "\n").removesuffix("\n") + "\n" if text else ""
        self.items = self._items_of(self._document)
        try:
            _find(self._text, key)
        except yaml.YAMLError:
            raise self._too_unusual() from None

    def _items_of(self, document: Document) -> list[Any]:
        value = document.data.get(self._key)
        return list(value) if isinstance(value, list) else [] if value is None else [value]

    def _too_unusual(self) -> ConfigError:
        why = "is written in a way that this command cannot edit safely; edit the file yourself"
        return ConfigError(Problem(self._document.file, None, why, self._key))

    def append(self, entry: dict[str, str]) -> None:
        self._text = _appended(self._text, self._key, self.items, entry)
        self.items.append(entry)

    def remove(self, index: int) -> None:
        self._text = _without(self._text, self._key, index)
        del self.items[index]

    def _source(self) -> bytes:
        return self._text.replace("\n", self._newline).encode(self._encoding)

    def result(self) -> Home:
        """The home as it would be. Raises ConfigError."""
        try:
            edited = parse_document(self._document.file, self._source())
        except ConfigError:
            raise self._too_unusual() from None
        # An alias can make the list part of another setting, or put it somewhere else.
        blank = {self._key: None}
        if (
            self._items_of(edited) != self.items
            or edited.data | blank != self._document.data | blank
        ):
            raise self._too_unusual()
        return build_home(self._root, edited)

    def save(self) -> Home:
        home = self.result()
        replace_file((self._root / self._document.file).resolve(), self._source())
        return home
