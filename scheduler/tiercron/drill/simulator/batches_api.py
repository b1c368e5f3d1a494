"""OpenAI's and Anthropic's batch endpoints, with what they refuse."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from tiercron.core.outcomes import Outcome
from tiercron.drill.simulator import errors
from tiercron.drill.simulator.batches import (
    WINDOW,
    BatchService,
    Call,
    SimulatedBatch,
    StoredFile,
    line_request,
)
from tiercron.drill.simulator.conversation import Json
from tiercron.drill.simulator.exchange import Received, Response

ROUTE = re.compile(r".*?/(messages/batches|batches|files)(?:/([^/]+)(?:/(\w+))?)?")

_CALLS: dict[tuple[str, str, bool, str | None], Call] = {
    ("POST", "files", False, None): "upload",
    ("GET", "files", False, None): "files",
    ("GET", "files", True, None): "files",
    ("GET", "files", True, "content"): "results",
    ("DELETE", "files", True, None): "delete",
    ("GET", "messages/batches", True, "results"): "results",
    ("DELETE", "messages/batches", True, None): "delete",
}
for _kind in "batches", "messages/batches":
    _CALLS["POST", _kind, False, None] = "create"
    _CALLS["GET", _kind, False, None] = "list"
    _CALLS["GET", _kind, True, None] = "status"
    _CALLS["POST", _kind, True, "cancel"] = "cancel"
_ENDPOINTS = ("/v1/chat/completions", "/v1/responses")
_Account = tuple[str, str | None]


class _Refused(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        self.message, self.status = message, status


def advance(service: BatchService, now: float) -> None:
    """Run what is due, and write the files of OpenAI's batches that have ended."""
    for batch in service.advance(now):
        for kind in ("output", "error") if batch.id.startswith("batch_") else ():
            if not batch.faults and (content := batch.results(partial(_row, batch, kind))):
                name = f"{batch.id}_{kind}"
                batch.files[kind] = f"file-{name}"
                _store(
                    service, batch.files[kind], batch.account, name, "batch_output", content, now
                )


def serve(service: BatchService, got: Received, account: _Account, revoked: bool) -> Response:
    route = ROUTE.fullmatch(got.path)
    assert route
    kind, name, verb = route.groups()
    if (call := _CALLS.get((got.method, kind, bool(name), verb))) is None:
        return Response("Not found.", 404)
    service.calls.append((call, got))
    if revoked:
        return errors.error(got, Outcome.AUTH, None, 0)
    fault = service.fault_for(call)
    if not fault or fault.acts:
        advance(service, got.time)
        api = _Anthropic if kind == "messages/batches" else _OpenAI
        try:
            body = getattr(api(service, got, account, name), call)()
        except _Refused as refusal:
            return errors.refused(got, refusal.status, refusal.message)
        if not fault:
            return Response(body)
    if isinstance(fault.reply, Response):
        return fault.reply
    return errors.error(got, fault.reply, None, 0)


class _Api:
    """One call. Each kind of `Call` is a method."""

    prefix: str
    cursor: str
    most_lines: int
    most_bytes: int

    def __init__(self, service: BatchService, got: Received, account: _Account, name: str) -> None:
        self.service, self.got, self.account, self.name = service, got, account, name
        self.query = dict(parse_qsl(got.query))
        self.most_lines = service.most_lines or self.most_lines
        self.most_bytes = service.most_bytes or self.most_bytes

    def shown(self, batch: SimulatedBatch) -> Json:
        raise NotImplementedError

    def own(self) -> Iterator[SimulatedBatch]:
        for batch in reversed(self.service.made):
            if batch.account == self.account and batch.id.startswith(self.prefix):
                yield from () if batch.deleted else (batch,)

    def batch(self) -> SimulatedBatch:
        if batch := next((batch for batch in self.own() if batch.id == self.name), None):
            return batch
        raise _Refused(f"No batch found with id '{self.name}'.", 404)

    def status(self) -> Json:
        return self.shown(self.batch())

    def cancel(self) -> Json:
        if (batch := self.batch()).ending:
            status = 409 if self.prefix == "batch_" else 400
            raise _Refused(f"Cannot cancel a batch with status '{batch.ending}'.", status)
        if batch.cancelled_at is None:
            batch.cancelled_at = self.got.time
        return self.shown(batch)

    def list(self) -> Json:
        batches, limit = [*self.own()], int(self.query.get("limit", 20))
        ids = [batch.id for batch in batches]
        start = ids.index(after) + 1 if (after := self.query.get(self.cursor)) in ids else 0
        page = [self.shown(batch) for batch in batches[start : start + limit]]
        ends = {"first_id": page[0]["id"], "last_id": page[-1]["id"]} if page else {}
        listed = {"object": "list", "data": page, "first_id": None, "last_id": None, **ends}
        return listed | {"has_more": start + limit < len(batches)}


