"""One daemon to a SQLite home. The system drops the lock when its holder dies."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from tiercron.config.home import Home
from tiercron.core.errors import TiercronError
from tiercron.core.locks import locked
from tiercron.store import owners
from tiercron.store.database import Database
from tiercron.store.tables import Owner


def daemon_lock(home: Home, wait: float = 1) -> AbstractContextManager[bool]:
    """`status` holds it for an instant, so it is worth a short wait."""
    return locked(home.state / "daemon.lock", wait)


@contextmanager
def sole_daemon(home: Home) -> Iterator[None]:
    if home.settings.database:
        yield
        return
    home.state.mkdir(mode=0o700, exist_ok=True)
    with daemon_lock(home) as held:
        if not held:
            raise TiercronError(
                f"a daemon is already running for {home.root}; `tiercron status` shows its "
                "process. It loads edited files by itself, so it needs no restart"
            )
        yield


def running_daemons(home: Home, database: Database, now: float) -> list[Owner]:
    """On SQLite the lock answers at once; a daemon there whose lease has run out is stuck."""
    daemons = database.read(owners.daemons)
    if database.shared:
        return [daemon for daemon in daemons if daemon.lease_until > now]
    with daemon_lock(home, wait=0) as was_free:
        return [] if was_free else daemons
