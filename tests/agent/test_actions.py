"""Nothing that acts is done twice, or without the consent that the job asks for."""

import json

import pytest

from tests.support.agents import results, tool_call
from tests.support.hand import Hand
from tests.support.night import DAY, HOUR, START, virtual
from tiercron.core.errors import UsageError
from tiercron.store import confirmations, items, slots
from tiercron.store.database import Database

TOOLS = {"plugins": ["desk"]}
CARD = "4111 1111 " + "1111 1111"


def send(what):
    return tool_call("send", what=what)


def nightly(night, script, **fields):
    night.job(**{"tools": TOOLS, "schedule": "0 1 * * *"} | fields)
    night.sim.agent(script)


def for_tickets(night, count, script=None, **fields):
    night.write("t.jsonl", "".join(json.dumps({"id": f"T{n}"}) + "\n" for n in range(count)))
    inputs = {"t": {"file": "t.jsonl", "key": "id", "only_new": True}}
    script = script or (lambda seen: "Done." if seen.turn else send(seen.prompt))
    nightly(
        night, script, **{"inputs": inputs, "for_each": "t", "prompt": "{{ item.id }}"} | fields
    )


async def decide(daemon, run_id, approved):
    runtime = daemon.engine.runtime
    return await runtime.store.write(confirmations.decide, run_id, approved, runtime.clock())


async def crash_in_the_first_call(night, desk):
    desk.delay = 300
    async with night.daemon():
        await night.until(HOUR + 100)
    desk.delay = 0


@virtual
async def test_a_crash_in_an_action_fails_the_run_and_retry_tells_the_model(night, desk):
    nightly(night, [send("a"), send("b"), "Done."], rerun=True)
    await crash_in_the_first_call(night, desk)
    async with night.daemon():
        await night.until(3 * HOUR)
    (run,) = night.runs()
    assert run["status"] == "failed" and "turn/1/tool/1-send" in night.messages[0].body
    async with night.engine() as engine:
        (left,) = await Hand(engine).backfill(START, START + 2 * HOUR)
        assert left.status == "failed"
        retried = await Hand(engine).retry(run["id"])
    assert retried.status == "ok" and "unknown outcome" in retried.reason
    assert desk.made("send") == ["a", "b"] and "unknown" in results(night.sim)[0]
    assert len(night.sim.requests) == 3


@pytest.mark.parametrize("name", ["look", "set"])
@virtual
async def test_a_call_that_is_safe_to_repeat_is_made_again(night, desk, name):
    nightly(night, [tool_call(name, what="a"), "Done."])
    await crash_in_the_first_call(night, desk)
    async with night.daemon():
        await night.until(3 * HOUR)
    assert night.runs()[0]["status"] == "ok"
    assert desk.made(name) == ["a", "a"] and len(night.sim.requests) == 2


@virtual
async def test_the_deadline_names_the_action_that_it_cut_short(night, desk):
    nightly(night, [send("a"), "Done."], deadline="2m")
    desk.delay = 300
    async with night.engine() as engine:
        run = await Hand(engine).run()
        assert "turn/1/tool/1-send" in run.reason
        assert (await Hand(engine).retry(run.id)).status == "ok"
    assert desk.made("send") == ["a"]


@pytest.mark.parametrize("first", ["look", "send"])
@virtual
async def test_an_edit_starts_the_conversation_anew_unless_it_has_acted(night, desk, first):
    script = [tool_call(first, what="a"), tool_call("look"), "Done."]
    night.write("x", "one")
    night.write("y", "two")
    nightly(night, script, prompt="Old.", max_turns=2, inputs={"x": {"file": "x"}})
    async with night.engine() as engine:
        run = await Hand(engine).run()
        nightly(night, script, prompt="New.", inputs={"x": {"file": "y"}})
        run = await Hand(engine).retry(run.id)
    prompt = night.sim.requests[-1].conversation.prompt
    if first == "send":
        assert "Old." in prompt and desk.made("send") == ["a"] and "edited" in run.reason
    else:
        assert "New." in prompt and "two" in prompt and len(night.sim.requests) == 5


@virtual
async def test_retry_is_refused_when_the_actions_are_no_longer_known(night, desk):
    nightly(night, [send("a"), send("b")], max_turns=2, keep_inputs=0)
    async with night.engine() as engine:
        run = await Hand(engine).run()
        with pytest.raises(UsageError, match="no longer knows"):
            await Hand(engine).retry(run.id)


