"""Tool calls in each wire format."""

from dataclasses import replace

import pytest

from tests.providers.calls import FORMATS, ask
from tests.support.agents import results, tool_call
from tiercron.core.messages import Hop, Message, Reasoning, Tool, ToolCall, ToolResult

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
