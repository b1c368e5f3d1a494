"""Incidents, and messages that are not sent yet."""

from collections.abc import Sequence

from starlette.requests import Request
from starlette.responses import Response

from tiercron.alerts.notices import gravest_first
from tiercron.alerts.subjects import ABOUT_A_JOB, split
from tiercron.store import incidents, outbox
from tiercron.store.dashboard.incidents import runs_of
from tiercron.store.tables import Incident
from tiercron.web.pages.context import MOST_ROWS, PER_PAGE, Context

_JOBS_LINKED = 5


def show(context: Context, _: Request) -> Response:
    found = context.read(incidents.latest, PER_PAGE)
    current = gravest_first([incident for incident in found if not incident.closed_at])
    return context.page(
        "incidents",
        current=with_runs(context, current[:MOST_ROWS]),
        count=len(current),
        closed=with_runs(context, [incident for incident in found if incident.closed_at]),
        messages=context.read(outbox.unsent_in_brief)[:MOST_ROWS],
    )


def with_runs(
    context: Context, found: Sequence[Incident]
) -> list[tuple[Incident, dict[str, int | None]]]:
    """Each with its first jobs, and for each of those a run if one is still stored."""
    pairs = [(incident, job) for incident in found for job in _jobs_of(incident)[:_JOBS_LINKED]]
    links: dict[int, dict[str, int | None]] = {incident.id: {} for incident in found}
    for start in range(0, len(pairs), PER_PAGE):
        some = pairs[start : start + PER_PAGE]
        for (incident, job), run_id in zip(some, context.read(runs_of, some), strict=True):
            if run_id or job in context.catalog.names:
                links[incident.id][job] = run_id
    return [(incident, links[incident.id]) for incident in found]


def _jobs_of(incident: Incident) -> list[str]:
    kind, name = split(incident.subject)
    return [name] if kind in ABOUT_A_JOB else list(incidents.jobs_of(incident))
