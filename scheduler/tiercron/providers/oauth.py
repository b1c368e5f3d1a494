"""OAuth 2.0 for a public client: the device flow (RFC 8628) and refresh (RFC 6749)."""

import asyncio
import json
import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import field
from typing import Any

import httpx

from tiercron.config.provider import OAuth, Provider
from tiercron.core.errors import TiercronError, UsageError
from tiercron.core.frozen import frozen
from tiercron.core.redaction import remember
from tiercron.providers.client import Client

_TIMEOUT = 30
_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_POLL = 5  # RFC 8628's default interval, and its step after `slow_down`
_CODE_LIFE = 900
_TRANSIENT = ("temporarily_unavailable", "server_error", "slow_down")
# The RFCs say 400 or 401. GitHub's errors come as 200, and Google's as 403 and 428.
_VERDICTS = (200, 400, 401, 403, 428)


class GrantRefused(TiercronError):
    """The server said no: the grant is consumed, revoked or denied. Only a new login helps."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class EndpointDown(TiercronError):
    """The server gave no verdict, so the credential stays valid."""


@frozen
class Tokens:
    access: str = field(repr=False)
    refresh: str | None = field(repr=False)
    expires_in: float | None


async def refresh(client: Client, provider: Provider, refresh_token: str) -> Tokens:
    """Spend a refresh token. The result holds the one to keep, whether or not it is new."""
    remember(refresh_token, temporary=True)
    oauth = _settings(provider)
    form = {"grant_type": "refresh_token", "refresh_token": refresh_token}
    return _tokens(provider, await _ask(client, provider, oauth.token_url, form), refresh_token)


async def device_login(
    client: Client,
    provider: Provider,
    show: Callable[[str], None],
    sleep: Callable[[float], Awaitable[object]] = asyncio.sleep,
) -> Tokens:
    oauth = _settings(provider)
    scope = {"scope": " ".join(oauth.scopes)} if oauth.scopes else {}
    offer = await _ask(client, provider, oauth.device_url, scope)
    device_code, user_code = offer.get("device_code"), offer.get("user_code")
    address = (
        offer.get("verification_uri_complete")
        or offer.get("verification_uri")
        or offer.get("verification_url")  # Google's spelling
    )
    if not (isinstance(device_code, str) and user_code and address):
        raise EndpointDown(f"{provider.name}: `oauth.device_url` did not give a device code")
    remember(device_code, temporary=True)
    show(f"Open {address} and confirm the code {user_code}")

    interval = _seconds(offer.get("interval")) or _POLL
    left = _seconds(offer.get("expires_in")) or _CODE_LIFE
    form = {"grant_type": _DEVICE_GRANT, "device_code": device_code}
    outage: EndpointDown | None = None
    while left > 0:
        await sleep(min(interval, left))
        left -= interval
        try:
            return _tokens(provider, await _ask(client, provider, oauth.token_url, form), None)
        except EndpointDown as down:
            outage = down
            interval *= 2
        except GrantRefused as refusal:
            outage = None
            if refusal.code == "slow_down":
                interval += _POLL
            elif refusal.code == "expired_token":
                break
            elif refusal.code != "authorization_pending":
                raise
    raise outage or GrantRefused(f"{provider.name}: the code expired; log in again")


async def exchange(
    client: Client, provider: Provider, url: str, **content: Any
) -> tuple[int, dict[str, Any]]:
    """Post to a login server; give the status and the JSON object, empty if there is none."""
    try:
        status, raw = await client.post(provider, url, timeout=_TIMEOUT, **content)
    except (httpx.HTTPError, OSError) as error:  # Its text may quote an address.
        why = type(error).__name__
        raise EndpointDown(f"{provider.name}: cannot reach the login server ({why})") from None
    try:
        body = json.loads(raw)
    except (ValueError, RecursionError):
        body = None
    return status, body if isinstance(body, dict) else {}


def credential(value: object) -> str | None:
    """`value`, if it can stand in a header. It is hidden from logs from now on."""
    if not isinstance(value, str) or not re.fullmatch(r"[ -~]+", value := value.strip()):
        return None
    remember(value, temporary=True)
    return value


def _settings(provider: Provider) -> OAuth:
    if provider.oauth is None:
        raise UsageError(f"providers.{provider.name} has no `oauth` settings")
    return provider.oauth


async def _ask(
    client: Client, provider: Provider, url: str, form: dict[str, str]
) -> dict[str, Any]:
    data = form | {"client_id": _settings(provider).client_id}
    status, body = await exchange(client, provider, url, data=data)
    # Only the code is repeated: a description may quote the token.
    error = body.get("error")
    code = error.get("code") if isinstance(error, dict) else error
    if not (isinstance(code, str) and re.fullmatch(r"[a-z_]{1,64}", code)):
        code = ""
    polling_too_fast = code == "slow_down" and "device_code" in form
    verdict = error and status in _VERDICTS and code not in _TRANSIENT
    if verdict or polling_too_fast:
        why = code or f"HTTP {status}"
        raise GrantRefused(f"{provider.name}: the login server refused ({why})", code)
    if error or status != 200:
        raise EndpointDown(f"{provider.name}: the login server answered HTTP {status}")
    return body


def _tokens(provider: Provider, body: dict[str, Any], old_refresh: str | None) -> Tokens:
    access = credential(body.get("access_token"))
    if access is None:
        raise EndpointDown(f"{provider.name}: the login server's answer held no access token")
    new_refresh = credential(body.get("refresh_token"))
    return Tokens(access, new_refresh or old_refresh, _seconds(body.get("expires_in")))


def _seconds(value: Any) -> float | None:
    """Some servers send numbers as strings."""
    try:
        seconds = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return seconds if 0 < seconds < math.inf else None
