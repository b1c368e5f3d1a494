"""Requests as the lines of a batch, and how many of them a provider takes at once."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import field

from tiercron.config.presets import BatchLimits
from tiercron.config.provider import Provider
from tiercron.core.frozen import frozen
from tiercron.core.messages import Request
from tiercron.core.outcomes import Failure, Mode, Outcome, ParameterFix, Scope
from tiercron.providers.client import encode, prepare
from tiercron.providers.endpoints import Endpoint

LINE_URLS = {"chat": "/v1/chat/completions", "responses": "/v1/responses"}

_CUSTOM_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ENVELOPE = 4096
"""Bytes left free for what surrounds the lines."""


@frozen
class Line:
    custom_id: str
    data: bytes = field(repr=False)

    @property
    def size(self) -> int:
        """In bytes, with its separator."""
        return len(self.data) + 1


def line(
    provider: Provider,
    model: str,
    custom_id: str,
    request: Request,
    fixes: tuple[ParameterFix, ...] = (),
) -> Line | Failure:
    """The lines of one batch must share a model, and have no tools.

    `custom_id` is up to 64 letters, digits, `_` and `-`. It must occur in no other batch, since
    it is all that shows whose batch one of Anthropic's is.
    """
    if not _CUSTOM_ID.fullmatch(custom_id):
        raise ValueError(f"{custom_id!r} cannot be the id of a batch's line")
    deployment = provider.batch_deployments.get(model, model)
    prepared = prepare(Endpoint(provider), deployment, request, {}, fixes, Mode.BATCH)
    if isinstance(prepared, Failure):
        return prepared
    if provider.api == "anthropic":
        head = encode({"custom_id": custom_id})[:-1] + b',"params":'
    else:
        fields = {"custom_id": custom_id, "method": "POST", "url": LINE_URLS[provider.api]}
        head = encode(fields)[:-1] + b',"body":'
    made = Line(custom_id, head + prepared[1] + b"}")
    if made.size > limits(provider).size:
        detail = "the request is larger than a whole batch may be"
        return Failure(Outcome.CONTEXT_TOO_LONG, Scope.REQUEST, detail=detail)
    return made


def limits(provider: Provider) -> BatchLimits:
    """The most lines in one batch, and the most that their sizes may add up to."""
    lines, size = Endpoint(provider).quirks.batch_limits
    return BatchLimits(lines, size - _ENVELOPE)


def split(lines: Iterable[Line], most: BatchLimits) -> Iterator[list[Line]]:
    """As few batches as the limits allow, in order."""
    batch, size = list[Line](), 0
    for each in lines:
        if batch and (len(batch) == most.lines or size + each.size > most.size):
            yield batch
            batch, size = [], 0
        batch.append(each)
        size += each.size
    if batch:
        yield batch
