"""A job's page."""

from collections.abc import Callable, Sequence
from datetime import datetime
from statistics import median
from typing import NamedTuple

from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tiercron.config.job import Job
from tiercron.core.clock import span
from tiercron.routing.plan import plan_route
from tiercron.runs.template_checks import first_problems
from tiercron.store import evidence, pauses
from tiercron.store.dashboard import job as stored
from tiercron.store.dashboard.costs import days_of_job, job_budgets, summed
from tiercron.store.tables import Evidence
from tiercron.store.wording import money, total_cost
from tiercron.web import charts
from tiercron.web.charts import Bar
from tiercron.web.pages.context import PER_PAGE, Context, number
from tiercron.web.pages.costs import chart_of_days, last_days

_DAYS, _RUNS = 30, 30


class Trend(NamedTuple):
    name: str
    summary: str
    chart: Markup


class Compared(NamedTuple):
    found: Evidence
    lapsed: bool
    price_share: float | None


def show(context: Context, request: Request) -> Response:
    catalog, name, asked = context.catalog, request.path_params["name"], request.query_params
    before, run_id = number(asked.get("before", "9" * 15)), int(number(asked.get("run", "0")))
    status = asked.get("status", "")
    if status and status not in stored.FILTERS:
        raise HTTPException(404, f"Runs are listed as one of {', '.join(stored.FILTERS)}.")
    filters = context.read(stored.filters_with_runs, name) if "\0" not in name else []
    if not filters and name not in catalog.names:
        raise HTTPException(404, f"There is no job {name}.")
    runs = context.read(stored.runs_before, name, status, before, run_id, PER_PAGE + 1)
    job, settings = catalog.jobs.get(name), catalog.home.settings
    today = context.runtime.day(context.now())
    return context.page(
        "job",
        name=name,
        job=job,
        error=catalog.broken.get(catalog.broken_jobs.get(name, "")),
        unsound=first_problems({name: job}).get(name) if job else None,
        has_file=name in catalog.names,
        paused=context.read(pauses.read, context.now()),
        next_slot=job and context.next_slot(job, context.now()),
        chain=plan_route(settings, job).chain if job and job.prompt else (),
        last_failed=context.read(stored.last_failed, name),
        budgets=context.read(job_budgets, {name: job.budget}, today) if job and job.budget else [],
        trends=_trends(context, name),
        compared=_compared(context, job) if job and job.prompt else [],
        filters=filters,
        status=status,
        runs=runs[:PER_PAGE],
        older=len(runs) > PER_PAGE,
        newer="before" in asked,
    )


def _trends(context: Context, name: str) -> list[Trend]:
    days, trends = last_days(context, _DAYS), []
    daily = context.read(days_of_job, name, str(days[0]))
    if daily:
        whole = summed(daily.values())
        summary = f"{total_cost(whole)} in {_DAYS} days"
        if whole.saved_usd > 0:
            summary += f"; batches and flex saved {money(whole.saved_usd)}"
        trends.append(Trend("Cost by day", summary, chart_of_days(days, daily)))
    runs, zone = context.read(stored.measured, name, _RUNS), context.catalog.home.settings.timezone
    in_a_day = runs and runs[-1].slot - runs[0].slot < 2 * 86400
    form = "%a %H:%M" if in_a_day else "%d %b"
    labels = [datetime.fromtimestamp(run.slot, zone).strftime(form) for run in runs]

    def add(title: str, values: Sequence[float | None], unit: Callable[[float], str]) -> None:
        pairs = zip(values, labels, strict=True)
        bars = [Bar(value, label, unit(value)) for value, label in pairs if value is not None]
        if len(bars) > 1:
            summary = f"last {bars[-1].words}, median {unit(median(bar.value for bar in bars))}"
            trends.append(Trend(title, summary, charts.draw(bars, unit, title)))

    add("Duration", [run.seconds for run in runs], span)
    add("Characters in the answer", [run.characters for run in runs], "{:,.0f}".format)
    add("Items done", [run.items for run in runs], "{:,.0f}".format)
    return trends


def _compared(context: Context, job: Job) -> list[Compared]:
    if not (found := context.read(evidence.of_job, job.name)):
        return []
    from tiercron.runs.compare.advice import has_lapsed, price_share

    settings = context.catalog.home.settings
    own = str(plan_route(settings, job).model)
    return [
        Compared(row, True, None)
        if has_lapsed(settings, job, row)
        else Compared(row, False, price_share(settings, job, row))
        for row in sorted(found, key=lambda row: -row.at)
        if row.model != own  # The job has been moved to it.
    ]
