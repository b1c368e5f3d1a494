"""Error replies, shaped as OpenAI and Anthropic shape theirs."""

import math
from typing import NamedTuple

from tiercron.core.outcomes import Outcome
from tiercron.drill.simulator.exchange import Received, Response


class _Error(NamedTuple):
    status: int
    code: str
    anthropic_type: str
    message: str


_INVALID = "invalid_request_error"
_ERRORS = {
    Outcome.RATE_LIMIT: _Error(
        429, "rate_limit_exceeded", "rate_limit_error", "Rate limit reached for {model}."
    ),
    Outcome.QUOTA: _Error(
        402, "insufficient_quota", "billing_error", "Your credit balance is too low."
    ),
    Outcome.AUTH: _Error(
        401, "invalid_api_key", "authentication_error", "Incorrect API key provided."
    ),
    Outcome.NO_KEY: _Error(
        401, "invalid_api_key", "authentication_error", "No API key was provided."
    ),
    Outcome.FORBIDDEN: _Error(
        403, "permission_denied", "permission_error", "This key may not use {model}."
    ),
    Outcome.MODEL_MISSING: _Error(
        404,
        "model_not_found",
        "not_found_error",
        "The model `{model}` does not exist or you do not have access to it.",
    ),
    Outcome.SERVER: _Error(500, "server_error", "api_error", "Internal server error."),
    Outcome.OVERLOADED: _Error(
        503, "server_is_overloaded", "overloaded_error", "The servers are overloaded."
    ),
    Outcome.TIMEOUT: _Error(504, "timeout", "timeout_error", "The request timed out."),
    Outcome.CONTEXT_TOO_LONG: _Error(
        400, "context_length_exceeded", _INVALID, "The prompt is too long for {model}."
    ),
    Outcome.NO_FLEX: _Error(
        429, "flex_unavailable", "overloaded_error", "Flex does not have sufficient resources."
    ),
    Outcome.BAD_REQUEST: _Error(400, "invalid_request", _INVALID, "The request is not valid."),
}


def error(
    got: Received, outcome: Outcome, reset_after: float | None, delay: float, message: str = ""
) -> Response:
    status, code, anthropic_type, usual = _ERRORS[outcome]
    message = message or usual.format(model=got.model)
    headers = {}
    if reset_after is not None:
        headers["retry-after"] = str(math.ceil(reset_after))
        headers["retry-after-ms"] = str(round(reset_after * 1000))
    if got.api == "anthropic" or "/messages/batches" in got.path:
        body = {"type": "error", "error": {"type": anthropic_type, "message": message}}
        return Response(body, 529 if status == 503 else status, headers, delay)
    kind = "server_error" if status >= 500 else _INVALID
    kind = "resource_unavailable" if outcome is Outcome.NO_FLEX else kind
    fields = {"message": message, "type": kind, "param": None, "code": code}
    return Response({"error": fields}, status, headers, delay)


def refused(got: Received, status: int, message: str) -> Response:
    """For a call of a batch API."""
    if "/messages/batches" in got.path:
        kind = {404: "not_found_error", 413: "request_too_large"}.get(status, _INVALID)
        return Response({"type": "error", "error": {"type": kind, "message": message}}, status)
    fields = {"message": message, "type": _INVALID, "param": None, "code": None}
    return Response({"error": fields}, status)
