"""The loop: what the model is sent, when it ends, and what it costs."""

import json

import pytest

from tests.support.agents import results, tool_call
from tests.support.hand import Hand
from tests.support.night import HOUR, virtual
from tiercron.core.messages import Image, Usage
from tiercron.core.outcomes import Outcome
from tiercron.drill.simulator.conversation import turn_of
from tiercron.drill.simulator.errors import error
from tiercron.runs.preview import dry_run
from tiercron.runs.tools.toolset import MOST_SHOWN, ToolOutput

TOOLS = {"plugins": ["desk"]}
LABEL = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def look(what):
    return tool_call("look", what=what)


def looks(count):
    return [*(look(str(number)) for number in range(count)), "Done."]


async def ran(night, script, **fields):
    night.job(**{"tools": TOOLS} | fields)
    night.sim.agent(script)
    async with night.engine() as engine:
        return await Hand(engine).run()


@virtual
async def test_it_calls_tools_until_it_answers(night, desk):
    run = await ran(night, [look("a"), [look("b"), look("c")], "Done."], system="Be brief.")
    assert (run.status, run.output, run.reason) == ("ok", "Done.", None)
    assert results(night.sim) == ["look: a", "look: b", "look: c"]
    system = night.sim.requests[0].conversation.system
    assert system.startswith("Be brief.") and "2027-06-01" in system and "nobody" in system
    keys = [row["key"] for row in night.rows("SELECT key FROM steps ORDER BY number")]
    assert keys[1:5] == ["opening", "turn/1", "turn/1/tool/1-look", "turn/2"]


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (tool_call("shell", command="ls"), "no such tool"),
        ({"name": "send", "arguments": "{oops"}, "not valid JSON"),
        ({"name": "send", "arguments": "[1]"}, "Give an object"),
        (tool_call("send"), "'what' is a required property"),
        (tool_call("read_more", result="opening", offset=0), "no such result"),
    ],
)
@virtual
async def test_a_bad_call_goes_back_to_the_model_and_the_owner_hears(night, desk, call, told):
    run = await ran(night, [call, "All done!"], deliver="ops")
    assert run.status == "ok" and told in results(night.sim)[0] and not desk.calls
    assert "of 1" in run.reason and run.reason in night.messages[0].body


@virtual
async def test_a_look_that_finds_nothing_is_not_reported(night, desk):
    desk.pages["a"] = ToolOutput("Not found.", is_error=True)
    assert (await ran(night, [look("a"), look("b"), "Done."])).reason is None


@virtual
async def test_a_tool_that_hangs_has_an_unknown_outcome(night, desk):
    desk.delay = HOUR
    run = await ran(night, [tool_call("send", what="a"), "Done."], timeout="1m")
    assert "unknown" in results(night.sim)[0] and "1 with an unknown outcome" in run.reason


@virtual
async def test_a_long_result_can_be_read_to_its_end(night, desk):
    desk.pages["a"] = page = " ".join(map(str, range(15_000)))

    def model(seen):
        if not seen.results:
            return look("a")
        if "offset " not in (last := seen.results[-1].text):
            return "Done."
        offset = int(last.rpartition("offset ")[2].split()[0])
        return tool_call("read_more", result=last.split('"')[1], offset=offset)

    await ran(night, model)
    pieces = results(night.sim)
    assert len(pieces) == 4 and max(map(len, pieces)) <= MOST_SHOWN
    assert "".join(piece.partition("\n[Cut")[0] for piece in pieces) == page


@virtual
async def test_max_turns_fails_the_run_and_retry_goes_on(night, desk):
    run = await ran(night, looks(5), max_turns=3)
    assert run.status == "failed" and "`max_turns` (3)" in run.reason
    assert (len(night.sim.requests), len(desk.calls)) == (3, 2)
    night.job(tools=TOOLS, max_turns=6)
    async with night.engine() as engine:
        assert (await Hand(engine).retry(run.id)).status == "ok"
    assert (len(night.sim.requests), len(desk.calls)) == (6, 5)


@pytest.mark.parametrize("turn", [look("a"), [look("a"), look("b")], [look("a")] * 3])
@virtual
async def test_the_same_call_and_result_three_times_fails_the_run(night, desk, turn):
    run = await ran(night, [turn])
    assert run.status == "failed" and "look three times running" in run.reason
    assert len(night.sim.requests) <= 3
    night.sim.agent(["Done."])
    async with night.engine() as engine:
        assert (await Hand(engine).retry(run.id)).status == "ok"


