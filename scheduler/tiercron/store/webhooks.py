"""Make one run for each webhook event."""

from dataclasses import dataclass
from enum import Enum, auto

from sqlalchemy import Connection, bindparam, func, insert, select

from tiercron.config.job import Job
from tiercron.core.outcomes import Trigger
from tiercron.store import marks, runs, slots, steps, tables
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


_run = tables.runs.c
_ITS = _run.job == bindparam("job")
_KNOWN = select(_run.id).where(_ITS, _run.trigger == Trigger.WEBHOOK, _run.key == bindparam("key"))
# Waiting runs count too, or an outage would let any number pile up. `coalesce` keeps the planner
# on the index of this job's unfinished runs.
_QUEUED = select(func.count()).where(_ITS, runs.OPEN, func.coalesce(_run.owner, "") == "")
_INSERT = insert(tables.runs).returning(_run.id)


def accept(conn: Connection, events: list[Event]) -> list[int | EventRefusal]:
    """Give each event's run, which is an earlier one for a repeat, or say why it has none."""
    queued: dict[str, int] = {}
    payloads: list[tuple[int, NewStep]] = []

    def run_for(job: Job, key: str | None, payload: NewStep | None) -> int | EventRefusal:
        if key and (known := conn.scalar(_KNOWN, {"job": job.name, "key": key})):
            return int(known)
        if payload is None:
            return EventRefusal.WITHDRAWN
        if not job.enabled:
            return EventRefusal.DISABLED
        if job.name not in queued:
            queued[job.name] = conn.execute(_QUEUED, {"job": job.name}).scalar_one()
        if queued[job.name] >= MOST_QUEUED:
            return EventRefusal.QUEUE_FULL
        queued[job.name] += 1
        row = runs.triggered(job, Trigger.WEBHOOK, key, payload.started_at, payload.started_at)
        run_id: int = conn.execute(_INSERT, row | {"has_steps": True}).scalar_one()
        payloads.append((run_id, marks.as_given(job, payload)))
        return run_id

    answers = [run_for(event.job, event.key, event.payload) for event in events]
    if payloads:
        steps.put(conn, payloads)
        slots.skip_paused(conn, payloads[-1][1].started_at)
    return answers
