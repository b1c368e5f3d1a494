"""Kill a daemon at every moment that can matter, without running it once for each.

A kill leaves the committed database, the home's files, and what the outside world has seen. A
daemon runs in virtual time, and all three are copied whenever one of them changes: around each
transaction, inside each request and message, and while a command runs. Another daemon then starts
on such a copy, so nothing survives from the first one's memory and none of its clean-up has run.
"""

import asyncio
import shutil
import sqlite3
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from unittest.mock import patch

from tests.support.night import Night, in_virtual_time
from tiercron.daemon.queue import SqliteQueue
from tiercron.store import migrations, runs
from tiercron.store.database import Database

ACTS = "acts.txt"
"""Each command and plugin adds a line with its name to this file."""

_SLOWEST_COMMIT = 0.3
_TABLES = migrations.tables()


@dataclass(frozen=True)
class Act:
    """A request or a command, as the outside world saw it."""

    step: str
    """The key of its step, or the start of that key."""
    what: str
    ends_at: float
    completes: bool
    """Its step has no more to do after it."""
    usd: float | None = None
    """What a request costs."""


@dataclass
class Moment:
    at: float = 0
    files: dict = field(default_factory=dict, repr=False)
    tables: dict = field(default_factory=dict, repr=False)
    acts: tuple = field(default=(), repr=False)
    messages: tuple = field(default=(), repr=False)
    reserved: frozenset = field(default=frozenset(), repr=False)
    """The id of each reservation that has ever been committed."""
    where: str = "the start"

    def rows(self, table, **values):
        return [row for row in self.tables.get(table, ()) if values.items() <= row.items()]


class TableQueue(SqliteQueue):
    """Procrastinate's sockets cannot work in virtual time. It only carries the ids of runs."""

    async def take(self, limit):
        wanted = await super().take(limit)
        return wanted if await self._runtime.store.read(runs.oldest_released, wanted) else None


class Sqlite:
    url = None

    def read(self, root):
        with closing(sqlite3.connect(root / "state/tiercron.db")) as db:
            db.row_factory = sqlite3.Row
            return {name: list(map(dict, db.execute(f"SELECT * FROM {name}"))) for name in _TABLES}

    def restore(self, tables):
        """The database is among the home's files."""


class Postgres:
    def __init__(self, url, connection):
        """The daemon uses `url`; the test uses `connection`, which gives rows as dicts."""
        self.url, self._connection = url, connection
        Database(url).close()

    def read(self, root):
        return {n: self._connection.execute(f"SELECT * FROM {n}").fetchall() for n in _TABLES}

    def restore(self, tables):
        with self._connection.transaction():
            for name in reversed(_TABLES):
                self._connection.execute(f"DELETE FROM {name}")
            for name, rows in tables.items():
                for row in rows:
                    columns = ", ".join(f'"{column}"' for column in row)
                    places = ", ".join(["%s"] * len(row))
                    insert = f"INSERT INTO {name} ({columns}) VALUES ({places})"
                    self._connection.execute(insert, list(row.values()))


class Life:
    """One daemon's life, from a moment until its runs are over."""

    def __init__(self, night: Night, database, start: Moment, rng):
        self.night, self._database, self._rng = night, database, rng
        self.acts, self.moments = list(start.acts), [start]
        self.watching, self._tables, self._reserved = True, start.tables, start.reserved
        self._lines = len(start.files.get(ACTS, b"").splitlines())
        self._seen = None
        self.operator = None
        """A task that plays a person. The life lasts until that is done too."""
        night.messages += start.messages

    def saw(self, act):
        self.acts.append(act)
        self.copy(f"inside {act.step}")

    def copy(self, where):
        root, night = self.night.root, self.night
        lines = (root / ACTS).read_text().splitlines() if (root / ACTS).exists() else []
        for line in lines[self._lines :]:
            self.acts.append(Act(line, line, night.now(), completes=True))
        self._lines = len(lines)
        written = sorted(root.glob("out/*"))
        # Leases are renewed all the time, and make no new moment.
        state = {name: rows for name, rows in self._tables.items() if name != "owners"}
        seen = state, len(self.acts), len(night.messages), written
        if self.watching and seen != self._seen:
            self._seen = seen
            paths = (p for p in root.rglob("*") if p.is_file() and not p.name.endswith("-shm"))
            files = {str(path.relative_to(root)): path.read_bytes() for path in paths}
            outside = tuple(self.acts), tuple(night.messages)
            moment = Moment(night.now(), files, self._tables, *outside, self._reserved, where)
            self.moments.append(moment)

    def write_once(self, write, database, transaction):
        self.copy("before a transaction")
        result = write(database, transaction)
        self._tables = self._database.read(self.night.root)
        self._reserved |= {row["id"] for row in self._tables["reservations"]}
        self.copy("after a transaction")
        # A slow commit makes other writes gather for the next one.
        asyncio.get_running_loop().blocked += self._rng.choice([0, 0, 0.01, _SLOWEST_COMMIT])
        return result

    async def run(self, first_slot):
        night = self.night
        async with night.daemon():
            await night.until(first_slot + 1)
            for _ in range(200):
                await asyncio.sleep(20)
                if self._is_over():
                    break
            else:
                raise AssertionError(f"the runs never ended: {self._tables['runs']}")
            self.watching = False
        self.copy("the end")
        files = {f"out/{path.name}": path.read_bytes() for path in night.root.glob("out/*")}
        outside = tuple(self.acts), tuple(night.messages)
        self.end = Moment(night.now(), files, self._tables, *outside, self._reserved, "the end")

    @property
    def now(self):
        return Moment(tables=self._tables)

    def _is_over(self):
        if self.operator and not (self.operator.done() and self.operator.result() is None):
            return False
        now = self.now
        interrupted = [i for i in now.rows("incidents", told_at=None) if "rupted" in i["subject"]]
        unfinished = now.rows("runs", finished_at=None) + now.rows("outbox", sent_at=None)
        return now.rows("runs") and not (unfinished or interrupted or now.rows("reservations"))


def live_from(start, root, database, scenario, rng, *, first_slot, watching=False):
    """Start a daemon a moment after `start`. `scenario` sets up its home and its providers."""

    async def run(night):
        life = Life(night, database, start, rng)
        life.watching, night.poll = watching, 20
        night.offset = start.at + 1 if start.at else night.offset
        night.settings(database=database.url)
        scenario(life)
        for name, data in start.files.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_bytes(data)
        database.restore(start.tables)
        asyncio.get_running_loop().timer.on_wake = lambda: life.copy("inside a command")
        write = Database.write_once
        patches = {
            "tiercron.store.database.Database.write_once": lambda *a: life.write_once(write, *a),
            "tiercron.core.http.Transport": lambda _: night.sim.transport(),
            "tiercron.store.owners.server_time": lambda _: night.now(),
            "tiercron.daemon.service.Daemon._open_queue": lambda d: TableQueue(d.engine.runtime),
        }
        with ExitStack() as stack:
            for name, replacement in patches.items():
                if database.url or not name.endswith("_open_queue"):
                    stack.enter_context(patch(name, replacement))
            await life.run(first_slot)
        return life

    shutil.rmtree(root, ignore_errors=True)
    return in_virtual_time(root, run)
