"""What `retry` and `backfill` keep of a run, for each way in which it began and ended."""

import asyncio

import pytest

from tests.support.hand import Hand
from tests.support.night import DAY, HOUR, START, virtual
from tiercron.core.errors import UsageError
from tiercron.store import runs, slots, steps


def echo(night, **fields):
    night.write("x", "old")
    night.sim.answer(lambda got: got.text)
    night.job(**{"prompt": "{{ inputs.x }}", "inputs": {"x": {"file": "x"}}} | fields)


@pytest.mark.parametrize("how", ["retry", "backfill"])
@pytest.mark.parametrize("end", ["cancelled", "paused", "superseded", "expired"])
@virtual
async def test_a_run_that_was_ended_from_outside_keeps_what_it_read(night, end, how):
    schedule = "0 1,2 * * *" if end == "superseded" else "0 1 * * *"
    echo(night, schedule=schedule, deadline="90m")
    night.sim.fail("server")
    async with night.daemon() as daemon:
        await night.until(1.5 * HOUR)
        night.write("x", "new")
        store = daemon.engine.runtime.store
        if end == "cancelled":
            await store.write(runs.cancel, 1, night.now())
        elif end == "paused":
            await store.write(slots.set_paused, "job", True, night.now())
        await night.until(4 * HOUR)
    night.sim.heal()
    await night.until(6 * HOUR)
    async with night.engine() as engine:
        hand, slot = Hand(engine), START + HOUR
        run = await hand.retry(1) if how == "retry" else (await hand.backfill(slot, slot))[0]
    assert (run.status, run.output, run.slot) == ("ok", "old", slot)


@virtual
async def test_a_run_that_waited_and_then_had_nothing_to_do_reads_again(night):
    echo(night, schedule="0 1,2 * * *", when="nonempty")
    night.sim.fail("server")
    async with night.daemon():
        await night.until(1.5 * HOUR)
        night.write("x", "")
        await night.until(2.5 * HOUR)
    assert night.runs()[1]["waiting_since"]  # It took over the first one's wait.
    night.sim.heal()
    await night.until(5 * HOUR)
    night.write("x", "Something.")
    async with night.engine() as engine:
        assert (await Hand(engine).retry(2)).status == "ok"


@pytest.mark.parametrize("fresh", [False, True])
@virtual
async def test_what_a_run_was_given_is_never_replaced_by_the_real_input(night, fresh):
    echo(night, when="nonempty")
    async with night.engine() as engine:
        hand = Hand(engine)
        assert (await hand.run(x=" ")).status == (await hand.retry(1, fresh)).status == "skipped"
        night.sim.fail("content_policy", times=1)
        await hand.run(x="given")
        assert (await hand.retry(2, fresh)).output == "given"


@virtual
async def test_a_backfill_does_not_deliver_what_was_given_to_a_run_by_hand(night):
    echo(night, schedule="@daily")
    night.sim.fail("content_policy", times=1)
    async with night.engine() as engine:
        await Hand(engine).run(slot=START - DAY, x="a test")
        assert [run.output for run in await Hand(engine).backfill(START - DAY, START - 1)] == [
            "old"
        ]


@virtual
async def test_the_retry_of_a_replay_reads_no_input(night):
    echo(night)
    async with night.engine() as engine:
        hand = Hand(engine)
        first = await hand.run()
        night.write("x", "new")
        night.sim.fail("content_policy", times=2)
        kept, gone = await hand.replay(first), await hand.replay(first)
        again = await hand.retry(kept.id, fresh=True)
        assert (again.output, again.trial) == ("old", True)
        await engine.runtime.store.write(steps.forget, [gone.id])
        with pytest.raises(UsageError, match="no longer kept"):
            await hand.retry(gone.id)


@virtual
async def test_the_retry_of_a_forced_run_is_not_skipped(night):
    echo(night, when="changed")
    async with night.engine() as engine:
        await Hand(engine).run()
        await asyncio.sleep(1)
        night.sim.fail("content_policy", times=1)
        assert (await Hand(engine, force=True).run()).status == "failed"
        assert (await Hand(engine).retry(2)).status == "ok"


@virtual
async def test_a_backfilled_slot_is_neither_caught_up_nor_retried(night):
    night.job(schedule="0 1,2 * * *", catch_up="all", deliver="ops")
    night.sim.fail("content_policy", times=1)
    async with night.daemon():
        await night.until(1.5 * HOUR)
    await night.until(2.2 * HOUR)
    async with night.engine() as engine:
        assert len(await Hand(engine).backfill(START, night.now())) == 2
        with pytest.raises(UsageError, match="has another run, 2, which is ok"):
            await Hand(engine).retry(1)
    async with night.daemon():
        await night.until(2.5 * HOUR)
    assert night.titles.count("job") == 2


