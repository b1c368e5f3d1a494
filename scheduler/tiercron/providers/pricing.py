"""What a request costs: the provider's own figure, else the home's price, else genai-prices'."""

import asyncio
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from tiercron.config.settings import Price, Settings
from tiercron.core.messages import Hop, Usage
from tiercron.providers.surcharges import (
    CACHE_FACTOR,
    FLEX,
    LONG_CACHE_FACTOR,
    STANDARD,
    Surcharges,
    surcharges,
)

if TYPE_CHECKING:
    from tiercron.providers.price_list import Listing

# genai-prices' name for each preset that it lists. It is never asked about any other provider:
# it would guess from the model's name.
LISTED_AS = {
    "openai": "openai",
    "anthropic": "anthropic",
    "openrouter": "openrouter",
    "gemini": "google",
    "xai": "x-ai",
    "groq": "groq",
    "deepseek": "deepseek",
    "mistral": "mistral",
    "azure": "azure",
}

_FREE = Price(input=0, output=0)
_listings: dict[tuple[str, str], "Listing | None"] = {}


def cost(
    settings: Settings,
    hop: Hop,
    usage: Usage,
    params: Mapping[str, Any] = {},
    service_tier: str | None = None,
) -> float | None:
    """In USD, for a request with these `params` whose reply named this `service_tier`.

    None if the model's price is unknown.
    """
    if usage.cost_usd is not None:
        return usage.cost_usd
    provider = settings.providers.get(hop.provider)
    if provider and provider.preset == "anthropic":
        service_tier = None  # Its `priority` is capacity that was bought ahead, not a surcharge.
    extra = surcharges(params, service_tier) if params or service_tier else Surcharges()
    if price := _flat_price(settings, hop):
        return _flat_cost(price, usage, extra)
    listing = _listing(settings, hop)
    return listing.cost(usage, extra, datetime.now(UTC)) if listing and listing.priced else None


def ceiling(
    settings: Settings,
    hop: Hop,
    input_tokens: int,
    output_tokens: int,
    params: Mapping[str, Any] = {},
) -> float | None:
    """The most that a request of this size can cost, at any hour, whatever the cache does."""
    extra = surcharges(params)
    if extra.tier == FLEX:
        extra = extra._replace(tier=STANDARD)  # It may be served, and billed, as standard.
    if price := _flat_price(settings, hop):
        dearest = max(_input_rates(price, extra))
        return extra.factor * (input_tokens * dearest + output_tokens * price.output) / 1e6
    listing = _listing(settings, hop)
    if not (listing and listing.priced):
        return None
    return listing.ceiling(input_tokens, output_tokens, extra, datetime.now(UTC))


def is_free(settings: Settings, hop: Hop) -> bool:
    return ceiling(settings, hop, 1, 1) == 0


def price_known(settings: Settings, hop: Hop) -> bool:
    return ceiling(settings, hop, 1, 1) is not None


def context_window(settings: Settings, hop: Hop) -> int | None:
    facts = settings.models.get(hop)
    if facts and facts.context:
        return facts.context
    listing = _listing(settings, hop)
    return listing.model.context_window if listing else None


async def warm(settings: Settings, hop: Hop) -> None:
    """Do the slow first look-up off the loop, so that the functions above are quick for `hop`."""
    key = _key(settings, hop)
    if key is None or key in _listings:
        return
    facts = settings.models.get(hop)
    if not (facts and facts.price and facts.context):
        await asyncio.to_thread(_listing, settings, hop)


def _flat_price(settings: Settings, hop: Hop) -> Price | None:
    """A price that needs no price list, so that a home of its own models never imports one."""
    if (facts := settings.models.get(hop)) and facts.price:
        return facts.price
    if hop.model.endswith(":free") and _key(settings, hop) == ("openrouter", hop.model):
        return _FREE
    return None


def _input_rates(price: Price, extra: Surcharges) -> tuple[float, float, float]:
    """For fresh input, for cache reads and for cache writes."""
    read = price.input if price.cache_read is None else price.cache_read
    usual_write = price.input * (CACHE_FACTOR if extra.asks_for_cache else 1)
    write = usual_write if price.cache_write is None else price.cache_write
    if extra.long_cache:
        write = max(write, price.input * LONG_CACHE_FACTOR)
    return price.input, read, write


def _flat_cost(price: Price, usage: Usage, extra: Surcharges) -> float:
    fresh, read, write = _input_rates(price, extra)
    millionths = (
        max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens) * fresh
        + usage.cache_read_tokens * read
        + usage.cache_write_tokens * write
        + usage.output_tokens * price.output
    )
    return extra.factor * millionths / 1e6


def _key(settings: Settings, hop: Hop) -> tuple[str, str] | None:
    provider = settings.providers.get(hop.provider)
    if provider is None or provider.local or provider.preset not in LISTED_AS:
        return None
    return LISTED_AS[provider.preset], hop.model


def _listing(settings: Settings, hop: Hop) -> "Listing | None":
    key = _key(settings, hop)
    if key is None:
        return None
    if key not in _listings:
        from tiercron.providers.price_list import look_up

        _listings[key] = look_up(*key)
    return _listings[key]
