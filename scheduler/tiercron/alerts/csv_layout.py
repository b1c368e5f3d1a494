"""Fit new rows to a CSV file as it is now, which a person may have saved from a spreadsheet."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Self

from tiercron.core import csv_text
from tiercron.core.frozen import frozen

BOM = "\ufeff"
_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 10


@frozen
class CsvLayout:
    header: Sequence[str]
    header_row: int
    separator: str
    line_end: str

    @classmethod
    def of(cls, start: str, names: Sequence[str]) -> Self | None:
        """The header is the row that has most of `names`. None if the file has no row at all."""
        start, wanted = start.removeprefix(BOM), set(map(_loosely, names))
        end = found[0] if (found := re.search(r"\r\n?|\n", start)) else "\n"
        layouts = [
            cls(row, number, separator, end)
            for separator in _SEPARATORS
            for number, row in enumerate(
                islice(csv_text.rows(start, separator), _ROWS_ABOVE_HEADER)
            )
            if any(map(str.strip, row))
        ]

        def likelihood(it: Self) -> tuple[int, int, int]:
            return len(wanted & set(map(_loosely, it.header))), -it.header_row, len(it.header)

        return max(layouts, key=likelihood, default=None)

    def places(self, names: Sequence[str]) -> dict[str, int]:
        """The column of each name that has one. Case and spaces count only to tell two apart."""
        places = {name: self.header.index(name) for name in names if name in self.header}
        for index, heading in enumerate(self.header):
            alike = (n for n in names if n not in places and _loosely(n) == _loosely(heading))
            if index not in places.values() and (name := next(alike, None)) is not None:
                places[name] = index
        return places

    def widened(self, text: str, names: Sequence[str]) -> tuple[str, Self]:
        """The whole file with an empty last column for each name that it lacks."""
        places, body = self.places(names), text.removeprefix(BOM)
        new = [name for name in names if name not in places]
        width = max(map(len, csv_text.rows(body, self.separator)))
        header = [*self.header, *[""] * (width - len(self.header)), *new]
        lines = [BOM * text.startswith(BOM)]
        for number, row in enumerate(csv_text.rows(body, self.separator)):
            cells = header if number == self.header_row else row + [""] * (len(header) - len(row))
            lines.append(csv_text.line(cells, self.separator, self.line_end))
        return "".join(lines), replace(self, header=header)

    def fitted(self, table: str) -> str:
        """The rows of `table`, each cell under the file's heading for it."""
        rows = csv_text.rows(table)
        names = next(rows)
        places, lines = self.places(names), []
        for row in rows:
            cells = [""] * len(self.header)
            for name, cell in zip(names, row, strict=False):
                cells[places[name]] = cell
            lines.append(csv_text.line(cells, self.separator, self.line_end))
        return "".join(lines)


def _loosely(heading: str) -> str:
    return heading.strip().lstrip("'").casefold()
