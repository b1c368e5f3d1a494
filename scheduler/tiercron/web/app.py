"""The routes, and the guard in front of them."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from tiercron.config.settings import Web
from tiercron.core.errors import StoreError
from tiercron.core.logs import log
from tiercron.core.redaction import printable
from tiercron.daemon.service import Daemon
from tiercron.store.dashboard import changes
from tiercron.web import access, hooks, render
from tiercron.web.metrics import Metrics
from tiercron.web.pages import costs, incidents, job, jobs, overview, pools, run
from tiercron.web.pages.context import Context

_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'self'; img-src 'self'; script-src 'self'; "
        b"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"x-dns-prefetch-control", b"off"),  # A host name in a model's link could carry data out.
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_STAMP = "Tiercron-Stamp"
"""An open page sends the stamp of what it shows, and gets 204 while that still holds."""
_STAMP_LASTS = 15
"""Seconds. Time alone changes a page too: a countdown, a lease that ends, a slot that is due."""
_View = Callable[[Context, Request], Response]


class App:
    def __init__(self, daemon: Daemon, web: Web) -> None:
        self._daemon, self._listen = daemon, web.listen
        self._context, self._metrics = Context(daemon), Metrics(daemon)
        self._hooks = hooks.Hooks(daemon)
        # One thread: however many ask, the daemon shares the interpreter with one page at most,
        # and `/healthz` does not queue behind them.
        self._worker = ThreadPoolExecutor(1, "tiercron-pages")
        self._worker.submit(self._metrics.begin)
        views: dict[str, _View] = {
            "/": overview.show,
            "/jobs": jobs.show,
            "/jobs/{name}": job.show,
            "/runs/{id}": run.show,
            "/runs/{id}/items/{number}": run.show_item,
            "/pools": pools.show,
            "/incidents": incidents.show,
            "/costs": costs.show,
            "/metrics": self._scrape,
            "/style.css": lambda *_: render.asset("style.css", "text/css"),
            "/health.css": lambda *_: render.asset("health.css", "text/css"),
            "/live.js": lambda *_: render.asset("live.js", "text/javascript"),
            "/icon.svg": lambda *_: render.asset("icon.svg", "image/svg+xml"),
        }
        routes = [Route(path, partial(self._show, view)) for path, view in views.items()]
        rest = Route("/{path:path}", partial(self._show, _nowhere))
        self._router = Router([Route("/healthz", self._health), *routes, rest])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        request = Request(scope, receive)
        # A webhook has a secret of its own, so it may come under any host name, as from a tunnel.
        is_hook = scope["path"].startswith(hooks.PREFIX)
        response = await self._hooks.answer(request) if is_hook else self._refusal(request)
        await (response or self._router)(scope, receive, send_guarded)

    @property
    def _web(self) -> Web | None:
        return access.in_force(self._daemon.catalog.home.settings.web, self._listen)

    def _admits(self, request: Request) -> bool:
        if not (web := self._web):
            return False
        if not web.token and access.is_forwarded(request.headers):
            # A tunnel that was opened for webhooks must not publish the jobs' outputs too.
            return not any(job.webhook for job in self._daemon.catalog.jobs.values())
        return access.admits(web, request.headers.get("authorization", ""))

    def _refusal(self, request: Request) -> Response | None:
        web, host = self._web, request.headers.get("host", "")
        if web and not access.knows_host(web, host):
            why = "Unknown host name. Add it to `web.hosts` in tiercron.yaml.\n"
            return PlainTextResponse(why, 421)
        if request.method not in ("GET", "HEAD"):
            return PlainTextResponse("The dashboard is read-only.\n", 405, {"Allow": "GET, HEAD"})
        if request.scope["path"] == "/healthz" or self._admits(request):
            return None
        if not web:
            why = "The dashboard is closed: `web` was changed in a way that needs a restart.\n"
            return PlainTextResponse(why, 403)
        if not web.token:
            why = "To use the dashboard through a proxy, set `web.token`.\n"
            return PlainTextResponse(why, 403)
        why = "Give `web.token` as the password, with any user name, or as a bearer token.\n"
        if _STAMP in request.headers:  # A challenge would open a password box again and again.
            return PlainTextResponse(why, 403)
        challenge = {"WWW-Authenticate": 'Basic realm="tiercron", charset="UTF-8"'}
        return PlainTextResponse(why, 401, challenge)

    async def _health(self, request: Request) -> Response:
        if not (faults := self._daemon.faults()):
            return PlainTextResponse("ok\n")
        lines = ["unhealthy", *(faults if self._admits(request) else ())]
        return PlainTextResponse(printable("\n".join(lines)).encode(errors="replace") + b"\n", 503)

    def _scrape(self, *_: object) -> Response:
        return Response(generate_latest(self._metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def _show(self, view: _View, request: Request) -> Response:
        return await asyncio.wrap_future(self._worker.submit(self._answer, view, request))

    def _stamp(self) -> str:
        context, daemon = self._context, self._daemon
        stored, period = context.read(changes.state), context.now() // _STAMP_LASTS
        return str(hash((stored, period, id(daemon.catalog), *daemon.faults())))

    def _answer(self, view: _View, request: Request) -> Response:
        began, shown = time.perf_counter(), request.headers.get(_STAMP)
        stamp = "unknown"

        def if_changed(context: Context, request: Request) -> Response:
            nonlocal stamp
            stamp = self._stamp()  # Before the page, so that a change in between is not missed.
            return Response(status_code=204) if stamp == shown else view(context, request)

        response = self._or_error(if_changed if shown else view, request)
        if shown:
            took = (time.perf_counter() - began) * 1000
            response.headers.update({_STAMP: stamp, "Server-Timing": f"page;dur={took:.1f}"})
        return response

    def _or_error(self, view: _View, request: Request) -> Response:
        try:
            return view(self._context, request)
        except HTTPException as error:
            status, why = error.status_code, error.detail
        except StoreError as error:
            status, why = 503, f"Nothing can be shown: {error}."
        except Exception as error:
            log("dashboard.failed", logging.ERROR, path=request.scope["path"], exc_info=error)
            status, why = 500, "This page failed. The daemon's log has the cause."
        return self._context.error(status, why)


def _nowhere(*_: object) -> Response:
    raise HTTPException(404, "There is no such page.")
