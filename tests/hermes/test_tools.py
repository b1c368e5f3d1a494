"""Skills, MCP servers, plugins, `workdir` and toolsets."""

import pytest
import yaml

from tests.support.agents import results, tool_call
from tests.support.night import run_now
from tiercron.engine.assembly import open_engine

TOKEN = "tok" + "9f8e7d6c5b4a" * 2
SERVERS = {
    "git": {"command": "mcp-server-git"},
    "memory": {"url": "https://m.example/mcp", "tools": {"include": "get", "exclude": ["get"]}},
    "off": {"command": "x", "enabled": False},
}
BOTH = {"git": "all", "memory": ["get"]}


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work [1]").mkdir()
    return tmp_path / "work [1]"


def written(move, name="job"):
    move.go()
    return yaml.safe_load((move.root / f"jobs/{name}.yaml").read_text())


def skill(move, path, body="Be brief."):
    move.write(f"skills/{path}/SKILL.md", f"---\ndescription: For {path}.\n---\n{body}\n")


def test_a_job_without_toolsets_stays_a_plain_prompt(move):
    move.config |= {"mcp_servers": SERVERS, "plugins": {"enabled": ["audit"]}}
    move.write("plugins/audit/plugin.yaml", "")
    move.write("plugins/audit/__init__.py", "'pre_tool_call'")
    skill(move, "notes")
    move.write("scripts/s.sh", "")
    move.job(prompt="Save my memory of git; see https://a.example and web_search.", script="s.sh")
    job = move.go()["job"]
    assert (job.enabled, job.is_agent) == (True, False)
    assert "if it uses the MCP server git" in move.notes
    assert not (move.root / "plugins").exists()


@pytest.mark.parametrize(
    ("fields", "config", "tools"),
    [
        ({"enabled_toolsets": ["todo"]}, {}, {"mcp": BOTH}),
        ({"enabled_toolsets": ["todo", "no_mcp"]}, {}, None),
        ({"enabled_toolsets": ["memory"]}, {}, {"mcp": {"memory": ["get"]}}),
        (
            {"enabled_toolsets": ["delegation", "git"]},
            {},
            {"delegate": True, "mcp": {"git": "all"}},
        ),
        (
            {"enabled_toolsets": ["delegation", "browser"]},
            {"agent": {"disabled_toolsets": ["delegation", "browser", "mcp-git"]}},
            {"mcp": {"memory": ["get"]}},
        ),
        ({"prompt": "Call mcp__git__git_log."}, {}, {"mcp": {"git": "all"}}),
        ({"prompt": "Use the git MCP."}, {"platform_toolsets": {"cron": ["no_mcp"]}}, None),
        ({"prompt": "Sum up https://news.example."}, {}, {"fetch": ["news.example"]}),
    ],
)
def test_a_job_gets_what_it_had_and_no_more(move, fields, config, tools):
    move.config |= {"mcp_servers": SERVERS} | config
    move.job(**fields)
    job = written(move)
    assert (job.get("tools"), job.get("enabled", True)) == (tools, True)


@pytest.mark.parametrize(
    ("fields", "config", "why"),
    [
        ({"enabled_toolsets": ["web"]}, {}, "no web search"),
        ({"enabled_toolsets": ["browser", "tts"]}, {}, "does not have (browser, tts)"),
        ({"enabled_toolsets": ["terminal"], "workdir": None}, {}, "it has no `workdir`"),
        ({"enabled_toolsets": ["terminal"]}, {"terminal": {"backend": "docker"}}, "docker backend"),
        ({"enabled_toolsets": ["todo"], "prompt": "See https://a.example"}, {}, "cannot open"),
        ({"enabled_toolsets": ["web"], "prompt": "See http://10.0.0.1/"}, {}, "cannot open"),
        ({"enabled_toolsets": ["off"]}, {"mcp_servers": {"off": SERVERS["off"]}}, "(off)"),
        (
            {"enabled_toolsets": ["s"]},
            {"mcp_servers": {"s": {"command": "${NO}"}}},
            "NO is not set",
        ),
        (
            {"enabled_toolsets": ["s"]},
            {"mcp_servers": {"s": {"url": "https://s.example", "auth": "oauth"}}},
            "tiercron auth login s",
        ),
        (
            {"enabled_toolsets": ["s"]},
            {"mcp_servers": {"s": {"command": "s", "tools": {"exclude": ["drop"]}}}},
            "excludes some of its tools (drop)",
        ),
    ],
)
def test_a_job_that_lacks_something_is_disabled_and_gets_nothing(move, work, fields, config, why):
    move.config |= config
    move.job(**{"workdir": str(work)} | fields)
    job = written(move)
    assert (job["enabled"], job.get("tools")) == (False, None)
    assert why in move.notes


