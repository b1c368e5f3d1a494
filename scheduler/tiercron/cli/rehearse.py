"""`tiercron demo` and `tiercron drill`: nights against the simulator."""

import signal
from collections.abc import Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from tiercron.cli.common import home_root, json_option, print_json, progress, say
from tiercron.core.errors import Failed, UsageError
from tiercron.core.outcomes import Outcome

if TYPE_CHECKING:
    from tiercron.config.settings import Settings


def _unwind_on_signals() -> None:
    """End as on Ctrl-C, so that no process or scratch folder is left."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's `&` has it ignored.
    for number in signal.SIGTERM, signal.SIGHUP:
        # By way of SIGINT, which asyncio turns into an orderly cancellation.
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))


@click.command()
@json_option
def demo(as_json: bool) -> None:
    """Show a bad night in a few seconds: the real daemon against a simulated provider.

    It needs no key, and does not touch your home. Exits with 1 if a step does not come about.
    """
    _unwind_on_signals()
    if not as_json:
        say("The real daemon, in a temporary home, against simulated providers.")
    from tiercron.cli.demo_view import print_scene, scene_json
    from tiercron.drill.demo import play

    steps: list[dict[str, Any]] = []
    error = None
    try:
        with closing(play()) as scenes:
            for scene in scenes:
                steps.append(scene_json(scene))
                if not as_json:
                    print_scene(len(steps), scene)
    except Failed as failure:
        error = f"the demo went wrong at step {len(steps) + 1}: {failure}"
    if as_json:
        print_json({"ok": not error, "error": error, "simulated": True, "steps": steps})
    if error:
        raise Failed(error)


@click.command()
@click.argument("name", metavar="[JOB]", required=False)
@click.option(
    "--fail",
    "failures",
    metavar="PROVIDER=OUTCOME",
    multiple=True,
    help="Fail every request to this provider, as in anthropic=quota. May be repeated.",
)
@json_option
def drill(name: str | None, failures: tuple[str, ...], as_json: bool) -> None:
    """Rehearse this home's routing, pools, budgets and alerts against simulated failures.

    Nothing is spent, run, fetched or sent. Without --fail, each provider goes down in turn, and
    the jobs with a single point of failure are listed.
    """
    from tiercron.cli.drill_view import drill_json, print_drill
    from tiercron.config.catalog import Watcher, load_job
    from tiercron.drill.rehearsal import Rehearsal

    _unwind_on_signals()
    catalog = Watcher(home_root()).catalog
    named = _failures(catalog.home.settings, failures)
    only = None if name is None else load_job(catalog.home, name).name
    with progress("Rehearsing"):
        rehearsal = Rehearsal(catalog, only)
        survey = None if named else rehearsal.survey()
        night = survey.usual if survey else rehearsal.night(named)
    if rehearsal.warning:
        say(f"warning: {rehearsal.warning}", "yellow", err=True)
    if as_json:
        print_json(drill_json(night, survey, rehearsal.left_out))
    else:
        print_drill(night, survey, rehearsal.left_out)


def _failures(settings: "Settings", written: Iterable[str]) -> dict[str, Outcome]:
    no_faults = Outcome.OK, Outcome.INTERRUPTED, Outcome.NO_FLEX
    outcomes = {o.value: o for o in Outcome if o not in no_faults}
    failures: dict[str, Outcome] = {}
    for text in written:
        provider, _, word = text.partition("=")
        outcome = outcomes.get(word.strip().lower().replace("-", "_"))
        if outcome is None:
            raise UsageError(f"--fail takes PROVIDER=OUTCOME, with one of: {', '.join(outcomes)}")
        provider = settings.provider(provider.strip()).name
        if failures.setdefault(provider, outcome) is not outcome:
            raise UsageError(f"--fail gives {provider} two outcomes; keep one")
    return failures
