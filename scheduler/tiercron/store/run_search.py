"""Find runs by job, status and time, each by an index, however many are stored."""

from collections.abc import Collection

from tiercron.core.outcomes import UNFINISHED, Status
from tiercron.store.connection import Connection
from tiercron.store.runs import NEWEST_FIRST, NOTABLE, OPEN, SUMMARY
from tiercron.store.sql import literal
from tiercron.store.tables import Run

# Rows of several slots that begin before `since` and end after it: at most one a job.
_REACHES_ACROSS = """
    last_slot >= :since AND id IN (SELECT (
        SELECT id FROM runs AS own WHERE own.job = jobs.name AND own.slot < :since AND NOT own.trial
        ORDER BY own.slot DESC LIMIT 1
    ) FROM jobs)
"""


def find(
    conn: Connection,
    limit: int,
    job: str | None = None,
    statuses: Collection[Status] = (),
    since: float | None = None,
    *,
    outputs: bool = False,
) -> list[Run]:
    """Newest first. With no `statuses`, runs of any status."""
    places = f"SELECT slot, id FROM runs WHERE {'TRUE' if job is None else 'job = :job'}"
    recent = places if since is None else f"{places} AND slot >= :since"
    # A query for each status reads its index in order, and stops at the limit.
    kinds = [_has_status(status) for status in set(statuses)] or ["TRUE"]
    queries = [f"{recent} AND {kind} {NEWEST_FIRST} LIMIT :most" for kind in kinds]
    if since is not None:
        only = f"AND status IN ({literal(*statuses)})" if statuses else ""
        queries.append(f"{places} AND {_REACHES_ACROSS} {only}")
    found = (row for each in queries for row in conn.tuples(each, job=job, since=since, most=limit))
    ids = [run_id for _, run_id in sorted(found, reverse=True)[:limit]]
    whole = f"SELECT {'*' if outputs else SUMMARY} FROM runs WHERE id IN :ids {NEWEST_FIRST}"
    return conn.rows(Run, whole, ids=ids)


def _has_status(status: Status) -> str:
    if status in UNFINISHED:
        return f"id IN (SELECT id FROM runs WHERE {OPEN} AND status = '{status}')"
    return "status = 'ok'" if status == Status.OK else f"status = '{status}' AND {NOTABLE}"
