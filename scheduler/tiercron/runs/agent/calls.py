"""Make the tool calls of one turn, each as a step."""

import asyncio
import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tiercron.core.clock import span
from tiercron.core.errors import Failed, NotNow
from tiercron.core.messages import ToolCall
from tiercron.core.outcomes import ACTION, CallOutcome, ItemStatus, StepKind, StepStatus, call_key
from tiercron.runs.agent.delegate import DELEGATE
from tiercron.runs.agent.permission import Permit, Refusal, permit, would_leak
from tiercron.runs.agent.remarks import keeping_remarks, recall_remarks
from tiercron.runs.agent.toolbox import FILES, READ_MORE, Toolbox
from tiercron.runs.agent.turns import pause_if_needed
from tiercron.runs.inputs import file_marks
from tiercron.runs.inputs.sources import Read
from tiercron.runs.job_run import JobRun
from tiercron.runs.steps import StepNotes, stored_failure
from tiercron.runs.tools.toolset import MOST_KEPT, Effect, ToolOutput
from tiercron.store import items
from tiercron.store.blobs import Document

if TYPE_CHECKING:
    from tiercron.runs.tools.hooks import Hooks

_MOST_CALLS = 50
_GRACE = 15
"""Seconds past `timeout`, in which a toolset can give its own account of what went wrong."""
_CALL_KEY = re.compile(r"turn/\d+/tool/\d+-([\w-]+)$")
_TOO_MANY = Refusal(CallOutcome.REFUSED, f"A turn may have at most {_MOST_CALLS} calls.")


def tool_of(key: str) -> str | None:
    """The tool's name, if this is the key of a call's step."""
    return found[1] if (found := _CALL_KEY.search(key)) else None


def actions_so_far(run: JobRun) -> list[str]:
    """For the reason of a run that has no answer, which would look as if it had changed nothing."""
    done = (key for key, step in run.stored.items() if step.digest == ACTION and run.is_done(key))
    counts = Counter(filter(None, map(tool_of, done)))
    named = (name if count == 1 else f"{name} {count} times" for name, count in counts.items())
    return [f"it has already called {', '.join(named)}"] if counts else []


