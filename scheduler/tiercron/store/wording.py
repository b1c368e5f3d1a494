"""Stored records in words, the same at the command line and on the dashboard."""

from collections.abc import Mapping
from datetime import datetime, tzinfo
from decimal import Decimal

from tiercron.core.clock import span, wall
from tiercron.core.counting import counted
from tiercron.core.outcomes import UNMET, Mode, Trigger
from tiercron.store.batches import BatchView
from tiercron.store.reports import Total
from tiercron.store.tables import Attempt, Incident, OutboxMessage, Run

_LATE = 60
FAILED_EXPECT = "failed expect"


def short_time(instant: float | None, zone: tzinfo) -> str:
    return datetime.fromtimestamp(instant, zone).strftime("%Y-%m-%d %H:%M:%S") if instant else ""


def money(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    if not 0 < usd < 0.0995:
        return f"${usd:,.2f}"
    return f"${Decimal(f'{usd:.2g}'):f}"  # Cents would round a small sum to nothing.


def known_cost(total: Total) -> float | None:
    return None if total.unpriced and not total.cost_usd else total.cost_usd


def total_cost(total: Total) -> str:
    return money(known_cost(total)) + cost_caveat(total)


def cost_caveat(total: Total) -> str:
    unknown = f" + {total.unpriced:,} unknown" if total.unpriced and total.cost_usd else ""
    return unknown + (f" ({money(total.assumed_usd)} assumed)" if total.assumed_usd else "")


def lateness(run: Run) -> float | None:
    if run.started_at is not None and run.trigger not in (Trigger.SCHEDULE, Trigger.WEBHOOK):
        return 0.0  # Its slot says what it is about, not when it was due.
    return None if run.started_at is None else max(0.0, run.started_at - run.slot)


def status_notes(run: Run) -> list[str]:
    notes = ["trial"] if run.trial else []
    notes += ["degraded"] if run.degraded else []
    if run.slots > 1:
        notes.append(f"{run.slots} slots")
    if (late := lateness(run) or 0) >= _LATE:
        notes.append(f"{span(late)} late")
    return notes


def destination(message: OutboxMessage) -> str:
    """For lists that anyone may read. A sensitive run's output may have chosen its file's name."""
    return "a file" if message.path and message.sensitive else message.path or message.target


def destinations(first: OutboxMessage, count: int) -> str:
    """Of a run's `count` deliveries that stand like the first."""
    if count == 1:
        return first.path or first.target
    return f"{count:,} files" if first.path else f"{first.target}, {count:,} times"


def item_counts(run: Run) -> dict[str, int] | None:
    if run.items_ok is None:
        return None
    return {"ok": run.items_ok, "failed": run.items_failed or 0, "blocked": run.items_blocked or 0}


def counts_in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def message_state(message: OutboxMessage, zone: tzinfo) -> str:
    if message.sent_at and message.error:
        return f"{'unconfirmed' if message.doubts else 'dropped'}: {message.error}"
    if message.sent_at:
        return "sent, perhaps twice: an earlier try got no answer" if message.doubts else "sent"
    why = f": {message.error}; next try {wall(message.next_at, zone)}" if message.error else ""
    if message.parts_sent:
        return f"sent up to part {message.parts_sent}{why}"
    return f"not {'confirmed' if message.doubts else 'sent'} yet{why}"


def incident_state(incident: Incident) -> str:
    return "closed" if incident.closed_at else "recovering" if incident.healed_at else "open"


def outcome_words(attempt: Attempt) -> tuple[str, int | None]:
    """With its HTTP status, unless the provider did well and only the job found fault."""
    if attempt.detail.startswith(UNMET):
        return FAILED_EXPECT, None
    return attempt.outcome, attempt.http_status


def with_mode(provider: str, model: str, mode: str) -> str:
    return f"{provider}/{model}" + ("" if mode == Mode.LIVE else f" ({mode})")


def batch_state(batch: BatchView, zone: tzinfo) -> str:
    said = f"{batch.id or 'a batch'} at {batch.model}"
    count = counted(batch.requests, "request")
    if batch.state in ("ended", "closed"):
        said += f" answered {batch.answered:,} of {count}"
        said += "; its files are not deleted yet" * (batch.state == "ended")
    elif not batch.awaited:
        said += f", with {count}, is no longer needed and is yet to be settled"
    elif batch.state == "cancelling":
        said += f", with {count}, is being cancelled"
    else:
        said += f" has {count}; what is left at {wall(batch.cancel_at, zone)} goes live"
    return said + (f"; it {batch.fault}" if batch.fault else "")
