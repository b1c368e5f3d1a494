"""OpenRouter's login: PKCE with a loopback callback, which ends in an ordinary API key."""

import asyncio
import base64
import hashlib
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qs, urlencode

from tiercron.config.provider import Provider
from tiercron.providers.client import Client
from tiercron.providers.oauth import EndpointDown, GrantRefused, credential, exchange

_LOGIN_TIMEOUT = 600


async def openrouter_login(client: Client, provider: Provider, show: Callable[[str], None]) -> str:
    verifier = secrets.token_urlsafe(48)
    digest = hashlib.sha256(verifier.encode()).digest()
    # No other page in the browser can guess this path, so none can spoil the login.
    path = f"/callback/{secrets.token_urlsafe(16)}"
    arrived: asyncio.Future[str] = asyncio.get_running_loop().create_future()
    server = await asyncio.start_server(partial(_callback, path, arrived), "127.0.0.1", 0)
    api = provider.base_url.rstrip("/")
    try:
        query = {
            "callback_url": f"http://localhost:{server.sockets[0].getsockname()[1]}{path}",
            "code_challenge": base64.urlsafe_b64encode(digest).rstrip(b"=").decode(),
            "code_challenge_method": "S256",
        }
        show(
            f"Open {api.removesuffix('/v1').removesuffix('/api')}/auth?{urlencode(query)}\n"
            "If your browser is on another machine, it ends at a localhost address that fails "
            "to load: fetch that address on this machine, with curl."
        )
        code = await asyncio.wait_for(arrived, _LOGIN_TIMEOUT)
    except TimeoutError:
        raise GrantRefused(f"{provider.name}: nobody confirmed the login in time") from None
    finally:
        server.close()
    if not code:
        raise GrantRefused(f"{provider.name}: the login was declined")

    proof = {"code": code, "code_verifier": verifier, "code_challenge_method": "S256"}
    status, body = await exchange(client, provider, f"{api}/auth/keys", json=proof)
    if status == 200 and (key := credential(body.get("key"))):
        return key
    error = GrantRefused if status in (400, 401, 403) else EndpointDown
    raise error(f"{provider.name}: the login gave no key (HTTP {status}); log in again")


async def _callback(
    path: str,
    arrived: asyncio.Future[str],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    # Browsers open spare connections and ask for icons; neither may end the wait.
    with suppress(OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
        head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
        asked, _, query = head.partition(" HTTP/")[0].removeprefix("GET ").partition("?")
        status, page = "404 Not Found", "Not found.\n"
        if asked == path and not arrived.done():
            status, page = "200 OK", "You can close this page and go back to tiercron.\n"
            arrived.set_result(parse_qs(query).get("code", [""])[0])
        fields = f"content-type: text/plain\r\ncontent-length: {len(page)}\r\nconnection: close"
        writer.write(f"HTTP/1.1 {status}\r\n{fields}\r\n\r\n{page}".encode())
    writer.close()
