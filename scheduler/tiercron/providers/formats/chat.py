"""OpenAI's chat completions, which most providers and local servers speak."""

import json
from collections.abc import Iterable
from typing import Any, assert_never

from tiercron.config.presets import JsonMode, Quirks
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
    reasoning_from,
)

_PRODUCED = ("content", "reasoning", "reasoning_content", "reasoning_details", "tool_calls")
_THOUGHTS = ("reasoning_content", "reasoning")
_OF_A_CALL = ("id", "name", "extra_content")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""Gemini's own word for a call that it did not make."""


def build(request: WireRequest) -> Json:
    messages = [each for message in request.messages for each in _messages(message)]
    if request.tools:
        messages = _with_demands(messages, request.quirks)
    body: Json = {"model": request.model, "messages": messages, **request.params}
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.schema},
            }
            for t in request.tools
        ]
    if request.max_tokens is not None:
        body[request.quirks.output_cap] = request.max_tokens
    if (plan := request.json) and plan.schema:
        schema = {"name": plan.name, "schema": plan.schema, "strict": plan.strict}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif plan and plan.mode is JsonMode.OBJECT:
        body["response_format"] = {"type": "json_object"}
    if request.stream:
        body["stream"] = True
        if request.quirks.stream_options:
            body["stream_options"] = {"include_usage": True}
    return body


def read(events: Iterable[Json]) -> WireReply:
    """A plain reply is one event with a `message`; a stream is many, each with a `delta`."""
    reply, pieces, refused, calls = WireReply(), [], False, False
    for event in events:
        reply.error = reply.error or event.get("error")
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            message = choice.get("delta") or choice.get("message") or {}
            said = message.get("content")
            pieces.append(said if isinstance(said, str) else _text(said))
            refused = refused or bool(message.get("refusal"))
            calls = calls or bool(message.get("tool_calls") or message.get("function_call"))
            reply.begun = reply.begun or any(map(message.get, _PRODUCED))
            reply.error = reply.error or choice.get("error")
            if choice.get("finish_reason"):
                reply.finish = _finish(choice)
    reply.text = "".join(pieces)
    if refused:
        reply.finish = "refusal"
    elif calls and endings.word(reply.finish) in endings.GOOD:
        reply.finish = "tool_calls"
    return reply


def read_parts(events: Iterable[Json], origin: Hop) -> list[Part]:
    deltas = [
        choice.get("delta") or choice.get("message") or {}
        for event in events
        for choice in event.get("choices") or ()
        if not choice.get("index")
    ]
    parts: list[Part] = []
    if fields := _reasoning_fields(deltas):
        details = fields.get("reasoning_details", ())
        texts = [fields.get(name) for name in _THOUGHTS]
        texts += [each.get(name) for each in details for name in ("text", "summary")]
        text = "\n".join(dict.fromkeys(filter(None, texts)))
        parts.append(reasoning_from(fields, text, origin, "chat"))
    parts.append("".join(_text(delta.get("content")) for delta in deltas))
    for number, whole in enumerate(_whole_calls(deltas)):
        call_id = whole.get("id") or f"call_{number}"  # A signature finds its call by the id.
        parts.append(call_from(call_id, whole.get("name"), whole["arguments"], origin))
        if signed := whole.get("extra_content"):
            parts.append(reasoning_from({"extra_content": signed}, "", origin, "chat", call_id))
    return parts


def _reasoning_fields(deltas: list[Json]) -> Json:
    """The fields beside `content` that a provider wants back."""
    fields: Json = {}
    for name in _THOUGHTS:
        if thought := "".join(d[name] for d in deltas if isinstance(d.get(name), str)):
            fields[name] = thought
    details: list[Json] = []
    for delta in deltas:
        if signed := delta.get("extra_content"):
            fields["extra_content"] = signed
        for piece in delta.get("reasoning_details") or ():
            _add_detail(details, piece, streamed=len(deltas) > 1)
    if details:  # OpenRouter's `reasoning` only repeats them.
        fields.pop("reasoning", None)
        fields["reasoning_details"] = details
    return fields


