"""Find the runs that an incident is about."""

from collections.abc import Sequence
from math import inf

from tiercron.store.connection import Connection
from tiercron.store.runs import NOTABLE, OPEN, REAL
from tiercron.store.tables import Incident

_LOOK_BACK = 7 * 86400
"""A run may have been due long before its incident opened."""
_SETTLING = 60


def runs_of(conn: Connection, pairs: Sequence[tuple[Incident, str]]) -> Sequence[int | None]:
    """For each incident and job, the job's latest run that was not plainly ok while it lasted."""
    query = f"""
        SELECT id FROM runs
        WHERE job = :job AND slot BETWEEN :began - {_LOOK_BACK} AND :ended AND {REAL}
            AND ({OPEN} OR {NOTABLE} AND finished_at >= :began - {_SETTLING})
        ORDER BY slot DESC LIMIT 1
    """
    return [
        conn.value(query, job=job, began=it.opened_at, ended=it.healed_at or it.closed_at or inf)
        for it, job in pairs
    ]
