"""Read a model's answer as JSON, and check it against a schema."""

import json
import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from tiercron.failover.call import Check, Unfit

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_FENCE = re.compile(r"```[\w-]*+[ \t]*+\r?$", re.MULTILINE)
_ONE_LINE = re.compile(r"```(?:json)?(.*)```", re.IGNORECASE)
_UNFIT = "the answer is not the JSON that was asked for"
_AGAIN = "Answer again, with the JSON alone."
_MOST_ERRORS = 5
_ERROR_LENGTH = 300


def strip_fences(text: str) -> str:
    """What is inside an answer's one code fence; with none, or several, the answer itself."""
    text = text.lstrip("\ufeff").strip()
    if whole := _ONE_LINE.fullmatch(text):
        return whole[1].strip()
    parts = _FENCE.split(text, maxsplit=3)
    return parts[1].strip() if len(parts) == 3 else text


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError("NaN and Infinity are not JSON")
    return value


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def parse(text: str) -> Any:
    """The answer's JSON value. Raises ValueError, which quotes none of it."""
    try:
        return _DECODER.decode(strip_fences(text))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def one_field_schema(name: str, schema: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {name: schema},
        "required": [name],
        "additionalProperties": False,
    }


def json_check(schema: Mapping[str, Any] | None) -> Check:
    """Raises ValueError if the schema is invalid, or refers to anything outside itself."""
    faults_of = schema_check(schema)

    def check(text: str) -> Unfit | None:
        try:
            faults = faults_of(parse(text))
        except ValueError as error:
            return Unfit(_UNFIT, f"The answer is not usable JSON: {error}.\n{_AGAIN}")
        return Unfit(_UNFIT, f"The JSON breaks the schema:\n{faults}\n{_AGAIN}") if faults else None

    return check


def schema_check(schema: Mapping[str, Any] | None) -> Callable[[Any], str]:
    """Gives a line for each way in which a value breaks the schema. The lines quote the value."""
    validator = None if schema is None else _validator(json.dumps(schema))

    def faults_of(value: Any) -> str:
        try:
            errors = list(islice(validator.iter_errors(value), _MOST_ERRORS)) if validator else []
        except (RecursionError, OverflowError):
            return "$: it is nested too deeply, or has too large a number"
        return "\n".join(f"{e.json_path}: {e.message[-_ERROR_LENGTH:]}" for e in errors)

    return faults_of


@lru_cache(maxsize=512)
def _validator(schema_text: str) -> "Validator":
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    def check_references(resource: Resource[Any], resolver: Any) -> None:
        resolver = resolver.in_subresource(resource)
        for keyword in "$ref", "$dynamicRef":
            if isinstance(resource.contents, dict) and keyword in resource.contents:
                try:
                    resolver.lookup(resource.contents[keyword])
                except Unresolvable:
                    raise ValueError(
                        f"a {keyword} points to nothing inside the schema, and nothing is "
                        "fetched; put what it names under $defs"
                    ) from None
        for part in resource.subresources():
            check_references(part, resolver)

    schema = json.loads(schema_text)
    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise ValueError("not a JSON Schema: it must be a mapping, such as {type: object}")
    kind = validator_for(schema, Draft202012Validator)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema at {error.json_path}: {error.message}") from None
    registry: Registry[Any] = Registry()  # Unlike the default one, it retrieves nothing.
    root = Resource.from_contents(schema, DRAFT202012)
    check_references(root, registry.resolver_with_root(root))
    return kind(schema, registry=registry)
