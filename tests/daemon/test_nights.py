"""Faults that other runners' users have reported, on the real daemon in virtual time."""

import asyncio
import itertools
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.support.homes import KEYS
from tests.support.night import DAY, HOUR, MINUTE, START, virtual
from tiercron.drill.simulator import ANSWER
from tiercron.store import runs, slots
from tiercron.store.database import Database, StoreDown

DAILY = "0 3 * * *"


def outcomes(night, job=None):
    return [(r["status"], r["slots"]) for r in night.runs() if job in (None, r["job"])]


def answered(night):
    return [got for got in night.sim.requests if got.outcome == "ok"]


@virtual
async def test_a_five_minute_outage_and_a_restart_lose_nothing(night):
    night.job(schedule=DAILY, deliver="ops")
    night.sim.fail("overloaded")
    async with night.daemon():
        await night.until(3 * HOUR + 2 * MINUTE)
        assert outcomes(night) == [("waiting", 1)]
    async with night.daemon():
        await night.until(3 * HOUR + 5 * MINUTE)
        night.sim.heal()
        await night.until(4 * HOUR)
    (run,) = night.runs()
    assert (run["status"], run["slot"], run["reason"]) == ("ok", START + 3 * HOUR, None)
    assert len(answered(night)) == 1
    assert [message.body for message in night.messages].count(ANSWER) == 1


@virtual
async def test_a_top_up_an_hour_later_saves_the_run(night):
    night.job(schedule=DAILY, model="b/m")
    night.sim.fail("quota")
    async with night.daemon():
        await night.until(4 * HOUR)
        night.sim.heal()
        await night.until(5 * HOUR)
    assert outcomes(night) == [("ok", 1)]
    minutes = [round((got.time - START) / MINUTE) - 180 for got in night.sim.requests]
    assert minutes == [0, 1, 3, 7, 15, 31, 61]
    assert night.titles == ["tiercron: the b pool is exhausted", "tiercron: the b pool recovered"]


@virtual
async def test_ten_jobs_one_outage_one_restart_make_one_alert_and_one_notice(night):
    for number in range(10):
        night.job(f"j{number}", schedule=f"{number} 3 * * *")
    night.sim.fail("server")
    async with night.daemon():
        await night.until(3.5 * HOUR)
    async with night.daemon():
        await night.until(4 * HOUR)
        night.sim.heal()
        await night.until(6 * HOUR)
    assert outcomes(night) == [("ok", 1)] * 10
    assert night.titles == ["tiercron: a/m is unavailable", "tiercron: a/m recovered"]
    assert "j9" in night.messages[1].body


@virtual
async def test_only_the_target_that_is_down_is_retried(night):
    night.settings(targets={"chat": night.sim.target("chat")})
    night.job(schedule=DAILY, deliver=["ops", "chat"])
    night.down.add("chat")
    async with night.daemon():
        await night.until(3 * HOUR + 5 * MINUTE)
    async with night.daemon():
        await night.until(3 * HOUR + 10 * MINUTE)
        night.down.clear()
        await night.until(4 * HOUR)
    assert [(m.target, m.body) for m in night.messages] == [("ops", ANSWER), ("chat", ANSWER)]
    assert 5 <= len(night.refused) <= 10
    assert len(night.sim.requests) == 1


@virtual
async def test_a_target_that_stays_down_is_reported_to_the_others(night):
    night.settings(targets={"chat": night.sim.target("chat")})
    night.job(schedule=DAILY, deliver="chat")
    night.down.add("chat")
    async with night.daemon():
        await night.until(4 * HOUR)
        night.down.clear()
        await night.until(5 * HOUR)
    assert [(m.target, m.title) for m in night.messages] == [
        ("ops", "tiercron: delivery to chat fails"),
        ("chat", "job"),
        ("ops", "tiercron: delivery to chat recovered"),
    ]


@pytest.mark.parametrize(
    ("back", "expected"), [(5, [("missed", 2), ("ok", 1)]), (12, [("missed", 3)])]
)
@virtual
async def test_three_days_off(night, back, expected):
    night.job(schedule=DAILY)
    async with night.daemon():
        await night.until(HOUR)
    await night.until(2 * DAY + back * HOUR)
    async with night.daemon():
        await asyncio.sleep(5 * MINUTE)
    assert outcomes(night) == expected
    assert night.titles == ["tiercron: slots were missed"]
    if back == 5:
        run = night.runs()[-1]
        assert run["started_at"] - run["slot"] == pytest.approx(2 * HOUR, abs=1)


