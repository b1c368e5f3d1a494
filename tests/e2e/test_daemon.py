"""The daemon as a process, with real sockets, signals and Apprise."""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.support.homes import KEYS, until
from tiercron.drill.simulator import Response

KILLS = 100 if os.environ.get("TIERCRON_LONG") else 4


def in_seconds(seconds):
    return f"at {datetime.fromtimestamp(time.time() + seconds, UTC):%Y-%m-%dT%H:%M:%S}"


def finished(folder):
    return folder.runs("finished_at IS NOT NULL AND status NOT IN ('missed', 'skipped')")


def test_two_dead_keys_cost_one_request_each_and_one_alert_across_a_kill(folder, sim):
    folder.settings(fallback_providers=["b/m"], alerts={"group_wait": "200ms"})
    for name in "one", "two", "three":
        folder.job(name, schedule="every 1s", catch_up="all", overlap="queue")
    sim.fail("quota", provider="a")
    with folder.daemon() as process:
        until(lambda: folder.rows("SELECT id FROM outbox WHERE sent_at"))
        process.kill()
    before = len(folder.runs())
    with folder.daemon():
        until(lambda: len(finished(folder)) >= before + 9)
    assert Counter(got.key for got in sim.sent(provider="a")) == {KEYS["A1"]: 1, KEYS["A2"]: 1}
    assert {(run["status"], run["degraded"]) for run in folder.runs("finished_at")} == {("ok", 1)}
    assert [message.title for message in sim.messages] == ["tiercron: the a pool is exhausted"]


def test_three_hundred_runs_at_once_cost_a_dead_key_one_request(folder, sim):
    folder.settings(concurrency=300)
    sim.fail("auth", key=KEYS["A1"], delay=0.2)
    sim.answer(delay=0.2)
    for number in range(300):
        folder.job(f"j{number}", schedule="every 2s", catch_up="all")
    with folder.daemon():
        until(lambda: len(finished(folder)) >= 300)
    assert {run["status"] for run in finished(folder)} == {"ok"}
    assert len(sim.sent(key=KEYS["A1"])) == 1


@pytest.mark.parametrize("fix", [("reset", "b"), ("add", "b", "--api-key", KEYS["A3"])])
def test_a_reset_or_a_new_key_reaches_a_waiting_run(folder, sim, fix):
    sim.fail("rate_limit", reset_after=3000, times=1)
    with folder.daemon():
        folder.job(schedule=in_seconds(4), model="b/m")
        until(lambda: folder.runs("status = 'waiting'"))
        folder.cli("auth", *fix)
        until(lambda: folder.runs("status = 'ok'"))
    assert len(sim.requests) == 2


@pytest.mark.timeout(1200)
def test_kills_at_random_moments_lose_and_double_nothing(folder, sim):
    rng, names = random.Random(9), [f"p{n}" for n in range(12)] + [f"c{n}" for n in range(4)]
    keep_all = {"schedule": "every 1s", "catch_up": "all", "overlap": "allow"}
    sim.answer(delay=0.05)
    for name in names:
        command = {"command": f"echo {name} $TIERCRON_SLOT >> ran.txt; sleep 0.1"}
        folder.job(name, **keep_all, **(command if name[0] == "c" else {"deliver": "ops"}))
    with folder.daemon() as process:
        process.kill()
    for _ in range(KILLS):
        if rng.random() < 0.2:  # While it starts.
            with subprocess.Popen(
                folder.argv("serve"), env=folder.environ, stderr=subprocess.DEVNULL
            ) as process:
                time.sleep(rng.uniform(0.3, 1.2))
                process.kill()
        else:
            with folder.daemon() as process:
                time.sleep(rng.uniform(0, 1.5))
                process.kill()
    end = time.time()
    with folder.daemon():
        until(
            lambda: (
                folder.runs(f"slot > {end}")
                and not folder.runs(f"slot <= {end} AND finished_at IS NULL")
            )
        )

    assert folder.rows("PRAGMA integrity_check") == [{"integrity_check": "ok"}]
    ran = Counter((folder.root / "ran.txt").read_text().splitlines())
    assert max(ran.values()) == 1
    messages = Counter(row["run_id"] for row in folder.rows("SELECT run_id FROM outbox"))
    for name in names:
        runs = folder.runs(f"job = '{name}' AND slot <= {end}")
        assert [run["slot"] for run in runs] == list(range(int(runs[0]["slot"]), int(end) + 1))
        for run in runs:
            slot = datetime.fromtimestamp(run["slot"], UTC).isoformat()
            if name[0] == "p":
                assert (run["status"], messages[run["id"]]) == ("ok", 1)
            elif run["status"] == "ok":
                assert f"{name} {slot}" in ran
            else:
                assert run["reason"].startswith("interrupted")
    print(Counter((run["job"][0], run["status"], run["interruptions"]) for run in folder.runs()))


