"""`tiercron import-hermes`."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tiercron.cli.common import (
    home_root,
    json_option,
    print_json,
    print_table,
    progress,
    say,
    tally,
)
from tiercron.core.clock import system_clock
from tiercron.core.counting import some_of

if TYPE_CHECKING:
    from tiercron.hermes.report import ImportReport

_MOST_ROWS = 50


@click.command("import-hermes")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@json_option
def import_hermes(folder: Path, as_json: bool) -> None:
    """Make a home from the Hermes Agent home DIR, which is usually ~/.hermes.

    Carries over jobs, scripts, skills, MCP servers, key pools, cooldowns, fallbacks and settings,
    and lists what it could not. It only reads DIR, and overwrites nothing.
    """
    from tiercron.hermes.importer import import_home

    with progress("Importing"):
        source = Path(os.path.expanduser(folder))
        report = import_home(source, home_root(), os.environ, system_clock())
    if as_json:
        print_json(asdict(report) | {"home": str(report.home)})
    else:
        _show(report)


def _show(report: "ImportReport") -> None:
    if 0 < len(report.jobs) <= _MOST_ROWS:
        states = {True: ("enabled", "green"), False: ("disabled", "yellow")}
        rows = [(j.name, j.schedule or "", j.model or "", states[j.enabled]) for j in report.jobs]
        print_table(("Job", "Schedule", "Pinned to", "State"), rows)
        say()
    places: dict[str, list[str]] = {}
    for note in report.notes:
        places.setdefault(note.message, []).append(note.where)
    if places:
        say("Changed or left behind:", "yellow")
        for message, found in places.items():
            say(f"  {some_of(found, _MOST_ROWS)}\n      {message}")
        say()
    for_agents = {"skill": report.skills, "MCP server": report.mcp_servers}
    counts = tally(
        job=len(report.jobs),
        script=report.scripts,
        **{name: count for name, count in for_agents.items() if count},
        key=report.keys,
        cooldown=report.cooldowns,
    )
    say(f"Imported {counts} into {report.home}.", "green")
    say("A job has only the `tools` in its file. Check each prompt that says to search or read.")
    say(f"Next, run `tiercron --home {shlex.quote(str(report.home))} check`.")
    say("Pause the jobs in Hermes before you start `serve`, or they will run twice.")
