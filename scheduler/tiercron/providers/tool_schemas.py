"""Fit tools' schemas to what providers take. The caller validates against the original."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tiercron.core.messages import Tool

Schema = dict[str, Any]

_CHOICES = ("anyOf", "oneOf")
_NOT_AT_THE_ROOT = (*_CHOICES, "allOf", "not", "enum", "const")
_BY_NAME = ("properties", "$defs", "definitions", "patternProperties")
_NESTED = (*_CHOICES, "allOf", "items", "prefixItems", "additionalProperties")
_IN_WORDS = (
    *("enum", "const", "default", "format", "pattern", "minLength", "maxLength", "minItems"),
    *("maxItems", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
)
_MOST_REFERENCES = 200
"""Written out in one schema, since references to references can multiply without end."""


@lru_cache(64)
def fitted(tools: tuple[Tool, ...], plain: bool) -> tuple[Tool, ...]:
    """With `plain`, only the keywords that every provider knows are left."""
    return tuple(_fitted(tool, plain) for tool in tools)


def _fitted(tool: Tool, plain: bool) -> Tool:
    """The root must be an object with properties, and may offer no choice."""
    references = _References(tool.schema)
    root = references.merged(tool.schema)
    rules = {key: root.pop(key) for key in _NOT_AT_THE_ROOT if key in root}
    properties = dict(root.get("properties") or {})
    for option in (option for key in _CHOICES for option in rules.get(key, ())):
        for name, schema in references.merged(option).get("properties", {}).items():
            known = properties.setdefault(name, schema)
            if known != schema:
                properties[name] = {"anyOf": [known, schema]}
    root.pop("$schema", None)
    root |= {"type": "object", "properties": properties}
    rule = f"\nThe arguments must also fit: {_json(rules)}" if rules else ""
    schema = _plain(root, references, ()) if plain else _with_items(root)
    return replace(tool, description=tool.description + rule, schema=schema)


class _References:
    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root, self._left = root, _MOST_REFERENCES

    def merged(self, schema: Any) -> Schema:
        """One level of a schema, with its `$ref` and its `allOf` written into it."""
        if not isinstance(schema, Mapping):
            return {}
        own = dict(schema)
        bases = [self._target(own.pop("$ref", None)), *own.pop("allOf", ())]
        whole: Schema = {}
        for each in *(self.merged(base) for base in bases if base), own:
            before, whole = whole, whole | each
            if "properties" in before and "properties" in each:
                whole["properties"] = {**before["properties"], **each["properties"]}
            if "required" in before and "required" in each:
                whole["required"] = list(dict.fromkeys([*before["required"], *each["required"]]))
        return whole

    def _target(self, reference: object) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#") or not self._left:
            return None
        self._left -= 1
        found: Any = self._root
        for step in reference.split("/")[1:]:
            if isinstance(found, list):
                found = {str(number): each for number, each in enumerate(found)}
            name = step.replace("~1", "/").replace("~0", "~")
            found = found.get(name) if isinstance(found, Mapping) else None
        return found


def _with_items(schema: Any) -> Any:
    """OpenAI refuses an array that does not say what it holds."""
    if isinstance(schema, list):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    whole = {key: _with_items(value) if key in _NESTED else value for key, value in schema.items()}
    for key in _BY_NAME:
        if isinstance(whole.get(key), Mapping):
            whole[key] = {name: _with_items(inner) for name, inner in whole[key].items()}
    if "array" in _types(whole):
        whole.setdefault("items", {})
    return whole


def _plain(given: Any, references: _References, inside: tuple[str, ...]) -> Schema:
    """What is taken out is said in the description, so that the model can still keep to it."""
    if reference := isinstance(given, Mapping) and given.get("$ref"):
        if reference in inside:
            return {"type": "object"}
        inside = (*inside, reference)
    schema = references.merged(given)
    types = [each for each in _types(schema) if each != "null"]
    options = [each for key in _CHOICES for each in schema.pop(key, ()) if each != {"type": "null"}]
    if len(types) > 1:
        options = [schema | {"type": each, "description": ""} for each in types]
    plain: Schema = {}
    if options and len(types) != 1 and "properties" not in schema:
        inner = [_plain(each, references, inside) for each in options]
        plain = inner[0] if len(inner) == 1 else {"anyOf": inner}
    elif "properties" in schema or types == ["object"]:
        named = (schema.get("properties") or {}).items()
        properties = {name: _plain(each, references, inside) for name, each in named}
        plain = {"type": "object", "properties": properties}
        if required := [name for name in properties if name in _required(schema)]:
            plain["required"] = required
    elif types == ["array"]:
        plain = {"type": "array", "items": _plain(schema.get("items"), references, inside)}
    else:
        values = schema.get("enum") or [schema.get("const")]
        implied = {int: "integer", float: "number", bool: "boolean"}.get(type(values[0]), "string")
        plain = {"type": types[0] if types else implied}
        # Gemini takes only texts here, and xAI none with a slash.
        if "enum" in schema and all(isinstance(each, str) and "/" not in each for each in values):
            plain["enum"] = schema.pop("enum")
    limits = {key: schema[key] for key in _IN_WORDS if schema.get(key) is not None}
    words = schema.get("description"), plain.get("description"), limits and _json(limits)
    if description := " ".join(str(each) for each in words if each):
        plain["description"] = description
    return plain


def _types(schema: Schema) -> list[str]:
    stated = schema.get("type") or []
    return stated if isinstance(stated, list) else [stated]


def _required(schema: Schema) -> list[str]:
    stated = schema.get("required")
    return stated if isinstance(stated, list) else []


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
