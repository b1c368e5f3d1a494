import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from tiercron.config.home import load_home
from tiercron.core.messages import Hop, Usage
from tiercron.providers import pricing
from tiercron.providers.surcharges import surcharges

SONNET = Hop("anthropic", "claude-sonnet-4-5")


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "tiercron.yaml").write_text("""
providers:
  corp: {base_url: "http://127.0.0.1:9/v1"}
  azure: {base_url: "http://127.0.0.1:9/v1"}
models:
  corp/big: {context: 1000, price: {input: 2, output: 10, cache_read: 0.5, cache_write: 3}}
  openai/gpt-5: {price: {input: 1, output: 1}}
  ollama/free: {price: {input: 0, output: 0}}
""")
    return load_home(tmp_path, {}).settings


def test_the_providers_figure_then_the_homes_price(settings):
    big = Hop("corp", "big")
    assert pricing.cost(settings, big, Usage(1000, 100, cost_usd=0.0)) == 0.0
    assert pricing.cost(settings, big, Usage(1000, 100, 400, 100)) == pytest.approx(0.0025)
    assert pricing.cost(settings, Hop("openai", "gpt-5"), Usage(10**6, 10**6, 500)) == 2
    assert pricing.ceiling(settings, big, 1000, 100) == pytest.approx(0.004)


@pytest.mark.parametrize(
    "hop", ["corp gpt-5", "ollama gpt-5", "openai no-such-model", "openrouter openrouter/auto"]
)
def test_an_unknown_price_is_none(settings, hop):
    hop = Hop(*hop.split())
    assert pricing.cost(settings, hop, Usage(10, 10)) is None
    assert pricing.ceiling(settings, hop, 10, 10) is None
    assert not pricing.price_known(settings, hop)


@pytest.mark.parametrize("hop", [Hop("ollama", "free"), Hop("openrouter", "new/model:free")])
def test_a_free_model(settings, hop):
    assert pricing.price_known(settings, hop)
    assert pricing.ceiling(settings, hop, 10**6, 10**6) == 0.0


