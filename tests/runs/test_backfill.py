"""A slot is delivered once, stored text keeps its mark, and a backfill owns up to what is left."""

import asyncio
import signal
import subprocess

import pytest

from tests.runs.test_retry import echo
from tests.runs.test_steps import change
from tests.support.hand import Hand
from tests.support.homes import until
from tests.support.night import DAY, HOUR, START, virtual
from tiercron.config.catalog import read_safeguards
from tiercron.core.errors import UsageError
from tiercron.store import manual_runs, runs, steps, webhooks
from tiercron.store.sql import insert
from tiercron.store.tables import Owner

DAYS = "backfill", "job", "--from", "2026-06-01", "--to", "2026-06-02"
LOCAL = "lab/small"


def with_a_local_model(home):
    lab = {"base_url": home.sim.url("lab"), "local": True}
    home.settings(providers={"lab": lab}, sensitivity={"local_only_model": LOCAL})


@pytest.mark.parametrize(("hours", "delay"), [(0.5, 0), (0.99, 60), (1.2, 0)])
@virtual
async def test_the_daemon_leaves_a_slot_that_was_run_by_hand(night, hours, delay):
    night.job(schedule="0 1 * * *", deliver="ops")
    night.sim.answer(delay=delay)
    async with night.daemon():
        await night.until(0.1 * HOUR)
    await night.until(hours * HOUR)
    async with night.engine() as engine:
        by_hand = asyncio.create_task(Hand(engine).run(slot=START + HOUR))
        await asyncio.sleep(1)
        async with night.daemon():
            await night.until(2 * HOUR)
        await by_hand
    assert [(run["trigger"], run["status"]) for run in night.runs()] == [("manual", "ok")]
    assert night.titles == ["job"]


@virtual
async def test_a_slot_that_waits_for_the_daemon_is_not_run_by_hand_too(night):
    night.job(schedule="0 1 * * *")
    night.sim.fail("server")
    async with night.daemon():
        await night.until(1.2 * HOUR)
    async with night.engine() as engine:
        with pytest.raises(UsageError, match="run 1 is doing that slot"):
            await Hand(engine).run(slot=START + HOUR)


@virtual
async def test_a_trial_or_a_failure_does_not_use_up_a_slot(night):
    night.job(schedule="0 1 * * *")
    night.sim.fail("content_policy", times=1)
    async with night.engine() as engine:
        hand = Hand(engine)
        await hand.run(slot=START + HOUR)
        await hand._session.run(hand.job(), START + HOUR, {}, trial=True)
    async with night.daemon():
        await night.until(2 * HOUR)
    assert [run["status"] for run in night.runs()] == ["failed", "ok", "ok"]


@virtual
async def test_retry_is_refused_only_if_the_slot_has_been_done_since(night):
    night.job(schedule="@daily")
    async with night.engine() as engine:
        hand, slot = Hand(engine), START - DAY
        night.sim.fail("content_policy", times=3)
        failed = await hand.run(slot=slot), *await hand.backfill(slot, slot)
        plain = await hand.run()
        await hand.run(slot=slot)
        await hand.run()
        for run in failed:
            with pytest.raises(UsageError, match="has another run, 4, which is ok"):
                await hand.retry(run.id)
        night.sim.fail("content_policy", times=1)
        on_purpose = await hand.run(slot=slot)
        assert [(await hand.retry(run.id)).status for run in (on_purpose, plain)] == ["ok", "ok"]


@pytest.mark.parametrize("how", ["retry", "replay", "backfill", "given", "webhook"])
@virtual
async def test_stored_text_stays_sensitive_when_the_line_is_removed(night, how):
    with_a_local_model(night)
    hook = {"webhook": {"token": "t" * 20}} if how == "webhook" else {}
    echo(night, schedule="@daily", sensitive=True, **hook)
    async with night.engine() as engine:
        hand, slot, store = Hand(engine), START - DAY, engine.runtime.store
        if hook:
            event = webhooks.Event(hand.job(), None, steps.given("input/payload", {"text": "x"}, 9))
            await store.write(webhooks.accept, [event])
            await store.write(runs.cancel, 1, night.now())
        else:
            night.sim.fail("content_policy", times=1)
            await hand.run(slot=slot, **({"x": "given"} if how == "given" else {}))
        echo(night, schedule="@daily", **hook)
        await engine.guard(read_safeguards(night.load()))  # As each command does at its start.
        if how == "replay":
            run = await hand.replay(await store.read(runs.get, 1))
        else:
            run = (await hand.backfill(slot, slot))[0] if how == "backfill" else await hand.retry(1)
    assert (run.status, run.model) == ("ok", LOCAL)
    assert "a new run reads it anew" in run.reason
    assert ("--fresh" in run.reason) is (how in ("retry", "backfill"))


@virtual
async def test_a_fresh_retry_and_a_false_alarm_lose_the_mark(night):
    echo(night, sensitive=True, model="a/m")
    async with night.engine() as engine:
        hand = Hand(engine)
        assert (await hand.run()).status == "blocked"
        echo(night)
        await engine.guard(read_safeguards(night.load()))  # As each command does at its start.
        assert "--fresh" in (await hand.retry(1)).reason
        assert (await hand.retry(1, fresh=True)).model == "a/m"
        night.write("x", "Company Confidential")
        assert (await hand.run()).status == "blocked"
        night.job(prompt="{{ inputs.x }}", inputs={"x": {"file": "x"}}, sensitive=False)
        assert (await hand.retry(2)).model == "a/m"


