"""Whether a tool call may be made. Nothing here acts, and nothing here trusts the model."""

import json
from typing import TYPE_CHECKING

from tiercron.core.frozen import frozen
from tiercron.core.messages import ToolCall
from tiercron.core.outcomes import APPROVAL, CallOutcome, StepKind
from tiercron.llm.structured import parse
from tiercron.runs.agent.toolbox import GrantedTool
from tiercron.runs.items.item_lists import flatten
from tiercron.runs.job_run import JobRun
from tiercron.runs.steps import StepNotes, digest_of
from tiercron.runs.tools.toolset import Effect, ToolUse
from tiercron.store import confirmations
from tiercron.store.blobs import Document
from tiercron.store.confirmations import NewConfirmation

if TYPE_CHECKING:
    from tiercron.runs.tools.hooks import Hooks

_LONGEST_WHY = 300


@frozen
class Refusal:
    outcome: CallOutcome
    text: str
    """For the model."""
    would_act: bool = False
    """With good arguments, the call would have been more than a read."""


@frozen
class Permit:
    tool: GrantedTool
    use: ToolUse
    unconfirmed: bool = False
    """It holds only once a person has agreed."""


async def permit(
    run: JobRun, call: ToolCall, key: str, tool: GrantedTool | None, hooks: "Hooks | None"
) -> Permit | Refusal:
    if tool is None:
        return Refusal(CallOutcome.REFUSED, "There is no such tool. Use only those you were given.")
    job, acts = run.job, tool.offered.effect is not Effect.READS
    try:
        arguments = parse(call.arguments.strip() or "{}")
    except ValueError as error:
        return Refusal(CallOutcome.ERROR, f"The arguments are not valid JSON: {error}.", acts)
    faults = tool.faults_of(arguments) if isinstance(arguments, dict) else "Give an object."
    if faults and isinstance(arguments, dict):
        # Models often write null for an argument that they mean to leave out.
        arguments = {name: value for name, value in arguments.items() if value is not None}
        faults = tool.faults_of(arguments) and faults
    if faults:
        why = f"The arguments do not fit the tool's schema.\n{faults}"
        return Refusal(CallOutcome.ERROR, why, acts)
    granted = Permit(tool, ToolUse(call.name, arguments, call.id, key, run))
    confirm = call.name in job.confirm or run.prefix + key in run.denied
    if "\\" in call.arguments:  # The turn was scanned as the model spelt it.
        await _inspect(granted.use)
    if run.caller.trial and acts:
        return _IN_A_TRIAL
    if refusal := await would_leak(granted):
        return refusal
    said = ""
    if hooks and (objection := await _objection(hooks, granted.use)):
        if objection["action"] == "block":
            return Refusal(CallOutcome.REFUSED, objection["text"])
        confirm, said = True, objection["text"][:_LONGEST_WHY]
    if job.approve_tools and acts:
        asked = f"A call of the tool {call.name}, with these arguments:\n{_readable(arguments)}"
        if not await run.side_tasks.approve(asked, job.approve_tools, f"{key}/{APPROVAL}"):
            why = f"The call was not made, since it must meet this condition: {job.approve_tools}"
            return Refusal(CallOutcome.REFUSED, why)
    return await _confirmed(granted, said) if confirm else granted


_IN_A_TRIAL = Refusal(
    CallOutcome.NOT_RUN, "This run is a trial, so the call was not made. Go on without it."
)


async def would_leak(granted: Permit) -> Refusal | None:
    if not granted.tool.offered.leaves:
        return None
    await _inspect(granted.use)
    if not granted.use.run.caller.sensitive_reason:
        return None
    why = "The conversation holds sensitive text, so this tool, which sends text away, is closed."
    return Refusal(CallOutcome.REFUSED, why)


async def _inspect(use: ToolUse) -> None:
    run, text = use.run, flatten(use.arguments)
    await run.gateway.inspect(run.caller, text, run.job.agent, "a tool's arguments")


async def _objection(hooks: "Hooks", use: ToolUse) -> Document:
    """A step, so that a hook sees each call once however often the run waits."""

    async def ask(_: StepNotes) -> Document:
        if not (objection := await hooks.before_tool(use)):
            return {}
        text = await use.run.vetted(objection.message, "a hook's message")
        return {"action": objection.action, "text": text}

    return await use.run.step(f"{use.key}/hook", StepKind.TOOL, ask, digest="")


async def _confirmed(granted: Permit, why: str) -> Permit | Refusal:
    use, run = granted.use, granted.use.run
    if run.caller.trial or not run.row:
        return _IN_A_TRIAL
    key, shown = run.prefix + use.key, _readable(use.arguments)
    about = digest_of(use.name, shown), use.name, shown, bool(run.caller.sensitive_reason)
    await run.saved()  # A person is asked only about a call that will still be there.
    call = NewConfirmation(run.row.id, key, *about, why)
    if (approved := await run.runtime.store.write(confirmations.decision, call)) is None:
        run.unconfirmed.append(key)
        return Permit(granted.tool, use, unconfirmed=True)
    if approved:
        return granted
    return Refusal(CallOutcome.DENIED, "A person has refused this call. Do not try it again.")


def _readable(arguments: object) -> str:
    """What will be passed, and not the model's own spelling, which may have a key twice."""
    return json.dumps(arguments, ensure_ascii=False)
