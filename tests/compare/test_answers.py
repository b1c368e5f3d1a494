import json

import pytest

from tiercron.runs.compare.answers import Comparer

ONE, OTHER = "The customer was charged twice.", "A double charge hit this customer."
SCHEMA = {"properties": {"act": {"enum": ["send it back today", "keep it for now"]}}}


def kind(comparer, ours, theirs):
    found = comparer.differences(ours, theirs)
    return "same" if not found else "judge" if all(each.prose for each in found) else "differs"


@pytest.mark.parametrize(
    ("ours", "theirs", "fields", "expected"),
    [
        ({"a": "Bug ", "b": 1}, {"b": 1.0, "a": "bug", "c": None}, [], "same"),
        ({"a": 10.01}, {"a": 10.02}, [], "differs"),
        ({"a": 1}, {"a": True}, [], "differs"),
        ({"a": "bug"}, {}, [], "differs"),
        ({"tags": ["x", "y"]}, {"tags": ["Y", "x"]}, [], "same"),
        ({"tags": ["x", "y"]}, {"tags": ["x"]}, [], "differs"),
        ({"at": [1, 2]}, {"at": [2, 1]}, [], "differs"),
        ({"act": "send it back today"}, {"act": "keep it for now"}, [], "differs"),
        ({"a": "bug", "why": ONE}, {"a": "bug", "why": OTHER}, [], "judge"),
        ({"a": "bug", "why": ONE}, {"a": "other", "why": OTHER}, [], "differs"),
        ({"a": "bug", "why": ONE}, {"a": "bug", "why": OTHER}, ["a"], "same"),
        ({"why": "顧客は二重に請求されました"}, {"why": "二重請求が発生しました"}, [], "judge"),
        ({"points": [ONE]}, {"points": [OTHER, "Refund."]}, [], "judge"),
        ([{"n": 1, "why": ONE}], [{"n": 1, "why": OTHER}], [], "judge"),
        ([{"n": 1, "why": ONE}], [{"n": 2, "why": OTHER}], [], "differs"),
        ({"to": {"name": "A", "zip": 1}}, {"to": {"name": "a", "zip": 2}}, ["to.name"], "same"),
        ({"to": {"name": "A"}}, {"to": "A"}, ["to.name"], "differs"),
        ({"l": [{"n": 1, "x": 1}]}, {"l": [{"n": 1, "x": 2}]}, ["l.n"], "same"),
        ({"top": ["x", "y"]}, {"top": ["y", "x"]}, ["top.0"], "differs"),
    ],
)
def test_json(ours, theirs, fields, expected):
    assert kind(Comparer.of(SCHEMA, fields), json.dumps(ours), json.dumps(theirs)) == expected


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (ONE, f" {ONE.upper()}\n", "same"),
        ("billing", "**Billing**.", "same"),
        ("billing", "bug", "differs"),
        ("-5", "5", "differs"),
        ("billing", "It is about billing.", "judge"),
        (ONE, OTHER, "judge"),
        ('{"a": 1}', '```json\n{"a": 1.0}\n```', "same"),
        ('{"a": 1}', "a is 1", "differs"),
    ],
)
def test_text(ours, theirs, expected):
    assert kind(Comparer.of(None, []), ours, theirs) == expected
