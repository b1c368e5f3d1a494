"""The last 24 hours as a timeline."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from tiercron.config.catalog import Catalog
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import LOST, Status
from tiercron.health.timetables import slot_after
from tiercron.store.connection import Connection
from tiercron.store.dashboard import timeline
from tiercron.store.dashboard.timeline import HOUR, HOURS, Group
from tiercron.store.tables import Run

DEGRADED, OUTAGE = "degraded", "outage"
STATES = (
    *(*LOST, Status.PARTIAL, OUTAGE, Status.WAITING, DEGRADED),
    *(Status.RUNNING, Status.QUEUED, Status.OK, Status.SKIPPED),
)
"""Gravest first: an hour is drawn as the first of these that it holds."""

_RANK = {state: rank for rank, state in enumerate(STATES)}
_LANES = 12


def state_of(run: Run | Group) -> str:
    return DEGRADED if run.degraded and run.status == Status.OK else run.status


class Cell(NamedTuple):
    state: str
    run_id: int


@frozen
class Night:
    hours: list[float]
    """When each begins."""
    states: list[str]
    """Those that are drawn, gravest first."""
    overall: dict[int, str]
    lanes: dict[str, dict[int, Cell]]
    more_lanes: bool


def read_night(conn: Connection, catalog: Catalog, now: float, first: Sequence[str]) -> Night:
    """The jobs in `first` get the first lanes."""
    clock = datetime.fromtimestamp(now, catalog.home.settings.timezone)
    since = int(now) - clock.minute * 60 - clock.second - (HOURS - 1) * HOUR
    groups = [group for group in timeline.notable(conn, since) if group.hour < HOURS]
    active = timeline.active_jobs(conn, since, _LANES + 1)
    names = [*dict.fromkeys([*first[: _LANES + 1], *active, *(group.job for group in groups)])]

    lanes: dict[str, dict[int, Cell]] = {name: {} for name in names[:_LANES]}
    overall: dict[int, str] = {}
    drawn = ((OUTAGE if group.outage else state_of(group), group) for group in groups)
    for state, group in sorted(drawn, key=lambda each: (_RANK[each[0]], -each[1].last_slot)):
        for hour in _hours(group, catalog, since):
            overall.setdefault(hour, state)
            if group.job in lanes:
                lanes[group.job].setdefault(hour, Cell(state, group.last_id))
    for hour, plain in enumerate(timeline.hourly(conn, since)):
        if plain and overall.get(hour, Status.SKIPPED) == Status.SKIPPED:
            overall[hour] = plain
    for name, hour, ok_id, last_id in timeline.hourly_by_job(conn, since, [*lanes]):
        cell = lanes[name].setdefault(hour, Cell(Status.SKIPPED, last_id))
        if ok_id and cell.state == Status.SKIPPED:
            lanes[name][hour] = Cell(Status.OK, ok_id)

    shown = {*overall.values(), *(cell.state for lane in lanes.values() for cell in lane.values())}
    hours: list[float] = [since + hour * HOUR for hour in range(HOURS)]
    return Night(hours, [s for s in STATES if s in shown], overall, lanes, len(names) > _LANES)


def _hours(group: Group, catalog: Catalog, since: int) -> Iterable[int]:
    """Slots that share a row are drawn in the hours in which the schedule has one."""
    last = max(0, min(int(group.last_slot - since) // HOUR, HOURS - 1))
    hours = range(max(group.hour, 0), last + 1)
    if len(hours) == 1 or not (job := catalog.jobs.get(group.job)) or not job.schedule:
        return hours
    zone = job.timezone or catalog.home.settings.timezone
    slots = (slot_after(job.schedule, zone, since + hour * HOUR - 1) or 0 for hour in hours)
    return {group.hour, last, *(int(slot - since) // HOUR for slot in slots)}.intersection(hours)
