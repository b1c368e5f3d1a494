"""A run that waits for a batch, under the real daemon in virtual time."""

import json
import re
from dataclasses import replace
from unittest.mock import patch

import pytest

from tests.support.batches import (
    LONG,
    answers,
    asked,
    assert_nothing_left,
    booked,
    both_apis,
    hour,
    modes,
    nightly,
    one_night,
    outputs,
    with_discounts,
)
from tests.support.homes import KEYS
from tests.support.night import DAY, HOUR, run_now, virtual
from tiercron.config.presets import BatchLimits
from tiercron.drill.simulator import Response
from tiercron.drill.simulator.batches import BatchScript
from tiercron.runs.runner import ByHand, Runner
from tiercron.store import manual_runs, runs, slots

HALF = BatchScript(stalls_after=0.5)
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
CARD = "4111 1111 " + "1111 1111"


def calls(night, kind):
    return [got for call, got in night.sim.batches.calls if call == kind]


@both_apis
@virtual
async def test_a_list_goes_in_one_batch_for_half_the_price(night, api):
    with_discounts(night, api, flex=0.5)
    nightly(night, items=70, deliver="ops")
    night.sim.batches.script = BatchScript(takes=HOUR, reversed=True, twice=True, foreign=True)
    async with night.daemon():
        await night.until(1.9 * HOUR)
        (run,) = night.runs()
        assert (run["status"], run["waits_for"], run["owner"]) == ("waiting", "batch", None)
        night.write("job.txt", "Inputs are not read again.")
        await night.until(2.5 * HOUR)
    (run,) = night.runs()
    assert (run["status"], run["reason"], outputs(run)) == ("ok", None, answers(70))
    assert modes(night) == {"live": 1, "batch": 69} and len(night.sim.batches.made) == 1
    assert len(night.messages) == 1 and not night.rows("SELECT * FROM incidents")
    assert booked(night, "saved_usd") == pytest.approx(night.sim.bill(mode="batch"))
    assert not night.rows("SELECT * FROM batch_lines")
    assert_nothing_left(night)


@both_apis
@virtual
async def test_a_slow_batch_is_cancelled_at_three_quarters_and_only_the_rest_go_live(night, api):
    with_discounts(night, api, flex=0.5)
    nightly(night, items=10)
    night.sim.batches.script = replace(HALF, cancelling_takes=500)
    run = await one_night(night)
    assert outputs(run) == answers(10) and hour(run["finished_at"]) < 4.4
    assert modes(night) == {"batch": 5, "live": 5}
    (cancel,) = calls(night, "cancel")
    assert 4 <= hour(cancel.time) < 4.1
    assert sum(got.time < cancel.time for got in calls(night, "status")) >= 20
    assert "was not done in time, so 5 of 10 requests were left to live calls" in run["reason"]
    assert not night.messages
    assert_nothing_left(night)


@virtual
async def test_a_slow_cancel_is_not_waited_for_and_is_still_recorded(night):
    with_discounts(night)
    nightly(night, items=4)
    night.sim.batches.script = replace(HALF, cancelling_takes=1.2 * HOUR)
    run = await one_night(night, 6)
    assert outputs(run) == answers(4) and hour(run["finished_at"]) < 4.7
    assert modes(night) == {"batch": 2, "live": 4}
    assert_nothing_left(night)


@virtual
async def test_a_batch_is_cancelled_sooner_if_the_last_live_calls_were_slow(night):
    with_discounts(night)
    night.settings(providers={"a": {"max_in_flight": 1}})
    night.sim.delay = 300
    nightly(night, items=12)
    night.sim.batches.script = BatchScript(stalls_after=0)
    async with night.engine() as engine:
        await run_now(engine)
    assert modes(night) == {"live": 12}  # By hand, calls are live. These took an hour.
    night.offset -= 1.01 * HOUR
    run = await one_night(night)
    assert hour(calls(night, "cancel")[0].time) < 3.4
    assert run["status"] == "ok" and hour(run["finished_at"]) < 5


