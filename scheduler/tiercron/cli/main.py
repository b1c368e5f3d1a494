"""The `tiercron` command. A subcommand's module is imported only when it is called."""

import gc
import sys
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tiercron.core.errors import TiercronError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# name: (module, summary), in the order of a user's day.
_SECTIONS = {
    "Set up": {
        "init": ("setup", "Make a home with a first job."),
        "demo": ("rehearse", "Show a whole night against a simulated provider."),
        "import-hermes": ("hermes", "Convert a Hermes Agent home."),
        "auth": ("auth", "Manage the keys in each provider's pool."),
        "fallback": ("fallback", "Edit the chain of fallback providers."),
        "schema": ("setup", "Print a JSON Schema for your editor."),
        "completion": ("setup", "Print a completion script for your shell."),
    },
    "Before bed": {
        "check": ("check", "Validate the settings and every job, offline."),
        "next": ("next", "List the coming times of a schedule."),
        "route": ("route", "Explain which model a text goes to."),
        "tools": ("tools", "List the tools that a job would be offered."),
        "doctor": ("doctor", "Try each key, model and MCP server with one tiny live call."),
        "drill": ("rehearse", "Rehearse this home against simulated failures."),
    },
    "Run": {
        "serve": ("serve", "Run the daemon."),
        "run": ("run", "Run a job now."),
        "ask": ("ask", "Make one routed call."),
        "call": ("ask", "Run one plugin command."),
        "pause": ("control", "Stop one job or all from running, for a time or until resumed."),
        "resume": ("control", "Let paused jobs run again."),
        "cancel": ("control", "End a run that is not finished."),
        "approve": ("confirm", "Agree to the tool call that a run waits with."),
        "deny": ("confirm", "Refuse that call, and let the run go on."),
        "retry": ("run", "Go on with a run that did not end well."),
        "replay": ("run", "Try today's job file on a run's stored inputs."),
        "compare": ("compare", "See whether a cheaper model says what a job's own said."),
        "backfill": ("run", "Run the past slots that have no ok run."),
    },
    "The morning after": {
        "status": ("status", "Say how the daemon, the jobs and the pools are."),
        "jobs": ("jobs", "List the jobs with their last outcome and next slot."),
        "runs": ("history", "List runs, newest first."),
        "show": ("show", "Show one run with its steps, attempts and output."),
        "items": ("items", "List a job's items, or have some done again."),
        "alerts": ("history", "List incidents and messages not yet sent."),
        "usage": ("history", "Total the tokens and the cost."),
    },
    "The database": {
        "backup": ("database", "Copy the database, even while it is in use."),
        "copy-state": ("database", "Copy this home's SQLite state to PostgreSQL."),
    },
}
_COMMANDS = {name: entry for section in _SECTIONS.values() for name, entry in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            from tiercron.config.problems import closest

            close = closest(cmd_name, _COMMANDS)
            if close and not ctx.resilient_parsing:
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {close!r}?")
            return None
        module = import_module(f"tiercron.cli.{_COMMANDS[cmd_name][0]}")
        commands = (c for c in vars(module).values() if isinstance(c, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            if error.option_name == "--home":
                ctx.fail("--home comes before the command: tiercron --home DIR COMMAND")
            raise

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = [name for name in _COMMANDS if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=_COMMANDS[name][1]) for name in names), *options]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(n.ljust(width), about) for n, (_, about) in section.items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder with tiercron.yaml. Default: $TIERCRON_HOME, this folder if it has one, "
    "else your config folder.",
)
@click.version_option(package_name="tiercron", prog_name="tiercron")
def cli(home: Path | None) -> None:
    """Run LLM jobs on a schedule while nobody watches."""
    if not gc.isenabled():  # The command has been imported, and none of that is garbage.
        gc.freeze()
        gc.enable()


def _fail(message: str, exit_code: int) -> None:
    from tiercron.core.redaction import printable

    click.echo(f"error: {printable(message)}", err=True)
    sys.exit(exit_code)


def main() -> None:
    # By default the collector takes a fifth of a start or a burst, to find next to nothing.
    gc.set_threshold(100_000, 50, 100)
    gc.disable()
    # httpx imports its own command line, and with it rich and pygments, unless that fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="tiercron")
    except TiercronError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    finally:
        gc.freeze()  # Or Python searches everything for garbage on its way out.
