"""`tiercron route --jobs`: what each job costs as it is routed."""

import sys
from dataclasses import asdict
from math import ceil

from tiercron.cli.common import home_root, print_json, print_table, say
from tiercron.config.catalog import Watcher
from tiercron.core.clock import system_clock
from tiercron.runs.forecast import LIKELY_OUTPUT, Forecast, forecast
from tiercron.store.database import read_if_any
from tiercron.store.reports import mean_items, mean_turns, mean_usage


def compare_jobs(as_json: bool) -> None:
    catalog = Watcher(home_root()).catalog
    measured = read_if_any(catalog.home, mean_usage) or {}
    lists = [name for name, job in catalog.jobs.items() if job.for_each]
    items = read_if_any(catalog.home, lambda conn: {n: mean_items(conn, n) for n in lists}) or {}
    agents = [name for name, job in catalog.jobs.items() if job.tools]
    talks = read_if_any(catalog.home, lambda conn: {n: mean_turns(conn, n) for n in agents}) or {}
    now, rows = system_clock(), []
    for name, job in sorted(catalog.jobs.items()):
        usage, turns = (
            (talks.get(name) or (None, None)) if job.tools else (measured.get(name), None)
        )
        if job.prompt:
            rows.append(forecast(catalog.home.settings, job, usage, now, items.get(name), turns))
    if as_json:
        print_json([asdict(row) for row in rows])
    elif rows:
        _show(rows)
    else:
        say("No job has a prompt.")
    for error in catalog.broken.values():
        say(f"error: {error}", "red", err=True)
    if catalog.broken:
        sys.exit(2)


def _dollars(amount: float | None, estimated: bool) -> str:
    if amount is None:
        return "unknown"
    return ("~" if estimated and amount else "") + f"${amount:,.{3 if 0 < amount < 0.1 else 2}f}"


def _without_pins(row: Forecast) -> str:
    if not row.pinned:
        return "-"
    if row.recommended_model == row.model:
        return "the same model"
    return f"{row.recommended_tier}, {_dollars(row.recommended_monthly_usd, row.estimated)}"


def _show(rows: list[Forecast]) -> None:
    print_table(
        ("Job", "Model", "Tier", "Runs", "Cost", "Guess if unpinned"),
        (
            (
                row.job,
                row.model or "none",
                f"{row.tier} ({'pinned' if row.pinned else 'guessed'})",
                f"{row.runs_per_month:,}"
                + (f" of {ceil(row.items_per_run):,} items" if row.items_per_run else "")
                + (f" of {ceil(row.turns):,} turns" if row.turns else ""),
                _dollars(row.monthly_usd, row.estimated),
                _without_pins(row),
            )
            for row in rows
        ),
    )
    priced = [row.monthly_usd for row in rows if row.monthly_usd is not None]
    estimated = any(row.estimated for row in rows)
    say()
    if priced:
        say(f"The next 30 days: {_dollars(sum(priced), estimated)}.")
    say(
        "A guess comes from a prompt's wording alone. It does not show which model is good enough, "
        "so it is no reason to change a pin."
    )
    if unpriced := len(rows) - len(priced):
        say(f"Left out of the total for an unknown price: {unpriced}. Set `models.*.price`.")
    if estimated:
        say(
            "~ Not run yet: estimated from the prompt without its inputs, and an answer of at most "
            f"{LIKELY_OUTPUT} tokens."
        )
    if any(row.estimated and row.items_per_run for row in rows):
        say("Until a job with `for_each` has run, each run is taken to have `max_items` items.")
    if any(row.estimated and row.turns for row in rows):
        say("Until a job with `tools` has run, it is taken to use `max_turns`, with long results.")
