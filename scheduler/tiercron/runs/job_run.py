"""One start of one run: its job, its steps, and what they have given so far."""

import asyncio
from collections.abc import Awaitable, Callable, Container
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from tiercron.config.job import Job
from tiercron.core.messages import Hop, Image, Usage
from tiercron.core.outcomes import ITEM_STEPS, StepKind
from tiercron.core.redaction import redact
from tiercron.core.spool import LARGE
from tiercron.failover.call import Answer, Call, Caller, CallHistory, request_digest
from tiercron.failover.gateway import Gateway
from tiercron.llm.auxiliary import SideTasks
from tiercron.routing.masking import mask
from tiercron.runs.items.item_lists import RunItems
from tiercron.runs.memory import Memory, RunMemory
from tiercron.runs.prepared import PreparedJob
from tiercron.runs.steps import StepNotes, Steps, digest_of
from tiercron.store import confirmations, marks, steps
from tiercron.store.blobs import Document
from tiercron.store.runtime import Runtime
from tiercron.store.steps import NewStep
from tiercron.store.tables import Run, Step

if TYPE_CHECKING:
    from tiercron.runs.agent.call_tally import CallTally

_LONGEST_DELIVERY = 300

Send = Callable[[Call], Awaitable[Answer]]
MakeOutput = Callable[["JobRun", str], Awaitable[Document]]
"""The `output` step of a run or of one item, given a digest of all that it depends on."""


class JobName(str):
    """In a template, `job` and `job.name` are both the name."""

    @property
    def name(self) -> str:
        return str(self)


