"""One burst: many jobs due at one instant, from just before it until the last is done."""

import math
import time
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.benchmarks.processes import Void, profiled, require, service

_EARLY = 0.1


@dataclass(frozen=True)
class Burst:
    start: float
    cpu: float
    last_request: float
    done: float
    memory: float


def _measure(running, provider, slot, requests, wait):
    time.sleep(max(0, slot - _EARLY - time.time()))
    before = running.cpu()
    require(time.time() < slot, "the machine is too busy: the slot came before the first reading")
    wait()
    done, cpu, stats = time.time() - slot, running.cpu() - before, provider.stats()
    require(stats["requests"] == requests, f"{stats['requests']} requests, not {requests}")
    return Burst(running.start, cpu, (stats["last"] or slot) - slot, done, running.megabytes())


def their_burst(argv, provider, jobs, mode="burst", **variables):
    provider.reset()
    with service([*argv, mode, provider.url, str(jobs)], **variables) as running:
        slot = float(running.after("ready "))
        burst = _measure(running, provider, slot, jobs, lambda: running.after("done "))
        require(running.after("done ") == str(jobs), running.log.read_text()[-1500:])
        return burst


def our_burst(
    home, provider, jobs, fields=None, *, name="burst", calls=1, during=nullcontext, **variables
):
    """Done is when every run is committed as ok, and every delivery as sent.

    `fields` are those of every job, or a function that gives them for a job's number.
    """
    fields_of = fields if callable(fields) else lambda _: fields or {}
    messages = jobs * len(fields_of(0).get("deliver", ()))

    def wait():
        # The count of open runs has an index, so asking often takes little from the daemon.
        running.until(lambda: home.count("runs") and not home.count(_OPEN))
        running.until(lambda: home.count(_FINISHED) >= jobs)
        ended = home.rows("SELECT status, count(*), max(reason) FROM runs GROUP BY status")
        require([row[:2] for row in ended] == [("ok", jobs)], f"the runs ended as {ended}")
        running.until(lambda: home.count(_SENT) >= messages)

    # The slot is in the files, so it is chosen before we know how long they take to load.
    for patience in 1, 2, 4, 8:
        slot = math.ceil(time.time() + patience * (1.8 + jobs / 1500))
        schedule = f"at {datetime.fromtimestamp(slot, UTC).isoformat()}"
        for number in range(jobs):
            home.job(number, schedule=schedule, **fields_of(number))
        provider.reset()
        with home.serve(**variables) as running:
            if time.time() < slot - 3 * _EARLY:
                time.sleep(max(0, slot - 3 * _EARLY - time.time()))
                with profiled(running, name), during():
                    return _measure(running, provider, slot, jobs * calls, wait)
        for file in home.database.parent.iterdir():
            file.unlink()
    raise Void("the daemon was never ready before the slot")


_OPEN = "runs WHERE finished_at IS NULL"
_FINISHED = "runs WHERE finished_at IS NOT NULL"
_SENT = "outbox WHERE run_id IS NOT NULL AND sent_at IS NOT NULL AND error IS NULL"
