"""Side by side with APScheduler and a LiteLLM Router, and with bare httpx."""

import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial

from tests.benchmarks.bursts import our_burst, their_burst
from tests.benchmarks.environments import SIDES, programs
from tests.benchmarks.homes import Home
from tests.benchmarks.processes import profiler, require, service, timed
from tests.benchmarks.report import duration, lead, medians, megabytes, table
from tests.benchmarks.sides.workload import KEYS, WARM_CALLS
from tests.benchmarks.simulator import simulator
from tiercron.drill.simulator import Simulator

PEER_VARIABLES = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_OFFLINE": "1",
    # As many connections at once as tiercron is allowed.
    "AIOHTTP_CONNECTOR_LIMIT": "1000",
    "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "1000",
}
_FLOOR = [sys.executable, SIDES / "floor.py"]
_HEAD = ["", "tiercron", "APScheduler + LiteLLM", "bare httpx", "ahead", "must", "aim"]


@dataclass(frozen=True)
class _Waste:
    requests: int
    failures: int


@cache
def peer_command():
    """Its command, once it has been seen to call nothing but the simulator."""
    python, script = programs("peer") / "python", SIDES / "peer.py"
    with simulator(0) as provider:
        fenced = [python, SIDES / "fence.py", provider.origin.removeprefix("http://"), script]
        their_burst(fenced, provider, 10, **PEER_VARIABLES)
        timed([*fenced, "calls", provider.url, "1"], **PEER_VARIABLES)
    return [python, script]


def burst(rounds=7):
    """1,000 jobs due at once."""
    peer = peer_command()
    with simulator(0.2) as provider:
        sides = {
            "ours": lambda: our_burst(Home(provider.url), provider, 1000),
            "peer": lambda: their_burst(peer, provider, 1000, **PEER_VARIABLES),
            "floor": lambda: their_burst(_FLOOR, provider, 1000),
        }
        found = medians(rounds, sides).values()

    def row(label, field, show, *goals):
        values = [getattr(side, field) for side in found]
        return label, *map(show, values), *(lead(*values[:2], *goals) if goals else [""] * 3)

    rows = [
        row("CPU", "cpu", duration, 9, 20),
        row("time to the last request", "last_request", duration, 5, 8),
        row("peak memory", "memory", megabytes, 3, 4),
        row("time until all are done", "done", duration),
    ]
    table("1,000 jobs due at once, 200 ms replies", _HEAD, rows)


def dead_key(rounds=3):
    """300 calls at once, with one dead key and one good one."""
    peer, (dead, good, _) = peer_command(), KEYS

    def counted(side):
        with Simulator(delay=0.2) as sim:
            sim.fail("auth", key=KEYS[dead], delay=0.2)
            answered = side(sim.url())
        return _Waste(len(sim.sent(key=KEYS[dead])), 300 - answered)

    def ours(url):
        slot = f"at {datetime.fromtimestamp(int(time.time() + 5), UTC).isoformat()}"
        home = Home(url, {"key_env": [dead, good]}).jobs(300, schedule=slot)
        with home.serve() as running:
            running.until(lambda: home.count("runs WHERE finished_at") == 300)
        return home.count("runs WHERE status = 'ok'")

    def theirs(url):
        with service([*peer, "dead", url, "300"], **PEER_VARIABLES) as running:
            return int(running.after("done "))

    found = medians(rounds, {side: partial(counted, side) for side in (ours, theirs)}).values()
    rows = [
        ("requests to the dead key", *(side.requests for side in found)),
        ("calls that failed", *(side.failures for side in found)),
    ]
    table("300 calls at once; one key of two answers 401", _HEAD[:3], rows)


def start(rounds=3):
    """From launch to ready."""
    peer = peer_command()

    def seconds(launched):
        with launched as running:
            return running.start

    with simulator(0) as provider:
        used = Home(provider.url).jobs(10)
        seconds(used.serve())
        sides = {
            "start": lambda: seconds(used.serve()),
            "first start, which makes the database": lambda: seconds(
                Home(provider.url).jobs(10).serve()
            ),
            "peer": lambda: seconds(
                service([*peer, "burst", provider.url, "10"], **PEER_VARIABLES)
            ),
        }
        found = medians(rounds, sides)
    theirs = found.pop("peer")
    rows = [(k, duration(v), duration(theirs), *lead(v, theirs, 3, 5)) for k, v in found.items()]
    table("Start to `ready`, 10 jobs", _HEAD[:3] + _HEAD[4:], rows)


def complete(rounds=3, calls=500):
    """`LLM.complete` against `Router.completion`."""
    peer = peer_command()

    def cpu(argv, **variables):
        provider.reset()
        said = timed([*argv, str(calls)], **variables)[1]
        require(provider.stats()["requests"] == calls + WARM_CALLS, "not one request a call")
        return float(said.partition("cpu ")[2].split()[0])

    def ours():
        home, spy = Home(provider.url), profiler("complete")
        seconds = cpu([*spy, *["--"][: len(spy)], sys.executable, SIDES / "library.py", home.root])
        booked = home.count("attempts WHERE outcome = 'ok'")
        require(booked == calls + WARM_CALLS, f"{booked} calls are in the ledger")
        return seconds

    with simulator(0) as provider:
        sides = {
            "ours": ours,
            "peer": lambda: cpu([*peer, "calls", provider.url], **PEER_VARIABLES),
            "floor": lambda: cpu([*_FLOOR, "calls", provider.url]),
        }
        values = list(medians(rounds, sides).values())
    row = "CPU per call", *map(duration, values), *lead(*values[:2], 4, 8)
    head = [cell.replace("APScheduler + LiteLLM", "LiteLLM Router") for cell in _HEAD]
    table(f"`LLM.complete`, {calls} calls one after another", head, [row])
