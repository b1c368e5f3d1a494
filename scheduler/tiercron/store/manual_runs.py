"""Start the runs that a command performs itself: by hand, again, as a replay, as a backfill."""

from collections.abc import Sequence
from shlex import quote
from typing import Any
from uuid import uuid4

from tiercron.config.job import CommandInput, Job
from tiercron.core.errors import UsageError
from tiercron.core.outcomes import (
    APPROVAL,
    DELIVERED,
    ITEM_STEPS,
    LOST,
    OPENING,
    OUTPUT,
    TURNS,
    Status,
    StepKind,
    StepStatus,
    Trigger,
)
from tiercron.store import batches, confirmations, followers, marks, pauses, steps
from tiercron.store.connection import Connection
from tiercron.store.outputs import found_nothing
from tiercron.store.runs import (
    HAS_OUTPUT,
    OPEN,
    REAL,
    UNOWNED,
    first_run,
    get,
    new_run,
    slot_key,
    summaries,
)
from tiercron.store.slots import OF_A_SLOT, OK_OR_OPEN, WITH_SLOT
from tiercron.store.sql import insert_new, insert_one, update
from tiercron.store.steps import NewStep
from tiercron.store.tables import Run, Step

_AFTER_THE_INPUTS = {OUTPUT, APPROVAL, "title", ITEM_STEPS.strip("/"), DELIVERED}
_AFTER_THE_INPUTS |= {OPENING, TURNS.strip("/")}
_SAME_SLOT = f"job = :job AND slot = :slot AND {REAL}"


class LeftAlone(UsageError):
    """A run that is not ok, and that a backfill must not start again."""

    def __init__(self, run: Run, why: str) -> None:
        super().__init__(f"run {run.id} of {run.job} {why}")
        self.run_id = run.id


def _claimed(owner: str, job: Job, now: float) -> dict[str, Any]:
    return {
        "status": Status.RUNNING,
        "manual": True,
        "owner": owner,
        "claim": uuid4().hex,
        "wake_at": None,
        "started_at": now,
        "deadline": now + job.deadline,
    }


def _insert(conn: Connection, job: Job, owner: str, now: float, slot: float, **values: Any) -> int:
    insert_new(conn, "jobs", [{"name": job.name}])
    row = new_run(job, slot, **{"key": None, **_claimed(owner, job, now), **values})
    return insert_one(conn, "runs", row)


def start(
    conn: Connection,
    job: Job,
    owner: str,
    now: float,
    slot: float | None = None,
    given: Sequence[NewStep] = (),
    trial: bool = False,
) -> Run:
    if slot is not None and not trial:
        query = f"SELECT id FROM runs WHERE {_SAME_SLOT} AND {OF_A_SLOT} AND {OPEN}"
        if other := conn.value(query, job=job.name, slot=slot):
            raise UsageError(f"run {other} is doing that slot; `tiercron cancel {other}` ends it")
    slot = now if slot is None else slot
    run_id = _insert(conn, job, owner, now, slot, trigger=Trigger.MANUAL, trial=trial)
    steps.give(conn, run_id, [marks.as_given(job, step) for step in given])
    return get(conn, run_id)


def retry(
    conn: Connection, run_id: int, job: Job, owner: str, now: float, fresh: bool = False
) -> Run:
    """Reopen a run that did not end well. It keeps its row, its attempts and its good steps."""
    run = get(conn, run_id)
    if run.finished_at is None:
        raise UsageError(f"run {run_id} is still {run.status}; `tiercron cancel {run_id}` ends it")
    if run.status == Status.OK:
        raise UsageError(
            f"run {run_id} was ok; for a fresh run, use `tiercron run {quote(run.job)}`"
        )
    if run.slots > 1:
        raise UsageError(
            f"run {run_id} stands for {run.slots} slots; `tiercron backfill` runs them"
        )
    if other := _replaced_by(conn, run):
        raise UsageError(
            f"the slot of run {run_id} has another run, {other.id}, which is {other.status}; "
            f"`tiercron run {quote(run.job)} --slot TIME` would deliver it a second time"
        )
    if run.trigger == Trigger.REPLAY and job.input_names and not run.has_steps:
        raise UsageError(f"run {run_id} is a replay whose inputs are no longer kept; replay again")
    if run.status == Status.PARTIAL and run.items_ok is None and not fresh:
        fix = "`--fresh` reads its inputs again"
        raise UsageError(f"run {run_id} has delivered its one answer already; {fix}")
    remembers = job.for_each and job.inputs[job.for_each].only_new
    if run.status == Status.PARTIAL and not (run.has_steps or fresh or remembers):
        fix = "`--fresh` does and delivers every item again"
        raise UsageError(f"run {run_id} no longer knows which items it has delivered; {fix}")
    if _may_have_acted(run, job) and not fresh:
        fix = "`--fresh` starts its conversation anew, and may repeat an action"
        raise UsageError(f"run {run_id} no longer knows what its agent has done; {fix}")
    acted = steps.has_acted(conn, run_id)
    if not (fresh or acted) and (other := _acted_in_its_place(conn, run, job)):
        fix = f"`tiercron retry {other.id}` goes on from there"
        raise UsageError(f"the agent of run {other.id} has acted for the same slot; {fix}")
    confirmations.forget_ended(conn)
    steps.mark_unknown(conn, run_id)
    stored = steps.of_run(conn, run_id)
    # A run that had nothing to do would only find the same in its stored inputs.
    again = fresh or (found_nothing(run) and not acted)
    if fresh:
        batches.forget_results(conn, run_id)
    kept = {step.key for step in stored if (_given(run, step) if again else _reusable(step))}
    steps.drop(conn, run_id, [step.key for step in stored if step.key not in kept])
    values = _claimed(owner, job, now) | dict.fromkeys(["finished_at", "reason", "waiting_since"])
    values |= {"interruptions": 0, "interruptions_at_item": None}
    update(conn, "runs", run_id, values)
    return get(conn, run_id)


