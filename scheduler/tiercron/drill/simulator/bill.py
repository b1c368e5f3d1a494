"""What a provider would charge. It shares no code with our own pricing, so that it can check it."""

from collections import defaultdict
from typing import NamedTuple

from tiercron.core.messages import Usage
from tiercron.core.outcomes import Mode
from tiercron.drill.simulator.exchange import Received


class Rates(NamedTuple):
    """USD per million tokens. Unless stated, a cache read costs 0.1 inputs and a write 1.25."""

    input: float = 1
    output: float = 5
    cache_read: float | None = None
    cache_write: float | None = None
    discount: float = 0.5
    """The share that a batch or the flex tier saves."""

    def of(self, usage: Usage, mode: Mode) -> float:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        millionths = (
            (usage.input_tokens - read - written) * self.input
            + read * (self.input / 10 if self.cache_read is None else self.cache_read)
            + written * (self.input * 1.25 if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        )
        return millionths / 1e6 * (1 if mode is Mode.LIVE else 1 - self.discount)


class Bill:
    def __init__(self) -> None:
        self.rates: defaultdict[str, Rates] = defaultdict(Rates)
        """By model."""
        self._used: defaultdict[tuple[str, str, Mode], Usage] = defaultdict(Usage)

    def add(self, got: Received, usage: Usage, mode: Mode) -> None:
        got.usage = usage
        self._used[got.provider, got.model, mode] += usage

    def total(self, provider: str | None, model: str | None, mode: str | None) -> float:
        asked = provider, model, mode
        return sum(
            self.rates[entry[1]].of(usage, entry[2])
            for entry, usage in self._used.items()
            if all(wanted in (None, value) for wanted, value in zip(asked, entry, strict=True))
        )
