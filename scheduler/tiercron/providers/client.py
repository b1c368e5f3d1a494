"""Send one request to one provider, and say what came of it."""

import asyncio
import json as jsonlib
import os
import re
from collections import defaultdict
from collections.abc import Awaitable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx

from tiercron.config.provider import Provider
from tiercron.core.clock import Clock, span
from tiercron.core.http import TooLarge, Transport, read_body
from tiercron.core.messages import Reply, Request, ToolCall
from tiercron.core.outcomes import Failure, Mode, Outcome, ParameterFix, Scope
from tiercron.providers import bodies, cut_prompts, flex, replies
from tiercron.providers.endpoints import Endpoint
from tiercron.providers.error_body import tidy
from tiercron.providers.rate_limits import stated_limits
from tiercron.providers.replies import Arrival
from tiercron.providers.tool_errors import NO_TOOLS

Headers = Mapping[str, str]

MOST_BYTES = 32 * 2**20

_UNSENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
_UNSENDABLE = (httpx.LocalProtocolError, httpx.UnsupportedProtocol, httpx.InvalidURL, ValueError)
_ENCODER = jsonlib.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=str
)
_OFF_THE_LOOP = 2**20
"""Bytes of request and reply from which reading would hold up other calls."""
_SHOW_TIMEOUT = 10
_SHOW_KEPT = 10
_PS_TIMEOUT = 2
_LLAMA = "llama.cpp"


def preview(
    provider: Provider, model: str, request: Request, routing: Mapping[str, Any]
) -> dict[str, Any]:
    """The JSON body that `Client.send` would post."""
    return bodies.build(provider, model, request, routing)