class _OpenAI(_Api):
    prefix, cursor, most_lines, most_bytes = "batch_", "after", 50_000, 200 * 10**6

    def upload(self) -> Json:
        form = _form(self.got)
        if "file" not in form or form.get("purpose", ("", b""))[1] != b"batch":
            raise _Refused("A `file` and the `purpose` batch are required.")
        name, content = form["file"]
        if not name.endswith(".jsonl"):
            raise _Refused("Invalid file format for Batch API. Must be .jsonl")
        if len(content) > self.most_bytes:
            raise _Refused("The file is larger than the limit.", 413)
        self.service.uploads += 1
        file_id, stem = f"file-{self.service.uploads}", name.removesuffix(".jsonl")
        return _store(self.service, file_id, self.account, stem, "batch", content, self.got.time)

    def file(self, file_id: Any) -> StoredFile:
        if (file := self.service.files.get(str(file_id))) and file.account == self.account:
            return file
        raise _Refused(f"No such File object: {file_id}", 404)

    def files(self) -> Json:
        if self.name:
            return self.file(self.name).fields
        own = (f.fields for f in self.service.files.values() if f.account == self.account)
        data = [each for each in own if self.query.get("purpose") in (None, each["purpose"])]
        return {"object": "list", "data": data, "has_more": False}

    def results(self) -> bytes:
        return self.file(self.name).content

    def delete(self) -> Json:
        del self.service.files[self.file(self.name).fields["id"]]
        return {"id": self.name, "object": "file", "deleted": True}

    def create(self) -> Json:
        body = self.got.body
        if body.get("endpoint") not in _ENDPOINTS or body.get("completion_window") != "24h":
            raise _Refused("Invalid value for `endpoint` or `completion_window`.")
        metadata = body.get("metadata") or {}
        if not all(isinstance(value, str) and len(value) <= 512 for value in metadata.values()):
            raise _Refused("Invalid `metadata`: values are strings of up to 512 characters.")
        rows = [_json(row) for row in self.file(body.get("input_file_id")).content.splitlines()]
        faults = [*self._faults(rows)]
        lines = [] if faults else [(row["custom_id"], row["body"]) for row in rows]
        batch = self.service.add(self.prefix, self.account, self.got, lines, body["endpoint"])
        if not faults and (code := batch.script.invalid or self._over_quota(batch)):
            faults = [(code, None, "The batch cannot be run.")]
        batch.faults = [{"code": c, "line": n, "message": m, "param": None} for c, n, m in faults]
        return self.shown(batch) | {"status": "validating"}

    def _faults(self, rows: Any) -> Iterator[tuple[str, int | None, str]]:
        if not rows:
            yield "empty_file", None, "The input file is empty."
        if len(rows) > self.most_lines:
            yield "too_many_tasks", None, f"A batch may have {self.most_lines} requests."
        seen, models = set[str](), set[str]()
        for number, row in enumerate(rows, 1):
            if not (isinstance(row.get("custom_id"), str) and isinstance(row.get("body"), dict)):
                yield "invalid_json_line", number, "This line is not a request."
                continue
            if row["custom_id"] in seen:
                yield "duplicate_custom_id", number, "The custom_id must be unique."
            if (row.get("method"), row.get("url")) != ("POST", self.got.body["endpoint"]):
                yield "invalid_url", number, "The URL does not match the batch's endpoint."
            if row["body"].get("stream"):
                yield "invalid_request", number, "Streaming is not supported in a batch."
            seen.add(row["custom_id"])
            models.add(str(row["body"].get("model")))
        if len(models) > 1:
            yield "mismatched_model", None, "Each batch must be for a single model."

    def _over_quota(self, new: SimulatedBatch) -> str | None:
        if self.service.most_tokens is None:
            return None
        model = new.lines[0][1].get("model")
        waiting = (b for b in self.own() if not b.ending and b.lines[0][1].get("model") == model)
        tokens = sum(line_request(b, n, 0).tokens for b in waiting for n in range(len(b.lines)))
        return "token_limit_exceeded" if tokens > self.service.most_tokens else None

    def shown(self, batch: SimulatedBatch) -> Json:
        asked, start = batch.created.body, int(batch.created.time)
        good = sum(_worked(reply) for reply in batch.replies)
        running = "in_progress" if batch.cancelled_at is None else "cancelling"
        fields = {
            "id": batch.id,
            "object": "batch",
            **{name: asked[name] for name in ("endpoint", "input_file_id", "completion_window")},
            "metadata": asked.get("metadata"),
            "status": batch.ending or running,
            "created_at": start,
            "expires_at": start + WINDOW,
            "errors": {"object": "list", "data": batch.faults[:100]} if batch.faults else None,
            "request_counts": {
                "total": 0 if batch.faults else len(batch.lines),
                "completed": good,
                "failed": len(batch.replies) - good,
            },
        }
        return fields | {f"{kind}_file_id": batch.files.get(kind) for kind in ("output", "error")}