def test_a_killed_command_is_reported_and_rerun_only_if_it_says_so(folder, sim):
    folder.settings(alerts={"group_wait": "0"})
    with folder.daemon() as process:
        for name, rerun in ("once", False), ("again", True):
            command = f"echo >> {name}.txt; test -e go || sleep 60"
            folder.job(name, schedule=in_seconds(4), command=command, rerun=rerun)
        until(lambda: len(list(folder.root.glob("*.txt"))) == 2)
        process.kill()
    folder.write("go", "")
    with folder.daemon():
        until(lambda: len(finished(folder)) == 2 and sim.messages)
    assert {r["job"]: r["status"] for r in folder.runs()} == {"once": "failed", "again": "ok"}
    assert [(folder.root / f"{n}.txt").read_text() for n in ("once", "again")] == ["\n", "\n\n"]
    assert "once" in sim.messages[0].body


def test_sigterm_drains_and_a_second_one_ends_what_is_left(folder):
    with folder.daemon() as process:
        folder.job("short", schedule=in_seconds(4), command="until test -e go; do sleep 0.05; done")
        folder.job("long", schedule=in_seconds(4), command="echo $$ > pid; exec sleep 60")
        until(
            lambda: len(folder.runs("status = 'running'")) == 2 and (folder.root / "pid").exists()
        )
        process.send_signal(signal.SIGTERM)
        until(lambda: "draining" in folder.log)
        folder.write("go", "")
        until(lambda: finished(folder))
        process.send_signal(signal.SIGTERM)
        assert process.wait(20) == 0
    assert {r["job"]: r["status"] for r in folder.runs()} == {"short": "ok", "long": "failed"}
    with pytest.raises(ProcessLookupError):
        os.kill(int((folder.root / "pid").read_text()), 0)


def test_run_beside_the_daemon_and_a_killed_run_disturb_nothing(folder, sim):
    folder.job(schedule="every 1s", catch_up="all", overlap="queue")
    folder.job("slow", model="b/m")
    sim.raw(Response.hang(), provider="b")
    with folder.daemon():
        assert "already running" in folder.cli("serve", code=1).stderr
        assert folder.json("run", "job")["status"] == "ok"
        with subprocess.Popen(folder.argv("run", "slow"), env=folder.environ) as by_hand:
            until(lambda: sim.sent(provider="b"))
            by_hand.kill()
        (killed,) = until(lambda: folder.runs("job = 'slow' AND status = 'failed'"))
    assert killed["reason"].startswith("interrupted")
    scheduled = folder.runs("NOT manual AND finished_at")
    assert {run["status"] for run in scheduled} == {"ok"}
    assert scheduled[-1]["slot"] - scheduled[0]["slot"] + 1 == len(scheduled)
    assert (len(sim.sent(provider="b")), sim.messages) == (1, [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_run_by_hand_that_is_cut_short_while_it_acts_is_told_of(folder, sim, number):
    folder.job(command="test -e begun || { touch begun; sleep 60; }")
    argv = folder.argv("run", "job")
    with subprocess.Popen(argv, env=folder.environ, stderr=subprocess.PIPE, text=True) as by_hand:
        until((folder.root / "begun").exists)
        by_hand.send_signal(number)
        said = by_hand.stderr.read()
    if number == signal.SIGKILL:
        folder.rows("UPDATE owners SET lease_until = 0")
        folder.cli("run", "job")
    else:
        assert "run 1: interrupted: its process stopped during its step `output`" in said
    told = ["run 1, during its step `output`" in message.body for message in sim.messages]
    assert told == ([] if number == signal.SIGINT else [True])


def test_the_heartbeat_stops_while_an_alert_cannot_be_sent(folder, sim):
    folder.settings(
        heartbeat={"url": sim.route("/ping", "ok"), "every": "1s"}, alerts={"group_wait": "0"}
    )
    sim.take_down("ops")
    with folder.daemon():
        until(lambda: sim.visits)
        folder.write("jobs/broken.yaml", "promt: x")
        until(lambda: "heartbeat.withheld" in folder.log)
        pings, withheld = len(sim.visits), folder.log.count("withheld")
        until(lambda: folder.log.count("withheld") > withheld)
        assert len(sim.visits) == pings
        sim.bring_up("ops")
        until(lambda: len(sim.visits) > pings)
    assert [message.title for message in sim.messages] == ["tiercron: jobs/broken.yaml is broken"]
