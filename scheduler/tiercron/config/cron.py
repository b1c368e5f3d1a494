"""A cron expression, read as Debian's cron reads it.

croniter finds the days. The times within a day are placed here, because croniter repeats or adds
runs when the clocks change, and because a whole day can then be counted at once.
"""

import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from tiercron.config.problems import quoted
from tiercron.core.frozen import frozen


@frozen
class _Field:
    title: str
    low: int
    high: int
    names: tuple[str, ...] = ()
    special: str = "(?!)"
    """Terms that croniter reads as they are."""

    def number(self, word: str) -> int:
        for number, name in enumerate(self.names, self.low):
            if word in (name, name[:3]):
                return number
        if re.fullmatch("[0-9]{1,2}", word) and self.low <= int(word) <= self.high:
            return int(word)
        names = f" or a name such as {self.names[1][:3]}" if self.names else ""
        raise ValueError(
            f"the {self.title} cannot be {quoted(word)}; use {self.low} to {self.high}{names}"
        )

    def numbers(self, term: str) -> Sequence[int]:
        stretch, slash, step = term.partition("/")
        if slash and not (re.fullmatch("[0-9]{1,2}", step) and 0 < int(step) <= self.high + 1):
            raise ValueError(
                f"the {self.title} step must be 1 to {self.high + 1}; "
                "for a longer interval write it like `every 90m`"
            )
        first, dash, last = stretch.partition("-")
        if stretch == "*":
            start, end = self.low, self.high
        else:
            start = self.number(first)
            end = self.number(last) if dash else self.high if slash else start
        if start <= end:
            return range(start, end + 1, int(step or 1))
        top = 6 if self is _WEEKDAY else self.high  # Sunday is in the week once.
        return [*range(start, top + 1), *range(self.low, end + 1)][:: int(step or 1)]

    def values(self, text: str) -> list[int]:
        return sorted({number for term in text.split(",") for number in self.numbers(term)})

    def spelled_out(self, text: str) -> list[str]:
        """The field as plain lists, since croniter misreads ranges such as `9-9`."""
        if text == "*":
            return [text]
        special = [term for term in text.split(",") if re.fullmatch(self.special, term)]
        plain = [term for term in text.split(",") if term not in special]
        return [",".join(map(str, self.values(",".join(plain)))), *special] if plain else special


_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
_MINUTE = _Field("minute", 0, 59)
_HOUR = _Field("hour", 0, 23)
_DAY = _Field("day of the month", 1, 31, special="l")
_MONTH = _Field("month", 1, 12, tuple(_MONTHS.split()))
_WEEKDAY = _Field(
    "weekday", 0, 7, tuple(_WEEKDAYS.split()), "([0-7]|sun|mon|tue|wed|thu|fri|sat)#[1-5]|l[0-7]"
)


@frozen
class Cron:
    days: tuple[str, ...]
    """Expressions whose day and weekday must both match. A day is due if any one matches."""
    times: tuple[int, ...]
    """Seconds after midnight on the wall, in order."""
    fixed: bool
    """Neither minute nor hour starts with `*`: each time runs once when the clocks change."""

    def first_day(self, start: date) -> date | None:
        """The first due day from `start` on."""
        return min(filter(None, (_first_day(days, start) for days in self.days)), default=None)

    def slots(self, day: date, zone: ZoneInfo) -> tuple[float, Sequence[float]]:
        """A due day's slots, as an instant and the seconds from it to each."""
        midnight = datetime(day.year, day.month, day.day, tzinfo=zone)
        if midnight.utcoffset() == midnight.replace(hour=23, minute=59, fold=1).utcoffset():
            return midnight.timestamp(), self.times
        walls = (midnight + timedelta(seconds=seconds) for seconds in self.times)
        return 0, sorted({instant for wall in walls for instant in self._instants(wall)})

    def _instants(self, wall: datetime) -> tuple[float, ...]:
        first, second = wall.timestamp(), wall.replace(fold=1).timestamp()
        if first <= second:  # This time comes once, or twice when the clocks go back.
            return (first,) if self.fixed else (first, second)
        return self._instants(wall + timedelta(minutes=1)) if self.fixed else ()


@lru_cache(maxsize=4096)
def _first_day(days: str, start: date) -> date | None:
    if days == "* * *":  # Most schedules, which so need not wait for the import.
        return start
    from croniter import CroniterBadDateError, croniter

    eve = datetime.combine(start, datetime.min.time()) - timedelta(minutes=1)
    try:
        return croniter(f"0 0 {days}", eve, day_or=False).get_next(datetime).date()
    except CroniterBadDateError:
        return None


@lru_cache(maxsize=2048)
def _times(minute: str, hour: str) -> tuple[int, ...]:
    minutes = _MINUTE.values(minute)
    return tuple(h * 3600 + m * 60 for h in _HOUR.values(hour) for m in minutes)


def parse_cron(text: str) -> Cron:
    fields = ["*" if field == "?" else field for field in text.split()]
    if len(fields) != 5:
        raise ValueError(
            f"cron has five fields (minute, hour, day, month, weekday), not {len(fields)}"
            + ("; leave out seconds, years and commands" if len(fields) > 5 else "")
        )
    minute, hour, day, month, weekday = fields
    times = _times(minute, hour)
    (months,) = _MONTH.spelled_out(month)
    dates, weekdays = _DAY.spelled_out(day), _WEEKDAY.spelled_out(weekday)
    if day.startswith("*") or weekday.startswith("*"):
        days = [f"{d} {months} {w}" for d in dates for w in weekdays]
    else:
        days = [f"{d} {months} *" for d in dates] + [f"* {months} {w}" for w in weekdays]
    cron = Cron(tuple(days), times, not (minute.startswith("*") or hour.startswith("*")))
    # The calendar repeats, so any start will do.
    if day != "*" and month != "*" and cron.first_day(date(2000, 1, 1)) is None:
        raise ValueError("this date never comes; check the day and the month")
    return cron
