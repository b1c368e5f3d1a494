"""Make runs with large inputs take turns, so that together they stay within a fixed memory.

There are two allowances. `converting` is held for a moment, while an input is decoded and stored or
is loaded again. `holding` is held from when a run loads its inputs until its result is committed.
A run asks for `holding` once, for all its inputs, and never while it has some of `converting`, so
runs cannot wait for each other in a circle.
"""

import asyncio
import gc
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from functools import cache

from tiercron.core.process import MAX_INPUT
from tiercron.core.spool import LARGE

CONVERTING = MAX_INPUT
"""In bytes as they were read. Converting takes up to a dozen times as much for a moment."""
HOLDING = 300 * 2**20
"""In bytes of memory."""
_ARRIVING_AT_ONCE = 4
_COLLECT_AFTER = 32 * 2**20
_M_MMAP_THRESHOLD = -3


class Allowance:
    """First come, first served. One who asks for more than there is gets all of it, alone."""

    def __init__(self, size: int) -> None:
        self._size = self._free = size
        self._queue: deque[tuple[int, asyncio.Future[None]]] = deque()

    @asynccontextmanager
    async def share(
        self, amount: int, waiting: Callable[[], AbstractContextManager[None]]
    ) -> AsyncIterator[None]:
        amount, granted = min(amount, self._size), asyncio.get_running_loop().create_future()
        self._queue.append((amount, granted))
        try:
            self._grant()
            if not granted.done():
                with waiting():
                    await granted
            yield
        finally:
            granted.cancel()
            if not granted.cancelled():
                self._free += amount
            self._grant()

    def _grant(self) -> None:
        while self._queue:
            amount, granted = self._queue[0]
            if not granted.cancelled():
                if amount > self._free:
                    return
                self._free -= amount
                granted.set_result(None)
            self._queue.popleft()


class Memory:
    """What the runs of one process share."""

    def __init__(self) -> None:
        self.converting, self.holding = Allowance(CONVERTING), Allowance(HOLDING)
        self.arriving = 0
        """How many large inputs are on their way into spools."""
        self._uncollected = 0

    def collect(self, freed: int) -> None:
        """A failure's traceback holds large texts in a cycle, which Python frees late."""
        self._uncollected += freed
        if self._uncollected >= _COLLECT_AFTER:
            self._uncollected = 0
            gc.collect()


class RunMemory:
    """One run's shares. For less than `LARGE` it takes none, and so never waits."""

    def __init__(self, memory: Memory, parked: Callable[[], AbstractContextManager[None]]) -> None:
        self._memory, self._parked = memory, parked
        self._waits = 0
        self._parking: ExitStack | None = None
        self._held: AsyncExitStack | None = None
        self.cut_short = False
        """It was stopped while it waited."""

    @asynccontextmanager
    async def converting(self, size: int) -> AsyncIterator[None]:
        if size < LARGE:
            yield
            return
        _return_large_blocks_to_the_system()
        async with self._memory.converting.share(size, self._waiting):
            self._memory.collect(size)
            yield

    @contextmanager
    def arriving(self) -> Iterator[None]:
        """Among many large inputs the run is likely to wait, so it gives up its place already."""
        self._memory.arriving += 1
        try:
            with (
                self._without_its_place()
                if self._memory.arriving > _ARRIVING_AT_ONCE
                else nullcontext()
            ):
                yield
        finally:
            self._memory.arriving -= 1

    async def hold(self, size: int, loaded: int) -> None:
        """Take room for inputs of `size` bytes, which are `loaded` bytes as Python's objects."""
        # They are there twice as objects, alone and in the prompt, and twice as a request's bytes.
        amount, self._held = 2 * loaded + 2 * size, AsyncExitStack()
        await self._held.enter_async_context(self._memory.holding.share(amount, self._waiting))
        self._held.callback(self._memory.collect, amount)

    async def release(self) -> None:
        if self._held:
            await self._held.aclose()

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        try:
            with self._without_its_place():
                yield
        except asyncio.CancelledError:
            self.cut_short = True
            raise

    @contextmanager
    def _without_its_place(self) -> Iterator[None]:
        """The run gives up one place, however many of its inputs wait."""
        if not self._waits:
            self._parking = ExitStack()
            self._parking.enter_context(self._parked())
        self._waits += 1
        try:
            yield
        finally:
            self._waits -= 1
            if self._parking and not self._waits:
                self._parking.close()


class Intake:
    """One input's way in. What it takes is given back when `stack` closes."""

    def __init__(self, memory: RunMemory, stack: AsyncExitStack) -> None:
        self._memory, self._stack, self._loop = memory, stack, asyncio.get_running_loop()
        self._arrival, self._arrived = ExitStack(), False
        stack.callback(self._end_arrival)
        self.has_room = False

    def on_large(self) -> None:
        """For its spool, which may call from any thread."""
        self._loop.call_soon_threadsafe(self._begin_arrival)

    async def make_room(self, size: int) -> None:
        """Wait until there is memory to convert so many bytes."""
        self._end_arrival()
        if size >= LARGE:
            await self._stack.enter_async_context(self._memory.converting(size))
            self.has_room = True

    def _begin_arrival(self) -> None:
        if not self._arrived:
            self._arrival.enter_context(self._memory.arriving())

    def _end_arrival(self) -> None:
        self._arrived = True
        self._arrival.close()


@cache
def _return_large_blocks_to_the_system() -> None:
    """Left alone, glibc keeps freed blocks of up to 32 MiB, in a separate heap for each thread."""
    if sys.platform == "linux":
        import ctypes

        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_MMAP_THRESHOLD, 2**20)
