import json

import pytest

from tests.support.comparing import (
    advice,
    compare,
    item_job,
    label,
    number_in,
    outcome,
    priced,
    stored,
    tickets,
)
from tests.support.hand import Hand
from tests.support.night import DAY, virtual
from tiercron.core.errors import Blocked, UsageError
from tiercron.core.messages import Usage
from tiercron.drill.simulator import Simulator

CARD = "4111 1111 " + "1111 1111"
FREE = {"price": {"input": 0, "output": 0}}


async def home(night, texts=30, **job):
    item_job(priced(night), tickets(texts) if isinstance(texts, int) else texts, **job)
    night.sim.answer(label("bug"))
    await stored(night)


def with_local(night, **more):
    priced(night).settings(
        providers={"box": {"base_url": night.sim.url("box"), "local": True}},
        models={"box/one": FREE, "box/two": FREE, "box/spare": FREE},
        sensitivity={"local_only_model": "box/spare"},
        **more,
    )


def spent(night):
    return night.rows("SELECT sum(cost_usd) AS usd FROM attempts WHERE task != ''")[0]["usd"]


@virtual
async def test_a_candidate_gets_the_request_of_the_real_run_and_no_state_changes(night):
    priced(night).job(
        tier="strong",
        system="Today is {{ slot.day }}.",
        prompt="Before: {{ previous }}",
        inputs={"note": {"file": "note.txt"}},
        sensitive="redact",
        keep_inputs=3,
        deliver=["ops"],
    )
    night.sim.answer(lambda got: f"day{got.text[9]}")
    for day in range(3):
        night.write("note.txt", f"note {day} with the card {CARD}")
        async with night.engine() as engine:
            await Hand(engine).run()
        await night.until((day + 1) * DAY)
    (night.root / "note.txt").unlink()
    real = sorted(got.text for got in night.sim.requests)
    tables = "runs", "steps", "blobs", "jobs", "items", "outbox", "incidents"
    before = [night.rows(f"SELECT * FROM {table}") for table in tables]
    night.sim.requests.clear()

    assert await outcome(night) == ("unsure", 3, 3)
    for model in "small", "big":
        assert sorted(got.text for got in night.sim.sent(model=model)) == real
    assert "day2" in real[2] and CARD not in "".join(real)
    assert [night.rows(f"SELECT * FROM {table}") for table in tables] == before


