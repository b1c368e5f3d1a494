"""The dashboard's replies with a long history, beside the same pages without one."""

import json
import shutil
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import httpx

from tests.benchmarks.homes import Home, free_address
from tests.benchmarks.ledger import fill
from tests.benchmarks.processes import require
from tests.benchmarks.report import duration, medians, megabytes, table, times, verdict
from tests.support.agents import tool_call
from tiercron.drill.simulator import Simulator

_RUNS = _STEPS = 1_000_000
_JOBS, _ITEMS, _TURNS = 100, 10_000, 25
_PRICES = {"sim/bench-model": {"price": {"input": 1, "output": 5}}}
_PAGES = (
    *("/", "/jobs", "/jobs?troubled=1", "/pools", "/incidents", "/metrics"),
    *("/costs", "/costs?by=job", "/costs?by=day", "/costs?by=job&days=365"),
)
_OF_RUNS = {
    "A job": "/jobs/job-7",
    "Its failed runs": "/jobs/job-7?status=failed",
    "A run": "/runs/1",
    f"A run of {_TURNS} turns": "/runs/2",
    f"A run of {_ITEMS:,} items": "/runs/3",
    "Its last page": f"/runs/3?page={_ITEMS // 25}",
    "A search that all match": "/runs/3?q=ticket",
    "A search that the last matches": f"/runs/3?q=T-{_ITEMS - 1}",
    "One item": "/runs/3/items/5000",
}


@dataclass
class _Reply:
    seconds: float
    cpu: float
    """The daemon's. Other work on the machine adds to both times alike, which flatters a ratio."""


def dashboard(rounds=25):
    """Dashboard pages with a million runs and a million steps stored."""
    with Simulator() as sim:
        _measure(rounds, _homes(sim))


def _homes(sim):
    """They have the same jobs. `few` has three real runs, and `full` the history besides."""
    homes = {}
    for side in "empty", "few", "full":
        address = free_address()
        settings = {"web": {"listen": address}, "keep_inputs": _RUNS, "models": _PRICES}
        home = Home(sim.url("sim"), **settings).jobs(_JOBS)
        rows = [{"id": f"T-{n}", "body": f"Ticket {n} is about a login."} for n in range(_ITEMS)]
        home.write("in.json", json.dumps(rows))
        home.write("notes/a.md", "\n".join(f"Line {n}" for n in range(100)))
        home.job(_JOBS, tools={"files": "notes"}, max_turns=_TURNS)
        inputs = {"t": {"file": "in.json", "key": "id"}}
        home.job(_JOBS + 1, inputs=inputs, for_each="t", max_items=_ITEMS)
        homes[side] = home, address
    (few, _), (full, _) = homes["few"], homes["full"]
    few.seconds("run", "job-7")
    sim.agent([*(tool_call("read_file", path=f"{n}.md") for n in range(_TURNS - 1)), "Done."])
    few.seconds("run", f"job-{_JOBS}")
    sim.answer("It is a bug.")
    few.seconds("run", f"job-{_JOBS + 1}")
    with few.serve():
        pass
    shutil.copytree(few.database.parent, full.database.parent)
    fill(full, _RUNS, _JOBS, _STEPS)
    return homes


def _measure(rounds, homes):
    full = homes["full"][0]
    with ExitStack() as stack:
        client = stack.enter_context(httpx.Client(trust_env=False, timeout=60))
        daemons = {side: stack.enter_context(home.serve()) for side, (home, _) in homes.items()}
        used = 0
        while (now := daemons["full"].cpu()) - used > 0.02:  # At its start it prunes the history.
            used = now
            time.sleep(1)

        def get(side, path):
            used, began = daemons[side].cpu(), time.perf_counter()
            status = client.get(f"http://{homes[side][1]}{path}").status_code
            require(status == 200, f"{path} gave {status}")
            return _Reply(time.perf_counter() - began, daemons[side].cpu() - used)

        def row(label, path, small):
            first = get("full", path)
            sides = {side: partial(get, side, path) for side in (small, "full")}
            few, many = medians(rounds, sides).values()
            ratios = many.seconds / few.seconds, many.cpu / few.cpu
            wall = duration(few.seconds), duration(many.seconds), times(ratios[0])
            cpu = duration(few.cpu), duration(many.cpu), times(ratios[1])
            return label, *wall, *cpu, verdict("5x", max(ratios) <= 5), duration(first.cpu)

        stored = f"{full.count('runs'):,} runs and {full.count('steps'):,} steps"
        title = f"{stored} ({megabytes(full.megabytes())})"
        head = ["full", "ratio", "CPU", "CPU, full", "ratio", "must", "CPU, first reply"]
        table(title, ["", "no runs", *head], (row(f"`{p}`", p, "empty") for p in _PAGES))
        table(title, ["", "that run", *head], (row(*each, "few") for each in _OF_RUNS.items()))
    require(min(full.count("runs"), full.count("steps")) >= _RUNS, "the history was pruned")
