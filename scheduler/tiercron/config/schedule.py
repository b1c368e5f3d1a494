"""When a job is due."""

import math
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import field
from datetime import date, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from tiercron.config.cron import Cron, parse_cron
from tiercron.config.durations import parse_duration
from tiercron.config.problems import known, quoted
from tiercron.core.frozen import frozen

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORMS = 'write it like "0 3 * * *", "@daily", every 30m, or at 2027-06-01T09:00'
_DAY = timedelta(days=1)


@frozen
class Slots:
    """The slots of a stretch of time: how many, the first, and the newest few in order."""

    count: int
    first: float | None
    newest: tuple[float, ...]


@frozen
class Schedule(ABC):
    """Hashable, and equal when the text is. `str()` gives the text in normal form."""

    text: str

    def __str__(self) -> str:
        return self.text

    @abstractmethod
    def next_after(self, instant: float, zone: ZoneInfo) -> float | None:
        """The first slot later than `instant`."""

    @abstractmethod
    def between(self, after: float, until: float, zone: ZoneInfo, keep: int) -> Slots:
        """The slots later than `after`, up to and including `until`, with the newest `keep`."""


@frozen
class _Every(Schedule):
    seconds: int = field(compare=False)

    def next_after(self, instant: float, zone: ZoneInfo) -> float:
        return float((math.floor(instant) // self.seconds + 1) * self.seconds)

    def between(self, after: float, until: float, zone: ZoneInfo, keep: int) -> Slots:
        slots = range(int(self.next_after(after, zone)), math.floor(until) + 1, self.seconds)
        newest = tuple(map(float, slots[max(0, len(slots) - keep) :]))
        return Slots(len(slots), float(slots[0]) if slots else None, newest)


@frozen
class _At(Schedule):
    moment: datetime = field(compare=False)

    def next_after(self, instant: float, zone: ZoneInfo) -> float | None:
        slot = self.moment.replace(tzinfo=self.moment.tzinfo or zone).timestamp()
        return slot if slot > instant else None

    def between(self, after: float, until: float, zone: ZoneInfo, keep: int) -> Slots:
        slot = self.next_after(after, zone)
        if slot is None or slot > until:
            return Slots(0, None, ())
        return Slots(1, slot, (slot,)[:keep])


@frozen
class _Cron(Schedule):
    cron: Cron = field(compare=False, repr=False)

    def _days(self, after: float, zone: ZoneInfo) -> Iterator[tuple[float, Sequence[float]]]:
        # A time that the clocks skip late in the evening runs at the next midnight.
        start = datetime.fromtimestamp(after, zone).date() - _DAY
        while due := _due_from(self, start, zone):
            day, base, offsets = due
            yield base, offsets
            start = day + _DAY

    def next_after(self, instant: float, zone: ZoneInfo) -> float | None:
        for base, offsets in self._days(instant, zone):
            if (index := bisect_right(offsets, instant - base)) < len(offsets):
                return base + offsets[index]
        return None

    def between(self, after: float, until: float, zone: ZoneInfo, keep: int) -> Slots:
        count, first = 0, None
        newest: deque[float] = deque(maxlen=keep)
        for base, offsets in self._days(after, zone):
            start, end = bisect_right(offsets, after - base), bisect_right(offsets, until - base)
            if start < end:
                first = base + offsets[start] if first is None else first
                count += end - start
                newest.extend(base + offset for offset in offsets[max(start, end - keep) : end])
                after = base + offsets[end - 1]
            if end < len(offsets):
                break
        return Slots(count, first, tuple(newest))


@lru_cache(maxsize=8192)
def _due_from(
    schedule: _Cron, start: date, zone: ZoneInfo
) -> tuple[date, float, Sequence[float]] | None:
    day = schedule.cron.first_day(start)
    return None if day is None else (day, *schedule.cron.slots(day, zone))


def _every(text: str) -> Schedule:
    seconds = parse_duration(f"1{text}" if text.isalpha() else text)
    if seconds < 1 or seconds % 1:
        raise ValueError("`every` takes whole seconds, from 1s up")
    rest, written = int(seconds), ""
    for size, unit in (86400, "d"), (3600, "h"), (60, "m"), (1, "s"):
        count, rest = divmod(rest, size)
        written += f"{count}{unit}" if count else ""
    return _Every(f"every {written}", int(seconds))


def _at(text: str) -> Schedule:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError(
            f"{quoted(text)} is not a date that comes; write it like at 2027-06-01T09:00"
        ) from None
    written = moment.isoformat(timespec="seconds" if moment.second else "minutes")
    return _At(f"at {written}", moment.replace(microsecond=0))


@lru_cache(maxsize=4096)
def parse_schedule(text: str) -> Schedule:
    """Raises ValueError with the cause and the fix."""
    written, text = text, " ".join(text.lower().split())
    word, _, rest = text.partition(" ")
    if word in ("every", "@every"):
        return _every(rest)
    if word == "at":
        return _at(rest)
    if word.startswith("@"):
        return _Cron(text, parse_cron(_SHORTHANDS[known("shorthand", text, _SHORTHANDS)]))
    if not rest or not re.match(r"[\d*?]", text) or len(text) > 1000:
        raise ValueError(f"{quoted(written)} is not a schedule; {_FORMS}")
    return _Cron(text, parse_cron(text))
