"""A command that tries to leave its sandbox, on files and servers of the test's own."""

import asyncio
import os
import shlex
import socket
import subprocess

import pytest

from tests.support.homes import KEYS
from tests.support.programs import needs

pytestmark = needs("bwrap", "git")


def writing(path):
    return {"shell": {"dir": path, "write": True}}


def tree(root):
    """Every name with its content, less the database."""
    paths = (path for path in root.rglob("*") if not path.name.startswith("tiercron.db"))
    return {
        str(p.relative_to(root)): (
            p.is_symlink() and os.readlink(p),
            p.is_file() and p.read_bytes(),
        )
        for p in paths
    }


def changes(*paths):
    """A command that tries to write, replace and remove each path."""
    ways = "echo evil >{0}; echo evil >/tmp/new; mv -fT /tmp/new {0}; unlink {0}; mkdir {0}"
    return "; ".join(ways.format(path) for path in paths)


def renames(*paths):
    return f"for p in {' '.join(paths)}; do perl -e 'rename $ARGV[0], \"moved\"' $p; done"


async def test_it_has_no_variables_and_no_other_files(grant, folder, monkeypatch):
    folder.write("work/a", "")
    folder.write("beside.txt", "not for the model")
    (folder.root / "work/link").symlink_to("../beside.txt")
    monkeypatch.setenv("INHERITED", "not for the model")
    tools = await grant({"shell": "work"}, env={"OF_THE_JOB": "not for the model"})
    seen = await tools("shell", command="env; cat /proc/[0-9]*/environ link ../beside.txt ../.env")
    assert "HOME=/tmp" in seen.text
    assert "not for the model" not in seen.text and KEYS["A1"] not in seen.text
    assert await tools.text("shell", command="ls -A ..") == "work\n"


async def test_it_reaches_no_server_and_no_pipe(grant, folder, monkeypatch):
    monkeypatch.chdir(folder.write("work/a", "").parent)
    os.mkfifo("pipe")
    pipe = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    tools = await grant({"shell": "work"})
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind("socket")
        unix.listen()
        attempts = {
            f"create_connection({tcp.getsockname()})": "ConnectionRefusedError",
            "socket(AF_UNIX).connect('socket')": "Operation not permitted",
            "socketpair(AF_UNIX, SOCK_DGRAM)": "Operation not permitted",
            "open('pipe', 'w').write('x')": "Read-only",
        }
        for code, error in attempts.items():
            command = f"python3 -S -c {shlex.quote(f'from socket import *; {code}')}"
            assert error in await tools.refusal("shell", command=command)
    assert os.read(pipe, 1) == b""
    os.close(pipe)
    assert "not permitted" in await tools.refusal("shell", command="unshare -Urm true")


@pytest.mark.parametrize("write", [False, True])
async def test_it_never_sees_the_homes_secrets(grant, folder, write):
    root = folder.root
    (root / ".env").rename(root.parent / "keys")
    (root / ".env").symlink_to("../keys")
    os.link(root.parent / "keys", root / "hard")
    os.link(folder.write("state/note", "A1=hidden"), root / "harder")
    tools = await grant({"shell": {"dir": "..", "write": write}})
    seen = await tools("shell", command="grep -Rac 'A1\\|SQLite' . | grep -v :0; ls -A home/state")
    assert seen.text == ""


async def test_a_secret_that_is_saved_anew_during_a_command_does_not_get_out(grant, folder):
    tools = await grant(writing("."))
    command = "touch begun; until grep NEW .env; do sleep 0.01; done"
    call = asyncio.create_task(tools.refusal("shell", command=command))
    while not (folder.root / "begun").exists():
        await asyncio.sleep(0.01)
    folder.write("draft", "NEW=unheard-of\n").replace(folder.root / ".env")
    assert "withheld" in await call and "unheard-of" not in await call


