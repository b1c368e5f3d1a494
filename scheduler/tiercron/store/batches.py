"""Batches as their runs see them: add lines, hand them over, and find the results."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    bindparam,
    case,
    delete,
    exists,
    func,
    insert,
    select,
    update,
)

from tiercron.core.messages import Hop
from tiercron.core.outcomes import Mode, Outcome, Status
from tiercron.store import spending
from tiercron.store.spending import NewReservation
from tiercron.store.sql import chunks, insert_new, rows
from tiercron.store.tables import BatchRow, attempts, batch_lines, batches, runs

OPEN = batches.c.next_at.is_not(None)
AT_ONCE = 0.0
"""As `next_at`, it also tells the process that has the batch to look at it again."""


class State(StrEnum):
    DRAFT = "draft"
    """Its run is adding lines."""
    READY = "ready"
    CREATING = "creating"
    """The provider has been asked for it, and may or may not have made it."""
    OUT = "out"
    CANCELLING = "cancelling"
    SETTLED = "settled"
    """Only the provider's files are left to delete."""
    CLOSED = "closed"


class BatchView(NamedTuple):
    """A batch for people and for JSON."""

    run: int
    job: str
    model: str
    id: str | None
    """The provider's."""
    key: str | None
    state: str
    """`sending`, `running`, `cancelling`, `ended` (its files are yet to be deleted) or `closed`."""
    awaited: bool
    requests: int
    answered: int
    reserved_usd: float
    cancel_at: float
    fault: str | None

    @classmethod
    def of(cls, row: BatchRow) -> "BatchView":
        about = row.run_id, row.job, f"{row.provider}/{row.model}", row.provider_id, row.key
        counts = row.lines, row.answered, max(0, row.held_usd)
        state = _SHOWN_AS.get(row.state, "sending")
        return cls(*about, state, row.awaited, *counts, row.cancel_at, row.fault)


_SHOWN_AS: dict[str, str] = {
    State.OUT: "running",
    State.CANCELLING: "cancelling",
    State.SETTLED: "ended",
    State.CLOSED: "closed",
}


class NewBatch(NamedTuple):
    tag: str
    run_id: int
    job: str
    hop: Hop
    day: str
    created_at: float
    cancel_at: float
    give_up_at: float
    fingerprint: str | None
    """Of any key of the pool, so that a host which has one sends it."""

    def values(self) -> dict[str, Any]:
        given = self._asdict()
        del given["hop"]
        counts = dict.fromkeys(
            ("held_usd", "lines", "size", "ran", "answered", "tries", "last_tries"), 0
        )
        start = {"state": State.DRAFT, "awaited": True, "in_turn": False, "makes_room": False}
        return given | self.hop._asdict() | counts | start | {"next_at": self.give_up_at}


class NewLine(NamedTuple):
    batch: NewBatch
    claim: str | None
    id: str
    step: str
    at: float
    request: bytes
    size: int
    reservation: NewReservation | None


def add_lines(conn: Connection, new: list[NewLine]) -> list[bool]:
    """Each line's reservation passes to its batch. False for a line that comes too late."""
    spending.record(conn, [line.reservation for line in new if line.reservation])
    groups: dict[tuple[NewBatch, str | None], list[NewLine]] = defaultdict(list)
    for line in new:
        groups[line.batch, line.claim].append(line)
    taken = set()
    for (batch, claim), lines in groups.items():
        if conn.scalar(select(runs.c.claim).where(runs.c.id == batch.run_id)) != claim:
            continue
        insert_new(conn, batches, [batch.values()])
        values = [
            {"run_id": batch.run_id, "tag": batch.tag, "usd": n.reservation and n.reservation.usd}
            | {"id": n.id, "step": n.step, "at": n.at, "request": n.request}
            for n in lines
        ]
        more = {
            "lines": batches.c.lines + len(lines),
            "size": batches.c.size + sum(line.size for line in lines),
            "held_usd": batches.c.held_usd + sum(n.reservation.usd for n in lines if n.reservation),
        }
        draft = batches.c.tag == batch.tag, batches.c.state == State.DRAFT
        if conn.execute(update(batches).where(*draft).values(more)).rowcount:
            conn.execute(insert(batch_lines), values)
            taken.add((batch, claim))
    return [(line.batch, line.claim) in taken for line in new]


