"""One cheap query by which an open page learns that it may be out of date."""

from tiercron.store.connection import Connection
from tiercron.store.outbox import UNSENT
from tiercron.store.runs import OPEN

_STATE = f"""SELECT
    (SELECT max(id) FROM runs),
    (SELECT max(id) FROM attempts),
    (SELECT max(id) FROM outbox),
    (SELECT sum(id) FROM runs WHERE {OPEN}),
    (SELECT count(owner) FROM runs WHERE {OPEN}),
    (SELECT sum(tries + 1) FROM outbox WHERE {UNSENT}),
    (SELECT sum(value) FROM revisions),
    (SELECT max(accounted) FROM jobs)
"""


def state(conn: Connection) -> tuple[object, ...]:
    """Changes as runs come, start and end, and with requests, messages, incidents and pauses."""
    return conn.one(_STATE)
