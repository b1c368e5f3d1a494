"""Servers for the tests of MCP, and a home in which to call them."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.processes import alive
from tiercron.cli.main import cli
from tiercron.config.catalog import load_job
from tiercron.engine.assembly import open_engine
from tiercron.runs.job_run import JobRun
from tiercron.runs.tools.granted import toolsets
from tiercron.runs.tools.toolset import ToolUse

HERE = Path(__file__).parent
SDK = {"command": sys.executable, "args": [str(HERE / "sdk_server.py")]}


def raw(mode="", **more):
    return {"command": sys.executable, "args": ["-IS", str(HERE / "raw_server.py"), mode], **more}


class ServerUser:
    """One run's use of the server `s`."""

    def __init__(self, run):
        self.run, self._serial = run, count(1)
        self.toolset = toolsets(run)["mcp.s"]

    async def offered(self):
        return {each.tool.name: each for each in await self.toolset.list()}

    async def call(self, tool, /, **arguments):
        key = f"turn/{next(self._serial)}/tool/1"
        return await self.toolset.call(ToolUse(f"s__{tool}", arguments, "id", key, self.run))

    async def pid(self):
        return int((await self.call("look")).text.split()[-1])

    async def finish(self):
        await self.run.closing.aclose()


class McpHome:
    """A home with the one server `s`, and an engine in the test's own process."""

    def __init__(self, folder):
        self.folder, self.engine, self._stack = folder, None, AsyncExitStack()

    async def serve(self, server, **settings):
        self.folder.settings(mcp_servers=None).settings(mcp_servers={"s": server}, **settings)
        if self.engine:
            self.engine.adopt(self.folder.load())
        else:
            self.engine = await self._stack.enter_async_context(open_engine(self.folder.load()))
        return self

    def run(self, grant="all", name="job", **fields):
        self.folder.job(name, tools={"mcp": {"s": grant}}, **fields)
        runtime = self.engine.runtime
        run = JobRun(runtime, self.engine.gateway, load_job(runtime.home, name), runtime.clock())
        return ServerUser(run)

    async def close(self):
        self.engine = None
        await self._stack.aclose()

    def noted(self, file):
        """The words that the raw server has appended to this file."""
        path = self.folder.root / file
        return path.read_text().split() if path.exists() else []


async def soon(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def gone(*pids):
    assert pids
    await soon(lambda: not any(map(alive, pids)))


@pytest.fixture
async def mcp_home(folder):
    mcp_home = McpHome(folder)
    yield mcp_home
    await mcp_home.close()
    await soon(lambda: not any(map(alive, mcp_home.noted("pids"))))


@pytest.fixture(scope="session")
def _remote():
    from tests.support.mcp_servers.http_server import serving

    with serving() as remote:
        yield remote


@pytest.fixture
def remote(_remote):
    _remote.reset()
    return _remote


@pytest.fixture
def command(folder, monkeypatch):
    """Runs the command in the test's process, which has imported the SDK already."""
    monkeypatch.setattr("tiercron.cli.work.log_to_stderr", lambda level: None)

    def command(*args, code=0):
        done = CliRunner().invoke(cli, ["--home", str(folder.root), *args], catch_exceptions=False)
        assert done.exit_code == code, done.output
        return json.loads(done.stdout) if "--json" in args else done

    return command
