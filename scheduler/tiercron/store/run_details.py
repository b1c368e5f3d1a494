"""One run for people to read. What it did for its items is counted, and listed only in part."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, case, func, select

from tiercron.core.messages import Usage
from tiercron.core.outcomes import ITEM_STEPS, NOT_DONE, UNMET, StepKind
from tiercron.store import batches, confirmations
from tiercron.store import outbox as messages
from tiercron.store import steps as stored_steps
from tiercron.store.batches import BatchView
from tiercron.store.sql import first_row, rows
from tiercron.store.tables import (
    Attempt,
    Confirmation,
    OutboxMessage,
    Run,
    Step,
    attempts,
    outbox,
    steps,
)
from tiercron.store.wording import FAILED_EXPECT, outcome_words, with_mode

MOST_LISTED = 1000
"""Of the items' steps, of their attempts, and of deliveries."""
_MOST_SINGLE = 20

_ITEM_ATTEMPT = attempts.c.step.startswith(ITEM_STEPS)
_DELIVERY = ~outbox.c.question
_TOKENS = attempts.c["input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"]


class NotDone(NamedTuple):
    number: int
    key: str
    status: str
    cause: str
    """It quotes nothing of the item."""
    detail: str
    sensitive: bool


@dataclass(frozen=True, slots=True)
class Requests:
    """A run's attempts. Of those for items, `listed` has only the last."""

    listed: Sequence[Attempt]
    usage: Usage
    for_items: Counter[tuple[str, str]]
    """By model and outcome."""

    @property
    def own(self) -> list[Attempt]:
        return [attempt for attempt in self.listed if not attempt.step.startswith(ITEM_STEPS)]

    @property
    def omitted(self) -> int:
        return self.for_items.total() - (len(self.listed) - len(self.own))


@dataclass(frozen=True, slots=True)
class RunDetails:
    run: Run
    requests: Requests
    steps: Sequence[Step]
    """The run's own."""
    item_steps: Sequence[Step]
    item_step_counts: Counter[str]
    """By status."""
    not_done: Sequence[NotDone]
    messages: Sequence[OutboxMessage]
    deliveries: Sequence[tuple[OutboxMessage, int]]
    """Each with 1. If there are many, one of each kind, with how many stand like it.
    A file that was written several times counts once."""
    delivery_count: int
    awaiting: Sequence[Confirmation]
    """The tool calls that a person is to decide on."""
    questions: Sequence[OutboxMessage]
    """The messages that have asked a person."""
    batches: Sequence[BatchView] = ()
    item_names: Mapping[str, str] = field(default_factory=dict)
    """By `item/12`, for the items that a command mentions."""

    @property
    def more_not_done(self) -> int:
        return (self.run.items_failed or 0) + (self.run.items_blocked or 0) - len(self.not_done)


def read(conn: Connection, run: Run, most: int = MOST_LISTED) -> RunDetails:
    """`most` is how many of the items' steps and attempts are listed."""
    own = stored_steps.of_run(conn, run.id, with_items=False)
    of_items = steps.c.run_id == run.id, stored_steps.OF_AN_ITEM
    first = stored_steps.SUMMARY.where(*of_items).order_by(steps.c.number, steps.c.key).limit(most)
    counts = select(steps.c.status, func.count()).where(*of_items).group_by(steps.c.status)
    not_done = []
    # After a retry that did them all, the list is out of date.
    if (run.items_failed or run.items_blocked) and any(step.key == NOT_DONE for step in own):
        with suppress(ValueError):
            entries = stored_steps.whole(conn, run.id, NOT_DONE)[1][NOT_DONE]
            not_done = [NotDone(*entry) for entry in entries]
    query = select(*messages.SUMMARY).where(outbox.c.run_id == run.id).order_by(outbox.c.id)
    sent = rows(OutboxMessage, conn.execute(query.where(_DELIVERY).limit(MOST_LISTED)))
    return RunDetails(
        run,
        requests_of(conn, run.id, most),
        [step for step in own if step.key != NOT_DONE],
        rows(Step, conn.execute(first)),
        Counter(dict(conn.execute(counts).all())),
        not_done,
        sent,
        [(each, 1) for each in sent] if len(sent) <= _MOST_SINGLE else _kinds(conn, run.id),
        conn.execute(select(func.count()).where(outbox.c.run_id == run.id, _DELIVERY)).scalar_one(),
        [] if run.finished_at else confirmations.waiting(conn, run.id),
        rows(OutboxMessage, conn.execute(query.where(~_DELIVERY).limit(MOST_LISTED))),
        list(map(BatchView.of, batches.of_run(conn, run.id))),
    )


def requests_of(conn: Connection, run_id: int, most: int = MOST_LISTED) -> Requests:
    its = attempts.c.run_id == run_id
    newest = select(attempts).where(its).order_by(attempts.c.at.desc(), attempts.c.id.desc())
    listed = rows(Attempt, conn.execute(newest.where(~_ITEM_ATTEMPT)))
    listed += rows(Attempt, conn.execute(newest.where(_ITEM_ATTEMPT).limit(most)))
    listed.sort(key=lambda attempt: (attempt.at, attempt.id))
    unmet = attempts.c.detail.startswith(UNMET).label("unmet")
    alike: list[ColumnElement[Any]] = [*attempts.c["provider", "model", "mode", "outcome"], unmet]
    sums = (func.sum(column).cast(BigInteger) for column in _TOKENS)
    query = select(*alike, func.count(), *sums, func.sum(attempts.c.cost_usd)).where(its)
    # Requests of an unknown price are summed apart, so that they make the whole cost unknown.
    query = query.group_by(*alike, attempts.c.cost_usd.is_(None))
    usage, for_items = Usage(), Counter[tuple[str, str]]()
    for provider, model, mode, outcome, was_unmet, count, *used in conn.execute(query):
        usage += Usage(*used)
        words = FAILED_EXPECT if was_unmet else outcome
        for_items[with_mode(provider, model, mode), words] += count
    own = (a for a in listed if not a.step.startswith(ITEM_STEPS))
    for_items -= Counter((with_mode(a.provider, a.model, a.mode), outcome_words(a)[0]) for a in own)
    return Requests(listed, usage, for_items)


def _kinds(conn: Connection, run_id: int) -> list[tuple[OutboxMessage, int]]:
    alike = outbox.c.target, outbox.c.sent_at.is_(None), outbox.c.error.is_(None)
    # A file's error names the file, so there may be as many of those as there are files.
    cause = case((outbox.c.path.is_(None), outbox.c.error))
    count = func.count(outbox.c.path.distinct()) + func.count() - func.count(outbox.c.path)
    query = select(func.min(outbox.c.id), count).where(outbox.c.run_id == run_id, _DELIVERY)
    return messages.with_counts(conn, dict(conn.execute(query.group_by(*alike, cause)).all()))


def step_named(conn: Connection, run_id: int, key: str) -> Step | None:
    query = stored_steps.SUMMARY.where(steps.c.run_id == run_id, steps.c.key == key)
    return first_row(Step, conn.execute(query))


def first_asking(details: RunDetails) -> list[Step]:
    """The first step that asked a model for an item's output, if there is one."""
    asking = (s for s in details.item_steps if s.kind == StepKind.MODEL)
    return [step for step in asking if step.key.count("/") == 2][:1]
