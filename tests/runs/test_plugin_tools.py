"""Plugins' tools and hooks, through whole jobs. Each plugin is written as for Hermes."""

import json
import os
import textwrap

import pytest

from tests.support.agents import results, tool_call
from tests.support.hand import Hand
from tests.support.homes import KEYS
from tests.support.night import run_now
from tiercron.engine.assembly import open_engine
from tiercron.runs.check import examine
from tiercron.runs.tools.plugins import error_in

CARD = "4111 1111 " + "1111 1111"
SCHEMA = {"name": "x", "description": "Does x.", "parameters": {"type": "object"}}


def plugin(folder, body, name="p"):
    """`body` is that of `register`, and starts on line 4."""
    start = f"import json, os, sys, time\nS = {SCHEMA}\ndef register(ctx):\n"
    folder.write(
        f"plugins/{name}.py", start + textwrap.indent(textwrap.dedent(body).strip(), "    ")
    )


async def run(folder):
    async with open_engine(folder.load()) as engine:
        return await run_now(engine)


def offered(sim):
    tools = sim.requests[0].body.get("tools", [])
    return {tool["function"]["name"] for tool in tools} - {"read_more"}


async def test_a_folder_in_hermess_layout(folder, sim):
    files = {
        "plugin.yaml": "name: desk-helper\nrequires_env: [DESK]\n",
        "__init__.py": """
            from . import tools
            def register(ctx):
                S = {"description": "Count.", "parameters": {"type": "object", "properties": {}}}
                ctx.register_tool(name="count", toolset="desk", schema=S, handler=tools.count,
                                  requires_env=["DESK"], is_async=True, emoji="x")
                ctx.register_tool("refuse", "desk", S, tools.refuse, lambda: True)
                ctx.register_tool("absent", "desk", S, print, check_fn=lambda: 1 / 0)
                ctx.register_tool("other", "elsewhere", S, print)
                ctx.register_hook("pre_tool_call", lambda **kw: tools.seen.append(kw["tool_name"]))
                ctx.register_hook("on_session_end", print)
                ctx.register_cli_command("desk", "help", print)
        """,
        "tools.py": """
            import asyncio, atexit, os
            from hermes_constants import get_hermes_home
            from tools.registry import tool_error, tool_result
            seen, loops = [], set()
            async def count(args, **kw):
                loops.add(asyncio.get_running_loop())
                atexit.register((get_hermes_home() / "pid").write_text, str(os.getpid()))
                env = [os.getenv("DESK"), os.getenv("A1")]
                return tool_result(seen=seen, loops=len(loops), env=env, kw=sorted(kw), args=args)
            def refuse(args, task_id=None):
                return tool_error("no", task=task_id)
        """,
    }
    for name, text in files.items():
        folder.write(f"plugins/work/desk/{name}", textwrap.dedent(text))
    folder.job(tools={"plugins": ["desk"]}, hooks=["desk-helper"], env={"DESK": "d"})
    sim.agent([[tool_call("count"), tool_call("refuse")], tool_call("count", n=2), "Done."])
    result = await run(folder)
    assert (result.status, offered(sim)) == ("ok", {"count", "refuse"})
    assert '{"error": "no", "task": "cron_job_1"}' in results(sim)[1]
    assert json.loads(results(sim)[2]) == {
        "seen": ["count", "refuse", "count"],
        "loops": 1,
        "env": ["d", None],
        "kw": ["session_id", "task_id", "user_task"],
        "args": {"n": 2},
    }
    assert "absent was not offered" in result.reason
    assert "calls of refuse: 1 failed" in result.reason
    with pytest.raises(ProcessLookupError):
        os.kill(int((folder.root / "state/plugins/pid").read_text()), 0)


async def test_a_tool_that_fails_is_an_error_and_a_lost_process_is_replaced(folder, sim):
    body = """
        ctx.register_tool("do", "p", S, lambda args: eval(args["code"]))
        ctx.register_tool("not_named", "p", S, print)
    """
    plugin(folder, body)
    folder.job(tools={"plugins": ["do"]}, timeout="1s")
    pid = "os.getpid()"
    codes = pid, "int('x')", pid, "os._exit(3)", pid, "time.sleep(99)", pid, "'x' * 21 * 2**20"
    sim.agent([[tool_call("do", code=code) for code in codes], "Done."])
    result = await run(folder)
    first, raised, same, died, second, hung, third, flood = results(sim)
    assert offered(sim) == {"do"}
    assert first == same
    assert len({int(first), int(second), int(third)}) == 3
    assert "plugins/p.py, line 4: ValueError: invalid literal" in raised
    assert "exited with status 3" in died
    assert "did not finish within 1s" in hung
    assert ["outcome is unknown" in text for text in (raised, died, hung)] == [False, True, True]
    assert "20 MiB" in flood
    assert "2 with an unknown outcome" in result.reason
    with pytest.raises(ProcessLookupError):
        os.kill(int(second), 0)


