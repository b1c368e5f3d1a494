"""The work of `list_files` and `search_files`. All of it blocks."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Any

import re2

from tiercron.core.errors import Failed
from tiercron.core.process import MAX_INPUT
from tiercron.runs.inputs.files import file_text, label, stop_if
from tiercron.runs.tools.excerpts import WholeText
from tiercron.runs.tools.folder import Entry, Folder, TooLarge
from tiercron.runs.tools.globs import glob_matcher
from tiercron.runs.tools.toolset import MOST_SHOWN

PAGE = MOST_SHOWN - 1000
"""Leaves room to say how to go on."""
MOST_ENTRIES = 200_000
MOST_SEARCHED = 512 * 2**20
_LONGEST_HIT = 400
_NARROW = "give a narrower `path`"


@dataclass(slots=True)
class Listing:
    """One page of lines, from the one with the number `offset`."""

    offset: int
    lines: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _seen: int = 0
    _size: int = 0
    is_full: bool = False

    def add(self, line: str) -> bool:
        """Returns whether it is on this page."""
        self._seen += 1
        if self._seen <= self.offset:
            return False
        self._size += len(line) + 1
        if self._size > PAGE and self.lines:
            self.is_full = True
            self.notes.append(f"There is more: call again with offset={self._seen - 1}.")
            return False
        self.lines.append(line[:PAGE])
        return True

    def text(self, if_empty: str) -> str:
        if self._seen and not self.lines:
            if_empty = f"There is nothing at that offset: there are {self._seen} in all."
        return "\n".join([*(self.lines or [if_empty]), *(f"[{note}]" for note in self.notes)])


@dataclass(slots=True)
class Hits:
    listing: Listing
    files: list[Path] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    """Whole, as the files have them."""
    sensitive_reason: str | None = None
    masked: int = 0


def list_files(folder: Folder, arguments: dict[str, Any], unwanted: Event) -> str:
    listing = Listing(int(arguments.get("offset") or 0))
    for entry in _entries(folder, arguments, listing, unwanted):
        listing.add(shown(entry.name) + ("/" if entry.size is None else ""))
    return listing.text("No files.")


def search_files(
    folder: Folder, arguments: dict[str, Any], whole: Callable[[str], WholeText], unwanted: Event
) -> Hits:
    pattern = _compiled(arguments["pattern"])
    listing = Listing(int(arguments.get("offset") or 0))
    hits, room, skipped = Hits(listing), MOST_SEARCHED, list[str]()
    for entry in _entries(folder, arguments, listing, unwanted):
        if entry.size is None or entry.is_link:  # What a link leads to is searched in its place.
            continue
        if room < 0:
            listing.notes.append(f"Stopped after {MOST_SEARCHED >> 20} MiB; {_NARROW}.")
            break
        try:
            file = folder.read(entry.name, MAX_INPUT, entry.parent)
            room -= len(file.data)
            text = file_text(entry.name, file.data, None)
        except Failed as error:
            skipped.insert(0 if isinstance(error, TooLarge) else len(skipped), entry.name)
            continue
        if pattern.search(text.encode(errors="replace")):
            _add_hits(hits, entry.name, Path(file.real), whole(text), pattern, unwanted)
    if skipped:
        examples = ", ".join(shown(name)[-100:] for name in skipped[:3])
        why = f"unreadable, not text or over {MAX_INPUT >> 20} MiB"
        listing.notes.insert(0, f"Files not searched ({why}): {len(skipped)}, such as {examples}")
    return hits


def shown(name: str) -> str:
    """A name on one line."""
    name = label(name)
    return name if name.isprintable() else repr(name)[1:-1]


def _add_hits(
    hits: Hits, name: str, real: Path, whole: WholeText, pattern: Any, unwanted: Event
) -> None:
    data, lines = whole.text.encode(errors="replace"), []
    at, counted, number = 0, 0, 1
    while at < len(data) and not hits.listing.is_full and (found := pattern.search(data, at)):
        stop_if(unwanted)
        start = data.rfind(b"\n", 0, found.start()) + 1
        if start == len(data):
            break
        at = data.find(b"\n", found.start()) + 1 or len(data) + 1
        number, counted = number + data.count(b"\n", counted, start), start
        line = data[start : at - 1].decode()
        column = len(data[start : found.start()].decode(errors="ignore"))
        if hits.listing.add(f"{shown(name)}:{number}: {_around(line, column)}"):
            lines.append(line)
    if lines:
        hits.files.append(real)
        hits.lines += lines
        hits.masked += whole.masked
        if not hits.sensitive_reason and (why := whole.why_sensitive(lines)):
            hits.sensitive_reason = f"{why} in a file that search_files found"


def _around(line: str, column: int) -> str:
    start = max(0, min(column - _LONGEST_HIT // 4, len(line) - _LONGEST_HIT))
    end = start + _LONGEST_HIT
    return "..." * (start > 0) + line[start:end] + "..." * (end < len(line))


def _compiled(pattern: str) -> Any:
    """RE2 takes linear time, whatever the pattern."""
    options = re2.Options()
    options.log_errors, options.never_capture, options.never_nl = False, True, True
    try:
        return re2.compile(b"(?m)" + pattern.encode(errors="replace"), options)
    except re2.error as error:
        cause = os.fsdecode(error.args[0]).replace("(?m)", "", 1)
        raise Failed(f"the pattern is not valid in RE2's syntax: {label(cause)}") from None


def _entries(
    folder: Folder, arguments: dict[str, Any], listing: Listing, unwanted: Event
) -> Iterator[Entry]:
    glob = arguments.get("glob") or "*"
    is_wanted, matched = glob_matcher(glob), glob == "*"
    for count, entry in enumerate(folder.walk(arguments.get("path") or ".", unwanted)):
        stop_if(unwanted)
        if listing.is_full:
            return
        if count == MOST_ENTRIES:
            listing.notes.append(f"Stopped after {MOST_ENTRIES:,} names; {_NARROW}.")
            return
        if is_wanted(entry.name):
            matched = True
            yield entry
    if not matched:
        listing.notes.append("No name matches the glob. Write it as *.py, *.{py,md} or !*.md.")
