"""Where a provider's keys come from."""

from collections.abc import Iterable
from dataclasses import field

from tiercron.config.home import Home
from tiercron.config.provider import Provider
from tiercron.core.frozen import frozen
from tiercron.core.hashes import text_hash
from tiercron.store.database import read_if_any
from tiercron.store.keys import stored_keys
from tiercron.store.tables import StoredKey

KEY_FILE, KEY_COMMAND, KEYLESS = "key_file", "key_command", "(no key)"


@frozen
class Key:
    """Equal when the fingerprint is, so a login is the same key after a refresh."""

    provider: str
    fingerprint: str
    label: str = field(compare=False)
    secret: str | None = field(compare=False, repr=False)
    stored: StoredKey | None = field(default=None, compare=False, repr=False)

    @property
    def oauth(self) -> bool:
        return self.stored is not None and self.stored.oauth

    @property
    def borrowed(self) -> bool:
        return self.stored is None and self.label in (KEY_FILE, KEY_COMMAND)


def fingerprint(secret: str) -> str:
    return text_hash(secret, 16)


def own_keys(home: Home, provider: Provider, stored: Iterable[StoredKey]) -> tuple[Key, ...]:
    """The keys in the environment, then the added ones, each once."""
    name = provider.name
    values = ((variable, home.env.get(variable)) for variable in provider.key_env)
    keys = [Key(name, fingerprint(secret), label, secret) for label, secret in values if secret]
    keys += [Key(name, k.fingerprint, k.label, k.secret, k) for k in stored if k.provider == name]
    if not keys and not provider.needs_key:
        keys = [Key(name, "-", KEYLESS, None)]
    return tuple(dict.fromkeys(keys))


def borrowed_labels(provider: Provider) -> list[str]:
    sources = {KEY_FILE: provider.key_file, KEY_COMMAND: provider.key_command}
    return [label for label, source in sources.items() if source]


def providers_with_keys(home: Home) -> frozenset[str]:
    """The providers that can be called, as far as is known offline."""
    stored = read_if_any(home, stored_keys) or []
    providers = home.settings.providers.values()
    return frozenset(p.name for p in providers if borrowed_labels(p) or own_keys(home, p, stored))