@pytest.mark.parametrize(
    ("script", "live", "why"),
    [
        (BatchScript(failed=(1, 2)), 2, "did not answer every request"),
        (BatchScript(invalid="model_not_found"), 4, "failed: model_not_found"),
        (replace(HALF, expires=1000), 2, "expired"),
    ],
)
@virtual
async def test_lines_that_fail_go_live_at_once(night, script, live, why):
    with_discounts(night, flex=0.5)
    nightly(night, items=4)
    night.sim.batches.script = script
    run = await one_night(night, 2)
    assert outputs(run) == answers(4) and why in run["reason"]
    assert modes(night)["live"] == live
    assert_nothing_left(night)


@virtual
async def test_a_line_is_checked_and_repaired_as_a_live_answer_is(night):
    with_discounts(night)
    nightly(night, json_schema={"type": "object"})
    night.sim.answer("Prose.", mode="batch")
    night.sim.answer("{}", mode="live")
    run = await one_night(night, 2)
    assert run["output"] == "{}" and "repaired" in run["reason"]
    made = night.rows("SELECT mode, outcome FROM attempts ORDER BY id")
    assert [tuple(row.values()) for row in made] == [("batch", "malformed"), ("live", "ok")]
    assert "Prose." in json.dumps(night.sim.sent(mode="live")[0].body)


@virtual
async def test_what_a_batch_and_a_live_call_cannot_answer_goes_down_the_chain(night):
    with_discounts(night)
    nightly(night, fallback="b/m")
    night.sim.fail("server", provider="a")
    run = await one_night(night, 2)
    assert (run["status"], run["model"], run["degraded"]) == ("ok", "b/m", True)


@virtual
async def test_a_refused_text_is_not_paid_for_again(night):
    with_discounts(night)
    nightly(night)
    night.sim.fail("content_policy")
    run = await one_night(night, 2)
    assert run["status"] == "failed" and modes(night) == {"batch": 1}


@virtual
async def test_a_refused_parameter_is_dropped_in_a_second_batch(night):
    with_discounts(night)
    nightly(night, items=3, params={"temperature": 0})
    message = "Unsupported parameter: 'temperature' is not supported with this model."
    error = {"message": message, "param": "temperature", "code": "unsupported_parameter"}
    refusal = Response({"error": error}, 400)
    night.sim.answer(lambda got: refusal if "temperature" in got.body else f"About {asked(got)}")
    run = await one_night(night, 2)
    assert outputs(run) == answers(3) and modes(night) == {"batch": 6}
    assert run["reason"] is None


@virtual
async def test_no_other_model_is_used_for_its_discount(night):
    with_discounts(night)
    nightly(night, model="b/m", fallback="a/m")
    run = await one_night(night, 2)
    assert run["model"] == "b/m" and "b/m has no discount" in run["reason"]


@virtual
async def test_a_fallbacks_paid_answer_is_used_when_the_first_model_is_back(night):
    with_discounts(night)
    nightly(night, model="b/m", fallback="a/m")
    night.sim.fail("server", provider="b")
    async with night.daemon():
        await night.until(1.1 * HOUR)
        night.sim.heal()
        await night.until(2 * HOUR)
    (run,) = night.runs()
    assert (run["model"], run["degraded"]) == ("a/m", True)
    assert night.sim.bill(provider="b") == 0


@virtual
async def test_a_list_is_split_at_the_providers_limits(night):
    with_discounts(night)
    nightly(night, items=10)
    with patch("tiercron.providers.batches.limits", lambda _: BatchLimits(4, 10**6)):
        run = await one_night(night, 2)
    assert sorted(len(batch.lines) for batch in night.sim.batches.made) == [2, 4, 4]
    assert outputs(run) == answers(10) and modes(night) == {"batch": 10}


@virtual
async def test_a_list_too_large_for_the_providers_queue_goes_in_turns(night):
    with_discounts(night)
    nightly(night, items=8)
    night.sim.batches.next(BatchScript(invalid="token_limit_exceeded"))
    run = await one_night(night, 3)
    _, first, second = night.sim.batches.made
    assert len(first.lines) == 4 and second.created.time >= first.ended_at
    assert outputs(run) == answers(8) and modes(night) == {"batch": 8} and not run["reason"]
    assert_nothing_left(night)


