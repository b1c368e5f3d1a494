"""Outputs as the rows of a CSV or JSON Lines file."""

import json
import re
from collections.abc import Mapping
from typing import Any

from tiercron.config.job import FileDelivery
from tiercron.core import csv_text
from tiercron.core.errors import Failed
from tiercron.runs import templates

Row = dict[str, Any]

# The last four are the full-width forms, which East Asian spreadsheets take for the same signs.
_FORMULA = re.compile(r"[\s\0\u200b\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]| *[\t\r]")
_NEGATIVE = re.compile(r"-[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?")

as_json = json.JSONEncoder(ensure_ascii=False).encode


def cell(value: Any) -> str:
    """A value as a spreadsheet will show it, and never run it."""
    if not isinstance(value, str):
        return "" if value is None else as_json(value)
    return f"'{value}" if _FORMULA.match(value) and not _NEGATIVE.fullmatch(value) else value


class RowMaker:
    """Makes the row that one file delivery has for an output."""

    def __init__(self, to: FileDelivery, schema: Mapping[str, Any] | None, *, keyed: bool) -> None:
        self._columns, self._keyed = to.columns, keyed
        fields = (schema or {}).get("properties", {})
        self.names = list(to.columns or self._fields(dict.fromkeys(fields), ""))
        """The columns that are known before any row is."""

    def row(self, values: Mapping[str, Any]) -> Row:
        """`values` are a template's variables. Raises Failed."""
        if not self._columns:
            output = values["output"]
            fields = output if isinstance(output, dict) else {"output": output}
            return self._fields(fields, values.get("key", ""))
        row = {}
        for name, expression in self._columns.items():
            try:
                row[name] = templates.value_of(templates.column(expression), values)
            except Failed as error:
                raise Failed(f"column {name}: {error}") from None
        return row

    def _fields(self, fields: Row, key: str) -> Row:
        if not self._keyed:
            return fields
        if "key" in fields:
            fields = {"output.key" if name == "key" else name: v for name, v in fields.items()}
        return {"key": key, **fields}


class Rows:
    """A file's rows, kept as text. A field that no earlier row had becomes a new last column."""

    def __init__(self, names: list[str], *, csv: bool) -> None:
        self._names, self._csv = dict.fromkeys(names), csv
        self._data, self._ragged = bytearray(), False

    def add(self, row: Row) -> str:
        """Returns the row's line."""
        names = self._names
        if not self._csv:
            line = as_json({name: row[name] for name in names if name in row} | row) + "\n"
        else:
            if not row.keys() <= names.keys():
                names |= dict.fromkeys(row)
                self._ragged = bool(self._data)
            line = csv_text.line([cell(row.get(name)) for name in names])
        self._data += line.encode(errors="replace")
        return line

    def text(self) -> str:
        text = self._data.decode()
        if not self._csv or not self._names:
            return text
        if self._ragged:
            blank = [""] * len(self._names)
            text = "".join(csv_text.line(row + blank[len(row) :]) for row in csv_text.rows(text))
        return csv_text.line([cell(name) for name in self._names]) + text
