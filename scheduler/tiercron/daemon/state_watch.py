"""Notice that the daemon's database has been deleted or replaced.

The daemon would go on writing to nowhere, and another one could run the same slots.
"""

import os
from contextlib import suppress
from pathlib import Path

from tiercron.alerts.sending import Content, notify
from tiercron.config.home import Home
from tiercron.core.errors import TiercronError
from tiercron.store.database import Database, StateLost, sqlite_path

_SCHEMA_VERSION = 4, 40
"""Its length and place in SQLite's header. Each backup has a later one than its source."""


class StateWatch:
    def __init__(self, home: Home, database: Database) -> None:
        self._identities: dict[Path, tuple[int, int] | None] = {}
        self._file: int | None = None
        if not database.shared:
            file = sqlite_path(home)
            paths = file, Path(f"{file}-wal"), Path(f"{file}-shm"), home.state / "daemon.lock"
            self._identities = {path: found for path in paths if (found := _identity(path))}
            self._file = os.open(sqlite_path(home), os.O_RDONLY)
            (live,) = database.read(lambda conn: conn.one("PRAGMA schema_version"))
            self._versions = range(self._schema_version(), live + 1)

    def fault(self) -> str | None:
        for path, identity in self._identities.items():
            if _identity(path) != identity:
                return f"state/{path.name} was deleted or replaced"
        if self._file is not None and self._schema_version() not in self._versions:
            return "state/tiercron.db was overwritten"
        return None

    async def check(self) -> None:
        if fault := self.fault():
            raise StateLost(fault)

    def close(self) -> None:
        """Call it last: closing any descriptor of a file drops the process's locks on it."""
        if self._file is not None:
            os.close(self._file)

    def _schema_version(self) -> int:
        assert self._file is not None
        return int.from_bytes(os.pread(self._file, *_SCHEMA_VERSION))


def alert_state_lost(home: Home, cause: str) -> str:
    """Send the alert directly, because the outbox went with the database. Returns its text."""
    body = (
        f"While it ran, {cause}, so no job is being run.\n"
        "Fix: restore a backup if you have one, then start `tiercron serve` again."
    )
    alert = Content("tiercron: the daemon has stopped", body)
    for name in home.settings.alert_targets:
        with suppress(TiercronError):
            notify(home.settings.targets[name], alert, home.env)
    return body


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
