"""The database from the event loop: one writer thread, which commits in groups."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Concatenate, ParamSpec, TypeVar
from uuid import uuid4

from tiercron.core.errors import StoreError, TiercronError
from tiercron.core.logs import log
from tiercron.store.connection import Connection
from tiercron.store.database import Database, StateLost, StoreDown, Transaction

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

_BUSY, _GATHER = 4, 0.005
"""After a commit of so many writes, the next waits so many seconds for more to share its cost."""
_BULK_INTERVAL = 0.015


@dataclass(slots=True)
class _Batch:
    query: Callable[[Connection, list[Any]], Sequence[Any] | None]
    items: list[Any] = field(default_factory=list)
    futures: list[asyncio.Future[Any]] = field(default_factory=list)


class Writer:
    """Whatever is submitted while one transaction commits goes into the next, together."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.patient = False
        """Keep trying through a fault that may pass. The daemon does, so that it loses nothing."""
        self.fault: str | None = None
        self._abandoned: str | None = None
        self._id, self._serials = uuid4().hex, count(1)
        self._thread = ThreadPoolExecutor(1, "tiercron-writer")
        self._pending: dict[object, _Batch] = {}
        self._soon: list[Callable[[], None]] = []
        self._flusher: asyncio.Task[None] | None = None
        self._bulk, self._committed_at = 0, 0.0

    @contextmanager
    def bulk(self) -> Iterator[None]:
        """While many small writes are expected, commits keep a little apart and so hold more."""
        self._bulk += 1
        try:
            yield
        finally:
            self._bulk -= 1

    def batch(
        self, query: Callable[[Connection, list[T]], Sequence[R] | None], item: T
    ) -> asyncio.Future[R]:
        """Queue an item for a query that takes many at once and gives a result for each.

        The write happens whether or not the future is awaited.
        """
        batch = self._pending.get(query)
        if batch is None:
            batch = self._pending[query] = _Batch(query)
        future = asyncio.get_running_loop().create_future()
        batch.items.append(item)
        batch.futures.append(future)
        if self._flusher is None:
            self._flusher = asyncio.create_task(self._flush())
        return future

    def soon(self, queue_a_write: Callable[[], None]) -> None:
        """Call this once the running task has paused, and before the next transaction begins.

        So its write shares a commit with those that the task has just queued.
        """
        if not self._soon:
            asyncio.get_running_loop().call_soon(self._queue_soon)
        self._soon.append(queue_a_write)

    def _queue_soon(self) -> None:
        soon, self._soon = self._soon, []
        for queue_a_write in soon:
            queue_a_write()

    def write(
        self, query: Callable[Concatenate[Connection, P], R], *a: P.args, **k: P.kwargs
    ) -> asyncio.Future[R]:
        """Queue one query. It runs after everything queued before it."""
        return self.batch(lambda conn, _: [query(conn, *a, **k)], None)

    async def read(
        self, query: Callable[Concatenate[Connection, P], R], *a: P.args, **k: P.kwargs
    ) -> R:
        """Read what is committed, on another thread."""
        return await self._retrying(None, lambda: self.database.read(query, *a, **k))

    def abandon(self, cause: str) -> None:
        """Refuse all further work, which would go nowhere or into another database."""
        self._abandoned = cause

    async def close(self) -> None:
        self.patient = False
        if self._flusher:
            await self._flusher
        self._thread.shutdown()

    async def _flush(self) -> None:
        try:
            pause, now = 0.0, asyncio.get_running_loop().time
            while self._pending:
                if self._bulk:
                    pause = max(0.0, self._committed_at + _BULK_INTERVAL - now())
                # Tasks that are ready to run may be about to write too.
                await asyncio.sleep(pause)
                self._queue_soon()
                group, self._pending = list(self._pending.values()), {}
                await self._commit(group)
                self._committed_at = now()
                pause = _GATHER if sum(len(batch.items) for batch in group) >= _BUSY else 0
        finally:
            self._flusher = None

    async def _commit(self, group: list[_Batch]) -> None:
        def queries(conn: Connection) -> list[Sequence[Any] | None]:
            return [batch.query(conn, batch.items) for batch in group]

        futures = [future for batch in group for future in batch.futures]
        once = Transaction(self._id, next(self._serials), queries)
        try:
            results = await self._retrying(self._thread, lambda: self.database.write_once(once))
        except Exception as error:
            if len(futures) > 1 and not isinstance(error, StoreError):
                # Commit them one by one, so that only the bad write fails.
                for batch in group:
                    for item, future in zip(batch.items, batch.futures, strict=True):
                        await self._commit([_Batch(batch.query, [item], [future])])
                return
            if not isinstance(error, TiercronError):
                log("store.write_failed", logging.ERROR, exc_info=error)
            for future in futures:
                if not future.done():
                    future.set_exception(error)
                    future.exception()  # Stops asyncio from logging it if nobody awaits it.
            return
        for batch, result in zip(group, results, strict=True):
            for index, future in enumerate(batch.futures):
                if not future.done():
                    future.set_result(None if result is None else result[index])

    async def _retrying(self, thread: ThreadPoolExecutor | None, work: Callable[[], R]) -> R:
        while True:
            if self._abandoned:
                raise StateLost(self._abandoned)
            try:
                result = await asyncio.get_running_loop().run_in_executor(thread, work)
            except StoreDown as error:
                if not self.patient:
                    raise
                if self.fault is None:
                    log("store.down", logging.ERROR, cause=str(error), action="holding writes")
                self.fault = str(error)
                await asyncio.sleep(1)
            else:
                if self.fault and thread:
                    self.fault = None
                    log("store.back")
                return result
