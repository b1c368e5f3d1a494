"""When APScheduler fires, record every slot that is due. Catching up is the same step."""

import asyncio
import logging
import random
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from math import inf
from zoneinfo import ZoneInfo

from tiercron.alerts import runs as run_alerts
from tiercron.config.catalog import Catalog
from tiercron.config.job import Job
from tiercron.config.schedule import Schedule, Slots
from tiercron.core.clock import wall
from tiercron.core.logs import log
from tiercron.daemon.dispatch import Dispatcher
from tiercron.daemon.timer import Timer
from tiercron.store import health_reads, slots
from tiercron.store.connection import Connection
from tiercron.store.runtime import Runtime
from tiercron.store.slots import Due, Recorded

_When = tuple[Schedule, ZoneInfo]

_LONGEST_SETBACK = 3 * 3600
"""As in Debian's cron: a clock put back further than this was wrong, and is not waited for."""
_LASTING_OVERLAP = 900
_MOST_CAUGHT_UP = 100
_ON_TIME = 60
_FRESH_FOR = 3


class Timetable:
    """Jobs that share a schedule and a zone share one APScheduler job."""

    def __init__(self, runtime: Runtime, timer: Timer, dispatcher: Dispatcher) -> None:
        self._runtime, self._timer, self._dispatcher = runtime, timer, dispatcher
        self.next_slot = inf
        self._jobs: dict[_When, list[Job]] = {}
        self._next: dict[_When, float] = {}
        self._accounted: dict[str, float] = {}
        """For each job, the time up to which its slots have rows."""
        self._furthest = -inf
        self._names: frozenset[str] = frozenset()
        self._lock = asyncio.Lock()

    async def adopt(self, catalog: Catalog) -> None:
        runtime, zone = self._runtime, catalog.home.settings.timezone
        groups: dict[_When, list[Job]] = defaultdict(list)
        for job in catalog.jobs.values():
            if job.schedule and job.enabled:
                groups[job.schedule, job.timezone or zone].append(job)
        schedules = dict.fromkeys(catalog.jobs, "")
        for when, jobs in groups.items():
            schedules |= dict.fromkeys((job.name for job in jobs), slots.schedule_id(*when))
        # A job that this host has never had may be another host's newer file.
        had, shared = self._names, runtime.store.database.shared

        def gone(name: str) -> bool:
            return name not in catalog.names and (name in had or not shared)

        async with self._lock:
            await self._record()  # What is due by the old files is not lost to an edit.
            await runtime.store.write(self._store_owed, groups, runtime.clock())
            runtime.store.write(slots.follow_edits, catalog.jobs, runtime.clock())
            self._accounted = await runtime.store.write(
                slots.sync_jobs, schedules, gone, runtime.clock()
            )
            for when in self._jobs.keys() - groups.keys():
                self._timer.remove(slots.schedule_id(*when))
            for when in groups.keys() - self._jobs.keys():
                self._schedule(when)
            self._jobs, self._names = dict(groups), catalog.names
            self._look_ahead()
        await self.record_due()

    @property
    def has_work(self) -> bool:
        return self._runtime.clock() >= self.next_slot or self._clock_was_put_back

    async def record_due(self) -> None:
        if self._lock.locked():
            return  # Its holder looks again when it has finished.
        async with self._lock:
            if self._clock_was_put_back:
                await self._rewind()
            while self._runtime.clock() >= self.next_slot:
                await self._record()

    @property
    def _clock_was_put_back(self) -> bool:
        return self._furthest > self._runtime.clock() + _LONGEST_SETBACK

    def _schedule(self, when: _When) -> None:
        self._timer.on_schedule(slots.schedule_id(*when), *when, self.record_due)

    def _look_ahead(self) -> None:
        self._next = {}
        for (schedule, zone), jobs in self._jobs.items():
            after = min(self._accounted[job.name] for job in jobs)
            self._next[schedule, zone] = schedule.next_after(after, zone) or inf
        self.next_slot = min(self._next.values(), default=inf)
        scheduled = (job.name for jobs in self._jobs.values() for job in jobs)
        self._furthest = max(map(self._accounted.__getitem__, scheduled), default=-inf)

    async def _rewind(self) -> None:
        now = self._runtime.clock()
        log("clock.put_back", logging.WARNING)
        await self._runtime.store.write(slots.rewind, now)
        self._accounted = {name: min(at, now) for name, at in self._accounted.items()}
        self._look_ahead()
        for when in self._jobs:
            self._schedule(when)

    async def _record(self) -> None:
        """What was due when an outage of the database began is not what is due at its end."""
        if not await self._record_within(_FRESH_FOR):
            await self._record_within(inf)

    async def _record_within(self, seconds: float) -> bool:
        """All that are due go in one transaction, so a job sees the run of one that it reads."""
        now = self._runtime.clock()
        fired = [when for when, at in self._next.items() if at <= now]

        @cache
        def since(when: _When, after: float) -> Slots:
            return when[0].between(after, now, when[1], _MOST_CAUGHT_UP + 1)

        # This repeats if another host had recorded only some of them, or a pause has ended.
        while dues := [
            _due(job, when[1], after, due, now)
            for when in fired
            for job in self._jobs[when]
            if (due := since(when, after := self._accounted[job.name])).count
        ]:
            recorded = await self._runtime.store.write(self._store, dues, now, now + seconds)
            if recorded is None:
                return False
            self._dispatcher.wake()
            self._accounted |= recorded.accounted
            self._furthest = max(self._furthest, *recorded.accounted.values())
            for gap in recorded.missed:
                log("slots.missed", logging.WARNING, job=gap.job.name, slots=_count(gap))
        for schedule, zone in fired:
            self._next[schedule, zone] = schedule.next_after(now, zone) or inf
        self.next_slot = min(self._next.values(), default=inf)
        return True

    def _store_owed(self, conn: Connection, groups: Mapping[_When, list[Job]], now: float) -> None:
        """A new schedule has no past, but for the slots that the one before it had too."""
        states, dues = {state.name: state for state in health_reads.job_states(conn)}, []
        for new, jobs in groups.items():
            for job in jobs:
                state = states.get(job.name)
                if not state or not state.schedule or state.schedule == slots.schedule_id(*new):
                    continue
                if (after := state.accounted) is not None and not state.removed_at:
                    old = slots.from_schedule_id(state.schedule, new[1])
                    owed = _common_slots(old, new, after, now)
                    dues += [_due(job, new[1], after, owed, now)] if owed.count else []
        if dues:
            self._store(conn, dues, now, inf)

    def _store(self, conn: Connection, dues: list[Due], now: float, by: float) -> Recorded | None:
        if self._runtime.clock() > by:
            return None
        self._dispatcher.expire(conn, now)  # An overdue run must not count as an overlap.
        recorded, zone = slots.record(conn, dues, now), self._runtime.home.settings.timezone
        events = [
            run_alerts.missed(due.job.name, f"{_count(due)} from {wall(due.missed.first, zone)}")
            for due in recorded.missed
            if due.missed and due.missed.first
        ]
        events += [
            run_alerts.overlapping(job, now - first)
            for job, first in recorded.overlapping.items()
            if now - first >= _LASTING_OVERLAP
        ]
        if events:
            run_alerts.report(conn, events, now)
        self._dispatcher.release(conn, now)
        return recorded


