"""Logins to MCP servers: a few values for each, which are replaced atomically."""

from tiercron.store.connection import Connection
from tiercron.store.sql import upsert
from tiercron.store.tables import ServerLogin

_ITS = "server_logins WHERE server = :server AND key = :key"


def get(conn: Connection, server: str, key: str, now: float) -> str | None:
    query = f"SELECT value FROM {_ITS} AND (expires_at IS NULL OR expires_at > :now)"
    return conn.value(query, server=server, key=key, now=now)


def put(
    conn: Connection, server: str, key: str, value: str | None, expires_at: float | None = None
) -> None:
    """A value of None deletes."""
    if value is None:
        conn.execute(f"DELETE FROM {_ITS}", server=server, key=key)
    else:
        row = {"server": server, "key": key, "value": value, "expires_at": expires_at}
        upsert(conn, "server_logins", [row], key="server, key")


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
    conn.execute("DELETE FROM server_logins WHERE expires_at <= :now", now=now)
    if get(conn, server, key, now) != expected:
        return False
    put(conn, server, key, value, None if lifetime is None else now + lifetime)
    return True


def every_value(conn: Connection) -> list[ServerLogin]:
    return conn.rows(ServerLogin, "SELECT * FROM server_logins ORDER BY server")


def remove(conn: Connection, server: str) -> bool:
    """Says whether there was anything."""
    return bool(conn.changed("DELETE FROM server_logins WHERE server = :server", server=server))
