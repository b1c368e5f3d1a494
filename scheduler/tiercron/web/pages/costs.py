"""What was spent."""

from datetime import date, timedelta
from math import floor, log10

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tiercron.store import reports, spending
from tiercron.web.pages.context import PER_PAGE, Context

_DAYS = 30
_DIMENSIONS = ("model", "job", "key")


def _round_up(usd: float) -> float:
    """The top of a chart's axis: 1, 2, 4, 6 or 8 times a power of ten."""
    power: float = 10 ** floor(log10(usd))
    return next(step * power for step in (1, 2, 4, 6, 8, 10, 20) if step * power >= usd)


def show(context: Context, request: Request) -> Response:
    by = request.query_params.get("by", _DIMENSIONS[0])
    if by not in _DIMENSIONS:
        raise HTTPException(404, "Costs are listed by model, job or key.")
    today = date.fromisoformat(context.runtime.day(context.now()))
    days = [today - timedelta(days=back) for back in reversed(range(_DAYS))]
    daily = {total.name: total for total in context.read(reports.totals, "day", str(days[0]))}
    shares = context.read(reports.totals, by, str(days[0]))
    shares.sort(key=lambda total: (-total.cost_usd, -total.requests))
    caps = spending.caps("", context.catalog.home.settings.budget, str(today))
    peak = max((total.cost_usd for total in daily.values()), default=0)
    sums = (sum(getattr(t, name) for t in daily.values()) for name in reports.Total.__slots__[1:])
    return context.page(
        "costs",
        days=[(day, daily.get(str(day))) for day in days],
        top=peak and _round_up(peak),
        whole=reports.Total("", *sums),
        budgets=[(cap, context.read(spending.spent, cap)) for cap in caps],
        dimensions=_DIMENSIONS,
        by=by,
        shares=shares[:PER_PAGE],
        more=len(shares) - PER_PAGE,
    )
