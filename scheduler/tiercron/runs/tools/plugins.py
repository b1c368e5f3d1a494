"""The tools that plugins register with `ctx.register_tool`."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tiercron.config.home import Home
from tiercron.config.job import Job
from tiercron.config.problems import Fault, Place, suggest
from tiercron.core.errors import Failed
from tiercron.core.messages import Image, Tool
from tiercron.llm.requests import DATA_URL
from tiercron.llm.structured import schema_check
from tiercron.runs.job_run import JobRun
from tiercron.runs.plugins.layout import Plugin, plugins_of
from tiercron.runs.plugins.listing import Load, clash, load_once, named, not_loaded, search
from tiercron.runs.plugins.of_run import RunPlugins, session_keywords
from tiercron.runs.plugins.process import PluginTool, Raised, Registered, Unfinished
from tiercron.runs.tools.pictures import output_of_parts, picture_in_base64
from tiercron.runs.tools.toolset import Effect, OfferedTool, ToolOutput, ToolUse

Granted = dict[str, tuple[Plugin, PluginTool]]


class PluginTools:
    def __init__(self, run: JobRun) -> None:
        self._run = run
        self._lock = asyncio.Lock()
        self._granted: Granted | None = None

    async def _tools(self) -> Granted:
        async with self._lock:
            if self._granted is None:
                plugins, granted = RunPlugins.of(self._run), Granted()
                installed = await plugins.installed()
                for name in self._run.job.tools.plugins if self._run.job.tools else ():
                    _add(granted, await _tools_called(name, installed, plugins.load))
                self._granted = granted
            return self._granted

    async def list(self) -> Sequence[OfferedTool]:
        run, offered = self._run, []
        for name, (plugin, about) in (await self._tools()).items():
            available = False
            with suppress(Raised):  # As in Hermes, a check that raises says no.
                available = await RunPlugins.of(run).call(plugin, run, "tools", {"check": name})
            if available:
                tool = Tool(name, about.description, about.parameters)
                offered.append(OfferedTool(tool, Effect.ACTS))
            else:
                why = f"the tool {name} was not offered: its check_fn in {plugin.label} says no"
                run.notices.append(why)
        return offered

    async def call(self, use: ToolUse) -> ToolOutput:
        keywords = session_keywords(use.run) | {"user_task": use.run.job.prompt}
        order = {"tool": use.name, "args": use.arguments, "keywords": keywords}
        try:
            if not (found := (await self._tools()).get(use.name)):
                raise Failed(f"no plugin of this job has {use.name} any more")
            return _output(await RunPlugins.of(use.run).call(found[0], use.run, use.key, order))
        except Raised as error:
            why = f"The tool failed at {str(error).partition(': ')[0]}: {error.words}"
        except Unfinished as error:
            why = f"{error}. The outcome is unknown: the tool may have done its work."
            return ToolOutput(why, is_error=True, unknown=True)
        except Failed as error:  # NotNow too: the handler has begun, and must not run again.
            why = f"The tool failed: {error}"
        return ToolOutput(why, is_error=True)


def _output(value: Any) -> ToolOutput:
    if isinstance(value, str):
        return ToolOutput(value, is_error=bool(error_in(value)))
    return output_of_parts([_part(part) for part in value.get("content") or ()])


def _part(part: object) -> str | Image:
    match part:
        case {"text": str(text)}:
            return text
        case {"image_url": {"url": str(url)}} if start := DATA_URL.match(url):
            unusable = "[an image that is damaged, too large, or not a PNG, JPEG, GIF or WebP]"
            return picture_in_base64(url[start.end() :]) or unusable
    return "[a part that is neither text nor an image's data]"


def error_in(result: str) -> str | None:
    """A tool written for Hermes reports an error as JSON with an `error`, or `success: false`."""
    with suppress(ValueError, RecursionError):
        may_be = '"error"' in result or '"success"' in result
        if may_be and isinstance(data := json.loads(result), dict):
            if data.get("error"):
                return str(data["error"])
            if data.get("success") is False:
                return result
    return None


async def _tools_called(name: str, plugins: Sequence[Plugin], load: Load) -> Granted:
    """The tool of this name, or else all tools of the toolset or plugin. Raises Failed."""

    def group(plugin: Plugin, has: Registered) -> list[str]:
        toolset = [tool for tool, about in has.tools.items() if about.toolset == name]
        return toolset or (list(has.tools) if name in plugin.names else [])

    found, loaded = await search(
        plugins, name, load, lambda plugin, has: name in has.tools or bool(group(plugin, has))
    )
    meant = {plugin: [name] for plugin, has in found.items() if name in has.tools}
    if len(meant) > 1:
        raise Failed(clash(name, *list(meant)[:2]))
    meant = meant or {plugin: group(plugin, has) for plugin, has in found.items()}
    if len(meant) > 1:
        first, second = list(meant)[:2]
        raise Failed(f"{name} may mean {first.label} or {second.label}; list the tools by name")
    if not meant:
        names = [tool for has in loaded if not isinstance(has, Failed) for tool in has.tools]
        hint = suggest(name, sorted(names)) if names else "; add it with ctx.register_tool"
        raise Failed(f"no plugin has the tool {name}{hint}{not_loaded(loaded)}")
    [(plugin, names)] = meant.items()
    for tool in names:
        _check(plugin, tool, found[plugin].tools[tool])
    return {tool: (plugin, found[plugin].tools[tool]) for tool in names}


def _check(plugin: Plugin, name: str, about: PluginTool) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        rule = "use up to 64 letters, digits, _ and -"
        raise Failed(f"{plugin.label}: providers refuse the tool name {name!r}; {rule}")
    try:
        schema_check(about.parameters)
    except ValueError as error:
        raise Failed(f"{plugin.label}: the `parameters` of {name}: {error}") from None


def _add(granted: Granted, more: Granted) -> None:
    for name, (plugin, about) in more.items():
        if (first := granted.setdefault(name, (plugin, about))[0]) != plugin:
            raise Failed(clash(name, first, plugin))


async def tool_names(home: Home, job: Job) -> list[str]:
    """Of all that the job's `plugins` stand for. Raises Failed."""
    plugins, load = plugins_of(home.root), partial(load_once, home, job.env)
    names = job.tools.plugins if job.tools else ()
    return [tool for name in names for tool in await _tools_called(name, plugins, load)]


