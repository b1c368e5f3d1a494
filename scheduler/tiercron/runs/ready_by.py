"""Give a run with `ready_by` its timetable, and with that its discounts."""

from dataclasses import replace

from tiercron.core.outcomes import Trigger
from tiercron.failover.batches.discounts import RunDiscounts
from tiercron.failover.batches.times import Times
from tiercron.runs.job_run import JobRun, time_to_deliver
from tiercron.store import batches

_UNATTENDED = (Trigger.SCHEDULE, Trigger.AFTER, Trigger.WEBHOOK)
_NO_TIME = Times(0, 0, 0, 0)
_CALLS_TO_SHOW_A_LIMIT = 100


async def use_discounts(run: JobRun) -> None:
    """A run that may not wait any more still uses what its batches have answered."""
    row, job, runtime = run.row, run.job, run.runtime
    if not row or row.trial or row.trigger not in _UNATTENDED:
        return
    times, calls = _NO_TIME, len(run.items.lists[job.for_each]) if job.for_each else 1
    if job.ready_by and not row.manual:
        ending = time_to_deliver(row.deadline - row.slot)
        promised_at = row.slot + job.ready_by.window(row.slot)
        ready_at = min(promised_at, row.deadline - ending)
        pace = None
        if calls > 1:
            fewest = min(calls // 4 + 1, _CALLS_TO_SHOW_A_LIMIT)
            pace = await runtime.store.read(batches.live_pace, job.name, row.id, fewest)
        times = replace(Times.of(row.slot, ready_at, calls, pace), promised_at=promised_at)
    may_batch = times is not _NO_TIME and not (job.is_agent or run.has_acted)
    run.caller.discounts = RunDiscounts(runtime, row, times, calls, may_batch=may_batch)
    await run.caller.discounts.load()
