"""From a job's file as written to a `Job`."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeGuard

from tiercron.config.delivery_rules import broken_delivery_rules
from tiercron.config.document import Document, read_document
from tiercron.config.fields import KnownNames
from tiercron.config.files import read_text
from tiercron.config.home import Home
from tiercron.config.job import PAYLOAD, ImageInput, Job, JobInput
from tiercron.config.problems import ConfigError, Fault, Problem, may_be_secret, suggest
from tiercron.config.validation import validate
from tiercron.config.variables import Expansion
from tiercron.core.clock import span

KINDS = ("prompt", "prompt_file", "command", "plugin")
_PROMPTS = ("prompt", "prompt_file")
# The settings that only some kinds of job can use.
_ONLY_FOR = {
    "system": _PROMPTS,
    "params": _PROMPTS,
    "overflow": _PROMPTS,
    "json_schema": _PROMPTS,
    "for_each": _PROMPTS,
    "expect": _PROMPTS,
    "ready_by": _PROMPTS,
    **dict.fromkeys(("tools", "skills", "hooks"), _PROMPTS),
    "args": ("plugin",),
    "tier": (*_PROMPTS, "plugin"),
    "model": (*_PROMPTS, "plugin"),
}


def build_job(home: Home, name: str, document: Document, names: Collection[str] = ()) -> Job:
    """`names` are the jobs that it may read. Raises ConfigError with every problem of the file."""
    if not name.isprintable() or name != name.strip():
        why = "a job's name cannot have control characters or spaces around it; rename the file"
        raise ConfigError(Problem(ascii(document.file)[1:-1], None, why))
    data = {key: value for key, value in document.data.items() if value is not None}
    expansion = Expansion(home.env)
    faults = expansion.faults
    faults += _misplaced(data, name)
    _expand(data, expansion)
    _include(home, data, faults)
    settings = home.settings
    scope = KnownNames(
        home.root,
        settings.providers,
        settings.targets,
        settings.agents,
        names,
        settings.mcp_servers,
    )
    redacts = str(data.get("sensitive")).lower() == "redact"
    derived = {"name": name, "source": document.text, "redacts": redacts}
    job = validate(Job, data | derived, scope, faults)
    if job and job.ready_by:
        ready_by = replace(job.ready_by, zone=job.timezone or settings.timezone)
        job = job.model_copy(update={"ready_by": ready_by})
    if job:
        faults += _broken_rules(job)
        faults += broken_delivery_rules(job, home.env)
    if faults or not job:
        raise document.error(faults)
    return job


def included_files(document: Document) -> list[str]:
    """The other files that are part of this job."""
    paths = map(document.data.get, ("prompt_file", "json_schema"))
    return [os.path.expanduser(path) for path in paths if _is_path(path)]


def _is_path(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and value.isprintable()


def _misplaced(data: dict[str, Any], name: str) -> Iterator[Fault]:
    if data.get("name", name) != name:
        yield ("name",), "a job is named by its file; remove this, or call it `description`"
    if "source" in data:
        yield ("source",), "unknown setting; did you mean 'inputs'?"
    if "redacts" in data:
        yield ("redacts",), "unknown setting; write `sensitive: redact`"
    kinds = [kind for kind in KINDS if kind in data]
    if not kinds:
        lack = "the job has nothing to do" if data else "the file is empty"
        yield (), f"{lack}; give it one of {', '.join(KINDS)}"
    elif len(kinds) > 1:
        yield (kinds[1],), f"the job already has `{kinds[0]}`; keep one of them"
    else:
        for setting, users in _ONLY_FOR.items():
            if setting in data and kinds[0] not in users:
                yield (setting,), f"has no effect on a job with `{kinds[0]}`; remove it"


def _expand(data: dict[str, Any], expansion: Expansion) -> None:
    for setting in data.keys() & {"env", "webhook"}:
        data[setting] = expansion.apply(data[setting], (setting,))
    if isinstance(data.get("inputs"), dict):
        data["inputs"] = inputs = dict(data["inputs"])
        for name, source in inputs.items():
            if isinstance(source, dict):
                web = {key: source[key] for key in ("url", "headers") if key in source}
                inputs[name] = source | expansion.apply(web, ("inputs", name))


def _include(home: Home, data: dict[str, Any], faults: list[Fault]) -> None:
    for setting in "prompt_file", "json_schema":
        if setting not in data or (setting == "json_schema" and not isinstance(data[setting], str)):
            continue
        path = data.pop(setting)
        if not _is_path(path):
            faults.append(((setting,), "must be the path of a file, on one line"))
            continue
        try:
            if setting == "json_schema":
                data[setting] = read_document(home.root, os.path.expanduser(path)).data
            elif (text := read_text(home.root, os.path.expanduser(path))).strip():
                data["prompt"] = text
            else:
                raise ConfigError(Problem(path, None, "is empty"))
        except ConfigError as error:
            first = error.problems[0]
            why = f"the file {first.message}" if may_be_secret(path) else str(first)
            hint = "; paths start at the home" if "No such file" in why else ""
            faults.append(((setting,), why + hint))


def _broken_rules(job: Job) -> Iterator[Fault]:
    if job.when != "always" and not job.input_names:
        yield ("when",), f"`{job.when}` looks at the inputs, and the job has none"
    if job.after == job.name:
        yield ("after",), "a job cannot run after itself; give it a `schedule`"
    if job.webhook and bool(job.webhook.token) == bool(job.webhook.secret):
        yield ("webhook",), 'needs one of `token` and `secret`, as in {token: "${HOOK_TOKEN}"}'
    if job.webhook and PAYLOAD in job.inputs:
        yield ("inputs", PAYLOAD), "is the name of the webhook's body; choose another"
    if job.jitter >= job.deadline:
        yield ("jitter",), "must be shorter than `deadline`, or a run could start too late"
    if job.ready_by and "deadline" in job.model_fields_set:
        longest = max(job.ready_by.windows(job.schedule), default=0)
        if job.deadline < longest:
            why = f"comes before `ready_by`, which is {span(longest)} after the slot"
            yield ("deadline",), f"{why}; remove it, or make it longer"
    for name, source in job.inputs.items():
        if isinstance(source, JobInput) and source.job == job.name:
            yield ("inputs", name), "a job cannot wait for itself; use {{ previous }} in the prompt"
    for setting in job.model_fields_set & {"confirm", "approve_tools", "max_turns"}:
        if not (job.tools or job.skills):
            yield (setting,), "is about a job's `tools`, and this one has none"
    if job.tools and "tools" in job.params:
        yield ("params", "tools"), "cannot replace the job's `tools`; remove one of the two"
    yield from _broken_item_rules(job)


def _broken_item_rules(job: Job) -> Iterator[Fault]:
    if job.for_each and job.for_each not in job.inputs:
        hint = suggest(job.for_each, job.inputs) if job.inputs else "; the job has no `inputs`"
        yield ("for_each",), f"must name one of the job's inputs{hint}"
    if job.deliver_each and not job.for_each:
        yield ("deliver_each",), "needs `for_each`; to deliver a run's output, use `deliver`"
    for name, source in job.inputs.items():
        if not job.is_list(name):
            continue
        if isinstance(source, ImageInput) and name != job.for_each:
            yield ("inputs", name, "only_new"), f"for pictures, this needs `for_each: {name}`"
        if name == job.for_each and getattr(source, "extract", None):
            yield ("inputs", name, "extract"), "does not go with `for_each`; ask in the prompt"


def jobs_read_by(job: Job) -> list[str]:
    return [source.job for source in job.inputs.values() if isinstance(source, JobInput)]


def jobs_before(job: Job) -> list[str]:
    """Those that it reads, and the one that it runs after."""
    return [*jobs_read_by(job), *filter(None, [job.after])]


def find_cycle(jobs: Iterable[Job]) -> list[str]:
    """Jobs that each wait for the next, and the last for the first; empty if there are none."""
    graph = {job.name: jobs_before(job) for job in jobs if job.inputs or job.after}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(error.args[1][:0:-1])
    return []


def cycle_error(document: Document, cycle: list[str]) -> ConfigError:
    if str(document.data.get("after")).lower() in map(str.lower, cycle):
        circle = " follows ".join((*cycle[:10], cycle[0]))
        why = f"these jobs would start each other in a circle: {circle}; remove one `after`"
        return document.error([(("after",), why)])
    circle = " reads ".join((*cycle[:10], cycle[0]))
    why = f"these jobs would wait for each other: {circle}; remove one of these inputs"
    return document.error([(("inputs",), why)])
