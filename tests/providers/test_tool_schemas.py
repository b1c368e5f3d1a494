"""A tool's schema, as each kind of provider gets it."""

import json

import pytest
from jsonschema import Draft202012Validator

from tiercron.core.messages import Tool
from tiercron.providers.tool_schemas import fitted

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def sent(schema, plain=False):
    return fitted((Tool("t", "Does.", schema),), plain)[0]


def of(**properties):
    return {"type": "object", "properties": properties}


def test_a_usual_schema_is_sent_as_it_is():
    schema = of(pattern=TEXT | {"pattern": "a+"}) | {"additionalProperties": False}
    assert sent(schema) == Tool("t", "Does.", schema)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, of()),
        ({"$schema": "x", "type": "object"}, of()),
        (of(a={"type": "array"}), of(a={"type": "array", "items": {}})),
        (
            {"$ref": "#/$defs/A", "$defs": {"A": of(a=TEXT)}},
            of(a=TEXT) | {"$defs": {"A": of(a=TEXT)}},
        ),
        (
            {"allOf": [of(a=TEXT) | {"required": ["a"]}, of(b=TEXT) | {"required": ["b"]}]},
            of(a=TEXT, b=TEXT) | {"required": ["a", "b"]},
        ),
        ({"oneOf": [of(a=TEXT), of(a=NUMBER, b=TEXT)]}, of(a={"anyOf": [TEXT, NUMBER]}, b=TEXT)),
    ],
)
def test_the_root_is_a_plain_object(given, expected):
    before = json.dumps(given)
    assert sent(given).schema == expected
    assert json.dumps(given) == before


def test_a_choice_at_the_root_is_told_in_words():
    tool = sent(of(a=TEXT, b=TEXT) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]})
    assert tool.description.endswith('{"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}')


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"anyOf": [TEXT, {"type": "null"}], "default": None, "title": "A"}, TEXT),
        ({"type": ["string", "integer", "null"]}, {"anyOf": [TEXT, NUMBER]}),
        (TEXT | {"enum": ["a"]}, TEXT | {"enum": ["a"]}),
        ({"enum": [1, 2]}, NUMBER | {"description": '{"enum": [1, 2]}'}),
        (
            TEXT | {"description": "A day.", "format": "date"},
            TEXT | {"description": 'A day. {"format": "date"}'},
        ),
        (
            of(format=TEXT) | {"required": ["format", "x"]},
            of(format=TEXT) | {"required": ["format"]},
        ),
        ({"$ref": "#/$defs/Tree"}, of(kids={"type": "array", "items": {"type": "object"}})),
        (True, TEXT),
    ],
)
def test_a_plain_schema_has_only_basic_keywords(given, expected):
    tree = of(kids={"type": "array", "items": {"$ref": "#/$defs/Tree"}})
    schema = sent(of(a=given) | {"$defs": {"Tree": tree}}, plain=True).schema
    assert schema == of(a=expected)
    Draft202012Validator.check_schema(schema)


def test_references_cannot_multiply_without_end():
    twice = {
        f"{n}": of(a={"$ref": f"#/$defs/{n + 1}"}, b={"$ref": f"#/$defs/{n + 1}"})
        for n in range(60)
    }
    assert len(json.dumps(sent({"$ref": "#/$defs/0", "$defs": twice}, True).schema)) < 30_000
    assert sent({"$ref": "#"}).schema == of()
