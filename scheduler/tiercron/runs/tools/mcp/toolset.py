"""The tools of one server, as one job may use them."""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mcp import types

from tiercron.alerts.subjects import Kind
from tiercron.config.mcp import McpGrant, McpServer
from tiercron.core.errors import Failed, NotNow
from tiercron.core.hashes import text_hash
from tiercron.core.messages import Tool
from tiercron.core.outcomes import Status
from tiercron.core.redaction import redact
from tiercron.runs.job_run import JobRun
from tiercron.runs.tools.mcp import faults
from tiercron.runs.tools.mcp.connection import Connection
from tiercron.runs.tools.mcp.faults import Lost, Refused, TimedOut, Unavailable
from tiercron.runs.tools.mcp.results import output_of
from tiercron.runs.tools.mcp.sampling import Sampler
from tiercron.runs.tools.mcp.servers import (
    FIRST_PAUSE,
    START_WITHIN,
    Lease,
    Outage,
    Servers,
    in_words,
    with_last_output,
)
from tiercron.runs.tools.toolset import Effect, OfferedTool, ToolOutput, ToolUse
from tiercron.store.incidents import IncidentEvent

_LONGEST_NAME = 64
_LONGEST_DESCRIPTION = 8000
_MOST_NAMED = 60


def offered_name(server: str, tool: str) -> str:
    """It depends on no other tool, so a name in `confirm` never comes to mean another one."""
    name = f"{server}__{tool}"
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if safe == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{safe[: _LONGEST_NAME - 9]}_{text_hash(tool, 8)}"


def offer(name: str, server: McpServer, tool: types.Tool) -> OfferedTool:
    hints = tool.annotations or types.ToolAnnotations()
    effect = Effect.IDEMPOTENT if hints.idempotent_hint else Effect.ACTS
    about = redact(tool.description or tool.title or "")[:_LONGEST_DESCRIPTION]
    return OfferedTool(
        Tool(offered_name(name, tool.name), about, tool.input_schema),
        Effect.READS if hints.read_only_hint else effect,
        leaves=not server.trusted,
    )


