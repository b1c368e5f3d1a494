"""What can be amiss, how grave each thing is, and the one line that sums them up. Pure."""

from collections.abc import Mapping, Sequence
from enum import Enum, StrEnum

from tiercron.core.counting import counted
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import Status


class State(StrEnum):
    FAILING = "failing"
    WARNING = "warning"
    BUSY = "busy"
    """Nothing is wrong so far, but something has not ended."""
    IDLE = "idle"
    """Nothing is wrong, but a job is paused, or nothing has run."""
    OK = "ok"


class Topic(Enum):
    """Gravest first. Each has its state and its headline, in which `{}` counts the given noun."""

    NO_DAEMON = State.FAILING, "No daemon is running"
    DAEMON = State.FAILING, "Jobs are not being started"
    NOT_STARTED = State.FAILING, "{} did not start when due", "job"
    LOST = State.FAILING, "{} {what}", "run"
    BROKEN = State.FAILING, "{} cannot be loaded", "file"
    PARTIAL = State.WARNING, "{} left some items undone", "run"
    CONFIRM = State.WARNING, "{} waiting for a person", "run"
    UNSOUND = State.WARNING, "{} with an error", "job file"
    LATE = State.WARNING, "{} late", "run"
    WAITING = State.WARNING, "{} waiting", "run"
    OUTAGE = State.WARNING, "{} lost to an outage", "slot"
    LABEL = State.WARNING, "No daemon can run {}", "job"
    UNSENT = State.WARNING, "Messages are not getting out"
    GIVEN_UP = State.WARNING, "{} given up", "message"
    SKIPPED = State.WARNING, "{} skipped", "slot"
    SET_ASIDE = State.WARNING, "{} set aside", "item"
    WAS_LOST = State.WARNING, "{} {what}; later runs were ok", "run"
    WAS_PARTIAL = State.WARNING, "{} left some items undone; later runs were ok", "run"
    INCIDENT = State.WARNING, "{}", "open incident"
    FALLBACK = State.WARNING, "A fallback saved {}", "run"
    BATCH = State.BUSY, "All is well so far, with {} waiting for a batch", "run"
    UNDER_WAY = State.BUSY, "All is well so far, with {} under way", "run"
    SENDING = State.BUSY, "All is well so far, with {} being sent", "message"
    PAUSED = State.IDLE, "Nothing is wrong, with {} paused", "job"
    RESUMED = State.IDLE, "Nothing is wrong, with {} not run since a pause", "job"

    def __init__(self, state: State, headline: str, noun: str = "") -> None:
        self.state, self.headline, self.noun = state, headline, noun


_UNFINISHED = Topic.LATE, Topic.WAITING, Topic.BATCH, Topic.UNDER_WAY
RANK = {topic: rank for rank, topic in enumerate(Topic)}
UNLISTED = Topic.INCIDENT, Topic.UNDER_WAY, Topic.SENDING, Topic.PAUSED
"""They need no line of their own beside the counts and the list of incidents."""


@frozen
class Concern:
    """One thing that keeps the verdict from being ok."""

    topic: Topic
    label: str
    """A word or two, such as the run's status."""
    cause: str = ""
    """With what to do, if anything can be done. Commands are in backticks."""
    job: str | None = None
    run_id: int | None = None
    at: float | None = None
    count: int = 1
    """Of the topic's noun."""

    def when(self, time: str) -> str:
        """`time` is `at` in words: `3 runs, last today 03:00; ok since`."""
        if self.count > 1:
            which = "first" if self.topic in _UNFINISHED else "last"
            time = f"{counted(self.count, self.topic.noun)}, {which} {time}"
        return time + "; ok since" * (self.topic in (Topic.WAS_LOST, Topic.WAS_PARTIAL))


@frozen
class Verdict:
    state: State
    headline: str


def foremost(concerns: Sequence[Concern], most: int) -> list[Concern]:
    """The first `most`, and as many of the later runs that wait, since those can still be saved."""
    waiting = [it for it in concerns[most:] if it.topic in (Topic.CONFIRM, Topic.WAITING)]
    return [*concerns[:most], *waiting[:most]]


def judge(concerns: Sequence[Concern], counts: Mapping[Status, int], has_jobs: bool) -> Verdict:
    """`concerns` come gravest first."""
    if concerns:
        topic = concerns[0].topic
        alike = [concern for concern in concerns if concern.topic is topic]
        labels = {concern.label for concern in alike}
        what = labels.pop() if len(labels) == 1 else "did not succeed"
        how_many = counted(sum(concern.count for concern in alike), topic.noun)
        return Verdict(topic.state, topic.headline.format(how_many, what=what))
    if not has_jobs:
        return Verdict(State.IDLE, "There are no jobs yet")
    if not counts:
        return Verdict(State.IDLE, "Nothing has run in the last 24 hours")
    return Verdict(State.OK, "All is well")
