"""The simulator with no socket, behind httpx's transport seam."""

from collections.abc import AsyncIterator, Awaitable, Callable

import httpx

from tiercron.drill.simulator.exchange import Response

Handler = Callable[[str, str, dict[str, str], bytes, str | None], Awaitable[Response]]


def in_memory(handle: Handler, own_host: str) -> httpx.AsyncBaseTransport:
    async def consume(request: httpx.Request) -> httpx.Response:
        url = request.url
        # A drill keeps the home's real addresses, so there the client says whom it is calling.
        provider = None if url.host == own_host else request.extensions.get("provider", url.host)
        target, headers = url.raw_path.decode(), {"host": url.netloc.decode(), **request.headers}
        response = await handle(request.method, target, headers, request.content, provider)
        await response.wait()
        if response.drop:
            raise httpx.RemoteProtocolError("the server closed the connection")
        headers, content = response.encode()
        return httpx.Response(response.status, headers=headers, content=_body(response, content))

    return httpx.MockTransport(consume)


async def _body(response: Response, content: bytes) -> AsyncIterator[bytes]:
    async for piece in response.pieces(content):
        yield piece
    if response.cut:
        raise httpx.RemoteProtocolError("the server closed the connection")
