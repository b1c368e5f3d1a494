"""When the outbox tries again. Pure."""

from dataclasses import dataclass

from tiercron.alerts.sending import Reason
from tiercron.core.frozen import frozen
from tiercron.store.tables import OutboxMessage

_USUAL_BACKOFF, _LONGEST_BACKOFF = 300, 6 * 3600
_AFTER_DOUBTS = (0, 60, 3600, 0)
"""The least wait, by how often the part has been in doubt. After the last time it is not resent."""
_SILENCES_IN_A_ROW, _ERRORS_IN_A_ROW = 8, 100
"""After this many a host counts as down, and its other requests wait too."""


@frozen
class Retry:
    message: OutboxMessage
    at: float
    held: bool
    """The trouble is this message's own, and says nothing about the target."""
    rate_limited: bool


def backoff(tries: int, age: float, doubts: int, retry_after: float) -> float:
    wait = min(2.0 ** min(tries, 20), max(_USUAL_BACKOFF, age / 4))
    return min(max(wait, retry_after, _AFTER_DOUBTS[doubts]), _LONGEST_BACKOFF)


@dataclass(slots=True)
class Streak:
    """A host's failures since its last clear answer."""

    errors: int = 0
    silences: int = 0
    stop: float = 0
    """Set when the host must be left alone, to the time when it may be asked again."""

    def add(self, reason: Reason, retry: Retry, now: float) -> None:
        self.errors += 1
        self.silences += reason is Reason.DOUBT
        if retry.rate_limited:
            self.stop = max(self.stop, retry.at)
        elif self.errors >= _ERRORS_IN_A_ROW or self.silences >= _SILENCES_IN_A_ROW:
            # By the age, since each round may begin with requests that were never tried.
            pause = max(2, (now - retry.message.created_at) / 4)
            self.stop = max(self.stop, now + min(pause, _USUAL_BACKOFF))
