"""The simulator refuses what providers refuse. Each case spoils a request that it accepts."""

import json
import subprocess
import sys

import httpx
import pytest

from tests.providers.calls import NOW, Caller, provider
from tests.providers.test_tools import ASK, after, calls_in
from tests.support.agents import tool_call
from tiercron.config.presets import PRESETS
from tiercron.drill.simulator import ANSWER, Simulator
from tiercron.providers.client import Client

GONE = object()
CALL = "messages.1.tool_calls.0"


@pytest.mark.parametrize(
    ("name", "api", "path", "value", "words"),
    [
        ("a", "chat", "messages.3", GONE, "followed by its result"),
        ("a", "chat", "messages.2", {"role": "user", "content": "Hi"}, "followed by its result"),
        ("a", "chat", "messages.2.tool_call_id", "other", "No tool call found"),
        ("a", "chat", f"{CALL}.id", "x" * 41, "must match"),
        ("a", "chat", f"{CALL}.function.name", "a.b", "Invalid name"),
        ("a", "chat", f"{CALL}.extra_content", {}, "unsupported"),
        ("a", "chat", "cache_control", {}, "Unknown parameter"),
        ("a", "chat", "tools.0.function.parameters.anyOf", [], "Invalid schema"),
        ("a", "chat", "model", "gpt-6-sol", "use /v1/responses"),
        ("mistral", "chat", f"{CALL}.id", "call_12345", "must match"),
        ("groq", "chat", "messages.1.reasoning_content", " ", "unsupported"),
        ("deepseek", "chat", "messages.1.reasoning_content", GONE, "passed back"),
        ("gemini", "chat", f"{CALL}.extra_content", GONE, "missing a thought_signature"),
        ("gemini", "chat", f"{CALL}.extra_content.google.thought_signature", "x", "Corrupted"),
        ("gemini", "chat", "tools.0.function.parameters.$defs", {}, "Unknown name"),
        ("a", "anthropic", "messages.1.content.2.id", "functions.f:0", "must match"),
        ("a", "anthropic", "messages.2.content.1", GONE, "followed by its result"),
        ("a", "anthropic", "messages.1.content.0.thinking", "Edited.", "Invalid `signature`"),
        ("a", "anthropic", "messages.0.content", "Edited.", "different conversation"),
        ("a", "anthropic", "tools.0.description", "Edited.", "different conversation"),
        ("a", "anthropic", "system", "Edited.", "different conversation"),
        ("a", "anthropic", "messages.1.reasoning_content", " ", "Extra inputs"),
        ("a", "anthropic", "prompt_cache_key", "c", "Unknown parameter"),
        ("a", "responses", "input.5", GONE, "followed by its result"),
        ("a", "responses", "input.1.encrypted_content", "x", "could not be verified"),
        ("a", "responses", "input.1.encrypted_content", GONE, "not found"),
    ],
)
async def test_a_spoiled_conversation_is_refused(name, api, path, value, words):
    sim = Simulator()
    sim.agent([[tool_call("add"), tool_call("add")], "Done."], thinks=True)
    preset = name if name in PRESETS else None
    to = provider(sim.url(name), api=api, preset=preset)
    client, request = Client(lambda: NOW, sim.transport()), ASK
    for _ in range(2):
        reply = await client.send(to, "m", None, request, timeout=9, routing={})
        request = after(request, reply)
    assert reply.text == "Done."
    got = sim.requests[-1]
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    holder = got.body
    for step in steps:
        holder = holder[step]
    if value is GONE:
        del holder[last]
    else:
        holder[last] = value
    async with httpx.AsyncClient(transport=sim.transport()) as http:
        refused = await http.post(sim.origin + got.path, json=got.body)
    assert refused.status_code == 400
    assert words in refused.json()["error"]["message"]


async def test_the_process_plays_a_list_of_turns(tmp_path):
    (script := tmp_path / "turns.json").write_text(json.dumps([tool_call("add", a=1), "Done."]))
    command = [sys.executable, "-m", "tiercron.drill.simulator", "--script", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            call = Caller(Client(lambda: NOW), f"{process.stdout.readline().strip()}/a/v1")
            reply = await call(ASK)
            assert [each.arguments for each in calls_in(reply)] == ['{"a": 1}']
            assert (await call(after(ASK, reply))).text == "Done."
            assert (await call()).text == ANSWER
        finally:
            process.terminate()
