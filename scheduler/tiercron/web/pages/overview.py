"""The overview: whether all is well, and the last 24 hours."""

from datetime import datetime

from starlette.requests import Request
from starlette.responses import Response

from tiercron.alerts.notices import in_brief
from tiercron.alerts.subjects import Kind
from tiercron.core.outcomes import Status
from tiercron.health.verdict import UNLISTED, Concern, State, foremost
from tiercron.store import reports
from tiercron.web.night import DEGRADED, STATES, read_night
from tiercron.web.pages.context import Context
from tiercron.web.pages.incidents import with_runs
from tiercron.web.state import health_of

_CONCERNS, _CAUSES = 8, 3
_COLOURS = {
    State.FAILING: Status.FAILED,
    State.WARNING: DEGRADED,
    State.BUSY: Status.RUNNING,
    State.IDLE: Status.SKIPPED,
    State.OK: Status.OK,
}


def _colour_of(concern: Concern) -> str:
    """The state whose colour and sign its badge takes."""
    return concern.label if concern.label in STATES else _COLOURS[concern.topic.state]


def show(context: Context, _: Request) -> Response:
    catalog, now = context.catalog, context.now()
    zone, health = catalog.home.settings.timezone, health_of(context.daemon)
    troubled, ends = health.troubled(), set(map(health.pauses.until, health.paused))
    night = context.read(read_night, catalog, now, troubled)
    concerns = [concern for concern in health.concerns if concern.topic not in UNLISTED]
    shown = foremost(concerns, _CONCERNS)
    told = {kind.of(concern.job) for concern in shown for kind in (Kind.FAILED, Kind.BLOCKED)}
    told |= {Kind.FILE.of(file) for file in catalog.broken}
    unresolved = [incident for incident in health.incidents if not incident.healed_at]
    causes = [it for it in in_brief(unresolved) if it.subject not in told][:_CAUSES]
    jobs = ((job, health.pauses.runs_after(job.name)) for job in catalog.jobs.values())
    coming = (
        (at, job.name) for job, after in jobs if after and (at := context.next_slot(job, after))
    )
    today = context.read(reports.totals, "day", context.runtime.day(now))
    return context.page(
        "overview",
        health=health,
        colour=_COLOURS[health.verdict.state],
        concerns=[(concern, _colour_of(concern)) for concern in shown],
        troubled=len(troubled) if len(concerns) > len(shown) else 0,
        causes=with_runs(context, causes),
        incidents=len(unresolved),
        night=night,
        hours=[f"{datetime.fromtimestamp(at, zone):%H:%M}" for at in night.hours],
        catalog=catalog,
        resumes=ends.pop() if len(ends) == 1 else None,
        upcoming=min(coming, default=None),
        today=today[0] if today else None,
    )
