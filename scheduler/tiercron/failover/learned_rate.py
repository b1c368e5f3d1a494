"""Find a rate limit that no header states, from the 429s that it gives. Pure.

Whether a limit for a minute is a token bucket, a fixed window or a sliding one, it is at most what
was accepted in the minute before a refusal. Requests are spread at a little under that rate, and
speed up after some minutes in case the limit is higher.

A limit that lifts within seconds may be a bucket or a shorter window. It is used up at every
refusal, so its rate is what was accepted since an earlier one.
"""

from collections import deque
from contextlib import suppress
from math import inf

from tiercron.core.frozen import frozen

_MINUTE = 60
_SHARE = 0.96
_SPANS_TO_FULL_RATE = 4
"""A rate is trusted for this many times the span that it was measured over."""
_BRIEF = 10
"""Refusals that last longer are those of a limit for a minute."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 24
_REQUESTS_PER_PAUSE = 30
"""A pause may last as long as this many requests take, so that refusals stay a small share."""
_SIGN_OF_ROOM = 2.5
"""The requests of average size that must be accepted to end a run of refusals."""
_FREED = 0.08
"""The part of a minute's requests that must be over a minute old before another is tried."""
_CHANCE_AFTER, _CHANCE_UNTIL = 8, 100
"""After so many runs of refusals that slowing down did not prevent, the rate is not their cause,
as with an overloaded provider. Requests are then not spread, until it is time to check again."""
_MOST_BY_CHANCE = 3
"""More refusals than this in a row are those of a limit."""
_MOST_REMEMBERED = 20_000


@frozen
class Booking:
    """A request that counts against a key's limits."""

    at: float
    size: int
    """Its input tokens, as estimated here."""
    number: int
    size_so_far: int
    """Of all the key's requests, up to and including this one."""


@frozen
class _Sent:
    """Half the memory of a `Booking`."""

    at: float
    size: int


