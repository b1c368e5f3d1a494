"""Reads for a job's page."""

from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    bindparam,
    case,
    exists,
    func,
    select,
    true,
)

from tiercron.core.outcomes import WITH_OUTPUT, Status
from tiercron.store.runs import OPEN, REAL, SUMMARY, has_status
from tiercron.store.sql import first_row, rows
from tiercron.store.tables import Run, runs

_ITS = runs.c.job == bindparam("name")
_NEWEST_FIRST = runs.c.slot.desc(), runs.c.id.desc()
_BAD = Status.FAILED, Status.BLOCKED, Status.PARTIAL


def _before(only: ColumnElement[bool], place: ColumnElement[float]) -> Select[*tuple[Any, ...]]:
    return (
        select(*SUMMARY, place.label("place"))
        .where(_ITS, only, place <= bindparam("before"))
        .where((place < bindparam("before")) | (runs.c.id < bindparam("run")))
        .order_by(place.desc(), runs.c.id.desc())
        .limit(bindparam("limit"))
    )


_NOT_OK = {status.value: has_status(status) for status in (*_BAD, Status.MISSED, Status.SKIPPED)}
FILTERS = {"ok": has_status(Status.OK), **_NOT_OK, "unfinished": OPEN}
# Each list is in the order of its index.
_LISTS = {
    name: _before(only, runs.c.last_slot if name in _NOT_OK else runs.c.slot)
    for name, only in {"": true(), **FILTERS}.items()
}


def runs_before(
    conn: Connection, job: str, status: str, slot: float, run_id: int, limit: int
) -> list[Run]:
    """Several runs may share a slot, so a list goes on from a `place` and an id."""
    values = {"name": job, "before": slot, "run": run_id, "limit": limit}
    return rows(Run, conn.execute(_LISTS[status], values))


_FOUND = select(*(exists().where(_ITS, only) for only in FILTERS.values()))


def filters_with_runs(conn: Connection, job: str) -> list[str]:
    found = conn.execute(_FOUND, {"name": job}).one()
    return [name for name, has_runs in zip(FILTERS, found, strict=True) if has_runs]


_NEWEST_OF_EACH = (
    select(runs.c.id)
    .where(_ITS, REAL, has_status(status))
    .order_by(runs.c.last_slot.desc())
    .limit(1)
    for status in _BAD
)
_LAST_FAILED = (
    select(*SUMMARY)
    .where(runs.c.id.in_([each.correlate(None).scalar_subquery() for each in _NEWEST_OF_EACH]))
    .order_by(*_NEWEST_FIRST)
)


def last_failed(conn: Connection, job: str) -> Run | None:
    """The latest run that failed, was blocked or left items undone."""
    return first_row(Run, conn.execute(_LAST_FAILED, {"name": job}))


class Measured(NamedTuple):
    slot: float
    seconds: float
    characters: int | None
    """Of its answer, unless that is sensitive or a list of items."""
    items: int | None


_PLAIN = runs.c.sensitive_reason.is_(None) & runs.c.items_ok.is_(None)
_MEASURED = (
    select(
        runs.c.slot,
        func.coalesce(runs.c.finished_at - runs.c.started_at, 0),
        case((_PLAIN, func.length(runs.c.output))),
        runs.c.items_ok,
    )
    .where(_ITS, REAL, runs.c.status.in_(WITH_OUTPUT))
    .order_by(*_NEWEST_FIRST)
    .limit(bindparam("limit"))
)


def measured(conn: Connection, job: str, limit: int) -> list[Measured]:
    """The latest runs that gave an output, oldest first."""
    found = conn.execute(_MEASURED, {"name": job, "limit": limit}).all()
    return [Measured(*row) for row in reversed(found)]
