"""The rows of an XLSX workbook. Native code reads it, so that part runs in a child process."""

import base64
import gzip
import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from io import BytesIO
from itertools import chain, islice
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile

from tiercron.core.errors import Failed
from tiercron.core.items import Around
from tiercron.runs.inputs.formats.table import as_note, filled, filled_rows, objects

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_MOST_TEXT = 64 * 2**20
_COVER_ROWS = 5
_NO_RESULT = re.compile(  # A result of type `str` may be empty.
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)
_EXACT = 2**53  # Whole numbers below this are exact as floats.


def read(data: bytes, around: Around, assumed: Around) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row of the first visible sheet with data, as an object, after its number."""
    from tiercron.runs.inputs.documents.child import in_child

    with gzip.open(BytesIO(base64.b64decode(in_child(f"{__name__}:packed_rows", data)))) as rows:
        while (note := json.loads(rows.readline())) is not None:
            around(note)
        yield from objects(filled_rows(map(json.loads, rows)), "row", around, assumed)


def sheets(data: bytes) -> list[tuple[str, list[list[Any]]]]:
    """For the child: the name and the rows of each visible sheet, without its empty rows."""
    return [
        (s.name, [cells for _, cells in _rows(s) if cells]) for s in _sheets(data, visible=True)
    ]


def packed_rows(data: bytes) -> str:
    """For the child: compressed JSON Lines, which the parent can read a row at a time.

    First come the texts around the table, then null, and then the table's rows.
    """
    sheet = _first_table(data)
    if sheet:
        _check_formulas(data, sheet.name)
    notes = chain(_notes(_sheets(data, visible=True), sheet), hidden_notes(data))
    packed = BytesIO()
    with gzip.open(packed, "wb", compresslevel=1) as lines:
        for row in chain(notes, [None], _rows(sheet) if sheet else ()):
            lines.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
            if lines.tell() > _MOST_TEXT:
                raise Failed(f"its rows hold more than the limit of {_MOST_TEXT >> 20} MiB")
    return base64.b64encode(packed.getvalue()).decode()


def hidden_notes(data: bytes) -> Iterator[str]:
    """For the child: the text of the hidden sheets, which is never sent but may have a marking."""
    return _notes(_sheets(data, visible=False), None)


def _notes(sheets: Iterator["CalamineSheet"], table: "CalamineSheet | None") -> Iterator[str]:
    """The names of the sheets, and the rows of all but the table."""
    for sheet in sheets:
        yield sheet.name
        for _, cells in _rows(sheet) if not table or sheet.name != table.name else ():
            # In a row of a table, the word Confidential is a value or a column's name.
            yield as_note(cells) if len(filled(cells)) <= 2 else ",".join(map(str, cells))


def _first_table(data: bytes) -> "CalamineSheet | None":
    """A cover sheet, which has a few sentences in one column, gives way to the sheet after it."""
    cover = None
    for sheet in _sheets(data, visible=True):
        rows = list(islice((cells for _, cells in _rows(sheet) if cells), _COVER_ROWS + 1))
        texts = [str(cells[column]) for cells in rows for column in filled(cells)]
        if len(texts) > min(len(rows), _COVER_ROWS) or (texts and len(texts[0].split()) < 3):
            return sheet
        if texts:
            cover = cover or sheet
    return cover


def _check_formulas(data: bytes, sheet_name: str) -> None:
    """Programs save formulas without their results, which calamine reads as empty cells."""
    with ZipFile(BytesIO(data)) as archive, suppress(KeyError, StopIteration):
        book = fromstring(archive.read("xl/workbook.xml"))
        sheet = next(s for s in book.iterfind(".//{*}sheet") if s.get("name") == sheet_name)
        link = next(value for name, value in sheet.items() if name.endswith("}id"))
        links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        part = next(other.get("Target", "") for other in links if other.get("Id") == link)
        xml = archive.read(posixpath.join("/xl", part).lstrip("/"))
        if b"</f>" in xml and (found := _NO_RESULT.search(xml)):
            raise Failed(
                f"cell {found[1].decode()} has a formula but no result; "
                "open the workbook in a spreadsheet program and save it"
            )


def _sheets(data: bytes, *, visible: bool) -> Iterator["CalamineSheet"]:
    import python_calamine as calamine

    try:
        book = calamine.CalamineWorkbook.from_filelike(BytesIO(data))
        for sheet in book.sheets_metadata:
            shown = sheet.visible == calamine.SheetVisibleEnum.Visible
            if shown == visible and sheet.typ == calamine.SheetTypeEnum.WorkSheet:
                yield book.get_sheet_by_name(sheet.name, load_merged_cells=True)
    except calamine.CalamineError as error:
        if isinstance(error, calamine.PasswordError) or data.startswith(b"\xd0\xcf\x11\xe0"):
            raise Failed("it is an encrypted workbook; save it without a password") from None
        if "limit exceeded" in str(error):
            raise Failed("it has a sheet too large to read; delete its far-off cells") from None
        fault = "a damaged XLSX workbook" if data.startswith(b"PK") else "not an XLSX workbook"
        raise Failed(f"it is {fault}") from None


def _rows(sheet: "CalamineSheet") -> Iterator[tuple[int, list[Any]]]:
    """An empty row has no cells. A cell that is merged downwards speaks for each of its rows."""
    if not sheet.start:
        return
    merged = {(top, left): end[0] for (top, left), end in sheet.merged_cell_ranges if end[0] > top}
    above: dict[int, tuple[int, Any]] = {}  # By column: the last row that is merged, and the value.
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for index, row in enumerate(rows):
        cells = [cell if isinstance(cell, str) else _plain(cell) for cell in row]
        if not filled(cells):
            yield index + 1, []
            continue
        first = sheet.end[1] + 1 - len(cells) if sheet.end else 0
        for column in range(len(cells)) if merged else ():
            if last := merged.get((index, first + column)):
                above[column] = last, cells[column]
            elif column in above and index <= above[column][0]:
                cells[column] = above[column][1]
        yield index + 1, cells


def _plain(cell: Any) -> str | int | float:
    match cell:
        case int():
            return cell
        case float():  # A spreadsheet shows 15 digits, so that 0.1 + 0.2 is 0.3.
            number = cell if cell.is_integer() else float(f"{cell:.15g}")
            return int(number) if number.is_integer() and abs(number) < _EXACT else number
        case datetime() if cell.time() == time():
            return cell.date().isoformat()
        case date() | time():
            return cell.isoformat()
        case timedelta():
            minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
            return f"{'-' * (cell.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell.value)  # An error, such as #N/A.
