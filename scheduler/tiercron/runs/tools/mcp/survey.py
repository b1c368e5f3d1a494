"""Ask each of a home's servers for its tools, outside any run."""

import asyncio
from collections.abc import Iterable

from tiercron.core.frozen import frozen
from tiercron.runs.tools.mcp.faults import Unavailable
from tiercron.runs.tools.mcp.servers import Lease
from tiercron.runs.tools.mcp.toolset import offer
from tiercron.runs.tools.toolset import OfferedTool
from tiercron.store.runtime import Runtime


@frozen
class ServerReport:
    name: str
    tools: dict[str, OfferedTool]
    """By the server's own name for each, which a job's list uses."""
    revision: str | None = None
    """Of the protocol."""
    fault: Unavailable | None = None


async def survey(runtime: Runtime, names: Iterable[str]) -> list[ServerReport]:
    async def ask(name: str) -> ServerReport:
        server = runtime.home.settings.mcp_servers[name]
        lease = Lease(runtime, name, server)
        try:
            tools = {tool.name: offer(name, server, tool) for tool in await lease.tools()}
            return ServerReport(name, tools, lease.revision)
        except Unavailable as fault:
            return ServerReport(name, {}, fault=fault)
        finally:
            lease.release()

    return await asyncio.gather(*map(ask, names))
