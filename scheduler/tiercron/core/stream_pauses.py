"""Read many slow streams in turns of several tokens each.

Waking up for a token costs more than reading it, and nobody needs an answer before it is whole. So
a reader that has caught up with its stream pauses, and the next tokens gather in the socket.
"""

from collections.abc import Callable
from typing import Self

_CAUGHT_UP = 0.01
"""Seconds. A chunk that took longer had probably not arrived when it was asked for."""
_PAUSE_PER_STREAM, _LONGEST_PAUSE = 0.0005, 0.5
_FEWEST_CHUNKS = 8
"""Between pauses. On an overloaded machine every chunk seems late, and the reader must go on."""

_open: set["StreamPauses"] = set()


class StreamPauses:
    """Enter one for each stream. With twenty or fewer in the process, none ever pauses."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._asked_at, self._chunks = clock, clock(), 0

    def __enter__(self) -> Self:
        _open.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.remove(self)

    def after_chunk(self) -> float:
        """The seconds to pause before asking for the next."""
        now = self._clock()
        waited, self._asked_at = now - self._asked_at, now
        self._chunks += 1
        if waited <= _CAUGHT_UP or self._chunks < _FEWEST_CHUNKS:
            return 0
        pause = min(_LONGEST_PAUSE, _PAUSE_PER_STREAM * len(_open))
        if pause <= waited:  # Nothing would gather.
            return 0
        self._asked_at, self._chunks = now + pause, 0
        return pause
