"""What the commands that call models share."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from tiercron.cli.common import progress, say
from tiercron.config.home import Home
from tiercron.core.logs import log_to_stderr
from tiercron.core.signals import on_interrupt, on_signal
from tiercron.engine.assembly import Engine, open_engine

T = TypeVar("T")


def with_engine(home: Home, doing: str, work: Callable[[Engine], Awaitable[T]]) -> T:
    """SIGTERM ends the work as Ctrl-C does: its children are stopped and its claims let go."""

    engine: Engine | None = None

    async def main() -> T:
        nonlocal engine
        task = asyncio.current_task()
        assert task

        def interrupt() -> None:
            if engine:
                engine.stopped_by_hand = True
            task.cancel()

        with on_signal(signal.SIGTERM, task.cancel), on_interrupt(interrupt):
            async with open_engine(home) as engine:
                return await work(engine)

    try:
        with progress(doing):
            log_to_stderr(logging.ERROR)
            return asyncio.run(main())
    except asyncio.CancelledError:
        for run in engine.cut_short if engine else ():
            say(f"run {run.id}: {run.reason}; see `tiercron show {run.id}`", "red", err=True)
        raise click.Abort from None
