"""How far a message has got: which recipient has which part, and which sends are in doubt."""

import json
from dataclasses import dataclass, field
from typing import Self

from tiercron.core.hashes import text_hash
from tiercron.store.tables import OutboxMessage

MOST_COPIES = 3
"""How often a part is sent to a recipient whose service neither confirms nor refuses it."""
_EVERYONE = ""


@dataclass(slots=True)
class SendProgress:
    layout: str = ""
    """A fingerprint of the parts. What was sent of another layout says nothing about this one."""
    parts_sent: int = 0
    """Every recipient has this many."""
    reached: set[str] = field(default_factory=set)
    """Each later part that only some recipients have, as `part:recipient`."""
    doubts: dict[str, int] = field(default_factory=dict)
    """How often each `part:recipient` got no clear answer."""

    @classmethod
    def of(cls, message: OutboxMessage, bodies: list[str]) -> Self:
        layout, saved = _fingerprint(bodies), json.loads(message.progress or "{}")
        if saved.get("layout") != layout:
            return cls(layout)
        return cls(layout, message.parts_sent, set(saved["reached"]), saved["doubts"])

    def columns(self) -> dict[str, object]:
        saved = {"layout": self.layout, "reached": sorted(self.reached), "doubts": self.doubts}
        return {
            "parts_sent": self.parts_sent,
            "doubts": sum(self.doubts.values()),
            "progress": json.dumps(saved),
        }

    @property
    def unconfirmed(self) -> list[int]:
        """The parts that were given up as probably delivered, counted from 1."""
        slots = (slot for slot, count in self.doubts.items() if count >= MOST_COPIES)
        return sorted({int(slot.partition(":")[0]) + 1 for slot in slots})


@dataclass(slots=True)
class Recipients:
    """One try at one part. Apprise asks before each recipient of a URL, and tells of a success.

    The sending thread writes only here, so one that is abandoned cannot change the record.
    """

    progress: SendProgress
    part: int
    behind: frozenset[str] = frozenset()
    """Those who lack an earlier part, and so must not get this one yet."""
    tried: set[str] = field(default_factory=set)
    served: set[str] = field(default_factory=set)
    doubted: set[str] = field(default_factory=set)
    abandoned: bool = False
    _current: str = _EVERYONE

    def skips(self, key: object) -> bool:
        name = _fingerprint(key)  # A key can be an address or a token.
        if self._is_settled(name):
            self.served.add(name)
        if self.abandoned or name in self.served | self.behind:
            return True
        self.tried.add(name)
        self._current = name
        return False

    def confirm(self, key: object) -> None:
        self.served.add(_fingerprint(key))

    def doubt(self) -> None:
        """The latest send may have arrived."""
        self.doubted.add(self._current)

    @property
    def given_up(self) -> bool:
        return self._is_settled(_EVERYONE)

    def record(self) -> int:
        """Add this try to the progress. Returns the most doubts of a recipient that it doubted."""
        progress, most = self.progress, 0
        progress.reached |= {f"{self.part}:{name}" for name in self.served.copy()}
        for slot in (f"{self.part}:{name}" for name in self.doubted - self.served):
            progress.doubts[slot] = progress.doubts.get(slot, 0) + 1
            most = max(most, progress.doubts[slot])
        return most

    def _is_settled(self, name: str) -> bool:
        slot = f"{self.part}:{name}"
        return slot in self.progress.reached or self.progress.doubts.get(slot, 0) >= MOST_COPIES


def _fingerprint(value: object) -> str:
    return text_hash(ascii(value), 12)
