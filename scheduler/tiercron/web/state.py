"""The home's health as this daemon sees it."""

from tiercron.daemon.service import Daemon
from tiercron.health.home import Health, read_health
from tiercron.runs.template_checks import first_problems
from tiercron.store import owners
from tiercron.store.connection import Connection


def health_of(daemon: Daemon) -> Health:
    runtime, catalog = daemon.engine.runtime, daemon.catalog
    unsound = first_problems(catalog.jobs)

    def read(conn: Connection) -> Health:
        daemons = owners.daemons(conn)
        return read_health(conn, catalog, daemons, runtime.clock(), unsound, daemon.faults())

    return runtime.store.database.read(read)
