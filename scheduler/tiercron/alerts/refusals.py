"""One incident for all of a run's `http` requests to one host that were given up."""

from collections.abc import Iterable

from tiercron.alerts.subjects import Kind
from tiercron.alerts.tracker import IncidentTracker
from tiercron.store import incidents, outbox
from tiercron.store.connection import Connection
from tiercron.store.incidents import IncidentEvent
from tiercron.store.runtime import Runtime
from tiercron.store.tables import OutboxMessage

_MOST_CAUSES, _MOST_RUNS = 5, 10


def name_of(message: OutboxMessage) -> str:
    """What the incident is about: another job's success at this host proves nothing."""
    return f"{message.target} for {message.job}"


def give_up(
    conn: Connection, refused: list[tuple[OutboxMessage, str, float]]
) -> list[IncidentEvent]:
    """Mark the messages and report them in one transaction, so that a crash hides none."""
    outbox.give_up(conn, [(m, f"{cause}{_which(m)}", at) for m, cause, at in refused])
    lots = {(message.run_id, message.target): message for message, _, _ in refused}
    events = {lot: _event(conn, message) for lot, message in lots.items()}
    incidents.report(conn, [(event, refused[-1][2]) for event in events.values()])
    return [events[message.run_id, message.target] for message, _, _ in refused]


async def settle(
    runtime: Runtime, tracker: IncidentTracker, latest: Iterable[OutboxMessage], *, ended: bool
) -> None:
    """After a round, heal the incident of each job whose requests all went, or let it be told."""
    for message in latest:
        if (name := name_of(message)) in tracker.unresolved(Kind.TARGET):
            if await runtime.store.read(outbox.latest_all_sent, message):
                tracker.heal([Kind.TARGET.of(name)])
            elif ended:
                await tracker.report(IncidentEvent(Kind.TARGET.of(name)))


def _which(message: OutboxMessage) -> str:
    return f" for item {message.title[:200]}" if message.title and not message.sensitive else ""


def _event(conn: Connection, message: OutboxMessage) -> IncidentEvent:
    errors, total = outbox.given_up(conn, message)
    causes = sorted({error.partition(" for item ")[0] for error in errors})[:_MOST_CAUSES]
    body = f"{len(errors):,} of {total:,} requests of run {message.run_id} did not go through "
    body += f"({'; '.join(causes)}). `tiercron show {message.run_id}` lists them. "
    body += f"Once the cause is fixed, `tiercron retry {message.run_id}` sends them again."
    if others := outbox.runs_given_up(conn, message, _MOST_RUNS):
        body += f" Other runs with such requests: {', '.join(map(str, others))}."
    name = name_of(message)
    # Not settled, so that the alert waits for the run's other requests.
    return IncidentEvent(Kind.TARGET.of(name), f"delivery to {name} failed", body, settled=False)
