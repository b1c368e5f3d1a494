"""Reads for a run's page."""

from sqlalchemy import (
    ColumnElement,
    Connection,
    Integer,
    bindparam,
    case,
    func,
    select,
)

from tiercron.store.runs import SUMMARY
from tiercron.store.sql import rows
from tiercron.store.tables import Run, runs


def _unless_sensitive(name: str) -> ColumnElement[str]:
    start = func.substr(runs.c[name], 1, bindparam("most", type_=Integer))
    return case((runs.c.sensitive_reason.is_(None), start)).label(name)


_SHOWN = select(
    *(column for column in SUMMARY if column.name != "title"),
    _unless_sensitive("title"),
    _unless_sensitive("output"),
).where(runs.c.id == bindparam("run"))


def run_to_show(conn: Connection, run_id: int, most_chars: int) -> Run | None:
    """A sensitive run's title and output never leave the database."""
    found = rows(Run, conn.execute(_SHOWN, {"run": run_id, "most": most_chars}))
    return found[0] if found else None
