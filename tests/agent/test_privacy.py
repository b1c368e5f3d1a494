"""Once a conversation holds sensitive text, nothing of it leaves the operator's machines."""

import random

import pytest

from tests.support.agents import results, tool_call
from tests.support.hand import Hand
from tests.support.homes import KEYS
from tests.support.night import HOUR, virtual

TOOLS = {"plugins": ["desk"], "delegate": True}
CARD = "4111 1111 " + "1111 1111"


def with_a_local_model(night):
    night.settings(providers={"b": {"local": True}}, sensitivity={"local_only_model": "b/m"})


async def ran(night, script, **fields):
    night.job(tools=TOOLS, **fields)
    night.sim.agent(script)
    async with night.engine() as engine:
        return await Hand(engine).run()


@virtual
async def test_a_sensitive_result_closes_what_leaves_in_the_same_turn(night, desk):
    with_a_local_model(night)
    desk.pages["a"] = f"Card {CARD}"
    run = await ran(night, [[tool_call("look", what="a"), tool_call("search", what="b")], "Done."])
    assert run.status == "ok" and "the result of look" in run.sensitive_reason
    assert [got.provider for got in night.sim.requests] == ["a", "b"] and not desk.made("search")


@virtual
async def test_without_a_local_model_the_run_is_blocked(night, desk):
    desk.pages["a"] = "x " * 100_000 + CARD
    run = await ran(night, [tool_call("look", what="a"), "Done."])
    assert run.status == "blocked" and len(night.sim.requests) == 1


@virtual
async def test_redact_replaces_findings_in_results(night, desk):
    desk.pages["a"] = f"Card {CARD}"
    run = await ran(night, [tool_call("look", what="a"), "Done."], sensitive="redact")
    assert run.status == "ok" and CARD not in results(night.sim)[0] and "replaced" in run.reason


@pytest.mark.parametrize("sensitive", ["auto", False])
@pytest.mark.parametrize("spelling", [KEYS["B1"], KEYS["B1"].replace("f", "\\u0066")])
@virtual
async def test_a_secret_in_an_argument_does_not_leave(night, desk, sensitive, spelling):
    call = {"name": "search", "arguments": '{"what": "' + spelling + '"}'}
    await ran(night, [call, "Done."], sensitive=sensitive)
    assert desk.made("search") == ([] if sensitive else ["[redacted]"])
    assert "-b1-0123" not in str(night.rows("SELECT * FROM steps"))


@pytest.mark.parametrize("seed", range(12))
@virtual
async def test_nothing_leaves_after_the_first_sensitive_text(night, desk, seed):
    """Whatever the model calls, with delegates, outages and restarts on the way."""
    dice, events = random.Random(seed), []
    with_a_local_model(night)
    desk.pages["secret"], desk.delay = f"Card {CARD}", 100

    def model(seen):
        events.append(night.sim.requests[-1].provider)
        if seen.turn > 3:
            return "Done."
        if dice.random() < 0.1:
            night.sim.fail("server", times=4)
        names = ["look", "search", "delegate"]
        whats = ["secret", CARD, *(str(dice.random())[:6] for _ in range(20))]
        return [
            tool_call(name, **{"task" if name == "delegate" else "what": dice.choice(whats)})
            for name in dice.choices(names, [5, 3, 1], k=2)
        ]

    night.job(tools=TOOLS, schedule="0 1 * * *", max_turns=60, deliver="ops")
    night.sim.agent(model)
    for minutes in 7, 15, 30, 240:
        async with night.daemon():
            await night.until(HOUR + 60 * minutes)
    (run,) = night.runs()
    assert run["status"] == "ok", run["reason"]
    assert not any(CARD in got.text for got in night.sim.sent(provider="a"))
    assert events == sorted(events) and CARD not in desk.made("search")
    read = [at for at, (_, what) in enumerate(desk.calls) if what in ("secret", CARD)]
    assert bool(run["sensitive_reason"]) >= bool(read)
    later = desk.calls[read[0] + 1 :] if read else []
    assert all(name != "search" or what == "secret" for name, what in later)
