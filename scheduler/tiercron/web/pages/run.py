"""A run's page."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tiercron.store import run_details
from tiercron.store.dashboard.run import run_to_show
from tiercron.web.pages.context import MOST_ROWS, Context, number

_MOST_OUTPUT = 100_000


def show(context: Context, request: Request) -> Response:
    run_id = int(number(request.path_params["id"]))
    run = context.read(run_to_show, run_id, _MOST_OUTPUT + 1)
    if run is None:
        raise HTTPException(404, f"There is no run {run_id}, or it is past `retention`.")
    details = context.read(run_details.read, run)
    return context.page(
        "run",
        run=run,
        details=details,
        steps=details.steps,
        attempts=details.requests.own,
        usage=details.requests.usage,
        most_output=_MOST_OUTPUT,
        most_rows=MOST_ROWS,
    )
