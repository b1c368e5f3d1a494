"""The list in a JSON document, found by `json_path`, and the values of JSON Lines."""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any, TextIO

from tiercron.core.errors import Failed
from tiercron.core.items import Around
from tiercron.runs.inputs.formats.json_stream import Cursor
from tiercron.runs.inputs.formats.quoting import listed, quoted

_STEP = re.compile(r"""\.([^.\[\]]+)|\.?\[(?:(\d+)|"([^"]*)"|'([^']*)')\]""")
_MOST_SUGGESTED = 5
_KINDS = {dict: "an object", list: "a list", str: "text", bool: "true or false"}


class _NoList(Exception):
    """The path does not lead to a list."""


def read(text: TextIO, json_path: str | None, around: Around) -> Iterator[Any]:
    """Several documents may follow each other, as when a command prints page after page."""
    if not Cursor(text).peek():
        raise Failed("it is empty, which is not JSON; a list without items is `[]`")
    return (value for _, value in _lists(text, json_path, around))


def read_lines(text: TextIO, json_path: str | None, around: Around) -> Iterator[tuple[int, Any]]:
    """Each value after its line. With `json_path`, each line holds a list."""
    if json_path:
        yield from _lists(text, json_path, around)
        return
    cursor = Cursor(text)
    while first := cursor.peek():
        line, value = cursor.line, cursor.value()
        # Otherwise a date such as 2026-10-21 would be three numbers.
        if first not in "{[" and cursor.peek() and cursor.line == line:
            raise cursor.invalid("a line must hold one value")
        if first == "[" and value and all(isinstance(member, dict) for member in value):
            yield from ((line, member) for member in value)  # A page of items, or plain JSON.
        elif value != []:
            yield line, value


def whole(text: TextIO) -> Any:
    return Cursor(text).value()


def steps(json_path: str | None) -> list[str]:
    """The names and indexes of a path such as `$.data.pages[0].rows[*]`."""
    path = re.sub(r"^\$(?=[.\[]|$)|\.?\[\*?\]$|\.\*$", "", (json_path or "").strip())
    if path in ("", "."):
        return []
    path = path if path[0] in ".[" else f".{path}"
    if _STEP.sub("", path):
        raise Failed(
            "`json_path` must be names and indexes, as in `data.pages[0].rows`; "
            "it has no filters, and `[*]` can only end it"
        )
    return ["".join(step.groups("")) for step in _STEP.finditer(path)]


def _lists(text: TextIO, json_path: str | None, around: Around) -> Iterator[tuple[int, Any]]:
    path, before = steps(json_path), 0
    text.seek(0)
    cursor = Cursor(text)
    try:
        while cursor.peek():
            yield from _list_at(cursor, path, around)
            before += 1
    except _NoList:
        text.seek(0)
        cursor = Cursor(text)
        for _ in range(before):
            cursor.value()
        document = cursor.value()
        if not path and isinstance(document, dict) and cursor.peek() == "{":
            raise Failed("it has one JSON object after another; set `format: jsonl`") from None
        raise _explained(document, path) from None


def _list_at(cursor: Cursor, path: list[str], around: Around) -> Iterator[tuple[int, Any]]:
    if cursor.peek() not in (("{", "[") if path else ("[",)):
        raise _NoList
    found = not path
    for name in cursor.members():
        if not path:
            cursor.peek()
            yield cursor.line, cursor.value()
        elif name != path[0]:
            around({name: cursor.value()})
        elif found:
            raise cursor.repeated(name)
        else:
            found = True
            yield from _list_at(cursor, path[1:], around)
    if not found:
        raise _NoList


def _explained(document: Any, path: list[str]) -> Failed:
    """Says how far the path leads, what is there, and where the lists are."""
    value, depth = document, 0
    while depth < len(path) and path[depth] in (members := _members(value)):
        value, depth = members[path[depth]], depth + 1
    place = f"`{_spelled(path[:depth])}`" if depth else "the top of the JSON"
    kind = "null" if value is None else _KINDS.get(type(value), "a number")
    if depth < len(path):
        reason = f"`json_path` finds no `{path[depth]}` in {place}, which is {kind}"
    else:
        reason = f"{place} is {kind}, not a list"
    quotes = []
    if isinstance(value, list):
        reason += f" of {len(value)}"
    elif isinstance(value, dict) and value:
        quotes.append(listed(value))
        reason += f"; its fields are {quotes[-1]}"
    if isinstance(document, list) and path and not depth:
        reason += "; leave `json_path` out to read that list"
    elif lists := _list_paths(document):
        quotes.append(" or ".join(quoted(_spelled(found)) for found in lists))
        reason += f"; for a list, set `json_path` to {quotes[-1]}"
    else:
        reason += "; no field holds a list"
    return Failed(reason, quotes=tuple(quotes))


def _members(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(index): member for index, member in enumerate(value)}
    return value if isinstance(value, dict) else {}


def _list_paths(document: Any) -> list[list[str]]:
    """The outermost lists, longest first."""
    found: list[tuple[int, list[str]]] = []
    todo: deque[tuple[list[str], Any]] = deque([([], document)])
    while todo:
        path, value = todo.popleft()
        if isinstance(value, list) and path:
            found.append((-len(value), path))
        elif isinstance(value, dict):
            inside = (field for field in value.items() if isinstance(field[1], dict | list))
            todo.extend(([*path, name], member) for name, member in inside)
    return [path for _, path in sorted(found)[:_MOST_SUGGESTED]]


def _spelled(path: list[str]) -> str:
    parts = (f"['{name}']" if re.search(r"[.\[\]]|^$", name) else f".{name}" for name in path)
    return "".join(parts).removeprefix(".")
