"""What the commands share: arguments, finding the home, and printing."""

import json
import shutil
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tiercron.cli.tables import Cell, lay_out
from tiercron.core.counting import counted, some_of
from tiercron.core.errors import UsageError
from tiercron.core.redaction import printable, redact

if TYPE_CHECKING:
    from tiercron.config.home import Home

_PROGRESS_EVERY = 3
_MOST_NAMED = 10
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class _Duration(click.ParamType[float]):
    name = "duration"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        from tiercron.config.durations import parse_duration

        try:
            return parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = _Duration()


class _RunId(click.ParamType[int]):
    name = "run"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not value.isdecimal() or len(value) > 18:
            self.fail("give the run's number; `tiercron runs` lists them", param, ctx)
        return int(value)


run_argument = click.argument("run_id", metavar="RUN", type=_RunId())


def home_root() -> Path:
    from tiercron.config.home import find_home

    return find_home(click.get_current_context().find_root().params["home"])


def current_home() -> "Home":
    from tiercron.config.home import load_home

    return load_home(home_root())


def read_stdin() -> str:
    from tiercron.core.process import MAX_INPUT

    data = sys.stdin.buffer.read(MAX_INPUT + 1) if sys.stdin else b""
    if len(data) > MAX_INPUT:
        raise UsageError("standard input is over the limit of 20 MiB")
    return data.decode("utf-8-sig", "replace")


def text_of(words: Sequence[str], *, required: bool = True) -> str:
    """The words as one text, or for `-` what is on stdin."""
    text = read_stdin() if list(words) == ["-"] else " ".join(words)
    if required and not text.strip():
        raise UsageError("the text is empty")
    return text


def print_json(value: object) -> None:
    click.echo(redact(json.dumps(value, indent=2)))


def say(text: str = "", colour: str | None = None, *, err: bool = False) -> None:
    """Print text as text, whoever wrote it."""
    click.secho(printable(text), fg=colour, err=err)


def tally(**counts: int) -> str:
    return ", ".join(counted(n, noun) for noun, n in counts.items())


def listed_names(names: Collection[str]) -> str:
    return some_of(sorted(names), _MOST_NAMED)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """On a terminal the table is made to fit; in a pipe a row stays on one line, for grep."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    click.echo("\n".join(lay_out(headers, rows, width)))


def progress_lines(things: str) -> Callable[[int, int], None]:
    """Says how many things are finished, every few seconds."""
    said_at = time.monotonic()

    def progress(finished: int, total: int) -> None:
        nonlocal said_at
        if time.monotonic() - said_at >= _PROGRESS_EVERY:
            said_at = time.monotonic()
            say(f"{finished:,} of {total:,} {things}", err=True)

    return progress


@contextmanager
def progress(doing: str) -> Iterator[None]:
    """Show a spinner on a terminal while the block runs."""
    if not (doing and sys.stderr.isatty()):
        yield
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(printable(doing))):
        yield
