"""Move runs through their life: release, claim, wait, finish, expire, recover."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Select,
    bindparam,
    case,
    exists,
    func,
    literal,
    literal_column,
    select,
    update,
)

from tiercron.config.job import Job
from tiercron.core.errors import UsageError
from tiercron.core.outcomes import ITEM_STEPS, WITH_OUTPUT, Status, StepStatus, Trigger
from tiercron.store import batches
from tiercron.store.sql import bump, chunks, first_row, insert_new, rows, upsert
from tiercron.store.tables import Run, job_versions, jobs, runs, steps

OPEN = runs.c.finished_at.is_(None)
UNOWNED = OPEN & runs.c.owner.is_(None)
RELEASED = UNOWNED & runs.c.wake_at.is_(None)
SUMMARY = [column for column in runs.c if column.name != "output"]
REAL = ~runs.c.trial
# SQLite uses a partial index only for a query that repeats its condition word for word.
NOTABLE = ~OPEN & literal_column("(runs.status != 'ok' OR runs.degraded)")
"""Ended, and not plainly ok. The index `runs_notable` serves a query that also names a status."""

SOME_ITEMS = "some of its items are sensitive"

_MOST_INTERRUPTIONS = 10
"""With no item or turn done between. A run that takes the daemon down is not paid for all night."""
_LET_GO = {"owner": None, "claim": None}


@dataclass(frozen=True, slots=True)
class RunResult:
    """How a claimed run stopped: for good, or to wait until `wake_at`."""

    status: Status
    reason: str | None = None
    tier: str | None = None
    model: str | None = None
    degraded: bool = False
    sensitive_reason: str | None = None
    digest: str | None = None
    title: str | None = None
    output: str | None = None
    wake_at: float | None = None
    causes: str | None = None
    has_steps: bool = False
    job_version: str | None = None
    items_ok: int | None = None
    items_failed: int | None = None
    items_blocked: int | None = None
    items_left: int | None = None
    waits_for: str | None = None


def has_status(status: Status, table: FromClause = runs) -> ColumnElement[bool]:
    """Written out, and not as a parameter, so that SQLite can use the index `runs_not_ok`."""
    return table.c.status == literal_column(f"'{status}'")


def new_run(job: Job, slot: float, **values: Any) -> dict[str, Any]:
    return {
        "job": job.name,
        "trigger": Trigger.SCHEDULE,
        "key": slot_key(slot),
        "trial": False,
        "slot": slot,
        "last_slot": slot,
        "slots": 1,
        "status": Status.QUEUED,
        "manual": False,
        "serial": False,
        "label": job.runs_on or "",
        "deadline": job.deadline_of(slot),
        "interruptions": 0,
        "degraded": False,
        "has_steps": False,
        "tier": job.tier,
    } | values


def slot_key(slot: float) -> str:
    return str(int(slot))


def triggered(
    job: Job, trigger: Trigger, key: str | None, slot: float, now: float
) -> dict[str, Any]:
    """A run for a daemon to take. It queues behind the job's others, and is never skipped."""
    deadline = now + (job.deadline_of(slot) - slot)
    values = {"serial": job.overlap != "allow", "wake_at": now, "deadline": deadline}
    return new_run(job, slot, trigger=trigger, key=key, **values)


def queue(conn: Connection, new: Sequence[dict[str, Any]]) -> None:
    if new:
        insert_new(conn, runs, new)  # A partial run that is retried has had its followers.


def find(conn: Connection, job: str, trigger: Trigger, key: str) -> Run | None:
    its = select(*SUMMARY).where(runs.c.job == job, runs.c.trigger == trigger, runs.c.key == key)
    return first_row(Run, conn.execute(its))


def get(conn: Connection, run_id: int) -> Run:
    found = rows(Run, conn.execute(select(runs).where(runs.c.id == run_id)))
    if not found:
        raise UsageError(f"there is no run {run_id}; `tiercron runs` lists them")
    return found[0]


_earlier = runs.alias()
_BEHIND_ANOTHER = runs.c.serial & exists().where(
    _earlier.c.job == runs.c.job,
    _earlier.c.finished_at.is_(None),
    _earlier.c.id < runs.c.id,
    ~_earlier.c.manual,
)
# A triggered run is never dropped for overlap, so its time begins when its turn comes.
_IN_LINE = (
    runs.c.trigger.in_([literal(Trigger.AFTER.value), literal(Trigger.WEBHOOK.value)])
    & runs.c.started_at.is_(None)
    & runs.c.wake_at.is_not(None)
)
_TIME_IN_LINE = case((_IN_LINE, bindparam("now") - runs.c.wake_at), else_=0)
_RELEASE = (
    update(runs)
    .where(UNOWNED, runs.c.wake_at <= bindparam("now"), ~_BEHIND_ANOTHER)
    .values(wake_at=None, deadline=runs.c.deadline + _TIME_IN_LINE)
    .returning(runs.c.id, runs.c.label)
)


