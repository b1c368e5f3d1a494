"""How a request and a run can end."""

from collections.abc import Container
from dataclasses import field
from enum import StrEnum

from tiercron.core.frozen import frozen
from tiercron.core.messages import RateLimit, Usage


class Outcome(StrEnum):
    """What one request's reply means."""

    OK = "ok"
    RATE_LIMIT = "rate_limit"
    QUOTA = "quota"
    AUTH = "auth"
    FORBIDDEN = "forbidden"
    MODEL_MISSING = "model_missing"
    SERVER = "server"
    OVERLOADED = "overloaded"
    TIMEOUT = "timeout"
    NETWORK = "network"
    MALFORMED = "malformed"
    CONTEXT_TOO_LONG = "context_too_long"
    BAD_REQUEST = "bad_request"
    NO_KEY = "no_key"
    CONTENT_POLICY = "content_policy"
    TRUNCATED = "truncated"
    NO_FLEX = "no_flex"
    """The flex tier has no capacity, or not this model. It says nothing about a live call."""
    INTERRUPTED = "interrupted"
    """No reply was read: the run or its process ended first."""


class Mode(StrEnum):
    """The way that a request is sent, which sets its price."""

    LIVE = "live"
    FLEX = "flex"
    BATCH = "batch"


class Scope(StrEnum):
    """How far a failure reaches, and so what cools."""

    REQUEST = "request"
    KEY_MODEL = "key_model"
    KEY = "key"
    PROVIDER = "provider"
    """This provider and model, whatever the key."""


@frozen
class ParameterFix:
    """A change to one parameter that the provider asked for. With neither field set, drop it."""

    param: str
    """Its name in the request's body, or its path there, such as `reasoning.effort`."""
    rename: str | None = None
    lower: int | None = None
    messages: int | None = None
    """For a change to a conversation: how many of its messages it concerns, if not all."""


@frozen
class Failure:
    outcome: Outcome
    scope: Scope
    status: int | None = None
    reset_after: float | None = None
    """Seconds until the limit lifts, where the provider said so believably."""
    detail: str = ""
    """One short line, free of keys, URLs and prompt text."""
    fixes: tuple[ParameterFix, ...] = ()
    """The changes to parameters that the reply asks for."""
    billed: bool = False
    """The provider may have charged for this request."""
    usage: Usage = field(default_factory=Usage)
    text: str = field(default="", repr=False)
    """The part of the answer that came before it was cut off."""
    service_tier: str | None = None
    """As in a `Reply`."""
    limits: tuple[RateLimit, ...] = ()

    @property
    def failed_expect(self) -> bool:
        """The provider did well, and only the job finds fault with the answer."""
        return self.outcome is Outcome.MALFORMED and self.detail.startswith(UNMET)


UNMET = "the answer does not meet `expect`"
"""How the detail of such a failure begins."""


def ending_warning(unknown_ending: str) -> str:
    return f"the answer may be incomplete: the provider ended it with '{unknown_ending}'"


class Status(StrEnum):
    """Where a run is in its life."""

    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    OK = "ok"
    PARTIAL = "partial"
    """Some of its items were done and delivered, and some were not."""
    FAILED = "failed"
    BLOCKED = "blocked"
    SKIPPED = "skipped"
    MISSED = "missed"


LOST = (Status.FAILED, Status.BLOCKED, Status.MISSED)
"""A slot that should have given a result, and did not."""


UNFINISHED = (Status.QUEUED, Status.RUNNING, Status.WAITING)

WITH_OUTPUT = (Status.OK, Status.PARTIAL)
"""A run that has delivered, and whose output other runs may read."""


class ItemStatus(StrEnum):
    DONE = "done"
    FAILED = "failed"
    BLOCKED = "blocked"


class Trigger(StrEnum):
    """What made a run."""

    SCHEDULE = "schedule"
    MANUAL = "manual"
    AFTER = "after"
    WEBHOOK = "webhook"
    BACKFILL = "backfill"
    REPLAY = "replay"


class StepKind(StrEnum):
    INPUT = "input"
    MODEL = "model"
    TOOL = "tool"
    """A job's command or plugin, or an agent's tool call."""


OUTPUT, APPROVAL = "output", "approval"
"""The keys of the step that makes a run's output, and of the one that may withhold it."""

ITEM_STEPS = "item/"
"""What the keys of an item's steps begin with. Its number follows, as in `item/12/output`."""

DELIVERED = "delivered"
"""The key of the step that says which items a partial run has delivered."""

NOT_DONE = "not_done"
"""The key of the step that lists the first of the items that a run has not done."""


OPENING, TURNS = "opening", "turn/"
"""The key of the step with an agent's first messages and tools, and how its other keys begin.

A turn is `turn/3`, and that turn's first call `turn/3/tool/1-read_file`. A delegate's conversation
has the same keys under its call's.
"""


def call_key(turn: str, number: int, tool: str, offered: Container[str]) -> str:
    """A name that the model has made up stays out of the key."""
    return f"{turn}/tool/{number}-{tool if tool in offered else 'unknown'}"


ACTION = "action"
"""The digest of the step of a tool call that is not read-only."""


class CallOutcome(StrEnum):
    """How an agent's tool call ended."""

    OK = "ok"
    ERROR = "error"
    REFUSED = "refused"
    """A limit, a hook or the approval task stopped it."""
    DENIED = "denied"
    """A person stopped it."""
    NOT_RUN = "not_run"
    """The run is a trial."""
    UNKNOWN = "unknown"


class StepStatus(StrEnum):
    STARTED = "started"
    """Stored only for a step that is not repeatable, before it acts."""
    WAITING = "waiting"
    OK = "ok"
    FAILED = "failed"


class Tier(StrEnum):
    FAST = "fast"
    BALANCED = "balanced"
    STRONG = "strong"
