"""What `check`, `drill`, `--dry-run` and the forecast tell of an agent, with no action made."""

import json

import pytest

from tests.agent.test_show import here, in_order
from tests.support.agents import tool_call
from tiercron.core.messages import Usage
from tiercron.runs.check import examine

FILES = {"files": "notes"}
PRICES = {"a/m": {"price": {"input": 1, "output": 2}, "context": 100_000}}
PLUGIN = """
from pathlib import Path

def register(ctx):
    Path(__file__).with_name("loaded").touch()
    schema = {"name": "wipe", "description": "Wipe.", "parameters": {"type": "object"}}
    act = lambda *args, **more: Path(__file__).with_name("acted").touch()
    ctx.register_tool(name="wipe", toolset="chores", schema=schema, handler=act)
    ctx.register_hook("pre_llm_call", act)
"""


@pytest.fixture
def home(folder, monkeypatch):
    monkeypatch.setattr("tiercron.cli.rehearse._unwind_on_signals", lambda: None)
    folder.write("notes/a.md", "A note.")
    return folder


def drilled(home, *args):
    return json.loads(here(home, "drill", *args, "--json"))


def path(job):
    return [(a["turn"] or a["task"], a["provider"], a["outcome"]) for a in job["attempts"]]


def test_a_drill_moves_a_conversation_in_the_middle_and_reaches_no_tool(home, sim):
    home.write("plugins/chores.py", PLUGIN)
    servers = {"desk": {"url": sim.route("/mcp", "")}, "own": {"command": "touch", "args": "ran"}}
    home.settings(fallback_providers=["b/spare"], mcp_servers=servers)
    mcp = {"desk": "all", "own": "all"}
    tools = FILES | {"mcp": mcp, "plugins": "wipe", "shell": {"dir": "notes", "write": True}}
    checks = {"json_schema": {"type": "object", "required": ["n"]}, "expect": "output.n > 1"}
    home.job(tools=tools, confirm="wipe", hooks="chores", skills="gone", max_turns=1, **checks)
    home.job("plain")
    before = sorted(home.root.rglob("*"))
    found = drilled(home, "--fail", "a=quota")
    job, _ = found["jobs"]
    assert (job["status"], job["degraded"], job["model"]) == ("ok", True, "b/spare")
    assert (path(job)[0], path(job)[-1]) == ((1, "a", "ok"), (2, "b", "ok"))
    assert [alert["title"] for alert in found["alerts"]] == ["tiercron: the a pool is exhausted"]
    in_order(
        here(home, "drill", "job", "--fail", "a=quota"),
        "job: would finish on a fallback\n    a/m (turn 1): A1 ok\n",
        "    a/m (turn 2): A1 quota 402, A2 quota 402\n    b/spare (turn 2): B1 ok\n",
    )
    calm = drilled(home)
    assert (calm["jobs"][0]["status"], calm["alerts"], calm["single_points"]) == ("ok", [], [])
    assert (sim.requests, sim.visits, sim.messages) == ([], [], [])
    assert sorted(home.root.rglob("*")) == before


def test_a_drill_finds_all_that_an_agent_cannot_do_without(home):
    home.settings(auxiliary={task: {"model": "b/m"} for task in ("approval", "skills_hub")})
    home.job("acts", tools={"plugins": "wipe"}, approve_tools="It is harmless.")
    home.job("chooses", tools=FILES, skills="auto")
    home.job("each", tools=FILES, inputs={"x": {"file": "x"}}, for_each="x", confirm="read_file")
    home.job("later", tools=FILES, inputs={"x": {"job": "chooses"}})
    found = drilled(home)
    assert {job["job"]: job["status"] for job in found["jobs"]} == dict.fromkeys(
        ["acts", "chooses", "each", "later"], "ok"
    )
    acts, chooses, each, _ = map(path, found["jobs"])
    assert (acts[-1], chooses[0]) == (("approval", "b", "ok"), ("skills_hub", "b", "ok"))
    assert sorted(each) == [(1, "a", "ok")] * 3 + [(2, "a", "ok")] * 3
    assert all("a" in point["providers"] for point in found["single_points"])
    assert len(found["single_points"]) == 4


def test_a_plain_jobs_expect_is_not_asked_of_a_drills_answer(home):
    home.job(expect="'Monday' in output")
    assert drilled(home)["jobs"][0]["status"] == "ok"


