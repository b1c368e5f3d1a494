"""Agents in daemons that are killed on the way, while providers fail and keys run out.

The usual form is small. TIERCRON_LONG=1 has 50 conversations of 20 turns, and more kills.
"""

import os
import random
import re
import subprocess
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial

import pytest

from tests.support.agents import tool_call
from tests.support.homes import HomeFolder, until
from tests.support.postgres import SharedHome, postgres  # noqa: F401
from tiercron.drill.simulator import Simulator
from tiercron.store import confirmations
from tiercron.store.database import Database

LONG = bool(os.environ.get("TIERCRON_LONG"))
JOBS, ITEMS, TURNS, KILLS = (40, 10, 20, 10) if LONG else (2, 2, 8, 1)
"""Each job and each item is one conversation."""
NAMES = [f"c{number}" for number in range(JOBS + ITEMS)]
PATIENCE = 600 if LONG else 90
PLUGIN = """
import time

def register(ctx):
    def act(args, **_):
        with open({log!r}, "a") as log:
            log.write(args["what"] + "\\n")
        time.sleep(0.05)
        return "done " + args["what"]

    for name in "act", "sign":
        arguments = dict(type="object", properties=dict(what=dict(type="string")))
        schema = dict(name=name, description="Do it.", parameters=arguments)
        ctx.register_tool(name=name, toolset="desk", schema=schema, handler=act)
"""


@pytest.fixture
def sim():
    with Simulator(record=False) as simulator:
        yield simulator


