"""The keys that a process can use now, with those that it borrows from other programs."""

import asyncio
import json
from contextlib import suppress
from math import inf

from tiercron.config.home import Home
from tiercron.config.provider import KeyFile, Provider
from tiercron.config.secrets import remember_key_file
from tiercron.core.errors import Failed
from tiercron.core.process import run_command
from tiercron.core.redaction import remember
from tiercron.failover.keys import (
    KEY_COMMAND,
    KEY_FILE,
    Key,
    borrowed_labels,
    fingerprint,
    own_keys,
)
from tiercron.store.runtime import Runtime
from tiercron.store.tables import StoredKey

_RETRY_FAILED_COMMAND = 600


class BorrowedKey:
    """A key that another program keeps up. It is only ever read: its refresh token is not ours."""

    def __init__(self, home: Home, provider: Provider, label: str) -> None:
        self._home, self._provider, self._label = home, provider, label
        self._lock = asyncio.Lock()
        self._read_at = -inf
        self._key: Key | None = None
        self._stamp: tuple[int, int, int] | None = None
        self.fault = ""

    async def read(self, now: float, refused: Key | None = None) -> Key | None:
        """A file is read for each call; a command once a minute, and when its key is refused."""
        async with self._lock:
            keep = 60 if self._key and self._label == KEY_COMMAND else 0
            if not self._read_at <= now <= self._read_at + keep or (
                refused and refused == self._key
            ):
                self._read_at = now
                try:
                    secret = await self._secret()
                except Failed as error:
                    self._key, self.fault = None, f"{self._label}: {error}"
                else:
                    remember(
                        secret, f"providers.{self._provider.name}.{self._label}", temporary=True
                    )
                    self._key = Key(self._provider.name, fingerprint(secret), self._label, secret)
            return self._key

    async def learn(self, now: float) -> None:
        """Register its present key for redaction. A failing command is seldom run again."""
        if self._label == KEY_FILE and (file := self._provider.key_file):
            with suppress(OSError):
                status = file.path.stat()
                if self._stamp != (stamp := (status.st_ino, status.st_size, status.st_ctime_ns)):
                    self._stamp = stamp
                    remember_key_file(file.path)
                    await self.read(now)
        elif (
            self._key or self._lock.locked() or not 0 <= now - self._read_at < _RETRY_FAILED_COMMAND
        ):
            await self.read(now)

    async def _secret(self) -> str:
        provider, home = self._provider, self._home
        if self._label == KEY_FILE and provider.key_file:
            text = await asyncio.to_thread(_from_file, provider.key_file)
        else:
            command = provider.key_command or ""
            text = await run_command(command, cwd=home.root, env=home.command_env, timeout=30)
        if len(text.split()) != 1:
            raise Failed("it does not give exactly one key")
        return text.strip()


class Keyring:
    """Every provider's keys, from all their sources."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.stored: list[StoredKey] = []
        self._own: dict[str, tuple[Provider, tuple[Key, ...]]] = {}
        self._borrowed: dict[tuple[object, ...], BorrowedKey] = {}
        self._all_borrowed: list[BorrowedKey] | None = None

    def home_changed(self) -> None:
        self._own, self._borrowed, self._all_borrowed = {}, {}, None

    def replace_stored(self, keys: list[StoredKey]) -> bool:
        """Returns whether any of them is new."""
        added = {k.fingerprint for k in keys} - {k.fingerprint for k in self.stored}
        self.stored, self._own = keys, {}
        return bool(added)

    def own_keys(self, provider: Provider) -> tuple[Key, ...]:
        # A call that began before a reload still brings the old provider.
        known = self._own.get(provider.name)
        if known is None or known[0] is not provider:
            known = provider, own_keys(self._runtime.home, provider, self.stored)
            self._own[provider.name] = known
        return known[1]

    def fingerprints(self) -> list[str]:
        """Of every provider's own keys. They tell other hosts which keys this one has."""
        providers = self._runtime.home.settings.providers.values()
        return [key.fingerprint for provider in providers for key in self.own_keys(provider)]

    async def keys(self, provider: Provider, refused: Key | None = None) -> tuple[Key, ...]:
        """The pool, in order. A borrowed key that was `refused` is read afresh."""
        if not provider.key_file and not provider.key_command:
            return self.own_keys(provider)
        read = [await s.read(self._runtime.clock(), refused) for s in self._sources(provider)]
        return tuple(dict.fromkeys([*filter(None, read), *self.own_keys(provider)]))

    def fault(self, provider: Provider) -> str:
        """Why the provider's borrowed keys could not be read."""
        return "; ".join(source.fault for source in self._sources(provider))

    async def learn_secrets(self) -> None:
        """Read the borrowed keys, which may turn up in a log before any call has used them."""
        if self._all_borrowed is None:
            providers = self._runtime.home.settings.providers.values()
            self._all_borrowed = [source for p in providers for source in self._sources(p)]
        for source in self._all_borrowed:
            await source.learn(self._runtime.clock())

    def _sources(self, provider: Provider) -> list[BorrowedKey]:
        home, source = self._runtime.home, (provider.name, provider.key_file, provider.key_command)
        return [
            self._borrowed.setdefault((*source, label), BorrowedKey(home, provider, label))
            for label in borrowed_labels(provider)
        ]


def _from_file(source: KeyFile) -> str:
    try:
        data = source.path.read_bytes()
        if source.json_path is None:
            return data.decode("utf-8-sig")
        value = json.loads(data)
        for step in source.json_path.removeprefix("$.").split("."):
            value = value[int(step) if isinstance(value, list) else step]
    except OSError as error:
        raise Failed(f"{source.path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        value = None
    if not isinstance(value, str):
        raise Failed(f"{source.path} has no text at {source.json_path or 'its start'}")
    return value
