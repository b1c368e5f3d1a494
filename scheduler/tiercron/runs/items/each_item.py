"""A job with `for_each`: one call for each item, and one output and delivery for them all."""

import asyncio
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from heapq import nsmallest
from itertools import chain
from typing import Any

from tiercron.alerts.subjects import Kind
from tiercron.core.errors import Blocked, Failed, NotNow
from tiercron.core.items import Item, ItemResult
from tiercron.core.messages import Image
from tiercron.core.outcomes import DELIVERED, NOT_DONE, OUTPUT, ItemStatus, StepKind, StepStatus
from tiercron.core.workers import run_workers
from tiercron.failover.call import NoLocalModel
from tiercron.llm.structured import parse, strip_fences
from tiercron.routing.classifier import without_tags
from tiercron.runs import templates
from tiercron.runs.delivery.item_delivery import ItemDeliveries
from tiercron.runs.delivery.run_delivery import Delivery
from tiercron.runs.inputs import redacting
from tiercron.runs.inputs.sources import read_image
from tiercron.runs.items.item_lists import ItemList, flatten
from tiercron.runs.items.item_reuse import Answers, item_hash, unused_answers
from tiercron.runs.items.item_tally import Fault, Tally, fault_of
from tiercron.runs.job_run import JobRun, MakeOutput, time_to_deliver
from tiercron.runs.steps import ClaimLost, StepNotes, digest_of
from tiercron.store import items
from tiercron.store.blobs import Document
from tiercron.store.items import ItemFailure, ItemOutcomes
from tiercron.store.steps import NewStep
from tiercron.store.tables import Step

_AT_ONCE = 64
_FIRST = 20
"""If so many fail alike before any works, the fault is the job's. So many waits are an outage."""
_MOST_LISTED = 100
_encode = json.JSONEncoder(ensure_ascii=False).encode


async def item_part(
    run: JobRun, listed: ItemList, number: int, stored: dict[str, Step | NewStep]
) -> JobRun:
    """The item's part of the run, scanned and ready for its call. Raises Failed if unreadable."""
    (item, _), job = await redacting.masked_item(run, listed, number), run.job
    if item.fault:
        raise Failed(item.fault, quotes=_names(item))
    part = run.for_item(number, item.key, item.value, stored)
    caller = part.caller
    caller.sensitive_reason = caller.sensitive_reason or listed.inherited.get(number)
    if caller.scan and not (caller.sensitive_reason or job.redacts) and number in listed.redacted:
        caller.sensitive_reason = f"{listed.redacted[number]} was in the item"
    await run.gateway.inspect(caller, flatten(item.value), job.agent, "the item")
    if item.image_hash:
        part.inputs[job.for_each or ""] = await asyncio.to_thread(_picture, item)
    return part


def question_digest(run: JobRun) -> str:
    """Of all that an item's request depends on, besides the item."""
    sources = run.job.prompt or "", run.job.system or ""
    times = [run.slot] if any(templates.mentions(text, "slot") for text in sources) else []
    asked = run.items.shared_digest, run.prepared.recipe, run.previous, run.last_ok, *times
    return digest_of(*asked)[:16]


def _names(item: Item) -> tuple[str, ...]:
    return (str(item.value.get("path", "")),) if isinstance(item.value, dict) else ()


def _picture(item: Item) -> Image:
    assert item.file
    image = read_image(item.file)
    if sha256(image.data).hexdigest() != item.image_hash:
        raise Failed("the picture has changed since it was listed")
    return image