class FoundLine(NamedTuple):
    provider: str
    model: str
    key: str | None
    fingerprint: str | None
    tag: str
    awaited: bool
    give_up_at: float
    provider_id: str | None
    fault: str | None
    at: float
    usd: float | None
    result: str | None


_FOUND = *batches.c[FoundLine._fields[:-3]], *batch_lines.c[FoundLine._fields[-3:]]
_FIND = select(batch_lines.c.id, *_FOUND).where(
    batch_lines.c.run_id == bindparam("run"),
    batch_lines.c.id.in_(bindparam("ids", expanding=True)),
    batches.c.tag == batch_lines.c.tag,
)


def find_lines(conn: Connection, wanted: list[tuple[int, str]]) -> list[FoundLine | None]:
    """By their runs and ids."""
    ids: dict[int, list[str]] = defaultdict(list)
    for run_id, line_id in wanted:
        ids[run_id].append(line_id)
    found = {
        (run_id, row.id): FoundLine(*row[1:])
        for run_id, its in ids.items()
        for row in conn.execute(_FIND, {"run": run_id, "ids": its})
    }
    return [found.get(each) for each in wanted]


def asked_again(conn: Connection, run_id: int) -> dict[str, FoundLine]:
    """By step, the lines of faulty batches for which the run has since made another call."""
    again = select(attempts.c.step).where(
        attempts.c.run_id == run_id, attempts.c.mode != Mode.BATCH
    )
    its = batch_lines.c.run_id == run_id, batches.c.tag == batch_lines.c.tag
    query = select(batch_lines.c.step, *_FOUND).where(*its, batches.c.fault.is_not(None))
    found = conn.execute(query.where(batch_lines.c.step.in_(again)))
    return {row.step: FoundLine(*row[1:]) for row in found}


def mark_unfit(conn: Connection, unfit: list[tuple[int, str, float, str]]) -> None:
    """Correct the attempts, by run, step and time, whose answers then failed the job's check."""
    for run_id, step, at, why in unfit:
        its = attempts.c.run_id == run_id, attempts.c.at == at, attempts.c.step == step
        wrong = update(attempts).where(*its, attempts.c.mode == Mode.BATCH)
        conn.execute(wrong.values(outcome=Outcome.MALFORMED, detail=why))


def of_run(conn: Connection, run_id: int) -> list[BatchRow]:
    its = select(batches).where(batches.c.run_id == run_id, (batches.c.lines > 0) | OPEN)
    return rows(BatchRow, conn.execute(its.order_by(batches.c.created_at, batches.c.tag)))


def unfinished(conn: Connection) -> list[BatchView]:
    found = conn.execute(select(batches).where(OPEN).order_by(batches.c.run_id))
    return list(map(BatchView.of, rows(BatchRow, found)))


def bring_forward(
    conn: Connection, which: ColumnElement[bool], cancel_at: float, **values: Any
) -> None:
    """Have these batches cancelled no later than then."""
    later = update(batches).where(which, OPEN, batches.c.awaited, batches.c.cancel_at > cancel_at)
    conn.execute(later.values(cancel_at=cancel_at, next_at=AT_ONCE, **values))


def follow_times(conn: Connection, run_id: int, cancel_at: float, give_up_at: float) -> None:
    bring_forward(conn, batches.c.run_id == run_id, cancel_at, give_up_at=give_up_at)


def make_room(conn: Connection, cap: spending.Cap, but: Collection[str], now: float) -> None:
    """Cancel the batches whose money a live call needs."""
    holding = (batches.c.held_usd > 0) & batches.c.day.startswith(cap.period)
    holding &= batches.c.tag.not_in(but) & (batches.c.job == (cap.job or batches.c.job))
    bring_forward(conn, holding, now, makes_room=True)


