"""One request in three steps: admit it (privacy, budget), send it, and settle what it cost."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from uuid import uuid4

from tiercron.config.provider import Provider
from tiercron.config.settings import Settings
from tiercron.core.errors import Blocked
from tiercron.core.messages import Hop, Reply, Request, Usage
from tiercron.core.outcomes import Failure, Outcome, ParameterFix, Scope
from tiercron.core.tokens import most_tokens
from tiercron.failover import incident_texts, policy
from tiercron.failover.call import Call, Caller
from tiercron.failover.keys import Key
from tiercron.failover.pools import AcquiredKey
from tiercron.providers import bodies, pricing, shared_text
from tiercron.providers.client import Client
from tiercron.store import spending
from tiercron.store.incidents import IncidentEvent
from tiercron.store.runtime import Runtime
from tiercron.store.spending import AttemptRecord, NewReservation, Refusal

_POLL_BUDGET = 0.2
_NO_USAGE = Usage()


class Outgoing(NamedTuple):
    """A request for one hop. Once admitted, it must be settled or released."""

    settings: Settings
    provider: Provider
    hop: Hop
    request: Request
    fixes: tuple[ParameterFix, ...] = ()
    reservation: NewReservation | None = None


class OverBudget(Blocked):
    def __init__(self, refusal: Refusal, usd: float) -> None:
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
    _unsettled: set[str] = field(default_factory=set)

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
        started = self.runtime.clock()
        result = await self.client.send(
            out.provider,
            out.hop.model,
            key.secret,
            out.request,
            timeout=self.call.timeout,
            routing=self.runtime.home.settings.provider_routing,
            fixes=out.fixes,
            oauth=key.oauth,
            read_limits=read_limits,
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
        cost, assumed = _charge(out, result)
        used = result.usage
        cached = used.cache_read_tokens, used.cache_write_tokens
        usage = Usage(used.input_tokens, used.output_tokens, *cached, cost)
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
            usage=usage,
            assumed_usd=assumed,
        )
        if out.reservation:
            self._unsettled.discard(out.reservation.id)
            self._settle_allowance(out.reservation, (cost or 0) + (assumed or 0))

    def release(self, out: Outgoing) -> None:
        """Give back the money of an admitted request, unless it has been settled."""
        if out.reservation and out.reservation.id in self._unsettled:
            self._unsettled.remove(out.reservation.id)
            self.runtime.store.batch(spending.record, out.reservation)
            self._settle_allowance(out.reservation)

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
        if self.caller.sensitive_reason and failure.status:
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
            request = replace(out.request, params={**out.request.params, "max_tokens": cap})
            params = _params_as_sent(out, request)
            usd = pricing.ceiling(out.settings, hop, tokens, params["max_tokens"], params)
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
            )
            if caller.bulk and self.budget_queue.urgent:
                await asyncio.sleep(_POLL_BUDGET)
                continue
            if caller.allowance and not await caller.allowance.hold(reservation.id, usd):
                raise Blocked(f"the next request could cost ${usd:.4g}, more than is left")
            if (refusal := await self._ask_for(reservation)) is None:
                self._unsettled.add(reservation.id)
                return out._replace(request=request, reservation=reservation)
            self._settle_allowance(reservation)
            if not refusal.final:
                await self._let_others_settle(refusal)
            elif lowest_cap and cap > lowest_cap:
                cap = max(cap * 3 // 4, lowest_cap)
            else:
                if caller.bulk:
                    self.budget_queue.stopped[caller.job] = caller.run_id
                raise OverBudget(refusal, usd)

    async def _let_others_settle(self, refusal: Refusal) -> None:
        """Items take no money meanwhile if another job waits, or they would always be first."""
        urgent = not (self.caller.bulk or refusal.cap.job)
        self.budget_queue.urgent += urgent
        try:
            await asyncio.sleep(_POLL_BUDGET)
        finally:
            self.budget_queue.urgent -= urgent

    async def _ask_for(self, reservation: NewReservation) -> Refusal | None:
        asked = self.runtime.store.batch(spending.reserve, reservation)
        try:
            return await asyncio.shield(asked)
        except BaseException:
            # It may still be granted, so the release has to come after it.
            asked.add_done_callback(
                lambda _: self.runtime.store.batch(spending.record, reservation)
            )
            raise


def _params_as_sent(out: Outgoing, request: Request) -> Mapping[str, Any]:
    """A fix may drop a parameter that changes the price, or lower the output cap.

    A conversation or a long shared text is priced as asking for a cache, which can cost more.
    """
    caches = request.conversation or shared_text.is_long(request)
    cached = {"prompt_cache_key": "any"} if caches else {}
    if not out.fixes:
        return {**cached, **request.params} if cached else request.params
    body = bodies.build(out.provider, out.hop.model, request, {}, out.fixes)
    caps = (body[name] for name in bodies.CAPS if name in body)
    return cached | body | {"max_tokens": next(caps, request.params.get("max_tokens"))}


def _charge(out: Outgoing, result: Reply | Failure) -> tuple[float | None, float | None]:
    """What a request is known to cost; and, if that may not be all, what budgets add to it.

    A token count that the provider did not report counts at its reservation.
    """
    settings, hop, usage = out.settings, out.hop, result.usage
    failure = result if isinstance(result, Failure) else None
    if failure and not (failure.billed or usage.total_tokens or usage.cost_usd):
        return None, None
    if usage.cost_usd is not None and (usage.cost_usd or not failure):
        return usage.cost_usd, None
    # An answer that broke off reports what it had used at its start, not at its end.
    broke_off = failure and failure.outcome not in policy.WHOLE_REPLIES
    output_known = usage.output_tokens and not broke_off
    params = _params_as_sent(out, out.request)
    cost = pricing.cost(settings, hop, usage, params, result.service_tier)
    if cost is not None and (
        (usage.input_tokens and output_known) or pricing.is_free(settings, hop)
    ):
        return cost, None
    # An answer with a count missing has no known price: a part must not pass for the whole.
    known = cost if failure and usage.total_tokens else None
    if out.reservation is None:
        return known, 0
    if not usage.total_tokens:
        return None, out.reservation.usd
    tokens_in = usage.input_tokens or most_tokens(out.request)
    tokens_out = usage.output_tokens if output_known else params["max_tokens"]
    most = pricing.ceiling(settings, hop, tokens_in, tokens_out, params)
    return known, max(0, (most or out.reservation.usd) - (known or 0))
