"""What starts runs: other processes' rows, and room that parked runs give up."""

import asyncio
from contextlib import ExitStack

import pytest

from tests.support.homes import until
from tests.support.postgres import SharedHome, postgres  # noqa: F401
from tiercron.config.catalog import Watcher, load_job
from tiercron.daemon.service import open_daemon
from tiercron.store import runs
from tiercron.store.database import Database
from tiercron.store.sql import insert


@pytest.fixture(params=["sqlite", "postgres"])
def home(request, folder, tmp_path, sim):
    if request.param == "sqlite":
        return folder
    return SharedHome(tmp_path / "shared", sim, request.getfixturevalue("postgres").create())


def queue_runs(home, count):
    """As another process does."""
    job = load_job(home.load(), "job")
    with Database.of(home.load()) as database:
        now = database.now()
        rows = [runs.new_run(job, now - n, wake_at=now) for n in range(count)]
        database.write(insert, "runs", rows)


async def settles_at(home, status, count):
    await asyncio.to_thread(until, lambda: len(home.runs(f"status = '{status}'")) >= count)
    await asyncio.sleep(0.6)  # A poll goes by, in which more would start if they could.
    return len(home.runs(f"status = '{status}'")) == count


async def test_room_follows_parked_runs_and_an_edit_of_concurrency(home):
    home.settings(concurrency=2)
    home.job(command="until [ -e gate ]; do sleep 0.1; done; echo done")
    async with open_daemon(Watcher(home.root, home.environ)) as daemon:
        daemon.hurry.set()
        parked = daemon.engine.runtime.parked
        queue_runs(home, 8)
        assert await settles_at(home, "running", 2)
        with ExitStack() as waiting:
            waiting.enter_context(parked())
            assert await settles_at(home, "running", 3)
            for _ in range(2):
                waiting.enter_context(parked())
            assert await settles_at(home, "running", 4)
        home.settings(concurrency=5)
        assert await settles_at(home, "running", 5)
        home.write("gate", "")
        assert await settles_at(home, "ok", 8)
