"""A job over items, in daemons that are killed on the way."""

import csv
import json
import os
import random
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain, count

import pytest

from tests.support.homes import HomeFolder, until
from tests.support.postgres import SharedHome, postgres  # noqa: F401
from tiercron.config.job import Job
from tiercron.drill.simulator import Simulator
from tiercron.store import runs, steps
from tiercron.store.database import Database

LONG = bool(os.environ.get("TIERCRON_LONG"))
ITEMS, KILLS = (100_000, 10) if LONG else (1000, 2)
AT_ONCE = 64
PATIENCE = 60 + ITEMS / 100
_TAKEN = (
    "SELECT pid FROM runs LEFT JOIN owners ON owner = owners.id "
    "WHERE pid = ANY(%s) OR finished_at IS NOT NULL"
)


class Provider:
    """Answers each item with its own number, and notes what it was asked."""

    def __init__(self, sim):
        self.asked = []
        sim.answer(self._answer, delay=0.02)

    def _answer(self, got):
        number = int(got.text.partition("ticket ")[2].split()[0])
        self.asked.append(number)
        return json.dumps({"number": number})


@pytest.fixture
def sim():
    with Simulator(record=False) as simulator:
        yield simulator


def write_job(homes, out):
    """Its slot is far enough off for running daemons to load it."""
    slot = datetime.fromtimestamp(int(time.time()) + 4, UTC)
    for home in homes:
        home.write("list.csv", "id,text\n" + "".join(f"T{n},ticket {n}\n" for n in range(ITEMS)))
        home.job(
            schedule=f"at {slot:%Y-%m-%dT%H:%M:%S}",
            inputs={"list": {"file": "list.csv", "key": "id", "only_new": True}},
            for_each="list",
            max_items=ITEMS,
            prompt="Classify {{ item.text }}",
            json_schema={"type": "object", "properties": {"number": {"type": "integer"}}},
            deliver=[{"file": str(out), "append": True}],
        )


def kill_on_the_way(home, provider, daemons, out, kills=KILLS):
    """`daemons` gives, each time, the daemon that is to go on with the run."""
    chance, unsaved = random.Random(14), []
    stored = "SELECT count(*) AS n FROM steps WHERE key LIKE 'item/%/output' AND status = 'ok'"
    for kill in range(kills):
        # The last one comes when all have been asked, and so near the delivery.
        share = 1 if kill == KILLS - 1 else (kill + chance.uniform(0.3, 0.8)) / KILLS
        daemon = next(daemons)
        until(lambda share=share: len(set(provider.asked)) >= share * ITEMS, PATIENCE)
        daemon.kill()
        daemon.wait()
        unsaved.append(len(set(provider.asked)) - home.rows(stored)[0]["n"])
    next(daemons)
    [run] = until(lambda: home.runs("finished_at IS NOT NULL"), PATIENCE)
    until(lambda: not home.rows("SELECT id FROM outbox WHERE sent_at IS NULL"), PATIENCE)

    assert (run["status"], run["items_ok"]) == ("ok", ITEMS), run["reason"]
    assert run["interruptions"] >= max(kills - 1, 1)
    with open(out, newline="", encoding="utf-8-sig") as file:
        rows = list(csv.reader(file))
    assert rows == [["key", "number"], *([f"T{n}", str(n)] for n in range(ITEMS))]
    assert home.rows("SELECT count(*) AS n FROM items WHERE status = 'done'") == [{"n": ITEMS}]
    again = len(provider.asked) - ITEMS
    assert max(unsaved) <= AT_ONCE and again <= AT_ONCE * run["interruptions"]
    print(f"{len(rows) - 1} rows, {run['interruptions']} interruptions, {again} asked again")
    print(
        "In flight at each kill:",
        unsaved,
        "Times asked:",
        Counter(Counter(provider.asked).values()),
    )


@pytest.mark.timeout(3600)
def test_kills_lose_no_item_and_repeat_only_requests_in_flight(sim, tmp_path):
    home, provider, out = HomeFolder(tmp_path, sim), Provider(sim), tmp_path / "out.csv"
    with ExitStack() as stack:
        daemons = (stack.enter_context(home.daemon()) for _ in count())
        first = next(daemons)
        write_job([home], out)
        kill_on_the_way(home, provider, chain([first], daemons), out)
    assert not sim.messages


@pytest.mark.timeout(3600)
def test_a_second_daemon_takes_the_items_over_after_kills(postgres, sim, tmp_path):  # noqa: F811
    url, out = postgres.create(), tmp_path / "out.csv"
    homes = [SharedHome(tmp_path / name, sim, url) for name in ("x", "y")]
    provider, rows = Provider(sim), homes[0].rows

    def in_turn(running):
        """The daemon that stood by takes over, and only then is the dead one replaced."""
        while True:
            alive = {daemon.pid: daemon for daemon in running.values() if daemon.poll() is None}
            [run] = until(partial(rows, _TAKEN, [*alive]), PATIENCE)
            for home, daemon in running.items():
                if daemon.pid not in alive:
                    running[home] = stack.enter_context(home.daemon())
            yield alive.get(run["pid"])

    with ExitStack() as stack:  # Each takeover waits 15 seconds for a lease to end.
        running = {home: stack.enter_context(home.daemon()) for home in homes}
        write_job(homes, out)
        kill_on_the_way(homes[0], provider, in_turn(running), out, KILLS if LONG else 1)
    assert not sim.messages


def test_only_interruptions_with_no_answer_between_them_fail_a_run(tmp_path):
    def interrupted(conn, key, status):
        runs.release(conn, 1)
        [run] = runs.claim(conn, [1], "dead", "claim", 1)
        step = replace(steps.given(key, {}, 1), status=status, kind="model")
        assert steps.save(conn, [(run.id, run.claim, [step])]) == [True]
        return [run.status for run in runs.recover(conn, [], 1)]

    job = Job(name="job", prompt="Say something.")
    with Database(tmp_path / "db") as database:
        database.write(runs.queue, [runs.new_run(job, 0)])
        for number in range(30):
            assert not database.write(interrupted, f"item/{number}/output", "ok")
        in_vain = [("item/30/output", "waiting"), ("item/31/output", "failed"), ("output", "ok")]
        ended = [database.write(interrupted, *step) for step in in_vain * 3]
    assert ended == [[]] * 8 + [["failed"]]
