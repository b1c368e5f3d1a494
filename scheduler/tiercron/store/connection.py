"""A connection that runs the same SQL on SQLite and on PostgreSQL.

Values are never part of a statement. They are named, as in `job = :job`, and `IN :ids` or
`NOT IN :ids` takes a collection of any size.
"""

import json
import re
import sqlite3
from collections import namedtuple
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast

from tiercron.store.tables import Row

R = TypeVar("R", bound=Row)

_NAMED = re.compile(r"'[^']*'|(\b(?:NOT )?IN )?(?<!:):(\w+)")


class Connection:
    def __init__(self, driver: Any) -> None:
        self.driver = driver
        """The connection of sqlite3 or psycopg."""
        self.is_postgres = not isinstance(driver, sqlite3.Connection)

    def execute(self, sql: str, /, **values: object) -> Any:
        """The driver's cursor, whose rows are tuples."""
        statement = _translated(sql, self.is_postgres)
        for name in statement.collections:
            members = list(map(_storable, cast(Iterable[object], values[name])))
            values[name] = members if self.is_postgres else json.dumps(members, ensure_ascii=False)
        return self.driver.execute(statement.text, statement.parameters(values))

    def execute_many(self, sql: str, each: Iterable[Mapping[str, object]]) -> None:
        statement = _translated(sql, self.is_postgres)
        self.driver.cursor().executemany(statement.text, map(statement.parameters, each))

    def changed(self, sql: str, /, **values: object) -> int:
        """How many rows the statement has changed."""
        return int(self.execute(sql, **values).rowcount)

    def rows(self, kind: type[R], sql: str, /, **values: object) -> list[R]:
        """Named tuples, typed as their table. They have only the columns that were selected.

        A boolean from `RETURNING` is 0 or 1 in older versions of SQLite.
        """
        cursor = self.execute(sql, **values)
        if not (found := cursor.fetchall()):
            return []
        return list(map(_row_type(*(column[0] for column in cursor.description))._make, found))

    def row(self, kind: type[R], sql: str, /, **values: object) -> R | None:
        return next(iter(self.rows(kind, sql, **values)), None)

    def tuples(self, sql: str, /, **values: object) -> list[Any]:
        return list(self.execute(sql, **values))

    def one(self, sql: str, /, **values: object) -> tuple[Any, ...]:
        """For a query that always has one row."""
        (row,) = self.execute(sql, **values)
        return tuple(row)

    def column(self, sql: str, /, **values: object) -> list[Any]:
        return [row[0] for row in self.execute(sql, **values)]

    def value(self, sql: str, /, **values: object) -> Any | None:
        return next(iter(self.column(sql, **values)), None)

    def has(self, source: str, /, **values: object) -> bool:
        """Whether there is a row in this `table WHERE condition`."""
        return bool(self.value(f"SELECT EXISTS (SELECT 1 FROM {source})", **values))


class _Statement(NamedTuple):
    """A statement as its driver takes it."""

    text: str
    names: tuple[str, ...]
    """Of its values, in the order in which they stand."""
    collections: frozenset[str]
    by_name: bool
    """Not for sqlite3, which gives up the GIL for each name that it looks up."""

    def parameters(self, values: Mapping[str, object]) -> list[object] | dict[str, object]:
        given = [
            _storable(value) if isinstance(value, str) else value
            for value in map(values.__getitem__, self.names)
        ]
        return dict(zip(self.names, given, strict=True)) if self.by_name else given


@lru_cache(maxsize=1024)
def _translated(sql: str, for_postgres: bool) -> _Statement:
    names, collections = [], set()

    def placeholder(found: re.Match[str]) -> str:
        among, name = found.groups()
        if not name:
            return found[0]
        names.append(name)
        if not among:
            return f"%({name})s" if for_postgres else "?"
        collections.add(name)
        if for_postgres:
            return f"{'= ANY' if among == 'IN ' else '!= ALL'}(%({name})s)"
        return f"{among}(SELECT value FROM json_each(?))"

    text = _NAMED.sub(placeholder, sql.replace("%", "%%") if for_postgres else sql)
    return _Statement(text, tuple(names), frozenset(collections), for_postgres)


def _storable(value: object) -> object:
    """PostgreSQL refuses NUL in text, and both databases refuse lone surrogates."""
    if isinstance(value, str) and (not value.isascii() or "\0" in value):
        return value.encode(errors="replace").decode().replace("\0", "\ufffd")
    return value


@lru_cache(maxsize=256)
def _row_type(*columns: str) -> Any:
    return namedtuple("Row", columns)