@virtual
async def test_a_second_backfill_of_a_job_is_refused(night):
    night.sim.answer(lambda got: got.text, delay=60)
    night.job(schedule="@daily", prompt="{{ previous }}{{ slot.day }},")
    async with night.engine() as one, night.engine() as other:
        first = asyncio.create_task(Hand(one).backfill(START - 3 * DAY, START - 1))
        await asyncio.sleep(30)
        with pytest.raises(UsageError, match="another backfill"):
            await Hand(other).backfill(START - 3 * DAY, START - 1)
        assert (await first)[-1].output == "29,30,31,"


@pytest.mark.parametrize(
    ("days_ago", "times"),
    [
        (66, ["27 02:30+0100", "28 03:00+0200", "29 02:30+0200"]),
        (220, ["24 02:30+0200", "25 02:30+0200", "26 02:30+0100"]),
    ],
)
@virtual
async def test_a_backfill_has_one_slot_on_a_day_when_the_clocks_change(night, days_ago, times):
    prompt = "{{ slot.strftime('%d %H:%M%z') }}"
    night.sim.answer(lambda got: got.text)
    night.job(schedule="30 2 * * *", timezone="Europe/Berlin", prompt=prompt)
    days = START - days_ago * DAY, START - (days_ago - 3) * DAY
    async with night.engine() as engine:
        assert [run.output for run in await Hand(engine).backfill(*days)] == times
        assert await Hand(engine).backfill(*days) == []


@virtual
async def test_a_partial_backfill_of_a_missed_row_is_no_fresh_output(night):
    night.job(schedule="0 1-3 * * *", catch_up="none")
    night.job("reader", inputs={"x": {"job": "job"}})
    for hours in 0.5, 5:
        await night.until(hours * HOUR)
        async with night.daemon():
            await asyncio.sleep(600)
    assert [(run["status"], run["slots"]) for run in night.runs()] == [("missed", 3)]
    async with night.engine() as engine:
        hand = Hand(engine)
        await hand.backfill(START, START + HOUR)
        assert (await hand.run("reader", START + 1.5 * HOUR)).status == "ok"
        assert "no fresh output" in (await hand.run("reader")).reason
        assert len(await hand.backfill(START, night.now())) == 2
        assert (await hand.run("reader")).status == "ok"


@virtual
async def test_a_backfill_of_old_slots_holds_up_no_reader(night):
    night.job(schedule="@daily")
    night.job("reader", inputs={"x": {"job": "job"}}, model="b/m")
    async with night.engine() as engine:
        await Hand(engine).run()
        night.sim.answer(delay=60, provider="a")
        backfill = asyncio.create_task(Hand(engine).backfill(START - 2 * DAY, START - 1))
        await asyncio.sleep(30)
        assert (await Hand(engine).run("reader")).status == "ok"
        await backfill


@virtual
async def test_a_slot_in_the_future_does_not_let_an_old_one_pass_for_the_newest(night):
    night.sim.answer(lambda got: got.text.partition(" ")[0])
    night.job(prompt="{{ slot.day }} after {{ previous }}", deliver={"file": "out.txt"})
    async with night.engine() as engine:
        for days in -1, 9, -5:
            await Hand(engine).run(slot=START + days * DAY)
        await asyncio.sleep(1)
        assert (night.root / "out.txt").read_text() != "27"
        await Hand(engine).run()
    assert night.sim.requests[-1].text == "1 after 31"


@pytest.mark.parametrize("source", [{"job": "source"}, {"file": "out.txt"}])
@virtual
async def test_a_stored_input_is_sensitive_once_its_job_is(night, source):
    made = {"prompt": "Write.", "deliver": {"file": "out.txt"}}
    night.sim.answer("The board met on Tuesday and agreed to buy the other firm.")
    night.job("source", **made)
    night.job(inputs={"x": source})
    async with night.engine() as engine:
        await Hand(engine).run("source")
        await asyncio.sleep(1)
        read = await Hand(engine).run()
    night.job("source", **made, sensitive=True)
    async with night.engine() as engine:
        assert (await Hand(engine).replay(read)).status == "blocked"
    assert len(night.sim.requests) == 2


@virtual
async def test_a_run_says_only_what_was_done_for_its_own_answer(night):
    night.settings(models={"a/m": {"context": 2000}})
    night.write("x", "".join(f"line {n} of a very long log\n" for n in range(500)))
    job = {"inputs": {"x": {"file": "x"}}, "overflow": "compress"}
    night.job(**job)
    async with night.engine() as engine:
        first = await Hand(engine).run()
        night.job(**job, model="b/large")
        replay = await Hand(engine).replay(first)
    assert (first.reason, replay.reason) == ("input x was compressed", None)
