"""All the tools of one start of a run, by the names that the model calls them."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tiercron.config.problems import suggest
from tiercron.config.skills import AUTO
from tiercron.core.errors import Failed
from tiercron.llm.structured import schema_check
from tiercron.runs.agent.results import ReadMore
from tiercron.runs.job_run import JobRun
from tiercron.runs.tools.granted import toolsets
from tiercron.runs.tools.toolset import OfferedTool, Toolset

FILES, READ_MORE = "files", "read_more"
_SKILLS = "skills"


@dataclass(frozen=True)
class GrantedTool:
    offered: OfferedTool
    toolset: Toolset
    source: str
    """Where the job names it, such as `files` or `mcp.git`."""

    @cached_property
    def faults_of(self) -> Callable[[Any], str]:
        try:
            return schema_check(self.offered.tool.schema)
        except ValueError:  # Its author's schema is no schema, so the tool has to judge.
            return schema_check(None)


class Toolbox:
    def __init__(self, run: JobRun, more: Mapping[str, Toolset] = {}) -> None:
        self._run, self._toolsets = run, {**toolsets(run), **more}
        if self._toolsets.keys() - {FILES}:  # The tools for files read on by themselves.
            self._toolsets[READ_MORE] = ReadMore()
        self._lock = asyncio.Lock()
        self._found: dict[str, GrantedTool] | Failed | None = None
        self.skills: tuple[str, ...] = ()
        """Known once the tools are."""

    async def tools(self) -> dict[str, GrantedTool]:
        """Asks each toolset once. Raises NotNow or Failed."""
        if self._found is None:
            async with self._lock:
                try:
                    self._found = await self._list() if self._found is None else self._found
                except Failed as error:
                    self._found = error
        if isinstance(self._found, Failed):
            raise self._found
        return self._found

    async def _list(self) -> dict[str, GrantedTool]:
        run, found = self._run, dict[str, GrantedTool]()
        if run.job.skills:
            from tiercron.runs.tools import skills

            named = tuple(name for name in run.job.skills if name != AUTO)
            self.skills = await skills.chosen(run) if run.row else named  # A dry run asks no model.
            self._toolsets[_SKILLS] = skills.SkillFiles(run, self.skills)
        for source, toolset in self._toolsets.items():
            for offered in await toolset.list():
                if other := found.get(name := offered.tool.name):
                    raise Failed(f"tools: {other.source} and {source} both have a tool {name}")
                found[name] = GrantedTool(offered, toolset, source)
        # A name with a slip in it would let the real tool run with nobody asked.
        for name in set(run.job.confirm) - found.keys():
            raise Failed(f"confirm: the job has no tool {name!r}{suggest(name, found)}")
        return found
