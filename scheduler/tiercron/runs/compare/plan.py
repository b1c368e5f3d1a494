"""All that is fixed before a comparison's first call: its models, its sample and its cost."""

from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from shlex import quote

from tiercron.config.job import Job
from tiercron.config.settings import Settings
from tiercron.core.errors import Blocked, UsageError
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop, Usage
from tiercron.core.outcomes import Tier
from tiercron.core.tokens import most_tokens
from tiercron.engine.assembly import Engine
from tiercron.failover.policy import DEFAULT_OUTPUT_CAP
from tiercron.llm import judge
from tiercron.providers import pricing
from tiercron.routing.plan import plan_route
from tiercron.routing.side_tasks import task_chain, task_settings
from tiercron.runs.compare.answers import Comparer
from tiercron.runs.compare.cases import UNUSABLE, Case, StoredCases
from tiercron.runs.compare.verdicts import RISK
from tiercron.runs.forecast import likely_usage
from tiercron.runs.steps import digest_of
from tiercron.store.wording import money

SENSITIVE = "sensitive"
_MARGIN = 1.2
"""A sample is sized as if it cost this much more than is likely, so that it is seldom cut short."""
_TYPICAL = Usage(1000, 200)


@frozen
class Question:
    """What the user asked for."""

    tiers: Sequence[Tier] = ()
    models: Sequence[Hop] = ()
    cases: int = 200
    target: float = 0.9
    fields: Sequence[str] = ()
    max_usd: float = 1


@dataclass(slots=True)
class ComparisonPlan:
    settings: Settings = field(repr=False)
    job: Job = field(repr=False)
    question: Question
    own: Hop
    candidates: list[Hop]
    comparer: Comparer
    judge: Hop
    sample: list[Case] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """The cases that came up in the draw and could not be used, by cause."""
    stored_digest: str = ""
    needs_judge: bool = False
    likely_usd: float = 0
    cut_to_fit: bool = False
    """`--max-usd` has made the sample smaller."""

    @property
    def risk(self) -> float:
        return RISK / len(self.candidates)

    def may_see(self, hop: Hop, case: Case) -> bool:
        """A job on a remote model sends sensitive text elsewhere, wherever the job is moved to."""
        return not case.sensitive or all(map(self.settings.is_local, (self.own, hop, self.judge)))

    def digest_for(self, hop: Hop) -> str:
        """The same for a comparison that only repeats this one."""
        judged_by = self.judge if self.needs_judge else None
        asked = self.question.target, self.comparer.fields, judged_by
        provider = self.settings.provider(hop.provider)
        return digest_of(self.stored_digest, *asked, provider.base_url, provider.api)


def why_not_comparable(job: Job) -> str | None:
    if job.prompt is None:
        return f"{job.name} has no prompt, and so no model to compare with"
    if job.is_agent:
        return (
            f"{job.name} is an agent. Its tools would find today's files and pages, and not those "
            "that its stored answers rest on, so a difference would say nothing about a model. "
            "`tiercron replay RUN --model M` tries one run with read-only tools"
        )
    return None


async def make_plan(engine: Engine, job: Job, question: Question) -> ComparisonPlan:
    """Calls no model. Raises UsageError, or Blocked if the money is too little for one case."""
    settings = engine.runtime.home.settings
    if why := why_not_comparable(job):
        raise UsageError(why)
    route = plan_route(settings, job)
    if not (own := route.model):
        raise UsageError(f"{job.name} has no model: {route.reason}")
    _require_price(settings, own)
    candidates = _candidates(settings, job, own, question)
    judges = task_chain(settings, judge.TASK, route.bounds, engine.gateway.keyed_providers())
    chosen = task_settings(settings, judge.TASK).hop
    # A model favours its own words, so a candidate is the judge only if the user says so.
    fair = (hop for hop in judges if hop == chosen or hop not in candidates)
    comparer = Comparer.of(job.json_schema, question.fields)
    plan = ComparisonPlan(settings, job, question, own, candidates, comparer, next(fair, own))
    stored = StoredCases(engine, job, own)
    await stored.find()
    plan.stored_digest, plan.left_out = stored.digest, stored.left_out
    await _draw(plan, stored)
    _require_cases(plan)
    return plan


