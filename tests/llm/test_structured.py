import pytest

from tiercron.llm.structured import json_check, parse


@pytest.mark.parametrize(
    "text",
    [
        '{"a": "```"}',
        '```json\n{"a": "```"}\n```',
        '```JSON\r\n{"a": "```"}\r\n```\r\n',
        '```json {"a": "```"}```',
        'Here it is:\n```\n{"a": "```"}\n```\nEnjoy.',
    ],
)
def test_wrappings_are_removed(text):
    assert parse(text) == {"a": "```"}


@pytest.mark.parametrize(
    "text",
    ["", "yes", "NaN", "[-Infinity]", "1e999", "{} {}", "```\n1\n```\n```\n2\n```", "[" * 100_000],
    ids=lambda text: text[:12],
)
def test_what_is_not_json(text):
    assert "not usable JSON" in json_check(None)(text).repair


def test_a_message_names_the_place():
    schema = {"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"maximum": 1}}}
    assert json_check(schema)('{"n": 1}') is None
    assert "$.n: 2 is greater" in json_check(schema)('{"n": 2}').repair


@pytest.mark.parametrize("target", ["http://127.0.0.1:1/a.json", "other.json", "#/$defs/none"])
def test_a_reference_must_stay_in_the_schema(target):
    with pytest.raises(ValueError, match="nothing is fetched"):
        json_check({"items": {"$ref": target}})


def test_a_property_may_be_called_ref():
    assert json_check({"properties": {"$ref": {"type": "string"}}})('{"$ref": "a"}') is None
