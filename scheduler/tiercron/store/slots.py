"""Record that slots are due: exactly one row accounts for each."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from tiercron.config.job import CommandInput, Job
from tiercron.config.schedule import Schedule, Slots, parse_schedule
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import TURNS, Status, Trigger
from tiercron.store import pauses
from tiercron.store.connection import Connection
from tiercron.store.runs import (
    HAD_ACTED,
    HAS_OUTPUT,
    OPEN,
    REAL,
    UNOWNED,
    close_runs,
    first_run,
    new_run,
    skip_runs,
)
from tiercron.store.sql import bump, insert, update, upsert
from tiercron.store.tables import JobState, Run

OVERLAP = "the previous run was not finished"
PAUSED = "the job is paused"
REMOVED = "the job was removed"
SUPERSEDED = "superseded by the next slot while waiting"
_GRACE = 30  # A checkout or a sync takes a file away for a moment.
LONGEST_ABSENCE = 6 * 3600
# Such an agent would begin anew, and could repeat an action.
_FORGOT_ITS_TURNS = f"""(NOT has_steps AND EXISTS (
    SELECT 1 FROM attempts WHERE attempts.run_id = runs.id AND attempts.step LIKE '%{TURNS}%'
))"""


@frozen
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


def from_schedule_id(stored: str, zone: ZoneInfo) -> tuple[Schedule, ZoneInfo]:
    """`zone` stands in for one that has no name, as a machine's own may not."""
    schedule, _, name = stored.rpartition(" ")
    with suppress(ValueError, ZoneInfoNotFoundError):
        zone = ZoneInfo(name)
    return parse_schedule(schedule), zone


def sync_jobs(
    conn: Connection, schedules: Mapping[str, str], gone: Callable[[str], bool], now: float
) -> dict[str, float]:
    """Store each job's schedule ("" for none), and return how far its slots are accounted for.

    A new schedule has no past. A job that is neither given nor `gone` has a broken file, and
    keeps its place until that is mended. So does one whose file is gone for only some hours.
    """
    known = {state.name: state for state in conn.rows(JobState, "SELECT * FROM jobs")}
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
    upsert(conn, "jobs", changes, key="name")
    if back := [name for name in schedules if name in known and known[name].removed_at]:
        query = f"""
            UPDATE runs SET status = 'queued', reason = NULL, finished_at = NULL, wake_at = :now
            WHERE job IN :back AND reason IN :removed AND deadline > :now
                AND NOT {_FORGOT_ITS_TURNS}
        """
        conn.execute(query, back=back, removed=[REMOVED, REMOVED + HAD_ACTED], now=now)
    left = [name for name, state in known.items() if not state.removed_at and gone(name)]
    upsert(conn, "jobs", [{"name": name, "removed_at": now} for name in left], key="name")
    return accounted


def end_removed(conn: Connection, now: float) -> bool:
    """End the runs of jobs whose file has stayed away. False while one may still come back."""
    last = conn.value("SELECT max(removed_at) FROM jobs")
    if last is not None:
        away = f"{UNOWNED} AND job IN (SELECT name FROM jobs WHERE removed_at <= :before)"
        skip_runs(conn, away, REMOVED, now, before=now - _GRACE)
    return last is None or not 0 <= now - last < _GRACE


def just_removed(conn: Connection, since: float) -> int:
    return conn.value("SELECT count(*) FROM jobs WHERE removed_at >= :since", since=since) or 0


def rewind(conn: Connection, now: float) -> None:
    """The clock has been put back by hours: let nothing wait for its old time to come again."""
    early = f"{UNOWNED} AND {_SCHEDULED} AND slot > :now"
    skip_runs(conn, early, "the clock was put back", now)
    # A triggered run's event will not come again.
    triggered = f"{UNOWNED} AND NOT {_SCHEDULED} AND wake_at > :now"
    conn.execute(f"UPDATE runs SET wake_at = :now WHERE {triggered}", now=now)
    conn.execute("DELETE FROM cooldowns WHERE since > :now", now=now)
    bump(conn, "pools")
    pauses.rewind(conn, now)
    times = (("incidents", at) for at in ("opened_at", "settled_at", "told_at", "healed_at"))
    for table, column in ("jobs", "accounted"), ("outbox", "next_at"), *times:
        conn.execute(f"UPDATE {table} SET {column} = :now WHERE {column} > :now", now=now)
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
    held = f"{UNOWNED} AND NOT (trigger = 'manual' AND waits_for IS NOT NULL)"
    with_runs = conn.column(f"SELECT DISTINCT job FROM runs WHERE {held}")
    if names := [name for name in with_runs if name in paused]:
        skip_runs(conn, f"job IN :names AND {held}", PAUSED, now, names=names)


