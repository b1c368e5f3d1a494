"""A cache breakpoint after the text that many requests begin with, where one must be asked for."""

import re

from tiercron.config.presets import Quirks
from tiercron.core.hashes import text_hash
from tiercron.core.messages import Request
from tiercron.core.tokens import likely_tokens
from tiercron.providers.formats.parts import Json
from tiercron.providers.tool_params import cache_hints

_WORTH_CACHING = 800
"""Tokens, by our estimate. Most models cache from 1,024, and ignore a mark on less at no cost."""
_OWN_SETTINGS = frozenset({"cache_control", "prompt_cache_options"})


def is_long(request: Request) -> bool:
    return bool(long_tokens(request))


def long_tokens(request: Request) -> int:
    """Those of the shared text, or 0 if it is too short to be cached."""
    if request.shared is None or (request.shared == 0 and request.messages[0].role != "system"):
        return 0
    tokens = likely_tokens(_text(request))
    return tokens if tokens >= _WORTH_CACHING else 0


def mark(body: Json, request: Request, api: str, quirks: Quirks) -> None:
    """Have the provider cache the shared text and nothing after it, since writes cost extra.

    The usual lifetime is asked for, also in a batch. A longer one costs twice the input, which
    pays only if over half of a batch's lines read it, and nobody promises that.
    """
    if not _OWN_SETTINGS.isdisjoint(request.params):
        return
    model, flag = body["model"], dict[str, Json]()
    newer = api != "anthropic" and quirks.breakpoints and re.match(quirks.breakpoints, model)
    if newer and _would_write_in_vain(request):
        body["prompt_cache_options"] = {"mode": "explicit"}
        flag = {"prompt_cache_breakpoint": {"mode": "explicit"}}
    if not is_long(request):
        return
    name = text_hash(_text(request))
    hints = cache_hints(name, model, api, quirks)
    if "prompt_cache_key" in hints:  # It sends the requests to the machine that has the cache.
        body.setdefault("prompt_cache_key", hints["prompt_cache_key"])
    elif hints:
        flag = hints
    if flag and not _mark_prompt(body, request.shared or 0, api, flag):
        _mark_system(body, api, flag)


def _would_write_in_vain(request: Request) -> bool:
    """Left to itself, a newer OpenAI model writes each whole prompt, for only the next turn."""
    if request.shared is None and any(m.role == "assistant" for m in request.messages):
        return False
    return any(request.images()) or sum(map(likely_tokens, request.texts())) >= _WORTH_CACHING


def _text(request: Request) -> str:
    system = (text for m in request.messages if m.role == "system" for text in m.texts())
    prompts = (text for m in request.messages if m.role == "user" for text in m.texts())
    return "".join(system) + next(prompts, "")[: request.shared]


def _mark_prompt(body: Json, length: int, api: str, flag: Json) -> bool:
    messages = body["input" if api == "responses" else "messages"]
    message = next((each for each in messages if each.get("role") == "user"), None)
    if not message:
        return False
    content = message["content"]
    first, *rest = [_block(content, api)] if isinstance(content, str) else content
    shared, own = first.get("text", "")[:length], first.get("text", "")[length:]
    if not shared.strip():
        return False
    # A blank block is refused.
    message["content"] = [
        _block(shared, api) | flag,
        *[_block(own, api)] * bool(own.strip()),
        *rest,
    ]
    return True


def _mark_system(body: Json, api: str, flag: Json) -> None:
    if api == "anthropic":
        if "system" in body:
            body["system"] = [_block(body["system"], api) | flag]
    elif api == "responses":
        if "instructions" in body:  # That field is plain text, and takes no breakpoint.
            content = [_block(body.pop("instructions"), api) | flag]
            body["input"].insert(0, {"type": "message", "role": "developer", "content": content})
    elif (first := body["messages"][0])["role"] == "system":
        first["content"] = [_block(first["content"], api) | flag]


def _block(text: str, api: str) -> Json:
    return {"type": "input_text" if api == "responses" else "text", "text": text}
