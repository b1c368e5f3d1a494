"""One request in three steps: admit it (privacy, budget), send it, and settle what it cost."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from tiercron.core.errors import Blocked
from tiercron.core.messages import Hop, Reply, Usage
from tiercron.core.outcomes import Failure, Mode, Outcome, Scope
from tiercron.core.tokens import most_tokens
from tiercron.failover import incident_texts, policy
from tiercron.failover.call import Call, Caller
from tiercron.failover.charges import Outgoing, charge, params_as_sent
from tiercron.failover.keys import Key
from tiercron.failover.pools import AcquiredKey
from tiercron.providers import pricing
from tiercron.providers.client import Client
from tiercron.store import batches, spending
from tiercron.store.incidents import IncidentEvent
from tiercron.store.runtime import Runtime
from tiercron.store.spending import AttemptRecord, BudgetRefusal, NewReservation

_POLL_BUDGET = 0.2
_NO_USAGE = Usage()


class HeldByBatches(Blocked):
    """The request would fit the budget, but for the money that batches hold."""


class OverBudget(Blocked):
    def __init__(self, refusal: BudgetRefusal, usd: float) -> None:
        self.event: IncidentEvent = incident_texts.over_budget(refusal, usd)
        super().__init__(f"{self.event.title}: {incident_texts.budget_sums(refusal, usd)}")


@dataclass(slots=True)
class BudgetQueue:
    """What the calls of one process share while money is short."""

    urgent: int = 0
    """Calls, not bulk, that wait for reservations against the home's budget to settle."""
    stopped: dict[str, int | None] = field(default_factory=dict)
    """Per job, the last run in which a budget stopped an item."""