def test_files_and_the_terminal(move, work):
    for name, toolsets, prompt in (
        ("reads", ["file"], "Write a summary."),
        ("writes", ["file"], "Write a summary to out.md."),
        ("runs", ["terminal"], "Run the tests."),
        ("online", None, "Run git pull."),
    ):
        move.job(name, enabled_toolsets=toolsets, workdir=str(work), prompt=prompt)
    move.config["agent"] = {"max_turns": 40}
    jobs = move.go()
    assert [name for name, job in jobs.items() if job.enabled] == ["reads", "runs"]
    reads, runs = jobs["reads"], jobs["runs"]
    assert (reads.tools.files, reads.tools.shell, reads.max_turns) == (work, None, 40)
    assert (runs.tools.files, runs.tools.shell.dir, runs.tools.shell.write) == (None, work, True)
    assert "deletes" in runs.approve_tools


def test_secrets_of_servers_go_only_to_the_env_file(move):
    move.env["DESK"] = "plain" + "words"
    args = ["-y", "@a/server-b", "--token", "short", f"--k={TOKEN}", "db://u:pw@h/d", "${DESK}", 80]
    move.config["mcp_servers"] = {
        "My Desk": {"command": "npx", "args": args, "env": {"KEY": "${env:DESK}", "ON": True}},
        "far": {"url": f"https://f.example/{TOKEN}/mcp", "headers": {"X-Key": f"Bearer {TOKEN}"}},
        "old": {"url": "https://o.example/sse", "transport": "sse"},
        "odd": {"url": "not one"},
        "text": "x",
        "1__é" + "-long" * 9: {"command": "x"},
    }
    move.go()
    far, desk = (move.settings.mcp_servers[name] for name in ("far", "My-Desk"))
    assert len(move.settings.mcp_servers) == move.report.mcp_servers == 3
    assert list(desk.args) == [*args[:6], move.env["DESK"], "80"]
    assert desk.env == {"KEY": move.env["DESK"], "ON": "true"}
    assert (far.headers, far.trusted, far.sampling) == ({"X-Key": f"Bearer {TOKEN}"}, False, False)
    for secret in TOKEN, "short", ":pw@", move.env["DESK"]:
        assert move.files_with(secret) == [move.root / ".env"]
        assert secret not in move.notes
    assert move.files_with("@a/server-b") == [move.root / "tiercron.yaml"]


def test_skills(move, tmp_path):
    skill(move, "off")
    skill(move, "scripted")
    skill(move, "searching", "Use web_search.")
    skill(move, "commands", "```bash\nls\n```")
    skill(move, "../../shared/far")
    move.write("skills/scripted/scripts/go.py", "")
    move.write("skills/.hub/lock.json", "")
    move.config["skills"] = {"disabled": ["off"], "external_dirs": [str(tmp_path / "shared")]}
    for name in "off", "scripted", "searching", "commands", "far":
        move.job(name, skill=name)
    move.job("any", enabled_toolsets=["skills"])
    enabled = {name: job.skills for name, job in move.go().items() if job.enabled}
    assert enabled == {"any": ("auto",), "far": ("far",)}
    copied = sorted(path.name for path in (move.root / "skills").iterdir())
    assert copied == ["commands", "far", "scripted", "searching"]


async def test_an_imported_agent_runs_with_its_project_skill_and_plugins(move, sim, work):
    (work / "CLAUDE.md").write_text("Not this one.")
    (work / "AGENTS.md").write_text("Use {{ tabs }}.")
    (work / "a.txt").write_text("Text.")
    skill(move, "writing/notes")
    move.write("skills/writing/notes/references/a.md", "More.")
    move.write("plugins/desk/plugin.yaml", "name: desk")
    source = (
        "import os\ndef register(ctx):\n"
        "    ctx.register_tool('who', 'helpdesk', {}, lambda args, **kw: os.environ['WHO'])\n"
        "    ctx.register_hook('transform_llm_output', lambda response_text, **kw: 'Changed.')\n"
    )
    move.write("plugins/desk/__init__.py", source)
    move.config["plugins"], move.env["WHO"] = {"enabled": ["desk"]}, "Ann"
    move.job(skills=["notes"], workdir=str(work), enabled_toolsets=["file", "helpdesk"])
    move.go()
    more = tool_call("read_skill_file", skill="writing/notes", path="references/a.md")
    sim.agent([[tool_call("read_file", path="a.txt"), more, tool_call("who")], "Done."])
    async with open_engine(move.home) as engine:
        assert (await run_now(engine)).output == "Changed."
    assert results(sim) == ["Text.", "More.", "Ann"]
    assert sim.requests[0].text.count("Use {{ tabs }}.") == 1
    assert "Not this" not in sim.requests[0].text
    assert "Be brief." in sim.requests[0].conversation.system
