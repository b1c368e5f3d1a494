"""The transaction that ends a start of a run. All of it is stored together, or none."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tiercron.alerts import runs as run_alerts
from tiercron.alerts.confirmations import questions
from tiercron.alerts.subjects import Kind
from tiercron.config.job import Job
from tiercron.config.settings import Settings
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import DELIVERED, WITH_OUTPUT, Status
from tiercron.core.redaction import redact
from tiercron.store import (
    batches,
    confirmations,
    followers,
    incidents,
    items,
    marks,
    outbox,
    outputs,
    runs,
    steps,
)
from tiercron.store.connection import Connection
from tiercron.store.incidents import IncidentEvent
from tiercron.store.items import ItemOutcomes
from tiercron.store.outbox import NewMessage
from tiercron.store.runs import RunResult, Stopped
from tiercron.store.steps import NewStep
from tiercron.store.tables import Run

NEEDS_ALERT = (Status.FAILED, Status.BLOCKED, Status.PARTIAL)
DONE_MEANWHILE = "another run has done some of its items meanwhile"
_MISSING_TOO_LONG = 3


@frozen
class Ending:
    run: Run
    result: RunResult
    at: float
    job: Job | None = None
    steps: Sequence[NewStep] = ()
    """Those that are not stored yet."""
    messages: Sequence[NewMessage] = ()
    followers: Sequence[Job] = ()
    keep_inputs: int | None = None
    input_storage: int | None = None
    """Set when it is time to enforce it."""
    distinctive_lines: Sequence[str] | None = None
    items: Sequence[ItemOutcomes] = ()
    recipe: str = ""
    missing: Mapping[str, str] | None = None
    """For a job with optional sources, those that were left out."""
    unconfirmed: Collection[str] = ()
    settings: Settings | None = None
    recovered: Sequence[str] = ()
    """The keys of the items that a retry has added to what the run had delivered."""
    batches: Collection[str] | None = None
    """For a run with `ready_by`, those that it has use for."""
    doubts: Sequence[IncidentEvent] = ()
    """What a person must hear of, whatever the run's status."""


@frozen
class Committed:
    result: RunResult
    lost_since: bool
    """A slot of the job has gone wrong, and this run does not show that to be over."""
    missing_for_long: Mapping[str, str]


def commit(conn: Connection, endings: list[Ending]) -> list[Committed | None]:
    """None stands for a run that was cancelled or taken over meanwhile."""
    now = endings[-1].at
    endings = _without_repeats(conn, endings)
    stopped = runs.stop(conn, [(ending.run, ending.result, ending.at) for ending in endings])
    ours = [(ending, how) for ending, how in zip(endings, stopped, strict=True) if how]
    steps.put(conn, [(ending.run.id, step) for ending, _ in ours for step in ending.steps])
    versions = {e.result.job_version or "": redact(e.job.source) for e, _ in ours if e.job}
    runs.add_job_versions(conn, versions)

    real = [(ending, how) for ending, how in ours if not ending.run.trial]
    messages = [_as_posted(conn, e, how, message) for e, how in real for message in e.messages]
    messages += (message for e, how in real for message in _questions(conn, e, how.result))
    if messages:
        outbox.post(conn, messages, now)
    lines = {e.run.id: e.distinctive_lines for e, _ in real}
    files = [
        # A run that was marked while it ran has no lines worked out.
        (
            m.path,
            m.job or "",
            m.distinctive_lines or lines[m.run_id or 0] or marks.distinctive_lines(m.body),
        )
        for m in messages
        if m.path and m.sensitive and not m.error
    ]
    if files:
        marks.add_files(conn, files, {m.path for m in messages if m.path and m.append})
    missing = {e.run.id: _remember(conn, e, how.result.status) for e, how in real}
    ok = [ending for ending, how in real if how.result.status in WITH_OUTPUT]
    followers.start(conn, [(e.run, e.followers, e.recovered) for e in ok], now)
    if by_hand := [e.job for e, _ in real if e.job and e.run.manual]:
        incidents.note_targets(conn, by_hand)  # No daemon may have read these files.
    if bad := [
        (ending.run, how.result) for ending, how in real if how.result.status in NEEDS_ALERT
    ]:
        run_alerts.report_failures(conn, bad, now)
    run_alerts.report(conn, [doubt for ending, _ in real for doubt in ending.doubts], now)

    steps.keep_last(conn, {e.run.job: e.keep_inputs for e, _ in ours if e.keep_inputs is not None})
    if limits := [e.input_storage for e, _ in ours if e.input_storage is not None]:
        steps.keep_within(conn, min(limits))
    for ending, how in ours:
        if ending.batches is not None or ending.run.waits_for == "batch":
            _pass_on_batches(conn, ending, how.result)
    return [
        Committed(how.result, _lost_since(conn, e), missing.get(e.run.id, {})) if how else None
        for e, how in zip(endings, stopped, strict=True)
    ]