@virtual
async def test_a_missing_pinned_model_is_named_with_its_stand_in(night):
    night.job(schedule="1 0 * * *", model="a/gone", fallback="b/m", deliver="ops")
    night.sim.fail("model_missing", model="gone")
    night.poll = 10
    night.sim.answer(delay=40)  # Longer than `group_wait`.
    async with night.daemon():
        await night.until(10 * MINUTE)
    (run,) = night.runs()
    assert (run["status"], run["model"], run["degraded"]) == ("ok", "b/m", True)
    assert "a/gone: model_missing 404" in run["reason"]
    assert sorted(night.titles) == ["job", "tiercron: a/gone is unavailable"]
    for message in night.messages:
        assert all(word in message.body for word in ("a/gone", "b/m", "404"))


@pytest.mark.parametrize("saturday", ["2028-03-25", "2027-10-30"])
@virtual
async def test_clock_change_days(night, saturday):
    berlin, night.poll = ZoneInfo("Europe/Berlin"), 600
    night.offset = datetime.fromisoformat(saturday).replace(tzinfo=berlin).timestamp()
    night.settings(timezone="Europe/Berlin")
    for name, schedule in ("early", "30 2 * * *"), ("nine", "0 9 * * *"), ("weekly", "0 6 * * 1"):
        night.job(name, schedule=schedule)
    async with night.daemon():
        await asyncio.sleep(2.6 * DAY)

    def fired(job):
        starts = (run["started_at"] for run in night.runs(f"job = '{job}' AND status = 'ok'"))
        return [f"{datetime.fromtimestamp(at, berlin):%a %H:%M}" for at in starts]

    sunday = "Sun 03:00" if "-03-" in saturday else "Sun 02:30"
    assert fired("early") == ["Sat 02:30", sunday, "Mon 02:30"]
    assert fired("nine") == ["Sat 09:00", "Sun 09:00", "Mon 09:00"]
    assert fired("weekly") == ["Mon 06:00"]


@pytest.mark.parametrize(
    ("catch_up", "expected"),
    [
        ("latest", [("missed", 149), ("ok", 1)]),
        ("all", [("missed", 50), *[("ok", 1)] * 100]),
        ("none", [("missed", 150)]),
    ],
)
@virtual
async def test_catch_up_after_a_suspend(night, catch_up, expected):
    night.poll = 5
    night.job(schedule="every 10m", catch_up=catch_up, deadline="2d")
    night.sim.answer(delay=1)
    async with night.daemon():
        await asyncio.sleep(1)
        night.offset += 1502 * MINUTE
        await asyncio.sleep(5 * MINUTE)
    assert outcomes(night) == expected
    sent = [got.time for got in night.sim.requests]
    assert all(b - a > 0.99 for a, b in itertools.pairwise(sent))


@virtual
async def test_a_clock_put_back_repeats_no_slot(night):
    night.job(schedule="every 10m")
    async with night.daemon():
        await night.until(35 * MINUTE)
        night.offset -= 20 * MINUTE
        await night.until(45 * MINUTE)
    assert [run["slot"] - START for run in night.runs()] == [600, 1200, 1800, 2400]
    assert len(night.sim.requests) == 4


@pytest.mark.parametrize("error", [5 * 365 * DAY, -5 * 365 * DAY])
@virtual
async def test_a_clock_that_is_years_out_for_a_moment_costs_no_later_slot_and_no_history(
    night, error
):
    night.poll = 60
    night.job(schedule="0 * * * *")
    async with night.daemon():
        await night.until(4.2 * HOUR)
        night.offset += error
        await asyncio.sleep(10 * MINUTE)
        night.offset -= error
        await night.until(8.5 * HOUR)
    done = [(run["slot"] - START) / HOUR for run in night.runs("status = 'ok'")]
    assert done[:8] == [1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [
        ("skip", [("ok", 1), ("skipped", 3), ("running", 1)]),
        ("queue", [("ok", 1), ("running", 1), *[("queued", 1)] * 3]),
        ("allow", [("ok", 1), *[("running", 1)] * 4]),
    ],
)
@virtual
async def test_overlap(night, overlap, expected):
    night.job(schedule="every 10m", overlap=overlap, timeout="1h")
    night.sim.answer(delay=35 * MINUTE)
    async with night.daemon():
        await night.until(51 * MINUTE)
        assert outcomes(night) == expected
    assert night.titles == (["tiercron: job job keeps overlapping"] if overlap == "skip" else [])


