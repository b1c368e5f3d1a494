"""What earlier runs left for a new one to read. Earlier means an earlier slot.

Runs come without their outputs, which may be large: see `length_of` and `texts_of`.
"""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, Select, exists, func, select, update

from tiercron.core.outcomes import LOST, WITH_OUTPUT, Status, Trigger
from tiercron.store.runs import OPEN, REAL, SUMMARY
from tiercron.store.slots import SUPERSEDED
from tiercron.store.sql import chunks, first_row, rows
from tiercron.store.tables import Run, jobs, outbox, runs

UNCHANGED = "the inputs have not changed"
EMPTY = "the inputs are empty"
ASLEEP = "says there is nothing to do"
NO_ITEMS = "there is no item to do"

_OK = runs.c.status.in_(WITH_OUTPUT)
_COMPLETE = (runs.c.status == Status.OK) & runs.c.items_left.is_(None)
_NEWEST_FIRST = runs.c.slot.desc(), runs.c.id.desc()


def _of(job: str, *where: ColumnElement[bool]) -> Select[*tuple[object, ...]]:
    return select(*SUMMARY).where(runs.c.job == job, REAL, *where)


def _first(conn: Connection, query: Select[*tuple[object, ...]]) -> Run | None:
    return first_row(Run, conn.execute(query.limit(1)))


def found_nothing(run: Run) -> bool:
    """Whether the run read its inputs and had nothing to do, rather than was stopped."""
    reason = (run.reason or "").partition("; ")[0]
    return run.status == Status.SKIPPED and reason.endswith((UNCHANGED, EMPTY, ASLEEP, NO_ITEMS))


def last_ok(
    conn: Connection, job: str, until: float, *, inclusive: bool = True, complete: bool = False
) -> Run | None:
    """The last run with an output. A `complete` one has also left no item undone."""
    early = runs.c.slot <= until if inclusive else runs.c.slot < until
    early = early & _COMPLETE if complete else early
    # The job's newest is usually the answer, and spares a walk past many skipped runs.
    newest = select(jobs.c.last_ok).where(jobs.c.name == job).scalar_subquery()
    return _first(conn, select(*SUMMARY).where(runs.c.id == newest, early)) or _first(
        conn, _of(job, _OK, early).order_by(*_NEWEST_FIRST)
    )


def made_up_for(conn: Connection, job: str, slot: float) -> Run | None:
    """The first later ok run that stands in for this slot: by hand, or taking over its wait."""
    stands_in = (runs.c.trigger == Trigger.MANUAL) | runs.c.waiting_since.is_not(None)
    later = _of(job, _OK, runs.c.slot > slot, stands_in)
    return _first(conn, later.order_by(runs.c.slot))


def under_way(conn: Connection, job: str, slot: float) -> bool:
    """Whether the job has an unfinished run that was due by `slot`, or took over its wait."""
    held_up = runs.c.waiting_since.is_not(None) & runs.c.waits_for.is_distinct_from("batch")
    due = (runs.c.slot <= slot) | held_up
    if _first(conn, _of(job, OPEN, due, ~runs.c.manual)):
        return True
    # A long backfill of older slots must not hold up the readers of a newer output.
    by_hand = _first(conn, _of(job, OPEN, due).order_by(*_NEWEST_FIRST))
    newest = last_ok(conn, job, slot) if by_hand else None
    return by_hand is not None and not (newest and newest.slot > by_hand.slot)


def waits_for_a_batch(conn: Connection, job: str) -> bool:
    """For its own, or for that of a job that it reads."""
    return _first(conn, _of(job, OPEN, runs.c.waits_for.in_(["batch", "job"]))) is not None


def news_after(conn: Connection, job: str, success: Run | None, until: float) -> Run | None:
    """The latest run since that success which either went wrong or found it still current."""
    bad = runs.c.status.in_(LOST)
    telling = bad | (runs.c.reason == UNCHANGED) | runs.c.reason.startswith(SUPERSEDED)
    query = _of(job, telling, runs.c.slot <= until).order_by(*_NEWEST_FIRST)
    news = _first(conn, query.where(runs.c.slot > success.slot) if success else query)
    if news or not (success and success.manual):
        return news
    # A backfill may have made good only the first of the slots that one row stands for.
    return _first(conn, query.where(runs.c.last_slot > success.slot, runs.c.last_slot <= until))


def set_digest(conn: Connection, run_id: int, digest: str | None) -> None:
    conn.execute(update(runs).where(runs.c.id == run_id).values(digest=digest))


def last_lost(conn: Connection, job: str, after: float, until: float) -> Run | None:
    inside = runs.c.last_slot > after, runs.c.slot <= until
    return _first(conn, _of(job, runs.c.status.in_(LOST), *inside).order_by(*_NEWEST_FIRST))


def has_worked(conn: Connection, job: str) -> bool:
    """Whether some run has given an output, or has found nothing to do."""
    return _first(conn, _of(job, runs.c.status.not_in(LOST))) is not None


def ok_between(conn: Connection, job: str, after: float, until: float) -> list[Run]:
    """The ok runs later than `after` and up to `until`."""
    query = _of(job, _OK, runs.c.slot > after, runs.c.slot <= until)
    return rows(Run, conn.execute(query.order_by(runs.c.slot, runs.c.id)))


def by_id(conn: Connection, run_id: int) -> Run | None:
    return _first(conn, select(*SUMMARY).where(runs.c.id == run_id))


def length_of(conn: Connection, found: Sequence[Run]) -> int:
    """The characters in these runs' outputs."""
    total = select(func.sum(func.length(runs.c.output)))
    parts = (total.where(runs.c.id.in_([run.id for run in some])) for some in chunks(found))
    return sum(conn.scalar(part) or 0 for part in parts)


def texts_of(conn: Connection, found: Sequence[Run]) -> dict[int, str]:
    """These runs' outputs, by id. A run that has been pruned meanwhile is left out."""
    query = select(runs.c.id, runs.c.output)
    parts = (query.where(runs.c.id.in_([run.id for run in some])) for some in chunks(found))
    return {row.id: row.output or "" for part in parts for row in conn.execute(part)}


def written_later(conn: Connection, run: Run, path: str, now: float) -> bool:
    """Whether a later slot of the job has been delivered to this file."""
    delivered = exists().where(outbox.c.run_id == runs.c.id, outbox.c.path == path)
    return (
        _first(conn, _of(run.job, runs.c.slot > run.slot, runs.c.slot <= now, delivered))
        is not None
    )
