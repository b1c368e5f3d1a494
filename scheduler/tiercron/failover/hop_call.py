"""One call at one hop: the loop that takes a key, sends, and acts on what the reply means."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from tiercron.alerts.subjects import Kind
from tiercron.core.errors import Blocked, Failed
from tiercron.core.messages import Message, Reply, ToolCall
from tiercron.core.outcomes import Failure, Mode, Outcome, ParameterFix, Scope
from tiercron.failover import hop_failures, incident_texts, policy
from tiercron.failover.call import DEFAULT_TIMEOUT, PROBE, Call, Refused, Unfit
from tiercron.failover.call_incidents import CallIncidents
from tiercron.failover.charges import Outgoing
from tiercron.failover.hop_failures import HopFailure, describe
from tiercron.failover.keys import Key
from tiercron.failover.logins import Logins
from tiercron.failover.paced_call import PacedCall
from tiercron.failover.policy import POLICIES, Action
from tiercron.failover.pools import AcquiredKey, KeySearch, Pools
from tiercron.failover.sender import HeldByBatches, OverBudget, Sender
from tiercron.providers import pricing
from tiercron.store.incidents import IncidentEvent

if TYPE_CHECKING:
    from tiercron.failover.batches.discounts import EndedLine

_MOST_FIXES = 6
_PROBE_TIMEOUT = 60
_ASK_BUDGET_AGAIN = 60
_INTERRUPTED = Failure(
    Outcome.INTERRUPTED, Scope.REQUEST, detail="the run ended first", billed=True
)


class HopCall:
    def __init__(
        self,
        pools: Pools,
        logins: Logins,
        sender: Sender,
        incidents: CallIncidents,
        search: KeySearch,
    ) -> None:
        self._pools, self._logins, self._sender, self._incidents = pools, logins, sender, incidents
        self._search, self._call = search, sender.call
        self._settings, self._provider, self._hop = search.settings, search.provider, search.hop
        self._history = sender.call.history or sender.caller.history
        self._history_key = f"{sender.call.task}:{search.hop}"
        self._request = sender.call.request
        pacer = None if search.only else pools.pacers.of(search.hop, bulk=sender.caller.bulk)
        self._paced = PacedCall(pacer, pools, sender, search) if pacer else None
        """Set while a bulk job uses this model, also for the calls of other jobs."""
        self._conversation = self._request.conversation, search.hop
        self._fixes: tuple[ParameterFix, ...] = ()
        if known := sender.caller.fixes.get(self._conversation):
            # A summary may have replaced the messages that a fix was for.
            length = len(self._request.messages)
            self._fixes = tuple(fix for fix in known if (fix.messages or 0) <= length)
        self._most_fixes = len(self._fixes) + _MOST_FIXES
        self._lasting = self._fixes
        """Those that the next turn would need too, unlike a cap that fits only this one."""
        self._renewed: tuple[Key, ...] = ()
        self._answer_fault: Unfit | None = None
        """What the call's `check` found wrong with the last answer."""
        self._discounts = None if sender.call.task else sender.caller.discounts
        """Unset once the call has to pay the full price."""

    async def ask(self, line: "EndedLine | None" = None) -> Reply | HopFailure:
        """Raises Failed when the call must not go on to another hop, and NotNow for a batch.

        `line` is what became of this call in a batch.
        """
        if line and (ending := self._go_on_from(line)):
            return ending
        try:
            result = await self._retry(await self.attempt())
            if self._paced and await self._paced.clears_model(result, self._model_answers):
                if isinstance(result, HopFailure):
                    return replace(result, event=None)
                result = await self.attempt()  # An outage may have ended just now.
        except OverBudget as error:
            return HopFailure(str(error), cause=self._incidents.report(error.event))
        except HeldByBatches as error:
            return HopFailure(str(error), retry_at=self._sender.runtime.clock() + _ASK_BUDGET_AGAIN)
        except Blocked as error:
            return HopFailure(str(error))
        if isinstance(result, Failure):
            result = self._cool_model(result)
        if isinstance(result, HopFailure) and result.event:
            return replace(result, cause=self._raise_incident(result.event))
        return result

    async def attempt(self) -> Reply | HopFailure | Failure:
        """Send until there is an answer, no way on at this hop, or an outage (a Failure).

        Another key, a refreshed login, fixed parameters and a repair all go round this one loop.
        The test of one key (`search.only`) gives any failure that remains as it is.
        """
        pools, sender, search, provider = self._pools, self._sender, self._search, self._provider
        paced = self._paced
        await pricing.warm(self._settings, self._hop)
        while not (no_key := await pools.wait_for_key(search)):
            if self._wasted_too_much():
                why = "too many replies that were billed and of no use"
                return HopFailure(why, Outcome.MALFORMED)
            if self._discounts and not search.claimed_probe:
                await self._discounts.offer(sender, self._outgoing(), search.keys[0])
            if paced and (no_room := await paced.wait()):
                if search.preferred_label is None:
                    return no_room
                search.preferred_label = None  # Another key may have room.
                continue
            try:
                async with pools.semaphore(provider, bulk=sender.caller.bulk):
                    if paced and paced.must_wait_again():
                        continue
                    out = await self._admit()
                    if isinstance(out, Failure):
                        return out
                    try:
                        if not (acquired := await (paced or pools).acquire(search)):
                            continue
                        received, result = await self._send(out, acquired)
                    finally:
                        sender.release(out)
                if paced and paced.absorbs(out.request, received):
                    search.preferred_label = None
                    continue
            finally:
                if paced:
                    paced.release()
            if out.mode is Mode.FLEX and self._leaves_flex(received):
                pools.report_paced(search, acquired.key)
                continue
            if isinstance(received, Reply):  # The key and the model work, even if `check` objects.
                await pools.report(search, acquired, received)
                self._heal(out, acquired.key)
            elif failure := await self._report_failure(acquired, received):
                result = failure
            else:
                continue
            if isinstance(result, Reply):
                self._history.wasted.pop(self._history_key, None)
                self._history.cut_at.pop(self._history_key, None)
                if self._request.conversation and (self._lasting or sender.caller.fixes):
                    sender.caller.fixes[self._conversation] = self._lasting
                return result
            if self._amend_request(out, result):
                search.preferred = acquired.key
            elif ending := self._apply_policy(acquired.key, result):
                return ending
        if no_key.outcome is Outcome.NO_KEY:
            fault = pools.keyring.fault(provider)
            sender.record_unsent(self._hop, Failure(Outcome.NO_KEY, Scope.PROVIDER, detail=fault))
        return no_key

    async def _model_answers(self, key: Key) -> bool:
        """Send a tiny request, which counts against the budgets of this call."""
        call = Call(PROBE, (self._hop,), _PROBE_TIMEOUT, task="probe")
        sender = replace(self._sender, call=call)
        search = KeySearch(self._settings, self._provider, self._hop, only=key)
        probe = HopCall(self._pools, self._logins, sender, self._incidents, search)
        try:
            return isinstance(await probe.attempt(), Reply)
        except Blocked:
            return False

    async def _retry(self, result: Reply | HopFailure | Failure) -> Reply | HopFailure | Failure:
        rules = self._settings.retry
        for tries in range(1, rules.attempts):
            if not (outage := self._outage_to_retry(result)):
                break
            await asyncio.sleep(policy.backoff(rules.backoff, tries, outage))
            result = await self.attempt()
        return result

    def _outage_to_retry(self, result: Reply | HopFailure | Failure) -> Failure | None:
        if not isinstance(result, Failure) or self._pools.had_outage(self._search):
            return None
        if self._paced and self._paced.others_have_retried():
            return None
        too_far_off = (result.reset_after or 0) > self._settings.retry.patience
        return None if too_far_off or self._wasted_too_much() else result

    def _go_on_from(self, line: "EndedLine") -> Reply | HopFailure | None:
        """Treat a batch's result as a live one. None says that a request is still needed."""
        discounts, out, received = self._discounts, line.out, line.result
        if not discounts or out.hop != self._hop:
            return None
        self._fixes = out.fixes
        if line.was_sent:
            self._discounts = None
        if received is None:
            return None
        self._sender.usage, self._sender.key_label = received.usage, line.key.label
        result = received
        if isinstance(received, Reply):
            self._heal(out, line.key)
            if isinstance(result := self._check(received), Reply):
                return result
            discounts.mark_unfit(self._call, line, result)
        assert isinstance(result, Failure)
        if self._amend_request(out, result) or result.outcome not in policy.SAME_IF_REPEATED:
            return None
        ending = self._apply_policy(line.key, result)
        return ending if isinstance(ending, HopFailure) else None

    def _leaves_flex(self, received: Reply | Failure) -> bool:
        assert self._discounts
        if isinstance(received, Reply):
            self._discounts.flex_answered(self._hop, received)
        if isinstance(received, Reply) or not policy.needs_live_call(received):
            return False
        self._discounts.flex_failed(self._hop, received)
        self._discounts = None
        return True

    def _outgoing(self) -> Outgoing:
        return Outgoing(self._settings, self._provider, self._hop, self._request, self._fixes)

    async def _admit(self) -> Outgoing | Failure:
        out, lowest_cap = self._outgoing(), None
        if cut_at := self._history.cut_at.get(self._history_key):
            cap, lowest_cap = policy.raised_cap(cut_at)
            out = out._replace(request=out.request.with_max_tokens(cap))
        if self._discounts and self._discounts.takes_flex(self._sender.caller, out):
            out = out._replace(mode=Mode.FLEX)
        return await self._sender.admit(out, self._search.only or self._search.keys[0], lowest_cap)

    async def _send(
        self, out: Outgoing, acquired: AcquiredKey
    ) -> tuple[Reply | Failure, Reply | Failure]:
        """What was received, and what that is worth to this call. If sent, it is always settled."""
        if acquired.key.oauth:
            fresh = await self._logins.usable(self._provider, acquired.key)
            if isinstance(fresh, Failure):
                return self._sender.record_unsent(self._hop, fresh), fresh
            acquired.key = fresh
        if self._discounts and out.mode is Mode.LIVE:
            self._discounts.goes_live()
        sent_at = self._sender.runtime.clock()
        result: Reply | Failure = _INTERRUPTED
        try:
            result = received = await self._sender.send(
                out, acquired.key, read_limits=self._paced is not None
            )
            if isinstance(received, Reply):
                result = self._check(received)
            elif self._search.only and received.outcome is Outcome.TRUNCATED:
                # A reasoning model uses up a probe's small cap before it says a word.
                result = received = Reply("", received.usage, received.service_tier)
        finally:
            self._sender.settle(out, acquired, result, sent_at)
        return received, result

    def _check(self, reply: Reply) -> Reply | Failure:
        call = self._call
        if any(isinstance(part, ToolCall) for part in reply.parts):
            return reply  # Only the last answer of a conversation is checked.
        if call.check is None or (self._request is not call.request and not call.insist):
            return reply
        self._answer_fault = call.check(reply.text)
        if self._answer_fault is None:
            return reply
        why = self._answer_fault.reason
        unfit = Failure(Outcome.MALFORMED, Scope.REQUEST, 200, detail=why, billed=True)
        return replace(unfit, usage=reply.usage, text=reply.text, service_tier=reply.service_tier)

    def _heal(self, out: Outgoing, key: Key) -> None:
        tracker = self._incidents.tracker
        if not tracker.any_unresolved:
            return
        if not self._pools.is_cooling(self._search, key):
            tracker.heal(incident_texts.healed_by(self._hop, key))
        if self._sender.shows_budget_has_room(out):
            tracker.heal_for(self._sender.caller.name, Kind.BUDGET)

    async def _report_failure(self, acquired: AcquiredKey, failure: Failure) -> Failure | None:
        """Tell the pool. A refused login is first refreshed, once; None says that this worked."""
        key, refused = acquired.key, failure.outcome is Outcome.AUTH and failure.status
        if refused and key.oauth and key not in self._renewed:
            self._renewed += (key,)
            renewed = await self._logins.renew(self._provider, key)
            if isinstance(renewed, Key):
                self._pools.report_renewal(self._search, renewed)
                return None
            failure = renewed
        if self._paced:
            failure = self._paced.for_the_pool(failure)
        if self._sender.caller.trial and failure.outcome in (Outcome.QUOTA, Outcome.AUTH):
            # A trial alerts nobody, so it leaves a dead key for the next real run to find.
            failure = replace(failure, scope=Scope.REQUEST)
        if event := await self._pools.report(self._search, acquired, self._sender.redact(failure)):
            self._raise_incident(event)
        return failure

    def _amend_request(self, sent: Outgoing, failure: Failure) -> bool:
        """Change the request if that may cure the failure, and say whether it was changed."""
        fault, self._answer_fault = self._answer_fault, None
        if fault and self._request is self._call.request:
            turn = Message("assistant", (failure.text,)), Message("user", (fault.repair,))
            self._request = replace(self._request, messages=self._request.messages + turn)
            return True
        if policy.blames_key(failure):
            return False
        fixes = tuple(fix for fix in failure.fixes if fix not in self._fixes)
        cut_at = self._history.cut_at.get(self._history_key, 0)
        # A cap lowered to where the answer was cut before would only be paid for again.
        useless = any(fix.lower and fix.lower <= cut_at for fix in fixes)
        if fixes and not useless and len(self._fixes) < self._most_fixes:
            self._fixes += fixes
            self._lasting += fixes if failure.outcome is Outcome.BAD_REQUEST else ()
            return True
        cap = sent.request.params.get("max_tokens")
        if self._cut_by_our_cap(failure) and (reached := policy.cap_to_raise(failure, cap, cut_at)):
            self._history.cut_at[self._history_key] = reached
            return True
        return False

    def _cut_by_our_cap(self, failure: Failure) -> bool:
        return failure.outcome is Outcome.TRUNCATED and "max_tokens" not in self._request.params

    def _apply_policy(self, key: Key, failure: Failure) -> HopFailure | Failure | None:
        """Do what the table says. None means: go on to the next key."""
        if self._search.only:
            return failure
        if failure.billed:
            wasted = self._history.wasted
            wasted[self._history_key] = wasted.get(self._history_key, 0) + 1
        if policy.blames_key(failure):
            return None
        rule, shown = POLICIES[failure.outcome], self._sender.redact(failure)
        match Action.NEXT_HOP if self._cut_by_our_cap(failure) else rule.action:
            case Action.STOP:
                kind = Refused if failure.outcome is Outcome.CONTENT_POLICY else Failed
                raise kind(f"{self._hop}: {failure.outcome}: {rule.words}", output=failure.text)
            case Action.RETRY:
                return failure
            case Action.NEXT_KEY if failure.scope is Scope.PROVIDER:
                return self._cool_model(failure)
            case Action.NEXT_KEY:
                self._search.pass_over(key, shown)
                return None
        ending = HopFailure(describe(shown), failure.outcome, text=failure.text)
        if failure.scope is Scope.PROVIDER and not self._fails_alone(failure):
            about = self._provider, self._hop, failure.outcome, failure.status
            return replace(ending, event=incident_texts.model_out(*about))
        if failure.outcome is Outcome.BAD_REQUEST and failure.status:
            return replace(ending, cause=incident_texts.refusal(self._hop, failure))
        return ending

    def _cool_model(self, failure: Failure) -> HopFailure:
        shown = self._sender.redact(failure)
        if policy.is_own_timeout(failure) and self._call.timeout < DEFAULT_TIMEOUT:
            # One job's short timeout says nothing about the provider.
            why = f"{describe(shown)}; raise `timeout` if it needs longer"
            ending = HopFailure(why, failure.outcome, self._sender.runtime.clock())
        elif policy.is_outage(failure) and self._fails_alone(failure):
            ending = HopFailure(f"{describe(shown)}, while other items got answers", shown.outcome)
        else:
            if self._paced:
                self._paced.pacer.model_cooled()
            cooldown, zone = self._pools.report_outage(self._search, shown), self._settings.timezone
            ending = hop_failures.model_cooling(self._provider, self._hop, cooldown, zone, shown)
        return replace(ending, retry_at=None) if self._wasted_too_much() else ending

    def _fails_alone(self, failure: Failure) -> bool:
        return self._paced is not None and self._paced.fails_alone(failure)

    def _raise_incident(self, event: IncidentEvent) -> str | None:
        """A model that was only typed at a prompt is no incident: its user sees the error."""
        if self._sender.caller.job or self._hop in self._settings.named_hops():
            return self._incidents.report(event)
        return None

    def _wasted_too_much(self) -> bool:
        return self._history.wasted.get(self._history_key, 0) >= self._settings.retry.attempts
