"""A bad night in a few seconds: the real daemon, in a temporary home, against the simulator.

This module only breaks things and watches. What it tells is read from the ledger and from the
simulator's log, and a step that does not come about raises Failed.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import yaml

from tiercron.config.catalog import load_job
from tiercron.config.home import Home, load_home
from tiercron.core.clock import system_clock
from tiercron.core.errors import Failed
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import Outcome, Status, Trigger
from tiercron.drill.simulator import Notification, Received, Response, Simulator
from tiercron.drill.simulator import conversation as said
from tiercron.failover.overview import KeyView, overview
from tiercron.store import incidents, keys, outbox, reports, run_search, runs, transcript
from tiercron.store.database import Database
from tiercron.store.tables import Attempt, Run
from tiercron.store.transcript import Turn

T = TypeVar("T")
Played = tuple[Run, list[Attempt]]

_POOLS = {"swift": ["SWIFT_1", "SWIFT_2"], "acme": ["ACME_1", "ACME_2"], "spare": ["SPARE_1"]}
_SECRETS = {label: f"simulated-{label.lower()}" for pool in _POOLS.values() for label in pool}
_JOBS = {
    "triage": ("fast", "swift/small", "Is anything in the log urgent?"),
    "digest": ("balanced", "acme/medium", "Summarise the news."),
    "review": ("strong", "acme/large", "Review the week."),
}
_AGENT = "agent"
_NOTES = ("monday.md", "tuesday.md", "friday.md")
_CUT_OFF = 3
"""The agent's turn that is never answered before the daemon is killed."""
_FALLBACK = "spare/general"
_INHERITED = ("PATH", "HOME", "LANG", "PYTHON", "LD_LIBRARY_PATH", "DYLD_")
"""What Python needs in order to start. No key and no proxy is among them."""
_LONGEST_WAIT = 60
_LOG = "daemon.log"


@frozen
class Scene:
    name: str
    title: str
    runs: Sequence[Played] = ()
    alerts: Sequence[Notification] = ()
    cooling: Sequence[KeyView] = ()
    summary: str = ""
    turns: Sequence[Turn] = ()


def play() -> Generator[Scene, None, None]:
    """Each scene as it has happened. Closing the generator ends the daemon and removes its home."""
    with TemporaryDirectory(prefix="tiercron-demo-") as root, Simulator() as sim:
        home = _write_home(Path(root), sim)
        with _daemon(home) as first, Database.of(home) as database:
            stage = _Stage(home, database, sim, first)
            yield stage.tiers()
            yield stage.rate_limit()
            stage.start_agent()
            yield stage.dry_pool()
            yield stage.alert()
            first.kill()
            first.wait()
            cooling, killed_at = stage.cooling(), system_clock()
            with _daemon(home) as stage.daemon:
                yield stage.restart(cooling, killed_at)
                yield stage.agent(killed_at)


def _write_home(root: Path, sim: Simulator) -> Home:
    settings = {
        "timezone": "UTC",
        "providers": {n: {"base_url": sim.url(n), "key_env": pool} for n, pool in _POOLS.items()},
        "tiers": {tier: {"model": model} for tier, model, _ in _JOBS.values()},
        "fallback_providers": [_FALLBACK],
        "targets": {"phone": sim.target("phone")},
        "alerts": {"group_wait": "500ms"},
    }
    (root / "tiercron.yaml").write_text(yaml.safe_dump(settings))
    (root / ".env").write_text("".join(f"{label}={key}\n" for label, key in _SECRETS.items()))
    (root / "jobs").mkdir()
    for name, (tier, _, prompt) in _JOBS.items():
        # No slot is lost to the restart or to a slow machine, so those raise no alert.
        job = {"schedule": "every 1s", "catch_up": "all", "overlap": "queue"}
        text = yaml.safe_dump(job | {"tier": tier, "prompt": prompt})
        (root / f"jobs/{name}.yaml").write_text(text)
    agent = {"tier": "strong", "prompt": "Sum up the notes.", "tools": {"files": "notes"}}
    (root / f"jobs/{_AGENT}.yaml").write_text(yaml.safe_dump(agent))
    (root / "notes").mkdir()
    for name in _NOTES:
        (root / "notes" / name).write_text(f"The text of {name}.")
    sim.answer(_model)
    return load_home(root, {})


def _model(got: Received) -> said.Turn | Response | None:
    """For the agent, it reads one note in each turn, and answers with all that it has read."""
    seen = got.conversation
    if not seen.tools:
        return None
    if seen.turn + 1 == _CUT_OFF and got.provider == "acme":
        return Response.hang()
    if seen.turn == len(_NOTES):
        return said.Turn(" ".join(result.text for result in seen.results))
    return said.Turn("", (said.Called("read_file", json.dumps({"path": _NOTES[seen.turn]})),))


@contextmanager
def _daemon(home: Home) -> Iterator["subprocess.Popen[bytes]"]:
    argv = [sys.executable, "-P", "-m", "tiercron", "--home", str(home.root), "serve"]
    env = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    env["no_proxy"] = "*"  # On macOS the system's own proxy settings apply otherwise.
    with (
        open(home.root / _LOG, "ab") as log,
        subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as child,
    ):
        try:
            yield child
        finally:
            child.kill()
            child.wait()


