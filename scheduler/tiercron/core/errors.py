"""Errors that a user is meant to read. The command line prints them without a traceback."""

from typing import Literal

WaitsFor = Literal["confirm", "batch", "job"]
"""A person's decision, a batch, or another job that waits for a batch."""


class TiercronError(Exception):
    """Something failed; the message says what, and what to do."""

    exit_code = 1


class UsageError(TiercronError):
    """The command or the home's configuration is wrong."""

    exit_code = 2


class StoreError(TiercronError):
    """The database cannot be used: full, locked, damaged, unreachable or too new."""


class Failed(TiercronError):
    """A run or a call ended without a result. The message never quotes a prompt or an input."""

    def __init__(
        self,
        reason: str,
        *,
        output: str = "",
        causes: tuple[str, ...] = (),
        quotes: tuple[str, ...] = (),
        secret: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.secret = secret
        """Describes a secret of the home that was redacted from `output`."""
        self.quotes = quotes
        """The parts of the reason that come from the run's data, such as a file's name. A
        sensitive run's reason is stored without them."""
        self.output = output
        """Text worth keeping in the record: a cut-off answer, a command's stderr."""
        self.causes = causes
        """The incidents that explain this failure, so that it is listed under them."""


class Blocked(Failed):
    """Privacy or a budget forbids every route."""

    exit_code = 3


class OffLimits(Failed):
    """A tool was asked for a file or an address that its job does not allow."""


class NotNow(Failed):
    """It cannot be done now, and may work at `retry_at`. A run waits; a one-off call fails."""

    def __init__(
        self,
        reason: str,
        retry_at: float,
        *,
        causes: tuple[str, ...] = (),
        waits_for: WaitsFor | None = None,
    ) -> None:
        super().__init__(reason, causes=causes)
        self.retry_at = retry_at
        self.waits_for = waits_for
        """Set if the wait is as planned, and nothing is down."""


def without_quotes(reason: str, error: Failed) -> str:
    """A reason, less what the error quotes from the run's data."""
    for quote in filter(None, error.quotes):
        reason = reason.replace(quote, "(not shown)")
    return reason
