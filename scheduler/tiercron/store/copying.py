"""Copy a SQLite database: to a file, or into PostgreSQL."""

import os
import socket
import sqlite3
import tempfile
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from tiercron.core.errors import StoreError, TiercronError, UsageError
from tiercron.store import migrations, owners
from tiercron.store.connection import Connection
from tiercron.store.database import Database, StoreDown

_NOT_STATE = "owners", "revisions", "last_commits"  # Any command may leave rows in these.
_NUMBERED = "runs", "attempts", "incidents", "outbox"


def back_up(database: Database, file: Path) -> None:
    """Write a snapshot that only its owner can read. The name appears when the copy is whole."""
    if os.path.lexists(file):
        raise UsageError(f"{file} exists already, and is not overwritten; give a new file's name")
    try:
        with tempfile.TemporaryDirectory(".partial", ".tiercron-", file.parent) as folder:
            draft = Path(folder, "copy").absolute()
            draft.touch(0o600)
            database.read(Connection.tuples, "VACUUM INTO CAST(:to AS TEXT)", to=os.fsencode(draft))
            with closing(sqlite3.connect(draft)) as copy:
                copy.execute("PRAGMA journal_mode=WAL")  # As the daemon needs it, once restored.
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            file.touch(0o600, exist_ok=False)
            draft.replace(file)
    except OSError as error:
        raise StoreError(f"{file} cannot be written: {error.strerror}") from None
    except (StoreDown, sqlite3.OperationalError):
        raise StoreError(f"{file} cannot be written. Is its disk full?") from None


def copy_state(source: Database, target: Database, loopback: Collection[str]) -> dict[str, int]:
    """Copy every row in one transaction, and count them by table.

    The cooldowns of the providers on `loopback` become this host's own.
    """

    def copy(new: Connection, old: Connection) -> dict[str, int]:
        counts = _copy(new, old, source.now())
        own = "UPDATE cooldowns SET host = :host WHERE provider IN :loopback"
        new.execute(own, host=socket.gethostname(), loopback=loopback)
        return counts

    return source.write(lambda old: target.write(copy, old))


def _copy(new: Connection, old: Connection, now: float) -> dict[str, int]:
    for conn, at in (old, now), (new, owners.server_time(new)):
        if user := next(iter(owners.leased(conn, at)), None):
            raise TiercronError(
                f"tiercron is running (pid {user.pid} on {user.host}), or was a few seconds ago. "
                "Stop it, and try again"
            )
    tables = migrations.tables()
    for table in tables:
        if table in _NOT_STATE:
            new.execute(f"DELETE FROM {table}")
        elif new.has(table):
            raise TiercronError(
                f"the PostgreSQL database has data already (in `{table}`), and was left as "
                "it is. Name an empty one in `database:`"
            )
    return {table: _copy_table(new, old, table) for table in tables}


def _copy_table(new: Connection, old: Connection, table: str) -> int:
    rows = old.execute(f"SELECT * FROM {table}")
    columns = ", ".join(column[0] for column in rows.description)
    with new.driver.cursor() as cursor:
        with cursor.copy(f"COPY {table} ({columns}) FROM STDIN") as stream:
            for row in rows:
                stream.write_row(row)
        count: int = cursor.rowcount
    if table in _NUMBERED:
        # The ids of rows that retention has deleted are not given out again.
        given = old.value("SELECT seq FROM sqlite_sequence WHERE name = :table", table=table)
        if last := given or old.value(f"SELECT max(id) FROM {table}"):
            new.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), :last)", last=last)
    new.execute(f"ANALYZE {table}")
    return count
