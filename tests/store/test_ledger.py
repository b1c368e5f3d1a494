"""Slots and runs, on both databases."""

from dataclasses import replace

import pytest

from tiercron.config.job import Job
from tiercron.config.schedule import Slots
from tiercron.core.errors import UsageError
from tiercron.core.outcomes import Status
from tiercron.store import (
    evidence,
    health_reads,
    manual_runs,
    outbox,
    outputs,
    owners,
    pauses,
    reports,
    retention,
    run_details,
    run_search,
    runs,
    slots,
    steps,
)
from tiercron.store.outbox import NewMessage
from tiercron.store.runs import RunResult
from tiercron.store.slots import Due
from tiercron.store.sql import insert

T = 1_800_000_000.0


def job(name="job", **fields):
    return Job.model_construct(name=name, **({"prompt": "Hi."} | fields))


def due(db, job, after, *starts, missed=None):
    """Times are seconds from T."""
    until = T + starts[-1] if starts else missed.newest[-1]
    plan = Due(job, T + after, until, missed, "asleep", [(T + s, T + s) for s in starts])
    return db.write(slots.record, [plan], until)


def last_output(db):
    last = db.read(outputs.last_ok, "job", T + 999)
    return db.read(outputs.texts_of, [last])[last.id]


def claim(db, at, owner="me", labels=(), token="token"):
    db.write(runs.release, T + at)
    return db.write(
        runs.claim, db.read(runs.oldest_released, runs.Wanted(labels, 100)), owner, token, T + at
    )


def stop(db, run, at, status=Status.OK, **fields):
    return db.write(runs.stop, [(run, RunResult(status, **fields), T + at)])[0]


def ledger(db):
    return [(run.slot - T, run.slots, run.status) for run in db.all("runs")]


def test_a_slot_is_recorded_once_whoever_comes_second(db):
    due(db, job(overlap="allow"), 0, 60)
    assert due(db, job(overlap="allow"), 0, 60, 120).accounted == {"job": T + 60}
    assert ledger(db) == [(60, 1, "queued")]


def test_missed_slots_share_a_row_with_their_count(db):
    due(db, job(), 0, missed=Slots(3_000_000_000, T + 1, (T + 100,)))
    due(db, job(), 100, 200, missed=Slots(5, T + 101, (T + 105,)))
    assert ledger(db) == [(1, 3_000_000_005, "missed"), (200, 1, "queued")]
    assert [tally.slots for tally in db.read(health_reads.tallies, T, T + 200)[0]] == [
        3_000_000_005
    ]


@pytest.mark.parametrize(
    ("overlap", "rows", "at_once"), [("skip", 2, 1), ("queue", 3, 1), ("allow", 3, 3)]
)
def test_overlap(db, overlap, rows, at_once):
    for after in 0, 60, 120:
        due(db, job(overlap=overlap), after, after + 60)
    assert len(ledger(db)) == rows and sum(count for _, count, _ in ledger(db)) == 3
    claimed = claim(db, 180)
    assert len(claimed) == at_once
    stop(db, claimed[0], 181)
    assert len(claim(db, 182, token="next")) == (overlap == "queue")


def test_a_waiting_run_wakes_with_what_it_saved_or_is_superseded(db):
    due(db, job(), 0, 60)
    wait = {"wake_at": T + 100, "reason": "quota", "has_steps": True}
    stop(db, claim(db, 60)[0], 61, Status.WAITING, **wait)
    assert claim(db, 62) == []
    assert db.read(runs.next_wake, T + 62) == (False, T + 100)
    assert len(db.read(runs.stalled, T + 61)) == 1
    db.write(runs.wake_waiting, T + 63)
    [run] = claim(db, 63)
    assert (run.has_steps, run.started_at) == (True, T + 60)
    stop(db, run, 64, Status.WAITING, **wait)
    due(db, job(), 60, 120)
    assert ledger(db) == [(60, 1, "skipped"), (120, 1, "queued")]
    assert db.read(runs.get, run.id).reason.endswith("while waiting: quota")


def test_a_clock_put_back_repeats_no_slot(db):
    due(db, job(), 0, 60)
    stop(db, claim(db, 60)[0], 61)
    due(db, job(), 60, 120)
    db.write(slots.rewind, T + 10)
    assert due(db, job(), 10, 60).accounted == {"job": T + 60}
    assert ledger(db) == [(60, 1, "ok"), (120, 1, "skipped")]


def test_pausing_and_removing_end_queued_runs(db):
    assert db.write(slots.sync_jobs, {"a": "s", "b": "s"}, lambda _: False, T) == {"a": T, "b": T}
    due(db, job("a"), 0, 60)
    due(db, job("b"), 0, 60)
    db.write(slots.set_paused, "a", True, T + 61)
    due(db, job("a"), 60, 120)
    assert db.write(slots.sync_jobs, {"a": "s"}, "b".__eq__, T + 130) == {"a": T + 120}
    assert not db.write(slots.end_removed, T + 135)
    assert ledger(db) == [(60, 2, "skipped"), (60, 1, "queued")]
    assert db.write(slots.end_removed, T + 160)
    assert ledger(db) == [(60, 2, "skipped"), (60, 1, "skipped")]
    assert [name in db.read(pauses.read, T + 160) for name in "ab"] == [True, False]


