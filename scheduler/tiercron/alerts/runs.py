"""The incidents that runs raise by how they end."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from shlex import quote

from tiercron.alerts.notices import how_to_redo
from tiercron.alerts.subjects import Kind, split
from tiercron.core.clock import span
from tiercron.core.outcomes import Status
from tiercron.store import incidents, runs
from tiercron.store.connection import Connection
from tiercron.store.incidents import IncidentEvent
from tiercron.store.runs import RunResult
from tiercron.store.tables import Run

_SAME_OCCASION = 600
_NEXT_SENTENCE = re.compile(r"\. (?=[\dA-Z])(?![^()]*\))")
"""Not inside brackets, where a provider's own words stand."""


def failure(run: Run, result: Run | RunResult) -> IncidentEvent:
    status, reason = result.status, result.reason
    if status == Status.MISSED:
        return missed(run.job, f"run {run.id} was {reason}; raise `concurrency` or `deadline`")
    kind, words = (
        (Kind.BLOCKED, "is blocked") if status == Status.BLOCKED else (Kind.FAILED, "failed")
    )
    body = f"{reason}\nSee `tiercron show {run.id}`; `tiercron retry {run.id}` runs it again."
    if status == Status.PARTIAL:
        words = "left items undone"
        body = _NEXT_SENTENCE.sub(".\n", reason or "") + ".\nThe other items were delivered. "
        if result.items_ok is None:  # One call was made about them all.
            body += f"See `tiercron show {run.id}` and `tiercron items {quote(run.job)}`."
        else:
            body += f"`tiercron show {run.id}` names these; "
            body += f"`tiercron retry {run.id}` tries them again."
    return IncidentEvent(
        kind.of(run.job), f"job {run.job} {words}", body, cause=result.causes or None
    )


def sources_missing(job: str, sources: Mapping[str, str]) -> IncidentEvent:
    lines = [f"Left out of three runs or more in a row: {s} ({why})" for s, why in sources.items()]
    body = "\n".join([*lines, "Fix: repair the source, or take it out of the job's file."])
    return IncidentEvent(Kind.SOURCE.of(job), f"job {job} keeps missing a source", body)


def items_vanished(job: str, said: Iterable[str]) -> IncidentEvent:
    body = "\n".join(dict.fromkeys(f"{each}." for each in said))
    return IncidentEvent(Kind.SOURCE.of(job), f"job {job} has lost items from a source", body)


def unknown_action(run: Run) -> IncidentEvent:
    body = "A tool timed out or died during a call, which may or may not have taken effect. "
    body += f"The run went on.\nSee `tiercron show {run.id}`, and check that by hand."
    title = f"job {run.job} made a call whose outcome is unknown"
    return IncidentEvent(Kind.ACTION.of(run.job), title, body)


def broken_tools(
    run: Run, tools: Sequence[str], items: int | None, *, some_work: bool, remembered: bool
) -> IncidentEvent:
    """`items` is for how many they failed, if each item had a conversation."""
    share = f" for {items:,} of its items" if items else ""
    body = f"Calls of {', '.join(tools)} did not work{share}. The model answered anyway, so its "
    body += f"work may not be done.\n`tiercron show {run.id}` has each call's error."
    if remembered:
        body += f"\nThose items count as done. {how_to_redo(run.job)}"
    # Jobs share an alert if the same MCP servers, or the same tools of theirs, fail for them.
    servers = sorted({name.partition("__")[0] if "__" in name else "" for name in tools})
    cause = Kind.TOOLS.of(" ".join(tools if some_work else servers)) if all(servers) else None
    title = f"job {run.job} answered, but its tools failed"
    return IncidentEvent(Kind.TOOLS.of(run.job), title, body, cause=cause)


def missed(job: str, what: str) -> IncidentEvent:
    body = "`tiercron runs` lists them; `tiercron run JOB` runs a job now."
    return IncidentEvent(Kind.MISSED.of(), "slots were missed", body, {job: what})