class _Anthropic(_Api):
    prefix, cursor, most_lines, most_bytes = "msgbatch_", "after_id", 100_000, 256 * 10**6

    def create(self) -> Json:
        if len(self.got.raw) > self.most_bytes:
            raise _Refused("Request exceeds the maximum allowed number of bytes.", 413)
        rows = self.got.body.get("requests")
        if self.got.body.keys() != {"requests"} or not 0 < len(rows or ()) <= self.most_lines:
            raise _Refused(f"requests: must be the only field, with 1 to {self.most_lines} items")
        lines = [(row.get("custom_id", ""), row.get("params", {})) for row in rows or ()]
        for number, (custom_id, params) in enumerate(lines):
            if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", custom_id):
                raise _Refused(f"requests.{number}.custom_id: String should match the pattern")
            if params.get("stream") or not params.keys() >= {"model", "max_tokens", "messages"}:
                raise _Refused(f"requests.{number}.params: a field is missing or not permitted")
        if len(dict(lines)) < len(lines):
            raise _Refused("requests: each custom_id must be unique within a batch")
        batch = self.service.add(self.prefix, self.account, self.got, lines, "/v1/messages")
        return self.shown(batch)

    def results(self) -> bytes:
        if not (batch := self.batch()).ending:
            raise _Refused("The batch has no results yet.", 404)
        return batch.results(
            lambda name, reply: {"custom_id": name, "result": _result(batch, reply)}
        )

    def delete(self) -> Json:
        if not (batch := self.batch()).ending:
            raise _Refused("A batch cannot be deleted while it is being processed.")
        batch.deleted = True
        return {"id": batch.id, "message_batch_id": batch.id, "type": "message_batch_deleted"}

    def shown(self, batch: SimulatedBatch) -> Json:
        counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
        for reply in *batch.replies, *[None] * (len(batch.lines) - len(batch.replies)):
            counts[_result(batch, reply)["type"] if batch.ending else "processing"] += 1
        running = "in_progress" if batch.cancelled_at is None else "canceling"
        url = f"http://{self.got.headers.get('host')}{batch.created.path}/{batch.id}/results"
        return {
            "id": batch.id,
            "type": "message_batch",
            "processing_status": "ended" if batch.ending else running,
            "request_counts": counts,
            "created_at": _date(batch.created.time),
            "expires_at": _date(batch.created.time + WINDOW),
            "ended_at": _date(batch.ended_at),
            "cancel_initiated_at": _date(batch.cancelled_at),
            "archived_at": None,
            "results_url": url if batch.ending else None,
        }


def _worked(reply: Response | None) -> bool:
    return reply is not None and reply.status == 200


def _row(batch: SimulatedBatch, kind: str, custom_id: str, reply: Response | None) -> Json | None:
    if _worked(reply) != (kind == "output"):
        return None
    row = {"id": f"batch_req_{custom_id}", "custom_id": custom_id, "response": None, "error": None}
    if reply is None:
        message = "This request was not run before the batch ended."
        return {**row, "error": {"code": f"batch_{batch.ending}", "message": message}}
    return {**row, "response": {"status_code": reply.status, "request_id": "", "body": reply.body}}


def _result(batch: SimulatedBatch, reply: Response | None) -> Json:
    if reply is None:
        return {"type": "canceled" if batch.ending == "cancelled" else "expired"}
    if _worked(reply):
        return {"type": "succeeded", "message": reply.body}
    return {"type": "errored", "error": reply.body}


def _store(
    service: BatchService,
    file_id: str,
    account: _Account,
    stem: str,
    purpose: str,
    content: bytes,
    now: float,
) -> Json:
    fields = {"id": file_id, "object": "file", "bytes": len(content), "created_at": int(now)}
    fields |= {"filename": f"{stem}.jsonl", "purpose": purpose, "status": "processed"}
    service.files[file_id] = StoredFile(account, fields, content)
    return fields


def _form(got: Received) -> dict[str, tuple[str, bytes]]:
    """The file name and content of each field of a multipart form."""
    boundary = got.headers.get("content-type", "").partition("boundary=")[2].encode()
    form = {}
    for part in (b"\r\n" + got.raw).split(b"\r\n--" + boundary)[1:-1]:
        head, _, content = part.partition(b"\r\n\r\n")
        names = dict(re.findall(r'\b(name|filename)="([^"]*)"', head.decode()))
        form[names.get("name", "")] = names.get("filename", ""), content
    return form


def _json(row: bytes) -> Json:
    try:
        return dict(json.loads(row))
    except (ValueError, TypeError):
        return {}


def _date(time: float | None) -> str | None:
    return None if time is None else datetime.fromtimestamp(time, UTC).isoformat()
