"""Make one run for each webhook event."""

from dataclasses import dataclass
from enum import Enum, auto

from tiercron.config.job import Job
from tiercron.core.outcomes import Trigger
from tiercron.store import marks, runs, slots, steps
from tiercron.store.connection import Connection
from tiercron.store.sql import insert_one
from tiercron.store.steps import NewStep

MOST_QUEUED = 1000


@dataclass(slots=True)
class Event:
    job: Job
    key: str | None
    """Events with the same key are one event."""
    payload: NewStep | None
    """Set to None, from any thread, to withdraw an event that has not been written yet."""


class EventRefusal(Enum):
    DISABLED = auto()
    QUEUE_FULL = auto()
    WITHDRAWN = auto()


# Waiting runs count too, or an outage would let any number pile up. `coalesce` keeps the planner
# on the index of this job's unfinished runs.
_QUEUED = f"SELECT count(*) FROM runs WHERE job = :job AND {runs.OPEN} AND coalesce(owner, '') = ''"


def accept(conn: Connection, events: list[Event]) -> list[int | EventRefusal]:
    """Give each event's run, which is an earlier one for a repeat, or say why it has none."""
    queued: dict[str, int] = {}
    payloads: list[tuple[int, NewStep]] = []

    def run_for(job: Job, key: str | None, payload: NewStep | None) -> int | EventRefusal:
        if key and (known := runs.find(conn, job.name, Trigger.WEBHOOK, key)):
            return known.id
        if payload is None:
            return EventRefusal.WITHDRAWN
        if not job.enabled:
            return EventRefusal.DISABLED
        if job.name not in queued:
            queued[job.name] = conn.value(_QUEUED, job=job.name) or 0
        if queued[job.name] >= MOST_QUEUED:
            return EventRefusal.QUEUE_FULL
        queued[job.name] += 1
        row = runs.triggered(job, Trigger.WEBHOOK, key, payload.started_at, payload.started_at)
        run_id = insert_one(conn, "runs", row | {"has_steps": True})
        payloads.append((run_id, marks.as_given(job, payload)))
        return run_id

    answers = [run_for(event.job, event.key, event.payload) for event in events]
    if payloads:
        steps.put(conn, payloads)
        slots.skip_paused(conn, payloads[-1][1].started_at)
    return answers