@virtual
async def test_a_tool_that_is_taken_away_while_the_run_waits_is_refused(night, desk):
    nightly(night, [send("a"), send("b"), "Done."], confirm="send")
    async with night.engine() as engine:
        hand = Hand(engine)
        run = await hand.decide((await hand.run()).id, True)
        del desk.tools[1]
        nightly(night, [send("a"), send("b"), "Done."])
        assert (await hand.decide(run.id, True)).status == "ok"
    assert desk.made("send") == ["a"] and "no such tool" in results(night.sim)[1]


@pytest.mark.parametrize("approved", [True, False])
@virtual
async def test_confirm_sends_one_message_and_survives_a_restart(night, desk, approved):
    nightly(night, [[tool_call("look"), send("a"), send("b")], "Done."], confirm="send")
    async with night.daemon():
        await night.until(2 * HOUR)
    async with night.daemon() as daemon:
        await night.until(4 * HOUR)
        (run,), (message,) = night.runs(), night.messages
        assert (run["status"], run["owner"], desk.calls) == ("waiting", None, [("look", "")])
        assert "tiercron approve 1" in message.body and 'send {"what": "b"}' in message.body
        assert len(await decide(daemon, 1, approved)) == 2
        await night.until(5 * HOUR)
    (run,) = night.runs()
    assert run["status"] == "ok" and desk.made("send") == (["a", "b"] if approved else [])
    assert approved or "2 denied" in run["reason"]
    assert len(night.sim.requests) == 2 and len(night.messages) == 1
    assert not night.rows("SELECT * FROM confirmations")


@virtual
async def test_the_deadline_denies(night, desk):
    nightly(night, [send("a"), "Done."], confirm="send", deadline="1h")
    async with night.daemon() as daemon:
        await night.until(3 * HOUR)
        with pytest.raises(UsageError, match="has already ended"):
            await decide(daemon, 1, True)
    (run,) = night.runs()
    assert run["status"] == "failed" and "has not agreed" in run["reason"] and not desk.calls
    async with night.engine() as engine:
        assert (await Hand(engine).retry(1)).status == "waiting"
    assert sum("asks to call" in title for title in night.titles) == 2


@virtual
async def test_an_approval_covers_only_the_call_that_was_shown(night, desk):
    nightly(
        night,
        [send("a"), send("a"), "Done."],
        confirm="send",
        when="changed",
        inputs={"x": {"file": "x"}},
    )
    night.write("x", "same")
    async with night.engine() as engine:
        hand = Hand(engine)
        run = await hand.decide((await hand.run()).id, True)
        assert (run.status, desk.made("send")) == ("waiting", ["a"])
        assert (await hand.decide(run.id, True)).status == "ok"
        forced = await Hand(engine, force=True).run()
        assert (await hand.decide(forced.id, False)).status == "waiting"


@virtual
async def test_a_slip_in_confirm_lets_nothing_run(night, desk):
    nightly(night, [send("a"), "Done."], confirm="sned")
    async with night.engine() as engine:
        run = await Hand(engine).run()
    assert run.status == "failed" and "did you mean 'send'" in run.reason and not desk.calls


@virtual
async def test_sensitive_arguments_go_only_to_trusted_targets(night, desk):
    night.settings(
        providers={"a": {"local": True}},
        targets={"mine": {"url": night.sim.target("mine"), "trusted": True}},
    )
    nightly(night, [send(CARD), "Done."], confirm="send")
    async with night.engine() as engine:
        await Hand(engine).run()
    bodies = {message.target: message.body for message in night.messages}
    assert CARD in bodies["mine"] and CARD not in bodies["ops"]
    assert "tiercron approve 1" in bodies["ops"]


@virtual
async def test_approve_tools_judges_each_call_that_is_not_read_only(night, desk):
    night.settings(auxiliary={"approval": {"provider": "b", "model": "m"}})
    script = [[tool_call("look"), send("open"), send("closed")], "Done."]
    nightly(night, script, approve_tools="It changes no closed issue.")
    night.sim.answer(lambda got: json.dumps({"approved": '"open"' in got.text}), provider="b")
    async with night.engine() as engine:
        run = await Hand(engine).run()
    assert desk.calls == [("look", ""), ("send", "open")] and "1 refused, of 2" in run.reason
    assert len(night.sim.sent(provider="b")) == 2


