"""Whole runs against the official MCP servers. The simulator plays the model."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.agents import results, tool_call
from tests.support.homes import KEYS, until
from tests.support.night import run_now
from tests.support.postgres import free_port
from tiercron.runs.tools.mcp.survey import survey

LIVE = Path(os.environ.get("TIERCRON_LIVE_DIR") or Path(__file__).parents[2] / ".live")
PROGRAMS = LIVE / "mcp/node_modules/.bin"


@pytest.fixture(autouse=True)
def installed(folder):
    if os.environ.get("TIERCRON_LIVE") != "1":
        pytest.skip("needs the official MCP servers: run `make test-live`")
    if not (PROGRAMS / "mcp-server-everything").exists():
        pytest.fail("the MCP servers are missing: run tests/live/setup_mcp.sh")
    folder.environ["PATH"] = os.pathsep.join(
        map(str, (PROGRAMS, LIVE / "node/bin", folder.environ["PATH"]))
    )


async def run(home, sim, grant, *calls):
    """The results of a run that makes these calls, and the server's revision."""
    home.folder.job(tools={"mcp": {"s": grant}})
    sim.agent([*calls, "Done."], provider="a")
    result = await run_now(home.engine)
    assert (result.status, result.output) == ("ok", "Done."), result.reason
    (found,) = await survey(home.engine.runtime, ["s"])
    return results(sim), found.revision


async def test_filesystem(mcp_home, folder, sim):
    notes = folder.write("notes/a.txt", "Grüße").parent
    await mcp_home.serve({"command": "mcp-server-filesystem", "args": ["notes"]})
    (read, _, outside), revision = await run(
        mcp_home,
        sim,
        "all",
        tool_call("s__read_text_file", path=f"{notes}/a.txt"),
        tool_call("s__write_file", path=f"{notes}/b.txt", content="new"),
        tool_call("s__read_text_file", path=f"{folder.root}/.env"),
    )
    assert (read, (notes / "b.txt").read_text(), revision) == ("Grüße", "new", "2025-11-25")
    assert "Access denied" in outside
    reading = await mcp_home.run("read_only").offered()
    assert "s__read_text_file" in reading and "s__write_file" not in reading


async def test_git(mcp_home, folder, sim):
    repo = folder.write("repo/a.txt", "one\n").parent
    git = ["git", "-C", repo, "-c", "user.name=N", "-c", "user.email=n@example.org"]
    for args in ["init", "-q"], ["add", "."], ["commit", "-qm", "Add the first line"]:
        subprocess.run([*git, *args], check=True)
    args = ["-m", "mcp_server_git", "--repository", "repo"]
    await mcp_home.serve({"command": sys.executable, "args": args})
    (log, shown, commit), revision = await run(
        mcp_home,
        sim,
        "read_only",
        tool_call("s__git_log", repo_path=str(repo)),
        tool_call("s__git_show", repo_path=str(repo), revision="HEAD"),
        tool_call("s__git_commit", repo_path=str(repo), message="No"),
    )
    assert "Add the first line" in log and "+one" in shown and "no such tool" in commit
    assert revision == "2026-07-28"


@pytest.fixture(params=["stdio", "http"])
def everything(request, installed, folder):
    if request.param == "stdio":
        yield {"command": "mcp-server-everything", "args": ["stdio"]}
        return
    port = free_port()

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    argv, env = ["mcp-server-everything", "streamableHttp"], folder.environ | {"PORT": str(port)}
    with subprocess.Popen(argv, env=env, stdout=subprocess.DEVNULL) as server:
        try:
            until(listens)
            yield {"url": f"http://127.0.0.1:{port}/mcp"}
        finally:
            server.kill()


async def test_everything(mcp_home, everything, sim):
    side = {"mcp": {"provider": "b", "model": "small"}}
    await mcp_home.serve(everything | {"sampling": True}, auxiliary=side)
    sim.answer("A sampled answer.", provider="b")
    texts, revision = await run(
        mcp_home,
        sim,
        "all",
        [tool_call("s__get-sum", a=17, b=25), tool_call("s__get-tiny-image")],
        tool_call("s__get-resource-links", count=2),
        tool_call("s__get-resource-reference", resourceType="Blob", resourceId=1),
        tool_call("s__get-structured-content", location="Chicago"),
        tool_call("s__trigger-sampling-request", prompt="Say something."),
        tool_call("s__trigger-elicitation-request"),
        tool_call("s__get-env"),
    )
    total, _, links, blob, weather, sampled, asked, env = texts
    assert "42" in total and "data:image/png;base64," in sim.requests[-1].raw.decode()
    assert links.count("[a link to demo://") == 2 and "Resource 1" in blob
    assert "temperature" in json.loads(weather)
    assert "A sampled answer." in sampled and "declined" in asked
    assert "PATH" in json.loads(env) and not json.loads(env).keys() & KEYS.keys()
    assert revision == "2025-11-25"
