"""What `only_new` inputs remember, and which optional sources keep failing."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from shlex import quote
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, delete, func, select, text, update

from tiercron.core.errors import UsageError
from tiercron.core.outcomes import ItemStatus, StepStatus
from tiercron.store.sql import chunks, rows, upsert
from tiercron.store.tables import ItemState, Run, items, jobs, missing_sources, runs, steps

MOST_TRIES = 3
_ACTED = "acted"
"""In the place of a recipe: no edit of the job brings the item back."""
_HELD = {"tries": MOST_TRIES, "recipe": _ACTED}
SET_ASIDE = "set-aside"
STATUSES = (*(status.value for status in ItemStatus), SET_ASIDE)
_DONE = items.c.status == ItemStatus.DONE
_PAGE = 5000


@dataclass(frozen=True, slots=True)
class ItemFailure:
    key: str
    status: ItemStatus
    reason: str
    counts: bool = True
    """False if the fault seems to be the job's, so that the item is not set aside for it."""
    for_good: bool = False
    """It is set aside at once, since another try would hold up other items."""


@dataclass(frozen=True, slots=True)
class ItemOutcomes:
    """What one run made of one input's items."""

    input: str
    done: Sequence[str] = field(repr=False)
    failed: Sequence[ItemFailure] = field(default=(), repr=False)


@dataclass(slots=True)
class Remembered:
    """Keys. A listing takes those that it meets out of `done` and `failed`."""

    done: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    set_aside: set[str] = field(default_factory=set)
    """Some of `failed`."""
    unlisted: set[str] = field(default_factory=set)


def _of(job: str, name: str) -> tuple[ColumnElement[bool], ...]:
    return items.c.job == job, items.c.input == name


def remembered(conn: Connection, job: str, name: str, recipe: str) -> Remembered:
    known, last = Remembered(), ""
    columns = items.c.key, items.c.status, items.c.tries, items.c.recipe, items.c.unlisted_since
    query = select(*columns).where(*_of(job, name)).order_by(items.c.key).limit(_PAGE)
    while page := conn.execute(query.where(items.c.key > last)).all():
        for last, status, tries, its_recipe, unlisted_since in page:
            (known.done if status == ItemStatus.DONE else known.failed).add(last)
            if status != ItemStatus.DONE and tries >= MOST_TRIES and its_recipe in (recipe, _ACTED):
                known.set_aside.add(last)
            if unlisted_since is not None:
                known.unlisted.add(last)
    return known


def last_list(conn: Connection, job: str, key: str, run_id: int | None) -> Any:
    """The stored list that the job's latest other run read, with how that run stands.

    An unfinished run counts too: one that was killed looks so until its lease ends.
    """
    about_the_run = runs.c.status.label("ended"), *runs.c["finished_at", "waiting_since", "causes"]
    query = select(steps.c.result, steps.c.sensitive_reason, *about_the_run).where(
        runs.c.job == job,
        text("runs.has_steps"),  # As the partial index has it.
        runs.c.id != (run_id or 0),
        ~runs.c.trial,
        steps.c.run_id == runs.c.id,
        steps.c.key == key,
        steps.c.status == StepStatus.OK,
        steps.c.digest.is_not(None),
    )
    return conn.execute(query.order_by(runs.c.id.desc()).limit(1)).first()


def undelivered_before(conn: Connection, run: Run) -> int | None:
    """The job's run before this one, if it has steps and was stopped before it counted items."""
    earlier = runs.c.job == run.job, runs.c.id < run.id, ~runs.c.trial, runs.c.started_at > 0
    query = select(runs.c.id, runs.c.items_ok, runs.c.has_steps).where(*earlier)
    last = conn.execute(query.order_by(runs.c.slot.desc()).limit(1)).first()
    return last.id if last and last.items_ok is None and last.has_steps else None


def note_listing(
    conn: Connection, job: str, name: str, gone: Sequence[str], back: Sequence[str], now: float
) -> None:
    for keys, since in (gone, now), (back, None):
        for some in chunks(keys):
            these = update(items).where(*_of(job, name), items.c.key.in_(some))
            conn.execute(these.values(unlisted_since=since))


def failed_before(conn: Connection, job: str, name: str) -> set[str]:
    return set(conn.scalars(select(items.c.key).where(*_of(job, name), ~_DONE)))


def done_by_others(
    conn: Connection, job: str, name: str, keys: Sequence[str], run_id: int
) -> set[str]:
    query = select(items.c.key).where(*_of(job, name), _DONE, items.c.run_id != run_id)
    return {
        key for some in chunks(keys) for key in conn.scalars(query.where(items.c.key.in_(some)))
    }


