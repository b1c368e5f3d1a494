"""CSV and its kin, as spreadsheets and programs save them. Every cell stays text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TextIO

from tiercron.core.csv_text import LONGEST_CELL
from tiercron.core.errors import Failed
from tiercron.core.items import Around
from tiercron.runs.inputs.formats.table import MOST_TITLES, SAMPLE, Row, filled_rows, objects

_SEPARATORS = "\t;,|"  # Of two that fit equally well, the earlier is less likely to be text.
_NO_SEPARATOR = "\x1f"
_DECLARED = re.compile(r'(?i)"?sep=(.)"?[,;\t]*\n?')


class _Dialect(NamedTuple):
    separator: str
    quoted: bool = True
    padded: bool = False
    """Spaces stand around the separators, as in `id, name`."""


def read(text: TextIO, around: Around, assumed: Around) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row as an object, after the line on which it starts."""
    csv.field_size_limit(LONGEST_CELL)
    declared = _DECLARED.fullmatch(text.readline(100))
    separator = declared[1] if declared and declared[1] != '"' else _separator(text)
    dialect = _Dialect(separator, padded=_is_padded(text, separator))
    if separator == "\t" and _has_bare_quotes(text, dialect):
        dialect = dialect._replace(quoted=False)
    return objects(_rows(text, dialect), "line", around, assumed)


def _rows(text: TextIO, dialect: _Dialect, *, strict: bool = True) -> Iterator[Row]:
    return filled_rows(_cells(text, dialect, strict))


def _cells(text: TextIO, dialect: _Dialect, strict: bool) -> Iterator[tuple[int, list[str]]]:
    text.seek(0)
    skipped = 1 if _DECLARED.fullmatch(text.readline(100)) else 0
    text.seek(0)
    reader = csv.reader(
        islice(text, skipped, None),
        delimiter=dialect.separator,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.padded,
        strict=strict,
    )
    line = skipped + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells] if dialect.padded else cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        if "end of data" in str(error) or skipped + reader.line_num > line:
            fault = "opens a double quote that is not closed at the end of its cell"
        else:
            fault = "has text after a closing quote"
        raise Failed(f'line {line} {fault}; inside a quoted cell, write a quote as ""') from None


def _sample(text: TextIO, dialect: _Dialect) -> list[Row]:
    return list(islice(_rows(text, dialect, strict=False), SAMPLE))


def _separator(text: TextIO) -> str:
    """The one that splits the most rows alike. `csv.Sniffer` is misled by titles and prose."""
    samples = {mark: _sample(text, _Dialect(mark, padded=True)) for mark in _SEPARATORS}
    best = max(samples, key=lambda mark: _fit(samples[mark]))
    if not (rows := samples[best]) or len(rows[0].cells) > 1:
        return best
    split_first = [mark for mark, sample in samples.items() if sample and sample[0].cells[1:]]
    alike, width = _fit(rows)
    start = next((i for i, row in enumerate(rows) if len(row.cells) == width), len(rows))
    titles, table = rows[:start], rows[start:]
    # The first line is one cell: a title, or the name of the only column.
    if 2 * alike > len(table) and _is_titled_table(titles, table, _is_padded(text, best)):
        return best
    if split_first:
        return split_first[0]
    split = [row for row in rows if len(row.cells) > 1]
    if 2 * len(split) < len(rows):
        return _NO_SEPARATOR
    raise Failed(
        f"line {rows[0].number} has one cell and line {split[0].number} has several; remove the "
        "first if it is a title, or else put double quotes around each cell of the one column"
    )


def _fit(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the commonest number of cells above one, and that number."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _is_titled_table(titles: list[Row], table: list[Row], padded: bool) -> bool:
    """As opposed to one column with commas in it, such as `name` above `Smith, Jo`."""
    header, *below = table
    if len(titles) > max(len(table), MOST_TITLES):
        return False
    if header.after_gap and (below or len(titles) == 1):
        return True
    if not below:
        return False
    for column, name in enumerate(header.cells):
        cells = [row.cells[column] for row in below if column < len(row.cells)]
        if cells and not re.search(r"\d", name) and all(re.search(r"\d", c) for c in cells):
            return True
    return not padded and (len(header.cells) > 2 or all(" " in row.cells[0] for row in titles))


def _is_padded(text: TextIO, separator: str) -> bool:
    rows = _sample(text, _Dialect(separator))
    width = _fit(rows)[1]
    header = next((row.cells for row in rows if len(row.cells) == width), [])
    return any(cell != cell.strip() for cell in header)


def _has_bare_quotes(text: TextIO, dialect: _Dialect) -> bool:
    """Databases write tab-separated text without quoting, so a quote in it is only a quote."""
    with suppress(Failed):
        for _ in _cells(text, dialect, strict=True):
            pass
        return False
    return len({len(row.cells) for row in _rows(text, dialect._replace(quoted=False))}) == 1
