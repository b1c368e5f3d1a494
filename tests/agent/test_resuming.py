"""A conversation that is taken up again is the same one, whatever has happened in between."""

import asyncio
import os
import subprocess

import pytest

from tests.agent.test_actions import CARD, TOOLS, decide, for_tickets, nightly, send
from tests.support.agents import results, tool_call
from tests.support.hand import Hand
from tests.support.night import DAY, HOUR, START, run_now, virtual
from tiercron.core.errors import UsageError
from tiercron.core.messages import Image
from tiercron.runs.tools.toolset import ToolOutput
from tiercron.store import confirmations, runs, steps

LOOK = tool_call("look")
THREE = [send("a"), send("b"), send("c"), "Done."]


@virtual
async def test_backfill_goes_on_in_the_run_that_has_acted(night, desk):
    nightly(night, THREE, max_turns=2)
    async with night.daemon():
        await night.until(2 * HOUR)
    async with night.engine() as engine:
        nightly(night, THREE, max_turns=3)
        (filled,) = await Hand(engine).backfill(START, START + 2 * HOUR)
        nightly(night, THREE)
        assert (filled.id, (await Hand(engine).retry(1)).status) == (1, "ok")
    assert desk.made("send") == ["a", "b", "c"]


@virtual
async def test_retry_is_refused_when_another_run_has_acted_for_the_slot(night, desk):
    nightly(night, THREE, max_turns=1)
    async with night.daemon():
        await night.until(2 * HOUR)
    async with night.engine() as engine:
        nightly(night, THREE, max_turns=2)
        await Hand(engine).backfill(START, START + 2 * HOUR)
        with pytest.raises(UsageError, match="`tiercron retry 2` goes on"):
            await Hand(engine).retry(1)
    assert desk.made("send") == ["a"]


@pytest.mark.parametrize("for_each", ["t", None])
@pytest.mark.parametrize("finished", [True, False])
@virtual
async def test_two_runs_that_have_read_an_item_do_not_both_act(night, desk, for_each, finished):
    job = {"for_each": for_each, "prompt": "Do it."}
    script = [send("a"), LOOK, "Done."]
    for_tickets(night, 1, script, confirm="send", max_turns=3 if finished else 2, **job)
    async with night.engine() as engine:
        hand = Hand(engine)
        first, second = await hand.run(), await hand.run()
        await hand.decide(first.id, True)
        second = await hand.decide(second.id, True)
        assert second.status == ("skipped" if finished else "failed")
        if not finished:
            assert "run 1 has acted on" in second.reason
            for_tickets(night, 1, script, **job)
            assert (await hand.retry(first.id)).status == "ok"
    assert desk.made("send") == ["a"]


@virtual
async def test_a_run_by_hand_that_waits_in_place_remembers_that_it_has_acted(night, desk):
    """Its prompt changes while it waits, since a new secret is taken out of its input."""
    night.write("x", "Project Falcon")
    nightly(night, THREE, inputs={"x": {"file": "x"}}, sensitive=False)

    def model(seen):
        if seen.turn == 1 and not desk.down_until:
            desk.down_until = night.now() + 60
            night.write(".env", (night.root / ".env").read_text() + "A3='Project Falcon'\n")
            night.settings(providers={"b": {"key_env": "A3"}})
            engine.runtime.home = night.load()
        return THREE[seen.turn]

    night.sim.agent(model)
    async with night.engine() as engine:
        assert (await run_now(engine, wait=600)).status == "ok"
    assert desk.made("send") == ["a", "b", "c"] and len(night.sim.requests) == 4


@pytest.mark.parametrize("edit", [{"for_each": None}, {"for_each": "u"}])
@virtual
async def test_an_edit_of_for_each_does_not_make_it_act_again(night, desk, edit):
    night.write("u.jsonl", '{"id": "U"}\n{"id": "T0"}\n')
    inputs = {"t": {"file": "t.jsonl"}, "u": {"file": "u.jsonl", "only_new": True}}
    script, job = [send("a"), LOOK, "Done."], {"inputs": inputs, "prompt": "Do it."}
    for_tickets(night, 1, script, max_turns=2, **job)
    async with night.engine() as engine:
        run = await Hand(engine).run()
        for_tickets(night, 1, script, **job | edit)
        assert "`for_each` was edited" in (await Hand(engine).retry(run.id)).reason
        for_tickets(night, 1, script, **job)
        assert (await Hand(engine).retry(run.id)).status == "ok"
    assert desk.made("send") == ["a"]


