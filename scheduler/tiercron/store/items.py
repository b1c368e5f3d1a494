"""What `only_new` inputs remember, and which optional sources keep failing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from shlex import quote
from typing import Any, NamedTuple

from tiercron.core.errors import UsageError
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import WITH_OUTPUT, ItemStatus
from tiercron.store.connection import Connection
from tiercron.store.sql import insert, upsert
from tiercron.store.tables import ItemState, Run

MOST_TRIES = 3
ACTED = "acted"
"""In the place of a recipe: no edit of the job brings the item back."""
_HELD = {"tries": MOST_TRIES, "recipe": ACTED}
SET_ASIDE = "set-aside"
STATUSES = (*(status.value for status in ItemStatus), SET_ASIDE)
_ITS = "job = :job AND input = :input"
_PAGE = 5000
_RUNS_TO_REUSE = 10


@frozen
class ItemFailure:
    key: str
    status: ItemStatus
    reason: str
    counts: bool = True
    """False if the fault seems to be the job's, so that the item is not set aside for it."""
    for_good: bool = False
    """It is set aside at once, since another try would hold up other items."""


@frozen
class ItemOutcomes:
    """What one run made of one input's items."""

    input: str
    done: Sequence[str] = field(repr=False)
    failed: Sequence[ItemFailure] = field(default=(), repr=False)
    tools_failed: Mapping[str, str] = field(default_factory=dict, repr=False)
    """By key, the cause, for those that an agent did although its tools failed."""


@dataclass(slots=True)
class Remembered:
    """Keys. A listing takes those that it meets out of `done` and `failed`."""

    done: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    set_aside: set[str] = field(default_factory=set)
    """Some of `failed`."""
    unlisted: set[str] = field(default_factory=set)


def remembered(conn: Connection, job: str, name: str, recipe: str) -> Remembered:
    known, last = Remembered(), ""
    query = f"""
        SELECT key, status, tries, recipe, unlisted_since FROM items
        WHERE {_ITS} AND key > :last ORDER BY key LIMIT {_PAGE}
    """
    while page := conn.tuples(query, job=job, input=name, last=last):
        for last, status, tries, its_recipe, unlisted_since in page:
            (known.done if status == ItemStatus.DONE else known.failed).add(last)
            if status != ItemStatus.DONE and tries >= MOST_TRIES and its_recipe in (recipe, ACTED):
                known.set_aside.add(last)
            if unlisted_since is not None:
                known.unlisted.add(last)
    return known


class LastList(NamedTuple):
    result: str
    sensitive_reason: str | None
    ended: str
    """The status of its run, to which the rest belongs too."""
    finished_at: float | None
    waiting_since: float | None
    causes: str | None
    run_id: int


def last_list(conn: Connection, job: str, key: str, run_id: int | None) -> LastList | None:
    """The stored list that the job's latest other run read, with how that run stands.

    An unfinished run counts too: one that was killed looks so until its lease ends.
    """
    query = """
        SELECT result, steps.sensitive_reason, runs.status, finished_at, waiting_since, causes, id
        FROM runs JOIN steps ON steps.run_id = runs.id
        WHERE job = :job AND has_steps AND id != :run AND NOT trial
            AND steps.key = :key AND steps.status = 'ok' AND steps.digest IS NOT NULL
        ORDER BY id DESC LIMIT 1
    """
    return next(map(LastList._make, conn.tuples(query, job=job, key=key, run=run_id or 0)), None)


def undelivered_before(conn: Connection, run: Run, *, also_failed: bool = False) -> list[int]:
    """The job's latest runs, oldest first, that have steps and stopped before they counted items.

    A run that went through its whole list has used what those before it had answered.
    `also_failed` adds the runs that had answers, and failed as they made their deliveries.
    """

    def stopped(each: Run) -> bool:
        failed_late = each.items_ok and each.status not in WITH_OUTPUT
        return each.items_ok is None or bool(also_failed and failed_late)

    query = f"""
        SELECT id, status, items_ok, items_left, has_steps FROM runs
        WHERE job = :job AND id < :id AND NOT trial AND started_at > 0
        ORDER BY slot DESC LIMIT {_RUNS_TO_REUSE}
    """
    latest = conn.rows(Run, query, job=run.job, id=run.id)
    since = takewhile(lambda each: stopped(each) or each.items_left, latest)
    return [each.id for each in since if stopped(each) and each.has_steps][::-1]


def note_listing(
    conn: Connection, job: str, name: str, gone: Sequence[str], back: Sequence[str], now: float
) -> None:
    query = f"UPDATE items SET unlisted_since = :since WHERE {_ITS} AND key IN :keys"
    for keys, since in (gone, now), (back, None):
        conn.execute(query, job=job, input=name, keys=keys, since=since)


def failed_before(conn: Connection, job: str, name: str) -> set[str]:
    query = f"SELECT key FROM items WHERE {_ITS} AND status != 'done'"
    return set(conn.column(query, job=job, input=name))


def done_by_others(
    conn: Connection, job: str, name: str, keys: Sequence[str], run_id: int
) -> set[str]:
    query = f"""
        SELECT key FROM items WHERE {_ITS} AND key IN :keys AND status = 'done' AND run_id != :run
    """
    return set(conn.column(query, job=job, input=name, keys=keys, run=run_id))


