"""Take one batch as far as it can go now: send it, poll it, cancel it, settle it, delete it.

What is about to be done is committed first, so that any process can go on after a crash.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypeVar

from tiercron.core.logs import log
from tiercron.core.messages import Hop
from tiercron.core.outcomes import Failure, Outcome, Scope
from tiercron.failover import policy
from tiercron.failover.batches import forms, settling
from tiercron.failover.batches.times import late_poll_interval, poll_interval, wait_for_cancel
from tiercron.failover.gateway import Gateway
from tiercron.failover.hop_failures import describe
from tiercron.failover.keys import Key
from tiercron.failover.pools import AcquiredKey, KeySearch
from tiercron.providers import batches as api
from tiercron.providers import pricing
from tiercron.providers.batches import Batch, Batches, BatchState
from tiercron.providers.client import Client
from tiercron.store import batch_work
from tiercron.store.batches import State
from tiercron.store.runtime import Runtime
from tiercron.store.tables import BatchLine, BatchRow

T = TypeVar("T")

_MOST_TRIES, _LAST_TRIES = 4, 12
_WRITE_OFF_AFTER = 2 * 86400
"""Counted from when its run stopped waiting. Providers end a batch within a day."""
_LISTED_WITHIN = 120
"""How long a batch may take to show in the provider's list."""
_NO_KEY = Failure(Outcome.NO_KEY, Scope.KEY, detail="its key is gone")
_FAULTS = {
    BatchState.COMPLETED: "did not answer every request",
    BatchState.EXPIRED: "expired",
    BatchState.CANCELLED: "was cancelled at the provider",
}
_TOO_SLOW = "was not done in time"
_MADE_ROOM = "was cancelled to free budget for a live call"