class EachItem:
    def __init__(self, run: JobRun, output: MakeOutput) -> None:
        assert run.row and run.job.for_each
        self._output = output
        self._run, self._row, self._name = run, run.row, run.job.for_each
        self._listed = run.items.lists[self._name]
        self._remembers = run.job.inputs[self._name].only_new
        self._list_digest = self._listed.digest()
        self._question = question_digest(run)
        self._digest = f"{self._question}:{self._list_digest}"
        self._unused: Answers = {}
        self._tally = Tally(self._listed.size)
        self._delivered: set[int] = set()
        self._known_bad: set[int] = set()
        """Those that failed in an earlier run."""
        self._first_faults: list[Fault] = []
        self._failures = 0
        self._job_at_fault = False
        self._under_way = 0
        self._moved = asyncio.Event()
        self._waits = Counter[bool]()
        """How many items in a row found no route, for ordinary and for sensitive ones."""
        self._wait: NotNow | None = run.items.given_up
        self._stop: Failed | None = None
        """Why no more items are begun."""

    async def deliver(self) -> Delivery:
        """Raises NotNow while there is time to wait, and Failed if no item is done."""
        run, clock = self._run, self._run.runtime.clock
        await self._restore()
        last_moment = self._row.deadline - time_to_deliver(run.job.deadline)
        if not run.items.given_up and clock() < last_moment:
            with suppress(TimeoutError), run.runtime.store.bulk():
                async with asyncio.timeout(last_moment - clock()):
                    await self._ask_all()
                if self._wait and not self._stop:
                    raise self._waiting(self._wait, last_moment)
        late = f"the deadline came: {self._wait}" if self._wait else "the deadline came"
        stop = self._stop or run.items.given_up or Failed(late)
        rest = fault_of(stop, own=False)
        for number in self._listed.numbers():
            if not self._tally.is_finished(number):
                self._tally.add_fault(number, rest)
        return await self._conclude()

    def _waiting(self, wait: NotNow, last_moment: float) -> NotNow:
        tally = self._tally
        reason = f"{wait} ({tally.ok:,} of {len(self._listed):,} items are answered)"
        retry_at = min(wait.retry_at, last_moment) if tally.ok else wait.retry_at
        return NotNow(reason, retry_at, causes=wait.causes, waits_for=wait.waits_for)

    async def _restore(self) -> None:
        run, store, listed = self._run, self._run.runtime.store, self._listed
        if (step := run.stored.get(DELIVERED)) and step.digest == self._list_digest:
            flags = zlib.decompress((await run.result(DELIVERED))["flags"])
            self._delivered = {number for number, flag in enumerate(flags) if flag}
        await run.saved()
        about = self._row.id, self._digest, self._delivered, listed.dropped
        await store.read(self._tally.restore, *about)
        # What an agent found or did about an item in an earlier run is no answer for this one,
        # unless the item is to be done only once.
        reuses = self._remembers or not run.job.tools
        if reuses and not run.caller.trial and not self._delivered:
            asked = self._row, self._name, self._question, self._remembers
            self._unused = await store.read(unused_answers, *asked)
        if self._remembers and (
            bad := await store.read(items.failed_before, run.job.name, self._name)
        ):
            self._known_bad = {n for n in listed.numbers() if listed[n].key in bad}

    async def _ask_all(self) -> None:
        # An item that may have caused an outage or a failure goes last, so that it holds up none.
        waited = {
            number
            for number, steps in self._tally.earlier.items()
            if any(step.status == StepStatus.WAITING for step in steps.values())
        }
        last = waited | self._known_bad
        # Their order changes with each start, for the same reason.
        turn = int(self._run.runtime.clock())
        doubtful = sorted(last, key=lambda number: hash((number, turn)))
        order = chain((n for n in self._listed.numbers() if n not in last), doubtful)
        todo = (number for number in order if not self._tally.is_finished(number))
        await run_workers(min(_AT_ONCE, len(self._listed)), lambda: self._work(todo))

    async def _work(self, todo: Iterator[int]) -> None:
        tally, progress = self._tally, self._run.items.progress
        discounts = self._run.caller.discounts
        while not self._stop and self._waits[False] < _FIRST:
            trying = self._under_way + len(self._first_faults)
            batching = self._wait and self._wait.waits_for == "batch"  # No answer will come now.
            unproven = not (tally.ok or batching)
            sample = bool(unproven and discounts and discounts.needs_sample)
            sample &= self._failures < _FIRST
            # Samples pay the full price, so there is only one until one has failed.
            enough = sample and self._under_way >= max(1, self._failures)
            if enough or (unproven and len(self._first_faults) < _FIRST <= trying):
                await self._moved.wait()
                continue
            if (number := next(todo, None)) is None:
                return
            self._under_way += 1
            await self._ask(number, sample)
            self._under_way -= 1
            self._moved.set()
            self._moved.clear()
            if progress:
                progress(tally.ok + len(tally.faults), len(self._listed))

    async def _ask(self, number: int, sample: bool) -> None:
        run, tally = self._run, self._tally
        try:
            part = await item_part(run, self._listed, number, tally.earlier.pop(number, {}))
        except Failed as error:
            private = number in self._listed.inherited or await self._is_sensitive(str(error))
            fault = fault_of(error, sensitive=private)
            tally.add_fault(number, replace(fault, example=fault.detail))
            await asyncio.sleep(0)
            return
        # While the local model is away, the ordinary items go on.
        apart = bool(part.caller.sensitive_reason) and not run.caller.sensitive_reason
        if self._waits[apart] >= _FIRST:
            await asyncio.sleep(0)
            return
        part.caller.sample = sample
        try:
            if self._unused:
                await self._reuse(part, number)
            result = await self._output(part, self._digest)
            sensitive = bool(part.caller.sensitive_reason)
            if not tally.ok:  # A wrong template is found before more is paid for.
                about = part.item["key"], part.item["item"], result["text"]
                first = ItemResult(*about, self._value_of(result["text"]), sensitive)
                await ItemDeliveries(run).add(first)
            tally.add_answer(number, result, sensitive)
            self._waits[apart] = 0
        except ClaimLost:
            raise
        except asyncio.CancelledError:
            if acting := part.unfinished_action:
                late = Failed(f"the deadline came during its step `{acting}`")
                tally.add_fault(number, fault_of(late))
            raise
        except NotNow as error:
            self._waits[apart] += not error.waits_for
            if not self._wait or error.retry_at < self._wait.retry_at:
                self._wait = error
        except Failed as error:
            sensitive = bool(part.caller.sensitive_reason) or await self._made_prompt_sensitive(
                error
            )
            self._failed(number, error, sensitive)
        await part.saved()
        run.bytes_stored += part.bytes_stored

    async def _made_prompt_sensitive(self, error: Failed) -> bool:
        """An item that is harmless alone may do so, as in `password: {{ item.p }}`."""
        job = self._run.job
        shared = without_tags(f"{job.system or ''}\n{job.prompt}")
        return isinstance(error, NoLocalModel) and not await self._is_sensitive(shared)

    async def _reuse(self, part: JobRun, number: int) -> None:
        if found := self._unused.pop(item_hash(self._listed, number), None):
            result, mark = found
            part.caller.sensitive_reason = part.caller.sensitive_reason or mark

            async def copy(_: StepNotes) -> Document:
                return result

            await part.ensure(OUTPUT, StepKind.MODEL, copy, digest=self._digest)

    def _failed(self, number: int, error: Failed, sensitive: bool) -> None:
        # A block is the item's own only if it alone is sensitive.
        own = not isinstance(error, Blocked) or (
            sensitive and not self._run.caller.sensitive_reason
        )
        tally, fault = self._tally, fault_of(error, own=own, sensitive=sensitive)
        tally.add_fault(number, fault)
        self._failures += not isinstance(error, Blocked)
        if sensitive:
            tally.sensitive.add(number)
        if any(cause.startswith(Kind.BUDGET.of()) for cause in error.causes) and not sensitive:
            self._stop = self._stop or error
        elif not (tally.ok or isinstance(error, Blocked) or number in self._known_bad):
            first = self._first_faults
            first.append(fault)
            if len(first) == _FIRST and len({fault.kind for fault in first}) == 1:
                why = f"not tried, since the first {_FIRST} all failed alike"
                self._stop = self._stop or Failed(why, causes=error.causes)
                self._job_at_fault = True

    async def _conclude(self) -> Delivery:
        run, tally, listed = self._run, self._tally, self._listed
        deliveries, new, output = ItemDeliveries(run), list[str](), bytearray()
        done, masked, run.items.recovered = 0, 0, []
        for count, number in enumerate(listed.numbers(), 1):
            if count % 200 == 0:
                await asyncio.sleep(0)
            if (text := tally.texts[number]) is None:
                continue
            item, replaced = await redacting.masked_item(run, listed, number)
            text = strip_fences(text) if run.job.json_schema is not None else text
            sensitive = number in tally.sensitive or await self._is_sensitive(text)
            try:
                value = self._value_of(text)
                again = number in self._delivered
                await deliveries.add(
                    ItemResult(item.key, item.value, text, value, sensitive, again)
                )
            except Failed as error:
                tally.add_fault(number, fault_of(error, sensitive=sensitive))
                continue
            run.items.any_sensitive |= sensitive
            tally.texts[number] = ""
            done += 1
            if not again:  # A person may have had it forgotten since.
                new.append(listed[number].key if run.job.redacts else item.key)
            if self._row.items_ok and not again:
                run.items.recovered.append(item.key)
            masked += replaced
            line = _encode({"key": item.key, "output": value})
            output += f"{',' if output else '['}\n{line}".encode(errors="replace")
        self._record(done, new)
        redacting.note(run, masked, "the items")
        await self._list_faults()
        if not done:
            raise self._shortfall()
        run.tool_calls = tally.tool_calls
        run.notes += sorted(tally.notes)
        run.notices += sorted(tally.notices.difference(run.notices))
        if tally.first_trouble:
            number, trouble = tally.first_trouble
            marked = run.caller.sensitive_reason or run.job.redacts
            hidden = marked or await self._is_private(number)
            name = f"number {number}" if hidden else listed[number].key
            some = f"{tally.troubled:,} of {len(listed):,} items"
            run.notices.append(f"a tool call did not work for {some} (item {name}: {trouble})")
        listed.lines = b""  # Its memory is better spent on the output.
        output += b"\n]"
        run.output = tally.models() | {"text": output.decode()}
        del output
        if tally.faults:
            run.items.shortfall = self._shortfall()
            run.notices.append(f"{len(tally.faults):,} of {len(listed):,} items are not done")
            flags = zlib.compress(bytes(text is not None for text in tally.texts))
            run.items.delivered = run.final_step(DELIVERED, {"flags": flags}, self._list_digest)
        if self._delivered and not run.items.recovered:  # Everyone has these results already.
            return Delivery(self._row.title)
        return await deliveries.finish()

    def _value_of(self, text: str) -> Any:
        try:
            return text if self._run.job.json_schema is None else parse(text)
        except ValueError:
            raise Failed("the answer is not JSON") from None

    async def _is_sensitive(self, text: str) -> bool:
        run = self._run
        return bool(await run.gateway.why_sensitive(run.caller, text, run.job.agent, "the output"))

    async def _is_private(self, number: int) -> bool:
        listed, item = self._listed, self._listed[number]
        marked = any(
            number in each for each in (listed.inherited, listed.redacted, self._tally.sensitive)
        )
        return marked or await self._is_sensitive(f"{flatten(item.value)}\n{item.key}")

    def _record(self, done: int, new: list[str]) -> None:
        faults, state = self._tally.faults, self._run.items
        blocked = sum(fault.status == ItemStatus.BLOCKED for fault in faults.values())
        state.counts = done, len(faults) - blocked, blocked
        if self._remembers:
            counts = not self._job_at_fault
            failed = [
                ItemFailure(self._listed[number].key, fault.status, fault.detail, counts)
                for number, fault in faults.items()
                if fault.own
            ]
            broken = {self._listed[n].key: why for n, why in self._tally.tools_failed.items()}
            state.outcomes.append(ItemOutcomes(self._name, new, failed, broken))

    async def _list_faults(self) -> None:
        """Store the first items that are not done, for `show` and the dashboard."""
        run, faults, entries = self._run, self._tally.faults, []
        for number in nsmallest(_MOST_LISTED, faults, key=lambda n: (not faults[n].own, n)):
            item, fault = self._listed[number], faults[number]
            private = await self._is_private(number)
            about = number, item.key[:200], fault.status, fault.cause, fault.detail, private
            entries.append(list(about))
        if entries:
            run.items.not_done = run.final_step(NOT_DONE, {"not_done": entries}, "")

    def _shortfall(self) -> Failed:
        tally, total = self._tally, len(self._listed)
        faults = set(tally.faults.values())
        reason = f"{len(tally.faults):,} of {total:,} items are not done. {tally.by_cause()}"
        if self._remembers and not self._job_at_fault and any(fault.own for fault in faults):
            acted = " (at once, if it was acted on)" if self._run.job.tools else ""
            reason += f". An item is tried in three runs, and then set aside{acted}"
        # Only if incidents explain every fault does the run need no alert of its own.
        explained = all(fault.incidents for fault in faults)
        causes = tuple({cause for fault in faults for cause in fault.incidents if explained})
        kind = Blocked if all(fault.status == ItemStatus.BLOCKED for fault in faults) else Failed
        return kind(reason, causes=causes)
