"""Reads for the costs page, and for a job's costs."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, bindparam, case, func, select

from tiercron.config.fields import Budget
from tiercron.store.reports import Total
from tiercron.store.spending import Cap, caps
from tiercron.store.sql import chunks
from tiercron.store.tables import spend

_AMOUNTS = Total.__slots__[1:]
_OF_JOBS = spend.c.dimension == "job", spend.c.day >= bindparam("first")
_DAYS = select(spend.c.day, *spend.c[_AMOUNTS]).where(*_OF_JOBS, spend.c.name == bindparam("job"))
_CHARGED = spend.c.cost_usd + spend.c.assumed_usd
_TODAY = case((spend.c.day == bindparam("today"), _CHARGED), else_=0)
_SPENT = (
    select(spend.c.name, func.sum(_TODAY), func.sum(_CHARGED))
    .where(*_OF_JOBS, spend.c.name.in_(bindparam("jobs", expanding=True)))
    .group_by(spend.c.name)
)


def summed(totals: Collection[Total], name: str = "") -> Total:
    return Total(name, *(sum(getattr(total, each) for total in totals) for each in _AMOUNTS))


def days_of_job(conn: Connection, job: str, first_day: str) -> dict[str, Total]:
    return {row.day: Total(*row) for row in conn.execute(_DAYS, {"job": job, "first": first_day})}


def job_budgets(
    conn: Connection, budgets: Mapping[str, Budget], today: str
) -> list[tuple[Cap, float]]:
    """Each cap with what counts against it, the fullest first."""
    period = {"first": f"{today[:7]}-01", "today": today}
    found = (conn.execute(_SPENT, period | {"jobs": some}) for some in chunks(list(budgets)))
    spent = {job: (day, month) for result in found for job, day, month in result}
    used = [
        (cap, float(spent.get(job, (0, 0))[0 if cap.daily else 1]))
        for job, budget in budgets.items()
        for cap in caps(job, budget, today)
    ]
    return sorted(used, key=lambda each: (-each[1] / (each[0].usd or 1), each[0].job))
