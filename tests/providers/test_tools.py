"""Tool calls in each wire format."""

import json
from dataclasses import replace

import pytest

from tests.providers.calls import FORMATS, ask, provider
from tests.support.agents import results, tool_call
from tiercron.core.messages import (
    Hop,
    JsonFormat,
    Message,
    Reasoning,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)
from tiercron.core.outcomes import Outcome, Scope
from tiercron.core.tokens import most_tokens
from tiercron.drill.simulator import Response
from tiercron.providers.client import preview
from tiercron.providers.cut_prompts import was_cut

ADD = Tool("add", "Adds.", {"type": "object", "properties": {"a": {"type": "integer"}}})
ASK = replace(ask(), tools=(ADD,))


def calls_in(reply):
    return [part for part in reply.parts if isinstance(part, ToolCall)]


def after(request, reply):
    answers = tuple(ToolResult(call.id, (f"got {call.arguments}",)) for call in calls_in(reply))
    turn = Message("assistant", reply.parts), Message("user", answers or ("Go on.",))
    return replace(request, messages=request.messages + turn)


@pytest.mark.parametrize(("api", "stream"), FORMATS)
async def test_parallel_calls_are_read_in_order_and_answered(sim, call, api, stream):
    both = ["I will add.", tool_call("add", a=1), tool_call("add", a=2)]
    sim.agent([both, tool_call("add"), "Done."], thinks=True)
    first = await call(ASK, api=api, stream=stream)
    assert sim.requests[0].conversation.tools == {
        "add": {"description": "Adds.", "schema": ADD.schema}
    }
    thought, *_, text, one, two = first.parts
    assert isinstance(thought, Reasoning)
    assert (thought.text, text) == ("Simulated thought.", "I will add.")
    assert (one.name, one.arguments, two.arguments) == ("add", '{"a": 1}', '{"a": 2}')
    assert one.origin == thought.origin == Hop("sim", "m")
    second = await call(request := after(ASK, first), api=api, stream=stream)
    assert (second.text, [each.arguments for each in calls_in(second)]) == ("", ["{}"])
    last = await call(after(request, second), api=api, stream=stream)
    assert last.text == last.parts[-1] == "Done."
    assert results(sim) == ['got {"a": 1}', 'got {"a": 2}', "got {}"]


def chat_stream(*deltas):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    events = (f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    return Response("".join(events) + "data: [DONE]\n\n")


def piece(arguments, name=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


ONE, TWO = '{"a": 1}', '{"a": 2}'


@pytest.mark.parametrize(
    "deltas",
    [
        [  # Interleaved
            piece('{"a"', "add", index=0, id="x"),
            piece('{"a"', "add", index=1, id="y"),
            piece(": 1}", index=0),
            piece(": 2}", index=1),
        ],
        [piece(ONE, "add", index=0, id="x"), piece(TWO, "add", index=0, id="y")],
        [piece(ONE, "add", id=""), piece(TWO, "add", id="")],
        [piece({"a": 1}, "add", index=0), piece({"a": 2}, "add", index=1)],
        [  # The name and the id in every piece
            piece('{"a"', "add", index=0, id="x"),
            piece(": 1}", "add", index=0, id="x"),
            piece(TWO, "add", index=1, id="y"),
        ],
    ],
)
async def test_every_way_to_stream_two_calls(sim, call, deltas):
    sim.raw(chat_stream(*deltas))
    calls = calls_in(await call(ASK, stream=True))
    assert [(each.name, each.arguments) for each in calls] == [("add", ONE), ("add", TWO)]


async def test_streamed_reasoning_details_go_back_whole(sim, call):
    text, hidden = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted"}
    details = [text | {"text": "Hm"}, text | {"text": "m."}, text | {"signature": "s"}, hidden]
    thoughts = ({"reasoning": "x", "reasoning_details": [each]} for each in details)
    sim.raw(chat_stream(*thoughts, piece(ONE, "add", index=0, id="x")))
    reply = await call(ASK, stream=True)
    turn = preview(provider(), "m", after(ASK, reply), {})["messages"][1]
    assert turn["reasoning_details"] == [text | {"text": "Hmm.", "signature": "s"}, hidden]
    assert "reasoning" not in turn


async def test_a_signature_follows_a_call_whose_id_repeats(sim, call):
    request = ASK
    for signature in "first", "second":
        sim.raw(chat_stream(piece(ONE, "add", id="call_0", extra_content=signature)))
        request = after(request, await call(request, stream=True))
    turns = preview(provider(), "m", request, {})["messages"][1::2]
    assert [turn["tool_calls"][0]["extra_content"] for turn in turns] == ["first", "second"]


@pytest.mark.parametrize(("api", "stream"), [f for f in FORMATS if f != ("anthropic", False)])
async def test_bad_arguments_and_names_are_kept_and_can_be_answered(sim, call, api, stream):
    sim.agent([{"name": "multi.add now", "arguments": '{"a": oops'}, "Sorry."])
    reply = await call(ASK, api=api, stream=stream)
    assert [(c.name, c.arguments) for c in calls_in(reply)] == [("multi.add now", '{"a": oops')]
    assert (await call(after(ASK, reply), api=api, stream=stream)).text == "Sorry."


@pytest.mark.parametrize(("api", "stream"), FORMATS)
async def test_a_call_that_is_cut_off_is_no_call(sim, call, api, stream):
    sim.agent([["Adding.", tool_call("add", a=10**60)]])
    capped = replace(ASK, params={"max_tokens": 20})
    assert (await call(capped, api=api, stream=stream)).outcome is Outcome.TRUNCATED
    sim.agent([["Adding.", tool_call("add", a=1)]], usage=Usage(50, 20))  # It does not say so.
    assert (await call(capped, api=api, stream=stream)).outcome is Outcome.TRUNCATED


@pytest.mark.parametrize(("api", "stream"), FORMATS)
async def test_a_call_is_no_answer_to_a_request_without_tools(sim, call, api, stream):
    sim.agent(lambda seen: ["Let me see.", tool_call("add")])
    failure = await call(ask(), api=api, stream=stream)
    assert (failure.outcome, failure.scope) == (Outcome.MALFORMED, Scope.PROVIDER)


WRITTEN = '{"name": "add", "arguments": {"a": 1}}'


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>\n{WRITTEN}\n</tool_call>",
        f"{'The sum needs some thought. ' * 20}Here goes:\n<tool_call>{WRITTEN}</tool_call>\nWait.",
        "<function=add><parameter=a>1</parameter></function>",
        WRITTEN,
        f"Adding.\n{WRITTEN}",
        f"```json\n{WRITTEN}\n```",
        f"I will add them:\n```json\n{WRITTEN}\n```",
        "[add(a=1)]",
        "add(a=1)",
    ],
)
async def test_a_call_written_as_text_is_no_answer(sim, call, text):
    sim.answer(text)
    failure = await call(replace(ask("Use add, and answer in JSON."), tools=(ADD,)))
    assert (failure.outcome, failure.scope) == (Outcome.MALFORMED, Scope.REQUEST)
    assert "as text" in failure.detail


