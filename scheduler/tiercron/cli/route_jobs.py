"""`tiercron route --jobs`: what each job costs as it is routed, and where it could save."""

import sys
from dataclasses import asdict
from datetime import tzinfo
from functools import partial
from math import ceil
from shlex import quote

from tiercron.cli.common import home_root, print_json, print_table, say
from tiercron.config.catalog import Watcher
from tiercron.core.clock import iso, system_clock
from tiercron.runs.compare.advice import Advice, ModelEvidence, advise
from tiercron.runs.forecast import LIKELY_OUTPUT, Forecast
from tiercron.store.database import read_if_any
from tiercron.store.wording import money, short_time


def forecast_jobs(as_json: bool) -> None:
    catalog = Watcher(home_root()).catalog
    settings, jobs = catalog.home.settings, [job for _, job in sorted(catalog.jobs.items())]
    read = partial(advise, settings=settings, jobs=jobs, now=system_clock())
    advice = read_if_any(catalog.home, read) or read(None)
    if as_json:
        print_json([_as_json(each, settings.timezone) for each in advice])
    elif advice:
        _show([each.forecast for each in advice])
        _show_advice(advice, settings.timezone)
    else:
        say("No job has a prompt.")
    for error in catalog.broken.values():
        say(f"error: {error}", "red", err=True)
    if catalog.broken:
        sys.exit(2)


def _as_json(advice: Advice, zone: tzinfo) -> dict[str, object]:
    def finding(found: ModelEvidence) -> dict[str, object]:
        return asdict(found) | {"at": iso(int(found.at), zone)}

    # Without evidence for a move, the advice is to stay.
    own, move = advice.forecast, advice.move
    return asdict(own) | {
        "recommended_tier": (move or own).tier,
        "recommended_model": (move or own).model,
        "recommended_monthly_usd": (move or own).monthly_usd,
        "basis": "evidence" if move else "pin" if own.pinned else "wording",
        "evidence": list(map(finding, advice.evidence)),
        "move": move and finding(move),
        "ready_by_saving_usd": advice.ready_by_saving_usd,
    }


def _dollars(amount: float | None, estimated: bool) -> str:
    return ("~" if estimated and amount else "") + money(amount)


def _without_pins(row: Forecast) -> str:
    if not row.pinned:
        return "-"
    if row.guessed_model == row.model:
        return "the same model"
    return f"{row.guessed_tier}, {_dollars(row.guessed_monthly_usd, row.estimated)}"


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


def _show_advice(advice: list[Advice], zone: tzinfo) -> None:
    lines = [_evidence_line(each, found, zone) for each in advice for found in each.evidence]
    lines += [
        f"{each.forecast.job}: if its answer can wait some hours, `ready_by` would save "
        f"{_dollars(each.ready_by_saving_usd, each.forecast.estimated)} a month on its own model."
        for each in advice
        if each.ready_by_saving_usd
    ]
    untested = [
        each.forecast.job
        for each in advice
        if each.comparable and each.forecast.pinned and all(f.lapsed for f in each.evidence)
    ]
    if untested:
        job = quote(untested[0]) if len(untested) == 1 else "JOB"
        lines.append(
            f"No evidence for moving {', '.join(untested)}. `tiercron compare {job}` tries cheaper "
            "models on stored runs."
        )
    if lines:
        say()
    for line in lines:
        say(line)


def _evidence_line(advice: Advice, found: ModelEvidence, zone: tzinfo) -> str:
    job, day = advice.forecast.job, short_time(found.at, zone)[:10]
    if found.lapsed:
        why = "the job's prompt or model has changed"
        return f"{job}: the evidence of {day} on {found.model} has lapsed, since {why}."
    fields = f" in {', '.join(found.fields)}" if found.fields else ""
    counts = f"{found.agreed:,} of {found.cases:,} cases{fields} on {day}"
    counts += f", for a target of {found.target * 100:g}%"
    saving = _dollars(found.saving_usd, advice.forecast.estimated)
    if found is advice.move:
        pin = f"tier: {found.tier}" if found.tier else f"model: {found.model}"
        instead = " in place of its `model`" if found.tier and advice.forecast.pin else ""
        move = f"{job}: `{pin}`{instead} would save {saving} a month."
        return f"{move} {found.model} agreed on {counts}."
    saves = found.verdict == "agrees" and (found.saving_usd or 0) > 0
    more = f" It would save {saving} a month." if saves else ""
    return f"{job}: {found.model}: {found.verdict}, with {counts}.{more}"
