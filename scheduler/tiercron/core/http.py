"""HTTP for all but Apprise: one set of rules for proxies, trust and size.

The transport is pyqwest. It follows no redirect, keeps no cookie, unpacks nothing and never sends
a request twice. Its connections are shared by all threads and event loops of the process.
"""

import asyncio
import os
import re
import ssl
import zlib
from collections.abc import Mapping
from contextlib import aclosing, nullcontext, suppress
from email.utils import parsedate_to_datetime
from functools import cache, lru_cache
from pathlib import Path

import httpx

from tiercron.core.frozen import frozen
from tiercron.core.proxies import proxy_for
from tiercron.core.spool import Spool
from tiercron.core.stream_pauses import StreamPauses

_CONNECT_TIMEOUT = 10
_IDLE = 4  # Seconds. Many servers close at five, and a request sent just then would be lost.
_MOST_IDLE = 1000
_KEEP_ALIVE = 30  # While a model thinks, a NAT may forget a connection that is silent for minutes.
_PROXY_SCHEMES = ("http", "https", "socks5h")
_QUOTED_URL = re.compile(
    r"^Request failed: | for url \(\S*\)|error sending request.*?\(Connect\): "
)


class TooLarge(httpx.HTTPError):
    """The reply is over the limit."""


class UnknownCompression(httpx.DecodingError):
    """The reply is packed in a way that we did not ask for."""


class BadCertificate(httpx.ConnectError):
    """The server's certificate cannot be verified."""


class BadSetting(httpx.ConnectError):
    """A proxy variable or a file of authorities cannot be used, so nothing was sent."""


@frozen
class _Route:
    proxy: str | None
    secure: bool
    authorities: str | Path | None
    """A PEM file, or folders of them. None stands for Mozilla's list."""
    reuse: bool


class Transport(httpx.AsyncBaseTransport):
    """Cheap to make. Raises only httpx's errors, which quote no URL."""

    def __init__(
        self,
        env: Mapping[str, str],
        *,
        direct: bool = False,
        ca_bundle: Path | None = None,
        reuse: bool = True,
    ) -> None:
        """Without `reuse`, each request has a connection of its own."""
        self._env, self._direct, self._ca_bundle, self._reuse = env, direct, ca_bundle, reuse
        self._routes: dict[tuple[str, bytes], _Route] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        if (route := self._routes.get((url.scheme, url.netloc))) is None:
            route = self._routes[url.scheme, url.netloc] = self._route(url)
        if os.getpid() != _first_process():
            return await _send_by_httpx(route, request)
        try:
            return await _pool(route).handle_async_request(request)
        except Exception as error:
            fault = _without_url(error)
        if isinstance(fault, BadCertificate) and route.authorities:
            return await _send_by_httpx(route, request)  # Nothing has been sent yet.
        raise fault

    def _route(self, url: httpx.URL) -> _Route:
        env = self._env
        if url.scheme not in ("http", "https") or not url.raw_host:
            raise httpx.UnsupportedProtocol("the address is not an http(s) URL")
        proxy = None if self._direct else proxy_for(str(url), env)
        own = self._ca_bundle or env.get("SSL_CERT_FILE") or env.get("SSL_CERT_DIR")
        secure = url.scheme == "https" or (proxy or "").startswith("https:")
        return _Route(
            proxy and _checked(proxy), secure, own if own and secure else None, self._reuse
        )


def _without_url(error: Exception) -> httpx.TransportError:
    if not isinstance(error, httpx.TransportError):  # A reply that has no name in httpx.
        return httpx.TransportError(type(error).__name__)
    cause = _QUOTED_URL.sub("", str(error))
    untrusted = type(error) is httpx.ConnectError and "certificate" in cause
    return (BadCertificate if untrusted else type(error))(cause)


@cache
def _first_process() -> int:
    return os.getpid()


async def _send_by_httpx(route: _Route, request: httpx.Request) -> httpx.Response:
    """One request by httpx's own transport, in the two cases that pyqwest cannot serve.

    Its threads do not survive a fork. And it refuses the self-signed certificate that
    `openssl req -x509` makes, even when the user names it as trusted.
    """
    trust, proxy = _ssl_context(route.authorities), None
    if route.proxy:
        proxy = httpx.Proxy(route.proxy, ssl_context=trust if "https:" in route.proxy[:6] else None)
    once = httpx.Limits(max_keepalive_connections=0)
    whole = httpx.Request(  # With the Host and Content-Length that pyqwest adds by itself.
        request.method,
        request.url,
        headers=request.headers,
        content=await request.aread(),
        extensions={"timeout": {"connect": _CONNECT_TIMEOUT}},
    )
    transport = httpx.AsyncHTTPTransport(trust, proxy=proxy, limits=once)
    try:
        return await transport.handle_async_request(whole)
    except Exception as error:
        raise _without_url(error) from None


@lru_cache(maxsize=16)
def _checked(proxy: str) -> str:
    """The proxy looks names up, since a machine that needs a proxy often cannot."""
    try:
        url = httpx.URL(proxy.replace("socks5://", "socks5h://", 1))
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in _PROXY_SCHEMES or not url.host or (url.port or 0) > 65535:
        raise BadSetting("the proxy variable must hold an http, https or socks5 URL")
    return str(url)