@pytest.mark.parametrize(
    "text",
    [
        "I called add(a=1), and it gave 2.",
        '{"name": "add", "total": 2}',
        f"The test sends this:\n```json\n{WRITTEN}\n```\nIt should be refused.",
        f"The log has `<tool_call>{WRITTEN}` in it.",
    ],
)
async def test_an_answer_may_speak_of_a_tool(sim, call, text):
    sim.answer(text)
    assert (await call(ASK)).parts == (text,)


async def test_reasoning_in_the_text_is_not_part_of_the_turn(sim, call):
    sim.agent([["<think>Hm.</think>Adding.", tool_call("add")]])
    reply = await call(ASK)
    assert reply.parts == ("Adding.", *calls_in(reply))


NAMED = {"type": "function", "function": {"name": "add"}}
SINGLY = {"disable_parallel_tool_use": True}


@pytest.mark.parametrize(
    ("api", "given", "first", "later"),
    [
        ("chat", "required", "required", None),
        ("chat", {"type": "tool", "name": "add"}, NAMED, None),
        ("chat", "none", "none", "none"),
        ("responses", NAMED, {"type": "function", "name": "add"}, None),
        ("anthropic", "required", {"type": "any"} | SINGLY, {"type": "auto"} | SINGLY),
        ("anthropic", NAMED, {"type": "tool", "name": "add"} | SINGLY, {"type": "auto"} | SINGLY),
        ("anthropic", "none", {"type": "none"}, {"type": "none"}),
    ],
)
async def test_params_steer_tools_and_cannot_replace_them(sim, call, api, given, first, later):
    sim.agent([tool_call("add"), "Done."])
    params = {"tool_choice": given, "parallel_tool_calls": False, "tools": [], "functions": []}
    request = replace(ASK, params=params)
    assert (await call(after(request, await call(request, api=api)), api=api)).text == "Done."
    assert [got.body.get("tool_choice") for got in sim.requests] == [first, later]
    for got in sim.requests:
        assert (list(got.conversation.tools), "functions" in got.body) == (["add"], False)
        assert got.body.get("parallel_tool_calls") is (None if api == "anthropic" else False)


@pytest.mark.parametrize(
    ("preset", "api", "model", "hint"),
    [
        ("anthropic", "anthropic", "m", "cache_control"),
        (None, "anthropic", "claude-x", "cache_control"),
        (None, "anthropic", "m", None),
        ("anthropic", "chat", "claude-x", None),
        ("openrouter", "chat", "anthropic/claude-x", "cache_control"),
        ("openrouter", "chat", "google/gemini-x", None),
        ("openai", "chat", "m", "prompt_cache_key"),
        ("azure", "responses", "m", "prompt_cache_key"),
        ("groq", "chat", "m", None),
    ],
)
def test_a_cache_is_asked_for_only_where_it_is_taken_and_will_be_read(preset, api, model, hint):
    def hints(request):
        body = preview(provider(preset=preset, api=api), model, request, {})
        return body.keys() & {"cache_control", "prompt_cache_key"}

    talk = replace(ASK, conversation="c")
    assert hints(talk) == {hint} - {None}
    assert not hints(ASK)
    assert not hints(replace(talk, tools=()))
    assert not hints(replace(talk, params={"cache_control": None, "prompt_cache_key": None}))


async def test_a_wish_for_json_does_not_move_as_the_conversation_grows(sim, call):
    sim.agent([tool_call("add"), "{}"])
    request = replace(ASK, json=JsonFormat(), conversation="c")
    await call(after(request, await call(request)))
    first, second = (got.body["messages"] for got in sim.requests)
    assert second[:1] == first
    assert "JSON" in first[0]["content"]


def test_tools_count_as_part_of_the_prompt_and_reasoning_is_no_proof_of_a_cut():
    words = "Adds one number to another. " * 400
    wordy = replace(ASK, tools=(replace(ADD, description=words),))
    assert most_tokens(wordy) > most_tokens(ASK) + 2400 > most_tokens(ask()) + 3000
    assert was_cut(wordy, 1026, 2048)
    assert not was_cut(wordy, 2500, 8192)
    thought = Message("assistant", (Reasoning(Hop("sim", "m"), "chat", "{}", words), "Hi"))
    assert not was_cut(replace(ASK, messages=(*ASK.messages, thought)), 100, 8192)
