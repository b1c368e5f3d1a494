"""The items of a list input, and what becomes of each."""

from collections.abc import Callable
from dataclasses import field
from pathlib import Path
from typing import Any, Protocol

from tiercron.core.frozen import frozen

Around = Callable[[Any], None]
"""Takes text or JSON data that stands around the items of a list, such as a title."""


def ignore(_: Any) -> None:
    """An `Around` for a reader whose values go to no model."""


def count_of(items: int) -> str:
    return "1 item is" if items == 1 else f"{items:,} items are"


@frozen
class Item:
    key: str = field(repr=False)
    value: Any = field(repr=False)
    """JSON data: what a template sees as `item`."""
    fault: str | None = None
    """Why it cannot be read. It fails alone."""
    file: Path | None = None
    """The local file that is this item, with links resolved."""
    image_hash: str | None = None
    """For a picture, the SHA-256 of `file`, which is read when the item has its turn."""


class ItemSink(Protocol):
    """Takes a source's items in order. Its methods block, and may be called from any thread."""

    def wants(self, key: str) -> bool:
        """Asked once for each item that the source lists, before any costly reading of it."""

    def add(self, item: Item) -> None:
        """Follows each `wants` that was true."""

    def around(self, value: Any) -> None:
        """Text or JSON data that is part of no item. A marking in it speaks for all of them."""

    def first_line(self, line: str) -> None:
        """The first of a list of lines. It is an item, but may be a stamp on the whole list."""

    def assumed(self, layout: str) -> None:
        """A table's layout was not certain, and this says how it was read. It quotes no cell."""

    def repeated(self) -> None:
        """An item without a `key` was dropped, since its file has the same one earlier."""


@frozen
class ItemResult:
    key: str = field(repr=False)
    item: Any = field(repr=False)
    text: str = field(repr=False)
    """The model's answer, without code fences if it is JSON."""
    output: Any = field(repr=False)
    """What templates see: that JSON's value, or else the text."""
    sensitive: bool
    delivered: bool = False
    """An earlier ending of this run has delivered it, and the run is being retried."""
