"""Drills: the paths and alerts that they show, and all that they must leave alone."""

import json
import socket
import tempfile

import pytest
from click.testing import CliRunner

from tests.support.homes import KEYS
from tiercron.cli.main import cli
from tiercron.config.catalog import Watcher
from tiercron.core.errors import UsageError
from tiercron.core.outcomes import Outcome
from tiercron.drill.rehearsal import Rehearsal
from tiercron.drill.simulator import Simulator
from tiercron.store import keys
from tiercron.store.database import Database
from tiercron.store.tables import StoredKey


def rehearsal(folder, only=None):
    return Rehearsal(Watcher(folder.root, folder.environ).catalog, only)


def night(folder, **failures):
    return rehearsal(folder).night({name: Outcome(word) for name, word in failures.items()})


def path(played, job="job"):
    return [(a.provider, a.key, a.outcome) for a in played.attempts[job]]


def drill(folder, *args):
    done = CliRunner().invoke(cli, ["--home", str(folder.root), "drill", *args])
    if done.exception:
        raise done.exception
    return done.stdout


def add_key(folder, provider, label, **more):
    secret = f"fake-added-{label}-0123"
    key = StoredKey(provider=provider, label=label, fingerprint=label, secret=secret, added_at=1)
    vars(key).update({"oauth": False} | more)
    with Database.of(folder.load()) as database:
        database.write(keys.add, key)


def with_local(folder):
    lab = {"base_url": folder.sim.url("lab"), "local": True}
    folder.settings(providers={"lab": lab}, sensitivity={"local_only_model": "lab/m"})


@pytest.fixture(autouse=True)
def own_signals(monkeypatch):
    monkeypatch.setattr("tiercron.cli.rehearse._unwind_on_signals", lambda: None)


def test_a_dry_pool_shows_every_key_the_fallback_and_one_alert(folder):
    folder.settings(fallback_providers=["b/spare"]).job()
    add_key(folder, "a", "third")
    played = night(folder, a="quota")
    spent = [("a", label, "quota") for label in ("A1", "A2", "third")]
    assert path(played) == [*spent, ("b", "B1", "ok")]
    run = played.runs["job"]
    assert (run.status, run.degraded, run.model) == ("ok", True, "b/spare")
    [alert] = played.alerts
    assert (alert.to, alert.title) == (("ops",), "tiercron: the a pool is exhausted")
    assert "third: out of quota" in alert.body
    assert "job: answered by b/spare" in alert.body


@pytest.mark.parametrize(
    ("outcome", "status", "requests"),
    [
        ("rate_limit", "waiting", 4),
        ("auth", "waiting", 2),
        ("network", "waiting", 3),
        ("overloaded", "waiting", 3),
        ("model_missing", "failed", 2),
        ("content_policy", "failed", 1),
        ("no_key", "failed", 1),
    ],
)
def test_without_a_fallback_a_run_ends_as_it_would_and_nothing_is_waited_for(
    folder, outcome, status, requests
):
    slow = {"retry": {"backoff": "1h", "patience": "2h"}, "cooldowns": {"auth": "10m"}}
    folder.settings(**slow).job()
    played = night(folder, a=outcome)
    assert played.runs["job"].status == status
    assert [attempt.outcome for attempt in played.attempts["job"]] == [outcome] * requests
    assert len(played.alerts) == 1


def test_a_drill_touches_nothing(folder, sim, tmp_path, monkeypatch):
    def touch(name):
        return f"touch {tmp_path / name}"

    oauth = {"client_id": "x", "device_url": sim.route("/d", {}), "token_url": sim.route("/t", {})}
    folder.settings(
        providers={"a": {"key_command": touch("key")}, "b": {"oauth": oauth}},
        fallback_providers=["b/spare"],
        heartbeat={"url": sim.route("/ping", "")},
    )
    add_key(folder, "b", "login", oauth=True, refresh_token="fake-refresh-0123", expires_at=1)
    folder.write("plugins/p.py", f"open({str(tmp_path / 'plugin')!r}, 'w')")
    folder.job("shell", command=touch("job"))
    folder.job("python", plugin="p")
    inputs = {
        "log": {"command": touch("input"), "gate": True},
        "page": {"url": sim.route("/page", "text"), "extract": "the news"},
        "chart": {"image": sim.route("/chart", b"\x89PNG")},
        "notes": {"file": "missing/*.md"},
        "before": {"job": "shell"},
    }
    deliver = ["ops", {"file": "out.md"}, {"file": str(tmp_path / "absolute.md")}]
    folder.job(inputs=inputs, deliver=deliver, when="changed", title="auto", approve="It is kind.")
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    seen, handle = [], Simulator._handle

    async def watched(self, method, target, headers, *more):
        seen.append(f"{target} {headers}")
        return await handle(self, method, target, headers, *more)

    monkeypatch.setattr(Simulator, "_handle", watched)

    def everything():
        return {p: p.is_file() and p.read_bytes() for p in tmp_path.rglob("*")}

    before = everything()
    usual, refused = night(folder), night(folder, a="auth", b="auth")

    assert everything() == before
    assert (sim.requests, sim.visits, sim.messages) == ([], [], [])
    assert seen and all("/completions" in line and "fake-" not in line for line in seen)
    assert usual.runs["job"].status == "ok"
    tasks = [attempt.task for attempt in usual.attempts["job"]]
    assert tasks == ["web_extract", "", "approval", "title_generation"]
    assert [key for _, key, _ in path(refused)] == ["key_command", "A1", "A2", "B1", "login"]
    assert "auth login b" in refused.alerts[0].body
    assert list(rehearsal(folder).left_out) == ["python", "shell"]


