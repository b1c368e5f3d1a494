"""Give a run with `ready_by` its timetable, and with that its discounts."""

from dataclasses import replace

from tiercron.core.errors import NotNow
from tiercron.core.outcomes import Trigger
from tiercron.failover.batches.discounts import RunDiscounts
from tiercron.failover.batches.times import Times
from tiercron.runs.job_run import JobRun, time_to_deliver
from tiercron.store import batches, items
from tiercron.store.batches import State
from tiercron.store.runtime import Runtime
from tiercron.store.tables import Run

_UNATTENDED = (Trigger.SCHEDULE, Trigger.AFTER, Trigger.WEBHOOK)
_NO_TIME = Times(0, 0, 0, 0)
_CALLS_TO_SHOW_A_LIMIT = 100
_LOOK_AGAIN, _LONGEST_WAIT = 30, 900


async def use_discounts(run: JobRun) -> None:
    """A run that may not wait any more still uses what its batches have answered."""
    row, job, runtime = run.row, run.job, run.runtime
    if not row or row.trial:
        return
    times, calls = _NO_TIME, len(run.items.lists[job.for_each]) if job.for_each else 1
    if job.ready_by and not row.manual and row.trigger in _UNATTENDED:
        ending = time_to_deliver(row.deadline - row.slot)
        promised_at = row.slot + job.ready_by.window(row.slot)
        ready_at = min(promised_at, row.deadline - ending)
        pace = None
        if calls > 1:
            fewest = min(calls // 4 + 1, _CALLS_TO_SHOW_A_LIMIT)
            pace = await runtime.store.read(batches.live_pace, job.name, row.id, fewest)
        times = replace(Times.of(row.slot, ready_at, calls, pace), promised_at=promised_at)
    may_batch = times is not _NO_TIME and not (job.is_agent or run.has_acted)
    run.caller.discounts = discounts = RunDiscounts(runtime, row, times, calls, may_batch=may_batch)
    await discounts.load()
    for stopped in await runtime.store.read(items.undelivered_before, row) if job.for_each else ():
        await _wait_for_results(runtime, row, stopped, times)
        discounts.inherit(stopped, await runtime.store.read(batches.answered_ids, stopped))


async def _wait_for_results(runtime: Runtime, row: Run, stopped: int, times: Times) -> None:
    """After a long stop, a run begins while the batch of the one before it is being collected."""
    now, theirs = runtime.clock(), await runtime.store.read(batches.of_run, stopped)
    if not any(b.state in (State.OUT, State.CANCELLING) and not b.awaited for b in theirs):
        return
    if now < min((row.started_at or now) + _LONGEST_WAIT, times.last_batch_at - _LOOK_AGAIN):
        why = f"it waits for what the batch of run {stopped} has answered"
        raise NotNow(why, now + _LOOK_AGAIN, waits_for="job")
