"""When a job's answer is needed: so long after the slot, or at a time of day."""

import re
from dataclasses import field
from zoneinfo import ZoneInfo

from tiercron.config.durations import parse_duration
from tiercron.config.problems import quoted
from tiercron.config.schedule import Schedule, parse_schedule
from tiercron.core.frozen import frozen

_TIME_OF_DAY = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])")


@frozen
class ReadyBy:
    text: str
    seconds: float = 0
    daily: Schedule | None = None
    zone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    """The job's, or else the home's."""

    def __str__(self) -> str:
        return self.text

    def window(self, slot: float) -> float:
        """The seconds from this slot until the answer is needed."""
        if self.daily is None:
            return self.seconds
        return (self.daily.next_after(slot, self.zone) or slot) - slot

    def windows(self, schedule: Schedule | None) -> list[float]:
        """Those of a schedule's slots. They are of a fixed month, so that `check` is repeatable."""
        if self.daily is None:
            return [self.seconds]
        found, slot = list[float](), 1_704_067_200.0
        while schedule and len(found) < 50 and (slot := schedule.next_after(slot, self.zone) or 0):
            found.append(self.window(slot))
        return found


def parse_ready_by(text: str) -> ReadyBy:
    """Raises ValueError with the fix."""
    text = text.strip()
    if time := _TIME_OF_DAY.fullmatch(text):
        return ReadyBy(text, daily=parse_schedule(f"{int(time[2])} {int(time[1])} * * *"))
    try:
        if seconds := parse_duration(text):
            return ReadyBy(text, seconds)
    except ValueError:
        pass
    forms = 'write it like 5h, from the slot, or like "07:30", on a 24-hour clock'
    raise ValueError(f"{quoted(text)} is neither a length of time nor a time of day; {forms}")
