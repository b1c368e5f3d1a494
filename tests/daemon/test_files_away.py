"""Files that vanish and return, and a database that is taken away."""

import asyncio
import os
import shutil

import pytest

from tests.support.homes import until
from tests.support.night import DAY, HOUR, START, virtual
from tiercron.store import slots


async def away(night, seconds):
    (night.root / "jobs").rename(night.root / "elsewhere")
    await asyncio.sleep(seconds)
    (night.root / "elsewhere").rename(night.root / "jobs")


@virtual
async def test_a_checkout_loses_no_pause_previous_wait_or_incident(night):
    night.poll = 1
    night.sim.fail("server", provider="b")
    night.sim.fail("content_policy", model="strict")
    night.job("paused", schedule="*/5 * * * *", prompt="Never.")
    night.job("memory", schedule="*/5 * * * *", prompt="Before: {{ previous }}")
    night.job("waits", schedule="5 0 * * *", model="b/m")
    night.job("fails", schedule="5 0 * * *", model="a/strict")
    async with night.daemon() as daemon:
        await daemon.engine.runtime.store.write(slots.set_paused, "paused", True, night.now())
        await night.until(500)
        told = list(night.titles)
        await away(night, 3)
        night.sim.heal(provider="b")
        await night.until(800)
    assert [run["status"] for run in night.runs("job = 'paused'")] == ["skipped"]
    assert [run["status"] for run in night.runs("job = 'waits'")] == ["ok"]
    assert "Before: Simulated answer." in [got.text for got in night.sim.requests]
    assert night.titles == told


@virtual
async def test_a_slot_that_came_while_the_file_was_away_is_caught_up(night):
    night.job(schedule="0 1 * * *")
    async with night.daemon():
        await night.until(0.9 * HOUR)
        await away(night, 0.5 * HOUR)
        await night.until(2 * HOUR)
    assert [run["status"] for run in night.runs()] == ["ok"]
    assert night.titles == ["tiercron: every job is gone", "tiercron: jobs/ recovered"]


@virtual
async def test_a_removed_jobs_state_goes_after_retention(night):
    night.settings(retention="1d").job("stays")
    night.job(schedule="0 1 * * *")
    async with night.daemon():
        await night.until(2 * HOUR)
        (night.root / "jobs/job.yaml").unlink()
        await night.until(DAY)
        assert len(night.rows("SELECT * FROM jobs")) == 2
        await night.until(1.5 * DAY)
    assert [row["name"] for row in night.rows("SELECT * FROM jobs")] == ["stays"]
    assert night.runs() == night.titles == []


@pytest.mark.parametrize("loss", ["folder", "file", "lock", "log", "moved over", "copied over"])
def test_a_daemon_that_loses_its_database_says_so_and_exits(folder, sim, loss):
    folder.job(schedule="every 1s", command="echo ran >> ran.txt")
    state, backup = folder.root / "state", folder.root / "backup.db"
    with folder.daemon() as daemon:
        until((folder.root / "ran.txt").exists)
        folder.cli("backup", backup)
        {
            "folder": lambda: shutil.rmtree(state),
            "file": (state / "tiercron.db").unlink,
            "log": (state / "tiercron.db-wal").unlink,
            "lock": (state / "daemon.lock").unlink,
            "moved over": lambda: os.replace(backup, state / "tiercron.db"),
            "copied over": lambda: shutil.copyfile(backup, state / "tiercron.db"),
        }[loss]()
        assert daemon.wait(30) == 1
    assert [message.title for message in sim.messages] == ["tiercron: the daemon has stopped"]
    assert "so no job is being run" in folder.log


@pytest.mark.parametrize(
    ("edit", "hours"),
    [("0 3,23 * * *", [3]), ("* * * * *", [3]), ("0 2 * * *", []), ("0 5 * * *", [])],
)
@virtual
async def test_a_new_schedule_owes_the_slots_that_the_old_one_had_too(night, edit, hours):
    night.job(schedule="0 3 * * *", catch_up="all")
    async with night.daemon():
        await night.until(HOUR)
    night.job(schedule=edit, catch_up="all")
    await night.until(4 * HOUR + 5)
    async with night.daemon():
        await night.until(4 * HOUR + 50)
    assert [(run["slot"] - START) / HOUR for run in night.runs()] == hours
