"""Empty the outbox: each target by itself, each part of a message once, with backoff."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from tiercron.alerts import appending, refusals, sending
from tiercron.alerts.backoff import Retry, Streak, backoff
from tiercron.alerts.http_request import HttpRequest
from tiercron.alerts.progress import MOST_COPIES, Recipients, SendProgress
from tiercron.alerts.sending import Content, NotSent, Part, Reason
from tiercron.alerts.subjects import Kind
from tiercron.alerts.tracker import IncidentTracker
from tiercron.config.settings import Target
from tiercron.core.clock import span
from tiercron.core.logs import log
from tiercron.core.threads import on_thread
from tiercron.store import outbox
from tiercron.store.incidents import IncidentEvent
from tiercron.store.runtime import Runtime
from tiercron.store.tables import OutboxMessage

if TYPE_CHECKING:
    from httpx import AsyncBaseTransport

    from tiercron.alerts.posting import Poster

Prepare = Callable[[Target, Content], list[Part]]

_GIVEN_UP_AFTER = 86400
_POSTS_GIVEN_UP_AFTER = 3 * 86400
_DOWN_AFTER = 900
_LONGEST_SEND, _LONGEST_SEND_AT_EXIT = 300, 30
_TRIES_WITH_STATED_LIMIT, _TRIES_WITH_LIMIT = 6, 3
"""A rate limit stops the whole target. But a message that meets it more often in a row may be the
cause, and lets others pass."""
_POSTS_AT_ONCE, _POSTS_CLAIMED = 8, 200
_QUICK_TRIES = 2
"""A command waits for this many more tries of a request that got an error."""


class OutboxWorker:
    def __init__(
        self,
        runtime: Runtime,
        tracker: IncidentTracker,
        prepare: Prepare = sending.prepare,
        transport: "AsyncBaseTransport | None" = None,
    ) -> None:
        self._transport = transport
        self._runtime, self._tracker, self._prepare = runtime, tracker, prepare
        self._rounds: dict[str, asyncio.Task[None]] = {}
        self._limited_until: dict[str, float] = {}
        self._unfinished: dict[int, float] = {}
        """When to go on with each message that was rate-limited, or stopped between its parts."""
        self._parts_sent = 0
        self._sends: set[asyncio.Timeout] = set()
        self._stopping = False
        self.has_posted = False
        """Then a command's alerts wait for `flush`, so that one can count all refused requests."""

    def hurry(self, target: str) -> None:
        """Start on a target's messages, unless that is under way."""
        if target not in self._rounds and not self._stopping:
            self.has_posted |= outbox.is_http(target)
            self._rounds[target] = asyncio.create_task(self._round(target))

    async def collect(self) -> None:
        runtime = self._runtime
        for target in await runtime.store.read(
            outbox.due_targets, runtime.owner, runtime.labels, runtime.clock()
        ):
            self.hurry(target)

    async def flush(self, timeout: float, *, finish: bool = False) -> None:
        """Try each message that is due, then stop after the part that is under way.

        With `finish`, wait out rate limits too, and count the timeout from the latest part sent.
        """
        try:
            await self._drain_while_moving(timeout, finish)
            if finish and self.has_posted and self._tracker.reported:
                await self._tracker.announce(wait=False)
                await self._drain_while_moving(timeout, finish)
        finally:
            self._stopping, now = True, asyncio.get_running_loop().time()
            for send in self._sends:
                if not send.expired():
                    send.reschedule(now + _LONGEST_SEND_AT_EXIT)
            await asyncio.gather(*self._rounds.values())

    async def _drain_while_moving(self, timeout: float, finish: bool) -> None:
        before = None
        while before is None or (finish and before != self._parts_sent):
            before = self._parts_sent
            if await self._drain(timeout, finish):
                break

    async def _drain(self, timeout: float, finish: bool) -> bool:
        """Returns whether there is nothing more to wait for."""
        clock = self._runtime.clock
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while True:
                    began = clock()
                    for _ in range(2):  # A round may have looked before the last message came.
                        await self.collect()
                        if self._rounds:
                            await asyncio.wait(self._rounds.values())
                    soon = [t for t in self._unfinished.values() if began < t <= clock() + timeout]
                    if not (finish and soon):
                        return True
                    await asyncio.sleep(min(soon) - clock() + 0.01)
        return False

    async def _round(self, target: str) -> None:
        runtime = self._runtime
        try:
            if (until := self._limited_until.get(target, 0)) > runtime.clock():
                await runtime.store.write(outbox.postpone, target, until, until)
            elif target == outbox.FILES:
                await self._until_refused(target, [], in_order=False)
            elif outbox.is_http(target):
                await self._post_all(target)
            else:
                await self._send_all(target)
        except Exception as error:
            log("outbox.stopped", logging.ERROR, target=target, exc_info=error)
        finally:
            del self._rounds[target]

    async def _send_all(self, target: str) -> None:
        store, results = self._runtime.store, list[Retry | None]()
        first = last = await self._until_refused(target, results, in_order=True)
        if first and not first.rate_limited:
            # The target may be refusing that one message, which must not hold up the rest.
            last = await self._until_refused(target, results, in_order=False)
            if None in results[results.index(first) :]:
                store.write(outbox.change, first.message, {"held": True})
        if last and last.rate_limited:
            self._limited_until[target] = last.at
            store.write(outbox.postpone, target, last.at, last.at)
        elif first and last:
            store.write(outbox.postpone, target, first.at, min(first.at, last.at))
        if any(results):
            await store.write(outbox.release, target, self._runtime.owner)

    async def _until_refused(
        self, target: str, results: list[Retry | None], *, in_order: bool
    ) -> Retry | None:
        """Stops at a failure that may be the whole target's. Adds each outcome to `results`."""
        runtime = self._runtime
        while messages := await runtime.store.write(
            outbox.claim, target, runtime.owner, runtime.labels, runtime.clock(), in_order
        ):
            for message in messages:
                if self._stopping:
                    return None
                results.append(retry := await self._deliver(message))
                if retry and (retry.rate_limited or not retry.held):
                    return retry
        return None

    async def _deliver(self, message: OutboxMessage) -> Retry | None:
        runtime, name = self._runtime, message.target or "files"
        self._unfinished.pop(message.id, None)
        try:
            dropped = await self._why_dropped(message)
            if message.append:
                if not await self._append(message):
                    return None
            elif not dropped and message.path is not None:
                path, private = runtime.home.root / message.path, message.sensitive
                await on_thread(partial(sending.write_file, path, message.body, private=private))
            elif not dropped:
                return await self._send_parts(message)
        except NotSent as error:
            return await self._failed(message, error)
        await self._done(message, dropped)
        self._parts_sent += 1
        log("outbox.dropped" if dropped else "outbox.sent", target=name, run=message.run_id)
        return None

    async def _append(self, message: OutboxMessage) -> bool:
        runtime = self._runtime
        if until := await runtime.store.write(outbox.wait_for_earlier, message, runtime.clock()):
            if until < runtime.clock() + 1:  # Another process is about to write the earlier one.
                self._unfinished[message.id] = until
            return False
        return await appending.append(runtime, message)

    async def _post_all(self, host: str) -> None:
        """Requests go several at a time, but those of one item in order."""
        from tiercron.alerts.posting import Poster

        runtime, store = self._runtime, self._runtime.store
        poster, streak = Poster(runtime.home.env, self._transport), Streak()
        latest: dict[str, OutboxMessage] = {}

        async def work(queues: Iterator[list[OutboxMessage]]) -> None:
            for queue in queues:
                for message in queue:
                    if not (self._stopping or streak.stop):
                        await self._post(poster, message, streak)

        while not (self._stopping or streak.stop):
            me = runtime.owner, runtime.labels, runtime.clock()
            if not (messages := await store.write(outbox.claim, host, *me, most=_POSTS_CLAIMED)):
                break
            by_item = defaultdict[object, list[OutboxMessage]](list)
            for message in messages:
                by_item[message.job, message.title].append(message)
                latest[refusals.name_of(message)] = message
            queues = iter(by_item.values())
            await asyncio.gather(*(work(queues) for _ in range(_POSTS_AT_ONCE)))
        if streak.stop:
            self._limited_until[host] = streak.stop
            store.write(outbox.postpone, host, streak.stop, streak.stop)
        await store.write(outbox.release, host, runtime.owner)
        await refusals.settle(runtime, self._tracker, latest.values(), ended=not streak.stop)

    async def _post(self, poster: "Poster", message: OutboxMessage, streak: Streak) -> None:
        runtime, request = self._runtime, HttpRequest.of(message.request or "")
        self._unfinished.pop(message.id, None)
        if request.method == "PUT" and await runtime.store.read(outbox.put_later, message):
            await self._done(message, outbox.OVERTAKEN)
            return
        try:
            if message.sensitive and not request.trusted:  # It was marked while it waited.
                raise NotSent("it is sensitive, and the host is not `trusted`", Reason.CONTENT)
            await poster.send(request, message.body, runtime.clock())
        except NotSent as error:
            age, final = runtime.clock() - message.created_at, error.reason is Reason.CONTENT
            if not final and (age < _POSTS_GIVEN_UP_AFTER or message.tries < _QUICK_TRIES):
                retry = await self._failed(message, error)
                streak.add(error.reason, retry, runtime.clock())
                if message.tries < _QUICK_TRIES and error.reason is not Reason.DOUBT:
                    self._unfinished[message.id] = retry.at
                return
            refused = message, str(error), runtime.clock()
            self._tracker.expect(await runtime.store.batch(refusals.give_up, refused))
            log("outbox.refused", target=message.target, run=message.run_id, cause=str(error))
            if final:  # The host has answered.
                await self._heal(message.target)
        else:
            await self._done(message, None)
            log("outbox.sent", logging.DEBUG, target=message.target, run=message.run_id)
        streak.errors = streak.silences = 0
        self._parts_sent += 1

    async def _why_dropped(self, message: OutboxMessage) -> str | None:
        runtime = self._runtime
        if message.tries:
            old = runtime.clock() - message.created_at > _GIVEN_UP_AFTER
            if await runtime.store.read(outbox.overtaken, message, old):
                return outbox.OVERTAKEN
        if message.path is None and message.target not in runtime.home.settings.targets:
            return "the target was removed"
        return None

    async def _send_parts(self, message: OutboxMessage) -> Retry | None:
        runtime = self._runtime
        target = runtime.home.settings.targets[message.target]
        parts = await on_thread(partial(self._prepare, target, _content(message, target)))
        progress = SendProgress.of(message, [part.body for part in parts])
        began, errors, behind, doubts = progress.parts_sent, list[NotSent](), frozenset[str](), 0
        for index in range(began, len(parts)):
            if self._stopping or runtime.home.settings.targets.get(message.target) != target:
                break  # The next round, or the next process, goes on from here.
            recipients = Recipients(progress, index, behind)
            error = await self._send_part(parts[index], recipients)
            if error or errors:
                # The recipients that have this part go on to the next, and the others wait.
                errors += filter(None, [error])
                doubts = max(doubts, recipients.record())
                behind |= recipients.tried - recipients.served
                if not recipients.served or (error and error.reason is Reason.RATE_LIMIT):
                    break
            else:
                progress.parts_sent += 1
                self._parts_sent += 1
            if progress.parts_sent < len(parts):
                await runtime.store.write(outbox.change, message, progress.columns())
        if errors:
            worst = max(errors, key=lambda error: error.reason)
            return await self._failed(message, worst, progress, doubts, progress.parts_sent > began)
        if progress.parts_sent == len(parts):
            unconfirmed = _unconfirmed(progress, len(parts))
            if len(parts) > 1 or message.progress:
                runtime.store.write(outbox.change, message, progress.columns())
            await self._done(message, unconfirmed)
            event = "outbox.unconfirmed" if unconfirmed else "outbox.sent"
            log(event, target=message.target, run=message.run_id)
        return None

    async def _send_part(self, part: Part, recipients: Recipients) -> NotSent | None:
        if recipients.given_up:
            return None
        limit = asyncio.timeout(_LONGEST_SEND)
        try:
            async with limit:
                self._sends.add(limit)
                await on_thread(partial(part.send, self._runtime.home.env, recipients))
        except NotSent as error:
            return error
        except TimeoutError:
            recipients.abandoned = True
            recipients.doubt()
            return NotSent("the service took the request and gave no answer", Reason.DOUBT)
        finally:
            self._sends.discard(limit)
        return None

    async def _done(self, message: OutboxMessage, error: str | None) -> None:
        await self._runtime.store.batch(outbox.done, (message, error, self._runtime.clock()))
        if not (error and message.doubts):
            await self._heal(message.target)

    async def _heal(self, target: str) -> None:
        unresolved = (name := target or "files") in self._tracker.unresolved(Kind.TARGET)
        if unresolved and not await self._runtime.store.read(outbox.is_stuck, target):
            self._tracker.heal([Kind.TARGET.of(name)])

    async def _failed(
        self,
        message: OutboxMessage,
        error: NotSent,
        progress: SendProgress | None = None,
        doubts: int = 0,
        advanced: bool = False,
    ) -> Retry:
        """`doubts` are those of the part that failed; `advanced` says that an earlier one went."""
        runtime, name, now = self._runtime, message.target or "files", self._runtime.clock()
        age, tries = now - message.created_at, 1 if advanced else message.tries + 1
        patience = _TRIES_WITH_STATED_LIMIT if error.retry_after else _TRIES_WITH_LIMIT
        rate_limited = error.reason is Reason.RATE_LIMIT and tries <= patience
        wait = backoff(tries, age, doubts, error.retry_after)
        log("outbox.retry", logging.WARNING, target=name, cause=str(error), wait=span(wait))
        others = {*runtime.home.settings.alert_targets} - {name}
        if age >= _DOWN_AFTER and not advanced and (message.job or others):
            what = f"run {message.run_id} of {message.job}" if message.job else "an alert"
            state = "has not been confirmed" if doubts else "has not gone out"
            body = f"For {span(age)}, {what} {state}: {error}. "
            body += "`tiercron alerts` lists what is waiting."
            self._tracker.report(
                IncidentEvent(Kind.TARGET.of(name), f"delivery to {name} fails", body)
            )
        begun = bool(progress and (progress.parts_sent or progress.reached))
        held = bool(message.held or message.path or begun or doubts or error.retry_after)
        if error.reason is Reason.RATE_LIMIT or (begun and not doubts and tries <= patience):
            self._unfinished[message.id] = now + wait
        values = {"error": str(error), "tries": tries, "next_at": now + wait, "held": held}
        await runtime.store.write(
            outbox.change, message, values | (progress.columns() if progress else {})
        )
        return Retry(message, now + wait, held, rate_limited)


def _content(message: OutboxMessage, target: Target) -> Content:
    # Decided at the last moment: the target may have lost its trust while the message waited.
    if message.sensitive and not target.trusted:
        if message.question:
            body = f"Its calls are sensitive. Read them with `tiercron show {message.run_id}`."
            return Content(message.title, body)
        body = "Its output is sensitive, so it was not sent here. "
        body += f"Read it with `tiercron show {message.run_id}`."
        return Content(f"tiercron: {message.job} finished", body)
    return Content(message.title, message.body, message.markdown)


def _unconfirmed(progress: SendProgress, total: int) -> str | None:
    if not (numbers := progress.unconfirmed):
        return None
    what = f"part {', '.join(map(str, numbers))} of {total}" if total > 1 else "it"
    return f"{what} was sent {MOST_COPIES} times with no clear answer, and may not have arrived"
