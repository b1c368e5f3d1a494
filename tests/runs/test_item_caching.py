"""What the items of a run share is written to the provider's cache once, and then read."""

import json

import pytest

from tests.support.night import run_now, virtual
from tiercron.drill.simulator import Response

RULES = "Always weigh the customer's own words before anything else.\n" * 150
MODELS = {
    "anthropic": ("anthropic/claude-x", {}),
    "chat": ("openai/gpt-6-x", {}),
    "responses": ("openai/gpt-6-x", {"api": "responses"}),
}
SHAPES = {
    "system": {"system": RULES, "prompt": "{{ item.body }}"},
    "prompt": {"prompt": RULES + "{% if item.id %}Ticket: {{ item.body }}{% endif %}"},
    "unnamed item": {"prompt": RULES},
    "named input": {"prompt": "Follow {{ inputs.rules }} for {{ key }}: {{ item.body }}"},
    "unnamed input": {"prompt": "Judge {{ item.body }}"},
    "both unnamed": {"prompt": "Judge the item."},
}


def triage(night, api, fields, count=30):
    model, more = MODELS[api]
    name = model.partition("/")[0]
    night.write(".env", "LAB_KEY=lab-key-1\n")
    night.settings(
        providers={name: {"base_url": night.sim.url(name), "key_env": "LAB_KEY", **more}},
        models={model: {"context": 10**6, "price": {"input": 1, "output": 5, "cache_read": 0.1}}},
    )
    night.write("in.json", json.dumps([{"id": n, "body": f"ticket {n}"} for n in range(count)]))
    night.write("rules.txt", RULES)
    inputs = {"t": {"file": "in.json", "key": "id"}}
    if RULES not in "".join(fields.values()):
        inputs["rules"] = {"file": "rules.txt"}
    night.sim.delay = 10  # Longer than any first request to a key holds up the others.
    night.job(model=model, inputs=inputs, for_each="t", **fields)


async def run(night):
    async with night.engine() as engine:
        await run_now(engine)


def writers(night):
    return [got for got in night.sim.sent() if got.usage and got.usage.cache_write_tokens]


@pytest.mark.parametrize(
    ("api", "shape"),
    [*(("anthropic", shape) for shape in SHAPES)]
    + [(api, shape) for api in ("chat", "responses") for shape in ("system", "prompt")],
)
@virtual
async def test_a_long_shared_text_is_written_once_and_read_by_the_rest(night, api, shape):
    triage(night, api, SHAPES[shape])
    await run(night)
    first, *rest = sent = night.sim.sent()
    assert writers(night) == [first] and len(rest) == 29
    assert {got.usage.cache_read_tokens for got in rest} == {first.usage.cache_write_tokens}
    assert rest[0].time == rest[1].time == first.time + night.sim.delay
    assert all(got.text.count("Always weigh") == 150 for got in sent)
    uncached = sum(got.usage.input_tokens + 5 * got.usage.output_tokens for got in sent) / 1e6
    (paid,) = night.rows("SELECT sum(cost_usd) AS usd FROM attempts")
    assert (night.runs()[0]["status"], paid["usd"]) == ("ok", pytest.approx(night.sim.bill()))
    assert night.sim.bill() < 0.17 * uncached


@pytest.mark.parametrize("api", ["anthropic", "chat"])
@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"system": "{{ key }}" + RULES, "prompt": "{{ item.body }}"}, 5),
        ({"prompt": "{{ item.body }}" + RULES}, 5),
        (SHAPES["system"], 1),
    ],
)
@virtual
async def test_nothing_is_written_that_nobody_would_read(night, api, fields, count):
    triage(night, api, fields, count)
    await run(night)
    assert len(night.sim.sent()) == count and not writers(night)
    assert night.sim.sent()[-1].time - night.sim.sent()[0].time < night.sim.delay


@virtual
async def test_a_first_call_that_fails_gives_way_to_the_next(night):
    triage(night, "anthropic", SHAPES["system"])
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": "Invalid."}}
    night.sim.raw(Response(error, 400, delay=1), times=1)
    await run(night)
    assert len(writers(night)) == 1 and night.runs()[0]["items_ok"] == 29


@virtual
async def test_a_slow_first_call_holds_the_others_for_only_a_minute(night):
    triage(night, "anthropic", SHAPES["system"])
    night.sim.answer(delay=100, times=1)
    await run(night)
    first, second, *_ = night.sim.sent()
    assert 60 <= second.time - first.time < 61 and night.runs()[0]["items_ok"] == 30
