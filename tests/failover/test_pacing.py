import asyncio
import os
import random
from collections import Counter

import pytest

from tests.support.homes import KEYS, HomeFolder
from tests.support.limits import Bucket, Fixed, Limited, Sliding, SlidingToOldest, big_job
from tests.support.night import START, call, virtual
from tiercron.config.fields import Budget
from tiercron.core.errors import Blocked, Failed, NotNow
from tiercron.core.messages import Usage
from tiercron.core.outcomes import Outcome
from tiercron.drill.simulator import Simulator, errors
from tiercron.engine.assembly import open_engine
from tiercron.failover.call import Answer, Unanswered

PRICES = {"a/m": {"price": {"input": 1, "output": 10}}}


def answered_by(results):
    return Counter(str(r.hop) if isinstance(r, Answer) else type(r) for r in results)


def assert_nothing_cooled(night):
    assert night.rows("SELECT * FROM cooldowns") == night.rows("SELECT * FROM incidents") == []


async def beside_a_minutely_job(night, engine, work, every=61.3):
    """The work's result, and how long each of the other job's calls took to be sent."""
    delays = []

    async def minutely():
        while True:
            await asyncio.sleep(every)
            began, seen = night.now(), len(night.sim.requests)
            await call(engine, text="tick")
            sent = next(got for got in night.sim.requests[seen:] if got.text == "tick")
            delays.append(sent.time - began)

    other = asyncio.create_task(minutely())
    result = await work
    assert other.cancel(), other.exception()
    return result, delays


@pytest.mark.parametrize(
    ("kind", "headers", "unit", "shared"),
    [
        (Bucket, "openai", "requests", False),
        (Bucket, "anthropic", "tokens", True),
        (Fixed, "openai", "tokens", False),
        (Fixed, "openai", "requests", True),
        (Sliding, "openai", "tokens", True),
        (SlidingToOldest, "openai", "requests", False),
    ],
)
@virtual
async def test_a_big_job_runs_near_the_limit(night, kind, headers, unit, shared):
    night.offset += 23
    sizes = {"requests": 5000, "tokens": 10**7} | {unit: 100 if unit == "requests" else 25_000}
    provider = Limited(
        night.sim, lambda: {u: kind(size) for u, size in sizes.items()}, headers, shared=shared
    )
    count = 700 if shared else 1000
    async with night.engine() as engine:
        work = big_job(engine, count, "a/m", "b/m")
        results, delays = await beside_a_minutely_job(night, engine, work)
    assert answered_by(results) == {"a/m": count}
    assert provider.utilisation(unit) >= 0.9
    assert provider.refusals < 0.05
    assert min(len(night.sim.sent(key=KEYS[name])) for name in ("A1", "A2")) > count / 5
    assert max(delays) < 1
    assert_nothing_cooled(night)
    assert provider.refused == []


