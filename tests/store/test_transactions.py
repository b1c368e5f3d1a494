"""The schema, the write lock and the writer, on both databases."""

import asyncio
import subprocess
import sys

import pytest

from tests.upgrade.old_database import schema
from tiercron.core.errors import StoreError
from tiercron.store import migrations, tables
from tiercron.store.connection import Connection
from tiercron.store.database import Database
from tiercron.store.migrations.progress import Progress
from tiercron.store.sql import insert
from tiercron.store.writer import Writer

INCREMENT = """
import sys
from pathlib import Path
from tiercron.store.database import Database
from tiercron.store.sql import upsert

def increment(conn):
    value = conn.value("SELECT value FROM revisions") or 0
    upsert(conn, "revisions", [{"name": "n", "value": value + 1}], key="name")

print(flush=True)
place = input()
with Database(place if "://" in place else Path(place)) as database:
    for _ in range(100):
        database.write(increment)
"""


def columns(conn, table):
    return sorted(each[0] for each in conn.execute(f"SELECT * FROM {table}").description)


def test_each_class_of_rows_has_the_columns_of_its_table(db):
    kinds = tables.Row.__subclasses__()
    assert len(kinds) > 10
    for kind in kinds:
        assert sorted(kind.columns) == db.read(columns, kind.table)


def test_both_databases_have_the_same_columns(postgres, tmp_path):
    with Database(postgres.create()) as shared, Database(tmp_path / "db") as own:
        for table in migrations.tables():
            assert shared.read(columns, table) == own.read(columns, table)


def test_a_new_sqlite_database_is_what_the_migrations_would_make(tmp_path):
    def migrate(conn):
        with migrations.migrating(conn, Progress()) as upgrade:
            upgrade(migrations.LATEST)
            conn.driver.commit()

    with Database(tmp_path / "new") as new, Database(tmp_path / "old", upgrade=False) as old:
        old.read(migrate)
        assert new.read(migrations.version, "new") == old.read(migrations.version, "old")
    assert schema(tmp_path / "new") == schema(tmp_path / "old")


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("'; DROP TABLE jobs; -- :name %s %(name)s \\ ?", None),
        ('Grüße 🌍 "NULL" {a,b}', None),
        ("NULL", None),
        ("", None),
        ("a\0b\ud83dc", "a\ufffdb?c"),
    ],
)
def test_text_stays_text_alone_and_in_a_collection(db, text, stored):
    db.write(insert, "jobs", [{"name": text, "paused": True}, {"name": "a", "paused": False}])
    for where in "name = :name", "name IN :names", "name IN :names AND ':name %' != ''":
        query = f"SELECT name, paused FROM jobs WHERE {where}"
        [(name, paused)] = db.read(Connection.tuples, query, name=text, names={text, "b"})
        assert name == (stored or text) and paused is True


def test_a_collection_may_be_empty_or_very_large(db):
    db.write(insert, "revisions", [{"name": "a", "value": 70_000}])
    found = [
        db.read(Connection.has, f"revisions WHERE value {no} IN :values", values=values)
        for values in ((), range(100_000))
        for no in ("", "NOT")
    ]
    assert found == [False, True, True, False]


def test_processes_that_start_together_lose_no_increment(place):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", INCREMENT], **pipes) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(place, file=process.stdin, flush=True)
    for process in processes:
        process.communicate()
        assert process.returncode == 0
    with Database(place) as db:
        assert db.read(lambda conn: conn.tuples("SELECT * FROM revisions")) == [("n", 200)]


def test_a_newer_format_is_refused(db, place):
    db.write(lambda conn: conn.execute("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StoreError, match="from a newer tiercron"):
        Database(place)


def add(conn, names):
    insert(conn, "revisions", [{"name": name, "value": len(names)} for name in names])
    return [name.upper() for name in names]


async def test_writes_that_come_together_commit_together(db):
    writer = Writer(db)
    assert await asyncio.gather(*(writer.batch(add, name) for name in "abc")) == ["A", "B", "C"]
    await writer.close()
    assert db.all("revisions") == [("a", 3), ("b", 3), ("c", 3)]


async def test_a_write_that_is_put_off_still_shares_the_commit(db):
    writer = Writer(db)
    writer.batch(add, "a")
    await asyncio.sleep(0)  # The transaction begins as soon as this task pauses again.
    put_off = []
    writer.soon(lambda: put_off.append(writer.batch(add, "c")))
    await writer.batch(add, "b")
    await writer.close()
    assert db.all("revisions") == [("a", 3), ("b", 3), ("c", 3)] and len(put_off) == 1


async def test_a_bad_write_spares_its_neighbours(db):
    writer = Writer(db)
    results = await asyncio.gather(*(writer.batch(add, n) for n in "aab"), return_exceptions=True)
    await writer.close()
    assert results[::2] == ["A", "B"] and "unique" in str(results[1]).lower()
    assert [row.name for row in db.all("revisions")] == ["a", "b"]


async def test_a_write_joins_those_of_tasks_that_are_ready_to_run(db):
    writer = Writer(db)

    async def later():
        return await writer.batch(add, "b")

    assert await asyncio.gather(writer.batch(add, "a"), later()) == ["A", "B"]
    await writer.close()
    assert db.all("revisions") == [("a", 2), ("b", 2)]


def test_a_database_that_has_someone_elses_table_is_refused_in_words(place):
    with Database(place, upgrade=False) as database:
        database.write(Connection.changed, "CREATE TABLE jobs (name TEXT)")
    with pytest.raises(StoreError, match=r"refuses a change: .*jobs"):
        Database(place)
    with Database(place, upgrade=False) as database:
        assert database.version is None