def record(
    conn: Connection, job: str, run_id: int, recipe: str, outcomes: ItemOutcomes, now: float
) -> None:
    row = {"job": job, "input": outcomes.input, "run_id": run_id, "at": now}
    done = row | {"status": ItemStatus.DONE.value, "tries": 0, "recipe": None, "reason": None}
    for keys in chunks(outcomes.done):
        upsert(conn, items, [done | {"key": key} for key in keys])
    for failures in chunks(outcomes.failed):
        these = items.c.key.in_([failure.key for failure in failures])
        found = conn.execute(select(items).where(*_of(job, outcomes.input), these))
        earlier = {state.key: state for state in rows(ItemState, found)}
        values = []
        for failure in failures:
            state = earlier.get(failure.key)
            held = state and state.recipe == _ACTED
            if state and (state.status == ItemStatus.DONE or (held and state.run_id != run_id)):
                continue
            tries = state.tries if state and state.recipe == recipe else 0
            tries += failure.counts and not (state and state.run_id == run_id and tries)
            tries = MOST_TRIES if failure.for_good else tries
            about = {"key": failure.key, "status": failure.status.value, "reason": failure.reason}
            values.append(row | about | (_HELD if held else {"tries": tries, "recipe": recipe}))
        upsert(conn, items, values)


def hold(
    conn: Connection, job: str, keys: Mapping[str, Sequence[str]], run_id: int, now: float
) -> ItemState | None:
    """Set aside items, by input, for which a run's agent is about to act.

    If another run has done one of them or holds it, this returns that item and holds none.
    """
    chunked = [(name, some) for name, its_keys in keys.items() for some in chunks(its_keys)]
    taken = select(items).where(_DONE | (items.c.recipe == _ACTED), items.c.run_id != run_id)
    for name, some in chunked:
        query = taken.where(*_of(job, name), items.c.key.in_(some)).limit(1)
        if found := rows(ItemState, conn.execute(query)):
            return found[0]
    why = f"run {run_id} acted on it, and has not finished it"
    row = _HELD | {"job": job, "status": ItemStatus.FAILED.value, "reason": why}
    for name, some in chunked:
        about = row | {"input": name, "run_id": run_id, "at": now}
        upsert(conn, items, [about | {"key": key} for key in some])
    return None


def note_missing(
    conn: Connection, job: str, run_id: int, sources: Collection[str]
) -> Mapping[str, int]:
    """For each source that this run left out, in how many runs in a row that has happened."""
    its = missing_sources.c.job == job
    earlier = {row.source: row for row in conn.execute(select(missing_sources).where(its))}
    if earlier:
        conn.execute(delete(missing_sources).where(its))
    counts = {
        source: row.runs + (row.run_id != run_id) if (row := earlier.get(source)) else 1
        for source in sources
    }
    values = [{"job": job, "source": s, "runs": n, "run_id": run_id} for s, n in counts.items()]
    upsert(conn, missing_sources, values)
    return counts


def _status(recipe: str | None) -> ColumnElement[str]:
    """One of STATUSES, for the job as it is now. Its recipe is None if it has no good file."""
    aside = ~_DONE & (items.c.tries >= MOST_TRIES)
    aside = aside if recipe is None else aside & items.c.recipe.in_([recipe, _ACTED])
    return case((aside, SET_ASIDE), else_=items.c.status)


def listed(
    conn: Connection, job: str, recipe: str | None, status: str | None, limit: int
) -> list[tuple[ItemState, str]]:
    """Each with its status. Those that are not done come first, then the newest."""
    query = select(items).where(items.c.job == job)
    query = query.where(_status(recipe) == status) if status else query
    query = query.order_by(_DONE, items.c.at.desc(), items.c.key).limit(limit)
    found = conn.execute(query.add_columns(_status(recipe).label("shown"))).all()
    return [(ItemState(**row._asdict()), row.shown) for row in found]


def counts(conn: Connection, job: str, recipe: str | None) -> dict[str, int]:
    each = select(_status(recipe).label("status")).where(items.c.job == job).subquery()
    found = conn.execute(select(each.c.status, func.count()).group_by(each.c.status))
    return dict.fromkeys(STATUSES, 0) | dict(found.all())


def forget(conn: Connection, job: str, keys: Sequence[str]) -> int:
    """Raises UsageError for a key that is not remembered, which undoes the transaction."""
    storable = [key for key in keys if "\0" not in key and not re.search("[\ud800-\udfff]", key)]
    query = delete(items).where(items.c.job == job).returning(items.c.key)
    gone = [
        k for some in chunks(storable) for k in conn.scalars(query.where(items.c.key.in_(some)))
    ]
    if unknown := set(keys).difference(gone):
        see = f"`tiercron items {quote(job)} --json` lists the keys"
        raise UsageError(f"{job} has no item {min(unknown)!r}, so nothing was forgotten; {see}")
    return len(gone)


def forget_all(conn: Connection, job: str, recipe: str | None, status: str) -> int:
    return conn.execute(delete(items).where(items.c.job == job, _status(recipe) == status)).rowcount


def prune(conn: Connection, before: float) -> None:
    """Forget what no source has listed for long, and what jobs that are long gone remembered."""
    conn.execute(delete(items).where(items.c.unlisted_since < before))
    removed = select(jobs.c.name).where(jobs.c.removed_at < before)
    for table in items, missing_sources:
        conn.execute(delete(table).where(table.c.job.in_(removed)))
