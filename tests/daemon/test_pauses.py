"""Pauses of one job and of the home, that end by hand or by themselves."""

import pytest

from tests.support.night import HOUR, START, virtual
from tiercron.store import slots
from tiercron.store.database import Database


def hours(night, job="job"):
    """Each row as its first hour, its number of slots and its status."""
    return [
        ((r["slot"] - START) / HOUR, r["slots"], r["status"]) for r in night.runs(f"job = '{job}'")
    ]


def set_paused(night, job, paused, until=None):
    with Database.of(night.load()) as database:
        database.write(slots.set_paused, job, paused, night.now(), until and START + until * HOUR)


@pytest.mark.parametrize("whom", ["job", None])
@virtual
async def test_a_pause_ends_by_itself_and_a_slot_at_its_end_runs(night, whom):
    night.job(schedule="@hourly")
    async with night.daemon():
        set_paused(night, whom, True, until=3)
        await night.until(4.5 * HOUR)
    assert hours(night) == [(1, 2, "skipped"), (3, 1, "ok"), (4, 1, "ok")]
    assert night.messages == []


@pytest.mark.parametrize("whom", ["job", None])
@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize(
    ("catch_up", "after"),
    [("all", [(3, 1, "ok"), (4, 1, "ok")]), ("latest", [(3, 1, "missed"), (4, 1, "ok")])],
)
@virtual
async def test_only_slots_after_a_pause_are_caught_up(night, whom, by_hand, catch_up, after):
    night.job(schedule="@hourly", catch_up=catch_up)
    async with night.daemon():
        set_paused(night, whom, True, until=None if by_hand else 2.5)
    await night.until(2.5 * HOUR)
    if by_hand:
        set_paused(night, whom, False)
    await night.until(4.2 * HOUR)
    async with night.daemon():
        await night.until(4.5 * HOUR)
    assert hours(night) == [(1, 2, "skipped"), *after]


@virtual
async def test_a_pause_of_all_covers_new_jobs_and_resume_takes_one_out(night):
    for name in "old", "freed", "own":
        night.job(name, schedule="@hourly")
    night.job("follower", after="freed")
    async with night.daemon():
        set_paused(night, "own", True)
        set_paused(night, None, True, until=3.5)
        night.job("new", schedule="@hourly")
        await night.until(1.5 * HOUR)
        set_paused(night, "freed", False)
        await night.until(2.5 * HOUR)
        set_paused(night, None, True, until=3.5)
        await night.until(4.5 * HOUR)
        set_paused(night, None, False)
        await night.until(5.5 * HOUR)
    later = [(4, 1, "ok"), (5, 1, "ok")]
    assert hours(night, "old") == hours(night, "new") == [(1, 3, "skipped"), *later]
    assert hours(night, "freed") == [(1, 1, "skipped"), (2, 1, "ok"), (3, 1, "skipped"), *later]
    assert hours(night, "follower") == [(2, 1, "skipped"), *later]
    assert hours(night, "own") == [(1, 4, "skipped"), (5, 1, "ok")]


@virtual
async def test_a_clock_that_is_put_back_revives_no_pause(night):
    night.job(schedule="@hourly")
    async with night.daemon():
        set_paused(night, "job", True)
        await night.until(9.5 * HOUR)
        set_paused(night, "job", False)
        night.offset -= 20 * HOUR
        await night.until(-8.5 * HOUR)
    assert (-9, 1, "ok") in hours(night)
