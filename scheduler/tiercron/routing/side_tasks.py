"""Which models a side task may use, and in what order."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache

from tiercron.config.models import CURRENT, TEXT_ONLY
from tiercron.config.provider import Provider, over_preset
from tiercron.config.settings import AuxiliaryTask, Settings
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop

_AUTO = AuxiliaryTask()


@frozen
class Bounds:
    """What a job allows of the calls that are made on its behalf."""

    agent: str | None = None
    chain: tuple[Hop, ...] | None = None
    """The job's whole chain, if it set `fallback`."""
    local: bool = False
    """The job's first hop is local."""
    model: Hop | None = None
    """The job's first hop: a side task's last resort."""

    def within(self, settings: Settings, hops: Iterable[Hop | None]) -> tuple[Hop, ...]:
        """Those of `hops` that are allowed, without repeats."""
        return tuple(
            hop
            for hop in dict.fromkeys(hops)
            if hop
            and (self.chain is None or hop in self.chain)
            and (not self.local or settings.is_local(hop))
        )


def task_settings(settings: Settings, task: str) -> AuxiliaryTask:
    return settings.auxiliary.get(task, _AUTO)


def blind(settings: Settings, hop: Hop) -> bool:
    """Whether this model is known not to take images."""
    facts = settings.models.get(hop)
    if facts and facts.vision is not None:
        return not facts.vision
    return hop in TEXT_ONLY


def model_at(settings: Settings, provider: str, *, seeing: bool = False) -> Hop | None:
    """A model to use when only the provider is given: one that the home names, or a small one."""
    hops = [hop for hop in settings.named_hops() if hop.provider == provider]
    if provider in CURRENT:
        hops.append(Hop(provider, CURRENT[provider].fast))
    return next((hop for hop in hops if not (seeing and blind(settings, hop))), None)


def task_chain(
    settings: Settings, task: str, bounds: Bounds, keyed: Collection[str]
) -> tuple[Hop, ...]:
    """The task's model or the main one, its `fallback_chain`, `fallback_providers`, and then
    the providers discovered. Empty if the bounds leave no model.

    `keyed` are the providers that have a key from `auth add` or `auth login`.
    """
    own, profile = task_settings(settings, task), settings.profile(bounds.agent)
    first = own.hop or profile.model
    inherited = [profile.model, *profile.fallback_providers]
    if own.hop is None:
        inherited += _discovered(settings, keyed, seeing=task == "vision")
    inherited.append(bounds.model)
    if first and settings.is_local(first):
        inherited = [hop for hop in inherited if hop and settings.is_local(hop)]
    order = (first, *own.fallback_chain, *inherited, *(bounds.chain or ()))
    chain = bounds.within(settings, order)
    return tuple(hop for hop in chain if task != "vision" or not blind(settings, hop))


@cache
def _preset(name: str) -> Provider:
    """The provider as it is when the home has no entry for it."""
    return Provider.model_validate(over_preset(name, None))


def _discovered(
    settings: Settings, keyed: Collection[str], *, seeing: bool
) -> Iterator[Hop | None]:
    # A key that merely lies in the environment is no consent to send anything there.
    named = [hop.provider for hop in settings.named_hops()]
    named += [
        p.name for p in settings.providers.values() if p.name in CURRENT and p != _preset(p.name)
    ]
    for provider in dict.fromkeys((*named, *sorted(keyed))):
        if provider in settings.providers:
            yield model_at(settings, provider, seeing=seeing)
