"""Send one request of an `http` delivery. Errors hold nothing of the URL, nor of the reply."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import httpx

from tiercron.alerts.http_request import HttpRequest
from tiercron.alerts.sending import NotSent, Reason
from tiercron.core import http
from tiercron.core.errors import Failed

_TIMEOUT = 30
_MOST_READ = 2**20
_HEADERS = {"user-agent": "tiercron", "content-type": "application/json"}
_TEMPORARY = (401, 408, 425)
"""A 401 is about the token and not the item: the request goes out once the token is fixed."""


class Poster:
    def __init__(self, env: Mapping[str, str], transport: httpx.AsyncBaseTransport | None) -> None:
        self._env, self._transport = env, transport or http.Transport(env)

    async def send(self, request: HttpRequest, body: str, now: float) -> None:
        """Raises NotSent: for CONTENT if another try would not help, in DOUBT if no answer came."""
        try:
            url, own = request.filled(self._env)
            headers = httpx.Headers(_HEADERS | {"idempotency-key": request.idempotency_key})
            headers.update(own)
            reply = await self._exchange(request.method, url, headers, body.encode())
        except Failed as error:
            raise NotSent(str(error), Reason.DOUBT) from None
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, ValueError):
            raise NotSent("the URL or a header is not valid", Reason.CONTENT) from None
        except TimeoutError:
            raise NotSent(f"no answer came within {_TIMEOUT}s", Reason.DOUBT) from None
        except http.BadCertificate:
            raise NotSent("its certificate cannot be verified", Reason.DOUBT) from None
        except httpx.HTTPError as error:
            raise NotSent(f"it cannot be reached ({type(error).__name__})", Reason.DOUBT) from None
        if reply.is_success:
            return
        status, wait = reply.status_code, http.retry_after(reply, now) or 0
        cause = f"HTTP {status}" + ", a redirect, which is not followed" * reply.is_redirect
        if status == 429 or (status == 403 and wait):  # GitHub's limit is a 403.
            raise NotSent(cause, Reason.RATE_LIMIT, wait)
        temporary = status >= 500 or status in _TEMPORARY
        raise NotSent(cause, Reason.REFUSED if temporary else Reason.CONTENT, wait)

    async def _exchange(
        self, method: str, url: str, headers: httpx.Headers, body: bytes
    ) -> httpx.Response:
        # A client for each request, so that no cookie passes between jobs. It owns no connection.
        client = httpx.AsyncClient(transport=self._transport, timeout=None, trust_env=False)
        request = httpx.Request(method, url, headers=headers, content=body)
        reply = await asyncio.wait_for(client.send(request, stream=True), _TIMEOUT)
        try:
            # The status has decided. The rest is read only so that the connection can be reused.
            with suppress(httpx.HTTPError, TimeoutError):
                await asyncio.wait_for(http.read_body(reply, bytearray(), _MOST_READ), 1)
        finally:
            await reply.aclose()
        return reply
