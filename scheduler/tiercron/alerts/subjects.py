"""What an incident can be about. A subject is written `kind:name`."""

from collections.abc import Iterable
from enum import StrEnum


class Kind(StrEnum):
    """Gravest first: the first kind in a message gives it its title."""

    POOL = "pool"
    BUDGET = "budget"
    MODEL = "model"
    NO_KEY = "no_key"
    SERVER = "server"
    BLOCKED = "blocked"
    FAILED = "failed"
    ACTION = "action"
    TOOLS = "tools"
    SOURCE = "source"
    INTERRUPTED = "interrupted"
    MISSED = "missed"
    LABEL = "label"
    WAITING = "waiting"
    OVERLAP = "overlap"
    KEY = "key"
    PREFLIGHT = "preflight"
    FILE = "file"
    TARGET = "target"

    def of(self, name: object = "") -> str:
        return f"{self}:{name}"


ABOUT_A_JOB = (Kind.BLOCKED, Kind.FAILED, Kind.ACTION, Kind.TOOLS, Kind.SOURCE, Kind.OVERLAP)
ABOUT_ITS_JOBS = (Kind.INTERRUPTED, Kind.MISSED, Kind.WAITING)
"""Not an incident per job: one stop or outage can hit every job."""


def split(subject: str) -> tuple[Kind, str]:
    kind, _, name = subject.partition(":")
    return Kind(kind), name


REFUSAL, BAD_INPUT = "refusal:", "input:"
"""How the causes begin that are no incidents, and only let jobs share an alert."""


def any_incident(causes: Iterable[str]) -> bool:
    return any(not cause.startswith((REFUSAL, BAD_INPUT)) for cause in causes)
