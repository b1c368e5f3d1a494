"""The example agents, through the real command, on real git repositories."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.agents import results, tool_call
from tests.support.examples import copy_home
from tests.support.programs import needs

pytestmark = needs("git")

# The tools of the official git server that the example names, under the same names and hints.
SERVER = f"""#!{sys.executable}
import subprocess
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server, READS = MCPServer("git"), ToolAnnotations(read_only_hint=True)

def git(repo, *args):
    return subprocess.check_output(["git", "-C", repo, *args], stdin=subprocess.DEVNULL, text=True)

@server.tool(annotations=READS)
def git_status(repo_path: str) -> str:
    return git(repo_path, "status", "--short")

@server.tool(annotations=READS)
def git_diff_unstaged(repo_path: str) -> str:
    return git(repo_path, "diff")

@server.tool()
def git_add(repo_path: str, files: list[str]) -> str:
    return git(repo_path, "add", *files)

@server.tool()
def git_commit(repo_path: str, message: str) -> str:
    return git(repo_path, "commit", "-m", message)

@server.tool()
def git_reset(repo_path: str) -> str:
    return git(repo_path, "reset")

server.run()
"""


@pytest.fixture
def home(folder):
    return copy_home(folder)


def enable(home, name):
    path = home.root / f"jobs/{name}.yaml"
    path.write_text(re.sub(r"(?m)^enabled: .*\n", "", path.read_text()))


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        self.git("init")
        for setting in ("user.name", "A"), ("user.email", "a@example.org"):
            self.git("config", *setting)
        self.git("config", "commit.gpgsign", "false")

    def git(self, *args, **variables):
        env = {"PATH": os.environ["PATH"]} | variables
        return subprocess.check_output(["git", "-C", self.path, *args], env=env, text=True)

    def commit(self, name, text, message, hours_ago):
        (self.path / name).write_text(text)
        self.git("add", name)
        at = f"{int(time.time()) - hours_ago * 3600} +0000"
        self.git("commit", "-m", message, GIT_COMMITTER_DATE=at)


def test_the_review_opens_files_around_the_days_commits(home, sim):
    repo = Repository(home.root.parent / "repo")
    repo.commit("report.py", "from stats import *\n\nprint(mean([]))\n", "Add the report", 30)
    repo.git("switch", "-c", "mean")
    repo.commit("stats.py", "def mean(v):\n    return sum(v) / len(v)\n", "Add the mean", 28)
    repo.git("switch", "-")
    merged_at = f"{int(time.time()) - 3600} +0000"
    repo.git("merge", "--no-ff", "--no-edit", "mean", GIT_COMMITTER_DATE=merged_at)
    enable(home, "commit-review")
    verdict = "stats.py:2 divides by zero for report.py:3."
    looks = [tool_call("search_files", pattern="mean"), tool_call("read_file", path="report.py")]
    sim.agent([*looks, verdict])
    assert home.cli("run", "commit-review").stdout == f"{verdict}\n"
    prompt = sim.requests[0].conversation.prompt
    assert "+def mean(v):" in prompt and "Add the report" not in prompt
    found, opened = results(sim)
    assert "report.py:3" in found and "print(mean([]))" in opened
    assert [(message.target, message.body) for message in sim.messages] == [("me", verdict)]
    assert home.json("run", "commit-review")["status"] == "skipped" and len(sim.requests) == 3


def test_the_wiki_is_committed_only_after_approve(home, sim):
    wiki = Repository(home.root.parent / "wiki")
    wiki.commit("index.md", "# Wiki\n", "Begin", 30)
    (wiki.path / "backups.md").write_text("# Backups\n")
    home.write("bin/mcp-server-git", SERVER).chmod(0o755)
    home.environ["PATH"] = f"{home.root / 'bin'}{os.pathsep}{os.environ['PATH']}"
    enable(home, "commit-wiki")
    sim.agent(
        [
            tool_call("git__git_status", repo_path="../wiki"),
            tool_call("git__git_add", repo_path="../wiki", files=["backups.md"]),
            tool_call("git__git_commit", repo_path="../wiki", message="Add the page on backups"),
            "Committed.",
        ]
    )
    assert "tiercron approve 1" in home.cli("run", "commit-wiki", code=1).stderr
    (question,) = sim.messages
    assert question.target == "ops" and "Add the page on backups" in question.body
    assert wiki.git("log", "--format=%s") == "Begin\n" and "backups.md" in results(sim)[0]
    assert "git__git_reset" not in sim.requests[0].conversation.tools

    assert home.cli("approve", 1).stdout == "Committed.\n"
    assert wiki.git("log", "--format=%s") == "Add the page on backups\nBegin\n"
    assert len(sim.requests) == 4 and sim.messages[1].target == "me"


@needs("bwrap")
def test_each_pushed_commit_is_reviewed_once_however_old_it_is(home, sim):
    page = (Path(__file__).parents[2] / "docs/how-to/review-yesterdays-commits.md").read_text()
    home.write("jobs/pushed.yaml", page.partition("# jobs/pushed-commits.yaml")[2].split("```")[0])
    shared, clone = Repository(home.root.parent / "shared"), home.root.parent / "repo"
    shared.commit("a.py", "a", "Before the tag", 1)
    shared.git("clone", ".", clone)
    shared.git("-C", clone, "tag", "reviews-begin")
    sim.agent(["Fine."])

    def reviewed():
        home.cli("run", "pushed")
        return re.findall(r"[0-9a-f]{40} ([A-Z][\w ]+)", sim.requests[-1].text)

    shared.commit("b.py", "b", "Made long ago", 1000)
    assert reviewed() == ["Made long ago"]
    shared.git("commit", "--amend", "-m", "Pushed by force")
    assert reviewed() == ["Pushed by force"]
    shared.commit("c.py", "c", "Added later", 1)
    assert reviewed() == ["Added later"]
