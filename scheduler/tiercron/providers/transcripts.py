"""Fit a conversation with tool calls or reasoning to one hop, whoever wrote its earlier turns."""

import re
import string
from dataclasses import replace
from hashlib import sha256
from typing import assert_never

from tiercron.core.messages import Hop, Image, Message, Part, Reasoning, ToolCall, ToolResult

_BASE_62 = string.digits + string.ascii_letters
_ODD = re.compile(r"[^a-zA-Z0-9_-]")
_LONGEST_NAME = 64


def fit(
    messages: tuple[Message, ...], hop: Hop, api: str, without_reasoning: int = 0
) -> tuple[Message, ...]:
    """Drop the reasoning of other hops, rename their calls, and put results right after calls.

    The first `without_reasoning` messages lose the hop's own reasoning too. Later turns never
    change what earlier ones become, which caches and signatures depend on.
    """
    fitted: list[Message] = []
    ids = _CallIds(hop, api)
    for number, message in enumerate(messages):
        results: list[Part] = []
        rest: list[Part] = []
        for part in message.parts:
            match part:
                case ToolCall():
                    rest.append(ids.call(part))
                case ToolResult():
                    results.append(ids.result(part))
                case str() | Image():
                    rest.append(part)
                case Reasoning():
                    if (part.origin, part.api) == (hop, api) and number >= without_reasoning:
                        rest.append(ids.reasoning(part))
                case _:
                    assert_never(part)
        while results and fitted and fitted[-1].role == message.role:
            before = fitted.pop().parts
            results[:0] = (part for part in before if isinstance(part, ToolResult))
            rest[:0] = (part for part in before if not isinstance(part, ToolResult))
        if parts := (*results, *rest):
            fitted.append(message if parts == message.parts else Message(message.role, parts))
    return tuple(fitted)


class _CallIds:
    """Gives each call an id that the hop accepts, and what belongs to the call the same one."""

    def __init__(self, hop: Hop, api: str) -> None:
        self._hop, self._api = hop, api
        self._used: set[str] = set()
        self._unanswered: dict[str, list[str]] = {}

    def call(self, call: ToolCall) -> ToolCall:
        new = call.id
        refused = self._api == "anthropic" and _ODD.search(new)
        # Some servers give no id, or call every call `call_0`.
        if call.origin != self._hop or not new or new in self._used or refused:
            new = _portable(f"{len(self._used)}:{call.id}")
        self._used.add(new)
        self._unanswered.setdefault(call.id, []).append(new)
        # A model may make up a name that its own provider then refuses to read.
        name = _ODD.sub("_", call.name)[:_LONGEST_NAME]
        if (new, name) == (call.id, call.name):
            return call
        return ToolCall(new, name, call.arguments, call.origin)

    def result(self, result: ToolResult) -> ToolResult:
        waiting = self._unanswered.get(result.call_id)
        new = waiting.pop(0) if waiting else _portable(result.call_id)
        return result if new == result.call_id else ToolResult(new, result.content, result.is_error)

    def reasoning(self, reasoning: Reasoning) -> Reasoning:
        """A signature follows its call."""
        waiting = reasoning.call_id and self._unanswered.get(reasoning.call_id)
        return replace(reasoning, call_id=waiting[-1]) if waiting else reasoning


def _portable(seed: str) -> str:
    """Nine letters and digits: Mistral takes nothing else, and every other provider takes that."""
    digest = sha256(seed.encode(errors="replace")).digest()
    return "".join(_BASE_62[byte % 62] for byte in digest[:9])
