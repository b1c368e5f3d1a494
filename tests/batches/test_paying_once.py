"""What a wrong job, a late daemon or a retry pays, and what the run then says."""

import asyncio
import re
from unittest.mock import patch

import pytest

from tests.support.batches import (
    answers,
    assert_nothing_left,
    hour,
    modes,
    nightly,
    one_night,
    outputs,
    with_discounts,
)
from tests.support.hand import Hand
from tests.support.night import DAY, HOUR, run_now, virtual
from tiercron.config.presets import BatchLimits
from tiercron.core.errors import UsageError
from tiercron.drill.simulator.batches import BatchScript
from tiercron.store import runs


async def retry(night):
    async with night.engine() as engine:
        await Hand(engine).retry(1)


@pytest.mark.parametrize(
    ("ready_by", "back_at", "done_by"), [(None, 4.6, 4.8), ("4h", 4.6, 5), ("4h", 5.5, 5.8)]
)
@virtual
async def test_a_cancel_that_is_sent_late_is_still_waited_for(night, ready_by, back_at, done_by):
    with_discounts(night)
    nightly(night, items=10)
    night.sim.batches.script = BatchScript(stalls_after=0.5, cancelling_takes=100)
    await one_night(night, 1.2)
    nightly(night, items=10, ready_by=ready_by)
    await night.until(back_at * HOUR)
    run = await one_night(night, done_by)
    assert outputs(run) == answers(10) and modes(night) == {"batch": 5, "live": 5}
    assert "5 of 10 requests" in run["reason"]


@virtual
async def test_a_late_cancel_that_is_slow_does_not_make_the_run_late(night):
    with_discounts(night)
    nightly(night)
    night.sim.batches.script = BatchScript(stalls_after=0, cancelling_takes=HOUR)
    await one_night(night, 1.1)
    await night.until(4.9 * HOUR)
    night.poll = 20
    assert (await one_night(night))["status"] == "ok"


@virtual
async def test_a_run_that_waited_for_its_file_to_be_fixed_still_uses_its_batch(night):
    with_discounts(night)
    nightly(night, items=4)
    night.sim.batches.script = BatchScript(takes=0.3 * HOUR)
    await one_night(night, 1.1)
    nightly(night, items=4, ready_by="a mistake")
    run = await one_night(night, 1.6)
    assert (run["status"], run["waits_for"]) == ("waiting", None)
    nightly(night, items=4, ready_by=None)
    assert outputs(await one_night(night, 2)) == answers(4) and modes(night) == {"batch": 4}


@pytest.mark.parametrize(
    "wrong",
    [
        {"json_schema": {"type": "object"}},
        {"expect": "output | length > 500"},
        {"deliver": [{"file": "out/{{ item.nothing.here }}.txt"}]},
    ],
)
@virtual
async def test_a_wrong_job_stops_before_its_long_list_goes_in_a_batch(night, wrong):
    with_discounts(night, flex=0.5)
    nightly(night, items=200, **wrong)
    run = await one_night(night, 1.1)
    assert run["status"] == "failed" and "the first 20 all failed alike" in run["reason"]
    sent = " ".join(str(got.body) for got in night.sim.sent())
    assert set(re.findall(r"thing\d+", sent)) == {f"thing{n}" for n in range(20)}
    assert set(modes(night)) == {"live"}


@virtual
async def test_an_edit_that_makes_a_waiting_job_wrong_sends_no_second_batch(night):
    with_discounts(night)
    nightly(night, items=41)
    night.sim.batches.script = BatchScript(stalls_after=0)
    await one_night(night, 1.1)
    nightly(night, items=41, json_schema={"type": "object"})
    assert (await one_night(night, 1.3))["status"] == "failed"
    assert len(night.sim.batches.made) == 1


@virtual
async def test_one_bad_item_at_the_top_does_not_keep_a_list_from_its_batch(night):
    with_discounts(night)
    nightly(night, items=41)
    night.sim.fail("content_policy", times=1)
    run = await one_night(night, 1.4)
    assert run["items_ok"] == 40 and modes(night) == {"live": 2, "batch": 39}


@virtual
async def test_the_wait_after_a_first_live_call_is_not_taken_for_a_slow_pace(night):
    with_discounts(night)
    nightly(night, items=41)
    night.sim.batches.script = BatchScript(stalls_after=0)
    await one_night(night, 1.1)
    await night.until(4 * HOUR)
    await one_night(night, 4.3)
    await night.until(DAY + 0.99 * HOUR)
    await one_night(night, 25.1)
    found = night.rows("SELECT cancel_at FROM batches ORDER BY run_id")
    assert [hour(row["cancel_at"]) for row in found] == [4, 28]


@pytest.mark.parametrize("items", [0, 3])
@virtual
async def test_a_run_that_expired_with_no_daemon_says_that_a_retry_uses_its_batch(night, items):
    with_discounts(night)
    nightly(night, items=items)
    night.sim.batches.script = BatchScript(takes=HOUR)
    await one_night(night, 1.1)
    await night.until(8 * HOUR)
    run = await one_night(night, 8.2)
    assert run["status"] == "failed" and "a retry uses what the batch has answered" in run["reason"]
    assert run["reason"] in night.messages[0].body
    await retry(night)
    assert night.runs()[0]["status"] == "ok" and modes(night) == {"batch": items or 1}


