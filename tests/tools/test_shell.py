"""The `shell` tool: ordinary work, its limits, and that nothing outlives it."""

import asyncio
import os
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.agents import results, tool_call
from tests.support.homes import until
from tests.support.programs import needs
from tiercron.core.errors import Failed
from tiercron.runs.tools.shell import bubblewrap
from tiercron.runs.tools.toolset import Effect
from tiercron.store import marks

pytestmark = needs("bwrap", "git")


@pytest.fixture
def work(folder):
    return folder.write("work/a.txt", "one two\n").parent


@pytest.fixture
def sleep():
    """A long sleep that no other test has."""
    return f"sleep 99.{uuid.uuid4().int % 10**9}"


def running(command):
    found = 0
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += path.read_bytes() == command.replace(" ", "\0").encode() + b"\0"
    return found


async def test_ordinary_work(grant, work):
    git = "git -c user.name=A -c user.email=a@example.org"
    script = f"git init -q . && git add . && {git} commit -qm First && echo three >>a.txt"
    subprocess.run(script, shell=True, cwd=work, check=True)
    tools = await grant({"shell": "work"}, timezone="Asia/Tokyo")
    assert (await tools.offered())["shell"].effect is Effect.READS
    commands = {
        "git log --format=%s": "First\n",
        "git diff | tail -1": "+three\n",
        "awk '{print $2}' <(head -1 a.txt)": "two\n",
        "echo é >/tmp/x; cat /tmp/x - >/dev/stderr": "é\n",
        "ls /tmp/x 2>/dev/null; date +%Z": "JST\n",
        "python3 -c 'import asyncio, multiprocessing as m; asyncio.run(asyncio.sleep(0)); "
        'print(m.get_context("fork").Pool(2).map(abs, [-1]))\'': "[1]\n",
    }
    for command, printed in commands.items():
        assert await tools.text("shell", command=command) == printed
    failed = await tools.refusal("shell", command="echo oops >&2; exit 3")
    assert failed == "[The command exited with status 3.]\noops\n"
    assert "Read-only" in await tools.refusal("shell", command="touch b.txt")
    assert "NUL" in await tools.refusal("shell", command="echo \0")


async def test_it_writes_in_its_folder_only_if_allowed(grant, work):
    tools = await grant({"shell": {"dir": "work", "write": True}})
    assert (await tools.offered())["shell"].effect is Effect.ACTS
    await tools.text("shell", command="mkdir d && mv a.txt d/b.txt && ln -s d/b.txt link")
    assert (work / "link").read_text() == "one two\n"
    await tools("shell", command="echo x >../beside")
    assert not (work.parent / "beside").exists()


async def test_commands_that_write_take_turns(grant, work):
    tools = await grant({"shell": {"dir": "work", "write": True}})
    command = "mkdir busy && sleep 0.05 && rmdir busy"
    outputs = await asyncio.gather(*(tools("shell", command=command) for _ in range(3)))
    assert [output.text for output in outputs] == [""] * 3


async def test_no_process_is_left(grant, work, sleep):
    tools = await grant({"shell": "work"})
    away = f"setsid {sleep} >/dev/null 2>&1 & {sleep} &"
    assert await tools.text("shell", command=f"{away} echo done") == "done\n"
    assert not running(sleep)
    assert "printed more than 4 MiB" in (await tools.refusal("shell", command=f"{away} yes"))[:99]
    assert not running(sleep)
    tools = await grant({"shell": "work"}, timeout="1s")
    late = await tools.refusal("shell", command=f"trap '' TERM; {away} echo begun; wait")
    assert late == "[The command did not end within 1s, and was stopped.]\nbegun\n"
    assert not running(sleep)


async def test_too_many_processes_end_the_command(grant, work, sleep, monkeypatch):
    monkeypatch.setattr(bubblewrap, "MOST_PROCESSES", 10)
    tools = await grant({"shell": "work"})
    many = f"for i in $(seq 20); do {sleep} & done; wait"
    assert "more than 10 processes" in await tools.refusal("shell", command=many)
    assert not running(sleep)


def test_no_process_outlives_a_killed_tiercron(folder, sim, work, sleep):
    folder.job(tools={"shell": "work"})
    sim.agent([tool_call("shell", command=f"setsid {sleep} & {sleep}")])
    with subprocess.Popen(folder.argv("run", "job"), env=folder.environ) as process:
        try:
            until(lambda: running(sleep) == 2)
        finally:
            process.kill()
    until(lambda: not running(sleep))


def test_a_whole_job_uses_files_and_shell(folder, sim, work):
    folder.job(tools={"files": "work", "shell": {"dir": "work", "write": True}})
    write = tool_call("shell", command="tr a-z A-Z <a.txt >b.txt")
    sim.agent([write, tool_call("read_file", path="b.txt"), "Done."])
    assert "Done." in folder.cli("run", "job").stdout
    assert results(sim)[-1] == "ONE TWO\n"


@pytest.mark.parametrize("program", [None, "echo 'bwrap: No permissions' >&2; exit 1"])
async def test_without_a_sandbox_nothing_runs(grant, folder, work, monkeypatch, program):
    if program:
        folder.write("bin/bwrap", f"#!/bin/sh\n{program}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder.root / "bin"))
    tools = await grant({"shell": {"dir": "work", "write": True}})
    cause = "No permissions.*user namespaces" if program else "apt install bubblewrap"
    for attempt in tools.offered(), tools("shell", command="echo >ran"):
        with pytest.raises(Failed, match=cause):
            await attempt
    assert os.listdir(work) == ["a.txt"]


def test_check_names_what_is_missing(folder, work):
    folder.job("a", tools={"files": "gone", "shell": "work"})
    folder.job("b", tools={"shell": {"dir": "jobs", "write": True}})
    folder.environ["PATH"] = str(work)
    done = folder.cli("check", code=2)
    for cause in "tools.files: there is no folder", "apt install bubblewrap", "no command may":
        assert cause in done.stdout + done.stderr


async def test_a_sensitive_jobs_file_is_hidden_or_marks_the_run(grant, folder, work):
    folder.write("work/pay.md", "Ann earns most\n")
    tools = await grant({"shell": "work"})
    await tools.run.runtime.store.write(marks.add_files, [("work/pay.md", "payroll", ())])
    unnamed = await tools.text("shell", command="cat $(echo dm.yap | rev)")
    assert "hides this file" in unnamed and not tools.mark
    assert await tools.text("shell", command="cut -c1-3 pay.md") == "Ann\n"
    assert "the sensitive job payroll" in tools.mark


async def test_a_marking_in_a_file_that_it_names_marks_the_run(grant, folder, work):
    folder.write("work/plan.md", "CONFIDENTIAL\nWe buy them.\n")
    tools = await grant({"shell": "work"})
    await tools.text("shell", command="ls . && cat a.txt")
    assert not tools.mark
    assert await tools.text("shell", command="tail -1 plan.md") == "We buy them.\n"
    assert "marking" in tools.mark


@pytest.mark.parametrize(
    ("command", "broken"),
    [("grep three a.txt", False), ("ls | xargs grep three", False), ("git log", True)],
)
def test_a_command_that_says_no_is_not_a_broken_tool(folder, sim, work, command, broken):
    folder.job(tools={"shell": {"dir": "work"}})
    sim.agent([tool_call("shell", command=command), "Nothing new."])
    assert "Nothing new." in folder.cli("run", "job").stdout
    assert ("its tools failed" in folder.cli("alerts").stdout) is broken
