"""A job's stored cases, in a fixed random order, each made ready as a real run would make it."""

import json
from collections import Counter
from collections.abc import AsyncGenerator
from dataclasses import field
from hashlib import sha256

from tiercron.config.job import PAYLOAD, Job
from tiercron.core.errors import Failed
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop, Request, Usage
from tiercron.core.outcomes import OUTPUT, StepKind, StepStatus
from tiercron.engine.assembly import Engine
from tiercron.failover.allowance import Allowance
from tiercron.failover.call import request_digest
from tiercron.runs import prompt
from tiercron.runs.inputs import input_steps
from tiercron.runs.items.each_item import item_part, question_digest
from tiercron.runs.job_run import JobRun
from tiercron.runs.prepared import PreparedJob
from tiercron.runs.steps import digest_of
from tiercron.store import blobs, evidence, steps
from tiercron.store.runs import SOME_ITEMS
from tiercron.store.steps import NewStep
from tiercron.store.tables import Run, Step

UNUSABLE = "unusable"
"""Today's job cannot be built from what is stored, as when it has gained an input."""


@frozen
class Case:
    run_id: int
    item: int | None
    """Its number in the run's list."""
    part: JobRun = field(repr=False)
    request: Request = field(repr=False)
    stored: str = field(repr=False)
    """The answer that it got then."""
    usage: Usage
    current: bool
    """That answer is from the job's own model, to today's prompt."""
    sensitive: bool


@frozen
class _Stored:
    row: Run
    item: int | None
    step: Step
    current: bool


def place_of(job: str, content: str) -> bytes:
    """Sorted by this, cases are in a random order that no rerun and no new case can reshuffle."""
    return sha256(f"{job}\0{content}".encode()).digest()


class StoredCases:
    """It reads only the store, and writes nothing."""

    def __init__(self, engine: Engine, job: Job, own: Hop) -> None:
        self._engine, self._store, self._job, self._own = engine, engine.runtime.store, job, own
        self._prepared = PreparedJob.of(engine.runtime.home.settings, job)
        self._found: dict[bytes, _Stored] = {}
        """By `place_of`."""
        self._lists: dict[int, JobRun] = {}
        self.left_out = Counter[str]()

    @property
    def digest(self) -> str:
        return sha256(b"".join(sorted(self._found))).hexdigest()[:32]

    async def find(self) -> None:
        for row in await self._store.read(evidence.runs_with_cases, self._job.name):
            try:
                run = await self._load(row)
            except Failed:
                self.left_out[UNUSABLE] += row.items_ok or 1
                continue
            if not self._job.for_each:
                # What a case is leaves out the slot and `previous`, which differ every night.
                step = await self._store.read(evidence.output_step, row.id)
                if step:
                    content = (run.digest or "").partition(":")[0]
                    self._add(content, row, None, step, run.output_digest())
                continue
            listed = run.items.lists[self._job.for_each]
            digest = f"{question_digest(run)}:{listed.digest()}"
            for number, step in await self._store.read(evidence.item_outputs, row.id):
                item = listed[number]
                self._add(digest_of(item.value, item.image_hash), row, number, step, digest)

    def _add(self, content: str, row: Run, item: int | None, step: Step, digest: str) -> None:
        """Runs come newest first, so of equal cases the newest with a current answer is kept."""
        current = step.digest == digest and json.loads(step.result)["model"] == str(self._own)
        name = place_of(self._job.name, content)
        if name not in self._found or current > self._found[name].current:
            self._found[name] = _Stored(row, item, step, current)

    async def in_order(self) -> AsyncGenerator[Case, None]:
        """Cases that differ only in what the prompt does not use count once."""
        seen = set[str]()
        try:
            for name in sorted(self._found):
                try:
                    case = await self._ready(self._found[name])
                except (Failed, ValueError):  # ValueError: the daemon has just let its steps go.
                    self.left_out[UNUSABLE] += 1
                    continue
                if (asked := request_digest(case.request)) not in seen:
                    seen.add(asked)
                    yield case
        finally:
            self._lists.clear()

    async def _ready(self, stored: _Stored) -> Case:
        row, job, gateway = stored.row, self._job, self._engine.gateway
        part = self._lists.get(row.id) or await self._load(row)
        if stored.item:
            self._lists[row.id] = part
            part = await item_part(part, part.items.lists[job.for_each or ""], stored.item, {})
        result = await self._store.read(blobs.unpack, json.loads(stored.step.result))
        request, caller = prompt.build_call(part).request, part.caller
        whole_run = row.sensitive_reason if row.sensitive_reason != SOME_ITEMS else None
        caller.sensitive_reason = (
            caller.sensitive_reason or stored.step.sensitive_reason or whole_run
        )
        for text in (*request.texts(), result["text"]):
            await gateway.inspect(caller, text, job.agent)
        usage = Usage(*result.get("usage", ())[:2])
        about = result["text"], usage, stored.current, bool(caller.sensitive_reason)
        return Case(row.id, stored.item, part, request, *about)

    async def _load(self, row: Run) -> JobRun:
        """The run as it was before its call. Raises Failed if anything would have to be read."""
        job, engine = self._job, self._engine
        run = JobRun(engine.runtime, engine.gateway, job, row.slot, prepared=self._prepared)
        run.caller.allowance = Allowance(0)
        found = await self._store.read(steps.of_run, row.id, with_items=False)
        run.stored = {step.key: _standing(step) for step in found if _is_reused(step)}
        if job.webhook and f"input/{PAYLOAD}" not in run.stored:
            run.assume(f"input/{PAYLOAD}", {"text": ""})
        needed = {*(f"input/{name}" for name in job.inputs), *self._prepared.looks_back_at}
        if needed - run.stored.keys():
            raise Failed("an input is not stored")
        if self._prepared.reads:
            await input_steps.read(run)
            await prompt.extract(run)
        return run


def _is_reused(step: Step) -> bool:
    readable = step.status == StepStatus.OK and step.version == steps.VERSION
    return readable and step.key.partition("/")[0] != OUTPUT


def _standing(step: Step) -> NewStep:
    """An input stands whatever the job now says of its source, so that none is read again."""
    kind = StepKind(step.kind)
    digest = None if kind == StepKind.INPUT else step.digest
    about = step.key, step.number, kind, StepStatus.OK, digest, step.sensitive_reason
    return NewStep(*about, step.started_at, step.seconds, "", step.result, {})
