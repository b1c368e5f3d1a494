"""Look after the batches whose time has come. A run that waits for one holds nothing meanwhile."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from tiercron.core.errors import StoreError
from tiercron.core.logs import log
from tiercron.failover.batches.progress import BatchProgress
from tiercron.failover.gateway import Gateway
from tiercron.providers.client import Client
from tiercron.store import batch_work, batches, runs
from tiercron.store.batch_work import TakenOver
from tiercron.store.batches import BatchView
from tiercron.store.runtime import Runtime
from tiercron.store.tables import BatchRow, Run

_AT_ONCE = 256
_LONGEST_OVERTIME = 120
_WIND_UP_PAUSES = 0, 0.5, 1.5


class BatchWorker:
    def __init__(
        self,
        runtime: Runtime,
        gateway: Gateway,
        client: Client,
        edited: Callable[[Run], bool] = lambda _: False,
        ready_at: Callable[[Run], float] = lambda run: run.deadline,
    ) -> None:
        """`edited` says whether a run's job has changed since the run began to wait."""
        self._runtime, self._gateway, self._client, self._edited = runtime, gateway, client, edited
        self._ready_at, self._room, self._busy = ready_at, asyncio.Lock(), 0

    async def work(self, run_id: int | None = None) -> None:
        """Advance the batches that are due, or all of one run's. Calls may overlap."""
        runtime, pools = self._runtime, self._gateway.pools
        if self._busy >= _AT_ONCE:
            return
        keys = pools.keyring.fingerprints()
        about = runtime.owner, keys, runtime.clock(), _AT_ONCE - self._busy, run_id
        claimed = await runtime.store.write(batch_work.claim, *about)
        await asyncio.gather(*(self._advance(row, run) for row, run in claimed))

    async def wind_up(self, run_id: int) -> list[BatchView]:
        """For a run that has ended. Gives the batches that a few seconds were not enough for."""
        left: list[BatchView] = []
        for pause in _WIND_UP_PAUSES:
            await asyncio.sleep(pause)
            await self.work(run_id)
            found = await self._runtime.store.read(batches.unfinished)
            if not (left := [batch for batch in found if batch.run == run_id]):
                break
        return left

    async def _advance(self, row: BatchRow, run: Run) -> None:
        runtime, clock = self._runtime, self._runtime.clock
        ready_at = min(self._ready_at(run), run.deadline)
        needed_at = ready_at if clock() < ready_at else run.deadline
        progress = BatchProgress(runtime, self._gateway, self._client, row, self._room, needed_at)
        self._busy += 1
        try:
            with suppress(TakenOver):
                if row.awaited and (run.finished_at is not None or runs.marks_all(run)):
                    await progress.change(awaited=False)
                elif row.awaited and self._edited(run):
                    runtime.store.write(batches.wake, run.id, clock())
                await self._within_time(progress)
                await progress.stop_waiting_if_late()
                await runtime.store.write(
                    batch_work.release, progress.row, clock(), progress.next_at()
                )
        finally:
            self._busy -= 1

    async def _within_time(self, progress: BatchProgress) -> None:
        """A provider that hangs must not keep the run waiting. To be cut short is like a crash."""
        row, limit = progress.row, None
        if row.awaited:
            overtime = min(_LONGEST_OVERTIME, (row.give_up_at - row.created_at) / 20)
            limit = max(row.give_up_at - self._runtime.clock(), 0) + max(overtime, 1)
        try:
            async with asyncio.timeout(limit):
                await progress.advance()
        except TimeoutError:
            await progress.change(owner=row.owner)  # To read it again: a write may be under way.
        except (StoreError, TakenOver):
            raise
        except Exception as error:
            # Its run goes on with live calls, and the daemon's other runs are not affected.
            log("batch.crashed", logging.ERROR, run=row.run_id, exc_info=error)
            await progress.change(awaited=False, fault="met a fault in tiercron (see the log)")
