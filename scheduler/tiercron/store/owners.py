"""Leases, and the one cheap query by which a process learns of the others' work."""

from dataclasses import dataclass

from sqlalchemy import Connection, ScalarSelect, delete, func, select, text

from tiercron.store.outbox import UNSENT
from tiercron.store.runs import RELEASED, UNOWNED
from tiercron.store.sql import rows, upsert
from tiercron.store.tables import Owner, batches, key_use, outbox, owners, revisions, runs


@dataclass(frozen=True, slots=True)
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


def _revision(name: str) -> ScalarSelect[int]:
    return select(revisions.c.value).where(revisions.c.name == name).scalar_subquery()


BATCH_IS_FREE = batches.c.owner.is_(None) | batches.c.owner.not_in(select(owners.c.id))
_POLL = select(
    _revision("pools"),
    select(func.sum(key_use.c.requests)).scalar_subquery(),
    _revision("incidents"),
    _revision("claims"),
    select(func.min(outbox.c.next_at)).where(UNSENT).scalar_subquery(),
    select(func.min(runs.c.wake_at)).where(UNOWNED).scalar_subquery(),
    select(func.min(runs.c.deadline)).where(UNOWNED).scalar_subquery(),
    select(func.min(runs.c.slot)).where(RELEASED).scalar_subquery(),
    select(func.min(batches.c.next_at))
    .where(batches.c.next_at.is_not(None), BATCH_IS_FREE)
    .scalar_subquery(),
)


def poll(conn: Connection) -> PollState:
    return PollState(*conn.execute(_POLL).one())


def server_time(conn: Connection) -> float:
    """PostgreSQL's clock."""
    return float(conn.scalar(text("SELECT extract(epoch FROM clock_timestamp())")))


def renew(conn: Connection, owner: Owner) -> None:
    upsert(conn, owners, [{column.name: getattr(owner, column.name) for column in owners.c}])


def has(conn: Connection, owner: str) -> bool:
    return conn.scalar(select(owners.c.id).where(owners.c.id == owner)) is not None


def daemons(conn: Connection) -> list[Owner]:
    query = select(owners).where(owners.c.daemon).order_by(owners.c.started_at)
    return rows(Owner, conn.execute(query))


def survivors(conn: Connection, me: str, now: float, *, daemons: bool) -> list[str]:
    """Delete the owners whose lease has ended, daemons only if asked. Return the rest."""
    dead = delete(owners).where(owners.c.lease_until <= now, owners.c.id != me)
    conn.execute(dead if daemons else dead.where(~owners.c.daemon))
    return list(conn.scalars(select(owners.c.id)))


def leave(conn: Connection, owner: str) -> list[str]:
    """Delete this owner, and return the rest."""
    conn.execute(delete(owners).where(owners.c.id == owner))
    return list(conn.scalars(select(owners.c.id)))


def evict_daemons(conn: Connection, me: str) -> None:
    """For the holder of a SQLite home's lock, which proves that any other daemon is dead."""
    conn.execute(delete(owners).where(owners.c.daemon, owners.c.id != me))