class Night:
    """Plays the model, the providers' faults and the operator, and notes what each has seen."""

    def __init__(self, homes, sim, log):
        self.homes, self.sim, self.log = homes, sim, log
        self.rows, self.dice = homes[0].rows, random.Random(15)
        self.signs_at = {name: self.dice.randrange(2, TURNS - 1) for name in NAMES}
        self.asked, self.histories = [], {}
        self.stored_at_kills, self.survivors, self.decided = [], set(), {}
        self.retries, self.interrupted, self.counts = {}, set(), Counter()
        self.faults, self.healed_at = 0, 0
        log.touch()
        sim.agent(self._model, thinks=True, delay=0.1)

    def _tool(self, name, turn):
        return "sign" if turn == self.signs_at[name] else "read_file" if turn % 3 else "act"

    def _model(self, seen):
        name, turn = seen.prompt, seen.turn
        self.asked.append((name, turn))
        history = seen.system, *((said.role, said.text) for said in seen.messages)
        self.histories.setdefault((name, turn), set()).add(history)
        if turn == TURNS - 1:
            return f"{name} is done."
        if (tool := self._tool(name, turn)) == "read_file":
            return tool_call(tool, path=f"{turn}.txt")
        return tool_call(tool, what=f"{name}/{turn}")

    def prepare(self):
        """Before any daemon starts. The fallback has another format."""
        for home in self.homes:
            home.write("plugins/desk.py", PLUGIN.format(log=str(self.log)))
            home.write("items.txt", "\n".join(NAMES[JOBS:]))
            for turn in range(TURNS):
                home.write(f"notes/{turn}.txt", f"Note {turn}.")
            home.settings(
                providers={"b": {"api": "anthropic"}},
                fallback_providers=["b/m"],
                cooldowns={"outage": "1s"},
                retry={"patience": "0s"},
            )

    def write_jobs(self):
        slot = datetime.fromtimestamp(int(time.time()) + 3, UTC)
        job = {
            "schedule": f"at {slot:%Y-%m-%dT%H:%M:%S}",
            "tools": {"files": "notes", "plugins": ["desk"]},
            "confirm": "sign",
            "max_turns": TURNS,
        }
        items = {"items": {"file": "items.txt", "format": "lines", "only_new": True}}
        for home in self.homes:
            for name in NAMES[:JOBS]:
                home.job(name, prompt=name, **job)
            home.job("each", inputs=items, for_each="items", prompt="{{ item }}", **job)

    def _conversation(self, job, key):
        item = re.match(r"item/(\d+)/", key)
        return NAMES[JOBS + int(item[1]) - 1] if item else job

    def _steps(self, where):
        found = self.rows(
            f"SELECT job, s.key FROM steps s JOIN runs r ON r.id = run_id AND {where}"
        )
        return {
            (self._conversation(step["job"], step["key"]), int(turn[1]) - 1)
            for step in found
            if (turn := re.search(r"turn/(\d+)", step["key"]))
        }

    def _questions(self):
        return self.rows(
            "SELECT run_id, arguments FROM confirmations c JOIN runs r ON r.id = run_id "
            "WHERE asked_at > 0 AND approved IS NULL AND finished_at IS NULL"
        )

    def _progress(self):
        return len(self.histories) / len(NAMES) / TURNS

    def _bring_faults(self):
        """In turn: the first provider is down, its keys run out, and then the same for both."""
        if self._progress() * (16 if LONG else 4) > self.faults + 0.5:
            outage, both = self.faults % 2 == 0, self.faults % 4 > 1
            self.faults += 1
            self.counts["outages" if outage else "exhausted pools"] += 1
            for provider in "ab" if both else "a":
                fault = {"provider": provider, "times": 3 * len(NAMES) if outage else len(NAMES)}
                self.sim.fail("server" if outage else "rate_limit", reset_after=1, **fault)
            self.healed_at = time.monotonic() + 1
        elif time.monotonic() > self.healed_at:
            self.sim.heal()

    def _decide(self, database, *, all_of_them):
        """Only what was asked before a kill, while there are kills to come."""
        waiting = {}
        for row in self._questions():
            waiting.setdefault(row["run_id"], []).append(row["arguments"].split('"')[3])
        for run_id, calls in waiting.items():
            if all_of_them or self.survivors.issuperset(calls):
                assert not set(calls) & {*self.log.read_text().split(), *self.decided}
                approved = run_id % 5 != 2
                self.decided |= dict.fromkeys(calls, approved)
                database.write(confirmations.decide, run_id, approved, database.now())

    def _retry(self):
        """A run may end badly only for an action that it names. Two are retried at a time."""
        self.retries = {run: each for run, each in self.retries.items() if each.poll() is None}
        home = self.homes[0]
        for run in home.runs("status IN ('failed', 'partial', 'blocked')"):
            assert re.search(r"step `turn/\d+/tool/1-(act|sign)`", run["reason"]), run["reason"]
            if run["id"] not in self.retries and len(self.retries) < 2:
                self.interrupted |= self._steps(f"r.id = {run['id']} AND s.status = 'started'")
                self.counts["retries"] += 1
                argv = home.argv("retry", run["id"], "--wait", "5m")
                retry = subprocess.Popen(argv, env=home.environ, stdout=subprocess.DEVNULL)
                self.retries[run["id"]] = retry

    def live(self, daemons):
        """`daemons` gives, each time, a daemon to kill."""

        def tend(done, last=False):
            self._bring_faults()
            self._decide(database, all_of_them=last)
            self._retry()
            return done()

        def due(share):
            """Also when all runs are over, or wait for the kill after which they are decided on."""
            asking = {row["run_id"] for row in self._questions()}
            going = {run["id"] for run in self.homes[0].runs("status <> 'ok'")} - asking
            time.sleep(0.1)  # To look more often would take much from the daemons.
            return (asking or self.survivors) and (self._progress() >= share or not going)

        with Database.of(self.homes[0].load()) as database:
            for kill in range(KILLS):
                share = (kill + self.dice.uniform(0.5, 1)) / (KILLS + 0.5)
                daemon = next(daemons)
                until(partial(tend, partial(due, share)), PATIENCE)
                victim = daemon()
                victim.kill()
                victim.wait()
                self.survivors |= {row["arguments"].split('"')[3] for row in self._questions()}
                stored = self._steps("s.kind = 'model' AND s.status = 'ok'")
                self.stored_at_kills.append((stored, len(self.asked)))
            next(daemons)
            until(lambda: tend(lambda: not self.homes[0].runs("status <> 'ok'"), True), PATIENCE)
        until(lambda: not self.rows("SELECT id FROM outbox WHERE sent_at IS NULL"))

    def close(self):
        for process in self.retries.values():
            process.kill()
            process.wait()

    def check(self):
        runs = self.homes[0].runs()
        assert len(runs) == JOBS + 1 and all(run["status"] == "ok" for run in runs)
        outputs = " ".join(run["output"] for run in runs)
        assert sorted(re.findall(r"(c\d+) is done", outputs)) == sorted(NAMES)
        self._check_turns()
        acts = self._check_actions()
        again = len(self.asked) - len(NAMES) * TURNS
        counts = {
            "conversations": len(NAMES),
            "turns": len(self.histories),
            "kills": KILLS,
            **self.counts,
            "requests in flight that were made again": again,
            "actions, each once": acts,
            "actions cut short": len(self.interrupted),
            "confirmations": len(self.decided),
            "of those, asked before a kill": len(self.survivors),
        }
        print("; ".join(f"{what}: {count}" for what, count in counts.items()))

    def _check_turns(self):
        for stored, so_far in self.stored_at_kills:
            assert not stored & set(self.asked[so_far:])
        for name in NAMES:
            turns = [turn for its, turn in self.asked if its == name]
            assert turns == sorted(turns) and len(turns) <= TURNS + KILLS
            # Each request begins with the one before, and one that is made again is the same.
            before = ()
            for turn in range(TURNS):
                [history] = self.histories[name, turn]
                assert history[: len(before)] == before
                before = history
        answered = "SELECT run_id, step FROM attempts WHERE outcome = 'ok' GROUP BY run_id, step"
        assert not self.rows(f"{answered} HAVING count(*) > 1")

    def _check_actions(self):
        done = Counter(self.log.read_text().split())
        assert set(done.values()) == {1}
        bodies = " ".join(message.body for message in set(self.sim.messages))
        for name in NAMES:
            [history] = self.histories[name, TURNS - 1]
            told = [text for role, text in history[1:] if role == "tool"]
            for turn, result in enumerate(told):
                what, tool = f"{name}/{turn}", self._tool(name, turn)
                assert tool != "sign" or (what in self.decided and f'"{what}"' in bodies)
                if tool == "read_file":
                    assert result == f"Note {turn}."
                elif self.decided.get(what) is False:
                    assert "refused" in result and what not in done
                elif (name, turn) in self.interrupted:
                    assert "unknown" in result
                else:
                    assert result == f"done {what}" and what in done
        return len(done)


