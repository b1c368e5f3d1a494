"""Reads for the home's health. Each looks at a few rows for each job, or at one day's runs."""

from collections.abc import Sequence
from typing import NamedTuple

from tiercron.core.outcomes import LOST, UNFINISHED, Status
from tiercron.store.connection import Connection
from tiercron.store.items import MOST_TRIES
from tiercron.store.outbox import OVERTAKEN, WRITTEN_LATER
from tiercron.store.outputs import ASLEEP, EMPTY, NO_ITEMS, UNCHANGED
from tiercron.store.runs import NOTABLE, OPEN, REAL
from tiercron.store.slots import SUPERSEDED
from tiercron.store.sql import literal, whole_sums
from tiercron.store.tables import JobState, Run

_ENDINGS = literal(*(status for status in Status if status not in UNFINISHED))
ANY_NOTABLE = f"{NOTABLE} AND runs.status IN ({_ENDINGS})"
"""The list of statuses lets the index `runs_notable` serve a range of slots."""
IN_AN_OUTAGE = f"""
    CASE WHEN runs.status = 'skipped' AND runs.reason LIKE '{SUPERSEDED}%' THEN 1 ELSE 0 END
"""
"""The run found no route until the next slot took its place."""

_BRIEF = """
    runs.id, runs.job, runs.status, runs.slot, runs.last_slot, runs.slots, runs.reason, runs.model
"""


def _latest(status: Status) -> str:
    return f"""SELECT (
        SELECT id FROM runs AS own
        WHERE own.job = jobs.name AND own.status = '{status}' AND own.last_slot <= :now
            AND NOT own.trial
        ORDER BY own.last_slot DESC LIMIT 1
    ) FROM jobs"""


def _makes_good(later: str) -> str:
    """As for incidents, only a skip that leaves the last good output standing ends a failure."""
    status, reason = f"{later}.status", f"{later}.reason"
    return f"""
        {later}.job = runs.job AND {later}.slot BETWEEN runs.last_slot AND :now
        AND NOT {later}.trial AND (
            {status} = 'ok'
            OR {status} = 'partial' AND runs.status != 'partial'
            OR {status} = 'skipped' AND {reason} IN ({literal(UNCHANGED, NO_ITEMS)})
            OR {status} = 'skipped' AND runs.status IN ('missed', 'skipped') AND (
                {reason} = '{EMPTY}' OR {reason} LIKE 'input % {ASLEEP}'
                OR {reason} LIKE '{NO_ITEMS};%'
            )
        )
    """


# The job's last ok run mostly settles it, without a search.
_NOT_MADE_GOOD = f"""
    SELECT {_BRIEF}
    FROM runs JOIN jobs ON jobs.name = runs.job
    LEFT JOIN runs AS last_ok ON last_ok.id = jobs.last_ok
    WHERE runs.id IN ({" UNION ALL ".join(map(_latest, (*LOST, Status.PARTIAL, Status.SKIPPED)))})
        AND CASE WHEN {_makes_good("last_ok")} THEN FALSE
            ELSE NOT EXISTS (SELECT 1 FROM runs AS later WHERE {_makes_good("later")}) END
"""


def not_made_good(conn: Connection, now: float) -> list[Run]:
    """Each job's latest run of each status but ok, unless its slot or a later one ended well."""
    return conn.rows(Run, _NOT_MADE_GOOD, now=now)


def job_states(conn: Connection) -> list[JobState]:
    return conn.rows(JobState, "SELECT name, schedule, accounted, removed_at FROM jobs")


def unfinished(conn: Connection) -> list[Run]:
    """Trials too."""
    columns = f"{_BRIEF}, deadline, waits_for, trial, manual"
    return conn.rows(Run, f"SELECT {columns} FROM runs WHERE {OPEN}")


class Tally(NamedTuple):
    """A job's runs that stand alike, and are anything but plainly ok."""

    job: str
    status: str
    degraded: bool
    outage: bool
    runs: int
    slots: int
    last_id: int


# One statement, so that the total and its parts are of the same moment.
# `+ 0` keeps the planner off the index of every slot.
_TALLIES = f"""
    SELECT job, status, degraded, {IN_AN_OUTAGE} AS outage,
        count(*), {whole_sums("slots")}, max(id)
    FROM runs WHERE {ANY_NOTABLE} AND slot > :since AND slot <= :now AND {REAL}
    GROUP BY job, status, degraded, outage
    UNION ALL
    SELECT NULL, NULL, NULL, NULL, count(*) - (
        SELECT count(*) FROM runs WHERE {OPEN} AND slot + 0 > :since AND slot + 0 <= :now AND {REAL}
    ), NULL, NULL
    FROM runs WHERE slot > :since AND slot <= :now AND {REAL}
"""


def tallies(conn: Connection, since: float, now: float) -> tuple[list[Tally], int]:
    """Those of the runs that have ended, and the number of runs that were plainly ok."""
    found = list(map(Tally._make, conn.execute(_TALLIES, since=since, now=now)))
    plainly_ok = sum(-tally.runs if tally.status else tally.runs for tally in found)
    return [tally for tally in found if tally.status], plainly_ok


def _gaps(status: Status) -> str:
    return f"""SELECT (
        SELECT id FROM runs AS own
        WHERE own.job = jobs.name AND own.status = '{status}'
            AND own.last_slot > :since AND own.slot <= :since
        LIMIT 1
    ) FROM jobs"""


GAPS = f"{_gaps(Status.MISSED)} UNION ALL {_gaps(Status.SKIPPED)}"
"""The ids of the rows that stand for slots both before and after `:since`."""


def gaps(conn: Connection, since: float) -> list[Run]:
    return conn.rows(Run, f"SELECT {_BRIEF} FROM runs WHERE id IN ({GAPS})", since=since)


def by_id(conn: Connection, ids: Sequence[int]) -> dict[int, Run]:
    found = conn.rows(Run, f"SELECT {_BRIEF} FROM runs WHERE id IN :ids", ids=ids)
    return {run.id: run for run in found}


class GivenUp(NamedTuple):
    job: str
    deliveries: int
    run_id: int
    at: float


def given_up(conn: Connection, since: float) -> list[GivenUp]:
    """Deliveries that were dropped or never confirmed: lately, or of a job's latest output."""
    query = f"""
        SELECT outbox.job, count(*), max(outbox.run_id), max(outbox.sent_at)
        FROM jobs
        LEFT JOIN runs AS last_ok ON last_ok.id = jobs.last_ok
        JOIN outbox ON outbox.job = jobs.name AND outbox.sent_at >=
            CASE WHEN last_ok.started_at < :since THEN last_ok.started_at ELSE :since END
        WHERE outbox.error IS NOT NULL AND outbox.run_id IS NOT NULL AND NOT outbox.question
            AND outbox.error NOT IN ({literal(OVERTAKEN, WRITTEN_LATER)})
        GROUP BY outbox.job
    """
    return list(map(GivenUp._make, conn.execute(query, since=since)))


def set_aside(conn: Connection) -> dict[str, int]:
    """By job, how many of the items that its sources still list are no longer tried."""
    query = f"""
        SELECT job, count(*) FROM items
        WHERE status != 'done' AND tries >= {MOST_TRIES} AND unlisted_since IS NULL
        GROUP BY job
    """
    return dict(conn.tuples(query))
