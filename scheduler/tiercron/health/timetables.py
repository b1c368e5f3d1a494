"""Ask the jobs' schedules about slots. Thousands of jobs may share a schedule."""

from functools import lru_cache
from zoneinfo import ZoneInfo

from tiercron.config.job import Job
from tiercron.config.schedule import Schedule


@lru_cache(maxsize=65536)
def slot_after(schedule: Schedule, zone: ZoneInfo, instant: float) -> float | None:
    return schedule.next_after(instant, zone)


def slots_after(
    job: Job | None, home_zone: ZoneInfo, since: float, first: float, last: float, count: int
) -> int:
    """How many of a row's `count` slots, from `first` to `last`, are later than `since`."""
    if job and job.schedule:
        zone = job.timezone or home_zone
        if slot_after(job.schedule, zone, last - 1) == last:
            return min(count, _count(job.schedule, zone, since, last))
    # The schedule that made the row is gone, so take its slots as evenly spread.
    return min(count, 1 + int((last - since) / (last - first) * (count - 1)))


@lru_cache(maxsize=1024)
def _count(schedule: Schedule, zone: ZoneInfo, after: float, until: float) -> int:
    return schedule.between(after, until, zone, 1).count