class Calls:
    def __init__(
        self, run: JobRun, toolbox: Toolbox, hooks: "Hooks | None", offered: Container[str]
    ) -> None:
        """A tool must have been `offered` at the conversation's start, and still be the job's."""
        self._run, self._toolbox, self._hooks, self._offered = run, toolbox, hooks, offered
        self._holds_items = False

    def keys(self, turn: str, calls: Sequence[ToolCall]) -> list[str]:
        return [call_key(turn, n, call.name, self._offered) for n, call in enumerate(calls, 1)]

    async def make(self, keys: Sequence[str], calls: Sequence[ToolCall]) -> list[Document]:
        """In order. All are judged first, so that a person is asked about them together."""
        run, judged = self._run, dict[str, Permit | Refusal]()
        for number, (key, call) in enumerate(zip(keys, calls, strict=True)):
            if run.is_done(key):
                continue
            old = run.stored.get(key)
            if old and old.digest == ACTION and self._is_cut_short(key):
                raise stored_failure(key, await run.result(key))
            tool = (await self._toolbox.tools()).get(call.name)
            tool = tool if call.name in self._offered else None
            judged[key] = (
                await permit(run, call, key, tool, self._hooks)
                if number < _MOST_CALLS
                else _TOO_MANY
            )
        for key, call in zip(keys, calls, strict=True):
            if key in judged:
                await self._make(key, call, judged[key])
            else:
                run.inherit_mark(key)
        results = [await run.result(key) for key in keys]
        for key, result in zip(keys, results, strict=True):
            recall_remarks(run, result)
            run.unload(key)  # The conversation keeps only what the model is shown.
        return results

    def _is_cut_short(self, key: str) -> bool:
        return self._run.stored[key].status in (StepStatus.STARTED, StepStatus.FAILED)

    async def _make(self, key: str, call: ToolCall, verdict: Permit | Refusal) -> None:
        run, effect = self._run, Effect.READS
        if isinstance(verdict, Permit) and run.caller.sensitive_reason:
            verdict = await would_leak(verdict) or verdict  # An earlier call may have marked it.
        if isinstance(verdict, Permit):
            effect = verdict.tool.offered.effect
            if verdict.unconfirmed:
                assert run.row
                # This stays the reason after the deadline, when `approve` no longer works.
                how = f"see `tiercron show {run.row.id}`"
                why = f"a person has not agreed to its call of {call.name} ({how})"
                raise NotNow(why, run.row.deadline, waits_for="confirm")
            pause_if_needed(run)
            if effect is Effect.ACTS and not self._holds_items:
                await _hold_items(run)
                self._holds_items = True
        await run.ensure(
            key,
            StepKind.TOOL,
            keeping_remarks(run, partial(self._work, verdict)),
            digest="" if effect is Effect.READS else ACTION,
            repeatable=effect is not Effect.ACTS,
            harmless=isinstance(verdict, Refusal)
            or (verdict.tool.source in (FILES, READ_MORE) and not self._hooks),
        )

    async def _work(self, verdict: Permit | Refusal, _: StepNotes) -> Document:
        if isinstance(verdict, Refusal):
            refused: Document = {"outcome": verdict.outcome, "text": verdict.text}
            return refused | {"would_act": True} if verdict.would_act else refused
        run, use, started = self._run, verdict.use, self._run.runtime.clock()
        # A delegate's own turns and calls each have the timeout.
        limit = None if verdict.tool.source == DELEGATE else run.job.timeout + _GRACE
        try:
            async with asyncio.timeout(limit):
                output = await verdict.tool.toolset.call(use)
        except TimeoutError:
            late = f"The tool gave no result within {span(run.job.timeout)}."
            output = ToolOutput(late, True, unknown=verdict.tool.offered.effect is Effect.ACTS)
        outcome = CallOutcome.ERROR if output.is_error else CallOutcome.OK
        outcome = CallOutcome.REFUSED if output.refused else outcome
        outcome = CallOutcome.UNKNOWN if output.unknown else outcome
        where = f"the result of {use.name}"
        if verdict.tool.source != FILES and not run.caller.sensitive_reason:
            run.caller.sensitive_reason = await file_marks.of_read(run, where, Read(output.text))
        if self._hooks:
            try:
                output = await self._hooks.after_tool(use, output, run.runtime.clock() - started)
            except Failed as error:  # The call has been made, so it must end with a result.
                output = ToolOutput(f"The call was made, but its result is withheld: {error}")
        output = replace(output, text=await run.vetted(output.text, where))
        result = _document(output, outcome)
        if verdict.tool.source == DELEGATE:
            its = (step for key, step in run.stored.items() if key.startswith(f"{use.key}/"))
            result["acted"] = any(step.digest == ACTION for step in its)
        return result


async def _hold_items(run: JobRun) -> None:
    """Set aside the new items that an action may be about, unless and until they are done.

    However this run ends, no later one then takes them as new and acts on them again.
    """
    job, lists = run.job, run.items.lists
    if run.item and job.for_each and job.inputs[job.for_each].only_new:
        keys = {job.for_each: [lists[job.for_each][run.item_number].key]}
    else:
        keys = {} if run.item else {each.input: list(each.done) for each in run.items.outcomes}
    if not (keys and run.row):
        return
    now = run.runtime.clock()
    if taken := await run.runtime.store.write(items.hold, job.name, keys, run.row.id, now):
        what = "this item" if run.item else "one of its items"
        if taken.status == ItemStatus.DONE:  # The next start leaves it out.
            raise NotNow(f"run {taken.run_id} has done {what} meanwhile", now)
        raise Failed(f"run {taken.run_id} has acted on {what} already, so this run did not")


def _document(output: ToolOutput, outcome: CallOutcome) -> Document:
    text = output.text
    if len(text) > MOST_KEPT:
        text = f"{text[:MOST_KEPT]}\n[{len(text) - MOST_KEPT} more characters were dropped.]"
    result: Document = {"outcome": outcome, "text": text}
    if output.is_finding:
        result["is_finding"] = True
    if output.images:
        result["images"] = [[image.data, image.mime_type] for image in output.images]
    return result
