"""Which key a request uses. Cooldowns and use counts are kept here, as a copy of the database's."""

import asyncio
import logging
import random
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from tiercron.config.provider import Provider
from tiercron.config.settings import Settings
from tiercron.core.clock import span
from tiercron.core.errors import Failed
from tiercron.core.logs import log
from tiercron.core.messages import Hop, Reply
from tiercron.core.outcomes import Failure, Outcome, Scope
from tiercron.failover import hop_failures, incident_texts, policy
from tiercron.failover.gate import FirstRequestGate
from tiercron.failover.hop_failures import HopFailure
from tiercron.failover.keyring import Keyring
from tiercron.failover.keys import Key
from tiercron.failover.pacing import Pacers
from tiercron.store import keys as stored
from tiercron.store.incidents import IncidentEvent
from tiercron.store.keys import Cooldown, CooldownKey
from tiercron.store.runtime import Runtime

_UNLIMITED = nullcontext()


@dataclass(slots=True)
class KeySearch:
    """One call's search for a key at one hop. The call states it, and hands it to `Pools`."""

    settings: Settings
    provider: Provider
    hop: Hop
    label: str | None = None
    """Use only the key with this label."""
    last_resort: bool = False
    """The call has no other route, so it may probe a cooling key."""
    only: Key | None = None
    """Test this key, cooling or not. A failure changes nothing in the pool."""
    preferred: Key | None = None
    """The key for the next request, if it is still free."""
    preferred_label: str | None = None
    """While the key with this label is free, no other is chosen."""

    # What `Pools` remembers between the requests of this search.
    keys: tuple[Key, ...] = ()
    claimed_probe: Key | None = None
    refused: dict[Key, Failure] = field(default_factory=dict)
    rate_limited: frozenset[Key] = frozenset()
    patient_until: float | None = None

    def pass_over(self, key: Key, failure: Failure) -> None:
        """The key will not do for this request, although it may for others."""
        self.refused[key] = failure


@dataclass(slots=True)
class AcquiredKey:
    key: Key
    """Replaced by the refreshed one, if it is a login that was about to expire."""
    last_used: float
    """Its new position in the round-robin order."""
    last_chance: bool
    """A rate limit cools it at once, with no retry."""
    cooldowns: dict[CooldownKey, Cooldown]
    """Those that concerned it when it was acquired, ended or not."""


@asynccontextmanager
async def _both(first: asyncio.Semaphore, second: asyncio.Semaphore) -> AsyncIterator[None]:
    async with first, second:
        yield


