"""A job's page."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tiercron.routing.plan import plan_route
from tiercron.store import reports
from tiercron.store.dashboard.job import runs_before
from tiercron.web.pages.context import PER_PAGE, Context, number


def show(context: Context, request: Request) -> Response:
    catalog, name = context.catalog, request.path_params["name"]
    before = number(request.query_params.get("before", "9" * 15))
    run_id = int(number(request.query_params.get("run", "0")))
    runs = context.read(runs_before, name, before, run_id, PER_PAGE + 1) if "\0" not in name else []
    if not runs and name not in catalog.names:
        raise HTTPException(404, f"There is no job {name}.")
    job, settings = catalog.jobs.get(name), catalog.home.settings
    chain = plan_route(settings, job).chain if job and job.prompt else ()
    return context.page(
        "job",
        name=name,
        job=job,
        has_file=name in catalog.names,
        paused=name in context.read(reports.paused_jobs),
        next_slot=job and context.next_slot(job, context.now()),
        chain=chain,
        runs=runs[:PER_PAGE],
        older=len(runs) > PER_PAGE,
        newer="before" in request.query_params,
    )
