import pytest

from tests.support.night import run_now, virtual

LONG = "A long enough answer."


async def ran(night, **fields):
    night.settings(fallback_providers=["b/m"])
    night.job(**{"expect": ["output | length > 10"]} | fields)
    async with night.engine() as engine:
        return await run_now(engine)


@pytest.mark.parametrize(("bad", "asked"), [(0, "a"), (1, "aa"), (2, "aab"), (3, "aabb")])
@virtual
async def test_one_repair_and_then_the_next_hop(night, bad, asked):
    night.sim.answer(LONG)
    night.sim.answer("Short.", times=bad)
    assert (await ran(night)).output == LONG
    assert "".join(got.provider for got in night.sim.requests) == asked
    assert not bad or "output | length > 10" in night.sim.requests[1].text


@virtual
async def test_the_failure_names_the_condition(night):
    night.sim.answer('{"label": "x"}')
    result = await ran(night, json_schema={"type": "object"}, expect=["true", "output.score > 1"])
    assert result.status == "failed" and "`expect`: output.score > 1" in result.reason
    assert len(night.sim.requests) == 4 and not night.rows("SELECT * FROM cooldowns")


@pytest.mark.parametrize("condition", ["outptu | length > 1", "output |"])
@virtual
async def test_a_wrong_condition_is_not_paid_for(night, condition):
    result = await ran(night, expect=condition)
    assert result.reason.startswith("expect: ") and not night.sim.requests


@pytest.mark.parametrize("fields", [{}, {"inputs": {"t": {"command": "seq 1"}}, "for_each": "t"}])
def test_show_does_not_call_such_an_answer_malformed(folder, fields):
    folder.job(expect="false", **fields)
    folder.cli("run", "job", code=1)
    shown = folder.cli("show", 1).stdout
    assert "failed expect" in shown and "malformed" not in shown