@virtual
async def test_a_retry_first_collects_a_batch_that_no_daemon_has_collected(night):
    with_discounts(night)
    nightly(night, items=3)
    night.sim.batches.script = BatchScript(takes=HOUR)
    await one_night(night, 1.1)
    await night.until(8 * HOUR)
    async with night.engine() as engine:
        await engine.runtime.store.write(runs.expire, night.now())
    await retry(night)
    assert outputs(night.runs()[0]) == answers(3) and modes(night) == {"batch": 3}
    assert_nothing_left(night)


@pytest.mark.parametrize("in_turn", [False, True])
@virtual
async def test_the_reason_counts_the_lines_of_all_batches(night, in_turn):
    with_discounts(night, **({"budget": {"daily_usd": 0.21}} if in_turn else {}))
    nightly(night, items=10, params={"max_tokens": 10_000})
    night.sim.batches.script = BatchScript(failed=(0,))
    with patch("tiercron.providers.batches.limits", lambda _: BatchLimits(4, 10**6)):
        run = await one_night(night, 2.2)
    assert modes(night)["live"] == len(night.sim.batches.made) == 3
    assert run["reason"] == (
        "a batch at a/m did not answer every request, "
        "so 3 of 10 requests were left to live calls at full price"
    )


def new_things(night, *numbers, **fields):
    night.write("job.txt", "\n".join(f"thing{n}" for n in numbers))
    inputs = {"things": {"file": "job.txt", "format": "lines", "only_new": True}}
    nightly(night, inputs=inputs, for_each="things", prompt="Describe {{ item }}", **fields)


@pytest.mark.parametrize("back_at", [8, 25.1])
@virtual
async def test_the_next_night_uses_what_a_lost_runs_batch_had_answered(night, back_at):
    with_discounts(night)
    new_things(night, 1, 2, 3)
    night.sim.batches.script = BatchScript(takes=HOUR)
    await one_night(night, 1.1)
    await night.until(back_at * HOUR)
    new_things(night, 0, 1, 2, 3)
    run = await one_night(night, 29)
    assert outputs(run) == answers(4) and modes(night) == {"batch": 4}


@virtual
async def test_a_run_by_hand_does_not_pay_for_the_items_of_a_batch(night):
    with_discounts(night)
    new_things(night, 0, 1, 2)
    night.sim.batches.script = BatchScript(stalls_after=0.7)
    await one_night(night, 1.5)
    async with night.engine() as engine:
        with pytest.raises(UsageError, match="`tiercron cancel 1` first"):
            await Hand(engine).run()
        await engine.runtime.store.write(runs.cancel, 1, night.now())
        await Hand(engine).run()
    assert outputs(night.runs()[1]) == answers(3) and modes(night) == {"batch": 2, "live": 1}


@virtual
async def test_an_outage_is_not_taken_for_a_slow_pace(night):
    with_discounts(night)
    night.settings(providers={"a": {"max_in_flight": 1}})
    nightly(night, items=8)
    night.sim.delay = 1
    async with night.engine() as engine:
        running = asyncio.create_task(run_now(engine, wait=DAY))
        await asyncio.sleep(4.5)
        night.sim.fail("server")
        await asyncio.sleep(4 * HOUR)
        night.sim.heal()
        assert (await running).status == "ok"
    await night.until(DAY + 0.99 * HOUR)
    await one_night(night, 29)
    assert modes(night)["batch"] == 8


@pytest.mark.parametrize("between", ["no input", "a part of the list"])
@virtual
async def test_a_lost_runs_answers_outlast_a_run_that_does_not_use_them(night, between):
    with_discounts(night)
    new_things(night, 0, 1, 2)
    night.sim.batches.script = BatchScript(takes=HOUR)
    await one_night(night, 1.1)
    await night.until(8 * HOUR)
    if between == "no input":
        (night.root / "job.txt").unlink()
    else:
        new_things(night, 0, 1, 2, max_items=1)
    await one_night(night, 29)
    new_things(night, 0, 1, 2)
    assert (await one_night(night, 53))["status"] == "ok"
    assert sum(run["items_ok"] or 0 for run in night.runs()) == 3 and modes(night) == {"batch": 3}


@virtual
async def test_a_run_by_hand_waits_for_a_batch_that_is_slow_to_cancel(night):
    with_discounts(night)
    new_things(night, 0, 1, 2)
    night.sim.batches.script = BatchScript(stalls_after=0.7, cancelling_takes=600)
    await one_night(night, 1.5)
    async with night.engine() as engine:
        await engine.runtime.store.write(runs.cancel, 1, night.now())
        with pytest.raises(UsageError, match="the batch of run 1 has not ended yet"):
            await Hand(engine).run()
        await night.until(2 * HOUR)
        assert (await Hand(engine).run()).items_ok == 3
    assert modes(night) == {"batch": 2, "live": 1}
