"""Move runs through their life: release, claim, wait, finish, expire, recover."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tiercron.config.job import Job
from tiercron.core.errors import UsageError
from tiercron.core.frozen import field_names, frozen
from tiercron.core.outcomes import ACTION, ITEM_STEPS, WITH_OUTPUT, Status, Trigger
from tiercron.store import batches
from tiercron.store.connection import Connection
from tiercron.store.sql import assignments, bump, insert_new, literal, upsert
from tiercron.store.tables import Run

OPEN = "runs.finished_at IS NULL"
UNOWNED = f"({OPEN} AND runs.owner IS NULL)"
RELEASED = f"({UNOWNED} AND runs.wake_at IS NULL)"
REAL = "NOT runs.trial"
HAS_OUTPUT = f"runs.status IN ({literal(*WITH_OUTPUT)})"
# SQLite uses a partial index only for a query that repeats its condition word for word.
NOTABLE = "(runs.finished_at IS NOT NULL AND (runs.status != 'ok' OR runs.degraded))"
"""Ended, and not plainly ok. The index `runs_notable` serves a query that also names a status."""
SUMMARY = Run.columns_but("output")
NEWEST_FIRST = "ORDER BY runs.slot DESC, runs.id DESC"

SOME_ITEMS = "some of its items are sensitive"

_MOST_INTERRUPTIONS = 10
_INTERRUPTED, _DURING = "interrupted: its process stopped ", "during its step"
"""With no item or turn done between. A run that takes the daemon down is not paid for all night."""
_LET_GO = "owner = NULL, claim = NULL"


@frozen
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
    insert_new(conn, "runs", new)  # A partial run that is retried has had its followers.


def find(conn: Connection, job: str, trigger: Trigger, key: str) -> Run | None:
    its = "job = :job AND trigger = :trigger AND key = :key"
    return first_run(conn, its, job=job, trigger=trigger, key=key)


def get(conn: Connection, run_id: int) -> Run:
    if not (run := conn.row(Run, "SELECT * FROM runs WHERE id = :id", id=run_id)):
        raise UsageError(f"there is no run {run_id}; `tiercron runs` lists them")
    return run


def summaries(conn: Connection, where: str, /, **values: object) -> list[Run]:
    """Runs without their outputs, which may be large. `where` may end in an order and a limit."""
    return conn.rows(Run, f"SELECT {SUMMARY} FROM runs WHERE {where}", **values)


def first_run(conn: Connection, where: str, /, **values: object) -> Run | None:
    return next(iter(summaries(conn, f"{where} LIMIT 1", **values)), None)


# A triggered run is never dropped for overlap, so its time begins when its turn comes.
_IN_LINE = "(trigger IN ('after', 'webhook') AND started_at IS NULL AND wake_at IS NOT NULL)"


def release(conn: Connection, now: float) -> list[Run]:
    """Let go the held runs whose time has come."""
    query = f"""
        UPDATE runs
        SET wake_at = NULL,
            deadline = deadline + CASE WHEN {_IN_LINE} THEN :now - wake_at ELSE 0 END
        WHERE {UNOWNED} AND wake_at <= :now AND NOT (serial AND EXISTS (
            SELECT 1 FROM runs AS earlier
            WHERE earlier.job = runs.job AND earlier.id < runs.id
                AND earlier.finished_at IS NULL AND NOT earlier.manual
        ))
        RETURNING id, label
    """
    return conn.rows(Run, query, now=now)


def next_wake(conn: Connection, now: float) -> tuple[bool, float | None]:
    """Whether a run is held behind another, and when the next is held until."""
    held = f"SELECT min(wake_at) FROM runs WHERE {UNOWNED}"
    first = conn.value(held)
    if first is None or first > now:
        return False, first
    return True, conn.value(f"{held} AND wake_at > :now", now=now)


def wake_waiting(conn: Connection, now: float) -> None:
    waiting = f"{UNOWNED} AND wake_at > :now AND status = 'waiting' AND waits_for IS NULL"
    conn.execute(f"UPDATE runs SET wake_at = :now WHERE {waiting}", now=now)


class Wanted(NamedTuple):
    """The released runs that a daemon would start."""

    labels: Collection[str]
    limit: int
    among: Sequence[int] | None = None


def oldest_released(conn: Connection, wanted: Wanted) -> list[int]:
    among = "" if wanted.among is None else "AND id IN :ids"
    query = f"SELECT id FROM runs WHERE {RELEASED} AND label IN :labels {among} ORDER BY slot"
    labels = "", *wanted.labels
    return conn.column(f"{query} LIMIT :most", labels=labels, ids=wanted.among, most=wanted.limit)


def claim(conn: Connection, ids: Sequence[int], owner: str, token: str, now: float) -> list[Run]:
    """Claim those of these runs that are released. Safe to repeat with the same token."""
    # Written as RELEASED, it would make the planner walk all released runs for each claim.
    query = """
        UPDATE runs
        SET status = 'running', owner = :owner, claim = :token,
            started_at = coalesce(started_at, :now)
        WHERE id IN :ids AND coalesce(finished_at, wake_at) IS NULL AND owner IS NULL
            AND deadline > :now
    """
    conn.execute(query, ids=ids, owner=owner, token=token, now=now)
    mine = f"SELECT * FROM runs WHERE {OPEN} AND owner = :owner AND claim = :token"
    return conn.rows(Run, f"{mine} ORDER BY slot, id", owner=owner, token=token)


def claims_of(conn: Connection, owner: str) -> set[tuple[int, str | None]]:
    mine = f"SELECT id, claim FROM runs WHERE {OPEN} AND owner = :owner"
    return set(conn.tuples(mine, owner=owner))


@frozen
class Stopped:
    result: RunResult
    """As it was stored."""
    outdated: bool
    """The job has an ok run of a later slot."""


def marks_all(run: Run | RunResult) -> bool:
    """Whether all of the run is sensitive, and not just some of its items."""
    return run.sensitive_reason not in (None, SOME_ITEMS)


_RESULT = field_names(RunResult)
_STOPPED = *_RESULT, "finished_at", "waiting_since", "manual"
_STOP = f"UPDATE runs SET {assignments(_STOPPED)}, {_LET_GO} WHERE id = :run"


def stop(conn: Connection, results: Sequence[tuple[Run, RunResult, float]]) -> list[Stopped | None]:
    """Write each result whose run is still under the same claim; None stands for the others."""
    query = """
        SELECT runs.id, runs.claim, runs.sensitive_reason, (
            SELECT newest.slot FROM jobs JOIN runs AS newest ON newest.id = jobs.last_ok
            WHERE jobs.name = runs.job
        )
        FROM runs WHERE runs.id IN :ids
    """
    held = {row[:2]: row[2:] for row in conn.execute(query, ids=[each[0].id for each in results])}
    stopped: list[Stopped | None] = []
    changes, newest_ok = [], dict[str, Run]()
    for run, result, now in results:
        if (run.id, run.claim) not in held:
            stopped.append(None)
            continue
        sensitive_reason, newest = held[run.id, run.claim]
        if sensitive_reason != run.sensitive_reason and not marks_all(result):
            # The job became sensitive while it ran.
            result = replace(result, sensitive_reason=sensitive_reason)
        waits = result.status == Status.WAITING
        # A planned wait is no part of a wait for something that is down.
        anew = waits and (not run.waiting_since or run.waits_for != result.waits_for)
        since = now if anew else run.waiting_since
        times = {
            "finished_at": None if waits else now,
            "waiting_since": since,
            "manual": run.manual and not waits,  # No command has it any more.
        }
        values = {name: getattr(result, name) for name in _RESULT}
        changes.append({"run": run.id, **values, **times})
        newest = newest_ok[run.job].slot if run.job in newest_ok else newest
        if newest is not None and newest > now:
            # A slot in the future comes from `--slot` or a wrong clock, and outdates nothing.
            past = f"job = :job AND slot <= :now AND {HAS_OUTPUT} AND {REAL}"
            newest = conn.value(f"SELECT max(slot) FROM runs WHERE {past}", job=run.job, now=now)
        outdated = newest is not None and run.slot < newest
        stopped.append(Stopped(result, outdated))
        if result.status in WITH_OUTPUT and not outdated and not run.trial:
            newest_ok[run.job] = run
    conn.execute_many(_STOP, changes)
    last_ok = [{"name": job, "last_ok": run.id} for job, run in newest_ok.items()]
    upsert(conn, "jobs", last_ok, key="name")
    return stopped


def add_job_versions(conn: Connection, sources: Mapping[str, str]) -> None:
    insert_new(conn, "job_versions", [{"hash": h, "source": text} for h, text in sources.items()])


def job_source(conn: Connection, run: Run) -> str | None:
    """The job's file as it was for this run."""
    return conn.value("SELECT source FROM job_versions WHERE hash = :hash", hash=run.job_version)


