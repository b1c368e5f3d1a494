"""The pools as they stand in the database, for people."""

from tiercron.config.home import Home
from tiercron.core.frozen import frozen
from tiercron.failover.keys import KEYLESS, borrowed_labels, own_keys
from tiercron.store.keys import Cooldown, PoolState

EVERY_KEY = "(every key)"
"""The label under which the cooldowns of a provider's models are listed."""


@frozen
class KeyView:
    provider: str
    label: str
    source: str
    requests: int
    cooldowns: list[tuple[str | None, Cooldown]]
    """Those in force, each with its model or None."""


def overview(home: Home, state: PoolState, now: float) -> list[KeyView]:
    """Runs no key command: a borrowed key is shown as the one that was last used."""

    def cooling(provider: str, fingerprint: str) -> list[tuple[str | None, Cooldown]]:
        return [
            (cooldown_key.model or None, cooldown)
            for cooldown_key, cooldown in state.cooldowns.items()
            if (cooldown_key.provider, cooldown_key.fingerprint) == (provider, fingerprint)
            and cooldown.until > now
        ]

    views = []
    for name, provider in home.settings.providers.items():
        use = {u.fingerprint: u for u in state.use if u.provider == name}
        for label in borrowed_labels(provider):
            its = sorted((u for u in use.values() if u.label == label), key=lambda u: u.last_used)
            cooldowns = cooling(name, its[-1].fingerprint) if its else []
            views.append(KeyView(name, label, "borrowed", sum(u.requests for u in its), cooldowns))
        for key in own_keys(home, provider, state.keys):
            source = "login" if key.oauth else "added" if key.stored else "environment"
            requests = use[key.fingerprint].requests if key.fingerprint in use else 0
            cooldowns = cooling(name, key.fingerprint)
            if key.label != KEYLESS:
                views.append(KeyView(name, key.label, source, requests, cooldowns))
            elif requests:
                views.append(KeyView(name, key.label, "none", requests, cooldowns))
        if model_cooldowns := cooling(name, ""):
            views.append(KeyView(name, EVERY_KEY, "", 0, model_cooldowns))
    return views
