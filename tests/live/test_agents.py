"""A real model calls a real tool."""

import json
import time
from dataclasses import replace

import pytest

from tests.providers.calls import FORMATS, Caller, ask
from tests.providers.test_tools import calls_in
from tiercron.core.messages import Hop, Message, Request, Tool, ToolCall, ToolResult
from tiercron.core.outcomes import Outcome
from tiercron.providers.client import Client

PROMPT = "Use the add tool to add 17 and 25."
STEADY = {"temperature": 0, "max_tokens": 100}
SLOT = "2027-01-01T03:00"  # The system prompt has the date, and so small a model is easily swayed.
NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer"}}
ADD = Tool(
    "add", "Add two numbers.", {"type": "object", "properties": NUMBERS, "required": ["a", "b"]}
)
PLUGIN = f"""
from pathlib import Path

def add(args, **_):
    Path(__file__).with_suffix(".used").write_text(f"{{args['a']}} + {{args['b']}}")
    return str(args["a"] + args["b"])

def register(ctx):
    schema = {{"description": {ADD.description!r}, "parameters": {ADD.schema}}}
    ctx.register_tool(name="add", toolset="sums", schema=schema, handler=add)
"""


def test_a_job_calls_a_plugins_tool_and_answers(folder, llama_with_tools):
    folder.write(".env", f"A1={llama_with_tools.key}\n")
    folder.settings(providers={"a": {"base_url": llama_with_tools.base_url}})
    plugin = folder.write("plugins/sums.py", PLUGIN)
    folder.job(prompt=PROMPT, tools={"plugins": ["add"]}, params=STEADY)
    run = folder.json("run", "job", "--slot", SLOT)
    assert plugin.with_suffix(".used").read_text() == "17 + 25"
    assert "42" in run["output"] and "<" not in run["output"]
    assert [each["outcome"] for each in run["attempts"]] == ["ok", "ok"]


@pytest.mark.parametrize(("api", "stream"), FORMATS)
async def test_a_conversation_goes_on_with_a_call_in_each_format(llama_with_tools, api, stream):
    caller = Caller(Client(time.time), llama_with_tools.base_url)
    how = {"key": llama_with_tools.key, "api": api, "stream": stream, "local": True, "timeout": 120}
    messages = (
        Message("user", ("Use the add tool to add 1 and 2.",)),
        Message("assistant", (ToolCall("earlier", "add", '{"a": 1, "b": 2}', Hop("other", "m")),)),
        Message("user", (ToolResult("earlier", ("3",)),)),
        Message("assistant", ("It is 3.",)),
        Message("user", (PROMPT,)),
    )
    (call,) = calls_in(await caller(Request(messages, STEADY, tools=(ADD,)), **how))
    assert (call.name, json.loads(call.arguments)) == ("add", {"a": 17, "b": 25})


async def test_an_answer_is_refused_if_the_model_never_saw_the_tools(llama):
    """The smaller model's own template leaves them out, and the server does not object."""
    request = replace(ask("What is the capital of France?", **STEADY), tools=(ADD,))
    failure = await Caller(Client(time.time), llama.base_url)(request, key=llama.key)
    assert failure.outcome is Outcome.MALFORMED
    assert "does not support tools" in failure.detail
