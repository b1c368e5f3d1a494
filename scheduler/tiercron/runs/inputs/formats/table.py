"""Rows of CSV or XLSX as objects: which row names the columns, and what their names are."""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from tiercron.core.errors import Failed
from tiercron.core.items import Around

SAMPLE = 50
"""How many rows are looked at to tell the layout."""
MOST_TITLES = 5
"""More lines of one cell than this are more likely a table of one column."""

_TOTAL = re.compile(r"(?i)\s*(?:(?:grand )?totals?|sum|summe|gesamt):?\s*")
_NUMBER = re.compile(r"[-+$€£]?\d[\d.,:/ T-]*[%Z]?")
_PERIOD = re.compile(r"(?:19|20)\d\d(?:[-/].*)?|\d\d?[./]\d\d?[./]\d+")
_ADDRESS = re.compile(r"https?://\S+|[^\s@]+@[^\s@]+\.\w+")
_USUAL_NAMES = frozenset(
    re.findall(
        r"\w+",
        """id key no number code name title subject text body message comment note description
        summary question answer url link email mail address phone date time status type category
        label tag keyword topic customer company product item city country price amount""",
    )
)
AS_A_FOOTER = "is taken as a footer, and left out"


class Row(NamedTuple):
    number: int
    cells: list[Any]
    after_gap: bool
    """An empty row comes before it."""


def filled_rows(rows: Iterable[tuple[int, list[Any]]]) -> Iterator[Row]:
    gap = False
    for number, cells in rows:
        if (cells and str(cells[0]).strip()) or filled(cells):
            yield Row(number, cells, gap)
            gap = False
        else:
            gap = True


def filled(cells: list[Any]) -> list[int]:
    """The columns that hold something."""
    return [column for column, cell in enumerate(cells) if str(cell).strip()]


def as_note(cells: list[Any]) -> str:
    """A row that is no item, as text. Some markings count only on a line of their own."""
    texts = [str(cells[column]).strip() for column in filled(cells)]
    return "\n".join([" ".join(texts), *texts])


