"""Runs that a command starts and waits for."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from tiercron.alerts.runs import failure
from tiercron.config.catalog import job_names, read_followers
from tiercron.config.followers import unloaded_followers
from tiercron.config.job import Job
from tiercron.core.errors import UsageError
from tiercron.core.outcomes import LOST, WITH_OUTPUT, Status, StepKind, Trigger
from tiercron.engine.assembly import Engine
from tiercron.runs.runner import ByHand, Runner
from tiercron.store import batches, followers, manual_runs, outbox, runs, steps
from tiercron.store.blobs import Document
from tiercron.store.manual_runs import LeftAlone
from tiercron.store.runs import RunResult
from tiercron.store.tables import Run

_MOST_SLOTS = 10_000
_MOST_FAILURES = 5
_NOT_FILLED = (*LOST, Status.WAITING)
_NOT_ENDED = "The batch has not ended yet, so some answers may be paid for twice."


class Session:
    """Each method returns the ids of the runs that were asked for, once they have ended."""

    def __init__(self, engine: Engine, how: ByHand, *, runs_followers: bool) -> None:
        """With `runs_followers`, no daemon is there to start the jobs that say `after`."""
        self._engine, self._runtime, self._how = engine, engine.runtime, how
        self._runs_followers, self._noted = runs_followers, set[str]()
        self._runner = Runner(engine, lambda name: self._followers.get(name, ()))

    @cached_property
    def _followers(self) -> dict[str, list[Job]]:
        return read_followers(self._runtime.home)

    @property
    def _me(self) -> tuple[str, float]:
        return self._runtime.owner, self._runtime.clock()

    async def run(
        self, job: Job, slot: float | None, given: Mapping[str, Path | str], *, trial: bool
    ) -> list[int]:
        results: dict[str, Document] = {}
        if job.ready_by and job.for_each and not (trial or given):
            await self._mind_batches(job)
        if given:
            from tiercron.runs.inputs.given import read_given

            results = await read_given(self._engine, job, given, self._how.limit)
        now = self._runtime.clock()
        done = [await asyncio.to_thread(steps.given, *each, now) for each in results.items()]
        store = self._runtime.store
        row = await store.write(manual_runs.start, job, *self._me, slot, done, trial)
        return (await self._perform(row, job, self._how))[:1]

    async def _mind_batches(self, job: Job) -> None:
        """Do not pay for new items that a batch has, or has answered."""
        its = [b for b in await self._runtime.store.read(batches.unfinished) if b.job == job.name]
        careful = job.inputs[job.for_each or ""].only_new and not self._how.force
        if careful and (out := next((batch.run for batch in its if batch.awaited), None)):
            raise UsageError(
                f"run {out} has new items in a batch, and this run would pay for them again. "
                f"Wait for it; or `tiercron cancel {out}` first, which keeps what it has answered; "
                "or add `--force`"
            )
        for run_id in {batch.run for batch in its if not batch.awaited}:
            if await self._collect_batches(run_id):
                continue
            if careful:
                raise UsageError(
                    f"the batch of run {run_id} has not ended yet, and this run would pay for its "
                    "answers again. Try again in some minutes, or add `--force`"
                )
            self._how.say(_NOT_ENDED)

    async def retry(self, run_id: int, job: Job, fresh: bool) -> list[int]:
        """Also sends the run's `http` requests that were given up, which may be all it needs."""
        from tiercron.runs.delivery.http_delivery import with_current_headers

        await self._wait_for_dead_owners(job, only=run_id)
        runtime, update = self._runtime, partial(with_current_headers, job, self._runtime.home.env)
        hosts = await runtime.store.write(outbox.send_again, run_id, update, runtime.clock())
        for host in hosts:
            self._engine.outbox.hurry(host)
        try:
            await self._retry(run_id, job, fresh)
        except UsageError:
            if not hosts:
                raise
        return [run_id]

    async def _retry(self, run_id: int, job: Job, fresh: bool) -> list[int]:
        store = self._runtime.store
        if not await self._collect_batches(run_id):
            self._how.say(_NOT_ENDED)
        # `when` is not asked again once a run has got past it, perhaps with `--force`.
        stored = await store.read(steps.of_run, run_id)
        begun = not fresh and any(step.kind != StepKind.INPUT for step in stored)
        row = await store.write(manual_runs.retry, run_id, job, *self._me, fresh)
        how = replace(self._how, force=begun or row.trigger == Trigger.REPLAY)
        return await self._perform(row, job, how)

    async def _collect_batches(self, run_id: int) -> bool:
        """Fetch the answers that are paid for, as no daemon may have. False if more may come."""
        engine, found = self._engine, await self._runtime.store.read(batches.unfinished)
        if not any(batch.run == run_id and not batch.awaited for batch in found):
            return True
        from tiercron.failover.batches.worker import BatchWorker

        left = await BatchWorker(self._runtime, engine.gateway, engine.client).wind_up(run_id)
        return all(batch.state == "ended" for batch in left)

    async def go_on(self, run_id: int, job: Job) -> list[int]:
        """For a run that a person has let go on. It is left to the daemon, if there is one."""
        if not self._runs_followers or job.runs_on:
            return []
        row = await self._runtime.store.write(manual_runs.take, run_id, job, *self._me)
        if not row:
            return []
        how = replace(self._how, leaves_waiting=row.trigger != Trigger.MANUAL and not row.trial)
        return (await self._perform(row, job, how))[:1]

    async def replay(self, source: Run, job: Job, *, only_its_model: bool = False) -> list[int]:
        row = await self._runtime.store.write(manual_runs.replay, source, job, *self._me)
        stored = {step.key for step in await self._runtime.store.read(steps.of_run, row.id)}
        for name in job.inputs:
            if f"input/{name}" not in stored:
                self._how.say(f"Run {source.id} has no stored input {name}, so it is read now.")
        pin = str(job.model) if only_its_model and job.model else None
        return await self._perform(row, job, replace(self._how, only_model=pin))

    async def backfill(
        self, job: Job, first: float, last: float, show: Callable[[int, int, Run], None]
    ) -> list[int]:
        """The ids include those of followers, and of runs that were left although not ok."""
        store, zone = self._runtime.store, job.timezone or self._runtime.home.settings.timezone
        if job.schedule is None:
            fix = f"backfill {job.after}" if job.after else "use `tiercron run --slot`"
            raise UsageError(f"{job.name} has no schedule, and so no slots; {fix}")
        last = min(last, self._runtime.clock())
        slots = job.schedule.between(first - 0.5, last, zone, _MOST_SLOTS)
        if slots.count > _MOST_SLOTS:
            raise UsageError(f"that range has {slots.count:,} slots; the limit is {_MOST_SLOTS:,}")
        await self._wait_for_dead_owners(job)
        done = await store.read(manual_runs.slots_done, job.name, first, last)
        count, ids, number, failures = len(set(slots.newest) - set(done)), list[int](), 0, 0
        for slot in slots.newest:
            if failures == _MOST_FAILURES:
                left = f"{count - number} slots" if number < count else "later followers"
                why = f"Stopped after {failures} failures in a row"
                self._how.say(f"{why}; {left} are left for the next backfill.")
                break
            left_alone: list[int] = []
            if slot in done:
                ran = await self._follow(done[slot], job, left_alone)
            else:
                number += 1
                ran = await self._fill(job, slot, left_alone)
            ended = [await store.read(runs.get, run_id) for run_id in ran]
            if ended and slot not in done:
                show(number, count, ended[0])
            if ended:
                failures = failures + 1 if any(run.status in _NOT_FILLED for run in ended) else 0
            ids += ran + left_alone
        return ids

    async def _wait_for_dead_owners(self, job: Job, only: int | None = None) -> None:
        """A live owner soon renews its lease. A dead one's runs are recovered when it ends."""
        store = self._runtime.store
        leases = await store.read(manual_runs.leases, job.name)
        doubted = {lease for lease in leases if only in (None, lease[0])}
        if doubted:
            self._how.say(f"Waiting to see whether run {min(doubted)[0]} still has a process.")
        while doubted:
            await asyncio.sleep(0.5)
            doubted &= await store.read(manual_runs.leases, job.name)

    async def _fill(self, job: Job, slot: float, left_alone: list[int]) -> list[int]:
        try:
            row = await self._runtime.store.write(manual_runs.backfill, job, *self._me, slot)
        except LeftAlone as error:
            self._how.say(str(error))
            left_alone.append(error.run_id)
            return []
        return await self._perform(row, job, self._how) if row else []

    async def _perform(self, row: Run, job: Job, how: ByHand) -> list[int]:
        """Returns its id, and then those of the followers that ran here."""
        if not row.trial and job.name not in self._noted:
            self._noted.add(job.name)
            await self._note_followers(job)
        result = await self._runner.perform(row, job, how)
        ok = result.status in WITH_OUTPUT and not row.trial
        return [row.id, *(await self._follow(row.id, job) if ok else ())]

    async def _note_followers(self, job: Job) -> None:
        """No daemon may have seen the files as they are now."""
        store, home = self._runtime.store, self._runtime.home
        stored = (await store.read(followers.of, [job.name], self._runtime.clock())).get(
            job.name, ()
        )
        now: dict[str, str | None] = {f.name: job.name for f in self._followers.get(job.name, ())}
        now |= unloaded_followers(home, job.name, stored, now)
        if changes := {n: after for n, after in now.items() if bool(after) != (n in stored)}:
            await store.write(followers.note, changes)

    async def _fail_absent(self, run: Run, job: Job) -> None:
        """With no daemon, nothing would wait for the follower's file, so its run fails now."""
        store, about = self._runtime.store, f"{run.job}, which runs after {job.name}: run {run.id}"
        placeholder = followers.placeholder(run.job)
        if not self._runs_followers:
            self._how.say(f"{about} waits for its file, which is broken or missing")
        elif taken := await store.write(manual_runs.take, run.id, placeholder, *self._me):
            result = RunResult(Status.FAILED, "its file is broken or missing")
            await self._runner.perform(taken, result)
            self._engine.tracker.expect(failure(taken, result))
            self._how.say(f"{about} failed: {result.reason}")
            if run.job not in job_names(self._runtime.home):  # It may be gone for good.
                await store.write(followers.note, {run.job: None})

    async def _follow(
        self, run_id: int, job: Job, left_alone: list[int] | None = None
    ) -> list[int]:
        """Run an ok run's followers. With `left_alone`, also retry those that did not end ok."""
        store, say, ids = self._runtime.store, self._how.say, list[int]()
        loaded = {follower.name: follower for follower in self._followers.get(job.name, ())}
        for queued in (started := await store.read(followers.runs_after, run_id)):
            if not (follower := loaded.get(queued.job)):
                if queued.finished_at is None:
                    await self._fail_absent(queued, job)
                continue
            about = f"{follower.name}, which runs after {job.name}: run {queued.id}"
            here, ran = self._runs_followers and not follower.runs_on, list[int]()
            if left_alone is not None and queued.status in WITH_OUTPUT:
                ids += await self._follow(queued.id, follower, left_alone)
            elif left_alone is not None and queued.finished_at is not None:
                try:
                    now = self._runtime.clock()
                    if await store.read(manual_runs.follower_is_owed, queued, follower, now):
                        ran = await self._retry(queued.id, follower, fresh=False)
                except LeftAlone as error:
                    say(str(error))
                    left_alone.append(queued.id)
            elif here and (
                taken := await store.write(manual_runs.take, queued.id, follower, *self._me)
            ):
                ran = await self._perform(
                    taken, follower, replace(self._how, force=False, limit=None)
                )
            elif queued.finished_at is not None:
                if not any(other.job == queued.job and other.id > queued.id for other in started):
                    say(f"{about} has ended already, and is not started again")
            else:
                say(f"{about} is {'running' if queued.owner else 'queued for the daemon'}")
            if ran:
                ended = await store.read(runs.get, queued.id)
                say("; ".join(filter(None, (f"{about}: {ended.status}", ended.reason))))
            ids += ran
        return ids