@pytest.mark.parametrize("how", ["cancelled", "paused", "removed", "expired", *["disabled"] * LONG])
@virtual
async def test_the_batch_of_a_run_that_ends_is_cancelled_settled_and_deleted(night, how):
    with_discounts(night, keep_inputs=0)
    nightly(night, items=4)
    night.sim.batches.script = HALF
    async with night.daemon() as daemon:
        await night.until(1.5 * HOUR)
        store = daemon.engine.runtime.store
        if how == "cancelled":
            await store.write(runs.cancel, 1, night.now())
        elif how == "paused":
            await store.write(slots.set_paused, "job", True, night.now())
        elif how == "removed":
            (night.root / "jobs/job.yaml").unlink()
        elif how == "disabled":
            nightly(night, items=4, enabled=False)
        await night.until(1.5 * HOUR if how == "expired" else 2.2 * HOUR)
    if how == "expired":
        await night.until(8 * HOUR)
        await one_night(night, 8.3)
    assert night.runs()[0]["status"] in ("failed", "skipped")
    assert modes(night) == {"batch": 2} and not night.rows("SELECT * FROM batch_lines")
    assert_nothing_left(night)


@virtual
async def test_answers_that_came_while_the_daemon_was_down_are_not_paid_for_again(night):
    with_discounts(night)
    nightly(night, items=3)
    night.sim.batches.script = BatchScript(takes=HOUR)
    await one_night(night, 1.2)
    await night.until(5.5 * HOUR)
    run = await one_night(night, 5.8)
    assert outputs(run) == answers(3) and modes(night) == {"batch": 3}


@virtual
async def test_a_waiting_run_does_not_give_way_to_the_next_slot(night):
    with_discounts(night)
    nightly(night, schedule="0 1,2 * * *")
    night.sim.batches.script = BatchScript(takes=1.5 * HOUR)
    await one_night(night, 3)
    assert [run["status"] for run in night.runs()] == ["ok", "skipped"]
    assert not night.messages


@pytest.mark.parametrize(
    ("edit", "output", "batches"),
    [
        ({"prompt": "Describe another"}, "About another", 2),
        ({"description": "No change to the request."}, "About job", 1),
        ({"ready_by": None}, "About job", 1),
    ],
)
@virtual
async def test_an_edit_while_the_batch_is_out(night, edit, output, batches):
    with_discounts(night)
    nightly(night)
    night.sim.batches.script = BatchScript(takes=HOUR)
    async with night.daemon():
        await night.until(1.3 * HOUR)
        nightly(night, **edit)
        await night.until(3 * HOUR)
    assert night.runs()[0]["output"] == output and len(night.sim.batches.made) == batches
    assert modes(night) == {"batch": 1}
    assert_nothing_left(night)


@virtual
async def test_an_earlier_ready_by_takes_effect_while_the_batch_is_out(night):
    with_discounts(night)
    nightly(night)
    night.sim.batches.script = BatchScript(stalls_after=0)
    async with night.daemon():
        await night.until(1.3 * HOUR)
        nightly(night, ready_by="03:00")
        await night.until(3 * HOUR)
    assert night.runs()[0]["status"] == "ok"


def with_local_model(night):
    night.settings(
        providers={"b": {"local": True, "discounts": {"batch": 0.5, "flex": 0.5}}},
        sensitivity={"local_only_model": "b/m"},
    )


@virtual
async def test_a_sensitive_item_stays_out_of_the_batch(night):
    with_discounts(night)
    with_local_model(night)
    nightly(night, items=["thing0", f"card {CARD} private", "thing1"])
    run = await one_night(night, 2)
    assert outputs(run) == ["About thing0", "About private", "About thing1"]
    (batch,) = night.sim.batches.made
    assert len(batch.lines) == 2 and "4111" not in json.dumps(batch.lines)
    assert [got.mode for got in night.sim.sent(provider="b")] == ["live"]


@virtual
async def test_a_job_that_turns_sensitive_before_its_batch_is_sent_sends_nothing(night):
    with_discounts(night)
    with_local_model(night)
    nightly(night)
    night.sim.batches.fail("upload", "server")
    await one_night(night, 1.1)
    night.sim.batches.heal()
    nightly(night, sensitive=True)
    run = await one_night(night, 2)
    assert (run["status"], run["model"]) == ("ok", "b/m")
    assert not night.sim.batches.uploads and not night.sim.sent(provider="a")


