import json
import subprocess
import sys
import tracemalloc

import pytest

from tests.support.formats import Collected, keys, refusal, values, workbook
from tiercron.runs.inputs.formats import Lister, as_text, format_of


def key_of(value, field):
    (key,) = keys("json", json.dumps([value]), key=field)
    return key


@pytest.mark.parametrize(
    ("value", "field", "key"),
    [
        ({"id": 7}, "id", "7"),
        ({"id": "7"}, "id", "7"),
        ({"id": 7.0}, "id", "7"),
        ({"id": 0}, "id", "0"),
        ({"id": False}, "id", "false"),
        ({"id": " 007 "}, "id", "007"),
        ({"id": 10**400}, "id", key_of({"id": str(10**400)}, "id")),
        ({"ID": 7}, "id", "7"),
        ({"a": {"b": 7}}, "$.a.b", "7"),
        ({"a": [{"b": 7}]}, "a[0].b", "7"),
        ({"Order no.": 7}, "Order no.", "7"),
        ({"a": {"b.c": 7}}, "a.b.c", "7"),
        ("a short line", None, "a short line"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_key(value, field, key):
    assert key_of(value, field) == key


def test_keys_are_short_printable_and_distinct():
    odd = ["x" * 300, "x" * 301, "a\nb", "a\tb", "a b", "\x1b[0m", "\u202e"]
    for field, items in ("id", [{"id": text} for text in odd]), (None, [*odd, " a b", ""]):
        made = {key_of(item, field) for item in items}
        assert len(made) == len(items)
        assert all(0 < len(key) <= 200 and key.isprintable() for key in made)


def test_the_default_key_ignores_the_order_of_fields_and_never_changes():
    assert keys("csv", "a,b\nx,y", "b;a\ny;x") == ["h9280388d629fb0650ff8ee4"]


@pytest.mark.parametrize(
    ("format", "pages", "field", "told"),
    [
        (
            "json",
            ['[{"id": 1}, {"no": 2}]'],
            "id",
            'item 2 has no field `id` for its key; its fields are "no"',
        ),
        ("json", ['[{"a": {"b": 1}}]'], "a.id", 'its fields are "a.b"'),
        ("jsonl", ['\n{"id": null}'], "id", "line 2 has nothing in `id`"),
        ("csv", ["id,a\n\n ,x"], "id", "line 3 has nothing in `id`"),
        ("json", ['[{"id": [1]}]'], "id", "item 1 has a list or an object in `id`"),
        ("lines", ['{"id": 1}'], "id", "it has no fields; check `format`"),
        (
            "csv",
            ["id,a\n7,x\n8,y\n7,z"],
            "id",
            'line 4 and line 2 differ, but both have the key "7"',
        ),
        ("json", ['[{"id": 7, "a": 1}]', '[{"id": "7", "a": 2}]'], "id", "an earlier page or file"),
        ("csv", ["id,a\n1,x", "id,a\n7,x\n7,y"], "id", "line 3 and line 2 differ"),
    ],
)
def test_a_bad_key_names_the_item(format, pages, field, told):
    assert told in str(refusal(keys, format, *pages, key=field))


def test_keys_and_fields_in_errors_are_marked_as_quotes():
    error = refusal(keys, "csv", "id,a\nk,x\nk,y", key="id")
    assert set(error.quotes) == {'"k"', '"id", "a"'}


def test_equal_items_are_offered_once_and_added_if_wanted():
    lister = Lister(sink := Collected(done={"1"}), "id")
    for page in b'[{"id": 1}, {"id": 2, "a": 0}, {"id": 1}]', b'[{"a": 0, "id": 2}, {"id": 3}]':
        lister.add(page, "json", json_path=None, encoding=None)
    assert sink.asked == ["1", "2", "3"]
    assert [item.value for item in sink] == [{"id": 2, "a": 0}, {"id": 3}]


def test_lines_and_text():
    assert values("\ufeffa \r\n\n b\x0cc\rd", "lines") == ["a", " b\x0cc", "d"]
    assert values("a\r\nb\n", "text") == ["a\nb\n"]
    assert values(" \n", "text") == []


@pytest.mark.parametrize(
    ("listed", "format", "text"),
    [
        (["a", "b"], "lines", "a\nb"),
        ([{"é": "a\nb"}, "c"], "json", '{"é": "a\\nb"}\n"c"'),
        (
            [{"path": "a", "text": "1\n"}, {"path": "b", "text": "2"}],
            "text",
            "==> a <==\n1\n\n==> b <==\n2\n",
        ),
        ([], "feed", ""),
    ],
)
def test_a_list_as_a_prompt_gets_it(listed, format, text):
    assert as_text(listed, format) == text


@pytest.mark.parametrize(
    ("name", "content_type", "data", "format"),
    [
        ("in/A.TSV", "", b"", "csv"),
        ("https://a.example/x.csv?dl=1", "application/vnd.ms-excel", b"", "csv"),
        ("https://a.example/x.ndjson", "application/json", b"", "jsonl"),
        ("https://a.example/x", "application/vnd.api+json; charset=utf-8", b"", "json"),
        ("https://a.example/x", "application/x-ndjson", b"", "jsonl"),
        ("https://a.example/x", "text/html", b'{"a": []}', "json"),
        ("https://a.example/x", "text/html", b"<?xml version='1.0'?><rss>", "feed"),
        ("feed.xml", "", "<feed>".encode("utf-16"), "feed"),
        ("feed.json", "", rb'{"version": "https:\/\/jsonfeed.org\/version\/1"}', "feed"),
        ("https://a.example/export", "application/octet-stream", workbook([]), "xlsx"),
        ("https://a.example/blog/feed/", "text/html", b"<html>502", "feed"),
        ("news.xml", "", b"", "feed"),
        ("app.log", "", b"[12:00] up", "text"),
        ("https://a.example/", "text/html", b"<html>", "text"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_the_format_is_told(name, content_type, data, format):
    assert format_of(name, content_type, data) == format


@pytest.mark.parametrize("format", ["csv", "json", "jsonl"])
def test_a_long_list_takes_less_memory_than_its_bytes(format):
    class Counted(Collected):
        def around(self, *_):
            pass

        first_line = assumed = repeated = around

        def wants(self, key):
            self.last = key
            return False

    rows = [{"id": str(n), "text": "😀" + "x" * 1000} for n in range(5000)]
    data = {
        "csv": "id,text\n" + "".join(f"{row['id']},{row['text']}\n" for row in rows),
        "json": json.dumps(rows, ensure_ascii=False),
        "jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
    }[format].encode()
    values("a", "csv")  # Imports are not counted.
    tracemalloc.start()
    try:
        Lister(sink := Counted(), "id").add(data, format, json_path=None, encoding=None)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sink.last == "4999"
    assert peak < len(data) / 2


def test_importing_it_loads_no_heavy_library():
    code = "import sys, tiercron.runs.inputs.formats; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"python_calamine", "feedparser", "html_to_markdown", "chardet"} & set(loaded)
