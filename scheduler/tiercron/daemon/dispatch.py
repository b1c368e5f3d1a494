"""Release runs when their time comes, start them within `concurrency`, and end the overdue.

A queued run is *held* while its `wake_at` is set, and *released* once any daemon may claim it.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from uuid import uuid4

from tiercron.alerts import runs as run_alerts
from tiercron.config.catalog import Catalog
from tiercron.config.job import Job
from tiercron.core.logs import log
from tiercron.core.outcomes import Status
from tiercron.daemon.queue import RunQueue
from tiercron.daemon.supervisor import Supervisor
from tiercron.engine.assembly import Engine
from tiercron.runs.runner import Runner
from tiercron.store import runs, slots
from tiercron.store.connection import Connection
from tiercron.store.owners import PollState
from tiercron.store.runs import RunResult
from tiercron.store.tables import Run

_LAST_CLAIM_WAIT = 3
_LEASE_MARGIN = 3


class Dispatcher:
    def __init__(
        self, engine: Engine, catalog: Catalog, queue: RunQueue, supervisor: Supervisor
    ) -> None:
        self._engine, self._runtime, self._pools = engine, engine.runtime, engine.gateway.pools
        self._queue, self._supervisor = queue, supervisor
        self._runner = Runner(engine, lambda job: self.catalog.followers.get(job, ()))
        self.catalog = catalog
        self.active: set[asyncio.Task[None]] = set()
        self._parked = 0
        self._loop: asyncio.Task[None] | None = None
        self._woken = asyncio.Event()
        self._review_wanted = True
        self._next_wake: float | None = None
        self._some_behind_others = False
        """A run is held until an earlier run of its job ends."""
        self._backlog = False
        """More runs may be released than there was room for."""
        self._returns_seen: int | None = None
        engine.runtime.parked = self._park
        engine.listeners.append(self._on_poll)

    def start(self) -> None:
        self._loop = self._supervisor.start(self._dispatch)
        self._supervisor.start(lambda: self._queue.listen(self._woken.set))

    def wake(self) -> None:
        """Runs have been queued. Those of other processes are found by the engine's poll."""
        self._review_wanted = True
        self._woken.set()

    def expire(self, conn: Connection, now: float) -> None:
        if expired := runs.expire(conn, now):
            run_alerts.report_failures(conn, [(run, run) for run in expired], now)
        for run in expired:
            log(f"run.{run.status}", logging.WARNING, run=run.id, job=run.job, reason=run.reason)

    def release(self, conn: Connection, now: float) -> None:
        if released := runs.release(conn, now):
            self._queue.offer(conn, released)

    async def stop(self) -> None:
        """Claim no more runs. A claim that is under way gets a moment to start its runs."""
        self._runtime.stopping = True
        self._woken.set()
        if self._loop:
            await asyncio.wait([self._loop], timeout=_LAST_CLAIM_WAIT)

    async def drain(self, hurry: asyncio.Event, within: float) -> None:
        """Let running runs finish for a while. What is left is recovered as interrupted."""
        if self.active:
            log("draining", runs=len(self.active))
            waits = [asyncio.create_task(w) for w in (asyncio.wait(self.active), hurry.wait())]
            await asyncio.wait(waits, timeout=within, return_when=asyncio.FIRST_COMPLETED)
            left = [*waits, *self.active]
            for task in left:
                task.cancel()
            await asyncio.gather(*left, return_exceptions=True)

    async def _dispatch(self) -> None:
        while not self._runtime.stopping:
            self._woken.clear()
            if self._review_wanted or self._until_next_wake() <= 0:
                # On SQLite the two share a transaction.
                await asyncio.gather(self._review_held_runs(), self._start_released_runs())
            else:
                await self._start_released_runs()
            if not self._woken.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._next_wake and self._until_next_wake() + 0.001):
                        await self._woken.wait()

    async def _review_held_runs(self) -> None:
        returned = self._route_returned
        self._review_wanted, self._returns_seen = False, self._pools.returns

        def review(conn: Connection) -> tuple[bool, float | None]:
            now = self._runtime.clock()
            if returned:
                runs.wake_waiting(conn, now)
            slots.skip_paused(conn, now)
            self.expire(conn, now)
            self.release(conn, now)
            return runs.next_wake(conn, now)

        self._some_behind_others, self._next_wake = await self._runtime.store.write(review)

    async def _start_released_runs(self) -> None:
        runtime, room = self._runtime, self._room
        self._backlog = room <= 0
        if self._backlog or self._runtime.stopping or self._lease_is_ending:
            return
        if (wanted := await self._queue.take(room)) is None:
            return
        mine = runtime.owner, uuid4().hex, runtime.clock()
        claimed = await runtime.store.write(
            lambda conn: runs.claim(conn, runs.oldest_released(conn, wanted), *mine)
        )
        self.active.update(asyncio.create_task(self._perform(run)) for run in claimed)
        self._backlog = len(claimed) >= room
        # A shared queue may have given runs that others have claimed, with more behind them.
        if self._room > 0 and (self._backlog or runtime.store.database.shared):
            self._woken.set()

    async def _perform(self, run: Run) -> None:
        try:
            result = await self._runner.perform(run, self._job_for(run))
            if result.status == Status.WAITING or self._some_behind_others or self._route_returned:
                self.wake()
        except Exception as error:
            # Its result cannot be stored. A daemon that went on would lose runs in silence.
            self._supervisor.fail(error)
        finally:
            self.active.discard(asyncio.current_task())
            if self._backlog:
                self._woken.set()

    def _job_for(self, run: Run) -> Job | RunResult:
        """The run's job, or the run's result if there is no job to run."""
        if job := self.catalog.jobs.get(run.job):
            return job if job.enabled else RunResult(Status.SKIPPED, "the job is not enabled")
        # Its file may be away for a moment, or on a shared database another host's newer one.
        why, later = "its file is broken or missing", self._runtime.clock() + 30
        return RunResult(Status.WAITING, why, wake_at=later)

    @contextmanager
    def _park(self) -> Iterator[None]:
        self._parked += 1
        if self._backlog:
            self._woken.set()
        try:
            yield
        finally:
            self._parked -= 1

    def _on_poll(self, state: PollState) -> None:
        due = min(state.next_wake or inf, state.next_deadline or inf) <= self._runtime.clock()
        if due or self._route_returned:
            self.wake()
        elif state.oldest_released is not None:
            self._woken.set()

    def _until_next_wake(self) -> float:
        return (self._next_wake or inf) - self._runtime.clock()

    @property
    def _room(self) -> int:
        concurrency = self._runtime.home.settings.concurrency
        return concurrency + min(self._parked, concurrency) - len(self.active)

    @property
    def _route_returned(self) -> bool:
        """A key or model has become usable since the last review, so waiting runs may go on."""
        return self._returns_seen != self._pools.returns

    @property
    def _lease_is_ending(self) -> bool:
        """As after a freeze: other hosts would take over what was claimed before its renewal."""
        left = self._engine.lease_until - self._runtime.clock()
        return self._runtime.store.database.shared and left < _LEASE_MARGIN