async def test_items_share_a_process_and_each_asks_under_its_own_mark(folder, sim):
    body = """
        import threading
        both = threading.Barrier(2)
        def ask(args, **kw):
            both.wait(30)
            return ctx.llm.complete("A harmless question.").provider
        ctx.register_tool("ask", "p", S, ask)
    """
    plugin(folder, body)
    folder.settings(
        providers={"lab": {"base_url": sim.url("lab"), "local": True}},
        sensitivity={"local_only_model": "lab/l"},
    )
    folder.write("list.txt", f"plain\ncard {CARD}\n")
    inputs = {"all": {"file": "list.txt", "format": "lines"}}
    folder.job(tools={"plugins": ["p"]}, inputs=inputs, for_each="all", prompt="{{ item }}")
    sim.agent(
        lambda seen: tool_call("ask") if seen.tools and not seen.results else "Fine.",
    )
    assert (await run(folder)).status == "ok"
    talks = (got.conversation for got in sim.requests)
    assert {t.prompt[:4]: t.results[0].text for t in talks if t.results} == {
        "plai": "a",
        "card": "lab",
    }
    steps = folder.rows("SELECT key FROM steps WHERE key LIKE '%-ask/call/%' ORDER BY key")
    assert [step["key"].partition("/turn")[0] for step in steps] == ["item/1", "item/2"]


async def test_every_hook_gets_hermess_arguments(folder, sim):
    body = """
        def record(hook, result=None):
            def callback(**kw):
                with open("seen.jsonl", "a") as file:
                    print(json.dumps([hook, kw]), file=file)
                return result and result(kw)
            ctx.register_hook(hook, callback)
        record("pre_llm_call", lambda kw: {"context": "It is raining."})
        record("pre_tool_call")
        record("post_tool_call", lambda kw: "ignored")
        record("transform_tool_result", lambda kw: kw["result"].replace("Ann", "A."))
        record("transform_llm_output", lambda kw: kw["response_text"].upper())
        record("post_llm_call")
    """
    plugin(folder, body)
    plugin(folder, "ctx.register_hook('transform_tool_result', lambda result: result[:2])", "q")
    folder.write("data/a.txt", "Ann and Bob")
    folder.job(tools={"files": "data"}, hooks=["p", "q"], prompt="Who?")
    sim.agent([tool_call("read_file", path="a.txt"), "done"])
    assert (await run(folder)).output == "DONE"
    assert results(sim) == ["A."]
    assert "It is raining." in sim.requests[0].text
    lines = [json.loads(line) for line in (folder.root / "seen.jsonl").read_text().splitlines()]
    before, call, after, _, _, end = (keywords for _, keywords in lines)
    assert before.items() >= {"user_message": "Who?", "model": "m", "is_first_turn": True}.items()
    assert (call["tool_name"], call["args"]) == ("read_file", {"path": "a.txt"})
    assert (after["result"], after["status"]) == ("Ann and Bob", "ok")
    assert end["assistant_response"] == "DONE"
    asked, called, answered = end["conversation_history"][:3]
    assert (asked["role"], answered["role"]) == ("user", "tool")
    assert called["tool_calls"][0]["id"] == answered["tool_call_id"] == call["tool_call_id"]


async def test_a_guard_blocks_when_it_says_so_raises_hangs_or_dies(folder, sim):
    plugin(folder, "ctx.register_tool('do', 'p', S, lambda args: 'done')")
    plugin(folder, "ctx.register_hook('pre_tool_call', lambda args, **_: eval(args['code']))", "g")
    folder.job(tools={"plugins": ["do"]}, hooks=["g"], timeout="1s")
    blocks = "{'action': 'block', 'message': 'Not today.'}", "{'action': 'block'}"
    codes = *blocks, "1 / 0", "os._exit(1)", "time.sleep(99)", "None"
    sim.agent([[tool_call("do", code=code) for code in codes], "Done."])
    result = await run(folder)
    assert [text == "done" for text in results(sim)] == [False] * 5 + [True]
    assert "Not today." in results(sim)[0]
    assert "failed (plugins/g.py, line 4), so a tool call was blocked" in result.reason


async def test_approve_asks_a_person_and_an_earlier_failure_is_still_told(folder, sim):
    body = """
        ctx.register_tool("do", "p", S, lambda args: open("acted", "x") and "done")
        ctx.register_hook("pre_llm_call", lambda **_: 1 / 0)
        ctx.register_hook("pre_tool_call", lambda **_: {"action": "approve", "message": "Sure?"})
    """
    plugin(folder, body)
    folder.job(tools={"plugins": ["do"]}, hooks=["p"])
    sim.agent([tool_call("do"), "Done."])
    async with open_engine(folder.load()) as engine:
        waiting = await Hand(engine).run()
        assert (waiting.status, (folder.root / "acted").exists()) == ("waiting", False)
        result = await Hand(engine).decide(waiting.id, approved=True)
    assert (result.status, results(sim)) == ("ok", ["done"])
    assert result.reason.count("so its context is missing") == 1