@virtual
async def test_a_run_that_has_acted_goes_on_when_all_its_tools_are_taken_away(night, desk):
    nightly(night, THREE, max_turns=2)
    async with night.engine() as engine:
        run = await Hand(engine).run()
        desk.tools = []
        night.job()
        run = await Hand(engine).retry(run.id)
    assert "2 refused, of 3" in run.reason and results(night.sim)[0] == "send: a"


@pytest.mark.parametrize("kept", [True, False])
@virtual
async def test_a_job_file_that_returns_brings_back_only_a_run_with_its_steps(night, desk, kept):
    script = [send("a"), tool_call("set"), "Done."]
    nightly(night, script, confirm="set")
    night.job("other", schedule="0 12 * * *")
    async with night.daemon() as daemon:
        await night.until(2 * HOUR)
        (night.root / "jobs/job.yaml").unlink()
        await night.until(3 * HOUR)
        assert night.runs()[0]["status"] == "skipped"
        await daemon.engine.runtime.store.write(steps.keep_last, {"job": int(kept)})
        nightly(night, script)
        await night.until(4 * HOUR)
    assert night.runs()[0]["status"] == ("ok" if kept else "skipped")
    assert desk.made("send") == ["a"]


@virtual
async def test_a_denial_holds_when_confirm_is_taken_out(night, desk):
    nightly(night, [send("a"), "Done."], confirm="send")
    async with night.engine() as engine:
        run = await Hand(engine).run()
        await engine.runtime.store.write(confirmations.decide, run.id, False, night.now())
    nightly(night, [send("a"), "Done."])
    async with night.daemon():
        await night.until(HOUR / 2)
    assert "1 denied" in night.runs()[0]["reason"] and not desk.calls


@virtual
async def test_a_hop_that_is_taken_out_of_the_route_gets_no_more(night, desk):
    nightly(night, [send("a"), "Done."], confirm="send", fallback=["b/m"])
    night.sim.fail("bad_request", provider="a", times=1)
    async with night.engine() as engine:
        run = await Hand(engine).run()
        nightly(night, [send("a"), "Done."], confirm="send", fallback=[])
        assert (await Hand(engine).decide(run.id, True)).status == "ok"
    assert [got.provider for got in night.sim.requests] == ["a", "b", "a"]


@virtual
async def test_a_card_that_json_hides_is_not_shown_to_everyone(night, desk):
    night.settings(providers={"a": {"local": True}})
    spelt = "".join(f"\\u{ord(letter):04x}" for letter in f"Note.\nCONFIDENTIAL\n{CARD}")
    nightly(night, [{"name": "send", "arguments": f'{{"what": "{spelt}"}}'}], confirm="send")
    async with night.engine() as engine:
        await Hand(engine).run()
    assert "its arguments are sensitive" in night.messages[0].body


@virtual
async def test_what_the_owner_is_to_be_told_survives_a_wait(night, desk):
    desk.pages["a"] = f"Card {CARD}"
    script = [tool_call("look", what="a"), send("b"), "Done."]
    nightly(night, script, confirm="send", sensitive="redact")
    async with night.engine() as engine:
        run = await Hand(engine).decide((await Hand(engine).run()).id, True)
    assert run.reason == "sensitive values were replaced in the result of look"


@virtual
async def test_a_picture_that_was_not_described_stays_so(night, desk):
    night.settings(
        models={"a/m": {"vision": False}}, auxiliary={"vision": {"provider": "b", "model": "m"}}
    )
    desk.pages[""] = ToolOutput("", images=(Image(b"\x89PNG and so on", "image/png"),))
    nightly(night, [LOOK, send("b"), "Done."], confirm="send")
    night.sim.fail("bad_request", provider="b", times=1)
    async with night.engine() as engine:
        run = await Hand(engine).decide((await Hand(engine).run()).id, True)
    assert "no model here can see" in results(night.sim)[0] and "no model could see" in run.reason
    assert len(night.sim.sent(provider="b")) == 1