@virtual
async def test_many_items_ask_in_one_message(night, desk):
    for_tickets(night, 100, confirm="send")
    async with night.daemon() as daemon:
        await night.until(2 * HOUR)
        (message,) = night.messages
        assert "100 tool calls" in message.title and "That is not all" in message.body
        await decide(daemon, 1, True)
        await night.until(3 * HOUR)
    assert night.runs()[0]["items_ok"] == len(set(desk.made("send"))) == len(desk.calls) == 100
    assert len(night.sim.requests) == 200 and len(night.messages) == 1


@virtual
async def test_an_items_interrupted_action_fails_it_alone_and_for_good(night, desk):
    def model(seen):
        calls = [tool_call("look")] * (seen.prompt != "T0") + [send(seen.prompt)]
        return calls[seen.turn] if seen.turn < len(calls) else "Done."

    for_tickets(night, 3, model)
    await crash_in_the_first_call(night, desk)
    async with night.daemon():
        await night.until(3 * HOUR)
        for_tickets(night, 4, model, description="An edit brings failed items back.")
        await night.until(DAY + 2 * HOUR)
    first, second = night.runs()
    assert (first["status"], first["items_ok"], second["items_ok"]) == ("partial", 2, 1)
    assert "tool/1-send" in night.messages[0].body
    async with night.engine() as engine:
        assert (await Hand(engine).retry(first["id"])).status == "ok"
    assert sorted(desk.made("send")) == ["T0", "T1", "T2", "T3"]
    assert {row["status"] for row in night.rows("SELECT status FROM items")} == {"done"}


@virtual
async def test_new_items_that_a_failed_run_acted_on_are_not_new_again(night, desk):
    script = [send("a"), tool_call("look"), "Done."]
    for_tickets(night, 2, script, for_each=None, prompt="Do them.", max_turns=2)
    async with night.engine() as engine:
        hand = Hand(engine)
        failed = await hand.run()
        for_tickets(night, 2, script, for_each=None, prompt="Do them.")
        assert (await hand.run()).status == "skipped"
        assert (await hand.retry(failed.id)).status == "ok"
    assert desk.made("send") == ["a"]
    assert {row["status"] for row in night.rows("SELECT status FROM items")} == {"done"}


@virtual
async def test_a_run_without_an_answer_says_that_it_has_acted(night, desk):
    script = [[tool_call("look"), send("a"), send("b"), tool_call("send")], tool_call("set")]
    nightly(night, script, confirm="set", deadline="1h")
    async with night.daemon():
        await night.until(3 * HOUR)
    alert = night.messages[-1].body
    assert "; it has already called send 2 times\n" in alert
    assert "deadline passed" in alert and "tiercron approve" not in alert


@virtual
async def test_a_run_says_why_it_left_out_items_whose_calls_were_approved(night, desk):
    for_tickets(night, 1, confirm="send")
    async with night.engine() as engine:
        hand = Hand(engine)
        first = await hand.run()
        for_tickets(night, 2, confirm="send")
        second = await hand.run()
        await hand.decide(first.id, True)
        second = await hand.decide(second.id, True)
    assert desk.made("send") == ["T0", "T1"] and "1 item is done by another run" in second.reason


@virtual
async def test_each_interrupted_job_is_told_of_and_must_recover_itself(night, desk):
    nightly(night, [send("a"), "Done."])
    night.job("other", tools=TOOLS, schedule="5 1 * * *")
    await crash_in_the_first_call(night, desk)
    desk.delay = 300
    async with night.daemon():
        await night.until(HOUR + 400)
    async with night.daemon() as daemon:
        await night.until(2 * HOUR)
        assert ["- other" in message.body for message in night.messages] == [False, True]
        await Hand(daemon.engine).retry(1)
        await night.until(3 * HOUR)
    assert "recovered" in night.titles[2] and "other" not in night.messages[2].body
    assert len(night.messages) == 3


@virtual
async def test_jobs_that_were_interrupted_together_recover_together(night, desk):
    nightly(night, [send("a"), "Done."])
    night.job("other", tools=TOOLS, schedule="0 1 * * *")
    await crash_in_the_first_call(night, desk)
    for number, run in enumerate(night.runs(), 1):
        async with night.daemon() as daemon:
            await night.until(2 * number * HOUR)
            assert len(night.messages) == 1
            await Hand(daemon.engine).retry(run["id"], name=run["job"])
            await night.until((2 * number + 1) * HOUR)
    assert night.titles[1:] == ["tiercron: interrupted jobs recovered"]
    assert "run 1, during its step `turn/1/tool/1-send`; it has had an ok" in night.messages[1].body


