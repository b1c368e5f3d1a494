"""Where two answers differ, and which of those places only a judge can settle. Pure."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tiercron.core.frozen import frozen
from tiercron.llm.structured import parse

_PROSE_WORDS = 4
_LONGEST_WORD = 24
"""In bytes, so that a sentence in a script without spaces does not pass for one word."""


class Difference(NamedTuple):
    field: str
    """Dotted. Empty for the whole answer."""
    reference: Any
    answer: Any
    prose: bool
    """It may be only a matter of wording."""


@frozen
class Comparer:
    fields: tuple[str, ...]
    """If there are any, only these count."""
    structured: bool
    """The job has a `json_schema`."""
    labels: frozenset[str]
    """The schema's fixed choices. However long, they are not prose."""

    @classmethod
    def of(cls, schema: Mapping[str, Any] | None, fields: Sequence[str]) -> "Comparer":
        return cls(tuple(sorted(set(fields))), schema is not None, frozenset(_choices(schema)))

    def differences(self, reference: str, answer: str) -> list[Difference]:
        ours, theirs = self._json(reference), self._json(answer)
        if ours is None and theirs is None:
            if _bare(reference) == _bare(answer):
                return []
            return [Difference("", reference, answer, not (_word(reference) and _word(answer)))]
        if ours is None or theirs is None:
            return [Difference("", reference, answer, False)]
        return [
            difference
            for field in self.fields or [""]
            for difference in self._walk(field, _pick(ours, field), _pick(theirs, field))
        ]

    def has_prose(self, text: str) -> bool:
        """Whether comparing with this answer is likely to need the judge."""
        if (value := self._json(text)) is None:
            return not _word(text)
        picked = [_pick(value, field) for field in self.fields or [""]]
        return self._form(picked) != self._form(picked, without_prose=True)

    def has_field(self, text: str, field: str) -> bool:
        return _holds_something(_pick(self._json(text), field))

    def _json(self, text: str) -> Any:
        try:
            value = parse(text)
        except ValueError:
            return None
        return value if self.structured or isinstance(value, dict | list) else None

    def _walk(self, field: str, ours: Any, theirs: Any) -> Iterator[Difference]:
        if isinstance(ours, dict) and isinstance(theirs, dict):
            for name in ours | theirs:
                inner = f"{field}.{name}" if field else name
                yield from self._walk(inner, ours.get(name), theirs.get(name))
        elif self._form(ours) != self._form(theirs):
            yield Difference(field, ours, theirs, self._only_prose_differs(ours, theirs))

    def _only_prose_differs(self, ours: Any, theirs: Any) -> bool:
        both = [*ours, *theirs] if type(ours) is type(theirs) is list else [ours, theirs]
        if all(isinstance(each, str) for each in both):
            return any(map(self._is_prose, both))
        return self._form(ours, without_prose=True) == self._form(theirs, without_prose=True)

    def _is_prose(self, text: str) -> bool:
        unspaced = not text.isascii() and len(text.encode(errors="replace")) > _LONGEST_WORD
        return (unspaced or len(text.split()) >= _PROSE_WORDS) and text not in self.labels

    def _form(self, value: Any, *, without_prose: bool = False) -> str:
        """Equal for values that count as the same."""
        if isinstance(value, dict):
            names = sorted(name for name, each in value.items() if each is not None)
            forms = [self._form(value[name], without_prose=without_prose) for name in names]
            return "{" + ",".join(f"{n!r}:{f}" for n, f in zip(names, forms, strict=True)) + "}"
        if isinstance(value, list):
            forms = [self._form(each, without_prose=without_prose) for each in value]
            numbers = all(type(each) in (int, float) for each in value)  # Such as a position.
            return "[" + ",".join(forms if numbers else sorted(forms)) + "]"
        if isinstance(value, str):
            return "prose" if without_prose and self._is_prose(value) else repr(_folded(value))
        return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def side_by_side(differences: Sequence[Difference]) -> tuple[str, str]:
    """What each of the two answers says in these places."""

    def line(field: str, value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return f"{field}: {text}" if field else text

    return (
        "\n".join(line(each.field, each.reference) for each in differences),
        "\n".join(line(each.field, each.answer) for each in differences),
    )


def _pick(value: Any, field: str) -> Any:
    """A dotted name's value. In a list, a number is a place, and a name is taken of each entry."""
    if not field:
        return value
    name, _, rest = field.partition(".")
    if isinstance(value, dict):
        return value[field] if field in value else _pick(value.get(name), rest)
    if not isinstance(value, list):
        return None
    if name.isdecimal():
        return _pick(value[int(name)], rest) if int(name) < len(value) else None
    return [_pick(each, field) for each in value]


def _holds_something(value: Any) -> bool:
    return any(map(_holds_something, value)) if isinstance(value, list) else value is not None


def _choices(schema: Any) -> Iterator[str]:
    if isinstance(schema, Mapping):
        listed = schema["enum"] if isinstance(schema.get("enum"), list) else [schema.get("const")]
        yield from (choice for choice in listed if isinstance(choice, str))
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from _choices(part)


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _bare(text: str) -> str:
    """Without the emphasis, quotes and full stop that a model puts around a label."""
    return _folded(text).lstrip("*`\"'").rstrip("*`\"'.")


def _word(text: str) -> bool:
    return " " not in (bare := _bare(text)) and len(bare.encode(errors="replace")) <= _LONGEST_WORD
