"""What a request costs: the provider's own figure, else the home's price, else genai-prices'."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from tiercron.config.presets import PRESETS
from tiercron.config.settings import Price, Settings
from tiercron.core.messages import Hop, Usage
from tiercron.core.outcomes import Mode
from tiercron.providers.surcharges import (
    BATCH,
    CACHE_FACTOR,
    FLEX,
    LONG_CACHE_FACTOR,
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
    mode: Mode = Mode.LIVE,
) -> float | None:
    """In USD, for a request with these `params` whose reply named this `service_tier`.

    None if the model's price is unknown. Flex is cheaper only if the reply names it.
    """
    if usage.cost_usd is not None:
        return usage.cost_usd
    provider = settings.providers.get(hop.provider)
    if provider and provider.preset == "anthropic":
        service_tier = None  # Its `priority` is capacity that was bought ahead, not a surcharge.
    extra = surcharges(params, service_tier) if params or service_tier else Surcharges()
    if usage.cache_write_tokens:
        extra = extra._replace(asks_for_cache=True)
    if mode is Mode.BATCH or extra.tier == FLEX:
        extra = _discounted(settings, hop, extra, Mode.BATCH if mode is Mode.BATCH else Mode.FLEX)
    if mode is Mode.BATCH and provider and provider.preset == "groq":
        usage = replace(usage, cache_read_tokens=0)  # Its two discounts do not add up.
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
    mode: Mode = Mode.LIVE,
) -> float | None:
    """The most that a request of this size can cost, at any hour, whatever the cache does.

    For flex that is the full price, since the request may be served as standard.
    """
    extra = surcharges(params)
    if mode is Mode.BATCH:
        extra = _discounted(settings, hop, extra, mode)
    if price := _flat_price(settings, hop):
        dearest = max(_input_rates(price, extra))
        return extra.factor * (input_tokens * dearest + output_tokens * price.output) / 1e6
    listing = _listing(settings, hop)
    if not (listing and listing.priced):
        return None
    return listing.ceiling(input_tokens, output_tokens, extra, datetime.now(UTC))


def discount(settings: Settings, hop: Hop, mode: Mode) -> float | None:
    """The share of the price that this mode saves; None if the hop has no such mode.

    `warm(..., discounts=True)` makes it quick.
    """
    provider = settings.providers.get(hop.provider)
    if provider is None or mode is Mode.LIVE:
        return None
    if (stated := _stated_discount(settings, hop, mode)) is not None:
        return stated or None
    preset = PRESETS.get(provider.preset or "")
    if not preset or provider.local or (preset.api == "anthropic") != (provider.api == "anthropic"):
        return None
    if provider.preset == "azure" and hop.model not in provider.batch_deployments:
        return None
    if not (usual := preset.batch if mode is Mode.BATCH else preset.flex):
        return None
    listing = _look_up(_makers_key(settings, hop))
    listed = listing.saving(mode, datetime.now(UTC)) if listing else None
    # A preset's batches take nearly every model, also those that the list has yet to learn of.
    share = usual if listed is None and mode is Mode.BATCH else listed
    return share if share and share > 0 else None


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


async def warm(settings: Settings, hop: Hop, discounts: bool = False) -> None:
    """Do the slow first look-up off the loop, so that the functions above are quick for `hop`."""
    if discounts and (key := _makers_key(settings, hop)) and key not in _listings:
        await asyncio.to_thread(_look_up, key)
    key = _key(settings, hop)
    if key is None or key in _listings:
        return
    facts = settings.models.get(hop)
    if not (facts and facts.price and facts.context):
        await asyncio.to_thread(_listing, settings, hop)


def _stated_discount(settings: Settings, hop: Hop, mode: Mode) -> float | None:
    if (provider := settings.providers.get(hop.provider)) is None:
        return None
    return provider.discounts.batch if mode is Mode.BATCH else provider.discounts.flex


def _discounted(settings: Settings, hop: Hop, extra: Surcharges, mode: Mode) -> Surcharges:
    """The list's own rates for the tier are used where they apply: a cached token's may differ."""
    if mode is Mode.BATCH:
        extra = extra._replace(tier=BATCH, fast_mode=False)
    if not (_flat_price(settings, hop) or _stated_discount(settings, hop, mode)):
        listing = _listing(settings, hop)
        if listing and listing.saving(mode, datetime.now(UTC)) is not None:
            return extra
    return extra._replace(saved=discount(settings, hop, mode) or 0)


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


def _makers_key(settings: Settings, hop: Hop) -> tuple[str, str] | None:
    """OpenRouter passes on the flex tier of OpenAI's and Google's models."""
    key, (maker, _, model) = _key(settings, hop), hop.model.partition("/")
    if key and key[0] == "openrouter":
        return (maker, model) if maker in ("openai", "google") and ":" not in model else None
    return key


def _listing(settings: Settings, hop: Hop) -> "Listing | None":
    return _look_up(_key(settings, hop))


def _look_up(key: tuple[str, str] | None) -> "Listing | None":
    if key is None:
        return None
    if key not in _listings:
        from tiercron.providers.price_list import look_up

        _listings[key] = look_up(*key)
    return _listings[key]
