"""What was spent."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from functools import lru_cache

from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tiercron.core.messages import Hop, Usage
from tiercron.providers import pricing
from tiercron.store import reports, spending
from tiercron.store.dashboard.costs import job_budgets, summed
from tiercron.store.reports import Total
from tiercron.store.wording import money, total_cost
from tiercron.web import charts
from tiercron.web.charts import Bar
from tiercron.web.pages.context import Context, number

_PERIODS = 7, 30, 90, 365
_DIMENSIONS = "model", "job", "key", "day"
_PER_PAGE = 31
_MOST_BUDGETS = 8


def last_days(context: Context, count: int) -> list[date]:
    today = date.fromisoformat(context.runtime.day(context.now()))
    return [today - timedelta(days=back) for back in reversed(range(count))]


def chart_of_days(days: Sequence[date], daily: Mapping[str, Total]) -> Markup:
    on_the_axis = days[0], days[len(days) // 2], days[-1]

    def bar(day: date) -> Bar:
        if total := daily.get(str(day)):
            return Bar(total.cost_usd, f"{day:%d %b}", total_cost(total), bool(total.unpriced))
        return Bar(0, f"{day:%d %b}" if day in on_the_axis else "", "")

    return charts.draw(list(map(bar, days)), money, f"The cost of each of {len(days)} days")


def show(context: Context, request: Request) -> Response:
    asked, catalog = request.query_params, context.catalog
    by, period = asked.get("by", _DIMENSIONS[0]), number(asked.get("days", "30"))
    if by not in _DIMENSIONS or period not in _PERIODS:
        why = "Costs are listed by model, job, key or day, for 7, 30, 90 or 365 days."
        raise HTTPException(404, why)
    days, page = last_days(context, int(period)), max(1, int(number(asked.get("page", "1"))))
    first, today = str(days[0]), str(days[-1])
    daily = {total.name: total for total in context.read(reports.totals, "day", first)}
    if by == "day":
        shares = list(reversed(daily.values()))
    else:
        past = tuple(total for day, total in daily.items() if day < today)
        by_name = dict(_before_today(context, by, first, today, past))
        for total in context.read(reports.totals, by, today):
            earlier = by_name.get(total.name)
            by_name[total.name] = summed((earlier, total), total.name) if earlier else total
        shares = list(by_name.values())
        shares.sort(key=lambda total: (-total.cost_usd, -total.requests))
    whole, caps = summed(daily.values()), spending.caps("", catalog.home.settings.budget, today)
    budgets = {name: job.budget for name, job in catalog.jobs.items() if job.budget}
    return context.page(
        "costs",
        period=len(days),
        periods=_PERIODS,
        today=daily.get(today),
        whole=whole,
        chart=chart_of_days(days, daily) if daily else None,
        budgets=[(cap, context.read(spending.spent, cap)) for cap in caps],
        held=context.read(spending.in_batches, caps) if caps else {},
        job_budgets=context.read(job_budgets, budgets, today),
        most_budgets=None if "budgets" in asked else _MOST_BUDGETS,
        without_price=_without_price(context, first) if whole.unpriced else [],
        dimensions=_DIMENSIONS,
        by=by,
        dates={str(day): day for day in days} if by == "day" else {},
        shares=shares[(page - 1) * _PER_PAGE : page * _PER_PAGE],
        largest=max((total.cost_usd for total in shares), default=0),
        page=page,
        more=len(shares) > page * _PER_PAGE,
    )


@lru_cache(16)
def _before_today(
    context: Context, by: str, first_day: str, today: str, home: tuple[Total, ...]
) -> Mapping[str, Total]:
    """Summed again only when the `home`'s totals for these days change, as by a late batch."""
    return {total.name: total for total in context.read(reports.totals, by, first_day, today)}


def _without_price(context: Context, first_day: str) -> list[str]:
    """A model that has a price can have requests of unknown cost too, as when they time out."""
    settings = context.catalog.home.settings
    totals = context.read(reports.totals, "model", first_day)
    hops = (Hop(*total.name.split("/", 1)) for total in totals if total.unpriced)
    return [
        str(hop)
        for hop in hops
        if hop.provider in settings.providers
        and pricing.cost(settings, hop, Usage(1, 1), {}) is None
    ]
