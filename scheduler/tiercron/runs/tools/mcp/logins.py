"""Logins to remote servers. The SDK signs in and refreshes, and the database has the tokens."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from mcp.client import oauth

from tiercron.config.mcp import McpServer
from tiercron.core.errors import Failed, UsageError
from tiercron.core.redaction import remember
from tiercron.runs.tools.mcp.faults import Refused, ServerFault, Unavailable
from tiercron.runs.tools.mcp.remote import login_client
from tiercron.store import runs, server_logins
from tiercron.store.runtime import Runtime
from tiercron.store.tables import ServerLogin

_SCOPES = "scopes"
"""The key of the scopes that runs have lacked, which the next login asks for."""
_PATIENCE = 600


def _tokens_in(value: str | None) -> oauth.StoredTokens | None:
    with suppress(ValueError):
        return oauth.StoredTokens.model_validate_json(value or "")
    return None


def states(values: Iterable[ServerLogin]) -> dict[str, bool]:
    """For each server that has a login, whether it can still be used."""
    found: dict[str, bool] = {}
    for row in values:
        if (stored := _tokens_in(row.value)) and stored.tokens:
            found[row.server] = found.get(row.server) or stored.status.state == "authorized"
    return found


class _Store:
    def __init__(self, runtime: Runtime, name: str) -> None:
        self._store, self._clock, self._name = runtime.store, runtime.clock, name

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        value = await self._store.read(server_logins.get, self._name, str(key), self._clock())
        self._hide(value)
        return value

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        self._hide(value)
        return await self._store.write(
            server_logins.replace, self._name, str(key), expected, value, self._clock(), ttl
        )

    def _hide(self, value: str | None) -> None:
        if (stored := _tokens_in(value)) and (tokens := stored.tokens):
            own = tokens.client.client_secret if tokens.client else None
            for secret in filter(None, (tokens.access_token, tokens.refresh_token, own)):
                remember(secret, f"the login to {self._name}", temporary=True)


def takes_login(server: McpServer) -> bool:
    """Whether it is remote, and its settings give no Authorization of their own."""
    own = "authorization" in map(str.lower, server.headers) or urlsplit(server.url or "").username
    return bool(server.url and not own)


class Login:
    """Tokens belong to a name and a URL together, so an edited URL is never sent the old ones."""

    def __init__(self, runtime: Runtime, name: str, server: McpServer) -> None:
        self._runtime, self._name, self._url = runtime, name, server.url or ""
        self.auth = self._auth()
        """It never asks a person."""

    def _auth(self, handler: oauth.AuthorizationHandler | None = None) -> oauth.UserAuth:
        app = oauth.OAuthApp(
            "tiercron",
            store=_Store(self._runtime, self._name),
            authorization_handler=handler,
            http_client_factory=partial(login_client, self._runtime.home.env),
        )
        return app.auth(self._url, user_id=self._name)

    async def _lacked_scopes(self) -> list[str]:
        runtime = self._runtime
        text = await runtime.store.read(server_logins.get, self._name, _SCOPES, runtime.clock())
        return (text or "").split()

    async def fault(self, error: oauth.OAuthError) -> ServerFault:
        """What it means that a request could not be authorized."""
        fix = f"run `tiercron auth login {self._name}`"
        if isinstance(error, oauth.OAuthUnavailableError):
            return Unavailable(f"has a login that cannot be refreshed now ({error})")
        if not isinstance(error, oauth.AuthorizationRequiredError):
            return Unavailable(f"has a login that does not work ({error})", fix)
        try:
            tokens = await self.auth.get_tokens()
        except oauth.OAuthError as unread:
            return await self.fault(unread)
        if not tokens:
            return Unavailable("needs a login", f"{fix}, or give it a token under `headers`")
        if not (error.challenge and error.challenge.insufficient_scope):
            return Unavailable("no longer accepts its login", fix)
        if set(error.challenge.scopes) <= set(tokens.requested_scopes):
            return Refused("does not allow this to the account that is logged in")
        scopes = " ".join(dict.fromkeys([*await self._lacked_scopes(), *error.challenge.scopes]))
        await self._runtime.store.write(server_logins.put, self._name, _SCOPES, scopes)
        return Unavailable("needs more rights than its login has", fix)

    async def sign_in(self, show: Callable[[str], None]) -> None:
        """Have a person authorize us in a browser. Raises Failed."""
        runtime, name = self._runtime, self._name

        async def open_url(start: str) -> None:
            # The SDK gives a loopback address that leads on, and the browser may be elsewhere.
            async with login_client(runtime.home.env) as client:
                url = (await client.get(start)).headers["location"]
            show(
                f"Open {url}\n"
                "If your browser is on another machine, it ends at a 127.0.0.1 address that fails "
                "to load: fetch that address on this machine, with curl."
            )

        challenge = None
        if scopes := " ".join(await self._lacked_scopes()):
            wish = {"error": "insufficient_scope", "scope": scopes}
            challenge = oauth.Challenge(server_url=self._url, params=wish)
        try:
            await oauth.authorize_in_browser(
                self.auth, challenge, open_url=open_url, timeout=_PATIENCE
            )
        except oauth.PreRegistrationRequiredError:
            raise UsageError(
                f"{name} lets only programs log in that are registered with it; "
                f"put a token in mcp_servers.{name}.headers.Authorization"
            ) from None
        except oauth.OAuthError as error:
            raise Failed(f"the login to {name} failed: {error}") from None
        await runtime.store.write(runs.wake_waiting, runtime.clock())