def release(conn: Connection, now: float) -> list[Run]:
    """Let go the held runs whose time has come."""
    return rows(Run, conn.execute(_RELEASE, {"now": now}))


def next_wake(conn: Connection, now: float) -> tuple[bool, float | None]:
    """Whether a run is held behind another, and when the next is held until."""
    held = select(func.min(runs.c.wake_at)).where(UNOWNED)
    first: float | None = conn.scalar(held)
    if first is None or first > now:
        return False, first
    return True, conn.scalar(held.where(runs.c.wake_at > now))


def wake_waiting(conn: Connection, now: float) -> None:
    waiting = (UNOWNED, runs.c.wake_at > now, runs.c.status == Status.WAITING)
    conn.execute(update(runs).where(*waiting, runs.c.waits_for.is_(None)).values(wake_at=now))


def oldest_released(labels: Collection[str], limit: int) -> Select[int]:
    query = select(runs.c.id).where(RELEASED, runs.c.label.in_(["", *labels]))
    return query.order_by(runs.c.slot).limit(limit)


def claim(
    conn: Connection, ids: Select[int] | Sequence[int], owner: str, token: str, now: float
) -> list[Run]:
    """Claim those of these runs that are released. Safe to repeat with the same token."""
    started = func.coalesce(runs.c.started_at, now)
    conn.execute(
        update(runs)
        .where(runs.c.id.in_(ids), RELEASED, runs.c.deadline > now)
        .values(status=Status.RUNNING, owner=owner, claim=token, started_at=started)
    )
    mine = select(runs).where(OPEN, runs.c.owner == owner, runs.c.claim == token)
    return rows(Run, conn.execute(mine.order_by(runs.c.slot, runs.c.id)))


def claims_of(conn: Connection, owner: str) -> set[tuple[int, str | None]]:
    mine = select(runs.c.id, runs.c.claim).where(OPEN, runs.c.owner == owner)
    return {(run.id, run.claim) for run in conn.execute(mine)}


_newest = runs.alias()
_NEWEST_OK = select(_newest.c.slot).where(jobs.c.name == runs.c.job, _newest.c.id == jobs.c.last_ok)
_CLAIMS = select(
    runs.c.id, runs.c.claim, runs.c.sensitive_reason, _NEWEST_OK.scalar_subquery().label("newest")
).where(runs.c.id.in_(bindparam("ids", expanding=True)))
_STOP = update(runs).where(runs.c.id == bindparam("run"))


@dataclass(frozen=True, slots=True)
class Stopped:
    result: RunResult
    """As it was stored."""
    outdated: bool
    """The job has an ok run of a later slot."""


def marks_all(run: Run | RunResult) -> bool:
    """Whether all of the run is sensitive, and not just some of its items."""
    return run.sensitive_reason not in (None, SOME_ITEMS)


def stop(conn: Connection, results: Sequence[tuple[Run, RunResult, float]]) -> list[Stopped | None]:
    """Write each result whose run is still under the same claim; None stands for the others."""
    held: dict[tuple[int, str | None], Any] = {}
    for ids in chunks([run.id for run, _, _ in results]):
        held |= {(row.id, row.claim): row for row in conn.execute(_CLAIMS, {"ids": ids})}
    stopped: list[Stopped | None] = []
    changes, newest_ok = [], dict[str, Run]()
    for run, result, now in results:
        if (row := held.get((run.id, run.claim))) is None:
            stopped.append(None)
            continue
        if row.sensitive_reason != run.sensitive_reason and not marks_all(result):
            # The job became sensitive while it ran.
            result = replace(result, sensitive_reason=row.sensitive_reason)
        waits = result.status == Status.WAITING
        # A planned wait is no part of a wait for something that is down.
        anew = waits and (not run.waiting_since or run.waits_for != result.waits_for)
        since = now if anew else run.waiting_since
        times = {
            "finished_at": None if waits else now,
            "waiting_since": since,
            "manual": run.manual and not waits,  # No command has it any more.
        }
        values = {name: getattr(result, name) for name in RunResult.__slots__}
        changes.append({"run": run.id, **values, **times, **_LET_GO})
        newest = newest_ok[run.job].slot if run.job in newest_ok else row.newest
        if newest is not None and newest > now:
            # A slot in the future comes from `--slot` or a wrong clock, and outdates nothing.
            past = runs.c.job == run.job, runs.c.slot <= now, runs.c.status.in_(WITH_OUTPUT), REAL
            newest = conn.scalar(select(func.max(runs.c.slot)).where(*past))
        outdated = newest is not None and run.slot < newest
        stopped.append(Stopped(result, outdated))
        if result.status in WITH_OUTPUT and not outdated and not run.trial:
            newest_ok[run.job] = run
    if changes:
        conn.execute(_STOP, changes)
    upsert(conn, jobs, [{"name": job, "last_ok": run.id} for job, run in newest_ok.items()])
    return stopped


