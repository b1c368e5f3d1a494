"""The daemon: put its parts together, give them the home's files, and stop them."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tiercron.config.catalog import Catalog, Watcher
from tiercron.config.followers import followed
from tiercron.config.settings import Settings
from tiercron.core.errors import StoreError
from tiercron.core.logs import log
from tiercron.daemon import edits
from tiercron.daemon.dispatch import Dispatcher
from tiercron.daemon.periodic import PeriodicWork
from tiercron.daemon.queue import RunQueue, SqliteQueue
from tiercron.daemon.state_watch import StateWatch, alert_state_lost
from tiercron.daemon.supervisor import Supervisor
from tiercron.daemon.timer import Timer
from tiercron.daemon.timetable import Timetable
from tiercron.engine.assembly import Engine, World, open_engine
from tiercron.runs.prepared import version_of
from tiercron.store import followers, incidents, slots
from tiercron.store.database import StateLost
from tiercron.store.owners import PollState
from tiercron.store.tables import Run

if TYPE_CHECKING:
    from tiercron.failover.batches.worker import BatchWorker

DRAIN = 30
_RELOAD_EVERY = 1
_CHECK_STATE_EVERY = 1
_SWEEP_EVERY = 4
_STUCK_AFTER = 60


class Daemon:
    def __init__(self, engine: Engine, watcher: Watcher, state: StateWatch) -> None:
        self.engine, self._watcher, self._state = engine, watcher, state
        self.catalog = watcher.catalog
        self.hurry = asyncio.Event()
        """Set to cut the drain short."""
        self.stopping = False
        self._supervisor = Supervisor()
        self.timer = Timer(self._supervisor, engine.world.clock)
        self._periodic = PeriodicWork(engine, self.timer, self.catalog, self.faults)
        self.dispatcher = Dispatcher(engine, self.catalog, self._open_queue(), self._supervisor)
        self._timetable = Timetable(engine.runtime, self.timer, self.dispatcher)

    def faults(self) -> list[str]:
        """Why runs are not being dispatched; empty when they are."""
        runtime = self.engine.runtime
        if runtime.store.fault:
            return [runtime.store.fault]
        overdue = runtime.clock() - max(_STUCK_AFTER, 3 * self.engine.world.poll)
        checks = {
            "the database has not answered for a minute": self.engine.polled_at < overdue,
            "a slot has not been recorded for a minute": self._timetable.next_slot < overdue,
            "a part of the daemon has stopped": self._supervisor.failure.done(),
        }
        return [fault for fault, found in checks.items() if found]

    async def until(self, stop: asyncio.Event) -> None:
        """Return when `stop` is set. Raise what ends any part before then."""
        stopped = asyncio.create_task(stop.wait())
        failure, polling = self._supervisor.failure, self.engine.polling
        ends: list[asyncio.Future[Any]] = [stopped, failure, polling]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        stopped.cancel()
        error = failure.result() if failure.done() else polling.done() and polling.exception()
        if not error:
            return
        # Whichever part failed first, a lost database is the cause.
        lost = self._state.fault() or (isinstance(error, StateLost) and str(error))
        if not lost:
            raise error
        self.hurry.set()
        self.engine.runtime.store.abandon(lost)
        await self._stop()
        raise StoreError(await asyncio.to_thread(alert_state_lost, self.catalog.home, lost))

    def _open_queue(self) -> RunQueue:
        if not self.engine.runtime.store.database.shared:
            return SqliteQueue(self.engine.runtime)
        from tiercron.daemon.postgres_queue import PostgresQueue

        queue = PostgresQueue(self.engine.runtime)
        self._periodic.every("sweep the queue", _SWEEP_EVERY, queue.sweep)
        return queue

    async def _start(self) -> None:
        await self._adopt(self.catalog, None)
        self.engine.runtime.store.patient = True
        self._periodic.every("reload", _RELOAD_EVERY, self._reload)
        self._periodic.every("check the database file", _CHECK_STATE_EVERY, self._state.check)
        self.engine.listeners.append(self._on_poll)
        self.timer.start()
        self.dispatcher.start()

    async def _stop(self) -> None:
        self.stopping = True
        self.timer.stop()
        await self.dispatcher.stop()
        await self._supervisor.stop()
        await self.dispatcher.drain(self.hurry, DRAIN)

    def _on_poll(self, state: PollState) -> None:
        """Slots go by the database's clock, which may differ from the one that the timer uses."""
        if self._timetable.has_work:
            self._supervisor.start(self._timetable.record_due)
        due = state.next_batch is not None and state.next_batch <= self.engine.runtime.clock()
        if due and not self.stopping:
            self._supervisor.start(self._batch_worker.work)

    @cached_property
    def _batch_worker(self) -> "BatchWorker":
        from tiercron.failover.batches.worker import BatchWorker

        def edited(run: Run) -> bool:
            job = self.catalog.jobs.get(run.job)
            return job is not None and version_of(job) != run.job_version

        def ready_at(run: Run) -> float:
            job = self.catalog.jobs.get(run.job)
            return (
                run.slot + job.ready_by.window(run.slot) if job and job.ready_by else run.deadline
            )

        engine = self.engine
        return BatchWorker(engine.runtime, engine.gateway, engine.client, edited, ready_at)

    async def _reload(self) -> None:
        if await asyncio.to_thread(self._watcher.poll):
            await self._adopt(self._watcher.catalog, self.catalog)
            log("reloaded", jobs=len(self.catalog.jobs), broken=len(self.catalog.broken))

    async def _adopt(self, catalog: Catalog, old: Catalog | None) -> None:
        engine, began = self.engine, self.engine.runtime.clock()
        await engine.guard(catalog.safeguards)
        await engine.runtime.store.write(followers.note, await asyncio.to_thread(followed, catalog))
        await engine.runtime.store.write(incidents.note_targets, catalog.jobs.values())
        self.catalog = self.dispatcher.catalog = catalog
        engine.runtime.jobs = catalog.jobs
        if old and old.home is not catalog.home:
            engine.adopt(catalog.home)
            before = _needing_restart(old.home.settings)
            for name, value in _needing_restart(catalog.home.settings).items():
                if value != before[name]:
                    log("restart_needed", logging.WARNING, setting=name)
        else:
            engine.gateway.pools.note_return()  # An edited job may have a new route.
        self._periodic.adopt(catalog, old)
        await self._timetable.adopt(catalog)
        for file, error in catalog.broken.items():
            if not old or old.broken.get(file) != error:
                log("file.broken", logging.ERROR, error=error)
        edits.report_files(engine, catalog)
        store = engine.runtime.store
        if not catalog.names and (count := await store.read(slots.just_removed, began)):
            edits.report_no_jobs(engine, count)
        if old:
            edits.end_raised_budgets(engine, old, catalog)
        await edits.end_removed(engine, catalog)


def _needing_restart(settings: Settings) -> dict[str, object]:
    return {"database": settings.database, "web": settings.web and settings.web.listen}


@asynccontextmanager
async def open_daemon(
    watcher: Watcher, labels: tuple[str, ...] = (), world: World | None = None
) -> AsyncIterator[Daemon]:
    """Schedule and dispatch for the length of the block; then drain. The caller holds the lock."""
    home = watcher.catalog.home
    with closing(watcher), ExitStack() as last:
        async with open_engine(home, world, labels) as engine:
            state = last.enter_context(closing(StateWatch(home, engine.runtime.store.database)))
            daemon = Daemon(engine, watcher, state)
            await daemon._start()
            try:
                yield daemon
            finally:
                await daemon._stop()