@virtual
async def test_the_same_call_with_changing_results_goes_on(night, desk):
    def model(seen):
        desk.pages["a"] = f"{seen.turn}%"
        return look("a") if seen.turn < 5 else "Done."

    assert (await ran(night, model)).status == "ok"


@virtual
async def test_it_keeps_its_hop_and_key_and_the_next_run_starts_at_the_top(night, desk):
    night.settings(
        fallback_providers=["b/m"],
        providers={"b": {"key_env": ["B1", "A3"]}},
        credential_pool_strategies={"b": "round_robin"},
    )
    night.job(tools=TOOLS)
    desk.delay = 600
    night.sim.agent(looks(4))
    night.sim.fail("server", provider="a", times=3)
    async with night.engine() as engine:
        run = await Hand(engine).run()
        answered = night.sim.requests[3:]
        assert run.degraded and len(answered) == 5
        assert len({(got.provider, got.key) for got in answered}) == 1
        assert (await Hand(engine).run()).model == "a/m"


@pytest.mark.parametrize("down", ["model", "tool"])
@virtual
async def test_an_outage_makes_it_wait_and_nothing_is_done_again(night, desk, down):
    def model(seen):
        if seen.turn == 1 and down == "model":
            night.sim.fail("server", times=8)
        elif seen.turn == 1:
            desk.down_until = night.now() + HOUR
        return tool_call("send", what=str(seen.turn)) if seen.turn < 3 else "Done."

    night.job(tools=TOOLS, schedule="0 1 * * *")
    night.sim.agent(model)
    async with night.daemon():
        await night.until(4 * HOUR)
    (run,) = night.runs()
    assert run["status"] == "ok" and run["waiting_since"]
    assert desk.made("send") == ["0", "1", "2"]
    assert [got.conversation.turn for got in night.sim.requests if got.outcome == "ok"] == [
        0,
        1,
        2,
        3,
    ]


@virtual
async def test_an_unfit_answer_gets_one_repair_at_each_hop(night, desk):
    night.settings(fallback_providers=["b/m"])
    script = [look("a"), "No JSON.", '{"n": 1}', '```json\n{"n": 7}\n```']
    run = await ran(night, script, json_schema=LABEL, expect="output.n > 5")
    assert (run.status, run.output, run.model) == ("ok", '{"n": 7}', "b/m")
    assert [got.provider for got in night.sim.requests] == ["a", "a", "a", "b"]
    assert json.dumps(LABEL) in night.sim.requests[0].conversation.system
    run = await ran(night, ["Short."], expect="output | length > 20")
    assert run.status == "failed" and "`expect`: output | length > 20" in run.reason


@virtual
async def test_a_full_context_is_summed_up_with_what_has_been_done(night, desk):
    night.settings(auxiliary={"compression": {"provider": "b", "model": "m"}})
    desk.pages = {str(number): f"page {number} " * 400 for number in range(9)}
    turns = iter([tool_call("send", what="once"), *looks(9)])
    night.sim.answer("The summary.", provider="b")

    def model(got):
        if len(got.text) > 12_000:
            return error(got, Outcome.CONTEXT_TOO_LONG, None, 0)
        return turn_of(next(turns), False)

    night.sim.answer(model, provider="a")
    night.job(tools=TOOLS)
    async with night.engine() as engine:
        assert (await Hand(engine).run()).output == "Done."
    prompt = night.sim.sent(provider="a")[-1].conversation.prompt
    assert prompt.startswith("Say something.") and prompt.count("The summary.") == 1
    assert 'send {"what": "once"}: ok' in prompt and len(desk.calls) == 10


@virtual
async def test_stored_bytes_grow_with_the_length(night, desk):
    desk.pages = {str(number): f"{number:03} " * 400 for number in range(40)}
    sizes = []
    for count in 10, 40:
        run = await ran(night, looks(count), max_turns=50)
        sizes += night.rows("SELECT sum(size) AS n FROM steps WHERE run_id = ?", run.id)
    assert sizes[1]["n"] < 4 * sizes[0]["n"]


@virtual
async def test_a_delegate_has_its_own_conversation_and_model(night, desk):
    night.settings(tiers={"fast": {"model": "b/small"}})
    task = "Translate this to French: good morning"

    def model(seen):
        if seen.prompt == task:
            assert "delegate" not in seen.tools
            return [look("a"), tool_call("delegate", task="More.")] if not seen.turn else "Bonjour"
        return seen.results[0].text if seen.turn else tool_call("delegate", task=task)

    run = await ran(night, model, tools=TOOLS | {"delegate": True}, model="a/m")
    assert run.output == "Bonjour" and desk.made("look") == ["a"]
    assert [got.model for got in night.sim.requests] == ["m", "small", "small", "m"]
    run = await ran(night, model, tools=TOOLS | {"delegate": True}, model="a/m", max_turns=3)
    assert "`max_turns`" in run.reason