def add_job_versions(conn: Connection, sources: Mapping[str, str]) -> None:
    insert_new(conn, job_versions, [{"hash": h, "source": text} for h, text in sources.items()])


def job_source(conn: Connection, run: Run) -> str | None:
    """The job's file as it was for this run."""
    query = select(job_versions.c.source).where(job_versions.c.hash == run.job_version)
    source: str | None = conn.scalar(query)
    return source


def close_runs(
    conn: Connection,
    which: ColumnElement[bool],
    status: Status,
    reason: str | ColumnElement[str],
    now: float,
) -> list[Run]:
    """End unfinished runs from outside."""
    values = {"status": status, "reason": reason, "finished_at": now, "wake_at": None}
    closing = update(runs).where(OPEN, which).values(values | _LET_GO)
    closed = rows(Run, conn.execute(closing.returning(*SUMMARY)))
    batches.abandon(conn, [run.id for run in closed if run.started_at is not None])
    return closed


def cancel(conn: Connection, run_id: int, now: float) -> None:
    if not close_runs(conn, runs.c.id == run_id, Status.FAILED, "cancelled by hand", now):
        raise UsageError(f"run {run_id} has already ended: {get(conn, run_id).status}")
    bump(conn, "claims")


_BATCH_NOT_USED = (
    "the deadline passed before it could use its batch; while its inputs are kept, "
    "a retry uses what the batch has answered and pays only for the rest"
)


def expire(conn: Connection, now: float) -> list[Run]:
    """End the runs whose deadline passed while nobody was running them."""
    late = UNOWNED & (runs.c.deadline <= now) & ~_IN_LINE
    if not conn.scalar(select(exists().where(late))):
        return []
    unstarted = late & runs.c.started_at.is_(None)
    missed = close_runs(conn, unstarted, Status.MISSED, "still queued at its deadline", now)
    why = case(
        (runs.c.waits_for == "batch", _BATCH_NOT_USED),
        else_="the deadline passed: " + func.coalesce(runs.c.reason, ""),
    )
    return missed + close_runs(conn, late, Status.FAILED, why, now)


def recover(conn: Connection, living: Collection[str], now: float) -> list[Run]:
    """Queue dead owners' runs again where that is safe; fail and return the others."""
    lost = OPEN & runs.c.owner.is_not(None) & runs.c.owner.not_in(living)
    if not conn.scalar(select(exists().where(lost))):
        return []
    bump(conn, "claims")
    count = runs.c.interruptions + 1
    in_vain = count - func.coalesce(runs.c.interruptions_at_item, 0)
    acting = steps.c.run_id == runs.c.id, steps.c.status == StepStatus.STARTED
    # An item's interrupted action fails only that item, when the run goes on.
    its_own = exists().where(*acting, ~steps.c.key.startswith(ITEM_STEPS))
    conn.execute(
        update(runs)
        .where(lost, ~runs.c.manual, ~its_own, in_vain < _MOST_INTERRUPTIONS)
        .values(status=Status.QUEUED, reason="interrupted", wake_at=now, interruptions=count)
        .values(_LET_GO)
    )
    step = select(func.min(steps.c.key)).where(*acting).scalar_subquery()
    when = func.coalesce("during its step `" + step + "`", "before the run had ended")
    return close_runs(conn, lost, Status.FAILED, "interrupted: its process stopped " + when, now)


def end_of_wait(conn: Connection, job: str) -> str | None:
    """How the job's last run to start has ended; None while it has one that is not finished."""
    its = select(runs.c.status).where(runs.c.job == job, REAL)
    if conn.scalar(its.where(OPEN).limit(1)):
        return None
    started = its.where(runs.c.started_at.is_not(None)).order_by(runs.c.slot.desc())
    return conn.scalar(started.limit(1)) or "no answer"


def stalled(conn: Connection, before: float) -> list[Run]:
    """The runs that have been waiting since `before`."""
    query = select(*SUMMARY).where(UNOWNED, runs.c.waiting_since <= before)
    query = query.where(runs.c.status == Status.WAITING, runs.c.waits_for.is_(None))
    return rows(Run, conn.execute(query))


def unclaimed_labels(conn: Connection) -> list[Run]:
    query = select(runs.c.job, runs.c.label).where(RELEASED, runs.c.label != "").distinct()
    return rows(Run, conn.execute(query))
