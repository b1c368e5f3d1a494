"""What the parts of one process share."""

import socket
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar, cast
from uuid import uuid4

from tiercron.config.home import Home
from tiercron.config.job import Job
from tiercron.config.safeguards import Safeguards
from tiercron.core.clock import Clock
from tiercron.store.writer import Writer

T = TypeVar("T")


@dataclass(slots=True)
class Runtime:
    home: Home
    """Replaced when its files change."""
    store: Writer
    clock: Clock
    labels: tuple[str, ...] = ()
    safeguards: Safeguards = field(default_factory=Safeguards)
    jobs: Mapping[str, Job] = field(default_factory=dict)
    """In a daemon, the jobs as their files are now. A run holds its job as it was at its start."""
    owner: str = field(default_factory=lambda: uuid4().hex)
    host: str = field(default_factory=socket.gethostname)
    parked: Callable[[], AbstractContextManager[None]] = nullcontext
    """A run holds `with runtime.parked():` while it waits for memory.

    A daemon then starts another run in its place. Outside a daemon it does nothing.
    """
    stopping: bool = False
    """The daemon is about to stop, and gives its runs a short time to end."""
    closing: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Closed when the process stops its work, while the store is still open."""
    _shared: dict[object, Any] = field(default_factory=dict)

    def shared(self, kind: Callable[["Runtime"], T]) -> T:
        """The one of this kind that all runs use, made at its first use."""
        if kind not in self._shared:
            self._shared[kind] = kind(self)
        return cast(T, self._shared[kind])

    def day(self, instant: float) -> str:
        """The date in the home's zone."""
        return datetime.fromtimestamp(instant, self.home.settings.timezone).date().isoformat()
