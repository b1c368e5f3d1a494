"""Child processes that never outlive their purpose, or tiercron."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL
from typing import NamedTuple, cast

from tiercron.core.clock import span
from tiercron.core.errors import Failed
from tiercron.core.redaction import describe_first, redact
from tiercron.core.spool import LARGE, Spool
from tiercron.core.text import decode

MAX_INPUT = 20 * 2**20
"""The most bytes that one command, page or set of files may give."""

_SHELL = "/bin/sh"
_STDERR_KEPT = 8192
_STDERR_SHOWN = 4000  # Less than is kept, so that a secret cut in half is never shown.
_STDOUT_SHOWN = 50_000
_PIPE_GRACE = 0.5

# The watcher's stdin ends when tiercron does, however it dies.
_WATCH = 'read -r group && { read -r _; kill -s KILL -- "-$group"; }'
# On Linux, whatever has left the group can be found by a variable that it inherited.
_SWEEP = """for file in $(grep -lsF -e "$1" /proc/[0-9]*/environ); do
    pid=${file#/proc/}; kill -s KILL "${pid%/*}"
done"""
# The child does nothing until its watcher knows of it.
_GATE = 'read -r _ && exec "$@"'


class Printed(NamedTuple):
    stdout: bytes
    stderr: str
    """Its end."""


class Child(asyncio.SubprocessProtocol):
    """A process that leads a session of its own. When it exits, the rest of the session ends."""

    def __init__(self, line_limit: int) -> None:
        self.stdout = asyncio.StreamReader(line_limit)
        self.stderr_bytes = 0
        self._stderr = b""
        self._exited = asyncio.Event()
        self._closed = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self.stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        self._pipe = cast(asyncio.ReadTransport, self._transport.get_pipe_transport(1))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self.stdout.feed_data(data)
        else:
            self.stderr_bytes += len(data)
            self._stderr = (self._stderr + data)[-_STDERR_KEPT:]

    def process_exited(self) -> None:
        self._end_session()
        self._exited.set()
        self._pipe.resume_reading()
        # A daemon that left the session may hold the pipes open for ever.
        asyncio.get_running_loop().call_later(_PIPE_GRACE, self._transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self.stdout.feed_eof()
        self._closed.set()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave its stdout in the pipe, unless it has exited and the pipe is about to be closed."""
        if not self._exited.is_set():
            self._pipe.pause_reading()
        try:
            yield
        finally:
            self._pipe.resume_reading()

    @property
    def stderr(self) -> str:
        """The end of what it wrote to stderr."""
        return redact(self._stderr.decode(errors="replace"))[-_STDERR_SHOWN:]

    @property
    def ending(self) -> str | None:
        """How it went wrong, once `stdout` has ended; None if it exited with status 0."""
        status = self._transport.get_returncode()
        if not status:
            return None
        return f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"

    async def stop(self) -> None:
        if not self._exited.is_set():
            self._end_session()
        try:
            await self._closed.wait()
        finally:
            self._transport.close()

    def _end_session(self) -> None:
        leader = self._transport.get_pid()
        with suppress(OSError):
            os.killpg(leader, signal.SIGKILL)
        # `timeout` and shells with job control make groups of their own; Linux can find them.
        with suppress(OSError):
            for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
                with suppress(OSError):
                    if os.getsid(pid) == leader:
                        os.killpg(os.getpgid(pid), signal.SIGKILL)


@asynccontextmanager
async def spawn(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    line_limit: int = MAX_INPUT,
    ends_daemons: bool = False,
) -> AsyncIterator[Child]:
    """Run a program for the length of the block.

    With `ends_daemons`, what it has started in sessions of their own ends too.
    """
    watch = [_WATCH]
    if ends_daemons:
        mark = os.urandom(16).hex()
        env, watch = {**env, "TIERCRON_PROCESS": mark}, [f"{_WATCH}; {_SWEEP}", "sh", mark]
    try:
        watcher = await asyncio.create_subprocess_exec(
            *(_SHELL, "-c", *watch),
            stdin=asyncio.subprocess.PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            env={},
            start_new_session=True,
        )
    except OSError as error:
        raise Failed(f"no process could be started: {error.strerror}") from None
    assert watcher.stdin
    try:
        try:
            transport, child = await asyncio.get_running_loop().subprocess_exec(
                lambda: Child(line_limit),
                *(_SHELL, "-c", _GATE, "sh", *argv),
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise Failed(f"the process could not be started: {cause}") from None
        try:
            watcher.stdin.write(b"%d\n" % transport.get_pid())
            child.stdin.write(b"\n")
            yield child
        finally:
            await child.stop()
    finally:
        watcher.stdin.close()
        await watcher.wait()


async def run_command(
    command: str, *, cwd: Path, env: Mapping[str, str], timeout: float, stdin: bytes = b""
) -> str:
    """Run a shell command and return what it printed."""
    printed = await command_output(command, cwd=cwd, env=env, timeout=timeout, stdin=stdin)
    return decode(printed.stdout)


async def command_output(
    command: str, *, cwd: Path, env: Mapping[str, str], timeout: float, stdin: bytes = b""
) -> Printed:
    """Raises Failed, with the end of its stdout and stderr as `output`."""
    printed = Spool()
    stderr = await spool_command(command, printed, cwd=cwd, env=env, timeout=timeout, stdin=stdin)
    return Printed(printed.take(), stderr)


async def spool_command(
    command: str,
    printed: Spool,
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    stdin: bytes = b"",
) -> str:
    """Like `command_output`, but adds stdout to `printed`, and returns the end of stderr."""
    async with spawn((_SHELL, "-c", command), cwd=cwd, env=env) as child:
        child.stdin.write(stdin)
        child.stdin.write_eof()
        try:
            async with asyncio.timeout(timeout):
                while len(printed) <= MAX_INPUT and (chunk := await child.stdout.read(2**20)):
                    printed.extend(chunk)
                    if len(printed) >= LARGE:
                        with child.paused():
                            await printed.wait_for_turn()
            too_much = len(printed) > MAX_INPUT
            fault = "printed more than the limit of 20 MiB" if too_much else child.ending
        except TimeoutError:
            fault = f"did not end within {span(timeout)}; raise `timeout` if it needs longer"
    if fault:
        stdout = decode(printed.take()[-2 * _STDOUT_SHOWN :])
        output = named_streams(redact(stdout)[-_STDOUT_SHOWN:], child.stderr)
        secret = describe_first(stdout + child._stderr.decode(errors="replace"))
        raise Failed(f"the command {fault}", output=output, secret=secret)
    return child.stderr


def split_streams(output: str) -> tuple[str, str]:
    """The stdout and the stderr that `named_streams` has joined."""
    if not output.startswith("==> stdout <==\n"):
        return "", output
    stdout, _, stderr = output.partition("\n")[2].partition("==> stderr <==\n")
    return stdout, stderr


def named_streams(stdout: str, stderr: str) -> str:
    if not stdout.strip():
        return stderr
    named = (("stdout", stdout), ("stderr", stderr))
    return "".join(f"==> {name} <==\n{text.rstrip()}\n" for name, text in named if text.strip())