@virtual
async def test_a_refused_key_passes_the_batch_to_the_next(night):
    with_discounts(night)
    nightly(night)
    night.sim.revoked.add(KEYS["A1"])
    await one_night(night, 2)
    assert night.rows("SELECT key, mode FROM attempts") == [{"key": "A2", "mode": "batch"}]
    assert len(night.rows("SELECT * FROM cooldowns")) == 1 and "A1" in night.titles[0]


@virtual
async def test_keys_that_may_not_use_batches_still_make_live_calls(night):
    with_discounts(night)
    nightly(night)
    night.sim.batches.fail(None, "forbidden")
    run = await one_night(night, 1.3)
    assert run["status"] == "ok" and "could not be sent: forbidden" in run["reason"]
    assert not night.rows("SELECT * FROM cooldowns") and len(calls(night, "upload")) == 2


@pytest.mark.parametrize(
    ("how", "same_account"),
    [("revoked", False), ("removed", True), *[("revoked", True), ("removed", False)] * LONG],
)
@virtual
async def test_a_key_is_lost_while_its_batch_is_out(night, how, same_account):
    with_discounts(night, budget={"daily_usd": 1})
    nightly(night, items=2, schedule="at 2027-06-01T01:00")
    night.sim.batches.script = BatchScript(takes=HOUR)
    if same_account:
        night.sim.accounts |= {KEYS["A1"]: "ours", KEYS["A2"]: "ours"}
    await one_night(night, 1.2)
    if how == "revoked":
        night.sim.revoked.add(KEYS["A1"])
    else:
        night.settings(providers={"a": {"key_env": ["A2"]}})
    run = await one_night(night)
    assert outputs(run) == answers(2)
    if same_account:
        assert modes(night) == {"batch": 2}
        assert_nothing_left(night)
        return
    assert "could not be reached" in run["reason"] and hour(run["finished_at"]) < 5
    (batch,) = night.rows("SELECT * FROM batches")
    assert batch["held_usd"] >= night.sim.bill(mode="batch")
    await night.until(3 * DAY)
    await one_night(night, 75.5)
    assert booked(night, "assumed_usd") == pytest.approx(batch["held_usd"])
    assert night.rows("SELECT state, held_usd FROM batches") == [{"state": "closed", "held_usd": 0}]


@virtual
async def test_a_key_revoked_under_a_batch_is_told_while_a_new_one_can_still_save_it(night):
    with_discounts(night)
    night.settings(providers={"a": {"key_env": ["A1"]}})
    nightly(night, items=2)
    night.sim.batches.script = BatchScript(takes=HOUR)
    night.sim.accounts |= {KEYS["A1"]: "ours", KEYS["A2"]: "ours"}
    await one_night(night, 1.2)
    night.sim.revoked.add(KEYS["A1"])
    await one_night(night, 1.4)
    assert len(night.titles) == 1 and "A1" in night.titles[0]
    await one_night(night, 3.5)
    assert len(night.titles) == 1
    night.settings(providers={"a": {"key_env": ["A2"]}})
    assert outputs(await one_night(night, 3.9)) == answers(2) and modes(night) == {"batch": 2}


@virtual
async def test_a_run_that_misses_its_time_says_so(night):
    with_discounts(night)
    nightly(night)
    night.sim.batches.script = BatchScript(takes=HOUR)
    await one_night(night, 1.2)
    await night.until(5.5 * HOUR)
    run = await one_night(night, 5.7)
    assert run["status"] == "ok" and re.fullmatch(
        r"it was ready 3\dm\w* after `ready_by`", run["reason"]
    )


@virtual
async def test_a_provider_that_hangs_does_not_make_the_run_late(night):
    with_discounts(night)
    nightly(night)
    night.sim.batches.fail("status", Response.hang())
    night.sim.batches.fail("cancel", Response.hang())
    assert (await one_night(night))["status"] == "ok"


