"""Hear a signal on the event loop."""

import asyncio
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_signal(number: signal.Signals, callback: Callable[[], object]) -> Iterator[None]:
    """`add_signal_handler` hears by a pipe, and loses a signal while many replies fill that."""
    loop = asyncio.get_running_loop()
    before = signal.signal(number, lambda *_: loop.call_soon_threadsafe(callback))
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def on_interrupt(callback: Callable[[], object]) -> Iterator[None]:
    """As in asyncio, a second Ctrl-C raises KeyboardInterrupt, but not in the same second.

    `timeout` sends two at once, and that exception may leave a task waiting for ever.
    """
    loop, times = asyncio.get_running_loop(), list[float]()

    def heard(*_: object) -> None:
        times.append(time.monotonic())
        if len(times) == 1:
            loop.call_soon_threadsafe(callback)
        elif times[-1] - times[0] > 1:
            raise KeyboardInterrupt

    if (before := signal.getsignal(signal.SIGINT)) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, heard)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
