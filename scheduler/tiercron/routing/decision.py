"""From a text and its pins to a chain of models."""

from typing import Literal

from tiercron.config.routing import Profile, TierRoute
from tiercron.config.settings import Settings
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop
from tiercron.core.outcomes import Tier
from tiercron.routing.classifier import classify

_TIER_FOR = {"simple": Tier.FAST, "standard": Tier.BALANCED, "hard": Tier.STRONG}
_UNSET = TierRoute()


@frozen
class Decision:
    model: Hop | None
    tier: Tier
    role: str
    difficulty: str
    sensitivity: Literal["normal", "sensitive"]
    should_delegate: bool
    reason: str
    chain: tuple[Hop, ...]
    """Every hop, `model` first. Empty when there is no model to go to."""


def decide(
    settings: Settings,
    text: str,
    *,
    agent: str | None = None,
    model: Hop | None = None,
    tier: Tier | None = None,
    fallback: tuple[Hop, ...] | None = None,
    images: bool = False,
    sensitive: bool = False,
) -> Decision:
    """Choose a chain. The caller scans the text and says whether it is `sensitive`."""
    profile = settings.profile(agent)
    own_roles = tuple([(name, role.cues) for name, role in profile.roles.items() if role.cues])
    reading = classify(text, own_roles, settings.difficulty)
    role, role_why = ("vision", "an image") if images else (reading.role, reading.role_why)
    specialist = profile.roles[role].model if role in profile.roles else None
    # However short, an ask that has a model of its own is not one to answer inline.
    difficulty = "standard" if specialist and reading.difficulty == "simple" else reading.difficulty
    detected = _TIER_FOR[difficulty]
    chosen = tier or (_tier_of(profile, model, detected) if model else detected)
    route = profile.tiers.get(chosen, _UNSET)
    tier_model = route.model or profile.model

    first: Hop | None
    if model:
        first, reason = model, "the model is pinned"
    elif specialist and not tier:
        first, reason = specialist, f"the role is {role} ({role_why})"
    else:
        first = tier_model
        reason = (
            f"the tier is pinned to {tier}"
            if tier
            else f"the text is {reading.difficulty} ({reading.difficulty_why}): {chosen} tier"
        )
        if not route.model:
            reason += ", which uses the main model" if first else ", but no model is set"

    chain: tuple[Hop, ...] = ()
    if first:
        if fallback is None:
            # A tier's fallbacks were written for its own model. Another model that is local
            # must not leave the machine through them.
            own = route.fallback if first == tier_model else _after(settings, first, route.fallback)
            fallback = own + _after(settings, first, profile.fallback_providers)
        chain = tuple(dict.fromkeys((first, *fallback)))

    if sensitive:
        chain = private_chain(settings, chain, agent)
        first = chain[0] if chain else None
        reason = "the text is sensitive, " + (
            "so only local models may see it"
            if chain
            else "and no local model is set (sensitivity.local_only_model)"
        )
    return Decision(
        first,
        chosen,
        role,
        difficulty,
        "sensitive" if sensitive else "normal",
        first not in (None, profile.model) and (sensitive or chosen is not Tier.FAST),
        reason,
        chain,
    )


def inherited(settings: Settings, first: Hop, agent: str | None) -> tuple[Hop, ...]:
    """The `fallback_providers` that a chain which starts at `first` goes on to."""
    return _after(settings, first, settings.profile(agent).fallback_providers)


def private_chain(settings: Settings, chain: tuple[Hop, ...], agent: str | None) -> tuple[Hop, ...]:
    """The hops that may see sensitive text which was bound for `chain`."""
    hops = (*chain[:1], settings.profile(agent).sensitivity.local_only_model, *chain[1:])
    return tuple(hop for hop in dict.fromkeys(hops) if hop and settings.is_local(hop))


def _after(settings: Settings, first: Hop, hops: tuple[Hop, ...]) -> tuple[Hop, ...]:
    return tuple(filter(settings.is_local, hops)) if hops and settings.is_local(first) else hops


def _tier_of(profile: Profile, pin: Hop, detected: Tier) -> Tier:
    tiers = [tier for tier, route in profile.tiers.items() if route.model == pin]
    return tiers[0] if tiers and detected not in tiers else detected
