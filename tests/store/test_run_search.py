import random

from tiercron.config.job import Job
from tiercron.core.outcomes import Status
from tiercron.store import run_search, runs
from tiercron.store.sql import insert

UNFINISHED = Status.QUEUED, Status.RUNNING, Status.WAITING


def fill(db, rng):
    made = []
    for name in "abc":
        job, slot = Job.model_construct(name=name), 0
        for _ in range(60):
            status = rng.choice(list(Status))
            count = rng.randint(1, 9) if status in (Status.SKIPPED, Status.MISSED) else 1
            ended = {"finished_at": None if status in UNFINISHED else slot}
            span = {"slots": count, "last_slot": slot + count - 1}
            made.append(runs.new_run(job, slot, status=status, **ended, **span))
            slot += count
    db.write(insert, "jobs", [{"name": name} for name in "abc"])
    db.write(insert, "runs", made)


def test_it_finds_what_a_full_scan_would(db):
    fill(db, rng := random.Random(1))
    every = sorted(db.all("runs"), key=lambda run: (run.slot, run.id), reverse=True)
    for _ in range(60):
        job, since = rng.choice([None, "a"]), rng.choice([None, rng.randrange(120)])
        statuses, limit = rng.sample(list(Status), rng.randrange(4)), rng.choice([3, 1000])
        wanted = [
            run.id
            for run in every
            if job in (None, run.job) and run.last_slot >= (since or 0)
            if run.status in (statuses or list(Status))
        ]
        found = db.read(run_search.find, limit, job, statuses, since)
        assert [run.id for run in found] == wanted[:limit]
