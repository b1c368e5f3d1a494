"""Reads for the list of jobs."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    CompoundSelect,
    Connection,
    bindparam,
    select,
    union_all,
)

from tiercron.store.runs import REAL
from tiercron.store.sql import rows
from tiercron.store.tables import Run, runs

RECENT = 8


@cache
def _recent(count: int) -> CompoundSelect[*tuple[Any, ...]]:
    brief = select(runs.c.id, runs.c.job, runs.c.slot, runs.c.status, runs.c.degraded)
    newest = brief.where(REAL, runs.c.slot <= bindparam("now"))
    newest = newest.order_by(runs.c.slot.desc()).limit(RECENT)
    each = (newest.where(runs.c.job == bindparam(f"job{n}")).subquery() for n in range(count))
    return union_all(*map(select, each))


def recent_runs(conn: Connection, names: Sequence[str], now: float) -> dict[str, list[Run]]:
    """Each job's newest runs up to `now`, oldest first, with id, slot, status and `degraded`."""
    found: dict[str, list[Run]] = {name: [] for name in names}
    if names:
        jobs = {f"job{n}": name for n, name in enumerate(names)}
        result = conn.execute(_recent(len(names)), {**jobs, "now": now})
        for run in sorted(rows(Run, result), key=lambda run: run.slot):
            found[run.job].append(run)
    return found