def _pass_on_batches(conn: Connection, ending: Ending, result: RunResult) -> None:
    run_id = ending.run.id
    if result.status == Status.WAITING:
        wanted = ending.batches if result.waits_for == "batch" else None
        batches.hand_over(conn, run_id, wanted, ending.at)
    else:
        batches.abandon(conn, [run_id])
        batches.forget_lines(conn, run_id)


def _without_repeats(conn: Connection, endings: list[Ending]) -> list[Ending]:
    """Of two runs that did the same new item at once, the later starts again without it."""
    checked, busy = [], set[str]()
    for ending in endings:
        run, result = ending.run, ending.result
        if ending.items and result.status in WITH_OUTPUT and not run.trial:
            repeats = run.job in busy or any(
                items.done_by_others(conn, run.job, each.input, each.done, run.id)
                for each in ending.items
            )
            busy.add(run.job)
            if repeats:
                again = replace(result, status=Status.WAITING, wake_at=ending.at, output=None)
                steps_so_far = [step for step in ending.steps if step.key != DELIVERED]
                again = replace(again, reason=DONE_MEANWHILE, title=None)
                ending = replace(ending, result=again, steps=steps_so_far, messages=(), items=())
                if run.manual:
                    ending = replace(ending, result=_told_to_retry(run, again))
        checked.append(ending)
    return checked


def _told_to_retry(run: Run, result: RunResult) -> RunResult:
    reason = f"{DONE_MEANWHILE}; `tiercron retry {run.id}` delivers the rest"
    return replace(result, status=Status.SKIPPED, wake_at=None, reason=reason)


def _remember(conn: Connection, ending: Ending, status: Status) -> dict[str, str]:
    """Store what became of the items, and return the sources that have been missing for long."""
    run, missing = ending.run, ending.missing
    if status == Status.WAITING:
        return {}
    for outcomes in ending.items:
        kept = outcomes if status in WITH_OUTPUT else replace(outcomes, done=())
        items.record(conn, run.job, run.id, ending.recipe, kept, ending.at)
    if missing is None:
        return {}
    counts = items.note_missing(conn, run.job, run.id, missing)
    for_long = {s: why for s, why in missing.items() if counts[s] >= _MISSING_TOO_LONG}
    if for_long:
        run_alerts.report(conn, [run_alerts.sources_missing(run.job, for_long)], ending.at)
    return for_long


def _questions(conn: Connection, ending: Ending, result: RunResult) -> list[NewMessage]:
    if result.status != Status.WAITING:
        if ending.job and ending.job.tools:
            confirmations.forget_ended(conn)
    elif ending.unconfirmed and ending.settings:
        calls = confirmations.to_ask(conn, ending.run.id, ending.unconfirmed, ending.at)
        return questions(ending.settings, ending.job, ending.run, calls)
    return []


def _as_posted(conn: Connection, ending: Ending, how: Stopped, message: NewMessage) -> NewMessage:
    path, error = message.path, None
    replaces = how.outdated and not message.append
    if path and replaces and outputs.written_later(conn, ending.run, path, ending.at):
        error = outbox.WRITTEN_LATER
    return replace(message, sensitive=message.sensitive or runs.marks_all(how.result), error=error)


def _lost_since(conn: Connection, ending: Ending) -> bool:
    """Only a run by hand can be of an old slot. One with no items has tried only its inputs."""
    run, now, empty = ending.run, ending.at, ending.result.reason == outputs.NO_ITEMS
    subjects = Kind.FAILED.of(run.job), Kind.BLOCKED.of(run.job)
    if not (run.manual or (empty and incidents.open_incidents(conn, subjects))):
        return False
    good = outputs.last_ok(conn, run.job, now)
    lost = outputs.last_lost(conn, run.job, good.slot if good else 0, now)
    if lost is None or lost.status not in NEEDS_ALERT:
        return False
    return lost.last_slot > run.slot or (empty and lost.digest is not None)
