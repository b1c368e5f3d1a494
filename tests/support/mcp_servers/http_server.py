"""The SDK's server on loopback, behind a front that can fail and can ask for a login."""

import json
import socket
import threading
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from hashlib import sha256
from itertools import count
from urllib.parse import parse_qsl, urlencode

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from tests.support.homes import until
from tests.support.mcp_servers import sdk_server


class Remote:
    def __init__(self, origin):
        self.origin, self.url, self.calls = origin, f"{origin}/mcp", []
        self._app = sdk_server.make(self.calls).streamable_http_app()
        self.server = uvicorn.Server(
            uvicorn.Config(self._front, log_config=None, interface="asgi3")
        )
        self._serial = count(1)
        self.reset()

    def reset(self):
        self.calls.clear()
        self.status = None
        """If set, every request gets it."""
        self.faults = []
        """What the next calls get: a status, or `drop` to lose the reply after the work."""
        self.headers = []
        self.old = False
        """Refuse the 2026 revision, so that there is a session."""
        self.forget = False
        self.protected, self.registers, self.token_status = False, True, 200
        self.access, self.refresh, self.codes = {}, {}, {}
        self.refreshes, self.needs = 0, {}
        """`needs` has the scope for each tool that needs more than `read`."""

    async def _front(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        body = await request.body()
        if reply := self._intercept(request, body):
            return await reply(scope, receive, send)
        waiting = [{"type": "http.request", "body": body}]

        async def again():
            return waiting.pop() if waiting else await receive()

        async def lose(message):
            for connection in list(self.server.server_state.connections):
                if connection.client == scope["client"]:
                    connection.transport.abort()

        drop = b'"tools/call"' in body and self.faults and self.faults.pop(0) == "drop"
        return await self._app(scope, again, lose if drop else send)

    def _intercept(self, request, body):
        if request.url.path != "/mcp":
            return self._oauth(request, body) if self.protected else Response(status_code=404)
        self.headers.append(dict(request.headers))
        message = json.loads(body or "{}")
        calling = message.get("method") == "tools/call"
        if self.status or (calling and self.faults and self.faults[0] != "drop"):
            return Response("no", self.status or self.faults.pop(0))
        if self.old and message.get("method") == "server/discover":
            return Response(status_code=400)
        if self.forget and calling:
            self.forget = False
            return Response(status_code=404)
        if not self.protected:
            return None
        has = self.access.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        needed = self.needs.get(message["params"]["name"], "read") if calling else "read"
        if has is None:
            return Response(None, 401, {"www-authenticate": 'Bearer scope="read"'})
        if needed not in has.split():
            wish = f'Bearer error="insufficient_scope", scope="{needed}"'
            return Response(None, 403, {"www-authenticate": wish})
        return None

    def _oauth(self, request, body):
        origin, query = self.origin, request.query_params
        match request.url.path:
            case "/.well-known/oauth-protected-resource/mcp":
                return JSONResponse({"resource": self.url, "authorization_servers": [origin]})
            case "/.well-known/oauth-authorization-server":
                kinds = ["authorization", "token", *["registration"] * self.registers]
                return JSONResponse(
                    {f"{kind}_endpoint": f"{origin}/{kind}" for kind in kinds}
                    | {"issuer": origin, "response_types_supported": ["code"]}
                    | {"code_challenge_methods_supported": ["S256"]}
                )
            case "/registration":
                return JSONResponse(json.loads(body) | {"client_id": "client"}, 201)
            case "/authorization":
                self.codes[code := f"code-{next(self._serial)}"] = query
                back = urlencode({"code": code, "state": query["state"]})
                return RedirectResponse(f"{query['redirect_uri']}?{back}", 302)
            case "/token":
                return self._token(dict(parse_qsl(body.decode())))
        return Response(status_code=404)

    def _token(self, form):
        """A refresh token works once. The scope `admin` is never granted."""
        if self.token_status != 200:
            return Response(status_code=self.token_status)
        if asked := self.codes.pop(form.get("code"), None):
            proof = urlsafe_b64encode(sha256(form["code_verifier"].encode()).digest())
            assert proof.decode().rstrip("=") == asked["code_challenge"]
            scope = " ".join(each for each in asked["scope"].split() if each != "admin")
        elif scope := self.refresh.pop(form.get("refresh_token"), None):
            self.refreshes += 1
        else:
            return JSONResponse({"error": "invalid_grant"}, 400)
        access, refresh = (f"fake-{kind}-token-{next(self._serial)}" for kind in "ar")
        self.access[access] = self.refresh[refresh] = scope
        tokens = {"access_token": access, "refresh_token": refresh, "scope": scope}
        return JSONResponse(tokens | {"token_type": "Bearer", "expires_in": 3600})


@contextmanager
def serving():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        remote = Remote(f"http://127.0.0.1:{listener.getsockname()[1]}")
        thread = threading.Thread(target=remote.server.run, args=[[listener]], daemon=True)
        thread.start()
        until(lambda: remote.server.started)
        try:
            yield remote
        finally:
            remote.server.should_exit = True
            thread.join(10)
