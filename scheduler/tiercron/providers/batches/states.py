"""What a provider says of a batch, in one form for both APIs."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Any

from tiercron.core.frozen import frozen
from tiercron.core.outcomes import Failure, Outcome, Scope
from tiercron.core.redaction import redact
from tiercron.providers.echoes import QUOTED
from tiercron.providers.error_body import tidy
from tiercron.providers.formats.parts import Json

TAG = "tiercron"
"""The name of our entry in a batch's `metadata`."""
QUEUE_FULL = "token_limit_exceeded"

_ID = re.compile(r"\w[\w.:-]{0,255}", re.ASCII)
_COUNTS = ("processing", "succeeded", "errored", "canceled", "expired")


class BatchState(StrEnum):
    RUNNING = "running"
    CANCELLING = "cancelling"
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    FAILED = "failed"


@frozen
class Batch:
    id: str
    state: BatchState
    created_at: float
    """By the provider's clock."""
    total: int = 0
    """Its lines. OpenAI says 0 until it has validated them."""
    finished: int = 0
    """Lines that have been run. Anthropic says 0 until the end."""
    tag: str | None = None
    """None at Anthropic, which keeps none."""
    input_file: str = ""
    result_files: tuple[str, ...] = ()
    failure: Failure | None = None
    """Why it is `FAILED`."""

    @property
    def ended(self) -> bool:
        """Only then can its results be read."""
        return self.state not in (BatchState.RUNNING, BatchState.CANCELLING)


def in_doubt(failure: Failure) -> bool:
    """Whether a create that failed so may have made a batch all the same."""
    return failure.billed


def queue_full(failure: Failure) -> bool:
    """Whether the account has too many tokens waiting in batches, so that fewer lines may fit."""
    return failure.detail.startswith(QUEUE_FULL)


def checked_id(stated: Any) -> str:
    """An id goes into a path, and must not be able to change where that leads."""
    if not _ID.fullmatch(stated):
        raise ValueError("not an id")
    return str(stated)


def without_prompt(said: str) -> str:
    """A batch has too many prompts to look for, so every quoted phrase is left out."""
    return tidy(redact(QUOTED.sub(lambda quote: "'…'" if " " in quote[2] else quote[0], said)))


def from_openai(fields: Json) -> Batch:
    word = fields["status"].lower().replace("canceled", "cancelled")
    state = next((each for each in BatchState if each == word), BatchState.RUNNING)
    counts = fields.get("request_counts") or {}
    files = fields.get("output_file_id"), fields.get("error_file_id")
    return Batch(
        checked_id(fields["id"]),
        state,
        float(fields["created_at"]),
        int(counts.get("total") or 0),
        int(counts.get("completed") or 0) + int(counts.get("failed") or 0),
        str((fields.get("metadata") or {}).get(TAG, "")),
        checked_id(fields["input_file_id"]) if fields.get("input_file_id") else "",
        tuple(map(checked_id, filter(None, files))),
        _why_failed(fields.get("errors")) if state is BatchState.FAILED else None,
    )


def _why_failed(errors: Any) -> Failure:
    listed = (errors.get("data") if isinstance(errors, dict) else errors) or [{}]
    error = next((each for each in listed if each.get("code") == QUEUE_FULL), listed[0])
    place = error.get("line") and f"line {error['line']}"
    said = ": ".join(map(str, filter(None, (error.get("code"), place, error.get("message")))))
    outcome = Outcome.RATE_LIMIT if error.get("code") == QUEUE_FULL else Outcome.BAD_REQUEST
    detail = without_prompt(said[:2000]) or "the provider does not say why the batch failed"
    return Failure(outcome, Scope.REQUEST, detail=detail)


def from_anthropic(fields: Json) -> Batch:
    counts = {name: int(fields["request_counts"].get(name) or 0) for name in _COUNTS}
    match fields["processing_status"]:
        case "ended" if fields.get("cancel_initiated_at"):
            state = BatchState.CANCELLED
        case "ended":
            state = BatchState.EXPIRED if counts["expired"] else BatchState.COMPLETED
        case word:
            state = BatchState.CANCELLING if word == "canceling" else BatchState.RUNNING
    return Batch(
        checked_id(fields["id"]),
        state,
        datetime.fromisoformat(fields["created_at"]).timestamp(),
        sum(counts.values()),
        counts["succeeded"] + counts["errored"],
    )
