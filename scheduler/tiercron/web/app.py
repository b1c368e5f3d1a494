"""The routes, and the guard in front of them."""

import asyncio
import logging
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
from tiercron.web import access, hooks, render
from tiercron.web.metrics import Metrics
from tiercron.web.pages import costs, incidents, job, jobs, overview, pools, run
from tiercron.web.pages.context import Context

_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        b"base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_View = Callable[[Context, Request], Response]


class App:
    def __init__(self, daemon: Daemon, web: Web) -> None:
        self._daemon, self._web = daemon, web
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
            "/pools": pools.show,
            "/incidents": incidents.show,
            "/costs": costs.show,
            "/metrics": self._scrape,
            "/style.css": lambda *_: render.asset("style.css", "text/css"),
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

    def _admits(self, request: Request) -> bool:
        if not self._web.token and access.is_forwarded(request.headers):
            # A tunnel that was opened for webhooks must not publish the jobs' outputs too.
            return not any(job.webhook for job in self._daemon.catalog.jobs.values())
        return access.admits(self._web, request.headers.get("authorization", ""))

    def _refusal(self, request: Request) -> Response | None:
        if not access.knows_host(self._web, request.headers.get("host", "")):
            why = "Unknown host name. Add it to `web.hosts` in tiercron.yaml, and restart.\n"
            return PlainTextResponse(why, 421)
        if request.method not in ("GET", "HEAD"):
            return PlainTextResponse("The dashboard is read-only.\n", 405, {"Allow": "GET, HEAD"})
        if request.scope["path"] != "/healthz" and not self._admits(request):
            if not self._web.token:
                why = "To use the dashboard through a proxy, set `web.token`, and restart.\n"
                return PlainTextResponse(why, 403)
            why = "Give `web.token` as the password, with any user name, or as a bearer token.\n"
            challenge = {"WWW-Authenticate": 'Basic realm="tiercron", charset="UTF-8"'}
            return PlainTextResponse(why, 401, challenge)
        return None

    async def _health(self, request: Request) -> Response:
        if not (faults := self._daemon.faults()):
            return PlainTextResponse("ok\n")
        lines = ["unhealthy", *(faults if self._admits(request) else ())]
        return PlainTextResponse(printable("\n".join(lines)).encode(errors="replace") + b"\n", 503)

    def _scrape(self, *_: object) -> Response:
        return Response(generate_latest(self._metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def _show(self, view: _View, request: Request) -> Response:
        return await asyncio.wrap_future(self._worker.submit(self._answer, view, request))

    def _answer(self, view: _View, request: Request) -> Response:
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
