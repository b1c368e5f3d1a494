"""Batches as the batch worker sees them. Each write holds only under the worker's claim."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple
from uuid import uuid4

from tiercron.core.errors import TiercronError
from tiercron.core.messages import Hop
from tiercron.core.outcomes import Outcome
from tiercron.store import owners, spending
from tiercron.store.batches import AT_ONCE, OPEN, NewBatch, State, forget_lines, wake_if_done
from tiercron.store.connection import Connection
from tiercron.store.runs import summaries
from tiercron.store.spending import AttemptRecord
from tiercron.store.sql import assignments, insert
from tiercron.store.tables import BatchLine, BatchRow, Run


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
    others = (daemon for daemon in owners.daemons(conn) if daemon.lease_until > now)
    theirs = {key for daemon in others for key in daemon.fingerprints.split()}.difference(keys)
    due = "next_at <= :now" if run_id is None else "run_id = :run"
    free = f"""
        SELECT tag FROM batches
        WHERE {OPEN} AND {due} AND {owners.BATCH_IS_FREE}
            AND coalesce(fingerprint, '') NOT IN :theirs
        ORDER BY next_at LIMIT :most
    """
    tags = conn.column(free, now=now, run=run_id, theirs=theirs, most=most)
    taking = "UPDATE batches SET owner = :owner, next_at = :now WHERE tag IN :tags RETURNING *"
    return [
        (row, summaries(conn, "id = :id", id=row.run_id)[0])
        for row in conn.rows(BatchRow, taking, tags=tags, owner=owner, now=now)
    ]


def change(conn: Connection, row: BatchRow, now: float, /, **values: Any) -> BatchRow:
    """Gives the batch as it is then. Its run is woken once it waits for no batch."""
    return _update(conn, row, now, assignments(values), **values)


def _update(
    conn: Connection, row: BatchRow, now: float, changes: str, /, **values: object
) -> BatchRow:
    query = f"UPDATE batches SET {changes} WHERE tag = :ours AND owner = :holder RETURNING *"
    if not (changed := conn.row(BatchRow, query, ours=row.tag, holder=row.owner, **values)):
        raise TakenOver
    if row.awaited and not changed.awaited:
        wake_if_done(conn, row.run_id, now)
    return changed


def release(conn: Connection, row: BatchRow, now: float, next_at: float) -> None:
    asked_again = conn.has(f"batches WHERE tag = :tag AND next_at = {AT_ONCE}", tag=row.tag)
    next_at = AT_ONCE if asked_again else next_at
    change(conn, row, now, owner=None, next_at=None if row.state == State.CLOSED else next_at)


_UNSETTLED = "tag = :tag AND request IS NOT NULL"


def unsettled_ids(conn: Connection, row: BatchRow) -> list[str]:
    query = f"SELECT id FROM batch_lines WHERE {_UNSETTLED} ORDER BY at, step"
    return conn.column(query, tag=row.tag)


def unsettled_lines(conn: Connection, row: BatchRow) -> list[BatchLine]:
    query = f"SELECT * FROM batch_lines WHERE {_UNSETTLED} ORDER BY at, step"
    return conn.rows(BatchLine, query, tag=row.tag)


def settle(conn: Connection, row: BatchRow, now: float, done: Sequence[Settled]) -> BatchRow:
    """Store results. Their cost replaces their reservations in the same commit."""
    made = [each.attempt for each in done if each.attempt]
    changed = _update(
        conn,
        row,
        now,
        "held_usd = held_usd - :usd, ran = ran + :ran, answered = answered + :answered",
        usd=sum(each.line.usd or 0 for each in done),
        ran=len(made),
        answered=sum(each.outcome is Outcome.OK for each in made),
    )
    conn.execute_many(
        "UPDATE batch_lines SET request = NULL, result = :result WHERE run_id = :run AND id = :id",
        ({"run": row.run_id, "id": each.line.id, "result": each.result} for each in done),
    )
    spending.record(conn, made)
    return changed


def finish(
    conn: Connection, row: BatchRow, now: float, in_doubt: Sequence[AttemptRecord], **values: Any
) -> BatchRow:
    """No more results will come. What the batch still holds is given back, or is `in_doubt`."""
    row = change(conn, row, now, state=State.SETTLED, awaited=False, held_usd=0, **values)
    spending.record(conn, in_doubt)
    conn.execute(f"UPDATE batch_lines SET request = NULL WHERE {_UNSETTLED}", tag=row.tag)
    forget_lines(conn, row.run_id)
    return row


def others_out(conn: Connection, row: BatchRow) -> bool:
    """Whether other batches take up the provider's queue for this model."""
    ahead = f"""
        batches WHERE {OPEN} AND provider = :provider AND model = :model AND tag != :tag AND (
            state IN ('creating', 'out') OR state = 'ready' AND owner IS NOT NULL AND tag < :tag
        )
    """
    return conn.has(ahead, provider=row.provider, model=row.model, tag=row.tag)


def requeue(conn: Connection, row: BatchRow, now: float, parts: int) -> BatchRow:
    """Move the lines to so many new batches, which go in turn."""
    ids = unsettled_ids(conn, row)
    about = row.run_id, row.job, Hop(row.provider, row.model), row.day, now
    for part in filter(None, (ids[start::parts] for start in range(parts))):
        new = NewBatch(uuid4().hex, *about, row.cancel_at, row.give_up_at, row.fingerprint)
        move = "UPDATE batch_lines SET tag = :tag WHERE run_id = :run AND id IN :ids"
        conn.execute(move, tag=new.tag, run=row.run_id, ids=part)
        usd = conn.value("SELECT sum(usd) FROM batch_lines WHERE tag = :tag", tag=new.tag)
        sums = {"lines": len(part), "size": row.size // parts, "held_usd": usd or 0}
        turn = {"state": State.READY, "in_turn": True, "next_at": now}
        insert(conn, "batches", [new.values() | sums | turn])
    return finish(conn, row, now, (), lines=0)


def known_ids(conn: Connection, ids: Sequence[str]) -> set[str]:
    """Those of the provider's ids that are known to belong to a batch of ours."""
    return set(conn.column("SELECT provider_id FROM batches WHERE provider_id IN :ids", ids=ids))
