"""Answers in each wire format, plain and streamed."""

import json
import re
from collections.abc import Iterator
from typing import Literal

from tiercron.core.messages import ToolCall, Usage
from tiercron.drill.simulator import signatures
from tiercron.drill.simulator.conversation import Json, Turn
from tiercron.drill.simulator.exchange import Received, Response
from tiercron.drill.simulator.signatures import NO_REASONING_CONTENT, THOUGHT
from tiercron.providers.formats.parts import arguments_of

Ending = Literal["stop", "length", "content_filter"]

_WORD = re.compile(r"\s*\S+|\s+")


def answer(
    got: Received,
    said: str | Turn,
    usage: Usage,
    ending: Ending,
    delay: float,
    tier: str | None = None,
) -> Response:
    turn = Turn(said) if isinstance(said, str) else said
    if turn.calls:
        calls = (
            c._replace(id=c.id or signatures.call_id(got, n)) for n, c in enumerate(turn.calls)
        )
        turn = turn._replace(calls=tuple(calls))
    whole, events = _FORMATS[got.api or "chat"]
    body = whole(got, turn, usage, ending)
    if tier:
        (body["usage"] if got.api == "anthropic" else body)["service_tier"] = tier
    if not got.streamed:
        return Response(body, delay=delay)
    stream = "".join(
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events(got, body, turn)
    )
    last = "data: [DONE]\n\n" if got.api == "chat" else ""
    return Response(stream + last, headers={"content-type": "text/event-stream"}, delay=delay)


def _chat(got: Received, turn: Turn, usage: Usage, ending: Ending) -> Json:
    message: Json = {"role": "assistant", "content": turn.text, "refusal": None}
    calls: list[Json] = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
        for name, arguments, id_ in turn.calls
    ]
    if calls:
        message.update(content=turn.text or None, tool_calls=calls)
    if calls and got.provider == "gemini":  # Of parallel calls, only the first is signed.
        signature = {"thought_signature": signatures.thought_signature(got)}
        calls[0]["extra_content"] = {"google": signature}
    elif turn.thinks and got.provider not in NO_REASONING_CONTENT:
        message["reasoning_content"] = THOUGHT
    finish = "tool_calls" if calls and ending == "stop" else ending
    return {
        "id": "chatcmpl-simulated",
        "object": "chat.completion",
        "created": int(got.time),
        "model": got.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            "prompt_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            **({} if usage.cost_usd is None else {"cost": usage.cost_usd}),
        },
    }


def _chat_events(got: Received, whole: Json, turn: Turn) -> Iterator[Json]:
    chunk = whole | {"object": "chat.completion.chunk", "usage": None}
    message = whole["choices"][0]["message"]
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    for name in "reasoning_content", "content":
        deltas += ({name: word} for word in _WORD.findall(message.get(name) or ""))
    for index, call in enumerate(message.get("tool_calls", ())):
        pieces = [call | {"function": call["function"] | {"arguments": ""}}]
        pieces += (
            {"function": {"arguments": w}} for w in _WORD.findall(turn.calls[index].arguments)
        )
        deltas += ({"tool_calls": [{"index": index, **piece}]} for piece in pieces)
    for delta in deltas:
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    ending = whole["choices"][0]["finish_reason"]
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": ending}]}
    if got.body.get("stream_options", {}).get("include_usage"):
        yield chunk | {"choices": [], "usage": whole["usage"]}


def _anthropic(got: Received, turn: Turn, usage: Usage, ending: Ending) -> Json:
    done = "tool_use" if turn.calls else "end_turn"
    reasons = {"stop": done, "length": "max_tokens", "content_filter": "refusal"}
    blocks: list[Json] = []
    if turn.thinks:
        signature = signatures.thinking(got, len(got.body["messages"]))
        blocks.append({"type": "thinking", "thinking": THOUGHT, "signature": signature})
        blocks.append({"type": "redacted_thinking", "data": signature})
    if turn.text or not turn.calls:
        blocks.append({"type": "text", "text": turn.text})
    for name, arguments, id_ in turn.calls:
        given = arguments_of(ToolCall(id_, name, arguments))
        blocks.append({"type": "tool_use", "id": id_, "name": name, "input": given})
    return {
        "id": "msg_simulated",
        "type": "message",
        "role": "assistant",
        "model": got.model,
        "content": blocks,
        "stop_reason": reasons[ending],
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
        },
    }


