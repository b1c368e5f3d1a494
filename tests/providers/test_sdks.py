"""The official SDKs are the reference: they accept the simulator, and send what we send."""

import base64
import json
from dataclasses import replace
from hashlib import sha256

import pytest
from pydantic import TypeAdapter

from tests.providers.calls import KEY, ask
from tests.providers.test_tools import ADD, after
from tests.support.agents import tool_call
from tiercron.core.messages import (
    Hop,
    Image,
    JsonFormat,
    Message,
    Reasoning,
    Request,
    ToolCall,
    ToolResult,
)
from tiercron.drill.simulator import ANSWER

PNG = base64.b64encode(b"png").decode()
SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "string"}},
    "required": ["a"],
    "additionalProperties": False,
}
NAMED = {"name": "result", "schema": SCHEMA, "strict": True}
JSON = '{"a": "simulated"}'
CACHE = sha256(b"c").hexdigest()[:32]
REQUEST = Request(
    (
        Message("system", ("Be terse.",)),
        Message("user", ("Hi",)),
        Message("assistant", ("Hello",)),
        Message("user", ("And this?", Image(b"png", "image/png"))),
    ),
    {"max_tokens": 50},
    JsonFormat(SCHEMA),
)
EARLIER = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def turns(text_type, image):
    return [
        *EARLIER,
        {"role": "user", "content": [{"type": text_type, "text": "And this?"}, image]},
    ]


def with_tools(api, opaque):
    """Two calls at once: one gives an image and one fails."""
    hop = Hop("sim", "m")
    calls = ToolCall("c1", "look", '{"at": 1}', hop), ToolCall("c2", "look", "", hop)
    results = (
        ToolResult("c1", ("Seen", Image(b"png", "image/png"))),
        ToolResult("c2", ("No",), True),
    )
    return Request(
        (
            Message("user", ("Hi",)),
            Message("assistant", (Reasoning(hop, api, json.dumps(opaque)), "Wait", *calls)),
            Message("user", results),
        )
    )


def assert_typed(kind, items):
    """The SDK's own type has a place for every field, and misses none."""

    def whole(value):  # Pydantic checks an `Iterable` only as it is read.
        if isinstance(value, dict):
            return {name: whole(each) for name, each in value.items()}
        return value if isinstance(value, str | int | None) else list(map(whole, value))

    adapter = TypeAdapter(kind)
    assert [whole(adapter.validate_python(item)) for item in items] == items


def assert_alike(sim, *headers):
    """The SDK's plain and streamed requests came first, then ours."""
    for theirs, ours in zip(sim.requests[:2], sim.requests[2:4], strict=True):
        assert ours.body == theirs.body
        assert ours.api == theirs.api
        assert [ours.headers[name] for name in headers] == [
            theirs.headers[name] for name in headers
        ]


async def two_turns(sim, call, **provider):
    """Ours, plain and streamed, after the SDK's."""
    for streamed in False, True:
        request = replace(ask("Hi", max_tokens=50), tools=(ADD,), conversation="c")
        reply = await call(request, stream=streamed, **provider)
        assert (await call(after(request, reply), stream=streamed, **provider)).text == "Done."
    bodies = [got.body for got in sim.requests]
    assert bodies[4:] == bodies[:4]


def play_an_agent(sim):
    sim.requests.clear()
    sim.agent([["Both.", tool_call("add", a=1), tool_call("add", a=2)], "Done."], thinks=True)
    return {"name": "add", "description": "Adds."}, [{"role": "user", "content": "Hi"}]


