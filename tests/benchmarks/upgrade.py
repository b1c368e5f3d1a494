"""The upgrade of a large database from format 0001.

The part `upgrade` is SQLite's. For PostgreSQL: python -m tests.benchmarks.upgrade
"""

import subprocess
import time
from contextlib import suppress
from itertools import pairwise

from tests.benchmarks.homes import Home
from tests.benchmarks.processes import Service, environ, require
from tests.benchmarks.report import duration, megabytes, table
from tests.upgrade.old_database import restore
from tiercron.store.database import Database

_RUNS = 1_000_000
_HEAD = ["time", "peak memory", "longest silence", "size before", "size after"]


def upgrade(rounds=1):
    """`tiercron runs` on a SQLite database of format 0001 with a million runs."""
    homes = (Home("http://127.0.0.1/v1") for _ in range(rounds))
    rows = (_measure(home, home.database, home.megabytes) for home in homes)
    table(f"Upgrading {_RUNS:,} runs on SQLite", _HEAD, rows)


def _measure(home, place, size):
    restore(place, more_runs=_RUNS)
    before, times = size(), [time.perf_counter()]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(home.argv("runs"), env=environ(), **pipes) as process:
        lines, memory = [], 0
        for line in process.stderr:
            lines.append((line, time.perf_counter()))
            # Not from `wait4`, whose figure includes this process, as the child began as its copy.
            with suppress(OSError, IndexError):  # It has just ended.
                memory = Service(process, None).megabytes()
        status = process.wait()
    times += [*(at for _, at in lines), time.perf_counter()]
    require(status == 0 and lines and "done in" in lines[-1][0], f"it said {lines[-3:]}")
    with Database(place) as database:
        count = database.read(lambda c: c.value("SELECT count(*) FROM runs"))
    require(count > _RUNS, "runs were lost")
    silence = max(later - earlier for earlier, later in pairwise(times))
    sizes = map(megabytes, (before, size()))
    return duration(times[-1] - times[0]), megabytes(memory), duration(silence), *sizes


def _on_postgres():
    from tests.support.postgres import query, running_server

    def size():
        return query(url, "SELECT pg_database_size(current_database()) AS n")[0]["n"] / 1e6

    with running_server() as server:
        url = server.create()
        row = _measure(Home("http://127.0.0.1/v1", database=url), url, size)
        table(f"Upgrading {_RUNS:,} runs on PostgreSQL", _HEAD, [row])


if __name__ == "__main__":
    _on_postgres()
