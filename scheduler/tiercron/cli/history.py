"""What happened: `runs`, `alerts` and `usage`."""

from dataclasses import asdict
from datetime import datetime, timedelta

import click

from tiercron.alerts.notices import affected
from tiercron.alerts.subjects import split
from tiercron.cli import records
from tiercron.cli.common import (
    current_home,
    json_option,
    print_json,
    print_table,
    say,
)
from tiercron.cli.statuses import status_cell
from tiercron.cli.times import near
from tiercron.config.home import Home
from tiercron.config.problems import known
from tiercron.core.clock import iso, wall
from tiercron.core.errors import UsageError
from tiercron.core.outcomes import Status
from tiercron.store import incidents, outbox, reports, run_search, spending
from tiercron.store.database import Database
from tiercron.store.run_details import requests_of
from tiercron.store.wording import (
    destination,
    incident_state,
    known_cost,
    message_state,
    money,
    short_time,
    total_cost,
)

_DIMENSIONS = ("job", "model", "key", "day")
_limit_option = click.option(
    "--limit", type=click.IntRange(1, 10**9), default=20, show_default=True
)


@click.command()
@click.option("--job", help="Only this job's.")
@click.option(
    "--status",
    "statuses",
    metavar="STATUS",
    multiple=True,
    help=f"Repeat it, or write failed,missed. One of: {', '.join(Status)}.",
)
@click.option("--since", metavar="TIME", help="Only slots from then on: 2d, 18:00 or 2027-06-01.")
@_limit_option
@json_option
def runs(
    job: str | None, statuses: tuple[str, ...], since: str | None, limit: int, as_json: bool
) -> None:
    """List runs, newest first."""
    home = current_home()
    zone, wanted = home.settings.timezone, _statuses(statuses)
    with Database.of(home) as database:
        job = job and known_job(home, database, job)
        start = None if since is None else near("--since", since, zone, database.now(), ahead=False)
        only = job or None, wanted, start
        found = database.read(run_search.find, limit + 1, *only, outputs=as_json)
        found, cut = found[:limit], len(found) > limit
        made = {run.id: database.read(requests_of, run.id) for run in found if as_json}
        records.pass_on_marks(database, found if as_json else ())
    if as_json:
        print_json(
            [records.run_json(run, made[run.id].listed, zone, made[run.id].usage) for run in found]
        )
    elif not found and (wanted or since):
        say("No run matches.")
    elif not found:
        say("No runs yet. `tiercron run JOB` runs one now; `tiercron serve` runs them on schedule.")
    else:
        print_table(
            ("Run", "Job", "Slot", "Status", "Model", "Reason"),
            (
                (
                    str(run.id),
                    run.job,
                    short_time(run.slot, zone),
                    status_cell(run),
                    run.model or "",
                    run.reason or "",
                )
                for run in found
            ),
        )
    if cut and (wanted or since):
        say(f"More runs match than these {limit:,}: `--limit` lists more.", err=True)


def _statuses(options: tuple[str, ...]) -> list[Status]:
    names = (name for option in options for name in option.replace(",", " ").split() or [""])
    try:
        return [Status(known("status", name, [it.value for it in Status])) for name in names]
    except ValueError as error:
        raise UsageError(f"--status: {error}") from None


def known_job(home: Home, database: Database, typed: str) -> str:
    """A job's runs outlive its file."""
    if typed.isprintable() and database.read(run_search.find, 1, typed):
        return typed
    from tiercron.config.catalog import job_name

    return job_name(home, typed)


@click.command()
@_limit_option
@json_option
def alerts(limit: int, as_json: bool) -> None:
    """List the open incidents, the latest closed ones, and messages that are not sent yet."""
    home = current_home()
    zone = home.settings.timezone
    with Database.of(home) as database:
        found = database.read(incidents.latest, limit)
        messages = [] if as_json else database.read(outbox.unsent_in_brief)
    if as_json:
        times = "opened_at", "seen_at", "told_at", "healed_at", "closed_at"
        print_json(
            [
                {
                    "id": i.id,
                    "kind": split(i.subject)[0],
                    "subject": i.subject,
                    "state": incident_state(i),
                }
                | {"title": i.title, "body": i.body, "jobs": incidents.jobs_of(i)}
                | {name: iso(getattr(i, name), zone) for name in times}
                for i in found
            ]
        )
        return
    if not found:
        say("No incidents.")
    for incident in found:
        state, since = incident_state(incident), wall(incident.opened_at, zone)
        colour = {"open": "red", "recovering": "yellow"}.get(state)
        say(f"{state}: {incident.title} (from {since})", colour)
        if not incident.closed_at:
            for line in f"{incident.body}\n{affected(incident)}".strip().splitlines():
                say(f"  {line}")
    for message, count in messages[:limit]:
        kind = "question" if message.question else "delivery"
        what = f"the {kind} of run {message.run_id}" if message.run_id else "an alert"
        many = f" ({count:,} requests)" if count > 1 else ""
        say(f"{what} to {destination(message)}{many} is {message_state(message, zone)}")
    if more := sum(count for _, count in messages[limit:]):
        say(f"And {more:,} more messages are not sent yet: `--limit` lists more.")


@click.command()
@click.option("--by", type=click.Choice(_DIMENSIONS, case_sensitive=False), help="Default: each.")
@click.option("--days", type=click.IntRange(1, 36500), default=30, show_default=True)
@json_option
def usage(by: str | None, days: int, as_json: bool) -> None:
    """Total the requests, tokens and cost of the last days, by job, model, key and day."""
    home = current_home()
    today, budget = datetime.now(home.settings.timezone).date(), home.settings.budget
    first = (today - timedelta(days=days - 1)).isoformat()
    caps = spending.caps("", budget, today.isoformat())
    with Database.of(home) as database:
        tables = {d: database.read(reports.totals, d, first) for d in ([by] if by else _DIMENSIONS)}
        spent = [database.read(spending.spent, cap) for cap in caps]
        held = database.read(spending.in_batches, caps)

    if as_json:
        totals = {
            d: [asdict(t) | {"cost_usd": known_cost(t)} for t in ts] for d, ts in tables.items()
        }
        budgets = [
            {
                "period": cap.period,
                "limit_usd": cap.usd,
                "spent_usd": usd,
                "in_batches_usd": held[cap],
            }
            for cap, usd in zip(caps, spent, strict=True)
        ]
        print_json({"since": first, **totals, "budgets": budgets})
        return
    any_table = next(iter(tables.values()))
    saves = (saved := sum(total.saved_usd for total in any_table)) > 0
    if not any(tables.values()):
        say(f"No requests since {first}.")
    for dimension, rows in tables.items():
        if rows:
            print_table(
                (
                    dimension.title(),
                    "Requests",
                    "Tokens in",
                    "Tokens out",
                    "Cost",
                    *["Saved"] * saves,
                ),
                (
                    (
                        t.name or "(no job)",
                        *(f"{n:,}" for n in (t.requests, t.input_tokens, t.output_tokens)),
                        total_cost(t),
                        *[money(t.saved_usd)] * saves,
                    )
                    for t in rows
                ),
            )
            say()
    if saves:
        share = saved / (saved + sum(total.cost_usd for total in any_table))
        say(f"Batches and flex calls saved {money(saved)}, or {share:.0%} of the full price.")
    for cap, usd in zip(caps, spent, strict=True):
        batched = f", and {money(held[cap])} reserved for batches" if held[cap] else ""
        say(f"Budget for {cap.period}: {money(usd)} of {money(cap.usd)}{batched}")
