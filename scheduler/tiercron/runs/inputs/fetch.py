"""Download an input. Errors name the host at most: the rest of a URL may be a secret."""

import asyncio
import re
from collections.abc import Callable, Mapping
from dataclasses import field, replace

import httpx

from tiercron.core import http
from tiercron.core.clock import span
from tiercron.core.errors import Failed, NotNow
from tiercron.core.frozen import frozen
from tiercron.core.process import MAX_INPUT
from tiercron.core.proxies import is_this_machine
from tiercron.core.spool import Spool

_REDIRECTS = 10
_RETRY = 60.0
_LONGEST_RETRY = 3600.0
_HEADERS = {"user-agent": "tiercron", "accept-encoding": "gzip"}
_LINK = re.compile(r'<([^<>]*)>((?>(?:[^<"]++|"[^"]*")*))')
_REL = re.compile(r';\s*rel\s*=\s*("[^"]*"|[^\s;,]+)', re.IGNORECASE)

Check = Callable[[httpx.URL, bool], None]
"""Is given each address, and whether a redirect led to it. It raises Failed to refuse it."""


@frozen
class Download:
    body: bytes = field(repr=False)
    content_type: str
    base: str = field(repr=False)
    """Where it came from, less any password and query: what its links are relative to."""
    status: int = 200
    next_url: str | None = field(default=None, repr=False)
    """Where its `Link` header says that the next page is."""


async def fetch(
    url: str,
    headers: Mapping[str, str],
    timeout: float,
    now: float,
    env: Mapping[str, str],
    into: Spool | None = None,
    check: Check | None = None,
) -> Download:
    """Raises NotNow if the site is down for now, and Failed if waiting would not help.

    With `into`, the body goes there instead of into the result.
    """
    body = Spool() if into is None else into
    try:
        first = httpx.URL(url)
        async with asyncio.timeout(timeout):
            page = await _follow(first, headers, now, env, body, check)
        return replace(page, body=body.take()) if into is None else page
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, ValueError):
        raise Failed("the URL, a header or a redirect is not valid") from None
    except TimeoutError:
        raise NotNow(f"{first.host} did not answer within {span(timeout)}", now + _RETRY) from None
    except http.BadCertificate:
        raise Failed(f"the certificate of {first.host} cannot be verified") from None
    except (http.BadSetting, http.TooLarge, http.UnknownCompression) as error:
        raise Failed(f"{first.host}: {error}") from None
    except httpx.DecodingError:
        raise NotNow(f"the reply of {first.host} is damaged", now + _RETRY) from None
    except httpx.TransportError as error:
        broke = isinstance(error, httpx.RemoteProtocolError | httpx.ReadError)
        what = "gave no whole reply" if broke else "cannot be reached"
        reason = f"{first.host} {what} ({type(error).__name__})"
        raise NotNow(reason, now + _RETRY) from None


async def _follow(
    first: httpx.URL,
    headers: Mapping[str, str],
    now: float,
    env: Mapping[str, str],
    body: Spool,
    check: Check | None,
) -> Download:
    # The client holds only this fetch's cookies. Connections are the transport's, and outlive it.
    client = httpx.AsyncClient(
        transport=http.Transport(env), headers=_HEADERS, timeout=None, trust_env=False
    )
    url = first
    for redirects in range(_REDIRECTS + 1):
        if check:
            check(url, redirects > 0)
        own = headers if same_site(first, url) else {}
        async with client.stream("GET", url, headers=own) as reply:
            if reply.next_request is None:
                return await _read(reply, first.host, now, body)
        url = reply.next_request.url
        if is_this_machine(url.host) and not is_this_machine(first.host):
            raise Failed(f"{first.host} redirects to an address of this machine")
    raise Failed(f"{first.host} redirects more than {_REDIRECTS} times")


def same_site(first: httpx.URL, url: httpx.URL) -> bool:
    """Whether the job's headers may follow: to the same origin, or its move to HTTPS."""
    secured = url.scheme == "https" and first.port is None
    return (url.host, url.port) == (first.host, first.port) and (
        url.scheme == first.scheme or secured
    )


async def _read(reply: httpx.Response, asked: str, now: float, body: Spool) -> Download:
    host, status = reply.url.host, reply.status_code
    quotes = () if host == asked else (host,)  # After a redirect, the site chose this name.
    if status in (408, 429) or status >= 500:
        stated = http.retry_after(reply, now)
        wait = _RETRY if stated is None else min(max(stated, 1), _LONGEST_RETRY)
        error = NotNow(f"{host} answered HTTP {status}", now + wait)
        error.quotes = quotes
        raise error
    if not reply.is_success:
        raise Failed(f"{host} answered HTTP {status}", quotes=quotes)
    await http.read_body(reply, body, MAX_INPUT)
    base = reply.url.copy_with(userinfo=b"", query=None, fragment=None)
    return Download(b"", reply.headers.get("content-type", ""), str(base), status, _next(reply))


def _next(reply: httpx.Response) -> str | None:
    # `reply.links` would cut a URL at a semicolon, and miss `rel="next last"`.
    for target, parameters in _LINK.findall(reply.headers.get("link", "")):
        if (rel := _REL.search(parameters)) and "next" in rel[1].strip("\"'").lower().split():
            try:
                return str(reply.url.join(target.strip()))
            except httpx.InvalidURL:
                return str(target)  # It matters only to a reader that follows it.
    return None