def objects(
    rows: Iterator[Row], unit: str, around: Around, assumed: Around
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row below the header, after its number. `unit` is what errors call a row."""
    if not (sample := list(islice(rows, SAMPLE))):
        return
    index, has_names = _layout(sample, unit)
    header, below = sample[index], sample[index + has_names :]
    around("\n".join(as_note(row.cells) for row in sample[:index]))
    if not has_names:
        assumed(f"no {unit} names the columns, so the items begin on {unit} {header.number}")
        blank = (f"column_{n}" for n in range(1, len(header.cells) + 1))
        header = header._replace(cells=list(blank))
    elif not _are_surely_names(header, below):
        fix = "if it is an item or a title, put a row of names right above the items"
        assumed(f"{unit} {header.number} is taken as the names of the columns; {fix}")
    # On one line, and without a column that is called Confidential: its cells mark their own rows.
    words = [str(header.cells[column]).strip() for column in filled(header.cells)]
    around(",".join(word for word in words if len(words) == 1 or word.casefold() != "confidential"))
    names, unnamed = _names(header.cells)
    width, named = len(header.cells), filled(header.cells)[-1] + 1
    # Some programs end every row but the header with a separator.
    widest = max(width, min((len(row.cells) for row in below if row.cells[1:]), default=0))
    rows = chain(below, rows)
    for number, cells, _ in _without_total(
        _without_footer(rows, around, assumed, unit) if named > 1 else rows, around
    ):
        if len(cells) != width and (not named <= len(cells) <= widest or any(cells[named:])):
            raise _ragged(f"{unit} {number}", len(cells), f"{unit} {header.number}", width)
        if width > 1 and cells == header.cells:  # Files were joined, or the header is on each page.
            continue
        value = dict(zip(names, cells, strict=False))
        for name in unnamed:
            if not str(value.get(name, "")).strip():
                value.pop(name, None)
        yield number, value


def _without_footer(
    rows: Iterator[Row], around: Around, assumed: Around, unit: str
) -> Iterator[Row]:
    """Last rows of one cell may be notes on the whole table. Only sure ones are left out."""
    last: deque[Row] = deque()
    for row in rows:
        last.append(row)
        kept = SAMPLE if sum(cell != "" for cell in row.cells) == 1 else 0
        while len(last) > kept:
            yield last.popleft()
    if not last:
        return
    from tiercron.routing.privacy import find_marking

    around("\n".join(as_note(row.cells) for row in last))
    in_footer = False  # Before it, a line without separators may be a row that was cut off.
    for row in last:
        text = str(row.cells[filled(row.cells)[0]])
        in_footer = in_footer or row.after_gap or bool(find_marking(text))
        if not ((in_footer and len(row.cells) == 1) or find_marking(text, alone=True)):
            yield row
        elif not find_marking(text):
            assumed(f"{unit} {row.number} {AS_A_FOOTER}")


def _without_total(rows: Iterator[Row], around: Around) -> Iterator[Row]:
    """A last row of sums is no item. Its name is not enough, since a firm may be called Total."""
    before, last, added = None, next(rows, None), 0.0
    for row in rows:
        assert last
        yield last
        added += _amount(last.cells[-1])
        before, last = last, row
    if last and before and _is_total(last.cells, before.cells, added):
        around(as_note(last.cells))
    elif last:
        yield last


def _is_total(cells: list[Any], before: list[Any], added: float) -> bool:
    """`added` is the sum of the last column. A row of sums leaves the columns of text empty."""
    label, *rest = (str(cells[column]).strip() for column in filled(cells))
    if not (_TOTAL.fullmatch(label) and rest and all(map(_NUMBER.fullmatch, rest))):
        return False
    adds_up = added != 0 and math.isclose(_amount(cells[-1]), added)
    return adds_up or len(filled(cells)) < len(filled(before))


def _amount(cell: Any) -> float:
    try:
        return float(cell)
    except ValueError:
        return 0


def _layout(sample: list[Row], unit: str) -> tuple[int, bool]:
    """Where the table begins, and whether its first row names the columns."""
    if all(len(filled(row.cells)) == 1 for row in sample) and (titled := _below_title(sample)):
        return titled
    index = next(i for i in range(len(sample)) if not _is_title(sample[i], sample[i + 1 :]))
    header, below = sample[index], sample[index + 1 :]
    if _holds_values(header.cells):
        raise Failed(
            f"{unit} {header.number} holds values, where the names of the columns should be; "
            "add a row of names above it"
        )
    if _recurs(header, below):
        return index, False
    if below and _may_be_header(below[0], header):
        raise Failed(
            f"either {unit} {header.number} or {unit} {below[0].number} may name the columns; "
            "keep one row of names, with a name for each column, right above the values"
        )
    return index, True


def _below_title(sample: list[Row]) -> tuple[int, bool] | None:
    """The layout of a list of one column, if it is known to have a title."""
    first, *rest = sample
    if len(rest) < 2 or _is_usual_name(first.cells) or not _is_all_words(first.cells):
        return None
    gaps = [index for index, row in enumerate(rest, 1) if row.after_gap]
    if len(gaps) == 1 and gaps[0] == 1:
        return 1, _is_usual_name(rest[0].cells)
    # Without a gap, it takes a title of several words above a name such as `email`.
    wordy = len(str(first.cells[filled(first.cells)[0]]).split()) > 1
    only_name = _is_usual_name(rest[0].cells) and not any(_is_usual_name(r.cells) for r in rest[1:])
    return (1, True) if wordy and only_name and len(_words(rest[0].cells)) == 1 else None


def _words(cells: list[Any]) -> list[str]:
    return re.findall(r"[^\W_]+", " ".join(map(str, cells)).casefold())


def _is_usual_name(cells: list[Any]) -> bool:
    """Whether a cell is such as `name` or `Order no`."""
    each = (_words([cell]) for cell in cells)
    return any(0 < len(words) <= 2 and words[-1] in _USUAL_NAMES for words in each)


def _recurs(header: Row, below: list[Row]) -> bool:
    """Whether a cell comes again in its column, as a value does and a name does not."""
    if len(filled(header.cells)) < 2 or _is_usual_name(header.cells):
        return False
    others = [row.cells for row in below if row.cells != header.cells]
    return not _differs_in_kind(header, below) and any(
        cells[column : column + 1] == [header.cells[column]]
        for cells in others
        for column in filled(header.cells)
    )


def _differs_in_kind(header: Row, below: list[Row]) -> bool:
    """Whether a word stands above a column of numbers, dates or addresses."""
    for column in filled(header.cells):
        cells = [row.cells[column] for row in below if column in filled(row.cells)]
        values = sum(not _is_all_words([cell]) for cell in cells)
        if 2 * values > len(cells) and _is_all_words([header.cells[column]]):
            return True
    return False


def _are_surely_names(header: Row, below: list[Row]) -> bool:
    return _is_usual_name(header.cells) or _differs_in_kind(header, below)


def _may_be_header(row: Row, above: Row) -> bool:
    """Whether the row above may be headings of groups of columns."""
    if not _is_all_words(row.cells):
        return False
    named, named_above = len(filled(row.cells)), len(filled(above.cells))
    return named_above + 2 <= named and 3 * named_above <= 2 * named


def _is_title(row: Row, below: list[Row]) -> bool:
    """Whether it is a title or a note: narrower than the table below, and set apart from it."""
    columns = filled(row.cells)
    shapes = [filled(other.cells) for other in below]
    wider = (i for i, shape in enumerate(shapes) if len(shape) > 1 and shape[-1] > columns[-1])
    first = str(row.cells[columns[0]]).strip()
    if (start := next(wider, None)) is None:
        # One cell is no header for a table of three columns, wherever it stands.
        return len(columns) == 1 and bool(below) and len(shapes[0]) > 2
    table = shapes[start:]
    wide = sum(len(shape) > 1 for shape in table)
    is_sparse = 2 * wide <= len(table) or wide == 1 or start > max(wide, MOST_TITLES)
    if is_sparse and len(table[0]) == 2 and not (start == 0 and below[0].after_gap):
        return False  # One column, with a remark beside it here and there.
    if len(columns) == 1 or first.endswith(":") or first.startswith("# "):
        return True
    set_apart = any(other.after_gap for other in below[: start + 1])
    return set_apart and _is_all_words(below[start].cells)


def _holds_values(cells: list[Any]) -> bool:
    """Years, dates and a run of numbers may name columns, though not the first."""
    texts = [text for cell in cells if (text := str(cell).strip())]
    numbers = [t for t in texts if _NUMBER.fullmatch(t) and not _PERIOD.fullmatch(t)]
    counts_up = len(numbers) > 1 and numbers == [str(n + 1) for n in range(len(numbers))]
    return bool(
        _NUMBER.fullmatch(str(cells[0]).strip())
        or (numbers and not counts_up)
        or any(map(_ADDRESS.fullmatch, texts))
    )


def _is_all_words(cells: list[Any]) -> bool:
    texts = [str(cell).strip() for cell in cells]
    return not any(_NUMBER.fullmatch(text) or _ADDRESS.fullmatch(text) for text in texts)


def _names(header: list[Any]) -> tuple[list[str], list[str]]:
    """A name of its own for each column, and those of them that the header left blank."""
    given = [" ".join(str(cell).split()) for cell in header]
    reserved, names, unnamed = set(given), dict[str, None](), []
    copies: dict[str, int] = {}
    for column, written in enumerate(given, 1):
        name = stem = written or f"column_{column}"
        while name in names or (name != written and name in reserved):
            copies[stem] = copies.get(stem, 1) + 1
            name = f"{stem}_{copies[stem]}"
        names[name] = None
        if not written:
            unnamed.append(name)
    return list(names), unnamed


def _ragged(place: str, cells: int, header: str, width: int) -> Failed:
    fix = (
        "a cell with the separator in it needs double quotes around it"
        if cells > width
        else "complete or remove it, and put double quotes around a cell with a line break"
    )
    count = "1 cell" if cells == 1 else f"{cells} cells"
    return Failed(f"{place} has {count}, but the header on {header} has {width}; {fix}")
