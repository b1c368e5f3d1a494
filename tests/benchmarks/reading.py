"""The commands that people wait for, against Hermes Agent's and a long history."""

import resource
import sys
from dataclasses import dataclass
from functools import partial

from tests.benchmarks.environments import SIDES, programs
from tests.benchmarks.homes import TIERCRON, Home
from tests.benchmarks.ledger import fill
from tests.benchmarks.processes import require, scratch, timed
from tests.benchmarks.report import duration, lead, medians, megabytes, table, times, verdict
from tests.benchmarks.simulator import simulator

_RUNS, _JOBS = 1_000_000, 100
_GOALS = "jobs", "status", "runs", "auth list"
_UNUSED = "http://127.0.0.1/v1"
_LIBRARIES = """
import gc
gc.disable()
import click, pydantic, sqlite3, yaml
pydantic.create_model("Job", name=(str, pydantic.Field()))
gc.freeze()
"""
_OTHERS = "usage", "alerts", "runs --job job-7", "route --jobs"


def _hermes(*args):
    """What times this command, once it has been seen to look for no address. Its home is empty."""
    folder, home = programs("hermes"), str(scratch())
    timed([folder / "python", SIDES / "fence.py", "", folder / "hermes", *args], HERMES_HOME=home)
    return lambda: timed([folder / "hermes", *args], HERMES_HOME=home)[0]


def usage(rounds=9):
    """`--help` against `hermes --help`."""
    sides = {"ours": lambda: timed([TIERCRON, "--help"])[0], "theirs": _hermes("--help")}
    values = list(medians(rounds, sides).values())
    row = "`--help`", *map(duration, values), *lead(*values, 1, 3)
    table("Help", ["", "tiercron", "hermes", "ahead", "must", "aim"], [row])


def listings(rounds=21):
    """`status`, `jobs` and `runs` against `hermes cron list`."""
    homes = {"empty": Home(_UNUSED), "50 jobs, 20,000 runs": Home(_UNUSED).jobs(50)}
    for home in homes.values():
        with home.serve():
            pass
    fill(homes["50 jobs, 20,000 runs"], 20_000, 50)
    sides = {
        (f"`{command}`", label): partial(home.seconds, command, codes=(0, 1))
        for label, home in homes.items()
        for command in ("status", "jobs", "runs")
    }
    sides["the libraries alone", "none"] = lambda: timed([sys.executable, "-c", _LIBRARIES])[0]
    sides["hermes"] = _hermes("cron", "list")
    found = medians(rounds, {name: partial(_with_cpu, side) for name, side in sides.items()})
    theirs = found.pop("hermes")
    rows = [
        (*name, duration(ours.time), duration(ours.cpu), *lead(ours.cpu, theirs.cpu, 1, 2))
        for name, ours in found.items()
    ]
    rows.append(("`hermes cron list`", "empty", duration(theirs.time), duration(theirs.cpu)))
    table("Listings", ["", "home", "time", "CPU", "ahead in CPU", "must", "aim"], rows)


@dataclass(frozen=True)
class _Cost:
    time: float
    cpu: float


def _with_cpu(command):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    return _Cost(command(), used() - before)


def history(rounds=3):
    """Commands with a million runs stored."""
    with simulator(0) as provider:
        homes = {side: Home(provider.url) for side in ("empty", "full")}
        for home in homes.values():
            with home.jobs(_JOBS).serve():
                pass
        fill(homes["full"], _RUNS, _JOBS)
        hermes = _hermes("cron", "list")
        title = f"{_RUNS:,} runs stored ({megabytes(homes['full'].megabytes())}), {_JOBS} jobs"
        head = ["", "empty", "a million runs", "ratio", "`hermes cron list`", "must", "aim"]
        with homes["empty"].serve(), homes["full"].serve():
            table(title, head, _rows(rounds, homes, hermes))
        require(homes["full"].count("runs") == _RUNS, "the history changed while it was read")


def _rows(rounds, homes, hermes):
    for command in *_GOALS, *_OTHERS:
        # `status` and `route --jobs` may exit with 1 over what they find.
        sides = {k: partial(h.seconds, *command.split(), codes=(0, 1)) for k, h in homes.items()}
        found = medians(rounds, sides | {"hermes": hermes})
        row = _row(f"`{command}`", **found)
        yield row if command in _GOALS else (*row[:-2], "", "")


def _row(label, empty, full, hermes):
    goals = verdict("1.5x", full <= 1.5 * empty), verdict("as hermes", full <= hermes)
    return label, duration(empty), duration(full), times(full / empty), duration(hermes), *goals
