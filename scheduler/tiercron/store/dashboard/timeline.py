"""The last 24 hours. Runs that were plainly ok are only ever counted."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Integer,
    Select,
    bindparam,
    exists,
    func,
    literal_column,
    select,
    union_all,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from tiercron.store.runs import OPEN, REAL
from tiercron.store.standing import GAPS, IN_AN_OUTAGE, NOTABLE
from tiercron.store.tables import jobs, runs

HOUR = 3600
HOURS = 24

_SINCE = bindparam("since", type_=Double)


class Group(NamedTuple):
    """A job's runs of one hour that stand alike, and are anything but plainly ok."""

    job: str
    hour: int
    """Counted from the start of the window; -1 for runs that reach into it."""
    status: str
    degraded: bool
    outage: bool
    runs: int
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
    return select(*alike, func.count(), *latest).where(REAL, *where).group_by(*alike)


_GROUPS = union_all(
    _groups(_HOUR, NOTABLE, runs.c.slot >= _SINCE),
    # `+ 0` keeps the planner off the index of every slot.
    _groups(_EARLIER, OPEN, runs.c.slot + 0 < _SINCE),
    _groups(_EARLIER, runs.c.id.in_(GAPS), runs.c.slot + 0 < _SINCE),
)


def notable(conn: Connection, since: float) -> list[Group]:
    """From `since` on; with older runs that are unfinished, and gaps that began earlier."""
    return [Group._make(row) for row in conn.execute(_GROUPS, {"since": since})]


def _in_hour(hour: int) -> Select[int]:
    start = runs.c.slot >= _SINCE + hour * HOUR
    return select(func.count()).where(REAL, start, runs.c.slot < _SINCE + (hour + 1) * HOUR)


_HOURLY = select(*(_in_hour(hour).scalar_subquery() for hour in range(HOURS)))


def hourly(conn: Connection, since: float) -> Sequence[int]:
    """How many runs each hour has."""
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
    select(runs.c.job, _HOUR, func.count(), func.max(runs.c.id))
    .where(runs.c.job.in_(_NAMES), runs.c.slot >= _SINCE, REAL)
    .group_by(runs.c.job, _HOUR)
)


def hourly_by_job(
    conn: Connection, since: float, names: Sequence[str]
) -> Sequence[tuple[str, int, int, int]]:
    """Job, hour, the number of its runs and the id of the last."""
    return conn.execute(_HOURLY_BY_JOB, {"since": since, "names": names}).all()
