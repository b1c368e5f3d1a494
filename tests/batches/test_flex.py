"""Calls that wait for the flex tier, and fall back to the full price."""

import pytest

from tests.support.batches import booked, hour, modes, nightly, one_night, with_discounts
from tests.support.night import HOUR, virtual
from tiercron.drill.simulator import Response


def attempts(night):
    return [tuple(a.values()) for a in night.rows("SELECT mode, outcome FROM attempts ORDER BY id")]


@pytest.mark.parametrize(("tier", "mode"), [("flex", "flex"), ("default", "live"), (None, "live")])
@virtual
async def test_flex_is_priced_by_the_tier_that_the_reply_names(night, tier, mode):
    with_discounts(night, batch=0, flex=0.5)
    nightly(night)
    night.sim.flex_tier = tier
    run = await one_night(night, 1.2)
    assert attempts(night) == [(mode, "ok")]
    assert ("a/m did not answer by the flex tier" in (run["reason"] or "")) == (mode == "live")
    assert booked(night) == pytest.approx(night.sim.bill())
    assert booked(night, "saved_usd") == pytest.approx(night.sim.bill(mode="flex"))


@pytest.mark.parametrize("refusal", ["no_flex", "overloaded", "rate_limit", "network"])
@virtual
async def test_a_refusal_goes_live_at_the_same_hop_and_cools_nothing(night, refusal):
    with_discounts(night, batch=0, flex=0.5)
    nightly(night, fallback="b/m")
    night.sim.fail(refusal, mode="flex")
    run = await one_night(night, 1.3)
    assert (run["status"], run["model"], run["degraded"]) == ("ok", "a/m", False)
    assert modes(night) == {"flex": 1, "live": 1} and "a flex call to a/m failed" in run["reason"]
    assert not night.rows("SELECT * FROM cooldowns") and not night.rows("SELECT * FROM incidents")


@virtual
async def test_refusals_among_items_are_no_outage(night):
    with_discounts(night, batch=0, flex=0.5)
    nightly(night, items=60)
    night.sim.fail("no_flex", mode="flex", times=40)
    run = await one_night(night, 1.2)
    assert run["items_ok"] == 60 and modes(night) == {"flex": 60, "live": 40}
    assert not night.rows("SELECT * FROM cooldowns")


@pytest.mark.parametrize(("start", "way"), [(3.85, "flex"), (4.2, "live")])
@virtual
async def test_a_late_run_does_without_a_batch_and_leaves_time_for_a_live_call(night, start, way):
    with_discounts(night, flex=0.5)
    nightly(night)
    night.sim.raw(Response.hang(), mode="flex")
    await one_night(night, 0.99)
    await night.until(start * HOUR)
    run = await one_night(night, 4.4)
    assert not night.sim.batches.made and night.sim.sent()[0].mode == way
    assert run["status"] == "ok" and hour(run["finished_at"]) < max(4, start) + 0.02


@virtual
async def test_an_agent_uses_flex_and_a_side_task_is_live(night):
    with_discounts(night, flex=0.5)
    night.write("notes/a.txt", "A note.")
    nightly(night, tools={"files": "notes"}, title="auto", deliver="ops")
    night.sim.agent([{"name": "read_file", "arguments": {"path": "a.txt"}}, "Done."])
    run = await one_night(night, 1.2)
    assert (run["output"], run["reason"]) == ("Done.", None) and not night.sim.batches.made
    assert [mode for mode, _ in attempts(night)] == ["flex", "flex", "live"]
