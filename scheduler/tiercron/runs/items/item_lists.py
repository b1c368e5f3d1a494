"""A list input as its step stores it: one line of JSON for each item that the run is to do."""

import json
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from tiercron.core.errors import Failed, NotNow
from tiercron.core.hashes import text_hash
from tiercron.core.items import Item
from tiercron.core.redaction import describe_first, known_secrets, redact
from tiercron.routing.masking import is_passphrase
from tiercron.routing.privacy import find_marking
from tiercron.runs.items.first_call import FirstCall
from tiercron.store.blobs import Document
from tiercron.store.items import ItemOutcomes, Remembered
from tiercron.store.steps import NewStep

MOST_BYTES = 64 * 2**20
_MOST_LAYOUTS = 3
_MOST_LEFT = 8 * 2**20
_FIRST_LEFT = 100
_NO = frozenset(["no", "n", "false", "0", "0.0", "not confidential", "public"])
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def flatten(value: Any, name: str = "") -> str:
    """An item as text to be scanned. A field's name stays with its value, as in `password: x`."""
    if isinstance(value, dict):
        return "\n".join([flatten(each, key) for key, each in value.items()])
    if isinstance(value, list):
        return "\n".join([flatten(each, name) for each in value])
    text = "" if value is None else str(value)
    if name.casefold().strip(" ?:") == "confidential":  # A flag, which speaks for its own item.
        if text.strip().casefold() in _NO:
            return ""
        name = "Confidential" if text else name
    if is_passphrase(name, text):
        return f'{name}: "{text}"'
    # Some markings count only on a line of their own.
    return f"{name}: {text}\n{text[:40]}" if name and text[:1].isupper() else f"{name}: {text}"


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to each text, name and whole number. A changed number becomes text."""
    if isinstance(value, dict):
        return {change(key): map_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [map_texts(each, change) for each in value]
    if isinstance(value, str | int) and (changed := change(str(value))) != str(value):
        return changed
    return value


def _short_hash(key: str) -> str:
    return text_hash(key, 12)


class Selection:
    """An ItemSink that keeps what is new, up to a limit."""

    def __init__(self, known: Remembered | None, most: int, may_leave: bool) -> None:
        """With `may_leave`, items past `most` are counted; without, they are an error."""
        self.known, self._most, self._may_leave = known, most, may_leave
        self._lines, self._left_lines = bytearray(), bytearray()
        self.keeps_left = False
        """The items that are left are stored too, since their source may drop them."""
        self._secrets = known_secrets()
        self._secrets_in_json = [_encode(secret)[1:-1] for secret in self._secrets]
        self.count = self.left = self.set_aside = self._added = 0
        self.relisted: list[str] = []
        self.redacted: list[tuple[int, str | None]] = []
        """The items that had a secret of the home, by number."""
        self.carried: set[str] = set()
        """The keys that were taken from an earlier run's list."""
        self.given_up: set[str] = set()
        """Those that are not carried on again, and that the source has not listed either."""
        self.vanished: set[str] = set()
        """Those that the last run did not get to, and that the source has not listed again."""
        self.first_left: list[str] = []
        """Hashes of the keys of the first items that are left."""
        self.left_before: set[str] = set()
        """Those of the last run's `first_left` that the source has not listed again."""
        self.patterns: tuple[str, ...] = ()
        self.marking: str | None = None
        """The kind of marking that stands around the items."""
        self.repeats = 0
        self.layouts: list[str] = []
        """What was assumed of tables."""

    def around(self, value: Any) -> None:
        if value and not self.marking:
            text = value if isinstance(value, str) else f"{flatten(value)}\n{_encode(value)}"
            self.marking = find_marking(text, self.patterns)

    def first_line(self, line: str) -> None:
        self.marking = self.marking or find_marking(line, self.patterns, alone=True)

    def assumed(self, layout: str) -> None:
        if layout not in self.layouts and len(self.layouts) < _MOST_LAYOUTS:
            self.layouts.append(layout)

    def repeated(self) -> None:
        self.repeats += 1

    def wants(self, key: str) -> bool:
        if known := self.known:
            key = self._storable(key)
            self.given_up.discard(key)
            self.vanished.discard(key)
            if self.left_before:
                self.left_before.discard(_short_hash(key))
            if key in self.carried:
                return False
            if key in known.unlisted:
                self.relisted.append(key)
            if key in known.done:
                known.done.remove(key)
                return False
            known.failed.discard(key)
            if key in known.set_aside:
                self.set_aside += 1
                return False
        if self.has_room():
            return True
        if not self._may_leave:
            if self.count < self._most:
                raise Failed(
                    "its items are over the limit of 64 MiB; `only_new` takes them in turn"
                )
            fix = "raise it, or use `only_new` to take them in turn"
            raise Failed(f"it has more than `max_items`, which is {self._most:,}; {fix}")
        self.left += 1
        if len(self.first_left) < _FIRST_LEFT:
            self.first_left.append(_short_hash(key))
        return self.keeps_left and len(self._left_lines) < _MOST_LEFT

    def has_room(self) -> bool:
        return self.count < self._most and len(self._lines) < MOST_BYTES

    def add(self, item: Item) -> None:
        lines = self._lines if self.has_room() else self._left_lines
        self._added += 1
        self.count += lines is self._lines
        fields = [self._storable(item.key), item.value]
        if item.fault or item.file:
            fields += [item.fault, item.file and str(item.file), item.image_hash]
        line = _encode(fields)
        if any(secret in line for secret in self._secrets_in_json):
            self.redacted.append((self._added, describe_first(flatten(item.value))))
            line = _encode(map_texts(fields, redact))
        lines += line.encode(errors="surrogatepass")
        lines += b"\n"

    def carry(self, item: Item, secret: str | None) -> int:
        """Add an item of an earlier run's list, and return its number."""
        assert self.known
        self.left += not self.has_room()
        self.add(item)
        self.carried.add(item.key)
        self.known.failed.discard(item.key)
        if secret:
            self.redacted.append((self._added, secret))
        return self._added

    def _storable(self, key: str) -> str:
        secret = any(secret in key for secret in self._secrets)
        return text_hash(key, 32) if secret else key

    def take_left(self) -> bytes:
        return bytes(self._left_lines)

    def take(self) -> bytes:
        lines, self._lines = self._lines, bytearray()
        return bytes(lines)


