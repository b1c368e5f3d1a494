"""The official SDKs run batches against the simulator, and our calls are the same as theirs."""

import json
import re
from dataclasses import replace

import pytest

from tests.providers.calls import KEY, provider
from tests.providers.test_sdks import JSON, REQUEST, assert_typed
from tiercron.core.messages import Message
from tiercron.drill.simulator import BatchScript
from tiercron.providers import batches, bodies


async def assert_batch_calls_alike(sim, client, to, *headers):
    """The SDK has run one batch of `REQUEST` to its end. Ours must make the same calls."""
    theirs, calls = dict(reversed(sim.batches.calls)), batches.Batches(client, to, KEY)
    sim.batches.calls.clear()
    sim.batches.next(BatchScript(takes=0))
    lines = [batches.line(to, "m", name, REQUEST) for name in "ab"]
    batch = await calls.create(lines, await calls.upload(lines, "t"), "t")
    await calls.find("t", 0, 2)
    batch = await calls.cancel(batch.id)

    async def request_for(_):
        return REQUEST

    assert [reply.text async for _, reply in calls.results(batch, "m", request_for)] == [JSON] * 2
    assert await calls.delete(batch) is None
    assert sim.batches.made[-1].lines == sim.batches.made[0].lines

    def shape(got):
        ids = r"(file-|(msg)?batch_)\w+"
        kind = got.headers["content-type"].partition(";")[0] if got.raw else None
        sent = json.loads(re.sub(ids, "ID", json.dumps(got.body)))
        named = [got.headers[name] for name in headers]
        return got.method, re.sub(ids, "ID", got.path), got.query, kind, sent, named

    ours = dict(reversed(sim.batches.calls))
    assert {c: shape(got) for c, got in ours.items()} == {c: shape(g) for c, g in theirs.items()}


def with_breakpoints(preset, api, model):
    """The bodies of two items: one shares its system prompt, and one a part of its prompt too."""
    long = replace(REQUEST, messages=(Message("system", ("Rule. " * 900,)), REQUEST.messages[-1]))
    to = provider(preset=preset, api=api)
    return [bodies.build(to, model, replace(long, shared=shared), {}) for shared in (0, 3)]


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_openai_batches(sim, client, api):
    import openai

    sdk = openai.OpenAI(api_key=KEY, base_url=sim.url(), _strict_response_validation=True)
    to = provider(sim.url(), preset="openai", api=api)
    url = "/v1/chat/completions" if api == "chat" else "/v1/responses"
    row = {"method": "POST", "url": url, "body": bodies.build(to, "m", REQUEST, {})}
    content = "".join(json.dumps({"custom_id": name, **row}) + "\n" for name in "ab").encode()
    file = sdk.files.create(file=("in.jsonl", content), purpose="batch")
    assert sdk.files.content(file.id).content == content
    asked = {"endpoint": url, "completion_window": "24h", "metadata": {"tiercron": "t"}}
    sim.batches.next(BatchScript(takes=0), BatchScript(takes=0, stalls_after=0.5))
    whole, half = (sdk.batches.create(input_file_id=file.id, **asked) for _ in range(2))
    assert [each.id for each in sdk.batches.list(limit=100)] == [half.id, whole.id]
    assert [each.id for each in sdk.batches.list(limit=1)] == [half.id, whole.id]
    assert sdk.batches.cancel(half.id).status == "cancelling"
    whole, half = sdk.batches.retrieve(whole.id), sdk.batches.retrieve(half.id)
    assert (whole.status, half.status, half.request_counts.completed) == (
        "completed",
        "cancelled",
        1,
    )
    kind = openai.types.chat.ChatCompletion if api == "chat" else openai.types.responses.Response
    rows = map(json.loads, sdk.files.content(whole.output_file_id).text.splitlines())
    # Python 3.13.0 crashes if pydantic builds a model inside a comprehension.
    answers = list(map(kind.model_validate, (row["response"]["body"] for row in rows)))
    assert [answer.model for answer in answers] == ["m", "m"]
    assert sdk.files.content(half.error_file_id).json()["error"]["code"] == "batch_cancelled"
    with pytest.raises(openai.ConflictError):
        sdk.batches.cancel(whole.id)
    assert all(sdk.files.delete(each.id).deleted for each in sdk.files.list())
    with pytest.raises(openai.NotFoundError):
        sdk.files.content(file.id)
    sim.batches.calls[:] = [each for each in sim.batches.calls if each[0] != "files"]
    await assert_batch_calls_alike(sim, client, to, "authorization")

    for body in with_breakpoints("openai", api, "gpt-6-luna"):
        assert json.dumps(body).count("prompt_cache_breakpoint") == 1
        assert_typed(
            openai.types.chat.completion_create_params.PromptCacheOptions,
            [body["prompt_cache_options"]],
        )
        if api == "chat":
            assert_typed(openai.types.chat.ChatCompletionMessageParam, body["messages"])
        else:
            assert_typed(openai.types.responses.ResponseInputItemParam, body["input"])


async def test_anthropic_batches(sim, client):
    import anthropic

    base_url = sim.url().removesuffix("/v1")
    sdk = anthropic.Anthropic(api_key=KEY, base_url=base_url, _strict_response_validation=True)
    to, theirs = provider(sim.url(), preset="anthropic", api="anthropic"), sdk.messages.batches
    rows = [{"custom_id": name, "params": bodies.build(to, "m", REQUEST, {})} for name in "ab"]
    sim.batches.next(BatchScript(takes=0, failed=(1,)), BatchScript(takes=0, stalls_after=0.5))
    whole, half = (theirs.create(requests=rows) for _ in range(2))
    assert [each.id for each in theirs.list(limit=100)] == [half.id, whole.id]
    assert [each.id for each in theirs.list(limit=1)] == [half.id, whole.id]
    assert theirs.retrieve(half.id).request_counts.processing == 2
    with pytest.raises(anthropic.BadRequestError):
        theirs.delete(half.id)
    assert theirs.cancel(half.id).processing_status == "canceling"
    results = [each.result for batch in (whole, half) for each in theirs.results(batch.id)]
    assert [each.type for each in results] == ["succeeded", "errored", "succeeded", "canceled"]
    assert results[0].message.content[0].text == JSON
    assert theirs.delete(whole.id).type == "message_batch_deleted"
    with pytest.raises(anthropic.NotFoundError):
        theirs.retrieve(whole.id)
    with pytest.raises(anthropic.BadRequestError):
        theirs.create(requests=rows * 2)
    await assert_batch_calls_alike(sim, client, to, "authorization", "anthropic-version")

    of_system, of_prompt = with_breakpoints("anthropic", "anthropic", "m")
    assert_typed(anthropic.types.TextBlockParam, of_system["system"])
    assert_typed(anthropic.types.MessageParam, of_prompt["messages"])
