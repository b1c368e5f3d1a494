"""The schema, the write lock and the writer, on both databases."""

import asyncio
import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import exc, insert

from tiercron.core.errors import StoreError
from tiercron.store import migrations, tables
from tiercron.store.database import Database
from tiercron.store.migrations.progress import Progress
from tiercron.store.writer import Writer

INCREMENT = """
import sys
from pathlib import Path
from tiercron.store.database import Database
from tiercron.store.sql import upsert
from tiercron.store.tables import revisions

def increment(conn):
    value = conn.exec_driver_sql("SELECT value FROM revisions").scalar() or 0
    upsert(conn, revisions, [{"name": "n", "value": value + 1}])

print(flush=True)
place = input()
with Database(place if "://" in place else Path(place)) as database:
    for _ in range(100):
        database.write(increment)
"""


def differences(conn):
    ours = {"include_name": lambda name, *_: not (name or "").startswith("procrastinate")}
    return compare_metadata(MigrationContext.configure(conn, opts=ours), tables.metadata)


def test_a_new_database_has_the_tables(db):
    assert db.read(differences) == []


def test_a_new_sqlite_database_is_what_the_migrations_would_make(tmp_path):
    def schema(conn):
        made = conn.exec_driver_sql("SELECT name, type, sql FROM sqlite_master").all()
        columns = 'SELECT name, type, "notnull", pk FROM pragma_table_info(?)'
        return {
            name: (set(conn.exec_driver_sql(columns, (name,))), "AUTOINCREMENT" in sql)
            if kind == "table"
            else sql
            for name, kind, sql in made
            if name != "alembic_version"
        }, migrations.version(conn, "it")

    with Database(tmp_path / "new") as new, Database(tmp_path / "old", upgrade=False) as old:
        old.write(migrations.upgrade, Progress())
        assert new.read(schema) == old.read(schema)
        assert old.read(differences) == []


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
        assert db.read(lambda conn: conn.execute(tables.revisions.select()).all()) == [("n", 200)]


def test_a_newer_format_is_refused(db, place):
    db.write(lambda conn: conn.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StoreError, match="from a newer tiercron"):
        Database(place)


def add(conn, names):
    conn.execute(insert(tables.revisions), [{"name": name, "value": len(names)} for name in names])
    return [name.upper() for name in names]


async def test_writes_that_come_together_commit_together(db):
    writer = Writer(db)
    assert await asyncio.gather(*(writer.batch(add, name) for name in "abc")) == ["A", "B", "C"]
    await writer.close()
    assert db.all(tables.revisions) == [("a", 3), ("b", 3), ("c", 3)]


async def test_a_write_that_is_put_off_still_shares_the_commit(db):
    writer = Writer(db)
    writer.batch(add, "a")
    await asyncio.sleep(0)  # The transaction begins as soon as this task pauses again.
    put_off = []
    writer.soon(lambda: put_off.append(writer.batch(add, "c")))
    await writer.batch(add, "b")
    await writer.close()
    assert db.all(tables.revisions) == [("a", 3), ("b", 3), ("c", 3)] and len(put_off) == 1


async def test_a_bad_write_spares_its_neighbours(db):
    writer = Writer(db)
    results = await asyncio.gather(*(writer.batch(add, n) for n in "aab"), return_exceptions=True)
    await writer.close()
    assert results[::2] == ["A", "B"] and isinstance(results[1], exc.IntegrityError)
    assert [row.name for row in db.all(tables.revisions)] == ["a", "b"]


async def test_a_write_joins_those_of_tasks_that_are_ready_to_run(db):
    writer = Writer(db)

    async def later():
        return await writer.batch(add, "b")

    assert await asyncio.gather(writer.batch(add, "a"), later()) == ["A", "B"]
    await writer.close()
    assert db.all(tables.revisions) == [("a", 2), ("b", 2)]
