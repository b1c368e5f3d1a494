"""The few statement shapes that the queries share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain

from tiercron.store.connection import Connection

Values = Mapping[str, object]


def literal(*constants: str) -> str:
    """Our own constants as SQL, such as `'ok', 'partial'`. Other text goes in a named value."""
    return ", ".join("'{}'".format(text.replace("'", "''")) for text in constants)


def escaped(text: str) -> str:
    """For a pattern with `ESCAPE '/'`, this text and nothing else."""
    return text.replace("/", "//").replace("%", "/%").replace("_", "/_")


def equals(column: str, value: object) -> str:
    """`column = :column`, in a form that also holds between two NULLs."""
    return f"{column} IS NULL" if value is None else f"{column} = :{column}"


def whole_sums(*columns: str) -> str:
    """PostgreSQL would give a decimal for the sum of large integers."""
    return ", ".join(f"CAST(sum({column}) AS BIGINT)" for column in columns)


def assignments(columns: Iterable[str]) -> str:
    return ", ".join(f"{column} = :{column}" for column in columns)


def insert(conn: Connection, table: str, rows: Iterable[Values]) -> None:
    """Here and below, all rows have the same columns."""
    _insert_all(conn, table, rows, lambda _: "")


def insert_one(conn: Connection, table: str, row: Values) -> int:
    """Gives the new row's id."""
    (new_id,) = conn.column(f"{_insert(table, row)} RETURNING id", **row)
    return int(new_id)


def insert_new(conn: Connection, table: str, rows: Iterable[Values]) -> None:
    """Insert the rows that are not there yet."""
    _insert_all(conn, table, rows, lambda _: "ON CONFLICT DO NOTHING")


def upsert(
    conn: Connection, table: str, rows: Iterable[Values], *, key: str, add: Sequence[str] = ()
) -> None:
    """Insert; or, where the `key` columns match, add to those in `add` and replace the others."""

    def on_conflict(row: Values) -> str:
        changes = (
            f"{c} = {table}.{c} + excluded.{c}" if c in add else f"{c} = excluded.{c}"
            for c in row
            if c not in key.split(", ")
        )
        return f"ON CONFLICT ({key}) DO UPDATE SET {', '.join(changes)}"

    _insert_all(conn, table, rows, on_conflict)


def _insert_all(
    conn: Connection, table: str, rows: Iterable[Values], on_conflict: Callable[[Values], str]
) -> None:
    rest = iter(rows)
    if first := next(rest, None):
        conn.execute_many(f"{_insert(table, first)} {on_conflict(first)}", chain([first], rest))


def _insert(table: str, row: Values) -> str:
    return f"INSERT INTO {table} ({', '.join(row)}) VALUES (:{', :'.join(row)})"


def update(conn: Connection, table: str, row_id: int, values: Values) -> None:
    conn.execute(f"UPDATE {table} SET {assignments(values)} WHERE id = :id", id=row_id, **values)


def bump(conn: Connection, name: str) -> None:
    upsert(conn, "revisions", [{"name": name, "value": 1}], key="name", add=["value"])


def has_table(conn: Connection, name: str) -> bool:
    if conn.is_postgres:
        return conn.value("SELECT to_regclass(:name)", name=name) is not None
    return conn.has("sqlite_master WHERE name = :name", name=name)
