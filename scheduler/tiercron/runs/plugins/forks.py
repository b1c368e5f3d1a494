"""Get a plugin's process from a fork server, since starting Python costs ten times as much.

The fork server of `multiprocessing` will not do: it has tiercron's own variables, keys included.
"""

import asyncio
import os
import site
import socket
import subprocess
import sys
import weakref
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from io import FileIO
from pathlib import Path
from typing import IO

from tiercron.core.errors import Failed
from tiercron.core.process import Child

# -P keeps the home's own files from hiding the standard library.
_SERVER = "-P", "-c", "from tiercron.runs.plugins.child import main; main()"
_SERVERS_KEPT = 4


class _Server:
    def __init__(self, cwd: Path, env: Mapping[str, str], stderr: IO[bytes]) -> None:
        self.requests, theirs = socket.socketpair()
        self.requests.setblocking(False)
        weakref.finalize(self, self.requests.close)
        with theirs:
            self.process = subprocess.Popen(
                (sys.executable, *_SERVER),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )


_servers: dict[object, _Server] = {}
"""The most recently used is last."""


def _server(cwd: Path, env: Mapping[str, str], stderr: IO[bytes]) -> _Server:
    """Python reads its variables and `.pth` files as it starts, so new ones need a new server."""
    folders = filter(os.path.exists, (*site.getsitepackages(), site.getusersitepackages()))
    key = cwd, frozenset(env.items()), *map(os.path.getmtime, folders)
    server = _servers.pop(key, None)
    if not server or server.process.poll() is not None:
        server = _Server(cwd, env, stderr)
    _servers[key] = server
    if len(_servers) > _SERVERS_KEPT:
        del _servers[next(iter(_servers))]
    return server


class _Output(asyncio.Protocol):
    def __init__(self, child: Child, number: int) -> None:
        self._child, self._number, self.closed = child, number, asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self._child.pipe_data_received(self._number, data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


class _Fork(asyncio.SubprocessTransport):
    """What `Child` needs to know of a process."""

    def __init__(self, stdin: asyncio.WriteTransport) -> None:
        super().__init__()
        self.pid, self._stdin = 0, stdin
        self.outputs: dict[asyncio.ReadTransport, _Output] = {}
        self._status: int | None = None

    def get_pid(self) -> int:
        return self.pid

    def get_returncode(self) -> int | None:
        return self._status

    def get_pipe_transport(self, fd: int) -> asyncio.BaseTransport:
        return (self._stdin, *self.outputs)[fd]

    def close(self) -> None:
        for pipe in self._stdin, *self.outputs:
            pipe.close()

    async def drained(self) -> None:
        for output in self.outputs.values():
            await output.closed.wait()

    async def follow(self, child: Child, reports: asyncio.StreamReader) -> None:
        if not (status := await reports.readline()):  # The server was killed, and not the fork.
            await next(iter(self.outputs.values())).closed.wait()
        self._status = int(status or 0)
        child.process_exited()
        await self.drained()
        child.connection_lost(None)


@asynccontextmanager
async def fork(*, cwd: Path, env: Mapping[str, str], line_limit: int) -> AsyncIterator[Child]:
    """Like `spawn`, for a process that runs `child.main`."""
    loop, child = asyncio.get_running_loop(), Child(line_limit)
    async with AsyncExitStack() as stack:
        try:
            (their_in, stdin), (stdout, their_out), (stderr, their_err) = _pipe(), _pipe(), _pipe()
            ours, theirs = socket.socketpair()
            with their_in, their_out, their_err, theirs:
                await _request(_server(cwd, env, their_err), their_in, their_out, their_err, theirs)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise Failed(f"the process could not be started: {cause}") from None
        process = _Fork((await loop.connect_write_pipe(asyncio.Protocol, stdin))[0])
        stack.callback(process.close)
        for number, file in (1, stdout), (2, stderr):
            pipe, output = await loop.connect_read_pipe(partial(_Output, child, number), file)
            process.outputs[pipe] = output
        reports, lifeline = await asyncio.open_unix_connection(sock=ours)
        stack.callback(lifeline.close)
        process.pid = int(await reports.readline() or 0)
        if process.pid <= 0:
            await process.drained()
            raise Failed("the plugin's Python could not be started", output=child.stderr)
        child.connection_made(process)
        stack.callback(asyncio.create_task(process.follow(child, reports)).cancel)
        stack.push_async_callback(child.stop)
        yield child


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reading, writing = os.pipe()
    return FileIO(reading), FileIO(writing, "w")


async def _request(server: _Server, *files: IO[bytes] | socket.socket) -> None:
    while True:
        try:
            socket.send_fds(server.requests, [b"\n"], [file.fileno() for file in files])
            return
        except ConnectionError:  # It has died, which the caller learns when no pid comes.
            return
        except BlockingIOError:  # Hundreds of runs have asked at once.
            await asyncio.sleep(0.01)
