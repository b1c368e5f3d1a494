"""Find runs by job, status and time, each by an index, however many are stored."""

from collections.abc import Collection, Iterator

from sqlalchemy import ColumnElement, Connection, select

from tiercron.core.outcomes import UNFINISHED, Status
from tiercron.store.runs import NOTABLE, OPEN, SUMMARY
from tiercron.store.sql import chunks, rows
from tiercron.store.tables import Run, jobs, runs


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
    places = select(runs.c.slot, runs.c.id)
    if job is not None:
        places = places.where(runs.c.job == job)
    recent = places if since is None else places.where(runs.c.slot >= since)
    recent = recent.order_by(runs.c.slot.desc(), runs.c.id.desc()).limit(limit)
    queries = [recent.where(it) for it in _by_status(statuses)] or [recent]
    if since is not None:
        across = places.where(_reaches_across(since))
        queries.append(across.where(runs.c.status.in_(statuses)) if statuses else across)
    found = sorted((tuple(row) for query in queries for row in conn.execute(query)), reverse=True)
    whole = select(*SUMMARY, *([runs.c.output] if outputs else []))
    whole = whole.order_by(runs.c.slot.desc(), runs.c.id.desc())
    return [
        run
        for ids in chunks([run_id for _, run_id in found[:limit]])
        for run in rows(Run, conn.execute(whole.where(runs.c.id.in_(ids))))
    ]


def _by_status(statuses: Collection[Status]) -> Iterator[ColumnElement[bool]]:
    """A query for each status reads its index in order, and stops at the limit."""
    for status in set(statuses):
        if status in UNFINISHED:
            yield runs.c.id.in_(select(runs.c.id).where(OPEN, runs.c.status == status))
        elif status == Status.OK:
            yield runs.c.status == status
        else:
            yield (runs.c.status == status) & NOTABLE


def _reaches_across(since: float) -> ColumnElement[bool]:
    """Rows of several slots that begin before `since` and end after it: at most one a job."""
    own = runs.alias()
    last = select(own.c.id).where(own.c.job == jobs.c.name, own.c.slot < since, ~own.c.trial)
    last = last.order_by(own.c.slot.desc()).limit(1)
    return runs.c.id.in_(select(last.scalar_subquery()).select_from(jobs)) & (
        runs.c.last_slot >= since
    )
