"""A request as a model sees it, and a model's turn, both the same in every wire format."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from typing import Any, NamedTuple

from tiercron.core.frozen import frozen
from tiercron.providers.formats.parts import FAILED

Json = dict[str, Any]


class Called(NamedTuple):
    name: str
    arguments: str
    """JSON text, which a script may make invalid."""
    id: str = ""


@frozen
class Said:
    """One message. Each tool result is one, with the role `tool`."""

    role: str
    text: str = ""
    calls: tuple[Called, ...] = ()
    call_id: str = ""
    is_error: bool = False


@frozen
class Conversation:
    system: str
    messages: list[Said]
    tools: dict[str, Json] = field(default_factory=dict)
    """By name, the `description` and `schema` of each tool that is offered."""

    @property
    def turn(self) -> int:
        """How many turns the model has had."""
        return sum(said.role == "assistant" for said in self.messages)

    @property
    def prompt(self) -> str:
        return next((said.text for said in self.messages if said.role == "user"), "")

    @property
    def results(self) -> list[Said]:
        return [said for said in self.messages if said.role == "tool"]


Entry = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]
"""One turn: a text, a call as `{"name": ..., "arguments": ...}`, or a list of those."""
Script = Sequence[Entry] | Callable[[Conversation], Entry]


class Turn(NamedTuple):
    text: str
    calls: tuple[Called, ...] = ()
    thinks: bool = False

    def cut_to(self, share: float) -> "Turn":
        def cut(text: str) -> str:
            return text[: int(len(text) * share)]

        calls = tuple(call._replace(arguments=cut(call.arguments)) for call in self.calls)
        return Turn(cut(self.text), calls, self.thinks)


def turn_of(entry: Entry, thinks: bool) -> Turn:
    pieces = [entry] if isinstance(entry, str | Mapping) else entry
    text = "".join(piece for piece in pieces if isinstance(piece, str))
    calls = (
        Called(piece["name"], _as_text(piece.get("arguments", {})), piece.get("id", ""))
        for piece in pieces
        if not isinstance(piece, str)
    )
    return Turn(text, tuple(calls), thinks)


def read(body: Json) -> Conversation:
    system, messages = texts([body.get("system"), body.get("instructions")]), list[Said]()
    items = body.get("messages") or body.get("input") or []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        for said in _messages(item):
            if said.role in ("system", "developer"):
                system.append(said.text)
            elif "input" in body and messages and said.role == messages[-1].role == "assistant":
                before = messages.pop()  # In Responses, one turn is several items.
                messages.append(Said(said.role, before.text + said.text, before.calls + said.calls))
            else:
                messages.append(said)
    offered = (tool.get("function", tool) for tool in body.get("tools") or ())
    tools = {
        tool["name"]: {
            "description": tool.get("description", ""),
            "schema": tool.get("parameters", tool.get("input_schema")),
        }
        for tool in offered
        if "name" in tool
    }
    return Conversation("\n\n".join(system), messages, tools)


def texts(content: Any) -> list[str]:
    if isinstance(content, list):
        return [text for part in content for text in texts(part)]
    if isinstance(content, dict):
        return texts(content.get("content", content.get("text", content.get("output"))))
    return [content] if isinstance(content, str) else []


def _messages(item: Json) -> Iterator[Said]:
    kind, content = item.get("type"), item.get("content")
    if kind == "function_call":
        yield Said("assistant", calls=(Called(item["name"], item["arguments"], item["call_id"]),))
    elif kind == "function_call_output" or item.get("role") == "tool":
        text = "\n\n".join(texts(item))
        plain = text.removeprefix(FAILED).removeprefix("\n\n") if text.startswith(FAILED) else text
        call_id = item.get("call_id") or item.get("tool_call_id", "")
        yield Said("tool", plain, call_id=call_id, is_error=plain != text)
    elif "role" in item:
        calls = [
            Called(call["function"]["name"], call["function"]["arguments"], call.get("id", ""))
            for call in item.get("tool_calls") or ()
        ]
        rest = []
        blocks: list[Json] = content if isinstance(content, list) else [{"text": content}]
        for block in blocks:
            if block.get("type") == "tool_use":
                calls.append(Called(block["name"], _as_text(block["input"]), block["id"]))
            elif block.get("type") == "tool_result":
                text, failed = "\n\n".join(texts(block)), bool(block.get("is_error"))
                yield Said("tool", text, call_id=block["tool_use_id"], is_error=failed)
            else:
                rest.append(block)
        if rest or calls:
            yield Said(item["role"], "\n\n".join(texts(rest)), tuple(calls))


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