def hand_over(conn: Connection, run_id: int, wanted: Collection[str] | None, now: float) -> None:
    """As a run begins to wait. If it waits for batches, `wanted` has all that it has use for."""
    its = batches.c.run_id == run_id
    drafts = update(batches).where(its, batches.c.state == State.DRAFT)
    conn.execute(drafts.values(state=State.READY, next_at=AT_ONCE))
    if wanted is not None:
        _let_go(conn, its & batches.c.tag.not_in(wanted))
        wake_if_done(conn, run_id, now)  # One may have ended while the run was on its way here.


def wake_if_done(conn: Connection, run_id: int, now: float) -> None:
    if not conn.scalar(select(exists().where(batches.c.run_id == run_id, batches.c.awaited))):
        wake(conn, run_id, now)


def wake(conn: Connection, run_id: int, now: float) -> None:
    waiting = runs.c.id == run_id, runs.c.status == Status.WAITING, runs.c.wake_at > now
    conn.execute(update(runs).where(*waiting).values(wake_at=now))


def abandon(conn: Connection, run_ids: Sequence[int]) -> None:
    """These runs have ended, so their batches are to be cancelled, settled and deleted."""
    for ids in chunks(run_ids):
        _let_go(conn, batches.c.run_id.in_(ids))


def _let_go(conn: Connection, which: ColumnElement[bool]) -> None:
    conn.execute(
        update(batches).where(which, batches.c.awaited).values(awaited=False, next_at=AT_ONCE)
    )


def forget_lines(conn: Connection, run_id: int | None = None) -> None:
    """Delete the settled lines of runs that cannot be retried from their steps."""
    over = runs.c.finished_at.is_not(None) & ((runs.c.status == Status.OK) | ~runs.c.has_steps)
    done = select(batches.c.tag).where(
        batches.c.state.in_([State.SETTLED, State.CLOSED]), runs.c.id == batches.c.run_id, over
    )
    if run_id is not None:
        done = done.where(batches.c.run_id == run_id)
    conn.execute(delete(batch_lines).where(batch_lines.c.tag.in_(done)))


def forget_results(conn: Connection, run_id: int) -> None:
    its = batch_lines.c.run_id == run_id, batch_lines.c.result.is_not(None)
    conn.execute(delete(batch_lines).where(*its))


def failing_since(conn: Connection, job: str, hop: Hop, count: int) -> float | None:
    """When the last was tried, if batches answered nothing in the job's last so many runs."""
    its = batches.c.job == job, batches.c.provider == hop.provider, batches.c.model == hop.model
    telling = ~batches.c.awaited & ((batches.c.answered > 0) | batches.c.fault.is_not(None))
    query = select(func.sum(batches.c.answered), func.max(batches.c.created_at)).where(
        *its, telling
    )
    query = query.group_by(batches.c.run_id).order_by(batches.c.run_id.desc()).limit(count)
    latest = conn.execute(query).all()
    failing = len(latest) == count and not any(answered for answered, _ in latest)
    return float(latest[0][1]) if failing else None


def live_pace(conn: Connection, job: str, before: int, fewest: int) -> tuple[int, float] | None:
    """From the job's latest run with so many live answers: how many, and in how many seconds."""
    its = select(runs.c.id).where(runs.c.job == job, runs.c.id < before)
    latest = its.order_by(runs.c.slot.desc()).limit(10)
    count = func.sum(case((attempts.c.outcome == Outcome.OK, 1), else_=0))
    seconds = func.max(attempts.c.at + attempts.c.seconds) - func.min(attempts.c.at)
    live = attempts.c.run_id.in_(latest), attempts.c.mode == Mode.LIVE, attempts.c.task == ""
    # The hours between a first live call and those after the batch say nothing about the pace.
    early = exists().where(
        batches.c.run_id == attempts.c.run_id, batches.c.created_at >= attempts.c.at
    )
    query = select(count, seconds).where(*live, ~early)
    query = query.group_by(attempts.c.run_id).having(count >= fewest)
    found = conn.execute(query.order_by(attempts.c.run_id.desc()).limit(1)).first()
    return (int(found[0]), float(found[1])) if found else None


def longest_answer(conn: Connection, run_id: int) -> int:
    """In tokens, of those that the run's batches have given."""
    its = attempts.c.run_id == run_id, attempts.c.mode == Mode.BATCH
    return int(conn.scalar(select(func.max(attempts.c.output_tokens)).where(*its)) or 0)