def follow_edits(conn: Connection, known: Mapping[str, Job], now: float) -> None:
    """Bring the runs that nobody has into line with their jobs' `runs_on`."""
    for run in conn.rows(Run, f"SELECT id, job, label, wake_at FROM runs WHERE {UNOWNED}"):
        if run.job in known and run.label != (label := known[run.job].runs_on or ""):
            update(conn, "runs", run.id, {"label": label, "wake_at": run.wake_at or now})


_SCHEDULED = "runs.trigger = 'schedule'"
WITH_SLOT = "(runs.trigger = 'manual' AND runs.slot != runs.started_at)"
"""Started with `--slot`. A plain `run` has the moment of its start as its slot."""
OF_A_SLOT = f"({_SCHEDULED} OR runs.trigger = 'backfill' OR {WITH_SLOT})"
OK_OR_OPEN = f"({REAL} AND ({OPEN} OR {HAS_OUTPUT}))"
_UNFINISHED = f"""
    SELECT id, job, status, waiting_since, {_SCHEDULED}
        AND NOT EXISTS (SELECT 1 FROM batches WHERE batches.run_id = runs.id)
        AND NOT EXISTS (
            SELECT 1 FROM steps
            WHERE steps.run_id = runs.id AND steps.kind != 'input' AND steps.status = 'ok'
        ) AS cheap
    FROM runs WHERE {OPEN} AND NOT manual AND job IN :names AND deadline > :now
"""


def _gives_way(job: Job, run: Any) -> bool:
    """Whether the next slot can take a waiting run's place, with nothing read or paid for lost."""
    commands = any(isinstance(spec, CommandInput) for spec in job.inputs.values())
    return run.status == Status.WAITING and run.cheap and job.overlap == "skip" and not commands


def record(conn: Connection, dues: Sequence[Due], now: float) -> Recorded:
    """Record the dues that follow on from what is accounted for; another host may be ahead."""
    names = [due.job.name for due in dues]
    found = conn.rows(
        JobState, "SELECT name, accounted FROM jobs WHERE name IN :names", names=names
    )
    states = {state.name: state for state in found}
    unfinished: dict[str, list[Run]] = defaultdict(list)
    for run in conn.rows(Run, _UNFINISHED, names=names, now=now):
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

    if superseded:
        why = f"{SUPERSEDED}: "
        close_runs(conn, "id IN :ids", Status.SKIPPED, why, now, detail="reason", ids=superseded)
    insert(conn, "runs", new)
    accounted = [{"name": name, "accounted": at} for name, at in result.accounted.items()]
    upsert(conn, "jobs", accounted, key="name")
    return result


def _taken(conn: Connection, coming: set[tuple[str, float]], now: float) -> set[tuple[str, float]]:
    """Those of these slots that have a row, from a command or before the clock was put back."""
    earliest = min((slot for _, slot in coming), default=now)
    query = f"""
        SELECT id, job, slot, status, finished_at FROM runs
        WHERE slot >= :earliest AND ({_SCHEDULED} OR ({OF_A_SLOT} AND {OK_OR_OPEN}))
    """
    taken = set()
    for run in conn.rows(Run, query, earliest=earliest):
        if (run.job, run.slot) not in coming:
            continue
        if run.status == Status.MISSED and (run.finished_at or 0) > now:
            # It was missed only by a wrong clock.
            conn.execute("DELETE FROM runs WHERE id = :id", id=run.id)
        else:
            taken.add((run.job, run.slot))
    return taken


def _covered(conn: Connection, due: Due) -> float | None:
    """How far rows already reach into a gap. They do if the clock was wrongly early for a time."""
    query = f"""
        SELECT max(last_slot) FROM runs
        WHERE job = :job AND {_SCHEDULED}
            AND slot > :after AND slot <= :until AND last_slot <= :until
    """
    return conn.value(query, job=due.job.name, after=due.after, until=due.until)


def _count(conn: Connection, job: Job, slots: Slots, status: Status, why: str, now: float) -> float:
    """Account for slots that will not run, in the job's latest row if that says the same.

    Returns the row's first slot.
    """
    first = slots.first
    assert first is not None
    last = f"job = :job AND slot <= :first AND {REAL} ORDER BY slot DESC"
    latest = first_run(conn, last, job=job.name, first=first)
    values = {"slots": slots.count, "last_slot": slots.newest[-1], "finished_at": now}
    if latest and (latest.status, latest.reason, latest.trigger) == (status, why, Trigger.SCHEDULE):
        values["slots"] += latest.slots
        update(conn, "runs", latest.id, values)
        return latest.slot
    insert(conn, "runs", [new_run(job, first, key=None, status=status, reason=why, **values)])
    return first
