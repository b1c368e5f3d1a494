"""Assemble what a process needs to call models, and keep it in step with the others."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from math import inf
from typing import TYPE_CHECKING

from tiercron.alerts import runs as run_alerts
from tiercron.alerts.outbox_worker import OutboxWorker, Prepare
from tiercron.alerts.sending import prepare
from tiercron.alerts.tracker import IncidentTracker
from tiercron.config.catalog import read_safeguards
from tiercron.config.home import Home
from tiercron.config.safeguards import Safeguards
from tiercron.core.clock import Clock, system_clock
from tiercron.core.errors import StoreError
from tiercron.core.frozen import frozen
from tiercron.core.logs import log
from tiercron.failover.gateway import Gateway
from tiercron.providers.client import Client
from tiercron.store import marks, outbox, owners, runs, spending
from tiercron.store.connection import Connection
from tiercron.store.database import Database, StateLost, StoreDown
from tiercron.store.owners import PollState
from tiercron.store.runtime import Runtime
from tiercron.store.tables import Owner, Run
from tiercron.store.writer import Writer

if TYPE_CHECKING:
    import httpx

_RENEW_EVERY = 3
_RENEWALS_PER_LEASE = 5


@frozen
class World:
    """All that lies outside the process. A drill or a simulation brings its own."""

    clock: Clock = system_clock
    transport: "httpx.AsyncBaseTransport | None" = None
    prepare: Prepare = prepare
    poll: float = 0.4
    """How often to look for other processes' changes."""