def _count(due: Due) -> int:
    return due.missed.count if due.missed else 0


def _common_slots(one: _When, other: _When, after: float, until: float) -> Slots:
    """Only the newest slots of each schedule are looked at."""
    found = sorted(
        {
            slot
            for (schedule, zone), (second, its_zone) in ((one, other), (other, one))
            for slot in schedule.between(after, until, zone, _MOST_CAUGHT_UP).newest
            if second.next_after(slot - 0.5, its_zone) == slot
        }
    )
    return Slots(len(found), min(found, default=None), tuple(found))


def _due(job: Job, zone: ZoneInfo, after: float, slots: Slots, now: float) -> Due:
    """Which due slots run, by `catch_up`, and which are missed.

    `slots` are those since `after`, with one more of the newest than can be caught up.
    """
    alive = [slot for slot in slots.newest if job.deadline_of(slot) > now]
    match job.catch_up:
        case "all":
            chosen = alive[-_MOST_CAUGHT_UP:]
        case "latest":
            chosen = alive[-1:]
        case "none":
            chosen = [slot for slot in alive[-1:] if now - slot <= _ON_TIME]
    missed = None
    if count := slots.count - len(chosen):
        missed = Slots(count, slots.first, (slots.newest[-len(chosen) - 1],))
    starts = [(slot, slot + _jitter(job, slot)) for slot in chosen]
    why = "tiercron was not running it when it was due, and "
    why += f"`catch_up: {job.catch_up}` leaves it" if alive else "its deadline has passed"
    return Due(job, after, slots.newest[-1], missed, why, starts, zone)


def _jitter(job: Job, slot: float) -> float:
    if not job.jitter:
        return 0
    return random.Random(f"{job.name} {slot}").uniform(0, min(job.jitter, job.deadline / 2))
