"""Reaching the server, its lock and its clock, and moving a home to it."""

import socket
import sys
import time

import pytest

from tests.support.homes import KEYS, until
from tests.support.postgres import PASSWORD, free_port, query
from tiercron.config.catalog import load_job
from tiercron.core.errors import StoreError, UsageError
from tiercron.engine.assembly import World, open_engine
from tiercron.store import migrations, runs
from tiercron.store.connection import Connection
from tiercron.store.database import Database
from tiercron.store.sql import bump, insert
from tiercron.store.tables import Row


@pytest.mark.parametrize(
    "rest",
    ["...", "u:hun@ter2@127.0.0.1/d", "u:hun/ter2@127.0.0.1/d", "u:hun%ter2@127.0.0.1/d", "[::1"],
)
def test_a_bad_url_is_not_quoted(postgres, rest):
    with pytest.raises(UsageError, match="is not a URL like") as caught:
        Database("postgresql://" + rest)
    assert "ter2" not in str(caught.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "procrastinate", None)
    with pytest.raises(UsageError, match=r"tiercron\[postgres\]"):
        Database("postgresql://127.0.0.1:1/d")


def test_each_refusal_is_explained(postgres, folder):
    postgres.admin(f"CREATE USER guest PASSWORD '{PASSWORD}'")
    made = postgres.create()
    Database(made).close()
    latin = "OWNER tiercron ENCODING LATIN1 TEMPLATE template0"
    for url, words in {
        postgres.url("postgres", password="wrong-" + PASSWORD): "password authentication failed",
        postgres.url("absent"): '"absent" does not exist',
        made.replace("tiercron:", "guest:"): "refuses this user: permission denied",
        postgres.create(latin): "is in LATIN1",
    }.items():
        with pytest.raises(StoreError, match=words) as caught:
            Database(url)
        assert PASSWORD not in str(caught.value)
    folder.settings(database=made.replace(f":{postgres.port}/", f":{free_port()}/"))
    said = folder.cli("serve", code=1).stderr
    assert "is not available" in said and PASSWORD not in said
    assert "pg_dump" in folder.cli("backup", folder.root / "copy", code=2).stderr


def test_a_host_frozen_in_the_middle_of_a_batch_loses_the_write_lock(postgres):
    url = postgres.create()
    with Database(url) as frozen, Database(url) as other:

        def freeze(conn):
            driver = conn.driver
            with driver.pipeline():
                driver.execute("INSERT INTO revisions VALUES ('frozen', 1) RETURNING 1").fetchone()
                other.write(bump, "other")

        with pytest.raises(StoreError, match="is not available"):
            frozen.write(freeze)
    assert query(url, "SELECT name FROM revisions") == [{"name": "other"}]


async def test_a_host_goes_by_the_servers_clock_and_cools_loopback_for_itself(fleet):
    home = fleet.homes[0].load()
    async with open_engine(home, World(clock=lambda: time.time() - 86400)) as engine:
        assert engine.runtime.clock() == pytest.approx(time.time(), abs=60)
        assert (
            engine.gateway.pools.cooldown_key(home.settings.provider("a"), None).host
            == engine.runtime.host
        )


def test_copy_state_moves_a_home_whole(postgres, folder, sim):
    sim.answer("tab\t back\\slash 🌙\nline")
    sim.fail("quota", key=KEYS["A1"])
    folder.job(deliver="ops")
    folder.cli("run", "job")
    url, path = postgres.create(), folder.root / "state/tiercron.db"
    with folder.daemon():
        folder.settings(database=url)
        assert "a daemon is running" in folder.cli("copy-state", code=1).stderr

    def contents(conn):
        def rows(table):
            return conn.rows(Row, f"SELECT * FROM {table}")

        return [{frozenset(r._asdict().items()) for r in rows(t)} for t in migrations.tables()]

    with Database(path) as old:
        released = runs.new_run(load_job(folder.load(), "job"), time.time(), id=2)
        old.write(insert, "runs", [released])
        old.write(lambda conn: conn.execute("UPDATE sqlite_sequence SET seq = 50"))
        before = old.read(contents)
        assert "Runs: 2" in folder.cli("copy-state").stdout
        assert "has data already" in folder.cli("copy-state", code=1).stderr
        with Database(url) as new:
            assert old.read(contents) == before
            # On PostgreSQL each host has its own cooldowns for a provider on loopback.
            here = socket.gethostname()
            assert old.write(Connection.changed, "UPDATE cooldowns SET host = :here", here=here)
            assert new.read(contents) == old.read(contents)

    with folder.daemon():
        until(lambda: query(url, "SELECT 1 FROM runs WHERE id = 2 AND status = 'ok'"))
    assert len(sim.sent(key=KEYS["A1"])) == 1
    assert query(url, "SELECT nextval('runs_id_seq')") == [{"nextval": 51}]