async def chat_with_tools(sdk, sim, call):
    from openai.lib.streaming.chat import ChatCompletionStreamState

    tool, opening = play_an_agent(sim)
    tools = [{"type": "function", "function": tool | {"parameters": ADD.schema}}]
    asked = {"model": "m", "tools": tools, "max_completion_tokens": 50, "prompt_cache_key": CACHE}

    def streamed(**asked):
        state = ChatCompletionStreamState()
        usage = {"include_usage": True}
        for chunk in sdk.chat.completions.create(**asked, stream=True, stream_options=usage):
            state.handle_chunk(chunk)
        return state.get_final_completion()

    for create in sdk.chat.completions.create, streamed:
        said = create(messages=opening, **asked).choices[0].message
        fields = {"id": True, "type": True, "function": {"name", "arguments"}}
        turn = said.model_dump(include={"role", "content", "reasoning_content"})
        turn["tool_calls"] = [each.model_dump(include=fields) for each in said.tool_calls]
        answers = [
            {"role": "tool", "tool_call_id": each.id, "content": f"got {each.function.arguments}"}
            for each in said.tool_calls
        ]
        create(messages=[*opening, turn, *answers], **asked)
    await two_turns(sim, call, preset="openai")


async def responses_with_tools(sdk, sim, call):
    tool, opening = play_an_agent(sim)
    opening[0]["type"] = "message"
    tools = [tool | {"type": "function", "parameters": ADD.schema, "strict": False}]
    asked = {"model": "m", "tools": tools, "max_output_tokens": 50, "prompt_cache_key": CACHE}

    def streamed(**asked):
        with sdk.responses.stream(**asked) as stream:
            return stream.get_final_response()

    for create in sdk.responses.create, streamed:
        thought, said, *calls = create(input=opening, store=False, **asked).output
        turn = [
            thought,
            said.model_dump(include={"type", "role", "phase"}) | {"content": said.content[0].text},
            *(c.model_dump(include={"type", "call_id", "name", "arguments"}) for c in calls),
            *(
                {
                    "type": "function_call_output",
                    "call_id": c.call_id,
                    "output": f"got {c.arguments}",
                }
                for c in calls
            ),
        ]
        create(input=[*opening, *turn], store=False, **asked)
    await two_turns(sim, call, preset="openai", api="responses")


async def messages_with_tools(sdk, sim, call):
    tool, opening = play_an_agent(sim)
    asked = {"model": "m", "tools": [tool | {"input_schema": ADD.schema}], "max_tokens": 50}
    asked["cache_control"] = {"type": "ephemeral"}

    def streamed(**asked):
        with sdk.messages.stream(**asked) as stream:
            return stream.get_final_message()

    for create in sdk.messages.create, streamed:
        blocks = create(messages=opening, **asked).content
        answers = [
            {
                "type": "tool_result",
                "tool_use_id": block.id,
                "is_error": False,
                "content": [{"type": "text", "text": f"got {json.dumps(block.input)}"}],
            }
            for block in blocks[-2:]
        ]
        turn = {"role": "assistant", "content": blocks}, {"role": "user", "content": answers}
        create(messages=[*opening, *turn], **asked)
    await two_turns(sim, call, preset="anthropic", api="anthropic")