@dataclass(slots=True)
class Sender:
    """Takes the requests of one call through the three steps. It knows no pool and no retry."""

    runtime: Runtime
    client: Client
    caller: Caller
    call: Call
    budget_queue: BudgetQueue
    usage: Usage = _NO_USAGE
    """Of every attempt so far."""
    committed: asyncio.Future[None] | None = None
    """Done when the latest attempt is stored."""
    key_label: str | None = None
    """Of the latest attempt."""
    _unsettled: list[str] = field(default_factory=list)

    async def admit(
        self, out: Outgoing, key: Key, lowest_cap: int | None = None
    ) -> Outgoing | Failure:
        """Check privacy, and under a budget reserve the most that it can cost. Raises Blocked.

        Any `key` of the pool will do: it is for asking a local server where the model runs.
        With `lowest_cap`, the output cap is lowered as far as that if the budget needs it.
        """
        if self.caller.sensitive_reason:
            # The chain is local already, but it was made from settings that may have changed.
            if not out.settings.is_local(out.hop):
                raise Blocked("it is not local")
            try:
                if await self.client.forwards(out.provider, out.hop.model, key.secret):
                    raise Blocked("its server forwards this model off the machine")
            except ConnectionError:
                return self.record_unsent(out.hop, Failure(Outcome.NETWORK, Scope.PROVIDER))
        if self.runtime.home.settings.budget or self.caller.budget or self.caller.allowance:
            return await self._reserve(out, lowest_cap)
        return out

    async def send(self, out: Outgoing, key: Key, *, read_limits: bool = False) -> Reply | Failure:
        """Raises nothing but cancellation."""
        started, timeout = self.runtime.clock(), self.call.timeout
        if out.mode is Mode.FLEX and self.caller.discounts:
            timeout = self.caller.discounts.times.flex_timeout(timeout, started)
        result = await self.client.send(
            out.provider,
            out.hop.model,
            key.secret,
            out.request,
            timeout=timeout,
            routing=self.runtime.home.settings.provider_routing,
            fixes=out.fixes,
            oauth=key.oauth,
            read_limits=read_limits,
            mode=out.mode,
        )
        if isinstance(result, Failure) and policy.too_soon_to_bill(
            result, self.runtime.clock() - started
        ):
            return replace(result, billed=False)
        return result

    def settle(
        self, out: Outgoing, acquired: AcquiredKey, result: Reply | Failure, sent_at: float
    ) -> None:
        """Store the attempt. Its cost replaces its reservation in the same commit."""
        charged = charge(out, result)
        usage = charged.usage
        self.usage = usage if self.usage is _NO_USAGE else self.usage + usage
        self.key_label = acquired.key.label
        self._record(
            out.hop,
            result,
            sent_at,
            out.reservation,
            key=acquired.key.label,
            fingerprint=acquired.key.fingerprint,
            last_used=acquired.last_used,
            **charged._asdict(),
        )
        if out.reservation:
            self._unsettled.remove(out.reservation.id)
            self._settle_allowance(
                out.reservation, (usage.cost_usd or 0) + (charged.assumed_usd or 0)
            )

    def release(self, out: Outgoing) -> None:
        """Give back the money of an admitted request, unless it has been settled."""
        if out.reservation and out.reservation.id in self._unsettled:
            self._unsettled.remove(out.reservation.id)
            self.runtime.store.batch(spending.record, out.reservation)
            self._settle_allowance(out.reservation)

    def hand_over(self, out: Outgoing) -> None:
        """The request's reservation has passed to a batch, which will settle it."""
        if out.reservation and out.reservation.id in self._unsettled:
            self._unsettled.remove(out.reservation.id)

    def _settle_allowance(self, reservation: NewReservation, usd: float = 0) -> None:
        if self.caller.allowance:
            self.caller.allowance.settle(reservation.id, usd)

    def record_unsent(self, hop: Hop, failure: Failure) -> Failure:
        """List among the attempts a failure that came before anything was sent."""
        self._record(hop, failure, self.runtime.clock(), None)
        return failure

    def shows_budget_has_room(self, out: Outgoing) -> bool:
        """A small item that still fits does not, once the budget has stopped others of its run."""
        caller, stopped = self.caller, self.budget_queue.stopped
        in_stopped_run = caller.bulk and (caller.job, caller.run_id) in stopped.items()
        return out.reservation is not None and not (in_stopped_run or caller.allowance)

    def redact(self, failure: Failure) -> Failure:
        """Leave out a provider's words if they may paraphrase the sensitive text that it got."""
        if self.caller.sensitive_reason and failure.status and not failure.failed_expect:
            return replace(failure, detail="")
        return failure

    def _record(
        self,
        hop: Hop,
        result: Reply | Failure,
        at: float,
        reservation: NewReservation | None,
        **sent: Any,
    ) -> None:
        now, failure = self.runtime.clock(), None if isinstance(result, Reply) else result
        attempt = AttemptRecord(
            run_id=self.caller.run_id,
            job=self.caller.job,
            task=self.call.task,
            at=at,
            seconds=max(0, now - at),
            day=reservation.day if reservation else self.runtime.day(now),
            hop=hop,
            outcome=failure.outcome if failure else Outcome.OK,
            http_status=failure.status if failure else 200,
            detail=self.redact(failure).detail if failure else "",
            step=self.call.step,
            reservation=reservation,
            **sent,
        )
        self.committed = self.runtime.store.batch(spending.record, attempt)

    async def _reserve(self, out: Outgoing, lowest_cap: int | None) -> Outgoing:
        runtime, caller, call, hop = self.runtime, self.caller, self.call, out.hop
        cap = out.request.params.get("max_tokens") or policy.DEFAULT_OUTPUT_CAP
        tokens = most_tokens(out.request)
        while True:
            now, home_budget = runtime.clock(), runtime.home.settings.budget
            day = runtime.day(now)
            caps = (
                *spending.caps("", home_budget, day),
                *spending.caps(caller.job, caller.budget, day),
            )
            request = out.request.with_max_tokens(cap)
            params = params_as_sent(out, request)
            usd = pricing.ceiling(out.settings, hop, tokens, params["max_tokens"], params, out.mode)
            if not (caps or caller.allowance) or usd == 0:  # No limit is set, or the model is free.
                return out
            if usd is None:
                raise Blocked(
                    f"a budget applies and the price is unknown; set `models.{hop}.price`"
                )
            reservation = NewReservation(
                id=uuid4().hex,
                owner=runtime.owner,
                job=caller.job,
                day=day,
                usd=usd,
                caps=caps,
                run_id=caller.run_id,
                step=call.step,
                task=call.task,
                hop=hop,
                at=now,
                mode=out.mode,
            )
            if caller.bulk and self.budget_queue.urgent:
                await asyncio.sleep(_POLL_BUDGET)
                continue
            if caller.allowance and not await caller.allowance.hold(reservation.id, usd):
                raise Blocked(f"the next request could cost ${usd:.4g}, more than is left")
            if (refusal := await self._ask_for(reservation)) is None:
                self._unsettled.append(reservation.id)
                return out._replace(request=request, reservation=reservation)
            self._settle_allowance(reservation)
            if not refusal.final:
                await self._let_others_settle(refusal)
            elif lowest_cap and cap > lowest_cap:
                cap = max(cap * 3 // 4, lowest_cap)
            elif refusal.for_batches or out.mode is Mode.BATCH:
                if out.mode is not Mode.BATCH and caller.run_id and not caller.trial:
                    own = set(caller.discounts.awaited if caller.discounts else ())
                    runtime.store.write(batches.make_room, refusal.cap, own, now)
                raise HeldByBatches("the rest of the budget is reserved for a batch")
            else:
                if caller.bulk:
                    self.budget_queue.stopped[caller.job] = caller.run_id
                raise OverBudget(refusal, usd)

    async def _let_others_settle(self, refusal: BudgetRefusal) -> None:
        """Items take no money meanwhile if another job waits, or they would always be first."""
        urgent = not (self.caller.bulk or refusal.cap.job)
        self.budget_queue.urgent += urgent
        try:
            await asyncio.sleep(_POLL_BUDGET)
        finally:
            self.budget_queue.urgent -= urgent

    async def _ask_for(self, reservation: NewReservation) -> BudgetRefusal | None:
        asked = self.runtime.store.batch(spending.reserve, reservation)
        try:
            return await asyncio.shield(asked)
        except BaseException:
            # It may still be granted, so the release has to come after it.
            asked.add_done_callback(
                lambda _: self.runtime.store.batch(spending.record, reservation)
            )
            raise
