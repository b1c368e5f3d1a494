"""Try the routes that the next 24 hours need, while the owner is awake to fix them."""

import logging

from tiercron.alerts.subjects import Kind
from tiercron.config.catalog import Catalog
from tiercron.core.logs import log
from tiercron.core.messages import Hop
from tiercron.core.outcomes import Outcome
from tiercron.engine.assembly import Engine
from tiercron.failover.incident_texts import in_words, preflight_subject
from tiercron.llm.probes import ProbeResult, examine
from tiercron.routing.plan import plan_route
from tiercron.store import pauses
from tiercron.store.incidents import IncidentEvent

_AHEAD = 86400
_FINE = (Outcome.OK, Outcome.RATE_LIMIT)


async def preflight(engine: Engine, catalog: Catalog) -> None:
    runtime, now = engine.runtime, engine.runtime.clock()
    paused = await runtime.store.read(pauses.read, now)
    keyed = engine.gateway.keyed_providers()
    needs: dict[Hop, list[str]] = {}
    for job in catalog.jobs.values():
        slot = paused.next_slot(job, runtime.home.settings.timezone)
        if slot and slot <= now + _AHEAD and job.runs_on in (None, *runtime.labels):
            for hop in plan_route(runtime.home.settings, job).models_needed(keyed):
                needs.setdefault(hop, []).append(job.name)
    findings = await examine(engine.gateway, needs)
    found = (_event(f, needs[f.hop]) for f in findings if f.outcome not in _FINE)
    faults = {event.subject: event for event in found}
    level = logging.WARNING if faults else logging.INFO
    log("preflight", level, checked=len(findings), faults=len(faults))
    for event in faults.values():
        engine.tracker.report(event)
    # A route that is not needed tonight was not tried, and so has not been seen to work.
    engine.tracker.heal(
        Kind.PREFLIGHT.of(name)
        for name in engine.tracker.unresolved(Kind.PREFLIGHT)
        if Kind.PREFLIGHT.of(name) not in faults
        and any(name.startswith(f"for {hop} ") for hop in needs)
    )


def _event(finding: ProbeResult, jobs: list[str]) -> IncidentEvent:
    outcome, subject = finding.outcome, preflight_subject(finding.hop, finding.key)
    cause = in_words(outcome, finding.http_status) if outcome else finding.cause
    body = f"Cause: {cause}.\nFix: {finding.fix}."
    title = f"preflight failed {subject.partition(':')[2]}"
    return IncidentEvent(subject, title, body, dict.fromkeys(jobs, "due within 24h"))
