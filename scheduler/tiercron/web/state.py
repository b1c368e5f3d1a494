"""The home's health as this daemon sees it."""

from sqlalchemy import Connection

from tiercron.daemon.service import Daemon
from tiercron.health.home import Health, read_health
from tiercron.store import owners


def health_of(daemon: Daemon) -> Health:
    runtime = daemon.engine.runtime

    def read(conn: Connection) -> Health:
        daemons = owners.daemons(conn)
        return read_health(conn, daemon.catalog, daemons, runtime.clock(), daemon.faults())

    return runtime.store.database.read(read)
