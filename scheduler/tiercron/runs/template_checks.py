"""What can be known to be wrong with a job's templates before it runs."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from tiercron.config.job import (
    CommandInput,
    FileDelivery,
    Job,
)
from tiercron.config.problems import closest
from tiercron.core.errors import Failed
from tiercron.llm.structured import json_check
from tiercron.runs.delivery.file_paths import refuse_our_own
from tiercron.runs.templates import OF_AN_ITEM, all_of, compile_if_tagged

_TIME_IN_A_COMMAND = re.compile(r"\{\{-?\s*(slot|last_ok)\b")
_ANY_HOME = Path("/nonexistent")
_CHECKED: dict[str, tuple[Job, str]] = {}
"""By name, each job as it was last checked, and its first problem. An edit makes a new object."""


def problems(job: Job) -> list[tuple[str, str]]:
    """What `check` should say of a job's templates and schema, as (setting, message)."""
    found = [
        (setting, message)
        for setting, source, variables in all_of(job)
        for message in _faults(source, variables, job)
    ]
    commands = [("inputs", s.command) for s in job.inputs.values() if isinstance(s, CommandInput)]
    for setting, command in ("command", job.command or ""), *commands:
        if time := _TIME_IN_A_COMMAND.search(command):
            fix = f'write "$TIERCRON_{time[1].upper()}" instead of `{{{{ {time[1]} }}}}`'
            found.append((setting, f"a command is not a template; {fix}"))
    for (setting, _), to in job.deliveries:
        try:
            if isinstance(to, FileDelivery):
                refuse_our_own(_ANY_HOME, Path(os.path.normpath(_ANY_HOME / to.file)))
        except Failed as error:
            found.append((setting, str(error)))
    try:
        json_check(job.json_schema)
    except ValueError as error:
        found.append(("json_schema", str(error)))
    return found


def first_problems(jobs: Mapping[str, Job]) -> dict[str, str]:
    """By name, the first problem of each enabled job that has one. Cheap to ask again."""
    found = {}
    for name, job in jobs.items():
        if job.enabled:
            seen, problem = _CHECKED.get(name, (None, ""))
            if seen is not job:
                problem = next((": ".join(it) for it in problems(job)), "")
                _CHECKED[name] = job, problem
            if problem:
                found[name] = problem
    return found


def require_sound(job: Job, setting: str) -> None:
    """Raises Failed with the first thing that `check` would say of this setting's templates."""
    for its_setting, source, variables in all_of(job):
        for message in _faults(source, variables, job) if its_setting == setting else ():
            raise Failed(f"{setting}: {message}")


def _faults(source: str, variables: frozenset[str], job: Job) -> Iterator[str]:
    inputs = frozenset(job.input_names)
    try:
        template = compile_if_tagged(source)
    except Failed as error:
        yield str(error)
        return
    if template is None:
        return
    for name in sorted(template.variables - variables):
        hint = f"write `inputs.{name}`" if name in inputs else _hint(name, variables)
        if name == job.for_each and "item" in variables:
            hint = "write `item`"
        elif name in OF_AN_ITEM and job.for_each:
            hint = "it exists only in prompt, system, expect, deliver_if, columns and deliver_each"
        elif name in OF_AN_ITEM and name not in inputs:
            hint = "it needs `for_each`"
        yield f"unknown variable `{name}`; {hint}"
    if job.for_each in template.inputs:
        fix = "write `item`" if "item" in variables else "the results are in `output`"
        yield f"`for_each` takes `inputs.{job.for_each}` one item at a time; {fix}"
    for name in sorted(template.inputs - inputs):
        yield f"unknown input `{name}`; {_hint(name, inputs)}"


def _hint(name: str, known: frozenset[str]) -> str:
    if dashed := sorted(k for k in known if k.startswith(f"{name}-")):
        return f'write `inputs["{dashed[0]}"]`'
    if close := closest(name, sorted(known)):
        return f"did you mean `{close}`?"
    return f"this job has {', '.join(sorted(known)) or 'none'}"
