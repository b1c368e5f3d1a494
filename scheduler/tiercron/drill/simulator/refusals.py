"""What real providers refuse in a conversation with tools, in words like their own.

A provider that has a preset's name is as strict as that preset. Any other has its format's rules.
"""

import re
from collections.abc import Iterator
from typing import Any

from tiercron.drill.simulator import signatures
from tiercron.drill.simulator.conversation import Json
from tiercron.drill.simulator.exchange import Received
from tiercron.drill.simulator.signatures import NO_REASONING_CONTENT, THOUGHT

_IDS = {"chat": r".{1,40}", "anthropic": r"[a-zA-Z0-9_-]+", "responses": r".{1,64}"}
_NAME = r"[a-zA-Z0-9_-]{1,64}"
_TOOL_FIELDS = {"chat": "function", "anthropic": "input_schema", "responses": "parameters"}
_FOREIGN = {
    "chat": ("cache_control", "system", "input"),
    "anthropic": ("prompt_cache_key", "parallel_tool_calls", "input"),
    "responses": ("cache_control", "system", "messages"),
}
_MESSAGE_FIELDS = {"role", "content", "name", "refusal", "tool_calls", "tool_call_id"}
_BLOCKS = {"text", "image", "tool_use", "tool_result", "thinking", "redacted_thinking"}
_GEMINI_KEYWORDS = {"type", "description", "enum", "properties", "required", "items", "anyOf"}
_GEMINI_KEYWORDS |= {"title", "default", "format", "nullable", "minimum", "maximum", "pattern"}


def refusal(got: Received) -> str | None:
    if not got.body.get("tools") or not got.conversation.tools:
        return None
    of_format = {"anthropic": _anthropic, "responses": _responses}.get(got.api or "", _chat)
    checks = _fields, _tools, _calls, of_format
    return next((fault for check in checks for fault in check(got)), None)


def _fields(got: Received) -> Iterator[str]:
    foreign = set(_FOREIGN[got.api or "chat"])
    if got.provider == "openrouter":
        foreign.discard("cache_control")
    elif got.provider in ("gemini", "groq"):
        foreign.add("prompt_cache_key")
    for name in sorted(foreign & got.body.keys()):
        yield f"Unknown parameter: '{name}'."
    if got.api == "anthropic" and isinstance(got.body.get("tool_choice"), str):
        yield "tool_choice: Input should be a valid dictionary"


def _tools(got: Received) -> Iterator[str]:
    for number, tool in enumerate(got.body["tools"]):
        if (field := _TOOL_FIELDS[got.api or "chat"]) not in tool:
            yield f"Missing required parameter: 'tools[{number}].{field}'."
    for name, tool in got.conversation.tools.items():
        schema = tool["schema"] or {"type": "object"}
        if not re.fullmatch(_NAME, name):
            yield f"Invalid tool name: it does not match the pattern '^{_NAME}$'."
        if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "not"}:
            yield f"Invalid schema for function '{name}': the top level must be a plain object."
        for inner in _schemas(schema):
            if inner.get("type") == "array" and "items" not in inner and got.api != "anthropic":
                yield f"Invalid schema for function '{name}': array schema missing items."
            if got.provider == "gemini" and (unknown := inner.keys() - _GEMINI_KEYWORDS):
                yield f'Unknown name "{min(unknown)}" at tools[0].function_declarations[0].'


def _schemas(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict):
        yield schema
        named = (schema.get("properties") or {}).values()
        for inner in *named, *schema.get("anyOf", ()), schema.get("items"):
            yield from _schemas(inner)


def _calls(got: Received) -> Iterator[str]:
    pattern = "[a-zA-Z0-9]{9}" if got.provider == "mistral" else _IDS[got.api or "chat"]
    seen: set[str] = set()
    waiting: list[str] = []
    for said in got.conversation.messages:
        if said.role == "tool" and said.call_id in waiting:
            waiting.remove(said.call_id)
        elif said.role == "tool":
            yield f"No tool call found for the result with id {said.call_id}."
        elif waiting:
            break
        for call in said.calls:
            if not re.fullmatch(pattern, call.id):
                yield f"Tool call id was {call.id} but must match '^{pattern}$'."
            if not re.fullmatch(_NAME, call.name):
                yield f"Invalid name in a tool call: it does not match the pattern '^{_NAME}$'."
            if call.id in seen:
                yield "Tool call ids must be unique."
            seen.add(call.id)
            waiting.append(call.id)
    if waiting:
        yield f"Each tool call must be followed by its result. These were not: {', '.join(waiting)}"


