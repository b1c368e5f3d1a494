"""Keep within a rate limit that a provider states in its headers. Pure.

Headers do not say whether a limit is a token bucket, a fixed window or a sliding one. Two rules
suit all three: spread requests so that the limit would last until its reset, and send none that
would use the part that is kept for other jobs.
"""

from typing import NamedTuple

from tiercron.core.messages import RateLimit

_KEPT = 0.04
"""The part of a limit that is left for calls that are not bulk."""
_SPREAD = 0.95
_MINUTE = 60
_LONG_WINDOW = 90
"""A later reset is that of an hour's or a day's limit, over which requests are not spread."""
_RESET_ROUNDING = 1.05


class Load(NamedTuple):
    """What some requests take from a provider's limits."""

    requests: int
    input: float
    output: float
    cap: float
    """Their output caps, which some providers count in place of the output."""


class StatedLimit:
    """The latest reading of one limit, and what the readings have shown of how it works."""

    def __init__(self, reading: RateLimit, load: Load, sent_at: float, now: float) -> None:
        self.first_used, self._first_at = reading.size - reading.remaining, sent_at
        self._counts_cap: bool | None = None
        if load.cap <= self.first_used <= 1.5 * (load.input + load.cap):
            self._counts_cap = True
        self._refills = reading.reset is None
        """It comes back bit by bit, and not all at once at its reset."""
        self._window_end = 0.0, 0.0
        """The earliest and the latest time that an earlier reading's reset can have meant."""
        self.update(reading, load, sent_at, now)

    def update(self, reading: RateLimit, load: Load, sent_at: float, now: float) -> None:
        self.reading, self._sent_at, self._read_at = reading, sent_at, now
        self._reset = _MINUTE if reading.reset is None else reading.reset
        if reading.size - reading.remaining < load.cap:
            self._counts_cap = False
        earliest, latest = self._window_end
        if now > earliest - _RESET_ROUNDING:
            self._window_end = sent_at + self._reset, now + self._reset
            # A fixed window that has only just begun is not used up.
            just_begun = earliest > 0 and self._reset > 0.9 * _MINUTE and now < latest + _MINUTE
            self._refills |= just_begun and reading.remaining < 0.2 * reading.size
        elif sent_at + self._reset > latest + _RESET_ROUNDING:
            self._refills = True  # The end of a fixed window does not move.

    @property
    def paces_requests(self) -> bool:
        """False for Groq's, which is a day's: the limit for a minute is in no header."""
        return self.reading.unit == "requests" and self._reset <= _LONG_WINDOW

    def gap(self, load: Load) -> float:
        """The seconds that a request takes up when requests are spread evenly."""
        if self._reset > _LONG_WINDOW:
            return 0
        cost = self._cost(load, with_cap=self._counts_cap is True)
        return min(cost / (_SPREAD * self.reading.size), 1) * self._reset

    def has_no_room_for(self, load: Load) -> bool:
        return self.reading.remaining < self._cost(load, with_cap=self._counts_cap is not False)

    def room_at(self, load: Load, unseen: Load, *, idle: bool) -> float | None:
        """When a request fits beside those that the reading has not seen. None: await a reply."""
        size, remaining, with_cap = self.reading.size, self.reading.remaining, self._counts_cap
        cost = self._cost(load, with_cap=with_cap is not False)
        kept = min(max(_KEPT * size, cost), 0.1 * size)
        short = kept + cost + self._cost(unseen, with_cap=with_cap is not False) - remaining
        if short <= 0:
            return 0
        used = size - remaining
        if self._refills and short < used:
            if self._reset > _LONG_WINDOW:
                short = max(short, kept)
            elif remaining < kept / 2:
                # It comes back more slowly than was reckoned. A sliding window frees nothing
                # before the first request has left it.
                before_first = 1 - (self._sent_at - self._first_at) / max(self._reset, 1)
                short = max(short, used * min(max(before_first, 1 / 20), 1 / 4))
            return self._sent_at + self._reset * short / used
        # A sliding window frees only a part at its reset, so one request goes to find out.
        return self._read_at + self._reset if idle else None

    def _cost(self, load: Load, *, with_cap: bool) -> float:
        output = max(load.output, load.cap) if with_cap else load.output
        match self.reading.unit:
            case "requests":
                return load.requests
            case "input":
                return load.input
            case "output":
                return output
            case "tokens":
                return load.input + output
