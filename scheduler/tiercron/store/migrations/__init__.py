"""Alembic migrations. A revision is a file `versions/NNNN_what.py` whose id is its number."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tiercron.core.errors import StoreError
from tiercron.store.connection import Connection
from tiercron.store.migrations.progress import Progress
from tiercron.store.sql import has_table

_FOLDER = Path(__file__).parent
_SCHEMA = _FOLDER / "schema.sql"
_KNOWN = sorted(path.name[:4] for path in _FOLDER.glob("versions/[0-9]*.py"))
LATEST = _KNOWN[-1]


def version(conn: Connection, name: str) -> str | None:
    """None for a database with no tables. Asked without Alembic, which is slow to import."""
    if not has_table(conn, "alembic_version"):
        return None
    found: str | None = conn.value("SELECT version_num FROM alembic_version")
    if found not in _KNOWN:
        raise StoreError(
            f"{name} has format {found}, from a newer tiercron (this one knows up to "
            f"{LATEST}), and was left as it is. Upgrade tiercron"
        )
    return found


def tables() -> list[str]:
    """Ours, in the latest format."""
    names = re.findall(r"CREATE TABLE (\w+)", _SCHEMA.read_text())
    return [name for name in names if name != "alembic_version"]


def create_latest(conn: Connection) -> None:
    """Make a new SQLite database without Alembic, whose 27 MB a daemon would keep for good."""
    stamp = f"INSERT INTO alembic_version VALUES ('{LATEST}');"
    conn.execute("PRAGMA journal_mode=WAL").fetchall()
    conn.driver.executescript(f"BEGIN IMMEDIATE; {_SCHEMA.read_text()} {stamp} COMMIT;")


@contextmanager
def migrating(conn: Connection, progress: Progress) -> Iterator[Callable[[str], None]]:
    """Gives a function that upgrades to a format, within the transaction that is open then.

    Entering and leaving roll back whatever is not committed.
    """
    conn.driver.rollback()  # The imports may outlast PostgreSQL's patience with a transaction.
    from alembic import command
    from alembic.config import Config
    from sqlalchemy import StaticPool, create_engine, exc

    url = "postgresql+psycopg://" if conn.is_postgres else "sqlite://"
    engine = create_engine(url, creator=lambda: conn.driver, poolclass=StaticPool)
    try:
        with engine.connect() as bind:
            bind.begin()  # Or Alembic would commit by itself.
            config = Config(attributes={"bind": bind, "conn": conn, "progress": progress})
            config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
            yield partial(command.upgrade, config)
    except exc.DBAPIError as error:
        assert isinstance(error.orig, Exception)
        raise error.orig from None
