"""What in a request, or in its reply, moves the price away from the standard one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

STANDARD, FLEX, BATCH = "default", "flex", "batch"
_STANDARD_TIERS = {STANDARD, "auto", "standard", "standard_only", "on_demand", "scale"}

# For a model whose own price for an option is not listed: the most that any listed model pays
# for that option, as a multiple of its standard price.
_TIER_FACTORS = {STANDARD: 1.0, FLEX: 1.0, "priority": 2.5, "fast": 2.5, "ultrafast": 6.0}
_UNKNOWN_TIER_FACTOR = max(_TIER_FACTORS.values())
FAST_MODE_FACTOR = 2.0
# From the price pages of Anthropic (both) and OpenAI (the second).
_REGION_FACTOR = 1.1
CACHE_FACTOR = 1.25
"""A token that is written to a cache costs this many input tokens, where it costs more at all."""
LONG_CACHE_FACTOR = 2
"""A token that is written to a long-lived cache costs this many input tokens."""


class Surcharges(NamedTuple):
    tier: str = STANDARD
    fast_mode: bool = False
    regional: bool = False
    long_cache: bool = False
    asks_for_cache: bool = False
    saved: float = 0
    """The share that the flex or batch tier saves; 0 where the price list has its rates."""

    @property
    def tier_factor(self) -> float:
        if self.tier in (FLEX, BATCH):
            return 1 - self.saved
        return _TIER_FACTORS.get(self.tier, _UNKNOWN_TIER_FACTOR)

    @property
    def region_factor(self) -> float:
        return _REGION_FACTOR if self.regional else 1.0

    @property
    def factor(self) -> float:
        """For a model of which only the standard price is known."""
        return self.tier_factor * self.region_factor * (FAST_MODE_FACTOR if self.fast_mode else 1)


def surcharges(params: Mapping[str, Any], served_tier: str | None = None) -> Surcharges:
    """The tier that the reply named counts if we know that word; else the one asked for.

    Only a reply can make a request cheaper: one that asks for flex may be served as standard.
    """
    served = _tier(served_tier) if served_tier else None
    asked = _tier(params.get("service_tier") or STANDARD)
    return Surcharges(
        served if served in _TIER_FACTORS else STANDARD if asked in (FLEX, BATCH) else asked,
        params.get("speed") == "fast",
        params.get("inference_geo") not in (None, "global"),
        _ttl(params.get("cache_control")) not in (None, "5m")
        or _ttl(params.get("prompt_cache_options")) not in (None, "30m"),
        bool(params.get("cache_control") or params.get("prompt_cache_key")),
    )


def _tier(word: object) -> str:
    tier = str(word).lower()
    return STANDARD if tier in _STANDARD_TIERS else tier


def _ttl(options: object) -> object:
    return options.get("ttl") if isinstance(options, Mapping) else None
