"""The one function that works out how a home stands."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from shlex import quote
from zoneinfo import ZoneInfo

from tiercron.alerts.notices import gravest_first
from tiercron.alerts.subjects import ABOUT_A_JOB, ABOUT_ITS_JOBS, split
from tiercron.config.catalog import Catalog
from tiercron.config.job import Job
from tiercron.core.clock import span, wall
from tiercron.core.counting import counted
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import Status
from tiercron.health.history import DAY, read_history
from tiercron.health.timetables import slot_after
from tiercron.health.verdict import RANK, Concern, State, Topic, Verdict, judge
from tiercron.store import confirmations, health_reads, incidents, outbox, pauses, wording
from tiercron.store.connection import Connection
from tiercron.store.pauses import Pauses
from tiercron.store.slots import schedule_id
from tiercron.store.tables import Incident, JobState, OutboxMessage, Owner, Run

_GRACE = 60
"""How long the daemon may take to record a slot, or to end a run at its deadline."""
_SENT_WITHIN = 300


@frozen
class Health:
    verdict: Verdict
    concerns: list[Concern]
    """Gravest first, and then newest first."""
    counts: dict[Status, int]
    """The slots of the last 24 hours by how they ended, and all unfinished runs. No trials."""
    fallbacks: int
    """How many of the ok ones a fallback answered."""
    outages: int
    """How many of the skipped ones found no route."""
    alive: bool
    """Some daemon is renewing its lease."""
    paused: list[str]
    pauses: Pauses
    incidents: list[Incident]
    """The open ones, recovering or not."""
    unsent: list[OutboxMessage]
    asking: list[tuple[Run, int]]
    """The runs that wait for a person, each with its number of calls."""

    def in_words(self) -> str:
        """The counts: `5 ok (1 by a fallback), 1 failed`."""
        notes = {
            Status.OK: self.fallbacks and f" ({self.fallbacks:,} by a fallback)",
            Status.SKIPPED: self.outages and f" ({self.outages:,} lost to an outage)",
        }
        parts = (f"{n:,} {status}{notes.get(status) or ''}" for status, n in self.counts.items())
        return ", ".join(parts) or "no runs"

    def troubled(self) -> list[str]:
        """The jobs that make the verdict red or amber, gravest first."""
        grave = (c for c in self.concerns if c.topic.state in (State.FAILING, State.WARNING))
        return list(dict.fromkeys(concern.job for concern in grave if concern.job))


def read_health(
    conn: Connection,
    catalog: Catalog,
    daemons: Sequence[Owner],
    now: float,
    unsound: Mapping[str, str],
    faults: Sequence[str] = (),
) -> Health:
    """`daemons` are those not known to be gone. `faults` are what a daemon knows of itself.

    `unsound` has the error of each job that loads, but has a broken template or schema.
    """
    zone = catalog.home.settings.timezone
    # A daemon has a broken file's last good version and a command has not, so neither counts.
    broken = catalog.broken_jobs
    jobs = {name: job for name, job in catalog.jobs.items() if name not in broken}
    judged = {name for name in catalog.names if name not in jobs or jobs[name].enabled}
    alive = [daemon for daemon in daemons if daemon.lease_until > now]

    # In the order of a run's life, so that one that moves on meanwhile is still seen somewhere.
    states = [state for state in health_reads.job_states(conn) if state.name in catalog.names]
    unfinished = health_reads.unfinished(conn)
    asking = confirmations.unanswered(conn) if unfinished else []
    history = read_history(conn, jobs, judged, zone, now)
    unsent, found = outbox.unsent(conn), incidents.open_incidents(conn)

    held = pauses.read(conn, now)
    paused = {name for name in catalog.names if name in held}
    active = {name: job for name, job in jobs.items() if job.enabled and name not in paused}
    asked = {run.id for run, _ in asking}
    others = (r for r in unfinished if r.job in judged and not r.trial and r.id not in asked)
    concerns = [
        *_of_daemons(daemons, alive, faults),
        *(_of_slots(states, active, zone, now) if alive else ()),
        *(_of_labels(active.values(), alive) if alive else ()),
        *_of_files(catalog),
        *(_of_unsound(name, error) for name, error in unsound.items() if name in jobs),
        *(_of_question(run, calls, zone, now) for run, calls in asking),
        *_of_unfinished(others, jobs, zone, now),
        *(c for c in history.concerns if not (c.topic is Topic.RESUMED and c.job in paused)),
        *_of_unsent(unsent, zone, now),
        *_of_outputs(conn, judged, now),
        *_of_incidents(found, judged),
        *(_of_pause(name, held, zone) for name in paused & judged),
    ]
    concerns.sort(key=lambda concern: (RANK[concern.topic], -(concern.at or 0), concern.job or ""))
    every = history.counts + Counter(Status(run.status) for run in unfinished if not run.trial)
    counts = {status: every[status] for status in Status if every[status]}
    return Health(
        judge(concerns, counts, bool(catalog.names)),
        concerns,
        counts,
        history.fallbacks,
        history.outages,
        bool(alive),
        sorted(paused),
        held,
        found,
        unsent,
        asking,
    )


def _of_pause(job: str, held: Pauses, zone: ZoneInfo) -> Concern:
    why = f"It is {held.in_words(job, zone)}. `tiercron resume {quote(job)}` resumes it."
    return Concern(Topic.PAUSED, "paused", why, job)


def _of_daemons(
    daemons: Sequence[Owner], alive: Sequence[Owner], faults: Sequence[str]
) -> Iterator[Concern]:
    if faults:
        yield from (Concern(Topic.DAEMON, "daemon", fault) for fault in faults)
    elif not daemons:
        why = "No job will fire. Start it with `tiercron serve`."
        yield Concern(Topic.NO_DAEMON, "daemon", why)
    elif not alive:
        why = "The daemon is frozen, or cannot write to its database. See its log, and the disk."
        yield Concern(Topic.DAEMON, "daemon", why)


def _of_slots(
    states: Iterable[JobState], jobs: Mapping[str, Job], home_zone: ZoneInfo, now: float
) -> Iterator[Concern]:
    """Slots that are due, and have no row."""
    for name, stored, accounted in ((s.name, s.schedule, s.accounted) for s in states):
        if not (job := jobs.get(name)) or not job.schedule or accounted is None:
            continue
        zone = job.timezone or home_zone
        due = slot_after(job.schedule, zone, accounted)
        # A new schedule has no past.
        if due is None or due > now or stored != schedule_id(job.schedule, zone):
            continue
        if now - due <= _GRACE:
            yield Concern(Topic.UNDER_WAY, "due", job=name, at=due)
        else:
            why = "No daemon has recorded this slot. See the log of the one that has the job."
            yield Concern(Topic.NOT_STARTED, "overdue", why, name, at=due)


def _of_labels(jobs: Iterable[Job], alive: Sequence[Owner]) -> Iterator[Concern]:
    served = {label for daemon in alive for label in daemon.labels.split()}
    for job in jobs:
        if job.runs_on and job.runs_on not in served:
            serve = f"`tiercron serve --label {quote(job.runs_on)}`"
            why = f"No daemon serves its label. Run {serve} on the machine that has it."
            yield Concern(Topic.LABEL, "no daemon", why, job.name)


def _of_files(catalog: Catalog) -> Iterator[Concern]:
    job_of = {file: name for name, file in catalog.broken_jobs.items()}
    for file, error in catalog.broken.items():
        why = f"{error}\nMend it; `tiercron check` tests it. Until then, only a daemon that has "
        why += "read a good version goes on with that."
        yield Concern(Topic.BROKEN, "broken", why, job_of.get(file))


def _of_unsound(job: str, error: str) -> Concern:
    why = f"{error}\nMend it before the job's next run; `tiercron check` tests it."
    return Concern(Topic.UNSOUND, "error", why, job)


def _of_question(run: Run, calls: int, zone: ZoneInfo, now: float) -> Concern:
    why = f"It waits for a person to decide on {counted(calls, 'call')}. "
    why += f"Read `tiercron show {run.id}`, then `tiercron approve {run.id}` or "
    why += f"`tiercron deny {run.id}`. {_deadline(run, zone, now)}"
    return Concern(Topic.CONFIRM, "confirm", why, run.job, run.id, run.slot)


def _deadline(run: Run, zone: ZoneInfo, now: float) -> str:
    left = f"{span(max(1, run.deadline - now))} left" if run.deadline > now else "past"
    return f"Its deadline is {wall(run.deadline, zone)} ({left})."


def _of_unfinished(
    runs: Iterable[Run], jobs: Mapping[str, Job], zone: ZoneInfo, now: float
) -> Iterator[Concern]:
    """One concern for each job and topic, about the run whose deadline comes first."""
    alike: dict[tuple[str, Topic], list[Run]] = {}
    for run in runs:
        alike.setdefault((run.job, _topic_of(run, jobs.get(run.job), now)), []).append(run)
    for (job, topic), its in alike.items():
        run = min(its, key=lambda run: run.deadline)
        label, why = run.status, ""
        if topic is Topic.WAITING:
            why = f"{(run.reason or '')[:300]}\n{_deadline(run, zone, now)}".lstrip()
        elif topic is not Topic.UNDER_WAY:
            label = "late" if topic is Topic.LATE else "batch"
            why = "It should have ended by now." if topic is Topic.LATE else "It waits for a batch."
            if (ready_by := job in jobs and jobs[job].ready_by) and not run.manual:
                why += f" Its `ready_by` is {wall(run.slot + ready_by.window(run.slot), zone)}."
            why += f" `tiercron show {run.id}` has its progress, and `tiercron cancel {run.id}` "
            why += f"ends it. {_deadline(run, zone, now)}"
        yield Concern(topic, label, why, job, run.id, run.slot, len(its))


def _topic_of(run: Run, job: Job | None, now: float) -> Topic:
    if run.status == Status.WAITING and not run.waits_for:
        return Topic.WAITING
    if run.status == Status.RUNNING and now > run.deadline + _GRACE:
        return Topic.LATE
    if job and job.ready_by and not run.manual and now > run.slot + job.ready_by.window(run.slot):
        return Topic.LATE
    batch = run.status == Status.WAITING and run.waits_for == "batch"
    return Topic.BATCH if batch else Topic.UNDER_WAY


def _of_unsent(unsent: Sequence[OutboxMessage], zone: ZoneInfo, now: float) -> Iterator[Concern]:
    if stuck := [m for m in unsent if m.error or now - m.created_at > _SENT_WITHIN]:
        first, more = stuck[0], " and more" if len(stuck) > 1 else ""
        why = f"To {wording.destination(first)}{more}, {wording.message_state(first, zone)}. "
        why += "`tiercron alerts` lists them."
        yield Concern(Topic.UNSENT, "unsent", why, first.job, first.run_id, first.created_at)
    elif unsent:
        yield Concern(Topic.SENDING, "sending", count=len(unsent))


def _of_outputs(conn: Connection, judged: Container[str], now: float) -> Iterator[Concern]:
    """What a run that is ok may still have left undone."""
    for job, count, run_id, at in health_reads.given_up(conn, now - DAY):
        if job in judged:
            why = f"A delivery was dropped or never confirmed. `tiercron show {run_id}` says why."
            yield Concern(Topic.GIVEN_UP, "given up", why, job, run_id, at, count)
    for job, count in health_reads.set_aside(conn).items():
        if job in judged:
            why = f"{counted(count, 'item')} set aside; see `tiercron items {quote(job)}`."
            yield Concern(Topic.SET_ASIDE, "set aside", why, job, count=count)


def _of_incidents(found: Sequence[Incident], judged: Container[str]) -> Iterator[Concern]:
    for incident in gravest_first([it for it in found if not it.healed_at]):
        kind, name = split(incident.subject)
        if kind in ABOUT_A_JOB and name not in judged:
            continue
        jobs = incidents.troubled_jobs(incident)
        if kind in ABOUT_ITS_JOBS and not any(job in judged for job in jobs):
            continue
        yield Concern(Topic.INCIDENT, "incident", incident.title, at=incident.opened_at)
