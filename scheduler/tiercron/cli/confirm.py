"""`approve` and `deny`: answer a run that waits for a person."""

import sys

import click

from tiercron.cli.common import current_home, json_option, run_argument, say
from tiercron.cli.run import in_session, report
from tiercron.cli.transcript_view import one_line
from tiercron.config.catalog import load_job
from tiercron.store import confirmations, runs
from tiercron.store.database import Database
from tiercron.store.tables import Confirmation

_MOST_LISTED = 20


@click.command()
@run_argument
@json_option
def approve(run_id: int, as_json: bool) -> None:
    """Agree to the tool calls that a run has asked about. It goes on here if no daemon runs."""
    _decide(run_id, True, as_json)


@click.command()
@run_argument
@json_option
def deny(run_id: int, as_json: bool) -> None:
    """Refuse the tool calls that a run has asked about. The model is told, and goes on."""
    _decide(run_id, False, as_json)


def _decide(run_id: int, approved: bool, as_json: bool) -> None:
    home = current_home()
    with Database.of(home) as database:
        job = load_job(home, database.read(runs.get, run_id).job)
        shown = _check_with_the_person(database, run_id) if approved else []
        calls = database.write(confirmations.decide, run_id, approved, database.now(), shown)
    _list("Approved" if approved else "Denied", calls)
    if in_session(home, job, None, lambda session: session.go_on(run_id, job)):
        report(home, run_id, as_json)
    elif as_json:
        report(home, run_id, as_json, exit_code=0)
    else:
        daemon = f"A daemon with the label {job.runs_on}" if job.runs_on else "The daemon"
        say(f"{daemon} goes on with run {run_id}; `tiercron show {run_id}` says how it ends.")


def _check_with_the_person(database: Database, run_id: int) -> list[Confirmation]:
    """They may be answering an earlier message, which someone else has answered meanwhile."""
    at_a_terminal = sys.stdin and sys.stdin.isatty()
    calls = database.read(confirmations.later_question, run_id) if at_a_terminal else []
    if calls:
        say(f"An earlier question of run {run_id} has been answered. This is a new one.", err=True)
        _list("It asks for", calls)
        click.confirm("Agree?", abort=True, err=True)
    return calls


def _list(word: str, calls: list[Confirmation]) -> None:
    for call in calls[:_MOST_LISTED]:
        say(f"{word}: {call.tool} {one_line(call.arguments)}", err=True)
    if len(calls) > _MOST_LISTED:
        say(f"{word}: {len(calls) - _MOST_LISTED:,} more calls", err=True)
