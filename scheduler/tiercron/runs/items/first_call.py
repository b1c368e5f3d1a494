"""Items that share a long text wait for one call, which writes it to the provider's cache."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_LONGEST_WAIT = 60
"""Seconds. The cache is written as soon as a reply begins, so a slow call holds up no others."""
_MOST_TRIES = 3


class FirstCall:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._tries_left = _MOST_TRIES

    async def after_the_first(self, call: Callable[[], Awaitable[T]]) -> T:
        """Make the call. If the first one fails, the next takes its place."""
        if self._tries_left > 0 and await self._is_first():
            try:
                result = await call()
                self._tries_left = 0
                return result
            finally:
                self._tries_left -= 1
                self._turn.release()
        return await call()

    async def _is_first(self) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT):
                await self._turn.acquire()
            if self._tries_left > 0:
                return True
            self._turn.release()
        self._tries_left = 0
        return False
