"""What a job costs in a month as it is routed, and what it would without its pins."""

import json
from collections.abc import Iterable
from math import ceil, inf

from tiercron.config.job import Job
from tiercron.config.settings import Settings
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop, Usage
from tiercron.core.tokens import likely_tokens
from tiercron.failover.batches.likely import likely_mode
from tiercron.providers.pricing import context_window, cost
from tiercron.routing.plan import plan_route
from tiercron.runs.tools.toolset import MOST_SHOWN
from tiercron.store.reports import PastRuns

MONTH = 30 * 86400
LIKELY_OUTPUT = 500
FULL_RESULT = MOST_SHOWN // 4
"""The tokens of a tool's result that is as long as a model gets at once."""
_PER_VALUE = 4
"""The tokens of a number, or of the quotes or brackets around a value."""


@frozen
class Forecast:
    """The `guessed_` fields are the route without pins. The names are the JSON's keys."""

    job: str
    pin: str | None
    tier: str
    model: str | None
    guessed_tier: str
    guessed_model: str | None
    runs_per_month: int
    monthly_usd: float | None
    guessed_monthly_usd: float | None
    estimated: bool
    """The job has not run, so its tokens are a guess."""
    pinned: bool
    """The job names its model or its tier."""
    items_per_run: float | None = None
    """For `for_each`: the mean of the latest runs, or `max_items` before the first."""
    turns: float | None = None
    """For `tools`: the mean for a run or an item lately, or `max_turns` before the first."""


def likely_usage(job: Job, texts: Iterable[str]) -> Usage:
    cap = job.params.get("max_tokens")
    fitting = inf if job.tools else _longest_fitting(job.json_schema)
    output = min(LIKELY_OUTPUT, fitting, cap if isinstance(cap, int) else inf)
    return Usage(sum(map(likely_tokens, texts)), ceil(output))


def _longest_fitting(schema: object) -> float:
    """The tokens of the longest answer that a schema plainly allows, taking it to add no field."""
    match schema:
        case {"enum": [*values]}:
            return max((likely_tokens(json.dumps(v, default=str)) for v in values), default=inf)
        case {"const": value}:
            return _longest_fitting({"enum": [value]})
        case {"type": "boolean" | "integer" | "number" | "null"}:
            return _PER_VALUE
        case {"type": "string", "maxLength": int(length)}:
            return _PER_VALUE + length / 3
        case {"type": "array", "items": each, "maxItems": int(most)} if most:
            return _PER_VALUE + most * (1 + _longest_fitting(each))
        case {"properties": dict(fields)} if fields:
            sizes = (likely_tokens(f'"{n}": ,') + _longest_fitting(s) for n, s in fields.items())
            return _PER_VALUE + sum(sizes)
    return inf


def long_conversation(settings: Settings, job: Job, hop: Hop, first: Usage) -> float | None:
    """The cost of `max_turns` turns that each add one result of full length, with no cache."""
    growth, total = first.output_tokens + FULL_RESULT, 0.0
    for turn in range(job.max_turns):
        tokens = min(first.input_tokens + turn * growth, context_window(settings, hop) or inf)
        each = cost(settings, hop, Usage(int(tokens), first.output_tokens), job.params)
        if each is None:
            return None
        total += each
    return total


def share_paid(settings: Settings, job: Job, hop: Hop, usage: Usage | None = None) -> float:
    """Of the live price, when the job's batches and flex calls are on time."""
    return 1 - likely_mode(settings, job, hop, usage, sensitive=False).share if job.ready_by else 1


def _runs_per_month(settings: Settings, job: Job, now: float, past: PastRuns) -> int:
    """Those that call a model. With `for_each`, the idle ones are in the mean of its items."""
    if not job.enabled:
        return 0
    begun = past.answered + past.idle
    if not job.schedule:
        return begun if job.for_each else past.answered
    slots = job.schedule.between(now, now + MONTH, job.timezone or settings.timezone, 0).count
    return slots if job.for_each or not past.answered else ceil(slots * past.answered / begun)


def forecast(
    settings: Settings,
    job: Job,
    measured: Usage | None,
    now: float,
    items: float | None = None,
    turns: float | None = None,
    past: PastRuns | None = None,
) -> Forecast:
    """For an agent, `measured` is the mean of its turns, of which a conversation has `turns`."""
    current = plan_route(settings, job)
    guessed = plan_route(settings, job.model_copy(update={"model": None, "tier": None}))
    model, guessed_model = current.model, guessed.model
    if model and settings.is_local(model):
        guessed_model = model  # Never suggest taking a job off the owner's machines.

    runs = _runs_per_month(settings, job, now, past or PastRuns(0, 0))
    usage = measured or likely_usage(job, filter(None, (job.system, job.prompt)))

    per_run = (items or job.max_items) if job.for_each else None

    def monthly(hop: Hop | None) -> float | None:
        if hop is None:
            return None
        if job.tools and not turns:
            each = long_conversation(settings, job, hop, usage)
        else:
            each = cost(settings, hop, usage, job.params)
        calls = (turns or 1) * runs * (per_run or 1)
        return (
            None if each is None else round(each * calls * share_paid(settings, job, hop, usage), 6)
        )

    return Forecast(
        job.name,
        str(job.model) if job.model else None,
        current.tier.value,
        str(model) if model else None,
        guessed.tier.value,
        str(guessed_model) if guessed_model else None,
        runs,
        monthly(model),
        monthly(guessed_model),
        measured is None or bool(job.for_each and not items),
        bool(job.model or job.tier),
        per_run,
        (turns or job.max_turns) if job.tools else None,
    )
