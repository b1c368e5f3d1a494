"""Prices from genai-prices. Importing this module is slow: `pricing.warm` does it off the loop."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from genai_prices import Usage as ListedUsage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, Provider, Tier, TieredPrices

from tiercron.core.messages import Usage
from tiercron.providers.surcharges import (
    BATCH,
    FAST_MODE_FACTOR,
    LONG_CACHE_FACTOR,
    STANDARD,
    Surcharges,
)

_Rate = Decimal | TieredPrices | None
_Scaled = tuple[ModelPrice, float]
"""Prices, and what to multiply their sum by."""


@dataclass(slots=True)
class Listing:
    model: ModelInfo
    has_variants: bool
    """False for a model that is resold: its maker's prices for tiers do not apply there."""
    _dearest: dict[Surcharges, tuple[datetime, list[_Scaled]]] = field(default_factory=dict)

    @property
    def priced(self) -> bool:
        # An entry without rates may be a router or a model that is billed by the second.
        return self.model.get_prices(datetime.now(UTC)).input_mtok is not None

    def saving(self, tier: str, now: datetime) -> float | None:
        """The share of the input price that this tier saves; None if the list lacks its rates."""
        usual = _base(self.model.get_prices(now).input_mtok)
        if not usual or not self._lists(_option(tier), now):
            return None
        return float(1 - _base(self.model.get_prices(now, _option(tier)).input_mtok) / usual)

    def cost(self, usage: Usage, extra: Surcharges, now: datetime) -> float:
        prices, factor = self._prices(extra, now)
        cached = usage.cache_read_tokens + usage.cache_write_tokens
        counts = ListedUsage(
            input_tokens=max(usage.input_tokens, cached),
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        return factor * float(prices.calc_price(counts)["total_price"])

    def ceiling(
        self, input_tokens: int, output_tokens: int, extra: Surcharges, now: datetime
    ) -> float:
        if extra not in self._dearest or self._dearest[extra][0] <= now:
            self._dearest[extra] = now + timedelta(hours=12), self._worst_cases(extra, now)
        counts = ListedUsage(input_tokens=input_tokens, output_tokens=output_tokens)
        return max(
            factor * float(prices.calc_price(counts)["total_price"])
            for prices, factor in self._dearest[extra][1]
        )

    def _worst_cases(self, extra: Surcharges, now: datetime) -> list[_Scaled]:
        """The prices of each hour of the next day and of each region that a router may choose,
        with all input at its dearest rate."""
        variants = self.model.price_variants or ()
        routes = {None, *(variant.when.get("route") for variant in variants)}
        cases: list[_Scaled] = []
        for hours in range(25):
            for route in routes:
                prices, factor = self._prices(extra, now + timedelta(hours=hours), route)
                inputs = prices.input_mtok, prices.cache_read_mtok, prices.cache_write_mtok
                worst = ModelPrice(
                    input_mtok=max(inputs, key=_base),
                    output_mtok=prices.output_mtok,
                    requests_kcount=prices.requests_kcount,
                )
                if (worst, factor) not in cases:
                    cases.append((worst, factor))
        return cases

    def _prices(self, extra: Surcharges, at: datetime, route: str | None = None) -> _Scaled:
        context, factor = {"route": route} if route else {}, extra.region_factor
        if extra.tier != STANDARD:
            if not extra.saved and self._lists(_option(extra.tier), at):
                context |= _option(extra.tier)
            else:
                factor *= extra.tier_factor
        if extra.fast_mode:
            if self._lists({"speed": "fast"}, at):
                context["speed"] = "fast"
            else:
                factor *= FAST_MODE_FACTOR
        listed = self.model.get_prices(at, context)
        cache_write = listed.cache_write_mtok
        if extra.long_cache:
            cache_write = listed.cache_write_1h_mtok or _times(listed.input_mtok, LONG_CACHE_FACTOR)
        # Only the units that we count: each further one makes the library's arithmetic slower.
        prices = ModelPrice(
            input_mtok=listed.input_mtok,
            output_mtok=listed.output_mtok,
            cache_read_mtok=listed.cache_read_mtok,
            cache_write_mtok=cache_write,
            requests_kcount=listed.requests_kcount,
        )
        return prices, factor

    def _lists(self, option: dict[str, str], at: datetime) -> bool:
        """genai-prices gives the standard price, silently, for an option that it does not list."""
        return self.has_variants and any(
            variant.when == option and (not variant.constraint or variant.constraint.active(at))
            for variant in self.model.price_variants or ()
        )


def _option(tier: str) -> dict[str, str]:
    return {"processing" if tier == BATCH else "service_tier": tier}


def look_up(provider_id: str, model_id: str) -> Listing | None:
    name = model_id.lower().removeprefix("models/")  # as Gemini's model list spells them
    try:
        provider, model = get_snapshot().find_provider_model(name, None, provider_id, None)
    except LookupError:
        return None
    if name.endswith("latest") and _alias_has_moved(provider, name, model):
        return None
    return Listing(model, any(model is own for own in provider.models))


def _alias_has_moved(provider: Provider, alias: str, entry: ModelInfo) -> bool:
    """Whether the list still ties a moving alias, such as `NAME-latest`, to an old model.

    We believe the entry only if the newest model of the alias's family costs the same. Versions
    come as numbers and as dates, which cannot be compared, so there may be two newest.
    """
    if entry.deprecated:
        return True
    family, pinned = _family_and_version(alias)
    if pinned:
        return False
    versions = [
        (version, model)
        for model in provider.models
        for its_family, version in [_family_and_version(model.id)]
        if version and its_family == family
    ]
    by_scheme = [[v for v in versions if (v[0] > 1000) == dated] for dated in (True, False)]
    newest = [max(scheme, key=lambda v: v[0])[1] for scheme in by_scheme if scheme]
    return bool(newest) and _headline(entry) not in map(_headline, newest)


def _family_and_version(name: str) -> tuple[list[str], float]:
    """`acme-medium-3-5` gives the words `acme` and `medium`, and 3.5; no version gives 0."""
    parts = re.split(r"[-./~]", name)
    numbers = [part.lstrip("v") for part in parts if re.fullmatch(r"v?\d+", part)]
    words = [part for part in parts if not re.fullmatch(r"(v?\d+|latest|preview)?", part)]
    return words, float(".".join(numbers[:2]) or 0)


def _headline(model: ModelInfo) -> tuple[Decimal, Decimal]:
    prices = model.get_prices(datetime.now(UTC))
    return _base(prices.input_mtok), _base(prices.output_mtok)


def _base(rate: _Rate) -> Decimal:
    return rate.base if isinstance(rate, TieredPrices) else rate or Decimal(0)


def _times(rate: _Rate, factor: int) -> _Rate:
    if isinstance(rate, TieredPrices):
        tiers = [Tier(tier.start, tier.price * factor) for tier in rate.tiers]
        return TieredPrices(rate.base * factor, tiers)
    return _base(rate) * factor
