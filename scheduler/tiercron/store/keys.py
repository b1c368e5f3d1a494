"""Added keys, their use, and cooldowns."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

from tiercron.core.frozen import frozen
from tiercron.core.outcomes import Outcome
from tiercron.core.redaction import remember
from tiercron.store import incidents
from tiercron.store.connection import Connection
from tiercron.store.sql import assignments, bump, upsert
from tiercron.store.tables import CooldownRow, KeyUse, StoredKey


class CooldownKey(NamedTuple):
    """What cools: a key (no model), a key for one model, or a provider's model (no key)."""

    provider: str
    fingerprint: str
    model: str
    host: str
    """Set for a loopback provider on a shared database: each host has its own."""


@frozen
class Cooldown:
    reason: Outcome
    http_status: int | None
    since: float
    until: float
    probe_at: float | None
    """When a run with no other route may try the key; None if the stated reset stands."""
    strikes: int
    """Failed probes, or cooldowns in a row, so far."""


@frozen
class PoolState:
    keys: list[StoredKey]
    use: list[KeyUse]
    cooldowns: dict[CooldownKey, Cooldown]


def stored_keys(conn: Connection) -> list[StoredKey]:
    keys = conn.rows(StoredKey, "SELECT * FROM credentials ORDER BY added_at, label")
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
        for c in conn.rows(CooldownRow, "SELECT * FROM cooldowns")
    }
    return PoolState(stored_keys(conn), conn.rows(KeyUse, "SELECT * FROM key_use"), cooling)


_THIS_COOLDOWN = " AND ".join(f"{name} = :{name}" for name in CooldownKey._fields)
_NAMED = "provider = :provider AND label = :label"


def set_cooldowns(conn: Connection, changes: Sequence[tuple[CooldownKey, Cooldown | None]]) -> None:
    for cooldown_key, cooldown in dict(changes).items():
        if cooldown:
            row = cooldown_key._asdict() | asdict(cooldown)
            upsert(conn, "cooldowns", [row], key=", ".join(CooldownKey._fields))
        else:
            conn.execute(f"DELETE FROM cooldowns WHERE {_THIS_COOLDOWN}", **cooldown_key._asdict())
    bump(conn, "pools")


def claim_probe(
    conn: Connection, cooldown_key: CooldownKey, cooldown: Cooldown, now: float
) -> bool:
    """Take a probe that is due, moving the next one on, unless another process just did."""
    values = asdict(cooldown)
    query = (
        f"UPDATE cooldowns SET {assignments(values)} WHERE {_THIS_COOLDOWN} AND probe_at <= :now"
    )
    bump(conn, "pools")
    return bool(conn.changed(query, now=now, **values, **cooldown_key._asdict()))


def reset(conn: Connection, provider: str | None, now: float) -> None:
    incidents.heal_provider(conn, provider, now)
    which = "provider = :provider" if provider else "TRUE"
    conn.execute(f"DELETE FROM cooldowns WHERE {which}", provider=provider)
    bump(conn, "pools")


def add(conn: Connection, key: StoredKey) -> None:
    """Add a key, or replace the one with its label."""
    row = {name: getattr(key, name, None) for name in StoredKey.columns}
    upsert(conn, "credentials", [row], key="provider, label")
    bump(conn, "pools")


def remove(conn: Connection, provider: str, label: str) -> None:
    conn.execute(f"DELETE FROM credentials WHERE {_NAMED}", provider=provider, label=label)
    bump(conn, "pools")


def claim_refresh(
    conn: Connection, provider: str, label: str, stale: str, now: float, until: float
) -> tuple[StoredKey | None, bool]:
    """Read a login afresh, and take the right to refresh it if it is still stale and nobody has."""
    query = f"SELECT * FROM credentials WHERE {_NAMED}"
    if not (key := conn.row(StoredKey, query, provider=provider, label=label)):
        return None, False
    ours = key.secret == stale and (key.refreshing_until or 0) <= now
    if ours:
        change_login(conn, key, refreshing_until=until)
    return key, ours


def change_login(conn: Connection, /, key: StoredKey, **values: str | float | None) -> None:
    """Update a login, unless it has been replaced by a new one meanwhile."""
    values = {"refreshing_until": None} | values
    query = f"UPDATE credentials SET {assignments(values)} WHERE {_NAMED} AND fingerprint = :same"
    conn.execute(query, provider=key.provider, label=key.label, same=key.fingerprint, **values)
    bump(conn, "pools")
