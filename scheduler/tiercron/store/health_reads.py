"""Reads for the home's health. Each looks at a few rows for each job, or at one day's runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    CompoundSelect,
    Connection,
    Double,
    FromClause,
    Select,
    bindparam,
    case,
    exists,
    func,
    literal,
    literal_column,
    null,
    or_,
    select,
    union_all,
)

from tiercron.core.outcomes import LOST, UNFINISHED, Status
from tiercron.store.items import MOST_TRIES
from tiercron.store.outbox import OVERTAKEN, UNSENT, WRITTEN_LATER
from tiercron.store.outputs import ASLEEP, EMPTY, NO_ITEMS, UNCHANGED
from tiercron.store.runs import NOTABLE, OPEN, REAL, has_status
from tiercron.store.slots import SUPERSEDED
from tiercron.store.sql import chunks, rows
from tiercron.store.tables import JobState, Run, items, jobs, outbox, runs

_ENDINGS = [literal(status.value) for status in Status if status not in UNFINISHED]
ANY_NOTABLE = NOTABLE & runs.c.status.in_(_ENDINGS)
"""The list of statuses lets the index `runs_notable` serve a range of slots."""
IN_AN_OUTAGE = case(
    ((runs.c.status == Status.SKIPPED) & runs.c.reason.startswith(SUPERSEDED), 1), else_=0
).label("outage")
"""The run found no route until the next slot took its place."""

_NOW, _SINCE = bindparam("now", type_=Double), bindparam("since", type_=Double)
_BRIEF = runs.c["id", "job", "status", "slot", "last_slot", "slots", "reason", "model"]
_own, _later, _last_ok = runs.alias(), runs.alias(), runs.alias()


def _latest(status: Status) -> Select[int]:
    its = _own.c.job == jobs.c.name, has_status(status, _own), _own.c.last_slot <= _NOW
    newest = select(_own.c.id).where(*its, ~_own.c.trial).order_by(_own.c.last_slot.desc()).limit(1)
    return select(newest.scalar_subquery()).select_from(jobs)


def _makes_good(later: FromClause) -> ColumnElement[bool]:
    """As for incidents, only a skip that leaves the last good output standing ends a failure."""
    status, reason = later.c.status, later.c.reason
    never_ran = has_status(Status.MISSED) | has_status(Status.SKIPPED)
    no_work = (reason == EMPTY) | reason.like(f"input % {ASLEEP}") | reason.like(f"{NO_ITEMS};%")
    works = or_(
        status == Status.OK,
        (status == Status.PARTIAL) & (runs.c.status != Status.PARTIAL),
        (status == Status.SKIPPED) & or_(reason == UNCHANGED, reason == NO_ITEMS),
        (status == Status.SKIPPED) & no_work & never_ran,
    )
    in_time = later.c.slot.between(runs.c.last_slot, _NOW)
    return (later.c.job == runs.c.job) & in_time & ~later.c.trial & works


_NOT_MADE_GOOD = (
    select(*_BRIEF)
    .join_from(runs, jobs, jobs.c.name == runs.c.job)
    .outerjoin(_last_ok, _last_ok.c.id == jobs.c.last_ok)
    .where(runs.c.id.in_(union_all(*map(_latest, (*LOST, Status.PARTIAL, Status.SKIPPED)))))
    # The job's last ok run mostly settles it, without a search.
    .where(case((_makes_good(_last_ok), False), else_=~exists().where(_makes_good(_later))))
)


def not_made_good(conn: Connection, now: float) -> list[Run]:
    """Each job's latest run of each status but ok, unless its slot or a later one ended well."""
    return rows(Run, conn.execute(_NOT_MADE_GOOD, {"now": now}))


_JOBS = select(*jobs.c["name", "schedule", "accounted"])


def job_states(conn: Connection) -> list[JobState]:
    return rows(JobState, conn.execute(_JOBS))


_UNFINISHED = select(*_BRIEF, *runs.c["deadline", "waits_for", "trial", "manual"]).where(OPEN)


def unfinished(conn: Connection) -> list[Run]:
    """Trials too."""
    return rows(Run, conn.execute(_UNFINISHED))


