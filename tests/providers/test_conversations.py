"""Whole conversations through the gateway, against a simulator as strict as each provider."""

from dataclasses import replace
from itertools import pairwise, permutations

import pytest

from tests.providers.test_tools import ADD, after, calls_in
from tests.support.agents import results, tool_call
from tests.support.night import call as plain_call
from tests.support.night import virtual
from tiercron.config.catalog import load_job
from tiercron.config.problems import ConfigError
from tiercron.core.errors import Failed
from tiercron.core.messages import Hop, Image, Message, Request, Tool, ToolResult
from tiercron.core.outcomes import Outcome
from tiercron.core.tokens import most_tokens
from tiercron.drill.simulator import Response
from tiercron.failover.call import Call, Caller

KINDS = {
    **{name: {} for name in ("openai", "anthropic", "gemini", "deepseek", "mistral", "groq")},
    "chat": {"stream": True},
    "messages": {"api": "anthropic", "stream": False},
    "responses": {"api": "responses"},
}
ODD = Tool(
    "odd",
    "Has a schema that some refuse.",
    {"anyOf": [{"properties": {"list": {"type": "array", "uniqueItems": True}}}], "$schema": "x"},
)
TURNS = [["Two.", tool_call("add", a=1), tool_call("add", a=2)], tool_call("odd"), "Done."]


@pytest.fixture(autouse=True)
def no_price_list(monkeypatch):
    monkeypatch.setattr("tiercron.providers.pricing.LISTED_AS", {})


def home(night, turns=TURNS, **settings):
    providers = {
        name: {"base_url": night.sim.url(name), "key_env": ["A1", "A2"], **fields}
        for name, fields in KINDS.items()
    }
    night.sim.agent(turns, thinks=True)
    return night.settings(providers=providers, **settings).engine()


class Talk:
    def __init__(self, engine, prompt="Add.", system="Be brief.", name="c", **params):
        messages = Message("system", (system,)), Message("user", (prompt,))
        self.request = Request(messages, params, tools=(ADD, ODD), conversation=name)
        self.gateway, self.caller = engine.gateway, Caller("job")

    async def turn(self, *chain, **options):
        hops = tuple(Hop(*f"{hop}/m".split("/")[:2]) for hop in chain)
        answer = await self.gateway.call(self.caller, Call(self.request, hops, **options))
        self.request = after(self.request, answer)
        return answer

    async def turns(self, count, *chain, **options):
        return [await self.turn(*chain, **options) for _ in range(count)]


def outcomes(night):
    return "".join("." if got.outcome is Outcome.OK else "x" for got in night.sim.requests)


def assert_each_begins_with_the_last(requests):
    for earlier, later in pairwise(got.body for got in requests):
        name = "input" if "input" in earlier else "messages"
        assert later | {name: later[name][: len(earlier[name])]} == earlier


@virtual
async def test_a_conversation_moves_between_any_two_providers_after_any_turn(night):
    async with home(night) as engine:
        for one, other in permutations(KINDS, 2):
            for route in (one, other, other), (one, one, other), (one, other, one):
                night.sim.requests.clear()
                talk = Talk(engine)
                first, _, last = [await talk.turn(hop) for hop in route]
                assert ("Two." in first.parts, last.text) == (True, "Done.")
                assert outcomes(night) == "...", route
                assert results(night.sim) == ['got {"a": 1}', 'got {"a": 2}', "got {}"]
                for hop in one, other:
                    assert_each_begins_with_the_last(night.sim.sent(provider=hop))


@virtual
async def test_a_provider_gets_its_own_reasoning_back(night):
    async with home(night) as engine:
        for hop in KINDS:
            await Talk(engine).turns(2, hop)
    sent = {hop: night.sim.sent(provider=hop)[1].body for hop in KINDS}
    blocks = [block["type"] for block in sent["anthropic"]["messages"][1]["content"]]
    assert blocks == ["thinking", "redacted_thinking", "text", "tool_use", "tool_use"]
    assert sent["deepseek"]["messages"][2]["reasoning_content"] == "Simulated thought."
    signed, unsigned = sent["gemini"]["messages"][2]["tool_calls"]
    assert len(signed["extra_content"]["google"]["thought_signature"]) == 64
    assert "extra_content" not in unsigned
    thought, said = sent["responses"]["input"][1:3]
    assert thought["encrypted_content"]
    assert said == {
        "type": "message",
        "role": "assistant",
        "phase": "commentary",
        "content": "Two.",
    }