def _chat(got: Received) -> Iterator[str]:
    provider, messages = got.provider, got.body["messages"]
    reasons = re.match(r"gpt-(5\.6|6)", got.model) and got.body.get("reasoning_effort") != "none"
    if reasons and provider != "openrouter":
        yield (
            f"Function tools with reasoning_effort are not supported for {got.model} in "
            "/v1/chat/completions. To use function tools, use /v1/responses or set "
            "reasoning_effort to 'none'."
        )
    known = _MESSAGE_FIELDS | (set() if provider in NO_REASONING_CONTENT else {"reasoning_content"})
    for number, message in enumerate(messages):
        calls, role = message.get("tool_calls") or (), message["role"]
        signed = {"extra_content" for call in calls if "extra_content" in call}
        for name in (message.keys() - known) | (set() if provider == "gemini" else signed):
            yield f"messages.{number}: property '{name}' is unsupported"
        if role == "tool" and not isinstance(message["content"], str):
            yield f"messages.{number}: a tool's message may hold only text"
        after_tool = number and messages[number - 1]["role"] == "tool"
        if provider == "mistral" and role == "user" and after_tool:
            yield "Unexpected role 'user' after role 'tool'"
        if provider == "deepseek" and calls and not message.get("reasoning_content"):
            yield "The `reasoning_content` in the thinking mode must be passed back to the API."
        if provider == "gemini" and calls:
            signature = calls[0].get("extra_content", {}).get("google", {}).get("thought_signature")
            if not signature:
                yield "Function call is missing a thought_signature in functionCall parts."
            if signature not in (signatures.thought_signature(got), signatures.UNSIGNED):
                yield "Corrupted thought signature."


def _anthropic(got: Received) -> Iterator[str]:
    messages, last_turn = got.body["messages"], list[str]()
    for number, message in enumerate(messages):
        blocks = message["content"] if isinstance(message["content"], list) else []
        kinds = [block.get("type", "") for block in blocks]
        if message.keys() != {"role", "content"} or set(kinds) - _BLOCKS:
            yield f"messages.{number}: Extra inputs are not permitted"
        answers = ["tool_result"] * last_turn.count("tool_use")
        if "tool_result" in kinds and kinds[: len(answers)] != answers:
            yield f"messages.{number}: every `tool_result` must open the very next message"
        if message["role"] == "assistant":
            last_turn = kinds
        for block in blocks:
            if block["type"] == "text" and not block["text"].strip():
                yield f"messages.{number}: text content blocks must be non-empty"
            if block["type"] == "tool_use" and not isinstance(block["input"], dict):
                yield f"messages.{number}: tool_use.input: Input should be a valid dictionary"
            if "thinking" in block["type"]:
                signed = block.get("signature", block.get("data")), block.get("thinking", THOUGHT)
                if signed != (signatures.thinking(got, number), THOUGHT):
                    yield (
                        f"messages.{number}: Invalid `signature` in `thinking` block. "
                        "The block is bound to a different conversation."
                    )
    manual = got.body.get("thinking", {}).get("type") == "enabled"
    if manual and "tool_use" in last_turn and "thinking" not in last_turn[0]:
        yield f"Expected `thinking` or `redacted_thinking`, but found `{last_turn[0]}`."


def _responses(got: Received) -> Iterator[str]:
    for number, item in enumerate(got.body["input"]):
        if not isinstance(item, dict):
            return
        for name in item.keys() & {"tool_calls", "reasoning_content", "extra_content"}:
            yield f"Unknown parameter: 'input[{number}].{name}'."
        if item.get("type") == "reasoning":
            if "encrypted_content" not in item:
                yield f"Item with id '{item.get('id')}' not found. `store` is set to false."
            if item.get("encrypted_content") != signatures.encrypted(got):
                yield f"The encrypted content for item {item.get('id')} could not be verified."
