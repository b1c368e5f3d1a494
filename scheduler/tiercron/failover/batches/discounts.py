"""The cheapest way for each call of a run that has time: a batch, else flex, else live."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import NamedTuple
from uuid import uuid4

from tiercron.core.clock import span, wall
from tiercron.core.errors import Blocked, NotNow
from tiercron.core.messages import Hop, Reply, Usage
from tiercron.core.outcomes import Failure, Mode, Outcome, ParameterFix
from tiercron.core.spool import LARGE
from tiercron.core.tokens import likely_tokens
from tiercron.failover import policy
from tiercron.failover.batches import caching, forms
from tiercron.failover.batches.times import Times, poll_interval
from tiercron.failover.call import Call, Caller, request_digest
from tiercron.failover.charges import Outgoing
from tiercron.failover.hop_failures import describe
from tiercron.failover.keys import Key
from tiercron.failover.sender import HeldByBatches, Sender
from tiercron.providers import batches as api
from tiercron.providers import pricing, shared_text
from tiercron.store import batches, reports
from tiercron.store.batches import FoundLine, NewBatch, NewLine
from tiercron.store.runtime import Runtime
from tiercron.store.spending import NewReservation
from tiercron.store.tables import BatchRow, Run

MOST_BYTES = 32 * 2**20
"""Of one batch, whatever its provider allows, since it is held in memory while it is sent."""
_FAILURES, _PAUSE = 3, 60 * 3600
"""After so many runs whose batches answered nothing, the job does without for so long."""
_WENT_LIVE = ", so {:,} of {:,} requests were left to live calls at full price"
_MOST_FIXES = 3
_LONGEST_UNTRIED = 40
"""A wrong batch of so many lines costs as much as the 20 live calls that stop a wrong list."""
_FEWEST_ANSWERS, _LOWEST_CAP = 3, 256
_HALF = 16


class EndedLine(NamedTuple):
    out: Outgoing
    key: Key
    result: Reply | Failure | None
    was_sent: bool
    at: float


@dataclass(slots=True)
class _Draft:
    batch: NewBatch
    lines: int = 0
    size: int = 0


class RunDiscounts:
    """For one start of one run."""

    def __init__(
        self, runtime: Runtime, row: Run, times: Times, calls: int, *, may_batch: bool
    ) -> None:
        self._calls = calls
        self._past: dict[Hop, asyncio.Future[reports.PastAnswers]] = {}
        self._runtime, self._row, self.times, self._may_batch = runtime, row, times, may_batch
        self.awaited: set[str] = set()
        """The batches that have lines which this start has asked for."""
        self._earlier: list[BatchRow] = []
        self._drafts: dict[tuple[Hop, str], _Draft] = {}
        self._next_fixes: dict[str, tuple[ParameterFix, ...] | None] = {}
        """By step, for a call that has had a line: what another needs, or None if it gets none."""
        self._paused: dict[Hop, asyncio.Future[float | None]] = {}
        self._no_flex: set[Hop] = set()
        self._no_batch: dict[str, None] = {}
        self._why_live: dict[str, None] = {}
        """Told only once a live call is made, since a budget may stop it."""
        self._full_price: dict[str, None] = {}
        self._unanswered: dict[str, FoundLine] = {}
        """By step, the lines whose calls had to be made again, in any start of the run."""
        self._unused: dict[str, tuple[int, str]] = {}
        """By the first half of its id, the run and id of a line that an earlier run paid for."""
        self._out_of_money = False
        self._lowered_cap: int | None = None

    @property
    def needs_sample(self) -> bool:
        """Whether an item must get a good live answer before the rest are paid for at once."""
        return self._may_batch and self._calls > _LONGEST_UNTRIED

    async def load(self) -> None:
        store, run_id, times = self._runtime.store, self._row.id, self.times
        self._earlier = await store.read(batches.of_run, run_id)
        if any(batch.fault for batch in self._earlier):
            for step, line in (await store.read(batches.asked_again, run_id)).items():
                if not (line.result and isinstance(forms.unpack_result(line.result)[0], Reply)):
                    self._unanswered[step] = line
        if times.cancel_at and any(batch.awaited for batch in self._earlier):
            await store.write(batches.follow_times, run_id, times.cancel_at, times.give_up_at)
        if self._may_batch and sum(batch.answered for batch in self._earlier) >= _FEWEST_ANSWERS:
            # The budget did not cover the whole list. With a lower cap it covers more lines,
            # and an answer that this cuts off is asked for again.
            longest = await store.read(batches.longest_answer, run_id)
            self._lowered_cap = min(max(2 * longest, _LOWEST_CAP), policy.DEFAULT_OUTPUT_CAP)

    def inherit(self, run_id: int, line_ids: Iterable[str]) -> None:
        self._unused |= {line_id[:_HALF]: (run_id, line_id) for line_id in line_ids}

    async def _inherited(self, call: Call, chain: tuple[Hop, ...]) -> EndedLine | None:
        if not (self._unused and (place := self._unused.get(_id(call, ())[:_HALF]))):
            return None
        found = await self._runtime.store.batch(batches.find_lines, place)
        if not found or (hop := Hop(found.provider, found.model)) not in chain:
            return None
        if hop.provider not in self._runtime.home.settings.providers:
            return None
        line = self._ended(call, hop, found, ())
        return line if isinstance(line.result, Reply) else None

    async def line_of(self, caller: Caller, call: Call, chain: tuple[Hop, ...]) -> EndedLine | None:
        """What became of this call in a batch, if anything. Raises NotNow until it is known."""
        self._next_fixes.pop(call.step, None)
        if caller.sensitive_reason or call.task:
            return None
        if (inherited := await self._inherited(call, chain)) or not self._earlier:
            return inherited
        store, line, fixes = self._runtime.store, None, tuple[ParameterFix, ...]()
        while found := await store.batch(batches.find_lines, (self._row.id, _id(call, fixes))):
            hop, self._next_fixes[call.step] = Hop(found.provider, found.model), None
            if hop not in chain or hop.provider not in self._runtime.home.settings.providers:
                return None
            if found.awaited and found.result is None and not self._row.manual:
                self.awaited.add(found.tag)
                raise self._wait(hop, found.give_up_at)
            line = self._ended(call, hop, found, fixes)
            asked = line.result.fixes if isinstance(line.result, Failure) else ()
            if not (new := tuple(fix for fix in asked if fix not in fixes)):
                if not isinstance(line.result, Reply):
                    self._unanswered[call.step] = found
                break
            # The provider has said how to change the request, so it may still go in a batch.
            fixes += new
            if len(fixes) <= _MOST_FIXES:
                self._next_fixes[call.step], line = fixes, line._replace(was_sent=False)
        return line

    def _ended(
        self, call: Call, hop: Hop, found: FoundLine, fixes: tuple[ParameterFix, ...]
    ) -> EndedLine:
        settings, request = self._runtime.home.settings, call.request
        result, cap = forms.unpack_result(found.result) if found.result else (None, None)
        if self._row.manual and isinstance(result, Failure):
            result = None  # A person has asked for another try.
        if cap:
            request = request.with_max_tokens(cap)
        paid = NewReservation("", "", "", "", found.usd, ()) if found.usd else None
        out = Outgoing(settings, settings.provider(hop.provider), hop, request, fixes, paid)
        key = Key(hop.provider, found.fingerprint or "", found.key or "", None)
        return EndedLine(out, key, result, found.provider_id is not None, found.at)

    def mark_unfit(self, call: Call, line: EndedLine, failure: Failure) -> None:
        about = self._row.id, call.step, line.at, failure.detail
        self._runtime.store.batch(batches.mark_unfit, about)
        self._full_price["an answer from the batch had to be repaired"] = None

    async def offer(self, sender: Sender, out: Outgoing, key: Key) -> None:
        """Make the request a line of a batch and raise NotNow, unless it is not to be one."""
        call, hop = sender.call, out.hop
        await pricing.warm(out.settings, hop, discounts=True)
        fixes = self._next_fixes.get(call.step, ())
        caller = sender.caller
        if caller.sensitive_reason or caller.sample or fixes is None or not self._may_batch:
            return
        if pricing.discount(out.settings, hop, Mode.BATCH):
            if await self._cache_is_cheaper(out):
                why = caching.CACHE_IS_CHEAPER
            elif not (why := await self._no_batch_at(hop) or ""):
                why = await self._enrol(sender, out._replace(fixes=fixes, mode=Mode.BATCH), key)
            self._no_batch[why] = self._next_fixes[call.step] = None

    async def _cache_is_cheaper(self, out: Outgoing) -> bool:
        hop, request = out.hop, out.request
        if self._calls < 2 or not (shared := shared_text.long_tokens(request)):
            return False
        if hop not in self._past:
            asking = self._runtime.store.read(reports.past_answers, self._row.job, hop, shared)
            self._past[hop] = asyncio.ensure_future(asking)
        past = await asyncio.shield(self._past[hop])
        if past.read_cache is False:  # The text may be shorter than this model caches.
            return False
        # Before the first run, answers count as empty: a guess that is too long favours a batch.
        usage = Usage(sum(map(likely_tokens, request.texts())), past.output_tokens)
        live = caching.with_cache(usage, request, self._calls)
        return caching.beats_a_batch(out.settings, hop, live, request.params)

    async def _no_batch_at(self, hop: Hop) -> str | None:
        runtime = self._runtime
        if hop not in self._paused:
            asking = runtime.store.write(batches.failing_since, self._row.job, hop, _FAILURES)
            self._paused[hop] = asking
        since, now = await asyncio.shield(self._paused[hop]), runtime.clock()
        if since and since <= now < since + _PAUSE:
            until = wall(since + _PAUSE, runtime.home.settings.timezone)
            return (
                f"batches at {hop} answered nothing in {_FAILURES} runs, and are left until {until}"
            )
        return "too little time was left for a batch" if now > self.times.last_batch_at else None

    async def _enrol(self, sender: Sender, out: Outgoing, key: Key) -> str:
        """Returns only if the request cannot be a line, and then says why."""
        if self._out_of_money:
            raise self._wait(out.hop, self.times.give_up_at)
        budgeted = out.settings.budget or sender.caller.budget
        if budgeted and self._lowered_cap and "max_tokens" not in out.request.params:
            out = out._replace(request=out.request.with_max_tokens(self._lowered_cap))
        try:
            admitted = await sender.admit(out, key)
        except HeldByBatches:
            if not (self.awaited or self._drafts):
                return "the budget had no room for a batch"
            self._out_of_money = True  # The rest go in the next batch, once this one is settled.
            raise self._wait(out.hop, self.times.give_up_at) from None
        except Blocked as error:
            return str(error)
        assert isinstance(admitted, Outgoing)
        try:
            return await self._add_line(sender, admitted, key)
        finally:
            sender.release(admitted)

    async def _add_line(self, sender: Sender, out: Outgoing, key: Key) -> str:
        runtime, call, line_id = self._runtime, sender.call, _id(sender.call, out.fixes)
        custom_id = f"{uuid4().hex[:16]}-{line_id}"
        line = api.line(out.provider, out.hop.model, custom_id, out.request, out.fixes)
        if isinstance(line, Failure):
            return f"a request cannot go in a batch ({line.detail})"
        parts, batch = (line, out.request, out.fixes), self._draft_for(out, key, line.size)
        large = line.size >= LARGE
        packed = (
            await asyncio.to_thread(forms.pack_request, *parts)
            if large
            else forms.pack_request(*parts)
        )
        about = line_id, call.step, runtime.clock(), packed, line.size, out.reservation
        adding = runtime.store.batch(batches.add_lines, NewLine(batch, self._row.claim, *about))
        sender.hand_over(out)
        if not await asyncio.shield(adding):
            raise NotNow("its batch was closed meanwhile", runtime.clock() + 1)
        self.awaited.add(batch.tag)
        raise self._wait(out.hop, batch.give_up_at)

    def _draft_for(self, out: Outgoing, key: Key, size: int) -> NewBatch:
        now, row, most = self._runtime.clock(), self._row, api.limits(out.provider)
        day = out.reservation.day if out.reservation else ""
        draft = self._drafts.get((out.hop, day))
        if not draft or draft.lines == most.lines or draft.size + size > min(most.size, MOST_BYTES):
            times = now, self.times.cancel_at, self.times.give_up_at
            batch = NewBatch(uuid4().hex, row.id, row.job, out.hop, day, *times, key.fingerprint)
            draft = self._drafts[out.hop, day] = _Draft(batch)
        draft.lines, draft.size = draft.lines + 1, draft.size + size
        return draft.batch

    def _wait(self, hop: Hop, give_up_at: float) -> NotNow:
        """The batch worker wakes the run, also when time is up, so this is only a backstop."""
        now = self._runtime.clock()
        later = max(give_up_at, now) + max(5, 2 * poll_interval(self._row.slot, give_up_at))
        return NotNow(f"it waits for its batch at {hop}", later, waits_for="batch")

    def takes_flex(self, caller: Caller, out: Outgoing) -> bool:
        settings, hop = out.settings, out.hop
        if not self.times.cancel_at or caller.sensitive_reason or hop in self._no_flex:
            return False
        if caller.sample and pricing.discount(settings, hop, Mode.BATCH):
            return False  # A slow flex call would use up the batch's time.
        # An agent's hook or plugin tool has a deadline of its own, which flex would pass.
        of_a_plugin = not (self._may_batch or out.request.conversation)
        if of_a_plugin or "service_tier" in out.request.params:
            return False
        if pricing.discount(settings, hop, Mode.FLEX):
            if self._runtime.clock() <= self.times.last_flex_at:
                return True
            self._why_live["too little time was left for flex"] = None
        elif not (
            (self._may_batch and pricing.discount(settings, hop, Mode.BATCH))
            or settings.is_local(hop)
            or pricing.is_free(settings, hop)
        ):
            self._why_live[f"{hop} has no discount for these calls"] = None
        self._why_live |= self._no_batch
        return False

    def goes_live(self) -> None:
        self._full_price |= self._why_live

    def flex_answered(self, hop: Hop, reply: Reply) -> None:
        if (reply.service_tier or "").lower() != Mode.FLEX:
            self._full_price[f"{hop} did not answer by the flex tier"] = None

    def flex_failed(self, hop: Hop, failure: Failure) -> None:
        # A lack of capacity passes, and costs nothing. Anything else would only happen again.
        if failure.billed or failure.outcome is not Outcome.NO_FLEX or failure.status == 400:
            self._no_flex.add(hop)
        why = describe(replace(failure, detail=""))
        self._full_price[f"a flex call to {hop} failed with {why}"] = None

    def notes(self) -> list[str]:
        """For the run's reason: whether it was late, and why it paid the full price."""
        which = "a" if len(self._earlier) > 1 else "the"
        counts = Counter(
            (f"{which} batch at {line.provider}/{line.model} {line.fault}", bool(line.provider_id))
            for line in self._unanswered.values()
            if line.fault
        )
        total = max(self._calls, len(self._unanswered))
        faults = [
            fault + (_WENT_LIVE.format(count, total) if was_sent else "")
            for (fault, was_sent), count in counts.most_common(3)
        ]
        full_price = (f"full price was paid: {why}" for why in self._full_price)
        over = self._runtime.clock() - self.times.promised_at
        late = [f"it was ready {span(over)} after `ready_by`"] if over >= 1 else []
        return [*late, *faults, *list(full_price)[:3]]


def _id(call: Call, fixes: tuple[ParameterFix, ...]) -> str:
    """A request's line is found again by this, unless the job has been edited.

    Its first half is the same for that request in any step, and so in any run.
    """
    asked = call.chain[:1], request_digest(call.request)
    parts = (sha256(repr(each).encode(errors="replace")) for each in (asked, (call.step, fixes)))
    return "".join(part.hexdigest()[:_HALF] for part in parts)
