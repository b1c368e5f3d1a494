"""The commands that run and report, as processes. `folder.cli` checks that no key is shown."""

from datetime import datetime

import pytest
import yaml

from tests.support.homes import KEYS
from tiercron.drill.simulator import ANSWER, Response


def test_a_run_and_the_morning_after(folder, sim):
    folder.settings(
        fallback_providers=["b/m"], models={"b/m": {"price": {"input": 1e3, "output": 1e3}}}
    )
    folder.job(tier="strong", schedule="0 3 * * *", deliver="ops")
    sim.raw(Response({"error": {"message": f"Incorrect API key: {KEYS['A1']}"}}, 401), provider="a")
    run = folder.json("run", "job")
    assert (run["status"], run["tier"], run["model"]) == ("ok", "strong", "b/m")
    assert (run["degraded"], run["output"]) == (True, ANSWER)
    assert [(a["key"], a["outcome"], a["http_status"]) for a in run["attempts"]] == [
        ("A1", "auth", 401),
        ("A2", "auth", 401),
        ("B1", "ok", 200),
    ]
    assert datetime.fromisoformat(run["slot"]).utcoffset() is not None
    assert len(sim.messages) == 2  # The delivery and the alert left before the command did.

    assert folder.json("show", run["id"]) == run
    assert [listed["id"] for listed in folder.json("runs", "--job", "job")] == [run["id"]]
    assert "ok, degraded" in folder.cli("jobs").stdout
    assert "the a pool is exhausted" in folder.cli("alerts").stdout
    cooldowns = {key["label"]: key["cooldowns"] for key in folder.json("auth", "list")}
    assert [(c["model"], c["reason"]) for c in cooldowns["A1"]] == [(None, "auth")]
    usage = folder.json("usage")
    assert usage["job"][0]["cost_usd"] == run["usage"]["cost_usd"] == pytest.approx(0.011)
    assert [row["name"] for row in usage["key"]] == ["a/A1", "a/A2", "b/B1"]
    status = folder.cli("status", code=1).stdout
    assert "not running" in status
    assert "1 ok" in status


@pytest.mark.parametrize("strategy", ["round_robin", "least_used"])
def test_separate_processes_spread_over_the_pool(folder, sim, strategy):
    folder.settings(credential_pool_strategies={"a": strategy})
    folder.job()
    for _ in range(3):
        folder.cli("run", "job")
    assert [got.key for got in sim.requests] == [KEYS["A1"], KEYS["A2"], KEYS["A1"]]


def test_exit_codes_and_retry(folder, sim):
    folder.job()
    folder.job("private", sensitive=True)
    sim.fail("quota", times=2)
    assert "quota 402" in folder.cli("run", "job", code=1).stderr
    folder.cli("auth", "reset")
    assert folder.json("retry", 1)["status"] == "ok"
    assert "was ok" in folder.cli("retry", 1, code=2).stderr
    assert len(folder.runs()) == 1
    folder.cli("run", "private", code=3)
    assert "did you mean" in folder.cli("run", "jop", code=2).stderr


def test_run_waits_for_a_route_that_returns(folder, sim):
    folder.settings(cooldowns={"outage": "200ms"})
    folder.job()
    sim.fail("server", times=3)
    assert folder.cli("run", "job").stdout == f"{ANSWER}\n"


def test_dry_run_shows_the_request_and_calls_nothing(folder, sim):
    folder.settings(models={"a/m": {"price": {"input": 1, "output": 2}}})
    folder.job(prompt="Sum {{ inputs.n }}", inputs={"n": {"command": "echo 42"}}, fallback="b/m")
    plan = folder.json("run", "job", "--dry-run")
    assert plan["request"]["messages"][0]["content"].startswith("Sum 42")
    assert plan["chain"] == ["a/m", "b/m"]
    assert plan["usage"]["cost_usd"] > 0
    assert (sim.requests, folder.runs()) == ([], [])


def test_ask_shows_terminal_escapes_as_text(folder, sim):
    sim.answer("\x1b[2J[bold]Hi[/bold]\x07")
    assert (
        folder.cli("ask", "-", "--model", "b/x", stdin="Hello").stdout
        == "\\x1b[2J[bold]Hi[/bold]\\x07\n"
    )
    assert (sim.requests[0].model, sim.requests[0].text) == ("x", "Hello")


