"""Notice that Ollama shortened a prompt, from the number of tokens that it says it read.

When a prompt overflows the context, current versions keep `num_keep` tokens and half of the rest of
the context; older ones fill the context. Neither says so in the reply.
"""

import json
from collections.abc import Iterator

from tiercron.core.messages import Message, Reasoning, Request
from tiercron.core.tokens import likely_tokens, token_range

SMALLEST_CONTEXT = 256
"""Tokens. A request of no more bytes than this is not worth a question to the server."""
_SHORTEST = 200
"""Tokens. No usable context is so small that it would cut a shorter prompt."""
_KEPT = (2, 3, 12, 13)
"""Half of `num_keep`, which is 4 or (for Llama 3) 24, with and without a start token."""
_COMMON_CUTS = {
    (unit << doublings) // 2 + kept
    for unit in (2000, 2048)
    for doublings in range(10)
    for kept in _KEPT[:2]
}
"""What a cut leaves of the contexts that most people set, such as 4096 and 64000."""


def context_length(running: bytes, model: str) -> int | None:
    """The model's context in a reply from `/api/ps`. Older versions leave it out."""
    names = (model.lower(), f"{model.lower()}:latest")
    try:
        listed = json.loads(running)["models"]
        length = next(each["context_length"] for each in listed if each["name"].lower() in names)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, StopIteration):
        return None
    return length if type(length) is int and length > 0 else None


def was_cut(request: Request, reported: int, context: int | None) -> bool:
    """Where the real `context` is not known, any round number may be it."""
    if not reported:
        return False
    # A longer sample could add nothing to the proof.
    text = " ".join(_shown(request))[: 40 * max(reported, _SHORTEST)]
    fewest, usual = token_range(text)
    if fewest < _SHORTEST:
        return False
    if fewest > reported * 1.1:
        return True
    if context and request.tools and usual > context:
        return True  # Of a conversation, Ollama drops whole messages, so the count can be any.
    if context:
        # A prompt that fits may be half the context by chance, but a cut one was twice as long.
        halved = any(abs(2 * (reported - kept) - context) <= 1 for kept in _KEPT)
        longer = usual > reported * 1.4 or likely_tokens(text) > reported * 1.8
        return context in (reported, reported + 1) or (halved and longer)
    # A count that is exactly what a cut leaves needs less proof. Some tokenizers take several
    # times the usual number for a script, and `likely_tokens` allows for those.
    if reported in _COMMON_CUTS and likely_tokens(text) > reported * 1.8:
        return True
    if any(_is_round(2 * (reported - kept)) for kept in _KEPT):
        return usual > reported * 1.4
    for filled in filter(_is_round, (reported, reported + 1)):
        return usual > reported * (1.1 if filled.bit_count() == 1 else 1.6)
    return False


def _shown(request: Request) -> Iterator[str]:
    """The text that every chat template shows. Many leave out reasoning, and most of a schema."""
    for tool in request.tools:
        yield f"{tool.name} {tool.description}"
        for name, schema in (tool.schema.get("properties") or {}).items():
            yield f"{name} {schema.get('description', '') if isinstance(schema, dict) else ''}"
    for message in request.messages:
        parts = tuple(part for part in message.parts if not isinstance(part, Reasoning))
        yield from Message(message.role, parts).texts()


def _is_round(context: int) -> bool:
    return context > 0 and (context % 1024 == 0 or context % 1000 == 0)