@pytest.mark.parametrize("count", [0, 2])
@virtual
async def test_an_ok_run_with_an_action_in_doubt_is_told_of_once(night, desk, count):
    script = [send("a"), "Done."]
    nightly(night, script, timeout="10s")
    if count:
        for_tickets(night, count, timeout="10s")
    desk.delay = 300
    async with night.daemon():
        await night.until(3 * HOUR)
        assert night.runs()[0]["status"] == "ok"
        assert night.titles == ["tiercron: job job made a call whose outcome is unknown"]
        desk.delay = 0
        night.write("t.jsonl", '{"id": "new"}\n')
        await night.until(DAY + 3 * HOUR)
    assert night.titles[1:] == ["tiercron: the actions of job job recovered"]


@virtual
async def test_approve_with_no_daemon_and_no_route_leaves_the_run_waiting(night, desk):
    nightly(night, [send("a"), "Done."], confirm=["send"])
    async with night.daemon():
        await night.until(2 * HOUR)
    async with night.engine() as engine:
        night.sim.fail("rate_limit", reset_after=3600, times=2)
        assert (await Hand(engine).decide(1, True)).status == "waiting"
    async with night.daemon():
        await night.until(5 * HOUR)
    assert night.runs()[0]["status"] == "ok" and desk.made("send") == ["a"]


@pytest.mark.parametrize("how", ["paused", "not enabled"])
@virtual
async def test_a_half_done_run_that_is_skipped_says_so(night, desk, how):
    script = [send("a"), tool_call("set", what="b"), "Done."]
    nightly(night, script, confirm=["set"])
    async with night.daemon() as daemon:
        await night.until(2 * HOUR)
        if how == "paused":
            await daemon.engine.runtime.store.write(slots.set_paused, "job", True, night.now())
        else:
            nightly(night, script, confirm=["set"], enabled=False)
            await night.until(2 * HOUR + 300)
            await decide(daemon, 1, True)
        await night.until(3 * HOUR)
        assert night.runs()[0]["reason"].startswith(f"the job is {how}; it had already acted")
        nightly(night, script)
    async with night.engine() as engine:
        retried = await Hand(engine).retry(1)
    assert retried.status == "ok", retried.reason
    assert desk.made("send") == ["a"] and desk.made("set") == ["b"]


def test_items_points_to_retry_for_an_item_that_was_acted_on(folder):
    folder.job(inputs={"t": {"file": "t.jsonl", "key": "id", "only_new": True}}, for_each="t")
    with Database.of(folder.load()) as database:
        database.write(items.hold, "job", {"t": ["T0"]}, 7, START)
    said = folder.cli("items", "job").stdout
    assert "`tiercron retry 7`" in said and "--forget-all" not in said


@pytest.mark.parametrize("command", ["approve", "run"])
@virtual
async def test_an_action_in_doubt_is_told_of_when_a_command_made_it(night, desk, command):
    confirm = ["send"] if command == "approve" else []
    nightly(night, [send("a"), "Done."], timeout="10s", confirm=confirm)
    desk.delay = 300
    async with night.daemon():
        await night.until(2 * HOUR if confirm else 60)
    for _ in range(1 if confirm else 2):
        async with night.engine() as engine:
            run = await (Hand(engine).decide(1, True) if confirm else Hand(engine).run())
        assert run.status == "ok"
    async with night.daemon():
        await night.until(3 * HOUR)
    assert night.titles[len(confirm) :] == [
        "tiercron: job job made a call whose outcome is unknown"
    ]


@virtual
async def test_the_notice_after_an_interruption_counts_the_items_set_aside(night, desk):
    script, one_call = [send("all"), "Done."], {"for_each": None, "prompt": "Go."}
    for_tickets(night, 3, script, **one_call)
    await crash_in_the_first_call(night, desk)
    for_tickets(night, 4, script, **one_call)
    async with night.daemon():
        await night.until(DAY + 2 * HOUR)
    assert night.titles[-1] == "tiercron: interrupted jobs recovered"
    assert "But 3 items are set aside: see `tiercron items job`" in night.messages[-1].body