@pytest.mark.timeout(3600)
def test_kills_repeat_no_finished_turn_and_no_action(sim, tmp_path):
    home = HomeFolder(tmp_path / "home", sim)
    night = Night([home], sim, tmp_path / "acts.txt")

    def daemons():
        daemon = stack.enter_context(home.daemon())
        night.write_jobs()
        while True:
            yield lambda daemon=daemon: daemon
            daemon = stack.enter_context(home.daemon())

    night.prepare()
    with ExitStack() as stack:
        stack.callback(night.close)
        night.live(daemons())
    night.check()


@pytest.mark.timeout(3600)
def test_another_daemon_takes_conversations_over_after_kills(postgres, sim, tmp_path):  # noqa: F811
    url = postgres.create()
    homes = [SharedHome(tmp_path / name, sim, url) for name in ("x", "y")]
    night, running = Night(homes, sim, tmp_path / "acts.txt"), {}
    owned = "SELECT pid FROM runs LEFT JOIN owners o ON owner = o.id WHERE owner IS NOT NULL"

    def busiest():
        runs = Counter(row["pid"] for row in night.rows(owned))
        return max(running.values(), key=lambda daemon: runs[daemon.pid])

    def daemons():
        """A dead one is replaced only when the other has taken over, after a lease of 15 s."""
        running.update({home: stack.enter_context(home.daemon()) for home in homes})
        night.write_jobs()
        while True:
            yield busiest
            [(home, dead)] = [(h, each) for h, each in running.items() if each.poll() is not None]
            gone = {dead.pid, None}
            until(lambda g=gone: not g & {row["pid"] for row in night.rows(owned)}, PATIENCE)
            running[home] = stack.enter_context(home.daemon())

    night.prepare()
    with ExitStack() as stack:
        stack.callback(night.close)
        night.live(daemons())
    night.check()
