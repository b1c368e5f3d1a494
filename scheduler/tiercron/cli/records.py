"""Stored records as programs and people read them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING, Any

from tiercron.cli.common import print_table, say
from tiercron.cli.transcript_view import print_awaiting, print_transcript
from tiercron.config.home import Home
from tiercron.core.clock import iso, span, wall
from tiercron.core.messages import Usage
from tiercron.core.outcomes import LOST, OPENING, OUTPUT, TURNS, Trigger
from tiercron.store import run_details, runs
from tiercron.store.batches import BatchView
from tiercron.store.database import Database
from tiercron.store.followers import cause_of
from tiercron.store.keys import Cooldown
from tiercron.store.reports import usage_of
from tiercron.store.run_details import RunDetails
from tiercron.store.tables import Attempt, OutboxMessage, Run, Step
from tiercron.store.transcript import Transcript
from tiercron.store.wording import (
    batch_state,
    counts_in_words,
    destinations,
    item_counts,
    lateness,
    message_state,
    money,
    short_time,
    status_notes,
    with_mode,
)

if TYPE_CHECKING:
    from tiercron.failover.overview import KeyView

_MOST_STEPS = 40
_MOST_NOT_DONE = 20
_MOST_OUTPUTS = 50
_MOST_OTHER_REQUESTS = 8
COLOURS = {"ok": "green", "done": "green", "waiting": "yellow", "partial": "yellow"}
COLOURS |= dict.fromkeys(LOST, "red")


def status_cell(run: Run) -> tuple[str, str]:
    colour = "yellow" if run.degraded else COLOURS.get(run.status, "")
    return ", ".join([run.status, *status_notes(run)]), colour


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


def read_run(home: Home, run_id: int) -> RunDetails:
    with Database.of(home) as database:
        return database.read(run_details.read, database.read(runs.get, run_id))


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
    requests, sent = record.requests, sum(count for _, count in record.deliveries)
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


def _origin(run: Run) -> str:
    if run.trigger == Trigger.AFTER:
        return f" (after run {cause_of(run)})"
    if run.trigger in (Trigger.SCHEDULE, Trigger.MANUAL):
        return " (by hand)" if run.manual else ""
    return f" ({run.trigger})"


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


def print_run(record: RunDetails, zone: tzinfo, talk: Transcript | None = None) -> None:
    """What a transcript tells is left out of the tables."""
    run, made, done = record.run, record.requests.own, record.steps
    _print_facts(record, zone)
    if talk:
        told = {attempt.id for turn in talk.all_turns() for attempt in turn.attempts}
        made = [attempt for attempt in made if attempt.id not in told]
        done = [s for s in done if s.key not in (OPENING, OUTPUT) and not s.key.startswith(TURNS)]
    _print_steps(done)
    if talk and len(made) > _MOST_OTHER_REQUESTS:
        _print_counts("Other requests", Counter((_asked(a), a.outcome) for a in made))
    else:
        _print_attempts(made, zone)
    _print_items(record)
    if talk:
        say()
        print_transcript(talk, record, zone, run.output)
    if run.output and (run.items_ok or 0) > _MOST_OUTPUTS:
        # Each item's output is one line of the list.
        say("\n" + "\n".join(run.output.split("\n", _MOST_OUTPUTS + 1)[:-1]))
        more = (run.items_ok or 0) - _MOST_OUTPUTS
        say(f"And {more:,} more: `tiercron show {run.id} --output` prints them all.")
    elif run.output:
        say(f"\n{run.output.rstrip()}")
    if record.awaiting:
        say()
        print_awaiting(record, zone)


def _print_facts(record: RunDetails, zone: tzinfo) -> None:
    run = record.run
    text, colour = status_cell(run)
    say(f"Run {run.id} of {run.job}: {text}", colour or None)
    usage, ended = record.requests.usage, run.started_at and run.finished_at
    last = f" to {wall(run.last_slot, zone)}" if run.slots > 1 else ""
    cached = f" ({usage.cache_read_tokens} cached)" if usage.cache_read_tokens else ""
    used = f"{usage.input_tokens} in{cached}, {usage.output_tokens} out"
    unknown = run.waits_for == "batch" or (record.awaiting and run.wake_at == run.deadline)
    facts = {
        "reason": run.reason,
        "slot": wall(run.slot, zone) + last + _origin(run),
        "took": ended and span((run.finished_at or 0) - (run.started_at or 0)),
        "resumes": not unknown and run.wake_at and wall(run.wake_at, zone),
        "model": run.model and f"{run.model} ({run.tier} tier)",
        "items": counts_in_words(item_counts(run) or {}),
        "sensitive": run.sensitive_reason,
        "usage": usage.total_tokens and f"{used}, cost {money(usage.cost_usd)}",
        "title": run.title,
    }
    asked = [("question", line) for line in question_lines(record, zone)]
    deliveries = [("delivery", line) for line in delivery_lines(record, zone)]
    batched = [("batch", batch_state(batch, zone)) for batch in record.batches]
    for name, value in (*facts.items(), *batched, *asked, *deliveries):
        if value:
            say(f"  {name:<10} {value}")


def _print_steps(done: Sequence[Step]) -> None:
    if done:
        say()
        print_table(
            ("Step", "Kind", "Status", "Took"),
            (
                (s.key, s.kind, (s.status, COLOURS.get(s.status, "yellow")), span(s.seconds))
                for s in done[:_MOST_STEPS]
            ),
        )
        if len(done) > _MOST_STEPS:
            say(f"And {len(done) - _MOST_STEPS:,} more steps: `--json` lists them all.")


def _asked(attempt: Attempt) -> str:
    return with_mode(attempt.provider, attempt.model, attempt.mode) + (
        f" ({attempt.task})" if attempt.task else ""
    )


def _print_attempts(made: Sequence[Attempt], zone: tzinfo) -> None:
    if made:
        say()
        print_table(
            ("At", "Model", "Key", "Outcome", "Took", "Detail"),
            (
                (
                    short_time(a.at, zone)[11:],
                    _asked(a),
                    a.key or "",
                    (f"{a.outcome} {a.http_status or ''}", COLOURS.get(a.outcome, "red")),
                    span(a.seconds),
                    a.detail,
                )
                for a in made
            ),
        )


def _print_counts(heading: str, counts: Counter[tuple[str, str]]) -> None:
    if counts:
        say()
        print_table(
            (heading, "Model", "Outcome"),
            (
                (f"{count:,}", model, (outcome, COLOURS.get(outcome, "red")))
                for (model, outcome), count in counts.most_common()
            ),
        )


def _print_items(record: RunDetails) -> None:
    _print_counts("Requests for items", record.requests.for_items)
    if shown := record.not_done[:_MOST_NOT_DONE]:
        say()
        print_table(
            ("Item", "Key", "Status", "Cause"),
            ((str(item.number), item.key, (item.status, "red"), item.detail) for item in shown),
        )
        if more := record.more_not_done + len(record.not_done) - len(shown):
            say(f"And {more:,} more are not done.")
    if record.item_steps:
        failed = (step for step in record.item_steps if step.status == "failed")
        key = next(failed, record.item_steps[0]).key
        say(f"\nSteps of items: {counts_in_words(record.item_step_counts)}.")
        see = f"tiercron show {record.run.id} --step"
        if any(step.key.endswith(f"/{OPENING}") for step in record.item_steps):
            say(f"`{see} {'/'.join(key.split('/')[:2])}` shows one item's conversation.")
        else:
            say(f"`{see} {key}` shows one; add `--request` for only what the model was asked.")
