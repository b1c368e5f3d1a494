"""What a failure leads to, and for how long. Pure."""

import random
from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import Enum, auto

from tiercron.config.settings import Cooldowns
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import Failure, Outcome, Scope
from tiercron.store.keys import Cooldown

_HOUR = 3600
_LONGEST_OUTAGE_COOLDOWN = 600
_FIRST_PROBE, _RAREST_PROBE = 60, 1800
_LONGEST_BACKOFF = 60
_BILLED_AFTER = 10
DEFAULT_OUTPUT_CAP, _HIGHEST_CAP = 4096, 65_536
_SHORTEST_RESET = 1.0  # "Retry after 0" must not cause a busy loop.


class Action(Enum):
    NEXT_KEY = auto()
    RETRY = auto()
    NEXT_HOP = auto()
    STOP = auto()


@frozen
class OutcomePolicy:
    action: Action
    words: str
    cools: Callable[[Cooldowns], float] | None = None
    """The setting for its cooldown, when no reset was stated. Without one, that is an hour."""

    @property
    def temporary(self) -> bool:
        """It may end by itself, so it is worth waiting for."""
        return self.cools is not None


POLICIES = {
    Outcome.RATE_LIMIT: OutcomePolicy(Action.NEXT_KEY, "rate-limited", lambda c: c.rate_limit),
    Outcome.QUOTA: OutcomePolicy(Action.NEXT_KEY, "out of quota", lambda c: c.quota),
    Outcome.AUTH: OutcomePolicy(Action.NEXT_KEY, "refused as invalid", lambda c: c.auth),
    Outcome.FORBIDDEN: OutcomePolicy(Action.NEXT_KEY, "not allowed to use the model"),
    Outcome.MODEL_MISSING: OutcomePolicy(Action.NEXT_KEY, "the model was not found"),
    Outcome.SERVER: OutcomePolicy(Action.RETRY, "server errors", lambda c: c.outage),
    Outcome.OVERLOADED: OutcomePolicy(Action.RETRY, "overloaded", lambda c: c.outage),
    Outcome.TIMEOUT: OutcomePolicy(Action.RETRY, "no answer in time", lambda c: c.outage),
    Outcome.NETWORK: OutcomePolicy(Action.RETRY, "not reachable", lambda c: c.outage),
    Outcome.MALFORMED: OutcomePolicy(Action.NEXT_HOP, "no usable answer"),
    Outcome.CONTEXT_TOO_LONG: OutcomePolicy(
        Action.NEXT_HOP, "the request is too long for the model"
    ),
    Outcome.BAD_REQUEST: OutcomePolicy(Action.NEXT_HOP, "the request was refused"),
    Outcome.NO_KEY: OutcomePolicy(Action.NEXT_HOP, "no key"),
    Outcome.NO_FLEX: OutcomePolicy(Action.NEXT_HOP, "the flex tier is not available"),
    Outcome.CONTENT_POLICY: OutcomePolicy(Action.STOP, "refused on content policy"),
    Outcome.TRUNCATED: OutcomePolicy(
        Action.STOP, "the answer was cut off; raise `max_tokens` (in a job, under `params`)"
    ),
}


WHOLE_REPLIES = (
    Outcome.MALFORMED,
    Outcome.CONTEXT_TOO_LONG,
    Outcome.CONTENT_POLICY,
    Outcome.TRUNCATED,
)
"""Failures whose usage, if they report any, is final."""


SAME_IF_REPEATED = (Outcome.CONTENT_POLICY, Outcome.TRUNCATED)
"""A batch's line that ended so is not sent again live."""


def needs_live_call(flex_failure: Failure) -> bool:
    """Whether the flex tier may be to blame, and not the key or the request."""
    own = Outcome.AUTH, Outcome.QUOTA, *WHOLE_REPLIES
    return flex_failure.outcome not in own and not flex_failure.fixes


