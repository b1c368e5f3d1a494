"""What pacing means for one call at one hop, whether the call is bulk or runs beside a bulk job."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from math import inf

from tiercron.core.clock import wall
from tiercron.core.messages import Reply, Request
from tiercron.core.outcomes import Failure, Outcome
from tiercron.core.tokens import most_tokens
from tiercron.failover import policy
from tiercron.failover.hop_failures import HopFailure, describe
from tiercron.failover.key_pace import LONGEST_WAIT
from tiercron.failover.keys import Key
from tiercron.failover.pacing import Pacer, Permit
from tiercron.failover.pools import AcquiredKey, KeySearch, Pools
from tiercron.failover.sender import Sender

_MOST_REFUSALS = 8
"""For one item, such as a large one, that is refused although others get through."""
_TRY_AGAIN = 60


class PacedCall:
    """Each request takes `wait`, `acquire`, `absorbs` and `release`, in order."""

    def __init__(self, pacer: Pacer, pools: Pools, sender: Sender, search: KeySearch) -> None:
        self.pacer, self._pools, self._sender, self._search = pacer, pools, sender, search
        self._bulk, self._clock = sender.caller.bulk, sender.runtime.clock
        self._size = most_tokens(sender.call.request)
        self._permit: Permit | None = None
        self._refusal: Failure | None = None
        self._refusals, self._first_refused_at = 0, 0.0
        self._first_failed_at = inf
        self._stuck = self._model_cleared = False

    async def wait(self) -> HopFailure | None:
        """Wait until the request may go, or say why that would take too long."""
        search, refusal = self._search, self._refusal
        self._refusal = None
        if search.claimed_probe:
            return None
        if not self._bulk:
            return await self._wait_after(refusal) if refusal else None
        long_refused = refusal and self._clock() - self._first_refused_at > 2 * LONGEST_WAIT
        if refusal and long_refused and self._refusals >= _MOST_REFUSALS:
            return self._gave_up(refusal, self._clock() + _TRY_AGAIN)
        granted = await self.pacer.wait(lambda: self._pools.usable(search), self._size)
        if isinstance(granted, Permit):
            self._permit, search.preferred = granted, granted.key
        elif granted is not None:
            until = wall(granted, search.settings.timezone)
            why = f"rate_limit (the rest of the limit is kept for other jobs until {until})"
            return HopFailure(why, Outcome.RATE_LIMIT, granted)
        return None

    def must_wait_again(self) -> bool:
        if not self._bulk or self._search.claimed_probe:
            return False
        return self._permit is None or self.pacer.outdated(self._permit)

    async def acquire(self, search: KeySearch) -> AcquiredKey | None:
        """As `Pools.acquire`. A request that did not wait for its key is counted against it."""
        if self.must_wait_again():
            return None
        acquired = await self._pools.acquire(search)
        if acquired and not (self._permit and self._permit.key == acquired.key):
            self.release()
            self._permit = self.pacer.book(acquired.key, self._size)
        return acquired

    def absorbs(self, sent: Request, result: Reply | Failure) -> bool:
        """Learn from a result. True for a 429 that cools nothing: the request is to go again."""
        permit, now = self._permit, self._clock()
        assert permit
        cap = sent.params.get("max_tokens") or 0
        self.pacer.report(permit, cap, result, self._search.settings.retry)
        if isinstance(result, Reply):
            return False
        if result.outcome is not Outcome.RATE_LIMIT:
            self._first_failed_at = min(self._first_failed_at, now)
            return False
        self._stuck = permit.pace.stuck(now)
        if self._stuck or (result.reset_after or 0) > LONGEST_WAIT:
            return False
        if not self._refusals:
            self._first_refused_at = now
        self._refusal, self._refusals = result, self._refusals + 1
        self._pools.report_paced(self._search, permit.key)
        return True

    def for_the_pool(self, failure: Failure) -> Failure:
        """A short wait that has been stated for minutes is not believed, or every item would
        spend its patience on it."""
        if (
            self._stuck
            and failure.outcome is Outcome.RATE_LIMIT
            and failure.reset_after is not None
        ):
            return replace(failure, reset_after=max(failure.reset_after, 2 * LONGEST_WAIT))
        return failure

    def release(self) -> None:
        if self._permit:
            self.pacer.release(self._permit)
            self._permit = None

    def others_have_retried(self) -> bool:
        """Whether the items together have tried this outage as often as one call would."""
        return self._bulk and self.pacer.failed_rounds > self._search.settings.retry.attempts

    def fails_alone(self, failure: Failure) -> bool:
        """Whether the model answers other items, so that this failure says nothing about it."""
        if self._model_cleared and failure.outcome in (Outcome.SERVER, Outcome.MALFORMED):
            return True
        if policy.is_outage(failure) and self.pacer.answered_at < self._first_failed_at:
            return False
        return self._bulk and self.pacer.mostly_answers()

    async def clears_model(
        self, result: Reply | HopFailure | Failure, answers: Callable[[Key], Awaitable[bool]]
    ) -> bool:
        """Whether a probe shows that the model works, when this item is about to blame it.

        In a run of few items, and at the end of any run, no other answer can show that.
        """
        if isinstance(result, Failure):
            blames_model = result.outcome is Outcome.SERVER and not self.fails_alone(result)
        elif isinstance(result, HopFailure):
            blames_model = result.outcome is Outcome.MALFORMED and result.event is not None
        else:
            return False
        if self._bulk and blames_model:
            async with self.pacer.probing:
                keys = self._pools.usable(self._search)
                if keys and self.pacer.may_probe():
                    self._model_cleared = await answers(keys[0])
                    self.pacer.probed(answered=self._model_cleared)
        return self._model_cleared

    async def _wait_after(self, refusal: Failure) -> HopFailure | None:
        """The bulk job has used up the limit, so this call goes first when the limit lifts."""
        search = self._search
        if keys := self._pools.usable(search):
            search.preferred, at = self.pacer.make_way(keys)
            if at > self._first_refused_at + search.settings.retry.patience:
                return self._gave_up(refusal, at)
            await asyncio.sleep(at - self._clock())
        return None

    def _gave_up(self, refusal: Failure, retry_at: float) -> HopFailure:
        return HopFailure(describe(self._sender.redact(refusal)), Outcome.RATE_LIMIT, retry_at)
