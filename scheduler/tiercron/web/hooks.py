"""`POST /hooks/JOB`: start a run for a request that proves it may."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from tiercron.config.job import PAYLOAD, Job
from tiercron.core.errors import StoreError
from tiercron.core.hashes import text_hash
from tiercron.core.logs import log
from tiercron.daemon.service import Daemon
from tiercron.store import steps, webhooks
from tiercron.store.webhooks import MOST_QUEUED, Event, EventRefusal
from tiercron.web import access, payloads

PREFIX = "/hooks/"
_COMMIT_WITHIN = 8  # GitHub waits for ten seconds.
_LOG_EVERY = 60
_LATER = {"Retry-After": "30"}
_STOPPING = "the daemon is stopping"
_NO_DATABASE = "the database cannot be written"
_REFUSALS = {
    EventRefusal.DISABLED: (409, "the job is not enabled", None),
    EventRefusal.QUEUE_FULL: (429, f"the job has {MOST_QUEUED:,} runs queued", _LATER),
    EventRefusal.WITHDRAWN: (503, _NO_DATABASE, _LATER),
}


class Hooks:
    """Made on the daemon's loop, and called on the web server's."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._runtime = daemon, daemon.engine.runtime
        self._daemon_loop = asyncio.get_running_loop()
        self._bodies = payloads.BodyReader()
        self._logged_at: dict[tuple[str | None, int], float] = {}

    async def answer(self, request: Request) -> Response:
        name = request.scope["path"].removeprefix(PREFIX).removesuffix("/")
        if request.method != "POST":
            return JSONResponse({"error": "a webhook is a POST"}, 405, {"Allow": "POST"})
        try:
            async with AsyncExitStack() as stack:
                # The body comes first for every name, so that no job answers in a way of its own.
                body = await self._bodies.read(request, stack)
                return await self._receive(name, request.headers, body)
        except HTTPException as error:
            refusal = error
        except ClientDisconnect:
            refusal = HTTPException(400, "the connection closed before the body was whole")
        except asyncio.CancelledError:  # The server or the daemon's loop is shutting down.
            refusal = HTTPException(503, _STOPPING, _LATER)
        self._log(name, refusal)
        response = payloads.EarlyResponse if refusal.status_code == 413 else JSONResponse
        return response({"error": refusal.detail}, refusal.status_code, refusal.headers)

    async def _receive(self, name: str, headers: Headers, body: bytes) -> Response:
        job = self._job(name, headers, body)
        if headers.get("x-github-event") == "ping":  # GitHub's test of a new webhook.
            return JSONResponse({"run": None})
        document = payloads.as_input(headers, body)
        payload = steps.given(f"input/{PAYLOAD}", document, self._runtime.clock())
        key = headers.get("idempotency-key") or headers.get("x-github-delivery")
        # A hash fits any database's index, however long or odd the key is.
        event = Event(job, text_hash(key) if key else None, payload)
        run = await self._commit(event)
        if isinstance(run, EventRefusal):
            raise HTTPException(*_REFUSALS[run])
        return JSONResponse({"run": run}, 202)

    def _job(self, name: str, headers: Headers, body: bytes) -> Job:
        catalog = self._daemon.catalog
        job = catalog.jobs.get(name)
        if job and job.webhook and access.may_trigger(job.webhook, headers, body):
            return job
        if not job and name in catalog.names:
            # The sender may well have the right token, and would give up after a 401.
            raise HTTPException(503, "the job cannot be loaded", _LATER)
        why = "the token or signature is wrong, or no job of this name has a webhook"
        raise HTTPException(401, why, {"WWW-Authenticate": "Bearer"})

    async def _commit(self, event: Event) -> int | EventRefusal:
        if self._daemon.stopping:
            raise HTTPException(503, _STOPPING, _LATER)
        if self._runtime.store.fault:
            raise HTTPException(503, _NO_DATABASE, _LATER)
        try:
            write = asyncio.run_coroutine_threadsafe(self._write(event), self._daemon_loop)
            return await asyncio.wait_for(asyncio.wrap_future(write), _COMMIT_WITHIN)
        except (TimeoutError, StoreError):
            raise HTTPException(503, _NO_DATABASE, _LATER) from None
        finally:
            # The writer holds a write until the database is back. By then a sender that was told
            # 503 has sent the event again, perhaps without a key.
            event.payload = None

    async def _write(self, event: Event) -> int | EventRefusal:
        """Runs on the daemon's loop."""
        if self._daemon.stopping:
            raise HTTPException(503, _STOPPING, _LATER)
        written: asyncio.Future[int | EventRefusal] = self._runtime.store.batch(
            webhooks.accept, event
        )
        # The dispatcher's write queues behind this one, and so finds the run.
        self._daemon.dispatcher.wake()
        return await written

    def _log(self, name: str, refusal: HTTPException) -> None:
        """At most once a minute for a job and a status, since anyone can send a request."""
        job = name if name in self._daemon.catalog.names else None
        kind, now = (job, refusal.status_code), time.monotonic()
        if kind not in self._logged_at or now - self._logged_at[kind] >= _LOG_EVERY:
            self._logged_at[kind] = now
            status, cause = refusal.status_code, refusal.detail
            log("webhook.refused", logging.WARNING, job=job or "?", status=status, cause=cause)
