import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.web.boards import BREAKFAST, DAY, HOUR, store_run
from tiercron.config.catalog import Watcher
from tiercron.store.database import Database
from tiercron.store.sql import upsert
from tiercron.web.night import STATES, read_night

UTC = "UTC"
START = BREAKFAST - 42 * 60 - 23 * HOUR
OPEN = {"finished_at": None}


@pytest.fixture
def night_of(folder, tmp_path):
    def read(runs, now=BREAKFAST, zone=UTC, first=()):
        def store(conn):
            for job, slot, status, values in runs:
                upsert(conn, "jobs", [{"name": job, "paused": False}], key="name")
                store_run(conn, job, slot, status, **values)

        catalog = Watcher(folder.settings(timezone=zone).root, folder.environ).catalog
        with Database(tmp_path / "tiercron.db") as database:
            database.write(store)
            return database.read(read_night, catalog, now, first)

    return read


@pytest.mark.parametrize("seed", range(4))
def test_each_hour_shows_its_gravest_run(night_of, seed):
    rng, runs, hours = random.Random(seed), [], {}
    for slot in sorted(rng.sample(range(int(START - 2 * HOUR), int(BREAKFAST), 300), 150)):
        job, state = (
            rng.choice("abcd"),
            rng.choice([*STATES[:3], "degraded", *["ok", "skipped"] * 5]),
        )
        degraded = state == "degraded"
        runs.append((job, slot, "ok" if degraded else state, {"degraded": degraded}))
        if slot >= START:
            for lane in job, None:
                hours.setdefault(lane, {}).setdefault((slot - START) // HOUR, []).append(state)
    night = night_of(runs)
    drawn = {job: {h: c.state for h, c in lane.items()} for job, lane in night.lanes.items()}
    assert drawn | {None: night.overall} == {
        lane: {hour: min(states, key=STATES.index) for hour, states in its.items()}
        for lane, its in hours.items()
    }


def test_a_gap_or_a_wait_that_began_before_the_window_still_shows(night_of):
    night = night_of(
        [
            ("gap", START - 2 * DAY, "missed", {"slots": 51, "last_slot": START + 2 * HOUR}),
            ("slow", START - DAY, "waiting", OPEN),
            ("old", START - 1, "failed", {}),
        ],
    )
    assert sorted(night.lanes["gap"]) == [0, 1, 2]
    assert night.states == ["missed", "waiting"]


def test_among_many_jobs_the_troubled_come_first(night_of):
    runs = [(f"job{n:03}", START + n, "failed" if n > 92 else "ok", {}) for n in range(100)]
    night = night_of(runs, first=["job099", "job093"])
    assert [*night.lanes][:3] == ["job099", "job093", "job000"]
    assert (len(night.lanes), night.more_lanes) == (12, True)


def test_hours_begin_on_the_owners_clock(night_of):
    zone = ZoneInfo("Asia/Kathmandu")
    night = night_of([], BREAKFAST + 0.5, zone.key)
    assert {datetime.fromtimestamp(hour, zone).strftime("%M:%S") for hour in night.hours} == {
        "00:00"
    }
    assert night.hours[-1] <= BREAKFAST < night.hours[-1] + HOUR
