"""The words of alerts, reminders and recovery notices. Pure."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from shlex import quote

from tiercron.alerts.subjects import Kind, split
from tiercron.core.clock import span, wall
from tiercron.core.items import count_of
from tiercron.store.incidents import RESET, jobs_of
from tiercron.store.tables import Incident

_MOST = 20
_RANK = {kind: rank for rank, kind in enumerate(Kind)}
_NAMES = {
    Kind.POOL: "the {} pool",
    Kind.BUDGET: "the budget",
    Kind.MODEL: "{}",
    Kind.NO_KEY: "{}",
    Kind.SERVER: "the MCP server {}",
    Kind.BLOCKED: "job {}",
    Kind.FAILED: "job {}",
    Kind.ACTION: "the actions of job {}",
    Kind.TOOLS: "the tools of job {}",
    Kind.SOURCE: "the sources of job {}",
    Kind.INTERRUPTED: "interrupted jobs",
    Kind.MISSED: "the schedule",
    Kind.LABEL: "label {}",
    Kind.WAITING: "waiting jobs",
    Kind.OVERLAP: "job {}",
    Kind.KEY: "key {}",
    Kind.PREFLIGHT: "preflight {}",
    Kind.FILE: "{}",
    Kind.TARGET: "delivery to {}",
}

JobsShown = Callable[[Incident], Mapping[str, str]]
"""Those of an incident's jobs that the reader is told about."""


def alert(
    incidents: Sequence[Incident], zone: tzinfo, jobs: JobsShown = jobs_of
) -> tuple[str, str]:
    shown = in_brief(incidents)
    parts = [_join(f"{i.title}.", i.body, affected(i, jobs)) for i in shown[:_MOST]]
    return _message(shown[0].title, parts, len(shown))


def reminder(
    incidents: Sequence[Incident], zone: tzinfo, jobs: JobsShown = jobs_of
) -> tuple[str, str]:
    shown = in_brief(incidents)
    parts = [
        _join(f"{i.title}, since {wall(i.opened_at, zone)}.", i.body, affected(i, jobs))
        for i in shown[:_MOST]
    ]
    return _message(f"reminder: {shown[0].title}", parts, len(shown))


def recovery(
    incidents: Sequence[Incident],
    zone: tzinfo,
    jobs: JobsShown = jobs_of,
    items_left: Mapping[str, Mapping[str, int]] = {},
) -> tuple[str, str]:
    """`items_left` counts, by an incident's subject and job, the items that later runs leave."""
    shown = in_brief(incidents)
    parts = []
    for incident in shown[:_MOST]:
        lasted = span(max(1, (incident.healed_at or 0) - incident.opened_at))
        how = "It is no longer in use" if incident.removed else "It works again"
        if incident.body == RESET:
            how = "It has not been refused since it was reset"
        when = f"{how}, {lasted} after {wall(incident.opened_at, zone)}."
        hidden = jobs_of(incident).keys() - jobs(incident)
        left = items_left.get(incident.subject, {})
        for job in [job for job in left if left[job] and job not in hidden][:_MOST]:
            when += f" {_about_items(split(incident.subject)[0], job, left[job])}"
        parts.append(_join(f"Over: {incident.title}.", when, affected(incident, jobs)))
    kind, name = split(shown[0].subject)
    return _message(f"{_NAMES[kind].format(name)} recovered", parts, len(shown))


def _about_items(kind: Kind, job: str, count: int) -> str:
    if kind is Kind.TOOLS:
        return f"But {count_of(count)} marked done although its tools failed. {how_to_redo(job)}"
    return f"But {count_of(count)} set aside: see `tiercron items {quote(job)}`."


def how_to_redo(job: str) -> str:
    return (
        f"`tiercron items {quote(job)} --tools-failed` lists them. With `--forget-all`, the next "
        "run does them again, and may repeat an action that did work for them."
    )


def affected(incident: Incident, shown: JobsShown = jobs_of) -> str:
    """The incident's jobs, a line for each thing that became of them."""
    by_fate: dict[str, list[str]] = defaultdict(list)
    for job, fate in shown(incident).items():
        by_fate[fate].append(job)
    lines = [
        f"- {', '.join(jobs[:_MOST])}{_more(len(jobs) - _MOST)}" + (f": {fate}" if fate else "")
        for fate, jobs in by_fate.items()
    ]
    rest = f"-{_more(len(lines) - _MOST)}" if len(lines) > _MOST else ""
    return _join("Jobs affected:", *lines[:_MOST], rest) if lines else ""


def gravest_first(incidents: Sequence[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda it: (bool(it.healed_at), _RANK[split(it.subject)[0]]))


def in_brief(incidents: Sequence[Incident]) -> list[Incident]:
    """Gravest first. An exhausted pool speaks for its keys."""
    about = [(*split(incident.subject), incident) for incident in gravest_first(incidents)]
    pools = {name.partition("/")[0] for kind, name, _ in about if kind is Kind.POOL}
    return [i for k, name, i in about if k is not Kind.KEY or name.partition("/")[0] not in pools]


def _message(title: str, parts: list[str], count: int) -> tuple[str, str]:
    if count > len(parts):
        parts.append(f"And {count - len(parts)} more: see `tiercron alerts`.")
    return f"tiercron: {title}" + (f" (+{count - 1} more)" if count > 1 else ""), "\n\n".join(parts)


def _more(count: int) -> str:
    return f" and {count} more" if count > 0 else ""


def _join(*lines: str) -> str:
    return "\n".join(filter(None, lines))