@pytest.mark.parametrize("delegating", [False, True])
@virtual
async def test_a_budget_stops_a_conversation(night, desk, delegating):
    night.settings(models={"a/m": {"price": {"input": 0, "output": 100}}})
    tools = TOOLS | {"delegate": True}
    night.job(tools=tools, budget={"daily_usd": 0.1}, params={"max_tokens": 200}, max_turns=99)

    def model(seen):
        if delegating and "delegate" in seen.tools:
            return tool_call("delegate", task="Look around.")
        return look(str(seen.turn))

    night.sim.agent(model, usage=Usage(10, 150))
    async with night.engine() as engine:
        run = await Hand(engine).run()
    spent = night.rows("SELECT sum(cost_usd) AS usd FROM attempts")[0]["usd"]
    assert run.status == "blocked" and 0.07 < spent <= 0.1 + 1e-9


@virtual
async def test_a_model_that_cannot_see_gets_a_description(night, desk):
    night.settings(
        models={"a/m": {"vision": False}}, auxiliary={"vision": {"provider": "b", "model": "eye"}}
    )
    desk.pages["a"] = ToolOutput("", images=(Image(b"\x89PNG", "image/png"),))
    night.sim.answer("A cat.", provider="b", times=1)
    await ran(night, [look("a"), "Done."])
    assert results(night.sim) == ["A cat."]


@virtual
async def test_trials_run_only_what_is_read_only(night, desk):
    night.job(tools=TOOLS, confirm="send")
    night.sim.agent([[look("a"), tool_call("send", what="b"), tool_call("set")], "Done."])
    async with night.engine() as engine:
        hand = Hand(engine)
        shown = await dry_run(engine.runtime, engine.gateway, hand.job())
        assert len(shown.request["tools"]) == 5 and not (desk.calls or night.sim.requests)
        trial = await hand.run(trial=True)
        replayed = await hand.replay(trial)
    assert trial.status == replayed.status == "ok" and "not made in this trial" in trial.reason
    assert desk.calls == [("look", "a")] * 2 and len(night.sim.requests) == 4


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
@virtual
async def test_a_model_that_says_nothing_after_a_result_is_asked_to_go_on(night, desk, api):
    night.settings(providers={"a": {"api": api}})
    run = await ran(night, [tool_call("send", what="a"), "", "Sent."])
    assert (run.status, run.output, run.reason) == ("ok", "Sent.", None)
    assert desk.made("send") == ["a"] and len(night.sim.requests) == 3


@virtual
async def test_a_model_that_still_says_nothing_fails_the_run(night, desk):
    run = await ran(night, [look("a"), ""])
    assert run.status == "failed" and "the answer is empty" in run.reason
    assert len(night.sim.requests) == 3


@virtual
async def test_null_stands_for_an_optional_argument_that_is_left_out(night, desk):
    await ran(night, [[look(None), tool_call("send", what=None)], "Done."])
    assert desk.calls == [("look", "")] and "not of type 'string'" in results(night.sim)[1]


@pytest.mark.parametrize("path", ["../outside.txt", "../.env", "missing.txt"])
@virtual
async def test_the_owner_hears_of_a_refused_path_though_other_reads_worked(night, path):
    night.write("docs/a.txt", "alpha")
    reads = [tool_call("read_file", path=each) for each in ("a.txt", path)]
    run = await ran(night, [reads, "Done."], tools={"files": "docs"})
    assert run.reason == ("calls of read_file: 1 refused, of 2" if ".." in path else None)


@virtual
async def test_an_agent_that_is_back_on_its_own_model_does_not_call_it_a_fallback(night, desk):
    night.settings(fallback_providers=["b/m"])
    night.job(tools=TOOLS, deliver="ops")
    # A call that is written as text passes the turn on to the next model.
    as_text = json.dumps(look("x"))
    night.sim.agent([as_text, look("b"), as_text, "Done."], provider="a")
    night.sim.agent([look("a"), as_text, look("c"), as_text], provider="b")
    async with night.engine() as engine:
        run = await Hand(engine).run()
    assert (run.output, run.reason.count("a/"), run.degraded) == ("Done.", 1, True)
    assert "A fallback answered some turns" in night.messages[-1].body