class Client:
    def __init__(
        self,
        clock: Clock,
        transport: httpx.AsyncBaseTransport | None = None,
        env: Mapping[str, str] = os.environ,
    ) -> None:
        """A given `transport` carries every request, whatever its address.

        `env` has the variables that name proxies and authorities.
        """
        self.clock, self._transport, self._env = clock, transport, env
        self._transports: dict[tuple[bool, Path | None, bool], Transport] = {}
        self._endpoints: dict[str, Endpoint] = {}
        self._forwarded: dict[tuple[str, str], tuple[float, bool]] = {}
        self._asking: defaultdict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    def use_variables(self, env: Mapping[str, str]) -> None:
        self._env, self._transports = env, {}

    async def send(
        self,
        provider: Provider,
        model: str,
        secret: str | None,
        request: Request,
        *,
        timeout: float,
        routing: Mapping[str, Any],
        fixes: tuple[ParameterFix, ...] = (),
        oauth: bool = False,
        read_limits: bool = False,
        mode: Mode = Mode.LIVE,
    ) -> Reply | Failure:
        """Make one request, live or flex. Raises nothing but cancellation."""
        secret = secret and secret.strip()
        usual = self.endpoint(provider)
        endpoint = bodies.endpoint_for(usual, model, request, fixes)
        prepared = key_fault(secret) or prepare(endpoint, model, request, routing, fixes, mode)
        if isinstance(prepared, Failure):
            return prepared
        (body, content), is_flex = prepared, mode is Mode.FLEX
        arrival = Arrival()
        try:
            headers = _encoded_headers(endpoint, secret, oauth)
            async with asyncio.timeout(timeout):
                await self.exchange(provider, endpoint.url, headers, content, arrival)
        except Exception as error:
            if failure := interrupted(error, arrival, timeout):
                return replies.with_usage(flex.refined(failure) if is_flex else failure, arrival)
        context = None
        may_be_cut = endpoint.quirks.cuts_prompts and len(content) > cut_prompts.SMALLEST_CONTEXT
        if may_be_cut and arrival.status == 200:
            context = await self._context_length(endpoint, model, headers)
        switched = endpoint is not usual
        sent = replies.SentRequest(
            endpoint, secret, request, body, fixes, context, switched, is_flex
        )
        result = await self.read(sent, arrival, len(content))
        if request.tools and isinstance(result, Reply) and arrival.headers.get("server") == _LLAMA:
            calls = any(isinstance(part, ToolCall) for part in result.parts)
            if not calls and await self._template_drops_tools(endpoint, model, headers):
                result = Failure(
                    Outcome.MALFORMED,
                    Scope.REQUEST,
                    arrival.status,
                    detail=f"{NO_TOOLS}: its chat template leaves them out",
                    billed=True,
                    usage=result.usage,
                )
        if read_limits and (limits := stated_limits(arrival.headers, self.clock())):
            return replace(result, limits=limits)
        return result

    async def read(
        self, sent: replies.SentRequest, arrival: Arrival, bytes_sent: int = 0
    ) -> Reply | Failure:
        if bytes_sent + len(arrival.body) < _OFF_THE_LOOP:
            return replies.read(sent, arrival, self.clock())
        return await asyncio.to_thread(replies.read, sent, arrival, self.clock())

    async def post(
        self,
        provider: Provider,
        url: str,
        *,
        data: Mapping[str, str] | None = None,
        json: Any = None,
        timeout: float = 30,
    ) -> tuple[int, bytes]:
        """Post a form or JSON by the provider's route. Raises httpx.HTTPError or TimeoutError."""
        if data is None:
            kind, content = "application/json", jsonlib.dumps(json)
        else:
            kind, content = "application/x-www-form-urlencoded", urlencode(data)
        headers = {"user-agent": "tiercron", "content-type": kind, "accept": "application/json"}
        return await self._ask(provider, url, headers, content, timeout)

    async def forwards(self, provider: Provider, model: str, secret: str | None = None) -> bool:
        """Whether an Ollama passes this model to another machine; ConnectionError if unknown."""
        if not self.endpoint(provider).quirks.forwards:
            return False
        if re.search(r":(.*-)?cloud$", model, re.IGNORECASE):
            return True
        key = (provider.base_url, model)
        async with self._asking[key]:
            asked_at, forwarded = self._forwarded.get(key, (None, False))
            if asked_at is None or not 0 <= self.clock() - asked_at < _SHOW_KEPT:
                forwarded = await self._show(provider, model, secret)
                self._forwarded[key] = (self.clock(), forwarded)
            return forwarded

    async def _show(self, provider: Provider, model: str, secret: str | None) -> bool:
        endpoint = self.endpoint(provider)
        headers = with_key(endpoint, secret, oauth=True)
        question = jsonlib.dumps({"model": model})
        try:
            url = endpoint.own_url("api/show")
            status, body = await self._ask(provider, url, headers, question, _SHOW_TIMEOUT)
            if status == 200:
                return bool(jsonlib.loads(body).get("remote_host"))
        except (httpx.HTTPError, TimeoutError, ValueError, AttributeError):
            raise ConnectionError("Ollama does not answer") from None
        if status in (400, 404, 405):  # No such model, or no Ollama: nothing would be passed on.
            return False
        raise ConnectionError(f"Ollama will not say where the model runs (HTTP {status})")

    async def _context_length(self, endpoint: Endpoint, model: str, headers: Headers) -> int | None:
        """The context that an Ollama has just run the model with; None if it does not say."""
        try:
            url = endpoint.own_url("api/ps")
            _, body = await self._ask(endpoint.provider, url, headers, None, _PS_TIMEOUT)
        except (httpx.HTTPError, TimeoutError):
            return None
        return cut_prompts.context_length(body, model)

    async def _template_drops_tools(self, endpoint: Endpoint, model: str, headers: Headers) -> bool:
        """llama.cpp then answers as if none were offered, and says so only when asked."""
        try:
            url = endpoint.own_url("props").copy_add_param("model", model)
            _, body = await self._ask(endpoint.provider, url, headers, None, _PS_TIMEOUT)
            return jsonlib.loads(body)["chat_template_caps"]["supports_tools"] is False
        except (httpx.HTTPError, TimeoutError, ValueError, TypeError, LookupError):
            return False

    def endpoint(self, provider: Provider) -> Endpoint:
        known = self._endpoints.get(provider.name)
        if known is None or known.provider is not provider:  # A reload makes new providers.
            known = self._endpoints[provider.name] = Endpoint(provider)
        return known

    async def _ask(
        self,
        provider: Provider,
        url: httpx.URL | str,
        headers: Headers,
        content: str | None,
        timeout: float,
    ) -> tuple[int, bytes]:
        arrival, data = Arrival(), None if content is None else content.encode()
        try:
            async with asyncio.timeout(timeout):
                await self.exchange(provider, httpx.URL(url), headers, data, arrival)
        except httpx.InvalidURL:
            raise httpx.UnsupportedProtocol("the address is not a URL") from None
        return arrival.status, bytes(arrival.body)

    async def exchange(
        self,
        provider: Provider,
        url: httpx.URL,
        headers: Headers,
        content: bytes | None,
        arrival: Arrival,
        method: str = "",
    ) -> None:
        """POST the content, or GET if there is none. `arrival` keeps what came before any error."""
        method = method or ("GET" if content is None else "POST")
        response = await self.open(provider, method, url, headers, content)
        try:
            arrival.status, arrival.headers = response.status_code, response.headers
            reading = read_body(response, arrival.body, MOST_BYTES)
            # Each token of a stream wakes its task, and a task of its own has no callers to resume.
            await (
                reading if "content-length" in response.headers else asyncio.create_task(reading)
            )
            arrival.cut = False
        finally:
            await response.aclose()

    def open(
        self,
        provider: Provider,
        method: str,
        url: httpx.URL,
        headers: Headers,
        content: bytes | None,
    ) -> Awaitable[httpx.Response]:
        """Send by the provider's route. The caller reads the reply and closes it."""
        # Given `content`, httpx would take longer over Host and Content-Length than over the rest.
        body, about = httpx.ByteStream(content) if content else None, {"provider": provider.name}
        request = httpx.Request(method, url, headers=headers, stream=body, extensions=about)
        # llama.cpp hangs up after a stream without saying so, and a request sent then is lost.
        reuse = not (provider.local and provider.stream)
        route = local, ca_bundle, _ = provider.local, provider.ca_bundle, reuse
        if (transport := self._transport or self._transports.get(route)) is None:
            transport = Transport(self._env, direct=local, ca_bundle=ca_bundle, reuse=reuse)
            self._transports[route] = transport
        # Straight to the transport: the client above it adds only cookies, redirects and logs.
        return transport.handle_async_request(request)


