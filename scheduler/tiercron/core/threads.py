"""Blocking work that may never end, such as a read from a lost disk or a send to a silent host."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import ParamSpec, TypeVar

from tiercron.core.errors import Failed

P = ParamSpec("P")
T = TypeVar("T")

_running: dict[threading.Event, object] = {}
"""The key of each piece of work, by the event that says that it is no longer wanted."""


class _DaemonThreads(Executor):
    """A new thread for each call. Python would wait at exit for the threads of a pool."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()

        def run() -> None:
            try:
                result.set_result(fn(*args, **kwargs))
            except BaseException as error:
                result.set_exception(error)

        try:
            threading.Thread(target=run, name="tiercron-blocking", daemon=True).start()
        except RuntimeError:
            raise Failed("no thread could be started for it") from None
        return result


def on_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Run `work` on a thread that holds up neither a pool nor the process's exit."""
    return asyncio.get_running_loop().run_in_executor(_DaemonThreads(), work)


async def on_own_thread(key: object, work: Callable[[threading.Event], T]) -> T:
    """Like `on_thread`, for work that can be given up.

    `work` is given an event that is set once nobody waits for it. While it stays stuck after
    that, more work with the same `key` waits, so that threads do not pile up.
    """
    while any(event.is_set() and other == key for event, other in _running.copy().items()):
        await asyncio.sleep(0.1)
    unwanted = threading.Event()

    def run() -> T:
        _running[unwanted] = key
        try:
            return work(unwanted)
        finally:
            del _running[unwanted]

    try:
        return await on_thread(run)
    finally:
        unwanted.set()
