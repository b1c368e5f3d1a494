"""python -m tests.benchmarks [NAME...] [--rounds N]

Prints Markdown tables. With BENCH_PROFILE=1, py-spy writes folded stacks of tiercron's bursts and
calls to .bench/profiles/, and the readings are then too high.
"""

import argparse
import os
import platform
import resource
import sqlite3
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from tests.benchmarks import (
    agents,
    bulk,
    commands,
    dashboard,
    features,
    first_release,
    growth,
    interfaces,
    large_inputs,
    night,
    reading,
    upgrade,
    versus,
)
from tests.benchmarks.environments import BENCH, PINS, programs
from tests.benchmarks.homes import Home
from tests.benchmarks.processes import Void
from tests.benchmarks.report import table

_PARTS = {
    part.__name__: part
    for part in (
        *(night.night, night.other_nights),
        *(
            versus.burst,
            versus.dead_key,
            versus.start,
            versus.complete,
            reading.usage,
            reading.history,
            dashboard.dashboard,
        ),
        *(growth.scale, growth.edit, growth.soak),
        *(reading.listings, first_release.plugin, first_release.idle),
        *(bulk.items, bulk.many_items),
        *(agents.agents, agents.long_agents),
        upgrade.upgrade,
        interfaces.interfaces,
        *(features.prompts, features.children, features.streams, features.tls),
        *(features.deliveries, features.inputs),
        *(large_inputs.memory, large_inputs.storage),
        *(commands.commands, commands.importer, commands.privacy),
    )
}


def _describe():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = len(os.sched_getaffinity(0))
    ours = (f"{name} {version(name)}" for name in ("tiercron", "httpx", "apscheduler"))
    theirs = " ".join(PINS[name] for name in ("peer", "curator", "langgraph", "hermes"))
    rows = [
        ("hardware", f"{next(names, platform.machine())}, {cores} cores, {memory:.0f} GiB"),
        ("load before the run", f"{os.getloadavg()[0]:.1f}"),
        ("system", f"Linux, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"),
        ("ours", ", ".join(ours)),
        ("theirs", theirs.replace(" ", ", ").replace("==", " ")),
    ]
    table("Machine and versions", ["", ""], rows)


def main():
    parser = argparse.ArgumentParser(
        usage=__doc__,
        epilog="\n".join(f"{name:14}{part.__doc__}" for name, part in _PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--rounds", type=int, metavar="N", help="default: each part's own")
    options = parser.parse_args()
    if unknown := set(options.names) - _PARTS.keys():
        parser.error(f"no part {', '.join(unknown)}; there are {', '.join(_PARTS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds starts at 1")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    BENCH.mkdir(exist_ok=True)
    if os.environ.get("BENCH_PROFILE"):
        programs("profiler")  # Installed now, not just before a slot.
    _describe()
    void = False
    for name in options.names or _PARTS:
        began = time.monotonic()
        # Not in /tmp, which may be memory: there a commit would cost nothing.
        with tempfile.TemporaryDirectory(dir=BENCH) as tempfile.tempdir:
            try:
                with Home("http://127.0.0.1/v1").serve():  # Compiles whatever has no bytecode.
                    pass
                _PARTS[name](*filter(None, [options.rounds]))
            except Void as error:
                print(f"\n**{name} is void**: {error}")
                void = True
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return void


sys.exit(main())