def _may_have_acted(run: Run, job: Job) -> bool:
    """For an agent's run whose steps are no longer kept."""
    ran = run.started_at is not None and not (run.trial or found_nothing(run))
    return bool(ran and not run.has_steps and job.tools and job.tools.may_act)


def _last_to_act(conn: Connection, among: Sequence[Run], job: Job) -> Run | None:
    acted = (run for run in among if _may_have_acted(run, job) or steps.has_acted(conn, run.id))
    return max(acted, key=lambda run: run.started_at or 0, default=None)


def _acted_in_its_place(conn: Connection, run: Run, job: Job) -> Run | None:
    found = summaries(conn, f"{_SAME_SLOT} AND {OF_A_SLOT}", job=run.job, slot=run.slot)
    others = [other for other in found if other.id != run.id]
    return _last_to_act(conn, others, job) if len(others) < len(found) else None


def _replaced_by(conn: Connection, run: Run) -> Run | None:
    """Another run that has done this one's slot, or is doing it."""
    if run.trial or run.trigger == Trigger.WEBHOOK:
        return None
    kind = OF_A_SLOT
    if run.trigger in (Trigger.AFTER, Trigger.MANUAL):
        # Each run of one cause has its own items.
        after = run.trigger == Trigger.AFTER
        own = followers.caused_by(followers.cause_of(run)) if after else "FALSE"
        # It may have been started on purpose for a slot that was already ok.
        kind = f"""
            (trigger = 'after' OR {WITH_SLOT if after else OF_A_SLOT}) AND NOT {own}
            AND ({OPEN} OR id > :id OR finished_at > :began)
        """
    others = f"{_SAME_SLOT} AND {OK_OR_OPEN} AND id != :id AND {kind}"
    began = run.started_at or run.finished_at
    return first_run(conn, others, job=run.job, slot=run.slot, id=run.id, began=began)


def _reusable(step: Step) -> bool:
    """An approval is asked for again, since its "no" may be why the run is being retried."""
    return step.status == StepStatus.OK and step.key != APPROVAL


def _given(run: Run, step: Step) -> bool:
    """Whether a webhook, `--input` or a replay gave the run this input, which it cannot read."""
    gives = run.trigger in (Trigger.WEBHOOK, Trigger.MANUAL, Trigger.REPLAY)
    gives = gives or step.key == followers.RECOVERED
    return gives and step.kind == StepKind.INPUT and step.digest is None


def replay(conn: Connection, source: Run, job: Job, owner: str, now: float) -> Run:
    """A trial of the job on what an earlier run read, and on what side tasks made of that."""
    stored = [step for step in steps.of_run(conn, source.id) if step.status == StepStatus.OK]
    read = {step.key for step in stored if step.kind == StepKind.INPUT}
    if job.input_names and not read:
        raise UsageError(
            f"run {source.id} has no stored inputs: it read none, or they are past `keep_inputs` "
            f"or `input_storage`. `tiercron run {quote(job.name)} --no-deliver` tries the job on "
            "new ones"
        )
    for name, spec in job.inputs.items():
        if isinstance(spec, CommandInput) and f"input/{name}" not in read:
            raise UsageError(f"run {source.id} has no input {name}, and a replay reads no command")
    run_id = _insert(conn, job, owner, now, source.slot, trigger=Trigger.REPLAY, trial=True)
    keys = [step.key for step in stored if step.key.partition("/")[0] not in _AFTER_THE_INPUTS]
    steps.copy(conn, source.id, run_id, keys)
    steps.pin_inputs(conn, run_id)
    return get(conn, run_id)


