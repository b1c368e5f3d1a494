"""`tiercron route`: explain routing without calling a model."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from textwrap import shorten

import click

from tiercron.cli.common import current_home, json_option, print_json, print_table, say, text_of
from tiercron.cli.tables import Cell
from tiercron.config.home import Home
from tiercron.config.settings import Settings
from tiercron.core.errors import TiercronError, UsageError
from tiercron.core.outcomes import Tier
from tiercron.routing.explain import Explanation, overview, route_of, try_cases


@click.command()
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("--agent", help="Use this entry of `agents`.")
@click.option("--tier", type=click.Choice(Tier, case_sensitive=False), help="Pin a tier.")
@click.option("--model", metavar="PROVIDER/MODEL", help="Pin a model.")
@click.option("--status", is_flag=True, help="Show each tier's and role's model.")
@click.option("--test", is_flag=True, help="Try the built-in cases and `routing_tests`.")
@click.option("--jobs", is_flag=True, help="Show each job's route and monthly cost.")
@json_option
def route(
    words: tuple[str, ...],
    agent: str | None,
    tier: Tier | None,
    model: str | None,
    status: bool,
    test: bool,
    jobs: bool,
    as_json: bool,
) -> None:
    """Explain which model TEXT goes to, and why. No model is called.

    With `-` the text is read from stdin. Without TEXT, each line that you type is routed.
    """
    if status + test + jobs + bool(words) > 1:
        raise UsageError("give only one of TEXT, --status, --test and --jobs")
    if (status or test or jobs) and (tier or model):
        raise UsageError("--tier and --model pin a TEXT; leave them out here")
    if jobs and agent:
        raise UsageError("each job names its own agent; leave --agent out")
    if jobs:
        from tiercron.cli.route_jobs import forecast_jobs

        return forecast_jobs(as_json)
    if status:
        return _status(current_home().settings, agent, as_json)
    if test:
        return _test(_home_with_keys().settings, agent, as_json)

    def explain(text: str) -> None:
        settings = _home_with_keys().settings
        report = route_of(settings, text, agent, tier, settings.hop(model) if model else None)
        (print_json if as_json else _show)(report)

    if not words:
        return _repl(explain)
    return explain(text_of(words))


def _home_with_keys() -> Home:
    """Reading a key is what makes the scan know it."""
    home = current_home()
    # The store is slow to import, and a home that has never run has no keys in it.
    if home.settings.database or any(home.state.glob("*.db")):
        from tiercron.store.database import read_if_any
        from tiercron.store.keys import stored_keys

        read_if_any(home, stored_keys)
    return home


def _show(report: Explanation) -> None:
    blocked = "none: a call would be blocked" if report["sensitivity"] == "sensitive" else "none"
    say(f"model        {report['model'] or blocked}", "green" if report["model"] else "red")
    say(f"fallback     {', '.join(report['fallback_chain']) or 'none'}")
    for name in "tier", "role", "difficulty", "sensitivity":
        say(f"{name:13}{report[name]}")
    say(f"delegate     {'yes' if report['should_delegate'] else 'no, answer inline'}")
    say(f"reason       {report['reason']}")


def _repl(explain: Callable[[str], None]) -> None:
    current_home()  # A missing home is better known before anything is typed.
    sys.stdin.reconfigure(errors="replace")  # type: ignore[union-attr]
    ask = input
    if sys.stdin.isatty() and sys.stdout.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 - gives `input` line editing and history
        say("Type a text to see its route. Edits to the settings apply at once. Ctrl-D ends.")
        ask = partial(input, "route> ")
    with suppress(EOFError, KeyboardInterrupt):
        while (text := ask().strip()).lower() not in ("exit", "quit"):
            try:
                if text:
                    explain(text)
            except TiercronError as error:
                say(f"error: {error}", "red", err=True)
        return
    if ask is not input:
        say()  # Ctrl-D and Ctrl-C leave the cursor after the prompt.


def _status(settings: Settings, agent: str | None, as_json: bool) -> None:
    report = overview(settings, agent)
    if as_json:
        return print_json(report)
    say(f"Main model: {report['model'] or 'not set'}\n")
    print_table(
        ("Tier", "Model", "Fallback"),
        (
            (name, row["model"] or "-", ", ".join(row["fallback_chain"]) or "-")
            for name, row in report["tiers"].items()
        ),
    )
    say()
    print_table(
        ("Role", "Model", "Cues"),
        (
            (name, row["model"] or "by difficulty", shorten(", ".join(row["cues"]), 50) or "-")
            for name, row in report["roles"].items()
        ),
    )
    private = report["local_only_model"] or "the chain's local models, and is blocked without one"
    say(f"\nSensitive text goes to {private}.")
    if settings.agents:
        say(f"Agents: {', '.join(settings.agents)}")
    return None


def _test(settings: Settings, agent: str | None, as_json: bool) -> None:
    results = try_cases(settings, agent)
    passed = sum(result["ok"] for result in results)
    if as_json:
        print_json({"passed": passed, "failed": len(results) - passed, "cases": results})
    else:
        print_table(("", "Text", "Decision"), map(_test_row, results))
        say(f"\n{passed} of {len(results)} passed.")
    if passed < len(results):
        sys.exit(1)


def _test_row(result: Explanation) -> tuple[Cell, ...]:
    got, text = result["got"], " ".join(result["text"].split())
    misses = [
        f"{name} is {got[name]}, expected {value}"
        for name, value in result["expected"].items()
        if got[name] != value
    ]
    summary = f"{got['role']}, {got['difficulty']}, {got['sensitivity']}: {got['model'] or 'none'}"
    verdict = ("MISS", "red") if misses else ("ok", "green")
    return verdict, text if len(text) <= 44 else text[:41] + "...", "; ".join(misses) or summary
