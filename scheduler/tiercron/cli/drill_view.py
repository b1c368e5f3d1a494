"""What a drill found, as programs and people read it."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

import click

from tiercron.cli.common import say
from tiercron.core.counting import some_of
from tiercron.core.outcomes import TURNS
from tiercron.drill.rehearsal import Scenario, Survey
from tiercron.store.tables import Attempt, Run

_WIDTH = 80
_MOST_NAMES = 12
_FATES = {
    "ok": ("would finish", "green"),
    "degraded": ("would finish on a fallback", "yellow"),
    "partial": ("would do only some of its items", "red"),
    "skipped": ("would be skipped", "yellow"),
    "waiting": ("would wait", "red"),
    "failed": ("would fail", "red"),
    "blocked": ("would be blocked", "red"),
}
_TERMS = (
    "A drill against a simulated provider, from empty state: nothing is spent, run, fetched or "
    "sent. Keys, inputs and tools are stubs."
)


def drill_json(
    night: Scenario, survey: Survey | None, left_out: Mapping[str, str]
) -> dict[str, Any]:
    rest = [{"job": job, "reason": why} for job, why in left_out.items()]
    more = _survey_json(survey) if survey else {}
    return {"simulated": True, **_night_json(night), **more, "not_rehearsed": rest}


def print_drill(night: Scenario, survey: Survey | None, left_out: Mapping[str, str]) -> None:
    wrapped(_TERMS)
    if not night.runs:
        say("\nThere is no job with a prompt to rehearse.")
    else:
        _print_night(night)
        if survey:
            _print_survey(survey)
    if left_out:
        _heading("Not rehearsed")
        _print_grouped(left_out)


def wrapped(text: str, indent: str = "", colour: str | None = None) -> None:
    for line in text.splitlines():
        lines = textwrap.wrap(
            line, _WIDTH - len(indent), break_on_hyphens=False, break_long_words=False
        )
        say("\n".join(indent + part for part in lines), colour)


def _steps(made: Sequence[Attempt]) -> Iterator[tuple[str, str]]:
    """A line for each model that was tried: its name, and what each key came to."""
    if any(map(_turn, made)):  # The turns of several items are shown together.
        order = {part: n for n, part in enumerate(dict.fromkeys(map(_part, made)))}
        made = sorted(made, key=lambda attempt: order[_part(attempt)])
    for (provider, model, task), same in groupby(made, lambda a: (a.provider, a.model, _part(a))):
        tries = []
        for words, repeats in groupby(map(attempt_words, same)):
            count = len(list(repeats))
            tries.append(words + (f" x{count}" if count > 1 else ""))
        yield f"{provider}/{model}" + (f" ({task})" if task else ""), ", ".join(tries)


def _turn(attempt: Attempt) -> int | None:
    """Of an agent's conversation."""
    found = re.search(rf"{TURNS}(\d+)$", attempt.step)
    return int(found[1]) if found and not attempt.task else None


def _part(attempt: Attempt) -> str:
    return f"turn {turn}" if (turn := _turn(attempt)) else attempt.task


def attempt_words(attempt: Attempt) -> str:
    status = None if attempt.outcome == "ok" else attempt.http_status
    return " ".join(str(word) for word in (attempt.key, attempt.outcome, status) if word)


def _night_json(night: Scenario) -> dict[str, Any]:
    of_run = "job", "status", "reason", "tier", "model", "degraded"
    of_attempt = "provider", "model", "key", "outcome", "http_status"
    jobs = [
        {field: getattr(run, field) for field in of_run}
        | {
            "attempts": [
                {field: getattr(attempt, field) for field in of_attempt}
                | {"task": attempt.task or None, "turn": _turn(attempt)}
                for attempt in night.attempts[job]
            ]
        }
        for job, run in night.runs.items()
    ]
    return {"failures": night.failures, "jobs": jobs, "alerts": [*map(asdict, night.alerts)]}


def _survey_json(survey: Survey) -> dict[str, Any]:
    points = [{"job": job, "providers": names} for job, names in survey.single_points.items()]
    return {"outages": [*map(_night_json, survey.outages.values())], "single_points": points}


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _fate(run: Run) -> tuple[str, str]:
    return _FATES["degraded" if run.degraded and run.status == "ok" else run.status]


def _print_grouped(said: Mapping[str, str], colour: str | None = None) -> None:
    groups = defaultdict(list)
    for job, words in said.items():
        groups[words].append(job)
    for words, jobs in groups.items():
        wrapped(f"{some_of(jobs, _MOST_NAMES)}: {words}", "  ", colour)


def _print_night(night: Scenario) -> None:
    failing = ", ".join(f"{provider}={outcome}" for provider, outcome in night.failures.items())
    _heading(f"With {failing or 'nothing failing'}")
    alike = defaultdict(list)
    for job, run in night.runs.items():
        alike[_fate(run), tuple(_steps(night.attempts[job])), run.reason].append(job)
    for ((words, colour), steps, reason), jobs in alike.items():
        wrapped(f"{some_of(jobs, _MOST_NAMES)}: {words}", "  ", colour)
        for model, tries in steps:
            say(f"    {model}: {tries}")
        wrapped(f"why: {reason}" if reason else "", "    ")
    reached = {attempt.provider for made in night.attempts.values() for attempt in made}
    if unreached := [provider for provider in night.failures if provider not in reached]:
        say(f"  No job got as far as {', '.join(unreached)}.")
    for alert in night.alerts:
        to = ", ".join(alert.to) or "nobody: add a target under `targets`"
        _heading(f"This alert would go to {to}")
        wrapped(f"{alert.title}\n{alert.body}", "  | ", "cyan")
    if night.failures and not night.alerts:
        say("\nNo alert would go out.")


def _print_survey(survey: Survey) -> None:
    _heading("With each provider down in turn")
    for provider, night in survey.outages.items():
        changed = Counter(
            _fate(run)[0]
            for job, run in night.runs.items()
            if (run.status, run.model)
            != (survey.usual.runs[job].status, survey.usual.runs[job].model)
        )
        fates = ", ".join(f"{count} {words}" for words, count in changed.items())
        say(f"  {provider}: {fates or 'no job would fare differently'}")
    _heading("Single points of failure")
    if points := survey.single_points:
        needs = {job: f"cannot do without {' or '.join(names)}" for job, names in points.items()}
        _print_grouped(needs, "red")
        wrapped(
            "Give such a job a fallback at another provider (a local one, if it is private). "
            "`tiercron drill --fail PROVIDER=server` shows its path and the alert.",
            "  ",
        )
    elif all(run.status == "ok" for run in survey.usual.runs.values()):
        say("  None: every job rehearsed would finish with any one provider down.", "green")
    else:
        say("  None known, but some jobs would not finish even with nothing failing.", "yellow")
