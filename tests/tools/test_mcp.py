"""What a job is offered of a server, and what its calls give."""

import asyncio
import json
import re

import pytest

from tests.support.agents import results, tool_call
from tests.support.homes import KEYS, until
from tests.support.mcp_servers import SDK, alive, gone, raw
from tests.support.mcp_servers.sdk_server import ODD_NAMES, PNG
from tests.support.night import run_now
from tiercron.config.catalog import load_job
from tiercron.config.problems import ConfigError
from tiercron.core.errors import Failed
from tiercron.core.messages import Image
from tiercron.core.redaction import redact
from tiercron.runs.check import examine
from tiercron.runs.tools.mcp import connection
from tiercron.runs.tools.mcp.toolset import offered_name
from tiercron.runs.tools.toolset import Effect

URL = "http://127.0.0.1/mcp"  # Never called.


@pytest.mark.parametrize(
    ("servers", "error"),
    [
        ({"s": {"trusted": True}}, "mcp_servers.s: needs a `command` that starts the server, or"),
        ({"s": {"command": "x", "url": URL}}, "mcp_servers.s: has both `command` and `url`"),
        ({"s": {"url": URL, "env": {"A": "b"}}}, "with `url`, use `headers`"),
        ({"s": {"command": "x", "headers": {"A": "b"}}}, "with `command`, use `env`"),
        ({"s": {"url": "desk.example"}}, "mcp_servers.s.url: must be an address"),
        ({"s": {"command": "x", "env": {"A=b": "c"}}}, "is not a variable's name"),
        ({"a__b": {"command": "x"}}, "mcp_servers.a__b: a server's name starts with a letter"),
        ({"a_": {"command": "x"}}, "a server's name starts with a letter"),
    ],
)
def test_a_wrong_server_is_named_with_its_line(folder, servers, error):
    with pytest.raises(ConfigError, match=rf"tiercron.yaml:\d+: .*{re.escape(error)}"):
        folder.settings(mcp_servers=servers).load()


@pytest.mark.parametrize(
    ("mcp", "error"),
    [
        ({"gti": "all"}, "tools.mcp.gti: unknown server 'gti'; did you mean 'git'?"),
        ({"git": "git_log"}, "not 'git_log'; put even one tool in [brackets]"),
        ({"git": "readonly"}, "did you mean 'read_only'?"),
        ({"git": []}, "must be all, read_only or a list of tools"),
        ({"git": [["a"]]}, "must list the names of tools"),
        ({"git": None}, "tools.mcp.git: is empty"),
        (["git"], "tools.mcp: must say what the job may use of each server"),
    ],
)
def test_a_wrong_grant_says_what_to_write(folder, mcp, error):
    folder.settings(mcp_servers={"git": {"command": "x"}}).job(tools={"mcp": mcp})
    with pytest.raises(ConfigError, match=re.escape(error)):
        load_job(folder.load(), "job")


def test_the_secrets_of_servers_are_redacted(folder):
    a, b, c, d, e, f = secrets = [f"{n}" + "q7Zx9" + "Lm2Pw8Rt" + "5Vb3" for n in "abcdef"]
    program = {"command": "x", "env": {"API_TOKEN": a, "REGION": "eu-central-1"}}
    program["args"] = ["--api-key", b, f"postgresql://me:{c}@db/x", "--repository", "../some/repo"]
    web = {"url": f"{URL}/s/{d}?key={e}", "headers": {"Authorization": f"Bearer {f}"}}
    folder.settings(mcp_servers={"program": program, "web": web}).load()
    assert [redact(secret) for secret in secrets] == ["[redacted]"] * 6
    assert redact("eu-central-1 ../some/repo") == "eu-central-1 ../some/repo"


def test_check_starts_no_server_and_finds_a_missing_program(folder):
    servers = {"s": raw(), "lost": {"command": "no-such-server"}, "spare": {"command": "./nor"}}
    folder.settings(mcp_servers=servers).job(tools={"mcp": {"s": "all", "lost": "all"}})
    report = examine(folder.root)
    assert [problem.setting for problem in report.errors] == ["mcp_servers.lost.command"]
    assert "mcp_servers.spare.command" in [problem.setting for problem in report.warnings]
    assert not (folder.root / "pids").exists()


async def test_grants_effects_and_names(mcp_home, remote):
    await mcp_home.serve({"url": remote.url})
    user = mcp_home.run()
    offered = await user.offered()
    effects = [offered[f"s__{name}"].effect for name in ("look", "set", "send", "ask")]
    assert effects == [Effect.READS, Effect.IDEMPOTENT, Effect.ACTS, Effect.ACTS]
    assert len(offered) == 10 and all(each.leaves for each in offered.values())
    assert all(re.fullmatch(r"s__[\w-]{1,61}", name) for name in offered)
    for name in ODD_NAMES:
        assert (await user.call(offered_name("s", name)[3:])).text.startswith(f"{name} in ")
    assert list(await mcp_home.run("read_only").offered()) == ["s__look", "s__think"]
    narrow = mcp_home.run(["set", "look"])
    assert list(await narrow.offered()) == ["s__set", "s__look"]
    assert (await narrow.call("send")).is_error and ("send", {}) not in remote.calls
    with pytest.raises(Failed, match=r"has no tool sned; .* these: a\.b, .* send, set") as caught:
        await mcp_home.run(["look", "sned"]).offered()
    assert type(caught.value) is Failed

    await mcp_home.serve({"url": remote.url, "trusted": True})
    assert not any(each.leaves for each in (await mcp_home.run().offered()).values())


