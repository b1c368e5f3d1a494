"""What is particular to PostgreSQL: its URL, the write lock, its queue and its faults."""

import re
from importlib.util import find_spec
from typing import Any

from tiercron.core.errors import StoreError, UsageError
from tiercron.store.connection import Connection
from tiercron.store.runs import RELEASED
from tiercron.store.sql import has_table
from tiercron.store.tables import Run

_DEFAULTS = {
    "application_name": "tiercron",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "tcp_user_timeout": 15_000,
}
_BAD_URL = (
    "`database:` is not a URL like postgresql://USER:PASSWORD@HOST:5432/NAME. "
    "In a password, write @ as %40, / as %2F and % as %25"
)

_KEY = 0x7469657263726F6E  # "tiercron"
_LOCK = f"SELECT pg_advisory_xact_lock({_KEY})"
# ON CONFLICT sees what was committed while the statement waited for the lock. A SELECT would not.
_LOCK_AND_NUMBER = f"""
    INSERT INTO last_commits (writer, serial, at)
    SELECT :writer, :serial, extract(epoch FROM now()) FROM pg_advisory_xact_lock({_KEY})
    ON CONFLICT (writer) DO UPDATE SET serial = excluded.serial, at = excluded.at
    WHERE last_commits.serial < excluded.serial RETURNING 1
"""
_NUMBERS_KEPT = 30 * 86400  # Far longer than a writer may be cut off and still come back.
# A host that freezes inside a transaction must not keep the write lock. The server's own timeout
# does not run while a batch of statements is half sent, so then a waiter ends the session.
# A generic plan for `= ANY($1)` searches the whole array for each row.
_SESSION = """
    SET idle_in_transaction_session_timeout = '5s'; SET lock_timeout = '6s';
    SET jit = off; SET plan_cache_mode = force_custom_plan
"""
_END_FROZEN = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32 | objid::bigint) = {_KEY}
      AND datname = current_database() AND usename = current_user AND wait_event_type = 'Client'
      AND query_start < now() - interval '5s' AND NOT starts_with(query, 'COPY')
"""

_NO_RIGHT = "42501"
# SQLSTATE prefixes: connection, read-only standby, idle too long, rolled back, out of resources,
# lock, shutdown, I/O.
_PASSING = ("08", "25006", "25P03", "40", "53", "55P03", "57", "58")


def driver_error() -> type[Exception]:
    if not all(map(find_spec, ("psycopg", "psycopg_pool", "procrastinate"))):
        raise UsageError("`database:` needs the postgres extra: install tiercron[postgres]")
    from psycopg import Error

    return Error


def parameters(url: str) -> dict[str, Any]:
    """libpq's reading of the URL. Its own complaints are not passed on: they quote the password."""
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    try:
        given = conninfo_to_dict("postgresql://" + url.partition("://")[2])
        host, port, name = (str(given.get(part, "")) for part in ("host", "port", "dbname"))
        for each in host.split(","):
            if not each.startswith("/"):
                each.encode("idna")
    except (ProgrammingError, UnicodeError):
        raise UsageError(_BAD_URL) from None
    # A bare @ or / in a password spills the rest of it into these.
    if "@" in host + name or not re.fullmatch("[0-9,]*", port):
        raise UsageError(_BAD_URL)
    return _DEFAULTS | given | {"client_encoding": "UTF8"}


def connect(url: str) -> Any:
    import psycopg

    driver = psycopg.connect(**parameters(url))
    # A write must see what the lock's last holder did.
    driver.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    if (encoding := driver.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        driver.close()
        raise StoreError(
            f"the PostgreSQL database is in {encoding}, which cannot hold every answer. "
            "Make one with `createdb --encoding UTF8 --template template0`"
        )
    driver.execute(_SESSION)
    driver.commit()
    return driver


def take_write_lock(conn: Connection) -> None:
    _lock(conn, _LOCK)


def take_write_lock_once(conn: Connection, writer: str, serial: int) -> bool:
    """Also store the transaction's number. False if that number has been committed already."""
    return bool(_lock(conn, _LOCK_AND_NUMBER, writer=writer, serial=serial))


def forget_old_writers(conn: Connection, now: float) -> None:
    conn.execute("DELETE FROM last_commits WHERE at < :before", before=now - _NUMBERS_KEPT)


def _lock(conn: Connection, statement: str, **values: object) -> list[Any]:
    from psycopg.errors import LockNotAvailable

    try:
        return conn.tuples(statement, **values)
    except LockNotAvailable:
        conn.driver.rollback()
        conn.execute(_END_FROZEN)
        return conn.tuples(statement, **values)


def install_queue(conn: Connection) -> None:
    """Procrastinate's tables. The write lock lets only one process make them."""
    from procrastinate.schema import SchemaManager

    if not has_table(conn, "procrastinate_jobs"):
        conn.driver.execute(SchemaManager.get_schema())


def released_runs(conn: Connection) -> list[Run]:
    """The ids and labels of the runs that should be on Procrastinate's queues."""
    return conn.rows(Run, f"SELECT id, label FROM runs WHERE {RELEASED}")


def passing_fault(error: Exception) -> str | None:
    """What to say of an error that is the server's state, and not the statement's fault."""
    from psycopg import OperationalError

    state, cause = getattr(error, "sqlstate", None), " ".join(str(error).split("\n")[0].split())
    if state == _NO_RIGHT:
        return f"refuses this user: {cause}. Make the user the owner of the database and its tables"
    if state.startswith(_PASSING) if state else isinstance(error, OperationalError):
        return f"is not available: {cause.removeprefix('connection failed: ')}"
    return None
