"""A Python that has started once, and forks a process for each plugin that is to run.

It never loads a plugin or sees a run's data, so every fork begins in the same state. Its stdin is
a socket, on which each request is four descriptors: the fork's stdin, stdout and stderr, and a
socket that is sent the fork's pid and then its exit status. If that socket is closed, as when
tiercron dies, the fork is killed.
"""

import atexit
import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from types import ModuleType


def serve_forks() -> None:
    """Return in each fork. The server exits once its stdin and all its forks have ended."""
    os.dup2(1, 2)  # Its stderr was the first run's, which is to hear of a failure to start.
    _spare_own_modules_at_exit()
    gc.freeze()
    requests, forks, serving = socket.socket(fileno=0), _Forks(), True
    forks.events.register(requests, select.POLLIN)
    while serving or forks.reports:
        if not forks.wait_for(requests.fileno()):
            continue
        if not (descriptors := socket.recv_fds(requests, 1, 4)[1]):
            forks.events.unregister(requests)
            serving = False
        elif forks.start(*descriptors) == 0:
            requests.detach()
            return
    os._exit(0)


class _Forks:
    def __init__(self) -> None:
        self.events = select.poll()
        self.reports: dict[int, int] = {}
        """By each living fork's pid, the socket for its exit status."""
        self._signals, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.events.register(self._signals, select.POLLIN)

    def start(self, stdin: int, stdout: int, stderr: int, report: int) -> int:
        """Returns as `os.fork` does. The fork leads a session of its own."""
        if pid := os.fork():
            self.reports[pid] = report
            self.events.register(report, select.POLLIN)
            _close(stdin, stdout, stderr)
            return pid
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number, each in enumerate((stdin, stdout, stderr)):
            os.dup2(each, number)
        os.setsid()
        os.write(report, b"%d\n" % os.getpid())  # If nobody listens any more, this ends it.
        _close(stdin, stdout, stderr, report, self._signals, self._wakeup, *self.reports.values())
        return 0

    def wait_for(self, descriptor: int) -> bool:
        """Tend the forks until anything happens, and say whether `descriptor` is ready."""
        ready = dict(self.events.poll())
        for pid, report in self.reports.items():
            if report in ready:
                self.events.unregister(report)
                os.kill(pid, signal.SIGKILL)
        if self._signals in ready:
            os.read(self._signals, 4096)
            self._reap()
        return descriptor in ready

    def _reap(self) -> None:
        while self.reports and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
            report = self.reports.pop(pid)
            with suppress(KeyError, OSError):  # Nobody listens any more.
                self.events.unregister(report)
                os.write(report, b"%d\n" % os.waitstatus_to_exitcode(status))
            os.close(report)


def _close(*descriptors: int) -> None:
    for each in descriptors:
        os.close(each)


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