def test_pools_are_as_they_really_are(folder):
    folder.write(".env", f"A1={KEYS['A1']}\nA2={KEYS['A1']}\n")
    folder.write("token", "fake-borrowed-0123")
    unread = {"base_url": folder.sim.url("c"), "key_file": "missing"}
    folder.settings(providers={"a": {"key_file": "token"}, "c": unread})
    folder.job(fallback=["b/m", "c/m"])
    assert path(night(folder, a="quota")) == [
        ("a", "key_file", "quota"),
        ("a", "A1", "quota"),
        ("b", None, "no_key"),
        ("c", None, "no_key"),
    ]
    assert path(night(folder, a="no_key"))[0] == ("a", None, "no_key")


def test_a_budget_and_privacy_block_as_they_would(folder):
    folder.settings(models={"a/m": {"price": {"input": 10, "output": 1000}}})
    folder.job("dear", budget={"daily_usd": 0.01})
    folder.job("secret", sensitive=True)
    played = night(folder)
    assert {run.status for run in played.runs.values()} == {"blocked"}
    assert "daily budget of job dear" in played.alerts[0].title


def test_the_simulators_answer_fails_no_job(folder):
    schema = {"type": "object", "properties": {"id": {"pattern": "^Z$", "type": "string"}}}
    folder.job("picky", json_schema=schema, title="{{ output.id }}", deliver_if="output.id")
    folder.job("terse", params={"max_tokens": 2})
    played = night(folder)
    assert ([run.status for run in played.runs.values()], played.alerts) == (["ok", "ok"], [])


def test_single_points_follow_privacy_and_the_jobs_that_are_read(folder):
    with_local(folder)
    folder.settings(fallback_providers=["b/spare"]).job("safe")
    folder.job("pinned", fallback=[])
    folder.job("reader", model="b/m", inputs={"x": {"job": "pinned"}}, fallback=["a/m"])
    folder.job("diary", command="true", sensitive=True)
    folder.job("private", inputs={"x": {"job": "diary"}})
    folder.job("later", inputs={"x": {"job": "private", "since": "7d"}})
    survey = rehearsal(folder).survey()
    assert {run.status for run in survey.usual.runs.values()} == {"ok"}
    needs = {"later": ["lab"], "pinned": ["a"], "private": ["lab"], "reader": ["a"]}
    assert survey.single_points == needs
    assert list(rehearsal(folder, "reader").night({}).runs) == ["pinned", "reader"]


def test_a_home_with_a_database_server_is_drilled_on_scratch_state(folder):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        folder.settings(database=f"postgresql://127.0.0.1:{refusing.getsockname()[1]}/x").job()
        drilled = rehearsal(folder)
        assert drilled.warning.startswith("added keys are left out")
        assert path(drilled.night({})) == [("a", "A1", "ok")]


def test_a_database_that_is_not_set_up_stays_so(folder):
    folder.job()
    database = folder.write("state/tiercron.db", "")
    assert rehearsal(folder).warning is None
    assert database.read_bytes() == b""


def test_the_report_names_paths_alerts_and_what_was_left_out(folder):
    folder.settings(targets=None).job("night", fallback=["b/m"])
    folder.job("alone")
    folder.job("off", enabled=False)
    folder.write("jobs/typo.yaml", "promt: x")
    said = drill(folder, "--fail", "A=Quota")
    for words in (
        "stubs",
        "alone: would wait",
        "night: would finish on a fallback",
        "b/m: B1 ok",
        "would go to nobody",
        "off: it is disabled",
        "typo: its file is broken",
    ):
        assert words in said
    assert "alone: cannot do without a" in drill(folder)
    report = json.loads(drill(folder, "off", "--json"))
    assert report["single_points"] == [{"job": "off", "providers": ["a"]}]
    assert report["outages"][0]["jobs"][0]["attempts"][0]["http_status"] == 500
    assert not (folder.root / "state").exists()


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--fail", "a"], "PROVIDER=OUTCOME"),
        (["--fail", "a=ok"], "rate_limit, quota"),
        (["--fail", "antropic=quota"], "anthropic"),
        (["--fail", "a=quota", "--fail", "a=auth"], "two outcomes"),
        (["jobb"], "did you mean"),
    ],
)
def test_a_wrong_argument_says_what_would_be_right(folder, args, words):
    folder.job()
    with pytest.raises(UsageError, match=words):
        drill(folder, *args)
