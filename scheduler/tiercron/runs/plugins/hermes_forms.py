"""A conversation and a tool call, in the forms that Hermes gives to hooks."""

from collections.abc import Iterator, Sequence
from typing import Any

from tiercron.core.messages import Message, ToolCall, ToolResult
from tiercron.runs.plugins.layout import Plugin
from tiercron.runs.tools.toolset import ToolUse


def history(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """OpenAI's chat messages, without the system prompt, images and reasoning."""
    return [each for message in messages if message.role != "system" for each in _chat(message)]


def _chat(message: Message) -> Iterator[dict[str, Any]]:
    calls = []
    for part in message.parts:
        if isinstance(part, ToolResult):
            yield {"role": "tool", "tool_call_id": part.call_id, "content": _text(part.content)}
        elif isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": part.arguments}
            calls.append({"id": part.id, "type": "function", "function": function})
    if (text := _text(message.parts)) or calls:
        yield {"role": message.role, "content": text} | ({"tool_calls": calls} if calls else {})


def _text(parts: Sequence[object]) -> str:
    return "\n".join(part for part in parts if isinstance(part, str))


def call_as_known_to(plugin: Plugin, use: ToolUse) -> dict[str, Any]:
    """The call's `tool_name` and `args`, as Hermes has them if the plugin's code expects that.

    Otherwise a hook that guards Hermes's `terminal` would let every `shell` command through.
    """
    name, args = use.name, use.arguments
    servers = use.run.job.tools.mcp if use.run.job.tools else ()
    if any(name.startswith(f"{server}__") for server in servers):
        expected = any(start in plugin.source for start in (b'"mcp_', b"'mcp_"))
        return {"tool_name": f"mcp__{name.replace('-', '_')}" if expected else name, "args": args}
    counterparts: dict[str, tuple[str, dict[str, Any]]] = {
        "shell": ("terminal", {}),
        "fetch": ("web_extract", {"urls": [args.get("url")]}),
        "delegate": ("delegate_task", {"goal": args.get("task")}),
    }
    theirs, more = counterparts.get(name, (name, {}))
    if plugin.quotes(theirs) and (plugin.manifest is not None or not plugin.quotes(name)):
        return {"tool_name": theirs, "args": args | more}
    return {"tool_name": name, "args": args}