async def test_a_grant_that_gives_nothing_fails_the_run(mcp_home):
    await mcp_home.serve(raw("unmarked"))
    with pytest.raises(Failed, match=r"marks no tool as read-only; .* these: send"):
        await mcp_home.run("read_only").offered()


async def test_every_kind_of_result_becomes_text_or_images(mcp_home, remote):
    user = (await mcp_home.serve({"url": remote.url})).run()
    output = await user.call("look", give="kinds")
    assert output.images == (Image(PNG, "image/png"),) * 2 and not output.is_error
    assert output.text.splitlines() == [
        "plain",
        "[6 bytes of image/svg+xml, which cannot be shown]",
        "[10 bytes of audio/wav, which cannot be shown]",
        "[a link to demo://link: Link]",
        "[demo://text]",
        "inner",
        "[demo://csv]",
        "a,é",
        "[demo://zip]",
        "[30 bytes of application/zip, which cannot be shown]",
    ]
    data = {"issues": ["a long title"] * 5}
    whole = json.dumps(data)
    for texts, expected in ([], whole), ([whole], whole), (["Five."], f"Five.\n{whole}"):
        assert (await user.call("look", give="data", texts=texts, data=data)).text == expected
    failed = await user.call("send", give="error", half="\ud83d")
    assert (failed.text, failed.is_error, failed.unknown) == ("no such issue", True, False)
    assert json.loads((await user.call("ask")).text) == {"action": "decline"}


async def test_a_program_starts_in_the_home_with_only_its_own_variables(mcp_home, folder):
    folder.environ |= {"CLOUD_PASSWORD": "x", "OPENAI_API_KEY": "y", "HTTPS_PROXY": "http://p"}
    folder.write(".env", f"A1={KEYS['A1']}\nMINE=given\nOTHER=withheld\n")
    server = raw(env={"OWN": "${MINE}"})
    line = " ".join([server.pop("command"), *server.pop("args")])
    user = (await mcp_home.serve(server | {"command": line})).run()
    cwd, env = json.loads((await user.call("look", do="env")).text)
    assert cwd == str(folder.root) and env["OWN"] == "given" and env["HTTPS_PROXY"] == "http://p"
    assert env.keys() - {"TIERCRON_PROCESS"} <= {
        "OWN",
        "HTTPS_PROXY",
        "PATH",
        "HOME",
        "LANG",
        "TMPDIR",
        "PWD",
        "LC_CTYPE",
    }


async def test_runs_share_a_server_until_it_is_idle(mcp_home, monkeypatch):
    monkeypatch.setattr(connection, "IDLE", 0)
    await mcp_home.serve(raw())
    first, second = mcp_home.run(), mcp_home.run()
    assert not mcp_home.noted("pids")
    pid, same = await asyncio.gather(first.pid(), second.pid())
    await first.finish()
    await asyncio.sleep(0.01)
    assert pid == same == await second.pid()
    await second.finish()
    await gone(*mcp_home.noted("pids"))
    assert mcp_home.noted("goodbyes") == [str(pid)]
    assert await mcp_home.run().pid() != pid


async def test_an_edit_restarts_a_server_for_new_runs_only(mcp_home):
    before = (await mcp_home.serve(raw(trusted=True))).run()
    pid = await before.pid()
    await mcp_home.serve(raw(trusted=True), concurrency=3)
    unaffected = mcp_home.run()
    assert await unaffected.pid() == pid
    await unaffected.finish()
    await mcp_home.serve(raw())
    assert await mcp_home.run().pid() != pid
    assert await before.pid() == pid
    await before.finish()
    await gone(pid)


async def test_a_whole_run_with_an_sdk_server_over_stdio(mcp_home, folder, sim):
    await mcp_home.serve(SDK)
    folder.job(tools={"mcp": {"s": ["look", "send"]}})
    sim.agent([[tool_call("s__look"), tool_call("s__send"), tool_call("s__set")], "Done."])
    result = await run_now(mcp_home.engine)
    assert (result.status, result.output) == ("ok", "Done.")
    looked, sent, refused = results(sim)
    pid = looked.split()[-1]
    assert (sent, "no such tool" in refused, alive(pid)) == (f"send in {pid}", True, True)
    await mcp_home.close()
    assert not alive(pid)


def test_tools_and_doctor(folder, command):
    plugin = (
        "def register(ctx):\n    ctx.register_tool('lookup', 't', {'description': 'D'}, print)\n"
    )
    folder.write("plugins/p.py", plugin)
    folder.settings(mcp_servers={"s": raw(), "bad": raw("die")})
    folder.job(tools={"mcp": {"s": ["look", "send"]}, "delegate": True}, confirm=["s__send"])
    listed = [
        (t["name"], t["effect"], t["confirm"]) for t in command("tools", "job", "--json")["tools"]
    ]
    assert listed[:2] == [("s__look", "read-only", False), ("s__send", "acts", True)]
    assert "delegate" in [name for name, *_ in listed]

    done = command("tools", code=1)
    assert re.search(r"set +mcp.s +idempotent\n.*\nlookup +plugins/p.py +acts +D", done.stdout)
    cause = "exited with status 3 (its stderr ends: out of cheese)"
    assert f"the MCP server bad {cause}" in done.stderr

    servers = command("doctor", "--json", code=1)["servers"]
    assert [(s["name"], s["revision"], s["tools"], s["cause"]) for s in servers] == [
        ("bad", None, 0, cause),
        ("s", "2025-11-25", 3, None),
    ]
    until(lambda: not any(map(alive, (folder.root / "pids").read_text().split())))
    assert not (folder.root / "calls").exists()
