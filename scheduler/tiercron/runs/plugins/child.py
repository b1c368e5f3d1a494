"""The process that a plugin lives in. It has no keys, and imports as little as it can.

It trades lines of JSON with its parent. It is sent `load`, answers `loaded`, and is then sent
calls, each with a number, until its stdin ends. It ends a call with `output`, `uncaught` (the id of
an error that it was sent) or `crash`. Meanwhile it may send `ask` and `cancel`, and is sent a
`result` or an `error` for each `ask`.
"""

import base64
import inspect
import itertools
import json
import os
import sys
import threading
from collections.abc import Awaitable, Iterator, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from tiercron.core.errors import Blocked, Failed, NotNow
from tiercron.core.messages import Usage
from tiercron.llm.results import Audit, PluginLlmTrustError, Result, StructuredResult
from tiercron.llm.surface import Ask, Surface
from tiercron.runs.plugins.context import Function, PluginContext, Registry
from tiercron.runs.plugins.fork_server import serve_forks

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

ERRORS: tuple[type[Exception], ...] = (PluginLlmTrustError, Blocked, NotNow, ValueError, Failed)
"""The kinds that cross the pipe, narrowest first."""

_current_call = ContextVar[int | None]("call", default=None)


class _Pipe(Surface):
    def __init__(self) -> None:
        # The plugin, and whatever it starts, gets an empty stdin and prints to stderr.
        self._in, self._out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        self._lock = threading.Lock()
        self._ids = itertools.count()
        self._pending: dict[int, Future[Result]] = {}
        self._running = False
        self._pid = os.getpid()

    @property
    def in_a_fork(self) -> bool:
        """A process that the plugin has forked must not speak for it, or take its answers."""
        return os.getpid() != self._pid

    def first_message(self) -> list[str]:
        return list(json.loads(self._in.readline())["load"])

    def send(self, **message: object) -> None:
        line = json.dumps(message, default=_plain).encode() + b"\n"
        with self._lock:
            self._out.write(line)
            self._out.flush()

    def _submit(self, ask: Ask) -> Future[Result]:
        if not self._running:
            raise Failed("ctx.llm works in a handler, not while the plugin loads")
        if self.in_a_fork:
            raise Failed("ctx.llm works in the plugin's own process, not in one that it forks")
        number, future = next(self._ids), Future[Result]()
        self._pending[number] = future
        future.add_done_callback(lambda _: self.send(cancel=number) if future.cancelled() else None)
        self.send(id=number, ask=vars(ask), call=_current_call.get())
        return future

    def calls(self) -> Iterator[dict[str, Any]]:
        """The parent's calls. Its answers to `ask` are handed on meanwhile."""
        self._running = True
        for line in self._in:
            if "call" in (message := json.loads(line)):
                yield message
            elif (future := self._pending.pop(message["id"])).set_running_or_notify_cancel():
                _resolve(future, message)


def _resolve(future: Future[Result], reply: dict[str, Any]) -> None:
    if fields := reply.get("result"):
        fields |= {"usage": Usage(**fields["usage"]), "audit": Audit(**fields["audit"])}
        future.set_result((StructuredResult if "parsed" in fields else Result)(**fields))
    else:
        error = ERRORS[reply["error"]](*reply["args"])
        vars(error)["_ask_id"] = reply["id"]
        future.set_exception(error)


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return dict(value)
    raise ValueError(f"ctx.llm cannot be given a {type(value).__name__}")


