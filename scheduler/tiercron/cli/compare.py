"""`tiercron compare`: whether a cheaper model says what a job's own model said."""

import math
import sys
from collections import Counter
from dataclasses import asdict
from textwrap import shorten
from typing import Any

import click

from tiercron.cli.common import (
    current_home,
    json_option,
    print_json,
    print_table,
    progress_lines,
    say,
    tally,
)
from tiercron.cli.item_names import name_of
from tiercron.cli.work import with_engine
from tiercron.config.catalog import load_job
from tiercron.core.outcomes import ITEM_STEPS, Tier
from tiercron.engine.assembly import Engine
from tiercron.runs.compare.advice import advise, monthly_usd
from tiercron.runs.compare.cases import UNUSABLE
from tiercron.runs.compare.plan import SENSITIVE, ComparisonPlan, Question, make_plan
from tiercron.runs.compare.recording import record
from tiercron.runs.compare.replay import Replay, Score
from tiercron.runs.compare.verdicts import Verdict, fewest_cases
from tiercron.runs.forecast import Forecast
from tiercron.store.tables import Evidence
from tiercron.store.wording import money, short_time

_Json = dict[str, Any]
_NOT_ACCURACY = (
    "Agreement is not accuracy: both models can be wrong alike, and where they differ either may "
    "be right."
)
_MOST_SHOWN = 5
_EXCERPT = 300
_COLOURS = {Verdict.AGREES: "green", Verdict.DIFFERS: "red", Verdict.UNSURE: "yellow"}


def _finite(_: click.Context, __: click.Parameter, value: float) -> float:
    if not math.isfinite(value):
        raise click.BadParameter("give a number")
    return value


@click.command()
@click.argument("name", metavar="JOB")
@click.option(
    "--tier",
    "tiers",
    multiple=True,
    type=click.Choice([tier.value for tier in Tier], case_sensitive=False),
    help="Try this tier's model. Default: each tier that is cheaper.",
)
@click.option("--model", "models", multiple=True, metavar="PROVIDER/MODEL", help="Try this model.")
@click.option(
    "--cases", type=click.IntRange(1), default=200, show_default=True, help="The sample's size."
)
@click.option(
    "--agree",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    callback=_finite,
    default=0.9,
    show_default=True,
    help="The share of cases on which a model must agree.",
)
@click.option(
    "--field", "fields", multiple=True, metavar="NAME", help="Compare only this field of the JSON."
)
@click.option(
    "--max-usd",
    type=click.FloatRange(0),
    callback=_finite,
    default=1.0,
    show_default=True,
    help="Spend no more than this.",
)
@json_option
def compare(
    name: str,
    tiers: tuple[str, ...],
    models: tuple[str, ...],
    cases: int,
    agree: float,
    fields: tuple[str, ...],
    max_usd: float,
    as_json: bool,
) -> None:
    """Try other models on a job's stored inputs, and count how often they say what its own said.

    --tier, --model and --field may be repeated. Nothing is delivered.
    """
    home = current_home()
    job, hops = load_job(home, name), [home.settings.hop(model) for model in models]
    question = Question([Tier(tier) for tier in tiers], hops, cases, agree, fields, max_usd)

    async def work(engine: Engine) -> _Json:
        plan, store = await make_plan(engine, job, question), engine.runtime.store
        _announce(plan)
        replay = Replay(engine, plan, progress_lines("cases"))
        await replay.run()
        now = engine.runtime.clock()
        earlier = [await store.write(record, plan, score, now) for score in replay.candidates]
        (advice,) = await store.read(advise, home.settings, [job], now)
        return _report(plan, replay, advice.forecast, earlier)

    report = with_engine(home, "", work)
    if as_json:
        print_json(report)
    else:
        _show(report)
    undecided = (each for each in report["candidates"] if each["verdict"] == Verdict.UNSURE)
    sys.exit(1 if any(each["untried"] for each in undecided) else 0)


def _announce(plan: ComparisonPlan) -> None:
    question, size = plan.question, len(plan.sample)
    lines = [
        f"Comparing {', '.join(map(str, plan.candidates))} with {plan.own} on {tally(case=size)} "
        f"of {plan.job.name}.",
        f"The likely cost is {money(plan.likely_usd)}, and the limit {money(question.max_usd)}."
        + (f" Prose is judged by {plan.judge}." if plan.needs_judge else ""),
    ]
    if plan.cut_to_fit:
        lines.append("The sample is as large as --max-usd allows; raise that for more cases.")
    if plan.job.budget:
        lines.append("It counts against the job's budget, as a run does.")
    if count := plan.left_out[SENSITIVE]:
        lines.append(f"Drawn, and left out for remote models as sensitive: {tally(case=count)}.")
    if count := plan.left_out[UNUSABLE]:
        lines.append(f"Left out, as today's job file cannot use them: {tally(case=count)}.")
    if count := sum(not case.current for case in plan.sample):
        lines.append(
            f"{plan.own} is asked anew for {tally(case=count)} that another model or another "
            "prompt answered."
        )
    if size < (fewest := fewest_cases(question.target, plan.risk)):
        lines.append(f"To show {_share(question.target)} agreement takes {fewest} cases or more.")
    for line in lines:
        say(line, err=True)