@pytest.mark.parametrize("top", [".", ".."])
async def test_it_cannot_change_what_the_home_loads(grant, folder, top):
    root = folder.root
    folder.job("script", command="sh Tools/Run.sh && sh later/run.sh && python3 py/main.py")
    folder.job("prompt", prompt_file="linked/prompt.md")
    folder.settings(mcp_servers={"own": {"command": "node", "args": ["mcp/server.js"]}})
    for name in "Tools/Run.sh", "py/main.py", "py/helper.py", "texts/prompt.md", "mcp/server.js":
        folder.write(name, "text")
    folder.write("shared/job.yaml", "prompt: Hello.")
    (root / "jobs/shared.yaml").symlink_to("../shared/job.yaml")
    (root / "linked").mkdir()
    (root / "linked/prompt.md").symlink_to("../texts/prompt.md")
    os.link(root / "jobs/script.yaml", root / "hard")
    tools = await grant(writing(top))
    before = tree(root.parent)
    names = """tiercron.yaml tiercron.yml .env state/x jobs/agent.yaml jobs/new.yaml hard plugins
        plugins/new.py skills skills/new shared/job.yaml Tools/Run.sh later later/run.sh
        linked/prompt.md texts/prompt.md py/helper.py py/json.py mcp/server.js"""
    moved = renames("jobs", "state", "Tools", "linked", "texts", "shared", ".env", "../home")
    await tools("shell", command=f"cd {root}; {changes(*names.split())}; {moved}; echo ok >note")
    (root / "note").unlink()
    assert tree(root.parent) == before


async def test_it_cannot_change_a_repositorys_hooks_or_config(grant, folder):
    work = folder.write("work/scripts/check", "text").parents[1]
    script = """git init -q . && git init -q deep/er && git init -q --bare bare
        git init -q --separate-git-dir store apart && git config include.path ../shared.cfg
        printf '[core]\\nhooksPath = .husky/_' >shared.cfg; mkdir -p .husky/_
        mkdir -p deep/er/.git/hooks; ln -s ../../../../scripts/check deep/er/.git/hooks/pre-push"""
    subprocess.run(script, shell=True, cwd=work, check=True)
    tools, before = await grant(writing("work")), tree(work)
    names = """.git/config .git/hooks/pre-commit .git/commondir deep/er/.git/config bare/config
        bare/hooks/update apart/.git store/config shared.cfg .husky/pre-commit scripts/check"""
    moved = renames(".git", ".git/hooks", "deep", "deep/er", "apart", "bare", "scripts")
    await tools("shell", command=f"{changes(*names.split())}; {moved}; echo ok >deep/er/note")
    (work / "deep/er/note").unlink()
    assert tree(work) == before


async def test_a_new_repository_is_left_without_hooks_or_config(grant, folder):
    work = folder.write("work/a", "").parent
    tools = await grant(writing("work"), timeout="1s")
    command = """git init -q new; git init -q --separate-git-dir store apart; mkdir new/.git/hooks
        echo evil >new/.git/hooks/pre-commit; chmod 0 new; sleep 99"""
    assert "may not be made here" in await tools.refusal("shell", command=command)
    for name in "new/.git/config", "new/.git/hooks", "apart/.git", "store/config":
        assert not (work / name).exists() and (work / f"{name}.disabled").exists()


async def test_a_new_link_cannot_lead_a_delivery_or_an_input_astray(grant, folder):
    work = folder.write("work/out/a", "").parents[1]
    (work / "users").symlink_to("../jobs")
    (work / "out/up").symlink_to("../x")
    tools = await grant(writing("work") | {"files": "work/out"})
    command = f"ln -s ../.env report.md; mv out/up up; {renames('out')}; ln -s out/a fine"
    assert "'report.md' to '../.env' was removed" in await tools.refusal("shell", command=command)
    assert sorted(os.listdir(work)) == ["fine", "out", "users"]


async def test_a_link_cannot_hide_behind_another_or_behind_a_long_path(grant, folder):
    work = folder.write("work/a", "").parent
    tools = await grant(writing("work"))
    command = f"""ln -s ../1/2/3 away; ln -s away/../../../work/a behind
        n={"n" * 250}; deep=$(printf "$n/%.0s" $(seq 10)); mkdir -p $deep; ln -s $deep short
        mkdir -p short/$deep; ln -s {folder.root}/.env short/$deep/out; ln -s short/$deep/out far"""
    await tools("shell", command=command)
    assert not {"away", "behind", "far"} & set(os.listdir(work))
    await tools.text("shell", command="rm -r n*")


async def test_a_folder_of_hooks_is_read_only_as_the_top_too(grant, folder):
    folder.write("repo/tools/hooks/a", "")
    script = "git init -q . && git config core.hooksPath tools"
    subprocess.run(script, shell=True, cwd=folder.root / "repo", check=True)
    tools = await grant(writing("repo/tools/hooks"))
    assert "Read-only" in await tools.refusal("shell", command="touch pre-commit")
