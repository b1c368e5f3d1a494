"""Batches as the batch worker sees them. Each write holds only under the worker's claim."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple
from uuid import uuid4

from sqlalchemy import Connection, bindparam, case, exists, func, insert, select, update

from tiercron.core.errors import TiercronError
from tiercron.core.messages import Hop
from tiercron.core.outcomes import Outcome
from tiercron.store import owners, spending
from tiercron.store.batches import AT_ONCE, OPEN, NewBatch, State, forget_lines, wake_if_done
from tiercron.store.runs import SUMMARY
from tiercron.store.spending import AttemptRecord
from tiercron.store.sql import chunks, rows
from tiercron.store.tables import BatchLine, BatchRow, Run, batch_lines, batches, runs


class TakenOver(TiercronError):
    """Another process has the batch now."""


class Settled(NamedTuple):
    line: BatchLine
    result: str
    attempt: AttemptRecord | None
    """None for a line that was never run."""


def claim(
    conn: Connection, owner: str, keys: Collection[str], now: float, most: int, run_id: int | None
) -> list[tuple[BatchRow, Run]]:
    """Those that are due, or all of one run. One is left to a host that alone has its key."""
    due = batches.c.next_at <= now if run_id is None else batches.c.run_id == run_id
    others = (daemon for daemon in owners.daemons(conn) if daemon.lease_until > now)
    theirs = {key for daemon in others for key in daemon.fingerprints.split()}.difference(keys)
    ours = func.coalesce(batches.c.fingerprint, "").not_in(theirs)
    free = select(batches.c.tag).where(OPEN, due, owners.BATCH_IS_FREE, ours)
    tags = conn.scalars(free.order_by(batches.c.next_at).limit(most)).all()
    taking = update(batches).where(batches.c.tag.in_(tags)).values(owner=owner, next_at=now)
    return [
        (row, rows(Run, conn.execute(select(*SUMMARY).where(runs.c.id == row.run_id)))[0])
        for row in rows(BatchRow, conn.execute(taking.returning(batches)))
    ]


def change(conn: Connection, row: BatchRow, now: float, /, **values: Any) -> BatchRow:
    """Gives the batch as it is then. Its run is woken once it waits for no batch."""
    ours = update(batches).where(batches.c.tag == row.tag, batches.c.owner == row.owner)
    changed = rows(BatchRow, conn.execute(ours.values(values).returning(batches)))
    if not changed:
        raise TakenOver
    if row.awaited and not changed[0].awaited:
        wake_if_done(conn, row.run_id, now)
    return changed[0]


def release(conn: Connection, row: BatchRow, now: float, next_at: float) -> None:
    again = case((batches.c.next_at == AT_ONCE, AT_ONCE), else_=next_at)
    change(conn, row, now, owner=None, next_at=None if row.state == State.CLOSED else again)


def _unsettled(row: BatchRow) -> Any:
    return (batch_lines.c.tag == row.tag) & batch_lines.c.request.is_not(None)


def unsettled_ids(conn: Connection, row: BatchRow) -> list[str]:
    query = select(batch_lines.c.id).where(_unsettled(row))
    return list(conn.scalars(query.order_by(batch_lines.c.at, batch_lines.c.step)))


def unsettled_lines(conn: Connection, row: BatchRow) -> list[BatchLine]:
    query = select(batch_lines).where(_unsettled(row))
    return rows(BatchLine, conn.execute(query.order_by(batch_lines.c.at, batch_lines.c.step)))


_SETTLE = update(batch_lines).where(
    batch_lines.c.run_id == bindparam("run"), batch_lines.c.id == bindparam("line")
)


def settle(conn: Connection, row: BatchRow, now: float, done: Sequence[Settled]) -> BatchRow:
    """Store results. Their cost replaces their reservations in the same commit."""
    made = [each.attempt for each in done if each.attempt]
    row = change(
        conn,
        row,
        now,
        held_usd=batches.c.held_usd - sum(each.line.usd or 0 for each in done),
        ran=batches.c.ran + len(made),
        answered=batches.c.answered + sum(each.outcome is Outcome.OK for each in made),
    )
    values = [
        {"run": row.run_id, "line": each.line.id, "request": None, "result": each.result}
        for each in done
    ]
    if values:
        conn.execute(_SETTLE, values)
    spending.record(conn, made)
    return row


def finish(
    conn: Connection, row: BatchRow, now: float, in_doubt: Sequence[AttemptRecord], **values: Any
) -> BatchRow:
    """No more results will come. What the batch still holds is given back, or is `in_doubt`."""
    row = change(conn, row, now, state=State.SETTLED, awaited=False, held_usd=0, **values)
    spending.record(conn, in_doubt)
    conn.execute(update(batch_lines).where(_unsettled(row)).values(request=None))
    forget_lines(conn, row.run_id)
    return row


def others_out(conn: Connection, row: BatchRow) -> bool:
    """Whether other batches take up the provider's queue for this model."""
    same = batches.c.provider == row.provider, batches.c.model == row.model
    out = batches.c.state.in_([State.CREATING, State.OUT])
    sending = (batches.c.state == State.READY) & batches.c.owner.is_not(None)
    ahead = out | (sending & (batches.c.tag < row.tag))
    return bool(conn.scalar(select(exists().where(OPEN, *same, ahead, batches.c.tag != row.tag))))


def requeue(conn: Connection, row: BatchRow, now: float, parts: int) -> BatchRow:
    """Move the lines to so many new batches, which go in turn."""
    ids = unsettled_ids(conn, row)
    about = row.run_id, row.job, Hop(row.provider, row.model), row.day, now
    for part in filter(None, (ids[start::parts] for start in range(parts))):
        new = NewBatch(uuid4().hex, *about, row.cancel_at, row.give_up_at, row.fingerprint)
        for some in chunks(part):
            moved = batch_lines.c.run_id == row.run_id, batch_lines.c.id.in_(some)
            conn.execute(update(batch_lines).where(*moved).values(tag=new.tag))
        usd = conn.scalar(select(func.sum(batch_lines.c.usd)).where(batch_lines.c.tag == new.tag))
        sums = {"lines": len(part), "size": row.size // parts, "held_usd": usd or 0}
        turn = {"state": State.READY, "in_turn": True, "next_at": now}
        conn.execute(insert(batches), new.values() | sums | turn)
    return finish(conn, row, now, (), lines=0)


def known_ids(conn: Connection, ids: Sequence[str]) -> set[str]:
    """Those of the provider's ids that are known to belong to a batch of ours."""
    return set(conn.scalars(select(batches.c.provider_id).where(batches.c.provider_id.in_(ids))))
