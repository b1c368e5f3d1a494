"""The base of every settings model, and the kinds of value that they share."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from tiercron.config.durations import parse_duration
from tiercron.config.problems import known, quoted, suggest
from tiercron.config.ready_by import ReadyBy, parse_ready_by
from tiercron.config.schedule import Schedule, parse_schedule
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop
from tiercron.core.outcomes import Tier

T = TypeVar("T")


@frozen
class KnownNames:
    """What a file may refer to. It is the context of validation."""

    root: Path
    provider: Collection[str]
    target: Collection[str]
    agent: Collection[str]
    job: Collection[str] = ()
    server: Collection[str] = ()


@frozen
class Unknown:
    """Stands in for an unknown setting's value, and carries the known ones to the error."""

    choices: Collection[str]


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )
    also_written: ClassVar[tuple[str, ...]] = ()
    """Settings that a file may have, and that are turned into fields before validation."""

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, data: Any) -> Any:
        """A setting left empty has its default."""
        if not isinstance(data, dict):
            return {} if data is None else data
        fields = [field.alias or name for name, field in cls.__pydantic_fields__.items()]
        return {
            key: value
            if key in fields
            else Unknown((*(n for n in fields if n != "source"), *cls.also_written))
            for key, value in data.items()
            if value is not None or key not in fields
        }


