"""What `check` can tell of a job's `confirm` without starting a server."""

from collections.abc import AsyncIterator

from tiercron.alerts.confirmations import asked_targets
from tiercron.config.home import Home
from tiercron.config.job import Job
from tiercron.config.problems import Fault, quoted, suggest
from tiercron.config.skills import READ_SKILL_FILE
from tiercron.core.errors import Failed
from tiercron.runs.agent.toolbox import FILES, READ_MORE
from tiercron.runs.tools.plugins import tool_names

_OWN = {
    "files": ("list_files", "read_file", "search_files"),
    "shell": ("shell",),
    "fetch": ("fetch",),
    "delegate": ("delegate",),
}


async def confirm_faults(home: Home, job: Job) -> AsyncIterator[tuple[Fault, bool]]:
    """Each with whether it fails a run."""
    if not job.confirm:
        return
    if not asked_targets(home.settings, job):
        why = "no target gets alerts, so nobody would be asked, and the run would wait until its "
        yield (("confirm",), why + "deadline; add one under `targets`, and to `alerts.to`"), False
    try:
        known = [*_names(job), *await tool_names(home, job)]
    except Failed:  # The check of plugins says why.
        return
    grants = job.tools.mcp if job.tools else {}
    open_ended = [f"{server}__" for server, grant in grants.items() if isinstance(grant, str)]
    reads_more = any(value for kind, value in job.tools or () if kind != FILES)
    for index, name in enumerate(job.confirm):
        if (
            name in known
            or name.startswith(tuple(open_ended))
            or (name == READ_MORE and reads_more)
        ):
            continue
        hint = suggest(name, known)
        if meant := [each for each in known if each.endswith(f"__{name}")]:
            hint = suggest(meant[0], meant)
        elif open_ended and "did you mean" not in hint:
            hint = f"; a server's tool is written {open_ended[0]}NAME, as `tiercron tools` lists it"
        yield (("confirm", index), f"the job has no tool {quoted(name)}{hint}"), True


def _names(job: Job) -> list[str]:
    names = [name for kind, own in _OWN.items() if getattr(job.tools, kind, None) for name in own]
    for server, grant in job.tools.mcp.items() if job.tools else ():
        if not isinstance(grant, str):
            from tiercron.runs.tools.mcp.toolset import offered_name

            names += (offered_name(server, tool) for tool in grant)
    return names + [READ_SKILL_FILE] * bool(job.skills)
