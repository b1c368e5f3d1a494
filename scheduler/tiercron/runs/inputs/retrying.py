"""A short retry, for a source that a run can do without."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tiercron.core.errors import NotNow

T = TypeVar("T")

PAUSES = (1.0, 3.0)


async def briefly(work: Callable[[], Awaitable[T]]) -> T:
    """Call `work`, and twice more within a few seconds while it raises NotNow."""
    for pause in PAUSES:
        try:
            return await work()
        except NotNow:
            await asyncio.sleep(pause)
    return await work()
