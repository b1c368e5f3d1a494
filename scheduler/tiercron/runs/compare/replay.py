"""Put a plan's sample to its models, and count who says what the job's own model said."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace

from tiercron.core.errors import Blocked, Failed, NotNow, without_quotes
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop, Usage
from tiercron.core.workers import for_each
from tiercron.engine.assembly import Engine
from tiercron.failover.allowance import Allowance
from tiercron.failover.call import Answer, Call, Caller, CallHistory, Unanswered
from tiercron.failover.gateway import PERMANENT
from tiercron.failover.policy import POLICIES
from tiercron.llm.judge import Judge
from tiercron.routing.plan import plan_route
from tiercron.runs import prompt
from tiercron.runs.compare.answers import side_by_side
from tiercron.runs.compare.cases import Case
from tiercron.runs.compare.plan import ComparisonPlan
from tiercron.runs.compare.verdicts import Verdict, at_least, lower_bound, verdict

TASK = "compare"
_AT_ONCE = 16
_PATIENCE = 60
"""The seconds that a call waits for a route that is expected back by then."""
_ITS_OWN_FAULT = frozenset(PERMANENT)


@frozen
class Disagreement:
    """Of a sensitive case it has no text."""

    run: int
    item: int | None
    sensitive: bool
    key: str | None = None
    fields: tuple[str, ...] = ()
    reference: str | None = None
    answer: str | None = None
    failure: str | None = None
    """Why the model gave no usable answer."""


@dataclass(slots=True)
class Score:
    """One model's count. The job's own model has one too, as the yardstick."""

    hop: Hop
    size: int
    """The cases of the sample that are for it, tried or not."""
    agreed: int = 0
    disagreements: list[Disagreement] = field(default_factory=list)
    lost: int = 0
    """Cases that were begun, and gave no result through no fault of the model."""
    trouble: str | None = None
    """The first reason for that."""
    stopped: bool = False
    usage: Usage = field(default_factory=Usage)
    own_usage: Usage = field(default_factory=Usage)
    """What the job's own model used for the cases that this one answered."""
    answered: int = 0

    @property
    def cases(self) -> int:
        return self.agreed + len(self.disagreements)

    def mean_usages(self) -> tuple[Usage, Usage]:
        """For a case, the tokens of the job's own model and of this one."""
        own, its = (
            Usage(*(round(n / (self.answered or 1)) for n in (u.input_tokens, u.output_tokens)))
            for u in (self.own_usage, self.usage)
        )
        return own, its

    def verdict(self, plan: ComparisonPlan) -> Verdict:
        counts = self.agreed, len(self.disagreements), self.size
        return verdict(*counts, plan.question.target, plan.risk)

    def lower_bound(self, plan: ComparisonPlan) -> float:
        return lower_bound(self.agreed, self.size, plan.risk)


class _NoResult(Exception):
    """Money, a provider or the judge was in the way, which says nothing about a model."""

    def __init__(self, why: str, lasting: bool) -> None:
        super().__init__(why)
        self.lasting = lasting


