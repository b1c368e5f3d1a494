"""Keep what a comparison found, and say what each job costs and where it could save."""

import json
from collections.abc import Iterable

from tiercron.config.job import Job
from tiercron.config.settings import Settings
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop, Usage
from tiercron.failover.batches.likely import likely_mode
from tiercron.providers import pricing
from tiercron.routing.plan import plan_route
from tiercron.runs.compare.verdicts import Verdict
from tiercron.runs.forecast import MONTH, Forecast, forecast, share_paid
from tiercron.runs.prepared import PreparedJob
from tiercron.runs.steps import digest_of
from tiercron.store import evidence, reports
from tiercron.store.connection import Connection
from tiercron.store.tables import Evidence


@frozen
class ModelEvidence:
    """The evidence on one model for one job. Its names are the JSON's keys."""

    model: str
    tier: str | None
    """The tier whose model it is now, if any."""
    verdict: str
    cases: int
    agreed: int
    lower_bound: float
    target: float
    fields: list[str]
    at: float
    lapsed: bool
    """The job's prompt or model has changed since, so it no longer counts."""
    monthly_usd: float | None
    saving_usd: float | None


@frozen
class Advice:
    forecast: Forecast
    evidence: list[ModelEvidence]
    move: ModelEvidence | None
    """The cheapest model that agrees on current evidence, if it costs less than the job's own."""
    comparable: bool
    """`compare` can give evidence for this kind of job."""
    ready_by_saving_usd: float | None
    """What adding `ready_by` would save in a month. None if it has that, or would gain nothing."""


def advise(
    conn: Connection | None, settings: Settings, jobs: Iterable[Job], now: float
) -> list[Advice]:
    """For each of the jobs that has a prompt. `conn` is None for a home without a database."""
    measured, advice = reports.mean_usage(conn) if conn else {}, []
    # Only a database that has the table of evidence is sure to have the columns that are read.
    conn = conn if conn and evidence.is_kept(conn) else None
    for job in filter(lambda job: job.prompt, jobs):
        cost = _forecast(conn, settings, job, measured.get(job.name), now)
        stored = evidence.of_job(conn, job.name) if conn else []
        findings = [_finding(settings, job, cost, row) for row in stored if row.model != cost.model]
        moves = [each for each in findings if each.verdict == Verdict.AGREES and each.saving_usd]
        best = max(moves, key=lambda each: each.saving_usd or 0, default=None)
        move = best if best and (best.saving_usd or 0) > 0 else None
        saving = _saving_of_ready_by(settings, job, cost, measured.get(job.name))
        advice.append(Advice(cost, findings, move, not job.is_agent, saving))
    return advice


def _forecast(
    conn: Connection | None, settings: Settings, job: Job, usage: Usage | None, now: float
) -> Forecast:
    items = reports.mean_items(conn, job.name) if conn and job.for_each else None
    past = reports.past_runs(conn, job.name, now - MONTH) if conn else None
    turns = None
    if job.tools:
        usage, turns = (reports.mean_turns(conn, job.name) if conn else None) or (None, None)
    return forecast(settings, job, usage, now, items, turns, past)


def _saving_of_ready_by(
    settings: Settings, job: Job, cost: Forecast, usage: Usage | None
) -> float | None:
    route = plan_route(settings, job)
    if job.ready_by or not (route.model and cost.monthly_usd):
        return None
    way = likely_mode(settings, job, route.model, usage, sensitive=bool(route.kept_local))
    return round(cost.monthly_usd * way.share, 6) or None


def basis_of(settings: Settings, job: Job) -> str:
    """A digest of all that shapes the job's output, its model included."""
    prepared = PreparedJob.of(settings, job)
    return digest_of(
        prepared.recipe, prepared.plan.model, job.input_names, job.for_each, job.redacts
    )


def monthly_usd(
    settings: Settings, job: Job, cost: Forecast, hop: Hop, own_usage: Usage, usage: Usage
) -> float | None:
    """The job's month on another model, from what each model used for the same cases."""
    share = _price_share(settings, job, hop, own_usage, usage)
    if not share:
        return share
    return None if cost.monthly_usd is None else round(cost.monthly_usd * share, 6)


def _price_share(
    settings: Settings, job: Job, hop: Hop, own_usage: Usage, usage: Usage
) -> float | None:
    own = plan_route(settings, job).model
    ours = own and pricing.cost(settings, own, own_usage, job.params)
    theirs = pricing.cost(settings, hop, usage, job.params)
    if not (own and ours) or theirs is None:
        return 0 if theirs == 0 and usage.total_tokens else None
    discounts = share_paid(settings, job, hop) / (share_paid(settings, job, own) or 1)
    return theirs / ours * discounts


def _measured(row: Evidence) -> tuple[Hop, Usage, Usage]:
    tokens = json.loads(row.tokens)
    return Hop.of(row.model), Usage(*tokens[:2]), Usage(*tokens[2:])


def has_lapsed(settings: Settings, job: Job, row: Evidence) -> bool:
    provider = Hop.of(row.model).provider
    return row.basis != basis_of(settings, job) or provider not in settings.providers


def price_share(settings: Settings, job: Job, row: Evidence) -> float | None:
    """What the model costs for this job, as a share of what the job's own model costs."""
    return _price_share(settings, job, *_measured(row))


def _finding(settings: Settings, job: Job, cost: Forecast, row: Evidence) -> ModelEvidence:
    (hop, *usages), lapsed = _measured(row), has_lapsed(settings, job, row)
    monthly = None if lapsed else monthly_usd(settings, job, cost, hop, *usages)
    own = cost.monthly_usd
    saving = None if monthly is None or own is None else round(own - monthly, 6)
    tiers = settings.profile(job.agent).tiers
    tier = next((tier.value for tier, route in tiers.items() if route.model == hop), None)
    counts = row.verdict, row.cases, row.agreed, row.lower_bound, row.target
    return ModelEvidence(
        row.model, tier, *counts, json.loads(row.fields), row.at, lapsed, monthly, saving
    )
