"""A batch holds its reservations for hours."""

import pytest

from tests.support.batches import (
    answers,
    asked,
    assert_nothing_left,
    booked,
    hour,
    modes,
    nightly,
    one_night,
    outputs,
    with_discounts,
)
from tests.support.night import HOUR, virtual
from tiercron.core.messages import Usage
from tiercron.drill.simulator import Response
from tiercron.drill.simulator.batches import BatchScript

CAP = {"max_tokens": 10_000}
"""A live request then reserves $0.05, and a line half of that."""


@virtual
async def test_a_reservation_outlives_its_process_and_its_day(night):
    with_discounts(night, budget={"daily_usd": 1, "monthly_usd": 5})
    nightly(night, items=4, schedule="0 23 * * *", params=CAP)
    night.sim.batches.script = BatchScript(takes=2 * HOUR)
    await night.until(22.9 * HOUR)
    for until in 23.2, 24.5:
        await one_night(night, until)
        assert night.rows("SELECT held_usd FROM batches")[0]["held_usd"] == pytest.approx(0.1, 0.01)
        assert booked(night, "assumed_usd") == 0
    await one_night(night, 25.3)
    assert night.rows("SELECT DISTINCT day FROM spend") == [{"day": "2027-06-01"}]
    assert booked(night, "assumed_usd") == 0
    assert_nothing_left(night)


@virtual
async def test_a_list_whose_real_cost_fits_is_done_in_several_batches(night):
    with_discounts(night, budget={"daily_usd": 0.1})
    nightly(night, items=100)
    run = await one_night(night, 3)
    assert outputs(run) == answers(100) and modes(night) == {"live": 1, "batch": 99}
    assert 1 < len(night.sim.batches.made) <= 4 and not run["reason"]
    assert_nothing_left(night)


@virtual
async def test_a_list_that_costs_more_stops_at_the_budget(night):
    with_discounts(night, budget={"daily_usd": 0.3})
    nightly(night, items=30, params=CAP)
    night.sim.answer("Long.", usage=Usage(10, 10_000))
    run = await one_night(night)
    assert run["status"] == "partial" and run["items_ok"] == 11
    assert night.sim.bill() <= 0.3


@virtual
async def test_a_batch_leaves_money_for_other_jobs(night):
    with_discounts(night, budget={"daily_usd": 0.2})
    nightly(night, items=20, params=CAP)
    nightly(night, "urgent", schedule="30 1 * * *", ready_by=None, params=CAP)
    night.sim.batches.script = BatchScript(takes=2 * HOUR)
    urgent = await one_night(night, 1.6)
    assert urgent["status"] == "ok" and hour(urgent["finished_at"]) < 1.51
    assert not night.sim.batches.made[0].cancelled_at


@virtual
async def test_a_live_call_that_needs_a_batchs_money_has_it_cancelled(night):
    with_discounts(night, budget={"daily_usd": 0.2})
    nightly(night, items=3, params=CAP)
    nightly(night, "urgent", schedule="30 1 * * *", ready_by=None, params={"max_tokens": 30_000})
    night.sim.batches.script = BatchScript(stalls_after=0)
    await one_night(night, 2)
    assert [run["status"] for run in night.runs()] == ["ok", "ok"] and not night.messages
    assert "was cancelled to free budget for a live call, so 3 of 3" in night.runs()[0]["reason"]


@virtual
async def test_lines_missing_from_the_results_count_at_their_reservation(night):
    with_discounts(night, budget={"daily_usd": 1})
    nightly(night, items=4, params=CAP)
    night.sim.batches.script = BatchScript(missing=(0,), damaged=(2,))
    run = await one_night(night, 2)
    assert outputs(run) == answers(4) and modes(night) == {"batch": 4, "live": 2}
    assert booked(night, "assumed_usd") == pytest.approx(0.05, 0.01)


@virtual
async def test_an_answer_that_a_lowered_cap_cuts_off_is_asked_for_again(night):
    with_discounts(night, budget={"daily_usd": 0.1})
    nightly(night, items=12)
    cut = {"choices": [{"message": {"content": "Ab"}, "finish_reason": "length"}]}
    cut["usage"] = {"prompt_tokens": 9, "completion_tokens": 256}

    def answer(got):
        too_long = asked(got) == "thing11" and got.body["max_tokens"] == 256
        return Response(cut) if too_long else f"About {asked(got)}"

    night.sim.answer(answer)
    run = await one_night(night, 2)
    assert outputs(run) == answers(12) and modes(night) == {"batch": 12, "live": 1}


@virtual
async def test_calls_that_a_budget_stops_are_not_said_to_have_paid_the_full_price(night):
    with_discounts(night, budget={"daily_usd": 0.002})
    nightly(night, items=["one", "long " * 5000], params={"max_tokens": 5})
    night.sim.answer("Short.", usage=Usage(1, 1))
    run = await one_night(night)
    assert run["status"] == "partial" and modes(night) == {"batch": 1}
    assert "full price" not in run["reason"]
