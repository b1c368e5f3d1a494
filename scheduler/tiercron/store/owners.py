"""Leases, and the one cheap query by which a process learns of the others' work."""

from tiercron.core.frozen import frozen
from tiercron.store.connection import Connection
from tiercron.store.outbox import UNSENT
from tiercron.store.runs import RELEASED, UNOWNED
from tiercron.store.sql import upsert
from tiercron.store.tables import Owner


@frozen
class PollState:
    pools: int | None
    requests: int | None
    incidents: int | None
    claims: int | None
    next_message: float | None
    next_wake: float | None
    next_deadline: float | None
    oldest_released: float | None
    next_batch: float | None = None


BATCH_IS_FREE = "(batches.owner IS NULL OR batches.owner NOT IN (SELECT id FROM owners))"
_POLL = f"""SELECT
    (SELECT value FROM revisions WHERE name = 'pools'),
    (SELECT sum(requests) FROM key_use),
    (SELECT value FROM revisions WHERE name = 'incidents'),
    (SELECT value FROM revisions WHERE name = 'claims'),
    (SELECT min(next_at) FROM outbox WHERE {UNSENT}),
    (SELECT min(wake_at) FROM runs WHERE {UNOWNED}),
    (SELECT min(deadline) FROM runs WHERE {UNOWNED}),
    (SELECT min(slot) FROM runs WHERE {RELEASED}),
    (SELECT min(next_at) FROM batches WHERE next_at IS NOT NULL AND {BATCH_IS_FREE})
"""


def poll(conn: Connection) -> PollState:
    return PollState(*conn.one(_POLL))


def server_time(conn: Connection) -> float:
    """PostgreSQL's clock."""
    return float(*conn.one("SELECT extract(epoch FROM clock_timestamp())"))


def renew(conn: Connection, owner: Owner) -> None:
    upsert(conn, "owners", [vars(owner)], key="id")


def has(conn: Connection, owner: str) -> bool:
    return conn.has("owners WHERE id = :id", id=owner)


def daemons(conn: Connection) -> list[Owner]:
    return conn.rows(Owner, "SELECT * FROM owners WHERE daemon ORDER BY started_at")


def leased(conn: Connection, now: float) -> list[Owner]:
    """Those whose lease has not ended. It suits every format."""
    query = "SELECT id, pid, host, lease_until FROM owners WHERE lease_until > :now"
    return conn.rows(Owner, query, now=now)


def survivors(conn: Connection, me: str, now: float, *, daemons: bool) -> list[str]:
    """Delete the owners whose lease has ended, daemons only if asked. Return the rest."""
    dead = "DELETE FROM owners WHERE lease_until <= :now AND id != :me"
    conn.execute(dead if daemons else f"{dead} AND NOT daemon", me=me, now=now)
    return conn.column("SELECT id FROM owners")


def others(conn: Connection, owner: str) -> list[str]:
    return conn.column("SELECT id FROM owners WHERE id != :id", id=owner)


def leave(conn: Connection, owner: str) -> list[str]:
    """Delete this owner, and return the rest."""
    conn.execute("DELETE FROM owners WHERE id = :id", id=owner)
    return conn.column("SELECT id FROM owners")


def evict_daemons(conn: Connection, me: str) -> None:
    """For the holder of a SQLite home's lock, which proves that any other daemon is dead."""
    conn.execute("DELETE FROM owners WHERE daemon AND id != :me", me=me)
