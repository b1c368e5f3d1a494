"""From an `http` delivery to the outbox message that holds its request."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from uuid import uuid4

from tiercron.alerts.http_request import HttpRequest, origin_of
from tiercron.config.job import HttpDelivery, Job
from tiercron.core.errors import Failed
from tiercron.core.redaction import redact
from tiercron.runs import templates
from tiercron.runs.delivery.rows import as_json
from tiercron.runs.job_run import JobRun
from tiercron.runs.steps import digest_of
from tiercron.store.outbox import NewMessage

_TAGS = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}")


class RequestMaker:
    """Makes the messages of one `http` delivery."""

    def __init__(self, run: JobRun, to: HttpDelivery) -> None:
        self.to, self.origin = to, origin_of(to.fixed_start, run.runtime.home.env)
        self._odd_segments = _odd_segments(_TAGS.sub("x", to.http))
        self._about = run.caller.run_id, run.job.name, None, run.job.runs_on or ""

    def message(self, values: Mapping[str, Any], sensitive: bool, left_out: int = 0) -> NewMessage:
        """`values` are a template's variables. Raises Failed."""
        to = self.to
        try:
            url = templates.render(to.http, values, "url")
            if _odd_segments(url) > self._odd_segments:
                raise Failed("a value in the URL's path is empty, `.` or `..`")
            body = _usual(values, left_out) if to.body is None else _filled(to.body, values)
        except Failed as error:
            raise Failed(f"delivery to {self.origin}: {error}") from None
        request = HttpRequest(to.method, url, to.headers, str(uuid4()), to.trusted)
        key, text = storable(values.get("key", "")), storable(as_json(body))
        made = NewMessage(self.origin, key, text, *self._about, sensitive, request=request.stored())
        return replace(made, progress=digest_of(redact(url), key)) if to.method == "PUT" else made


def with_current_headers(job: Job, env: Mapping[str, str], origin: str, stored: str) -> str:
    """A stored request, with the headers and the trust that the job's file now gives it."""
    request = HttpRequest.of(stored)
    alike = [
        replace(request, headers=to.headers, trusted=to.trusted)
        for to in (*job.deliver, *job.deliver_each)
        if isinstance(to, HttpDelivery)
        and (to.method, origin_of(to.fixed_start, env)) == (request.method, origin)
        and re.fullmatch(".*".join(map(re.escape, _TAGS.split(to.http))), request.url, re.S)
    ]
    return alike[0].stored() if alike and all(each == alike[0] for each in alike) else stored


def storable(text: str) -> str:
    """Without this home's secrets, and without the half characters that JSON can spell."""
    return redact(text if text.isascii() else text.encode(errors="replace").decode())


def _odd_segments(url: str) -> int:
    """How many parts of the path would make a server look somewhere else."""
    return sum(part in ("", ".", "..") for part in url.partition("?")[0].split("/"))


def _usual(values: Mapping[str, Any], left_out: int) -> dict[str, Any]:
    body = {"job": values["job"], "slot": values["slot"].isoformat()}
    body |= {name: values[name] for name in ("key", "output") if name in values}
    return body | {"left_out": left_out} if left_out else body


def _filled(shape: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(shape, dict):
        return {name: _filled(part, values) for name, part in shape.items()}
    if isinstance(shape, list):
        return [_filled(part, values) for part in shape]
    return templates.value_of(shape, values) if isinstance(shape, str) else shape
