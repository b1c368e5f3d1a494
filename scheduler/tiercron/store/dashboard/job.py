"""Reads for a job's page."""

from typing import NamedTuple

from tiercron.core.outcomes import Status
from tiercron.store.connection import Connection
from tiercron.store.runs import HAS_OUTPUT, NEWEST_FIRST, OPEN, REAL, SUMMARY, first_run
from tiercron.store.tables import Run

_BAD = Status.FAILED, Status.BLOCKED, Status.PARTIAL
_NOT_OK = *_BAD, Status.MISSED, Status.SKIPPED
FILTERS = {status.value: f"status = '{status}'" for status in (Status.OK, *_NOT_OK)}
FILTERS["unfinished"] = OPEN


def runs_before(
    conn: Connection, job: str, status: str, slot: float, run_id: int, limit: int
) -> list[Run]:
    """Several runs may share a slot, so a list goes on from a `place` and an id."""
    place = "last_slot" if status in _NOT_OK else "slot"  # In the order of the list's index.
    query = f"""
        SELECT {SUMMARY}, {place} AS place FROM runs
        WHERE job = :job AND {FILTERS[status] if status else "TRUE"}
            AND {place} <= :before AND ({place} < :before OR id < :run)
        ORDER BY {place} DESC, id DESC LIMIT :most
    """
    return conn.rows(Run, query, job=job, before=slot, run=run_id, most=limit)


def filters_with_runs(conn: Connection, job: str) -> list[str]:
    its = "runs WHERE job = :job"
    return [name for name, only in FILTERS.items() if conn.has(f"{its} AND {only}", job=job)]


def last_failed(conn: Connection, job: str) -> Run | None:
    """The latest run that failed, was blocked or left items undone."""
    its = f"SELECT id FROM runs WHERE job = :job AND {REAL}"
    newest = (f"({its} AND {FILTERS[bad]} ORDER BY last_slot DESC LIMIT 1)" for bad in _BAD)
    return first_run(conn, f"id IN ({', '.join(newest)}) {NEWEST_FIRST}", job=job)


class Measured(NamedTuple):
    slot: float
    seconds: float
    characters: int | None
    """Of its answer, unless that is sensitive or a list of items."""
    items: int | None


def measured(conn: Connection, job: str, limit: int) -> list[Measured]:
    """The latest runs that gave an output, oldest first."""
    query = f"""
        SELECT slot, coalesce(finished_at - started_at, 0),
            CASE WHEN sensitive_reason IS NULL AND items_ok IS NULL THEN length(output) END,
            items_ok
        FROM runs WHERE job = :job AND {REAL} AND {HAS_OUTPUT} {NEWEST_FIRST} LIMIT :most
    """
    return [Measured(*row) for row in reversed(conn.tuples(query, job=job, most=limit))]