@lru_cache(maxsize=64)
def _pool(route: _Route) -> httpx.AsyncBaseTransport:
    from pyqwest import HTTPTransport, HTTPVersion, Proxy
    from pyqwest.httpx import AsyncPyqwestTransport

    # Given no proxy, it would take one from the process's variables. Its `*` covers only names.
    direct = Proxy("http://127.0.0.1:0", no_proxy="*,0.0.0.0/0,::/0")
    try:
        transport = HTTPTransport(
            proxy=route.proxy or direct,
            tls_ca_cert=_pem(route.authorities) if route.secure else None,
            http_version=HTTPVersion.HTTP1,
            connect_timeout=_CONNECT_TIMEOUT,
            pool_idle_timeout=_IDLE,
            pool_max_idle_per_host=_MOST_IDLE if route.reuse else 0,
            tcp_keepalive_interval=_KEEP_ALIVE,
            use_system_dns=True,
            follow_redirects=False,
            enable_gzip=False,
            enable_brotli=False,
            enable_zstd=False,
            enable_otel=False,
        )
    except (OSError, ValueError, RuntimeError):
        what = f"the CA bundle {route.authorities} as PEM" if route.authorities else "the proxy URL"
        raise BadSetting(f"cannot read {what}") from None
    return AsyncPyqwestTransport(transport)


def _pem(authorities: str | Path | None) -> bytes:
    import certifi

    files: list[Path] = []
    for place in map(Path, str(authorities or certifi.where()).split(os.pathsep)):
        # In a folder, OpenSSL reads the names that `openssl rehash` gives.
        files += filter(Path.is_file, place.glob("????????.[0-9]")) if place.is_dir() else [place]
    return b"\n".join(file.read_bytes() for file in files)


@lru_cache(maxsize=16)
def _ssl_context(authorities: str | Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cadata=_pem(authorities).decode("ascii", "ignore"))
    except (OSError, ValueError):
        raise BadSetting(f"cannot read the CA bundle {authorities} as PEM") from None


def retry_after(response: httpx.Response, now: float) -> float | None:
    """The seconds that `Retry-After` asks for, as a number or as a date."""
    stated = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(stated))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(stated).timestamp() - now)
    return None


async def read_body(response: httpx.Response, body: bytearray | Spool, limit: int) -> None:
    """Unpack a reply into `body`, which keeps what came even if this is interrupted.

    Either library would inflate a small chunk to any size before it could be counted.
    """
    headers = dict(response.headers.items())
    packing = headers.get("content-encoding", "").lower()
    if packing in ("br", "zstd", "compress"):
        raise UnknownCompression(f"the reply is packed with {packing}; remove Accept-Encoding")
    inflater = _Inflater() if "gzip" in packing or packing == "deflate" else None
    received = 0
    assert isinstance(response.stream, httpx.AsyncByteStream)
    length = None if "transfer-encoding" in headers else headers.get("content-length")
    streamed = headers.get("content-type", "").startswith("text/event-stream")
    with StreamPauses(asyncio.get_running_loop().time) if streamed else nullcontext() as pauses:
        async with aclosing(aiter(response.stream)) as chunks:  # type: ignore[type-var]
            async for chunk in chunks:
                received += len(chunk)
                if inflater:
                    inflater.unpack(chunk, body, limit)
                else:
                    body.extend(chunk)
                if received > limit or len(body) > limit:
                    raise TooLarge(f"the reply is over the limit of {limit >> 20} MiB")
                if isinstance(body, Spool):
                    await body.wait_for_turn()
                elif pauses and (pause := pauses.after_chunk()):
                    await asyncio.sleep(pause)
                if length and str(received) == length:
                    break  # To be told that it has ended would take another trip between threads.
    if inflater and received and not inflater.ended:
        raise httpx.DecodingError("the reply's compression is broken")


class _Inflater:
    """For gzip, which may have several members, and deflate with or without zlib's header."""

    def __init__(self) -> None:
        self._member: zlib._Decompress | None = None

    @property
    def ended(self) -> bool:
        return self._member is None or self._member.eof

    def unpack(self, chunk: bytes, body: bytearray | Spool, limit: int) -> None:
        while chunk and len(body) <= limit:
            if self._member is None:
                headed = chunk[0] == 0x1F or chunk[0] & 0x0F == zlib.DEFLATED
                self._member = zlib.decompressobj(
                    32 + zlib.MAX_WBITS if headed else -zlib.MAX_WBITS
                )
            elif self._member.eof:
                if chunk[0] != 0x1F:  # Padding, which browsers ignore too.
                    return
                self._member = zlib.decompressobj(32 + zlib.MAX_WBITS)
            try:
                body.extend(self._member.decompress(chunk, limit + 1 - len(body)))
            except zlib.error:
                raise httpx.DecodingError("the reply's compression is broken") from None
            chunk = self._member.unused_data
