"""Raise incidents on behalf of one call."""

from dataclasses import dataclass, replace

from tiercron.alerts.tracker import IncidentTracker
from tiercron.failover.call import Caller
from tiercron.store.incidents import IncidentEvent


@dataclass(slots=True)
class CallIncidents:
    """The incidents that one call raises. Their alerts wait to say how the call ended."""

    tracker: IncidentTracker
    caller: Caller
    raised: frozenset[str] = frozenset()

    def report(self, event: IncidentEvent) -> str:
        """Returns the incident's subject."""
        if not self.caller.trial:
            self.tracker.report(replace(event, jobs={self.caller.name: ""}, settled=False))
            self.raised |= {event.subject}
        return event.subject

    async def close(self, ending: str, *, wait: bool) -> None:
        """With `wait`, it returns once they are stored, to have a failure listed under them."""
        events = [IncidentEvent(s, jobs={self.caller.name: ending}) for s in self.raised]
        self.raised = frozenset()
        if (stored := [self.tracker.report(event) for event in events]) and wait:
            await stored[-1]
