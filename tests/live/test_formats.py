"""The wire formats against a real server."""

import json
import time

import jsonschema
import pytest

from tests.providers.calls import FORMATS, Caller, ask
from tiercron.core.messages import JsonFormat, Message, Request
from tiercron.core.outcomes import Outcome
from tiercron.providers.client import Client

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}, "large": {"type": "boolean"}},
    "required": ["city", "large"],
    "additionalProperties": False,
}


@pytest.fixture(params=FORMATS, ids=lambda each: each[0] + "-streamed" * each[1])
async def call(request, llama):
    api, stream = request.param
    caller = Caller(Client(time.time), llama.base_url)

    def send(asked, key=llama.key):
        return caller(asked, key=key, api=api, stream=stream, local=True, timeout=120)

    send.api = api
    yield send


async def test_a_conversation_gets_real_text_and_usage(call):
    messages = (
        Message("system", ("Answer in one short sentence.",)),
        Message("user", ("What is the capital of Italy?",)),
        Message("assistant", ("The capital of Italy is Rome.",)),
        Message("user", ("What is the capital of France?",)),
    )
    reply = await call(Request(messages, {"temperature": 0, "max_tokens": 100}))
    assert "Paris" in reply.text
    assert 40 < reply.usage.input_tokens < 80
    assert 0 < reply.usage.output_tokens < 100


async def test_json_follows_the_schema(call):
    """llama.cpp enforces a schema in the chat format alone; in the others it must not object."""
    asked = ask(
        "Describe the capital of France.", JsonFormat(SCHEMA), temperature=0, max_tokens=150
    )
    reply = await call(asked)
    if call.api == "chat":
        assert jsonschema.Draft202012Validator(SCHEMA).is_valid(json.loads(reply.text))
    # Only the schema given in words can make the prompt this long.
    assert reply.usage.input_tokens > 90


async def test_the_cap_truncates(call):
    failure = await call(ask("Tell me a long story.", temperature=0, max_tokens=5))
    assert (failure.outcome, failure.usage.output_tokens) == (Outcome.TRUNCATED, 5)
    assert failure.text


async def test_a_wrong_key_and_a_long_prompt(call):
    assert (await call(ask(), key="wrong-key")).outcome is Outcome.AUTH
    assert (await call(ask("word " * 3000))).outcome is Outcome.CONTEXT_TOO_LONG