def record(
    conn: Connection, job: str, run_id: int, recipe: str, outcomes: ItemOutcomes, now: float
) -> None:
    row = {"job": job, "input": outcomes.input, "run_id": run_id, "at": now}
    done = row | {"status": ItemStatus.DONE, "tries": 0, "recipe": None}
    why = outcomes.tools_failed.get
    _put(conn, (done | {"key": key, "reason": why(key)} for key in outcomes.done))
    query = f"SELECT * FROM items WHERE {_ITS} AND key IN :keys"
    keys = [failure.key for failure in outcomes.failed]
    found = conn.rows(ItemState, query, job=job, input=outcomes.input, keys=keys)
    earlier, values = {state.key: state for state in found}, []
    for failure in outcomes.failed:
        state = earlier.get(failure.key)
        held = state and state.recipe == ACTED
        if state and (state.status == ItemStatus.DONE or (held and state.run_id != run_id)):
            continue
        tries = state.tries if state and state.recipe == recipe else 0
        tries += failure.counts and not (state and state.run_id == run_id and tries)
        tries = MOST_TRIES if failure.for_good else tries
        about = {"key": failure.key, "status": failure.status, "reason": failure.reason}
        values.append(row | about | (_HELD if held else {"tries": tries, "recipe": recipe}))
    _put(conn, values)


def _put(conn: Connection, rows: Iterable[Mapping[str, object]]) -> None:
    upsert(conn, "items", rows, key="job, input, key")


def hold(
    conn: Connection, job: str, keys: Mapping[str, Sequence[str]], run_id: int, now: float
) -> ItemState | None:
    """Set aside items, by input, for which a run's agent is about to act.

    If another run has done one of them or holds it, this returns that item and holds none.
    """
    taken = f"""
        SELECT * FROM items
        WHERE {_ITS} AND key IN :keys AND run_id != :run
            AND (status = 'done' OR recipe = '{ACTED}')
        LIMIT 1
    """
    for name, its_keys in keys.items():
        if found := conn.row(ItemState, taken, job=job, input=name, keys=its_keys, run=run_id):
            return found
    why = f"run {run_id} acted on it, and has not finished it"
    row = _HELD | {"job": job, "status": ItemStatus.FAILED, "reason": why, "run_id": run_id}
    for name, its_keys in keys.items():
        _put(conn, (row | {"input": name, "key": key, "at": now} for key in its_keys))
    return None


def note_missing(
    conn: Connection, job: str, run_id: int, sources: Collection[str]
) -> Mapping[str, int]:
    """For each source that this run left out, in how many runs in a row that has happened."""
    query = "DELETE FROM missing_sources WHERE job = :job RETURNING source, runs, run_id"
    earlier = {
        source: runs + (last_run != run_id)
        for source, runs, last_run in conn.tuples(query, job=job)
    }
    counts = {source: earlier.get(source, 1) for source in sources}
    values = [{"job": job, "source": s, "runs": n, "run_id": run_id} for s, n in counts.items()]
    insert(conn, "missing_sources", values)
    return counts


class Selection(NamedTuple):
    """Some or all of a job's items."""

    job: str
    recipe: str | None = None
    """None if the job has no good file."""
    status: str | None = None
    tools_failed: bool = False

    @property
    def status_sql(self) -> str:
        """One of STATUSES, for the job as it is now."""
        still = "" if self.recipe is None else f"AND recipe IN (:recipe, '{ACTED}')"
        aside = f"status != 'done' AND tries >= {MOST_TRIES} {still}"
        return f"CASE WHEN {aside} THEN '{SET_ASIDE}' ELSE status END"

    @property
    def where(self) -> str:
        of_status = f" AND {self.status_sql} = :status" if self.status else ""
        in_doubt = " AND status = 'done' AND reason IS NOT NULL" if self.tools_failed else ""
        return f"job = :job{of_status}{in_doubt}"


def listed(conn: Connection, chosen: Selection, limit: int) -> list[tuple[ItemState, str]]:
    """Each with its status. Those that had trouble come first, then the newest."""
    query = f"""
        SELECT *, {chosen.status_sql} AS shown FROM items WHERE {chosen.where}
        ORDER BY status = 'done', reason IS NULL, at DESC, key LIMIT :most
    """
    found: list[Any] = conn.rows(ItemState, query, most=limit, **chosen._asdict())
    return [(item, item.shown) for item in found]


def counts(conn: Connection, chosen: Selection) -> dict[str, int]:
    query = f"""
        SELECT {chosen.status_sql} AS shown, count(*) FROM items WHERE {chosen.where} GROUP BY shown
    """
    return dict.fromkeys(STATUSES, 0) | dict(conn.tuples(query, **chosen._asdict()))


def forget(conn: Connection, job: str, keys: Sequence[str]) -> int:
    """Raises UsageError for a key that is not remembered, which undoes the transaction."""
    query = "DELETE FROM items WHERE job = :job AND key IN :keys RETURNING key"
    gone = conn.column(query, job=job, keys=keys)
    if unknown := set(keys).difference(gone):
        see = f"`tiercron items {quote(job)} --json` lists the keys"
        raise UsageError(f"{job} has no item {min(unknown)!r}, so nothing was forgotten; {see}")
    return len(gone)


def forget_all(conn: Connection, chosen: Selection) -> int:
    return conn.changed(f"DELETE FROM items WHERE {chosen.where}", **chosen._asdict())
