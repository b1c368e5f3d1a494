"""A write happens exactly once, wherever its commit loses the connection."""

import asyncio
import time
from itertools import product

import pytest

from tests.support.homes import until
from tests.support.postgres import query
from tests.support.proxy import AFTER, BEFORE, commit_proxy
from tiercron.store.database import Database
from tiercron.store.postgres import forget_old_writers
from tiercron.store.writer import Writer


@pytest.fixture
def proxy(postgres):
    with commit_proxy(postgres.create()) as proxy:
        yield proxy


def increment(conn):
    return conn.value(
        "INSERT INTO revisions VALUES ('n', 1) "
        "ON CONFLICT (name) DO UPDATE SET value = revisions.value + 1 RETURNING value"
    )


@pytest.mark.parametrize(
    ("faults", "patient"),
    [*product([(BEFORE,), (AFTER,)], [False, True]), ((BEFORE, BEFORE, BEFORE, AFTER), True)],
)
async def test_a_group_commits_once_and_gives_its_results(proxy, faults, patient):
    with Database(proxy.url) as database:
        writer = Writer(database)
        writer.patient = patient
        assert await writer.write(increment) == 1
        proxy.plan.extend(faults)
        assert await asyncio.gather(writer.write(increment), writer.write(increment)) == [2, 3]
        assert await writer.write(increment) == 4
        await writer.close()
    assert proxy.dropped == list(faults)
    assert query(proxy.url, "SELECT value FROM revisions") == [{"value": 4}]


async def test_a_commit_is_recognised_after_an_outage_and_others_writes(proxy):
    with Database(proxy.url) as database, Database(proxy.url) as other:
        writer = Writer(database)
        writer.patient = proxy.refusing = True
        proxy.plan.append(AFTER)
        written = writer.write(increment)
        await asyncio.to_thread(until, lambda: writer.fault)
        assert other.write(increment) == 2
        other.write(forget_old_writers, time.time() + 86400)
        proxy.refusing = False
        assert await written == 1
        await writer.close()
        other.write(forget_old_writers, time.time() + 31 * 86400)
    assert query(proxy.url, "SELECT value FROM revisions") == [{"value": 2}]
    assert not query(proxy.url, "SELECT * FROM last_commits")


def test_a_daemon_that_loses_every_commit_counts_each_run_once(fleet, sim):
    with commit_proxy(fleet.homes[0].url) as proxy:
        fleet.settings(database=proxy.url)
        daemon = fleet.start(0)
        schedule = fleet.soon(6)
        for n in range(5):
            fleet.job(f"j{n}", schedule=schedule)
        # Each lost commit costs a second, and a job that is loaded after its slot has no past.
        until(lambda: "reloaded jobs=5" in fleet.homes[0].log)
        proxy.plan.extend([BEFORE, AFTER, AFTER] * 1000)
        until(lambda: fleet.homes[0].log.count("run.ok") == 5)
        proxy.plan.clear()
        daemon.terminate()
        assert daemon.wait(30) == 0
    assert len(proxy.dropped) > 3 and "taken_over" not in fleet.homes[0].log
    assert fleet.count("status = 'ok' AND interruptions = 0") == len(sim.requests) == 5
    assert len(fleet.rows("SELECT id FROM attempts")) == 5
    assert fleet.rows("SELECT sum(requests) FROM key_use") == [{"sum": 5}]
