import csv
import io
import random

import pytest

from tests.support.formats import refusal, values

CLEAN = "id,name,note\n007,Zoë,late\n8,Bob,\n"
ROWS = [{"id": "007", "name": "Zoë", "note": "late"}, {"id": "8", "name": "Bob", "note": ""}]
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "padded": CLEAN.replace(",", " , "),
    "sep line": "\ufeffsep=^\r\n" + CLEAN.replace(",", "^"),
    "bom and quotes": '\ufeff"id"' + CLEAN[2:],
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "title": "Tickets\n" + CLEAN,
    "padded title": "Tickets,,\n,,\n" + CLEAN,
    "centred title": ",,Tickets\n" + CLEAN,
    "title with a comma": "Tickets, March\n" + CLEAN.replace(",", ";"),
    "preamble": "Statement\nAccount,1234\n\n" + CLEAN,
    "labels": "Account:,1234,\n" + CLEAN,
    "comment": "# made on Monday, at night\n" + CLEAN,
    "empty rows": "\n,,\n" + CLEAN.replace("\n", "\n,,\n \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "rows end in a comma": "id,name,note\n007,Zoë,late,\n8,Bob,,\n",
    "header again": CLEAN.replace("late\n", "late\nid,name,note\n"),
    "no last newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("form", SAVED)
def test_rows_as_they_are_saved_read_like_clean_ones(form):
    assert values(SAVED[form], "csv") == ROWS


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("", []),
        ("id,name\n", []),
        ("Our customers\n\nname\nBob", [{"name": "Bob"}]),
        ("Our customers\nName\nBob", [{"Name": "Bob"}]),
        ("name\n\nAnn\nBob", [{"name": "Ann"}, {"name": "Bob"}]),
        ("Our customers\n\nAnn\nBob", [{"column_1": "Ann"}, {"column_1": "Bob"}]),
        ("Ann,open\nBob,open", [{"column_1": n, "column_2": "open"} for n in ("Ann", "Bob")]),
        ("name,type\nname,text", [{"name": "name", "type": "text"}]),
        ("Tickets,\n,\nid,name\n", []),
        ('a,b\r\n"x\r\n\r\ny"," z "\r\n', [{"a": "x\n\ny", "b": " z "}]),
        (
            "item;price\nTea;1,50\nJam;2,25",
            [{"item": "Tea", "price": "1,50"}, {"item": "Jam", "price": "2,25"}],
        ),
        ("item;price, EUR\nTea;1,50", [{"item": "Tea", "price, EUR": "1,50"}]),
        ("id,tags\n1,a;b;c", [{"id": "1", "tags": "a;b;c"}]),
        ('a,b\n5" pipe,x', [{"a": '5" pipe', "b": "x"}]),
        (
            'a\tb\n"Hi" she said\tx\n"open\ty',
            [{"a": '"Hi" she said', "b": "x"}, {"a": '"open', "b": "y"}],
        ),
        ("a,a,a_2\nx,y,z", [{"a": "x", "a_3": "y", "a_2": "z"}]),
        (",name\n0,Bob", [{"column_1": "0", "name": "Bob"}]),
        ("id,,name\n\n1,x,Bob", [{"id": "1", "column_2": "x", "name": "Bob"}]),
        ("name,\nBob,\nAl,ill", [{"name": "Bob"}, {"name": "Al", "column_2": "ill"}]),
        ("land,2025,2026\nPeru,1,2", [{"land": "Peru", "2025": "1", "2026": "2"}]),
        (
            "firm,sum\nBP,3\nEni,4\nTotal,7",
            [{"firm": "BP", "sum": "3"}, {"firm": "Eni", "sum": "4"}],
        ),
        ("firm,sum\nBP,3\nTotal,9", [{"firm": "BP", "sum": "3"}, {"firm": "Total", "sum": "9"}]),
        ("a,b,c\nx,3,y\nTotal,3,", [{"a": "x", "b": "3", "c": "y"}]),
        ("a,b\n1," + "x" * 200_000, [{"a": "1", "b": "x" * 200_000}]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_cells_keep_their_text_and_column(text, rows):
    assert values(text, "csv") == rows


@pytest.mark.parametrize(
    "cells",
    [
        ["a", "said"],
        ["Good, thanks", "Bad"],
        ["Bad", "Worse", "a,b,c"],
        ["https://a.example/?a;b", "x", "y"],
    ],
)
def test_one_column_is_not_split(cells):
    assert values("\n".join(["said", *cells]), "csv") == [{"said": cell} for cell in cells]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("id,name\n1,Smith, Jo\n2,Al", "line 2 has 3 cells, but the header on line 1 has 2"),
        ("id,name,note\n1,Smith, Jo,\n2,Al,", "line 2 has 4 cells"),
        ('id,name,note\n1,"a\nb",c\n2,Al', "line 4 has 2 cells"),
        ("sep=;\nid;name\n1;a\n2", "line 4 has 1 cell,"),
        ('id,name\n1,"Bob\n2,Al\n', "line 2 opens a double quote that is not closed"),
        ('id,name\n1,"Bob\n2,"Al"\n', "line 2 opens a double quote that is not closed"),
        ('id,name\n1,"Big" Bob', "line 2 has text after a closing quote"),
        ("name\nSmith, Jo\nDoe, Al", "line 1 has one cell and line 2 has several"),
        ("price\n1,50\n2,25", "line 1 has one cell and line 2 has several"),
        ('"";;" ', "line 1"),
        ("1,Bob\n2,Al", "line 1 holds values"),
        ("Bob,34\nAl,51", "line 1 holds values"),
        ("jo@a.example\nal@a.example", "line 1 holds values"),
        ("Who,,Sums,\nid,name,net,tax\n1,Bob,2,3", "either line 1 or line 2"),
        ("<!DOCTYPE html><html>Sign in</html>", "a web page, not CSV"),
        ('{"error": "expired", "code": "x"}', "JSON, not CSV"),
        (b"PK\x03\x04" + bytes(range(256)), "set `format: xlsx`"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused_with_its_place(text, told):
    assert told in str(refusal(values, text, "csv"))


def test_an_encoding_is_declared_or_chosen():
    data = "name\nЖ\n".encode("koi8-r")
    assert values(data, "csv", encoding="koi8-r") == [{"name": "Ж"}]
    assert values(data, "csv", content_type="text/csv; charset=koi8-r") == [{"name": "Ж"}]
    assert values("\ufeff" + CLEAN, "csv", encoding="utf-8") == ROWS
    assert "not text in utf-16" in str(refusal(values, CLEAN, "csv", encoding="utf-16"))


def test_whatever_the_csv_module_writes_is_read_back():
    chance = random.Random(1)
    for _ in range(1000):
        names = ["name", "note", "city", "more"][: chance.randint(2, 4)]
        rows = [
            {
                name: "x" + "".join(chance.choices('ab1 ,;|\t"\né', k=chance.randint(0, 6)))
                for name in names
            }
            for _ in range(chance.randint(0, 6))
        ]
        writer = csv.DictWriter(text := io.StringIO(), names, delimiter=chance.choice(",;\t|"))
        writer.writeheader()
        writer.writerows(rows)
        assert values(text.getvalue(), "csv") == rows, text.getvalue()


@pytest.mark.parametrize(
    "footer", ["Confidential", "Confidential,", "Total,3\nTLP:RED\nPage 1", "\nExported by Jo"]
)
def test_a_footer_is_no_item(footer):
    assert [row["name"] for row in values(f"name,n\nAl,1\nBo,2\n{footer}\n", "csv")] == ["Al", "Bo"]


def test_a_footer_hides_no_row():
    assert values("name,n\nAl,1\nBo,\nConfidential,", "csv")[-1] == {"name": "Bo", "n": ""}
    assert "line 3 has 1 cell" in str(refusal(values, "id,name\n1,Al\n2\nConfidential", "csv"))
