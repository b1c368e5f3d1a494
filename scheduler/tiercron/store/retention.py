"""Forget what is older than the home keeps."""

from collections.abc import Mapping
from math import inf

from tiercron.store import confirmations, health_reads, steps
from tiercron.store.batches import OPEN, forget_lines
from tiercron.store.connection import Connection
from tiercron.store.outbox import UNSENT

_AT_ONCE = 2000


def prune(conn: Connection, before: float, first_day: str, needed: Mapping[str, float]) -> bool:
    """Delete a bounded piece of the past, and say whether more is left.

    Each job's last ok run stays, for `previous` and `when: changed`; so does a run whose
    delivery is not sent or whose batch is out, and one that no later run has made good, without
    which its job would look well. Daily totals stay from `first_day`. `needed` gives, for a job
    that others read, the oldest slot that they may ask for.
    """
    confirmations.forget_ended(conn)
    forget_lines(conn)
    long_gone = "jobs WHERE removed_at < :before"
    for table in "items", "missing_sources", "evidence":
        its = f"DELETE FROM {table} WHERE job IN (SELECT name FROM {long_gone})"
        conn.execute(its, before=before)
    conn.execute(f"DELETE FROM {long_gone}", before=before)
    conn.execute("DELETE FROM items WHERE unlisted_since < :before", before=before)
    ids = _old_runs(conn, before, needed)
    for table in "attempts", "batches", "batch_lines", "outbox":
        conn.execute(f"DELETE FROM {table} WHERE run_id IN :ids", ids=ids)
    steps.forget(conn, ids)
    conn.execute("DELETE FROM runs WHERE id IN :ids", ids=ids)
    loose = f"SELECT id FROM attempts WHERE run_id IS NULL AND at < :before LIMIT {_AT_ONCE}"
    calls = conn.changed(f"DELETE FROM attempts WHERE id IN ({loose})", before=before)
    if _AT_ONCE in (len(ids), calls):
        return True
    if ids:
        in_use = "SELECT job_version FROM runs WHERE job_version IS NOT NULL"
        conn.execute(f"DELETE FROM job_versions WHERE hash NOT IN ({in_use})")
    for old in (
        "outbox WHERE run_id IS NULL AND sent_at < :before",
        "incidents WHERE closed_at < :before",
        "cooldowns WHERE until < :before",
        "key_use WHERE last_used < :before",
        "spend WHERE day < :first_day",
    ):
        conn.execute(f"DELETE FROM {old}", before=before, first_day=first_day)
    return False


def _old_runs(conn: Connection, before: float, needed: Mapping[str, float]) -> list[int]:
    old = f"""
        SELECT id FROM runs
        WHERE slot < :before AND finished_at < :before AND id NOT IN :unfixed
            AND id NOT IN (SELECT last_ok FROM jobs WHERE last_ok IS NOT NULL)
            AND NOT EXISTS (SELECT 1 FROM batches WHERE batches.run_id = runs.id AND {OPEN})
            AND NOT EXISTS (SELECT 1 FROM outbox WHERE outbox.run_id = runs.id AND {UNSENT})
    """
    values = {"before": before, "unfixed": [r.id for r in health_reads.not_made_good(conn, inf)]}
    ids = conn.column(f"{old} AND job NOT IN :read LIMIT {_AT_ONCE}", read=needed.keys(), **values)
    for job, oldest in needed.items():
        its = f"{old} AND job = :job AND slot < :oldest LIMIT :most"
        ids += conn.column(its, job=job, oldest=oldest, most=_AT_ONCE - len(ids), **values)
    return ids
