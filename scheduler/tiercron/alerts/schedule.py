"""When each incident is next spoken of. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

from tiercron.alerts.subjects import Kind, split
from tiercron.config.settings import Alerts
from tiercron.store.tables import Incident

_FALLBACK_WAIT = 120
"""The longest that an alert waits to learn what answered instead."""

_MOST_DOUBLINGS = 6

_Timed = list[tuple[float, Incident]]


@dataclass(slots=True)
class AlertSchedule:
    new: list[Incident] = field(default_factory=list)
    lasting: list[Incident] = field(default_factory=list)
    over: list[Incident] = field(default_factory=list)
    unneeded: list[Incident] = field(default_factory=list)
    """Gone before anyone was told: a file fixed in seconds, a job removed."""
    next_at: float = inf
    """When there is something to say: now or earlier if any list is filled."""


def schedule_alerts(
    incidents: Sequence[Incident], rules: Alerts, now: float, *, wait: bool
) -> AlertSchedule:
    """With `wait`, the first that is due stays for `group_wait`, so that others can join it."""
    result = AlertSchedule()
    new: _Timed = []
    lasting: _Timed = []
    over: _Timed = []
    last_healed: dict[str, float] = {}
    for incident in incidents:
        if cause := incident.cause:
            at = 0 if incident.removed else incident.healed_at or inf
            last_healed[cause] = max(last_healed.get(cause, 0), at)
    for incident in incidents:
        healed, told = incident.healed_at, incident.told_at
        if told is None:
            if incident.removed or (healed and split(incident.subject)[0] is Kind.FILE):
                result.unneeded.append(incident)
                result.next_at = now
            else:
                latest = incident.opened_at + (_FALLBACK_WAIT if wait else 0)
                new.append((min(incident.settled_at or inf, latest), incident))
        elif healed is not None:
            # What keeps coming back must stay quiet for longer, or it would be a flood.
            quiet = rules.quiet * 2 ** min(incident.relapses, _MOST_DOUBLINGS)
            due = healed + (0 if incident.removed else quiet)
            # Jobs that failed from one cause recover one by one, and share a notice.
            if incident.cause:
                due = max(due, min(last_healed[incident.cause] + quiet, due + rules.remind_after))
            over.append((due, incident))
        elif not incident.reminders or incident.seen_at > told:
            # Trouble that has not shown itself since the last reminder earns no other.
            lasting.append((told + rules.remind_after, incident))
    for timed, chosen in (new, result.new), (lasting, result.lasting), (over, result.over):
        due = min((at for at, _ in timed), default=inf) + (rules.group_wait if wait else 0)
        result.next_at = min(result.next_at, due)
        if due <= now:
            chosen += [incident for at, incident in timed if at <= now or timed is new]
    return result
