"""A file of results, a line at a time. Each line becomes the reply that a live call would get."""

import json
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from tiercron.core.outcomes import Failure, Outcome, Scope
from tiercron.providers.client import MOST_BYTES
from tiercron.providers.formats.parts import Json
from tiercron.providers.replies import Arrival

_NOT_RUN = {
    "batch_expired": "expired",
    "expired": "expired",
    "batch_cancelled": "was cancelled",
    "canceled": "was cancelled",
}
_ANTHROPIC_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


class ResultsIncomplete(Exception):
    """The results could not be read to their end. Asking again gives them from the start."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.detail)
        self.failure = failure


class ResultLine(NamedTuple):
    custom_id: str
    reply: Arrival | Failure


async def lines_of(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A line that is longer than a live reply may be is cut short, and so is damaged."""
    pending = bytearray()
    async for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield bytes(pending + end)
            pending.clear()
        if len(pending) <= MOST_BYTES:
            pending += rest
    yield bytes(pending)


def parse(data: bytes) -> ResultLine | None:
    """None if the line is damaged."""
    try:
        fields = json.loads(data.decode("utf-8-sig", errors="replace"))
        custom_id = fields["custom_id"]
        reply = _anthropic(fields["result"]) if "result" in fields else _openai(fields)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError):
        return None
    return ResultLine(custom_id, reply) if isinstance(custom_id, str) else None


def _openai(fields: Json) -> Arrival | Failure:
    response, error = fields.get("response") or {}, fields.get("error")
    if isinstance(error, dict) and error.get("code") in _NOT_RUN:
        return _not_run(error["code"])
    status = int(response.get("status_code") or 200)
    return _arrival(status, response.get("body") or {"error": error or response["error"]})


def _anthropic(result: Json) -> Arrival | Failure:
    if result["type"] == "succeeded":
        return _arrival(200, result["message"])
    if result["type"] == "errored":
        kind = result["error"].get("error", result["error"]).get("type")
        return _arrival(_ANTHROPIC_STATUSES.get(kind, 500), result["error"])
    return _not_run(result["type"])


def _not_run(word: str) -> Failure:
    detail = f"the batch {_NOT_RUN[word]} before this request was run"
    return Failure(Outcome.INTERRUPTED, Scope.REQUEST, detail=detail)


def _arrival(status: int, body: Any) -> Arrival:
    text = body if isinstance(body, str) else json.dumps(body)  # Some servers encode it twice.
    return Arrival(status, body=bytearray(text.encode(errors="replace")), cut=False)
