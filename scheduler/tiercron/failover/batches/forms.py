"""The stored forms of a batch's line and of its result."""

import json
import zlib
from dataclasses import astuple
from typing import NamedTuple

from tiercron.core.messages import JsonFormat, Message, Reply, Request, Usage
from tiercron.core.outcomes import Failure, Outcome, ParameterFix, Scope
from tiercron.core.redaction import redact
from tiercron.providers.batches import Line


class StoredRequest(NamedTuple):
    line: Line
    request: Request
    """Without its images. It serves to read and price the reply, and is never sent."""
    fixes: tuple[ParameterFix, ...]


def pack_request(line: Line, request: Request, fixes: tuple[ParameterFix, ...]) -> bytes:
    head = {
        "id": line.custom_id,
        "messages": [(message.role, list(message.texts())) for message in request.messages],
        "params": dict(request.params),
        "json": request.json and (request.json.schema, request.json.name),
        "shared": request.shared,
        "fixes": [astuple(fix) for fix in fixes],
    }
    return zlib.compress(json.dumps(head, default=str).encode() + b"\n" + line.data, 1)


def unpack_request(packed: bytes) -> StoredRequest:
    text, _, data = zlib.decompress(packed).partition(b"\n")
    head = json.loads(text)
    messages = tuple(Message(role, tuple(texts)) for role, texts in head["messages"])
    wanted = head["json"] and JsonFormat(*head["json"])
    request = Request(messages, head["params"], wanted, shared=head["shared"])
    fixes = tuple(ParameterFix(*fix) for fix in head["fixes"])
    return StoredRequest(Line(head["id"], data), request, fixes)


def pack_result(result: Reply | Failure, usage: Usage, cap: int | None) -> str:
    """`usage` has the cost, and `cap` is the output cap that was sent."""
    fields = {"text": redact(result.text), "usage": astuple(usage), "cap": cap}
    if isinstance(result, Reply):
        return json.dumps(fields | {"unknown_ending": result.unknown_ending})
    failure = {"outcome": result.outcome, "status": result.status, "detail": result.detail}
    return json.dumps(fields | failure | {"fixes": [astuple(fix) for fix in result.fixes]})


def unpack_result(packed: str) -> tuple[Reply | Failure, int | None]:
    fields = json.loads(packed)
    text, usage = fields["text"], Usage(*fields["usage"])
    if "outcome" not in fields:
        return Reply(text, usage, unknown_ending=fields["unknown_ending"]), fields["cap"]
    fixes = tuple(ParameterFix(*fix) for fix in fields["fixes"])
    about = Outcome(fields["outcome"]), Scope.REQUEST, fields["status"], None, fields["detail"]
    return Failure(*about, fixes, usage=usage, text=text), fields["cap"]
