"""A server as a child process.

The SDK's own stdio transport sets no limit on output, and its child outlives a killed parent.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import types
from mcp.client import Transport
from mcp.shared.message import SessionMessage

from tiercron.config.home import Home
from tiercron.config.mcp import McpServer
from tiercron.core.process import Child, spawn
from tiercron.core.redaction import redact
from tiercron.runs.tools.mcp.faults import MOST_BYTES, TOO_LARGE
from tiercron.runs.tools.mcp.program import command_line, environment

_MOST_LINES = 50_000
"""On stdout between two answers."""
_LINES_PER_REQUEST = 100  # A request from the server counts as many, since it must be answered.
_STDERR_WATCH = 0.5
_EXIT_GRACE = 2
_QUOTED, _LINES_QUOTED = 600, 6


class ProcessLink:
    def __init__(
        self, home: Home, name: str, server: McpServer, on_fault: Callable[[str], None]
    ) -> None:
        """`on_fault` is told why the process can no longer be used."""
        self._home, self._name, self._server, self._on_fault = home, name, server, on_fault
        self._child: Child | None = None
        self._unanswered: set[int | str] = set()
        self._noise = b""
        # What it has written since its last answer.
        self._lines = self._bytes = self._stderr_before = 0
        self.exited = False
        self.gently = False
        """Whether it gets time to exit by itself at the end."""

    @property
    def last_output(self) -> str:
        """The end of what it printed beside the protocol."""
        noise = redact(self._noise.decode(errors="replace")).strip()[:_QUOTED]
        lines = self._child.stderr.splitlines() if self._child else []
        # The indented lines of a stack trace would push the error itself out.
        lines = [line for line in lines if line[:1].strip()] or lines
        stderr = " ".join(" ".join(lines[-_LINES_QUOTED:]).split())[-_QUOTED:]
        said = {"its stderr ends": stderr, "its stdout has text that is not MCP": noise}
        return "; ".join(f"{label}: {text}" for label, text in said.items() if text)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Transport]:
        home, server = self._home, self._server
        argv, env = command_line(home, self._name, server), environment(home, server)
        incoming, for_reading = anyio.create_memory_object_stream[SessionMessage | Exception]()
        for_writing, outgoing = anyio.create_memory_object_stream[SessionMessage]()
        async with spawn(
            argv, cwd=home.root, env=env, line_limit=MOST_BYTES, ends_daemons=True
        ) as child:
            self._child = child
            work = self._read(child, incoming), self._write(child, outgoing), self._watch(child)
            tasks = [asyncio.create_task(each) for each in work]
            try:
                with incoming, for_reading, for_writing, outgoing:
                    yield nullcontext((for_reading, for_writing))
                if self.gently:
                    child.stdin.close()
                    await asyncio.wait(tasks[:1], timeout=_EXIT_GRACE)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def _write(self, child: Child, outgoing: ObjectReceiveStream[SessionMessage]) -> None:
        with suppress(anyio.ClosedResourceError):
            async for each in outgoing:
                if isinstance(each.message, types.JSONRPCRequest):
                    self._unanswered.add(each.message.id)
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                if not child.stdin.is_closing():
                    child.stdin.write(line.encode() + b"\n")

    async def _watch(self, child: Child) -> None:
        while child.stderr_bytes - self._stderr_before <= MOST_BYTES:
            await asyncio.sleep(_STDERR_WATCH)
        self._on_fault("flooded stderr with over 20 MiB")

    async def _read(
        self, child: Child, incoming: ObjectSendStream[SessionMessage | Exception]
    ) -> None:
        while self._lines <= _MOST_LINES and self._bytes <= MOST_BYTES:
            try:
                line = await child.stdout.readline()
            except ValueError:
                return self._on_fault(TOO_LARGE)
            if not line:
                self.exited = True
                return self._on_fault(child.ending or "exited")
            self._lines, self._bytes = self._lines + 1, self._bytes + len(line)
            if message := self._message_in(line, child):
                with child.paused(), suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                    await incoming.send(SessionMessage(message))
        return self._on_fault("flooded stdout with output that answers no request")

    def _message_in(self, line: bytes, child: Child) -> types.JSONRPCMessage | None:
        """None for noise, and for the notifications that we have no use for."""
        # Noise that lacks its line end stands before the next message.
        start = 0 if line.startswith(b"{") else line.find(b'{"')
        data: Any = None
        if start >= 0:
            with suppress(ValueError, RecursionError):
                data = json.loads(line[start:].decode(errors="replace"))
        if not isinstance(data, dict) or "jsonrpc" not in data:
            self._noise = line[:4096] if line.strip() else self._noise
            return None
        number = data.get("id")
        if "method" in data:
            if number is None and data["method"] != "notifications/cancelled":
                return None
            self._lines += _LINES_PER_REQUEST
            return _validated(data)
        if not isinstance(number, int | str) or number not in self._unanswered:
            return None
        self._unanswered.remove(number)
        self._lines, self._bytes, self._stderr_before = 0, 0, child.stderr_bytes
        error = types.ErrorData(code=types.PARSE_ERROR, message="")
        return _validated(data) or types.JSONRPCError(jsonrpc="2.0", id=number, error=error)


def _validated(data: dict[str, Any]) -> types.JSONRPCMessage | None:
    try:
        # JavaScript cuts text in the middle of a character, and the SDK refuses the halves.
        whole = json.dumps(data, ensure_ascii=False).encode(errors="replace")
        return types.jsonrpc_message_adapter.validate_json(whole, by_name=False)
    except (ValueError, RecursionError):
        return None
