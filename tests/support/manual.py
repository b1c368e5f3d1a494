"""Follow a page of the manual as a reader would, in this process.

Every provider, target and address on the page leads to the simulator.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import dedent

from click.testing import CliRunner

# These two read the presets' addresses when they are imported, so that must come first.
import tiercron.hermes.providers
import tiercron.providers.endpoints  # noqa: F401
from tests.support.mcp_servers import named_tools
from tiercron.cli.main import cli
from tiercron.config.presets import PRESETS
from tiercron.drill.simulator import Response

MAIN_MODEL = "model: anthropic/claude-sonnet-5-6\n"
_BLOCK = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")
_VARYING = re.compile(r"\w{3} \d\d \w{3} |#[0-9a-f]{16}|\d[\d.:]*(ms|s)?")
_PROGRAMS = {
    "journalctl": "echo 'kernel: I/O error on sda'",
    "df": "echo '/dev/sda1 99% /srv'",
    "git": "echo 'Add the mean'",
    "mcp-server-git": f"exec '{sys.executable}' -IS '{named_tools.__file__}' "
    "git_status git_diff_unstaged git_add git_commit",
}


@dataclass(frozen=True)
class Example:
    language: str
    text: str
    file: str | None
    """Where the page says to save it."""


def examples(page):
    """The page's fenced blocks, in order."""
    text, end = page.read_text(), 0
    for block in _BLOCK.finditer(text):
        body = dedent(block[2])
        named = re.match(r"# (\S+\.yaml)\n", body)
        named = named or re.search(r"Save this as\s`(.+?)`", text[end : block.start()])
        end = block.end()
        yield Example(block[1], body, named and named[1])


def command_lines(example):
    """Each command of a `sh` or `console` block, with the output that the page shows for it."""
    text = example.text.replace("\\\n", " ")
    if example.language == "sh":
        return [(re.sub(r"\s+# .*", "", line), "") for line in text.splitlines()]
    return [part.partition("\n")[::2] for part in re.split(r"(?m)^\$ ", text)[1:]]


class Reader:
    """Starts in the home `~/night`, which has a main model and the keys of all presets."""

    def __init__(self, user, sim, monkeypatch):
        self.sim, self._monkeypatch, self.printed, self._jobs = sim, monkeypatch, "", []
        self.endings = {}
        """By job, the status of its run."""
        variables = {"HOME": str(user), "TZ": "UTC", "PATH": f"{user}/bin:{os.environ['PATH']}"}
        for name in os.environ.keys() - {"LANG", "TMPDIR"}:
            if not name.startswith(("PYTEST", "TIERCRON_TEST")):
                monkeypatch.delenv(name)
        for name, preset in PRESETS.items():
            monkeypatch.setitem(PRESETS, name, replace(preset, base_url=sim.url(name)))
            variables |= dict.fromkeys(preset.key_env[:1], f"fake-{name}-0123456789")
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("tiercron.cli.work.log_to_stderr", lambda level: None)
        for name, script in _PROGRAMS.items():
            self.write(user / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
        sim.route("/desk.example/mcp", _desk_server)
        self.write(user / "night/tiercron.yaml", MAIN_MODEL)
        monkeypatch.chdir(user / "night")

    def write(self, name, content):
        path = Path(name).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def _simulated(self, text):
        """`https://HOST/PATH` becomes the simulator's route `/HOST/PATH`."""
        text = re.sub(r"https?://", f"{self.sim.origin}/", text)
        return re.sub(r"json://\S+", self.sim.target("ops"), text)

    def save(self, example):
        text = self._simulated(example.text)
        for name in re.findall(r"\$\{(\w+)\}|\b(\w+_KEY\w*)", text):
            if (name := "".join(name)) not in os.environ:
                self._monkeypatch.setenv(name, self._value(name))
        if example.file == "tiercron.yaml":
            before = Path(example.file).read_text()
            text = (before.replace(MAIN_MODEL, "") if "\nmodel:" in text else before) + text
        elif example.file.startswith("jobs/"):
            text = re.sub(r"(?m)^enabled: false  # Remove this line.*\n", "", text)
            self._jobs.append(Path(example.file).stem)
        self.write(example.file, text)

    def _value(self, name):
        if name == "PING_URL":
            return self.sim.route("/ping", "ok")
        return self.sim.target(name) if name.endswith("_URL") else f"fake-{name}-0123456789"

    def execute(self, example):
        exec(self._simulated(example.text), {})

    def type(self, line, code=0):
        """Run one command line."""
        line = self._simulated(line).replace("$(date +%F)", "2027-06-01")
        program, *words = map(os.path.expanduser, shlex.split(line))
        if program == "tiercron":
            self.printed = self._tiercron(*words, code=code).output
        elif program == "cd":
            self.run_jobs()
            self._monkeypatch.chdir(*words)
        else:
            assert program in ("mkdir", "mv", "install"), f"no test runs: {line}"
            subprocess.run(line, shell=True, check=True)

    def _tiercron(self, *words, code=0):
        typed = "fake-typed-key-0123456789\n"
        done = CliRunner().invoke(cli, words, input=typed, catch_exceptions=False)
        assert code in (None, done.exit_code), f"{words}: {done.output}"
        return done

    def run_jobs(self):
        """Check the home, and run those of the page's jobs that its commands have not run."""
        self._tiercron("check")
        for job in self._jobs:
            listed = json.loads(self._tiercron("runs", "--job", job, "--json").stdout)
            if not (runs := [run for run in listed if not run["trial"]]):
                runs = [json.loads(self._tiercron("run", job, "--json", code=None).stdout)]
            run = runs[0]
            self.endings[job] = (
                "ok" if run["status"] == "ok" else f"{run['status']}: {run['reason']}"
            )
        self._jobs.clear()


def assert_shown(shown, real):
    """Each line that the page shows is really there, but for times, costs and other numbers."""
    lines = {_VARYING.sub("N", line.strip()) for line in real.splitlines()} | {"", "..."}
    for line in shown.splitlines():
        assert _VARYING.sub("N", line.strip()) in lines, f"{line!r} is not in:\n{real}"


def _desk_server(got):
    reply = got.method == "POST" and named_tools.reply(got.body, ["get_issue", "add_label"])
    return Response(reply) if reply else Response(status=202 if got.method == "POST" else 405)
