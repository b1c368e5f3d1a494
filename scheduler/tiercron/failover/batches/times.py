"""How the time until `ready_by` is shared between a batch and the live calls after it. Pure."""

from math import inf
from typing import Self

from tiercron.core.frozen import frozen

_FLEX_TIMEOUT = 900
_USUAL_CANCEL, _SLOWEST_CANCEL = 600, 900
"""OpenAI's takes up to ten minutes."""
_MARGIN = 1.5
_GUESS = 1.2
"""Seconds for each live call before a job's pace is known: 50 a minute, as in a lowest tier."""
_POLLS, _RAREST_POLL, _RAREST_LATE_POLL = 50, 300, 600


@frozen
class Times:
    last_batch_at: float
    """No batch is begun later, since it would be cancelled too soon."""
    last_flex_at: float
    cancel_at: float
    """Also when the last flex call is given up."""
    give_up_at: float
    """When the live calls begin, even if a cancel has not taken effect."""
    promised_at: float = inf
    """The job's `ready_by`."""

    @classmethod
    def of(cls, slot: float, ready_at: float, calls: int, pace: tuple[int, float] | None) -> Self:
        """`pace` is how many live calls an earlier run made, and in how many seconds."""
        window = ready_at - slot
        if pace:
            needed = _MARGIN * pace[1] * max(1, calls / pace[0])
        else:
            needed = min(_GUESS * calls, window * 3 / 8)
        give_up_at = ready_at - max(needed, window / 8)
        cancel_at = min(slot + window * 3 / 4, give_up_at - min(window / 8, _SLOWEST_CANCEL))
        last_flex_at = cancel_at - min(window / 20, _FLEX_TIMEOUT / 3)
        return cls(cancel_at - window / 10, last_flex_at, cancel_at, give_up_at)

    def flex_timeout(self, usual: float, now: float) -> float:
        return max(1, min(max(usual, _FLEX_TIMEOUT), self.cancel_at - now))


def wait_for_cancel(now: float, needed_at: float) -> float:
    """The least that a run waits, even if the cancel was sent late: a quarter of what is left."""
    return min((needed_at - now) / 4, _USUAL_CANCEL)


def poll_interval(created_at: float, give_up_at: float) -> float:
    return max(0.1, min((give_up_at - created_at) / _POLLS, _RAREST_POLL))


def late_poll_interval(usual: float, late_by: float) -> float:
    """For a batch that no run waits for."""
    return max(usual, min(late_by / 4, _RAREST_LATE_POLL))