@pytest.mark.parametrize("seed", range(45 if os.environ.get("TIERCRON_LONG") else 9))
@virtual
async def test_a_job_finds_a_limit_that_no_header_states(night, seed):
    chance = random.Random(seed)
    kind = (Fixed, Sliding, Bucket)[seed % 3]
    keys, shared = ((1, True), (2, False), (2, True))[seed // 3 % 3]
    unit, headers = chance.choice(["requests", "tokens"]), chance.choice([None, "retry-after"])
    each_minute, latency = chance.randint(120, 160), chance.uniform(0.2, 5)
    size = each_minute * (1 if unit == "requests" else 250)
    night.offset += chance.uniform(0, 60)
    night.settings(providers={"a": {"key_env": ["A1", "A2"][:keys]}})
    limited = {"shared": shared, "latency": latency}
    provider = Limited(night.sim, lambda: {unit: kind(size)}, headers, **limited)
    count = each_minute * (1 if shared else keys) * (4 if kind is Bucket else 3)
    count = 1000 if os.environ.get("TIERCRON_LONG") else count
    async with night.engine() as engine:
        work = big_job(engine, count, "a/m", "b/m")
        results, delays = await beside_a_minutely_job(night, engine, work)
    assert answered_by(results) == {"a/m": count}
    assert provider.share_of_the_run(unit) >= 0.9
    assert len({got.key for got, _ in provider.accepted}) == keys
    assert max(delays) < 1
    assert_nothing_cooled(night)
    assert provider.refusals < 0.05


@virtual
async def test_keys_that_share_only_a_bucket_of_tokens_are_paced_as_one(night):
    night.settings(providers={"a": {"key_env": ["A1", "A2", "A3"]}})
    limits = {"requests": Bucket(9000), "tokens": Bucket(20_000)}
    provider = Limited(night.sim, lambda: limits, "openai", shared=True, latency=2.6)
    async with night.engine() as engine:
        await big_job(engine, 340)
    assert provider.share_of_the_run("tokens") >= 0.9
    assert provider.refusals < 0.05


@pytest.mark.parametrize("kind", [Fixed, Sliding])
@virtual
async def test_once_a_limit_is_found_another_job_is_not_refused(night, kind):
    night.offset += 23
    provider = Limited(night.sim, lambda: {"tokens": kind(25_000)}, None, shared=True)
    async with night.engine() as engine:
        await beside_a_minutely_job(night, engine, big_job(engine, 430), every=65)
    assert provider.utilisation("tokens") >= 0.9
    assert "tick" not in {got.text for got in provider.refused}


@virtual
async def test_a_limit_that_was_nearly_used_up_at_the_start_is_not_taken_for_a_low_one(night):
    limit = Fixed(100)
    limit.remaining(night.now())
    limit.take(70, night.now())
    provider = Limited(night.sim, lambda: {"requests": limit}, None, shared=True)
    async with night.engine() as engine:
        await big_job(engine, 1100)
    assert sum(got.time > night.now() - 120 for got, _ in provider.accepted) >= 180


@pytest.mark.parametrize(("kind", "headers"), [(Fixed, "openai"), (Bucket, None)])
async def test_items_are_paced_over_a_real_socket(tmp_path, kind, headers):
    with Simulator() as sim:
        home = HomeFolder(tmp_path / "home", sim)
        provider = Limited(sim, lambda: {"requests": kind(100, 2)}, headers, latency=0.05)
        async with open_engine(home.load()) as engine:
            assert answered_by(await big_job(engine, 500, "a/m", "b/m")) == {"a/m": 500}
    assert len(provider.accounts) == 2
    assert_nothing_cooled(home)


@virtual
async def test_an_item_that_alone_gets_429s_does_not_try_for_ever(night):
    def respond(got):
        return errors.error(got, Outcome.RATE_LIMIT, 20, 0.1) if got.text == "Item 3" else None

    night.sim.answer(respond, delay=1, provider="a")
    async with night.engine() as engine:
        results = await big_job(engine, 200, "a/m", "b/m", text="Item {}".format)
    assert answered_by(results) == {"a/m": 199, "b/m": 1}
    assert night.now() - START < 400


@pytest.mark.parametrize("counts_cap", [True, False])
@virtual
async def test_max_tokens_counts_only_where_the_provider_counts_it(night, counts_cap):
    size = 200_000 if counts_cap else 20_000
    limits = {"tokens": Fixed(size)}
    provider = Limited(night.sim, lambda: limits, "openai", shared=True, cap=counts_cap)
    night.settings(providers={"a": {"key_env": "A1"}})
    async with night.engine() as engine:
        await big_job(engine, 400, params={"max_tokens": 2000})
    assert provider.utilisation("tokens") >= 0.9
    assert provider.refused == []


@virtual
async def test_a_days_requests_are_not_spread_over_the_day_and_some_are_kept(night):
    limits = {"requests": Bucket(300, 86400), "rpm": Bucket(60)}
    provider = Limited(night.sim, lambda: limits, "openai", shared=True, hidden=["rpm"])
    async with night.engine() as engine:
        results = await big_job(engine, 400)
        assert night.now() - START < 330
        await call(engine)
    counts = answered_by(results)
    assert 280 <= counts["a/m"] == 400 - counts[NotNow] < 295
    assert provider.refusals < 0.05
    assert_nothing_cooled(night)


@pytest.mark.parametrize("reset_after", [None, 0, 5, 100, 7200])
@virtual
async def test_a_429_that_never_lifts_ends_at_the_next_hop(night, reset_after):
    night.sim.fail("rate_limit", reset_after=reset_after, provider="a")
    async with night.engine() as engine:
        results = await big_job(engine, 100, "a/m", "b/m")
    assert answered_by(results) == {"b/m": 100}
    assert night.now() - START < 330
    assert len(night.sim.sent(provider="a")) < 200


@pytest.mark.parametrize(("share", "count"), [(0.03, 1500), (0.1, 700)])
@virtual
async def test_429s_that_come_by_chance_do_not_slow_a_job_to_a_crawl(night, share, count):
    chance = random.Random(1)

    def respond(got):
        refused = chance.random() < share
        return errors.error(got, Outcome.RATE_LIMIT, None, 0.05) if refused else None

    night.sim.answer(respond, delay=1)
    async with night.engine() as engine:
        assert answered_by(await big_job(engine, count)) == {"a/m": count}
    assert night.now() - START < 240
    assert_nothing_cooled(night)


@virtual
async def test_a_job_that_is_refused_because_of_a_big_one_goes_first_and_cools_nothing(night):
    limits = {"requests": Fixed(100)}
    provider = Limited(night.sim, lambda: limits, None, shared=True)
    async with night.engine() as engine:
        work = asyncio.create_task(big_job(engine, 200))
        await night.until(30)
        await call(engine, text="tick")
        await work
    assert provider.accepted[100][0].text == "tick"
    assert_nothing_cooled(night)


@pytest.mark.parametrize("outcome", ["quota", "auth"])
@virtual
async def test_a_dead_key_is_cooled_after_one_request(night, outcome):
    night.sim.fail(outcome, key=KEYS["A1"], delay=0.1)
    async with night.engine() as engine:
        assert answered_by(await big_job(engine, 200)) == {"a/m": 200}
    assert len(night.sim.sent(key=KEYS["A1"])) == len(night.titles) == 1


@pytest.mark.parametrize(("limit", "longest"), [(1, 5), (2, 0), (8, 0)])
@virtual
async def test_another_job_does_not_queue_behind_items(night, limit, longest):
    night.settings(providers={"a": {"max_in_flight": limit}})
    night.sim.answer(delay=5)
    async with night.engine() as engine:
        _, delays = await beside_a_minutely_job(night, engine, big_job(engine, 100), every=13)
    assert max(delays) <= longest + 0.01
    times = [got.time for got in night.sim.requests]
    assert all(b - a > 4.99 for a, b in zip(times, times[limit:], strict=False))


@pytest.mark.parametrize("begins", [0, 10])
@virtual
async def test_an_outage_costs_the_retries_and_the_alert_of_one_call(night, begins):
    night.sim.answer(delay=2)
    async with night.engine() as engine:
        work = asyncio.create_task(big_job(engine, 500))
        await night.until(begins)
        night.sim.fail("server", delay=0.2)
        results = await work
    assert set(answered_by(results)) - {"a/m"} == {NotNow}
    failed = [got for got in night.sim.requests if got.outcome is Outcome.SERVER]
    assert len(failed) <= (32 if begins else 6)  # Some left before the first failure came back.
    assert len(night.rows("SELECT * FROM incidents")) == 1
    assert len(night.titles) <= 1


@virtual
async def test_a_blip_is_ridden_out(night):
    night.sim.answer(delay=1)
    async with night.engine() as engine:
        work = asyncio.create_task(big_job(engine, 500))
        await night.until(5)
        night.sim.fail("server", delay=0.05)
        await night.until(7)
        night.sim.heal()
        assert answered_by(await work) == {"a/m": 500}
    assert_nothing_cooled(night)


@pytest.mark.parametrize("outcome", [Outcome.BAD_REQUEST, Outcome.SERVER, Outcome.MALFORMED])
@virtual
async def test_an_item_that_always_fails_fails_alone(night, outcome):
    def respond(got):
        return unusable(got, outcome) if got.text == "Item 70" else None

    night.sim.answer(respond, delay=1)
    async with night.engine() as engine:
        results = await big_job(engine, 600, text="Item {}".format)
    assert answered_by(results)["a/m"] == 599
    assert isinstance(results[70], Failed)
    assert not isinstance(results[70], NotNow)
    assert_nothing_cooled(night)


def unusable(got, outcome):
    return "" if outcome is Outcome.MALFORMED else errors.error(got, outcome, None, 0.1)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("outcome", [Outcome.SERVER, Outcome.MALFORMED])
@virtual
async def test_the_only_items_of_a_run_fail_alone_if_the_model_works(night, outcome, count):
    night.sim.answer(lambda got: unusable(got, outcome) if "Item" in got.text else None, delay=1)
    async with night.engine() as engine:
        assert answered_by(await big_job(engine, count)) == {Unanswered: count}
        await call(engine)
    assert_nothing_cooled(night)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("outcome", [Outcome.SERVER, Outcome.MALFORMED])
@virtual
async def test_a_run_of_few_items_still_finds_a_broken_model(night, outcome, count):
    night.sim.answer(lambda got: unusable(got, outcome), delay=1)
    async with night.engine() as engine:
        results = await big_job(engine, count)
    assert answered_by(results) == {NotNow if outcome is Outcome.SERVER else Unanswered: count}
    assert sum("Item" not in got.text for got in night.sim.requests) == 1
    assert len(night.rows("SELECT * FROM incidents")) == 1


@virtual
async def test_an_item_is_not_blamed_for_an_outage_that_ends_before_the_probe(night):
    def respond(got):
        return unusable(got, Outcome.SERVER) if len(night.sim.sent(provider="a")) <= 3 else None

    night.sim.answer(respond)
    async with night.engine() as engine:
        assert answered_by(await big_job(engine, 1)) == {"a/m": 1}
    assert [got.text[:4] for got in night.sim.requests] == [*["Item"] * 3, "Say ", "Item"]


@virtual
async def test_a_model_that_answers_only_probes_makes_the_run_wait(night):
    night.sim.answer(lambda got: unusable(got, Outcome.SERVER) if "Item" in got.text else None)
    async with night.engine() as engine:
        counts = answered_by(await big_job(engine, 100))
    assert counts[NotNow] == 100 - counts[Unanswered] >= 90


@virtual
async def test_cancelled_items_hold_nothing(night):
    limits = {"requests": Fixed(100)}
    Limited(night.sim, lambda: limits, "openai", shared=True)
    night.settings(providers={"a": {"max_in_flight": 3}})
    async with night.engine() as engine:
        for seconds in 0.1, 2.5, 7:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(big_job(engine, 500), seconds)
        assert answered_by(await big_job(engine, 150)) == {"a/m": 150}
    assert night.now() - START < 200


@pytest.mark.parametrize("trial", [False, True])
@pytest.mark.parametrize("whose", ["job", "home"])
@virtual
async def test_items_spend_most_of_a_budget_and_no_more(night, whose, trial):
    night.settings(models=PRICES, budget={"daily_usd": 1} if whose == "home" else None)
    night.sim.answer(usage=Usage(5, 500), delay=1)
    budget = Budget(monthly_usd=1) if whose == "job" else None

    def text(number):
        return "word " * (10_000 if number % 2 else 1)

    async with night.engine() as engine:
        # The price of b/m is unknown, so it is ruled out too, but by no incident.
        results = await big_job(engine, 400, "b/m", "a/m", text=text, budget=budget, trial=trial)
    counts = answered_by(results)
    assert counts == {"a/m": 192, Blocked: 208}  # 192 x $0.005 leaves less than a reservation.
    assert all(r.causes[0].startswith("budget:") for r in results if isinstance(r, Blocked))
    assert night.rows("SELECT * FROM reservations") == []
    assert len(night.titles) == (not trial)
    assert night.rows("SELECT * FROM incidents WHERE healed_at IS NOT NULL") == []


@virtual
async def test_items_do_not_keep_another_job_from_the_homes_money(night):
    night.settings(models=PRICES, budget={"daily_usd": 0.5})
    night.sim.answer(usage=Usage(5, 5), delay=0.5)
    async with night.engine() as engine:
        _, delays = await beside_a_minutely_job(night, engine, big_job(engine, 400), every=3.3)
    assert max(delays) < 1