@virtual
async def test_a_picture_from_a_tool_reaches_every_provider(night):
    async with home(night, [tool_call("add"), "Seen."]) as engine:
        for hop in KINDS:
            talk = Talk(engine)
            (made,) = calls_in(await talk.turn(hop))
            picture = Message("user", (ToolResult(made.id, (Image(b"png", "image/png"),)),))
            talk.request = replace(talk.request, messages=(*talk.request.messages[:-1], picture))
            assert (await talk.turn(hop)).text == "Seen."
            assert b"cG5n" in night.sim.requests[-1].raw
    assert "x" not in outcomes(night)


@virtual
async def test_thinking_after_an_edit_is_dropped_once_and_later_thinking_is_kept(night):
    async with home(night, [tool_call("add")]) as engine:
        talk = Talk(engine)
        await talk.turn("anthropic")
        system, _, *rest = talk.request.messages
        talk.request = replace(talk.request, messages=(system, Message("user", ("Sum.",)), *rest))
        await talk.turns(3, "anthropic")
        talk.request = replace(talk.request, messages=(system, Message("user", ("A summary.",))))
        await talk.turns(2, "anthropic")
    assert outcomes(night) == ".x....."
    assert_each_begins_with_the_last(night.sim.requests[2:5])
    turns = [turn for n in (4, 6) for turn in night.sim.requests[n].body["messages"][1::2]]
    assert [turn["content"][0]["type"] for turn in turns] == ["tool_use", *["thinking"] * 3]


@virtual
async def test_reasoning_that_is_rejected_twice_is_no_longer_sent(night):
    async with home(night, [tool_call("add")]) as engine:
        talk = Talk(engine)
        for key in ["A1", "A2"] * 3:
            await talk.turn("responses", key_label=key)
    assert outcomes(night) == ".x.x...."


@virtual
async def test_manual_thinking_goes_on_from_the_turn_of_another(night):
    async with home(night) as engine:
        talk = Talk(engine, thinking={"type": "enabled", "budget_tokens": 1024})
        await talk.turn("chat")
        assert (await talk.turns(2, "anthropic"))[-1].text == "Done."
    assert outcomes(night) == ".x.."


@pytest.mark.parametrize("name", ["gemini", "deepseek", "mistral"])
@virtual
async def test_what_a_provider_behind_a_gateway_demands_is_learned_once(night, name):
    night.settings(providers={name: {"preset": "nvidia"}})
    async with home(night, [tool_call("add")]) as engine:
        talk = Talk(engine)
        await talk.turn("groq")
        talk.request = replace(
            talk.request, messages=(*talk.request.messages, Message("user", ("Go.",)))
        )
        await talk.turns(3, name)
    assert outcomes(night) == (".xx..." if name == "gemini" else ".x...")


@pytest.mark.parametrize(
    ("hop", "expected"), [("openai/gpt-6-sol", "..."), ("chat/gpt-6-sol", "x...")]
)
@virtual
async def test_a_model_that_refuses_tools_in_chat_is_asked_in_responses(night, hop, expected):
    async with home(night) as engine:
        answers = await Talk(engine, reasoning_effort="high").turns(3, hop)
        assert (answers[-1].text, outcomes(night)) == ("Done.", expected)
        last = night.sim.requests[-1].body
        assert (last["reasoning"], last["input"][1]["type"]) == ({"effort": "high"}, "reasoning")
        await plain_call(engine, hop)
        assert night.sim.requests[-1].api == "chat"


