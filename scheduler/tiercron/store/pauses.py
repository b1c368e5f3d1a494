"""Which jobs are paused, and until when.

A job has a pause of its own, or is under the home's, which also covers jobs that are added later.
Nothing is written when a pause runs out, so it ends on time whether or not a daemon is running.
Its end stays stored, since a daemon that starts later must not catch up the slots before it.
"""

from collections.abc import Mapping
from datetime import tzinfo
from math import inf
from zoneinfo import ZoneInfo

from tiercron.config.job import Job
from tiercron.core.clock import wall
from tiercron.core.frozen import frozen
from tiercron.store.connection import Connection
from tiercron.store.sql import bump, insert, upsert

INSTANT = 0.001
"""Less than the time between any two slots."""


@frozen
class Pause:
    is_set: bool
    """False once a person has ended it, so that a clock that is put back cannot revive it."""
    end: float

    @classmethod
    def of(cls, paused: bool | None, until: float | None) -> "Pause":
        return cls(bool(paused), until or (inf if paused else -inf))


_NO_PAUSE = Pause(False, -inf)


@frozen
class Pauses:
    """`name in pauses` says whether a job is paused at `now`."""

    now: float
    home: Pause
    own: Mapping[str, Pause]
    exempt: frozenset[str]
    """The jobs that were resumed by name after the home was paused."""

    def __contains__(self, job: str) -> bool:
        return any(map(self.holds, self._over(job)))

    def holds(self, pause: Pause) -> bool:
        return pause.is_set and pause.end > self.now

    def _over(self, job: str) -> tuple[Pause, Pause]:
        return self.own.get(job, _NO_PAUSE), _NO_PAUSE if job in self.exempt else self.home

    def end(self, job: str) -> float:
        """The job's slots before this instant do not run. It may be past, or infinite."""
        return max(pause.end for pause in self._over(job))

    def until(self, job: str) -> float | None:
        """When the job's pause ends by itself. None if it does not, or the job is not paused."""
        return end if job in self and (end := self.end(job)) < inf else None

    def in_words(self, job: str, zone: tzinfo) -> str:
        until = self.until(job)
        return f"paused until {wall(until, zone)}" if until else "paused" * (job in self)

    def runs_after(self, job: str) -> float | None:
        """The job's first slot after this instant is the next that will run, if any will."""
        return self.now if job not in self else (until := self.until(job)) and until - INSTANT

    def next_slot(self, job: Job, home_zone: ZoneInfo) -> float | None:
        after = self.runs_after(job.name)
        return after and job.next_slot(after, home_zone)


def read(conn: Connection, now: float) -> Pauses:
    home = conn.tuples("SELECT paused, paused_until FROM home_pause")
    found = conn.tuples("""
        SELECT name, paused, paused_until FROM jobs
        WHERE paused IS NOT NULL OR paused_until IS NOT NULL
    """)
    own = {name: Pause.of(paused, until) for name, paused, until in found}
    exempt = frozenset(name for name, paused, _ in found if paused is False)
    return Pauses(now, Pause.of(*home[0]) if home else _NO_PAUSE, own, exempt)


def pause(conn: Connection, job: str | None, until: float | None) -> None:
    """Pause one job, or with None the whole home."""
    values = {"paused": True, "paused_until": until}
    if job is None:
        conn.execute("DELETE FROM home_pause")
        insert(conn, "home_pause", [values])
        conn.execute("UPDATE jobs SET paused = NULL WHERE NOT paused")
    else:
        upsert(conn, "jobs", [{"name": job} | values], key="name")
    bump(conn, "pauses")


def resume(conn: Connection, job: str | None, now: float) -> None:
    """End one job's pause, even if the rest of the home stays paused; or with None, all pauses."""
    before = read(conn, now)
    if job is None:
        if before.holds(before.home):
            conn.execute("UPDATE home_pause SET paused = FALSE, paused_until = :now", now=now)
        held = [name for name, own in before.own.items() if before.holds(own)]
        ended = [{"name": name, "paused": None, "paused_until": now} for name in held]
        upsert(conn, "jobs", ended, key="name")
    elif job in before:
        upsert(conn, "jobs", [{"name": job, "paused": False, "paused_until": now}], key="name")
    bump(conn, "pauses")


def rewind(conn: Connection, now: float) -> None:
    """The clock has been put back: a pause that a person has ended stays ended."""
    ended = "paused IS NOT TRUE AND paused_until > :now"
    for table in "jobs", "home_pause":
        conn.execute(f"UPDATE {table} SET paused_until = :now WHERE {ended}", now=now)
