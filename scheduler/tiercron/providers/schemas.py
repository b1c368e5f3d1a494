"""Asking for JSON in the way that a provider accepts. The caller validates the whole schema."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tiercron.config.presets import JsonMode
from tiercron.core.frozen import frozen
from tiercron.core.messages import JsonFormat

ASK_FOR_JSON = "Reply with one JSON value and nothing else."
ASK_FOR_SCHEMA = "Reply with JSON alone, valid under this JSON Schema:\n"

_EVERYWHERE = {"type", "enum", "const", "description", "title", "required", "$ref"}
# Closing an object that has these would forbid answers that the schema allows, or demands.
_UNCLOSABLE = {"allOf", "patternProperties", "prefixItems", "if", "dependentSchemas"}


@frozen
class JsonPlan:
    """What goes in the format's own field, and what must be said in words."""

    mode: JsonMode
    name: str = ""
    schema: Mapping[str, Any] | None = None
    strict: bool = False
    instruction: str = ""


class _Open(Exception):
    """The schema allows answers that no closed schema does."""


@lru_cache(256)
def plan(wanted: JsonFormat, modes: tuple[JsonMode, ...], shown: bool) -> JsonPlan:
    """Use the first of a provider's `modes` that can carry this request.

    The schema is also given in words, unless the provider gets all of it and has it `shown`.
    """
    schema = wanted.schema
    name = re.sub(r"[^\w-]", "_", wanted.name, flags=re.ASCII)[:64] or "result"
    words = ASK_FOR_SCHEMA + json.dumps(schema, ensure_ascii=False) if schema else ASK_FOR_JSON
    an_object = not schema or schema.get("type", "properties" in schema and "object") == "object"
    for mode in modes:
        if mode is JsonMode.OBJECT and an_object:
            return JsonPlan(mode, instruction=words)
        if mode is JsonMode.SCHEMA and schema:
            return JsonPlan(mode, name, schema, instruction=words)
        if mode in (JsonMode.STRICT, JsonMode.CLOSED) and schema and an_object:
            try:
                closed = _close(schema, all_required=mode is JsonMode.STRICT)
            except _Open:
                continue
            return JsonPlan(mode, name, closed, True, "" if shown and closed == schema else words)
        if mode is JsonMode.OBJECT_SCHEMA and schema and schema.get("properties") and an_object:
            return JsonPlan(mode, name, schema, instruction="" if shown else words)
    return JsonPlan(JsonMode.WORDS, instruction=words)


def _close(schema: Any, all_required: bool) -> dict[str, Any]:
    """The schema with no room for unnamed properties, and without bounds."""
    if not isinstance(schema, Mapping) or _UNCLOSABLE & schema.keys():
        raise _Open
    closed = {key: value for key, value in schema.items() if key in _EVERYWHERE}
    for key in "properties", "$defs", "definitions":
        if key in schema:
            closed[key] = {n: _close(inner, all_required) for n, inner in schema[key].items()}
    if options := schema.get("anyOf") or schema.get("oneOf"):
        closed["anyOf"] = [_close(option, all_required) for option in options]
    kinds = schema.get("type", "object" if "properties" in schema else "")
    if "array" in kinds:
        closed["items"] = _close(schema.get("items"), all_required)
    if "object" in kinds:
        named, required = set(schema.get("properties", ())), set(schema.get("required", ()))
        if not named or required - named or schema.get("additionalProperties"):
            raise _Open
        if all_required and named - required:
            raise _Open
        closed |= {"type": kinds, "additionalProperties": False}
    if not closed.keys() & {"type", "enum", "const", "anyOf", "$ref"}:
        raise _Open
    return closed
