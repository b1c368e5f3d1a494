"""Follow the ledger forward, for the metrics' counters."""

from collections.abc import Iterator
from typing import NamedTuple

from tiercron.store.connection import Connection
from tiercron.store.runs import OPEN, REAL
from tiercron.store.sql import whole_sums


class Place(NamedTuple):
    """How far the ledger has been read. Writers take turns, so ids appear in order."""

    run: int
    attempt: int
    unfinished: dict[int, str]
    """Status by id."""


def place(conn: Connection) -> Place:
    last_ids = "SELECT (SELECT max(id) FROM runs), (SELECT max(id) FROM attempts)"
    run, attempt = (last or 0 for last in conn.one(last_ids))
    unfinished = conn.execute(f"SELECT id, status FROM runs WHERE {OPEN}")
    return Place(run, attempt, {id_: status for id_, status in unfinished if id_ <= run})


def endings(conn: Connection, old: Place, new: Place) -> Iterator[tuple[str, bool, int]]:
    """The status, `degraded` and number of slots of each run that ended between two places."""
    ended = f"SELECT id, status, degraded, slots FROM runs WHERE NOT {OPEN} AND {REAL}"
    values = {"ids": old.unfinished.keys(), "after": old.run, "up_to": new.run}
    for which in "id IN :ids", "id > :after AND id <= :up_to":
        for run_id, status, degraded, slots in conn.execute(f"{ended} AND {which}", **values):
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


def traffic(conn: Connection, old: Place, new: Place) -> list[Traffic]:
    query = f"""
        SELECT provider, outcome, count(*), {whole_sums("input_tokens", "output_tokens")},
            coalesce(sum(cost_usd), 0),
            count(*) FILTER (WHERE cost_usd IS NULL AND input_tokens + output_tokens > 0)
        FROM attempts WHERE id > :after AND id <= :up_to AND key IS NOT NULL
        GROUP BY provider, outcome
    """
    return list(map(Traffic._make, conn.execute(query, after=old.attempt, up_to=new.attempt)))