@dataclass(slots=True)
class _Stage:
    home: Home
    database: Database
    sim: Simulator
    daemon: "subprocess.Popen[bytes]"

    def tiers(self) -> Scene:
        played = [self._run_of(job) for job in _JOBS]
        for run, _ in played:
            _expect((run.tier, run.model) == _JOBS[run.job][:2], f"{run.job} left its tier")
        return Scene("tiers", "Jobs on three tiers fire on schedule", played)

    def rate_limit(self) -> Scene:
        self.sim.fail(Outcome.RATE_LIMIT, key=_SECRETS["SWIFT_1"], reset_after=1800)
        run, made = self._run_of("triage", lambda _, made: made[0].outcome == Outcome.RATE_LIMIT)
        _expect(made[-1].key == "SWIFT_2" and not run.degraded, "the next key did not answer")
        return Scene("rate_limit", "A key is rate-limited; the next one answers", [(run, made)])

    def start_agent(self) -> None:
        job, now = load_job(self.home, _AGENT), system_clock()
        self.database.write(runs.queue, [runs.triggered(job, Trigger.MANUAL, None, now, now)])
        self._until(lambda: _CUT_OFF in self._turns_asked(), f"the agent's turn {_CUT_OFF}")

    def agent(self, killed_at: float) -> Scene:
        run, made = self._run_of(_AGENT)
        talk = self.database.read(transcript.read, run.id)
        turns, finished = talk.turns if talk else (), _CUT_OFF - 1
        models = [_JOBS["review"][1]] * finished + [_FALLBACK] * (len(_NOTES) + 1 - finished)
        _expect([turn.model for turn in turns] == models, "the agent did not move to the fallback")
        _expect(all(name in (run.output or "") for name in _NOTES), "the agent lost what it read")
        again = sum(turn <= finished for turn in self._turns_asked(killed_at))
        _expect(not again, "a finished turn was asked again")
        self._expect_one_alert()
        summary = f"{again} finished turns asked again. "
        summary += f"In all: {len(self._finished())} runs, every one ok, and 1 alert."
        title = f"The kill cut an agent off in turn {_CUT_OFF}; it goes on at the fallback"
        return Scene("agent", title, [(run, made)], summary=summary, turns=turns)

    def _turns_asked(self, since: float = 0) -> list[int]:
        seen = (got.conversation for got in list(self.sim.requests) if got.time > since)
        return [each.turn + 1 for each in seen if each.tools]

    def _expect_one_alert(self) -> None:
        untold = any(not each.told_at for each in self.database.read(incidents.open_incidents))
        _expect(len(self.sim.messages) == 1 and not untold, "there was a second alert")

    def dry_pool(self) -> Scene:
        self.sim.fail(Outcome.QUOTA, provider="acme")
        played = [self._run_of(job, lambda run, _: run.degraded) for job in ("digest", "review")]
        _expect(all(run.model == _FALLBACK for run, _ in played), "the fallback did not answer")
        return Scene("fallback", "The acme pool runs dry; the fallback answers", played[:1])

    def alert(self) -> Scene:
        # Until the outbox knows that it has gone, a kill would rightly have it sent again.
        self._until(lambda: self.sim.messages and not self.database.read(outbox.unsent), "an alert")
        alerts = list(self.sim.messages)
        _expect("acme pool is exhausted" in alerts[0].title, "the alert was about something else")
        return Scene("alert", "One alert arrives through Apprise", alerts=alerts)

    def restart(self, before: list[KeyView], killed_at: float) -> Scene:
        for job in _JOBS:
            self._run_of(job, lambda run, _: run.slot > killed_at)
        cooling = self.cooling()
        _expect(len(before) == 3 and cooling == before, "the cooldowns did not last")
        dead = {_SECRETS[view.label] for view in cooling}
        since = [got for got in self.sim.requests if got.time > killed_at]
        wasted = sum(got.key in dead for got in since)
        _expect(not wasted, "a cooling key was used after the restart")
        self._expect_one_alert()
        summary = f"Of {len(since)} requests since, {wasted} went to those keys."
        title = "The daemon is killed (-9) and restarts; the cooldowns are still there"
        return Scene("restart", title, cooling=cooling, summary=summary)

    def cooling(self) -> list[KeyView]:
        views = overview(self.home, self.database.read(keys.pool_state), system_clock())
        return [view for view in views if view.cooldowns]

    def _finished(self) -> list[Played]:
        """Oldest first."""
        found = reversed(self.database.read(run_search.find, 10_000, outputs=True))
        ended = [run for run in found if run.finished_at]
        for run in ended:
            _expect(run.status == Status.OK, f"a run of {run.job} is {run.status}: {run.reason}")
        made = self.database.read(reports.attempts_of, [run.id for run in ended])
        return [(run, made[run.id]) for run in ended]

    def _run_of(
        self, job: str, shows: Callable[[Run, list[Attempt]], bool] = lambda *_: True
    ) -> Played:
        def first() -> Played | None:
            return next((p for p in self._finished() if p[0].job == job and shows(*p)), None)

        return self._until(first, f"a run of {job}")

    def _until(self, look: Callable[[], T | None], what: str) -> T:
        end = time.monotonic() + _LONGEST_WAIT
        while not (found := look()):
            if self.daemon.poll() is not None or time.monotonic() > end:
                log = (self.home.root / _LOG).read_text(errors="replace").splitlines()[-10:]
                raise Failed("\n".join([f"{what} never came. The daemon's log ends:", *log]))
            time.sleep(0.1)
        return found


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)
