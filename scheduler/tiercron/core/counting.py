"""Numbers and long lists in words."""

from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    """`1 run`, `1,200 runs`"""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def some_of(names: Sequence[str], most: int) -> str:
    """`a, b and 3 more`"""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")
