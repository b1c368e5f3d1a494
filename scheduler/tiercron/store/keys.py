"""Added keys, their use, and cooldowns."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, select, true, update

from tiercron.core.outcomes import Outcome
from tiercron.core.redaction import remember
from tiercron.store import incidents
from tiercron.store.sql import bump, rows, upsert
from tiercron.store.tables import CooldownRow, KeyUse, StoredKey, cooldowns, credentials, key_use


class CooldownKey(NamedTuple):
    """What cools: a key (no model), a key for one model, or a provider's model (no key)."""

    provider: str
    fingerprint: str
    model: str
    host: str
    """Set for a loopback provider on a shared database: each host has its own."""


@dataclass(frozen=True, slots=True)
class Cooldown:
    reason: Outcome
    http_status: int | None
    since: float
    until: float
    probe_at: float | None
    """When a run with no other route may try the key; None if the stated reset stands."""
    strikes: int
    """Failed probes, or cooldowns in a row, so far."""


@dataclass(frozen=True, slots=True)
class PoolState:
    keys: list[StoredKey]
    use: list[KeyUse]
    cooldowns: dict[CooldownKey, Cooldown]


def stored_keys(conn: Connection) -> list[StoredKey]:
    query = select(credentials).order_by(credentials.c.added_at, credentials.c.label)
    keys = rows(StoredKey, conn.execute(query))
    for key in keys:
        source = f"the key {key.label} of {key.provider}"
        remember(key.secret, source, temporary=key.oauth)
        remember(key.refresh_token or "", source, temporary=True)
    return keys


def pool_state(conn: Connection) -> PoolState:
    cooling = {
        CooldownKey(c.provider, c.fingerprint, c.model, c.host): Cooldown(
            Outcome(c.reason), c.http_status, c.since, c.until, c.probe_at, c.strikes
        )
        for c in rows(CooldownRow, conn.execute(select(cooldowns)))
    }
    return PoolState(stored_keys(conn), rows(KeyUse, conn.execute(select(key_use))), cooling)


def _at(cooldown_key: CooldownKey) -> list[ColumnElement[bool]]:
    return [cooldowns.c[name] == value for name, value in cooldown_key._asdict().items()]


def set_cooldowns(conn: Connection, changes: Sequence[tuple[CooldownKey, Cooldown | None]]) -> None:
    for cooldown_key, cooldown in dict(changes).items():
        if cooldown:
            upsert(conn, cooldowns, [cooldown_key._asdict() | asdict(cooldown)])
        else:
            conn.execute(delete(cooldowns).where(*_at(cooldown_key)))
    bump(conn, "pools")


def claim_probe(
    conn: Connection, cooldown_key: CooldownKey, cooldown: Cooldown, now: float
) -> bool:
    """Take a probe that is due, moving the next one on, unless another process just did."""
    due = update(cooldowns).where(*_at(cooldown_key), cooldowns.c.probe_at <= now)
    bump(conn, "pools")
    return bool(conn.execute(due.values(asdict(cooldown))).rowcount)


def reset(conn: Connection, provider: str | None, now: float) -> None:
    incidents.heal_provider(conn, provider, now)
    conn.execute(delete(cooldowns).where(cooldowns.c.provider == provider if provider else true()))
    bump(conn, "pools")


def add(conn: Connection, key: StoredKey) -> None:
    """Add a key, or replace the one with its label."""
    upsert(conn, credentials, [{c.name: getattr(key, c.name) for c in credentials.c}])
    bump(conn, "pools")


def _named(provider: str, label: str) -> ColumnElement[bool]:
    return (credentials.c.provider == provider) & (credentials.c.label == label)


def remove(conn: Connection, provider: str, label: str) -> None:
    conn.execute(delete(credentials).where(_named(provider, label)))
    bump(conn, "pools")


def claim_refresh(
    conn: Connection, provider: str, label: str, stale: str, now: float, until: float
) -> tuple[StoredKey | None, bool]:
    """Read a login afresh, and take the right to refresh it if it is still stale and nobody has."""
    found = rows(StoredKey, conn.execute(select(credentials).where(_named(provider, label))))
    if not found:
        return None, False
    key = found[0]
    ours = key.secret == stale and (key.refreshing_until or 0) <= now
    if ours:
        change_login(conn, key, refreshing_until=until)
    return key, ours


def change_login(conn: Connection, /, key: StoredKey, **values: str | float | None) -> None:
    """Update a login, unless it has been replaced by a new one meanwhile."""
    same = _named(key.provider, key.label) & (credentials.c.fingerprint == key.fingerprint)
    conn.execute(update(credentials).where(same).values({"refreshing_until": None} | values))
    bump(conn, "pools")
