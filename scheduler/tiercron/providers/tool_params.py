"""The parameters that go with tools and conversations, in each wire format's words."""

import re
from collections.abc import Mapping
from typing import Any

from tiercron.config.presets import Quirks
from tiercron.core.hashes import text_hash
from tiercron.core.messages import Request, ToolCall
from tiercron.providers.formats.parts import Json

_REPLACE_TOOLS = ("tools", "functions", "function_call")
_ANTHROPIC_WORDS = {"required": "any"}


def for_tools(params: Json, request: Request, api: str) -> Json:
    """The job's `params`, for a request that has tools of its own."""
    params = {name: value for name, value in params.items() if name not in _REPLACE_TOOLS}
    mode, name = _choice(params.pop("tool_choice", None))
    parts = (part for message in request.messages for part in message.parts)
    if mode == "required" and any(isinstance(part, ToolCall) for part in parts):
        mode = name = ""  # A model that must call a tool in every turn could never answer.
    if api == "anthropic":
        choice: Json = {"type": _ANTHROPIC_WORDS.get(mode, mode or "auto")}
        if name:
            choice = {"type": "tool", "name": name}
        if params.pop("parallel_tool_calls", True) is False and mode != "none":
            choice["disable_parallel_tool_use"] = True
        if choice != {"type": "auto"}:
            params["tool_choice"] = choice
    elif name:
        named = {"function": {"name": name}} if api == "chat" else {"name": name}
        params["tool_choice"] = {"type": "function", **named}
    elif mode not in ("", "auto"):
        params["tool_choice"] = mode
    return params


def _choice(stated: Any) -> tuple[str, str]:
    """The mode in the chat format's words, and the tool that must be called, if one is named."""
    if isinstance(stated, Mapping):
        if name := stated.get("function", stated).get("name"):
            return "required", str(name)
        stated = stated.get("type")
    mode = "required" if stated == "any" else str(stated or "")
    return (mode, "") if mode in ("", "auto", "none", "required") else ("required", mode)


def cache_hints(conversation: str, model: str, api: str, quirks: Quirks) -> Json:
    """What makes the provider keep this request for the next one, where that must be asked for."""
    if api != "anthropic" and quirks.cache_key:
        return {"prompt_cache_key": text_hash(conversation, 32)}
    known = quirks.cache_control and re.match(quirks.cache_control, model)
    if (known and (api == "anthropic" or quirks.routing)) or (
        api == "anthropic" and "claude" in model
    ):
        return {"cache_control": {"type": "ephemeral"}}
    return {}
