"""Durable steps: work that is done once, however often its run starts again."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Self

from tiercron.core.errors import Blocked, Failed, NotNow
from tiercron.core.frozen import frozen
from tiercron.core.hashes import text_hash
from tiercron.core.message_forms import message_to_json
from tiercron.core.messages import Request
from tiercron.core.outcomes import StepKind, StepStatus
from tiercron.core.redaction import redact
from tiercron.core.spool import LARGE
from tiercron.failover.call import Caller
from tiercron.store import blobs, steps
from tiercron.store.blobs import Document, Packer
from tiercron.store.runtime import Runtime
from tiercron.store.steps import NewStep
from tiercron.store.tables import Run, Step


@dataclass(slots=True)
class StepNotes:
    """What a step's work leaves for the record, however it ends."""

    request: Document | Request = field(default_factory=dict)
    state: Document = field(default_factory=dict)
    """Stored if the step has to wait, and given back to its next try."""


Work = Callable[[StepNotes], Awaitable[Document]]
_in_order = json.JSONEncoder(sort_keys=True, default=str).encode


def digest_of(*facts: object) -> str:
    return text_hash(_in_order(facts), 32)


@frozen
class _Begun:
    key: str
    number: int
    kind: StepKind
    digest: str
    started_at: float
    replaces: bool


class ClaimLost(Failed):
    """The run was cancelled or taken over, so nothing more of it may be done here."""