@virtual
async def test_without_responses_such_a_model_works_with_reasoning_off(night):
    night.sim.route("/openai/v1/responses", Response("Not found.", 404))
    async with home(night) as engine:
        assert (await Talk(engine).turns(3, "openai/gpt-6-sol"))[-1].text == "Done."
    assert len(night.sim.visits) == 1
    assert [got.body["reasoning_effort"] for got in night.sim.requests] == ["none"] * 3


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "registry.ollama.ai/library/m:latest does not support tools"),
        (404, "No endpoints found that support tool use. To learn more, see provider routing."),
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'),
        (500, "tools param requires --jinja flag"),
        (400, "`tool calling` is not supported with this model"),
        (400, "Function calling is not enabled for models/m"),
        (400, "Unsupported parameter: 'tools' is not supported with this model."),
        (400, "Unrecognized request argument supplied: tools"),
    ],
)
@virtual
async def test_a_model_without_tools_is_passed_over_and_not_cooled(night, status, message):
    async with home(night) as engine:
        night.sim.raw(Response({"error": {"message": message}}, status), provider="chat", times=1)
        answer = await Talk(engine).turn("chat", "groq")
        assert "does not support tools" in answer.passed[0]
        assert (await plain_call(engine, "chat/m")).key == "A1"
    assert (outcomes(night), night.rows("SELECT * FROM incidents")) == ("x..", [])


@pytest.mark.parametrize(
    "message", ["Bad value for 'tools'.", "tools.0: field 'overdue' is invalid"]
)
@virtual
async def test_an_unknown_refusal_never_costs_the_tools_or_a_key(night, message):
    async with home(night) as engine:
        night.sim.raw(Response({"error": {"message": message}}, 400))
        talk = Talk(engine)
        talk.request = replace(
            talk.request, tools=(Tool("t", "", {"properties": {"overdue": {}}}),)
        )
        with pytest.raises(Failed, match="bad_request"):
            await talk.turn("chat")
    assert len(night.sim.requests) == 1


@pytest.mark.parametrize(("times", "provider"), [(1, "groq"), (2, "chat")])
@virtual
async def test_a_call_that_the_server_cannot_read_is_asked_for_once_more(night, times, provider):
    error = {"code": "tool_use_failed", "message": "Failed to call a function."}
    async with home(night) as engine:
        night.sim.raw(Response({"error": error}, 400), provider="groq", times=times)
        assert (await Talk(engine).turn("groq", "chat")).hop.provider == provider


@pytest.mark.parametrize("strategy", ["fill_first", "round_robin", "least_used", "random"])
@pytest.mark.parametrize("bulk", [False, True])
@virtual
async def test_the_preferred_key_is_used_while_it_works(night, strategy, bulk):
    async with home(
        night, [tool_call("add")], credential_pool_strategies={"chat": strategy}
    ) as engine:
        talk = Talk(engine)
        talk.caller.bulk = bulk
        assert {each.key for each in await talk.turns(5, "chat", preferred_key="A2")} == {"A2"}
        night.sim.fail("quota", key=night.sim.requests[-1].key)
        assert (await talk.turn("chat", preferred_key="A2")).key == "A1"
        assert (await talk.turn("chat", preferred_key="gone")).key == "A1"


@virtual
async def test_a_cache_is_written_read_and_paid_for(night):
    models = {"anthropic/m": {"price": {"input": 10, "output": 0, "cache_read": 1}}}
    rules = "Be brief and right. " * 400
    async with home(night, models=models) as engine:
        first, second = (a.usage for a in await Talk(engine, system=rules).turns(2, "anthropic"))
        other = (await Talk(engine, "Another item.", rules, "d").turn("anthropic")).usage
    assert first.cache_write_tokens == first.input_tokens == second.cache_read_tokens
    assert first.cost_usd == pytest.approx(first.input_tokens * 12.5e-6)
    new = second.input_tokens - first.input_tokens
    assert second.cost_usd == pytest.approx(first.input_tokens * 1e-6 + new * 12.5e-6)
    assert other.cache_read_tokens > 0.9 * other.input_tokens


@virtual
async def test_a_reservation_covers_the_tools_and_the_write_to_the_cache(night):
    models = {"anthropic/m": {"price": {"input": 1000, "output": 0}}}
    async with home(night, models=models, budget={"daily_usd": 1}) as engine:
        talk = Talk(engine)
        with pytest.raises(Failed) as refused:
            await talk.turn("anthropic")
    assert f"may cost ${most_tokens(talk.request) * 1.25e-3:.4g}" in str(refused.value)


def test_a_job_cannot_name_tools_in_its_params_too(folder):
    folder.job(tools={"delegate": True}, params={"tools": [{"type": "web_search"}]})
    with pytest.raises(ConfigError, match="cannot replace the job's `tools`"):
        load_job(folder.load(), "job")
