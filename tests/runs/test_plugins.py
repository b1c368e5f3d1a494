import asyncio
import os
import shutil
import textwrap
import time
from pathlib import Path

import pytest

from tests.support.calls import LAB, MAIN, OTHER, PRIVATE, gateway_with, hops, provider
from tiercron import Blocked, Failed, NotNow, PluginLlmTrustError
from tiercron.drill.simulator import ANSWER, Response
from tiercron.failover.call import Caller
from tiercron.llm.auxiliary import Bounds
from tiercron.runs.plugins import forks, listing, process
from tiercron.runs.plugins.host import list_commands, run_plugin
from tiercron.runs.plugins.layout import plugins_of

__all__ = ["gateway_with", "provider"]

MANY = 400 if os.environ.get("TIERCRON_LONG") else 20
SCORE = """
def register(ctx):
    def score(raw):
        r = ctx.llm.complete_structured(instructions="Rate urgency from 0 to 1.",
            input=[{"type": "text", "text": raw}], json_schema={"type": "object"}, purpose="triage")
        return str(r.parsed)
    ctx.register_command(name="score", handler=score, description="Rate a message", args_hint="<text>")
"""  # noqa: E501


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "plugins").mkdir()
    return tmp_path / "plugins"


def write(folder, body, kind="def"):
    """A plugin whose command `go` has this body, which starts on line 4."""
    body = textwrap.indent(textwrap.dedent(body).strip(), " " * 8)
    (folder / "p.py").write_text(
        f"import os, sys, time, tiercron\ndef register(ctx):\n    {kind} go(args):\n{body}\n"
        "    ctx.register_command('go', go)\n"
    )


async def run(gateway, command="go", args="text", caller=None, chain=None, timeout=60):
    return await run_plugin(
        gateway,
        caller or Caller(),
        Bounds(),
        command,
        args,
        chain=chain,
        env={"GIVEN": "yes"},
        timeout=timeout,
    )


async def test_a_plugin_needs_no_settings(gateway_with, provider, folder):
    (folder / "triage.py").write_text(SCORE, encoding="utf-8-sig", newline="\r\n")
    provider.answer('{"urgency": 0.9}')
    gateway = await gateway_with()
    result = await run(gateway, "score")
    assert (result.output, result.answer.hop) == ("{'urgency': 0.9}", MAIN)
    assert (await run(gateway, "score", chain=(OTHER,))).answer.hop == OTHER
    found = await list_commands(gateway.home)
    assert found.commands == {"score": listing.Command("triage", "Rate a message", "<text>")}
    with pytest.raises(Failed, match="input is empty"):
        await run(gateway, "score", "")
    with pytest.raises(Failed, match="did you mean score"):
        await run(gateway, "scor")


async def test_the_examples(gateway_with, provider, folder):
    shutil.copytree(Path(__file__).parents[2] / "plugins", folder, dirs_exist_ok=True)
    gateway = await gateway_with()
    assert (await run(gateway, "tldr")).output == ANSWER
    provider.answer('{"tasks": [{"action": "Ship", "due": "Friday"}, {"action": "Rest"}]}')
    assert (await run(gateway, "paste-to-tasks")).output == "- [ ] Ship (Friday)\n- [ ] Rest"
    with pytest.raises(Failed, match=r"tldr\.py, line \d+: there is no text"):
        await run(gateway, "tldr", "")


async def test_ten_calls_are_under_way_at_once(gateway_with, provider, folder):
    everyone = asyncio.Barrier(10)

    async def when_all_have_come(got):
        await everyone.wait()
        return {"choices": [{"message": {"content": got.text}, "finish_reason": "stop"}]}

    provider.route("/other/v1/chat/completions", when_all_have_come)
    body = """
        import asyncio
        results = await asyncio.gather(*(ctx.llm.acomplete(str(n)) for n in range(10)))
        return "".join(result.text for result in results)
    """
    write(folder, body, "async def")
    assert (await run(await gateway_with(), chain=(OTHER,))).output == "0123456789"