@virtual
async def test_the_next_slot_supersedes_a_waiting_run_and_the_deadline_ends_one(night):
    night.job("often", schedule="0 1,2 * * *", deadline="90m")
    night.sim.fail("quota")
    async with night.daemon():
        await night.until(4 * HOUR)
    first, second = night.runs()
    assert (first["status"], second["status"]) == ("skipped", "failed")
    assert "superseded" in first["reason"]
    assert "a/m: quota 402" in second["reason"]
    assert second["finished_at"] == pytest.approx(START + 3.5 * HOUR, abs=night.poll)
    assert night.titles == ["tiercron: the a pool is exhausted"]
    assert '"often": "failed"' in night.rows("SELECT jobs FROM incidents")[-1]["jobs"]


@virtual
async def test_a_waiting_run_holds_no_worker_and_resumes_only_on_hops_that_may_return(night):
    night.settings(concurrency=1)
    night.job("stuck", schedule=DAILY, model="a/m", fallback="b/odd")
    night.job("other", schedule="1 3 * * *", model="b/m")
    night.sim.fail("server", provider="a")
    night.sim.fail("bad_request", model="odd")
    async with night.daemon():
        await night.until(3 * HOUR + 10 * MINUTE)
        assert outcomes(night) == [("waiting", 1), ("ok", 1)]
    assert len(night.sim.sent(model="odd")) == 1


@virtual
async def test_a_waiting_run_keeps_its_inputs_and_wakes_for_a_new_key(night):
    night.write("notes.txt", "as at three")
    night.job(schedule=DAILY, model="b/m", inputs={"notes": {"file": "notes.txt"}})
    night.sim.fail("rate_limit", key=KEYS["B1"], reset_after=3000)
    async with night.daemon():
        await night.until(3 * HOUR + MINUTE)
        night.write("notes.txt", "later")
        night.write(".env", f"B1={KEYS['A3']}\n")
        await asyncio.sleep(5 * MINUTE)
    assert outcomes(night) == [("ok", 1)]
    assert "as at three" in night.sim.requests[-1].text


@virtual
async def test_the_deadline_binds_running_and_queued_runs(night):
    night.settings(concurrency=1)
    night.job("first", schedule=DAILY, deadline="5m")
    night.job("second", schedule=DAILY, deadline="2m")
    night.sim.answer(delay=9 * MINUTE)
    async with night.daemon():
        await night.until(4 * HOUR)
    assert outcomes(night) == [("failed", 1), ("missed", 1)]
    assert "deadline" in night.runs()[0]["reason"]


@virtual
async def test_an_interrupted_prompt_run_runs_again(night):
    night.job(schedule=DAILY)
    night.sim.answer(delay=100, times=1)
    async with night.daemon():
        await night.until(3 * HOUR + 10)
    async with night.daemon():
        await asyncio.sleep(5)
    assert outcomes(night) == [("ok", 1)]
    assert night.messages == []


@virtual
async def test_jitter_spreads_starts_and_keeps_the_slot(night):
    for number in range(20):
        night.job(f"j{number}", schedule=DAILY, jitter="10m")
    async with night.daemon():
        await night.until(4 * HOUR)
    delays = [run["started_at"] - START - 3 * HOUR for run in night.runs()]
    assert {run["slot"] for run in night.runs()} == {START + 3 * HOUR}
    assert 0 <= min(delays) < max(delays) - 300 < 301


@virtual
async def test_pause_resume_and_cancel(night):
    night.job(schedule="0 * * * *")
    night.sim.answer(delay=590)
    async with night.daemon() as daemon:
        store = daemon.engine.runtime.store
        await store.write(slots.set_paused, "job", True, night.now())
        await night.until(3.5 * HOUR)
        await store.write(slots.set_paused, "job", False, night.now())
        await night.until(4 * HOUR + 10)
        await store.write(runs.cancel, night.runs()[-1]["id"], night.now())
        await asyncio.sleep(night.poll + 1)
        assert not daemon.dispatcher.active
        await night.until(4.5 * HOUR)
    assert outcomes(night) == [("skipped", 3), ("failed", 1)]
    assert night.runs()[-1]["reason"] == "cancelled by hand"
    assert night.messages == []


@virtual
async def test_edits_load_and_a_broken_file_keeps_its_last_good_version(night):
    night.job(schedule="0 * * * *", prompt="First.")
    async with night.daemon():
        await night.until(1.5 * HOUR)
        night.write("jobs/job.yaml", "schedule: [")
        night.job("new", schedule="0 * * * *", prompt="New.")
        await night.until(2.5 * HOUR)
        night.job(schedule="0 * * * *", prompt="Second.")
        (night.root / "jobs/new.yaml").unlink()
        await night.until(3.5 * HOUR)
    assert [got.text for got in night.sim.requests] == ["First.", "First.", "New.", "Second."]
    assert night.titles == [
        "tiercron: jobs/job.yaml is broken",
        "tiercron: jobs/job.yaml recovered",
    ]