def test_a_run_has_one_owner_who_serves_its_label(db):
    due(db, job(runs_on="gpu"), 0, 60)
    assert claim(db, 60) == []
    assert db.read(runs.unclaimed_labels) == [("job", "gpu")]
    assert db.read(owners.poll).oldest_released == T + 60
    [run] = claim(db, 60, labels=["gpu"])
    assert db.write(runs.claim, [run.id], "other", "theirs", T + 60) == []
    assert db.write(runs.claim, [run.id], "me", "token", T + 60) == [run]


def test_a_late_owner_cannot_write(db):
    due(db, job(), 0, 60)
    [late] = claim(db, 60, "frozen")
    assert db.write(runs.recover, ["me"], T + 80) == []
    [run] = claim(db, 80, token="new")
    assert db.write(steps.save, [(late.id, late.claim, [steps.given("k", {}, T)])]) == [False]
    assert db.read(steps.of_run, run.id) == []
    assert not stop(db, late, 81, output="late")
    assert stop(db, run, 82, output="right")
    assert not stop(db, late, 83, Status.FAILED)
    assert last_output(db) == "right"


def test_recovery_repeats_no_command_and_no_prompt_for_ever(db):
    due(db, job("command", prompt=None, command="true"), 0, 60)
    due(db, job("prompt"), 0, 60)
    failed = []
    for turn in range(10):
        for run in claim(db, 60 + turn, "dead"):
            # The command is started only at its second turn, and until then is safe to resume.
            if run.job == "command" and turn:
                db.write(steps.give, run.id, [replace(steps.given("k", {}, T), status="started")])
        failed.append([run.job for run in db.write(runs.recover, [], T + 60 + turn)])
    assert failed == [[], ["command"], *[[]] * 7, ["prompt"]]
    assert db.read(runs.get, 1).reason.endswith("during its step `k`")


def test_deadlines_end_only_runs_that_nobody_is_running(db):
    for name in "waits", "runs":
        due(db, job(name, deadline=100), 0, 60)
    stop(db, claim(db, 60)[0], 61, Status.WAITING, wake_at=T + 999, reason="quota")
    due(db, job("queued", deadline=100), 0, 60)
    assert db.write(runs.expire, T + 159) == []
    assert claim(db, 160, token="late") == []
    ended = {run.job: run.status for run in db.write(runs.expire, T + 160)}
    assert ended == {"waits": "failed", "queued": "missed"}


def test_cancel_and_retry_by_hand(db):
    run = db.write(manual_runs.start, job(), "me", T)
    assert db.write(manual_runs.start, job(), "me", T).slot == run.slot == T
    db.write(runs.cancel, run.id, T + 1)
    assert not stop(db, run, 2)
    assert db.read(outputs.news_after, "job", None, T).id == run.id
    assert stop(db, db.write(manual_runs.retry, run.id, job(), "me", T + 3), 4)
    with pytest.raises(UsageError, match="already ended: ok"):
        db.write(runs.cancel, run.id, T + 5)
    with pytest.raises(UsageError, match="there is no run"):
        db.write(runs.cancel, 2**63 - 1, T + 5)


def test_any_text_can_be_stored(db):
    due(db, job(), 0, 60)
    stop(db, claim(db, 60)[0], 61, output="100% 🌙 \0 \ud800 :name")
    assert last_output(db) == "100% 🌙 \ufffd ? :name"


def test_retention_keeps_the_last_ok_run_and_unsent_deliveries(db):
    for after in range(4):
        due(db, job(), after, after + 1)
        stop(db, claim(db, after + 1)[0], after + 1, output="abc")
    assert db.read(outputs.length_of, db.read(outputs.ok_between, "job", T, T + 4)) == 12
    db.write(outbox.post, [NewMessage("ops", "title", "body", run_id=2)], T)
    assert not db.write(retention.prune, T + 100, "2027-01-01", {})
    assert [run.id for run in db.read(run_search.find, 10, "job")] == [4, 2]
    assert db.read(reports.last_runs, T + 100)["job"].id == 4
    assert len(db.read(run_details.read, db.read(runs.get, 2)).messages) == 1


def test_retention_keeps_the_slots_that_another_job_may_read(db):
    for after in range(4):
        due(db, job(), after, after + 1)
        stop(db, claim(db, after + 1)[0], after + 1)
    db.write(retention.prune, T + 100, "2027-01-01", {"other": T + 50, "job": T + 3})
    assert [run.slot - T for run in db.all("runs")] == [3, 4]


def test_what_was_found_out_about_a_job_goes_with_the_job(db):
    numbers = dict.fromkeys(["at", "cases", "agreed", "lower_bound", "target"], 1)
    texts = dict.fromkeys(["model", "basis", "question", "verdict", "fields", "tokens"], "x")
    for name, removed_at in ("gone", T), ("lately", T + 200), ("here", None):
        db.write(insert, "jobs", [{"name": name, "removed_at": removed_at}])
        db.write(evidence.save, {"job": name} | numbers | texts)
    db.write(retention.prune, T + 100, "2027-01-01", {})
    assert [row.job for row in db.all("evidence")] == ["here", "lately"]
