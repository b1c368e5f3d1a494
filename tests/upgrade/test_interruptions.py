"""An upgrade that is killed, short of room, slow, or not alone."""

import json
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager

import pytest
from sqlalchemy import Engine, event

from tests.support.homes import until
from tests.upgrade.old_database import contents, execute, restore, schema
from tiercron.core.errors import StoreError
from tiercron.core.locks import locked
from tiercron.store.database import Database

KILLED = """
import os, sys
from pathlib import Path
from sqlalchemy import Engine, event
from tiercron.store.database import Database

place, words = sys.argv[1:]

@event.listens_for(Engine, "after_cursor_execute")
def die(conn, cursor, statement, *_):
    if words in statement:
        os.kill(os.getpid(), 9)

Database(place if "://" in place else Path(place))
"""


def version(place):
    with Database(place, upgrade=False) as database:
        return database.version


@contextmanager
def after_statement(words, action):
    def hook(conn, cursor, statement, *_):
        if words in statement:
            action(cursor)

    event.listen(Engine, "after_cursor_execute", hook)
    try:
        yield
    finally:
        event.remove(Engine, "after_cursor_execute", hook)


def test_a_kill_at_any_stage_leaves_the_old_database(empty):
    restore(empty, more_runs=15_000)  # More than SQLite holds in memory until it commits.
    before = schema(empty), contents(empty)
    for words in (
        "INSERT INTO blobs",
        "INSERT INTO new_runs",
        "DROP TABLE runs",
        "CREATE INDEX runs_slot",
        "UPDATE alembic_version",
    ):
        killed = subprocess.run([sys.executable, "-c", KILLED, str(empty), words])
        assert killed.returncode == -signal.SIGKILL
        assert (schema(empty), contents(empty)) == before
    Database(empty).close()
    kept = [[(r["id"], r["output"]) for r in c["runs"]] for c in (before[1], contents(empty))]
    assert kept[0] == kept[1] and version(empty) == "0004"


@pytest.mark.parametrize("url", [None])
def test_a_full_disk_loses_nothing_and_the_file_does_not_double(folder, empty):
    restore(empty, more_runs=40_000)
    before, size = contents(empty), empty.stat().st_size

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, size // 2))

    done = subprocess.run(
        folder.argv("runs"), env=folder.environ, preexec_fn=limit, capture_output=True, text=True
    )
    assert done.returncode == 1 and "disk full" in done.stderr and "lost nothing" in done.stderr
    assert contents(empty) == before
    folder.cli("runs")
    assert sum(file.stat().st_size for file in empty.parent.iterdir()) < size * 1.4


def test_a_view_on_the_runs_is_named(place):
    execute(place, "CREATE VIEW my_report AS SELECT job FROM runs")
    before = contents(place)
    with pytest.raises(StoreError, match="my_report"):
        Database(place)
    assert contents(place) == before


@pytest.mark.parametrize("url", [None])
def test_an_old_daemon_keeps_its_file_even_when_frozen(folder, place, tmp_path):
    before = contents(place)
    with locked(place.with_name("daemon.lock"), 0):
        for command in "status", "serve":
            assert "older tiercron is still using it" in folder.cli(command, code=1).stderr
        folder.cli("backup", tmp_path / "copy.db")
    assert contents(place) == before


def test_a_process_that_renews_its_lease_keeps_the_old_tables(place, monkeypatch):
    def renew(_=None):
        execute(place, "UPDATE owners SET lease_until = :at", at=time.time() + 15)

    renew()
    before = schema(place)
    monkeypatch.setattr("tiercron.store.upgrade.time.sleep", renew)
    with pytest.raises(StoreError, match=r"still using it \(pid \d+ on old-host\)"):
        Database(place)
    assert schema(place) == before


@pytest.mark.parametrize("left", [2, 10**8], ids=["just killed", "by a wrong clock"])
def test_a_lease_that_nobody_renews_is_waited_out(place, left, monkeypatch):
    monkeypatch.setattr("tiercron.store.upgrade._LEASE", 2)
    execute(place, "UPDATE owners SET lease_until = :at", at=time.time() + left)
    Database(place).close()
    assert version(place) == "0004"


def test_a_second_process_waits_for_a_slow_upgrade(folder, place, url, request):
    """It takes longer than the locks' timeouts, the server's, and our limit for a frozen host."""
    if url:
        name = url.rpartition("/")[2]
        request.getfixturevalue("postgres").admin(
            f"ALTER DATABASE {name} SET statement_timeout = '1s'"
        )
    output, waiting = [], threading.Event()

    def second():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(folder.argv("runs", "--json"), env=folder.environ, **pipes) as other:
            output.append(other.stderr.readline())
            waiting.set()
            output.extend([other.communicate()[0], other.returncode])

    def slow(cursor):
        thread.start()
        if url:
            cursor.connection.execute("SELECT pg_sleep(1.2)")
        waiting.wait(60)
        time.sleep(1)

    thread = threading.Thread(target=second)
    with after_statement("DROP TABLE runs", slow):
        Database(place).close()
    thread.join()
    said, runs, code = output
    assert "waiting for another process" in said and json.loads(runs) and code == 0


def test_a_command_shows_progress_on_stderr(folder, empty):
    restore(empty, more_runs=50_000)
    done = folder.cli("runs", "--json")
    lines = done.stderr.splitlines()
    assert "runs to move" in lines[0] and "done in" in lines[-1]
    assert json.loads(done.stdout)
    assert folder.cli("runs").stderr == ""


def test_serve_logs_progress_and_asks_systemd_for_time(folder, empty):
    restore(empty, more_runs=50_000)
    with (
        tempfile.TemporaryDirectory() as short,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
        open(folder.root / "daemon.log", "w") as log,
    ):
        systemd.bind(address := f"{short}/notify")
        systemd.settimeout(60)
        environ = folder.environ | {"NOTIFY_SOCKET": address}
        daemon = subprocess.Popen(folder.argv("serve", "--json"), env=environ, stderr=log)
        try:
            first = systemd.recv(100)
            until(lambda: systemd.recv(100) == b"READY=1")
        finally:
            daemon.terminate()
            daemon.wait(60)
    assert first.startswith(b"EXTEND_TIMEOUT_USEC=")
    events = [json.loads(line) for line in folder.log.splitlines()]
    progress = [e["progress"] for e in events if e["event"] == "database.upgrade"]
    assert "runs to move" in progress[0] and "done in" in progress[-1]
