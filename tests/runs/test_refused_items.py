"""A digest that a provider refuses because of some of its entries."""

import asyncio

import pytest

from tests.runs.test_items import CARD, add_local_model, asked
from tests.support.hand import Hand
from tests.support.homes import KEYS
from tests.support.night import run_now, virtual
from tiercron.core.errors import UsageError
from tiercron.drill.simulator import Response
from tiercron.runs.items.refused_items import MOST_CALLS

INVALID = {"message": "Invalid input.", "type": "invalid_request_error"}
POLICY = {"message": "Rejected by our safety system.", "code": "content_policy_violation"}


def digest(night, refuses=lambda text: "poison" in text, error=INVALID, **fields):
    night.sim.answer(lambda got: Response({"error": error}, 400) if refuses(got.text) else got.text)
    inputs = {"news": {"file": "news.rss", "only_new": True}}
    night.job(**{"inputs": inputs, "prompt": "{{ inputs.news }}", "deliver": "ops"} | fields)


def feed(night, *titles):
    entries = "".join(
        f"<item><guid isPermaLink='false'>{t}</guid><title>{t}</title></item>" for t in titles
    )
    night.write("news.rss", f'<rss version="2.0"><channel>{entries}</channel></rss>')


def delivered(night):
    words = (word for m in night.messages if m.title == "job" for word in m.body.split())
    return sorted(word for word in words if word.startswith("entry"))


def entries(count):
    return [f"entry{number:03}" for number in range(count)]


@pytest.mark.parametrize("error", [INVALID, POLICY])
@virtual
async def test_the_refused_entry_is_set_aside_and_the_rest_go_out_that_night(night, error):
    digest(night, error=error)
    feed(night, *entries(40)[:13], "poison", *entries(40)[13:])
    async with night.engine() as engine:
        assert (await run_now(engine)).status == "partial"
        paid = [text for text in asked(night) if "poison" not in text]
        assert len(paid) <= 8 and all("".join(paid).count(entry) == 2 for entry in entries(40))
        with pytest.raises(UsageError, match="delivered its one answer"):
            await Hand(engine).retry(1)
    (alert,) = (message for message in night.messages if message.title != "job")
    assert '1 item is set aside as refused by the model: "poison"' in alert.body
    before = len(asked(night))
    feed(night, "poison", *entries(41))
    async with night.engine() as engine:
        assert (await run_now(engine)).status == "ok"
    assert delivered(night) == entries(41) and len(asked(night)) == before + 1


@pytest.mark.parametrize("fault", ["many bad entries", "too many together"])
@virtual
async def test_a_run_makes_few_calls_and_later_runs_take_what_it_left(night, fault):
    if fault == "many bad entries":
        digest(night)
        feed(night, *(t for n, entry in enumerate(entries(16)) for t in (f"poison{n}", entry)))
    else:
        digest(night, lambda text: text.count("entry") > 4)
        feed(night, *entries(16))
    async with night.engine() as engine:
        for _ in range(5):
            before = len(asked(night))
            await run_now(engine)
            assert len(asked(night)) - before <= MOST_CALLS + 3
            feed(night)
    assert delivered(night) == entries(16)


@virtual
async def test_a_fault_of_the_job_blames_no_entry_and_loses_none(night):
    digest(night, lambda text: True)
    feed(night, *entries(3))
    async with night.engine() as engine:
        for _ in range(5):
            assert (await run_now(engine)).status == "failed"
            feed(night)
        assert len(asked(night)) == 10
        digest(night)
        assert (await run_now(engine)).status == "ok"
    assert delivered(night) == entries(3)


@pytest.mark.parametrize("secret", [CARD, KEYS["B1"]], ids=["card", "own key"])
@virtual
async def test_a_sensitive_entry_holds_up_no_other_and_is_set_aside(night, secret):
    digest(night)
    async with night.engine() as engine:
        for count, status in (2, "partial"), (2, "blocked"), (3, "partial"), (4, "ok"):
            feed(night, f"see {secret}", "poison", *entries(count))
            assert (await run_now(engine)).status == status
    assert delivered(night) == entries(4) and not any("see " in text for text in asked(night))
    assert "1 item is left out of input news" in night.messages[0].body


@virtual
async def test_with_a_local_model_a_sensitive_entry_is_not_left_out(night):
    add_local_model(night)
    digest(night)
    feed(night, f"card {CARD}", *entries(2))
    async with night.engine() as engine:
        run = await run_now(engine)
    assert (run.status, run.model) == ("ok", "lab/l")


@virtual
async def test_only_the_answer_that_is_delivered_must_meet_expect(night):
    digest(night, expect="('entry00' ~ 0) in output and ('entry00' ~ 2) in output")
    async with night.engine() as engine:
        feed(night, "poison", *entries(3))
        assert (await run_now(engine)).status == "partial"
        feed(night, "poison2", *entries(4))
        assert "does not meet `expect`" in (await run_now(engine)).reason
    assert delivered(night) == entries(3)


@virtual
async def test_entries_of_a_run_that_has_not_ended_are_not_lost(night):
    digest(night)
    night.sim.answer(lambda got: got.text, delay=5)
    feed(night, *entries(2))
    async with night.engine() as engine:
        killed = asyncio.create_task(Hand(engine).run())
        while not asked(night):
            await asyncio.sleep(0.1)
        killed.cancel()
        feed(night, entries(3)[2])
        assert night.rows("SELECT status FROM runs") == [{"status": "running"}]
        assert (await Hand(engine).run()).status == "ok"
    assert delivered(night) == entries(3)


@virtual
async def test_an_agent_is_not_tried_on_parts_and_gives_up_after_three_runs(night):
    night.write("notes/a.txt", "A note.")
    digest(night, tools={"files": "notes"})
    feed(night, "poison", *entries(1))
    async with night.engine() as engine:
        assert [(await run_now(engine)).status for _ in range(3)] == ["failed"] * 3
        assert len(asked(night)) == 3
        feed(night, "fresh")
        assert "2 items are given up" in (await run_now(engine)).reason