class Pools:
    """Every provider's pool. A request takes `wait_for_key`, `acquire` and `report`, in order."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._clock = runtime, runtime.clock
        self.keyring = Keyring(runtime)
        self.pacers = Pacers(runtime.clock)
        self.returns = 0
        """Counts the times that a route may have come back before it was expected."""
        self._returned = asyncio.Event()
        self._cooldowns: dict[CooldownKey, Cooldown] = {}
        self._changed: dict[CooldownKey, Cooldown | None] = {}
        self._retry_at: dict[CooldownKey, float] = {}
        """Keys rate-limited once with no reset stated, and when their one retry may go."""
        self._gates: dict[CooldownKey, FirstRequestGate] = defaultdict(FirstRequestGate)
        self._use: dict[tuple[str, str], tuple[int, float]] = {}
        self._latest_use = 0.0
        self._semaphores: dict[tuple[str, int, bool], asyncio.Semaphore] = {}
        self._refreshing = asyncio.Lock()

    async def wait_for_key(self, search: KeySearch) -> HopFailure | None:
        """Wait, within `retry.patience`, until some key is free; or say why none is.

        This is apart from `acquire` so that a call holds no money or semaphore while it waits.
        """
        provider, hop, zone = search.provider, search.hop, search.settings.timezone
        while not (search.only or search.claimed_probe):
            returns = self.returns
            search.keys = await self.keyring.keys(provider)
            if search.label is not None:
                search.keys = tuple(key for key in search.keys if key.label == search.label)
                if not search.keys:
                    raise Failed(f"{hop.provider} has no key with the label {search.label!r}")
            if not search.keys:
                return hop_failures.no_key(provider, self.keyring.fault(provider), self._clock())
            for cooldown in self._cooling(search, None).values():
                return hop_failures.model_cooling(provider, hop, cooldown, zone)
            if self._free(search):
                break
            cooling = {key: self._cooling(search, key) for key in search.keys}
            ends = (max(c.until for c in its.values()) for its in cooling.values() if its)
            if (back := min(ends, default=None)) and back <= self._patient_until(search):
                await self.wait(back, returns)
                search.refused = {
                    k: f for k, f in search.refused.items() if not policy.blames_key(f)
                }
            elif not (search.last_resort and await self._claim_probe(search)):
                cooling = {key: self._cooling(search, key) for key in search.keys}
                return hop_failures.pool_exhausted(
                    provider, hop, cooling, search.refused, self._clock(), zone
                )
        return None

    async def acquire(self, search: KeySearch) -> AcquiredKey | None:
        """The key for a request that goes out now; None if none is free any more."""
        if key := search.only or search.claimed_probe:
            search.claimed_probe = None
            return self._count(search, key, last_chance=True)
        provider, model = search.provider, search.hop.model
        while free := self.usable(search):
            key = self._pick(search, free)
            gates = [self._gates[self.cooldown_key(provider, key)]]
            if self._cooldowns and self._model_key(search) in self._cooldowns:
                gates.append(self._gates[self._model_key(search)])
            retries = self._retry_at
            retry_at = retries.get(self.cooldown_key(provider, key, model)) if retries else None
            if first_reply := gates[0].first_reply or gates[-1].first_reply:
                await first_reply.wait()
            elif retry_at and len(free) == 1 and (pause := retry_at - self._clock()) > 0.001:
                await asyncio.sleep(min(pause, search.settings.retry.backoff))
            else:
                for gate in gates:
                    gate.enter()
                search.preferred = None
                return self._count(search, key, last_chance=bool(retry_at))
        return None

    async def report(
        self, search: KeySearch, acquired: AcquiredKey, result: Reply | Failure
    ) -> IncidentEvent | None:
        """Learn from a request's result. Gives the incident, if the owner must hear of the key."""
        key, provider = acquired.key, search.provider
        if isinstance(result, Reply):
            # A success clears the cooldowns that it was sent under, but not a newer one.
            for what, before in acquired.cooldowns.items():
                if (cooldown := self._cooldowns.get(what)) and cooldown.since == before.since:
                    self._set_cooldown(what, None)
        if search.only:
            return None
        gate = self._gates[self.cooldown_key(provider, key)]
        if isinstance(result, Failure):
            if policy.blames_key(result):
                gate.close()
                return await self._key_refused(search, acquired, result)
            gate.open_briefly()
            if policy.is_outage(result):
                return None
        elif not self._cooling(search, key):
            if self._retry_at:
                self._retry_at.pop(self.cooldown_key(provider, key, search.hop.model), None)
            gate.open()
        if acquired.cooldowns or self._cooldowns:
            self._gates[self._model_key(search)].open_briefly()
        return None

    def report_paced(self, search: KeySearch, key: Key) -> None:
        """In place of `report`, for a 429 that pacing deals with. The key is not cooled."""
        self._gates[self.cooldown_key(search.provider, key)].open_briefly()

    def report_renewal(self, search: KeySearch, renewed: Key) -> None:
        """In place of `report`, when a refused login has been refreshed: it is used next."""
        if search.only:
            search.only = renewed
            return
        search.preferred = renewed
        search.claimed_probe = renewed if self._cooling(search, renewed) else None
        self._gates[self.cooldown_key(search.provider, renewed)].close()

    def report_outage(self, search: KeySearch, failure: Failure) -> Cooldown:
        """Cool the model for every key, unless it is cooling already."""
        what, now = self._model_key(search), self._clock()
        cooldown = self._cooldowns.get(what)
        if cooldown is None or cooldown.until <= now:
            cooldown = policy.model_cooldown_for(failure, cooldown, search.settings.cooldowns, now)
            self._set_cooldown(what, cooldown)
        self._gates[what].close()
        return cooldown

    def had_outage(self, search: KeySearch) -> bool:
        """Whether the model was cooled so lately that a failure is part of the same outage."""
        return policy.is_recent(self._cooldowns.get(self._model_key(search)), self._clock())

    def is_cooling(self, search: KeySearch, key: Key) -> bool:
        """Whether this key, or the model for every key, has a cooldown in force."""
        return bool(self._cooling(search, key) or self._cooling(search, None))

    def usable(self, search: KeySearch) -> list[Key]:
        """The keys that `acquire` would choose from now."""
        free = [] if self._cooling(search, None) else self._free(search)
        if search.preferred_label is None:
            return free
        return [key for key in free if key.label == search.preferred_label] or free

    def semaphore(self, provider: Provider, *, bulk: bool) -> AbstractAsyncContextManager[Any]:
        """Keeps a provider's requests within its `max_in_flight`.

        Bulk requests first queue among themselves, so that other calls find a place free, or
        with a limit of 1 are next.
        """
        if not (limit := provider.max_in_flight):
            return _UNLIMITED
        every = self._semaphores.setdefault((provider.name, limit, False), asyncio.Semaphore(limit))
        if not bulk:
            return every
        fewer = asyncio.Semaphore(max(limit - 1, 1))
        return _both(self._semaphores.setdefault((provider.name, limit, True), fewer), every)

    def cooldown_key(self, provider: Provider, key: Key | None, model: str = "") -> CooldownKey:
        per_host = self._runtime.store.database.shared and provider.on_loopback
        host = self._runtime.host if per_host else ""
        return CooldownKey(provider.name, key.fingerprint if key else "", model, host)

    async def wait(self, until: float, returns: int) -> None:
        """Sleep until then, or until a route has come back since `returns` was read."""
        while self.returns == returns and (left := until - self._clock()) > 0:
            # In short sleeps: the loop's clock stands still while the machine is suspended.
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left + 0.001, 30)):
                    await self._returned.wait()

    def note_return(self) -> None:
        self.returns += 1
        self._returned.set()
        self._returned = asyncio.Event()

    def home_changed(self) -> None:
        self.keyring.home_changed()
        self.note_return()

    async def refresh(self) -> None:
        """Take in what other processes have committed."""
        async with self._refreshing:
            # The read runs after our queued writes. Changes made while it runs are newer than it.
            self._changed = {}
            state = await self._runtime.store.write(stored.pool_state)
            merged = state.cooldowns | self._changed
        now, before = self._clock(), self._cooldowns
        self._cooldowns = {what: cooldown for what, cooldown in merged.items() if cooldown}
        lifted = any(c.until > now and what not in self._cooldowns for what, c in before.items())
        for what, cooldown in self._cooldowns.items():
            if cooldown.until > now and what not in before:
                self._gates[what._replace(model="") if what.fingerprint else what].close()
        for use in state.use:
            requests, last = self._use.get((use.provider, use.fingerprint), (0, 0))
            merged_use = max(requests, use.requests), max(last, use.last_used)
            self._use[use.provider, use.fingerprint] = merged_use
            self._latest_use = max(self._latest_use, use.last_used)
        added = self.keyring.replace_stored(state.keys)
        if lifted or added:
            self.note_return()

    def _model_key(self, search: KeySearch) -> CooldownKey:
        return self.cooldown_key(search.provider, None, search.hop.model)

    def _known(self, search: KeySearch, key: Key | None) -> dict[CooldownKey, Cooldown]:
        """This key's cooldowns for the model, ended or not. With no key, the model's own."""
        keys = (self.cooldown_key(search.provider, key, m) for m in ("", search.hop.model))
        return {what: self._cooldowns[what] for what in keys if what in self._cooldowns}

    def _cooling(self, search: KeySearch, key: Key | None) -> dict[CooldownKey, Cooldown]:
        if not self._cooldowns:
            return {}
        now = self._clock()
        return {what: c for what, c in self._known(search, key).items() if c.until > now}

    def _free(self, search: KeySearch) -> list[Key]:
        free = [key for key in search.keys if not self._cooling(search, key)]
        # A key whose cooldown has ended is tried again only within the call's patience.
        for key, failure in search.refused.items():
            if key in free and not (
                policy.blames_key(failure) and self._clock() < self._patient_until(search)
            ):
                free.remove(key)
        return free

    def _pick(self, search: KeySearch, free: list[Key]) -> Key:
        if search.preferred and search.preferred in free:
            return free[free.index(search.preferred)]  # A login's secret may be newer there.
        match search.settings.credential_pool_strategies.get(search.hop.provider, "fill_first"):
            case "fill_first":
                return free[0]
            case "round_robin":
                return min(free, key=lambda key: self._use_of(key)[1])
            case "least_used":
                return min(free, key=self._use_of)
            case "random":
                return random.choice(free)

    def _use_of(self, key: Key) -> tuple[int, float]:
        """The key's count of requests, and its last use."""
        return self._use.get((key.provider, key.fingerprint), (0, 0))

    def _count(self, search: KeySearch, key: Key, *, last_chance: bool) -> AcquiredKey:
        # Each use gets a later time than the one before, so that round robin has an order.
        self._latest_use = max(self._clock(), self._latest_use + 1e-6)
        self._use[key.provider, key.fingerprint] = self._use_of(key)[0] + 1, self._latest_use
        known = self._known(search, key) | self._known(search, None) if self._cooldowns else {}
        return AcquiredKey(key, self._latest_use, last_chance, known)

    def _patient_until(self, search: KeySearch) -> float:
        """Patience begins when it is first needed."""
        if search.patient_until is None:
            search.patient_until = self._clock() + search.settings.retry.patience
        return search.patient_until

    async def _key_refused(
        self, search: KeySearch, acquired: AcquiredKey, failure: Failure
    ) -> IncidentEvent | None:
        """Cool the key, except that a rate limit with no stated reset gets one retry."""
        key, provider, settings, now = acquired.key, search.provider, search.settings, self._clock()
        for_model = self.cooldown_key(provider, key, search.hop.model)
        if failure.outcome is Outcome.RATE_LIMIT and key not in search.rate_limited:
            search.rate_limited |= {key}
            if failure.reset_after is None and not acquired.last_chance:
                if not self._cooling(search, key):
                    self._retry_at.setdefault(for_model, now + settings.retry.backoff)
                search.preferred = key
                return None
        what = for_model if failure.scope is Scope.KEY_MODEL else self.cooldown_key(provider, key)
        cooldown = policy.cooldown_for(failure, self._cooldowns.get(what), settings.cooldowns, now)
        self._retry_at.pop(for_model, None)
        self._set_cooldown(what, cooldown, key.label)
        search.refused[key] = failure
        self._patient_until(search)
        if key.borrowed and key not in await self.keyring.keys(provider, refused=key):
            return None  # The program that keeps it up has a newer one.
        if failure.outcome in (Outcome.QUOTA, Outcome.AUTH):
            return incident_texts.key_out(provider, key, what.model, cooldown, settings.timezone)
        return None

    async def _claim_probe(self, search: KeySearch) -> bool:
        """Take a cooling key's probe, if one is due and no other process has taken it."""
        for key in search.keys:
            now, cooling = self._clock(), self._cooling(search, key)
            if not cooling or policy.next_try(cooling.values()) > now:
                continue
            claims = []
            for what, cooldown in cooling.items():
                later = policy.after_probe(cooldown, now)
                self._cooldowns[what] = self._changed[what] = later
                claims.append(self._runtime.store.write(stored.claim_probe, what, later, now))
            if all(await asyncio.gather(*claims)):
                search.claimed_probe = key
                return True
        return False

    def _set_cooldown(
        self, what: CooldownKey, cooldown: Cooldown | None, label: str | None = None
    ) -> None:
        """Set or clear it: at once in memory, and with the next commit for other processes."""
        now, before = self._clock(), self._cooldowns.pop(what, None)
        self._changed[what] = cooldown
        self._runtime.store.batch(stored.set_cooldowns, (what, cooldown))
        if cooldown:
            self._cooldowns[what] = cooldown
            about = {"provider": what.provider, "key": label, "model": what.model or None}
            length = span(cooldown.until - now)
            log("cooling", logging.WARNING, **about, reason=cooldown.reason, length=length)
        elif before and before.until > now:
            self.note_return()
