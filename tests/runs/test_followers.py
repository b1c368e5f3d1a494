"""Jobs that say `after` get each item once, and lose no run to a file that is away."""

import json

import pytest

from tests.runs.test_items import tickets, triage
from tests.runs.test_retry import Hand
from tests.support.night import HOUR, virtual
from tiercron.runs.by_hand import Session
from tiercron.runs.runner import ByHand

BROKEN = "after: job\nprompt: [\n"


def session(engine, runs_followers=True):
    return Session(engine, ByHand(0, True, print), runs_followers=runs_followers)


@pytest.mark.parametrize("each", [True, False])
@pytest.mark.parametrize("first_is_late", [True, False])
@virtual
async def test_each_recovered_item_reaches_a_follower_once(night, each, first_is_late):
    triage(night)
    how = {"for_each": "t", "prompt": "x {{ key }}"} if each else {"prompt": "{{ inputs.t }}"}
    night.job("next", after="job", inputs={"t": {"job": "job"}}, **how)
    tickets(night, 1, 2, 3, t2="poison", t3="poison!")
    async with night.engine() as engine:
        hand = Hand(engine)
        await session(engine, not first_is_late).run(hand.job(), None, {}, trial=False)
        if not first_is_late:
            assert (await hand.retry(1)).items_ok == 1
        triage(night, prompt="{{ item.body if item.id == 3 else 'fine' }}")
        assert (await hand.retry(1)).items_ok == 2
        triage(night, prompt="number {{ item.id }}")
        assert (await hand.retry(1)).status == "ok"
    got = [[item["key"] for item in json.loads(r["output"])] for r in night.runs("job = 'next'")]
    assert got == [["1"], ["2"], ["3"]]


@virtual
async def test_a_followers_failed_run_can_be_retried_after_its_later_one(night):
    triage(night)
    night.job("next", after="job", inputs={"t": {"job": "job"}}, prompt="poison")
    tickets(night, 1, 2, t2="poison")
    async with night.engine() as engine:
        hand = Hand(engine)
        await hand.run()
        night.job("next", after="job", inputs={"t": {"job": "job"}}, prompt="fine")
        triage(night, prompt="number {{ item.id }}")
        await Hand(engine).retry(1)
        await session(engine).retry(2, hand.job("next"), fresh=True)
    assert [run["status"] for run in night.runs("job = 'next'")] == ["ok", "ok"]


@pytest.mark.parametrize("fault", ["missing", "broken from the start"])
@virtual
async def test_a_daemon_runs_the_follower_when_its_file_is_back(night, fault):
    night.job(schedule="0 1 * * *")
    night.job("next", after="job") if fault == "missing" else night.write("jobs/next.yaml", BROKEN)
    async with night.daemon():
        if fault == "missing":
            (night.root / "jobs/next.yaml").unlink()
        await night.until(1.1 * HOUR)
        night.job("next", after="job")
        await night.until(1.3 * HOUR)
    assert [(run["job"], run["status"]) for run in night.runs()] == [("job", "ok"), ("next", "ok")]


@pytest.mark.parametrize("fault", ["missing", "broken", "no longer follows"])
@virtual
async def test_by_hand_the_followers_run_fails_and_can_be_retried(night, fault):
    night.job()
    night.job("next", after="job")
    async with night.engine() as engine:
        await Hand(engine).run()
        (night.root / "jobs/next.yaml").unlink()
        if fault != "missing":
            night.write("jobs/next.yaml", "[" if fault == "broken" else "prompt: Hello.")
        await night.until(1)
        await Hand(engine).run()
    if fault == "no longer follows":
        assert len(night.runs()) == 3 and night.messages == []
        return
    (alert,) = night.messages
    assert "broken or missing" in alert.body and "`tiercron retry 4`" in alert.body
    night.job("next", after="job")
    async with night.engine() as engine:
        await session(engine).retry(4, Hand(engine).job("next"), fresh=False)
    assert [run["status"] for run in night.runs()] == ["ok"] * 4
