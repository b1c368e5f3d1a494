"""Alembic migrations. A revision is a file `versions/NNNN_what.py` whose id is its number."""

from pathlib import Path

from sqlalchemy import Connection, Index, inspect
from sqlalchemy.schema import CreateTable

from tiercron.core.errors import StoreError
from tiercron.store.migrations.progress import Progress
from tiercron.store.tables import metadata

_FOLDER = Path(__file__).parent
_KNOWN = sorted(path.name[:4] for path in _FOLDER.glob("versions/[0-9]*.py"))
LATEST = _KNOWN[-1]


def version(conn: Connection, name: str) -> str | None:
    """None for a database with no tables. Asked without Alembic, which is slow to import."""
    if not inspect(conn).has_table("alembic_version"):
        return None
    found: str | None = conn.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if found not in _KNOWN:
        raise StoreError(
            f"{name} has format {found}, from a newer tiercron (this one knows up to "
            f"{LATEST}), and was left as it is. Upgrade tiercron"
        )
    return found


def create_latest(conn: Connection) -> None:
    """Make a new SQLite database without Alembic, whose 14 MB a daemon would keep for good."""
    for table in metadata.sorted_tables:
        conn.execute(CreateTable(table))
        # Of two indexes that look equally good, SQLite takes the newer. That must be the partial.
        for index in sorted(table.indexes, key=_partial_last):
            index.create(conn)
    conn.exec_driver_sql(
        "CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"
    )
    conn.exec_driver_sql("INSERT INTO alembic_version VALUES (?)", (LATEST,))


def _partial_last(index: Index) -> tuple[bool, str]:
    return index.dialect_options["sqlite"]["where"] is not None, str(index.name)


def upgrade(conn: Connection, progress: Progress, to: str = LATEST) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": conn, "progress": progress})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(config, to)
