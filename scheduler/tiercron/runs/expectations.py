"""What a job asks of its answer: `json_schema`, and the conditions in `expect`."""

from functools import lru_cache

from tiercron.core.errors import Failed
from tiercron.core.messages import JsonFormat
from tiercron.core.outcomes import UNMET
from tiercron.failover.call import Check, Unfit
from tiercron.llm.structured import json_check, parse
from tiercron.runs import templates
from tiercron.runs.job_run import JobRun
from tiercron.runs.template_checks import require_sound


def answer_check(run: JobRun) -> Check | None:
    job, wanted = run.job, run.prepared.json_format
    try:
        fits = _schema_check(wanted) if wanted else None
    except ValueError as error:
        raise Failed(f"json_schema: {error}") from None
    if not job.expect:
        return fits
    require_sound(job, "expect")  # Or every hop would be paid to fail it.
    variables = run.variables()

    def check(text: str) -> Unfit | None:
        if fits and (unfit := fits(text)):
            return unfit
        values = variables | {"output": parse(text) if fits else text}
        if not (unmet := [each for each in job.expect if not _holds(each, values)]):
            return None
        listed = "\n".join(unmet)
        return Unfit(
            f"{UNMET}: {unmet[0]}",
            f"Your answer, called `output` here, does not meet these conditions:\n{listed}\n"
            "Give the whole answer again, so that it does, and nothing else.",
        )

    return check


@lru_cache(256)
def _schema_check(wanted: JsonFormat) -> Check:
    return json_check(wanted.schema)


def _holds(expression: str, values: dict[str, object]) -> bool:
    try:
        return templates.holds(expression, values)
    except Failed:  # The answer lacks a field that the condition needs.
        return False
