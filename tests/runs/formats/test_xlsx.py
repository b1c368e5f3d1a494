import pytest

from tests.support.formats import keys, refusal, values, workbook
from tiercron.runs.inputs.formats.xlsx import sheets

TABLE = [["id", "name"], [12.0, "Zoë"], ["007", None]]
ROWS = [{"id": 12, "name": "Zoë"}, {"id": "007", "name": ""}]


@pytest.mark.parametrize(
    "data",
    [
        workbook(TABLE),
        workbook([["Tickets"], [], *TABLE, [], [" "]]),
        workbook([[], [], *([None, None, *row] for row in TABLE)]),
        workbook([["a", "b"], [1, 2]], [], TABLE, [["c", "d"], [3, 4]], hidden=[1]),
        workbook([["Exported from the desk"], ["See the next sheet"]], TABLE),
    ],
    ids=["clean", "title", "not in the corner", "hidden and empty sheets", "cover sheet"],
)
def test_the_first_visible_table_is_read(data):
    assert values(data, "xlsx") == ROWS
    assert keys("xlsx", data, key="id") == ["12", "007"]


def test_a_short_list_is_no_cover_sheet():
    assert values(workbook([["name"], ["Bob"]], TABLE), "xlsx") == [{"name": "Bob"}]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        (0, 0),
        (0.1 + 0.2, 0.3),
        (4_000_000_000_000_001, 4_000_000_000_000_001),
        ((' s="1"', "<v>46095</v>"), "2026-03-14"),
        ((' s="2"', "<v>46095.5</v>"), "2026-03-14T12:00:00"),
        ((' s="3"', "<v>0.25</v>"), "06:00:00"),
        ((' s="4"', "<v>1.5</v>"), "36:00:00"),
        ((' t="b"', "<v>1</v>"), True),
        ((' t="e"', "<v>#N/A</v>"), "#N/A"),
        (("", "<f>1+1</f><v>2</v>"), 2),
        ((' t="str"', '<f>""</f><v></v>'), ""),
    ],
)
def test_a_cell_is_plain_data(cell, value):
    [row] = values(workbook([["name", "cell"], ["x", cell]]), "xlsx")
    assert repr(row["cell"]) == repr(value)


def test_a_merged_cell_speaks_for_each_of_its_rows():
    rows = [[], [None, "team", "name"], [None, "Red", "Al"], [None, None, "Bo"], [None, None, "Cy"]]
    teams = [row["team"] for row in values(workbook(rows, merged="B3:B4"), "xlsx")]
    assert teams == ["Red", "Red", ""]


def test_errors_name_the_row_as_the_spreadsheet_does():
    data = workbook([[], [], *TABLE, [None, "Al"]])
    assert "row 6 has nothing in `id`" in str(refusal(keys, "xlsx", data, key="id"))


@pytest.mark.parametrize(
    ("data", "told"),
    [
        (workbook(TABLE)[:-200], "damaged"),
        (b"<html>Sign in</html>", "not an XLSX workbook"),
        (workbook([["a", "b"], [1, ("", "<f>A2*2</f><v/>")]]), "B2 has a formula but no result"),
    ],
    ids=["cut off", "a page", "never calculated"],
)
def test_a_bad_workbook_is_refused(data, told):
    assert told in str(refusal(values, data, "xlsx"))


def test_a_sheet_too_large_for_memory_fails_alone():
    far = ("", '<v>1</v></c></row><row r="1048576"><c r="XFD1048576"><v>1</v>')
    assert "too large" in str(refusal(values, workbook([["a", far]]), "xlsx"))
    assert values(workbook(TABLE), "xlsx") == ROWS


def test_all_visible_sheets_are_there_for_text():
    data = workbook([["a"], [], [1.0]], [["secret"]], [["b"]], hidden=[2])
    assert sheets(data) == [("S1", [["a"], [1]]), ("S3", [["b"]])]
