"""Make a database's tables, or upgrade them: in one transaction, while nothing else uses them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path

from tiercron.core.clock import system_clock
from tiercron.core.errors import StoreError
from tiercron.core.locks import locked
from tiercron.store import migrations, owners, postgres
from tiercron.store.connection import Connection
from tiercron.store.migrations.progress import Progress

_LEASE = 15  # As long as any version's lease lasts without being renewed.
_LOOK_EVERY = 0.2
_UPGRADE_KEY = 0x7469657275706772  # "tierupgr"
# Limits that suit short transactions, ours or the administrator's, would end a long upgrade.
# One limit stays, so that a host that freezes in the middle does not keep its locks for ever.
_LIFT_TIMEOUTS = """
    SELECT set_config(name, CASE WHEN starts_with(name, 'idle') THEN '2min' ELSE '0' END, true)
    FROM pg_settings WHERE name IN
        ('statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout')
"""
_WAITING = "waiting for another process, which is upgrading it"


class StillInUse(StoreError):
    def __init__(self, name: str, who: str) -> None:
        super().__init__(
            f"{name} must be upgraded, but an older tiercron is still using it ({who}), so it was "
            "left as it is. Stop every older daemon, command and script that uses it, and then "
            "start this version. A restart of the service does both"
        )


def upgrade(conn: Connection, name: str, place: Path | str, progress: Progress) -> None:
    """Processes that start together take turns, and all but the first find nothing to do."""
    if migrations.version(conn, name):
        progress.doing = _WAITING
    elif isinstance(place, Path):
        with _turn(conn, place):
            if not migrations.version(conn, name):
                migrations.create_latest(conn)
            if migrations.version(conn, name) == migrations.LATEST:
                return
    with migrations.migrating(conn, progress) as migrate, _turn(conn, place):
        found = migrations.version(conn, name)
        if found == migrations.LATEST:
            return
        if not found:  # A new PostgreSQL database.
            _begin(conn, place)
            postgres.install_queue(conn)
            migrate(migrations.LATEST)
            conn.driver.commit()
            return
        with _no_daemon(name, place):
            progress.doing = "making sure that the older tiercron has stopped"
            ended = _outwait_leases(conn, name, place)
            _begin(conn, place)
            _leases(conn, name, place, ended)
            progress.doing = "changing the tables"
            migrate(migrations.LATEST)
            progress.doing = "saving"
            conn.driver.commit()


def _begin(conn: Connection, place: Path | str) -> None:
    if isinstance(place, Path):
        conn.execute("BEGIN IMMEDIATE")
    else:
        postgres.take_write_lock(conn)
        conn.execute(_LIFT_TIMEOUTS)  # Again, since a wait for a frozen host rolls back.


@contextmanager
def _turn(conn: Connection, place: Path | str) -> Iterator[None]:
    """Not the write lock, whose waiters give up after seconds, or take its holder for frozen."""
    if isinstance(place, Path):
        with locked(place.with_name("migrate.lock"), inf):
            yield
    else:
        while not conn.value(f"SELECT pg_try_advisory_xact_lock({_UPGRADE_KEY})"):
            conn.driver.rollback()
            time.sleep(_LOOK_EVERY)
        conn.execute(_LIFT_TIMEOUTS)
        yield


@contextmanager
def _no_daemon(name: str, place: Path | str) -> Iterator[None]:
    """On SQLite, even a frozen daemon holds its lock. One of this version upgrades first."""
    if isinstance(place, str):
        yield
        return
    with locked(place.with_name("daemon.lock"), 1) as held:  # `status` holds it for an instant.
        if not held:
            raise StillInUse(name, "this home's daemon")
        yield


def _outwait_leases(conn: Connection, name: str, place: Path | str) -> set[tuple[str, float]]:
    """A killed process leaves its lease behind, and only a living one renews it."""
    first, end = _leases(conn, name, place), time.monotonic() + _LEASE
    while _leases(conn, name, place, first) and time.monotonic() < end:
        time.sleep(_LOOK_EVERY)
    return first


def _leases(
    conn: Connection, name: str, place: Path | str, known: set[tuple[str, float]] | None = None
) -> set[tuple[str, float]]:
    """Those that have not ended. Raises if one has been taken or renewed since `known`."""
    now = system_clock() if isinstance(place, Path) else owners.server_time(conn)
    found = owners.leased(conn, now)
    for row in found:
        if known is not None and (row.id, row.lease_until) not in known:
            raise StillInUse(name, f"pid {row.pid} on {row.host}")
    return {(row.id, row.lease_until) for row in found}