async def test_the_child_is_light_has_no_keys_and_may_print(gateway_with, folder, monkeypatch):
    monkeypatch.setenv("KEY_A", "first-fake-key")
    body = """
        print('{"output": "forged"}' * 100_000); os.system("echo noise; cat")
        text = ctx.llm.complete(args).text
        heavy = {"pydantic", "httpx", "sqlalchemy", "asyncio", "yaml"} & set(sys.modules)
        return [text, sorted(heavy), os.getenv("KEY_A"), os.getenv("KEY_B"), os.getenv("GIVEN")]
    """
    write(folder, body)
    assert (await run(await gateway_with())).output == f'["{ANSWER}", [], null, null, "yes"]'


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("int(args)", Failed, r"^plugins/p\.py, line 4: ValueError$"),
        ("sys.exit(0)", Failed, "SystemExit"),
        ("os._exit(0)", Failed, "exited before it answered"),
        ("os.kill(os.getpid(), 9)", Failed, "signal 9"),
        ("time.sleep(300)", Failed, "did not finish within 2s"),
        ("while True: ctx.llm.complete('again')", Failed, "did not finish within 2s"),
        ("return 'x' * 21 * 2**20", Failed, "20 MiB"),
        ("ctx.llm.complete('x', model='y')", PluginLlmTrustError, "allow_model_override"),
        (f"ctx.llm.complete({PRIVATE!r})", Blocked, "local"),
    ],
)
async def test_failures(gateway_with, provider, folder, body, kind, words):
    write(folder, body)
    with pytest.raises(Failed, match=words) as caught:
        await run(await gateway_with(), timeout=2 if "2s" in words else 60)
    kinds = Blocked, PluginLlmTrustError, NotNow, Failed
    assert kind is next(each for each in kinds if isinstance(caught.value, each))


async def test_errors_can_be_caught_and_calls_cancelled(gateway_with, provider, folder):
    provider.raw(Response.hang(), provider="other", times=1)
    provider.fail("quota", provider="other")
    body = """
        import asyncio
        caught = []
        for options, wait in ({}, 0.5), ({"model": "y"}, 60), ({"max_tokens": 0}, 60), ({}, 60):
            try:
                await asyncio.wait_for(ctx.llm.acomplete("x", **options), wait)
            except (TimeoutError, tiercron.Failed, ValueError) as error:
                caught.append(type(error).__name__)
        return " ".join(caught)
    """
    write(folder, body, "async def")
    result = await run(await gateway_with(), chain=(OTHER,))
    assert result.output == "TimeoutError PluginLlmTrustError ValueError NotNow"


async def test_waiting_for_a_route_is_not_the_plugins_time(gateway_with, provider, folder):
    write(folder, "return ctx.llm.complete(args)")
    provider.fail("rate_limit", reset_after=3, times=1)
    caller = Caller(wait_until=time.time() + 60)
    result = await run(await gateway_with(), caller=caller, chain=(OTHER,), timeout=2)
    assert result.output == ANSWER


async def test_sensitive_arguments_keep_every_call_local(gateway_with, provider, folder):
    write(folder, "return ctx.llm.complete(args[-8:]).provider")
    gateway = await gateway_with(sensitivity={"local_only_model": "lab/l"})
    assert (await run(gateway, args=PRIVATE)).output == "lab"
    assert hops(provider) == [LAB]


async def test_a_degraded_answer_is_the_one_reported(gateway_with, provider, folder):
    write(folder, "ctx.llm.complete('a'); ctx.llm.complete('b')")
    provider.fail("malformed", times=1)
    result = await run(await gateway_with(fallback_providers=["other/o"], retry={"attempts": 3}))
    assert (hops(provider), result.answer.hop, result.output) == ([MAIN, OTHER, MAIN], OTHER, "")