# One test for each SDK, since importing one takes seconds in every worker that does.
async def test_openai(sim, call):
    import openai

    sdk = openai.OpenAI(api_key=KEY, base_url=sim.url(), _strict_response_validation=True)
    url = f"data:image/png;base64,{PNG}"
    image = {"type": "image_url", "image_url": {"url": url}}
    asked = {
        "model": "m",
        "messages": [{"role": "system", "content": "Be terse."}, *turns("text", image)],
        "max_completion_tokens": 50,
        "response_format": {"type": "json_schema", "json_schema": NAMED},
    }
    assert sdk.chat.completions.create(**asked).choices[0].message.content == JSON
    with sdk.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
        final = stream.get_final_completion()
    assert (final.choices[0].message.content, final.usage.total_tokens > 0) == (JSON, True)
    for streamed in False, True:
        await call(REQUEST, preset="openai", stream=streamed)
    assert_alike(sim, "authorization")

    sim.requests.clear()
    items = turns("input_text", {"type": "input_image", "image_url": url, "detail": "auto"})
    asked = {
        "model": "m",
        "instructions": "Be terse.",
        "input": [{"type": "message", **item} for item in items],
        "max_output_tokens": 50,
        "store": False,
        "text": {"format": {"type": "json_schema", **NAMED}},
    }
    assert sdk.responses.create(**asked).output_text == JSON
    with sdk.responses.stream(**asked) as stream:
        assert stream.get_final_response().output_text == JSON
    for streamed in False, True:
        await call(REQUEST, preset="openai", api="responses", stream=streamed)
    assert_alike(sim, "authorization")

    await call(with_tools("chat", {}))
    sent = sim.requests[-1].body["messages"]
    assert_typed(openai.types.chat.ChatCompletionMessageParam, sent)
    functions = [{"name": "look", "arguments": text} for text in ('{"at": 1}', "{}")]
    assert sent[1:] == [
        {
            "role": "assistant",
            "content": "Wait",
            "tool_calls": [
                {"id": "c1", "type": "function", "function": functions[0]},
                {"id": "c2", "type": "function", "function": functions[1]},
            ],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "Seen\n\n[An image, shown below.]"},
        {"role": "tool", "tool_call_id": "c2", "content": "The tool failed.\n\nNo"},
        {"role": "user", "content": [{"type": "text", "text": "From tool call c1:"}, image]},
    ]

    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "abc"}
    await call(with_tools("responses", thought), api="responses")
    sent = sim.requests[-1].body["input"]
    assert_typed(openai.types.responses.ResponseInputItemParam, sent)
    seen = [{"type": "input_text", "text": "Seen"}, items[-1]["content"][1]]
    assert sent[1:] == [
        thought,
        {"type": "message", "role": "assistant", "content": "Wait"},
        {"type": "function_call", "call_id": "c1", **functions[0]},
        {"type": "function_call", "call_id": "c2", **functions[1]},
        {"type": "function_call_output", "call_id": "c1", "output": seen},
        {"type": "function_call_output", "call_id": "c2", "output": "The tool failed.\n\nNo"},
    ]

    await chat_with_tools(sdk, sim, call)
    await responses_with_tools(sdk, sim, call)

    sim.fail("rate_limit")
    with pytest.raises(openai.RateLimitError) as raised:
        sdk.with_options(max_retries=0).responses.create(**asked)
    assert raised.value.code == "rate_limit_exceeded"


async def test_anthropic(sim, call):
    import anthropic

    base_url = sim.url().removesuffix("/v1")
    sdk = anthropic.Anthropic(api_key=KEY, base_url=base_url, _strict_response_validation=True)
    source = {"type": "base64", "media_type": "image/png", "data": PNG}
    asked = {
        "model": "m",
        "system": "Be terse.",
        "messages": turns("text", {"type": "image", "source": source}),
        "max_tokens": 50,
        "output_config": {
            "format": {"type": "json_schema", "schema": anthropic.transform_schema(SCHEMA)}
        },
    }
    plain = sdk.messages.create(**asked)
    with sdk.messages.stream(**asked) as stream:
        final = stream.get_final_message()
    assert plain.content[0].text == final.content[0].text == JSON
    assert plain.usage.output_tokens == final.usage.output_tokens > 1
    for streamed in False, True:
        await call(REQUEST, preset="anthropic", api="anthropic", stream=streamed)
    assert_alike(sim, "authorization", "anthropic-version")

    thought = {"type": "thinking", "thinking": "Hm", "signature": "abc"}
    await call(with_tools("anthropic", thought), api="anthropic")
    sent = sim.requests[-1].body["messages"]
    assert_typed(anthropic.types.MessageParam, sent)
    assert sent[1]["content"] == [
        thought,
        {"type": "text", "text": "Wait"},
        {"type": "tool_use", "id": "c1", "name": "look", "input": {"at": 1}},
        {"type": "tool_use", "id": "c2", "name": "look", "input": {}},
    ]
    seen = [{"type": "text", "text": "Seen"}, {"type": "image", "source": source}]
    failed = [{"type": "text", "text": "No"}]
    assert sent[2]["content"] == [
        {"type": "tool_result", "tool_use_id": "c1", "is_error": False, "content": seen},
        {"type": "tool_result", "tool_use_id": "c2", "is_error": True, "content": failed},
    ]

    assert sdk.messages.create(model="m", max_tokens=50, messages=EARLIER).content[0].text == ANSWER
    await messages_with_tools(sdk, sim, call)

    sim.fail("auth")
    with pytest.raises(anthropic.AuthenticationError):
        sdk.messages.create(**asked)
