"""`backup` and `copy-state`."""

from pathlib import Path

import click

from tiercron.cli.common import current_home, progress, say
from tiercron.config.home import Home
from tiercron.core.errors import TiercronError, UsageError
from tiercron.daemon.lock import daemon_lock
from tiercron.store import copying
from tiercron.store.database import Database, sqlite_path


def _existing(home: Home) -> Path:
    if not (path := sqlite_path(home)).exists():
        raise UsageError(f"there is nothing to copy: {path} does not exist")
    return path


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
def backup(file: Path) -> None:
    """Copy the SQLite database to a new FILE, even while the daemon runs.

    The copy holds outputs and added keys, so only you can read it.
    """
    home = current_home()
    if home.settings.database:
        raise UsageError(
            "this home's state is in PostgreSQL; back it up with "
            "`pg_dump --format custom --file FILE URL`"
        )
    # Not upgraded, so that the copy is a way back to the older version.
    with Database(_existing(home), upgrade=False) as database, progress("Copying"):
        copying.back_up(database, file)
    say(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB).")


@click.command("copy-state")
def copy_state() -> None:
    """Copy this home's SQLite state into the empty PostgreSQL database that `database:` names.

    Stop the daemon first. The SQLite file keeps all that it has.
    """
    home = current_home()
    if not home.settings.database:
        raise UsageError("first set `database:` in tiercron.yaml to the PostgreSQL database's URL")
    path = _existing(home)
    with Database(path) as source, daemon_lock(home) as held:
        if not held:
            raise TiercronError(f"a daemon is running for {home.root}. Stop it first")
        with Database.of(home) as target, progress("Copying"):
            loopback = [name for name, it in home.settings.providers.items() if it.on_loopback]
            counts = copying.copy_state(source, target, loopback)
    say(f"Copied to PostgreSQL. Runs: {counts['runs']:,}. Rows in all: {sum(counts.values()):,}.")
    say(f"{path} is no longer used, and keeps all that it had.")
