"""The parent's end of a plugin's process; `child` describes the messages."""

import asyncio
import itertools
import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from tiercron.config.home import Home
from tiercron.core.clock import span
from tiercron.core.errors import Failed, NotNow, TiercronError
from tiercron.core.frozen import frozen
from tiercron.core.logs import log
from tiercron.core.process import MAX_INPUT, Child
from tiercron.core.redaction import redact
from tiercron.failover.call import Caller
from tiercron.llm.service import CallService
from tiercron.llm.surface import Ask
from tiercron.runs.plugins.child import ERRORS
from tiercron.runs.plugins.forks import fork
from tiercron.runs.plugins.layout import Plugin

LOAD_TIMEOUT = 15.0

_LONGEST_LINE = 128 * 2**20  # Room for a 20 MiB text in which JSON escapes every character.
_TRACE_KEPT = 8000
_EXIT_GRACE = 2.0
_ASKS_AT_ONCE = 64
_ERRORS_KEPT = 1000
_TICKS = 50
_NO_CALL = "ctx.llm works only until the handler or hook returns"


@frozen
class PluginTool:
    toolset: str
    description: str
    parameters: dict[str, Any]
    requires_env: list[str]


@frozen
class Registered:
    """All that a plugin's `register` asked for."""

    commands: dict[str, dict[str, str]]
    tools: dict[str, PluginTool]
    hooks: dict[str, int]
    """How many callbacks each has."""
    ignored: list[str]


class Raised(Failed):
    """The plugin's code raised an exception."""

    words = ""
    """The exception's own message. It may quote the run's data, so it is for the model alone."""


class Unfinished(Failed):
    """The process died or hung in a call, so nobody knows how much of the call was done."""


@dataclass(slots=True)
class _Call:
    service: CallService
    caller: Caller
    ending: asyncio.Future[dict[str, Any] | None] = field(default_factory=asyncio.Future)
    """Its last message, or None if the process ended first."""
    asks: dict[int, asyncio.Task[None]] = field(default_factory=dict)
    errors: dict[int, Exception] = field(default_factory=dict)


