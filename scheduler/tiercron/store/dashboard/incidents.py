"""Find the runs that an incident is about."""

from collections.abc import Sequence
from functools import lru_cache

from sqlalchemy import Connection, Double, Select, bindparam, select

from tiercron.store.runs import NOTABLE, OPEN, REAL
from tiercron.store.tables import Incident, runs

_LOOK_BACK = 7 * 86400
"""A run may have been due long before its incident opened."""
_SETTLING = 60


@lru_cache(maxsize=32)
def _latest(count: int) -> Select[*tuple[int, ...]]:
    def one(n: int) -> Select[int]:
        began, ended = (bindparam(f"{name}{n}", type_=Double) for name in ("began", "ended"))
        its = runs.c.job == bindparam(f"job{n}"), runs.c.slot.between(began - _LOOK_BACK, ended)
        meanwhile = OPEN | (NOTABLE & (runs.c.finished_at >= began - _SETTLING))
        query = select(runs.c.id).where(*its, REAL, meanwhile)
        return query.order_by(runs.c.slot.desc()).limit(1)

    return select(*(one(n).scalar_subquery() for n in range(count)))


def runs_of(conn: Connection, pairs: Sequence[tuple[Incident, str]]) -> Sequence[int | None]:
    """For each incident and job, the job's latest run that was not plainly ok while it lasted."""
    values: dict[str, object] = {}
    for n, (incident, job) in enumerate(pairs):
        ended = incident.healed_at or incident.closed_at or 1e15
        values |= {f"job{n}": job, f"began{n}": incident.opened_at, f"ended{n}": ended}
    return conn.execute(_latest(len(pairs)), values).one() if pairs else ()
