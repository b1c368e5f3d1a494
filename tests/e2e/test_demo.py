"""The demo, as a newcomer runs it."""

import json
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tiercron.cli.main import cli
from tiercron.core.errors import Failed
from tiercron.drill.simulator import Simulator

DEMO = [sys.executable, "-m", "tiercron", "demo"]


@pytest.fixture
def environ(tmp_path, sim):
    """A user whose home is broken, and whose proxy must see nothing."""
    for name in "tmp", "home":
        (tmp_path / name).mkdir()
    (tmp_path / "home/tiercron.yaml").write_text("model: [")
    proxies = dict.fromkeys(["HTTP_PROXY", "http_proxy", "ALL_PROXY"], sim.origin)
    own = {"TMPDIR": str(tmp_path / "tmp"), "TIERCRON_HOME": str(tmp_path / "home")}
    return {"PATH": os.environ["PATH"], "ACME_1": "fake-users-own-key"} | own | proxies


def test_it_tells_the_whole_night_on_one_screen(environ, tmp_path, sim):
    done = subprocess.run(DEMO, env=environ, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for words in (
        "simulated",
        "review strong   acme/large    ACME_1 ok",
        "SWIFT_1 rate_limit 429, SWIFT_2 ok",
        "digest balanced spare/general",
        "the acme pool is exhausted",
        "0 went to those keys",
        "acme/large: 1 read_file, 2 read_file. spare/general: 3 read_file, 4 answer.",
        "0 finished turns asked again",
        "every one ok, and 1 alert",
    ):
        assert words in done.stdout
    lines = done.stdout.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    assert (sim.requests, sim.messages, os.listdir(tmp_path / "tmp")) == ([], [], [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_no_process_and_no_folder(environ, tmp_path, number):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(DEMO, env=environ, start_new_session=True, **pipes) as demo:
        next(line for line in demo.stdout if line.startswith("1."))
        demo.send_signal(number)
        assert "Traceback" not in demo.communicate()[1]
    assert (demo.returncode, os.listdir(tmp_path / "tmp")) == (1, [])
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.pid, 0)


def test_it_fails_when_a_step_does_not_come_about(monkeypatch):
    fail = Simulator.fail

    def refuse_instead(self, outcome, **where):
        fail(self, "content_policy" if outcome == "quota" else outcome, **where)

    monkeypatch.setattr(Simulator, "fail", refuse_instead)
    monkeypatch.setattr("tiercron.cli.rehearse._unwind_on_signals", lambda: None)
    done = CliRunner().invoke(cli, ["demo", "--json"])
    report = json.loads(done.stdout)
    assert isinstance(done.exception, Failed) and not report["ok"]
    assert "step 3" in report["error"] and "content_policy" in report["error"]
    tiers, limited = report["steps"]
    assert [run["tier"] for run in tiers["runs"]] == ["fast", "balanced", "strong"]
    assert [attempt["http_status"] for attempt in limited["runs"][0]["attempts"]] == [429, 200]
