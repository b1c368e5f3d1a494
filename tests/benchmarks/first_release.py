"""A plugin job and an idle daemon, beside version 0.1.0."""

import time
from contextlib import ExitStack
from functools import partial

from tests.benchmarks.bursts import our_burst
from tests.benchmarks.environments import released
from tests.benchmarks.features import PLUGIN
from tests.benchmarks.homes import TIERCRON, Home
from tests.benchmarks.processes import require
from tests.benchmarks.report import duration, lead, medians, table
from tests.benchmarks.simulator import simulator

_HEAD = ["", "tiercron", "0.1.0", "ahead", "must", "aim"]
_JOB = {"plugin": "ask", "args": "1"}


def plugin(rounds=3):
    """A plugin job with one call: CPU of the daemon and its children."""

    def home_of(program):
        home = Home(provider.url, program=program, concurrency=64)
        home.write("plugins/ask.py", PLUGIN)
        return home

    def at_once(program):
        return our_burst(home_of(program), provider, 20, _JOB, name="plugin").cpu / 20

    def in_turn(program):
        home = home_of(program).jobs(1, schedule="every 1s", **_JOB)

        def after(runs):
            running.until(lambda: home.count("runs WHERE status = 'ok'") >= runs)
            time.sleep(0.3)  # Its process may still be ending.
            return running.cpu()

        with home.serve() as running:
            before = after(1)
            return (after(16) - before) / 15

    ways = {"20 at once, in a new daemon": at_once, "one a second, after the first": in_turn}
    rows = []
    with simulator(0) as provider:
        for label, way in ways.items():
            ours, old = medians(rounds, {p: partial(way, p) for p in _programs()}).values()
            rows.append((label, duration(ours), duration(old), *lead(ours, old, 3, 8)))
    table("A plugin job with one call: CPU per run", _HEAD, rows)


def idle(rounds=1):
    """10,000 jobs, none due, for 60 s a round. The daemons run at the same time."""
    seconds = 60 * rounds
    with simulator(0) as provider, ExitStack() as stack:
        homes = [Home(provider.url, program=program).jobs(10_000) for program in _programs()]
        homes.append(Home(provider.url).jobs(10))
        daemons = [stack.enter_context(home.serve()) for home in homes]
        time.sleep(5)
        before = [daemon.cpu() for daemon in daemons]
        time.sleep(seconds)
        ours, old, few = ((d.cpu() - at) / seconds for d, at in zip(daemons, before, strict=True))
        require(not any(home.count("runs") for home in homes), "a job was due")
    row = "10,000 jobs", f"{ours:.2%}", f"{old:.2%}", *lead(ours, old, 3, 10)
    table(f"Idle for {seconds} s: share of a core", _HEAD, [row, ("10 jobs", f"{few:.2%}")])


def _programs():
    return TIERCRON, released()
