"""A Python that has started once, and forks a process for each plugin that is to run.

It never loads a plugin or sees a run's data, so every fork begins in the same state. Its stdin is
a socket, on which each request is four descriptors: the fork's stdin, stdout and stderr, and a
socket that is sent the fork's pid and then its exit status.
"""

import atexit
import gc
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from types import ModuleType


def serve_forks() -> None:
    """Return in each fork, which leads a session of its own. The server exits with its parent."""
    os.dup2(1, 2)  # Its stderr was the first run's, which is to hear of a failure to start.
    _spare_own_modules_at_exit()
    gc.freeze()
    signal.signal(signal.SIGCHLD, _reap)
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if not os.fork():
            requests.detach()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return _fork_and_watch(*descriptors)
        for each in descriptors:
            os.close(each)
    os._exit(0)


def _spare_own_modules_at_exit() -> None:
    """As Python ends, it takes each module apart, and a fork would first copy its memory for that.

    So a fork forgets the server's modules, and only what its plugin has loaded is taken apart.
    """
    names = sys.modules.keys() - {"sys", "builtins", "__main__"}
    kept: list[object] = [sys.modules[name] for name in names]
    kept.append(kept)  # A cycle is never freed once `gc.freeze` has been called.

    @atexit.register
    def forget() -> None:
        for name in names:
            sys.modules.pop(name, None)
        # A cache in one of those may hold a plugin's globals. Python still closes the files among
        # them if their module lives as long as they do.
        for module in sys.modules.values():
            if type(module) is ModuleType:
                vars(module)["__itself__"] = module


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _fork_and_watch(stdin: int, stdout: int, stderr: int, reports: int) -> None:
    """The watcher outlives a server that is replaced, and ends the fork if tiercron dies."""
    for number, each in enumerate((stdin, stdout, stderr)):
        os.dup2(each, number)
        os.close(each)
    if not (pid := os.fork()):
        os.setsid()
        os.write(reports, b"%d\n" % os.getpid())  # If nobody listens any more, this ends it.
        os.close(reports)
        return

    def end_with_tiercron() -> None:
        with suppress(OSError):
            os.read(reports, 1)
        for kill in os.kill, os.killpg:
            with suppress(OSError):
                kill(pid, signal.SIGKILL)

    try:
        os.closerange(0, 3)
        threading.Thread(target=end_with_tiercron).start()
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        os.write(reports, b"%d\n" % status)
    finally:
        os._exit(0)
