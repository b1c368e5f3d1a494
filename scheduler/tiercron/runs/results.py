"""What is stored and told of a run that has stopped."""

import re

from tiercron.alerts import runs as run_alerts
from tiercron.core.errors import Failed, TiercronError, without_quotes
from tiercron.core.outcomes import WITH_OUTPUT, Status, ending_warning
from tiercron.core.redaction import REDACTED, describe, redact
from tiercron.failover.call import NoLocalModel
from tiercron.runs.commit import NEEDS_ALERT
from tiercron.runs.job_run import JobRun
from tiercron.store import runs
from tiercron.store.incidents import IncidentEvent
from tiercron.store.outputs import NO_ITEMS
from tiercron.store.runs import RunResult
from tiercron.store.tables import Run


def doubts_about(row: Run, run: JobRun, status: Status) -> list[IncidentEvent]:
    if status == Status.WAITING:
        return []
    found = []
    if (calls := run.tool_calls) and status in WITH_OUTPUT:
        if calls.unknown_action:
            found.append(run_alerts.unknown_action(row))
        if calls.needs_alert:
            tools, items = sorted(calls.broken_tools), calls.broken if run.job.for_each else None
            remembered = any(outcomes.tools_failed for outcomes in run.items.outcomes)
            found.append(
                run_alerts.broken_tools(
                    row, tools, items, some_work=calls.any_worked, remembered=remembered
                )
            )
    if run.items.vanished:
        found.append(run_alerts.items_vanished(row.job, run.items.vanished))
    return found


def without_details(reason: str | None) -> str:
    """A reason for waiting, less the times and details that differ from try to try."""
    return re.sub(r" \(.*?\)| until [^;]*", "", reason or "")


async def inspect_failure(run: JobRun, error: TiercronError) -> None:
    """What a failure quotes may make its run sensitive."""
    caller = run.caller
    if isinstance(error, NoLocalModel):
        caller.sensitive_reason = error.sensitive_reason
    elif isinstance(error, Failed):
        told = "\n".join([error.output, *error.quotes])
        await run.gateway.inspect(caller, told, run.job.agent, "the output")
        if REDACTED in told and caller.scan and not caller.sensitive_reason:
            caller.sensitive_reason = f"{error.secret or describe('')} was in the output"


def result_of(
    row: Run, run: JobRun, status: Status, error: TiercronError | None = None
) -> RunResult:
    made, failed = run.output, error if isinstance(error, Failed) else None
    output, passed = (failed and failed.output) or made.get("text"), made.get("passed", [])
    notes, items = [str(error)] if error else [], run.items
    if status in WITH_OUTPUT or notes == [NO_ITEMS]:
        said = notes[0] if notes else ""
        notes += [*passed, *run.notes, *(note for note in run.notices if note not in said)]
    if status in WITH_OUTPUT and run.caller.discounts:
        notes += run.caller.discounts.notes()
    if status not in WITH_OUTPUT and run.job.is_agent:
        from tiercron.runs.agent.calls import actions_so_far

        notes += actions_so_far(run)
    if status in WITH_OUTPUT and (ending := made.get("unknown_ending")):
        notes.append(ending_warning(ending))
    if row.interruptions and status in (Status.OK, *NEEDS_ALERT):
        times = "once" if row.interruptions == 1 else f"{row.interruptions} times"
        notes.append(f"it was interrupted {times}, and started again")
    reason = "; ".join(notes)
    if failed and run.caller.sensitive_reason and any(failed.quotes):
        if status not in WITH_OUTPUT:  # Only `show` prints a sensitive run's output.
            output = f"{reason}\n{output or ''}"
        reason = without_quotes(reason, failed)
    ok, not_ok, blocked = items.counts or (None, None, None)
    return RunResult(
        status,
        redact(reason) or None,
        None if run.job.command else run.plan.usual.tier,
        made.get("model"),
        bool(passed),
        run.caller.sensitive_reason or (runs.SOME_ITEMS if items.any_sensitive else None),
        run.digest,
        output=output and redact(output),
        causes="\n".join(failed.causes) if failed else None,
        has_steps=bool(run.stored) or row.has_steps,
        job_version=run.prepared.version,
        items_ok=ok,
        items_failed=not_ok,
        items_blocked=blocked,
        items_left=sum(listed.left for listed in items.lists.values()) or None,
    )
