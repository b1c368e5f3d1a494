"""Incidents, and messages that are not sent yet."""

from starlette.requests import Request
from starlette.responses import Response

from tiercron.alerts.notices import gravest_first
from tiercron.store import incidents, outbox
from tiercron.web.pages.context import MOST_ROWS, PER_PAGE, Context


def show(context: Context, _: Request) -> Response:
    found = context.read(incidents.latest, PER_PAGE)
    return context.page(
        "incidents",
        current=gravest_first([incident for incident in found if not incident.closed_at]),
        closed=[incident for incident in found if incident.closed_at],
        messages=context.read(outbox.unsent, MOST_ROWS),
        most_rows=MOST_ROWS,
    )
