"""Batches as their runs see them: add lines, hand them over, and find the results."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from tiercron.core.messages import Hop
from tiercron.store import spending
from tiercron.store.connection import Connection
from tiercron.store.spending import NewReservation
from tiercron.store.sql import insert, insert_new
from tiercron.store.tables import BatchRow

OPEN = "batches.next_at IS NOT NULL"
AT_ONCE = 0.0
"""As `next_at`, it also tells the process that has the batch to look at it again."""
_LONGEST_GAP = 150
"""Between two answers. A limit for a minute causes no longer one."""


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
        if conn.value("SELECT claim FROM runs WHERE id = :id", id=batch.run_id) != claim:
            continue
        insert_new(conn, "batches", [batch.values()])
        values = [
            {"run_id": batch.run_id, "tag": batch.tag, "usd": n.reservation and n.reservation.usd}
            | {"id": n.id, "step": n.step, "at": n.at, "request": n.request}
            for n in lines
        ]
        query = """
            UPDATE batches
            SET lines = lines + :lines, size = size + :size, held_usd = held_usd + :usd
            WHERE tag = :tag AND state = 'draft'
        """
        usd = sum(line.reservation.usd for line in lines if line.reservation)
        size = sum(line.size for line in lines)
        if conn.changed(query, tag=batch.tag, lines=len(lines), size=size, usd=usd):
            insert(conn, "batch_lines", values)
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


_FOUND = f"{', '.join(FoundLine._fields)} FROM batch_lines JOIN batches USING (tag)"


def find_lines(conn: Connection, wanted: list[tuple[int, str]]) -> list[FoundLine | None]:
    """By their runs and ids."""
    ids: dict[int, list[str]] = defaultdict(list)
    for run_id, line_id in wanted:
        ids[run_id].append(line_id)
    query = f"SELECT id, {_FOUND} WHERE batch_lines.run_id = :run AND id IN :ids"
    found = {
        (run_id, line_id): FoundLine(*line)
        for run_id, its in ids.items()
        for line_id, *line in conn.execute(query, run=run_id, ids=its)
    }
    return [found.get(each) for each in wanted]


def answered_ids(conn: Connection, run_id: int) -> list[str]:
    query = """
        SELECT id FROM batch_lines WHERE run_id = :run AND result IS NOT NULL
            AND step IN (SELECT step FROM attempts WHERE run_id = :run AND outcome = 'ok')
    """
    return conn.column(query, run=run_id)


def asked_again(conn: Connection, run_id: int) -> dict[str, FoundLine]:
    """By step, the lines of faulty batches for which the run has since made another call."""
    query = f"""
        SELECT step, {_FOUND}
        WHERE batch_lines.run_id = :run AND fault IS NOT NULL
            AND step IN (SELECT step FROM attempts WHERE run_id = :run AND mode != 'batch')
    """
    return {step: FoundLine(*line) for step, *line in conn.execute(query, run=run_id)}


def mark_unfit(conn: Connection, unfit: list[tuple[int, str, float, str]]) -> None:
    """Correct the attempts, by run, step and time, whose answers then failed the job's check."""
    query = """
        UPDATE attempts SET outcome = 'malformed', detail = :why
        WHERE run_id = :run AND at = :at AND step = :step AND mode = 'batch'
    """
    for run_id, step, at, why in unfit:
        conn.execute(query, run=run_id, step=step, at=at, why=why)


def of_run(conn: Connection, run_id: int) -> list[BatchRow]:
    its = f"SELECT * FROM batches WHERE run_id = :run AND (lines > 0 OR {OPEN})"
    return conn.rows(BatchRow, f"{its} ORDER BY created_at, tag", run=run_id)


def unfinished(conn: Connection) -> list[BatchView]:
    found = conn.rows(BatchRow, f"SELECT * FROM batches WHERE {OPEN} ORDER BY run_id")
    return list(map(BatchView.of, found))


_SOONER = f"cancel_at = :cancel_at, next_at = {AT_ONCE}"
_DUE_LATER = f"{OPEN} AND awaited AND cancel_at > :cancel_at"


def follow_times(conn: Connection, run_id: int, cancel_at: float, give_up_at: float) -> None:
    """Have the run's batches cancelled no later than then."""
    query = f"""
        UPDATE batches SET {_SOONER}, give_up_at = :give_up_at WHERE run_id = :run AND {_DUE_LATER}
    """
    conn.execute(query, run=run_id, cancel_at=cancel_at, give_up_at=give_up_at)


