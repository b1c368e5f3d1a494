"""Work on several things at once."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine
from typing import Any, TypeVar

from tiercron.core.errors import Failed, NotNow

T = TypeVar("T")


async def run_workers(count: int, worker: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run so many copies of `worker`. The first error cancels the others, and is raised."""
    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(count):
                workers.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def for_each(items: Collection[T], work: Callable[[T], Awaitable[None]], most: int) -> None:
    """Do the work for each item, for at most `most` at a time.

    After a failure nothing more is begun, but what is under way may end: it is being paid for, or
    has begun to act. A failure for good is then raised before one that is worth a wait.
    """
    todo, failures = iter(items), list[Failed]()

    async def worker() -> None:
        for item in todo:
            try:
                await work(item)
            except Failed as error:
                failures.append(error)
            if failures:
                return

    await run_workers(min(most, len(items)), worker)
    if failures:
        raise min(failures, key=lambda error: isinstance(error, NotNow))
