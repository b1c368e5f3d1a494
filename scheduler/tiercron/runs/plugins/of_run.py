"""The plugin processes of one start of a run, which its tools, its hooks and its items share."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

from tiercron.core.errors import Failed
from tiercron.llm.service import CallService
from tiercron.runs.job_run import JobRun
from tiercron.runs.plugins.host import pinned_chain, sent_as_steps, trust_of
from tiercron.runs.plugins.layout import Plugin, plugins_of
from tiercron.runs.plugins.process import PluginProcess, Registered
from tiercron.store.runtime import Runtime


def _by_start(_: Runtime) -> "dict[AsyncExitStack, RunPlugins]":
    return {}


class RunPlugins:
    def __init__(self, run: JobRun) -> None:
        self._home, self._env = run.runtime.home, run.job.env
        self._current: dict[Plugin, PluginProcess] = {}
        self._replaced: list[PluginProcess] = []

    @staticmethod
    def of(run: JobRun) -> "RunPlugins":
        # An item's part of a run has the run's own `closing`.
        shared = run.runtime.shared(_by_start)
        if run.closing not in shared:
            shared[run.closing] = plugins = RunPlugins(run)
            run.closing.callback(shared.pop, run.closing)
            run.closing.push_async_callback(plugins._close)
        return shared[run.closing]

    async def installed(self) -> list[Plugin]:
        return await asyncio.to_thread(plugins_of, self._home.root)

    async def load(self, plugin: Plugin) -> Registered | Failed:
        try:
            return await self._process(plugin).registered()
        except Failed as error:
            return error

    async def call(self, plugin: Plugin, run: JobRun, key: str, order: Mapping[str, object]) -> Any:
        """Its calls of `ctx.llm` are steps of `run` under `key`. See `PluginProcess.call`."""
        trust, send = trust_of(self._home, plugin), sent_as_steps(run, key)
        service = CallService(run.gateway, run.plan.bounds, pinned_chain(run), trust, send)
        return await self._process(plugin).call(order, service, run.caller, run.job.timeout)

    def _process(self, plugin: Plugin) -> PluginProcess:
        if not (old := self._current.get(plugin)) or not old.usable:
            self._replaced += [old] if old else []
            self._current[plugin] = PluginProcess(self._home, plugin, self._env)
        return self._current[plugin]

    async def _close(self) -> None:
        await asyncio.gather(*(each.close() for each in (*self._current.values(), *self._replaced)))


def session_keywords(run: JobRun) -> dict[str, str]:
    """How Hermes tells a plugin which conversation a call belongs to. Each item is one."""
    parts = "cron", run.job.name, str(run.caller.run_id or 0), *run.prefix.split("/")
    session = "_".join(filter(None, parts))
    return {"session_id": session, "task_id": session}