def _candidates(settings: Settings, job: Job, own: Hop, question: Question) -> list[Hop]:
    def model_of(tier: Tier) -> Hop | None:
        moved = job.model_copy(update={"tier": tier, "model": None})
        return plan_route(settings, moved).usual.model

    def price(hop: Hop) -> float:
        _require_price(settings, hop)
        return pricing.cost(settings, hop, _TYPICAL, job.params) or 0

    if question.tiers or question.models:
        hops = [*map(model_of, question.tiers), *question.models]
        why = f"{own} is the model of {job.name} already; name another with --tier or --model"
    else:
        lower = list(Tier)[: list(Tier).index(plan_route(settings, job).tier)]
        hops = [
            hop
            for tier in Tier
            if (hop := model_of(tier)) and (settings.is_local(hop) or not settings.is_local(own))
            if (tier in lower or pricing.price_known(settings, hop)) and price(hop) < price(own)
        ]
        local = " local" if settings.is_local(own) else ""
        why = f"no tier has a{local} model that is cheaper than {own}; name one with --model"
    if not (candidates := [hop for hop in dict.fromkeys(hops) if hop and hop != own]):
        raise UsageError(why)
    for hop in candidates:
        _require_price(settings, hop)
    return candidates


def _require_price(settings: Settings, hop: Hop, role: str = "") -> None:
    if not pricing.price_known(settings, hop):
        free = "; {input: 0, output: 0} says that it is free" if settings.is_local(hop) else ""
        raise UsageError(
            f"the price of {role}{hop} is unknown, so --max-usd could not be kept; "
            f"set `models.{hop}.price` in tiercron.yaml{free}"
        )


async def _draw(plan: ComparisonPlan, stored: StoredCases) -> None:
    """Take cases until there are enough, or the money would not reach."""
    question, largest = plan.question, 0.0
    async with aclosing(stored.in_order()) as cases:
        async for case in cases:
            asked = [hop for hop in plan.candidates if plan.may_see(hop, case)]
            if len(asked) < len(plan.candidates):
                plan.left_out[SENSITIVE] += 1
            if not asked:
                continue
            judged = plan.comparer.has_prose(case.stored)
            if judged:
                _require_price(plan.settings, plan.judge, "the judge ")
            likely, most = _costs(plan, case, asked, judged)
            largest = max(largest, most)
            if (needed := (plan.likely_usd + likely) * _MARGIN + largest) > question.max_usd:
                if not plan.sample:
                    raise Blocked(
                        f"--max-usd is too low: one case needs {money(needed)}, since each "
                        "request reserves its whole `max_tokens`"
                    )
                plan.cut_to_fit = True
                return
            plan.sample.append(case)
            plan.likely_usd += likely
            plan.needs_judge |= judged
            if len(plan.sample) == question.cases:
                return


def _costs(plan: ComparisonPlan, case: Case, asked: list[Hop], judged: bool) -> tuple[float, float]:
    """What a case is likely to add, and the most that one of its requests has to reserve."""
    settings, job = plan.settings, plan.job
    guess = likely_usage(job, case.request.texts())
    usage = Usage(guess.input_tokens, case.usage.output_tokens or guess.output_tokens)
    usage = case.usage if case.current and case.usage.input_tokens else usage
    hops = [*asked, plan.own] + [plan.own] * (not case.current)
    likely = sum(pricing.cost(settings, hop, usage, job.params) or 0 for hop in hops)
    size = most_tokens(case.request), job.params.get("max_tokens") or DEFAULT_OUTPUT_CAP
    most = max(pricing.ceiling(settings, hop, *size, job.params) or 0 for hop in hops)
    if judged:
        request = judge.request(job.prompt or "", case.stored, case.stored)
        each = pricing.cost(settings, plan.judge, judge.likely_usage(request)) or 0
        likely += 2 * each * (len(asked) + 1)
        if not plan.needs_judge:
            likely += pricing.cost(settings, plan.judge, judge.usage_of_test()) or 0
        size = most_tokens(request), DEFAULT_OUTPUT_CAP
        most = max(most, pricing.ceiling(settings, plan.judge, *size) or 0)
    return likely, most


def _require_cases(plan: ComparisonPlan) -> None:
    name, left_out = plan.job.name, plan.left_out
    if not plan.sample:
        if left_out[SENSITIVE]:
            raise Blocked(
                f"every stored case of {name} is sensitive ({left_out[SENSITIVE]:,}), so it can "
                "be compared only if the job's own model and the candidate are both local"
            )
        why = " that today's job file can use" if left_out[UNUSABLE] else ""
        raise UsageError(
            f"{name} has no stored case{why}. Its ok runs leave cases for as long as `keep_inputs` "
            f"says, and so does `tiercron run {quote(name)} --no-deliver`"
        )
    for wanted in plan.comparer.fields:
        # On a field that no answer has, any model would agree.
        if not any(plan.comparer.has_field(case.stored, wanted) for case in plan.sample):
            raise UsageError(
                f"--field {wanted}: no stored answer in the sample is JSON with a value there. "
                "Write a nested field like customer.name"
            )