def text_of(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("must be one value; put it in quotes if it starts with { or [")
    return value


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty; give it a value or remove it")
    if "\0" in text:
        raise ValueError("has a NUL character; remove it")
    return text


def choice(kind: str, choices: Iterable[str]) -> BeforeValidator:
    """One of these words, in any letter case."""
    words = tuple(map(str, choices))
    return BeforeValidator(lambda value: known(kind, text_of(value), words))


def _in_scope(kind: str, name: str, scope: KnownNames | None) -> str:
    return known(kind, name, getattr(scope, kind)) if scope else name


def reference(kind: str) -> Callable[[object, ValidationInfo], str]:
    """Reads the name of one of the home's providers, targets, agents, jobs or MCP servers."""
    return lambda value, info: _in_scope(kind, text_of(value), info.context)


def parse_hop(text: str, providers: Collection[str] | None) -> Hop:
    provider, slash, model = text.partition("/")
    if not slash:
        raise ValueError(f"{quoted(text)} needs its provider; write provider/model-id")
    return _hop_of(type(text)(provider), model, providers)


def _hop_of(provider: str, model: str, providers: Collection[str] | None) -> Hop:
    model = model.strip()
    if not model or not model.isprintable():
        raise ValueError("needs a model id on one line; write provider/model-id")
    if providers is None:
        return Hop(provider, model)
    if provider.lower() in ("azure", "custom") and provider.lower() not in providers:
        raise ValueError(f"{provider} has no address; set providers.{provider.lower()}.base_url")
    return Hop(known("provider", provider, providers), model)


def _hop(value: object, info: ValidationInfo) -> Hop:
    providers = info.context.provider if info.context else None
    if isinstance(value, Hop):
        return _hop_of(*value, providers)
    if not isinstance(value, dict):
        return parse_hop(text_of(value), providers)
    for key in value:
        if key in ("base_url", "key_env", "api_key"):
            raise ValueError(f"{key} cannot stand here; describe the provider under `providers`")
        if key not in (keys := ("provider", "model", "default")):
            raise ValueError(f"unknown setting {quoted(key)}{suggest(key, keys)}")
    if value.get("model") and value.get("default"):
        raise ValueError("has both `model` and `default`; keep one of them")
    model = value.get("model") or value.get("default")
    if not model:
        raise ValueError("needs a model; write provider/model-id")
    if not value.get("provider"):
        return parse_hop(text_of(model), providers)
    return _hop_of(text_of(value["provider"]), text_of(model), providers)


def _seconds(value: object) -> float:
    # A file's values are all text, so a number comes from Python, and is seconds.
    return value if isinstance(value, int | float) else parse_duration(text_of(value))


def _above_zero(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("must be longer than 0s")
    return seconds


def _bytes(value: object) -> int:
    if isinstance(value, int):
        return value
    found = re.fullmatch(
        r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(?:([kmgt])(i?))?b", text_of(value).strip().lower()
    )
    if not found:
        raise ValueError(f"{quoted(str(value))} is not a size; write it like 500MB or 1GiB")
    power = " kmgt".index(found[2] or " ")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def parse_zone(name: str) -> ZoneInfo:
    """Raises ValueError with a suggestion."""
    try:
        return ZoneInfo(str(name))
    except (KeyError, ValueError, OSError):
        zones = available_timezones()
    # People often give the city alone.
    city = "/" + name.strip().lower().replace(" ", "_")
    alike = sorted(zone for zone in zones if zone.lower().endswith(city))
    if alike and city[1:] not in map(str.lower, zones):
        raise ValueError(f"unknown timezone {quoted(name)}; did you mean {alike[0]!r}?")
    if re.search(r"[+-]\d", name) and "/" not in name:
        raise ValueError("takes a place such as Europe/Berlin, not an offset")
    return ZoneInfo(known("timezone", name, zones))


def http_url(value: object) -> str:
    url = text_of(value).strip()
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not url.isprintable() or " " in parts.netloc:
        raise ValueError("must be an address such as https://host/path or http://host:8000/path")
    return url


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
        raise ValueError("is not a header's name; write `Name: value`")
    return name


def _header_value(value: str) -> str:
    if not re.fullmatch(r"[\t -~]*", value.strip()):
        raise ValueError("a header's value must be ASCII on one line")
    return value.strip()


def _in_home(value: object, info: ValidationInfo) -> Path:
    path = value if isinstance(value, Path) else Path(_filled(text_of(value)))
    try:
        path = path.expanduser()
    except RuntimeError:
        raise ValueError("starts with ~ and a user that this machine does not have") from None
    return info.context.root / path if info.context else path


def _listed(value: object) -> object:
    return value if type(value) in (list, tuple) else [value]


def _listed_names(value: object) -> object:
    if isinstance(value, str) and "," in value:
        return [name.strip() for name in value.split(",") if name.strip()] or [value]
    return _listed(value)


def _distinct_keys(value: object) -> object:
    if isinstance(value, dict):
        seen: set[str] = set()
        for key in map(str, value):
            if key.lower() in seen:
                raise ValueError(f"{quoted(key)} is there twice, in different letter case")
            seen.add(key.lower())
    return value


def _parsed(kind: type, parse: Callable[[str], object]) -> PlainValidator:
    return PlainValidator(
        lambda value: value if isinstance(value, kind) else parse(text_of(value)),
        json_schema_input_type=str,
    )


_STRING = {"type": "string"}
_HOP_SCHEMA = {
    "anyOf": [
        _STRING,
        {
            "type": "object",
            "properties": dict.fromkeys(("provider", "model", "default"), _STRING),
            "additionalProperties": False,
        },
    ],
    "description": "provider/model-id",
}

caseless_keys = BeforeValidator(_distinct_keys)
Many = Annotated[tuple[T, ...], BeforeValidator(_listed)]
"""A list, or one value alone."""
NameList = Annotated[tuple[T, ...], BeforeValidator(_listed_names)]
"""Like `Many`, for values that hold no comma. So `a, b` without brackets is a list too."""

Duration = Annotated[
    float,
    PlainValidator(_seconds),
    WithJsonSchema({"anyOf": [_STRING, {"const": 0}], "description": "500ms, 90s, 1h30m or 2d"}),
]
"""Seconds, written `500ms`, `90s`, `1h30m` or `2d`."""

Timeout = Annotated[Duration, AfterValidator(_above_zero)]
Count = Annotated[int, Field(ge=1, le=1_000_000_000)]
Kept = Annotated[int, Field(ge=0, le=1_000_000_000)]
Size = Annotated[int, PlainValidator(_bytes, json_schema_input_type=str)]
"""Bytes, written `500MB` or `1GiB`."""
Dollars = Annotated[float, Field(ge=0)]
Text = Annotated[str, AfterValidator(_filled)]
Url = Annotated[str, BeforeValidator(http_url)]
Headers = dict[
    Annotated[str, AfterValidator(_header_name)], Annotated[str, AfterValidator(_header_value)]
]
HomePath = Annotated[Path, PlainValidator(_in_home, json_schema_input_type=str)]
Zone = Annotated[ZoneInfo, _parsed(ZoneInfo, parse_zone)]
NeededBy = Annotated[ReadyBy, _parsed(ReadyBy, parse_ready_by)]
When = Annotated[Schedule, _parsed(Schedule, parse_schedule)]
TierName = Annotated[Tier, choice("tier", Tier)]
ModelName = Annotated[Hop, PlainValidator(_hop), WithJsonSchema(_HOP_SCHEMA)]
ProviderName = Annotated[str, BeforeValidator(reference("provider"))]
TargetName = Annotated[str, BeforeValidator(reference("target"))]
JobName = Annotated[str, BeforeValidator(reference("job"))]
AgentName = Annotated[str, BeforeValidator(reference("agent"))]


class Budget(Model):
    daily_usd: Dollars | None = None
    monthly_usd: Dollars | None = None
