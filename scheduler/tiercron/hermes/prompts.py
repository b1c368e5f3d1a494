"""Give the model what Hermes gave it: the date, other jobs' output, a script's, and the prompt."""

import re
from graphlib import CycleError, TopologicalSorter

from tiercron.config.problems import quoted
from tiercron.hermes.drafts import Draft

_DATE = (
    "Today is {{ slot.strftime('%A, %B %d, %Y') }}. "
    "The time zone is {{ slot.tzinfo }} ({{ slot.strftime('%Z, UTC%z') }})."
)
_MAY_BE_SILENT = "If there is nothing new to report, answer [SILENT] and nothing else."
# Hermes cuts all but a script's output to this length, which bounds what a run costs.
_CUT = "truncate(8000, true, ' [cut short]', 0)"
_PROJECT = (
    "Follow the instructions of the project that you work in:\n"
    "<project>\n{{ inputs.project | truncate(20000, true, ' [cut short]', 0) | trim }}\n</project>"
)


def as_text(prompt: str) -> str:
    """A template that renders as this text."""
    return re.sub(r"\{+[{%#]", lambda tag: f'{{{{ "{tag[0]}" }}}}', prompt)


def link(drafts: list[Draft]) -> None:
    """Turn `context_from` into names. Hermes lets jobs read each other in a circle; we cannot."""
    by_id = {draft.hermes.id: draft for draft in drafts}
    readers = {d.name: d for d in drafts if d.hermes.context_from and not d.hermes.no_agent}
    for draft in readers.values():
        for wanted in draft.hermes.context_from:
            source = draft if wanted.lower() == "self" else by_id.get(wanted)
            if source is None:
                draft.notes.append(f"`context_from` names a job that is not here, {quoted(wanted)}")
            elif source.name not in draft.reads:
                draft.reads.append(source.name)
    while True:
        graph = {name: [n for n in draft.reads if n != name] for name, draft in readers.items()}
        try:
            return TopologicalSorter(graph).prepare()
        except CycleError as error:
            read, reader = error.args[1][:2]
            readers[reader].reads.remove(read)
            readers[reader].disable(f"it no longer reads {read}: they would wait for each other")


def disable_readers(drafts: list[Draft]) -> None:
    """A job that reads a disabled one would fail every time, as that one has no output here."""
    by_name = {draft.name: draft for draft in drafts}
    graph = {d.name: [name for name in d.reads if name != d.name] for d in drafts}
    for name in TopologicalSorter(graph).static_order():
        if stopped := [read for read in graph[name] if not by_name[read].enabled]:
            by_name[name].disable(f"it reads {', '.join(stopped)}, which is disabled")


def write_prompt(draft: Draft) -> None:
    job, blocks = draft.hermes, []
    watches = "monitor" in draft.fields.get("inputs", ())
    if watches or draft.name in draft.reads:
        blocks.append(("This job's last output, if it has run before", f"previous | {_CUT}"))
    for number, name in enumerate((name for name in draft.reads if name != draft.name), 1):
        draft.add("inputs", {f"job{number}": {"job": name}})
        blocks.append((f"The last output of the job {name}", f"inputs.job{number} | {_CUT}"))
        draft.notes.append(f"fails unless {name} has an ok run here, and no failed one since")
    if "script" in draft.fields.get("inputs", ()):
        blocks.append(("The output of a script", "inputs.script"))
    if watches:
        blocks.append(("The watched source, which is new or changed", f"inputs.monitor | {_CUT}"))
    parts = [f"{title}:\n```\n{{{{ {value} | trim }}}}\n```" for title, value in blocks]
    asked = job.prompt or ("" if parts else " ".join(["Use:", *job.skills, job.skill]))
    project = [_PROJECT] if "project" in draft.fields.get("inputs", ()) else []
    draft.fields["prompt"] = "\n\n".join([*project, *parts, as_text(asked)]).strip()
    offer = [_MAY_BE_SILENT] if "deliver_if" in draft.fields else []
    draft.fields["system"] = "\n".join([_DATE, *offer])
