"""Which jobs run after which, and the runs that they get.

A follower's run has the id of its cause as its key. If a retry of that cause recovers items, the
follower gets one more run, with a suffix on its key and a step that names those items.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from tiercron.config.job import Job
from tiercron.core.hashes import text_hash
from tiercron.core.outcomes import Trigger
from tiercron.store import steps
from tiercron.store.connection import Connection
from tiercron.store.runs import find, queue, summaries, triggered
from tiercron.store.slots import LONGEST_ABSENCE
from tiercron.store.sql import upsert
from tiercron.store.tables import Run

RECOVERED = "recovered"


def note(conn: Connection, followed: Mapping[str, str | None]) -> None:
    """Store the job that each of these follows, for the times when its file cannot be read."""
    known = dict(conn.tuples("SELECT name, follows FROM jobs WHERE follows IS NOT NULL"))
    changed = [{"name": n, "follows": job} for n, job in followed.items() if known.get(n) != job]
    upsert(conn, "jobs", changed, key="name")


def of(conn: Connection, names: Collection[str], now: float) -> dict[str, list[str]]:
    """By job, its followers as they were last noted, less those whose file is long gone."""
    query = """
        SELECT follows, name FROM jobs
        WHERE follows IN :names AND (removed_at IS NULL OR removed_at > :lately)
    """
    found = defaultdict(list)
    for job, follower in conn.execute(query, names=names, lately=now - LONGEST_ABSENCE):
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
    key = f"{cause.id}+{text_hash(listed, 8)}"
    if not find(conn, job.name, Trigger.AFTER, key):
        queue(conn, [triggered(job, Trigger.AFTER, key, cause.slot, now)])
        run = find(conn, job.name, Trigger.AFTER, key)
        assert run
        steps.give(conn, run.id, [steps.given(RECOVERED, {"keys": listed}, now)])


def cause_of(run: Run) -> int:
    return int((run.key or "0").partition("+")[0])


def is_for_recovered(run: Run) -> bool:
    return "+" in (run.key or "")


def caused_by(run_id: int) -> str:
    return f"(runs.trigger = 'after' AND (runs.key = '{run_id:d}' OR runs.key LIKE '{run_id:d}+%'))"


def runs_after(conn: Connection, run_id: int) -> list[Run]:
    same_slot = "slot = (SELECT slot FROM runs WHERE id = :id)"
    return summaries(conn, f"{same_slot} AND {caused_by(run_id)} ORDER BY id", id=run_id)


def recovered_keys(conn: Connection, run: Run) -> dict[int, list[str]]:
    """The items of each run that this run's job got for what retries of its cause recovered."""
    query = f"""
        SELECT runs.id FROM runs JOIN steps ON steps.run_id = runs.id
        WHERE runs.job = :job AND {caused_by(cause_of(run))} AND steps.key = '{RECOVERED}'
    """
    return {
        run_id: json.loads(steps.whole(conn, run_id, RECOVERED)[1]["keys"])
        for run_id in conn.column(query, job=run.job)
    }
