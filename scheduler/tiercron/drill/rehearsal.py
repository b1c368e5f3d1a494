"""Run a home's jobs through the real runner and gateway, against the simulator."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from graphlib import TopologicalSorter
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

from tiercron.alerts.confirmations import question_title
from tiercron.alerts.sending import Content, Part
from tiercron.config.catalog import Catalog
from tiercron.config.home import Home
from tiercron.config.job import Job
from tiercron.config.job_file import jobs_read_by
from tiercron.config.settings import Target
from tiercron.core.clock import system_clock
from tiercron.core.errors import StoreError
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import Outcome, Status
from tiercron.drill import stubs
from tiercron.drill.simulator import Simulator
from tiercron.drill.simulator.conversation import Called, Turn
from tiercron.drill.simulator.exchange import Received
from tiercron.drill.simulator.instances import requested_json
from tiercron.drill.stubs import StubJob
from tiercron.engine.assembly import Engine, World, open_engine
from tiercron.runs.runner import Runner
from tiercron.store import confirmations, keys, manual_runs, reports, run_search
from tiercron.store.connection import Connection
from tiercron.store.database import Database
from tiercron.store.tables import Attempt, Run

OUTAGE = Outcome.SERVER
"""How each provider fails in its turn."""


@frozen
class Alert:
    to: tuple[str, ...]
    title: str
    body: str


@frozen
class Scenario:
    """What became of each job's one run under these failures."""

    failures: Mapping[str, Outcome]
    runs: Mapping[str, Run]
    attempts: Mapping[str, list[Attempt]]
    alerts: list[Alert]


@frozen
class Survey:
    usual: Scenario
    """With nothing failing."""
    outages: Mapping[str, Scenario]
    """For each provider, the jobs that its outage can touch."""

    @property
    def single_points(self) -> dict[str, list[str]]:
        """The jobs that finish as a rule, each with the providers that it cannot do without."""
        found = defaultdict(list)
        for provider, night in self.outages.items():
            for job, run in night.runs.items():
                if run.status != Status.OK and self.usual.runs[job].status == Status.OK:
                    found[job].append(provider)
        return dict(sorted(found.items()))


class Rehearsal:
    def __init__(self, catalog: Catalog, only: str | None = None) -> None:
        """With `only`, that job, enabled or not, and those whose output it reads."""
        self._home, jobs = catalog.home, catalog.jobs
        wanted = set(catalog.names) if only is None else _closure([only], lambda n: _reads(jobs, n))
        reasons = {name: _why_not(jobs.get(name), name == only) for name in sorted(wanted)}
        self.left_out = {name: why for name, why in reasons.items() if why}
        """The jobs that are not rehearsed, and why."""
        chosen = wanted - self.left_out.keys()
        self._jobs = {name: stubs.stub_job(jobs[name], jobs, chosen) for name in chosen}
        self.warning: str | None = None
        try:
            self._added = stubs.added_keys(self._home)
        except StoreError as error:
            self._added, self.warning = [], f"added keys are left out: {error}"

    def night(
        self, failures: Mapping[str, Outcome], names: Collection[str] | None = None
    ) -> Scenario:
        """Each night starts from empty state: no key is cooling, and nothing is spent."""
        jobs = {name: self._jobs[name] for name in (self._jobs if names is None else names)}
        if not jobs:
            return Scenario(failures, {}, {}, [])
        keyless = [name for name, outcome in failures.items() if outcome is Outcome.NO_KEY]
        with TemporaryDirectory(prefix="tiercron-drill-") as scratch:
            home = stubs.stub_home(self._home, Path(scratch), keyless)
            with Database.of(home) as database:
                for key in self._added:
                    if key.provider not in keyless:
                        database.write(keys.add, key)
                jobs = {name: stubs.with_tools(job, home.root) for name, job in jobs.items()}
                alerts = asyncio.run(_play(home, jobs, failures))
                ended = sorted(database.read(run_search.find, len(jobs)), key=lambda r: r.job)
                made = database.read(reports.attempts_of, [run.id for run in ended])
        # The clock stood still, so only their ids put the attempts in order.
        attempts = {run.job: sorted(made[run.id], key=lambda a: a.id) for run in ended}
        return Scenario(failures, {run.job: run for run in ended}, attempts, alerts)

    def survey(self) -> Survey:
        """Fail in turn each provider that some job reaches."""
        usual, users, readers = self.night({}), defaultdict(set), defaultdict(set)
        for name, job in self._jobs.items():
            for attempt in usual.attempts[name]:
                users[attempt.provider].add(name)
            for upstream in job.upstream:
                readers[upstream].add(name)
        outages = {}
        for provider in sorted(users):
            touched = _closure(users[provider], readers.__getitem__)
            names = _closure(touched, lambda name: self._jobs[name].upstream)
            outages[provider] = self.night({provider: OUTAGE}, names)
        return Survey(usual, outages)


