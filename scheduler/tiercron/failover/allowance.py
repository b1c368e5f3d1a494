"""The most that one command may spend, beside any budget."""

import asyncio


class Allowance:
    """Each request holds the most that it can cost, so requests at once cannot pass the limit."""

    def __init__(self, usd: float) -> None:
        self.usd, self.spent = usd, 0.0
        self.refused = False
        """A request has not fitted."""
        self._held: dict[str, float] = {}
        self._freed = asyncio.Event()

    async def hold(self, name: str, usd: float) -> bool:
        """Waits while only other requests are in the way. False if it can never fit."""
        while self.spent + usd <= self.usd:
            if self.spent + sum(self._held.values()) + usd <= self.usd:
                self._held[name] = usd
                return True
            await self._freed.wait()
        self.refused = True
        return False

    def settle(self, name: str, usd: float = 0) -> None:
        self._held.pop(name, None)
        self.spent += usd
        self._freed.set()
        self._freed.clear()