HAD_ACTED = "; it had already acted, and `tiercron retry` finishes it"
_IF_IT_ACTED = f"""CASE WHEN EXISTS (
    SELECT 1 FROM steps
    WHERE steps.run_id = runs.id AND steps.digest = '{ACTION}' AND steps.status != 'waiting'
) THEN '{HAD_ACTED}' ELSE '' END"""


def skip_runs(conn: Connection, where: str, reason: str, now: float, **values: object) -> None:
    """A skipped run would look as if it had changed nothing, so one that has acted says so."""
    close_runs(conn, where, Status.SKIPPED, reason, now, detail=_IF_IT_ACTED, **values)


def close_runs(
    conn: Connection,
    where: str,
    status: Status,
    reason: str,
    now: float,
    *,
    detail: str = "''",
    **values: object,
) -> list[Run]:
    """End unfinished runs from outside. `detail` is the SQL for the rest of each one's reason."""
    query = f"""
        UPDATE runs
        SET status = :status, reason = :why || {detail}, finished_at = :now,
            wake_at = NULL, {_LET_GO}
        WHERE {OPEN} AND {where}
        RETURNING {SUMMARY}
    """
    closed = conn.rows(Run, query, status=status, why=reason, now=now, **values)
    batches.abandon(conn, [run.id for run in closed if run.started_at is not None])
    return closed