class BatchProgress:
    def __init__(
        self,
        runtime: Runtime,
        gateway: Gateway,
        client: Client,
        row: BatchRow,
        room: asyncio.Lock,
        needed_at: float,
    ) -> None:
        """`room` is held while a large batch's lines are in memory."""
        self._needed_at = needed_at
        self._runtime, self._gateway, self._client, self.row = runtime, gateway, client, row
        self._room = room if row.size > 2**20 else asyncio.Lock()
        self._clock, self._settings = runtime.clock, runtime.home.settings
        self._hop = Hop(row.provider, row.model)
        self._interval = poll_interval(row.created_at, row.give_up_at)

    async def advance(self) -> None:
        if self.row.state == State.CREATING:
            await self._find()
        if self.row.state in (State.DRAFT, State.READY):
            await self._submit()
        elif self.row.state in (State.OUT, State.CANCELLING):
            await self._poll()
        if self.row.state == State.SETTLED:
            await self._delete()

    async def stop_waiting_if_late(self) -> None:
        row, now = self.row, self._clock()
        if row.awaited and now >= row.give_up_at:
            await self.change(awaited=False, fault=row.fault or self._why_stopped)
        if now < row.give_up_at + _WRITE_OFF_AFTER or row.state == State.CLOSED:
            return
        if row.last_tries < _LAST_TRIES:  # The daemon may have been down for all that time.
            await self.change(last_tries=row.last_tries + 1)
            return
        log("batch.written_off", logging.WARNING, run=row.run_id, batch=row.provider_id)
        if row.state != State.SETTLED:
            made = row.state not in (State.DRAFT, State.READY)
            await self._finish(row.fault, in_doubt=await self._lines() if made else ())
        await self.change(state=State.CLOSED)

    def next_at(self) -> float:
        row, now = self.row, self._clock()
        if not row.awaited:
            return now + late_poll_interval(self._interval, now - row.give_up_at)
        return min([now + self._interval, *(t for t in (row.cancel_at, row.give_up_at) if t > now)])

    async def change(self, **values: Any) -> None:
        await self._write(batch_work.change, **values)

    async def _write(self, query: Callable[..., BatchRow], *args: Any, **values: Any) -> None:
        self.row = await self._runtime.store.write(query, self.row, self._clock(), *args, **values)

    @property
    def _stopping(self) -> bool:
        return not self.row.awaited or self._clock() >= self.row.cancel_at

    @property
    def _why_stopped(self) -> str:
        return _MADE_ROOM if self.row.makes_room else _TOO_SLOW

    async def _lines(self) -> list[BatchLine]:
        return await self._runtime.store.read(batch_work.unsettled_lines, self.row)

    async def _finish(self, fault: str | None, in_doubt: Sequence[BatchLine] = ()) -> None:
        """A batch that its run had no use for has no fault."""
        row = self.row
        doubts = [settling.in_doubt(self._runtime, row, line) for line in in_doubt]
        await self._write(batch_work.finish, doubts, fault=fault if row.awaited else row.fault)
        log("batch.ended", run=row.run_id, lines=row.lines, answered=row.answered, fault=fault)

    async def _submit(self) -> None:
        row, pools = self.row, self._gateway.pools
        provider = self._settings.providers.get(row.provider)
        if self._stopping or row.tries >= _MOST_TRIES or not provider:
            why = _MADE_ROOM if row.makes_room else "could not be sent in time"
            return await self._finish(row.fault or why)
        if row.in_turn and await self._runtime.store.read(batch_work.others_out, row):
            return None
        search = KeySearch(self._settings, provider, self._hop)
        search.keys = await pools.keyring.keys(provider)
        search.preferred = next((key for key in search.keys if key.label == row.key), None)
        tries, failure = row.tries + 1, _NO_KEY
        while _another_key_may_do(failure) and (acquired := await pools.acquire(search)):
            key = acquired.key
            pools.report_paced(search, key)  # Live calls are not to wait for an upload.
            search.keys = tuple(other for other in search.keys if other != key)
            if self.row.key and self.row.fingerprint != key.fingerprint:
                await self._ask(lambda calls: calls.delete_uploads(row.tag), only_own=True)
            await self.change(
                state=State.READY, key=key.label, fingerprint=key.fingerprint, tries=tries
            )
            async with self._room:
                if not isinstance(made := await self._create(key), Failure):
                    log("batch.sent", run=row.run_id, batch=made.id, lines=row.lines)
                    return await self.change(state=State.OUT, provider_id=made.id, fault=None)
            failure = made
            if self.row.state == State.CREATING and api.in_doubt(failure):
                return await self.change(fault=f"may not have been made: {describe(failure)}")
            if failure.scope is Scope.KEY:
                await self._report(search, acquired, failure)
        fault = f"could not be sent: {describe(failure)}"
        await self.change(state=State.READY, fault=fault)
        if api.queue_full(failure):
            await self._requeue(fault)
        elif not (policy.is_outage(failure) or failure.outcome is Outcome.RATE_LIMIT):
            await self._finish(fault)
        return None

    async def _create(self, key: Key) -> Batch | Failure:
        if isinstance(calls := await self._calls_with(key), Failure):
            return calls
        lines = [forms.unpack_request(line.request or b"").line for line in await self._lines()]
        if isinstance(file := await calls.upload(lines, self.row.tag), Failure):
            return file
        await self.change(state=State.CREATING, sent_at=self._clock())
        return await calls.create(lines, file, self.row.tag)

    async def _requeue(self, fault: str) -> None:
        """The provider's queue has no room: wait for our other batches, or else try halves."""
        crowded = await self._runtime.store.read(batch_work.others_out, self.row)
        if self._stopping or (self.row.lines == 1 and not crowded):
            await self._finish(fault)
        else:
            await self._write(batch_work.requeue, 1 if crowded else 2)

    async def _find(self) -> None:
        """Whether the create took effect. It is repeated only once that is ruled out."""
        row, since = self.row, self.row.sent_at or 0
        # Only the key that sent it can show that there is none.
        found = await self._ask(lambda calls: calls.find(row.tag, since, row.lines), only_own=True)
        if isinstance(found, Failure):
            return await self._note(found)
        taken = await self._runtime.store.read(batch_work.known_ids, [each.id for each in found])
        unsure = self._clock() < since + min(_LISTED_WITHIN, 3 * self._interval)
        for batch in (each for each in found if each.id not in taken):
            ours = True if batch.tag else await self._has_our_lines(batch)
            if ours:
                return await self.change(state=State.OUT, provider_id=batch.id, fault=None)
            unsure = unsure or ours is None
        return None if unsure else await self.change(state=State.READY)

    async def _has_our_lines(self, batch: Batch) -> bool | None:
        """None while that cannot be told."""

        async def look(calls: Batches) -> bool | Failure:
            found = settling.pages(self._runtime, self.row, await self._lines(), calls, batch)
            async with self._room, aclosing(found):
                return await anext(found, None) is not None

        ours = await self._ask(look, only_own=True) if batch.ended else None
        return None if isinstance(ours, Failure) else ours

    async def _poll(self) -> None:
        batch_id = self.row.provider_id or ""
        batch = await self._ask(lambda calls: calls.status(batch_id))
        running = isinstance(batch, Failure) or batch.state is BatchState.RUNNING
        if running and self._stopping:
            batch = await self._ask(lambda calls: calls.cancel(batch_id))
        told = self._stopping and not isinstance(batch, Failure)
        if told and self.row.state != State.CANCELLING:
            now, until = self._clock(), self.row.give_up_at
            if self.row.awaited:  # The daemon may have been down when the cancel was due.
                until = max(until, now + wait_for_cancel(now, self._needed_at))
            await self.change(state=State.CANCELLING, give_up_at=until)
        if isinstance(batch, Failure):
            await self._note(batch)
        elif batch.ended:
            await self._collect(batch)
        elif self.row.awaited and self.row.fault:
            await self.change(fault=None)

    async def _collect(self, batch: Batch) -> None:
        async def store_results(calls: Batches) -> None:
            found = settling.pages(self._runtime, self.row, await self._lines(), calls, batch)
            async with self._room, aclosing(found):
                async for page in found:
                    await self._write(batch_work.settle, page)

        await pricing.warm(self._settings, self._hop, discounts=True)
        if failure := await self._ask(store_results):
            return await self._note(failure)
        row, fault = self.row, _FAULTS.get(batch.state)
        if batch.failure:
            fault = f"failed: {batch.failure.detail}"
            if api.queue_full(batch.failure):
                return await self._requeue(fault)
        elif batch.state is BatchState.CANCELLED and row.state == State.CANCELLING:
            fault = self._why_stopped
        # The provider's count shows how many lines were run and are missing from the results.
        run = row.lines if batch.state is BatchState.COMPLETED else batch.finished
        missing = (await self._lines())[: run - row.ran] if run > row.ran else []
        return await self._finish(fault if row.answered < row.lines else None, missing)

    async def _delete(self) -> None:
        row = self.row

        async def delete(calls: Batches) -> Failure | None:
            if row.provider_id:
                batch = await calls.status(row.provider_id)
                failure = batch if isinstance(batch, Failure) else await calls.delete(batch)
                if failure and failure.status != 404:
                    return failure
            left_over = row.tries > 1 or not row.provider_id
            failure = await calls.delete_uploads(row.tag) if left_over else None
            return None if failure and failure.status in (403, 404) else failure

        if not row.tries or not await self._ask(delete, only_own=True):
            await self.change(state=State.CLOSED)

    async def _note(self, failure: Failure) -> None:
        if self.row.awaited:
            await self.change(fault=f"could not be reached: {describe(failure)}")

    async def _ask(
        self, call: Callable[[Batches], Awaitable[T | Failure]], *, only_own: bool = False
    ) -> T | Failure:
        """With the batch's key; or, if that is lost, with another that can see the batch."""
        provider = self._settings.providers.get(self.row.provider)
        keys = await self._gateway.pools.keyring.keys(provider) if provider else ()
        # A key from a file or a command is the same one after it has been renewed.
        own = [
            key
            for key in keys
            if key.fingerprint == self.row.fingerprint
            or (key.borrowed and key.label == self.row.key)
        ]
        result = await self._call(call, own[0]) if own else _NO_KEY
        if provider and own and isinstance(result, Failure) and result.outcome is Outcome.AUTH:
            await self._report_invalid(
                KeySearch(self._settings, provider, self._hop), own[0], result
            )
        if only_own or not isinstance(result, Failure) or result.scope is not Scope.KEY:
            return result
        for key in (key for key in keys if key not in own):
            if not isinstance(other := await self._call(call, key), Failure):
                await self.change(key=key.label, fingerprint=key.fingerprint)
                return other
        return result

    async def _report_invalid(self, search: KeySearch, key: Key, failure: Failure) -> None:
        """The owner hears of it now, while a new key can still fetch the answers in time."""
        pools, search.keys = self._gateway.pools, (key,)
        needed = self.row.awaited and failure.scope is Scope.KEY
        if needed and (acquired := await pools.acquire(search)):  # None while it is cooling.
            await self._report(search, acquired, failure)

    async def _report(self, search: KeySearch, acquired: AcquiredKey, failure: Failure) -> None:
        if event := await self._gateway.pools.report(search, acquired, failure):
            self._gateway.tracker.report(replace(event, jobs={self.row.job: "waiting"}))

    async def _call(
        self, call: Callable[[Batches], Awaitable[T | Failure]], key: Key
    ) -> T | Failure:
        calls = await self._calls_with(key)
        try:
            return calls if isinstance(calls, Failure) else await call(calls)
        except api.ResultsIncomplete as error:
            return error.failure

    async def _calls_with(self, key: Key) -> Batches | Failure:
        provider = self._settings.provider(self.row.provider)
        usable = await self._gateway.logins.usable(provider, key) if key.oauth else key
        if isinstance(usable, Failure):
            return usable
        return Batches(self._client, provider, usable.secret, usable.oauth)


def _another_key_may_do(failure: Failure) -> bool:
    """A key may lack only the permission for batches, and is then not cooled."""
    return failure.scope is Scope.KEY or failure.outcome is Outcome.FORBIDDEN