class JobRun(Steps):
    # With over thirty attributes, Python would give each run a dict of its own, of 1.6 kB.
    __slots__ = (
        *("gateway", "job", "slot", "prepared", "plan", "memory", "inputs", "extracted", "digest"),
        *("previous", "last_ok", "output", "notes", "notices", "items", "item", "item_number"),
        *("closing", "unconfirmed", "denied", "tool_calls"),
    )

    def __init__(
        self,
        runtime: Runtime,
        gateway: Gateway,
        job: Job,
        slot: float,
        row: Run | None = None,
        prepared: PreparedJob | None = None,
        memory: RunMemory | None = None,
    ) -> None:
        """Raises UsageError if the job names an agent that is gone."""
        settings = runtime.home.settings
        caller = Caller(
            job.name,
            row.id if row else None,
            job.budget,
            scan=job.sensitive is not False,
            sensitive_reason=marks.SAYS_SO if job.sensitive else None,
            patterns=settings.profile(job.agent).sensitivity.patterns,
            trial=row.trial if row else True,
        )
        super().__init__(runtime, row, caller)
        self.gateway, self.job, self.slot = gateway, job, slot
        self.prepared = prepared or PreparedJob.of(settings, job)
        self.plan = self.prepared.plan
        self.memory = memory or RunMemory(Memory(), runtime.parked)
        self.inputs: dict[str, str | Image] = {}
        self.extracted: list[str] = []
        """The inputs that format 0001 stored as the `web_extract` task had left them."""
        self.digest: str | None = None
        """For `when: changed`, of the inputs as they were read."""
        self.previous = ""
        self.last_ok: float | None = None
        self.output: Document = {}
        """The result of the step that made the output: its `text`, and which model gave it."""
        self.notes: list[str] = []
        """For the run's `reason`."""
        self.notices: list[str] = []
        """For its `reason`, and for the end of each message to a person."""
        self.items = RunItems()
        self.item: dict[str, Any] = {}
        """For one item's part of the run, its `item` and `key`."""
        self.item_number = 0
        self.closing = AsyncExitStack()
        """Closed when this start of the run ends."""
        self.unconfirmed: list[str] = []
        """The tool calls that it waits for a person to decide on, by their steps' whole keys."""
        self.denied: Container[str] = ()
        """Likewise, those that a person has refused."""
        self.tool_calls: CallTally | None = None
        """Once an agent has answered."""

    async def recall_actions(self) -> None:
        """Find out what an agent has done in this run so far, and what it must not do."""
        if self.row and self.stored and self.job.prompt is not None:
            await self.saved()
            run_id = self.row.id
            self.acted_on, self.denied = await self.runtime.store.read(
                lambda conn: (steps.acted_on(conn, run_id), confirmations.denied(conn, run_id))
            )

    def for_item(
        self, number: int, key: str, value: Any, stored: dict[str, Step | NewStep]
    ) -> Self:
        """One item's part of the run. It has its own steps and its own privacy mark."""
        part, caller = self._branch(f"{ITEM_STEPS}{number}/", stored, number), self.caller
        part.caller = Caller(
            caller.job,
            caller.run_id,
            caller.budget,
            caller.scan,
            caller.sensitive_reason,
            patterns=caller.patterns,
            trial=caller.trial,
            only_model=caller.only_model,
            bulk=True,
            discounts=caller.discounts,
        )
        part.inputs, part.notes, part.item = self.inputs.copy(), [], {"item": value, "key": key}
        part.item_number = number
        return part

    @property
    def side_tasks(self) -> SideTasks:
        return SideTasks(self.gateway, self.caller, self.plan.bounds, self.ask)

    async def ask(self, key: str, call: Call) -> Answer:
        """One call as a step of its own."""

        async def ask(send: Send) -> Document:
            return answer_document(await send(call))

        result = await self.model_step(key, request_digest(call.request), ask, call.history)
        hop, passed, usage = (
            Hop.of(result["model"]),
            tuple(result["passed"]),
            Usage(*result["usage"]),
        )
        return Answer(result["text"], hop, usage, passed, result["unknown_ending"])

    async def model_step(
        self,
        key: str,
        digest: str,
        ask: Callable[[Send], Awaitable[Document]],
        history: CallHistory | None = None,
    ) -> Document:
        """A step that ends in one answer. Its record has the last request that it sent."""

        async def work(notes: StepNotes) -> Document:
            # Stored by their items: the keys hold names from outside.
            stored = {name: dict(items) for name, items in notes.state.items() if name in _HISTORY}
            known = history or CallHistory(**stored)

            async def send(call: Call) -> Answer:
                if not call.request.conversation:  # Its earlier steps hold that already.
                    notes.request = call.request
                try:
                    return await self.gateway.call(
                        self.caller, replace(call, step=self.prefix + key, history=known)
                    )
                finally:
                    notes.state = {name: list(getattr(known, name).items()) for name in _HISTORY}

            return await ask(send)

        return await self.step(key, StepKind.MODEL, work, digest=digest)

    async def masked(self, text: str) -> tuple[str, int]:
        """The text as this job may use it, and how many findings were replaced."""
        if not self.job.redacts:
            return text, 0
        await self.gateway.pools.keyring.learn_secrets()
        return await asyncio.to_thread(mask, text, self.caller.patterns)

    async def vetted(self, text: str, where: str) -> str:
        """Scan a text that enters the run, and take out what may not be stored or sent."""
        text, count = await self.masked(text)
        if count and (note := f"sensitive values were replaced in {where}") not in self.notes:
            self.notes.append(note)
        return await self.scanned(text, where)

    async def scanned(self, text: str, where: str) -> str:
        """Like `vetted`, for a text that is masked already, if its job says `redact`."""
        await self.gateway.inspect(self.caller, text, self.job.agent, where)
        return await asyncio.to_thread(redact, text) if len(text) > LARGE else redact(text)

    def output_digest(self) -> str:
        """Of all that the output of a job without `for_each` depends on."""
        return digest_of(self.digest or self.prepared.recipe, self.previous)

    def time(self, instant: float) -> datetime:
        zone = self.job.timezone or self.runtime.home.settings.timezone
        return datetime.fromtimestamp(int(instant), zone)

    def variables(self, **more: Any) -> dict[str, Any]:
        """What templates may use."""
        job = self.job
        texts = {
            name: f"the attached image {name}" if isinstance(value, Image) else value
            for name in job.input_names
            if not isinstance(value := self.inputs.get(name, ""), Image)
            or name in (job.prompt or "")
            if name != job.for_each or name in self.inputs  # A picture, or the words for it.
        }
        return {
            "inputs": texts,
            "slot": self.time(self.slot),
            "last_ok": None if self.last_ok is None else self.time(self.last_ok),
            "job": JobName(job.name),
            "previous": self.previous,
            **self.item,
        } | more


_HISTORY = CallHistory.__slots__


def time_to_deliver(allowed: float) -> float:
    """How long before its deadline a run with so many seconds stops asking, and delivers."""
    return min(_LONGEST_DELIVERY, allowed / 10)


def answer_document(answer: Answer) -> Document:
    return {
        "text": redact(answer.text),
        "model": str(answer.hop),
        "passed": list(answer.passed),
        "unknown_ending": answer.unknown_ending,
        "usage": [getattr(answer.usage, name) for name in Usage.__slots__],
    }
