"""What is asked of the gateway, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256
from typing import TYPE_CHECKING

from tiercron.config.fields import Budget
from tiercron.core.errors import Blocked, Failed, NotNow
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop, Message, Part, Request, Usage
from tiercron.core.outcomes import Outcome, ParameterFix

if TYPE_CHECKING:
    from tiercron.failover.allowance import Allowance
    from tiercron.failover.batches.discounts import RunDiscounts

DEFAULT_TIMEOUT = 600
PROBE = Request((Message("user", ("Say OK.",)),), {"max_tokens": 16})
"""The smallest request that shows whether a key and a model work."""


@frozen
class Unfit:
    """What is wrong with an answer."""

    reason: str
    """For people. It quotes nothing of the answer."""
    repair: str = field(repr=False)
    """For the model alone."""


Check = Callable[[str], Unfit | None]


@dataclass(slots=True)
class CallHistory:
    """What earlier tries of a call have shown. A step that waits stores it, and goes on from it."""

    wasted: dict[str, int] = field(default_factory=dict)
    """Per task and hop, the replies since the last answer that were billed and of no use."""
    cut_at: dict[str, int] = field(default_factory=dict)
    """Per task and hop, the tokens at which a cap that the user did not choose cut the answer."""
    rejected: dict[str, str] = field(default_factory=dict)
    """Per request and hop, why it need not be tried again."""


@dataclass(slots=True)
class Caller:
    """Whom calls are made for. A run's calls share one, and so its budget and sensitivity."""

    job: str = ""
    run_id: int | None = None
    budget: Budget | None = None
    """The job's own; the home's always applies."""
    scan: bool = True
    sensitive_reason: str | None = None
    """Why this caller's text is sensitive. Once set, every later call stays local."""
    wait_until: float | None = None
    """If set, a call with no route waits in place until then instead of raising NotNow."""
    held_by: NotNow | None = None
    """Why a call is waiting in place."""
    patterns: tuple[str, ...] = ()
    """Its agent's `sensitivity.patterns` when it began; they hold even if the agent is removed."""
    trial: bool = False
    """Its calls raise no incident. Their successes still heal incidents."""
    bulk: bool = False
    """One item of many. Its requests are paced, and leave room for other jobs."""
    history: CallHistory = field(default_factory=CallHistory)
    """For the calls that bring none of their own."""
    clean: Request | None = None
    """The last request of a conversation that was found not sensitive. The next begins with it."""
    only_model: str | None = None
    """No other model may stand in for this one. Unless it is local, sensitive text is blocked."""
    allowance: "Allowance | None" = None
    fixes: dict[tuple[str, Hop], tuple[ParameterFix, ...]] = field(default_factory=dict)
    """Per conversation and hop, the changes that were needed, which later turns begin with."""
    discounts: "RunDiscounts | None" = None
    """Set for a run that has time to wait for a batch or the flex tier."""
    sample: bool = False
    """An item that goes live, to show that the job works before its list goes in a batch."""

    @property
    def name(self) -> str:
        """As an incident lists it."""
        return self.job or "(a call)"


@frozen
class Call:
    request: Request
    chain: tuple[Hop, ...]
    timeout: float = DEFAULT_TIMEOUT
    """For one request, by the wall clock."""
    agent: str | None = None
    """Whose `sensitivity` settings apply."""
    task: str = ""
    """The auxiliary task or purpose, for the attempt log."""
    key_label: str | None = None
    """Use only this key at the first hop."""
    preferred_key: str | None = None
    """The label of a key to use at the first hop while it works, since a cache belongs to it."""
    check: Check | None = None
    """Says what is wrong with an answer. Such an answer gets one repair at the same hop."""
    insist: bool = True
    """After a failed repair: go on to the next hop, or return the answer as it is."""
    step: str = ""
    """The key of the run's step that makes this call."""
    history: CallHistory | None = None


@frozen
class Answer:
    text: str = field(repr=False)
    hop: Hop
    usage: Usage
    """Of every attempt of this call."""
    passed: tuple[str, ...] = ()
    """The hops before this one, each with why it did not answer."""
    unknown_ending: str | None = None
    parts: tuple[Part, ...] = field(default=(), repr=False)
    """As in a `Reply`."""
    key: str | None = None
    """The label of the key that was used."""


def request_digest(request: Request) -> str:
    whole = sha256(repr((request.params, request.json)).encode(errors="replace"))
    for text in request.texts():
        whole.update(text.encode(errors="replace") + b"\0")
    for image in request.images():
        whole.update(image.data + image.url.encode(errors="replace"))
    return whole.hexdigest()[:32]


class NoLocalModel(Blocked):
    def __init__(self, sensitive_reason: str) -> None:
        super().__init__(
            f"the text is sensitive ({sensitive_reason}) and there is no local model for it; "
            "set `sensitivity.local_only_model`"
        )
        self.sensitive_reason = sensitive_reason


class Refused(Failed):
    """A provider will not take this text, so another text might be answered."""


class Unanswered(Failed):
    """The chain ended, and no hop is worth waiting for."""

    outcomes: frozenset[Outcome | None] = frozenset()
    """What the hops ended with."""


class Rejected(Unanswered, Refused):
    """No hop answered, and at least one refused the request."""


class TooLong(Rejected):
    """No hop answered, and at least one found the request too long for its context."""


class TooLongForNow(NotNow, TooLong):
    """One hop may return; another would take a shorter request now."""
