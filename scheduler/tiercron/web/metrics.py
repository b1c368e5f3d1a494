"""Prometheus metrics.

Counters start at 0 with the daemon and follow the ledger forward, so pruning never lowers them.
No label holds a job, a model or a key: their number has no useful bound.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TypeVar

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from tiercron.core.outcomes import UNFINISHED, Outcome, Status
from tiercron.daemon.service import Daemon
from tiercron.failover.overview import EVERY_KEY, overview
from tiercron.health.verdict import State
from tiercron.store import keys, outbox, spending
from tiercron.store.connection import Connection
from tiercron.store.dashboard import metrics
from tiercron.store.dashboard.metrics import Place
from tiercron.web.state import health_of

_COUNTERS = {
    "runs": ("Slots that ended.", ("status",)),
    "degraded_runs": ("Runs that a fallback answered.", ()),
    "requests": ("Requests to models.", ("provider", "outcome")),
    "tokens": ("Tokens sent and received.", ("provider", "direction")),
    "cost_usd": ("The cost of the requests whose price is known.", ("provider",)),
    "unpriced_requests": ("Requests that used tokens at an unknown price.", ("provider",)),
}
_Values = Mapping[tuple[str, ...], float]
F = TypeVar("F", CounterMetricFamily, GaugeMetricFamily)


def _family(kind: type[F], name: str, about: str, labels: tuple[str, ...], values: _Values) -> F:
    family = kind(f"tiercron_{name}", about, labels=labels)
    for labelled, value in values.items():
        family.add_metric(labelled, value)
    return family


def _gauge(name: str, about: str, value: float) -> Metric:
    return _family(GaugeMetricFamily, name, about, (), {(): value})


class Metrics:
    """A collector, for one thread."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._runtime = daemon, daemon.engine.runtime
        self._place: Place | None = None
        self._counts: dict[str, dict[tuple[str, ...], float]] = {name: {} for name in _COUNTERS}
        # `increase()` misses the first step of a series that did not begin at 0.
        self._counts["runs"] = {(status,): 0 for status in Status if status not in UNFINISHED}
        self._counts["degraded_runs"] = {(): 0}

    def begin(self) -> None:
        self._runtime.store.database.read(self._catch_up)

    def collect(self) -> list[Metric]:
        return self._runtime.store.database.read(lambda conn: list(self._families(conn)))

    def _add(self, name: str, amount: float, *labels: str) -> None:
        self._counts[name][labels] = self._counts[name].get(labels, 0) + amount

    def _catch_up(self, conn: Connection) -> Place:
        new = metrics.place(conn)
        old = self._place or new
        ended = Counter(metrics.endings(conn, old, new))
        traffic = metrics.traffic(conn, old, new)
        self._place = new  # Only now: a read that failed is repeated in full.
        for (status, degraded, slots), count in ended.items():
            self._add("runs", slots * count, status)
            self._add("degraded_runs", count * degraded)
        for sent in traffic:
            for outcome in Outcome:
                requests = sent.requests * (outcome == sent.outcome)
                self._add("requests", requests, sent.provider, outcome)
            self._add("tokens", sent.input_tokens, sent.provider, "input")
            self._add("tokens", sent.output_tokens, sent.provider, "output")
            self._add("cost_usd", sent.cost_usd, sent.provider)
            self._add("unpriced_requests", sent.unpriced, sent.provider)
        return new

    def _families(self, conn: Connection) -> Iterator[Metric]:
        catalog, now = self._daemon.catalog, self._runtime.clock()
        statuses = Counter(self._catch_up(conn).unfinished.values())
        for name, (about, labels) in _COUNTERS.items():
            yield _family(CounterMetricFamily, name, about, labels, self._counts[name])

        yield _gauge("healthy", "1 while runs are dispatched.", not self._daemon.faults())
        yield _gauge("jobs", "Jobs loaded.", len(catalog.jobs))
        yield _gauge("broken_files", "Files that cannot be loaded.", len(catalog.broken))
        health = health_of(self._daemon)
        values: _Values = {(state,): state is health.verdict.state for state in State}
        yield _family(GaugeMetricFamily, "verdict", "1 for the present one.", ("state",), values)
        values = {(status,): health.counts.get(status, 0) for status in Status}
        yield _family(GaugeMetricFamily, "last_24h", "The overview's counts.", ("status",), values)
        unresolved = sum(not incident.healed_at for incident in health.incidents)
        yield _gauge("incidents_open", "Incidents that have not begun to recover.", unresolved)
        oldest = outbox.oldest_alert(conn) or now
        yield _gauge("unsent_alert_age_seconds", "Age of the oldest unsent alert.", now - oldest)
        values = {(status,): statuses[status] for status in UNFINISHED}
        yield _family(GaugeMetricFamily, "runs_unfinished", "Runs under way.", ("status",), values)

        pool = [
            k for k in overview(catalog.home, keys.pool_state(conn), now) if k.label != EVERY_KEY
        ]
        states = Counter((key.provider, "cooling" if key.cooldowns else "ready") for key in pool)
        values = {
            (k.provider, s): states[k.provider, s] for k in pool for s in ("ready", "cooling")
        }
        yield _family(GaugeMetricFamily, "keys", "Keys by state.", ("provider", "state"), values)

        caps = spending.caps("", catalog.home.settings.budget, self._runtime.day(now))
        periods = {("day" if cap.daily else "month",): cap for cap in caps}
        values = {period: cap.usd for period, cap in periods.items()}
        yield _family(GaugeMetricFamily, "budget_usd", "The home's budget.", ("period",), values)
        values = {period: spending.spent(conn, cap) for period, cap in periods.items()}
        yield _family(GaugeMetricFamily, "budget_spent_usd", "Spent of it.", ("period",), values)
