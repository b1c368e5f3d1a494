"""Which hops have a batch or flex discount, what it comes to, and flex and caching on the wire."""

import json
from dataclasses import replace
from functools import partial

import pytest

from tests.providers.calls import KEY, NOW, ask, provider
from tests.providers.test_batches import Night
from tiercron.config.home import load_home
from tiercron.core.messages import Hop, Image, Message, Request, Usage
from tiercron.core.outcomes import Mode, Outcome, ParameterFix, Scope
from tiercron.drill.simulator import Response, Simulator
from tiercron.providers import bodies, pricing
from tiercron.providers.client import Client

USED = Usage(10_000, 1000)
LONG = "Weigh every word with care. " * 300


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "tiercron.yaml").write_text("""
providers:
  corp: {base_url: "http://127.0.0.1:9/v1", discounts: {batch: 0.4, flex: 25%}}
  plain: {base_url: "http://127.0.0.1:9/v1"}
  azure: {base_url: "http://127.0.0.1:9/v1", batch_deployments: {o1: o1-batch}}
  off: {preset: openai, discounts: {batch: 0}}
  deal: {preset: openai, discounts: {batch: 0.6}}
  compatible: {preset: anthropic, api: chat}
models:
  corp/m: {price: {input: 2, output: 10}}
  plain/m: {price: {input: 2, output: 10}}
  openai/gpt-5: {price: {input: 1, output: 1}}
  openai/brand-new: {price: {input: 1, output: 1}}
""")
    return load_home(tmp_path, {}).settings


@pytest.mark.parametrize(
    ("hop", "batch", "flex"),
    [
        ("openai/gpt-6-luna", 0.5, 0.5),
        ("openai/gpt-5", 0.5, 0.5),
        ("openai/brand-new", 0.5, None),
        ("openai/gpt-4.1", 0.5, None),
        ("openai/gpt-3.5-turbo-1106", None, None),
        ("anthropic/claude-sonnet-4-5", 0.5, None),
        ("anthropic/claude-opus-4-1", 0.5, None),  # The list has no batch rates for it.
        ("groq/llama-3.3-70b-versatile", 0.5, None),
        ("gemini/gemini-4-neon", None, 0.5),
        ("gemini/gemini-1.5-pro", None, None),
        ("openrouter/openai/gpt-5-mini", None, 0.5),
        ("openrouter/anthropic/claude-sonnet-4.5", None, None),
        ("azure/o1", 0.5, None),
        ("azure/o3-mini", None, None),
        ("corp/m", 0.4, 0.25),
        ("plain/m", None, None),
        ("off/gpt-6-luna", None, 0.5),
        ("deal/gpt-6-luna", 0.6, 0.5),
        ("compatible/claude-sonnet-4-5", None, None),
    ],
)
def test_a_discount_is_what_the_price_falls_by(settings, hop, batch, flex):
    hop = Hop(*hop.split("/", 1))
    assert [pricing.discount(settings, hop, mode) for mode in Mode] == [None, flex, batch]
    full, most = pricing.cost(settings, hop, USED), pricing.ceiling(settings, hop, 10_000, 1000)
    if batch:
        paid = pricing.cost(settings, hop, USED, {"service_tier": "priority"}, "batch", Mode.BATCH)
        assert paid == pytest.approx(full * (1 - batch))
        ceiling = pricing.ceiling(settings, hop, 10_000, 1000, mode=Mode.BATCH)
        assert ceiling == pytest.approx(most * (1 - batch))
    costs = [pricing.cost(settings, hop, USED, {}, t, Mode.FLEX) for t in ("flex", "default", None)]
    assert costs == pytest.approx([full * (1 - (flex or 0)), full, full])
    assert pricing.ceiling(settings, hop, 10_000, 1000, mode=Mode.FLEX) == most


def test_groqs_cache_discount_does_not_add_to_its_batch_discount(settings):
    hop, cached = Hop("groq", "moonshotai/kimi-k2-instruct"), replace(USED, cache_read_tokens=9000)
    in_batch = pricing.cost(settings, hop, cached, mode=Mode.BATCH)
    assert in_batch == pytest.approx(pricing.cost(settings, hop, USED) / 2)


@pytest.mark.parametrize("share", ["50", "1", "-0.1", "100%", "half"])
def test_a_discount_that_is_no_share_is_refused(tmp_path, share):
    (tmp_path / "tiercron.yaml").write_text(
        f"providers:\n  openai:\n    discounts: {{flex: {share}}}"
    )
    with pytest.raises(Exception, match=r"(?s)tiercron.yaml:3.*discounts.flex"):
        load_home(tmp_path, {})


async def flex_call(sim, api="chat", stream=False, timeout=9, mode=Mode.FLEX):
    to, client = provider(sim.url(), api=api, stream=stream), Client(lambda: NOW, sim.transport())
    return await client.send(to, "m", KEY, ask(), timeout=timeout, routing={}, mode=mode)


@pytest.mark.parametrize(("api", "stream"), [("chat", False), ("chat", True), ("responses", True)])
@pytest.mark.parametrize(("named", "share"), [("flex", 0.75), ("default", 1), (None, 1)])
async def test_flex_costs_what_the_reply_names(settings, api, stream, named, share):
    sim = Simulator()
    sim.flex_tier, sim.rates["m"] = (
        named,
        sim.rates["m"]._replace(input=2, output=10, discount=0.25),
    )
    reply = await flex_call(sim, api, stream)
    assert sim.requests[0].body["service_tier"] == "flex" and reply.service_tier == named
    paid = pricing.cost(settings, Hop("corp", "m"), reply.usage, {}, reply.service_tier, Mode.FLEX)
    assert paid == pytest.approx(sim.bill())
    assert paid == pytest.approx(share * pricing.cost(settings, Hop("corp", "m"), reply.usage))


