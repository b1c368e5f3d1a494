"""One cheap query by which an open page learns that it may be out of date."""

from sqlalchemy import Connection, func, select

from tiercron.store.outbox import UNSENT
from tiercron.store.runs import OPEN
from tiercron.store.tables import attempts, jobs, outbox, revisions, runs

_PARTS = (
    *(select(func.max(table.c.id)) for table in (runs, attempts, outbox)),
    select(func.sum(runs.c.id)).where(OPEN),
    select(func.count(runs.c.owner)).where(OPEN),
    select(func.sum(outbox.c.tries + 1)).where(UNSENT),
    select(func.sum(revisions.c.value)),
    select(func.max(jobs.c.accounted)),
)
_STATE = select(*(part.scalar_subquery() for part in _PARTS))


def state(conn: Connection) -> tuple[object, ...]:
    """Changes as runs come, start and end, and with requests, messages, incidents and pauses."""
    return tuple(conn.execute(_STATE).one())
