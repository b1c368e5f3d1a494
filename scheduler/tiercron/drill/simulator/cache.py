"""A prompt cache, for the requests that ask for one and for OpenAI's newer models."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from tiercron.core.messages import Usage
from tiercron.core.tokens import likely_tokens
from tiercron.drill.simulator.conversation import Json, texts
from tiercron.drill.simulator.exchange import Received

_SHORTEST = 1024
"""Tokens. Providers cache no shorter prompt."""
_LIVES = {"5m": 300, "30m": 1800, "1h": 3600}
_MARKS = ("cache_control", "prompt_cache_breakpoint")


class _Entry(NamedTuple):
    tokens: int
    ready_at: float
    used_at: float
    life: float


class PromptCache:
    """An entry belongs to one account and model, and serves a request that begins with it.

    It is written at a breakpoint, and can be read once the reply that wrote it has begun. Each
    read renews it.
    """

    def __init__(self) -> None:
        self._entries: dict[bytes, _Entry] = {}
        """By the hash of a prompt's beginning."""

    def usage(
        self, got: Received, account: object, prompt: int, output: int, delay: float
    ) -> Usage:
        body, now = got.body, got.time
        newer = got.provider == "openai" and bool(re.match(r"gpt-(5\.[6-9]|[6-9])", got.model))
        if prompt < _SHORTEST or not (newer or b"cache_" in got.raw):
            return Usage(prompt, output)
        explicit = body.get("prompt_cache_options", {}).get("mode") == "explicit"
        free = "prompt_cache_key" in body and not (newer or explicit)
        hashed, blocks = sha256(repr((account, got.model)).encode()), [*_blocks(body)]
        read = written = tokens = 0
        for number, (role, block) in enumerate(blocks, 1):
            plain = {name: value for name, value in block.items() if name not in _MARKS}
            hashed.update(json.dumps([role, plain]).encode())
            last = number == len(blocks)
            size = likely_tokens("".join(texts(block)) or json.dumps(block.get("tools", "")))
            tokens = prompt if last else min(tokens + size, prompt)
            entry = self._entries.get(name := hashed.digest())
            if entry and entry.ready_at <= now <= entry.used_at + entry.life:
                read, self._entries[name] = min(entry.tokens, prompt), entry._replace(used_at=now)
                continue
            mark = block.get("cache_control") or (body.get("cache_control") if last else None)
            life = _LIVES[mark.get("ttl", "5m")] if mark else _LIVES["5m"] if free else None
            if "prompt_cache_breakpoint" in block or (last and newer and not explicit):
                life = _LIVES["30m"]
            if life and tokens >= _SHORTEST:
                written = 0 if free else tokens
                if not (entry and now < entry.ready_at):
                    self._entries[name] = _Entry(tokens, now + delay, now + delay, life)
        return Usage(prompt, output, read, max(written - read, 0))


def _blocks(body: Json) -> Iterator[tuple[Any, Json]]:
    """The pieces of a prompt between which a breakpoint can stand, each with its role."""
    yield None, {"tools": body.get("tools") or ""}
    system = {"role": "system", "content": body.get("system") or body.get("instructions") or []}
    said = body.get("messages") or body.get("input") or []
    for message in system, *([{"content": said}] if isinstance(said, str) else said):
        content = message.get("content") or []
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            yield message.get("role"), block
        if rest := {k: v for k, v in message.items() if k not in ("role", "content", "type")}:
            yield message.get("role"), rest