@virtual
async def test_pictures_and_what_a_side_task_extracted_come_from_the_store(night):
    with Simulator() as site:
        page = {"url": site.route("/page", "A long page."), "extract": "the price"}
        priced(night).job(tier="strong", inputs={"page": page, "shot": {"image": "shot.png"}})
        (night.root / "shot.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(40))
        night.sim.answer("It costs 7.", model="m")
        async with night.engine() as engine:
            await Hand(engine).run()
    (night.root / "shot.png").unlink()
    real = night.sim.sent(model="big")[0].body["messages"]
    night.sim.requests.clear()
    assert await outcome(night) == ("unsure", 1, 1)
    assert [got.body["messages"] for got in night.sim.requests] == [real, real]


@virtual
async def test_the_sample_is_fixed_and_equal_cases_count_once(night):
    await home(night, tickets(40) * 2)
    await stored(night)
    samples = []
    for cases in 10, 10, 200:
        await compare(night, cases=cases)
        samples.append(sorted(map(number_in, night.sim.sent(model="small"))))
        night.sim.requests.clear()
    assert samples[0] == samples[1] != list(range(10))
    assert samples[2] == list(range(40))


@virtual
async def test_the_risk_is_divided_among_candidates(night):
    await home(night)
    assert await outcome(night, "b/small") == ("agrees", 30, 30)
    assert await outcome(night, "b/small", "b/mid") == ("unsure", 30, 30)


@pytest.mark.parametrize("fault", ["content_policy", "truncated", "bad_request", "expect"])
@virtual
async def test_a_failure_is_a_disagreement_and_nothing_falls_back(night, fault):
    await home(night, 4, expect=["output.label == 'bug'"], fallback=["b/mid"])
    if fault == "expect":
        night.sim.answer(label("no"), model="small")
    else:
        night.sim.fail(fault, model="small")
    plan, replay = await compare(night)
    (score,) = replay.candidates
    assert (score.verdict(plan), score.cases) == ("differs", 4)
    assert all(each.failure for each in score.disagreements)
    assert not night.sim.sent(model="mid")


@pytest.mark.parametrize("fault", ["server", "rate_limit", "auth", "quota", "model_missing"])
@virtual
async def test_an_outage_is_no_verdict(night, fault):
    await home(night, 30)
    night.sim.answer(label("bug"), model="small", times=5)
    night.sim.fail(fault, model="small")
    assert await outcome(night) == ("unsure", 5, 5)
    assert (await advice(night)).evidence == []
    assert night.messages == [] == night.rows("SELECT * FROM incidents")


@virtual
async def test_a_passing_rate_limit_is_waited_for(night):
    await home(night)
    night.sim.fail("rate_limit", reset_after=5, model="small", times=10)
    assert await outcome(night) == ("agrees", 30, 30)


@virtual
async def test_the_limit_holds_when_answers_cost_more_than_was_likely(night):
    await home(night, 40, params={"max_tokens": 1000})
    night.sim.answer("no JSON", usage=Usage(20, 1000), delay=1, model="small", times=6)
    night.sim.answer(label("bug"), usage=Usage(20, 1000), delay=1)
    plan, replay = await compare(night, max_usd=0.1)
    (score,) = replay.candidates
    assert len(plan.sample) == 40 and 0.08 < spent(night) <= 0.1
    assert replay.allowance.spent == pytest.approx(spent(night))
    assert (score.verdict(plan), score.trouble) == ("unsure", "--max-usd was reached")
    assert night.rows("SELECT * FROM reservations") == []


@virtual
async def test_a_sample_is_cut_to_the_money_before_any_call(night):
    await home(night, 40, params={"max_tokens": 20})
    plan, replay = await compare(night, max_usd=0.01)
    assert plan.cut_to_fit and 5 < replay.candidates[0].cases == len(plan.sample) < 40
    assert spent(night) == pytest.approx(plan.likely_usd)
    with pytest.raises(Blocked, match="one case needs"):
        await compare(night, max_usd=0.0001)


@virtual
async def test_a_budget_stops_it_without_an_alert(night):
    await home(night)
    night.settings(budget={"daily_usd": 0.001})
    _, replay = await compare(night)
    assert "budget" in replay.candidates[0].trouble
    assert night.sim.requests == night.messages == []


@virtual
async def test_the_jobs_own_model_is_asked_anew_where_another_answered(night):
    item_job(priced(night), tickets(6), fallback=["b/mid"])
    night.sim.answer(lambda got: label("bug") if number_in(got) % 2 else "no JSON")
    night.sim.answer(label("fallback"), model="mid")
    await stored(night)
    night.sim.answer(lambda got: label("bug") if number_in(got) else "no JSON")
    plan, replay = await compare(night)
    assert sum(not case.current for case in plan.sample) == 3
    assert (replay.candidates[0].agreed, replay.candidates[0].size) == (5, 5)

    item_job(night, [], prompt="Sort: {{ item.text }}")
    night.sim.answer(label("new"))
    assert await outcome(night) == ("unsure", 6, 6)


@virtual
async def test_sensitive_cases_reach_no_remote_model(night):
    with_local(night)
    await home(night, [*tickets(3), f"ticket 3 {CARD}"])
    plan, replay = await compare(night, "b/small", "box/one")
    assert [score.cases for score in replay.candidates] == [3, 3]
    assert plan.left_out == {"sensitive": 1}
    assert not any(CARD in got.text for got in night.sim.requests)


@virtual
async def test_local_models_are_compared_on_sensitive_cases_without_showing_them(night):
    with_local(night, auxiliary={"judge": {"provider": "a", "model": "m"}})
    item_job(night, ["ticket 0", f"ticket 1 {CARD}"], tier=None, model="box/one", json_schema=None)
    night.sim.answer("one")
    await stored(night)
    night.sim.answer("two", model="two")
    _, replay = await compare(night, "box/two", "b/small")
    assert [score.cases for score in replay.candidates] == [2, 1]
    shown = {each.item: each.answer for each in replay.candidates[0].disagreements}
    assert shown == {1: "two", 2: None}
    night.sim.fail("server", model="two")
    assert await outcome(night, "box/two") == ("unsure", 0, 0)
    assert {got.model for got in night.sim.requests if CARD in got.text} == {"one", "two"}


@virtual
async def test_refusals_name_the_cure_and_call_nothing(night):
    item_job(priced(night), tickets(2))
    with pytest.raises(UsageError, match="no stored case"):
        await compare(night)
    await home(night, 2)
    for models, options, words in [
        (["b/other"], {}, r"set `models\.b/other\.price`"),
        (["a/big"], {}, "is the model of job already"),
        ([], {"fields": ["lable"]}, "--field lable"),
    ]:
        with pytest.raises(UsageError, match=words):
            await compare(night, *models, **options)
    more = {"rows": {"file": "job.json"}, "more": {"command": "touch ran"}}
    for fields, words in [
        ({"tier": "fast"}, "no tier has a model that is cheaper"),
        ({"tools": {"files": "."}}, "is an agent"),
        ({"inputs": more}, "that today's job file can use"),
    ]:
        item_job(night, [], **fields)
        with pytest.raises(UsageError, match=words):
            await compare(night)
    assert night.sim.requests == [] and not (night.root / "ran").exists()


@virtual
async def test_evidence_gives_a_saving_until_the_prompt_or_the_model_changes(night):
    await home(night, schedule="every 1d")
    assert (await advice(night)).move is None
    await compare(night)
    found = await advice(night)
    assert (found.move.tier, found.move.agreed) == ("fast", 30)
    assert found.move.saving_usd == pytest.approx(0.9 * found.forecast.monthly_usd)
    for change, lapses in [
        ({"deliver": ["ops"]}, False),
        ({"prompt": "Sort: {{ item.text }}"}, True),
        ({"system": "Be brief."}, True),
        ({"params": {"temperature": 1}}, True),
        ({"sensitive": "redact"}, True),
        ({}, False),
    ]:
        item_job(night, [], schedule="every 1d", **change)
        found = await advice(night)
        assert (found.evidence[0].lapsed, found.move is None) == (lapses, lapses), change
    night.settings(tiers={"strong": {"model": "a/m"}})
    assert (await advice(night)).move is None


@virtual
async def test_asking_again_or_of_fewer_cases_does_not_make_advice(night):
    await home(night, 32)
    night.sim.answer(label("other"), model="small", times=1)
    assert await outcome(night) == ("unsure", 31, 32)
    assert await outcome(night) == ("agrees", 32, 32)
    assert await outcome(night, cases=30) == ("agrees", 30, 30)
    assert (await advice(night)).move is None


@virtual
async def test_a_month_counts_the_runs_that_really_call_a_model(night):
    job = {"inputs": {"note": {"file": "note.txt"}}, "when": "changed"}
    priced(night).job(**job)
    for note in "aaab":
        night.write("note.txt", note)
        await stored(night)
    assert (await advice(night)).forecast.runs_per_month == 2
    night.job(schedule="every 1d", **job)
    assert (await advice(night)).forecast.runs_per_month == 15


@virtual
async def test_ready_by_is_priced_for_each_model_by_its_own_discount(night):
    await home(night, schedule="every 1d")
    await compare(night)
    live = await advice(night)
    assert live.ready_by_saving_usd is None
    night.settings(providers={"a": {"discounts": {"batch": 0.5}}})
    half = pytest.approx(live.forecast.monthly_usd / 2)
    assert (await advice(night)).ready_by_saving_usd == half
    item_job(night, [], schedule="every 1d", ready_by="5h")
    found = await advice(night)
    assert (found.ready_by_saving_usd, found.forecast.monthly_usd) == (None, half)
    assert found.move.monthly_usd == pytest.approx(live.move.monthly_usd)


def test_the_commands(folder, sim):
    inputs = {"rows": {"file": "job.json", "key": "text"}}
    item_job(priced(folder), tickets(50), schedule="every 1d", inputs=inputs)
    sim.answer(label("bug"))
    folder.cli("run", "job")
    sim.answer(lambda got: label("\x1b[2Jother" if number_in(got) == 7 else "bug"), model="small")
    done = folder.cli("compare", "job")
    assert "The likely cost is $" in done.stderr
    for words in "49 of 50", "agrees", "1, ticket 7 (", "label: bug", "Agreement is not accuracy":
        assert words in done.stdout
    assert "\x1b" not in done.stdout
    shown = folder.settings(providers={"a": {"discounts": {"flex": 0.5}}}).cli("route", "--jobs")
    assert "`tier: fast` would save $" in shown.stdout and "`ready_by` would save $" in shown.stdout
    (row,) = folder.json("route", "--jobs")
    assert (row["basis"], row["recommended_model"]) == ("evidence", "b/small")
    assert '"requests": 150' in json.dumps(folder.json("usage", "--by", "job"))
