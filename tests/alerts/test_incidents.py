import asyncio

from tests.support.homes import KEYS
from tests.support.night import DAY, HOUR, MINUTE, call, run_now, virtual
from tiercron.daemon import edits
from tiercron.drill.simulator import Response


@virtual
async def test_an_exhausted_pool_says_all_that_is_needed_in_one_message(night):
    night.settings(fallback_providers=["b/m"])
    night.sim.fail("quota", key=KEYS["A1"])
    night.sim.fail("auth", key=KEYS["A2"], delay=30)
    night.poll = 1
    for name in "digest", "triage":
        night.job(name, schedule="1 0 * * *", prompt="A private plan.")
    async with night.daemon():
        await night.until(5 * MINUTE)
    (message,) = night.messages
    assert message.title == "tiercron: the a pool is exhausted"
    assert message.body.splitlines()[1:] == [
        "A1: out of quota (HTTP 402), back Wed 02 Jun 00:01:00 UTC",
        "A2: refused as invalid (HTTP 401), back Tue 01 Jun 01:01:32 UTC",
        "Fix: top up the account and run `tiercron auth reset a`.",
        "Fix: put a valid key in A2.",
        "Or add a key with `tiercron auth add a`.",
        "Jobs affected:",
        "- digest, triage: answered by b/m",
    ]


@virtual
async def test_one_dead_key_is_reported_and_a_rate_limited_one_is_not(night):
    night.sim.fail("rate_limit", key=KEYS["A1"], reset_after=100, times=1)
    night.sim.fail("quota", key=KEYS["A1"])
    async with night.engine() as engine:
        await call(engine)
        await night.until(HOUR)
        assert night.messages == []
        await call(engine)
    assert night.titles == ["tiercron: key A1 of a is out of quota"]


@virtual
async def test_reminders_go_on_only_while_the_trouble_shows_itself(night):
    night.poll = 900
    night.job(schedule="0 3 1-3 6 *")
    night.sim.fail("bad_request")
    async with night.daemon():
        await night.until(7 * DAY)
    assert night.titles == ["tiercron: job job failed", *["tiercron: reminder: job job failed"] * 2]


@virtual
async def test_a_relapse_in_the_quiet_time_is_the_same_incident(night):
    night.poll = 30
    night.job(schedule="every 5m")
    async with night.daemon():
        for minute in range(1, 60, 10):
            await night.until(minute * MINUTE)
            night.sim.fail("bad_request", times=1)
        await night.until(69 * MINUTE)
        assert night.titles == ["tiercron: job job failed"]
        await night.until(72 * MINUTE)
    assert night.titles[1:] == ["tiercron: job job recovered"]


@virtual
async def test_an_incident_ends_with_its_subject(night):
    night.job("stays")
    night.job(schedule="0 1 * * *")
    night.sim.fail("bad_request")
    async with night.daemon():
        await night.until(2 * HOUR)
        (night.root / "jobs/job.yaml").unlink()
        await asyncio.sleep(8 * MINUTE)
    assert night.titles == ["tiercron: job job failed", "tiercron: job job recovered"]
    assert "no longer in use" in night.messages[1].body


@virtual
async def test_many_failures_share_one_short_message_and_quote_no_prompt(night):
    prompt = "Plans for the merger with the northern rival."
    night.sim.raw(Response({"error": {"message": f"Cannot read: {prompt}"}}, 400))
    for number in range(60):
        night.job(f"j{number}", schedule="0 1 * * *", prompt=prompt)
    async with night.daemon():
        await night.until(2 * HOUR)
    (message,) = night.messages
    assert message.title.endswith("failed (+59 more)")
    assert message.body.endswith("And 40 more: see `tiercron alerts`.")
    assert "merger" not in message.body


@virtual
async def test_a_failure_that_an_old_incident_does_not_explain_gets_its_own_alert(night):
    night.job(schedule="0 1,9 * * *", fallback="b/m", deadline="1h")
    night.sim.fail("quota", provider="a")
    async with night.daemon():
        await night.until(8 * HOUR)
        night.sim.fail("bad_request", provider="b")
        await night.until(11 * HOUR)
    assert night.titles == [
        "tiercron: the a pool is exhausted",
        "tiercron: runs have been waiting for over 15m",
        "tiercron: job job failed",
    ]


@virtual
async def test_a_long_wait_that_nothing_else_explains(night):
    night.job("slow", schedule="0 1 * * *", timeout="1h")
    night.job("reader", schedule="0 1 * * *", inputs={"before": {"job": "slow"}})
    night.sim.answer(delay=40 * MINUTE, times=1)
    async with night.daemon():
        await night.until(3 * HOUR)
    assert [run["status"] for run in night.runs()] == ["ok", "ok"]
    assert night.titles == [
        "tiercron: runs have been waiting for over 15m",
        "tiercron: waiting jobs recovered",
    ]


