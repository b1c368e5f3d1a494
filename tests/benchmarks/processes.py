"""Start processes and read what they cost. Linux only: the readings come from /proc."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from tests.benchmarks.environments import BENCH, programs

_serial = count(1)


class Void(Exception):
    """The work was not all done, so its timing means nothing."""


def require(condition, complaint):
    if not condition:
        raise Void(complaint)


def scratch():
    """A new folder, removed when the part ends."""
    return Path(tempfile.mkdtemp())


def environ(**more):
    """No key, proxy or PYTHONDONTWRITEBYTECODE comes along, so a first start compiles bytecode."""
    return {"PATH": os.environ["PATH"], "HOME": tempfile.gettempdir(), "LANG": "C.UTF-8", **more}


def timed(argv, stdin="", codes=(0,), **variables):
    """Run a command to its end: the seconds that it took, and what it printed."""
    began = time.perf_counter()
    done = subprocess.run(
        argv, env=environ(**variables), input=stdin.encode(), capture_output=True, cwd=scratch()
    )
    seconds = time.perf_counter() - began
    said = (done.stdout + done.stderr).decode()
    require(done.returncode in codes and "Traceback" not in said, f"{argv}: {said[-1500:]}")
    return seconds, done.stdout.decode()


def cpu(pid):
    """Seconds used by all threads and descendants, living or ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    ended_children = sum(map(int, fields[13:15])) / os.sysconf("SC_CLK_TCK")
    # The id that clock_getcpuclockid(3) gives. That clock is finer than the ticks of /proc.
    seconds = time.clock_gettime(~int(pid) << 3 | 2) + ended_children
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):  # It has just ended.
            seconds += sum(map(cpu, children.read_text().split()))
    return seconds


@dataclass
class Service:
    process: subprocess.Popen
    log: Path
    start: float = 0
    """Seconds from launch to the line that says that it is ready."""

    def cpu(self):
        return cpu(self.process.pid)

    def megabytes(self, field="VmHWM"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6

    def open_files(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def until(self, condition, every=0.05, timeout=1200):
        end = time.monotonic() + timeout
        while not (result := condition()):
            if self.process.poll() is not None or time.monotonic() > end:
                raise Void(f"{self.process.args} ended or hung: {self.log.read_text()[-1500:]}")
            time.sleep(every)
        return result

    def after(self, word, every=0.05):
        """Wait for `word` in the log, and return the rest of its line."""
        rest = self.until(lambda: self.log.read_text().partition(word)[2].partition("\n")[0], every)
        return rest.strip()


@contextmanager
def service(argv, ready="ready ", **variables):
    """A process whose output goes to a file, from when it is ready."""
    log = scratch() / "log"
    with log.open("w") as file:
        began = time.perf_counter()
        process = subprocess.Popen(
            argv, env=environ(**variables), cwd=log.parent, stdout=file, stderr=file
        )
    try:
        running = Service(process, log)
        running.after(ready, every=0.003)
        running.start = time.perf_counter() - began
        yield running
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(40)
        process.kill()
        process.wait()


def profiler(name):
    """With BENCH_PROFILE set, the start of a py-spy command that writes folded stacks."""
    if not os.environ.get("BENCH_PROFILE"):
        return []
    path = BENCH / "profiles" / f"{next(_serial):02}-{name}.txt"
    path.parent.mkdir(parents=True, exist_ok=True)
    options = "record --format raw --rate 250 --threads --output"
    return [programs("profiler") / "py-spy", *options.split(), path]


@contextmanager
def profiled(running, name):
    argv = profiler(name)
    spy = argv and subprocess.Popen(
        [*argv, "--pid", str(running.process.pid)], stdout=subprocess.DEVNULL
    )
    try:
        yield
    finally:
        if spy:
            spy.send_signal(signal.SIGINT)
            spy.wait()
