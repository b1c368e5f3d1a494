"""The life of a claimed run, and what becomes of it however it stops."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf

from tiercron.alerts import runs as run_alerts
from tiercron.alerts.subjects import Kind
from tiercron.config.job import Job
from tiercron.core.errors import Blocked, Failed, NotNow, StoreError, TiercronError, UsageError
from tiercron.core.frozen import frozen
from tiercron.core.logs import log
from tiercron.core.outcomes import Status
from tiercron.engine.assembly import Engine
from tiercron.llm.structured import strip_fences
from tiercron.runs import prompt
from tiercron.runs.commit import NEEDS_ALERT, Committed, Ending, commit
from tiercron.runs.delivery import run_delivery
from tiercron.runs.delivery.run_delivery import Delivery
from tiercron.runs.job_run import JobRun, MakeOutput
from tiercron.runs.memory import Memory, RunMemory
from tiercron.runs.prepared import PreparedJob
from tiercron.runs.results import doubts_about, inspect_failure, result_of, without_details
from tiercron.store import batches, runs, steps
from tiercron.store.outputs import NO_ITEMS, UNCHANGED
from tiercron.store.owners import PollState
from tiercron.store.runs import RunResult
from tiercron.store.tables import Run


class Skipped(Failed):
    """There is nothing to do."""


async def run_job(run: JobRun, force: bool) -> Delivery:
    """A run, from the top. After a wait or a crash, its finished steps answer from the store."""
    job = run.job
    await run.recall_actions()
    if run.prepared.reads:
        from tiercron.runs.inputs import input_steps

        await input_steps.read(run)
        # A run that has waited as planned got past `when` before, perhaps with `--force`.
        begun = run.has_acted or bool(run.row and run.row.waits_for in ("confirm", "batch"))
        if why := await input_steps.nothing_to_do(run, force=force or begun):
            raise Skipped(why)
        await prompt.extract(run)
    if job.ready_by or await _has_batches(run):
        from tiercron.runs.ready_by import use_discounts

        await use_discounts(run)
    output = _maker_of_output(run)
    if job.for_each:
        from tiercron.runs.items.each_item import EachItem

        return await EachItem(run, output).deliver()
    digest = run.output_digest()
    try:
        run.output = await output(run, digest)
    except Failed as error:
        if job.prompt is None or job.is_agent or run.has_acted or not run.items.lists:
            raise
        from tiercron.runs.items.refused_items import output_without_them

        run.output = await output_without_them(run, digest, error)
    if job.json_schema is not None:
        run.output = run.output | {"text": strip_fences(run.output["text"])}
    await run.gateway.inspect(run.caller, run.output["text"], job.agent, "the output")
    wanted = job.deliver or job.deliver_if or job.approve or job.title
    return await run_delivery.prepare(run) if wanted else Delivery()


async def _has_batches(run: JobRun) -> bool:
    """From before `ready_by` was taken out of its job."""
    row = run.row
    if not row or not (row.waiting_since or row.interruptions or row.manual):
        return False  # This is its first start.
    return bool(await run.runtime.store.read(batches.of_run, row.id))


def _maker_of_output(run: JobRun) -> MakeOutput:
    if run.job.is_agent or run.has_acted:  # An edit may have taken all its tools away.
        from tiercron.runs.agent.agent import Agent

        return Agent(run).output
    if run.job.prompt is None:
        from tiercron.runs import programs

        return programs.output
    return prompt.output


@frozen
class ByHand:
    """How a run goes when a command waits for it."""

    wait: float
    """How long it stays for a route to return."""
    in_full: bool
    """Also when none is expected in that time: a key may be added or reset."""
    say: Callable[[str], None]
    force: bool = False
    only_model: str | None = None
    """As in a `Caller`."""
    limit: int | None = None
    progress: Callable[[int, int], None] | None = None
    leaves_waiting: bool = False
    """With no route, the run is left for a daemon, and does not fail."""


class Runner:
    def __init__(
        self, engine: Engine, followers: Callable[[str], Sequence[Job]] = lambda _: ()
    ) -> None:
        """`followers` gives the jobs that say `after` a job."""
        self._engine, self._runtime, self._pools = engine, engine.runtime, engine.gateway.pools
        self._followers, self._memory = followers, Memory()
        self._working: dict[tuple[int, str | None], tuple[float, asyncio.Timeout]] = {}
        self._prepared: dict[str, PreparedJob] = {}
        self._claims: int | None = None
        self._checking: asyncio.Task[None] | None = None
        self._unmeasured: float = inf
        """The bytes of steps stored since `input_storage` was last enforced."""
        engine.listeners.append(self._on_poll)

    async def perform(
        self, row: Run, job: Job | RunResult, by_hand: ByHand | None = None
    ) -> RunResult:
        """Take the run as far as it goes, and commit how it stopped; or commit the result given."""
        clock, memory = self._runtime.clock, RunMemory(self._memory, self._runtime.parked)
        try:
            if isinstance(job, RunResult):
                job = await self._noting_actions(row, job)
                kept = {"has_steps": row.has_steps, "sensitive_reason": row.sensitive_reason}
                ending = Ending(row, replace(job, **kept), clock())  # type: ignore[arg-type]
            else:
                ending = await self._ending(row, job, by_hand, memory)
            result, committed = ending.result, await self._runtime.store.batch(commit, ending)
        finally:
            await memory.release()
        if committed is None:
            log("run.taken_over", logging.WARNING, run=row.id, job=row.job)
            return result
        result = committed.result
        if result.status != Status.WAITING or without_details(result.reason) != without_details(
            row.reason
        ):
            level = logging.WARNING if result.status in NEEDS_ALERT else logging.INFO
            about = {"run": row.id, "job": row.job, "model": result.model, "reason": result.reason}
            log(f"run.{result.status}", level, **about)
        if isinstance(job, Job) and result.status != Status.WAITING and not row.trial:
            self._tell_tracker(ending, job, committed)
        for message in ending.messages:
            self._engine.outbox.hurry(message.target)
        return result

    async def _noting_actions(self, row: Run, result: RunResult) -> RunResult:
        read = self._runtime.store.read
        skipped = result.status == Status.SKIPPED
        acted = skipped and await read(steps.acted_on, row.id) is not None
        return replace(result, reason=f"{result.reason}{runs.HAD_ACTED}") if acted else result

    async def _ending(
        self, row: Run, job: Job, by_hand: ByHand | None, memory: RunMemory
    ) -> Ending:
        runtime, settings = self._runtime, self._runtime.home.settings
        try:
            run = JobRun(
                runtime, self._engine.gateway, job, row.slot, row, self._prepare(job), memory
            )
        except UsageError as error:  # Its last good version names an agent that is gone.
            result = RunResult(Status.FAILED, str(error), has_steps=row.has_steps)
            return Ending(row, result, runtime.clock())
        result, sent = await self._outcome(row, run, by_hand)
        # Adding up all that is stored is slow, so it is done once for each hundredth of the limit.
        self._unmeasured += run.bytes_stored
        measure = self._unmeasured >= settings.input_storage / 100
        self._unmeasured = 0 if measure else self._unmeasured
        items, unsaved = run.items, await run.take_unsaved()
        if items.delivered and result.status == Status.PARTIAL:
            unsaved.append(items.delivered)
        if items.not_done and result.status != Status.WAITING:
            unsaved.append(items.not_done)
        return Ending(
            row,
            replace(result, title=sent.title) if sent.title else result,
            runtime.clock(),
            job,
            unsaved,
            sent.messages,
            self._followers(job.name),
            settings.keep_inputs if job.keep_inputs is None else job.keep_inputs,
            settings.input_storage if measure else None,
            sent.distinctive_lines,
            items.outcomes,
            run.prepared.item_recipe if items.outcomes else "",
            items.missing if any(spec.optional for spec in job.inputs.values()) else None,
            unconfirmed=run.unconfirmed,
            batches=run.caller.discounts.awaited if run.caller.discounts else None,
            settings=settings,
            recovered=items.recovered,
            doubts=doubts_about(row, run, result.status),
        )

    def _prepare(self, job: Job) -> PreparedJob:
        known, settings = self._prepared.get(job.name), self._runtime.home.settings
        if known is None or known.plan.job is not job or known.plan.settings is not settings:
            known = self._prepared[job.name] = PreparedJob.of(settings, job)
        return known

    async def _outcome(
        self, row: Run, run: JobRun, by_hand: ByHand | None
    ) -> tuple[RunResult, Delivery]:
        """Turn whatever stops the run into a result."""
        clock, returns, caller = self._runtime.clock, self._pools.returns, run.caller
        failure: TiercronError
        try:
            async with run.closing, asyncio.timeout(row.deadline - clock()) as limit:
                self._working[row.id, row.claim] = row.deadline, limit
                await run.load()
                sent = await (
                    self._attended(run, by_hand) if by_hand else run_job(run, force=False)
                )
            shortfall = run.items.shortfall
            return result_of(row, run, Status.PARTIAL if shortfall else Status.OK, shortfall), sent
        except Skipped as error:
            return result_of(row, run, Status.SKIPPED, error), Delivery()
        except NotNow as error:
            # A route may have come back while this run was still on its way here.
            returned = self._pools.returns != returns and not error.waits_for
            wake_at = clock() if returned else error.retry_at
            result = result_of(row, run, Status.WAITING, error)
            return replace(
                result, wake_at=wake_at, output=None, waits_for=error.waits_for
            ), Delivery()
        except StoreError:
            raise
        except TiercronError as error:
            await inspect_failure(run, failure := error)
        except TimeoutError:
            failure = Failed("the deadline passed while it ran")
            if run.memory.cut_short:
                failure = Failed("the deadline passed while it waited for memory for its inputs")
            elif run.job.is_agent and (acting := run.unfinished_action):
                failure = Failed(f"the deadline passed during its step `{acting}`")
            elif held := caller.held_by:
                failure = Failed(f"the deadline passed: {held}", causes=held.causes)
        except Exception as error:
            name = type(error).__name__
            if caller.sensitive_reason:  # An exception's message may quote the text.
                error = RuntimeError(name).with_traceback(error.__traceback__)
            log("run.crashed", logging.ERROR, run=row.id, job=row.job, exc_info=error)
            failure = Failed(f"a fault in tiercron ({name}); see the log")
        finally:
            self._working.pop((row.id, row.claim), None)
        status = Status.BLOCKED if isinstance(failure, Blocked) else Status.FAILED
        return result_of(row, run, status, failure), Delivery()

    async def _attended(self, run: JobRun, by_hand: ByHand) -> Delivery:
        until, said = self._runtime.clock() + by_hand.wait, ""
        run.caller.only_model = by_hand.only_model
        run.items.limit, run.items.progress = by_hand.limit, by_hand.progress

        def waiting(error: NotNow | None) -> None:
            nonlocal said
            if error and said != (said := without_details(str(error))):
                by_hand.say(f"waiting: {error}")

        async def attempt() -> Delivery:
            run.caller.wait_until, run.notes = until if run.job.plugin else None, []
            return await run_job(run, by_hand.force)

        try:
            hopeless = not by_hand.in_full
            return await run.gateway.keep_trying(attempt, until, waiting, only_if_expected=hopeless)
        except NotNow as error:
            if error.waits_for or by_hand.leaves_waiting:
                raise
            if run.job.for_each in run.items.lists:
                run.items.given_up = error
                return await attempt()
            raise Failed(str(error), causes=error.causes, quotes=error.quotes) from None

    def _tell_tracker(self, ending: Ending, job: Job, committed: Committed) -> None:
        runtime, tracker = self._runtime, self._engine.tracker
        row, result = ending.run, committed.result
        events = list(ending.doubts)
        if committed.missing_for_long:
            events.append(run_alerts.sources_missing(job.name, committed.missing_for_long))
        for event in events:
            tracker.expect(event)
        if tracker.any_unresolved:
            ok = result.status == Status.OK
            shown = (Kind.ACTION, ok), (Kind.TOOLS, ok), (Kind.SOURCE, result.digest)
            well = {kind.of(job.name) for kind, works in shown if works}
            tracker.heal(well.difference(event.subject for event in events))
        if result.status in NEEDS_ALERT:
            tracker.expect(run_alerts.failure(row, result))
            return
        if not tracker.any_unresolved:
            return
        tracker.heal_for(job.name, Kind.MISSED, Kind.WAITING)
        # A skip proves that the job works only if its last good output still stands.
        works = result.status == Status.OK or result.reason in (UNCHANGED, NO_ITEMS)
        if works and not committed.lost_since:
            tracker.heal([Kind.FAILED.of(job.name), Kind.BLOCKED.of(job.name)])
            tracker.heal_share_of(job.name, Kind.INTERRUPTED)
        if job.name in tracker.unresolved(Kind.OVERLAP):
            following = job.next_slot(row.started_at or 0, runtime.home.settings.timezone)
            if following is None or following > runtime.clock():
                tracker.heal([Kind.OVERLAP.of(job.name)])

    def _on_poll(self, state: PollState) -> None:
        now = self._runtime.clock()  # A timeout's own clock stands still during a suspend.
        self._cut([claim for claim, (deadline, _) in self._working.items() if deadline <= now])
        if state.claims != self._claims and not (self._checking and not self._checking.done()):
            self._claims = state.claims
            self._checking = asyncio.create_task(self._drop_lost())

    async def _drop_lost(self) -> None:
        """Stop work on runs that were cancelled, or recovered while this process was frozen."""
        ours = set(self._working)
        self._cut(ours - await self._runtime.store.read(runs.claims_of, self._runtime.owner))

    def _cut(self, claims: Iterable[tuple[int, str | None]]) -> None:
        for _, limit in filter(None, map(self._working.get, claims)):
            if not limit.expired():
                limit.reschedule(0)