async def faults(home: Home, job: Job) -> AsyncIterator[tuple[Fault, bool]]:
    """What `check` reports of a job's plugin tools and hooks, each with whether it fails a run."""
    tools = job.tools.plugins if job.tools else ()
    plugins = plugins_of(home.root) if tools or job.hooks else []
    load, granted = partial(load_once, home, job.env), Granted()
    needed: dict[str, Place] = {}

    def need(names: Iterable[str], place: Place) -> None:
        needed.update({name: place for name in names if name not in needed})

    for index, name in enumerate(tools):
        place: Place = "tools", "plugins", index
        try:
            _add(granted, found := await _tools_called(name, plugins, load))
        except Failed as error:
            yield (place, str(error)), True
            continue
        for plugin, about in found.values():
            need([*plugin.requires_env, *about.requires_env], place)
    for index, name in enumerate(job.hooks):
        place = "hooks", index
        try:
            plugin = named(plugins, name)
        except Failed as error:
            yield (place, str(error)), True
            continue
        need(plugin.requires_env, place)
        if isinstance(has := await load(plugin), Failed):
            yield (place, str(has)), True
        elif not has.hooks:
            yield (place, f"{plugin.label} registers no hook that tiercron calls"), False
    for name, place in needed.items():
        if not (job.env.get(name) or home.command_env.get(name)):
            fix = f'add `env: {{{name}: "${{{name}}}"}}` to the job'
            yield (place, f"the plugin needs {name}, and gets nothing from .env; {fix}"), False
