"""Forget what is older than the home keeps."""

from collections.abc import Mapping
from math import inf

from sqlalchemy import Connection, case, delete, exists, select

from tiercron.store import confirmations, health_reads, items, steps
from tiercron.store.batches import OPEN, forget_lines
from tiercron.store.outbox import UNSENT
from tiercron.store.tables import (
    attempts,
    batch_lines,
    batches,
    cooldowns,
    incidents,
    job_versions,
    jobs,
    key_use,
    outbox,
    runs,
    spend,
)

_AT_ONCE = 2000


def prune(conn: Connection, before: float, first_day: str, needed: Mapping[str, float]) -> bool:
    """Delete a bounded piece of the past, and say whether more is left.

    Each job's last ok run stays, for `previous` and `when: changed`; so does a run whose
    delivery is not sent or whose batch is out, and one that no later run has made good, without
    which its job would look well. Daily totals stay from `first_day`. `needed` gives, for a job
    that others read, the oldest slot that they may ask for.
    """
    items.prune(conn, before)
    confirmations.forget_ended(conn)
    forget_lines(conn)
    conn.execute(delete(jobs).where(jobs.c.removed_at < before))
    kept = select(jobs.c.last_ok).where(jobs.c.last_ok.is_not(None))
    undelivered = exists().where(outbox.c.run_id == runs.c.id, UNSENT)
    old = select(runs.c.id).where(runs.c.slot < before, runs.c.finished_at < before)
    old = old.where(~exists().where(batches.c.run_id == runs.c.id, OPEN))
    unfixed = {run.id for run in health_reads.not_made_good(conn, inf)}
    if needed:
        old = old.where(runs.c.slot < case(dict(needed), value=runs.c.job, else_=before))
    old = old.where(runs.c.id.not_in(kept), ~undelivered).limit(_AT_ONCE + len(unfixed))
    ids = [run_id for run_id in conn.scalars(old) if run_id not in unfixed][:_AT_ONCE]
    for table in attempts, batches, batch_lines:
        conn.execute(delete(table).where(table.c.run_id.in_(ids)))
    conn.execute(delete(outbox).where(outbox.c.run_id.in_(ids)))
    steps.forget(conn, ids)
    conn.execute(delete(runs).where(runs.c.id.in_(ids)))
    loose = select(attempts.c.id).where(attempts.c.run_id.is_(None), attempts.c.at < before)
    calls = conn.execute(delete(attempts).where(attempts.c.id.in_(loose.limit(_AT_ONCE)))).rowcount
    if _AT_ONCE in (len(ids), calls):
        return True
    conn.execute(delete(outbox).where(outbox.c.run_id.is_(None), outbox.c.sent_at < before))
    in_use = select(runs.c.job_version).where(runs.c.job_version.is_not(None))
    if ids:
        conn.execute(delete(job_versions).where(job_versions.c.hash.not_in(in_use)))
    conn.execute(delete(incidents).where(incidents.c.closed_at < before))
    conn.execute(delete(cooldowns).where(cooldowns.c.until < before))
    conn.execute(delete(key_use).where(key_use.c.last_used < before))
    conn.execute(delete(spend).where(spend.c.day < first_day))
    return False
