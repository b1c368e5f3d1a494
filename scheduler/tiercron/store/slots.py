"""Record that slots are due: exactly one row accounts for each."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, delete, exists, func, insert, select, update

from tiercron.config.job import CommandInput, Job
from tiercron.config.schedule import Schedule, Slots
from tiercron.core.outcomes import TURNS, WITH_OUTPUT, Status, StepKind, StepStatus, Trigger
from tiercron.store import pauses
from tiercron.store.runs import OPEN, REAL, SUMMARY, UNOWNED, close_runs, new_run
from tiercron.store.sql import bump, chunks, first_row, rows, upsert
from tiercron.store.tables import (
    JobState,
    Run,
    attempts,
    batches,
    cooldowns,
    incidents,
    jobs,
    outbox,
    runs,
    steps,
)

OVERLAP = "the previous run was not finished"
PAUSED = "the job is paused"
REMOVED = "the job was removed"
SUPERSEDED = "superseded by the next slot while waiting"
_GRACE = 30  # A checkout or a sync takes a file away for a moment.
LONGEST_ABSENCE = 6 * 3600
# Such an agent would begin anew, and could repeat an action.
_FORGOT_ITS_TURNS = ~runs.c.has_steps & exists().where(
    attempts.c.run_id == runs.c.id, attempts.c.step.contains(TURNS)
)


@dataclass(frozen=True, slots=True)
class Due:
    """A job's slots later than `after`, up to and including `until`."""

    job: Job
    after: float
    until: float
    missed: Slots | None
    why_missed: str
    starts: Sequence[tuple[float, float]]
    """Each slot to run, and when to start it."""
    zone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))

    def before(self, instant: float) -> Slots | None:
        """Its slots before this instant, if it has some on each side."""
        if not (self.job.schedule and self.after < instant <= self.until):
            return None
        early = self.job.schedule.between(self.after, instant - pauses.INSTANT, self.zone, 1)
        return early if early.count else None


@dataclass(slots=True)
class Recorded:
    accounted: dict[str, float] = field(default_factory=dict)
    missed: list[Due] = field(default_factory=list)
    overlapping: dict[str, float] = field(default_factory=dict)
    """The first of the slots in a row that each job has now skipped."""


def schedule_id(schedule: Schedule, zone: tzinfo) -> str:
    return f"{schedule} {zone}"


def sync_jobs(
    conn: Connection, schedules: Mapping[str, str], gone: Callable[[str], bool], now: float
) -> dict[str, float]:
    """Store each job's schedule ("" for none), and return how far its slots are accounted for.

    A new schedule has no past. A job that is neither given nor `gone` has a broken file, and
    keeps its place until that is mended. So does one whose file is gone for only some hours.
    """
    known = {state.name: state for state in rows(JobState, conn.execute(select(jobs)))}
    accounted, changes = {}, []
    for name, schedule in schedules.items():
        state, accounted[name] = known.get(name), now
        if state and state.schedule == schedule and state.accounted is not None:
            if now - (state.removed_at or now) < LONGEST_ABSENCE:
                accounted[name] = state.accounted
            if not state.removed_at:
                continue
        changes.append(
            {"name": name, "schedule": schedule, "accounted": accounted[name], "removed_at": None}
        )
    upsert(conn, jobs, changes)
    back = [name for name in schedules if name in known and known[name].removed_at]
    for names in chunks(back):
        its = runs.c.job.in_(names), runs.c.reason == REMOVED, runs.c.deadline > now
        again = {"status": Status.QUEUED, "reason": None, "finished_at": None, "wake_at": now}
        conn.execute(update(runs).where(*its, ~_FORGOT_ITS_TURNS).values(again))
    left = [name for name, state in known.items() if not state.removed_at and gone(name)]
    upsert(conn, jobs, [{"name": name, "removed_at": now} for name in left])
    return accounted


def end_removed(conn: Connection, now: float) -> bool:
    """End the runs of jobs whose file has stayed away. False while one may still come back."""
    last = conn.scalar(select(func.max(jobs.c.removed_at)))
    if last is not None:
        away = select(jobs.c.name).where(jobs.c.removed_at <= now - _GRACE)
        close_runs(conn, UNOWNED & runs.c.job.in_(away), Status.SKIPPED, REMOVED, now)
    return last is None or not 0 <= now - last < _GRACE


def just_removed(conn: Connection, since: float) -> int:
    return conn.scalar(select(func.count()).where(jobs.c.removed_at >= since)) or 0


