import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tiercron.cli.main import cli
from tiercron.config.home import load_home
from tiercron.core.errors import UsageError
from tiercron.core.messages import Usage
from tiercron.store import keys
from tiercron.store.database import Database
from tiercron.store.tables import StoredKey

SETTINGS = """
providers:
  cloud: {base_url: "http://127.0.0.1:9/v1", key_env: ROUTE_TEST_KEY}
  lab: {base_url: "http://127.0.0.1:9/v1", local: true}
model: cloud/main
tiers:
  fast: {model: cloud/fast}
  strong: {model: cloud/strong}
fallback_providers: [cloud/spare]
sensitivity: {local_only_model: lab/private}
models:
  cloud/fast: {price: {input: 1, output: 2}}
  cloud/strong: {price: {input: 10, output: 20}}
"""


@pytest.fixture
def settings(tmp_path):
    path = tmp_path / "tiercron.yaml"
    path.write_text(SETTINGS)
    return path


@pytest.fixture
def route(settings):
    def route(*args, input=None):
        command = ["--home", str(settings.parent), "route", *args]
        return CliRunner().invoke(cli, command, input=input, catch_exceptions=False)

    return route


def test_a_decision(route):
    assert json.loads(route("Analyse the trade-offs in our roadmap", "--json").stdout) == {
        "model": "cloud/strong",
        "tier": "strong",
        "role": "strategy",
        "difficulty": "hard",
        "sensitivity": "normal",
        "should_delegate": True,
        "reason": 'the text is hard ("analyse", "trade off"): strong tier',
        "fallback_chain": ["cloud/spare"],
    }
    assert "cloud/fast" in route("ok", "thanks").stdout
    assert "cloud/strong" in route("ok", "--tier", "Strong").stdout


def test_the_homes_key_on_stdin_beats_a_pin(route, tmp_path):
    (tmp_path / ".env").write_text("ROUTE_TEST_KEY=an-unremarkable-value\n")
    result = route("-", "--model", "cloud/x", "--json", input=b"\xff\nsee an-unremarkable-value")
    report = json.loads(result.stdout)
    assert (report["model"], report["fallback_chain"]) == ("lab/private", [])
    assert "secrets (ROUTE_TEST_KEY) on line 2" in report["reason"]


def test_an_added_key_is_sensitive_too(route, tmp_path):
    secret = "plain-words-in-the-pool"
    assert json.loads(route(secret, "--json").stdout)["sensitivity"] == "normal"
    unused = dict.fromkeys(("refresh_token", "expires_at", "lifetime", "refreshing_until"))
    key = StoredKey(
        provider="cloud",
        label="a",
        fingerprint="f",
        secret=secret,
        oauth=False,
        added_at=0,
        **unused,
    )
    with Database.of(load_home(tmp_path)) as database:
        database.write(lambda conn: keys.add(conn, key))
    assert json.loads(route(secret, "--json").stdout)["sensitivity"] == "sensitive"


@pytest.mark.parametrize(
    "args", [["hi", "--agent", "nobody"], ["hi", "--model", "x/y"], ["hi", "--test"], [" "]]
)
def test_usage_errors(route, args):
    with pytest.raises(UsageError):
        route(*args)


def test_status(route):
    status = json.loads(route("--status", "--json").stdout)
    assert status["tiers"]["balanced"] == {"model": "cloud/main", "fallback_chain": ["cloud/spare"]}
    assert "Sensitive text goes to lab/private." in route("--status").stdout


def test_routing_tests(route, settings):
    assert route("--test").exit_code == 0
    settings.write_text(
        SETTINGS + "routing_tests: [{text: hello, model: cloud/fast}, {text: hi, tier: strong}]"
    )
    result = route("--test")
    assert result.exit_code == 1
    assert "tier is fast, expected strong" in result.stdout
    assert json.loads(route("--test", "--json").stdout)["failed"] == 1


def test_jobs(route, tmp_path, monkeypatch):
    jobs = {
        "greet": "{schedule: every 1h, model: cloud/strong, prompt: Say hello}",
        "diary": "{schedule: every 1d, model: lab/small, prompt: Analyse my day}",
        "backup": "{schedule: every 1h, command: 'true'}",
    }
    (tmp_path / "jobs").mkdir()
    for name, text in jobs.items():
        (tmp_path / f"jobs/{name}.yaml").write_text(text)
    assert "~ Not run yet" in route("--jobs").stdout
    assert not (tmp_path / "state").exists()

    measured = {"greet": Usage(1000, 100)}
    with Database.of(load_home(tmp_path)):
        monkeypatch.setattr("tiercron.store.reports.mean_usage", lambda _: measured)
    diary, greet = json.loads(route("--jobs", "--json").stdout)
    assert (diary["guessed_model"], diary["monthly_usd"]) == ("lab/small", None)
    assert (greet["tier"], greet["guessed_tier"]) == ("strong", "fast")
    assert (greet["monthly_usd"], greet["guessed_monthly_usd"]) == (8.64, 0.864)
    advised = [greet[f"recommended_{name}"] for name in ("tier", "model", "monthly_usd")]
    assert (advised, greet["basis"]) == (["strong", "cloud/strong", 8.64], "pin")


def test_jobs_never_advises_moving_a_pin(route, tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/a.yaml").write_text("{tier: strong, prompt: Review these commits.}")
    (tmp_path / "jobs/b.yaml").write_text("{tier: fast, schedule: every 1m, prompt: Evaluate it}")
    shown = route("--jobs").stdout
    assert "recommend" not in shown.lower()
    assert "no reason to change a pin" in " ".join(shown.split())
    cost = json.loads(route("--jobs", "--json").stdout)[1]["monthly_usd"]
    assert f"The next 30 days: ~${cost:.2f}.\n" in shown


def test_the_repl_follows_edits_and_outlives_a_broken_file(settings):
    command = [sys.executable, "-m", "tiercron", "--home", settings.parent, "route"]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, stderr=subprocess.STDOUT, text=True) as repl:

        def answer(until):
            print("Read this contract for me today", file=repl.stdin, flush=True)
            return next(line for line in repl.stdout if line.startswith(until))

        assert "standard" in answer("reason")
        settings.write_text("roles: [")
        assert "tiercron.yaml" in answer("error")
        settings.write_text(SETTINGS + "roles: {legal: {model: cloud/lawyer, cues: [contract]}}")
        assert "cloud/lawyer" in answer("model")
        repl.communicate()
    assert repl.returncode == 0
