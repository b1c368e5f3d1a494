"""Alert about runs that are not getting on: long waits, and labels that no daemon serves."""

from collections import defaultdict

from tiercron.alerts import runs as run_alerts
from tiercron.alerts.subjects import Kind
from tiercron.config.catalog import Catalog
from tiercron.store import incidents, owners, runs
from tiercron.store.connection import Connection
from tiercron.store.incidents import IncidentEvent

_LONG_WAIT = 900


def report_stalls(conn: Connection, catalog: Catalog, now: float) -> None:
    run_alerts.update_fates(conn)
    # Leave out removed jobs, or `end_removed` would close each incident and this reopen it.
    stalled = [run for run in runs.stalled(conn, now - _LONG_WAIT) if run.job in catalog.names]
    run_alerts.report_stalled(conn, stalled, now)
    served = {label for daemon in owners.daemons(conn) for label in daemon.labels.split()}
    unserved: dict[str, dict[str, str]] = defaultdict(dict)
    for run in runs.unclaimed_labels(conn):
        job = catalog.jobs.get(run.job)
        if run.label not in served and job and job.runs_on == run.label:
            unserved[run.label][run.job] = "queued"
    events = [
        IncidentEvent(
            Kind.LABEL.of(label),
            f"no daemon serves the label {label}",
            f"Fix: run `tiercron serve --label {label}` on the machine that has it.",
            jobs,
        )
        for label, jobs in unserved.items()
    ]
    events += [IncidentEvent(Kind.LABEL.of(label), healed=True) for label in served]
    incidents.report(conn, [(event, now) for event in events])
