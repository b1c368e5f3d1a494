"""What the runs that have ended say: the counts of a day, and how each job stands."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from zoneinfo import ZoneInfo

from tiercron.config.job import Job
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import LOST, Status
from tiercron.health.timetables import slots_after
from tiercron.health.verdict import Concern, Topic
from tiercron.store import health_reads
from tiercron.store.connection import Connection
from tiercron.store.health_reads import Tally
from tiercron.store.slots import PAUSED, SUPERSEDED
from tiercron.store.tables import Run

DAY = 86400
_MOST_REASON = 500


@frozen
class History:
    counts: Counter[Status]
    """The slots of the last 24 hours that have ended."""
    fallbacks: int
    outages: int
    concerns: list[Concern]


def read_history(
    conn: Connection, jobs: Mapping[str, Job], judged: Container[str], zone: ZoneInfo, now: float
) -> History:
    """All runs are counted, but only the `judged` jobs raise concerns."""
    since = now - DAY
    tallies, plainly_ok = health_reads.tallies(conn, since, now)
    for gap in health_reads.gaps(conn, since):
        inside = slots_after(jobs.get(gap.job), zone, since, gap.slot, gap.last_slot, gap.slots)
        tallies.append(Tally(gap.job, gap.status, False, False, 1, inside, gap.id))
    counts = Counter({Status.OK: plainly_ok})
    lately: dict[tuple[str, Topic], list[Tally]] = {}
    for tally in tallies:
        counts[Status(tally.status)] += tally.slots
        if tally.job in judged and (topic := _topic_of(tally)):
            lately.setdefault((tally.job, topic), []).append(tally)
    unfixed = [run for run in health_reads.not_made_good(conn, now) if run.job in judged]
    concerns = list(_of_unfixed(unfixed, lately))
    newest = {key: max(tally.last_id for tally in its) for key, its in lately.items()}
    runs = health_reads.by_id(conn, [*newest.values()])
    concerns += [
        _concern(topic, runs[newest[job, topic]], sum(tally.slots for tally in its))
        for (job, topic), its in lately.items()
        if newest[job, topic] in runs
    ]
    fallbacks = sum(t.runs for t in tallies if t.degraded and t.status == Status.OK)
    return History(counts, fallbacks, sum(t.slots for t in tallies if t.outage), concerns)


def _topic_of(tally: Tally) -> Topic | None:
    """For runs of the last 24 hours, if later ones have ended well."""
    if tally.status in LOST:
        return Topic.WAS_LOST
    if tally.status == Status.PARTIAL:
        return Topic.WAS_PARTIAL
    if tally.status == Status.OK:
        return Topic.FALLBACK
    return Topic.OUTAGE if tally.outage else None


def _of_unfixed(
    unfixed: list[Run], lately: dict[tuple[str, Topic], list[Tally]]
) -> Iterator[Concern]:
    """Takes out of `lately` what it has counted."""
    latest: dict[tuple[str, Topic, Topic], Run] = {}
    for run in sorted(unfixed, key=lambda run: run.last_slot):
        if run.status in LOST:
            latest[run.job, Topic.LOST, Topic.WAS_LOST] = run
        elif run.status == Status.PARTIAL:
            latest[run.job, Topic.PARTIAL, Topic.WAS_PARTIAL] = run
        elif (run.reason or "").startswith(SUPERSEDED):
            latest[run.job, Topic.OUTAGE, Topic.OUTAGE] = run
        elif run.reason == PAUSED:
            why = "Its last slot was skipped for a pause."
            yield Concern(Topic.RESUMED, "resumed", why, run.job, run.id, run.last_slot)
        else:
            yield _concern(Topic.SKIPPED, run, run.slots)
    for (job, topic, counted_as), run in latest.items():
        slots = sum(tally.slots for tally in lately.pop((job, counted_as), ()))
        yield _concern(topic, run, slots or run.slots)


def _concern(topic: Topic, run: Run, count: int) -> Concern:
    label, cause = run.status, (run.reason or "")[:_MOST_REASON]
    if topic is Topic.OUTAGE:
        label, cause = "outage", cause.removeprefix(f"{SUPERSEDED}: ")
    elif topic is Topic.FALLBACK:
        label, cause = "degraded", f"Answered by {run.model}, after {cause}" if run.model else cause
    return Concern(topic, label, cause, run.job, run.id, run.last_slot, count)
