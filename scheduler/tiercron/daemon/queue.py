"""How a released run reaches a daemon that may start it."""

from collections.abc import Callable, Sequence
from typing import Protocol

from tiercron.store.connection import Connection
from tiercron.store.runs import Wanted
from tiercron.store.runtime import Runtime
from tiercron.store.tables import Run


class RunQueue(Protocol):
    """Gives each released run to some daemon at least once. Only a claim decides who runs it."""

    def offer(self, conn: Connection, released: Sequence[Run]) -> None:
        """Called in the transaction that releases the runs, with their ids and labels."""

    async def take(self, limit: int) -> Wanted | None:
        """Which runs to claim, up to `limit`, or None. It waits for no work."""

    async def listen(self, on_work: Callable[[], None]) -> None:
        """Call `on_work` whenever there may be more to take, until cancelled."""


class SqliteQueue:
    """With one daemon, the table of runs is the queue."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def offer(self, conn: Connection, released: Sequence[Run]) -> None:
        """A released row is in the queue already."""

    async def take(self, limit: int) -> Wanted:
        return Wanted(self._runtime.labels, limit)

    async def listen(self, on_work: Callable[[], None]) -> None:
        """No other process offers runs."""
