"""Open a home's database, run transactions on it, and say plainly when that fails."""

import os
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Concatenate, Generic, ParamSpec, Self, TypeVar

from tiercron.config.home import Home
from tiercron.core.clock import system_clock
from tiercron.core.errors import StoreError
from tiercron.store import migrations, owners, postgres
from tiercron.store.connection import Connection
from tiercron.store.migrations.progress import Progress, Show, show_on_stderr

P = ParamSpec("P")
T = TypeVar("T")

_MOST_IDLE = 5
_DAMAGED = (
    "is damaged, and was left as it is. Restore a backup, or move it aside "
    "(`sqlite3 FILE .recover` saves what is readable)"
)
# SQLite's result code: (what to say, whether it may pass by itself).
_SQLITE_FAULTS = {
    sqlite3.SQLITE_BUSY: ("is locked by another program. Close that program", True),
    sqlite3.SQLITE_FULL: ("cannot grow: the disk is full. Free some space", True),
    sqlite3.SQLITE_IOERR: ("cannot be written or read. Is the disk full or failing?", True),
    sqlite3.SQLITE_CANTOPEN: ("cannot be opened. Check its folder's owner and free space", True),
    sqlite3.SQLITE_READONLY: ("is read-only. Check its owner and mode", True),
    sqlite3.SQLITE_CORRUPT: (_DAMAGED, False),
    sqlite3.SQLITE_NOTADB: (_DAMAGED, False),
}


class StoreDown(StoreError):
    """A fault that may pass, so the transaction can be tried again.

    It changed nothing, unless the connection to PostgreSQL was lost during the commit itself.
    `Database.write_once` finds out which.
    """


class StateLost(StoreError):
    """The database is no longer the one that this process opened."""


@dataclass(slots=True)
class Transaction(Generic[T]):
    """A write that may be tried many times. Each writer numbers its own in rising order."""

    writer: str
    serial: int
    query: Callable[[Connection], T]
    result: T = field(init=False)
    """From the latest try that got as far as COMMIT."""
    commit_sent: bool = False


def sqlite_path(home: Home) -> Path:
    return home.state / "tiercron.db"