async def test_broken_plugins_harm_no_other(gateway_with, folder, monkeypatch):
    write(folder, "from _helper import WORD; return WORD")
    for name, source in {
        "_helper": "WORD = 'fine'",
        "a-hang": "import time; time.sleep(300)",
        "computed": "def register(ctx): ctx.register_command('x' + 'y', str.upper)",
        "empty": "",
        "missing": "import no_such_library  # 'lost'",
        "typo": "\ndef register(:",
    }.items():
        (folder / f"{name}.py").write_text(source)
    gateway = await gateway_with()
    monkeypatch.setattr(process, "LOAD_TIMEOUT", 600)
    assert (await run(gateway)).output == "fine"
    assert (await run(gateway, "xy")).output == "TEXT"
    with pytest.raises(Failed, match="no module named no_such_library"):
        await run(gateway, "lost")
    monkeypatch.setattr(process, "LOAD_TIMEOUT", 2)
    found = await list_commands(gateway.home)
    assert set(found.commands) == {"go", "xy"}
    assert "did not load within 2s" in found.errors["plugins/a-hang.py"]
    assert "no register(ctx)" in found.errors["plugins/empty.py"]
    assert "typo.py, line 2: SyntaxError" in found.errors["plugins/typo.py"]


async def test_a_listing_follows_edits_and_refuses_a_clash(gateway_with, folder, tmp_path):
    source = "open('loads', 'a').write('x')\ndef register(ctx): ctx.register_command('go', str)"
    (folder / "a.py").write_text(source)
    (folder / "b.py").write_text(source.replace("go", "other"))
    gateway = await gateway_with()
    assert await list_commands(gateway.home) == await list_commands(gateway.home)
    assert (tmp_path / "loads").read_text() == "xx"
    (folder / "b.py").write_text(source)
    assert "both register go" in (await list_commands(gateway.home)).errors["plugins/b.py"]
    with pytest.raises(Failed, match="both register go"):
        await run(gateway)


async def test_runs_share_nothing_and_each_loads_only_its_own_plugin(gateway_with, folder):
    source = """if True:
        import builtins, os
        open("loads", "a").write(__file__[-4])
        def go(args):
            found = [hasattr(builtins, "left"), os.getenv("LEFT"), os.listdir().count("plugins")]
            builtins.left = os.environ["LEFT"] = "behind"
            os.chdir("plugins")
            return found
        def register(ctx): ctx.register_command("go", go)
    """
    (folder / "a.py").write_text(source)
    (folder / "b.py").write_text(source.replace('"go"', '"other"'))
    gateway = await gateway_with()
    assert [(await run(gateway)).output for _ in range(2)] == ["[false, null, 1]"] * 2
    (folder / "a.py").write_text(source.replace("return found", "return 'edited'"))
    assert (await run(gateway)).output == "edited"
    assert (folder.parent / "loads").read_text() == "aaa"


async def test_a_run_outlives_its_fork_server_and_the_next_gets_another(gateway_with, folder):
    write(folder, "return ctx.llm.complete(args).text")
    gateway = await gateway_with()
    async with listing.owner_process(gateway.home, "go", {"GIVEN": "yes"}) as running:
        server = [*forks._servers.values()][-1].process
        server.kill()
        server.wait()
        assert (await run(gateway)).output == ANSWER
        assert running.usable


async def test_pythons_own_variables_take_effect(gateway_with, folder, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/helper.py").write_text("NAME = 'found'")
    (folder / "p.py").write_text(
        "import helper\ndef register(ctx): ctx.register_command(helper.NAME, str)"
    )
    home = (await gateway_with()).home
    assert (await listing.owner(home, "found", {"PYTHONPATH": "lib"})).id == "p"
    with pytest.raises(Failed, match="no module named helper"):
        await listing.owner(home, "found", {})
    failure = await listing.load_once(home, {"PYTHONHASHSEED": "x"}, plugins_of(home.root)[0])
    assert "could not be started" in str(failure) and "PYTHONHASHSEED" in failure.output


async def test_many_start_at_once(gateway_with, folder):
    write(folder, "return os.getpid()")
    gateway = await gateway_with()
    results = await asyncio.gather(*(run(gateway) for _ in range(MANY)))
    assert len({result.output for result in results}) == MANY