@pytest.mark.parametrize(("text", "sensitive"), [("Plain.", True), ("Company Confidential", None)])
def test_a_replay_is_not_answered_by_another_model_than_was_named(folder, sim, text, sensitive):
    with_a_local_model(folder)
    folder.write("x", text)
    folder.job(inputs={"x": {"file": "x"}}, sensitive=sensitive)
    folder.cli("run", "job")
    assert "b/big is not local" in folder.cli("replay", 1, "--model", "b/big", code=3).stderr
    assert len(sim.requests) == 1
    assert folder.json("replay", 1, "--model", "lab/other")["model"] == "lab/other"


def test_a_replay_names_the_inputs_that_it_reads(folder):
    folder.write("x", "Text.")
    folder.job(inputs={"old": {"file": "x"}})
    folder.cli("run", "job")
    folder.job(inputs={"old": {"file": "x"}, "new": {"file": "x"}})
    said = folder.cli("replay", 1).stderr
    assert "no stored input new, so it is read now" in said and "input old" not in said


@virtual
async def test_a_backfill_takes_over_from_a_process_that_was_killed(night):
    night.job(schedule="@daily")
    async with night.engine() as engine:
        hand, slot = Hand(engine), START - 2 * DAY
        await engine.runtime.store.write(manual_runs.backfill, hand.job(), "dead", START, slot)
        done = await hand.backfill(slot, START - 1)
    assert [(run.id, run.status) for run in done] == [(1, "ok"), (2, "ok")]


@virtual
async def test_a_retry_takes_over_from_a_dead_process_but_not_from_a_live_one(night):
    night.job(timeout="20m")
    night.sim.answer(delay=600)
    async with night.engine() as one, night.engine() as other:
        hand = Hand(one)
        async with night.engine() as killed:
            owner, lease = killed.runtime.owner, await one.runtime.store.read(owners_table)
        await one.runtime.store.write(insert, "owners", [lease[owner]])
        await one.runtime.store.write(manual_runs.start, hand.job(), owner, START)
        assert (await hand.retry(1)).status == "ok"
        live = asyncio.create_task(Hand(other).run())
        await asyncio.sleep(1)
        with pytest.raises(UsageError, match="run 2 is still running"):
            await hand.retry(2)
        await live


def owners_table(conn):
    return {row.id: row._asdict() for row in conn.rows(Owner, "SELECT * FROM owners")}


@virtual
async def test_a_backfill_names_a_slot_that_is_under_way(night, capsys):
    night.job(schedule="@daily", timeout="20m")
    night.sim.answer(delay=600)
    async with night.engine() as one, night.engine() as other:
        first = asyncio.create_task(Hand(one).run(slot=START - DAY))
        await asyncio.sleep(1)
        assert [run.status for run in await Hand(other).backfill(START - DAY, START - 1)] == [
            "running"
        ]
        await first
    assert "run 1 of job is still running in another process" in capsys.readouterr().out


@virtual
async def test_failing_followers_stop_a_backfill_and_the_next_one_retries_them(night):
    night.job(schedule="@daily")
    night.job("second", after="job")
    night.job("third", after="second", model="b/m")
    night.sim.fail("content_policy", provider="b", times=5)
    async with night.engine() as engine:
        week = START - 7 * DAY, START - 1
        first = await Hand(engine).backfill(*week)
        assert [run.status for run in first] == ["ok", "ok", "failed"] * 5
        assert len(await Hand(engine).backfill(*week)) == 5 + 2 * 3
        assert await Hand(engine).backfill(*week) == []
    assert [run["status"] for run in night.runs()] == ["ok"] * 21


@pytest.mark.parametrize(("name", "keep"), [("job", 0), ("next", 30)])
def test_a_backfill_leaves_an_interrupted_command(folder, name, keep):
    acts = "echo $TIERCRON_SLOT >> acted; test -e ready || sleep 60; echo done"
    folder.job(schedule="@daily", command=acts if name == "job" else "echo x", keep_inputs=keep)
    if name == "next":
        folder.job("next", after="job", command=acts)
    acted = folder.root / "acted"
    with subprocess.Popen(folder.argv(*DAYS), env=folder.environ) as backfill:
        until(lambda: acted.exists() and acted.read_text())
        backfill.send_signal(signal.SIGTERM)
    folder.write("ready", "")
    run = folder.runs(f"job = '{name}'")[0]["id"]
    for _ in range(2):
        assert f"`tiercron retry {run}`" in folder.cli(*DAYS, code=1).stderr
    assert len(acted.read_text().split()) == 2
    folder.cli("retry", run)
    assert folder.json(*DAYS) == []


def test_a_step_of_another_version_fails_its_run_before_any_input_is_read(folder, sim):
    folder.job(inputs={"x": {"command": "echo x | tee -a read"}})
    sim.fail("content_policy", times=1)
    folder.cli("run", "job", code=1)
    folder.job(inputs={"x": {"command": "echo y | tee -a read"}})
    change(folder, "UPDATE steps SET version = 0")
    assert "`tiercron retry 1 --fresh`" in folder.cli("retry", 1, code=1).stderr
    assert (folder.root / "read").read_text() == "x\n"
    folder.cli("retry", 1, "--fresh")
