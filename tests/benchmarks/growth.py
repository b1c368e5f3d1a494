"""The daemon with many jobs, and after many runs."""

import ctypes
import os
import re
import time
from contextlib import contextmanager
from functools import partial
from statistics import median

from tests.benchmarks.bursts import our_burst
from tests.benchmarks.homes import Home
from tests.benchmarks.processes import require
from tests.benchmarks.report import duration, figure, medians, megabytes, table, times, verdict
from tests.benchmarks.simulator import simulator

_IN_OPEN = 0x20
_FLAT = 1.1


def scale(rounds=3):
    """10,000 jobs against 1,000."""

    lost = {1000: 0, 10_000: 0}

    def once(jobs):
        home = Home(provider.url)
        burst = our_burst(home, provider, jobs, name=f"scale-{jobs}")
        lost[jobs] += jobs - home.count("runs WHERE status = 'ok'")
        return burst

    with simulator(0.2) as provider:
        few, many = medians(rounds, {n: partial(once, n) for n in lost}).values()

    def row(label, field, show):
        small, large = getattr(few, field), getattr(many, field)
        ratio = large / small
        return label, show(small), show(large), times(ratio), verdict("12x", ratio <= 12)

    rows = [
        row("start to `ready`", "start", duration),
        row("burst: CPU", "cpu", duration),
        row("burst: time until all are done", "done", duration),
        row("peak memory", "memory", megabytes),
        ("jobs without an `ok` run", *lost.values(), "", verdict("none", not any(lost.values()))),
    ]
    table("Ten times the jobs", ["", "1,000 jobs", "10,000 jobs", "ratio", "must"], rows)


@contextmanager
def _opened_jobs(folder):
    """A set that gets the names of the job files that anyone opens during the block."""
    libc, names = ctypes.CDLL(None), set()
    watch = libc.inotify_init1(os.O_NONBLOCK)
    require(libc.inotify_add_watch(watch, bytes(folder), _IN_OPEN) >= 0, "inotify is unavailable")
    with open(watch, "rb", buffering=0) as events:
        yield names
        while chunk := events.read(1 << 20):
            names.update(re.findall(rb"job-\d+\.yaml", chunk))


def edit(rounds=5):
    """One edited file among 10,000."""
    waits, others = [], 0
    with simulator(0) as provider, (home := Home(provider.url).jobs(10_000)).serve() as running:
        for number in range(rounds):
            time.sleep(1 + number / rounds)  # Meet the daemon's look at the folder in each phase.
            with _opened_jobs(home.root / "jobs") as opened:
                home.job(number, schedule="every 1s")
                began = time.perf_counter()
                running.until(lambda n=number: running.log.read_text().count(" reloaded ") > n)
                waits.append(time.perf_counter() - began)
                running.until(partial(home.count, f"runs WHERE job = 'job-{number}'"), timeout=5)
            others += len(opened) - 1
    rows = [
        ("saved to live, median", duration(median(waits)), ""),
        ("saved to live, slowest", duration(max(waits)), verdict("2 s", max(waits) <= 2)),
        ("other job files opened", others, verdict("none", others == 0)),
        ("start to `ready`, 1,000 different schedules", duration(running.start), ""),
    ]
    table("One edited file among 10,000", ["", "measured", "must"], rows)


def _peaks(running, home, reached):
    """The most rows, memory, files and database until then: each swings within a second."""
    seen = []

    def look():
        held = running.megabytes("VmRSS"), running.open_files()
        seen.append((home.count("runs"), *held, home.megabytes()))
        return reached()

    running.until(look, every=0.2, timeout=3600)
    return map(max, zip(*seen, strict=True))


def soak(rounds=1):
    """100,000 runs in a row, for each round."""
    total, points = 100_000 * rounds, []
    with simulator(0) as provider:
        home = Home(provider.url, concurrency=64, retention="10s").jobs(1000, schedule="every 1s")
        with home.serve() as running:
            began = time.monotonic()
            for runs in range(total // 5, total + 1, total // 5):
                peaks = _peaks(running, home, lambda n=runs: provider.stats()["requests"] >= n)
                points.append((runs, time.monotonic() - began, *peaks))
        log = running.log.read_text()
    require(log.count(" run.ok ") >= total, "too few runs ended ok")
    failures = re.findall(r" run\.(?:failed|blocked|missed) .*", log)
    require(not failures, f"{len(failures)} runs failed, such as {failures[:1]}")
    rows = [
        (f"{runs:,}", figure(at, "s"), f"{kept:,}", megabytes(memory), files, megabytes(size))
        for runs, at, kept, memory, files, size in points
    ]
    # The first point is left out: retention has hardly begun by then.
    growth = [last / early for early, last in zip(points[1][3:], points[-1][3:], strict=True)]
    goals = (f"{times(ratio)}; {verdict(times(_FLAT), ratio <= _FLAT)}" for ratio in growth)
    rows.append(("last against second", "", "", *goals))
    head = ["runs", "after", "most rows", "most memory", "most open files", "largest database"]
    table("Runs in a row: 1,000 jobs every second, `retention: 10s`", head, rows)
    # The daemon is given more than it can do. A slot recorded a second late yields to the next.
    missed = sum(map(int, re.findall(r" slots\.missed .*slots=(\d+)", log)))
    print(f"\nSlots recorded as missed under this load: {missed:,}.")