def test_keys_are_added_and_removed(folder, sim):
    folder.cli("auth", "add", "b", "--label", "spare", stdin=f"\ufeff{KEYS['A3']}\r\n")
    assert "already" in folder.cli("auth", "add", "b", stdin=KEYS["B1"], code=2).stderr
    sim.fail("quota", key=KEYS["B1"])
    folder.cli("ask", "Hello", "--model", "b/m")
    assert sim.requests[-1].key == KEYS["A3"]
    assert ".env" in folder.cli("auth", "remove", "b", "B1", code=2).stderr
    folder.cli("auth", "remove", "b", "spare")
    assert [key["label"] for key in folder.json("auth", "list", "b")] == ["B1"]


def test_doctor_finds_causes_heals_keys_and_compares_with_the_daemon(folder, sim):
    folder.job(model="b/gone")
    sim.fail("quota", key=KEYS["A1"], times=1)
    sim.fail("model_missing", model="gone")
    folder.cli("ask", "Hello")
    with folder.daemon():
        assert folder.json("status")["running"]
        folder.environ = folder.environ | {"A2": KEYS["A3"]}
        report = folder.json("doctor", "--notify", code=1)
    assert [(c["key"], c["outcome"], c["healed"]) for c in report["checks"]] == [
        ("A1", "ok", True),
        ("A2", "ok", False),
        ("B1", "model_missing", False),
    ]
    assert "model's name" in report["checks"][2]["fix"]
    assert ["lacks A2" in warning for warning in report["warnings"]] == [True]
    assert sim.messages[-1].title == "tiercron: test alert"
    assert folder.rows("SELECT * FROM cooldowns") == []


def test_pause_and_resume_show_in_jobs(folder):
    folder.job(schedule="@daily")
    folder.cli("pause", "job")
    assert [(job["paused"], job["next"]) for job in folder.json("jobs")] == [(True, None)]
    folder.cli("resume", "job")
    assert folder.json("jobs")[0]["next"]
    assert "no run 7" in folder.cli("cancel", 7, code=2).stderr


def test_a_newcomer_without_a_home_or_a_key_is_told_what_to_do(folder):
    folder.job()
    folder.write(".env", "")
    assert "set A1 in .env" in folder.cli("run", "job", code=1).stderr
    (folder.root / "tiercron.yaml").unlink()
    assert "tiercron init" in folder.cli("serve", code=2).stderr


def test_jobs_and_runs_are_named_as_people_type_them(folder):
    folder.job("my job", command="true")
    folder.cli("run", "my job")
    assert len(folder.json("runs", "--job", "My Job")) == 1
    assert "`tiercron resume 'my job'`" in folder.cli("pause", "MY JOB").stdout
    assert "unknown job" in folder.cli("runs", "--job", "\udce9", code=2).stderr
    assert "the run's number" in folder.cli("show", "my job", code=2).stderr
    (folder.root / "jobs/my job.yaml").unlink()
    assert len(folder.json("runs", "--job", "my job")) == 1


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_dry_run_shortens_an_image(folder, api):
    (folder.root / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(30_000))
    folder.settings(providers={"a": {"api": api}})
    folder.job(inputs={"chart": {"image": "a.png"}})
    shown = folder.cli("run", "job", "--dry-run").stdout
    assert "[image/png, 30,008 bytes]" in shown
    assert len(shown) < 2000


def test_the_price_that_check_offers_for_a_local_fallback_can_be_pasted(folder, sim):
    folder.settings(
        budget={"daily_usd": 0.0001},
        models={"a/m": {"price": {"input": 9, "output": 9}}},
        providers={"b": {"local": True}},
        fallback_providers=["b/qwen3:8b"],
    )
    folder.job()
    (error,) = folder.json("check", code=2)["errors"]
    folder.settings(models=yaml.safe_load(error["message"].split("`")[1]))
    assert folder.json("run", "job")["model"] == "b/qwen3:8b"


def test_everyday_slips(folder, sim):
    folder.job(command="echo ✓; false")
    folder.job("tick", command="echo ✓")
    folder.cli("run", "job", code=1)
    assert folder.json("jobs")[0]["last"]["status"] == "failed"
    assert "before the command" in folder.cli("status", "--home", ".", code=2).stderr
    folder.environ["PYTHONIOENCODING"] = "latin-1"
    assert folder.cli("run", "tick").stdout == "\\u2713\n"


def test_jobs_shows_the_model_that_a_sensitive_job_really_uses(folder):
    folder.settings(providers={"b": {"local": True}}, sensitivity={"local_only_model": "b/m"})
    folder.job(sensitive=True)
    assert folder.json("jobs")[0]["model"] == "b/m"
