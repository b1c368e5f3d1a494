"""One run for people to read. What it did for its items is counted, and listed only in part."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from typing import NamedTuple

from tiercron.core.frozen import frozen
from tiercron.core.messages import Usage
from tiercron.core.outcomes import ITEM_STEPS, NOT_DONE, UNMET, StepKind
from tiercron.store import batches, confirmations
from tiercron.store import outbox as messages
from tiercron.store import steps as stored_steps
from tiercron.store.batches import BatchView
from tiercron.store.connection import Connection
from tiercron.store.reports import TOKENS
from tiercron.store.sql import whole_sums
from tiercron.store.tables import Attempt, Confirmation, OutboxMessage, Run, Step
from tiercron.store.wording import FAILED_EXPECT, outcome_words, with_mode

MOST_LISTED = 1000
"""Of the items' steps, of their attempts, and of deliveries."""
_MOST_SINGLE = 20

_DELIVERIES = "run_id = :run AND NOT question"


class NotDone(NamedTuple):
    number: int
    key: str
    status: str
    cause: str
    """It quotes nothing of the item."""
    detail: str
    sensitive: bool


@frozen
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


@frozen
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
    first = f"{stored_steps.OF_AN_ITEM} ORDER BY number, key LIMIT :most"
    counts = f"""
        SELECT status, count(*) FROM steps WHERE run_id = :run AND {stored_steps.OF_AN_ITEM}
        GROUP BY status
    """
    not_done = []
    # After a retry that did them all, the list is out of date.
    if (run.items_failed or run.items_blocked) and any(step.key == NOT_DONE for step in own):
        with suppress(ValueError):
            entries = stored_steps.whole(conn, run.id, NOT_DONE)[1][NOT_DONE]
            not_done = [NotDone(*entry) for entry in entries]
    in_order = f"ORDER BY id LIMIT {MOST_LISTED}"
    sent = messages.summaries(conn, f"{_DELIVERIES} {in_order}", run=run.id)
    return RunDetails(
        run,
        requests_of(conn, run.id, most),
        [step for step in own if step.key != NOT_DONE],
        stored_steps.summaries(conn, run.id, first, most=most),
        Counter(dict(conn.tuples(counts, run=run.id))),
        not_done,
        sent,
        [(each, 1) for each in sent] if len(sent) <= _MOST_SINGLE else _kinds(conn, run.id),
        conn.value(f"SELECT count(*) FROM outbox WHERE {_DELIVERIES}", run=run.id) or 0,
        [] if run.finished_at else confirmations.waiting(conn, run.id),
        messages.summaries(conn, f"run_id = :run AND question {in_order}", run=run.id),
        list(map(BatchView.of, batches.of_run(conn, run.id))),
    )


def requests_of(conn: Connection, run_id: int, most: int = MOST_LISTED) -> Requests:
    its, for_an_item = "SELECT * FROM attempts WHERE run_id = :run", f"step LIKE '{ITEM_STEPS}%'"
    listed = conn.rows(Attempt, f"{its} AND NOT {for_an_item}", run=run_id)
    newest = f"{its} AND {for_an_item} ORDER BY at DESC, id DESC LIMIT :most"
    listed += conn.rows(Attempt, newest, run=run_id, most=most)
    listed.sort(key=lambda attempt: (attempt.at, attempt.id))
    # Requests of an unknown price are summed apart, so that they make the whole cost unknown.
    query = f"""
        SELECT provider, model, mode, outcome, detail LIKE '{UNMET}%' AS unmet,
            count(*), {whole_sums(*TOKENS)}, sum(cost_usd)
        FROM attempts WHERE run_id = :run
        GROUP BY provider, model, mode, outcome, unmet, cost_usd IS NULL
    """
    usage, for_items = Usage(), Counter[tuple[str, str]]()
    for provider, model, mode, outcome, was_unmet, count, *used in conn.execute(query, run=run_id):
        usage += Usage(*used)
        words = FAILED_EXPECT if was_unmet else outcome
        for_items[with_mode(provider, model, mode), words] += count
    own = (a for a in listed if not a.step.startswith(ITEM_STEPS))
    for_items -= Counter((with_mode(a.provider, a.model, a.mode), outcome_words(a)[0]) for a in own)
    return Requests(listed, usage, for_items)


def _kinds(conn: Connection, run_id: int) -> list[tuple[OutboxMessage, int]]:
    # A file's error names the file, so there may be as many of those as there are files.
    query = f"""
        SELECT min(id), count(DISTINCT path) + count(*) - count(path)
        FROM outbox WHERE {_DELIVERIES}
        GROUP BY target, sent_at IS NULL, error IS NULL, CASE WHEN path IS NULL THEN error END
    """
    return messages.with_counts(conn, dict(conn.tuples(query, run=run_id)))


def first_asking(details: RunDetails) -> list[Step]:
    """The first step that asked a model for an item's output, if there is one."""
    asking = (s for s in details.item_steps if s.kind == StepKind.MODEL)
    return [step for step in asking if step.key.count("/") == 2][:1]
