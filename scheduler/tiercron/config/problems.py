"""What is wrong with a file, said without quoting a secret."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from functools import lru_cache

from tiercron.core.errors import UsageError
from tiercron.core.frozen import frozen
from tiercron.core.redaction import printable

Place = tuple[str | int, ...]
"""The keys and positions that lead to a value."""

Fault = tuple[Place, str]

MOST_SHOWN = 50
_BETWEEN_WORDS = re.compile(r"[-_ ./]")
_SECRET_LIKE = re.compile(r"://|(?=[A-Za-z]*\d)[A-Za-z0-9]{12}|[A-Za-z]{24}")


class Expanded(str):
    """Text that came from a variable, and so may be a secret."""

    __slots__ = ()


@frozen
class Problem:
    file: str
    """Relative to the home."""
    line: int | None
    message: str
    setting: str = ""

    def __str__(self) -> str:
        where = self.file if self.line is None else f"{self.file}:{self.line}"
        return printable(": ".join(filter(None, (where, self.setting, self.message))))


class ConfigError(UsageError):
    """The problems of a file, one a line, up to MOST_SHOWN."""

    def __init__(self, *problems: Problem) -> None:
        in_order = sorted(dict.fromkeys(problems), key=lambda p: (p.file, p.line or 0))
        self.problems = tuple(in_order[:MOST_SHOWN])
        super().__init__("\n".join(map(str, self.problems)))


def may_be_secret(text: str) -> bool:
    return isinstance(text, Expanded) or len(text) > 60 or bool(_SECRET_LIKE.search(text))


def quoted(text: str) -> str:
    return "(not shown)" if may_be_secret(text) else repr(str(text))


def suggest(name: str, choices: Iterable[str]) -> str:
    """The closest choice as a question, or else the choices if they are few."""
    return _suggestion(name[:100].lower(), tuple(choices))


# When a job is removed, each job that reads it asks the same of thousands of names.
@lru_cache(maxsize=16)
def _suggestion(name: str, choices: tuple[str, ...]) -> str:
    if close := closest(name, choices):
        return f"; did you mean {close!r}?"
    listed = {choice.lower(): choice for choice in choices}.values()
    return f"; choose from {', '.join(listed)}" if 0 < len(listed) <= 20 else ""


def closest(name: str, choices: Iterable[str]) -> str | None:
    """The choice that `name` is a slip for, or a longer or shorter form of.

    Sharing many letters is not enough: `trigger` has all of `tier`.
    """
    name = name[:100].lower()
    by_lower = {choice.lower(): choice for choice in choices}
    slips = (it for it in get_close_matches(name, by_lower, 10, 0.5) if _is_slip(name, it))
    if found := next(slips, None):
        return by_lower[found]
    forms = get_close_matches(name, [it for it in by_lower if _is_form(name, it)], 1, 0)
    return by_lower[forms[0]] if forms else None


def _is_slip(name: str, choice: str) -> bool:
    """One wrong, missing, added or swapped letter; two in a long word."""
    one, other = (_BETWEEN_WORDS.sub("", text) for text in (name, choice))
    return _within(one, other, 2 if min(len(one), len(other)) >= 7 else 1)


def _within(one: str, other: str, edits: int) -> bool:
    while one and one[0] == other[:1]:
        one, other = one[1:], other[1:]
    if not (one and other and edits):
        return max(len(one), len(other)) <= edits
    rests = [(one[1:], other[1:]), (one[1:], other), (one, other[1:])]
    if one[:2] == other[1::-1]:
        rests.append((one[2:], other[2:]))
    return any(_within(*rest, edits - 1) for rest in rests)


def _is_form(name: str, choice: str) -> bool:
    """`desc` for `description`, `system_prompt` for `system`, or `schema` for `json_schema`."""
    short, long = sorted((name, choice), key=len)
    words = {*_BETWEEN_WORDS.split(short)} <= {*_BETWEEN_WORDS.split(long)}
    return len(short) >= 3 and (words or long.startswith(short))


def known(kind: str, name: str, choices: Collection[str]) -> str:
    """`name` as `choices` spells it. Raises ValueError with a suggestion."""
    if name in choices:
        return str(name)
    folded = name.strip().lower()
    matches = [choice for choice in choices if choice.lower() == folded]
    if len(matches) == 1:
        return matches[0]
    hint = suggest(name, choices) if choices else f"; this home has no {kind}s"
    raise ValueError(f"unknown {kind} {quoted(name)}{hint}")