def prepare(
    endpoint: Endpoint,
    model: str,
    request: Request,
    routing: Mapping[str, Any],
    fixes: tuple[ParameterFix, ...],
    mode: Mode,
) -> tuple[dict[str, Any], bytes] | Failure:
    """A request's body, and that body as it is sent."""
    if not endpoint.quirks.fetches_images and any(i.url for i in request.images()):
        detail = "this provider takes images as files, not as URLs"
        return Failure(Outcome.BAD_REQUEST, Scope.REQUEST, detail=detail)
    try:
        body = bodies.build_for(endpoint, model, request, routing, fixes, mode)
        return body, encode(body)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        schemas = "a tool's schema" if request.tools else "json_schema"
        detail = f"params or {schemas} hold a value that cannot be sent"
        return Failure(Outcome.BAD_REQUEST, Scope.REQUEST, detail=detail)


def encode(body: Mapping[str, Any]) -> bytes:
    return _ENCODER.encode(body).encode(errors="replace")


def key_fault(secret: str | None) -> Failure | None:
    if secret and not (secret.isascii() and secret.isprintable()):
        detail = "the key has a character that no key has: copy it again"
        return Failure(Outcome.AUTH, Scope.KEY, detail=detail)
    return None


def with_key(endpoint: Endpoint, secret: str | None, oauth: bool) -> dict[str, str]:
    headers = endpoint.headers
    if not secret:
        return headers
    bearer = {"authorization": f"Bearer {secret}"}
    if not oauth and (name := endpoint.quirks.key_header):
        return headers | {name: secret}
    if not oauth and endpoint.provider.api == "anthropic":
        # Anthropic's SDK sends a bearer token; many servers of its format read only `x-api-key`.
        return bearer | headers | {"x-api-key": secret}
    return headers | bearer


@lru_cache(maxsize=256)
def _encoded_headers(endpoint: Endpoint, secret: str | None, oauth: bool) -> httpx.Headers:
    return httpx.Headers(with_key(endpoint, secret, oauth))


def interrupted(error: Exception, arrival: Arrival, timeout: float) -> Failure | None:
    """None where the part that came can speak for itself."""
    if arrival.status >= 300:
        return None
    if isinstance(error, TimeoutError):
        detail = f"no whole answer within {span(timeout)}"
        return Failure(Outcome.TIMEOUT, Scope.PROVIDER, detail=detail, billed=True)
    if isinstance(error, TooLarge | httpx.DecodingError):
        status, detail = arrival.status, str(error)
        return Failure(Outcome.MALFORMED, Scope.PROVIDER, status, detail=detail, billed=True)
    if arrival.status:
        return None
    if isinstance(error, _UNSENDABLE):  # Its own text would quote the value.
        detail = "this provider's base_url or headers hold a value that cannot be sent"
        return Failure(Outcome.BAD_REQUEST, Scope.REQUEST, detail=detail)
    if isinstance(error, _UNSENT):
        detail = tidy(f"cannot connect: {str(error) or 'no answer'}")
        return Failure(Outcome.NETWORK, Scope.PROVIDER, detail=detail)
    detail = f"the connection ended with no reply ({type(error).__name__})"
    return Failure(Outcome.NETWORK, Scope.PROVIDER, detail=detail, billed=True)
