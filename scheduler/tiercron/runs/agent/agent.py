"""The output of a job with tools, skills or hooks."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tiercron.core.errors import Failed
from tiercron.core.messages import Hop, Message, Request
from tiercron.core.outcomes import OPENING, OUTPUT, TURNS, StepKind
from tiercron.runs import prompt
from tiercron.runs.agent.call_report import call_report
from tiercron.runs.agent.call_tally import CallTally, why_broken
from tiercron.runs.agent.calls import Calls
from tiercron.runs.agent.conversation import Conversation
from tiercron.runs.agent.delegate import DELEGATE, Delegate
from tiercron.runs.agent.opening import Opening, system_message
from tiercron.runs.agent.remarks import keeping_remarks, recall_remarks
from tiercron.runs.agent.toolbox import Toolbox
from tiercron.runs.expectations import answer_check
from tiercron.runs.job_run import JobRun
from tiercron.runs.steps import StepNotes
from tiercron.runs.tools.toolset import ToolUse
from tiercron.store.blobs import Document

if TYPE_CHECKING:
    from tiercron.runs.tools.hooks import Hooks

_EDITED = "the job was edited after the run had acted, so it went on as it had begun"


class Agent:
    """For one start of a run. Its items share the tools, and each has its own conversation."""

    def __init__(self, run: JobRun) -> None:
        _require_what_it_acted_on(run)
        delegates = run.job.tools and run.job.tools.delegate
        self.toolbox = Toolbox(run, {DELEGATE: Delegate(self._delegate)} if delegates else {})
        self._hooks: Hooks | None = None
        if run.job.hooks:
            from tiercron.runs.tools import hooks

            self._hooks = hooks.Hooks(run)

    async def output(self, run: JobRun, digest: str) -> Document:
        converse = keeping_remarks(run, partial(self._converse, run, digest))
        result = await run.step(OUTPUT, StepKind.MODEL, converse, digest=digest)
        recall_remarks(run, result)
        if not run.item:
            run.notices += result["troubles"]
            run.tool_calls = CallTally()
            run.tool_calls.add(result)
            if why := why_broken(result):
                run.items.outcomes = [
                    replace(each, tools_failed=dict.fromkeys(each.done, why))
                    for each in run.items.outcomes
                ]
        return result

    async def first_request(self, run: JobRun, request: Request) -> Request:
        """For a dry run, so without what a side task or a hook would add."""
        opening = await self._opening(run, request)
        messages = opening.system, opening.prompt
        return Request(messages, request.params, tools=opening.tools, conversation=run.job.name)

    async def _opening(self, run: JobRun, request: Request) -> Opening:
        tools = tuple(tool.offered.tool for tool in (await self.toolbox.tools()).values())
        *system, user = request.messages
        texts = list(map(_text, system))
        if names := self.toolbox.skills:
            from tiercron.runs.tools import skills

            told = await asyncio.to_thread(skills.instructions, run.runtime.home, names)
            texts.append(await run.vetted(told, "a skill"))
        return Opening(system_message(run, texts, with_schema=True), user, tools)

    async def _begin(self, run: JobRun, _: StepNotes) -> Document:
        request, notes = await prompt.opening(run)
        opening = await self._opening(run, request)
        asked, hop = _text(opening.prompt), run.plan.usual.chain[0]
        if self._hooks and (more := await self._hooks.before_conversation(run, asked, hop)):
            parts = (*opening.prompt.parts, await run.vetted(more, "a hook's context"))
            opening = replace(opening, prompt=Message("user", parts))
        run.notes += notes
        return opening.document()

    async def _converse(self, run: JobRun, digest: str, _: StepNotes) -> Document:
        check, old = answer_check(run), run.stored.get(OPENING)
        edited = old is not None and old.digest != digest
        if edited and not run.has_acted:
            await run.forget([key for key in run.stored if key.startswith(TURNS)])
        begin = keeping_remarks(run, partial(self._begin, run))
        begun = await run.step(OPENING, StepKind.INPUT, begin, digest=digest)
        run.inherit_mark(OPENING)
        recall_remarks(run, begun)
        opening = Opening.of(begun)
        conversation = self._conversation(run, opening, run.plan.usual.chain)
        turn = await conversation.answer(check)
        text = turn.text
        if self._hooks:
            about = _text(opening.prompt), conversation.messages, text, turn.hop
            text = await run.vetted(await self._hooks.after_conversation(run, *about), "the output")
        if edited and run.has_acted:
            run.notes.append(_EDITED)
        return {
            "text": text,
            "model": str(turn.hop),
            "passed": list(conversation.passed.values()),
            "unknown_ending": turn.result["unknown_ending"],
            **call_report(run),
        }

    def _conversation(
        self, run: JobRun, opening: Opening, chain: tuple[Hop, ...], under: str = ""
    ) -> Conversation:
        calls = Calls(run, self.toolbox, self._hooks, {tool.name for tool in opening.tools})
        return Conversation(run, opening, calls, chain, under)

    async def _delegate(self, use: ToolUse, chain: tuple[Hop, ...]) -> str:
        run, under = use.run, f"{use.key}/"

        async def begin(_: StepNotes) -> Document:
            tools = Opening.of(await run.result(OPENING)).tools
            others = tuple(tool for tool in tools if tool.name != DELEGATE)
            task = Message("user", (use.arguments["task"],))
            return Opening(system_message(run, (), with_schema=False), task, others).document()

        opening = Opening.of(await run.step(under + OPENING, StepKind.INPUT, begin, digest=""))
        return (await self._conversation(run, opening, chain, under).answer()).text


def _require_what_it_acted_on(run: JobRun) -> None:
    """Steps go by the items' numbers, so under another list they would be another item's."""
    listed = run.items.lists.get(run.job.for_each or "")
    if run.acted_on not in (None, "" if listed is None else listed.digest()):
        again = (
            f"`tiercron retry {run.caller.run_id} --fresh` starts anew, and may repeat an action"
        )
        raise Failed(f"`for_each` was edited after the run had acted; undo that edit, or {again}")


def _text(message: Message) -> str:
    return "\n\n".join(message.texts())