def make_room(conn: Connection, cap: spending.Cap, but: Collection[str], now: float) -> None:
    """Cancel the batches whose money a live call needs."""
    query = f"""
        UPDATE batches SET {_SOONER}, makes_room = TRUE
        WHERE held_usd > 0 AND day LIKE :period AND :job IN ('', job) AND tag NOT IN :but
            AND {_DUE_LATER}
    """
    conn.execute(query, period=f"{cap.period}%", job=cap.job, but=but, cancel_at=now)


_LET_GO = f"UPDATE batches SET awaited = FALSE, next_at = {AT_ONCE} WHERE awaited"


def hand_over(conn: Connection, run_id: int, wanted: Collection[str] | None, now: float) -> None:
    """As a run begins to wait. If it waits for batches, `wanted` has all that it has use for."""
    ready = f"UPDATE batches SET state = 'ready', next_at = {AT_ONCE}"
    conn.execute(f"{ready} WHERE run_id = :run AND state = 'draft'", run=run_id)
    if wanted is not None:
        conn.execute(f"{_LET_GO} AND run_id = :run AND tag NOT IN :tags", run=run_id, tags=wanted)
        wake_if_done(conn, run_id, now)  # One may have ended while the run was on its way here.


def wake_if_done(conn: Connection, run_id: int, now: float) -> None:
    if not conn.has("batches WHERE run_id = :run AND awaited", run=run_id):
        wake(conn, run_id, now)


def wake(conn: Connection, run_id: int, now: float) -> None:
    query = (
        "UPDATE runs SET wake_at = :now WHERE id = :id AND status = 'waiting' AND wake_at > :now"
    )
    conn.execute(query, id=run_id, now=now)


def abandon(conn: Connection, run_ids: Sequence[int]) -> None:
    """These runs have ended, so their batches are to be cancelled, settled and deleted."""
    if run_ids:
        conn.execute(f"{_LET_GO} AND run_id IN :ids", ids=run_ids)


def forget_lines(conn: Connection, run_id: int | None = None) -> None:
    """Delete the settled lines of runs that cannot be retried from their steps."""
    its = "" if run_id is None else "AND batches.run_id = :run"
    query = f"""
        DELETE FROM batch_lines WHERE tag IN (
            SELECT tag FROM batches JOIN runs ON runs.id = batches.run_id
            WHERE state IN ('settled', 'closed') {its}
                AND finished_at IS NOT NULL AND (status = 'ok' OR NOT has_steps)
        )
    """
    conn.execute(query, run=run_id)


def forget_results(conn: Connection, run_id: int) -> None:
    conn.execute("DELETE FROM batch_lines WHERE run_id = :run AND result IS NOT NULL", run=run_id)


def failing_since(conn: Connection, job: str, hop: Hop, count: int) -> float | None:
    """When the last was tried, if batches answered nothing in the job's last so many runs."""
    query = """
        SELECT sum(answered), max(created_at) FROM batches
        WHERE job = :job AND provider = :provider AND model = :model
            AND NOT awaited AND (answered > 0 OR fault IS NOT NULL)
        GROUP BY run_id ORDER BY run_id DESC LIMIT :count
    """
    latest = conn.tuples(query, job=job, count=count, **hop._asdict())
    failing = len(latest) == count and not any(answered for answered, _ in latest)
    return float(latest[0][1]) if failing else None


def live_pace(conn: Connection, job: str, before: int, fewest: int) -> tuple[int, float] | None:
    """From the job's latest run with so many live answers: how many, and in how many seconds."""
    # The hours between a first live call and those after the batch say nothing about the pace.
    live = """
        attempts WHERE mode = 'live' AND task = '' AND outcome = 'ok' AND NOT EXISTS (
            SELECT 1 FROM batches
            WHERE batches.run_id = attempts.run_id AND created_at >= attempts.at
        )
    """
    query = f"""
        SELECT run_id FROM {live} AND run_id IN (
            SELECT id FROM runs WHERE job = :job AND id < :before ORDER BY slot DESC LIMIT 10
        )
        GROUP BY run_id HAVING count(*) >= :fewest ORDER BY run_id DESC LIMIT 1
    """
    if (run_id := conn.value(query, job=job, before=before, fewest=fewest)) is None:
        return None
    query = f"SELECT at, at + seconds FROM {live} AND run_id = :run ORDER BY at"
    calls = conn.tuples(query, run=run_id)
    seconds, until = 0.0, calls[0][0]
    for start, end in calls:
        until = max(until, start - _LONGEST_GAP)  # Nor does an outage.
        seconds, until = seconds + max(end - until, 0), max(until, end)
    return len(calls), seconds


def longest_answer(conn: Connection, run_id: int) -> int:
    """In tokens, of those that the run's batches have given."""
    query = "SELECT max(output_tokens) FROM attempts WHERE run_id = :run AND mode = 'batch'"
    return conn.value(query, run=run_id) or 0
