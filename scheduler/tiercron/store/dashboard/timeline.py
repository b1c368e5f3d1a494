"""The last 24 hours. Runs that were ok or plainly skipped are read only for the lanes shown."""

from collections.abc import Sequence
from typing import NamedTuple

from tiercron.store.connection import Connection
from tiercron.store.health_reads import ANY_NOTABLE, GAPS, IN_AN_OUTAGE
from tiercron.store.runs import OPEN, REAL

HOUR = 3600
HOURS = 24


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


def _hour(conn: Connection) -> str:
    """PostgreSQL's cast would round up, and SQLite may have no `floor`."""
    return f"CAST({'floor' if conn.is_postgres else ''}((slot - :since) / {HOUR}) AS INTEGER)"


def _groups(hour: str, where: str) -> str:
    return f"""
        SELECT job, {hour} AS hour, status, degraded, {IN_AN_OUTAGE} AS outage,
            max(last_slot), max(id)
        FROM runs WHERE {REAL} AND {where} GROUP BY job, hour, status, degraded, outage
    """


def notable(conn: Connection, since: float) -> list[Group]:
    """From `since` on; with older runs that are unfinished, and gaps that began earlier."""
    plain_skip = f"status = 'skipped' AND slots = 1 AND {IN_AN_OUTAGE} = 0"
    parts = (
        _groups(_hour(conn), f"{ANY_NOTABLE} AND NOT ({plain_skip}) AND slot >= :since"),
        # `+ 0` keeps the planner off the index of every slot.
        _groups(_hour(conn), f"{OPEN} AND slot + 0 >= :since"),
        _groups("-1", f"{OPEN} AND slot + 0 < :since"),
        _groups("-1", f"id IN ({GAPS}) AND slot + 0 < :since"),
    )
    return list(map(Group._make, conn.execute(" UNION ALL ".join(parts), since=since)))


def hourly(conn: Connection, since: float) -> Sequence[str | None]:
    """For each hour, `ok` if it has an ok run, else `skipped` if it has any run."""
    some = f"SELECT 1 FROM runs WHERE {REAL} AND slot >= :start AND slot < :start + {HOUR}"
    query = f"""
        SELECT CASE WHEN EXISTS ({some} AND status = 'ok') THEN 'ok'
            WHEN EXISTS ({some}) THEN 'skipped' END
    """
    return [conn.value(query, start=since + hour * HOUR) for hour in range(HOURS)]


def active_jobs(conn: Connection, since: float, limit: int) -> list[str]:
    query = f"""
        SELECT name FROM jobs
        WHERE EXISTS (SELECT 1 FROM runs WHERE job = jobs.name AND slot >= :since AND {REAL})
        ORDER BY name LIMIT :most
    """
    return conn.column(query, since=since, most=limit)


def hourly_by_job(
    conn: Connection, since: float, names: Sequence[str]
) -> Sequence[tuple[str, int, int | None, int]]:
    """Job, hour, the id of its last ok run and that of its last run."""
    query = f"""
        SELECT job, {_hour(conn)} AS hour, max(id) FILTER (WHERE status = 'ok'), max(id)
        FROM runs WHERE job IN :names AND slot >= :since AND {REAL} GROUP BY job, hour
    """
    return conn.tuples(query, since=since, names=names)