class Steps:
    """The steps of one run, for one start of it. A dry run has no row, and stores none."""

    __slots__ = (
        *("runtime", "row", "caller", "stored", "bytes_stored", "prefix", "acted_on", "_results"),
        *("_packer", "_count", "_inputs_weight", "_unsaved", "_saving"),
    )

    def __init__(self, runtime: Runtime, row: Run | None, caller: Caller) -> None:
        self.runtime, self.row, self.caller = runtime, row, caller
        self.stored: dict[str, Step | NewStep] = {}
        self.bytes_stored = 0
        self.prefix = ""
        """What the store has before each of these steps' keys."""
        self.acted_on: str | None = None
        """See `steps.acted_on`."""
        self._results: dict[str, Document] = {}
        self._packer = Packer()
        self._count = self._inputs_weight = 0
        self._unsaved: list[NewStep] = []
        self._saving: list[asyncio.Future[bool]] = []
        """The writes of steps that are not yet known to have succeeded."""

    @property
    def has_acted(self) -> bool:
        """An agent has begun an action in an earlier try. What that rested on is not read again."""
        return self.acted_on is not None

    async def load(self) -> None:
        if self.row and self.row.has_steps:
            found = await self.runtime.store.read(steps.of_run, self.row.id, with_items=False)
            self.stored = {step.key: step for step in found}
            self._count = max((step.number + 1 for step in found), default=0)
            if other := next((step for step in found if step.version != steps.VERSION), None):
                raise self._unreadable(other.key, f"it has version {other.version}")

    def _unreadable(self, key: str, why: str) -> Failed:
        fix = f"`tiercron retry {self.caller.run_id} --fresh` starts afresh"
        return Failed(f"step `{key}` cannot be read ({why}); {fix}")

    def _branch(self, prefix: str, stored: dict[str, Step | NewStep], number: int) -> Self:
        """A copy with steps of its own, which are numbered from `number` after this one's."""
        branch = copy(self)
        branch.prefix, branch.stored, branch._count = prefix, stored, self._count + number
        branch._results, branch._unsaved, branch._saving, branch.bytes_stored = {}, [], [], 0
        return branch

    def final_step(self, key: str, result: Document, digest: str) -> NewStep:
        """A step to be stored only together with the run's result."""
        step, again = steps.given(key, result, self.runtime.clock()), key in self.stored
        return replace(step, number=self._count, kind=StepKind.TOOL, digest=digest, replaces=again)

    def assume(self, key: str, result: Document) -> None:
        """Give a dry run an input."""
        self.stored[key], self._results[key] = steps.given(key, {"text": ""}, 0), result

    async def step(
        self, key: str, kind: StepKind, work: Work, *, digest: str, repeatable: bool = True
    ) -> Document:
        """The stored result, if it has this `digest`; else the result of doing the work now."""
        await self.ensure(key, kind, work, digest=digest, repeatable=repeatable)
        return await self.result(key)

    async def ensure(
        self,
        key: str,
        kind: StepKind,
        work: Work,
        *,
        digest: str,
        repeatable: bool = True,
        harmless: bool = False,
    ) -> bool:
        """Like `step`, but leaves a large result in the store. Says whether the work was done.

        `harmless` work costs nothing and is seen by nobody, so it need not wait for a commit.
        """
        notes, old = StepNotes(), self.stored.get(key)
        # What has acted is not done again for an edit, unless a person asks for that.
        acted = old and old.kind == kind == StepKind.TOOL and not (self.row and self.row.manual)
        if old and (acted or old.digest in (None, digest) or self._stands(kind)):
            if old.status == StepStatus.WAITING:
                notes.state = await self.result(key)
            elif old.status == StepStatus.OK or not repeatable:
                if kind != StepKind.INPUT:
                    self.inherit_mark(key)
                if old.status == StepStatus.OK:
                    return False
                raise stored_failure(key, await self.result(key))
        number = old.number if old else self._count
        self._count = max(self._count, number + 1)
        begun = _Begun(key, number, kind, digest, self.runtime.clock(), old is not None)
        if not repeatable:
            await self._record(begun, notes, StepStatus.STARTED, {})
        if not harmless:
            await self.saved()  # Nothing is paid for or done before what it rests on is safe.
        try:
            result = await work(notes)
        except NotNow:
            await self._record(begun, notes, StepStatus.WAITING, notes.state)
            raise
        except Failed as error:
            await self._record(begun, notes, StepStatus.FAILED, _failure_document(error))
            raise
        await self._record(begun, notes, StepStatus.OK, result)
        return True

    async def _record(
        self, begun: _Begun, notes: StepNotes, status: StepStatus, result: Document
    ) -> None:
        key, new, weight = begun.key, dict[str, bytes](), blobs.weight(result)
        if begun.kind == StepKind.INPUT:  # Many small inputs are as much as a large one.
            weight = self._inputs_weight = self._inputs_weight + weight
        large, sent = weight >= LARGE, notes.request
        request = request_document(sent) if isinstance(sent, Request) else sent

        def pack() -> list[str]:
            return [self._packer.pack(part, new) for part in (request, result)]

        def add(asked: str, got: str) -> None:
            self._results.pop(key, None)
            if not (large and self.row):
                self._results[key] = result
            about = self.prefix + key, begun.number, begun.kind, status, begun.digest
            times = begun.started_at, max(0.0, self.runtime.clock() - begun.started_at)
            mark = self.caller.sensitive_reason
            self._add(key, NewStep(*about, mark, *times, asked, got, new, replaces=begun.replaces))

        if not large and blobs.weight(request) < LARGE:
            add(*pack())
            return
        packing = asyncio.get_running_loop().run_in_executor(None, pack)
        try:
            await asyncio.shield(packing)
        finally:  # The work is done, so a deadline or a shutdown must not lose it now.
            add(*await packing)

    def _stands(self, kind: StepKind) -> bool:
        return self.has_acted and kind == StepKind.INPUT

    def inherit_mark(self, key: str) -> None:
        """What follows a sensitive step is sensitive."""
        caller = self.caller
        caller.sensitive_reason = caller.sensitive_reason or self.stored[key].sensitive_reason

    def is_done(self, key: str) -> bool:
        return key in self.stored and self.stored[key].status == StepStatus.OK

    @property
    def unfinished_action(self) -> str | None:
        return next((k for k, s in self.stored.items() if s.status == StepStatus.STARTED), None)

    async def forget(self, keys: Sequence[str]) -> None:
        await self.saved()
        if self.row and keys:
            whole = [self.prefix + key for key in keys]
            await self.runtime.store.write(steps.drop_claimed, self.row.id, self.row.claim, whole)
        for key in keys:
            del self.stored[key]
            self._results.pop(key, None)

    async def result(self, key: str) -> Document:
        if key in self._results:
            return self._results[key]
        await self.saved()
        step = self.stored[key]
        try:
            result: Document = dict(json.loads(step.result))
            if any(blobs.references(result)):
                result = await self.runtime.store.read(blobs.unpack, result)
        except (ValueError, TypeError, LookupError) as error:
            raise self._unreadable(key, type(error).__name__) from None
        return result

    def unload(self, key: str) -> None:
        """Let `result` read it from the store, if it is wanted again."""
        if self.row:
            self._results.pop(key, None)

    def weigh(self, key: str) -> tuple[int, int]:
        """The bytes of a step's result, and the memory that loading it takes."""
        with suppress(ValueError, TypeError, LookupError):  # `result` says what is wrong.
            packed = json.loads(self.stored[key].result)
            return blobs.weight(packed), blobs.loaded_weight(packed)
        return 0, 0

    def share(self, key: str, text: str) -> None:
        """Let requests that contain this step's text refer to its blob, instead of repeating it."""
        if len(text) > blobs.LONGEST_INLINE:
            reference = json.loads(self.stored[key].result)["text"]
            if isinstance(reference, dict):
                self._packer.shared.append((text, reference))

    def unshare(self) -> None:
        self._packer.shared.clear()

    def _add(self, key: str, step: NewStep) -> None:
        self.stored[key] = step if self.prefix else replace(step, request="", blobs={})
        self.bytes_stored += (
            len(step.request) + len(step.result) + sum(map(len, step.blobs.values()))
        )
        if self.row:
            self._unsaved.append(step)
            # An answer shares a commit with its cost, and a run's last step with its result.
            self.runtime.store.soon(self._save)

    def _save(self) -> None:
        if self._unsaved and self.row:
            new: Sequence[NewStep] = self._unsaved
            self._unsaved = []
            saving = self.runtime.store.batch(steps.save, (self.row.id, self.row.claim, new))
            self._saving.append(saving)

    async def saved(self) -> None:
        """Wait until every step so far is committed."""
        self._save()
        for saving in self._saving.copy():
            if not await asyncio.shield(saving):
                raise ClaimLost("the run was cancelled or taken over")
            if saving in self._saving:
                self._saving.remove(saving)

    async def take_unsaved(self) -> list[NewStep]:
        """For the commit that ends this start of the run, which must come after all others."""
        # A write that failed has already failed the run, and must not fail this commit too.
        while pending := [saving for saving in self._saving if not saving.done()]:
            await asyncio.wait(pending)
        unsaved, self._unsaved = self._unsaved, []
        return unsaved


def _failure_document(error: Failed) -> Document:
    return {
        "error": redact(str(error)),
        "text": redact(error.output),
        "quotes": [redact(quote) for quote in error.quotes],
        "causes": list(error.causes),
        "blocked": isinstance(error, Blocked),
    }


def stored_failure(key: str, stored: Document) -> Failed:
    """The failure that the step had, for a run that was interrupted before it could end with it."""
    return (Blocked if stored.get("blocked") else Failed)(
        stored.get("error", f"step `{key}` was interrupted, and is not started again"),
        output=stored.get("text", ""),
        causes=tuple(stored.get("causes", ())),
        quotes=tuple(stored.get("quotes", ())),
    )


def request_document(request: Request) -> Document:
    document: Document = {"messages": [message_to_json(message) for message in request.messages]}
    # As text, because the user chooses their keys.
    if request.params:
        document["params"] = json.dumps(request.params, default=str)
    if request.json:
        document["json_schema"] = request.json.text
    return document
