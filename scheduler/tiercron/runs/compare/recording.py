"""Store a comparison's scores as evidence."""

import json

from tiercron.runs.compare.advice import basis_of
from tiercron.runs.compare.plan import ComparisonPlan
from tiercron.runs.compare.replay import Score
from tiercron.runs.compare.verdicts import Verdict
from tiercron.store import evidence
from tiercron.store.connection import Connection
from tiercron.store.tables import Evidence


def record(conn: Connection, plan: ComparisonPlan, score: Score, now: float) -> Evidence | None:
    """Returns earlier evidence that this result does not replace, if its verdict is another."""
    verdict = score.verdict(plan)
    if verdict == Verdict.UNSURE and (score.cases < score.size or not score.size):
        return None
    basis, question = basis_of(plan.settings, plan.job), plan.digest_for(score.hop)
    for old in evidence.of_job(conn, plan.job.name):
        repeats = (old.model, old.basis, old.question) == (str(score.hop), basis, question)
        if not repeats or score.size > old.cases:
            continue
        # Asking until the answer is `agrees` would break the 5% promise. `differs` does no harm.
        if old.verdict != verdict and verdict != Verdict.DIFFERS:
            return old
        if old.verdict == verdict and score.size < old.cases:
            return None
    usages = score.mean_usages()
    found = {
        "job": plan.job.name,
        "model": str(score.hop),
        "at": now,
        "basis": basis,
        "question": question,
        "verdict": verdict.value,
        "cases": score.size,
        "agreed": score.agreed,
        "lower_bound": round(score.lower_bound(plan), 4),
        "target": plan.question.target,
        "fields": json.dumps(plan.comparer.fields),
        "tokens": json.dumps(
            [n for each in usages for n in (each.input_tokens, each.output_tokens)]
        ),
    }
    evidence.save(conn, found)
    return None
