import json
import random

import pytest

from tests.support.formats import refusal, values
from tiercron.runs.inputs.formats import json_stream

PAGE = '{"errors": [], "data": {"total": 2, "tickets": [{"id": 1}, {"id": 2}]}, "a.b": [[3]]}'


@pytest.mark.parametrize(
    "path", ["data.tickets", "$.data.tickets[*]", ".data.tickets[]", "$['data'].tickets"]
)
def test_a_path_may_be_spelled_in_the_usual_ways(path):
    assert values(PAGE, "json", path) == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(
    ("text", "path", "found"),
    [
        (PAGE, "['a.b'][0]", [3]),
        (PAGE, '["a.b"].0', [3]),
        (PAGE, "errors", []),
        ("[1]", "$", [1]),
        ("[1][2]\n[]", None, [1, 2]),
        ('{"a": [1]}{"a": [2]}', "a", [1, 2]),
        ("\ufeff[123456789012345678901234567890]", None, [123456789012345678901234567890]),
        ("[NaN]", None, [None]),
        ('[{"a": 1, "a": 1}]', None, [{"a": 1}]),
        (r'["\ud83d\ude00", {"cut": "\ud83d"}]', None, ["😀", {"cut": "\ufffd"}]),
        ('["é"]'.encode("utf-16"), None, ["é"]),
    ],
)
def test_the_list_is_found(text, path, found):
    assert values(text, "json", path) == found


@pytest.mark.parametrize(
    ("text", "path", "told"),
    [
        (PAGE, None, 'set `json_path` to "data.tickets" or "[\'a.b\']" or "errors"'),
        (
            PAGE,
            "data.ticket",
            'no `ticket` in `data`, which is an object; its fields are "total", "tickets"',
        ),
        (PAGE, "data.total", "`data.total` is a number, not a list"),
        (PAGE, "data.tickets[5]", "a list of 2"),
        (PAGE, "data.tickets[*].id", "`[*]` can only end it"),
        ('{"data": null, "error": "expired"}', "data", "`data` is null, not a list"),
        ('{"error": "expired"}', "data", 'its fields are "error"; no field holds a list'),
        ('{"a": [1]} {"b": 2}', "a", 'its fields are "b"'),
        ("[1]", "data", "leave `json_path` out"),
        ('{"id": 1}\n{"id": 2}', None, "set `format: jsonl`"),
        ("", None, "it is empty"),
        ("<!-- x -->\n<html><body>502</body></html>", "data", "a web page, not JSON"),
        ("Rate limit exceeded", None, "line 1 is not valid JSON"),
        ('[\n{"id": 1},\n{"id": 2}', None, "line 3 is not valid JSON: it ends too soon"),
        ('{"a": [1], "next": ', "a", "it ends too soon"),
        ("[1,\n2\n3]", None, "line 3 is not valid JSON: expecting ',' or ']'"),
        ('[1,\n{"a": 1, "a": 2}]', None, 'line 2 has the field "a" twice'),
        ('{"a": [1], "a": [2]}', "a", 'the field "a" twice'),
        ("[Infinity]", None, "an infinite number"),
        ("[1e999]", None, "an infinite number"),
        ("[" + "9" * 5000 + "]", None, "too many digits"),
        ("[" * 150 + "]" * 150, None, "more than 100 levels"),
        ("[" * 100_000, None, "more than 100 levels"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_refusal_says_what_is_there(text, path, told):
    assert told in str(refusal(values, text, "json", path))


def test_names_from_the_data_are_marked_as_quotes():
    error = refusal(values, '{"data": {"jo@a.example": [1]}}', "json", "data")
    reason = str(error)
    for quote in error.quotes:
        reason = reason.replace(quote, "")
    assert "jo@" in str(error) and "jo@" not in reason


def test_json_path_is_not_ignored_for_other_formats():
    assert "set `format: json`" in str(refusal(values, "[1]", "lines", "data"))


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("", []),
        ('{"a": "x\u2028y"}\r\n\r\n7\r\n"b"', [{"a": "x\u2028y"}, 7, "b"]),
        ('{\n  "a": 1\n}\n{\n  "a": 2\n}\n', [{"a": 1}, {"a": 2}]),
        ('[{"a": 1}, {"a": 2}]\n[]', [{"a": 1}, {"a": 2}]),
        ('["x", 1]', [["x", 1]]),
    ],
)
def test_json_lines(text, found):
    assert values(text, "jsonl") == found


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('{"a": 1}\n\n{"a": "cut\n{"a": 3}', "line 3"),
        ('{"a": 1\n{"a": 3}', "starts on line 1"),
        ("2026-10-21", "a line must hold one value"),
    ],
)
def test_a_bad_line_is_named(text, told):
    assert told in str(refusal(values, text, "jsonl"))


def test_values_and_lines_do_not_depend_on_where_the_text_is_cut(monkeypatch):
    chance = random.Random(1)
    parts = [1.5e-7, -120, 'a"\\😀', None, True, [], {"k": [1, {"x": "]"}]}, 10**30]
    for size in range(1, 60):
        monkeypatch.setattr(json_stream, "_CHUNK", size)
        found = chance.choices(parts, k=20)
        text = json.dumps({"x": parts, "rows": found, "y": 1}, indent=chance.choice([None, 1]))
        assert values(text, "json", "rows") == found
        line = text.count("\n") + 2
        assert f"line {line} " in str(refusal(values, text + "\n?", "json", "rows"))
