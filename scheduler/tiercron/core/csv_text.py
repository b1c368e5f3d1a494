"""Write the lines of a CSV file, and read them back."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

# Any usual separator is quoted, since a spreadsheet may split at all of them at once.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]')
LONGEST_CELL = 2**31 - 1  # The size of an input is limited already.


def line(cells: Sequence[str], separator: str = ",", end: str = "\n") -> str:
    quoted = ['"' + c.replace('"', '""') + '"' if _NEEDS_QUOTES.search(c) else c for c in cells]
    return (separator.join(quoted) or '""') + end


def rows(text: str, separator: str = ",") -> Iterator[list[str]]:
    csv.field_size_limit(LONGEST_CELL)
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator)