def test_a_dry_run_lists_the_tools_and_prices_the_first_turn_and_the_last(home, sim):
    home.write("plugins/chores.py", PLUGIN)
    home.settings(models=PRICES)
    home.job(tools=FILES | {"plugins": "wipe"}, hooks="chores", confirm="wipe", max_turns=3)
    plan = json.loads(here(home, "run", "job", "--dry-run", "--json"))
    first = plan["usage"]
    assert first["input_tokens"] > len(json.dumps(plan["request"]["tools"])) / 5
    assert plan["max_turns_cost_usd"] == pytest.approx(3 * first["cost_usd"] + 3 * 6500e-6)
    in_order(
        here(home, "run", "job", "--dry-run"),
        "tools       list_files, read_file, search_files, wipe (confirm), read_more\n",
        " for the first turn, for about ",
        " if all 3 are used",
    )
    assert not sim.requests and not list(home.root.rglob("acted"))


def test_the_forecast_prices_whole_conversations(home, sim):
    home.settings(models=PRICES).job(schedule="@daily", tools=FILES | {"delegate": True})

    def row():
        (found,) = json.loads(here(home, "route", "--jobs", "--json"))
        return found["estimated"], found["turns"], found["monthly_usd"] / found["runs_per_month"]

    estimated, turns, each = row()
    assert (estimated, turns) == (True, 25) and 1.5 < each < 25 * 0.101
    assert "taken to use `max_turns`" in here(home, "route", "--jobs")
    script = [tool_call("list_files"), tool_call("delegate", task="Help."), "Done."]
    sim.agent(lambda s: "Yes." if s.prompt == "Help." else script[s.turn], usage=Usage(1000, 100))
    here(home, "run", "job")
    sim.agent(["Done."], usage=Usage(1000, 100))
    here(home, "run", "job")
    assert row() == (False, 2.5, pytest.approx(2.5 * 0.0012))


@pytest.mark.parametrize(
    ("tools", "said"),
    [
        ({}, "names no tool; write `tools: {files: notes}`"),
        ({"files": None, "delegate": False}, "names no tool"),
        (["files", "mcp"], "as in `tools: {files: notes, mcp: {git: read_only}}`"),
        ("shell, delegate", "as in `tools: {shell: work, delegate: true}`"),
        ([{"files": "notes"}], "as in `tools: {files: notes, "),
        ([], "as in `tools: {files: notes, "),
        (True, "as in `tools: {files: notes, "),
        ({"files": True}, "`files` is no switch; write `files: notes`"),
        ({"fetch": "no"}, "`fetch` is no switch"),
    ],
)
def test_check_shows_the_form_of_tools(home, tools, said):
    home.job(tools=tools)
    (error,) = examine(home.root).errors
    assert str(error).startswith("jobs/job.yaml:1: tools: ") and said in str(error)


@pytest.mark.parametrize(
    ("tools", "name", "said"),
    [
        (FILES, "read_file", None),
        (FILES, "read_files", "did you mean 'read_file'?"),
        (FILES, "shell", "no tool 'shell'"),
        (FILES, "read_more", "no tool 'read_more'"),
        ({"delegate": True}, "read_more", None),
        ({"mcp": {"desk": ["close"]}}, "desk__close", None),
        ({"mcp": {"desk": ["close"]}}, "close", "did you mean 'desk__close'?"),
        ({"mcp": {"desk": ["close"]}}, "desk__open", "no tool 'desk__open'"),
        ({"mcp": {"desk": "all"}}, "desk__open", None),
        ({"mcp": {"desk": "all"}}, "open", "is written desk__NAME"),
        ({"plugins": "chores"}, "wipe", None),
        ({"plugins": "chores"}, "chores", "choose from wipe"),
    ],
)
def test_check_finds_a_name_in_confirm_that_is_no_tool(home, sim, tools, name, said):
    if "plugins" in tools:
        home.write("plugins/chores.py", PLUGIN)
    home.settings(mcp_servers={"desk": {"url": sim.route("/mcp", "")}})
    home.job(tools=tools, confirm=[name])
    errors = [str(error) for error in examine(home.root).errors]
    assert [said in error and "confirm" in error for error in errors] == ([True] if said else [])
    assert not sim.visits


def test_check_warns_when_nobody_could_be_asked(home):
    home.job(tools=FILES, confirm="read_file")
    assert "be asked" not in str(examine(home.root).warnings)
    home.settings(alerts={"to": []})
    assert "nobody would be asked" in str(examine(home.root).warnings)
