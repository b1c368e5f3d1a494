"""The list of jobs."""

from math import ceil

from starlette.requests import Request
from starlette.responses import Response

from tiercron.store import pauses
from tiercron.store.dashboard.jobs import recent_runs
from tiercron.web.pages.context import PER_PAGE, Context, number
from tiercron.web.state import health_of


def show(context: Context, request: Request) -> Response:
    catalog, now = context.catalog, context.now()
    search = request.query_params.get("q", "").strip()
    wanted = search.casefold()
    troubled = request.query_params.get("troubled", "")
    listed = health_of(context.daemon).troubled() if troubled else sorted(catalog.names)
    names = [name for name in listed if name in catalog.names and wanted in name.casefold()]
    pages = max(1, ceil(len(names) / PER_PAGE))
    page = min(max(1, int(number(request.query_params.get("page", "1")))), pages)
    shown = names[(page - 1) * PER_PAGE : page * PER_PAGE]
    recent, jobs = context.read(recent_runs, shown, now), map(catalog.jobs.get, shown)
    return context.page(
        "jobs",
        rows=[
            (name, job, recent[name], job and context.next_slot(job, now))
            for name, job in zip(shown, jobs, strict=True)
        ],
        paused=context.read(pauses.read, now),
        broken=catalog.broken,
        broken_jobs=catalog.broken_jobs,
        root=catalog.home.root,
        search=search,
        troubled=troubled,
        found=len(names),
        page=page,
        pages=pages,
    )
