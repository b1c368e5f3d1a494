"""Reads for the list of jobs."""

from collections.abc import Sequence

from tiercron.store.connection import Connection
from tiercron.store.runs import REAL
from tiercron.store.tables import Run

RECENT = 8


def recent_runs(conn: Connection, names: Sequence[str], now: float) -> dict[str, list[Run]]:
    """Each job's newest runs up to `now`, oldest first, with id, slot, status and `degraded`."""
    query = f"""
        SELECT id, job, slot, status, degraded FROM runs
        WHERE job = :job AND {REAL} AND slot <= :now ORDER BY slot DESC LIMIT {RECENT}
    """
    return {name: conn.rows(Run, query, job=name, now=now)[::-1] for name in names}
