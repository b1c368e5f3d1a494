"""What the commands that call models share."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from tiercron.cli.common import progress
from tiercron.config.home import Home
from tiercron.core.logs import log_to_stderr
from tiercron.core.signals import on_interrupt, on_signal
from tiercron.engine.assembly import Engine, open_engine

T = TypeVar("T")


def with_engine(home: Home, doing: str, work: Callable[[Engine], Awaitable[T]]) -> T:
    """SIGTERM ends the work as Ctrl-C does: its children are stopped and its claims let go."""

    async def main() -> T:
        task = asyncio.current_task()
        assert task
        with on_signal(signal.SIGTERM, task.cancel), on_interrupt(task.cancel):
            async with open_engine(home) as engine:
                return await work(engine)

    try:
        with progress(doing):
            log_to_stderr(logging.ERROR)
            return asyncio.run(main())
    except asyncio.CancelledError:
        raise click.Abort from None