class Replay:
    def __init__(
        self, engine: Engine, plan: ComparisonPlan, progress: Callable[[int, int], None]
    ) -> None:
        self._gateway, self._clock = engine.gateway, engine.runtime.clock
        self._plan, self._progress, self._done = plan, progress, 0
        self.allowance = Allowance(plan.question.max_usd)
        self.judge = Judge(plan.settings, plan.judge, plan.job.agent, self._send)
        *self.candidates, self.yardstick = (
            Score(hop, sum(plan.may_see(hop, case) for case in plan.sample))
            for hop in (*plan.candidates, plan.own)
        )
        self.without_reference = 0
        """The cases that the job's own model, when asked anew, failed to answer."""
        self._routes = {
            hop: plan_route(plan.settings, plan.job.model_copy(update={"model": hop}))
            for hop in (*plan.candidates, plan.own)
        }

    async def run(self) -> None:
        await for_each(self._plan.sample, self._work, _AT_ONCE)

    async def _work(self, case: Case) -> None:
        scores = [s for s in (*self.candidates, self.yardstick) if self._plan.may_see(s.hop, case)]
        if all(score.stopped for score in scores[:-1]):
            return
        try:
            reference = case.stored, case.usage
            reference = reference if case.current else await self._ask(case, self._plan.own)
        except _NoResult as error:
            for score in scores:
                self._lose(score, error)
        except Failed:
            self.without_reference += 1
            for score in scores:
                score.size -= 1
        else:
            for score in scores:
                if not (score.stopped or all(each.stopped for each in self.candidates)):
                    await self._try(score, case, *reference)
        self._done += 1
        self._progress(self._done, len(self._plan.sample))

    async def _try(self, score: Score, case: Case, reference: str, own_usage: Usage) -> None:
        try:
            answer, usage = await self._ask(case, score.hop)
            score.usage, score.own_usage = score.usage + usage, score.own_usage + own_usage
            score.answered += 1
            disagreement = await self._compare(case, reference, answer)
        except _NoResult as error:
            self._lose(score, error)
            return
        except Failed as error:
            why = without_quotes(str(error), error)
            disagreement = _disagreement(case, case.sensitive, reference=reference, failure=why)
        if disagreement:
            score.disagreements.append(disagreement)
        else:
            score.agreed += 1

    def _lose(self, score: Score, error: _NoResult) -> None:
        score.lost += 1
        score.trouble = score.trouble or str(error)
        plan, best = self._plan, score.size - score.lost
        hopeless = at_least(best, score.size, plan.question.target) > plan.risk
        score.stopped |= error.lasting or hopeless

    async def _compare(self, case: Case, reference: str, answer: str) -> Disagreement | None:
        plan, caller = self._plan, self._caller(case, self._plan.judge)
        if not (differences := plan.comparer.differences(reference, answer)):
            return None
        for text in reference, answer:
            await self._gateway.inspect(caller, text, plan.job.agent, "an answer")
        may_judge = not caller.sensitive_reason or plan.settings.is_local(plan.judge)
        if may_judge and all(difference.prose for difference in differences):
            try:
                if await self.judge.same(caller, plan.job.prompt or "", *side_by_side(differences)):
                    return None
            except Failed as error:
                raise self._no_result(error, "the judge: ") from None
        plain = [difference for difference in differences if not difference.prose] or differences
        fields = tuple(difference.field for difference in plain if difference.field)
        reference, answer = side_by_side(plain)
        sensitive = bool(caller.sensitive_reason)
        return _disagreement(case, sensitive, fields, reference, answer)

    async def _ask(self, case: Case, hop: Hop) -> tuple[str, Usage]:
        """Raises Failed if the model is to blame, and otherwise _NoResult."""
        part = copy(case.part)
        part.caller, part.plan = self._caller(case, hop), self._routes[hop]
        part.inputs, part.item, part.stored = part.inputs.copy(), part.item.copy(), {}

        async def send(call: Call) -> Answer:
            return await self._send(part.caller, replace(call, chain=(hop,), task=TASK))

        try:
            result = await prompt.answer_of(part, send)
        except Failed as error:
            elsewhere = isinstance(error, Unanswered) and not error.outcomes <= _ITS_OWN_FAULT
            if elsewhere or isinstance(error, NotNow | Blocked):
                raise self._no_result(error) from None
            raise
        return result["text"], Usage(*result["usage"][:2])

    async def _send(self, caller: Caller, call: Call) -> Answer:
        return await self._gateway.keep_trying(
            lambda: self._gateway.call(caller, call),
            self._clock() + _PATIENCE,
            lambda _: None,
            only_if_expected=True,
        )

    def _caller(self, case: Case, hop: Hop) -> Caller:
        own = {"allowance": self.allowance, "only_model": str(hop), "history": CallHistory()}
        return replace(case.part.caller, bulk=True, **own)  # type: ignore[arg-type]

    def _no_result(self, error: Failed, prefix: str = "") -> _NoResult:
        if isinstance(error, Blocked) and self.allowance.refused:
            return _NoResult("--max-usd was reached", lasting=True)
        outcomes = error.outcomes - _ITS_OWN_FAULT if isinstance(error, Unanswered) else ()
        for_good = any(outcome and not POLICIES[outcome].temporary for outcome in outcomes)
        lasting = for_good or isinstance(error, NotNow | Blocked)
        return _NoResult(prefix + without_quotes(str(error), error), lasting)


def _disagreement(
    case: Case,
    sensitive: bool,
    fields: tuple[str, ...] = (),
    reference: str | None = None,
    answer: str | None = None,
    failure: str | None = None,
) -> Disagreement:
    if sensitive:
        return Disagreement(case.run_id, case.item, True, failure=failure)
    key = case.part.item.get("key")
    return Disagreement(case.run_id, case.item, False, key, fields, reference, answer, failure)
