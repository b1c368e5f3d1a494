"""Which jobs run after which, and the runs that they get.

A follower's run has the id of its cause as its key. If a retry of that cause recovers items, the
follower gets one more run, with a suffix on its key and a step that names those items.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256

from sqlalchemy import ColumnElement, Connection, func, select

from tiercron.config.job import Job
from tiercron.core.outcomes import Trigger
from tiercron.store import steps
from tiercron.store.runs import SUMMARY, find, queue, triggered
from tiercron.store.slots import LONGEST_ABSENCE
from tiercron.store.sql import chunks, rows, upsert
from tiercron.store.tables import Run, jobs, runs
from tiercron.store.tables import steps as step_rows

RECOVERED = "recovered"


def note(conn: Connection, followed: Mapping[str, str | None]) -> None:
    """Store the job that each of these follows, for the times when its file cannot be read."""
    query = select(jobs.c.name, jobs.c.follows).where(jobs.c.follows.is_not(None))
    known = dict(conn.execute(query).all())
    changed = [{"name": n, "follows": job} for n, job in followed.items() if known.get(n) != job]
    upsert(conn, jobs, changed)


def of(conn: Connection, names: Collection[str], now: float) -> dict[str, list[str]]:
    """By job, its followers as they were last noted, less those whose file is long gone."""
    here = func.coalesce(jobs.c.removed_at, now) > now - LONGEST_ABSENCE
    found = defaultdict(list)
    for some in chunks(list(names)):
        query = select(jobs.c.follows, jobs.c.name).where(jobs.c.follows.in_(some), here)
        for job, follower in conn.execute(query):
            found[job].append(follower)
    return found


def placeholder(name: str) -> Job:
    """For a follower whose file is broken or missing, a job with the default settings."""
    return Job.model_construct(name=name)


def start(
    conn: Connection, ended: Sequence[tuple[Run, Sequence[Job], Sequence[str]]], now: float
) -> None:
    """Queue the followers of each run. It comes with those that load, and its recovered items."""
    noted, new = of(conn, {run.job for run, _, _ in ended}, now), []
    for run, loaded, recovered in ended:
        absent = sorted(set(noted.get(run.job, ())) - {job.name for job in loaded})
        for job in *loaded, *map(placeholder, absent):
            if recovered and find(conn, job.name, Trigger.AFTER, str(run.id)):
                _start_again(conn, run, job, recovered, now)
            else:
                new.append(triggered(job, Trigger.AFTER, str(run.id), run.slot, now))
    queue(conn, new)


def _start_again(conn: Connection, cause: Run, job: Job, keys: Sequence[str], now: float) -> None:
    listed = json.dumps(keys)
    key = f"{cause.id}+{sha256(listed.encode()).hexdigest()[:8]}"
    if not find(conn, job.name, Trigger.AFTER, key):
        queue(conn, [triggered(job, Trigger.AFTER, key, cause.slot, now)])
        run = find(conn, job.name, Trigger.AFTER, key)
        assert run
        steps.give(conn, run.id, [steps.given(RECOVERED, {"keys": listed}, now)])


def cause_of(run: Run) -> int:
    return int((run.key or "0").partition("+")[0])


def is_for_recovered(run: Run) -> bool:
    return "+" in (run.key or "")


def caused_by(run_id: int) -> ColumnElement[bool]:
    its = (runs.c.key == str(run_id)) | runs.c.key.startswith(f"{run_id}+")
    return (runs.c.trigger == Trigger.AFTER) & its


def runs_after(conn: Connection, run_id: int) -> list[Run]:
    slot = select(runs.c.slot).where(runs.c.id == run_id)
    query = select(*SUMMARY).where(runs.c.slot == conn.scalar(slot), caused_by(run_id))
    return rows(Run, conn.execute(query.order_by(runs.c.id)))


def recovered_keys(conn: Connection, run: Run) -> dict[int, list[str]]:
    """The items of each run that this run's job got for what retries of its cause recovered."""
    query = select(runs.c.id).where(runs.c.job == run.job, caused_by(cause_of(run)))
    kept = query.where(step_rows.c.run_id == runs.c.id, step_rows.c.key == RECOVERED)
    return {
        run_id: json.loads(steps.whole(conn, run_id, RECOVERED)[1]["keys"])
        for run_id in conn.scalars(kept).all()
    }
