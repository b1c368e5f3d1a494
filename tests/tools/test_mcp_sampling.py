"""A server's requests for a model."""

import asyncio
import json

import pytest

from tests.support.agents import results, tool_call
from tests.support.mcp_servers import raw, soon
from tests.support.night import run_now
from tiercron.core.errors import NotNow

PRIVATE = "password" + "=Zq8!kw93nd"
SIDE = {"auxiliary": {"mcp": {"provider": "b", "model": "small"}}}


@pytest.fixture(params=["2025", "2026"])
def server(request):
    return raw() if request.param == "2025" else {"url": request.getfixturevalue("remote").url}


async def test_it_is_refused_unless_the_server_may(mcp_home, server, sim):
    output = await (await mcp_home.serve(server)).run().call("look", about="Hello.")
    assert "Sampling not supported" in output.text and not sim.requests


async def test_it_is_a_step_of_the_run_and_shows_nothing_of_it(mcp_home, server, folder, sim):
    await mcp_home.serve(server | {"sampling": True}, **SIDE)
    folder.job(prompt="The owner's own words.", tools={"mcp": {"s": "all"}})
    sim.agent([tool_call("s__look", about="Name a colour."), "Done."], provider="a")
    sim.answer("Blue.", provider="b")
    assert (await run_now(mcp_home.engine)).status == "ok"
    (asked,) = sim.sent(provider="b")
    assert asked.model == "small" and asked.text.removeprefix("Be brief.\n") == "Name a colour."
    told = json.loads(results(sim)[0])
    assert (told["content"]["text"], told["model"]) == ("Blue.", "tiercron")
    (attempt,) = folder.rows("SELECT * FROM attempts WHERE task = 'mcp'")
    assert attempt["run_id"] == 1
    assert folder.rows("SELECT 1 FROM steps WHERE key = 'turn/1/tool/1-s__look/sampling/1'")


async def test_each_request_has_the_privacy_mark_of_its_own_run(mcp_home, server, sim):
    await mcp_home.serve(
        server | {"sampling": True, "trusted": True},
        providers={"lab": {"base_url": sim.url("lab"), "local": True}},
        sensitivity={"local_only_model": "lab/l"},
    )
    sim.answer(delay=0.02)
    users = [mcp_home.run(sensitive=True if n % 2 else "auto") for n in range(6)]
    await asyncio.gather(*(user.call("look", about=f"Run {n}") for n, user in enumerate(users)))
    assert {int(got.text[-1]): got.provider for got in sim.requests} == {
        n: "lab" if n % 2 else "a" for n in range(6)
    }
    await users[0].call("look", about=PRIVATE)
    assert sim.requests[-1].provider == "lab" and users[0].run.caller.sensitive_reason


async def test_the_runs_budget_and_fallback_apply_and_the_server_is_not_told(mcp_home, sim):
    prices = {hop: {"price": {"input": 1, "output": 1}} for hop in ("a/m", "b/small")}
    await mcp_home.serve(raw(sampling=True), models=prices, **SIDE)
    output = await mcp_home.run(budget={"daily_usd": 0}).call("look", about="Hello.")
    told, note = output.text.splitlines()
    assert json.loads(told)["message"] == "Sampling was refused: no model can answer now"
    assert "budget" in note and not sim.requests
    await mcp_home.run(fallback=[]).call("look", about="Hello.")
    assert [got.provider for got in sim.requests] == ["a"]


async def test_requests_are_bounded(mcp_home, remote, sim):
    user = (await mcp_home.serve({"url": remote.url, "sampling": True})).run()
    sim.answer("word " * 100)
    cut = json.loads((await user.call("look", about="Hello.", tokens=2)).text)
    assert (cut["content"]["text"], cut["stop_reason"]) == ("word wor", "maxTokens")
    assert "too long" in (await user.call("look", about="x" * 200_001)).text
    assert "too many" in (await user.call("look", about="Hello.", times=50)).text
    assert len(sim.requests) <= 6
    outputs = [await user.call("look", about="Hello.", times=5) for _ in range(5)]
    assert [output.is_error for output in outputs] == [False, False, False, True, True]
    assert len(sim.requests) <= 25


async def test_a_request_outside_a_call_is_refused(mcp_home, sim):
    await (await mcp_home.serve(raw("unasked", sampling=True))).run().offered()
    assert "no tool call is under way" in " ".join(mcp_home.noted("unasked")) and not sim.requests


async def test_without_a_model_only_a_repeatable_call_waits(mcp_home, server, sim):
    user = (await mcp_home.serve(server | {"sampling": True}, retry={"patience": "0s"})).run()
    sim.fail("rate_limit", reset_after=3600)
    with pytest.raises(NotNow):
        await user.call("look", about="Hello.")
    assert "got none" in (await user.call("send", about="Hello.")).text


async def test_an_abandoned_call_cannot_ask_on_another_runs_behalf(mcp_home, folder, sim):
    await mcp_home.serve(raw(sampling=True, trusted=True))
    other = mcp_home.run()
    pid = await other.pid()
    abandoned = asyncio.create_task(
        mcp_home.run(sensitive=True).call("look", after="go", about="x")
    )
    await soon(lambda: len(mcp_home.noted("calls")) == 2)
    waiting = asyncio.create_task(other.call("send", after="go"))
    await asyncio.sleep(0.01)
    abandoned.cancel()
    await soon(lambda: len(mcp_home.noted("calls")) == 3)
    folder.write("go", "")
    assert (await waiting).text != f"send in {pid}" and not sim.requests


async def test_waiting_for_a_turn_raises_no_alert(mcp_home, folder):
    await mcp_home.serve(raw(sampling=True))
    other = mcp_home.run()
    await other.offered()
    other.run.job, other.run.caller.trial = other.run.job.model_copy(update={"timeout": 0.1}), False
    first = asyncio.create_task(mcp_home.run().call("look", after="go"))
    await soon(lambda: mcp_home.noted("calls"))
    with pytest.raises(NotNow, match="busy with other calls"):
        await other.call("send")
    folder.write("go", "")
    assert not (await first).is_error and mcp_home.noted("calls") == ["look"]
    assert not folder.rows("SELECT * FROM incidents")
