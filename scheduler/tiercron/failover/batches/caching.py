"""Whether items that share a long text cost less by the prompt cache than in a batch.

Live and flex calls go after the one that writes the cache, so they read it. A batch's lines run
side by side, and any number of them may write it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tiercron.config.settings import Settings
from tiercron.core.messages import Hop, Request, Usage
from tiercron.core.outcomes import Mode
from tiercron.providers import pricing, shared_text

CACHE_IS_CHEAPER = "the prompt cache saves more than a batch is sure to"


def with_cache(usage: Usage, request: Request, calls: int) -> Usage:
    """The mean of so many live calls, of which one writes the shared text and the rest read it."""
    shared = min(shared_text.long_tokens(request), usage.input_tokens)
    written = shared // calls
    return replace(usage, cache_read_tokens=shared - written, cache_write_tokens=written)


def beats_a_batch(settings: Settings, hop: Hop, live: Usage, params: Mapping[str, Any]) -> bool:
    """Against a batch that never reads the cache, so that `ready_by` cannot raise the bill."""
    if not live.cache_read_tokens:
        return False
    shared = live.cache_read_tokens + live.cache_write_tokens
    missed = replace(live, cache_read_tokens=0, cache_write_tokens=shared)
    cached = pricing.cost(settings, hop, live, params)
    batched = pricing.cost(settings, hop, missed, params, mode=Mode.BATCH)
    return cached is not None and batched is not None and cached < batched
