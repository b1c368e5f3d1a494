"""One session with one server, which many runs use at once."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import Context, ContextVar
from importlib.metadata import version
from typing import Any

import anyio
from mcp import Client, types
from mcp.client.oauth import OAuthError
from mcp.client.session import ClientRequestContext
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from tiercron.config.mcp import McpServer
from tiercron.core.clock import span
from tiercron.core.errors import Failed
from tiercron.core.redaction import redact
from tiercron.runs.tools.mcp import faults
from tiercron.runs.tools.mcp.faults import Lost, Refused, ServerFault, TimedOut, Unavailable
from tiercron.runs.tools.mcp.logins import Login, takes_login
from tiercron.runs.tools.mcp.remote import Exchange, HttpLink, exchange
from tiercron.runs.tools.mcp.sampling import Sampler, refusal
from tiercron.runs.tools.mcp.stdio import ProcessLink
from tiercron.store.runtime import Runtime

IDLE = 300
_GOODBYE = 2
_PROBE = 2
_MOST_PAGES = 200
_MOST_TOOLS = 2000
_QUOTED = 1000
_NO_DETAIL = "Server returned an error response"  # The SDK's words for a reply that has none.
_NOT_MCP = "sent an answer that is not valid MCP"

_sampler: ContextVar[Sampler | None] = ContextVar("sampler", default=None)

# The SDK's errors quote what a server sent, which may be sensitive. We give the causes ourselves.
for _name in "mcp.client", "mcp.shared", "client":
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class Connection:
    """It starts when it is made, and ends when it is idle, or retired and no longer in use.

    Its methods raise ServerFault.
    """

    def __init__(self, runtime: Runtime, name: str, server: McpServer, old: bool) -> None:
        """With `old`, the server is not asked whether it speaks the 2026 revision."""
        self.name, self.server, self.old = name, server, old
        self.runs = 0
        """How many runs hold it."""
        self.retired = False
        """No further run may take it."""
        self.broken = False
        """No further request may be sent. Those that are under way may finish."""
        self.called = False
        self.saw_sensitive = False
        self._requests = 0
        self._login = Login(runtime, name, server) if takes_login(server) else None
        self._link: ProcessLink | HttpLink = (
            HttpLink(runtime.home.env, server, self._login.auth if self._login else None)
            if server.url
            else ProcessLink(runtime.home, name, server, self._on_fault)
        )
        self._client: Client | None = None
        self._fault: ServerFault | None = None
        self._settled, self._ending = asyncio.Event(), asyncio.Event()
        self._scope = anyio.CancelScope()
        self._idle: asyncio.TimerHandle | None = None
        self._one_at_a_time = asyncio.Lock()
        self._only_sampler: Sampler | None = None
        self.task = asyncio.create_task(self._serve(), context=Context())

    @property
    def started(self) -> bool:
        return self._client is not None

    @property
    def revision(self) -> str:
        return self._client.protocol_version if self._client else ""

    @property
    def exited_at_start(self) -> bool:
        return isinstance(self._link, ProcessLink) and self._link.exited and not self.started

    @property
    def last_output(self) -> str:
        return self._link.last_output

    @property
    def _has_session(self) -> bool:
        """Before the 2026 revision, a server's own requests do not say which call they are for."""
        return bool(self._client and self._client.session.initialize_result)

    def reconsider(self) -> None:
        """Call this after any change to who uses it."""
        if self._idle:
            self._idle.cancel()
        if self._requests or self._ending.is_set():
            return
        if self.broken or (not self.runs and (self.retired or not self.started)):
            self.end()
        elif not self.runs:
            self._idle = asyncio.get_running_loop().call_later(IDLE, self.end)

    def end(self) -> None:
        if not self._ending.is_set():
            self._link.gently = self.started and not self.broken
            self._scope.deadline = self.task.get_loop().time() + (_GOODBYE if self.started else 0)
            self.retired = self.broken = True
            self._ending.set()
        if self._idle:
            self._idle.cancel()

    def _on_fault(self, why: str) -> None:
        self._fault, self.broken = self._fault or Unavailable(why), True
        self.end()

    async def _serve(self) -> None:
        """The SDK's client must be opened and closed by one task."""
        exchange.set(seen := Exchange())
        try:
            async with self._link.open() as transport:
                with self._scope:
                    async with Client(
                        transport,
                        mode="legacy" if self.old else "auto",
                        client_info=types.Implementation(
                            name="tiercron", version=version("tiercron")
                        ),
                        sampling_callback=self._sample if self.server.sampling else None,
                        elicitation_callback=_decline,
                        # A tool that has acted must not look as if it had failed.
                        validate_tool_results=False,
                        cache=None,
                    ) as self._client:
                        self._settled.set()
                        await self._ending.wait()
        except Exception as error:
            self._fault = self._fault or await self._explained(error, seen)
        finally:
            self.end()
            self._settled.set()

    async def _sample(
        self, context: ClientRequestContext, params: types.CreateMessageRequestParams
    ) -> types.CreateMessageResult | types.ErrorData:
        sampler = self._only_sampler if self._has_session else _sampler.get()
        return await sampler.answer(params) if sampler else refusal("no tool call is under way")

    @asynccontextmanager
    async def _in_use(self, start_within: float) -> AsyncIterator[Client]:
        self._requests += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(start_within):
                    await self._settled.wait()
            if self._client:
                yield self._client
                return
            self.retired = True
            fault = self._fault or Unavailable(f"did not start within {span(start_within)}")
            raise fault if isinstance(fault, Unavailable) else Unavailable(fault.why, fault.fix)
        finally:
            self._requests -= 1
            self.reconsider()

    @asynccontextmanager
    async def _request(self, within: float) -> AsyncIterator[None]:
        if self.broken:
            raise faults.SessionEnded(self._fault.why if self._fault else "was restarted")
        token = exchange.set(seen := Exchange())
        try:
            async with asyncio.timeout(within):
                yield
        except TimeoutError:
            if self.server.url and not seen.taken:
                raise Unavailable(f"cannot be reached within {span(within)}") from None
            raise TimedOut(f"did not answer within {span(within)}") from None
        except Exception as error:
            raise await self._explained(error, seen) from None
        finally:
            exchange.reset(token)

    async def tools(self, within: float) -> list[types.Tool]:
        """Any fault is Unavailable, since a listing does nothing."""
        async with self._in_use(within) as client:
            try:
                async with self._request(within):
                    return await _all_pages(client)
            except ServerFault as fault:
                self.broken = True
                if isinstance(fault, Unavailable):
                    raise
                raise Unavailable(f"{fault.why} when asked for its tools", fault.fix) from None

    async def call(
        self, tool: str, arguments: dict[str, Any], sampler: Sampler, start: float, deadline: float
    ) -> types.CallToolResult:
        """The server has `start` seconds to be ready. `deadline` is on the event loop's clock."""
        now = asyncio.get_running_loop().time
        turn_by = (now() + deadline) / 2
        async with self._in_use(start) as client:
            alone = self.server.sampling and self._has_session
            async with self._turn(sampler, turn_by) if alone else nullcontext():
                token, self.called = _sampler.set(sampler), True
                try:
                    async with self._request(max(deadline - now(), 0)):
                        return await client.call_tool(tool, arguments)
                except asyncio.CancelledError:
                    self.retired, self.broken = True, self.broken or alone or self.runs <= 1
                    raise
                except TimedOut:
                    # Only the end of the process stops a call that ignores its cancellation. It
                    # is put off for other runs that the server still serves, which may have state.
                    self.retired = True
                    if alone or self.runs <= 1 or not await self._responds(client):
                        self.broken = True
                    raise
                except faults.SessionEnded:
                    self.broken = True
                    raise
                finally:
                    _sampler.reset(token)

    @asynccontextmanager
    async def _turn(self, sampler: Sampler, until: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout_at(until):
                await self._one_at_a_time.acquire()
        except TimeoutError:
            raise faults.Busy("is busy with other calls") from None
        self._only_sampler = sampler
        try:
            yield
        finally:
            self._only_sampler = None
            self._one_at_a_time.release()

    async def _responds(self, client: Client) -> bool:
        with suppress(ServerFault):
            async with self._request(_PROBE):
                await client.list_tools()
                return True
        return False

    async def _explained(self, error: BaseException, seen: Exchange) -> ServerFault:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        fault = await self._fault_for(error, seen)
        # A call with several rounds may have done something in an earlier one.
        half_done = self.started and seen.taken and isinstance(fault, Unavailable)
        return Lost(fault.why) if half_done else fault

    async def _fault_for(self, error: BaseException, seen: Exchange) -> ServerFault:
        if isinstance(error, ServerFault):
            return error
        if isinstance(error, Failed):
            return Unavailable(f"cannot start: {error}")
        if isinstance(error, OAuthError) and self._login:
            return await self._login.fault(error)
        if fault := self._http_fault(error, seen):
            return fault
        if isinstance(error, ConnectionClosedError):
            return Lost(self._fault.why if self._fault else "closed the connection")
        if isinstance(error, MCPError) and error.code != types.PARSE_ERROR:
            said = redact(error.message)[:_QUOTED]
            return Refused(f"answered with the error {error.code} ({said})")
        if isinstance(error, MCPError | ValidationError):
            return Lost(_NOT_MCP)
        return Lost(f"did not follow the protocol ({type(error).__name__})")

    def _http_fault(self, error: BaseException, seen: Exchange) -> ServerFault | None:
        status, setting = seen.status, f"mcp_servers.{self.name}"
        if seen.cause:
            return Lost(seen.cause) if seen.taken else Unavailable(seen.cause)
        why = f"answered HTTP {status}"
        # The servers of some SDKs say 400 for a session that they do not know.
        forgotten = status == 400 and self._has_session and "session" in str(error).lower()
        if forgotten or isinstance(error, SessionNotFoundError):
            return faults.SessionEnded("forgot its session")
        if status == 401 or (status == 403 and not self.started):
            return Unavailable(why, f"check the token in {setting}.headers")
        if status == 429:
            return Unavailable(why)
        if isinstance(error, MCPError) and error.message != _NO_DETAIL:
            why += f" ({redact(error.message)[:_QUOTED]})"
        if status >= 500:
            return Lost(why)
        if status and not self.started:
            fix = f"check {setting}.url, which must be a Streamable HTTP endpoint, often at /mcp"
            return Unavailable(why, fix)
        return Refused(why) if status >= 300 else None


async def _all_pages(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor, size = None, 0
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        size += len(page.model_dump_json())
        if len(tools) > _MOST_TOOLS or size > faults.MOST_BYTES:
            break
        # An empty cursor is valid, but some servers mean by it that there is no more.
        if page.next_cursor is None or page.next_cursor == cursor == "":
            return list(tools.values())
        cursor = page.next_cursor
    raise Refused(f"went past the limit of {_MOST_PAGES} pages, {_MOST_TOOLS:,} tools or 20 MiB")


async def _decline(
    context: ClientRequestContext, params: types.ElicitRequestParams
) -> types.ElicitResult:
    """Nobody is there to ask."""
    return types.ElicitResult(action="decline")
