"""Servers that are down, hang, die, flood or make noise."""

import asyncio
import os
import re
import signal
import socket
import subprocess

import pytest

from tests.support.agents import results, tool_call
from tests.support.mcp_servers import alive, gone, raw, soon
from tests.support.night import run_now
from tiercron.core.errors import Failed, NotNow
from tiercron.runs.tools.mcp import connection, servers, stdio
from tiercron.runs.tools.mcp.faults import Unavailable

STDOUT = "flooded stdout with output that answers no request"
FAULTS = {
    "die": "exited with status 3",
    "flood": STDOUT,
    "notify": STDOUT,
    "ping": STDOUT,
    "huge": "sent a message over the limit of 20 MiB",
    "stderr": "flooded stderr with over 20 MiB",
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(stdio, "_MOST_LINES", 1000)
    monkeypatch.setattr(stdio, "_STDERR_WATCH", 0.01)


@pytest.mark.parametrize(
    ("mode", "cause"),
    [
        *FAULTS.items(),
        ("hang", "did not start within 500ms"),
        ("list-die", "exited with status 3 when asked for its tools (its stderr ends: out of"),
        ("pages", "went past the limit of 200 pages"),
    ],
)
async def test_a_server_that_cannot_start_makes_the_run_wait(mcp_home, mode, cause):
    user = (await mcp_home.serve(raw(mode))).run(timeout="500ms" if mode == "hang" else "1m")
    with pytest.raises(NotNow, match=re.escape(f"the MCP server s {cause}")):
        await user.offered()
    await soon(lambda: mode == "hang" or mcp_home.noted("pids"))
    await asyncio.gather(*map(gone, mcp_home.noted("pids")))


async def test_a_listing_that_hangs_ends_the_server(mcp_home):
    lease = servers.Lease(
        (await mcp_home.serve(raw("list-hang"))).engine.runtime, "s", _s(mcp_home)
    )
    hung = lease.connection()
    await soon(lambda: hung.started)
    with pytest.raises(Unavailable, match="did not answer within 50ms when asked for its tools"):
        await hung.tools(0.05)
    await gone(*mcp_home.noted("pids"))


def _s(mcp_home):
    return mcp_home.engine.runtime.home.settings.mcp_servers["s"]


@pytest.mark.parametrize("mode", ["noise", "empty-cursor", "strict"])
async def test_oddities_that_do_no_harm(mcp_home, mode):
    user = (await mcp_home.serve(raw(mode))).run()
    assert len(await user.offered()) == 3
    assert (await user.call("look", do="half")).text == "a?"
    refused = await user.call("send", do="refuse")
    assert "the error -32602 (not that)" in refused.text and not refused.unknown


@pytest.mark.parametrize(("do", "cause"), FAULTS.items())
async def test_an_action_that_is_cut_off_is_never_sent_again(mcp_home, do, cause):
    user = (await mcp_home.serve(raw())).run()
    output = await user.call("send", do=do)
    assert output.is_error and output.unknown and cause in output.text
    assert mcp_home.noted("calls") == ["send"]
    await gone(*mcp_home.noted("pids"))
    assert not (await user.call("look")).is_error


async def test_an_answer_that_is_not_mcp_leaves_the_outcome_unknown(mcp_home):
    output = await (await mcp_home.serve(raw())).run().call("send", do="invalid")
    assert output.unknown and "not valid MCP" in output.text
    assert mcp_home.noted("calls") == ["send"]


async def test_a_repeatable_call_is_sent_once_more(mcp_home):
    user = (await mcp_home.serve(raw())).run()
    assert not (await user.call("set", do="die", once=True)).is_error
    output = await user.call("look", do="die")
    assert output.text == "The MCP server s exited with status 3 (its stderr ends: out of cheese)."
    assert output.is_error and mcp_home.noted("calls") == ["set", "set", "look", "look"]


async def test_stderr_is_withheld_once_a_sensitive_run_has_used_the_server(mcp_home):
    await mcp_home.serve(raw(trusted=True))
    await mcp_home.run(sensitive=True).call("look")
    output = await mcp_home.run().call("send", do="die")
    assert output.text == "The MCP server s exited with status 3."


async def hurried(mcp_home):
    """A run whose calls time out at once, on a server that has had time to start."""
    user = mcp_home.run()
    await user.offered()
    user.run.job = user.run.job.model_copy(update={"timeout": 0.2})
    return user


async def test_a_hung_call_ends_its_server(mcp_home):
    user = await hurried(await mcp_home.serve(raw()))
    output = await user.call("send", do="hang")
    assert output.unknown and re.search(r"did not answer within \d+ms", output.text)
    await gone(*mcp_home.noted("pids"))
    assert len(mcp_home.noted("calls")) <= 1


async def test_a_hung_call_spares_another_runs_call_and_state(mcp_home, folder, monkeypatch):
    monkeypatch.setattr(connection, "_PROBE", 30)
    other = (await mcp_home.serve(raw())).run()
    pid = await other.pid()
    slow = asyncio.create_task(other.call("send", after="go"))
    assert (await (await hurried(mcp_home)).call("send", do="hang")).unknown
    assert await mcp_home.run().pid() != pid
    folder.write("go", "")
    assert (await slow).text == f"send in {pid}"
    assert await other.pid() == pid
    await other.finish()
    await gone(pid)


async def test_a_call_that_blocks_the_server_moves_other_runs_to_a_new_one(mcp_home, monkeypatch):
    monkeypatch.setattr(connection, "_PROBE", 0.05)
    other = (await mcp_home.serve(raw())).run()
    pid = await other.pid()
    assert (await (await hurried(mcp_home)).call("send", do="hang", block=True)).unknown
    await gone(pid)
    assert await other.pid() != pid


async def test_a_cancelled_call_ends_its_server(mcp_home):
    call = asyncio.create_task((await mcp_home.serve(raw())).run().call("send", do="hang"))
    await soon(lambda: mcp_home.noted("calls"))
    call.cancel()
    await gone(*mcp_home.noted("pids"))


async def test_a_server_that_died_while_idle_is_started_again(mcp_home):
    user = (await mcp_home.serve(raw())).run()
    pid = await user.pid()
    os.kill(pid, signal.SIGKILL)
    await gone(*mcp_home.noted("pids"))
    await soon(lambda: not mcp_home.engine.runtime.shared(servers.Servers)._open)
    assert not (await user.call("send")).is_error


async def test_killing_tiercron_ends_the_server_and_its_child(mcp_home, folder, sim):
    folder.settings(mcp_servers={"s": raw()}).job(tools={"mcp": {"s": "all"}})
    sim.agent([tool_call("s__send", do="hang", block=True)])
    with subprocess.Popen(folder.argv("run", "job"), env=folder.environ) as process:
        try:
            await soon(lambda: mcp_home.noted("calls"))
            assert all(map(alive, mcp_home.noted("pids")))
        finally:
            process.kill()
    await gone(*mcp_home.noted("pids"))


async def test_a_missing_program_says_what_to_do(mcp_home):
    user = (await mcp_home.serve({"command": "no-such-server"})).run()
    with pytest.raises(Failed, match="no program 'no-such-server'; install it, or") as caught:
        await user.offered()
    assert type(caught.value) is Failed


async def test_an_outage_is_tried_seldom_and_told_once(mcp_home, folder, sim):
    await mcp_home.serve(raw("die"))
    sim.agent([tool_call("s__send", do="die"), "Done."])
    for name in "abc":
        folder.job(name, tools={"mcp": {"s": "all"}})
        assert "the MCP server s exited" in (await run_now(mcp_home.engine, name)).reason
    assert len(mcp_home.noted("pids")) == 4 and not sim.sent(provider="a")
    await mcp_home.close()
    (alert,) = sim.messages
    assert alert.title == "tiercron: the MCP server s cannot be used"
    assert "out of cheese" in alert.body and "a, b, c" in alert.body

    await mcp_home.serve(raw())
    result = await run_now(mcp_home.engine, "a")
    assert result.status == "ok" and "1 with an unknown outcome" in result.reason
    assert "outcome of this call is unknown" in results(sim)[0]
    assert folder.rows("SELECT healed_at FROM incidents WHERE subject = 'server:s'")[0]["healed_at"]


async def test_the_pause_grows_to_five_minutes(mcp_home):
    runtime = (await mcp_home.serve(raw())).engine.runtime
    shared, now, pauses = servers.Servers(runtime), 0, []
    runtime.clock, real = lambda: now, runtime.clock
    for _ in range(8):
        for _ in range(3):
            outage = shared.note_outage("s", _s(mcp_home), Unavailable(""), only_calls=False)
        pauses.append(outage.retry_at - now)
        now = outage.retry_at
    runtime.clock = real
    assert pauses == [5, 10, 20, 40, 80, 160, 300, 300]


async def test_a_url_that_is_down_or_wrong(mcp_home, remote):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        await mcp_home.serve({"url": f"http://127.0.0.1:{unused.getsockname()[1]}/mcp"})
        with pytest.raises(NotNow, match="cannot be reached"):
            await mcp_home.run().offered()
    await mcp_home.serve({"url": remote.origin})
    with pytest.raises(NotNow, match=r"HTTP 404 .*check mcp_servers\.s\.url"):
        await mcp_home.run().offered()
    for remote.status, cause in (401, "401; check the token in"), (503, "HTTP 503$"):
        await mcp_home.serve({"url": remote.url, "headers": {"Authorization": f"{remote.status}"}})
        with pytest.raises(NotNow, match=cause):
            await mcp_home.run().offered()
        assert remote.headers[-1]["authorization"] == str(remote.status)


@pytest.mark.parametrize("old", [False, True], ids=["2026", "2025"])
async def test_over_http_only_what_was_surely_not_done_is_done_again(mcp_home, remote, old):
    remote.old = old
    user = (await mcp_home.serve({"url": remote.url})).run()
    for fault, cause in ("drop", "broke off"), (502, "HTTP 502"), (500, "HTTP 500"):
        remote.faults = [fault]
        output = await user.call("send", n=fault)
        assert output.unknown and cause in output.text
    assert [given["n"] for _, given in remote.calls] in ([], ["drop"])

    remote.faults = ["drop"]
    assert not (await user.call("set")).is_error
    remote.faults = [504, 504]
    assert "HTTP 504" in (await user.call("look")).text
    remote.faults = [413]
    refused = await user.call("send")
    assert "HTTP 413" in refused.text and not refused.unknown
    remote.status = 502
    assert (await user.call("send")).unknown
    with pytest.raises(NotNow, match="HTTP 502"):
        await user.call("send")
    remote.status, remote.faults = None, [429]
    with pytest.raises(NotNow, match="HTTP 429"):
        await user.call("send")

    remote.calls.clear()
    remote.forget = old
    assert not (await user.call("send")).is_error and len(remote.calls) == 1


async def test_over_http_a_huge_or_hung_call_spares_the_others(mcp_home, remote):
    other = (await mcp_home.serve({"url": remote.url, "headers": {"Authorization": "x"}})).run()
    slow = asyncio.create_task(other.call("send", sleep=0.5))
    assert (await (await hurried(mcp_home)).call("send", sleep=600)).unknown
    huge = await other.call("send", give="huge")
    assert huge.unknown and "over the limit of 20 MiB" in huge.text
    assert not (await slow).is_error and len(remote.calls) <= 3
