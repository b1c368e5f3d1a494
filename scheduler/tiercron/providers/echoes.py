"""Tell a provider's own words from those that it repeats from our request.

A validator quotes field names, values and pieces of the prompt. A schema with a field called
`overdue` must not make its error read as an unpaid bill.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from tiercron.core.messages import Request

QUOTED = re.compile(r"""(?<!\w)(['"`])(.{4,}?)\1(?!\w)""", re.DOTALL)

_VALIDATOR = re.compile(
    r"\b(schema|propert(y|ies)|fields?|enum|param(eter)?s?|arguments?|values?|validat\w+|pars\w+"
    r"|required|expected|unexpected|unknown|unrecognized|unsupported|duplicate|must|should"
    r"|not (a |an )?(valid|allowed|permitted|supported|one of|of type))\b"
)
_ADDRESSES_US = re.compile(r"(your?|this (organization|account|key)|output blocked)\b[\w ']*")
_FILLERS = frozenset({"the", "has", "was", "been", "not", "for", "your", "model", "max", "tokens"})


class RequestWords:
    """The words of one request. They are gathered only if an error needs them."""

    def __init__(self, request: Request, body: Mapping[str, Any]) -> None:
        self._request, self._body = request, body

    def blank_quotes(self, said: str) -> str:
        """`said` with a placeholder for the model's name and for each quotation of the request."""
        model = str(self._body.get("model", ""))
        if not model.isalpha() and len(model) > 3:
            said = re.sub(rf"(?<![\w-]){re.escape(model)}(?![\w-])", "~", said, flags=re.I)
        return QUOTED.sub(lambda quote: "'~'" if self._holds(quote[2]) else quote[0], said)

    def blank_prompt(self, said: str) -> str:
        """`said` without the phrases that it quotes from the request. Single names stay."""
        return QUOTED.sub(lambda q: "" if " " in q[2] and self._holds(q[2]) else q[0], said)

    def echoed(self, phrase: str, before: str, after: str) -> bool:
        """Whether a phrase in an error's prose, which is in lower case, came from the request."""
        if _VALIDATOR.search(f"{before} {after}"):
            # A phrase may also be made of a name and the validator's words: "missing api_key".
            return self._holds(phrase) or bool(_words(phrase) & self._name_words)
        if not self._holds(phrase):
            return False
        if _squeezed(before + phrase + after) in self._pieces:
            return True
        # A job may read about unpaid bills on the night that its own account runs dry.
        whole_sentence = not before and " " in phrase and after[:1] in ("", ".", "!")
        return not (whole_sentence or _ADDRESSES_US.fullmatch(before))

    def _holds(self, said: str) -> bool:
        # Validators shorten a long value in the middle.
        parts = [part for part in map(_squeezed, re.split(r"\.\.\.|…", said)) if part]
        return bool(parts) and all(any(part in piece for piece in self._pieces) for part in parts)

    @cached_property
    def _names(self) -> list[str]:
        request, wanted = self._request, self._request.json
        named = [request.params, self._body.get("provider"), self._body.get("model")]
        named += [[wanted.name, wanted.schema] if wanted else None]
        named += [[tool.name, tool.description, tool.schema] for tool in request.tools]
        return [*_strings(named), *(image.url for image in request.images())]

    @cached_property
    def _name_words(self) -> set[str]:
        short = (name for name in self._names if " " not in name)
        return {word for name in short for word in _words(name)}

    @cached_property
    def _pieces(self) -> set[str]:
        return set(map(_squeezed, (*self._request.texts(), *self._names)))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [*value.keys(), *value.values()]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, str):
        yield value


def _words(text: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return set(re.findall(r"[a-z]{3,}", spaced)) - _FILLERS


def _squeezed(text: str) -> str:
    """Letters and digits alone, since a quotation changes case, spacing and escapes."""
    return re.sub(r"\\+[nrt]|[\W_]", "", text.lower())
