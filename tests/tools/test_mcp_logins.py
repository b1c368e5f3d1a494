"""Logins to remote servers."""

import asyncio
import subprocess

import httpx
import pytest

from tests.support.mcp_servers import McpHome
from tests.support.postgres import SharedHome, postgres  # noqa: F401
from tiercron.core.errors import NotNow, UsageError
from tiercron.core.redaction import redact
from tiercron.runs.tools.mcp.logins import Login

LOG_IN = "run `tiercron auth login s`"


def browse(said):
    httpx.get(said.split()[1], follow_redirects=True, trust_env=False).raise_for_status()


async def log_in(home):
    runtime, visits = home.engine.runtime, []
    login = Login(runtime, "s", runtime.home.settings.mcp_servers["s"])
    await login.sign_in(
        lambda said: visits.append(asyncio.create_task(asyncio.to_thread(browse, said)))
    )
    await asyncio.gather(*visits)


@pytest.fixture
def protected(remote, monkeypatch):
    monkeypatch.setattr("webbrowser.open", lambda *_: pytest.fail("a browser was opened"))
    remote.protected = True
    return remote


def test_login_list_and_remove_as_commands(folder, protected, command):
    folder.settings(mcp_servers={"s": {"url": protected.url}})
    argv = folder.argv("auth", "login", "s")
    with subprocess.Popen(argv, env=folder.environ, stdout=subprocess.PIPE, text=True) as process:
        browse(process.stdout.readline())
        assert "Logged in to s, which has 10 tools." in process.communicate()[0]
    assert command("auth", "list", "s", "--json") == [
        {"provider": "mcp:s", "label": "login", "source": "login"}
        | {"requests": None, "cooldowns": [], "expired": False}
    ]
    folder.settings(mcp_servers=None)
    assert command("auth", "remove", "s").stdout == "Removed the login to s.\n"
    assert not folder.rows("SELECT * FROM server_logins")


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_a_login_is_shared_and_refreshed_once(request, folder, protected, database, sim):
    if database == "postgresql":
        folder = SharedHome(folder.root / "x", sim, request.getfixturevalue("postgres").create())
    homes = McpHome(folder), McpHome(folder)
    try:
        await homes[0].serve({"url": protected.url})
        with pytest.raises(NotNow, match=f"needs a login; {LOG_IN}"):
            await homes[0].run().offered()
        await log_in(await homes[1].serve({"url": protected.url}))
        await homes[1].close()
        await homes[1].serve({"url": protected.url})
        users = [home.run() for home in homes for _ in range(3)]
        await asyncio.gather(*(user.offered() for user in users))

        protected.access.clear()
        outputs = await asyncio.gather(*(user.call("send") for user in users))
        assert not any(output.is_error for output in outputs)
        assert (protected.refreshes, len(protected.calls)) == (1, 6)
        assert {redact(token) for token in (*protected.access, *protected.refresh)} == {
            "[redacted]"
        }
    finally:
        for home in homes:
            await home.close()


async def test_a_login_that_fails_makes_the_run_wait(mcp_home, protected):
    await log_in(await mcp_home.serve({"url": protected.url}))
    user = mcp_home.run()
    await user.offered()
    protected.access.clear()
    protected.refresh.clear()
    with pytest.raises(NotNow, match=f"no longer accepts its login; {LOG_IN}"):
        await user.call("send")
    await log_in(mcp_home)
    assert not (await user.call("send")).is_error
    protected.access.clear()
    protected.token_status = 503
    with pytest.raises(NotNow, match="cannot be refreshed now"):
        await user.call("send")
    assert len(protected.calls) == 1


async def test_the_next_login_asks_for_the_rights_that_a_run_lacked(mcp_home, protected):
    protected.needs = {"send": "write", "set": "admin"}
    await log_in(await mcp_home.serve({"url": protected.url}))
    user = mcp_home.run()
    for tool in "send", "set":
        with pytest.raises(NotNow, match=f"needs more rights than its login has; {LOG_IN}"):
            await user.call(tool)
    await log_in(mcp_home)
    assert [(await user.call(tool)).is_error for tool in ("send", "look")] == [False, False]
    assert "does not allow this to the account" in (await user.call("set")).text


async def test_an_edited_url_is_not_sent_the_old_token(mcp_home, protected):
    await log_in(await mcp_home.serve({"url": protected.url}))
    await mcp_home.serve({"url": f"{protected.url}?other"})
    with pytest.raises(NotNow, match="needs a login"):
        await mcp_home.run().offered()
    assert not any("authorization" in headers for headers in protected.headers)


async def test_a_server_that_registers_nobody_says_what_to_do(mcp_home, protected):
    protected.registers = False
    with pytest.raises(UsageError, match=r"put a token in mcp_servers\.s\.headers"):
        await log_in(await mcp_home.serve({"url": protected.url}))
