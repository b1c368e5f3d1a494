"""A batch whose lines all miss the prompt cache can cost more than live calls that read it."""

import pytest

from tests.support.batches import modes, nightly, one_night, with_discounts
from tests.support.night import HOUR, virtual
from tiercron.config.catalog import load_job
from tiercron.core.messages import Usage
from tiercron.runs.compare.advice import advise
from tiercron.runs.preview import dry_run

RULES = "Always weigh the customer's own words before anything else.\n" * 600


def long_rules(night, items=20, **fields):
    with_discounts(night, "anthropic")
    price = {"input": 1, "output": 5, "cache_read": 0.1}
    night.settings(providers={"a": {"key_env": ["A1"]}})
    night.settings(models={"a/claude-x": {"context": 10**6, "price": price}})
    nightly(night, items=items, system=RULES, model="a/claude-x", **fields)


async def preview(night):
    async with night.engine() as engine:
        return await dry_run(engine.runtime, engine.gateway, load_job(night.load(), "job"))


@virtual
async def test_ready_by_does_not_raise_the_bill_and_the_forecasts_agree(night):
    long_rules(night)
    assert "prompt cache" in (await preview(night)).why_live
    run = await one_night(night, 1.5)
    assert modes(night) == {"live": 20} and "the prompt cache saves more" in run["reason"]
    assert (await preview(night)).usage.cost_usd == pytest.approx(night.sim.bill(), 0.05)


@virtual
async def test_route_counts_the_cache_and_advises_no_batch(night):
    long_rules(night, ready_by=None)
    await one_night(night, 1.5)
    async with night.engine() as engine:
        runtime = engine.runtime
        about = runtime.home.settings, [load_job(night.load(), "job")], runtime.clock()
        (advice,) = await runtime.store.read(advise, *about)
    assert advice.forecast.monthly_usd == pytest.approx(30 * night.sim.bill(), 0.05)
    assert advice.ready_by_saving_usd is None


@virtual
async def test_one_item_has_no_cache_to_read(night):
    long_rules(night, items=1)
    await one_night(night, 2)
    assert modes(night) == {"batch": 1}


@virtual
async def test_a_model_that_turns_out_not_to_cache_gets_batches(night):
    long_rules(night, items=5)
    night.sim.answer("Fine.", usage=Usage(9000, 5))
    await one_night(night, 1.5)
    await night.until(24.98 * HOUR)
    await one_night(night, 26)
    assert modes(night) == {"live": 5, "batch": 5}
