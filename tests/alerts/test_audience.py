"""Who hears of what, when jobs name their own targets."""

import asyncio

import pytest

from tests.support.night import HOUR, run_now, virtual
from tiercron.alerts.confirmations import asked_targets
from tiercron.config.catalog import load_job
from tiercron.config.problems import ConfigError


def with_teams(home):
    targets = {name: home.sim.target(name) for name in ("red", "blue")}
    home.settings(targets=targets, alerts={"to": ["ops"]})


def heard(night):
    found = {}
    for message in night.messages:
        found.setdefault(message.target, []).append(message.title.removeprefix("tiercron: "))
    return found


def body_for(night, target):
    return next(message.body for message in night.messages if message.target == target)


@virtual
async def test_a_failure_its_reminder_and_its_recovery_go_to_the_jobs_targets(night):
    with_teams(night)
    night.settings(alerts={"remind_after": "2h"})
    for name, to in ("mine", ["red"]), ("mute", []), ("plain", None):
        night.job(name, schedule="@hourly", inputs={"x": {"file": "x.txt"}}, alerts={"to": to})
    async with night.daemon():
        await night.until(3.5 * HOUR)
        night.write("x.txt", "Here.")
        await night.until(5 * HOUR)
    assert heard(night) == {
        to: [f"job {job} failed", f"reminder: job {job} failed", f"job {job} recovered"]
        for to, job in (("red", "mine"), ("ops", "plain"))
    }
    assert len(night.rows("SELECT * FROM incidents")) == 3


@virtual
async def test_a_shared_incident_reaches_each_stopped_jobs_targets_once(night):
    with_teams(night)
    night.sim.fail("auth", provider="a")
    night.job("early", schedule="0 * * * *", deadline="5m")
    night.job("saved", schedule="0 * * * *", fallback=["b/m"], alerts={"to": ["blue"]})
    for name in "late", "later":
        night.job(name, schedule="30 2-9 * * *", deadline="5m", alerts={"to": "red"})
    async with night.daemon():
        await night.until(2.2 * HOUR)
        assert heard(night).keys() == {"ops"}
    async with night.daemon():
        await night.until(5.2 * HOUR)
    assert heard(night) == {to: ["the a pool is exhausted"] for to in ("ops", "red")}
    assert "late" in body_for(night, "red")
    assert not any(job in body_for(night, "red") for job in ("early", "saved"))
    night.settings(model="b/m", providers={"a": None})
    async with night.daemon():
        await night.until(7 * HOUR)
    told = ["the a pool is exhausted", "the a pool recovered"]
    assert heard(night) == {"ops": told, "red": told}


@virtual
async def test_a_muted_job_does_not_hide_the_homes_trouble(night):
    night.sim.fail("auth", provider="a")
    night.job(schedule="@hourly", deadline="5m", alerts={"to": []})
    async with night.daemon():
        await night.until(2.5 * HOUR)
    assert heard(night) == {"ops": ["the a pool is exhausted"]}


@virtual
async def test_each_target_hears_of_its_own_missed_slots(night):
    with_teams(night)
    for name, to in ("mine", ["red"]), ("mute", []), ("plain", None):
        night.job(name, schedule="@hourly", alerts={"to": to})
    async with night.daemon():
        pass
    await night.until(3.5 * HOUR)
    async with night.daemon():
        await asyncio.sleep(300)
    named = {
        m.target: [job for job in ("mine", "mute", "plain") if job in m.body]
        for m in night.messages
    }
    assert named == {"red": ["mine"], "ops": ["plain"]}


@virtual
async def test_jobs_that_fail_from_one_cause_share_an_alert_only_with_the_same_target(night):
    with_teams(night)
    night.sim.fail("bad_request")
    for hour, (name, to) in enumerate([("one", "ops"), ("two", "red"), ("three", "red")], 1):
        night.job(name, schedule=f"0 {hour} * * *", alerts={"to": to})
    async with night.daemon():
        await night.until(4 * HOUR)
    assert heard(night) == {"ops": ["job one failed"], "red": ["job two failed"]}


@virtual
async def test_a_run_by_hand_needs_no_daemon_to_find_its_targets(night):
    with_teams(night)
    night.job(inputs={"x": {"file": "x.txt"}}, alerts={"to": ["red"]})
    async with night.engine() as engine:
        await run_now(engine)
    assert heard(night) == {"red": ["job job failed"]}


@virtual
async def test_a_broken_file_is_told_to_the_home_and_to_its_job(night):
    with_teams(night)
    night.job(alerts={"to": ["red"]})
    async with night.daemon():
        night.job(alerts={"to": ["rde"]})
        await night.until(HOUR)
    assert heard(night) == {to: ["jobs/job.yaml is broken"] for to in ("ops", "red")}
    with pytest.raises(ConfigError, match="unknown target 'rde'; did you mean 'red'"):
        load_job(night.load(), "job")


@pytest.mark.parametrize(("to", "asked"), [(["red"], ["red"]), ([], ["ops"]), (None, ["ops"])])
def test_somebody_is_always_asked(folder, to, asked):
    with_teams(folder)
    folder.job(alerts={"to": to})
    home = folder.load()
    assert list(asked_targets(home.settings, load_job(home, "job"))) == asked
