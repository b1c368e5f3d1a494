"""The last 24 hours, boiled down to a timeline and the runs that need a look."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import NamedTuple

from sqlalchemy import Connection

from tiercron.core.outcomes import LOST, Status
from tiercron.store.dashboard import timeline
from tiercron.store.dashboard.timeline import HOUR, HOURS, Group
from tiercron.store.tables import Run

DEGRADED = "degraded"
SHAKY = (Status.WAITING, DEGRADED)
FAULTY = (*LOST, Status.PARTIAL)
STATES = (*FAULTY, *SHAKY, Status.RUNNING, Status.QUEUED, Status.OK, Status.SKIPPED)
"""Gravest first: an hour is drawn as the first of these that it holds."""

_RANK = {state: rank for rank, state in enumerate(STATES)}
_LANES = 12
_CONCERNS = 5


def state_of(run: Run | Group) -> str:
    return DEGRADED if run.degraded and run.status == Status.OK else run.status


class Cell(NamedTuple):
    state: str
    run_id: int


@dataclass(frozen=True, slots=True)
class Concern:
    """A job's latest lost run, or its latest shaky one; and how many slots stand like it."""

    run: Run
    slots: int
    fixed: bool
    """A later run was ok."""


@dataclass(frozen=True, slots=True)
class Night:
    hours: list[float]
    """When each begins."""
    counts: dict[str, int]
    """Slots by state, gravest first."""
    overall: dict[int, str]
    lanes: dict[str, dict[int, Cell]]
    more_lanes: bool
    concerns: list[Concern]
    troubled: list[str]
    """Every job that has a concern, shown or not."""
    unfixed: set[str]
    """The statuses of the lost and partial runs whose jobs have not been ok since."""


def read_night(conn: Connection, now: float, zone: tzinfo) -> Night:
    clock = datetime.fromtimestamp(now, zone)
    since = int(now) - clock.minute * 60 - clock.second - (HOURS - 1) * HOUR
    groups = [g for g in timeline.notable(conn, since) if g.hour < HOURS]
    groups.sort(key=lambda group: (_RANK[state_of(group)], -group.last_slot))

    counts: Counter[str] = Counter()
    by_job: dict[str, list[Group]] = defaultdict(list)
    plain = list(timeline.hourly(conn, since))
    overall: dict[int, str] = {}
    for group in groups:
        counts[state_of(group)] += group.slots
        by_job[group.job].append(group)
        if group.hour >= 0:
            plain[group.hour] -= group.runs
        for hour in _hours(group, since):
            overall.setdefault(hour, state_of(group))
    for hour, count in enumerate(plain):
        if count > 0:
            counts[Status.OK] += count
            if overall.get(hour, Status.SKIPPED) == Status.SKIPPED:
                overall[hour] = Status.OK

    worst = [_worst(its) for its in by_job.values() if state_of(its[0]) in (*FAULTY, *SHAKY)]
    ok_at = timeline.last_ok_slots(conn, [group.job for group in worst])
    fixed = {g.job for g in worst if g.status in FAULTY and ok_at.get(g.job, 0) > g.last_slot}
    worst.sort(key=lambda group: (state_of(group) == DEGRADED, group.job in fixed))
    shown = worst[:_CONCERNS]
    runs = timeline.runs_by_id(conn, [group.last_id for group in shown])
    concerns = [
        Concern(
            runs[group.last_id],
            sum(g.slots for g in by_job[group.job] if state_of(g) == state_of(group)),
            group.job in fixed,
        )
        for group in shown
        if group.last_id in runs
    ]

    first = [group.job for group in worst[: _LANES + 1]]
    names = [*dict.fromkeys([*first, *timeline.active_jobs(conn, since, _LANES + 1), *by_job])]
    return Night(
        hours=[since + hour * HOUR for hour in range(HOURS)],
        counts={state: counts[state] for state in STATES if counts[state]},
        overall=overall,
        lanes=_lanes(conn, since, {name: by_job[name] for name in names[:_LANES]}),
        more_lanes=len(names) > _LANES,
        concerns=concerns,
        troubled=[group.job for group in worst],
        unfixed={g.status for g in worst if g.status in FAULTY and g.job not in fixed},
    )


def _worst(groups: list[Group]) -> Group:
    """The latest loss, of whatever kind, or partial run; else the first."""
    lost = (group for group in groups if group.status in FAULTY)
    return max(lost, key=lambda group: group.last_slot, default=groups[0])


def _hours(group: Group, since: float) -> range:
    """Slots that share a row are drawn from the first to the last."""
    last = min(int(group.last_slot - since) // HOUR, HOURS - 1)
    return range(max(group.hour, 0), max(last, 0) + 1)


def _lanes(
    conn: Connection, since: float, notable: dict[str, list[Group]]
) -> dict[str, dict[int, Cell]]:
    lanes: dict[str, dict[int, Cell]] = {name: {} for name in notable}
    skipped: Counter[tuple[str, int]] = Counter()
    for name, groups in notable.items():
        for group in groups:
            skipped[name, group.hour] += group.runs * (group.status == Status.SKIPPED)
            for hour in _hours(group, since):
                lanes[name].setdefault(hour, Cell(state_of(group), group.last_id))
    for name, hour, count, last_id in timeline.hourly_by_job(conn, since, [*notable]):
        cell = lanes[name].get(hour)
        if not cell or (cell.state == Status.SKIPPED and count > skipped[name, hour]):
            lanes[name][hour] = Cell(Status.OK, last_id)
    return lanes
