import json
import re

import pytest

from tests.support.comparing import compare, item_job, number_in, priced, stored, tickets
from tests.support.night import virtual
from tiercron.core.errors import UsageError
from tiercron.llm.judge import KNOWN_PAIRS

KNOWN = {frozenset((pair.one, pair.other)): pair.same for pair in KNOWN_PAIRS}


def judge(rule):
    def answer(got):
        pair = re.findall(r'answer">\n(.*?)\n</input', got.text, re.DOTALL)
        return json.dumps({"same": rule(*pair)})

    return answer


def after_the_test(rule):
    """Right on the known pairs, and then by `rule`."""
    return lambda first, second: KNOWN.get(frozenset((first, second)), rule(first, second))


async def home(night):
    item_job(priced(night), tickets(30), json_schema=None)
    night.sim.answer(lambda got: f"The fault is number {number_in(got)}", model="big")
    night.sim.answer(lambda got: f"It has fault number {number_in(got)}", model="small")
    await stored(night)


@pytest.mark.parametrize(
    ("rule", "verdict", "swayed"),
    [
        (after_the_test(lambda first, second: first[-2:] == second[-2:]), "agrees", 0),
        (after_the_test(lambda *_: False), "differs", 0),
        (after_the_test(lambda first, _: first.startswith("The")), "differs", 30),
        (after_the_test(lambda _, second: second.startswith("The")), "differs", 30),
        (lambda first, second: first < second, "unsure", 0),
        (lambda *_: True, "unsure", 0),
        (lambda *_: False, "unsure", 0),
    ],
    ids=["fair", "strict", "first", "second", "one order", "always yes", "always no"],
)
@virtual
async def test_only_a_judge_that_reads_the_answers_gives_agrees(night, rule, verdict, swayed):
    await home(night)
    night.sim.answer(judge(rule), model="m")
    plan, replay = await compare(night)
    assert (replay.candidates[0].verdict(plan), replay.judge.swayed) == (verdict, swayed)
    asked = night.sim.sent(model="m")
    assert not any(name in got.text for got in asked for name in ("big", "small"))
    if verdict == "unsure":
        assert "auxiliary.judge" in replay.candidates[0].trouble
    else:  # The job's own model repeats its words, and needs no judge.
        assert len(asked) == 2 * (30 + len(KNOWN_PAIRS))
        charged = night.rows("SELECT sum(cost_usd) AS usd FROM attempts WHERE task != ''")
        assert replay.allowance.spent == pytest.approx(charged[0]["usd"])


@virtual
async def test_a_sensitive_answer_goes_to_no_remote_judge(night):
    await home(night)
    night.sim.answer("Pay with the card 4111 1111 " + "1111 1111", model="small")
    _, replay = await compare(night, cases=2)
    assert [each.answer for each in replay.candidates[0].disagreements] == [None, None]
    assert not night.sim.sent(model="m")


@virtual
async def test_a_candidate_is_not_its_own_judge_and_a_judge_needs_a_price(night):
    await home(night)
    night.settings(model="b/small")
    plan, _ = await compare(night, cases=1)
    assert plan.judge not in plan.candidates
    night.settings(auxiliary={"judge": {"provider": "b", "model": "unlisted"}})
    with pytest.raises(UsageError, match="the price of the judge b/unlisted"):
        await compare(night)
