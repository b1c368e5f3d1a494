"""What a reply says it used, in any format and however it ended.

Gateways mix the formats' spellings, so every spelling is read in every format. A count that is not
reported stays 0.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from tiercron.core.messages import Usage
from tiercron.providers.formats.parts import Json

# Names are in lower case and without underscores. A dot leads into a nested object.
_PROMPT = ("prompttokens", "prompttokencount", "promptevalcount")
_INPUT = ("inputtokens", "inputtokencount")
_OUTPUT = ("completiontokens", "outputtokens", "candidatestokencount", "evalcount")
_TOTAL = ("totaltokens", "totaltokencount")
_READ_APART = ("cachereadinputtokens",)
_WRITTEN_APART = ("cachecreationinputtokens", "cachewriteinputtokens")
_READ = ("prompttokensdetails.cachedtokens", "inputtokensdetails.cachedtokens", "cachedtokens")
_READ_ELSEWHERE = ("promptcachehittokens", "cachedcontenttokencount", *_READ_APART)
_WRITTEN = ("prompttokensdetails.cachewritetokens", "inputtokensdetails.cachewritetokens")

_BESIDE_USAGE = (
    ("service_tier", "servicetier"),
    ("prompt_eval_count", "promptevalcount"),
    ("eval_count", "evalcount"),
)
_HOLDERS = ("message", "response", "x_groq", "error")


def reported(events: Iterable[Any]) -> tuple[Usage, str | None]:
    """The usage and the service tier. A stream's later events add to or replace earlier ones."""
    fields: Json = {}
    for event, holder in _holders(events):
        for name, plain in _BESIDE_USAGE:
            if holder.get(name):
                fields[plain] = holder[name]
        usage = holder.get("usage") or holder.get("usageMetadata") or holder.get("usage_metadata")
        for name, value in _stated(usage, event) if usage else ():
            if value or fields.get(name) is None:
                fields[name] = value
    prompt = _count(fields, *_PROMPT)
    if not prompt and any(fields.get(name) is not None for name in _INPUT):
        # Anthropic's count of input leaves out what was read from the cache or written to it.
        apart = _count(fields, *_READ_APART) + _count(fields, *_WRITTEN_APART)
        prompt = _count(fields, *_INPUT) + apart
    output = _count(fields, *_OUTPUT)
    if not prompt:
        return Usage(0, output, cost_usd=_cost(fields)), _tier(fields)
    usage = Usage(
        prompt,
        max(output, _count(fields, *_TOTAL) - prompt),  # xAI counts reasoning in the total alone.
        _count(fields, *_READ, *_READ_ELSEWHERE),
        _count(fields, *_WRITTEN, *_WRITTEN_APART),
        _cost(fields),
    )
    return usage, _tier(fields)


def _holders(events: Iterable[Any]) -> Iterator[tuple[Json, Json]]:
    """Each event, with each object in it that may state usage. A stream has thousands."""
    for event in events:
        if isinstance(event, dict):
            yield event, event
            choices = event.get("choices")
            if choices and isinstance(choices, list) and isinstance(choices[0], dict):
                yield event, choices[0]
            for name in _HOLDERS:
                if name in event and isinstance(event[name], dict):
                    yield event, event[name]


def _stated(usage: Any, event: Json) -> Iterator[tuple[str, Any]]:
    for name, value in usage.items() if isinstance(usage, dict) else ():
        if isinstance(value, dict):
            yield from ((_plain(f"{name}.{inner}"), item) for inner, item in value.items())
        # Anthropic opens a stream with an output count of about 1, whatever follows.
        elif name != "output_tokens" or event.get("type") != "message_start":
            yield _plain(name), value


@lru_cache(maxsize=256)
def _plain(name: str) -> str:
    return name.replace("_", "").lower()


def _count(fields: Json, *names: str) -> int:
    for value in filter(None, map(fields.get, names)):
        if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value):
            value = int(value)
        if count := int(_number(value) or 0):
            return count
    return 0


def _number(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 2**31 else None


def _cost(fields: Json) -> float | None:
    cost = _number(fields.get("cost"))
    if cost is None or not fields.get("isbyok"):
        return cost
    # On a key of the user's own, OpenRouter's `cost` is only its fee.
    return cost + (_number(fields.get("costdetails.upstreaminferencecost")) or 0)


def _tier(fields: Json) -> str | None:
    tier = fields.get("servicetier")
    named = isinstance(tier, str) and re.fullmatch(r"[\w-]{1,32}", tier) and tier != "auto"
    return str(tier).lower() if named else None