def _anthropic_events(got: Received, whole: Json, turn: Turn) -> Iterator[Json]:
    start = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": whole | start}
    yield {"type": "ping"}
    calls = iter(turn.calls)
    for index, block in enumerate(whole["content"]):
        begun: Json = {}
        deltas: list[Json] = []
        for name in "text", "thinking", "signature":
            if name in block:
                begun[name] = ""
                deltas += ({"type": f"{name}_delta", name: w} for w in _WORD.findall(block[name]))
        if "input" in block:
            begun["input"], words = {}, _WORD.findall(next(calls).arguments)
            deltas += ({"type": "input_json_delta", "partial_json": w} for w in ("", *words))
        yield {"type": "content_block_start", "index": index, "content_block": block | begun}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": whole["stop_reason"], "stop_sequence": None},
        "usage": {"output_tokens": whole["usage"]["output_tokens"]},
    }
    yield {"type": "message_stop"}


def _responses(got: Received, turn: Turn, usage: Usage, ending: Ending) -> Json:
    reason = {"stop": None, "length": "max_output_tokens"}.get(ending, ending)
    status = "incomplete" if reason else "completed"
    items: list[Json] = []
    if turn.thinks:
        thought = {"summary": [{"type": "summary_text", "text": THOUGHT}]}
        hidden = {"encrypted_content": signatures.encrypted(got)}
        items.append({"id": f"rs_{got.conversation.turn}", "type": "reasoning"} | thought | hidden)
    if turn.text or not turn.calls:
        item = {"id": "msg_simulated", "type": "message", "role": "assistant", "status": status}
        phase = {"phase": "commentary" if turn.calls else "final_answer"} if turn.thinks else {}
        part = {"type": "output_text", "text": turn.text, "annotations": []}
        items.append({**item, **phase, "content": [part]})
    for name, arguments, id_ in turn.calls:
        call = {"call_id": id_, "name": name, "arguments": arguments, "status": status}
        items.append({"id": f"fc_{id_}", "type": "function_call", **call})
    return {
        "id": "resp_simulated",
        "object": "response",
        "created_at": int(got.time),
        "model": got.model,
        "status": status,
        "error": None,
        "incomplete_details": reason and {"reason": reason},
        "output": items,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.total_tokens,
        },
    }


def _responses_events(got: Received, whole: Json, turn: Turn) -> Iterator[Json]:
    begun: Json = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    events: list[tuple[str, Json]] = [("created", {"response": whole | begun})]
    for index, item in enumerate(whole["output"]):
        events += _item_events(index, item)
    events.append((whole["status"], {"response": whole}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _item_events(index: int, item: Json) -> Iterator[tuple[str, Json]]:
    place = {"item_id": item["id"], "output_index": index}
    begun = {name: type(item[name])() for name in ("content", "arguments") if name in item}
    yield "output_item.added", {"output_index": index, "item": item | begun}
    for part in item.get("content", ()):
        place["content_index"] = 0
        yield "content_part.added", place | {"part": part | {"text": ""}}
        for word in _WORD.findall(part["text"]):
            yield "output_text.delta", place | {"delta": word, "logprobs": []}
        yield "output_text.done", place | {"text": part["text"], "logprobs": []}
        yield "content_part.done", place | {"part": part}
    if "arguments" in item:
        for word in _WORD.findall(item["arguments"]):
            yield "function_call_arguments.delta", place | {"delta": word}
        call = {"name": item["name"], "arguments": item["arguments"]}
        yield "function_call_arguments.done", place | call
    yield "output_item.done", {"output_index": index, "item": item}


_FORMATS = {
    "chat": (_chat, _chat_events),
    "anthropic": (_anthropic, _anthropic_events),
    "responses": (_responses, _responses_events),
}
