"""OpenAI's Responses."""

import json
from collections.abc import Iterable
from typing import assert_never

from tiercron.config.presets import JsonMode
from tiercron.core.messages import Hop, Image, Message, Part, Reasoning, ToolCall, ToolResult
from tiercron.providers import endings
from tiercron.providers.formats.parts import (
    Json,
    WireReply,
    WireRequest,
    arguments_text,
    call_from,
    content,
    flagged,
    image_url,
    nest,
    reasoning_from,
    system_text,
)

_FOREIGN = {"seed", "frequency_penalty", "presence_penalty", "logit_bias", "n", "stop"}
_LAST_EVENTS = {"response.completed", "response.incomplete", "response.failed"}


def build(request: WireRequest) -> Json:
    body: Json = {
        "model": request.model,
        "input": [item for m in request.messages if m.role != "system" for item in _items(m)],
        "store": False,  # Unlike chat, this format keeps the conversation unless told not to.
        **{name: value for name, value in request.params.items() if name not in _FOREIGN},
    }
    if system := system_text(request.messages):
        body["instructions"] = system
    if request.tools:
        # Without `strict: false`, OpenAI may make every optional argument a required one.
        body["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.schema,
                "strict": False,
            }
            for tool in request.tools
        ]
    if request.max_tokens is not None:
        body["max_output_tokens"] = request.max_tokens
    if effort := body.pop("reasoning_effort", None):
        nest(body, "reasoning", "effort", effort)
    if (plan := request.json) and plan.schema:
        schema = {"name": plan.name, "schema": plan.schema, "strict": plan.strict}
        nest(body, "text", "format", {"type": "json_schema", **schema})
    elif plan and plan.mode is JsonMode.OBJECT:
        nest(body, "text", "format", {"type": "json_object"})
    if request.stream:
        body["stream"] = True
    return body


def read(events: Iterable[Json]) -> WireReply:
    reply, pieces, refused, begun = WireReply(), [], False, False
    commentary = False
    for event in events:
        kind = event.get("type", "")
        begun = begun or kind.endswith(".delta")
        if kind == "response.output_item.added":
            commentary = (event.get("item") or {}).get("phase") == "commentary"
        elif kind == "response.output_text.delta" and not commentary:
            pieces.append(event["delta"])
        elif kind.startswith("response.refusal"):
            refused = True
        elif kind in _LAST_EVENTS or (not kind.startswith("response.") and "output" in event):
            reply = _whole(event.get("response", event), kind.removeprefix("response."))
            reply.finish = "refusal" if refused else reply.finish
            break
        elif kind == "error" or event.get("error"):
            reply.error = event
            break
    # Some servers leave out of the last event what they have already streamed.
    reply.text = reply.text or "".join(pieces)
    reply.begun = reply.begun or begun
    return reply


def read_parts(events: Iterable[Json], origin: Hop) -> list[Part]:
    parts: list[Part] = []
    for item in _output(events):
        match item.get("type"):
            # Nothing is stored at the provider, so an item that is only an id cannot go back.
            case "reasoning" if item.get("encrypted_content") or item.get("content"):
                shown = (*(item.get("summary") or ()), *(item.get("content") or ()))
                text = "\n".join(each.get("text", "") for each in shown)
                fields = {k: v for k, v in item.items() if v is not None and k != "status"}
                parts.append(reasoning_from(fields, text, origin, "responses"))
            case "message":
                text = "".join(each.get("text", "") for each in item.get("content") or ())
                if text.strip() and item.get("phase"):
                    parts.append(reasoning_from({"phase": item["phase"]}, "", origin, "responses"))
                parts.append(text)
            case "function_call":
                call_id = item.get("call_id") or item.get("id")
                parts.append(call_from(call_id, item.get("name"), item.get("arguments"), origin))
    return parts


def _output(events: Iterable[Json]) -> list[Json]:
    """Some servers leave out of the last event what they have already streamed."""
    streamed = []
    for event in events:
        if event.get("type") == "response.output_item.done":
            streamed.append(event["item"])
        elif event.get("type") in _LAST_EVENTS or "output" in event:
            return event.get("response", event).get("output") or streamed
    return streamed


def _items(message: Message) -> list[Json]:
    """Calls, results and reasoning are items beside messages, and keep their order."""
    items: list[Json] = []
    for part in message.parts:
        match part:
            case str() | Image():
                if not items or items[-1].get("type") != "message":
                    items.append({"type": "message", "role": message.role, "content": []})
                items[-1]["content"].append(part)
            case ToolCall():
                call = {"call_id": part.id, "name": part.name, "arguments": arguments_text(part)}
                items.append({"type": "function_call", **call})
            case ToolResult():
                output = content(flagged(part), "input_text", _image)
                items.append(
                    {"type": "function_call_output", "call_id": part.call_id, "output": output}
                )
            case Reasoning():
                item = json.loads(part.opaque)
                if "phase" in item:  # It belongs to the text that follows.
                    item |= {"type": "message", "role": message.role, "content": []}
                items.append(item)
            case _:
                assert_never(part)
    return [
        item | {"content": content(item["content"], "input_text", _image)}
        if item.get("type") == "message"
        else item
        for item in items
    ]


def _whole(response: Json, event: str) -> WireReply:
    items = response.get("output") or ()
    messages = [i for i in items if i.get("type") == "message" and i.get("phase") != "commentary"]
    parts = [part for item in messages for part in item.get("content") or ()]
    calls = [item for item in items if item.get("type") == "function_call"]
    finish = response.get("status") or event or None
    reason = (response.get("incomplete_details") or {}).get("reason")
    if any(part["type"] == "refusal" for part in parts):
        finish = "refusal"
    elif reason:
        finish = reason if endings.failure_of(reason) else f"incomplete ({reason})"
    elif event == "incomplete" or any(i.get("status") == "incomplete" for i in (*messages, *calls)):
        finish = finish if endings.failure_of(finish) else "incomplete"
    elif calls:
        finish = "tool_calls" if finish == "completed" else finish
    error = response.get("error")
    return WireReply(
        "".join(part["text"] for part in parts if part["type"] == "output_text"),
        finish,
        error and {"error": error, "error_type": response.get("error_type")},
        begun=bool(items),
    )


def _image(image: Image) -> Json:
    return {"type": "input_image", "image_url": image_url(image), "detail": "auto"}
