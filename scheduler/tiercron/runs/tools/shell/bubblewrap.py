"""Run one command under bubblewrap, within limits of time, output and processes."""

import asyncio
import glob
import json
import os
import platform
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tiercron.core.errors import Failed
from tiercron.core.process import Child, spawn
from tiercron.runs.tools.shell import seccomp

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
MOST_PRINTED = 4 * 2**20
MOST_PROCESSES = 256

_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
# Only what programs need in order to run. The rest of /etc may hold passwords.
_ETC = """alternatives ld.so.* passwd group nsswitch.conf hosts protocols services localtime
    os-release mime.types magic fonts terminfo python3* perl java* ImageMagick* R ssl/openssl.cnf"""
_VARIABLES = {
    "PATH": _PATH,
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    # Git refuses a repository of another user, since its config can run programs. Here they may.
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "safe.directory",
    "GIT_CONFIG_VALUE_0": "*",
}
_SCRATCH = str(512 * 2**20)
_POLL = 0.1
_LONGEST_END = 5.0
# When memory runs out, the kernel is to end the command and not the daemon.
_OUTSIDE = '{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null; exec nice "$@" 3>&1'
# The NUL says that the sandbox stands. Shells differ in what they call the limit on threads.
_INSIDE = (
    "exec </dev/null 2>&1; ulimit -c 0; { ulimit -u 1024 || ulimit -p 1024; } 2>/dev/null; "
    'printf "\\0"; exec "$(command -v bash || echo sh)" -c -- "$1" sh'
)
_CURE = (
    "it needs bubblewrap 0.8 or later, and user namespaces, which containers, hardened services "
    'and Ubuntu 24.04 forbid by default; see "Allow the shell tool" in docs/how-to/deploy.md'
)


class NoSandbox(Failed):
    """The command was not started."""


@dataclass(slots=True)
class Ended:
    printed: bytearray = field(default_factory=bytearray, repr=False)
    started: bool = False
    fault: str | None = None
    """Ends a sentence that begins with "The command"."""


async def require_sandbox() -> None:
    """Raises Failed, with the cause and its cure, unless a command can be run."""
    try:
        async with asyncio.timeout(30):
            await run("true", [], Ended(), lambda: None)
    except TimeoutError:
        raise Failed("the sandbox did not start within 30s") from None
    except NoSandbox as error:
        raise Failed(f"the sandbox does not start ({error}); {_CURE}") from None


async def run(
    command: str, options: Sequence[str], ended: Ended, must_stop: Callable[[], str | None]
) -> None:
    """Fills `ended`, which so keeps what was printed if this is cancelled.

    `must_stop` is asked all the while. No process is left when this returns.
    """
    inside = "/bin/sh", "-c", _INSIDE, "sh", command
    read_only = "--remount-ro", "/"
    argv = "/bin/sh", "-c", _OUTSIDE, "sh", _program(), *_base(), *options, *read_only, *inside
    first_process = None
    try:
        # No variable is passed even to bubblewrap, since the command could read its variables.
        async with spawn(argv, cwd=Path("/"), env={"PATH": os.defpath}) as child:
            child.stdin.write(seccomp.program(platform.machine()))
            child.stdin.write_eof()
            try:
                info = await child.stdout.readuntil(b"\0")
            except asyncio.IncompleteReadError:
                raise NoSandbox(" ".join(child.stderr.split()) or str(child.ending)) from None
            first_process, ended.started = json.loads(info[:-1])["child-pid"], True
            ended.fault = await _watch(child, first_process, ended.printed, must_stop)
    finally:
        if first_process:
            await _until_ended(first_process)


async def _watch(
    child: Child, first_process: int, printed: bytearray, must_stop: Callable[[], str | None]
) -> str | None:
    now = asyncio.get_running_loop().time
    while len(printed) <= MOST_PRINTED:
        next_look = now() + _POLL
        with suppress(TimeoutError):
            async with asyncio.timeout_at(next_look):
                while len(printed) <= MOST_PRINTED:
                    if not (chunk := await child.stdout.read(2**20)):
                        return child.ending
                    printed += chunk
        if why := must_stop():
            return why
        if _processes(first_process) > MOST_PROCESSES:  # The kernel's limit does not bind root.
            return f"was stopped, since it had more than {MOST_PROCESSES} processes"
    return f"was stopped, since it printed more than {MOST_PRINTED >> 20} MiB"


def _processes(first_process: int) -> int:
    try:
        return sum(map(str.isdigit, os.listdir(f"/proc/{first_process}/root/proc")))
    except OSError:
        return 0


async def _until_ended(first_process: int) -> None:
    """The kernel lets the first process of a sandbox end only after all the others."""
    with suppress(OSError, TimeoutError):
        async with asyncio.timeout(_LONGEST_END):
            while b"(bwrap) Z" not in (status := Path(f"/proc/{first_process}/stat").read_bytes()):
                if b"(bwrap)" not in status:
                    return
                await asyncio.sleep(0.002)


def _program() -> str:
    if sys.platform != "linux" or platform.machine() not in seccomp.MACHINES:
        raise Failed("the sandbox needs Linux on x86-64 or ARM64; run this job on such a machine")
    if not (found := shutil.which("bwrap")):
        raise Failed("the sandbox needs bubblewrap; install it, as by `apt install bubblewrap`")
    return os.path.abspath(found)


@cache
def _base() -> list[str]:
    options = ["--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL"]
    options += ["--seccomp", "0", "--info-fd", "3", "--clearenv"]
    for name, value in _VARIABLES.items():
        options += ["--setenv", name, value]
    for path in SYSTEM:
        link = os.path.islink(path)
        options += ["--symlink", os.readlink(path), path] if link else ["--ro-bind-try", path, path]
    for path in (path for pattern in _ETC.split() for path in glob.glob(f"/etc/{pattern}")):
        options += ["--ro-bind-try", path, path]
    options += ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
    for path in "/tmp", "/dev/shm":
        options += ["--size", _SCRATCH, "--tmpfs", path]
    return [*options, "--remount-ro", "/dev"]
