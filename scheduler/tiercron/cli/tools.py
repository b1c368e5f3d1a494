"""`tiercron tools`."""

import sys
from dataclasses import asdict

import click

from tiercron.cli.common import current_home, json_option, print_json, print_table, say
from tiercron.cli.work import with_engine
from tiercron.config.catalog import load_job
from tiercron.config.job import Job
from tiercron.core.errors import Failed
from tiercron.core.frozen import frozen
from tiercron.engine.assembly import Engine
from tiercron.runs.job_run import JobRun
from tiercron.runs.plugins.layout import plugins_of
from tiercron.runs.plugins.listing import load_once
from tiercron.runs.tools.toolset import Effect

_ABOUT = 100


@frozen
class _Row:
    name: str
    source: str
    effect: Effect
    confirm: bool | None
    """None without a job."""
    description: str


@click.command()
@click.argument("name", metavar="[JOB]", required=False)
@json_option
def tools(name: str | None, as_json: bool) -> None:
    """List the tools that a job would be offered, or all that servers and plugins have.

    It starts the MCP servers and loads the plugins, and calls no tool and no model.
    """
    home, errors = current_home(), list[str]()
    job = load_job(home, name) if name else None
    rows = with_engine(
        home,
        "Asking for the tools",
        lambda engine: _of_job(engine, job) if job else _of_home(engine, errors),
    )
    if as_json:
        print_json({"tools": [asdict(row) for row in rows], "errors": errors})
    else:
        _print(rows, job)
        for error in errors:
            say(f"error: {error}", "red", err=True)
    sys.exit(1 if errors else 0)


async def _of_job(engine: Engine, job: Job) -> list[_Row]:
    from tiercron.runs.agent.agent import Agent

    run = JobRun(engine.runtime, engine.gateway, job, engine.runtime.clock())
    async with run.closing:
        granted = await Agent(run).toolbox.tools()
    return [
        _Row(name, t.source, t.offered.effect, name in job.confirm, t.offered.tool.description)
        for name, t in granted.items()
    ]


async def _of_home(engine: Engine, errors: list[str]) -> list[_Row]:
    """Each tool has the name by which a job asks for it."""
    home, rows = engine.runtime.home, list[_Row]()
    if home.settings.mcp_servers:
        from tiercron.runs.tools.mcp.servers import in_words
        from tiercron.runs.tools.mcp.survey import survey

        for server in await survey(engine.runtime, home.settings.mcp_servers):
            errors += [in_words(server.name, server.fault)] if server.fault else []
            rows += (
                _Row(name, f"mcp.{server.name}", offered.effect, None, offered.tool.description)
                for name, offered in server.tools.items()
            )
    for plugin in plugins_of(home.root):
        found = await load_once(home, {}, plugin)
        if isinstance(found, Failed):
            errors.append(str(found))
        else:
            about = found.tools.items()
            rows += (
                _Row(name, plugin.label, Effect.ACTS, None, t.description) for name, t in about
            )
    return rows


def _print(rows: list[_Row], job: Job | None) -> None:
    if not rows:
        say(f"{job.name} has no tools." if job else "No MCP server or plugin offers a tool.")
        return
    table = []
    for row in rows:
        about = row.description.strip().partition("\n")[0].partition(". ")[0]
        about = about if len(about) <= _ABOUT else about[: _ABOUT - 1] + "…"
        confirm = ["yes" if row.confirm else "no"] if job else []
        table.append((row.name, row.source, row.effect, *confirm, about))
    print_table(("Tool", "From", "Effect", *(["Confirm"] if job else []), "Does"), table)