class McpTools:
    def __init__(self, run: JobRun, name: str, grant: McpGrant) -> None:
        """Raises Failed if the server is no longer in the settings."""
        server = run.runtime.home.settings.mcp_servers.get(name)
        if server is None:
            raise Failed(f"the MCP server {name} is no longer under `mcp_servers`")
        self._run, self._name, self._server, self._grant = run, name, server, grant
        self._lease = Lease(run.runtime, name, server)
        self._servers = run.runtime.shared(Servers)
        self._listing = asyncio.Lock()
        self._granted: dict[str, tuple[str, OfferedTool]] = {}
        """By the name that the model uses: the server's own name, and the tool."""
        self._sampled = defaultdict[str, set[str]](set)
        run.closing.callback(self._lease.release)

    async def list(self) -> Sequence[OfferedTool]:
        async with self._listing:
            if not self._granted:
                self._granted = self._choose(await self._all_tools())
        return [offered for _, offered in self._granted.values()]

    async def _all_tools(self) -> Sequence[types.Tool]:
        outage = self._servers.outage(self._name, self._server)
        # A fix, such as a login, may have been made just now, and a try costs no process.
        paused = outage and not outage.only_calls and not outage.fault.fix
        if outage and paused and self._run.runtime.clock() < outage.retry_at:
            raise await self._report(outage)
        try:
            tools = await self._lease.tools(min(START_WITHIN, self._run.job.timeout))
        except Unavailable as fault:
            raise await self._down(fault, only_calls=False) from None
        if not (outage and outage.only_calls):
            self._note_success()
        return tools

    def _choose(self, tools: Sequence[types.Tool]) -> dict[str, tuple[str, OfferedTool]]:
        found = {tool.name: offer(self._name, self._server, tool) for tool in tools}
        if isinstance(self._grant, tuple):
            if missing := [name for name in self._grant if name not in found]:
                raise self._lacks(f"has no tool {', '.join(missing)}", tools)
            chosen = [*self._grant]
        else:
            # In a fixed order, so that a provider's cache holds from run to run.
            every = self._grant == "all"
            chosen = sorted(n for n, tool in found.items() if every or tool.effect is Effect.READS)
        if not chosen:
            raise self._lacks("marks no tool as read-only" if tools else "has no tools", tools)
        granted = {found[name].tool.name: (name, found[name]) for name in chosen}
        if len(granted) < len(chosen):
            raise self._lacks("has two tools that would get the same name", tools)
        return granted

    def _lacks(self, what: str, tools: Sequence[types.Tool]) -> Failed:
        names = sorted(tool.name[:128] for tool in tools)
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        fix = f"; tools.mcp.{self._name} may list these: {', '.join(names[:_MOST_NAMED])}{more}"
        return Failed(f"the MCP server {self._name} {what}{fix if names else ''}")

    async def call(self, use: ToolUse) -> ToolOutput:
        deadline = asyncio.get_running_loop().time() + self._run.job.timeout
        await self.list()
        if use.name not in self._granted:
            return self._error("no longer offers this tool.")
        tool, offered = self._granted[use.name]
        repeatable = offered.effect is not Effect.ACTS
        sampler = Sampler(use, self._sampled[use.run.prefix])
        try:
            output = await self._call(use, tool, offered.effect, sampler, deadline)
        finally:
            await sampler.close()
        if (failure := sampler.failure) is None:
            return output
        if not isinstance(failure, Failed) or (repeatable and isinstance(failure, NotNow)):
            raise failure
        note = f"[The server asked for a model's help, and got none: {failure}]"
        return replace(output, text=f"{output.text}\n{note}")

    async def _call(
        self, use: ToolUse, tool: str, effect: Effect, sampler: Sampler, deadline: float
    ) -> ToolOutput:
        # A model may write half of a character, which cannot be sent.
        arguments = json.loads(
            json.dumps(use.arguments, ensure_ascii=False).encode(errors="replace")
        )
        may_repeat = True
        while True:
            connection = self._lease.connection()
            connection.saw_sensitive |= bool(use.run.caller.sensitive_reason)
            start = min(START_WITHIN, (deadline - asyncio.get_running_loop().time()) / 2)
            try:
                result = await connection.call(tool, arguments, sampler, start, deadline)
            except faults.Busy as fault:
                soon = self._run.runtime.clock() + FIRST_PAUSE
                raise NotNow(in_words(self._name, fault), soon) from None
            except Unavailable as fault:
                if not (may_repeat and isinstance(fault, faults.SessionEnded)):
                    told = with_last_output(fault, connection)
                    raise await self._down(told, only_calls=connection.started) from None
            except Lost as fault:
                # A new connection shows whether the server is down, or only this call fails.
                self._lease.retire(connection)
                if effect is Effect.ACTS or isinstance(fault, TimedOut) or not may_repeat:
                    return self._lost(fault, connection, effect)
            except Refused as fault:
                return self._error(f"{fault.why}.")
            else:
                self._note_success()
                return output_of(result)
            may_repeat = False

    def _lost(self, fault: Lost, connection: Connection, effect: Effect) -> ToolOutput:
        words = "" if connection.saw_sensitive else connection.last_output
        told = self._error(f"{fault.why}{words and f' ({words})'}.")
        return replace(told, unknown=effect is not Effect.READS)

    def _error(self, what: str) -> ToolOutput:
        return ToolOutput(f"The MCP server {self._name} {what}", is_error=True)

    def _note_success(self) -> None:
        self._servers.outages.pop(self._name, None)
        self._run.gateway.tracker.heal([Kind.SERVER.of(self._name)])

    async def _down(self, fault: Unavailable, *, only_calls: bool) -> Failed:
        outage = self._servers.note_outage(self._name, self._server, fault, only_calls=only_calls)
        return await self._report(outage)

    async def _report(self, outage: Outage) -> Failed:
        """All the runs that it stops are listed under one incident."""
        run, fault, subject = self._run, outage.fault, Kind.SERVER.of(self._name)
        waits = not isinstance(fault, faults.Misconfigured)
        if not run.caller.trial:
            fix = fault.fix or "see `tiercron doctor`; runs wait for it until their deadline"
            body = redact(f"It {fault.why}.\nFix: {fix}.")
            jobs = {run.job.name: str(Status.WAITING if waits else Status.FAILED)}
            title = f"the MCP server {self._name} cannot be used"
            await run.gateway.tracker.report(IncidentEvent(subject, title, body, jobs))
        reason = in_words(self._name, fault)
        if waits:
            return NotNow(reason, outage.retry_at, causes=(subject,))
        return Failed(reason, causes=(subject,))
