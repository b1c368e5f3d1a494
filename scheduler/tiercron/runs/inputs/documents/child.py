"""Read a document in a child process, where a crash, a loop or a zip bomb harms nothing else.

Starting Python costs far more than reading a document, so a child that did well is kept for a
moment, for the next one. It gets no secrets, but it is no sandbox.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from tiercron.core.errors import Failed

MEMORY = 512 * 2**20
SECONDS = 20.0
"""Of processor time, so that a busy machine fails no document."""
_LONGEST_WAIT = 300
_LARGEST_RESULT = 64 * 2**20
_IDLE_SECONDS = 2.0
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_TOO_BIG = f"it is too large to read within {MEMORY >> 20} MiB of memory"

_places = threading.Semaphore(2)
_idle: dict["subprocess.Popen[bytes]", threading.Timer] = {}
_idle_lock = threading.Lock()


def in_child(function_name: str, data: bytes) -> Any:
    """Blocking. What `package.module:function` returns for `data`, which must be JSON data.

    Raises Failed: the function's own, or one that says "it is ..." of the document.
    """
    with _places:
        child = _take()
        try:
            reply = _ask(child, function_name, data)
        except BaseException:
            _end(child)
            raise
        _keep(child)
    if "error" in reply:
        raise Failed(reply["error"], quotes=tuple(reply["quotes"]))
    return reply["result"]


def _ask(child: "subprocess.Popen[bytes]", function_name: str, data: bytes) -> Any:
    assert child.stdin and child.stdout
    with suppress(BrokenPipeError):
        child.stdin.write(json.dumps([function_name, len(data), SECONDS]).encode() + b"\n")
        child.stdin.write(data)
        child.stdin.flush()
    line = child.stdout.readline(_LARGEST_RESULT)
    if len(line) == _LARGEST_RESULT:
        raise Failed(f"it holds more than the limit of {_LARGEST_RESULT >> 20} MiB of data")
    if not line.endswith(b"\n"):
        if -child.wait() in (signal.SIGPROF, signal.SIGALRM):
            raise Failed(f"it is too large or complex to read within {SECONDS:g}s")
        # Native libraries abort when memory runs out, so the two cannot be told apart.
        raise Failed(f"it is damaged, or {_TOO_BIG}")
    reply = json.loads(line)
    if "crash" in reply:
        raise Failed(reply["crash"])
    return reply


def _take() -> "subprocess.Popen[bytes]":
    with _idle_lock:
        while _idle:
            child, timer = _idle.popitem()
            timer.cancel()
            if child.poll() is None:
                return child
            _end(child)
    try:
        return subprocess.Popen(
            [sys.executable, "-I", "-c", _START, *(os.path.abspath(p) for p in sys.path if p)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
            start_new_session=True,  # Or Ctrl-C would look like a damaged document.
        )
    except OSError as error:
        raise Failed(f"no process could be started to read it: {error.strerror}") from None


def _keep(child: "subprocess.Popen[bytes]") -> None:
    def retire() -> None:
        with _idle_lock:
            if _idle.pop(child, None):
                _end(child)

    timer = threading.Timer(_IDLE_SECONDS, retire)
    timer.daemon = True
    with _idle_lock:
        _idle[child] = timer
    timer.start()


def _end(child: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), child:  # Closes its pipes, and waits for it.
        child.kill()


def serve() -> None:
    """The child's whole life. It ends with its stdin, and so with tiercron."""
    import resource

    for limit, most in (resource.RLIMIT_DATA, MEMORY), (resource.RLIMIT_CORE, 0):
        with suppress(ValueError, OSError):  # It is lower already, or the system has no such limit.
            resource.setrlimit(limit, (most, most))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints is no reply.
    for line in sys.stdin.buffer:
        function_name, size, seconds = json.loads(line)
        # Neither signal has a handler, so each ends the process even inside native code.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.alarm(_LONGEST_WAIT)
        replies.write(_reply(function_name, sys.stdin.buffer.read(size)))
        replies.write(b"\n")
        replies.flush()


def _reply(function_name: str, data: bytes) -> bytes:
    reply: dict[str, Any]
    try:
        result = resolve_name(function_name)(data)
        return json.dumps({"result": result}, ensure_ascii=False).encode(errors="replace")
    except Failed as error:
        reply = {"error": str(error), "quotes": error.quotes}
    except MemoryError:
        reply = {"crash": _TOO_BIG}
    except ImportError as error:
        reply = {"crash": f"it needs {error.name}, which cannot be loaded; install tiercron again"}
    except BaseException as error:  # A panic in Rust is no Exception. The text may quote data.
        reply = {"crash": f"it is damaged ({type(error).__name__})"}
    return json.dumps(reply).encode()
