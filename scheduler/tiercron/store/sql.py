"""The few statement shapes that the queries share, in SQL that both databases accept."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, Result, Table, TextClause, text

from tiercron.store.tables import Base, revisions

T = TypeVar("T")
B = TypeVar("B", bound=Base)


def rows(kind: type[B], result: Result[*tuple[Any, ...]]) -> list[B]:
    """Plain rows, typed as their table: they have its attributes."""
    return cast(list[B], result.all())


def first_row(kind: type[B], result: Result[*tuple[Any, ...]]) -> B | None:
    return cast("B | None", result.first())


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Pieces that fit in an IN list."""
    return (items[start : start + 5000] for start in range(0, len(items), 5000))


def upsert(
    conn: Connection, table: Table, values: Sequence[Mapping[str, Any]], add: tuple[str, ...] = ()
) -> None:
    """Insert; or, where the row exists, add to the columns in `add` and replace the others."""
    if values:
        conn.execute(_upsert(table, tuple(values[0]), add), values)


@cache
def _upsert(table: Table, columns: tuple[str, ...], add: tuple[str, ...]) -> TextClause:
    key = [column.name for column in table.primary_key]
    changes = (
        f"{c} = {table.name}.{c} + excluded.{c}" if c in add else f"{c} = excluded.{c}"
        for c in columns
        if c not in key
    )
    return text(
        f"{_insert(table, columns)} "
        f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {', '.join(changes)}"
    )


def insert_new(conn: Connection, table: Table, values: Sequence[Mapping[str, Any]]) -> None:
    """Insert the rows that are not there yet."""
    if values:
        conn.execute(_insert_new(table, tuple(values[0])), values)


@cache
def _insert_new(table: Table, columns: tuple[str, ...]) -> TextClause:
    return text(f"{_insert(table, columns)} ON CONFLICT DO NOTHING")


def _insert(table: Table, columns: tuple[str, ...]) -> str:
    return f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES (:{', :'.join(columns)})"


def bump(conn: Connection, name: str) -> None:
    upsert(conn, revisions, [{"name": name, "value": 1}], add=("value",))