class _Plugin:
    def __init__(self, home: str, path: str, pipe: _Pipe) -> None:
        self._home, self._path, self._pipe = home, path, pipe
        self._is_package = os.path.basename(path) == "__init__.py"
        self._registry = Registry()
        self._main_thread_busy = threading.Lock()
        self._loop: AbstractEventLoop | None = None
        self._loop_lock = threading.Lock()

    def load(self) -> None:
        path, folder = self._path, os.path.dirname(self._path)
        # Last on the path, so that helpers are found and `plugins/email.py` hides nothing.
        sys.path.append(os.path.join(self._home, "plugins"))
        sys.path.append(os.path.join(os.path.dirname(__file__), "hermes_modules"))
        module = module_from_spec(ModuleSpec("tiercron_plugin", None, is_package=self._is_package))
        module.__file__ = path
        if self._is_package:
            module.__path__ = [folder]
        sys.modules[module.__name__] = module
        with open(path, "rb") as file:
            code = compile(file.read(), path, "exec")
        exec(code, vars(module))
        if not callable(register := getattr(module, "register", None)):
            raise Failed("it defines no register(ctx); start a helper's name with _")
        name = os.path.basename(folder if self._is_package else path.removesuffix(".py"))
        self._invoke(register, PluginContext(self._pipe, self._registry, name, folder))
        self._end_if_forked()
        self._pipe.send(loaded=self._registry.summary())

    def serve(self) -> None:
        """Calls that do not overlap all run in the main thread, as sqlite3 and signals need."""
        for_main_thread = SimpleQueue[dict[str, Any] | None]()

        def beside(call: dict[str, Any]) -> None:
            self._pipe.send(**self._answer(call))

        def hand_out() -> None:
            for call in self._pipe.calls():
                if self._main_thread_busy.acquire(blocking=False):
                    for_main_thread.put(call)
                else:
                    threading.Thread(target=beside, args=(call,), daemon=True).start()
            for_main_thread.put(None)

        threading.Thread(target=hand_out, daemon=True).start()
        while call := for_main_thread.get():
            answer = self._answer(call)
            self._main_thread_busy.release()
            self._pipe.send(**answer)

    def _answer(self, call: dict[str, Any]) -> dict[str, object]:
        _current_call.set(call["call"])
        try:
            output = self._output(call)
        except BaseException as error:
            return {"call": call["call"], **self.report(error)}
        self._end_if_forked()
        return {"call": call["call"], "output": output}

    def _end_if_forked(self, error: BaseException | None = None) -> None:
        """A fork that leaves the plugin's code ends, with the status that a script would have."""
        if not self._pipe.in_a_fork:
            return
        code = error.code if isinstance(error, SystemExit) else error
        if error and not isinstance(code, int | None):
            sys.excepthook(type(error), error, error.__traceback__)
        sys.stderr.flush()
        os._exit(code if isinstance(code, int) else code is not None)

    def _output(self, call: dict[str, Any]) -> object:
        registry = self._registry
        match call:
            case {"command": name, "args": args}:
                return _as_text(_run_alone(registry.commands[name].handler(args)))
            case {"tool": name, "args": args, "keywords": keywords}:
                value = self._invoke(registry.tools[name].handler, args, **keywords)
                has_images = isinstance(value, dict) and value.get("_multimodal") is True
                return _as_data(value) if has_images else _as_text(value)
            case {"hook": name, "index": index, "keywords": keywords}:
                return _as_data(self._invoke(registry.hooks[name][index], **keywords))
            case _:
                check = registry.tools[call["check"]].check
                return not check or bool(self._invoke(check))

    def _invoke(self, function: Function, /, *args: object, **keywords: object) -> object:
        """A function is given only the keywords that it takes."""
        if keywords:
            taken = inspect.signature(function).parameters
            if not any(each.kind is each.VAR_KEYWORD for each in taken.values()):
                keywords = {name: keywords[name] for name in keywords.keys() & taken.keys()}
        value = function(*args, **keywords)
        return self._run_on_shared_loop(value) if isinstance(value, Awaitable) else value

    def _run_on_shared_loop(self, awaitable: Awaitable[object]) -> object:
        """One loop serves all calls, since a client that a plugin keeps is tied to its loop."""
        import asyncio

        with self._loop_lock:
            if not self._loop:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, daemon=True).start()
        outcome = Future[object]()

        async def wait() -> None:
            try:
                outcome.set_result(await awaitable)
            except BaseException as error:  # SystemExit would stop the loop.
                outcome.set_exception(error)

        asyncio.run_coroutine_threadsafe(wait(), self._loop)
        return outcome.result()

    def report(self, error: BaseException) -> dict[str, object]:
        import traceback

        self._end_if_forked(error)
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if "_ask_id" in vars(error):
            return {"uncaught": vars(error)["_ask_id"]}
        own = self._path.removesuffix("__init__.py") if self._is_package else self._path
        # The reason reaches alerts. Only `Failed` is written for that; others may quote the input.
        what = str(error) if isinstance(error, Failed) else type(error).__name__
        places = [(at.filename, at.lineno) for at in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError) and (error.filename or "").startswith(own):
            what, places = f"{what}: {error.msg}", [(error.filename or "", error.lineno)]
        elif isinstance(error, ModuleNotFoundError):
            what = f"{what}: no module named {error.name}"
        file, line = next((at for at in places[::-1] if at[0].startswith(own)), (self._path, None))
        place = os.path.relpath(file, self._home) + (f", line {line}" if line else "")
        frames = error.__traceback__
        while frames and not frames.tb_frame.f_code.co_filename.startswith(own):
            frames = frames.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames))
        words = traceback.format_exception_only(error)[-1].strip()
        return {"crash": f"{place}: {what}", "trace": trace, "words": words}


def _run_alone(value: object) -> object:
    """An async command has the process to itself, and so a loop in the main thread."""
    if not isinstance(value, Awaitable):
        return value
    import asyncio

    async def wait() -> Any:
        return await value

    return asyncio.run(wait())


def _as_text(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, Result):
        return value.text
    return "" if value is None else str(value)


def _as_data(value: object) -> object:
    return json.loads(json.dumps(value, default=_as_text, skipkeys=True))


def main() -> None:
    serve_forks()
    pipe = _Pipe()
    home, path = pipe.first_message()
    sys.orig_argv += home, path  # `hermes_constants` looks there.
    plugin = _Plugin(home, path, pipe)
    try:
        os.chdir(home)  # The folder may have been replaced since the server started.
        invalidate_caches()
        plugin.load()
    except BaseException as error:
        pipe.send(**plugin.report(error))
    else:
        plugin.serve()
