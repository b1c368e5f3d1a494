"""The queue in which bulk requests to one model wait for room in its keys' rate limits."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf

from tiercron.config.settings import Retry
from tiercron.core.clock import Clock
from tiercron.core.messages import Hop, Reply
from tiercron.core.outcomes import Failure, Outcome, Scope
from tiercron.failover import policy
from tiercron.failover.key_pace import LONGEST_WAIT, KeyPace
from tiercron.failover.keys import Key
from tiercron.failover.learned_rate import Booking

_FORGET_AFTER = 300
"""Seconds without a bulk request, after which what was learned may no longer hold."""
_LOOK_AGAIN = 5
"""A key may be added, or come back from a cooldown, while a request waits."""
_HEAD_START = 0.25
_FEW_FAILURES = 2
_MOST_PROBES = 10
"""If more items in a row fail, the model is at fault even though it answers a probe."""


@dataclass(slots=True)
class Permit:
    """Permission to send one request with this key. It must be given back with `Pacer.release`."""

    key: Key
    pace: KeyPace
    booking: Booking
    setbacks: int
    """The pacer's count of them when it was given."""


class Pacer:
    """A bulk request takes `wait`, any other `book`. Both then take `report` and `release`."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.used_at = clock()
        self.answered_at = -inf
        """When the latest request that has been answered was sent."""
        self._failures = 0
        """Those that blame the provider, since a request that was sent after one was answered."""
        self.failed_rounds = 0
        """Failures of the provider in a row. Requests that were out together count as one."""
        self._paces: dict[Key, KeyPace] = {}
        self._turns: dict[Key, int] = {}
        self._in_flight = self._booked = self._setbacks = self._probes = 0
        self._failed_at = self._held_until = 0.0
        self._next_retry = 0.0
        """Refused keys may share one limit, so they take turns to ask whether it has lifted."""
        self._refusal_takes = 0.0
        self._queue, self._changed = asyncio.Lock(), asyncio.Event()
        self.probing = asyncio.Lock()

    def active(self) -> bool:
        in_use = self._in_flight > 0 or self._queue.locked()
        return in_use or 0 <= self._clock() - self.used_at < _FORGET_AFTER

    async def wait(self, free: Callable[[], Sequence[Key]], size: int) -> Permit | float | None:
        """Wait for the first of the free keys that has room.

        Gives None if no key is free any more, and the time of the first room if that is far off.
        """
        async with self._queue:
            while keys := free():
                now = self.used_at = self._clock()
                at, key = self._soonest(keys, size, now)
                if key and at <= now + 0.001:
                    return self.book(key, size)
                if key and at > now + LONGEST_WAIT and not self._in_flight:
                    return at
                self._changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(at - now, _LOOK_AGAIN)):
                        await self._changed.wait()
        return None

    def book(self, key: Key, size: int) -> Permit:
        now = self._clock()
        pace = self._pace(key, now)
        if pace.learned.paused:
            # An answer may take long. A request that is not refused soon has been accepted.
            self._next_retry = now + 2 * self._refusal_takes + _HEAD_START
        self._in_flight += 1
        self._turns[key] = self._booked = self._booked + 1
        return Permit(key, pace, pace.book(size, now), self._setbacks)

    def outdated(self, permit: Permit) -> bool:
        """Whether refusals or an outage have begun while its request waited for something else."""
        held = self.failed_rounds > 0 or permit.pace.refused
        return held and permit.setbacks != self._setbacks

    def report(self, permit: Permit, cap: int, result: Reply | Failure, rules: Retry) -> None:
        now, pace = self._clock(), permit.pace
        pace.learn(permit.booking, cap, result, now)
        if pace.shared and self._paces[permit.key] is pace:
            # Keys of one account share its limits, so they are paced as one.
            same = (other for other in self._paces.values() if other.has_limits_of(pace))
            self._paces[permit.key] = next(same, pace)
        if isinstance(result, Reply):
            self.answered_at = max(self.answered_at, permit.booking.at)
            if permit.booking.at >= self._failed_at:
                self._failures = self._probes = 0
            # Requests from before an outage go on being answered for a while after it begins.
            if self.failed_rounds and self.mostly_answers():
                self.failed_rounds, self._held_until = 0, 0
            return
        self._failures += result.scope is Scope.PROVIDER
        if result.outcome is Outcome.RATE_LIMIT:
            self._setbacks += 1
            self._refusal_takes = now - permit.booking.at
            if result.reset_after is None and pace.learned.asked_again(permit.booking):
                # The other paused keys may share this limit, so they are spared the refusal.
                for other in self._paces.values():
                    if other is not pace and other.learned.paused:
                        other.learned.still_refused(permit.booking.at, now, None, explained=False)
        elif policy.is_outage(result) and (
            not self.failed_rounds or permit.booking.at >= self._failed_at
        ):
            self._setbacks += 1
            self.failed_rounds, self._failed_at = self.failed_rounds + 1, now
            # The second round goes at once: the first failure may have been its item's fault.
            backoff = rules.backoff * 2 ** min(self.failed_rounds - 2, 6)
            pause = max(result.reset_after or 0, backoff if self.failed_rounds > 1 else 0)
            self._held_until = now + min(pause, rules.patience)

    def mostly_answers(self) -> bool:
        """Whether the latest failures are few enough to be the fault of their items."""
        return self.answered_at > -inf and self._failures <= _FEW_FAILURES

    def may_probe(self) -> bool:
        return self._probes < _MOST_PROBES

    def probed(self, *, answered: bool) -> None:
        """One that fails is the last until an item is answered or the model cools."""
        self._probes = self._probes + 1 if answered else _MOST_PROBES
        if answered:
            self.failed_rounds, self._held_until = 0, 0
            self._changed.set()

    def release(self, permit: Permit) -> None:
        permit.pace.in_flight -= 1
        self._in_flight -= 1
        self._changed.set()

    def model_cooled(self) -> None:
        """The cooldown now holds requests back. The first one after it goes alone."""
        self.failed_rounds, self._held_until, self._probes = 1, 0, 0
        self._changed.set()

    def make_way(self, keys: Sequence[Key]) -> tuple[Key, float]:
        """The key and the time for a refused call that is not bulk. Bulk requests go after it."""
        now = self._clock()
        key = min(keys, key=lambda key: self._pace(key, now).learned.paused_until)
        learned = self._paces[key].learned
        at = max(learned.paused_until, now)
        self._held_until = max(self._held_until, at + _HEAD_START)
        return key, at

    def _pace(self, key: Key, now: float) -> KeyPace:
        return self._paces.get(key) or self._paces.setdefault(key, KeyPace(now))

    def _soonest(self, keys: Sequence[Key], size: int, now: float) -> tuple[float, Key | None]:
        """Of keys that are ready together, the one used longest ago."""
        best, chosen = (inf, 0), None
        if not (self.failed_rounds and self._in_flight):
            for key in keys:
                pace = self._pace(key, now)
                if (at := pace.ready_at(size, now)) is not None:
                    if pace.refused and not pace.stuck(now):
                        at = max(at, self._next_retry)
                    rank = max(at, now, self._held_until), self._turns.get(key, 0)
                    if rank < best:
                        best, chosen = rank, key
        return best[0], chosen


class Pacers:
    """The pacer of each model that has had bulk requests lately."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._pacers: dict[Hop, Pacer] = {}
        self.enabled = True

    def of(self, hop: Hop, *, bulk: bool) -> Pacer | None:
        pacer = self._pacers.get(hop) if self._pacers else None
        if pacer and not pacer.active():
            del self._pacers[hop]
            pacer = None
        if bulk and self.enabled and not pacer:
            pacer = self._pacers[hop] = Pacer(self._clock)
        return pacer
