"""A server at a URL. The SDK's requests go by our rules for proxies, trust and size."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import httpx
import httpx2
from mcp.client import Transport
from mcp.client.streamable_http import streamable_http_client

from tiercron.config.mcp import McpServer
from tiercron.core import http
from tiercron.runs.tools.mcp.faults import MOST_BYTES, TOO_LARGE


@dataclass(slots=True)
class Exchange:
    """What HTTP showed of one request to a server. The SDK's errors do not tell."""

    taken: int = 0
    """How many of its messages the server may have acted on."""
    status: int = 0
    """Of the latest reply."""
    cause: str = ""
    """Why the latest message has no whole reply."""


exchange: ContextVar[Exchange] = ContextVar("exchange")
"""The SDK sends each message in the context of the task that asked for it."""


@contextmanager
def _translated(seen: Exchange) -> Iterator[None]:
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        seen.taken -= 1
        seen.cause = f"cannot be reached ({str(error) or 'no answer'})"
        raise httpx2.ConnectError(seen.cause) from None
    except httpx.HTTPError as error:
        too_large = isinstance(error, http.TooLarge)
        seen.cause = TOO_LARGE if too_large else f"broke off ({str(error) or 'no answer'})"
        raise httpx2.ReadError(seen.cause) from None


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: httpx.Response, seen: Exchange) -> None:
        self._response, self._seen = response, seen

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, response = 0, self._response
        assert isinstance(response.stream, httpx.AsyncByteStream)
        with _translated(self._seen):
            # A small packed reply could be unpacked to any size.
            if response.headers.get("content-encoding", "identity") != "identity":
                raise httpx.DecodingError("its reply is compressed, which was not asked for")
            async for chunk in response.stream:
                if (size := size + len(chunk)) > MOST_BYTES:
                    raise http.TooLarge(TOO_LARGE)
                yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, env: Mapping[str, str], watched: bool) -> None:
        self._ours, self._watched = http.Transport(env), watched

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        seen = Exchange()
        if self._watched and request.method == "POST":
            seen = exchange.get(seen)
        body = await request.aread()
        ours = httpx.Request(
            request.method, str(request.url), headers=request.headers.raw, content=body
        )
        ours.headers["accept-encoding"] = "identity"
        seen.taken, seen.status, seen.cause = seen.taken + 1, 0, ""
        with _translated(seen):
            response = await self._ours.handle_async_request(ours)
        seen.status = response.status_code
        # A 5xx, even from a gateway, may come after the work was done.
        if 300 <= seen.status < 500:
            seen.taken -= 1
        return httpx2.Response(
            seen.status, headers=response.headers.raw, stream=_Body(response, seen)
        )


def login_client(env: Mapping[str, str]) -> httpx2.AsyncClient:
    """For requests to an authorization server."""
    return httpx2.AsyncClient(transport=_Transport(env, watched=False), trust_env=False)


class HttpLink:
    last_output = ""
    gently = False

    def __init__(self, env: Mapping[str, str], server: McpServer, auth: httpx2.Auth | None) -> None:
        self._env, self._server, self._auth = env, server, auth

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Transport]:
        async with httpx2.AsyncClient(
            transport=_Transport(self._env, watched=True),
            headers=self._server.headers,
            auth=self._auth,
            trust_env=False,
        ) as client:
            yield streamable_http_client(
                self._server.url or "",
                http_client=client,
                max_sse_event_size=None,
                keep_open_on_network_error=True,
            )