class PluginProcess:
    """It starts when it is made, and takes any number of calls at once."""

    def __init__(self, home: Home, plugin: Plugin, env: Mapping[str, str]) -> None:
        """`env` is laid over the home's `command_env`."""
        self.plugin = plugin
        self.usable = True
        """False once it has ended, or a call has been left hanging in it."""
        self._child: Child | None = None
        self._calls: dict[int, _Call] = {}
        self._numbers = itertools.count()
        self._room = asyncio.Semaphore(_ASKS_AT_ONCE)
        self._loaded = asyncio.Future[Registered | None]()
        self._why_ended = self._failure("was stopped")
        self._life = asyncio.create_task(self._live(home, env))
        self._life.add_done_callback(self._on_end)

    async def registered(self) -> Registered:
        """Raises Failed if it does not load."""
        if registered := await asyncio.shield(self._loaded):
            return registered
        why = self._why_ended
        raise Failed(str(why), output=why.output, quotes=why.quotes)

    async def call(
        self, order: Mapping[str, object], service: CallService, caller: Caller, timeout: float
    ) -> Any:
        """Raises Raised, Unfinished, the uncaught error of `ctx.llm`, or Failed if it never ran."""
        await self.registered()
        if self._life.done():
            raise Failed(str(self._why_ended), output=self._why_ended.output)
        number, call = next(self._numbers), _Call(service, caller)
        self._calls[number] = call
        try:
            self._send(call=number, **order)
            return self._output(call, await self._wait(call, timeout))
        finally:
            del self._calls[number]
            self.usable = self.usable and call.ending.done()
            tasks = list(call.asks.values())
            if not self.usable and not self._calls:  # Other calls may finish beside a hung one.
                tasks.append(self._life)
            await _cancel(tasks)

    async def close(self, *, at_once: bool = False) -> None:
        """Give the plugin a moment to close its files and run its exit handlers."""
        try:
            if self.usable and self._child and self._loaded.done() and not at_once:
                self.usable = False
                self._child.stdin.write_eof()
                await asyncio.wait([self._life], timeout=_EXIT_GRACE)
        finally:
            self.usable = False
            await _cancel([self._life])

    async def _wait(self, call: _Call, timeout: float) -> dict[str, Any]:
        ticks = 0
        while ticks < _TICKS:
            before = set(call.asks)
            if (await asyncio.wait([call.ending], timeout=timeout / _TICKS))[0]:
                if message := call.ending.result():
                    return message
                raise Unfinished(str(self._why_ended), output=self._why_ended.output)
            # A tick spent waiting on one answer is free. Asks that come and go are not, or a
            # plugin that loops would run up a bill until the deadline.
            ticks += before.isdisjoint(call.asks)
        why = f"did not finish within {span(timeout)}; raise `timeout` if it needs longer"
        raise self._failure(why, Unfinished)

    def _output(self, call: _Call, message: dict[str, Any]) -> Any:
        if "crash" in message:
            raise self._raised(message)
        if "uncaught" in message:
            error = call.errors.get(message["uncaught"])
            if isinstance(error, ValueError):
                raise self._failure(f"failed in ctx.llm: {error}")
            raise error or self._failure("failed in ctx.llm")
        return self._storable(message["output"])

    def _storable(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._storable(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._storable(each) for each in value]
        if not isinstance(value, str):
            return value
        data = value.encode(errors="replace")  # A lone surrogate cannot be stored.
        if len(data) > MAX_INPUT:
            raise self._failure("returned more than the limit of 20 MiB")
        return data.decode()

    async def _live(self, home: Home, env: Mapping[str, str]) -> None:
        starting = fork(cwd=home.root, env={**home.command_env, **env}, line_limit=_LONGEST_LINE)
        try:
            async with asyncio.timeout(LOAD_TIMEOUT) as loading, starting as child:
                self._child = child
                try:
                    self._send(load=[str(home.root.absolute()), str(self.plugin.path)])
                    self._load(await self._receive(child))
                    loading.reschedule(None)
                    while True:
                        self._take(await self._receive(child))
                finally:
                    self.usable = False
        except TimeoutError:
            self._why_ended = self._failure(f"did not load within {span(LOAD_TIMEOUT)}")
        except Failed as error:
            self._why_ended = error

    def _load(self, message: dict[str, Any]) -> None:
        if "crash" in message:
            raise self._raised(message)
        loaded = self._storable(message["loaded"])
        tools = {name: PluginTool(**about) for name, about in loaded["tools"].items()}
        self._loaded.set_result(Registered(**loaded | {"tools": tools}))

    def _on_end(self, life: asyncio.Task[None]) -> None:
        self.usable = False
        if not life.cancelled() and (error := life.exception()):
            log("plugin_call_crashed", logging.ERROR, exc_info=error)
            self._why_ended = self._failure("sent a damaged message")
        endings: list[asyncio.Future[Any]] = [call.ending for call in self._calls.values()]
        for waiting in self._loaded, *endings:
            if not waiting.done():
                waiting.set_result(None)

    async def _receive(self, child: Child) -> dict[str, Any]:
        try:
            return dict(json.loads(await child.stdout.readuntil(b"\n")))
        except asyncio.IncompleteReadError:
            raise self._failure(f"{child.ending or 'exited'} before it answered") from None
        except (asyncio.LimitOverrunError, ValueError, TypeError):
            raise self._failure("sent a message that is too large or damaged") from None

    def _take(self, message: dict[str, Any]) -> None:
        match message:
            case {"id": int(number), "ask": dict(fields), "call": made_by}:
                if call := self._asker(made_by):
                    task = asyncio.create_task(self._answer(call, number, Ask(**fields)))
                    call.asks[number] = task
                    task.add_done_callback(partial(self._on_answered, call, number))
                else:
                    self._send(id=number, error=-1, args=[_NO_CALL])
            case {"cancel": int(number)}:
                for call in self._calls.values():
                    if number in call.asks:
                        call.asks[number].cancel()
            case {"call": int(number)} if number in self._calls:
                self._calls[number].ending.set_result(message)

    def _asker(self, number: int | None) -> _Call | None:
        if number is not None:
            return self._calls.get(number)
        # A thread that the plugin started may work for any call, so a sensitive one comes first.
        return min(self._calls.values(), key=lambda c: not c.caller.sensitive_reason, default=None)

    async def _answer(self, call: _Call, number: int, ask: Ask) -> None:
        try:
            async with self._room:
                result = await call.service.answer(call.caller, ask)
            self._send(id=number, result=asdict(result))
        except Exception as error:
            if not isinstance(error, TiercronError | ValueError):
                log("plugin_call_crashed", logging.ERROR, exc_info=error)
                error = Failed(f"ctx.llm failed with {type(error).__name__}; see the log")
            call.errors[number] = error
            if len(call.errors) > _ERRORS_KEPT:
                del call.errors[next(iter(call.errors))]
            kind = next((at for at, kind in enumerate(ERRORS) if isinstance(error, kind)), -1)
            args = [str(error), error.retry_at] if isinstance(error, NotNow) else [str(error)]
            self._send(id=number, error=kind, args=args)

    def _on_answered(self, call: _Call, number: int, task: asyncio.Task[None]) -> None:
        del call.asks[number]
        if task.cancelled():  # A thread of the plugin may still be waiting.
            self._send(id=number, error=-1, args=[_NO_CALL])

    def _send(self, **message: object) -> None:
        if self._child and not self._child.stdin.is_closing():
            self._child.stdin.write(json.dumps(message).encode() + b"\n")

    def _raised(self, message: dict[str, Any]) -> Raised:
        why, trace, words = (
            redact(self._storable(message[k])) for k in ("crash", "trace", "words")
        )
        output = self._stderr + trace[-_TRACE_KEPT:]
        error = Raised(why, output=output, quotes=(why.partition(": ")[2],))
        error.words = words
        return error

    def _failure(self, what: str, kind: type[Failed] = Failed) -> Failed:
        return kind(f"{self.plugin.label} {what}", output=self._stderr)

    @property
    def _stderr(self) -> str:
        return self._child.stderr if self._child else ""


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        if not task.cancelling():  # A second cancellation would interrupt its cleaning up.
            task.cancel()
    if tasks:
        await asyncio.wait(tasks)