@virtual
async def test_a_summary_lists_a_delegate_that_has_acted(night, desk):
    def model(seen):
        if seen.prompt == "Sub.":
            return "Sent." if seen.turn else send("a")
        if "summed up" in seen.prompt:
            return "Done."
        if seen.turn:
            night.sim.fail("context_too_long", provider="a", times=1)
        return LOOK if seen.turn else tool_call("delegate", task="Sub.")

    night.settings(auxiliary={"compression": {"provider": "b", "model": "m"}})
    night.job(tools=TOOLS | {"delegate": True})
    desk.pages[""] = "A long page. " * 100
    night.sim.agent(model, provider="a")
    async with night.engine() as engine:
        assert (await Hand(engine).run()).status == "ok"
    assert 'delegate {"task": "Sub."}: ok' in night.sim.requests[-1].conversation.prompt


@virtual
async def test_a_stopped_runs_answers_do_not_stand_for_the_next_nights_actions(night, desk):
    def model(seen):
        return "Done." if seen.turn else send("a") if seen.prompt == "T0" else tool_call("set")

    for_tickets(night, 2, model, inputs={"t": {"file": "t.jsonl"}}, confirm="set")
    async with night.daemon() as daemon:
        await night.until(2 * HOUR)
        await daemon.engine.runtime.store.write(runs.cancel, 1, night.now())
        await night.until(DAY + 2 * HOUR)
        await decide(daemon, 2, True)
        await night.until(DAY + 3 * HOUR)
    assert night.runs()[1]["items_ok"] == 2 and desk.made("send") == ["a", "a"]


@virtual
async def test_the_deadline_names_an_items_action(night, desk):
    for_tickets(night, 1, deadline="2m")
    desk.delay = 300
    async with night.engine() as engine:
        assert "during its step `turn/1/tool/1-send`" in (await Hand(engine).run()).reason


@virtual
async def test_a_daemon_that_is_stopped_leaves_a_conversation_between_two_steps(night, desk):
    nightly(night, [*map(send, "abcdef"), "Done."])
    desk.delay = 20
    async with night.daemon() as daemon:
        await night.until(HOUR + 25)
        daemon.hurry.clear()
    assert desk.made("send") == ["a", "b"]
    async with night.daemon():
        await asyncio.sleep(HOUR)
    (run,) = night.runs()
    assert (run["status"], run["reason"], len(night.sim.requests)) == ("ok", None, 7)
    assert desk.made("send") == list("abcdef") and not night.messages


def test_at_a_terminal_a_second_approve_does_not_cover_a_call_unseen(folder, sim):
    def approve(typed):
        keyboard, terminal = os.openpty()
        with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
            keys.write(typed)
            argv = folder.argv("approve", 1)
            return subprocess.run(argv, env=folder.environ, stdin=stdin, capture_output=True).stderr

    folder.write("notes/a.txt", "A.")
    folder.job(tools={"files": "notes"}, confirm="read_file")
    sim.agent([tool_call("read_file", path="a.txt"), tool_call("read_file", path="b.txt"), "Done."])
    folder.cli("run", "job", code=1)
    assert b"Agree?" not in approve(b"")
    assert b'It asks for: read_file {"path": "b.txt"}' in approve(b"n\n")
    assert folder.runs()[0]["status"] == "waiting"
    approve(b"y\n")
    assert folder.runs()[0]["status"] == "ok"


@pytest.mark.parametrize("edit", [{"confirm": "send"}, {"tools": {"delegate": True}}])
@virtual
async def test_an_edit_of_what_a_job_may_call_holds_in_a_running_conversation(night, desk, edit):
    nightly(night, THREE)
    desk.delay = 300
    async with night.daemon():
        await night.until(HOUR + 100)
        if "tools" in edit:
            desk.tools = desk.tools[:1]
        night.job(**{"schedule": "0 1 * * *", "tools": TOOLS} | edit)
        await night.until(2 * HOUR)
    assert desk.made("send") == ["a"]
    assert night.runs()[0]["status"] == ("ok" if "tools" in edit else "waiting")


@pytest.mark.parametrize("mistake", [{}, {"teir": "fast"}])
@virtual
async def test_a_conversation_goes_local_when_its_job_becomes_sensitive(night, desk, mistake):
    night.settings(providers={"b": {"local": True}}, sensitivity={"local_only_model": "b/m"})
    script = [LOOK, tool_call("search"), "Done."]
    nightly(night, script)
    desk.delay = 300
    async with night.daemon():
        await night.until(HOUR + 100)
        nightly(night, script, sensitive=True, **mistake)
        await night.until(2 * HOUR)
    (run,) = night.runs()
    assert run["status"] == "ok" and "sensitive: true" in run["sensitive_reason"]
    assert [got.provider for got in night.sim.requests] == ["a", "b", "b"]
    assert not desk.made("search")