@virtual
async def test_batches_that_keep_failing_are_left_for_some_days_without_an_alert(night):
    with_discounts(night, flex=0)
    nightly(night)
    night.sim.batches.script = BatchScript(invalid="model_not_found")
    for day in range(6):
        await night.until(day * DAY + 0.99 * HOUR)
        await one_night(night, day * 24 + 1.4)
    assert [int(hour(batch.created.time) // 24) for batch in night.sim.batches.made] == [0, 1, 2, 5]
    assert {run["status"] for run in night.runs()} == {"ok"} and not night.messages
    assert "answered nothing in 3 runs" in night.runs()[3]["reason"]


@virtual
async def test_a_follower_has_its_own_ready_by_from_the_same_slot(night):
    with_discounts(night)
    nightly(night, "first", ready_by=None)
    nightly(night, schedule=None, after="first", ready_by="09:00")
    night.sim.batches.script = BatchScript(stalls_after=0)
    run = await one_night(night, 1.3)
    assert hour(run["deadline"]) == pytest.approx(10, abs=0.1)
    assert hour(night.rows("SELECT cancel_at FROM batches")[0]["cancel_at"]) == 7


@virtual
async def test_a_job_that_reads_a_waiting_one_waits_without_an_alert(night):
    with_discounts(night)
    nightly(night, "first")
    reads = {"inputs": {"it": {"job": "first"}}, "prompt": "Describe {{ inputs.it }}"}
    nightly(night, ready_by=None, schedule="5 1 * * *", **reads)
    night.sim.batches.script = BatchScript(takes=0.6 * HOUR)
    run = await one_night(night, 2)
    assert run["output"] == "About first" and not night.rows("SELECT * FROM incidents")


@virtual
async def test_a_job_that_turns_sensitive_has_its_batch_cancelled(night):
    with_discounts(night)
    with_local_model(night)
    nightly(night)
    night.sim.batches.script = BatchScript(stalls_after=0)
    async with night.daemon():
        await night.until(1.2 * HOUR)
        nightly(night, sensitive=True)
        await night.until(1.8 * HOUR)
    assert night.runs()[0]["model"] == "b/m"
    assert_nothing_left(night)


@virtual
async def test_a_retry_uses_what_a_cancelled_runs_batch_had_answered(night):
    with_discounts(night)
    nightly(night, items=4)
    night.sim.batches.script = HALF
    async with night.daemon() as daemon:
        await night.until(1.3 * HOUR)
        runtime, job = daemon.engine.runtime, daemon.catalog.jobs["job"]
        await runtime.store.write(runs.cancel, 1, night.now())
        await night.until(1.7 * HOUR)
        row = await runtime.store.write(manual_runs.retry, 1, job, runtime.owner, night.now())
        await Runner(daemon.engine).perform(row, job, ByHand(0, True, print))
    assert outputs(night.runs()[0]) == answers(4) and modes(night) == {"batch": 2, "live": 2}
    assert not night.rows("SELECT * FROM batch_lines")


@virtual
async def test_a_picture_is_not_described_for_a_blind_fallback_while_its_batch_is_out(night):
    with_discounts(night)
    night.settings(models={"b/m": {"vision": False}})
    (night.root / "it.png").write_bytes(PNG)
    nightly(night, inputs={"it": {"image": "it.png"}}, fallback="b/m")
    night.sim.answer("A dot.")
    run = await one_night(night, 1.4)
    assert run["output"] == "A dot." and modes(night) == {"batch": 1}


@virtual
async def test_under_a_rate_limit_a_stalled_list_is_still_on_time(night):
    with_discounts(night)
    nightly(night, items=100, ready_by="10m")
    night.poll, minute = 10, []
    night.sim.batches.script = BatchScript(stalls_after=0)

    def fifty_a_minute(got):
        minute[:] = [at for at in minute if at > got.time - 60]
        if len(minute) == 50:
            wait = {"retry-after": str(int(minute[0] + 61 - got.time))}
            return Response({"error": {"message": "Rate limit reached."}}, 429, headers=wait)
        minute.append(got.time)
        return "Done."

    night.sim.answer(fifty_a_minute)
    run = await one_night(night, 1 + 10 / 60)
    assert (run["status"], run["items_ok"]) == ("ok", 100)
