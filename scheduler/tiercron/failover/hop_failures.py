"""Why a hop, or a whole chain, gave no answer, and when to try again. Pure."""

from collections.abc import Mapping
from dataclasses import field
from datetime import tzinfo

from tiercron.alerts.subjects import Kind
from tiercron.config.provider import Provider
from tiercron.core.clock import wall
from tiercron.core.errors import Blocked, Failed, NotNow
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop
from tiercron.core.outcomes import Failure, Outcome
from tiercron.failover import incident_texts, policy
from tiercron.failover.call import Rejected, TooLong, TooLongForNow, Unanswered
from tiercron.failover.incident_texts import coded
from tiercron.failover.keys import Key, borrowed_labels
from tiercron.failover.policy import POLICIES
from tiercron.store.incidents import IncidentEvent
from tiercron.store.keys import Cooldown, CooldownKey

_RETRY_WITHOUT_COOLDOWN = 300
"""For a fault that may end by itself but cools nothing: a failed key command, a low balance."""


@frozen
class HopFailure:
    why: str
    outcome: Outcome | None = None
    """None when privacy or a budget forbade the hop."""
    retry_at: float | None = None
    event: IncidentEvent | None = None
    """The incident that it calls for."""
    cause: str | None = None
    """The subject of that incident once it is raised, or the kind of refusal that this is."""
    probe_due: bool = False
    text: str = field(default="", repr=False)


def describe(failure: Failure) -> str:
    if failure.failed_expect:
        return failure.detail
    code = coded(failure.outcome, failure.status)
    return f"{code} ({failure.detail})" if failure.detail else code


def no_key(provider: Provider, fault: str, now: float) -> HopFailure:
    why = f"no_key ({fault or incident_texts.fix_for(provider, Outcome.NO_KEY)})"
    retry_at = now + _RETRY_WITHOUT_COOLDOWN if borrowed_labels(provider) else None
    return HopFailure(why, Outcome.NO_KEY, retry_at, incident_texts.keyless(provider, fault))


def model_cooling(
    provider: Provider, hop: Hop, cooldown: Cooldown, zone: tzinfo, seen: Failure | None = None
) -> HopFailure:
    reason, status = cooldown.reason, cooldown.http_status
    why = describe(seen) if seen else coded(reason, status)
    why += f", resting until {wall(cooldown.until, zone)}"
    retry_at = cooldown.until if POLICIES[reason].temporary else None
    event = incident_texts.model_out(provider, hop, reason, status)
    return HopFailure(why, reason, retry_at, event)


def pool_exhausted(
    provider: Provider,
    hop: Hop,
    cooling: Mapping[Key, Mapping[CooldownKey, Cooldown]],
    refused: Mapping[Key, Failure],
    now: float,
    zone: tzinfo,
) -> HopFailure:
    """`cooling` has every key of the pool; `refused` has those that failed in this call."""
    longest = {k: max(its.values(), key=lambda c: c.until) for k, its in cooling.items() if its}
    if len(longest) < len(cooling):
        failure = next((f for k, f in refused.items() if k not in longest), None)
        if failure is None:  # A cooldown ended while a probe was being claimed.
            return HopFailure("cooling", Outcome.RATE_LIMIT, now, probe_due=True)
        wait = 1 if policy.blames_key(failure) else _RETRY_WITHOUT_COOLDOWN
        retry_at = now + wait if POLICIES[failure.outcome].temporary else None
        return HopFailure(describe(failure), failure.outcome, retry_at)
    every_model = all(any(not what.model for what in its) for its in cooling.values())
    event = incident_texts.no_key_left(provider, hop, longest, every_model, zone)
    returning = [key for key, cooldown in longest.items() if POLICIES[cooldown.reason].temporary]
    retry_at = min((policy.next_try(cooling[key].values()) for key in returning), default=None)
    first = min(longest.values(), key=lambda cooldown: cooldown.until)
    why = ", ".join(dict.fromkeys(coded(c.reason, c.http_status) for c in longest.values()))
    why += f", every key is cooling until {wall(first.until, zone)}" if returning else ""
    probe_due = retry_at is not None and retry_at <= now
    return HopFailure(why, first.reason, retry_at, event, probe_due=probe_due)


def chain_error(failures: Mapping[Hop, HopFailure], now: float) -> Failed:
    """The error for a call that none of these hops answered."""
    reason = "; ".join(f"{hop}: {failure.why}" for hop, failure in failures.items())
    covered = [failure.cause for failure in failures.values() if failure.cause]
    causes = tuple(covered) if len(covered) == len(failures) else ()
    outcomes = {failure.outcome for failure in failures.values()}
    too_long = Outcome.CONTEXT_TOO_LONG in outcomes
    if times := [failure.retry_at for failure in failures.values() if failure.retry_at]:
        retry_at = max(min(times), now + 1)
        return (TooLongForNow if too_long else NotNow)(reason, retry_at, causes=causes)
    if None in outcomes and outcomes <= {None, Outcome.NO_KEY}:
        # A budget stopped the call, whatever else ruled out the other hops.
        budgets = [cause for cause in covered if cause.startswith(Kind.BUDGET.of(""))]
        return Blocked(reason, causes=tuple(dict.fromkeys([*budgets, *causes])))
    text = next((failure.text for failure in reversed([*failures.values()]) if failure.text), "")
    kind = Rejected if Outcome.BAD_REQUEST in outcomes else Unanswered
    error = (TooLong if too_long else kind)(reason, output=text, causes=causes)
    error.outcomes = frozenset(outcomes)
    return error
