"""Logins to MCP servers: a few values for each, which are replaced atomically."""

from sqlalchemy import Connection, delete, or_, select

from tiercron.store.sql import rows, upsert
from tiercron.store.tables import ServerLogin, server_logins

_c = server_logins.c


def get(conn: Connection, server: str, key: str, now: float) -> str | None:
    alive = or_(_c.expires_at.is_(None), _c.expires_at > now)
    value: str | None = conn.scalar(
        select(_c.value).where(_c.server == server, _c.key == key, alive)
    )
    return value


def put(
    conn: Connection, server: str, key: str, value: str | None, expires_at: float | None = None
) -> None:
    """A value of None deletes."""
    if value is None:
        conn.execute(delete(server_logins).where(_c.server == server, _c.key == key))
    else:
        row = {"server": server, "key": key, "value": value, "expires_at": expires_at}
        upsert(conn, server_logins, [row])


def replace(
    conn: Connection,
    server: str,
    key: str,
    expected: str | None,
    value: str | None,
    now: float,
    lifetime: float | None,
) -> bool:
    """Store the value only if the present one is `expected`, and say whether it was."""
    conn.execute(delete(server_logins).where(_c.expires_at <= now))
    if get(conn, server, key, now) != expected:
        return False
    put(conn, server, key, value, None if lifetime is None else now + lifetime)
    return True


def every_value(conn: Connection) -> list[ServerLogin]:
    return rows(ServerLogin, conn.execute(select(server_logins).order_by(_c.server)))


def remove(conn: Connection, server: str) -> bool:
    """Says whether there was anything."""
    return bool(conn.execute(delete(server_logins).where(_c.server == server)).rowcount)
