"""Take reports of trouble and of success, and post what is due to the outbox."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import inf

from tiercron.alerts import notices
from tiercron.alerts.audience import Audience
from tiercron.alerts.runs import update_fates
from tiercron.alerts.schedule import schedule_alerts
from tiercron.alerts.subjects import Kind, split
from tiercron.config.settings import Settings
from tiercron.core.logs import log
from tiercron.store import incidents, items, outbox
from tiercron.store.connection import Connection
from tiercron.store.incidents import IncidentEvent
from tiercron.store.runtime import Runtime
from tiercron.store.tables import Incident


class IncidentTracker:
    """The database decides what is said. The copy here spares each success a write."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._open: list[Incident] = []
        self._unresolved: dict[str, set[str]] = {}
        """The open incidents that are not healed, with their jobs."""
        self._fresh: dict[str, set[str]] = {}
        self._untold_since = inf
        """Since when a target has been owed an alert that others have had."""
        self.next_at = inf
        self.reported = False

    def report(self, event: IncidentEvent) -> asyncio.Future[None]:
        self.expect(event)
        return self._runtime.store.batch(incidents.report, (event, self._runtime.clock()))

    def expect(self, event: IncidentEvent) -> None:
        """Take note of trouble that is being stored in some other transaction."""
        if event.title:
            self.reported = True
            for known in self._unresolved, self._fresh:
                known.setdefault(event.subject, set()).update(event.jobs)

    @property
    def any_unresolved(self) -> bool:
        return bool(self._unresolved)

    def unresolved(self, kind: Kind) -> list[str]:
        """The names that incidents of this kind are about."""
        return [name for its, name in map(split, self._unresolved) if its is kind]

    def heal(self, subjects: Iterable[str]) -> None:
        for subject in subjects if self._unresolved else ():
            if self._unresolved.pop(subject, None) is not None:
                self._fresh.pop(subject, None)
                self.report(IncidentEvent(subject, healed=True))

    def heal_for(self, job: str, *kinds: Kind) -> None:
        """Heal the incidents of these kinds that list the job."""
        if self._unresolved:
            starts = tuple(kind.of() for kind in kinds)
            self.heal(
                [s for s, jobs in self._unresolved.items() if job in jobs and s.startswith(starts)]
            )

    def heal_share_of(self, job: str, kind: Kind) -> None:
        """An incident of this kind heals only when all of its jobs have."""
        for subject, jobs in list(self._unresolved.items()):
            if job in jobs and subject.startswith(kind.of()):
                jobs.remove(job)
                self._fresh[subject] = jobs
                self.report(IncidentEvent(subject, jobs={job: incidents.OK_SINCE}))
                self.heal(() if jobs else [subject])

    def end_removed(self, exists: Callable[[Incident], bool]) -> None:
        if gone := [i.subject for i in self._open if not i.removed and not exists(i)]:
            self._runtime.store.write(incidents.mark_removed, gone, self._runtime.clock())

    async def refresh(self) -> None:
        fresh: dict[str, set[str]] = {}
        self._fresh = fresh
        settings = self._runtime.home.settings
        self._open, untold = await self._runtime.store.write(_look, settings)
        self._unresolved = {
            incident.subject: incidents.troubled_jobs(incident)
            for incident in self._open
            if incident.healed_at is None
        } | fresh
        rules, now = settings.alerts, self._runtime.clock()
        self._untold_since = min(self._untold_since, now) if untold else inf
        due = schedule_alerts(self._open, rules, now, wait=True)
        self.next_at = min(due.next_at, self._untold_since + rules.group_wait)

    async def announce(self, *, wait: bool = True) -> None:
        runtime = self._runtime
        for title in await runtime.store.write(
            _announce, runtime.home.settings, runtime.clock(), wait
        ):
            log("alert", logging.WARNING, title=title.removeprefix("tiercron: "))
        await self.refresh()


def _items_left(conn: Connection, incident: Incident) -> dict[str, int]:
    kind, name = split(incident.subject)
    if kind is Kind.TOOLS:
        return {name: sum(items.counts(conn, items.Selection(name, tools_failed=True)).values())}
    if kind not in (Kind.FAILED, Kind.BLOCKED, Kind.INTERRUPTED):
        return {}
    jobs = list(incidents.jobs_of(incident)) if kind is Kind.INTERRUPTED else [name]
    return {job: items.counts(conn, items.Selection(job))[items.SET_ASIDE] for job in jobs}


def _look(conn: Connection, settings: Settings) -> tuple[list[Incident], bool]:
    if not (found := incidents.open_incidents(conn)):
        return [], False
    return found, bool(_owed(found, Audience(settings, incidents.chosen_targets(conn))))


def _owed(found: Iterable[Incident], audience: Audience) -> list[Incident]:
    """Those that were told, and have since come to concern more targets."""
    return [i for i in found if i.told_at is not None and not i.removed and audience.untold(i)]


def _announce(conn: Connection, settings: Settings, now: float, wait: bool) -> list[str]:
    update_fates(conn)
    found = incidents.open_incidents(conn)
    due = schedule_alerts(found, settings.alerts, now, wait=wait)
    audience = Audience(settings, incidents.chosen_targets(conn))
    new = [*due.new, *_owed(found, audience)]
    incidents.forget(conn, due.unneeded)
    incidents.mark(conn, due.new, told_at=now)
    for incident in new:
        incidents.mark_told(conn, incident, {*audience.told(incident), *audience.of(incident)})
    incidents.mark_reminded(conn, due.lasting, now)
    incidents.mark(conn, due.over, closed_at=now)

    def reminded(incident: Incident) -> list[str]:
        return [name for name in audience.of(incident) if name in audience.told(incident)]

    ended, titles = {incident.id for incident in due.over}, []
    left = {incident.subject: _items_left(conn, incident) for incident in due.over}
    recovery = partial(notices.recovery, items_left=left)
    for group, words, targets_of in (
        (due.over, recovery, audience.of_recovery),
        ([i for i in new if i.id not in ended], notices.alert, audience.untold),
        (due.lasting, notices.reminder, reminded),
    ):
        if group:
            titles.append(words(group, settings.timezone)[0])
            messages = [
                outbox.NewMessage(
                    name, *words(its, settings.timezone, partial(audience.jobs_for, name))
                )
                for name, its in _by_target(group, targets_of).items()
            ]
            outbox.post(conn, messages, now)
    return titles


def _by_target(
    group: Sequence[Incident], targets_of: Callable[[Incident], list[str]]
) -> dict[str, list[Incident]]:
    found = defaultdict(list)
    for incident in group:
        for name in targets_of(incident):
            found[name].append(incident)
    # A target that is down need not hear of it afterwards, if another can now.
    return {
        name: its
        for name, its in found.items()
        if any(it.subject != Kind.TARGET.of(name) or targets_of(it) == [name] for it in its)
    }
