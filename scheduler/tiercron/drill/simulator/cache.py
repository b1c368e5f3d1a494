"""A prompt cache, for the requests that ask for one."""

import json
from hashlib import sha256

from tiercron.core.messages import Usage
from tiercron.core.tokens import likely_tokens
from tiercron.drill.simulator.exchange import Received

_SHORTEST = 1024
"""Tokens. Providers cache no shorter prompt."""
_LIFE = 300


class PromptCache:
    """An entry belongs to one key and model, and serves only a request that begins with it."""

    def __init__(self) -> None:
        self._entries: dict[bytes, tuple[int, float]] = {}
        """By the hash of a prompt's beginning: its tokens, and when it was last used."""

    def usage(self, got: Received, prompt: int, output: int) -> Usage:
        body = got.body
        if not body.keys() & {"cache_control", "prompt_cache_key"}:
            return Usage(prompt, output)
        system = body.get("system") or body.get("instructions")
        hashed, beginnings = sha256(repr((got.provider, got.model, got.key)).encode()), []
        for piece in [body.get("tools"), system], *(body.get("messages") or body["input"]):
            hashed.update(json.dumps(piece).encode())
            beginnings.append(hashed.digest())
        found = (self._entries.get(each, (0, 0)) for each in beginnings)
        read = max((tokens for tokens, at in found if got.time - at <= _LIFE), default=0)
        self._keep(beginnings[-1], prompt, got.time)
        if isinstance(system, list) and "cache_control" in system[-1]:
            shared = likely_tokens(system[-1]["text"] + json.dumps(body.get("tools")))
            self._keep(beginnings[0], min(shared, prompt), got.time)
        writes = "cache_control" in body and prompt >= _SHORTEST
        return Usage(prompt, output, read, prompt - read if writes else 0)

    def _keep(self, beginning: bytes, tokens: int, now: float) -> None:
        if tokens >= _SHORTEST:
            self._entries[beginning] = tokens, now