@virtual
async def test_alerts_go_to_the_chosen_targets(night):
    night.settings(targets={"chat": night.sim.target("chat")}, alerts={"to": ["chat"]})
    night.sim.fail("auth", key=KEYS["A1"])
    async with night.engine() as engine:
        await call(engine)
    assert [message.target for message in night.messages] == ["chat"]


@virtual
async def test_a_frequent_job_cannot_wait_unnoticed(night):
    night.settings(providers={"a": {"key_env": "A1"}})
    refusal = "This request requires more credits, or fewer max_tokens. You can only afford 20."
    night.sim.raw(Response({"error": {"message": refusal}}, 402))
    night.job(schedule="every 10m")
    async with night.daemon():
        await night.until(HOUR)
    assert night.titles == ["tiercron: runs have been waiting for over 15m"]


@virtual
async def test_having_nothing_to_do_is_no_recovery(night):
    night.write("inbox.txt", "work")
    night.job(schedule="0 * * * *", inputs={"inbox": {"file": "inbox.txt"}}, when="nonempty")
    night.sim.fail("bad_request")
    async with night.daemon():
        await night.until(1.5 * HOUR)
        night.write("inbox.txt", "")
        await night.until(3 * HOUR)
    assert night.titles == ["tiercron: job job failed"]


@virtual
async def test_after_a_targets_outage_messages_come_in_order(night):
    night.job(schedule="0 1 * * *", deliver="ops")
    night.sim.fail("server", times=3)
    night.down.add("ops")
    async with night.daemon():
        await night.until(2 * HOUR)
        night.down.clear()
        await night.until(3 * HOUR)
    assert night.titles.index("tiercron: a/m is unavailable") < night.titles.index(
        "tiercron: a/m recovered"
    )


@virtual
async def test_messages_that_a_target_refuses_hold_up_no_other(night):
    for hour, title in enumerate(["unwelcome", "unwelcome", "fine"], 1):
        night.job(f"j{hour}", schedule=f"0 {hour} * * *", deliver="ops", title=title)
    night.down.add("unwelcome")
    async with night.daemon():
        await night.until(3 * HOUR + 1)
        assert night.titles == ["tiercron: delivery to ops fails", "fine"]


@virtual
async def test_a_refused_delivery_is_reported_even_to_its_only_target_and_given_up(night):
    night.poll = 600
    night.job(schedule="0 1 * * *", deliver="ops", title="{{ slot.day }}")
    night.down.add("1")
    async with night.daemon():
        await night.until(1.9 * DAY)
    assert night.titles[0] == "tiercron: delivery to ops fails"
    assert night.titles[-1] == "tiercron: delivery to ops recovered"
    assert len(night.refused) < 40
    assert night.rows("SELECT id FROM outbox WHERE sent_at IS NULL") == []


@virtual
async def test_a_second_stop_is_heard_of(night):
    for hour in 1, 3:
        night.job(f"j{hour}", schedule=f"0 {hour} * * *", deadline="10m")
    for hour in 0, 2, 4:
        await night.until(hour * HOUR)
        async with night.daemon():
            await asyncio.sleep(5 * MINUTE)
    assert night.titles == ["tiercron: slots were missed"] * 2
    assert "j3" in night.messages[1].body


@virtual
async def test_trouble_that_comes_and_goes_is_no_flood(night):
    night.job(schedule="every 15m", fallback="b/m")
    night.job("slow", schedule="every 5m", model="b/slow", timeout="1h")
    night.sim.answer(lambda got: "" if got.time // (15 * MINUTE) % 2 else "Fine.", provider="a")
    night.sim.answer(delay=22 * MINUTE, model="slow")
    async with night.daemon():
        await night.until(8 * HOUR)
    assert sum("a/m" in title for title in night.titles) <= 5
    assert sum("slow" in message.body for message in night.messages) == 1


@virtual
async def test_a_model_that_only_a_side_task_chose_is_still_in_use(night):
    night.poll = 5
    night.settings(
        providers={"openai": {"base_url": night.sim.url("openai"), "key_env": "A3"}},
        models={"a/m": {"vision": False}, "openai/text": {"vision": False}},
    )
    (night.root / "x.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    night.job(schedule="1 0 * * *", inputs={"x": {"image": "x.png"}})
    night.sim.fail("model_missing", provider="openai")
    async with night.daemon():
        await night.until(5 * MINUTE)
    assert night.titles == ["tiercron: openai/gpt-6-luna is unavailable"]


@virtual
async def test_a_job_that_the_daemon_has_not_read_yet_is_not_taken_for_removed(night):
    night.poll = 1
    night.sim.fail("bad_request")
    async with night.daemon() as daemon:
        before = daemon.catalog
        night.job()
        async with night.engine() as engine:
            await run_now(engine)
        await asyncio.sleep(2)
        await edits.end_removed(daemon.engine, before)
        await asyncio.sleep(HOUR / 4)
    assert night.titles == ["tiercron: job job failed"]
