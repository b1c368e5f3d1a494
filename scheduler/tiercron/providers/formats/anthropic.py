"""Anthropic's Messages."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import assert_never

from tiercron.core.messages import Hop, Image, Message, Part, Reasoning, ToolCall, ToolResult
from tiercron.providers.formats.parts import (
    Json,
    WireReply,
    WireRequest,
    arguments_of,
    call_from,
    encoded,
    flagged,
    nest,
    reasoning_from,
    system_text,
)

VERSION = "2026-10-21"

_DEFAULT_CAP = 8192  # The format requires one.
_FOREIGN = {"seed", "frequency_penalty", "presence_penalty", "logit_bias", "n", "user"}
_GROWING = {"text", "thinking", "signature", "partial_json"}
"""The fields of a block that a stream gives in pieces."""


def build(request: WireRequest) -> Json:
    body: Json = {
        "model": request.model,
        "max_tokens": _DEFAULT_CAP if request.max_tokens is None else request.max_tokens,
        "messages": [
            {"role": message.role, "content": _content(message)}
            for message in request.messages
            if message.role != "system"
        ],
        **{name: value for name, value in request.params.items() if name not in _FOREIGN},
    }
    if system := system_text(request.messages):
        body["system"] = system
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in request.tools
        ]
    if stop := body.pop("stop", None):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if effort := body.pop("reasoning_effort", None):
        nest(body, "output_config", "effort", effort)
    if request.json and request.json.schema:
        nest(
            body, "output_config", "format", {"type": "json_schema", "schema": request.json.schema}
        )
    if request.stream:
        body["stream"] = True
    return body


def cache_system_prompt(body: Json) -> None:
    """Add a breakpoint after the tools and the system prompt, which a job's items share.

    It costs nothing, since the conversation's own breakpoint writes those tokens anyway.
    """
    if "cache_control" in body and "system" in body:
        block = {"type": "text", "text": body["system"], "cache_control": body["cache_control"]}
        body["system"] = [block]


def read(events: Iterable[Json]) -> WireReply:
    reply, pieces = WireReply(), []
    for event in events:
        reply.error = reply.error or event.get("error")
        fields = event["message"] if event.get("type") == "message_start" else event
        delta = event.get("delta") or {}
        for block in *(fields.get("content") or ()), event.get("content_block") or delta:
            reply.begun = reply.begun or "type" in block
            if block.get("type") in ("text", "text_delta"):
                pieces.append(block["text"])
        reply.finish = (delta or fields).get("stop_reason") or reply.finish
    reply.text = "".join(pieces)
    return reply


def read_parts(events: Iterable[Json], origin: Hop) -> list[Part]:
    parts: list[Part] = []
    for block in _whole_blocks(events):
        match block.get("type"):
            case "text":
                parts.append(block["text"])
            case "tool_use":
                arguments = block.get("partial_json") or block.get("input")
                parts.append(call_from(block.get("id"), block.get("name"), arguments, origin))
            case "thinking" | "redacted_thinking":
                parts.append(reasoning_from(block, block.get("thinking"), origin, "anthropic"))
    return parts


def _whole_blocks(events: Iterable[Json]) -> list[Json]:
    blocks: dict[object, Json] = {}
    pieces: defaultdict[tuple[object, str], list[str]] = defaultdict(list)
    for event in events:
        match event.get("type"):
            case "content_block_start":
                blocks[event.get("index")] = dict(event["content_block"])
            case "content_block_delta":
                for name in _GROWING & event["delta"].keys():
                    pieces[event.get("index"), name].append(event["delta"][name])
            case kind:
                message = event["message"] if kind == "message_start" else event
                blocks.update(enumerate(map(dict, message.get("content") or ())))
    for (index, name), more in pieces.items():
        block = blocks.setdefault(index, {"type": name})
        block[name] = "".join([block.get(name) or "", *more])
    return list(blocks.values())


def _content(message: Message) -> str | list[Json]:
    texts = [part for part in message.parts if isinstance(part, str)]
    if len(texts) == len(message.parts):
        return "\n\n".join(texts)
    return _blocks(message.parts)


def _blocks(parts: Iterable[Part]) -> list[Json]:
    """A text block that is blank is refused."""
    return [_block(part) for part in parts if not isinstance(part, str) or part.strip()]


def _block(part: Part) -> Json:
    match part:
        case str():
            return {"type": "text", "text": part}
        case Image():
            return _image(part)
        case ToolCall():
            return {
                "type": "tool_use",
                "id": part.id,
                "name": part.name,
                "input": arguments_of(part),
            }
        case ToolResult():
            # An error without content is refused.
            blocks = _blocks(part.content) or _blocks(flagged(part))
            result = {"type": "tool_result", "tool_use_id": part.call_id, "is_error": part.is_error}
            return {**result, "content": blocks} if blocks else result
        case Reasoning():
            return dict(json.loads(part.opaque))
        case _:
            assert_never(part)


def _image(image: Image) -> Json:
    if image.url:
        return {"type": "image", "source": {"type": "url", "url": image.url}}
    source = {"type": "base64", "media_type": image.mime_type, "data": encoded(image)}
    return {"type": "image", "source": source}
