"""Times as people type them in options."""

import re
from datetime import datetime, time, timedelta, tzinfo

from tiercron.config.durations import parse_duration
from tiercron.core.errors import UsageError

_TIME_OF_DAY = re.compile(r"(\d\d?)(?::(\d\d)(?::(\d\d))?|(?= ?[ap]m))(?: ?([ap])m)?", re.ASCII)
_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_WEEKDAYS = "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"


def instant(text: str, zone: tzinfo, *, end: bool = False) -> float | None:
    """From ISO 8601, in `zone` unless it has an offset. With `end`, a date is its last second."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        if end and len(text.strip()) <= len("2027-06-01"):
            moment += timedelta(days=1, seconds=-1)
        found = moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        return None
    return found if found > 0 and moment.year < 9999 else None


def near(option: str, text: str, zone: tzinfo, now: float, *, ahead: bool) -> float:
    """A time, a time of day or a duration, which must lie `ahead` of now or else behind it."""
    written, sign = " ".join(text.lower().split()), 1 if ahead else -1
    found = instant(written, zone) or _day_and_time(written, zone, now, sign)
    if found is None:
        try:
            found = now + sign * parse_duration(written if ahead else written.removesuffix(" ago"))
        except ValueError:
            forms = "write it like 2h, 3d, 07:30, 2027-06-01 or 2027-06-01T07:30"
            raise UsageError(f"{option}: {text[:60]!r} is not a time; {forms}") from None
    if ahead != (found > now):
        raise UsageError(f"{option}: {text[:60]!r} is {'past' if ahead else 'in the future'}")
    return found


def _day_and_time(text: str, zone: tzinfo, now: float, sign: int) -> float | None:
    """`07:30`, `tomorrow` or `monday 7am`. Of several such times, the nearest in that direction."""
    day, _, rest = text.partition(" ")
    today = datetime.fromtimestamp(now, zone).date()
    weekday = next((n for n, name in enumerate(_WEEKDAYS) if day in (name, name[:3])), None)
    if day in _DAYS:
        offsets, clock = [_DAYS[day]], _time_of_day(rest or "0:00")
    elif weekday is not None:
        days = sign * (weekday - today.weekday()) % 7
        offsets, clock = [sign * days, sign * (days + 7)], _time_of_day(rest or "0:00")
    else:
        offsets, clock = [0, sign], _time_of_day(text)
    if clock is None:
        return None
    times = [datetime.combine(today + timedelta(n), clock, zone).timestamp() for n in offsets]
    return times[0] if (times[0] > now) == (sign > 0) else times[-1]


def _time_of_day(text: str) -> time | None:
    if not (found := _TIME_OF_DAY.fullmatch(text)):
        return None
    hour, minute, second = (int(part or 0) for part in found.groups()[:3])
    if found[4]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (found[4] == "p")
    return time(hour, minute, second) if hour < 24 and max(minute, second) < 60 else None
