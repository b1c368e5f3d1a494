"""Procrastinate carries run ids between machines.

Its job is only a message, deleted when it is fetched; the run's row holds the state. A job that
comes twice finds its run claimed, and one that is lost is offered again by the sweep.

Jobs are fetched through Procrastinate's job manager. Its worker has a fixed number of places,
whereas a daemon's room changes with `concurrency` and with parked runs.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import psycopg
from procrastinate import App, PsycopgConnector, SyncPsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager
from psycopg_pool import AsyncConnectionPool

from tiercron.core.hashes import text_hash
from tiercron.core.logs import log
from tiercron.store import postgres
from tiercron.store.connection import Connection
from tiercron.store.runs import Wanted
from tiercron.store.runtime import Runtime
from tiercron.store.tables import Run

_TASK = "tiercron.run"
_CONNECT_TIMEOUT = 3
_RECONNECT_AFTER = 1
_WORKER_TIMEOUT = 30


class PostgresQueue:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._queues = [_queue_name(label) for label in ("", *runtime.labels)]
        self._sender = JobManager(SyncPsycopgConnector())
        self._jobs: JobManager
        self._worker: int | None = None
        """Procrastinate's id for this daemon, while it is connected."""
        self._disconnected = asyncio.Event()
        self._fault: str | None = None
        # They log each lost connection at length, and `_reconnect_on_error` says it in a line.
        for name in "procrastinate", "psycopg":
            logging.getLogger(name).setLevel(logging.CRITICAL)

    def offer(self, conn: Connection, released: Sequence[Run]) -> None:
        jobs = [
            Job(
                queue=_queue_name(run.label),
                task_name=_TASK,
                task_kwargs={"run": run.id},
                lock=None,
                queueing_lock=None,
            )
            for run in sorted(released, key=lambda run: run.id)
        ]
        try:
            self._sender.batch_defer_jobs(jobs, conn.driver)
        except ConnectorException as error:
            raise error.__cause__ or error from None  # The store knows the driver's errors.

    async def take(self, limit: int) -> Wanted | None:
        fetched: list[Job] = []
        with self._reconnect_on_error():
            while len(fetched) < limit and self._worker is not None:
                if not (job := await self._jobs.fetch_job(self._queues, self._worker)):
                    break
                fetched.append(job)
                await self._delete(job)
        if not fetched:
            return None
        # The labels count again, because `runs_on` may have been edited since the offer.
        offered = [cast(int, job.task_kwargs["run"]) for job in fetched]
        return Wanted(self._runtime.labels, limit, offered)

    async def listen(self, on_work: Callable[[], None]) -> None:
        """This also holds the connections that `take` and `sweep` use, and renews them."""
        parameters = postgres.parameters(self._runtime.home.settings.database or "")
        while True:
            pool: AsyncConnectionPool[Any] = AsyncConnectionPool(
                kwargs=parameters,
                min_size=2,
                timeout=_CONNECT_TIMEOUT,
                configure=_configure,
                open=False,
            )
            with self._reconnect_on_error():
                async with pool, App(connector=PsycopgConnector()).open_async(pool) as app:
                    self._jobs = app.job_manager
                    await self._listen_until_disconnected(on_work)
            await asyncio.sleep(_RECONNECT_AFTER)

    async def sweep(self) -> None:
        """Offer again the released runs that have no job, and delete the jobs that have no run."""
        if self._worker is None:
            return
        store = self._runtime.store
        with self._reconnect_on_error():
            await self._jobs.update_heartbeat(self._worker)
            await self._jobs.prune_stalled_workers(_WORKER_TIMEOUT)
            # Runs are read on both sides, so that one released or claimed meanwhile is left alone.
            before = {run.id for run in await store.read(postgres.released_runs)}
            jobs = list(await self._jobs.list_jobs_async(task=_TASK))
            released = {run.id: run for run in await store.read(postgres.released_runs)}
            offered = {(j.task_kwargs["run"], j.queue) for j in jobs if j.status == "todo"}
            if lost := [
                run
                for run in released.values()
                if run.id in before and (run.id, _queue_name(run.label)) not in offered
            ]:
                await store.write(self.offer, lost)
            for job in jobs:
                if job.task_kwargs["run"] in released:
                    continue
                if job.id and job.status == "todo":  # It may have been fetched since.
                    await self._jobs.cancel_job_by_id_async(job.id, delete_job=True)
                else:
                    await self._delete(job)

    async def _listen_until_disconnected(self, on_work: Callable[[], None]) -> None:
        async def notified(**_: object) -> None:
            on_work()

        self._worker, self._fault = await self._jobs.register_worker(), None
        self._disconnected.clear()
        listening = self._jobs.listen_for_jobs(on_notification=notified, queues=self._queues)
        waits = [asyncio.create_task(wait) for wait in (listening, self._disconnected.wait())]
        on_work()
        try:
            done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._worker = None
            for task in waits:
                task.cancel()
            await asyncio.gather(*waits, return_exceptions=True)
        for task in done:
            task.result()

    async def _delete(self, job: Job) -> None:
        try:
            await self._jobs.finish_job(job, Status.SUCCEEDED, delete_job=True)
        except ConnectorException as error:
            # Procrastinate's SQL function raises if another daemon has deleted the job first.
            if not isinstance(error.__cause__, psycopg.errors.RaiseException):
                raise

    @contextmanager
    def _reconnect_on_error(self) -> Iterator[None]:
        try:
            yield
        except (ConnectorException, psycopg.OperationalError) as error:
            cause = str(error.__cause__ or error).partition("\n")[0]
            if cause != self._fault:
                log("queue.down", logging.WARNING, cause=cause, action="reconnecting")
            self._worker, self._fault = None, cause
            self._disconnected.set()


async def _configure(connection: psycopg.AsyncConnection[Any]) -> None:
    # A frozen host then holds no row lock. What a crash loses, the sweep offers again.
    await connection.set_autocommit(True)
    await connection.execute("SET synchronous_commit = off")


def _queue_name(label: str) -> str:
    """It becomes part of a NOTIFY channel's name, which has room for 40 bytes of it."""
    return f"label-{text_hash(label, 32)}" if label else "any"
