"""What earlier runs left for a new one to read. Earlier means an earlier slot.

Runs come without their outputs, which may be large: see `length_of` and `texts_of`.
"""

from collections.abc import Sequence
from math import inf

from tiercron.core.outcomes import LOST, Status
from tiercron.store.connection import Connection
from tiercron.store.runs import HAS_OUTPUT, NEWEST_FIRST, OPEN, REAL, first_run, summaries
from tiercron.store.slots import SUPERSEDED
from tiercron.store.sql import literal, update
from tiercron.store.tables import Run

UNCHANGED = "the inputs have not changed"
EMPTY = "the inputs are empty"
ASLEEP = "says there is nothing to do"
NO_ITEMS = "there is no item to do"

_LOST = f"status IN ({literal(*LOST)})"


def _first(conn: Connection, job: str, where: str, /, **values: object) -> Run | None:
    return first_run(conn, f"job = :job AND {REAL} AND {where}", job=job, **values)


def found_nothing(run: Run) -> bool:
    """Whether the run read its inputs and had nothing to do, rather than was stopped."""
    reason = (run.reason or "").partition("; ")[0]
    return run.status == Status.SKIPPED and reason.endswith((UNCHANGED, EMPTY, ASLEEP, NO_ITEMS))


def last_ok(
    conn: Connection, job: str, until: float, *, inclusive: bool = True, complete: bool = False
) -> Run | None:
    """The last run with an output. A `complete` one has also left no item undone."""
    early = "slot <= :until" if inclusive else "slot < :until"
    early += " AND status = 'ok' AND items_left IS NULL" if complete else ""
    # The job's newest is usually the answer, and spares a walk past many skipped runs.
    newest = f"id = (SELECT last_ok FROM jobs WHERE name = :job) AND {early}"
    return _first(conn, job, newest, until=until) or _first(
        conn, job, f"{HAS_OUTPUT} AND {early} {NEWEST_FIRST}", until=until
    )


def made_up_for(conn: Connection, job: str, slot: float) -> Run | None:
    """The first later ok run that stands in for this slot: by hand, or taking over its wait."""
    stands_in = f"{HAS_OUTPUT} AND (trigger = 'manual' OR waiting_since IS NOT NULL)"
    return _first(conn, job, f"{stands_in} AND slot > :slot ORDER BY slot", slot=slot)


def under_way(conn: Connection, job: str, slot: float) -> bool:
    """Whether the job has an unfinished run that was due by `slot`, or took over its wait."""
    held_up = "waiting_since IS NOT NULL AND coalesce(waits_for, '') != 'batch'"
    due = f"{OPEN} AND (slot <= :slot OR {held_up})"
    if _first(conn, job, f"{due} AND NOT manual", slot=slot):
        return True
    # A long backfill of older slots must not hold up the readers of a newer output.
    by_hand = _first(conn, job, f"{due} {NEWEST_FIRST}", slot=slot)
    newest = last_ok(conn, job, slot) if by_hand else None
    return by_hand is not None and not (newest and newest.slot > by_hand.slot)


def waits_for_a_batch(conn: Connection, job: str) -> bool:
    """For its own, or for that of a job that it reads."""
    return _first(conn, job, f"{OPEN} AND waits_for IN ('batch', 'job')") is not None


def news_after(conn: Connection, job: str, success: Run | None, until: float) -> Run | None:
    """The latest run since that success which either went wrong or found it still current."""
    telling = f"({_LOST} OR reason = '{UNCHANGED}' OR reason LIKE '{SUPERSEDED}%')"
    between = {"after": success.slot if success else -inf, "until": until}
    later = f"{telling} AND slot > :after AND slot <= :until {NEWEST_FIRST}"
    news = _first(conn, job, later, **between)
    if news or not (success and success.manual):
        return news
    # A backfill may have made good only the first of the slots that one row stands for.
    across = f"{telling} AND slot <= :until AND last_slot > :after AND last_slot <= :until"
    return _first(conn, job, f"{across} {NEWEST_FIRST}", **between)


def set_digest(conn: Connection, run_id: int, digest: str | None) -> None:
    update(conn, "runs", run_id, {"digest": digest})


def last_lost(conn: Connection, job: str, after: float, until: float) -> Run | None:
    inside = f"{_LOST} AND last_slot > :after AND slot <= :until {NEWEST_FIRST}"
    return _first(conn, job, inside, after=after, until=until)


def has_worked(conn: Connection, job: str) -> bool:
    """Whether some run has given an output, or has found nothing to do."""
    return _first(conn, job, f"NOT {_LOST}") is not None


def ok_between(conn: Connection, job: str, after: float, until: float) -> list[Run]:
    """The ok runs later than `after` and up to `until`."""
    inside = f"job = :job AND {REAL} AND {HAS_OUTPUT} AND slot > :after AND slot <= :until"
    return summaries(conn, f"{inside} ORDER BY slot, id", job=job, after=after, until=until)


def by_id(conn: Connection, run_id: int) -> Run | None:
    return first_run(conn, "id = :id", id=run_id)


def length_of(conn: Connection, found: Sequence[Run]) -> int:
    """The characters in these runs' outputs."""
    query = "SELECT sum(length(output)) FROM runs WHERE id IN :ids"
    return conn.value(query, ids=[run.id for run in found]) or 0


def texts_of(conn: Connection, found: Sequence[Run]) -> dict[int, str]:
    """These runs' outputs, by id. A run that has been pruned meanwhile is left out."""
    query = "SELECT id, coalesce(output, '') FROM runs WHERE id IN :ids"
    return dict(conn.tuples(query, ids=[run.id for run in found]))


def written_later(conn: Connection, run: Run, path: str, now: float) -> bool:
    """Whether a later slot of the job has been delivered to this file."""
    delivered = """
        slot > :slot AND slot <= :now
        AND EXISTS (SELECT 1 FROM outbox WHERE outbox.run_id = runs.id AND path = :path)
    """
    return _first(conn, run.job, delivered, slot=run.slot, now=now, path=path) is not None
