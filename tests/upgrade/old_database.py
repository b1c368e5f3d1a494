"""Load the rows that version 0.1.0 wrote into tables of its format, and read any format back."""

import json
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import MetaData, NullPool, create_engine

from tiercron.store import migrations, postgres
from tiercron.store.connection import Connection
from tiercron.store.database import Database
from tiercron.store.migrations.progress import Progress
from tiercron.store.sql import insert

# Copies of an ok run, each a second before the last, for 100 jobs.
_MORE_RUNS = """
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
INSERT INTO runs (job, slot, last_slot, slots, status, manual, serial, rerun, label, deadline,
                  interruptions, started_at, finished_at, tier, model, degraded, output)
SELECT 'job-' || (n % 100), slot - n, slot - n, 1, status, manual, serial, rerun, label,
       deadline, 0, started_at, finished_at, tier, model, degraded, n || '{output}'
FROM numbers, (SELECT * FROM runs WHERE status = 'ok' ORDER BY id LIMIT 1) AS one
"""
_ROWS_OF_0003 = (
    "INSERT INTO job_versions VALUES ('f00d', 'prompt: Go on')",
    "INSERT INTO last_commits VALUES ('a writer', 7, 1)",
    "INSERT INTO missing_sources VALUES ('diary', 'feed', 2, 1)",
    """INSERT INTO items (job, input, key, status, tries, run_id, at, recipe, reason) VALUES
       ('diary', 'feed', 'one', 'done', 0, 1, 1, NULL, NULL),
       ('diary', 'feed', 'two', 'failed', 3, 1, 1, 'beef', 'refused')""",
    """UPDATE runs SET status = 'partial', job_version = 'f00d', items_ok = 1, items_failed = 1,
       items_blocked = 0, items_left = 4, interruptions_at_item = 0
       WHERE id = (SELECT max(id) FROM runs WHERE job = 'diary')""",
    """INSERT INTO outbox (run_id, job, target, path, label, sensitive, created_at, next_at, tries,
                          title, body, sent_at, error, append, request) VALUES
       (1, 'diary', '', 'out/rows.csv', '', false, 1, 1, 0, '', 'a,b', NULL, NULL, 'csv', NULL),
       (1, 'diary', 'https://example.test', NULL, '', false, 1, 1, 5, 'two', '{}', 2, 'HTTP 500',
        NULL, '{"method": "POST"}')""",
)


@contextmanager
def _upgraded(place, version):
    """A transaction that has just brought the database to this format."""
    with (
        Database(place, upgrade=False) as database,
        database._connection() as conn,
        migrations.migrating(conn, Progress()) as upgrade,
    ):
        if not conn.is_postgres:
            conn.execute("PRAGMA journal_mode=WAL").fetchall()
            conn.execute("BEGIN")
        upgrade(version)
        yield conn
        conn.driver.commit()


def restore(place, more_runs=0):
    with _upgraded(place, "0001") as conn:
        if conn.is_postgres:
            postgres.install_queue(conn)
        data = Path(__file__).with_name("data") / f"{_dialect(conn)}.jsonl"
        *lines, (_, last_ids) = map(json.loads, data.read_text().splitlines())
        for name, row in lines:
            insert(conn, name, [row])
        for name, last in last_ids.items():
            conn.execute(
                f"SELECT setval('{name}_id_seq', {last})"
                if conn.is_postgres
                else f"UPDATE sqlite_sequence SET seq = {last} WHERE name = '{name}'"
            )
        if more_runs:
            output = " " + "The night passed quietly. " * 10
            conn.execute(_MORE_RUNS.format(count=more_runs, output=output))


def bring_to_0003(place):
    """Upgrade a restored database that far, and fill what formats 0002 and 0003 added."""
    with _upgraded(place, "0003") as conn:
        for statement in _ROWS_OF_0003:
            conn.execute(statement)


def _dialect(conn):
    return "postgresql" if conn.is_postgres else "sqlite"


def contents(place):
    """Every row of every table, without upgrading them. Read by a library that is not ours."""
    url = f"sqlite:///{place}" if isinstance(place, Path) else "postgresql+psycopg://"
    arguments = {} if isinstance(place, Path) else postgres.parameters(place)
    with create_engine(url, connect_args=arguments, poolclass=NullPool).connect() as conn:
        metadata = MetaData()
        metadata.reflect(conn, only=lambda name, _: "procrastinate" not in name)
        return {
            name: [
                dict(row)
                for row in conn.execute(table.select().order_by(*table.primary_key)).mappings()
            ]
            for name, table in metadata.tables.items()
        }


_SCHEMA = {
    # A new SQLite database is made from `schema.sql`, so its columns may be in another order.
    "sqlite": """
        SELECT printf('%s.%s %s %d %s %d', t.name, c.name, c.type, "notnull", dflt_value, pk)
        FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'
        UNION ALL SELECT name || ' counts up' FROM sqlite_master WHERE sql LIKE '%AUTOINCREMENT%'
        UNION ALL SELECT coalesce(sql, name) FROM sqlite_master WHERE type != 'table'""",
    "postgresql": """
        SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default)
        FROM information_schema.columns WHERE table_schema = 'public'
        UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
        UNION ALL SELECT sequencename FROM pg_sequences
        UNION ALL SELECT conname FROM pg_constraint WHERE connamespace = 'public'::regnamespace""",
}


def schema(place):
    with Database(place, upgrade=False) as database:
        found = database.read(lambda conn: conn.column(_SCHEMA[_dialect(conn)]))
    return sorted(" ".join(line.split()) for line in found)


def execute(place, sql, **values):
    with Database(place, upgrade=False) as database:
        database.write(Connection.changed, sql, **values)
