"""The `jobs` command."""

import click

from tiercron.cli.common import home_root, json_option, print_json, print_table, say
from tiercron.cli.statuses import status_cell
from tiercron.config.catalog import Watcher
from tiercron.config.job import Job
from tiercron.core.clock import iso, system_clock
from tiercron.routing.plan import plan_route
from tiercron.store import pauses, reports
from tiercron.store.database import Database
from tiercron.store.wording import short_time


@click.command()
@json_option
def jobs(as_json: bool) -> None:
    """List the jobs with their model, last outcome and next slot."""
    catalog, now = Watcher(home_root()).catalog, system_clock()
    home, zone = catalog.home, catalog.home.settings.timezone
    with Database.of(home) as database:
        last, paused = database.read(reports.last_runs, now), database.read(pauses.read, now)

    def route(job: Job) -> tuple[str | None, str | None]:
        if job.prompt is None:
            return job.tier, job.model and str(job.model)
        plan = plan_route(home.settings, job)
        return plan.tier, str(plan.model) if plan.model else None

    def next_slot(job: Job) -> float | None:
        return paused.next_slot(job, zone)

    listed = [(job, *route(job), last.get(job.name)) for job in catalog.jobs.values()]
    if as_json:
        print_json(
            [
                {"name": job.name, "schedule": job.schedule and str(job.schedule)}
                | {"timezone": str(job.timezone or zone), "tier": tier, "model": model}
                | {"enabled": job.enabled, "paused": job.name in paused}
                | {"paused_until": iso(paused.until(job.name), zone)}
                | {"next": iso(next_slot(job), job.timezone or zone)}
                | {
                    "last": run
                    and {"id": run.id, "slot": iso(run.slot, zone), "status": run.status}
                }
                for job, tier, model, run in listed
            ]
        )
    elif not catalog.names:
        say(f"No jobs yet. A job is a YAML file in {home.root / 'jobs'}.")
    else:
        print_table(
            ("Job", "Schedule", "Uses", "Last", "Next"),
            (
                (
                    job.name,
                    job.started_by + (f" ({job.timezone})" if job.timezone else ""),
                    "a command" if job.command else job.plugin or f"{model or 'no model'} ({tier})",
                    status_cell(run) if run else "",
                    paused.in_words(job.name, zone)
                    or short_time(next_slot(job), zone)
                    or ("" if job.enabled else "off"),
                )
                for job, tier, model, run in listed
            ),
        )
    for error in catalog.broken.values():
        say(error, "red", err=True)