def interrupted(run: Run) -> IncidentEvent:
    body = "tiercron stopped while they ran. They may have done part of their work, so they were "
    body += "not started again: `tiercron retry RUN` does that."
    when = (run.reason or "").partition(" stopped ")[2]
    return IncidentEvent(
        Kind.INTERRUPTED.of(), "runs were interrupted", body, {run.job: f"run {run.id}, {when}"}
    )


def _explained_by(run: Run | RunResult, known: set[str]) -> list[str]:
    """The run's causes, if every one is an open incident."""
    causes = (run.causes or "").splitlines()
    return causes if known.issuperset(causes) else []


def report_failures(
    conn: Connection, ended: Sequence[tuple[Run, Run | RunResult]], now: float
) -> None:
    """List each run under the open incidents that caused it; without them, raise its own."""
    if not ended:
        return
    known = {incident.subject for incident in incidents.open_incidents(conn)}
    events: list[IncidentEvent] = []
    for run, result in ended:
        if causes := _explained_by(result, known):
            events += [IncidentEvent(cause, jobs={run.job: result.status}) for cause in causes]
        else:
            events.append(failure(run, result))
    report(conn, events, now)


def report(conn: Connection, events: Sequence[IncidentEvent], now: float) -> None:
    """Missed and interrupted runs get an incident per occasion, so that a second stop is heard of.
    A job that is already listed in one stays there."""
    if not events:
        return
    listed: dict[tuple[str, str], str] = {}
    occasion = {kind.of(): kind.of(int(now)) for kind in (Kind.MISSED, Kind.INTERRUPTED)}
    for incident in incidents.open_incidents(conn):
        if (kind := split(incident.subject)[0].of()) in occasion:
            jobs = incidents.jobs_of if incident.healed_at else incidents.troubled_jobs
            listed |= {(kind, job): incident.subject for job in jobs(incident)}
            # Slots are missed one by one. Each interrupted job needs a person, who must hear of it.
            lately = _SAME_OCCASION if kind == Kind.MISSED.of() else 0
            if incident.told_at is None or now - incident.told_at < lately:
                occasion[kind] = incident.subject

    def placed(event: IncidentEvent) -> IncidentEvent:
        if event.subject not in occasion:
            return event
        subject = listed.get((event.subject, min(event.jobs)), occasion[event.subject])
        return replace(event, subject=subject)

    incidents.report(conn, [(placed(event), now) for event in events])


def report_stalled(conn: Connection, waiting: Sequence[Run], now: float) -> None:
    """Speak of runs that have waited long, unless an open incident already explains it."""
    known = {incident.subject for incident in incidents.open_incidents(conn)} if waiting else set()
    jobs = {run.job: run.reason or "" for run in waiting if not _explained_by(run, known)}
    if jobs:
        body = "They go on by themselves when they can, until their deadline."
        event = IncidentEvent(Kind.WAITING.of(), "runs have been waiting for over 15m", body, jobs)
        incidents.report(conn, [(event, now)])


def update_fates(conn: Connection) -> None:
    """Where an incident lists a job as waiting, and it no longer is, say how its run ended."""
    for incident in incidents.open_incidents(conn):
        fates = incidents.jobs_of(incident)
        waiting = [job for job, fate in fates.items() if fate.startswith(Status.WAITING)]
        if ended := {job: fate for job in waiting if (fate := runs.end_of_wait(conn, job))}:
            incidents.mark(conn, [incident], jobs=json.dumps(fates | ended))


def overlapping(job: str, lasted: float) -> IncidentEvent:
    body = (
        f"For {span(lasted)}, its slots have been skipped because an earlier run is not finished."
    )
    body += "\nFix: see `tiercron runs`, then `tiercron cancel RUN`, or change `overlap`."
    return IncidentEvent(Kind.OVERLAP.of(job), f"job {job} keeps overlapping", body)