def rewind(conn: Connection, now: float) -> None:
    """The clock has been put back by hours: let nothing wait for its old time to come again."""
    early = UNOWNED & _SCHEDULED & (runs.c.slot > now)
    close_runs(conn, early, Status.SKIPPED, "the clock was put back", now)
    # A triggered run's event will not come again.
    conn.execute(update(runs).where(UNOWNED, ~_SCHEDULED, runs.c.wake_at > now).values(wake_at=now))
    conn.execute(delete(cooldowns).where(cooldowns.c.since > now))
    bump(conn, "pools")
    pauses.rewind(conn, now)
    times = (
        incidents.c.opened_at,
        incidents.c.settled_at,
        incidents.c.told_at,
        incidents.c.healed_at,
    )
    for column in jobs.c.accounted, outbox.c.next_at, *times:
        conn.execute(update(column.table).where(column > now).values({column: now}))
    bump(conn, "incidents")


def set_paused(
    conn: Connection, name: str | None, paused: bool, now: float, until: float | None = None
) -> None:
    """Without a name it is for the whole home."""
    skip_paused(conn, now)  # What came in during a pause does not outlast it.
    if paused:
        pauses.pause(conn, name, until)
        skip_paused(conn, now)
    else:
        pauses.resume(conn, name, now)


def skip_paused(conn: Connection, now: float) -> None:
    paused = pauses.read(conn, now)
    if not any(map(paused.holds, (paused.home, *paused.own.values()))):
        return
    # A paused job can be run by hand, and such a run must be able to ask a person.
    held = UNOWNED & ~((runs.c.trigger == Trigger.MANUAL) & runs.c.waits_for.is_not(None))
    with_runs = conn.scalars(select(runs.c.job).where(held).distinct())
    for names in chunks([name for name in with_runs if name in paused]):
        close_runs(conn, runs.c.job.in_(names) & held, Status.SKIPPED, PAUSED, now)


def follow_edits(conn: Connection, known: Mapping[str, Job], now: float) -> None:
    """Bring the runs that nobody has into line with their jobs' `runs_on`."""
    query = select(runs.c.id, runs.c.job, runs.c.label, runs.c.wake_at)
    for run in rows(Run, conn.execute(query.where(UNOWNED))):
        if run.job in known and run.label != (label := known[run.job].runs_on or ""):
            values = {"label": label, "wake_at": run.wake_at or now}
            conn.execute(update(runs).where(runs.c.id == run.id).values(values))


_SCHEDULED = runs.c.trigger == Trigger.SCHEDULE
WITH_SLOT = (runs.c.trigger == Trigger.MANUAL) & (runs.c.slot != runs.c.started_at)
"""Started with `--slot`. A plain `run` has the moment of its start as its slot."""
OF_A_SLOT = _SCHEDULED | (runs.c.trigger == Trigger.BACKFILL) | WITH_SLOT
OK_OR_OPEN = REAL & (OPEN | runs.c.status.in_(WITH_OUTPUT))
_PAID = exists().where(
    steps.c.run_id == runs.c.id, steps.c.kind != StepKind.INPUT, steps.c.status == StepStatus.OK
) | exists().where(batches.c.run_id == runs.c.id)
_UNFINISHED = select(
    runs.c.id, runs.c.job, runs.c.status, runs.c.waiting_since, (_SCHEDULED & ~_PAID).label("cheap")
).where(OPEN, ~runs.c.manual)


def _gives_way(job: Job, run: Any) -> bool:
    """Whether the next slot can take a waiting run's place, with nothing read or paid for lost."""
    commands = any(isinstance(spec, CommandInput) for spec in job.inputs.values())
    return run.status == Status.WAITING and run.cheap and job.overlap == "skip" and not commands


