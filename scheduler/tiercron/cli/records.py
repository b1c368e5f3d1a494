"""Stored records as programs and people read them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import tzinfo
from typing import TYPE_CHECKING, Any

from tiercron.cli.item_names import read_names
from tiercron.config.home import Home
from tiercron.core.clock import iso
from tiercron.core.messages import Usage
from tiercron.store import marks, run_details, runs
from tiercron.store.batches import BatchView
from tiercron.store.database import Database
from tiercron.store.keys import Cooldown
from tiercron.store.reports import usage_of
from tiercron.store.run_details import RunDetails
from tiercron.store.tables import Attempt, OutboxMessage, Run, Step
from tiercron.store.wording import (
    destinations,
    item_counts,
    lateness,
    message_state,
)

if TYPE_CHECKING:
    from tiercron.failover.overview import KeyView


def usage_json(usage: Usage) -> dict[str, Any]:
    return {name: getattr(usage, name) for name in (*Usage.__slots__, "total_tokens")}


def run_json(
    run: Run, made: Sequence[Attempt], zone: tzinfo, usage: Usage | None = None
) -> dict[str, Any]:
    """`usage` is needed if `made` is not all of the run's attempts."""
    return {
        "id": run.id,
        "job": run.job,
        "slot": iso(run.slot, zone),
        "status": run.status,
        "reason": run.reason,
        "started_at": iso(run.started_at, zone),
        "finished_at": iso(run.finished_at, zone),
        "late_seconds": lateness(run),
        "count": run.slots,
        "last_slot": iso(run.last_slot, zone),
        "manual": run.manual,
        "trigger": run.trigger,
        "trial": run.trial,
        "tier": run.tier,
        "model": run.model,
        "degraded": run.degraded,
        "sensitive": bool(run.sensitive_reason),
        "items": item_counts(run),
        "title": run.title,
        "output": run.output,
        "usage": usage_json(usage or usage_of(made)),
        "attempts": [attempt_json(attempt, zone) for attempt in made],
    }


def attempt_json(attempt: Attempt, zone: tzinfo) -> dict[str, Any]:
    return {
        "provider": attempt.provider,
        "model": attempt.model,
        "key": attempt.key,
        "mode": attempt.mode,
        "outcome": attempt.outcome,
        "http_status": attempt.http_status,
        "task": attempt.task or None,
        "step": attempt.step or None,
        "detail": attempt.detail or None,
        "at": iso(attempt.at, zone),
        "seconds": round(attempt.seconds, 3),
        "cost_usd": attempt.cost_usd,
    }


def batch_json(batch: BatchView, zone: tzinfo) -> dict[str, Any]:
    return batch._asdict() | {"cancel_at": iso(batch.cancel_at, zone)}


def read_runs(home: Home, run_ids: Iterable[int]) -> list[RunDetails]:
    found = []
    with Database.of(home) as database:
        for run_id in run_ids:
            record = database.read(run_details.read, database.read(runs.get, run_id))
            names = database.read(read_names, record, [call.key for call in record.awaiting])
            found.append(replace(record, item_names=names))
        pass_on_marks(database, [record.run for record in found])
    return found


def pass_on_marks(database: Database, printed: Iterable[Run]) -> None:
    if sensitive := next((run for run in printed if run.sensitive_reason), None):
        pass_on_mark(database, f"run {sensitive.id}")


def pass_on_mark(database: Database, printed: str) -> None:
    """If this process is a job's command, its run is as sensitive as what is printed to it."""
    if job := os.environ.get("TIERCRON_JOB"):
        database.write(marks.mark_running, job, printed)


def step_json(step: Step, zone: tzinfo) -> dict[str, Any]:
    return {
        "key": step.key,
        "kind": step.kind,
        "status": step.status,
        "sensitive": bool(step.sensitive_reason),
        "at": iso(step.started_at, zone),
        "seconds": round(step.seconds, 3),
    }


def whole_run_json(record: RunDetails, zone: tzinfo) -> dict[str, Any]:
    requests, sent = record.requests, record.delivery_count
    return run_json(record.run, requests.listed, zone, requests.usage) | {
        "deliveries": [message_json(message, zone) for message in record.messages],
        "questions": [message_json(message, zone) for message in record.questions],
        "batches": [batch_json(batch, zone) for batch in record.batches],
        "awaiting": [
            {"step": call.key, "tool": call.tool, "arguments": call.arguments}
            for call in record.awaiting
        ],
        "steps": [step_json(step, zone) for step in (*record.steps, *record.item_steps)],
        "not_done": [
            {"number": item.number, "key": item.key, "status": item.status, "cause": item.detail}
            for item in record.not_done
        ],
        "omitted": {
            "attempts": requests.omitted,
            "deliveries": sent - len(record.messages),
            "steps": record.item_step_counts.total() - len(record.item_steps),
            "not_done": record.more_not_done,
        },
    }


def cooldown_json(model: str | None, cooldown: Cooldown, zone: tzinfo) -> dict[str, Any]:
    return {"model": model, "reason": cooldown.reason, "until": iso(cooldown.until, zone)}


def cooling_json(pools: Iterable["KeyView"], zone: tzinfo) -> list[dict[str, Any]]:
    return [
        {"provider": key.provider, "label": key.label, **cooldown_json(model, cooldown, zone)}
        for key in pools
        for model, cooldown in key.cooldowns
    ]


def message_json(message: OutboxMessage, zone: tzinfo) -> dict[str, Any]:
    return {
        "to": message.path or message.target,
        "run": message.run_id,
        "sent_at": None if message.error and message.sent_at else iso(message.sent_at, zone),
        "failed_tries": message.tries,
        "error": message.error,
    }


def delivery_lines(record: RunDetails, zone: tzinfo) -> list[str]:
    return [
        f"{message.target}: {message_state(message, zone)} ({count:,} times)"
        if count > 1 and not message.path
        else f"{destinations(message, count)}: {message_state(message, zone)}"
        for message, count in record.deliveries
    ]


def question_lines(record: RunDetails, zone: tzinfo) -> list[str]:
    """How the latest question to each target stands."""
    latest = {message.target: message for message in record.questions}
    return [f"{target}: {message_state(message, zone)}" for target, message in latest.items()]
