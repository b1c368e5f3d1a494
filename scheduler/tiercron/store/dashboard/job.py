"""Reads for a job's page."""

from sqlalchemy import (
    Connection,
    bindparam,
    select,
)

from tiercron.store.runs import SUMMARY
from tiercron.store.sql import rows
from tiercron.store.tables import Run, runs

_BEFORE = (
    select(*SUMMARY)
    .where(runs.c.job == bindparam("name"), runs.c.slot <= bindparam("before"))
    .where((runs.c.slot < bindparam("before")) | (runs.c.id < bindparam("run")))
    .order_by(runs.c.slot.desc(), runs.c.id.desc())
    .limit(bindparam("limit"))
)


def runs_before(conn: Connection, job: str, slot: float, run_id: int, limit: int) -> list[Run]:
    """Several runs may share a slot, so a place in the list is a slot and an id."""
    values = {"name": job, "before": slot, "run": run_id, "limit": limit}
    return rows(Run, conn.execute(_BEFORE, values))
