"""The servers of one process: who holds which connection, and which servers are down."""

import asyncio

from mcp import types

from tiercron.config.mcp import McpServer
from tiercron.core.frozen import frozen
from tiercron.runs.tools.mcp.connection import Connection
from tiercron.runs.tools.mcp.faults import Unavailable
from tiercron.store.runtime import Runtime

START_WITHIN = 60
FIRST_PAUSE, _LONGEST_PAUSE = 5, 300


@frozen
class Outage:
    server: McpServer
    fault: Unavailable
    retry_at: float
    pause: float
    only_calls: bool
    """The server still lists its tools, so a listing says nothing about the outage's end."""


class Servers:
    """Get it from `Runtime.shared`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._open: list[Connection] = []
        self.outages: dict[str, Outage] = {}
        runtime.closing.push_async_callback(self._close)

    def take(self, name: str, server: McpServer, old: bool) -> Connection:
        """One with these settings, started now if there is none. `give_back` must follow."""
        self.retire_outdated()
        same = (c for c in self._open if (c.name, c.server) == (name, server))
        connection = next((c for c in same if not (c.retired or c.broken)), None)
        if connection is None:
            self._open.append(connection := Connection(self._runtime, name, server, old))
            connection.task.add_done_callback(lambda _: self._open.remove(connection))
        connection.runs += 1
        connection.reconsider()
        return connection

    def give_back(self, connection: Connection) -> None:
        connection.runs -= 1
        self.retire_outdated()
        connection.reconsider()

    def retire_outdated(self) -> None:
        current = self._runtime.home.settings.mcp_servers
        for connection in self._open:
            if not connection.retired and connection.server != current.get(connection.name):
                connection.retired = True
                connection.reconsider()

    def outage(self, name: str, server: McpServer) -> Outage | None:
        """An edit to the server's settings ends it."""
        outage = self.outages.get(name)
        return outage if outage and outage.server == server else None

    def note_outage(
        self, name: str, server: McpServer, fault: Unavailable, *, only_calls: bool
    ) -> Outage:
        last, now = self.outage(name, server), self._runtime.clock()
        if last and now < last.retry_at:  # Runs that fail together count once.
            retry_at, pause = last.retry_at, last.pause
        else:
            pause = min(2 * last.pause, _LONGEST_PAUSE) if last else FIRST_PAUSE
            retry_at = now + pause
        self.outages[name] = Outage(server, fault, retry_at, pause, only_calls)
        return self.outages[name]

    async def _close(self) -> None:
        for connection in self._open:
            connection.end()
        await asyncio.gather(
            *(connection.task for connection in self._open), return_exceptions=True
        )


class Lease:
    """One run's hold on a server. While it lasts, the server keeps its state for the run.

    It keeps the settings that it began with, so `trusted` is always about the server in use.
    """

    def __init__(self, runtime: Runtime, name: str, server: McpServer) -> None:
        self._runtime, self.name, self.server = runtime, name, server
        self._held: Connection | None = None
        self._old = False

    @property
    def revision(self) -> str | None:
        return self._held.revision if self._held else None

    def connection(self) -> Connection:
        if self._held is None or self._held.broken:
            self.release()
            self._held = self._runtime.shared(Servers).take(self.name, self.server, self._old)
            self._old = self._held.old
        return self._held

    def release(self) -> None:
        if held := self._held:
            self._held = None
            self._runtime.shared(Servers).give_back(held)

    def retire(self, connection: Connection) -> None:
        """Have this run's next request made on a new connection."""
        connection.retired = True
        if connection is self._held:
            self.release()

    async def tools(self, within: float = START_WITHIN) -> list[types.Tool]:
        """Raises Unavailable."""
        connection = self.connection()
        if connection.started:
            try:
                return await connection.tools(within)
            except Unavailable:  # What another run did to this process says nothing of a new one.
                connection = self.connection()
        try:
            return await connection.tools(within)
        except Unavailable as fault:
            self.retire(connection)
            if connection.old or not connection.exited_at_start:
                raise with_last_output(fault, connection) from None
        self._old = True  # Some older servers exit when they are asked about the 2026 revision.
        return await self.tools(within)


def with_last_output(fault: Unavailable, connection: Connection) -> Unavailable:
    """For an alert. Once a tool has been called, a server's output may hold any run's text."""
    if connection.called or not (words := connection.last_output):
        return fault
    return type(fault)(f"{fault.why} ({words})", fault.fix)


def in_words(name: str, fault: Unavailable) -> str:
    return f"the MCP server {name} {fault.why}" + (f"; {fault.fix}" if fault.fix else "")