class LearnedRate:
    def __init__(self) -> None:
        self.paused_until = 0.0
        self.refused_since: float | None = None
        """When the refusals began, if no request has been answered since."""
        self._sent: deque[_Sent] = deque(maxlen=_MOST_REMEMBERED)
        """The latest requests that were not refused. One in flight counts as accepted."""
        self._began = self._refused_at = self._full_until = -inf
        """Of the latest run of refusals: its first, its last, and how long the limit was full."""
        self._full_before: deque[float] = deque(maxlen=100)
        """When earlier runs of refusals ended."""
        self._in_a_row = self._most_in_a_minute = 0
        self._in_vain = 0
        """Runs of refusals in a row that came although requests had slowed down."""
        self._gap, self._mean_size, self._span = 0.0, 1.0, 1.0

    @property
    def paused(self) -> bool:
        """Whether the next request is the first since a refusal."""
        sent_since = bool(self._sent) and self._sent[-1].at > self._refused_at
        return self.refused_since is not None and not sent_since

    def asked_again(self, booking: Booking) -> bool:
        """Whether this request went after a pause, in the latest run of refusals."""
        return booking.at >= self._began + _FIRST_PAUSE

    def gap(self, booking: Booking) -> float:
        """The seconds from this request to the next."""
        if not self._gap:
            return 0
        # A 429 does not say whether requests or tokens are limited, so each counts for half.
        weight = (1 + booking.size / self._mean_size) / 2
        return self._gap * weight / self._share(booking.at)

    def sent(self, booking: Booking) -> None:
        self._sent.append(_Sent(booking.at, booking.size))
        while self._sent[0].at < booking.at - 2 * _MINUTE:
            self._sent.popleft()

    def accepted(self, booking: Booking) -> None:
        if booking.at > self._refused_at:
            self.refused_since, self.paused_until = None, 0

    def refused(self, booking: Booking, now: float, wait: float | None, *, explained: bool) -> None:
        """`explained` says that the headers show the limit, so there is nothing to learn."""
        with suppress(ValueError):
            self._sent.remove(_Sent(booking.at, booking.size))
        between = sum(b.size for b in self._sent if self._refused_at < b.at < booking.at)
        # A small request may fit into what is left of a limit on tokens, so one proves nothing.
        enough = 0 if self._by_chance else _SIGN_OF_ROOM * booking.size_so_far / booking.number
        if between > enough or booking.at > self._full_until + _MINUTE:
            self._begin_run(booking.at)
        if self.refused_since is None:
            self.refused_since = now
        self._in_a_row = 1 if between else self._in_a_row + 1
        if self._in_a_row > _MOST_BY_CHANCE:
            self._in_vain = 0
        self.still_refused(booking.at, now, wait, explained=explained)

    def still_refused(
        self, sent_at: float, now: float, wait: float | None, *, explained: bool
    ) -> None:
        """Measure and pause, after a refusal of this key or of one that may share its limit."""
        self._refused_at = now
        # A stated wait is often rounded up.
        self._full_until = max(self._full_until, sent_at + max((wait or 0) - 1, 0))
        minute = [b for b in self._sent if b.at > self._full_until - _MINUTE]
        if minute and not explained:
            self._measure(minute)
        pause = self._pause(minute, now)
        if wait and (wait > pause or self._in_a_row <= 2):
            pause = wait
        self.paused_until = max(self.paused_until, now + pause)

    @property
    def _by_chance(self) -> bool:
        return self._in_vain >= _CHANCE_AFTER

    def _begin_run(self, at: float) -> None:
        if self._share(at) > 1:
            # The rate was being raised, so only the latest requests show where the limit is.
            self._full_before.clear()
            self._full_before.append(at - (at - self._full_until) / _SPANS_TO_FULL_RATE)
            self._in_vain = 0
        else:
            self._full_before.append(self._full_until)
            self._in_vain = (self._in_vain + 1) % _CHANCE_UNTIL
        self._began = at

    def _measure(self, minute: list[_Sent]) -> None:
        end = self._full_until
        start = end - _MINUTE
        if end - self._began < _BRIEF:
            earlier = (at for at in self._full_before if start < at < minute[-1].at)
            start = next(earlier, max(start, self._sent[0].at))
        counted = [b.size for b in minute if b.at >= start]
        self._span = max(end - start, _FIRST_PAUSE)
        self._gap, self._mean_size = self._span / len(counted), sum(counted) / len(counted)
        self._most_in_a_minute = max(self._most_in_a_minute, len(minute))
        # No minute holds more than twice the limit, so a much lower rate is not that of a limit.
        too_low = _MINUTE / self._gap < self._most_in_a_minute / 3
        if too_low and self._in_a_row == 1 and self._span > _BRIEF:
            self._in_vain = max(self._in_vain, _CHANCE_AFTER)
        if self._by_chance:
            self._gap = 0

    def _pause(self, minute: list[_Sent], now: float) -> float:
        """Short pauses find a limit that lifts soon. Then the oldest requests must age."""
        lasted = now - self._began
        if lasted < _BRIEF:
            one_request = min(_MINUTE / max(len(minute), 1), 2)
            pause = min(2.5 * lasted, _REQUESTS_PER_PAUSE * self._gap or inf)
            return min(max(_FIRST_PAUSE, one_request, pause), _BRIEF + _FIRST_PAUSE - lasted)
        if not minute:
            return _BRIEF
        freed_at = minute[int(_FREED * len(minute))].at + _MINUTE
        longest = min(max(_REQUESTS_PER_PAUSE * self._gap, 2), _LONGEST_PAUSE)
        return min(max(freed_at + _FIRST_PAUSE - now, longest / 8), longest)

    def _share(self, now: float) -> float:
        spans = max(now - self._full_until, 0) / self._span if self._gap else 0
        return _SHARE + (1 - _SHARE) * (spans / _SPANS_TO_FULL_RATE) ** 3
