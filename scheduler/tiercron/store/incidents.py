"""Open, add to, heal and close incidents. At most one is open for a subject."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any

from tiercron.config.job import Job
from tiercron.core.frozen import frozen
from tiercron.store.connection import Connection
from tiercron.store.sql import assignments, bump, insert, update, upsert
from tiercron.store.tables import Incident

OK_SINCE = "; it has had an ok run since"
"""Is added to what an incident says of a job."""
RESET = "It was reset by hand."
_OPEN = "closed_at IS NULL"
_FLAPPING = 6 * 3600
_ONE_NIGHT = 86400
_BETWEEN_ALERTS = 3600
"""About one cause, so that a source which comes and goes is not told of for each job."""


@frozen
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
    which = _OPEN if subjects is None else f"{_OPEN} AND subject IN :subjects"
    found = conn.rows(Incident, f"SELECT * FROM incidents WHERE {which}", subjects=subjects)
    return sorted(found, key=lambda incident: incident.id)


def jobs_of(incident: Incident) -> dict[str, str]:
    fates: dict[str, str] = json.loads(incident.jobs)
    return fates


def troubled_jobs(incident: Incident) -> set[str]:
    return {job for job, fate in jobs_of(incident).items() if not fate.endswith(OK_SINCE)}


def told_to(incident: Incident) -> list[str] | None:
    return None if incident.told_to is None else list(json.loads(incident.told_to))


def chosen_targets(conn: Connection) -> dict[str, list[str]]:
    """By job, its `alerts.to`. Any process may send an alert, and few have read all job files."""
    found = conn.execute("SELECT name, alerts_to FROM jobs WHERE alerts_to IS NOT NULL")
    return {name: json.loads(names) for name, names in found}


def note_targets(conn: Connection, loaded: Iterable[Job]) -> None:
    known, changes = chosen_targets(conn), []
    for job in loaded:
        names = None if job.alerts.to is None else list(job.alerts.to)
        if names != known.get(job.name):
            stored = None if names is None else json.dumps(names)
            changes.append({"name": job.name, "alerts_to": stored})
    if changes:
        upsert(conn, "jobs", changes, key="name")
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
                if event.title and _shared_its_alert(incident):
                    told = _told_of(conn, event.cause, now)
                    if not told or event.cause != incident.cause:
                        values |= {"told_at": None, "told_to": None, "opened_at": now} | told
            elif event.title:
                values = {"jobs": {}, "opened_at": now, "reminders": 0, "settled_at": None}
                values["relapses"] = _relapses(conn, event.subject, now)
                values |= _told_of(conn, event.cause, now)
            else:
                continue
            changes[event.subject] = values
        for job, fate in event.jobs.items():
            before = values["jobs"].get(job, "") if fate == OK_SINCE else ""
            values["jobs"][job] = before.removesuffix(OK_SINCE) + fate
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
            update(conn, "incidents", known[subject].id, values)
        else:
            insert(conn, "incidents", [values | {"subject": subject}])
    if changes:
        bump(conn, "incidents")


def _shared_its_alert(incident: Incident) -> bool:
    """It counts as told only because of an earlier one with the same cause."""
    return incident.told_at is not None and incident.told_at < incident.opened_at


def _told_of(conn: Connection, cause: str | None, now: float) -> dict[str, Any]:
    """Who has had an alert that still speaks for this cause, and when.

    After its first hour, an alert does so while a job that it named has failed from the cause
    today, and no job has recovered from it since.
    """
    if not cause:
        return {}
    recovered = "SELECT max(healed_at) FROM incidents WHERE cause = :cause AND NOT removed"
    lasts = f"healed_at IS NULL AND seen_at > :today AND seen_at >= coalesce(({recovered}), 0)"
    same = f"FROM incidents WHERE {_OPEN} AND cause = :cause"
    query = f"SELECT max(told_at) {same} AND told_at >= opened_at AND (told_at > :hour OR {lasts})"
    times = {"today": now - _ONE_NIGHT, "hour": now - _BETWEEN_ALERTS}
    if not (told_at := conn.value(query, cause=cause, **times)):
        return {}
    told = conn.rows(Incident, f"SELECT DISTINCT told_to {same}", cause=cause)
    names = sorted({name for incident in told for name in told_to(incident) or ()})
    return {"told_at": told_at, "told_to": json.dumps(names)}


def heal_provider(conn: Connection, provider: str | None, now: float) -> None:
    """End the incidents about this provider's keys, or all keys. The next refusal reopens them."""
    about = re.compile(rf"(key|pool):{re.escape(provider) if provider else '.*'}(/|$)")
    unresolved = [i for i in open_incidents(conn) if about.match(i.subject) and not i.healed_at]
    mark(conn, unresolved, healed_at=now, body=RESET)


def _relapses(conn: Connection, subject: str, now: float) -> int:
    query = "SELECT * FROM incidents WHERE subject = :subject ORDER BY id DESC LIMIT 1"
    before = conn.row(Incident, query, subject=subject)
    return before.relapses + 1 if before and now - (before.closed_at or now) < _FLAPPING else 0


def mark_removed(conn: Connection, subjects: Sequence[str], now: float) -> None:
    """End these incidents with no quiet time: their subject is gone."""
    query = f"""
        UPDATE incidents SET healed_at = :now, removed = TRUE
        WHERE {_OPEN} AND subject IN :subjects AND NOT removed
    """
    if conn.changed(query, subjects=subjects, now=now):
        bump(conn, "incidents")


def mark(conn: Connection, which: Sequence[Incident], **values: Any) -> None:
    _change(conn, which, f"UPDATE incidents SET {assignments(values)}", **values)


def _change(conn: Connection, which: Sequence[Incident], change: str, /, **values: object) -> None:
    if which:
        conn.execute(f"{change} WHERE id IN :ids", ids=[each.id for each in which], **values)
        bump(conn, "incidents")


def mark_told(conn: Connection, incident: Incident, targets: Collection[str]) -> None:
    mark(conn, [incident], told_to=json.dumps(sorted(targets)))


def mark_reminded(conn: Connection, which: Sequence[Incident], now: float) -> None:
    _change(conn, which, "UPDATE incidents SET told_at = :now, reminders = reminders + 1", now=now)


def forget(conn: Connection, which: Sequence[Incident]) -> None:
    _change(conn, which, "DELETE FROM incidents")


def latest(conn: Connection, closed: int) -> list[Incident]:
    """Every open incident, then this many closed ones; newest first."""
    past = "SELECT * FROM incidents WHERE closed_at IS NOT NULL ORDER BY id DESC LIMIT :most"
    return open_incidents(conn)[::-1] + conn.rows(Incident, past, most=closed)