def _add_detail(details: list[Json], piece: Json, streamed: bool) -> None:
    """OpenRouter streams a block of reasoning in pieces, and its signature last."""
    last = details[-1] if streamed and details else {}
    name = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if name and same and not last.get("signature"):
        joined = (last.get(name) or "") + (piece.get(name) or "")
        last.update({key: value for key, value in piece.items() if value}, **{name: joined})
    else:
        details.append(dict(piece))


def _whole_calls(deltas: list[Json]) -> list[Json]:
    """A stream gives each call in pieces, under its `index`."""
    calls: list[Json] = []
    begun: dict[object, Json] = {}
    for delta in deltas:
        for piece in delta.get("tool_calls") or ():
            function, call = piece.get("function") or {}, begun.get(piece.get("index"))
            # Gemini and Ollama send whole calls, all under one index or under none.
            another = call and function.get("name") and call.get("name") and _is_new(piece, call)
            if call is None or another or len(deltas) == 1:
                calls.append(call := {"pieces": []})
                begun[piece.get("index")] = call
            stated = {**piece, **function}
            call.update({key: stated[key] for key in _OF_A_CALL if stated.get(key)})
            if arguments := function.get("arguments"):
                text = arguments if isinstance(arguments, str) else json.dumps(arguments)
                call["pieces"].append(text)
    return [call | {"arguments": "".join(call["pieces"])} for call in calls]


def _is_new(piece: Json, call: Json) -> bool:
    """Whether a piece that names a tool begins a call. Some servers repeat the name in each."""
    if piece.get("id") and piece["id"] != call.get("id"):
        return True
    so_far, more = "".join(call["pieces"][-1:]), str(piece["function"].get("arguments"))
    return so_far.rstrip().endswith("}") and more.lstrip().startswith("{")


def _messages(message: Message) -> list[Json]:
    """Each tool result is a message of its own, and comes before whatever else was said."""
    said: list[str | Image] = []
    results: list[Json] = []
    calls: dict[str, Json] = {}
    reasoning: list[Reasoning] = []
    for part in message.parts:
        match part:
            case str() | Image():
                said.append(part)
            case ToolCall():
                function = {"name": part.name, "arguments": arguments_text(part)}
                calls[part.id] = {"id": part.id, "type": "function", "function": function}
            case ToolResult():
                text = "\n\n".join(
                    each if isinstance(each, str) else "[An image, shown below.]"
                    for each in flagged(part)
                )
                results.append({"role": "tool", "tool_call_id": part.call_id, "content": text})
                # A tool's message takes only text.
                if images := [each for each in part.content if isinstance(each, Image)]:
                    said += [f"From tool call {part.call_id}:", *images]
            case Reasoning():
                reasoning.append(part)
            case _:
                assert_never(part)
    if results and not said:
        return results
    fields: Json = {"role": message.role, "content": content(said, "text", _image)}
    if calls:
        fields.update(content=fields["content"] or None, tool_calls=list(calls.values()))
    for each in reasoning:
        (calls.get(each.call_id, {}) if each.call_id else fields).update(json.loads(each.opaque))
    return [*results, fields]


def _with_demands(messages: list[Json], quirks: Quirks) -> list[Json]:
    """Add what one provider demands of turns that another made, and the others would refuse."""
    if not (quirks.needs_reasoning or quirks.signs_calls or quirks.answers_results):
        return messages
    fitted: list[Json] = []
    for message in messages:
        role = message["role"]
        if quirks.needs_reasoning and role == "assistant":
            message.setdefault("reasoning_content", " ")
        if quirks.signs_calls and "tool_calls" in message:
            message["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
        if quirks.answers_results and role == "user" and fitted and fitted[-1]["role"] == "tool":
            fitted.append({"role": "assistant", "content": "OK."})
        fitted.append(message)
    return fitted


def _finish(choice: Json) -> str | None:
    """OpenRouter says `stop` for an upstream's ending that it has no word for."""
    stated: str | None = choice.get("finish_reason")
    native = stated == "stop" and choice.get("native_finish_reason")
    return native if native and native != "stop" and endings.failure_of(native) else stated


def _image(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": image_url(image)}}


def _text(said: Any) -> str:
    if isinstance(said, list):  # Mistral's reasoning models: thoughts, then text.
        return "".join(part["text"] for part in said if part.get("type") == "text")
    return said or ""
