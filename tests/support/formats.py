"""Read bytes as items, and make workbooks to read."""

import io
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from tiercron.core.errors import Failed
from tiercron.runs.inputs.formats import Lister, records

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
PACKAGE = "http://schemas.openxmlformats.org/package/2006/relationships"


class Collected(list):
    """An ItemSink that wants all but `done`."""

    def __init__(self, done=()):
        self.done, self.asked = done, []

    def wants(self, key):
        self.asked.append(key)
        return key not in self.done

    add = list.append

    def around(self, *_):
        pass

    first_line = assumed = repeated = around


def as_bytes(data):
    return data.encode() if isinstance(data, str) else data


def values(data, format, json_path=None, encoding=None, **more):
    return list(records(as_bytes(data), format, json_path=json_path, encoding=encoding, **more))


def keys(format, *pages, key=None):
    sink = Collected()
    lister = Lister(sink, key)
    for number, page in enumerate(pages):
        base = f"https://site.example/{number}.xml"
        lister.add(as_bytes(page), format, json_path=None, encoding=None, base=base)
    return [item.key for item in sink]


def refusal(read, *args, **kwargs):
    with pytest.raises(Failed) as caught:
        read(*args, **kwargs)
    return caught.value


def workbook(*sheets, hidden=(), merged=""):
    """A cell is text, a number, None, or a pair: its attributes and its XML.

    Style 1 is a date, 2 a date and time, 3 a time and 4 a duration.
    """
    numbers = range(1, len(sheets) + 1)
    tabs = "".join(
        f'<sheet name="S{n}" sheetId="{n}" r:id="r{n}"'
        f' state="{"hidden" if n in hidden else "visible"}"/>'
        for n in numbers
    )
    links = "".join(
        f'<Relationship Id="r{n}" Type="{LINKS}/worksheet" Target="worksheets/sheet{n}.xml"/>'
        for n in numbers
    )
    styles = "".join(f'<xf numFmtId="{style}"/>' for style in (0, 14, 22, 21, 46))
    merges = merged and f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>'
    parts = {
        "_rels/.rels": f'<Relationships xmlns="{PACKAGE}"><Relationship Id="r" '
        f'Type="{LINKS}/officeDocument" Target="xl/workbook.xml"/></Relationships>',
        "xl/workbook.xml": f'<workbook xmlns="{MAIN}" xmlns:r="{LINKS}">'
        f"<sheets>{tabs}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": f'<Relationships xmlns="{PACKAGE}">{links}</Relationships>',
        "xl/styles.xml": f'<styleSheet xmlns="{MAIN}"><cellXfs>{styles}</cellXfs></styleSheet>',
    }
    for number, rows in enumerate(sheets, 1):
        body = "".join(_row(n, row) for n, row in enumerate(rows, 1))
        parts[f"xl/worksheets/sheet{number}.xml"] = (
            f'<worksheet xmlns="{MAIN}"><sheetData>{body}</sheetData>{merges}</worksheet>'
        )
    with ZipFile(data := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, xml in parts.items():
            archive.writestr(name, xml)
    return data.getvalue()


def _row(number, cells):
    xml = ""
    for column, cell in zip("ABCDEFGHIJ", cells, strict=False):
        if isinstance(cell, str):
            cell = ' t="inlineStr"', f"<is><t>{escape(cell)}</t></is>"
        elif isinstance(cell, int | float):
            cell = "", f"<v>{cell}</v>"
        xml += f'<c r="{column}{number}"{cell[0]}>{cell[1]}</c>' if cell else ""
    return f'<row r="{number}">{xml}</row>'