def _why_not(job: Job | None, named: bool) -> str | None:
    if job is None:
        return "its file is broken; see `tiercron check`"
    if job.command is not None:
        return "it is a command, and calls no model of its own"
    if job.plugin is not None:
        return "it is a plugin, whose code a drill does not run"
    return None if job.enabled or named else "it is disabled"


def _reads(jobs: Mapping[str, Job], name: str) -> list[str]:
    return jobs_read_by(jobs[name]) if name in jobs else []


def _closure(start: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found, todo = set[str](), list(start)
    while todo:
        if (name := todo.pop()) not in found:
            found.add(name)
            todo += neighbours(name)
    return found


async def _play(
    home: Home, jobs: Mapping[str, StubJob], failures: Mapping[str, Outcome]
) -> list[Alert]:
    now, sim = float(int(system_clock())), Simulator(record=False)
    sim.answer(_answer)
    sent: list[tuple[str, str, str]] = []

    def prepare(target: Target, content: Content) -> list[Part]:
        whole = (target.url, content.title, content.body)
        return [Part(content.body, lambda *_: sent.append(whole))]

    # Time stands still, so that no cooldown ends halfway on a slow machine.
    world = World(lambda: now, sim.transport(), prepare, poll=inf)
    async with open_engine(home, world) as engine:
        engine.gateway.pools.pacers.enabled = False  # A paced request would wait for ever.
        runner = Runner(engine)
        # These agents take their first turn before anything fails, and so must move afterwards.
        early = [stub for _, stub in sorted(jobs.items()) if stub.job.confirm]
        begun = {run.job: run.id for run in await _perform(engine, runner, early, {})}
        for provider, outcome in failures.items():
            sim.fail(outcome, provider=provider)
        order = TopologicalSorter({name: job.upstream for name, job in jobs.items()})
        order.prepare()
        while ready := sorted(order.get_ready()):
            await _perform(engine, runner, [jobs[name] for name in ready], begun)
            order.done(*ready)
    asks = tuple(question_title(name) for name in begun)
    alerts: dict[tuple[str, str], list[str]] = defaultdict(list)
    for target, title, body in sorted(sent):
        if not title.startswith(asks):
            alerts[title, body] += [] if target == stubs.NOBODY else [target]
    return [Alert(tuple(to), *words) for words, to in alerts.items()]


def _answer(got: Received) -> str | Turn:
    """Short, for the sake of `max_tokens`."""
    if got.conversation.tools and not got.conversation.turn:
        return Turn("", (Called(stubs.TOOL, "{}"),))
    return requested_json(got) or "OK"


async def _perform(
    engine: Engine, runner: Runner, jobs: list[StubJob], begun: Mapping[str, int]
) -> list[Run]:
    """A job that has `begun` goes on, if it has stopped at its call of the stub tool."""
    runtime = engine.runtime

    def start(conn: Connection, stub: StubJob) -> Run | None:
        job, now = stub.job, runtime.clock()
        if job.name not in begun:
            return manual_runs.start(conn, job, runtime.owner, now, given=stub.given)
        if not confirmations.waiting(conn, begun[job.name]):
            return None
        confirmations.decide(conn, begun[job.name], True, now)
        return manual_runs.take(conn, begun[job.name], job, runtime.owner, now)

    rows = await runtime.store.write(lambda conn: [start(conn, stub) for stub in jobs])
    todo = zip(rows, jobs, strict=True)

    async def work() -> None:
        for run, each in todo:
            if run:
                await runner.perform(run, each.job)

    await asyncio.gather(*(work() for _ in jobs[: runtime.home.settings.concurrency]))
    return [run for run in rows if run]
