"""Which plugin has which command, tool or hook. Only a child process ever imports a plugin."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from tiercron.config.home import Home
from tiercron.config.problems import closest, suggest
from tiercron.core.errors import Failed
from tiercron.core.frozen import frozen
from tiercron.runs.plugins.layout import Plugin, plugins_of
from tiercron.runs.plugins.process import PluginProcess, Registered

Load = Callable[[Plugin], Awaitable[Registered | Failed]]


@frozen
class Command:
    plugin_id: str
    description: str
    args_hint: str


@frozen
class CommandList:
    commands: Mapping[str, Command]
    errors: Mapping[str, str]
    """By the plugin's file or folder."""
    ignored: Mapping[str, list[str]]
    """What each registers that has no effect here."""


class UnknownCommand(Failed):
    """No plugin registers this command."""

    exit_code = 2


_Started = dict[Plugin, PluginProcess]
_Variables = frozenset[tuple[str, str]]
_known: dict[Path, tuple[object, dict[_Variables, Registered | Failed]]] = {}


async def list_commands(home: Home) -> CommandList:
    plugins = await asyncio.to_thread(plugins_of, home.root)
    commands: dict[str, Command] = {}
    owners: dict[str, Plugin] = {}
    errors: dict[str, str] = {}
    ignored: dict[str, list[str]] = {}

    async def load(plugin: Plugin) -> Registered | Failed:
        # One that loads with some job's variables is not broken.
        tried = sorted(_loads_of(plugin).values(), key=lambda each: isinstance(each, Failed))
        return tried[0] if tried else await load_once(home, {}, plugin)

    for plugin, found in zip(plugins, await asyncio.gather(*map(load, plugins)), strict=True):
        if isinstance(found, Failed):
            errors[plugin.label] = str(found)
            continue
        if found.ignored:
            ignored[plugin.label] = found.ignored
        for name, about in found.commands.items():
            commands.setdefault(name, Command(plugin.id, **about))
            if (first := owners.setdefault(name, plugin)) is not plugin:
                errors[plugin.label] = clash(name, first, plugin)
    return CommandList(commands, errors, ignored)


@asynccontextmanager
async def owner_process(
    home: Home, command: str, env: Mapping[str, str]
) -> AsyncIterator[PluginProcess]:
    """A process of the plugin that has this command. One that was loaded to find it goes on."""
    started: _Started = {}
    try:
        plugin = await owner(home, command, env, started)
        await asyncio.gather(*(started[p].close(at_once=True) for p in started if p != plugin))
        started[plugin] = started.get(plugin) or PluginProcess(home, plugin, env)
        yield started[plugin]
    finally:
        await asyncio.gather(*(process.close() for process in started.values()))


async def owner(
    home: Home, command: str, env: Mapping[str, str], keep: _Started | None = None
) -> Plugin:
    """The plugin that has this command. `keep` is as for `load_once`."""
    load = partial(load_once, home, env, keep=keep)
    plugins = await asyncio.to_thread(plugins_of, home.root)
    owners, loaded = await search(plugins, command, load, lambda _, has: command in has.commands)
    if len(owners) > 1:
        raise Failed(clash(command, *list(owners)[:2]))
    if owners:
        return next(iter(owners))
    names = sorted(name for has in loaded if not isinstance(has, Failed) for name in has.commands)
    close = closest(command, names)
    others = f"there are: {', '.join(names)}" if names else "register it in a file in plugins/"
    hint = f"did you mean {close}?" if close else others
    raise UnknownCommand(f"no plugin has the command {command}; {hint}{not_loaded(loaded)}")


async def search(
    plugins: Sequence[Plugin], name: str, load: Load, has_it: Callable[[Plugin, Registered], bool]
) -> tuple[dict[Plugin, Registered], list[Registered | Failed]]:
    """The plugins that have something of this name, and all that were loaded to find them.

    It does not wait for others that hang. If the likely owner is broken, it raises that error.
    """
    likely = [plugin for plugin in plugins if plugin.quotes(name) or name in plugin.names]
    found: dict[Plugin, Registered | Failed] = {}
    owners: dict[Plugin, Registered] = {}

    async def look_at(plugin: Plugin) -> None:
        has = found[plugin] = await load(plugin)
        if not isinstance(has, Failed) and has_it(plugin, has):
            owners[plugin] = has

    await asyncio.gather(*map(look_at, likely))
    broken = next((e for plugin in likely if isinstance(e := found[plugin], Failed)), None)
    others = [asyncio.create_task(look_at(p)) for p in plugins if not owners and p not in likely]
    try:
        # The name may be computed. If its likely owner is broken, that is the better guess.
        for loading in asyncio.as_completed(others, timeout=2 if broken else None):
            with suppress(TimeoutError):
                await loading
            if owners:
                break
    finally:
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
    if broken and not owners:
        raise broken
    return {p: owners[p] for p in plugins if p in owners}, list(found.values())


def named(plugins: Sequence[Plugin], name: str) -> Plugin:
    """By its id, its folder's name or the name in its manifest. Raises Failed."""
    wanted = name.removesuffix(".py")
    found = [p for p in plugins if p.id == wanted] or [p for p in plugins if wanted in p.names]
    if len(found) > 1:
        raise Failed(f"{found[0].label} and {found[1].label} are both called {name}; rename one")
    if not found:
        hint = suggest(name, (plugin.id for plugin in plugins))
        raise Failed(f"there is no plugins/{wanted}.py or plugins/{wanted}/plugin.yaml{hint}")
    return found[0]


def clash(name: str, first: Plugin, second: Plugin) -> str:
    return f"{first.label} and {second.label} both register {name}; rename one"


def not_loaded(loaded: Sequence[Registered | Failed]) -> str:
    return "".join(f"; not loaded: {each}" for each in loaded if isinstance(each, Failed))


def _loads_of(plugin: Plugin) -> dict[_Variables, Registered | Failed]:
    if plugin.path not in _known or _known[plugin.path][0] != plugin.stamp:
        _known[plugin.path] = plugin.stamp, {}
    return _known[plugin.path][1]


async def load_once(
    home: Home, env: Mapping[str, str], plugin: Plugin, keep: _Started | None = None
) -> Registered | Failed:
    """What it registers with these variables, remembered until its code changes.

    If a process had to be started and has loaded, it is left running in `keep`.
    """
    loads, key = _loads_of(plugin), frozenset(env.items())
    # A broken plugin is tried again: a missing library may have been installed since.
    if not isinstance(loads.get(key), Registered):
        process = PluginProcess(home, plugin, env)
        try:
            loads[key] = await process.registered()
            if keep is not None:
                keep[plugin] = process
        except Failed as error:
            loads[key] = error
        finally:
            if plugin not in (keep or ()):
                await process.close(at_once=True)
    return loads[key]