class Database:
    """Blocking access. A query is a function whose first argument is the connection.

    Write transactions run one at a time across all processes, on both databases, so a query may
    read and then write without a race.
    """

    def __init__(
        self,
        place: Path | str,
        busy_timeout: float = 5,
        *,
        upgrade: bool = True,
        show: Show = show_on_stderr,
    ) -> None:
        """Without `upgrade`, the tables stay as they are. `show` is told how a long one goes."""
        self.shared = isinstance(place, str)
        """PostgreSQL, which daemons on several machines may share."""
        self.name = "the PostgreSQL database" if self.shared else f"the database {place}"
        self._place, self._busy_timeout = place, busy_timeout
        self._idle = deque[Connection]()
        self._driver_error: type[Exception] = sqlite3.Error
        if isinstance(place, Path):
            _create_private(place)
        else:
            self._driver_error = postgres.driver_error()
        try:
            self.version = self.read(migrations.version, self.name)
            """None if it has no tables."""
            if upgrade and self.version != migrations.LATEST:
                self._upgrade(place, show)
        except BaseException:
            self.close()
            raise

    @classmethod
    def of(cls, home: Home, *, upgrade: bool = True, show: Show = show_on_stderr) -> Self:
        return cls(home.settings.database or sqlite_path(home), upgrade=upgrade, show=show)

    def read(self, query: Callable[Concatenate[Connection, P], T], *a: P.args, **k: P.kwargs) -> T:
        with self._connection() as conn:
            return query(conn, *a, **k)

    def write(self, query: Callable[Concatenate[Connection, P], T], *a: P.args, **k: P.kwargs) -> T:
        with self._connection() as conn:
            if self.shared:
                postgres.take_write_lock(conn)
            else:
                conn.execute("BEGIN IMMEDIATE")
            result = query(conn, *a, **k)
            conn.driver.commit()
            return result

    def write_once(self, transaction: Transaction[T]) -> T:
        """Like `write`, but safe to call again after `StoreDown`: it commits at most once."""
        if not self.shared:
            return self.write(transaction.query)
        try:
            return self._write_unless_committed(transaction)
        except StoreDown:
            if not transaction.commit_sent:
                raise
            # Ask at once, so that a caller who would give up is not told that a success failed.
            return self._write_unless_committed(transaction)

    def _write_unless_committed(self, transaction: Transaction[T]) -> T:
        with self._connection() as conn:
            if postgres.take_write_lock_once(conn, transaction.writer, transaction.serial):
                transaction.result, transaction.commit_sent = transaction.query(conn), True
                conn.driver.commit()
        return transaction.result

    def now(self) -> float:
        """The time by the clock that all users of this database share."""
        return self.read(owners.server_time) if self.shared else system_clock()

    def close(self) -> None:
        with suppress(IndexError):  # Other threads take connections too.
            while True:
                self._idle.pop().driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _upgrade(self, place: Path | str, show: Show) -> None:
        from tiercron.store.upgrade import upgrade

        safe = "Its upgrade stopped and lost nothing; the next start tries again"
        try:
            with Progress(show) as progress:
                self.read(upgrade, self.name, place, progress)
        except StoreDown as error:
            if not self.version:
                raise
            raise StoreDown(f"{error}\n{safe}") from None
        except self._driver_error as error:  # Such as a view that someone has made on our tables.
            cause = " ".join(str(error).splitlines()[:2])
            raise StoreError(f"{self.name} refuses a change: {cause}\n{safe}") from None
        self.version = migrations.LATEST

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        """One that no other thread has. What was not committed on it is rolled back."""
        try:
            conn = self._idle_or_new()
            try:
                yield conn
            finally:
                self._put_back(conn)
        except self._driver_error as error:
            if self.shared and (words := postgres.passing_fault(error)):
                raise StoreDown(f"{self.name} {words}") from None
            if fault := _SQLITE_FAULTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF):
                words, passing = fault
                raise (StoreDown if passing else StoreError)(f"{self.name} {words}") from None
            raise

    def _idle_or_new(self) -> Connection:
        with suppress(IndexError):
            return self._idle.pop()
        if isinstance(self._place, str):
            return Connection(postgres.connect(self._place))
        return Connection(_connect_sqlite(self._place, self._busy_timeout))

    def _put_back(self, conn: Connection) -> None:
        try:
            conn.driver.rollback()
        except self._driver_error:
            conn.driver.close()
            if self.shared:  # The server has gone, and with it the other connections.
                self.close()
            return
        if len(self._idle) < _MOST_IDLE:
            self._idle.append(conn)
        else:
            conn.driver.close()


def read_if_any(home: Home, query: Callable[[Connection], T]) -> T | None:
    """Read without making or upgrading a database, so the query must suit older formats too."""
    if not home.settings.database and not sqlite_path(home).exists():
        return None
    with Database.of(home, upgrade=False) as database:
        return database.read(query) if database.version else None


def _create_private(path: Path) -> None:
    # SQLite gives its -wal file the mode of this one. Closing any descriptor of a file drops the
    # process's locks on it, so an existing database is never opened here.
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        pass
    except OSError as error:
        fix = "; run this as the home's owner" if isinstance(error, PermissionError) else ""
        raise StoreError(f"the database {path} cannot be opened: {error.strerror}{fix}") from None


def _connect_sqlite(path: Path, busy_timeout: float) -> sqlite3.Connection:
    sqlite3.register_converter("BOOLEAN", b"1".__eq__)
    driver = sqlite3.connect(
        path,
        timeout=busy_timeout,
        detect_types=sqlite3.PARSE_DECLTYPES,
        isolation_level=None,
        check_same_thread=False,
    )
    driver.execute("PRAGMA synchronous=FULL")
    driver.execute("PRAGMA journal_size_limit=16777216")
    return driver
