"""Reads for the costs page, and for a job's costs."""

from collections.abc import Collection, Mapping

from tiercron.config.fields import Budget
from tiercron.core.frozen import field_names
from tiercron.store.connection import Connection
from tiercron.store.reports import Total
from tiercron.store.spending import Cap, caps

_AMOUNTS = field_names(Total)[1:]
_OF_JOBS = "spend WHERE dimension = 'job' AND day >= :first"


def summed(totals: Collection[Total], name: str = "") -> Total:
    return Total(name, *(sum(getattr(total, each) for total in totals) for each in _AMOUNTS))


def days_of_job(conn: Connection, job: str, first_day: str) -> dict[str, Total]:
    query = f"SELECT day, {', '.join(_AMOUNTS)} FROM {_OF_JOBS} AND name = :job"
    return {row[0]: Total(*row) for row in conn.execute(query, job=job, first=first_day)}


def job_budgets(
    conn: Connection, budgets: Mapping[str, Budget], today: str
) -> list[tuple[Cap, float]]:
    """Each cap with what counts against it, the fullest first."""
    charged = "sum(cost_usd + assumed_usd)"
    query = f"""
        SELECT name, {charged} FILTER (WHERE day = :today), {charged}
        FROM {_OF_JOBS} AND name IN :jobs GROUP BY name
    """
    found = conn.execute(query, jobs=budgets.keys(), first=f"{today[:7]}-01", today=today)
    spent = {job: (day or 0, month) for job, day, month in found}
    used = [
        (cap, float(spent.get(job, (0, 0))[0 if cap.daily else 1]))
        for job, budget in budgets.items()
        for cap in caps(job, budget, today)
    ]
    return sorted(used, key=lambda each: (-each[1] / (each[0].usd or 1), each[0].job))