@virtual
async def test_a_file_broken_at_start_stops_only_itself_and_then_catches_up(night):
    night.job("good", schedule=DAILY)
    night.job("bad", schedule=DAILY)
    async with night.daemon():
        pass
    night.write("jobs/bad.yaml", "promt: x")
    async with night.daemon():
        await night.until(4 * HOUR)
        assert [run["job"] for run in night.runs()] == ["good"]
        night.job("bad", schedule=DAILY)
        await asyncio.sleep(5 * MINUTE)
    assert outcomes(night, "bad") == [("ok", 1)]


@virtual
async def test_a_role_added_to_the_file_routes_without_a_restart(night):
    night.job(schedule="0 * * * *", prompt="Please go through this contract for the risks in it.")
    async with night.daemon():
        await night.until(1.5 * HOUR)
        night.settings(roles={"legal": {"model": "b/lawyer", "cues": ["contract"]}})
        await night.until(2.5 * HOUR)
    assert [run["model"] for run in night.runs()] == ["a/m", "b/lawyer"]


@virtual
async def test_a_label_waits_for_its_daemon_and_alerts_meanwhile(night):
    night.job(schedule=DAILY, runs_on="gpu")
    async with night.daemon():
        await night.until(3.5 * HOUR)
        assert outcomes(night) == [("queued", 1)]
    async with night.daemon("gpu"):
        await night.until(4 * HOUR)
    assert outcomes(night) == [("ok", 1)]
    assert night.titles == [
        "tiercron: no daemon serves the label gpu",
        "tiercron: label gpu recovered",
    ]


@virtual
async def test_retention_keeps_the_last_ok_run(night):
    night.poll = 300
    night.settings(retention="6h")
    night.job("rare", schedule="0 1 1 * *")
    night.job("often", schedule="30 * * * *")
    async with night.daemon():
        await night.until(DAY)
    assert outcomes(night, "rare") == [("ok", 1)]
    assert 6 <= len(outcomes(night, "often")) <= 8
    assert len(night.rows("SELECT id FROM attempts")) == len(night.runs())


@virtual
async def test_preflight_tries_tonights_routes_and_alerts_in_the_evening(night):
    night.poll = 600
    night.settings(preflight="0 18 * * *")
    night.job("tonight", schedule=DAILY)
    night.job("next-month", schedule="0 3 1 7 *", model="b/m")
    night.sim.fail("auth", key=KEYS["A2"])
    async with night.daemon():
        await night.until(19 * HOUR)
        assert night.titles == ["tiercron: preflight failed for a/m with A2"]
        assert "tonight" in night.messages[0].body
        night.sim.heal()
        await night.until(DAY + 19 * HOUR)
    assert night.titles[-1] == "tiercron: preflight for a/m with A2 recovered"
    assert night.sim.sent(provider="b") == []


@virtual
async def test_a_run_left_over_from_yesterday_is_not_in_todays_way(night):
    night.job(schedule=DAILY)
    night.sim.answer(delay=100, times=1)
    async with night.daemon():
        await night.until(3 * HOUR + 10)
    await night.until(DAY + 3.5 * HOUR)
    async with night.daemon():
        await asyncio.sleep(MINUTE)
    assert outcomes(night) == [("failed", 1), ("ok", 1)]


@virtual
async def test_a_mended_label_frees_its_run_and_makes_no_flood(night):
    night.poll = 1
    night.job(schedule="1 0 * * *", runs_on="gpuu")
    async with night.daemon("gpu"):
        await night.until(2 * MINUTE)
        night.job(schedule="1 0 * * *", runs_on="gpu")
        await night.until(4 * MINUTE)
    assert (outcomes(night), len(night.messages)) == ([("ok", 1)], 2)


@pytest.mark.parametrize("stop", ["remove", "disable", "pause"])
@virtual
async def test_a_job_stopped_in_mid_run_is_not_resumed(night, stop):
    night.job(schedule=DAILY)
    night.sim.fail("server", delay=3 * MINUTE, times=3)
    async with night.daemon() as daemon:
        await night.until(3 * HOUR + 10)
        if stop == "remove":
            (night.root / "jobs/job.yaml").unlink()
        elif stop == "disable":
            night.job(schedule=DAILY, enabled=False)
        else:
            await daemon.engine.runtime.store.write(slots.set_paused, "job", True, night.now())
        await night.until(4 * HOUR)
    assert (outcomes(night), answered(night)) == ([("skipped", 1)], [])