def error(status, message, /, **fields):
    return Response({"error": {"message": message, **fields}}, status)


def stream_of(*events):
    return Response("".join(f"data: {json.dumps(event)}\n\n" for event in events))


NO_ROOM = {"type": "resource_unavailable", "code": "flex_unavailable", "message": "Try later."}
BEGUN = {"type": "response.output_text.delta", "delta": "Hel"}


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("chat", Response({"error": NO_ROOM}, 429)),
        ("chat", stream_of({"choices": [{"delta": {"content": "Hel"}}]}, {"error": NO_ROOM})),
        ("responses", stream_of(BEGUN, {"type": "error", "error": NO_ROOM})),
        ("chat", error(400, "Invalid service_tier argument", param="service_tier")),
        ("chat", error(400, "Flex is not available for this model.")),
        ("chat", error(429, "Resource has been exhausted.", status="RESOURCE_EXHAUSTED")),
        ("chat", error(498, "Flex tier capacity exceeded", type="capacity_exceeded")),
        ("chat", error(503, "The model is overloaded.")),
        ("chat", error(200, "Provider returned error", code=502)),
    ],
)
async def test_a_flex_refusal_blames_nothing_and_is_not_billed(api, reply):
    sim = Simulator()
    sim.raw(reply)
    failure = await flex_call(sim, api)
    assert (failure.outcome, failure.scope) == (Outcome.NO_FLEX, Scope.REQUEST)
    assert not (failure.billed or failure.fixes)
    assert (await flex_call(sim, api, mode=Mode.LIVE)).outcome is not Outcome.NO_FLEX


@pytest.mark.parametrize("outcome", ["no_flex", "auth", "quota", "rate_limit", "context_too_long"])
async def test_other_failures_of_a_flex_call_mean_what_they_always_do(outcome):
    sim = Simulator()
    sim.fail(outcome, mode="flex")
    assert (await flex_call(sim)).outcome == outcome and sim.bill() == 0


async def test_a_flex_call_that_times_out_blames_nothing_but_may_be_billed():
    sim = Simulator()
    sim.raw(Response.hang())
    failure = await flex_call(sim, timeout=0.01)
    assert (failure.outcome, failure.scope, failure.billed) == (
        Outcome.NO_FLEX,
        Scope.REQUEST,
        True,
    )


def item(text, system=LONG, shared=0, **params):
    return Request((Message("system", (system,)), Message("user", text)), params, shared=shared)


async def test_the_lines_of_a_batch_share_the_cache_while_it_lives():
    for takes, writes in (600, 1), (3010, 10):
        night = Night("anthropic", preset="anthropic")
        night.sim.batches.script = replace(night.sim.batches.script, takes=takes)
        night.requests = {name: item((name,)) for name in night.requests}
        results = await night.read(await night.after(takes, await night.submit()))
        assert sum(each.usage.cache_write_tokens > 0 for each in results.values()) == writes
        assert sum(each.usage.cache_read_tokens > 0 for each in results.values()) == 10 - writes


def test_the_breakpoint_follows_the_shared_part_of_the_prompt():
    request = item(("Judge:\nthis", Image(b"png", "image/png")), shared=6)
    body = bodies.build(provider(preset="openrouter"), "anthropic/claude-x", request, {})
    shared, own, image = body["messages"][1]["content"]
    assert shared == {"type": "text", "text": "Judge:", "cache_control": {"type": "ephemeral"}}
    assert (own, image["type"]) == ({"type": "text", "text": "\nthis"}, "image_url")


@pytest.mark.parametrize(
    ("preset", "model", "asked", "fixes"),
    [
        ("groq", "m", item(("a",)), ()),
        (None, "gpt-6-luna", item(("a",)), ()),
        ("openrouter", "anthropic/claude-x", item(("a",), system="Be brief."), ()),
        ("openai", "gpt-6-luna", item(("a",)), (ParameterFix("prompt_cache_options"),)),
    ],
)
def test_no_breakpoint_goes_where_it_is_not_known_or_does_not_pay(preset, model, asked, fixes):
    assert "cache" not in json.dumps(bodies.build(provider(preset=preset), model, asked, {}, fixes))


async def test_a_single_long_prompt_does_not_pay_openai_for_a_cache_that_nobody_reads():
    sim = Simulator()
    to, client = provider(sim.url("openai"), preset="openai"), Client(lambda: NOW, sim.transport())
    for request, writes in (ask(LONG), False), (ask(LONG, prompt_cache_options={}), True):
        reply = await client.send(to, "gpt-6-luna", KEY, request, timeout=9, routing={})
        assert bool(reply.usage.cache_write_tokens) == writes


async def test_a_server_that_refuses_breakpoints_is_asked_again_without_them():
    sim = Simulator()
    place = "messages[0].content[0].prompt_cache_breakpoint"
    sim.raw(error(400, f"Unknown parameter: '{place}'.", param=place), times=1)
    to, client = provider(sim.url(), preset="azure"), Client(lambda: NOW, sim.transport())
    send = partial(client.send, to, "gpt-6-luna", KEY, item(("a",)), timeout=9, routing={})
    await send(fixes=(await send()).fixes)
    assert [b"prompt_cache" in got.raw for got in sim.requests] == [True, False]
