"""Agents that read files: beside LangGraph, and with longer conversations and results."""

import json
import math
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from tests.benchmarks.environments import SIDES, programs
from tests.benchmarks.homes import Home
from tests.benchmarks.processes import profiled, require, scratch, timed
from tests.benchmarks.report import duration, lead, medians, megabytes, table
from tests.benchmarks.sides.workload import ANSWER, agent_prompt, database_bytes, write_notes
from tests.benchmarks.simulator import simulator

_SMALL = 1000
"""Characters of each file."""


@dataclass(frozen=True)
class _Cost:
    cpu: float
    memory: float
    stored: float


@dataclass(frozen=True)
class _Work:
    provider: object
    folder: object
    turns: int


@contextmanager
def _work(count, turns, size, delay):
    """In each turn but the last, the model reads a file that no other turn reads."""
    folder, script = scratch(), scratch() / "script.json"
    for number in range(count + 1):
        write_notes(folder / str(number), turns - 1, size)
    calls = [{"name": "read_file", "arguments": {"path": f"{n}.txt"}} for n in range(turns - 1)]
    script.write_text(json.dumps([*calls, ANSWER]))
    with simulator(delay, "--script", script) as provider:
        yield _Work(provider, folder, turns)


def _converse(home, daemon, work, numbers):
    """The CPU seconds from just before the slot until all its runs are committed."""
    before, slot = home.count("runs"), math.ceil(time.time() + 3)
    for number in numbers:
        home.job(
            number,
            schedule=f"at {datetime.fromtimestamp(slot, UTC).isoformat()}",
            prompt=agent_prompt(number),
            tools={"files": str(work.folder / str(number))},
            max_turns=work.turns,
        )
    time.sleep(slot - 0.1 - time.time())
    cpu = daemon.cpu()
    require(home.count("runs") == before, "the slot came before the first reading")
    daemon.until(lambda: home.count("runs WHERE finished_at") == before + len(numbers))
    return daemon.cpu() - cpu


def _ours(work, count):
    """In a new daemon, after one conversation that does the imports."""
    home = Home(work.provider.url)
    work.provider.reset()
    with home.serve() as daemon:
        _converse(home, daemon, work, [count])
        stored = database_bytes(home.database)
        with profiled(daemon, "agents"):
            cpu = _converse(home, daemon, work, range(count))
        cost = _Cost(cpu, daemon.megabytes(), database_bytes(home.database) - stored)
    ended = home.rows("SELECT DISTINCT status, reason, output FROM runs")
    require(ended == [("ok", None, ANSWER)], f"the runs ended as {ended}")
    steps = home.count("steps WHERE key LIKE 'turn/%' AND status = 'ok'")
    require(steps == (count + 1) * (2 * work.turns - 1), f"{steps} turns and calls are stored")
    _require_each_turn_once(work, count)
    return cost


def _theirs(work, count, *fence):
    argv = [programs("langgraph") / "python", *fence, SIDES / "agent_peer.py"]
    work.provider.reset()
    said = timed([*argv, work.provider.url, work.folder, str(count)])[1]
    done, *cost = map(float, said.rpartition("result ")[2].split())
    require(done == count, f"{done} of {count} conversations ended well")
    _require_each_turn_once(work, count)
    return _Cost(*cost)


def _require_each_turn_once(work, count):
    asked = work.provider.stats()["requests"]
    require(asked == (count + 1) * work.turns, f"{asked} requests")


def agents(rounds=3, count=100, turns=11):
    """100 conversations of 11 turns at once, beside LangGraph."""
    with _work(count, turns, _SMALL, 0.2) as work:
        _theirs(work, 1, SIDES / "fence.py", work.provider.origin.removeprefix("http://"))
        sides = {side: partial(side, work, count) for side in (_ours, _theirs)}
        ours, theirs = both = medians(rounds, sides).values()
    cpu = (duration(side.cpu / count / turns) for side in both)
    rows = [
        ("CPU per turn", *cpu, *lead(ours.cpu, theirs.cpu, 3, 6)),
        ("peak memory", *(megabytes(side.memory) for side in both), "", "", ""),
        ("stored", *(megabytes(side.stored / 1e6) for side in both), "", "", ""),
    ]
    head = ["", "tiercron", "LangGraph", "ahead", "must", "aim"]
    table(f"{count} conversations of {turns} turns at once, 200 ms replies", head, rows)


def long_agents(rounds=1, count=5):
    """Conversations of 20 and of 200 turns, and with large results."""
    rows = []
    for turns, size in (20, _SMALL), (200, _SMALL), (20, 20_000), (20, 1_000_000):
        with _work(count, turns, size, 0) as work:
            [cost] = medians(rounds, {"ours": partial(_ours, work, count)}).values()
        each = duration(cost.cpu / count / turns), f"{cost.stored / count / turns / 1000:.1f} kB"
        rows.append((turns, f"{size:,}", *each, megabytes(cost.memory)))
    head = ["turns", "characters of a file", "CPU per turn", "stored per turn", "peak memory"]
    table(f"{count} conversations at once, instant replies", head, rows)
