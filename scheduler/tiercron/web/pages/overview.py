"""The overview: whether all is well, and the last 24 hours."""

from datetime import datetime

from starlette.requests import Request
from starlette.responses import Response

from tiercron.alerts.notices import gravest_first, in_brief
from tiercron.alerts.subjects import Kind
from tiercron.store import incidents, outbox, reports
from tiercron.web.night import read_night
from tiercron.web.pages.context import Context
from tiercron.web.verdict import judge


def show(context: Context, _: Request) -> Response:
    catalog, now = context.catalog, context.now()
    settings = catalog.home.settings
    night = context.read(read_night, now, settings.timezone)
    found = context.read(incidents.open_incidents)
    unresolved = gravest_first([incident for incident in found if not incident.healed_at])
    stuck = [message for message in context.read(outbox.unsent) if message.error]
    faults, paused = context.daemon.faults(), context.read(reports.paused_jobs)
    jobs = (job for job in catalog.jobs.values() if job.name not in paused)
    coming = ((at, job.name) for job in jobs if (at := context.next_slot(job, now)))
    today = context.read(reports.totals, "day", context.runtime.day(now))
    told = {Kind.FAILED.of(c.run.job) for c in night.concerns}
    told |= {Kind.BLOCKED.of(c.run.job) for c in night.concerns}
    return context.page(
        "overview",
        verdict=judge(night, faults, found, stuck),
        night=night,
        faults=faults,
        hours=[f"{datetime.fromtimestamp(at, settings.timezone):%H:%M}" for at in night.hours],
        incidents=unresolved,
        causes=[it for it in in_brief(unresolved) if it.subject not in told],
        stuck=stuck,
        catalog=catalog,
        paused=len(paused & catalog.names),
        upcoming=min(coming, default=None),
        today=today[0] if today else None,
    )
