"""The toolsets that a job names. Each is imported only for a job that uses it."""

from tiercron.runs.job_run import JobRun
from tiercron.runs.tools.toolset import Toolset


def toolsets(run: JobRun) -> dict[str, Toolset]:
    """By where the job names each, such as `files` or `mcp.git`. Making one starts nothing."""
    found: dict[str, Toolset] = {}
    if not (tools := run.job.tools):
        return found
    if tools.files:
        from tiercron.runs.tools.files import Files

        found["files"] = Files(run, tools.files)

    if tools.shell:
        from tiercron.runs.tools.shell.tool import ShellTool

        found["shell"] = ShellTool(run, tools.shell)

    if tools.fetch:
        from tiercron.runs.tools.fetch import Fetch

        found["fetch"] = Fetch(run, tools.fetch)

    for server, grant in tools.mcp.items():
        from tiercron.runs.tools.mcp.toolset import McpTools

        found[f"mcp.{server}"] = McpTools(run, server, grant)

    if tools.plugins:
        from tiercron.runs.tools.plugins import PluginTools

        found["plugins"] = PluginTools(run)

    return found
