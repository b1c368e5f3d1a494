"""When the next bulk request may go out with one key to one model. Pure."""

from math import inf

from tiercron.core.messages import Reply
from tiercron.core.outcomes import Failure, Outcome
from tiercron.failover.learned_rate import Booking, LearnedRate
from tiercron.failover.stated_limit import Load, StatedLimit

LONGEST_WAIT = 150
"""A limit that has not lifted after this many seconds is not one of a minute."""
_FIRST_REPLY_WAIT = 2
_CATCH_UP = 0.05
"""How far requests may fall behind their spacing and still make it up, since timers run late."""
_FIRST_BURST, _ANSWERS_PER_BURST = 4, 25
_FIRST_RATE, _RATE_PER_REQUEST = 8, 0.2
"""Requests a second while no limit is known, and how much each request adds to that."""
_NEW_WEIGHT = 0.1


class KeyPace:
    def __init__(self, now: float) -> None:
        self.in_flight = 0
        self.learned = LearnedRate()
        self.limits: dict[str, StatedLimit] = {}
        self.shared = False
        """Its own requests cannot explain how much of its limit is used."""
        self._last = self._read = Booking(0, 0, 0, 0)
        """The latest request, and the latest whose reply stated limits."""
        self._stated_since = inf
        """When a reply first stated limits."""
        self._surprised_at = -inf
        """When a request was last refused although the stated limits had room for it."""
        self._first_at, self._spaced_from, self._answers = now, 0.0, 0
        self._tokens_per_size, self._output, self._cap = 1.0, 0.0, 0

    @property
    def refused(self) -> bool:
        """Whether it has had a 429, and no answer since."""
        return self.learned.refused_since is not None

    def stuck(self, now: float) -> bool:
        """Whether the key has been refused for so long that pacing is not the cure."""
        since = self.learned.refused_since
        return since is not None and now - since > LONGEST_WAIT

    def ready_at(self, size: int, now: float) -> float | None:
        """When a request of this size may go. None: not before a reply has come."""
        learned, idle = self.learned, not self.in_flight
        if self.stuck(now):
            return 0 if idle else None
        if self.refused and not (self._answers or idle):
            return None
        if learned.paused:
            return learned.paused_until
        cautious = self._last.at + 1 / (_FIRST_RATE + _RATE_PER_REQUEST * self._last.number)
        if not (self._answers or idle):
            at = max(self._first_at + _FIRST_REPLY_WAIT, cautious)
        elif self.in_flight > _FIRST_BURST + self._answers / _ANSWERS_PER_BURST and not any(
            limit.paces_requests for limit in self.limits.values()
        ):
            # With no limit stated, a refusal must get back before many more requests have left.
            at = cautious
        else:
            at = 0
        if self.limits:
            load, last, read = self._load(1, size), self._last, self._read
            unseen = self._load(last.number - read.number, last.size_so_far - read.size_so_far)
            for limit in self.limits.values():
                if (room_at := limit.room_at(load, unseen, idle=idle)) is None:
                    return None
                at = max(at, room_at)
        return max(at, self._spaced_from + self._gap())

    def book(self, size: int, now: float) -> Booking:
        last = self._last
        if not last.number:
            self._first_at = now
        self._spaced_from = max(self._spaced_from + self._gap(), now - _CATCH_UP)
        self._last = Booking(now, size, last.number + 1, last.size_so_far + size)
        self.in_flight += 1
        self.learned.sent(self._last)
        return self._last

    def learn(self, booking: Booking, cap: int, result: Reply | Failure, now: float) -> None:
        """`cap` is the output cap that the request had, or 0."""
        usage, self._cap = result.usage, cap
        if usage.input_tokens:
            weight = max(_NEW_WEIGHT, 1 / (self._answers + 1))
            ratio = usage.input_tokens / booking.size
            self._tokens_per_size += weight * (ratio - self._tokens_per_size)
            self._output += weight * (usage.output_tokens - self._output)
        refused = isinstance(result, Failure) and result.outcome is Outcome.RATE_LIMIT
        if result.limits and booking.number > self._read.number:
            self._read_limits(booking, result, now)
        if isinstance(result, Reply) or usage.total_tokens:
            self._answers += 1
            self.learned.accepted(booking)
        elif refused:
            load = self._load(1, booking.size)
            explained = any(limit.has_no_room_for(load) for limit in self.limits.values())
            if explained and booking.at > max(self._stated_since, self._surprised_at):
                # The headers had shown room. If that misleads twice, something else takes it.
                self.shared |= self._surprised_at > -inf
                self._surprised_at = now
            self.learned.refused(booking, now, result.reset_after, explained=explained)

    def has_limits_of(self, other: "KeyPace") -> bool:
        def sizes(pace: KeyPace) -> dict[str, float]:
            return {name: limit.reading.size for name, limit in pace.limits.items()}

        return self.shared and other.shared and sizes(self) == sizes(other)

    def _read_limits(self, booking: Booking, result: Reply | Failure, now: float) -> None:
        self._read, load, known = booking, self._load(1, booking.size), self.limits
        self.limits, self._stated_since = {}, min(self._stated_since, now)
        for reading in result.limits:
            if limit := known.get(reading.name):
                limit.update(reading, load, booking.at, now)
            else:
                limit = StatedLimit(reading, load, booking.at, now)
            self.limits[reading.name] = limit
            if reading.unit == "requests":
                newly_used = reading.size - reading.remaining - limit.first_used
                self.shared = self.shared or newly_used > self._last.number

    def _load(self, requests: int, size: int) -> Load:
        tokens = size * self._tokens_per_size
        return Load(requests, tokens, requests * self._output, requests * self._cap)

    def _gap(self) -> float:
        gap = self.learned.gap(self._last)
        if self.limits:
            load = self._load(1, self._last.size)
            return max(gap, *(limit.gap(load) for limit in self.limits.values()))
        return gap
