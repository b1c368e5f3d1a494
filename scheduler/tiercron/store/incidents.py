"""Open, add to, heal and close incidents. At most one is open for a subject."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from tiercron.config.job import Job
from tiercron.store.sql import bump, chunks, rows, upsert
from tiercron.store.tables import Incident, incidents, jobs

OPEN = incidents.c.closed_at.is_(None)

_FLAPPING = 6 * 3600
_ONE_NIGHT = 86400


@dataclass(frozen=True, slots=True)
class IncidentEvent:
    """Something is wrong now. Without a title it only adds `jobs` to an incident that is open."""

    subject: str
    title: str = ""
    body: str = ""
    jobs: Mapping[str, str] = field(default_factory=dict)
    settled: bool = True
    healed: bool = False
    """The subject has recovered. It is an event too, so that it stays in order with failures."""
    cause: str | None = None


def open_incidents(conn: Connection, subjects: Collection[str] | None = None) -> list[Incident]:
    query = select(incidents).where(OPEN)
    parts = (query.where(incidents.c.subject.in_(some)) for some in chunks([*(subjects or ())]))
    found = (rows(Incident, conn.execute(q)) for q in ([query] if subjects is None else parts))
    return sorted(chain.from_iterable(found), key=lambda incident: incident.id)


def jobs_of(incident: Incident) -> dict[str, str]:
    fates: dict[str, str] = json.loads(incident.jobs)
    return fates


def told_to(incident: Incident) -> list[str] | None:
    return None if incident.told_to is None else list(json.loads(incident.told_to))


def chosen_targets(conn: Connection) -> dict[str, list[str]]:
    """By job, its `alerts.to`. Any process may send an alert, and few have read all job files."""
    query = select(jobs.c.name, jobs.c.alerts_to).where(jobs.c.alerts_to.is_not(None))
    return {name: json.loads(names) for name, names in conn.execute(query)}


def note_targets(conn: Connection, loaded: Iterable[Job]) -> None:
    known, changes = chosen_targets(conn), []
    for job in loaded:
        names = None if job.alerts.to is None else list(job.alerts.to)
        if names != known.get(job.name):
            stored = None if names is None else json.dumps(names)
            changes.append({"name": job.name, "alerts_to": stored})
    if changes:
        upsert(conn, jobs, changes)
        bump(conn, "incidents")


def report(conn: Connection, events: Sequence[tuple[IncidentEvent, float]]) -> None:
    if not events:
        return
    known = {i.subject: i for i in open_incidents(conn, {t.subject for t, _ in events})}
    changes: dict[str, dict[str, Any]] = {}
    for event, now in events:
        values = changes.get(event.subject)
        if values is None:
            if incident := known.get(event.subject):
                values = {"jobs": jobs_of(incident), "settled_at": incident.settled_at}
            elif event.title:
                values = {"jobs": {}, "opened_at": now, "reminders": 0, "settled_at": None}
                values["relapses"] = _relapses(conn, event.subject, now)
                values |= _told_of(conn, event.cause, now) if event.cause else {}
            else:
                continue
            changes[event.subject] = values
        values["jobs"] |= event.jobs
        if event.healed:
            known_at = known[event.subject].healed_at if event.subject in known else None
            values["healed_at"] = values.get("healed_at", known_at) or now
        elif event.settled:
            values["settled_at"] = values["settled_at"] or now
        if event.title:
            values |= {"title": event.title, "body": event.body, "seen_at": now}
            values |= {"healed_at": None, "removed": False, "cause": event.cause}
    for subject, values in changes.items():
        values["jobs"] = json.dumps(values["jobs"])
        if subject in known:
            conn.execute(update(incidents).where(incidents.c.id == known[subject].id), values)
        else:
            conn.execute(insert(incidents), values | {"subject": subject})
    if changes:
        bump(conn, "incidents")


def _told_of(conn: Connection, cause: str, now: float) -> dict[str, Any]:
    """Who has heard today of other jobs that are failing from this cause, and when."""
    query = select(incidents.c.told_at, incidents.c.told_to).where(OPEN, incidents.c.cause == cause)
    query = query.where(incidents.c.healed_at.is_(None), incidents.c.told_at > now - _ONE_NIGHT)
    if not (same := rows(Incident, conn.execute(query.distinct()))):
        return {}
    names = sorted({name for incident in same for name in told_to(incident) or ()})
    return {"told_at": max(it.told_at or 0 for it in same), "told_to": json.dumps(names)}


def heal_provider(conn: Connection, provider: str | None, now: float) -> None:
    """End the incidents about this provider's keys, or all keys. The next refusal reopens them."""
    about = re.compile(rf"(key|pool):{re.escape(provider) if provider else '.*'}(/|$)")
    unresolved = [i for i in open_incidents(conn) if about.match(i.subject) and not i.healed_at]
    mark(conn, unresolved, healed_at=now)


def _relapses(conn: Connection, subject: str, now: float) -> int:
    last = select(incidents.c.relapses, incidents.c.closed_at).where(incidents.c.subject == subject)
    before = conn.execute(last.order_by(incidents.c.id.desc()).limit(1)).first()
    return before.relapses + 1 if before and now - before.closed_at < _FLAPPING else 0


def mark_removed(conn: Connection, subjects: Sequence[str], now: float) -> None:
    """End these incidents with no quiet time: their subject is gone."""
    for some in chunks(subjects):
        which = update(incidents).where(OPEN, incidents.c.subject.in_(some), ~incidents.c.removed)
        if conn.execute(which.values(healed_at=now, removed=True)).rowcount:
            bump(conn, "incidents")


def mark(conn: Connection, which: Sequence[Incident], **values: Any) -> None:
    for ids in chunks([incident.id for incident in which]):
        conn.execute(update(incidents).where(incidents.c.id.in_(ids)).values(values))
        bump(conn, "incidents")


def mark_told(conn: Connection, incident: Incident, targets: Collection[str]) -> None:
    mark(conn, [incident], told_to=json.dumps(sorted(targets)))


def mark_reminded(conn: Connection, which: Sequence[Incident], now: float) -> None:
    mark(conn, which, told_at=now, reminders=incidents.c.reminders + 1)


def forget(conn: Connection, which: Sequence[Incident]) -> None:
    for ids in chunks([incident.id for incident in which]):
        conn.execute(delete(incidents).where(incidents.c.id.in_(ids)))
        bump(conn, "incidents")


def latest(conn: Connection, closed: int) -> list[Incident]:
    """Every open incident, then this many closed ones; newest first."""
    past = select(incidents).where(~OPEN).order_by(incidents.c.id.desc()).limit(closed)
    return open_incidents(conn)[::-1] + rows(Incident, conn.execute(past))