class Tally(NamedTuple):
    """A job's runs that stand alike, and are anything but plainly ok."""

    job: str
    status: str
    degraded: bool
    outage: bool
    runs: int
    slots: int
    last_id: int


_WITHIN = runs.c.slot > _SINCE, runs.c.slot <= _NOW, REAL
_ALIKE = runs.c.job, runs.c.status, runs.c.degraded, IN_AN_OUTAGE
_SUMS = func.count(), func.sum(runs.c.slots).cast(BigInteger), func.max(runs.c.id)
# `+ 0` keeps the planner off the index of every slot.
_OPEN_WITHIN = OPEN, runs.c.slot + 0 > _SINCE, runs.c.slot + 0 <= _NOW, REAL
_COUNT_OPEN = select(func.count()).where(*_OPEN_WITHIN).correlate(None).scalar_subquery()
# One statement, so that the total and its parts are of the same moment.
_TALLIES: CompoundSelect[*tuple[Any, ...]] = union_all(
    select(*_ALIKE, *_SUMS).where(ANY_NOTABLE, *_WITHIN).group_by(*_ALIKE),
    select(null(), null(), null(), null(), func.count() - _COUNT_OPEN, null(), null()).where(
        *_WITHIN
    ),
)


def tallies(conn: Connection, since: float, now: float) -> tuple[list[Tally], int]:
    """Those of the runs that have ended, and the number of runs that were plainly ok."""
    found = [Tally._make(row) for row in conn.execute(_TALLIES, {"since": since, "now": now})]
    plainly_ok = sum(-tally.runs if tally.status else tally.runs for tally in found)
    return [tally for tally in found if tally.status], plainly_ok


def _gaps(status: Status) -> Select[int]:
    its = _own.c.job == jobs.c.name, has_status(status, _own), _own.c.last_slot > _SINCE
    first = select(_own.c.id).where(*its, _own.c.slot <= _SINCE).limit(1)
    return select(first.scalar_subquery()).select_from(jobs)


GAPS = union_all(_gaps(Status.MISSED), _gaps(Status.SKIPPED))
"""The ids of the rows that stand for slots both before and after the parameter `since`."""
_GAPS = select(*_BRIEF).where(runs.c.id.in_(GAPS))


def gaps(conn: Connection, since: float) -> list[Run]:
    return rows(Run, conn.execute(_GAPS, {"since": since}))


_IDS: Any = bindparam("ids", expanding=True)
_BY_ID = select(*_BRIEF).where(runs.c.id.in_(_IDS))


def by_id(conn: Connection, ids: Sequence[int]) -> dict[int, Run]:
    found = (rows(Run, conn.execute(_BY_ID, {"ids": some})) for some in chunks(ids))
    return {run.id: run for some in found for run in some}


class GivenUp(NamedTuple):
    job: str
    deliveries: int
    run_id: int
    at: float


_FROM = case((_last_ok.c.started_at < _SINCE, _last_ok.c.started_at), else_=_SINCE)
_GIVEN_UP = (
    select(outbox.c.job, func.count(), func.max(outbox.c.run_id), func.max(outbox.c.sent_at))
    .select_from(jobs)
    .outerjoin(_last_ok, _last_ok.c.id == jobs.c.last_ok)
    .join(outbox, (outbox.c.job == jobs.c.name) & (outbox.c.sent_at >= _FROM))
    .where(outbox.c.error.is_not(None), outbox.c.run_id.is_not(None), ~UNSENT, ~outbox.c.question)
    .where(outbox.c.error != OVERTAKEN, outbox.c.error != WRITTEN_LATER)
    .group_by(outbox.c.job)
)


def given_up(conn: Connection, since: float) -> list[GivenUp]:
    """Deliveries that were dropped or never confirmed: lately, or of a job's latest output."""
    return [GivenUp._make(row) for row in conn.execute(_GIVEN_UP, {"since": since})]


_SET_ASIDE = (
    select(items.c.job, func.count())
    .where(literal_column("items.status != 'done'"), items.c.tries >= MOST_TRIES)
    .where(items.c.unlisted_since.is_(None))
    .group_by(items.c.job)
)


def set_aside(conn: Connection) -> dict[str, int]:
    """By job, how many of the items that its sources still list are no longer tried."""
    return dict(conn.execute(_SET_ASIDE).all())