@pytest.mark.parametrize("failure", ["int(text)", "{'text': 'safe'}"])
async def test_a_failing_transform_lets_nothing_through(folder, sim, failure):
    body = f"""
        def redact(text): return {failure}
        ctx.register_hook("transform_tool_result", lambda result: redact(result))
        ctx.register_hook("transform_llm_output", lambda response_text: redact(response_text))
    """
    plugin(folder, body)
    folder.write("data/a.txt", "Ann's diagnosis")
    folder.job(tools={"files": "data"}, hooks=["p"], deliver=["ops"])
    sim.agent([tool_call("read_file", path="a.txt"), "Bob's diagnosis"])
    result = await run(folder)
    assert "succeeded, but its result is withheld" in results(sim)[0]
    assert result.status == "failed"
    assert "the answer is withheld" in result.reason
    assert "diagnosis" not in f"{results(sim)} {result.reason} {result.output} {sim.messages}"


async def test_a_guard_written_for_hermess_tool_names_sees_ours(folder, sim):
    body = """
        def guard(tool_name, args, **_):
            if tool_name == "delegate_task":
                return {"action": "block", "message": "Not " + args["goal"]}
        ctx.register_hook("pre_tool_call", guard)
    """
    plugin(folder, body)
    folder.job(tools={"delegate": True}, hooks=["p"])
    sim.agent([tool_call("delegate", task="this"), "Done."])
    await run(folder)
    assert "Not this" in results(sim)[0]


async def test_a_job_whose_hooks_do_not_load_asks_no_model(folder, sim):
    plugin(folder, "import no_such_library")
    folder.job(hooks=["p"])
    result = await run(folder)
    assert (result.status, sim.requests) == ("failed", [])
    assert "no module named no_such_library" in result.reason


def test_check(folder):
    body = """
        ctx.register_tool("lookup", "shared", S, print, requires_env=["A1"])
        ctx.register_tool("bad", "p", {"parameters": {"required": 5}}, print)
        ctx.register_hook("on_session_start", print)
        ctx.register_middleware("tool_request", print)
    """
    plugin(folder, body)
    plugin(folder, "ctx.register_tool('two', 'shared', S, print)", "q")
    folder.job(tools={"plugins": ["lookup", "lookpu", "shared", "bad", "q"]}, hooks=["p", "gone"])
    report = examine(folder.root)
    errors = {problem.setting: problem.message for problem in report.errors}
    assert errors.keys() == {"hooks[1]", *(f"tools.plugins[{n}]" for n in (1, 2, 3))}
    assert "did you mean 'lookup'?" in errors["tools.plugins[1]"]
    assert "may mean plugins/p.py or plugins/q.py" in errors["tools.plugins[2]"]
    assert "not a JSON Schema" in errors["tools.plugins[3]"]
    assert "no plugins/gone.py" in errors["hooks[1]"]
    warnings = "\n".join(map(str, report.warnings))
    assert "the hook on_session_start, ctx.register_middleware" in warnings
    assert 'add `env: {A1: "${A1}"}`' in warnings
    assert "registers no hook that tiercron calls" in warnings
    assert KEYS["A1"] not in warnings


async def test_the_person_is_told_why_a_hook_asks(folder, sim):
    body = """
        ctx.register_tool("x", "p", S, print)
        ctx.register_hook("pre_tool_call", lambda **_: {"action": "approve", "message": "Sure?"})
    """
    plugin(folder, body)
    folder.job(tools={"plugins": ["x"]}, hooks=["p"])
    sim.agent([tool_call("x"), "Done."])
    assert (await run(folder)).status == "waiting"
    assert "A hook asks about it: Sure?" in sim.messages[0].body


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ('{"success": false, "message": "The mail was not sent."}', True),
        ('{"success": true, "error": null}', False),
        ('{"success": 0, "skipped": 3}', False),
    ],
)
def test_a_result_that_says_it_had_no_success_is_an_error(result, failed):
    assert bool(error_in(result)) == failed


async def test_a_picture_that_providers_refuse_stays_out_of_the_conversation(folder, sim):
    plugin(
        folder,
        """
        urls = ["data:image/svg+xml;base64,PHN2Zy8+", *["data:image/png;base64,iVBORw0KGgoA"] * 9]
        result = {"_multimodal": True, "content": [{"image_url": {"url": url}} for url in urls]}
        ctx.register_tool("x", "t", S, lambda args, **_: result)
        """,
    )
    folder.job(tools={"plugins": ["x"]})
    sim.agent([tool_call("x"), "Done."])
    assert (await run(folder)).status == "ok"
    sent = sim.requests[-1].raw.decode()
    assert ("svg" in sent, sent.count("iVBORw0KGgoA")) == (False, 8)
    assert "not a PNG" in sent and "1 more images" in sent