class Engine:
    def __init__(
        self, home: Home, database: Database, world: World, labels: tuple[str, ...] | None
    ) -> None:
        """`labels` are a daemon's; None for any other process."""
        self.world, self._daemon = world, labels is not None
        self._skew = 0.0
        self.runtime = Runtime(home, Writer(database), self._clock, labels or ())
        self.client = Client(self._clock, world.transport, home.env)
        self.tracker = IncidentTracker(self.runtime)
        self.outbox = OutboxWorker(self.runtime, self.tracker, world.prepare, world.transport)
        self.gateway = Gateway(self.runtime, self.client, self.tracker)
        self.listeners: list[Callable[[PollState], None]] = []
        self.polled_at = self._started = self._clock()
        """When the database was last heard from."""
        self.lease_until = -inf
        """Until then, no other process takes over what this one has claimed."""
        self.polling: asyncio.Task[None]
        self.stopped_by_hand = False
        """A person has pressed Ctrl-C, and so needs no alert for the runs that this cuts short."""
        self.cut_short: list[Run] = []
        """Once a command's engine is closed, the runs that it had not ended."""
        self._last: PollState | None = None
        self._renewed = -inf
        self._renew_every = max(_RENEW_EVERY, world.poll)
        self._lease = self._renew_every * _RENEWALS_PER_LEASE

    def _clock(self) -> float:
        return self.world.clock() + self._skew

    def adopt(self, home: Home) -> None:
        self.runtime.home = home
        self.client.use_variables(home.env)
        self.gateway.pools.home_changed()
        self._last = None

    async def guard(self, safeguards: Safeguards) -> None:
        self.runtime.safeguards = safeguards
        if safeguards.sensitive_jobs or self._daemon:
            store = self.runtime.store
            await store.write(marks.mark_jobs, safeguards.sensitive_jobs, safeguards.readers)

    async def _poll_forever(self) -> None:
        """Not an APScheduler job, because commands and scripts poll too."""
        while True:
            await asyncio.sleep(self.world.poll)
            try:
                await self._poll()
            except StoreDown as error:
                log("store.down", logging.WARNING, cause=str(error))

    async def _poll(self) -> None:
        store, last = self.runtime.store, self._last
        state = await store.read(owners.poll)
        # Other processes' counts of requests matter only to the strategies that go by them.
        by_use = self.runtime.home.settings.credential_pool_strategies
        if not last or state.pools != last.pools or (by_use and state.requests != last.requests):
            await self.gateway.pools.refresh()
        if not 0 <= self._clock() - self._renewed < self._renew_every:
            await self._renew(first=self._renewed == -inf)
        if not last or state.incidents != last.incidents:
            await self.tracker.refresh()
        self._last, self.polled_at = state, self._clock()
        announcing = self.tracker.next_at <= self.polled_at
        if announcing:
            await self.tracker.announce()
        if announcing or (state.next_message or inf) <= self.polled_at:
            await self.outbox.collect()
        for listener in self.listeners:
            listener(state)

    async def _renew(self, *, first: bool) -> None:
        runtime, pools = self.runtime, self.gateway.pools
        if runtime.store.database.shared:
            asked = self.world.clock()
            told = await runtime.store.read(owners.server_time)
            # The server read its clock between our two readings. Correct only what that proves.
            self._skew = min(max(self._skew, told - self.world.clock()), told - asked)
        keys = " ".join(pools.keyring.fingerprints()) if self._daemon else ""
        self._renewed = await runtime.store.write(self._renew_and_recover, keys, first)
        self.lease_until = self._renewed + self._lease

    def _renew_and_recover(self, conn: Connection, keys: str, first: bool) -> float:
        runtime, now, lease = self.runtime, self._clock(), self._lease
        me = Owner(
            id=runtime.owner,
            daemon=self._daemon,
            host=runtime.host,
            pid=os.getpid(),
            labels=" ".join(runtime.labels),
            fingerprints=keys,
            started_at=self._started,
            lease_until=now + lease,
        )
        # Nobody deletes a lease that has not ended, so this must be another database.
        if self._daemon and 0 <= now - self._renewed < lease / 2 and not owners.has(conn, me.id):
            raise StateLost("its database was replaced")
        owners.renew(conn, me)
        starting_alone = first and not runtime.store.database.shared
        if starting_alone and self._daemon:
            owners.evict_daemons(conn, runtime.owner)
        # After a suspend, a clock jump or the database's own outage, every lease looks as if it
        # had ended. Live processes get one round to renew theirs.
        steady = now - self._renewed < self._renew_every * 3
        if steady or starting_alone:
            living = owners.survivors(conn, runtime.owner, now, daemons=steady)
            self._tell_of(conn, recover(conn, living, now), now)
        return now

    def _tell_of(self, conn: Connection, interrupted: list[Run], now: float) -> None:
        """A run by hand has an exit status, so it needs an alert only if it may have half acted."""
        told = [r for r in interrupted if not r.manual or (runs.was_acting(r) and not r.trial)]
        run_alerts.report(conn, [run_alerts.interrupted(run) for run in told], now)
        if told:
            self.tracker.reported = True

    def _end_own_runs(self, conn: Connection) -> list[Run]:
        now = self._clock()
        ended = runs.recover(conn, owners.others(conn, self.runtime.owner), now)
        self._tell_of(
            conn, [run for run in ended if not (self.stopped_by_hand and run.manual)], now
        )
        return ended

    def _leave(self, conn: Connection) -> None:
        now = self._clock()
        self._tell_of(conn, recover(conn, owners.leave(conn, self.runtime.owner), now), now)

    async def _flush_outbox(self, within: float) -> None:
        """The lease is kept up meanwhile, or another process would send the same messages."""
        flush = asyncio.create_task(self.outbox.flush(within, finish=not self._daemon))
        try:
            while (await asyncio.wait([flush], timeout=min(self._renew_every, 3600)))[1]:
                await self._renew(first=False)
        finally:
            flush.cancel()
            await asyncio.wait([flush])
        flush.result()

    async def _close(self, flush_within: float) -> None:
        runtime = self.runtime
        self.polling.cancel()
        await asyncio.wait([self.polling])
        runtime.store.patient = False
        try:
            await self.gateway.logins.close()
            if not self._daemon:  # Now, so that this process sends their alert.
                self.cut_short = await runtime.store.write(self._end_own_runs)
            if self.tracker.reported and not (self._daemon or self.outbox.has_posted):
                await self.tracker.announce(wait=False)
            await self._flush_outbox(flush_within)
            await runtime.store.write(self._leave)
        except StoreError as error:
            log("store.down", logging.ERROR, cause=str(error))


def recover(conn: Connection, living: list[str], now: float) -> list[Run]:
    """Take back what dead owners had claimed. Returns the runs that have failed by that."""
    spending.forfeit(conn, living)
    outbox.recover(conn, living)
    return runs.recover(conn, living, now)


@asynccontextmanager
async def open_engine(
    home: Home, world: World | None = None, labels: tuple[str, ...] | None = None
) -> AsyncIterator[Engine]:
    """On the way out, alerts are raised without waiting for `group_wait`, and are sent."""
    async with AsyncExitStack() as stack:
        database = stack.enter_context(await asyncio.to_thread(Database.of, home))
        engine = Engine(home, database, world or World(), labels)
        stack.push_async_callback(engine.runtime.store.close)
        await engine._poll()
        if labels is None:
            await engine.guard(await asyncio.to_thread(read_safeguards, home))
        engine.polling = asyncio.create_task(engine._poll_forever())
        stack.push_async_callback(engine._close, 60 if labels is None else 5)
        stack.push_async_callback(engine.runtime.closing.aclose)
        yield engine