def slots_done(conn: Connection, job: str, first: float, last: float) -> dict[float, int]:
    """Those in this range that have an ok run, each with the id of its latest."""
    query = f"""
        SELECT slot, id FROM runs
        WHERE job = :job AND slot BETWEEN :first AND :last AND {REAL} AND {HAS_OUTPUT} ORDER BY id
    """
    return dict(conn.tuples(query, job=job, first=first, last=last))


def leases(conn: Connection, job: str) -> set[tuple[int, float | None]]:
    """The claimed runs that a backfill or a retry may meet, each with its owner's lease."""
    query = f"""
        SELECT runs.id, lease_until FROM runs LEFT JOIN owners ON owners.id = runs.owner
        WHERE {OPEN} AND owner IS NOT NULL AND (job = :job OR manual AND trigger = 'after')
    """
    return set(conn.tuples(query, job=job))


def _leave_if_interrupted(conn: Connection, run: Run, job: Job) -> None:
    acted = any(step.status == StepStatus.STARTED for step in steps.of_run(conn, run.id))
    # The reason is still there when the steps are no longer kept.
    if job.prompt is not None and (acted or _may_have_acted(run, job)):
        fix = f"see what it did, then `tiercron retry {run.id}`"
        raise LeftAlone(run, f"may have been stopped in the middle of an action; {fix}")
    if not job.rerun and (acted or f"during its step `{OUTPUT}`" in (run.reason or "")):
        fix = f"see what it did, then `tiercron retry {run.id}`"
        raise LeftAlone(run, f"was interrupted while its command or plugin ran; {fix}")


def follower_is_owed(conn: Connection, run: Run, job: Job, now: float) -> bool:
    """Whether a backfill is to retry this run of a job that says `after`."""
    stopped = run.status in LOST or (run.status == Status.SKIPPED and not found_nothing(run))
    if not stopped or job.name in pauses.read(conn, now) or _replaced_by(conn, run):
        return False
    _leave_if_interrupted(conn, run, job)
    if job.runs_on:
        fix = f"`tiercron retry {run.id}` on a machine labelled {job.runs_on} runs it"
        raise LeftAlone(run, f"is {run.status}; {fix}")
    return True


def backfill(conn: Connection, job: Job, owner: str, now: float, slot: float) -> Run | None:
    """It goes on from what a failed run of the slot had read. None if the slot is done by now."""
    # Two at once would run slots out of order, and try each other's failures again.
    busy = f"""
        SELECT id FROM runs WHERE job = :job AND {OPEN} AND trigger = 'backfill'
            AND owner IN (SELECT id FROM owners WHERE lease_until > :now)
    """
    if other := conn.value(busy, job=job.name, now=now):
        raise UsageError(f"another backfill of {job.name} is under way, at run {other}")
    if slots_done(conn, job.name, slot, slot):
        return None
    earlier = summaries(conn, f"{_SAME_SLOT} ORDER BY id DESC", job=job.name, slot=slot)
    if busy_run := next((run for run in earlier if run.finished_at is None), None):
        where = "in another process" if busy_run.owner else "for the daemon"
        raise LeftAlone(busy_run, f"is still {busy_run.status} {where}")
    if acted := _last_to_act(conn, earlier, job):
        # In a copy, each of the two runs could go on without knowing what the other had done.
        _leave_if_interrupted(conn, acted, job)
        return retry(conn, acted.id, job, owner, now)
    if earlier:
        _leave_if_interrupted(conn, max(earlier, key=lambda run: run.started_at or 0), job)
    if own := next((run for run in earlier if run.trigger == Trigger.BACKFILL), None):
        return retry(conn, own.id, job, owner, now)
    run_id = _insert(conn, job, owner, now, slot, trigger=Trigger.BACKFILL, key=slot_key(slot))
    if failed := next((r for r in earlier if r.has_steps and not found_nothing(r)), None):
        good = (s for s in steps.of_run(conn, failed.id) if _reusable(s) and not _given(failed, s))
        steps.copy(conn, failed.id, run_id, [step.key for step in good])
    return get(conn, run_id)


def take(conn: Connection, run_id: int, job: Job, owner: str, now: float) -> Run | None:
    """Take a queued or waiting run that no daemon is there to start, unless its job is paused."""
    insert_new(conn, "jobs", [{"name": job.name}])
    paused = job.name in pauses.read(conn, now)
    if paused and not get(conn, run_id).waits_for:  # A person has just let that one go on.
        return None
    if not (free := first_run(conn, f"id = :id AND {UNOWNED}", id=run_id)):
        return None
    started = {"started_at": free.started_at or now}
    update(conn, "runs", run_id, _claimed(owner, job, now) | started)
    return get(conn, run_id)