class ItemList:
    """Items are numbered from 1. Each is decoded only when it is asked for."""

    def __init__(self, stored: Document) -> None:
        self.lines: bytes = stored["items"]
        self.format, self.left, self.set_aside = (stored[k] for k in ("format", "left", "aside"))
        self.redacted: dict[int, str | None] = dict(stored.get("redacted_items", ()))
        self.inherited: dict[int, str] = dict(stored.get("marked_items", ()))
        self.dropped: set[int] = set()
        """Those that another run has done since this one read them, or that no model may see."""
        self.masked: dict[int, bytes] = {}
        """With `redact`, by number: the item as it was masked, or nothing if it had no finding."""
        self._ends, end = array("q", [0]), 0
        while end := self.lines.find(b"\n", end) + 1:
            self._ends.append(end)
        self.size = len(self._ends) - 1

    def __len__(self) -> int:
        return self.size - len(self.dropped)

    def __getitem__(self, number: int) -> Item:
        key, value, *more = json.loads(self.line(number).decode(errors="surrogatepass"))
        if not more:
            return Item(key, value)
        fault, file, image_hash = more
        return Item(key, value, fault, file and Path(file), image_hash)

    def line(self, number: int) -> bytes:
        return self.lines[self._ends[number - 1] : self._ends[number]]

    def digest(self) -> str:
        return sha256(self.lines).hexdigest()[:16]

    def numbers(self) -> Iterator[int]:
        return (number for number in range(1, self.size + 1) if number not in self.dropped)

    def keys(self) -> list[str]:
        return [self[number].key for number in self.numbers()]


@dataclass(slots=True)
class RunItems:
    """What a run knows of its lists, and what its commit is to store of them."""

    limit: int | None = None
    """From `run --limit`."""
    progress: Callable[[int, int], None] | None = None
    given_up: NotNow | None = None
    """Nobody will wait for a route any longer, so the run is to end with what it has."""
    lists: dict[str, ItemList] = field(default_factory=dict)
    shared_digest: str = ""
    """Of the inputs that all items share."""
    asleep: str | None = None
    """A list that is a gate, and says that there is nothing to do."""
    missing: dict[str, str] | None = None
    """The optional sources that were left out, each with why. None until the inputs are read."""
    vanished: list[str] = field(default_factory=list)
    """For each list that has dropped items which an earlier run left undone, what to say."""
    counts: tuple[int, int, int] | None = None
    """Of ok, failed and blocked items."""
    outcomes: list[ItemOutcomes] = field(default_factory=list)
    shortfall: Failed | None = None
    """What a partial run has to say."""
    delivered: NewStep | None = None
    recovered: list[str] = field(default_factory=list)
    """For a retry of a run that has delivered some items, the keys of those that it adds."""
    not_done: NewStep | None = None
    any_sensitive: bool = False
    first_call: FirstCall = field(default_factory=FirstCall)