def test_listed_prices_agree_with_genai_prices_and_stay_under_the_ceiling(settings):
    rng, checked = random.Random(1), set()
    for preset, listed_as in pricing.LISTED_AS.items():
        models = get_snapshot().find_provider(None, listed_as, None).models
        for model in rng.sample(models, min(len(models), 120)):
            hop = Hop(preset, model.id)
            if hop in settings.models or hop.model.endswith(":free"):
                continue
            for size in (5000, 900_000) if pricing.price_known(settings, hop) else ():
                counts = {
                    "input_tokens": size,
                    "output_tokens": rng.randrange(9000),
                    "cache_read_tokens": rng.randrange(size // 2),
                    "cache_write_tokens": rng.randrange(size // 2),
                }
                theirs = genai_prices.calc_price(
                    genai_prices.Usage(**counts), model.id, provider_id=listed_as
                )
                ours = pricing.cost(settings, hop, Usage(**counts))
                assert ours == pytest.approx(float(theirs.total_price)), hop
                assert ours <= pricing.ceiling(settings, hop, size, counts["output_tokens"]) + 1e-12
                checked.add(preset)
    assert checked == set(pricing.LISTED_AS)


async def test_context_windows(settings):
    await pricing.warm(settings, SONNET)
    assert pricing.context_window(settings, SONNET) >= 200_000
    assert pricing.context_window(settings, Hop("corp", "big")) == 1000
    assert pricing.context_window(settings, Hop("corp", "gpt-5")) is None


def test_a_custom_provider_never_loads_the_price_list(settings, tmp_path):
    script = """
import asyncio, pathlib, sys
from tiercron.config.home import load_home
from tiercron.core.messages import Hop
from tiercron.providers.pricing import warm
settings = load_home(pathlib.Path(sys.argv[1]), {}).settings
asyncio.run(warm(settings, Hop("corp", "other")))
sys.exit("genai_prices" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 0


def price(settings, hop, *request_and_reply):
    return pricing.cost(settings, Hop(*hop.split("/", 1)), Usage(10_000, 1000), *request_and_reply)


@pytest.mark.parametrize(
    ("hop", "params", "served", "times"),
    [
        ("openai/gpt-5.5", {"service_tier": "priority"}, None, 2.5),
        ("openai/gpt-6-luna", {"service_tier": "fast"}, "priority", 2),
        ("openai/gpt-6-luna", {}, "priority", 2),
        ("openai/gpt-6-luna", {"service_tier": "priority"}, "default", 1),
        ("openai/gpt-6-luna", {"service_tier": "priority"}, "some-new-word", 2),
        ("openai/gpt-6-luna", {}, "some-new-word", 1),
        ("openai/gpt-6-luna", {"service_tier": "flex"}, "flex", 0.5),
        ("openai/gpt-6-luna", {"service_tier": "flex"}, None, 1),
        ("openai/gpt-6-luna", {"service_tier": "flex"}, "default", 1),
        ("openai/gpt-6-luna", {"service_tier": "auto"}, None, 1),
        ("anthropic/claude-opus-5-6", {"speed": "fast"}, None, 2),
        ("anthropic/claude-opus-5-6", {"inference_geo": "us"}, None, 1.1),
        ("anthropic/claude-opus-5-6", {"service_tier": "auto"}, "priority", 1),
        # None of these has a listed price for what it asks.
        ("openai/gpt-6-luna", {"service_tier": "ultrafast"}, None, 6),
        ("azure/gpt-6-luna", {"service_tier": "priority"}, None, 2.5),
        ("azure/gpt-6-luna", {"service_tier": "flex"}, None, 1),
        ("groq/openai/gpt-oss-20b", {"service_tier": "performance"}, None, 6),
        ("groq/openai/gpt-oss-20b", {}, "on_demand", 1),
        ("anthropic/claude-sonnet-5-6", {"speed": "fast"}, None, 2),
        ("corp/big", {"service_tier": "priority"}, None, 2.5),
        ("corp/big", {"service_tier": "flex"}, "flex", 1),
    ],
)
def test_surcharges(settings, hop, params, served, times):
    assert price(settings, hop, params, served) == pytest.approx(times * price(settings, hop))


@pytest.mark.parametrize(
    ("hop", "params"),
    [
        (Hop("anthropic", "claude-opus-5-6"), {"cache_control": {"ttl": "1h"}}),
        (Hop("openai", "gpt-6.2-sol"), {"prompt_cache_options": {"ttl": "12h"}}),
        (Hop("corp", "big"), {"cache_control": {"ttl": "1h"}}),
    ],
)
def test_a_long_lived_cache_costs_twice_the_input(settings, hop, params):
    twice = pytest.approx(2 * pricing.cost(settings, hop, Usage(1000)))
    assert pricing.cost(settings, hop, Usage(1000, cache_write_tokens=1000), params) == twice
    assert pricing.ceiling(settings, hop, 1000, 0, params) == twice


def test_no_listed_option_passes_the_ceiling_or_the_factor_for_unlisted_ones(settings):
    checked = 0
    for preset, listed_as in pricing.LISTED_AS.items():
        provider = get_snapshot().find_provider(None, listed_as, None)
        for model in provider.models:
            hop = Hop(preset, model.id)
            if hop in settings.models or not model.price_variants:
                continue
            for when in (v.when for v in model.price_variants if "processing" not in v.when):
                for size in (5000, 900_000) if pricing.price_known(settings, hop) else ():
                    counts = genai_prices.Usage(input_tokens=size, output_tokens=700)
                    standard, varied = (
                        float(model.calc_price(counts, provider, price_context=c).total_price)
                        for c in ({}, when)
                    )
                    ceiling = pricing.ceiling(settings, hop, size, 700, when)
                    assert max(standard, varied) <= ceiling + 1e-9, (hop, when)
                    if "route" not in when:
                        served = when.get("service_tier")
                        ours = pricing.cost(settings, hop, Usage(size, 700), when, served)
                        assert ours == pytest.approx(varied), (hop, when)
                        assert varied <= standard * surcharges(when).factor + 1e-9, (hop, when)
                    checked += 1
    assert checked > 100


def test_the_ceiling_covers_the_dearest_hour(settings):
    hop, counts = Hop("deepseek", "deepseek-flash"), genai_prices.Usage(input_tokens=10**6)
    hourly = {
        genai_prices.calc_price(
            counts,
            hop.model,
            provider_id="deepseek",
            genai_request_timestamp=datetime.now(UTC) + timedelta(hours=hours),
        ).total_price
        for hours in range(24)
    }
    assert len(hourly) > 1
    assert pricing.ceiling(settings, hop, 10**6, 0) == pytest.approx(float(max(hourly)))


@pytest.mark.parametrize(
    ("alias", "model"),
    [
        ("mistral/mistral-large-latest", None),
        ("mistral/magistral-medium-latest", None),
        ("mistral/mistral-medium-latest", "mistral/mistral-medium-3-5"),
        ("mistral/mistral-small-latest", "mistral/mistral-small-2603"),
        ("gemini/gemini-flash-latest", "gemini/gemini-3.8-flash"),
        ("xai/grok-4.3-latest", "xai/grok-4.3"),
    ],
)
def test_an_alias_has_the_price_of_todays_model_or_none(settings, alias, model):
    assert price(settings, alias) == (model and price(settings, model))


def test_more_cached_tokens_than_input_tokens_are_still_priced(settings):
    assert pricing.cost(settings, SONNET, Usage(10, 0, 500)) == pytest.approx(500 * 0.3 / 1e6)