def record(conn: Connection, dues: Sequence[Due], now: float) -> Recorded:
    """Record the dues that follow on from what is accounted for; another host may be ahead."""
    states: dict[str, JobState] = {}
    unfinished: dict[str, list[Run]] = defaultdict(list)
    for names in chunks([due.job.name for due in dues]):
        found = conn.execute(select(jobs).where(jobs.c.name.in_(names)))
        states |= {state.name: state for state in rows(JobState, found)}
        query = _UNFINISHED.where(runs.c.job.in_(names), runs.c.deadline > now)
        for run in rows(Run, conn.execute(query)):
            unfinished[run.job].append(run)
    taken = _taken(conn, {(due.job.name, slot) for due in dues for slot, _ in due.starts}, now)

    held = pauses.read(conn, now)
    result, new, superseded = Recorded(), list[dict[str, Any]](), list[int]()
    for due in dues:
        job, state = due.job, states.get(due.job.name)
        if state and state.accounted is not None and state.accounted != due.after:
            result.accounted[job.name] = state.accounted
            continue
        if due.missed and (covered := _covered(conn, due)):
            result.accounted[job.name] = covered
            continue
        pause_end = held.end(job.name)
        if early := due.before(pause_end):  # The caller comes again with the rest.
            _count(conn, job, early, Status.SKIPPED, PAUSED, now)
            result.accounted[job.name] = early.newest[-1]
            continue
        result.accounted[job.name] = due.until
        starts = [start for start in due.starts if (job.name, start[0]) not in taken]
        paused = due.until < pause_end
        if due.missed:
            ending = (Status.SKIPPED, PAUSED) if paused else (Status.MISSED, due.why_missed)
            _count(conn, job, due.missed, *ending, now)
            result.missed += [] if paused else [due]
        if not starts:
            continue
        waiting = [run for run in unfinished[job.name] if _gives_way(job, run)]
        superseded += [run.id for run in waiting]
        slots = Slots(len(starts), starts[0][0], (starts[-1][0],))
        if paused:
            _count(conn, job, slots, Status.SKIPPED, PAUSED, now)
        elif job.overlap == "skip" and len(unfinished[job.name]) > len(waiting):
            first = _count(conn, job, slots, Status.SKIPPED, OVERLAP, now)
            if not any(run.waiting_since for run in unfinished[job.name]):
                result.overlapping[job.name] = first  # A long wait has an alert of its own.
        else:
            serial = job.overlap != "allow" or len(starts) > 1
            # The wait goes on in the new run, or a frequent job could wait for ever unnoticed.
            since = min((run.waiting_since or now for run in waiting), default=None)
            new += [
                new_run(job, slot, wake_at=at, serial=serial, waiting_since=since)
                for slot, at in starts
            ]

    for ids in chunks(superseded):
        why = f"{SUPERSEDED}: " + runs.c.reason
        close_runs(conn, runs.c.id.in_(ids), Status.SKIPPED, why, now)
    if new:
        conn.execute(insert(runs), new)
    upsert(conn, jobs, [{"name": name, "accounted": at} for name, at in result.accounted.items()])
    return result


def _taken(conn: Connection, coming: set[tuple[str, float]], now: float) -> set[tuple[str, float]]:
    """Those of these slots that have a row, from a command or before the clock was put back."""
    earliest = min((slot for _, slot in coming), default=now)
    query = select(runs.c.id, runs.c.job, runs.c.slot, runs.c.status, runs.c.finished_at)
    taken = set()
    query = query.where(runs.c.slot >= earliest, _SCHEDULED | (OF_A_SLOT & OK_OR_OPEN))
    for run in rows(Run, conn.execute(query)):
        if (run.job, run.slot) not in coming:
            continue
        if run.status == Status.MISSED and (run.finished_at or 0) > now:
            conn.execute(delete(runs).where(runs.c.id == run.id))  # Missed only by a wrong clock.
        else:
            taken.add((run.job, run.slot))
    return taken


def _covered(conn: Connection, due: Due) -> float | None:
    """How far rows already reach into a gap. They do if the clock was wrongly early for a time."""
    inside = runs.c.slot > due.after, runs.c.slot <= due.until, runs.c.last_slot <= due.until
    query = select(func.max(runs.c.last_slot)).where(runs.c.job == due.job.name, *inside)
    reach: float | None = conn.scalar(query.where(_SCHEDULED))
    return reach


def _count(conn: Connection, job: Job, slots: Slots, status: Status, why: str, now: float) -> float:
    """Account for slots that will not run, in the job's latest row if that says the same.

    Returns the row's first slot.
    """
    first = slots.first
    assert first is not None
    query = select(*SUMMARY).where(runs.c.job == job.name, runs.c.slot <= first, REAL)
    latest = first_row(Run, conn.execute(query.order_by(runs.c.slot.desc()).limit(1)))
    values = {"slots": slots.count, "last_slot": slots.newest[-1], "finished_at": now}
    if latest and (latest.status, latest.reason, latest.trigger) == (status, why, Trigger.SCHEDULE):
        values["slots"] += latest.slots
        conn.execute(update(runs).where(runs.c.id == latest.id).values(values))
        return latest.slot
    conn.execute(insert(runs), new_run(job, first, key=None, status=status, reason=why, **values))
    return first
