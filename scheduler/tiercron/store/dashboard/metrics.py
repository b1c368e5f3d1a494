"""Follow the ledger forward, for the metrics' counters."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Table,
    bindparam,
    func,
    select,
)

from tiercron.store.runs import OPEN, REAL
from tiercron.store.sql import chunks
from tiercron.store.tables import attempts, runs

_NAMES: Any = bindparam("names", expanding=True)


class Place(NamedTuple):
    """How far the ledger has been read. Writers take turns, so ids appear in order."""

    run: int
    attempt: int
    unfinished: dict[int, str]
    """Status by id."""


_PLACE = select(*(select(func.max(table.c.id)).scalar_subquery() for table in (runs, attempts)))
_UNFINISHED = select(runs.c.id, runs.c.status).where(OPEN)


def place(conn: Connection) -> Place:
    run, attempt = (last or 0 for last in conn.execute(_PLACE).one())
    unfinished = {id_: status for id_, status in conn.execute(_UNFINISHED) if id_ <= run}
    return Place(run, attempt, unfinished)


def _between(table: Table) -> ColumnElement[bool]:
    return (table.c.id > bindparam("after")) & (table.c.id <= bindparam("up_to"))


_ENDINGS = select(runs.c.id, runs.c.status, runs.c.degraded, runs.c.slots).where(~OPEN, REAL)
_NEW_ENDINGS = _ENDINGS.where(_between(runs)).execution_options(yield_per=1000)
_LATE_ENDINGS = _ENDINGS.where(runs.c.id.in_(_NAMES))


def endings(conn: Connection, old: Place, new: Place) -> Iterator[tuple[str, bool, int]]:
    """The status, `degraded` and number of slots of each run that ended between two places."""
    asked: list[tuple[Any, dict[str, Any]]]
    asked = [(_LATE_ENDINGS, {"names": ids}) for ids in chunks([*old.unfinished])]
    for query, values in (*asked, (_NEW_ENDINGS, {"after": old.run, "up_to": new.run})):
        for run_id, status, degraded, slots in conn.execute(query, values):
            if run_id not in new.unfinished:  # If it has ended just now, it is read next time.
                yield status, degraded, slots


class Traffic(NamedTuple):
    provider: str
    outcome: str
    requests: int
    input_tokens: int
    output_tokens: int
    cost_usd: float
    unpriced: int


_TRAFFIC = (
    select(
        attempts.c.provider,
        attempts.c.outcome,
        func.count(),
        func.sum(attempts.c.input_tokens).cast(BigInteger),
        func.sum(attempts.c.output_tokens).cast(BigInteger),
        func.coalesce(func.sum(attempts.c.cost_usd), 0),
        func.count().filter(
            attempts.c.cost_usd.is_(None), attempts.c.input_tokens + attempts.c.output_tokens > 0
        ),
    )
    .where(_between(attempts), attempts.c.key.is_not(None))
    .group_by(attempts.c.provider, attempts.c.outcome)
)


def traffic(conn: Connection, old: Place, new: Place) -> list[Traffic]:
    found = conn.execute(_TRAFFIC, {"after": old.attempt, "up_to": new.attempt})
    return [Traffic._make(row) for row in found]
