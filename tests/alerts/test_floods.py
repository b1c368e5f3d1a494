"""One cause makes one alert, and the fix that it prints ends it."""

import logging
from itertools import count
from random import Random

import pytest

from tests.support.homes import KEYS
from tests.support.night import DAY, HOUR, virtual
from tiercron.drill.simulator import Response
from tiercron.store import keys


def refuse(night, words, **where):
    ids = count(1000)

    def error(_):
        message = f"{words} (req_{next(ids)}, Request ID: {chr(97 + next(ids) % 26) * 8})"
        return Response({"error": {"message": message}}, 400)

    night.sim.answer(error, **where)


@virtual
async def test_six_jobs_that_a_provider_refuses_alike_make_one_alert_and_one_notice(night):
    refuse(night, "This endpoint has moved to a new API version", provider="a")
    refuse(night, "Your schema is not welcome here", provider="b")
    for number in range(6):
        night.job(f"j{number}", schedule=f"{number * 10} 1 * * *", model=f"a/m{number % 2}")
    night.job("other", schedule="0 3 * * *", model="b/m")
    async with night.daemon():
        await night.until(4 * HOUR)
        assert night.titles == ["tiercron: job j0 failed", "tiercron: job other failed"]
        assert len(night.rows("SELECT * FROM incidents")) == 7
        night.sim.answer(provider="a")
        await night.until(DAY + 2.5 * HOUR)
    assert [title for title in night.titles if "recovered" in title] == [
        "tiercron: job j0 recovered (+5 more)"
    ]


@pytest.mark.parametrize("status", [404, 503])
@virtual
async def test_jobs_that_one_source_fails_make_one_alert(night, sim, status):
    urls = [sim.route(path, Response(status=status)) for path in ("/a", "/b")]
    for number, url in enumerate([urls[0]] * 3 + urls[1:]):
        inputs = {f"page{number}": {"url": url}}
        night.job(f"j{number}", schedule=f"{number * 15} 1 * * *", inputs=inputs, deadline="10m")
    async with night.daemon():
        await night.until(4 * HOUR)
    assert night.titles == ["tiercron: job j0 failed", "tiercron: job j3 failed"]
    assert len(night.rows("SELECT * FROM incidents")) == 4


@virtual
async def test_a_job_that_shared_an_alert_gets_its_own_for_a_new_cause(night):
    for name, minute, command in ("f", 5, "cat"), ("g", 20, "grep ready"):
        inputs = {"x": {"file": "x.txt"}}
        night.job(name, schedule=f"{minute} * * * *", command=command, inputs=inputs)
    async with night.daemon():
        await night.until(2.5 * HOUR)
        assert len(night.titles) == 1
        night.write("x.txt", "x")
        await night.until(8 * HOUR)
    told = "f failed", "g failed", "f recovered"
    assert sorted(night.titles) == sorted(f"tiercron: job {what}" for what in told)


@virtual
async def test_a_job_that_still_fails_after_the_named_one_recovered_gets_an_alert(night):
    refuse(night, "This model is retired", provider="a")
    night.job("f", schedule="0 * * * *", model="a/m")
    for name, minute in ("g", 10), ("h", 20):
        night.job(name, schedule=f"{minute} 1,5 * * *", model="a/m")
    async with night.daemon():
        await night.until(2.5 * HOUR)
        night.job("f", schedule="0 * * * *", model="b/m")
        await night.until(8 * HOUR)
    assert night.titles == ["tiercron: job f failed", "tiercron: job g failed"]


@virtual
async def test_a_source_that_comes_and_goes_makes_one_alert_an_hour_at_most(night, sim):
    chance = Random(1)
    url = sim.route("/a", lambda _: Response("news", 404 if chance.random() < 0.4 else 200))
    for number in range(20):
        night.job(f"j{number}", schedule=f"{number}-59/20 * * * *", inputs={"x": {"url": url}})
    async with night.daemon():
        await night.until(4 * HOUR)
    assert len([run for run in night.runs() if run["status"] == "failed"]) > 60
    assert 1 <= len(night.titles) <= 4


@virtual
async def test_topping_up_and_resetting_ends_every_keys_incident(night):
    night.sim.fail("quota")
    night.job(schedule="0 1 * * *")
    async with night.daemon() as daemon:
        await night.until(2 * HOUR)
        assert "`tiercron auth reset a`" in night.messages[0].body
        night.sim.heal()
        await daemon.engine.runtime.store.write(keys.reset, "a", night.now())
        await night.until(3 * DAY)
    assert night.titles == ["tiercron: the a pool is exhausted", "tiercron: the a pool recovered"]
    assert "waiting" not in night.messages[1].body


@virtual
async def test_replacing_a_key_that_is_not_needed_yet_ends_its_incident(night):
    night.sim.fail("auth", key=KEYS["A2"])
    night.sim.fail("rate_limit", key=KEYS["A1"], reset_after=600, times=1)
    night.job(schedule="0 1 * * *")
    async with night.daemon():
        await night.until(2 * HOUR)
        night.write(".env", (night.root / ".env").read_text().replace(KEYS["A2"], "a-new-fake-key"))
        await night.until(3 * HOUR)
    assert night.rows("SELECT subject FROM incidents WHERE closed_at IS NULL") == []


@virtual
async def test_a_waiting_run_is_logged_once_for_each_change(night, caplog):
    caplog.set_level(logging.INFO, "tiercron")
    night.sim.answer(delay=100, model="slow")
    night.sim.fail("server", provider="b")
    night.job("up", schedule="0 1 * * *", model="a/slow")
    night.job(schedule="0 1 * * *", inputs={"x": {"job": "up"}}, model="b/m")
    async with night.daemon():
        await night.until(3 * HOUR)
    waits = [line for line in caplog.messages if line.startswith("run.waiting")]
    assert ["is under way" in line for line in waits] == [True, False]


@virtual
async def test_a_run_that_started_again_says_so(night):
    night.sim.answer(delay=300, times=1)
    night.job(schedule="0 1 * * *")
    for hours in 1.02, 2:
        async with night.daemon():
            await night.until(hours * HOUR)
    (run,) = night.runs()
    assert (run["status"], run["reason"]) == ("ok", "it was interrupted once, and started again")


@virtual
async def test_a_reset_alone_is_not_said_to_work(night):
    night.sim.fail("quota")
    night.job(schedule="0 1 * * *", deadline="10m")
    async with night.daemon() as daemon:
        await night.until(1.5 * HOUR)
        await daemon.engine.runtime.store.write(keys.reset, "a", night.now())
        await night.until(3 * HOUR)
    assert "It has not been refused since it was reset" in night.messages[1].body
