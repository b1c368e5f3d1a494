"""The last 24 hours. Runs that were ok or plainly skipped are read only for the lanes shown."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Integer,
    Select,
    bindparam,
    case,
    exists,
    func,
    literal_column,
    select,
    union_all,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from tiercron.core.outcomes import Status
from tiercron.store.health_reads import ANY_NOTABLE, GAPS, IN_AN_OUTAGE
from tiercron.store.runs import OPEN, REAL
from tiercron.store.tables import jobs, runs

HOUR = 3600
HOURS = 24

_SINCE = bindparam("since", type_=Double)


class Group(NamedTuple):
    """A job's runs of one hour that stand alike, and are neither plainly ok nor plainly skipped."""

    job: str
    hour: int
    """Counted from the start of the window; -1 for runs that reach into it."""
    status: str
    degraded: bool
    outage: bool
    last_slot: float
    last_id: int


class _Whole(FunctionElement[int]):
    """Rounds a positive number down. On SQLite, SQLAlchemy's `floor` calls Python for each row."""

    type = Integer()
    inherit_cache = True


@compiles(_Whole)
def _whole(element: _Whole, compiler: SQLCompiler, **options: Any) -> str:
    number = compiler.process(element.clauses, **options)
    return f"CAST({number if compiler.dialect.name == 'sqlite' else f'floor({number})'} AS INTEGER)"


_HOUR = _Whole((runs.c.slot - _SINCE) / HOUR).label("hour")
_EARLIER = literal_column("0 - 1", Integer).label("hour")


def _groups(hour: ColumnElement[int], *where: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    alike = runs.c.job, hour, runs.c.status, runs.c.degraded, IN_AN_OUTAGE
    latest = func.max(runs.c.last_slot), func.max(runs.c.id)
    return select(*alike, *latest).where(REAL, *where).group_by(*alike)


_PLAIN_SKIP = (runs.c.status == Status.SKIPPED) & (runs.c.slots == 1) & (IN_AN_OUTAGE == 0)
_OK = runs.c.status == Status.OK
_GROUPS = union_all(
    _groups(_HOUR, ANY_NOTABLE, ~_PLAIN_SKIP, runs.c.slot >= _SINCE),
    # `+ 0` keeps the planner off the index of every slot.
    _groups(_HOUR, OPEN, runs.c.slot + 0 >= _SINCE),
    _groups(_EARLIER, OPEN, runs.c.slot + 0 < _SINCE),
    _groups(_EARLIER, runs.c.id.in_(GAPS), runs.c.slot + 0 < _SINCE),
)


def notable(conn: Connection, since: float) -> list[Group]:
    """From `since` on; with older runs that are unfinished, and gaps that began earlier."""
    return [Group._make(row) for row in conn.execute(_GROUPS, {"since": since})]


def _in_hour(hour: int) -> ColumnElement[str]:
    start, end = runs.c.slot >= _SINCE + hour * HOUR, runs.c.slot < _SINCE + (hour + 1) * HOUR
    some = exists().where(REAL, start, end)
    return case((some.where(_OK), Status.OK.value), (some, Status.SKIPPED.value))


_HOURLY = select(*map(_in_hour, range(HOURS)))


def hourly(conn: Connection, since: float) -> Sequence[str | None]:
    """For each hour, `ok` if it has an ok run, else `skipped` if it has any run."""
    return conn.execute(_HOURLY, {"since": since}).one()


_ACTIVE = (
    select(jobs.c.name)
    .where(exists().where(runs.c.job == jobs.c.name, runs.c.slot >= _SINCE, REAL))
    .order_by(jobs.c.name)
    .limit(bindparam("limit"))
)


def active_jobs(conn: Connection, since: float, limit: int) -> list[str]:
    return list(conn.scalars(_ACTIVE, {"since": since, "limit": limit}))


_NAMES: Any = bindparam("names", expanding=True)
_HOURLY_BY_JOB = (
    select(runs.c.job, _HOUR, func.max(case((_OK, runs.c.id))), func.max(runs.c.id))
    .where(runs.c.job.in_(_NAMES), runs.c.slot >= _SINCE, REAL)
    .group_by(runs.c.job, _HOUR)
)


def hourly_by_job(
    conn: Connection, since: float, names: Sequence[str]
) -> Sequence[tuple[str, int, int | None, int]]:
    """Job, hour, the id of its last ok run and that of its last run."""
    return conn.execute(_HOURLY_BY_JOB, {"since": since, "names": names}).all()