def cancel(conn: Connection, run_id: int, now: float) -> None:
    if not close_runs(conn, "id = :id", Status.FAILED, "cancelled by hand", now, id=run_id):
        raise UsageError(f"run {run_id} has already ended: {get(conn, run_id).status}")
    bump(conn, "claims")


_BATCH_NOT_USED = (
    "the deadline passed before it could use its batch; while its inputs are kept, "
    "a retry uses what the batch has answered and pays only for the rest"
)


def expire(conn: Connection, now: float) -> list[Run]:
    """End the runs whose deadline passed while nobody was running them."""
    late = f"{UNOWNED} AND deadline <= :now AND NOT {_IN_LINE}"
    if not conn.has(f"runs WHERE {late}", now=now):
        return []
    unstarted, batched = f"{late} AND started_at IS NULL", f"{late} AND waits_for = 'batch'"
    last_reason = "coalesce(reason, '')"
    return [
        *close_runs(conn, unstarted, Status.MISSED, "still queued at its deadline", now),
        *close_runs(conn, batched, Status.FAILED, _BATCH_NOT_USED, now),
        *close_runs(conn, late, Status.FAILED, "the deadline passed: ", now, detail=last_reason),
    ]


def recover(conn: Connection, living: Collection[str], now: float) -> list[Run]:
    """Queue dead owners' runs again where that is safe; fail and return the others."""
    lost = f"{OPEN} AND owner IS NOT NULL AND owner NOT IN :living"
    if not conn.has(f"runs WHERE {lost}", living=living):
        return []
    bump(conn, "claims")
    acting = "steps WHERE steps.run_id = runs.id AND steps.status = 'started'"
    # An item's interrupted action fails only that item, when the run goes on.
    query = f"""
        UPDATE runs
        SET status = 'queued', reason = 'interrupted', wake_at = :now,
            interruptions = interruptions + 1, {_LET_GO}
        WHERE {lost} AND NOT manual
            AND NOT EXISTS (SELECT 1 FROM {acting} AND steps.key NOT LIKE '{ITEM_STEPS}%')
            AND interruptions + 1 - coalesce(interruptions_at_item, 0) < {_MOST_INTERRUPTIONS}
    """
    conn.execute(query, living=living, now=now)
    step = f"(SELECT min(steps.key) FROM {acting})"
    when = f"coalesce('{_DURING} `' || {step} || '`', 'before the run had ended')"
    return close_runs(conn, lost, Status.FAILED, _INTERRUPTED, now, detail=when, living=living)


def was_acting(run: Run) -> bool:
    """Whether `recover` has failed it in a command, a plugin or an agent's action."""
    return (run.reason or "").startswith(_INTERRUPTED + _DURING)


def end_of_wait(conn: Connection, job: str) -> str | None:
    """How the job's last run to start has ended; None while it has one that is not finished."""
    its = f"runs WHERE job = :job AND {REAL}"
    if conn.has(f"{its} AND {OPEN}", job=job):
        return None
    last = f"SELECT status FROM {its} AND started_at IS NOT NULL ORDER BY slot DESC LIMIT 1"
    return conn.value(last, job=job) or "no answer"


def stalled(conn: Connection, before: float) -> list[Run]:
    """The runs that have been waiting since `before`."""
    waiting = f"{UNOWNED} AND status = 'waiting' AND waits_for IS NULL"
    return summaries(conn, f"{waiting} AND waiting_since <= :before", before=before)


def unclaimed_labels(conn: Connection) -> list[Run]:
    return conn.rows(Run, f"SELECT DISTINCT job, label FROM runs WHERE {RELEASED} AND label != ''")