def blames_key(failure: Failure) -> bool:
    return failure.scope in (Scope.KEY, Scope.KEY_MODEL)


def is_outage(failure: Failure) -> bool:
    return POLICIES[failure.outcome].action is Action.RETRY and not blames_key(failure)


def is_own_timeout(failure: Failure) -> bool:
    return failure.outcome is Outcome.TIMEOUT and failure.status is None


def backoff(first: float, tries: int, outage: Failure) -> float:
    """The seconds to wait after so many tries: twice as long each time, and a little at random."""
    doubled = min(first * 2.0 ** (tries - 1), _LONGEST_BACKOFF)
    return max(doubled + random.uniform(0, first), outage.reset_after or 0)


def too_soon_to_bill(failure: Failure, seconds: float) -> bool:
    """A 504 or a dropped connection that came before a model could have worked was not billed."""
    begun = 200 <= (failure.status or 0) < 300
    return seconds < _BILLED_AFTER and not begun and not is_own_timeout(failure)


def cap_to_raise(failure: Failure, cap: int | None, cut_before: int) -> int | None:
    """The tokens at which an answer was cut off, if a higher output cap may let it end."""
    reached = failure.usage.output_tokens or cap or DEFAULT_OUTPUT_CAP
    by_the_cap = cap is None or reached >= 0.9 * cap  # Otherwise the model's own limit ended it.
    return reached if by_the_cap and cut_before < reached < _HIGHEST_CAP else None


def raised_cap(cut_at: int) -> tuple[int, int]:
    """The next output cap, and the lowest one that is still worth a request."""
    wanted = min(4 * max(cut_at, DEFAULT_OUTPUT_CAP), _HIGHEST_CAP)
    return wanted, min(cut_at * 3 // 2, wanted)


def cooldown_for(failure: Failure, last: Cooldown | None, rules: Cooldowns, now: float) -> Cooldown:
    """How long a key cools, and when it may be probed."""
    rule, stated = POLICIES[failure.outcome], failure.reset_after
    usual = rule.cools(rules) if rule.cools else _HOUR
    length = usual if stated is None else max(stated, _SHORTEST_RESET)
    may_probe = rule.temporary and (stated is None or stated > _HOUR)
    probe_at = now + _FIRST_PROBE if may_probe else None
    fresh = Cooldown(failure.outcome, failure.status, now, now + length, probe_at, 0)
    if may_probe and last and last.probe_at and last.until > now:
        return replace(fresh, probe_at=last.probe_at, strikes=last.strikes)
    return fresh


def next_try(cooldowns: Iterable[Cooldown]) -> float:
    """When a run with no other route may next use a key that has these cooldowns."""
    return max(min(c.until, c.probe_at or c.until) for c in cooldowns)


def after_probe(cooldown: Cooldown, now: float) -> Cooldown:
    strikes = cooldown.strikes + 1
    wait = min(_FIRST_PROBE * 2 ** min(strikes, 10), _RAREST_PROBE)
    return replace(cooldown, probe_at=now + wait, strikes=strikes)


def is_recent(model_cooldown: Cooldown | None, now: float) -> bool:
    """Whether a new failure belongs to the outage that this cooldown was for."""
    return model_cooldown is not None and now < model_cooldown.until + _LONGEST_OUTAGE_COOLDOWN


def model_cooldown_for(
    failure: Failure, last: Cooldown | None, rules: Cooldowns, now: float
) -> Cooldown:
    """How long a provider's model cools, whatever the key."""
    if not is_outage(failure):
        return replace(cooldown_for(failure, None, rules, now), probe_at=None)
    strikes = last.strikes + 1 if last and is_recent(last, now) else 0
    length = max(rules.outage * 2 ** min(strikes, 20), failure.reset_after or 0)
    length = min(length, max(_LONGEST_OUTAGE_COOLDOWN, rules.outage))
    return Cooldown(failure.outcome, failure.status, now, now + length, None, strikes)