def _report(
    plan: ComparisonPlan, replay: Replay, cost: Forecast, earlier: list[Evidence | None]
) -> _Json:
    def counts(score: Score) -> _Json:
        untried = score.size - score.cases
        return {
            "model": str(score.hop),
            "cases": score.cases,
            "agreed": score.agreed,
            "untried": untried,
            "untried_reason": score.trouble if untried else None,
            "lower_bound": round(score.lower_bound(plan), 4),
        }

    def candidate(score: Score, old: Evidence | None) -> _Json:
        disagreements = sorted(score.disagreements, key=lambda each: (each.run, each.item or 0))
        day = old and short_time(old.at, plan.settings.timezone)[:10]
        return counts(score) | {
            "monthly_usd": monthly_usd(
                plan.settings, plan.job, cost, score.hop, *score.mean_usages()
            ),
            "verdict": score.verdict(plan).value,
            "earlier": old and {"verdict": old.verdict, "date": day},
            "disagreements": [asdict(each) for each in disagreements],
        }

    judge = replay.judge
    judged = {"passed": judge.passed, "pairs": judge.pairs, "swayed_by_order": judge.swayed}
    return {
        "job": plan.job.name,
        "model": str(plan.own),
        "monthly_usd": cost.monthly_usd,
        "target": plan.question.target,
        "fields": list(plan.comparer.fields),
        "candidates": list(map(candidate, replay.candidates, earlier)),
        "yardstick": counts(replay.yardstick),
        "judge": None if judge.passed is None else {"model": str(plan.judge), **judged},
        "asked_anew": sum(not case.current for case in plan.sample),
        "left_out": {
            "sensitive": plan.left_out[SENSITIVE],
            "unusable": plan.left_out[UNUSABLE] + replay.without_reference,
        },
        "likely_usd": round(plan.likely_usd, 6),
        "cost_usd": round(replay.allowance.spent, 6),
        "note": _NOT_ACCURACY,
    }


def _share(rate: float) -> str:
    return f"{math.floor(round(rate * 1000, 6)) / 10:g}%"


def _show(report: _Json) -> None:
    own = report["yardstick"] | {"monthly_usd": report["monthly_usd"], "verdict": "(the job's own)"}
    print_table(
        ("Model", "Agreed", "At least", "A month", "Verdict"),
        (
            (
                each["model"],
                f"{each['agreed']:,} of {each['cases']:,}",
                _share(each["lower_bound"]),
                money(each["monthly_usd"]),
                (each["verdict"], _COLOURS.get(each["verdict"], "")),
            )
            for each in (*report["candidates"], own)
        ),
    )
    for each in report["candidates"]:
        _show_disagreements(each)
    say()
    for each in (*report["candidates"], own):
        if each["untried_reason"]:
            untried = tally(case=each["untried"])
            say(f"{each['model']}: {untried} gave no result: {each['untried_reason']}", "yellow")
        if old := each.get("earlier"):
            say(
                f"{each['model']}: these cases gave `{old['verdict']}` on {old['date']}, and that "
                "stays the evidence. It takes more cases, or new ones, to replace it."
            )
    if own["cases"] and own["agreed"] < report["target"] * own["cases"]:
        say(f"{own['model']} agrees with itself less often than the target asks of the others.")
    if (judge := report["judge"]) and judge["pairs"]:
        say(
            f"The judge, {judge['model']}, read {tally(pair=judge['pairs'])} in both orders. The "
            f"order changed {tally(verdict=judge['swayed_by_order'])}; those count as differing."
        )
    say(f"The target is {_share(report['target'])}. This cost {money(report['cost_usd'])}.")
    say(_NOT_ACCURACY)


def _show_disagreements(candidate: _Json) -> None:
    if not (found := candidate["disagreements"]):
        return
    say()
    say(f"Where {candidate['model']} differs:")
    for each in found[:_MOST_SHOWN]:
        item = f"{ITEM_STEPS}{each['item']}" if each["item"] else ""
        if item and each["key"]:
            item = f"{name_of(each['item'], each['key'])} ({item})"
        say(
            f"  run {each['run']}{item and ', '}{item}"
            + (" (sensitive)" if each["sensitive"] else "")
        )
        for label, name in ("own", "reference"), ("other", "answer"), ("failed", "failure"):
            if each[name] is not None:
                say(f"    {label:<7}{shorten(each[name], _EXCERPT) or '(empty)'}")
    if len(found) > _MOST_SHOWN:
        say(f"  and {len(found) - _MOST_SHOWN:,} more, which --json lists")
    if fields := Counter(field for each in found for field in each["fields"]):
        listed = ", ".join(f"{field} {count}" for field, count in fields.most_common(_MOST_SHOWN))
        say(f"  by field: {listed}; --field names those that matter")