@virtual
async def test_a_provider_removed_in_mid_call_is_passed_over(night):
    night.job(schedule=DAILY, fallback=["b/m", "a/spare"])
    night.sim.fail("bad_request", model="m", delay=5 * MINUTE)
    async with night.daemon():
        await night.until(3 * HOUR + 10)
        night.settings(providers={"b": None})
        await night.until(4 * HOUR)
    assert [(run["status"], run["model"]) for run in night.runs()] == [("ok", "a/spare")]


@virtual
async def test_a_slow_title_does_not_cost_the_answer(night):
    night.job(schedule=DAILY, title="auto", deadline="5m", deliver="ops")
    night.sim.answer(times=1)
    night.sim.answer(delay=HOUR)
    async with night.daemon():
        await night.until(4 * HOUR)
    assert (outcomes(night), night.titles) == ([("ok", 1)], ["job"])


@virtual
async def test_a_reader_takes_an_unchanged_input_as_fresh(night):
    page = night.write("page.txt", "same")
    night.job("up", schedule="0 * * * *", inputs={"page": {"file": "page.txt"}}, when="changed")
    night.job("down", schedule="30 3 * * *", inputs={"up": {"job": "up", "max_age": "1h"}})
    async with night.daemon():
        await night.until(1.5 * HOUR)
        page.unlink()
        await night.until(2.5 * HOUR)
        night.write("page.txt", "same")
        await night.until(3.9 * HOUR)
    assert [status for status, _ in outcomes(night)] == ["ok", "failed", "skipped", "ok"]


@virtual
async def test_a_reader_waits_out_its_upstreams_outage_and_takes_no_old_output(night):
    night.job("up", schedule="0 * * * *", model="b/m")
    night.job("down", schedule="30 2 * * *", inputs={"up": {"job": "up"}})
    async with night.daemon():
        await night.until(1.5 * HOUR)
        night.sim.fail("server", provider="b")
        await night.until(4.5 * HOUR)
        night.sim.heal()
        night.sim.answer("Fresh.", provider="b")
        await night.until(4.9 * HOUR)
    assert ["Fresh." in got.text for got in night.sim.sent(provider="a")] == [True]


@virtual
async def test_an_agent_removed_in_mid_run_still_guards_the_output(night):
    night.settings(agents={"own": {"sensitivity": {"patterns": ["Simulated"]}}})
    night.job(schedule=DAILY, agent="own")
    night.sim.fail("truncated", delay=5 * MINUTE)
    async with night.daemon():
        await night.until(3 * HOUR + 10)
        night.settings(agents=None)
        await night.until(4 * HOUR)
    assert [(run["status"], bool(run["sensitive_reason"])) for run in night.runs()] == [
        ("failed", True)
    ]


@virtual
async def test_a_waiting_run_drops_an_input_that_was_edited_away(night):
    night.write("private.txt", "for a only")
    night.write("public.txt", "for anyone")
    night.job(schedule=DAILY, inputs={"notes": {"file": "private.txt"}})
    night.sim.fail("quota", provider="a")
    async with night.daemon():
        await night.until(3 * HOUR + 10)
        night.job(schedule=DAILY, inputs={"notes": {"file": "public.txt"}}, model="b/m")
        await night.until(4 * HOUR)
    assert ["for anyone" in got.text for got in night.sim.sent(provider="b")] == [True]


@pytest.mark.parametrize(("seconds", "status", "most"), [(0, "ok", 10), (60, "failed", 3)])
@pytest.mark.parametrize("outcome", ["timeout", "network"])
@virtual
async def test_only_failures_that_may_have_been_billed_are_limited(
    night, outcome, seconds, status, most
):
    night.job(schedule=DAILY)
    night.sim.fail(outcome, delay=seconds, times=6)
    async with night.daemon():
        await night.until(4 * HOUR)
    assert outcomes(night) == [(status, 1)]
    assert len(night.sim.requests) <= most


@virtual
async def test_slots_of_a_database_outage_follow_catch_up(night, monkeypatch):
    night.job(schedule="*/10 * * * *")
    write = Database.write_once

    def down_for_a_while(database, transaction):
        if 15 * MINUTE < night.now() - START < 45 * MINUTE:
            raise StoreDown("it is not available")
        return write(database, transaction)

    monkeypatch.setattr(Database, "write_once", down_for_a_while)
    async with night.daemon():
        await night.until(48 * MINUTE)
    ended = [((run["slot"] - START) / MINUTE, run["slots"], run["status"]) for run in night.runs()]
    assert ended == [(10, 1, "ok"), (20, 2, "missed"), (40, 1, "ok")]
