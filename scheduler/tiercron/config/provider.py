"""A provider: where it is, how it speaks, and where its keys come from."""

import re
from ipaddress import ip_address
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from tiercron.config.fields import Count, Headers, HomePath, Many, Model, Text, Url, choice
from tiercron.config.presets import PRESETS, Quirks
from tiercron.config.problems import may_be_secret
from tiercron.config.variables import NAME

_LOCAL_IN_FLIGHT = 2


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _on_loopback(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


def _variable(name: str) -> str:
    # Some keys are spelled like names, and a key's variable is printed as its label.
    if not re.fullmatch(NAME, name) or (may_be_secret(name) and not name.isupper()):
        raise ValueError("takes the name of a variable, such as LAB_KEY; put the key in .env")
    return name


def _base_url(url: str) -> str:
    path, mark, query = url.partition("?")
    path = path.rstrip("/")
    for endpoint in "/chat/completions", "/v1/messages", "/responses":
        path = path.removesuffix(endpoint)
    return path + mark + query


def _local_by_default(fields: dict[str, Any]) -> bool:
    preset = PRESETS.get(fields.get("preset") or "")
    return bool(preset and preset.local_on_loopback and _on_loopback(fields.get("base_url", "")))


class OAuth(Model):
    client_id: Text
    device_url: Url
    token_url: Url
    scopes: Many[Text] = ()


class KeyFile(Model):
    path: HomePath
    json_path: Text | None = None
    """Dotted, such as `tokens.access_token`."""


def _share(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"\d{1,3}(\.\d+)? ?%", value.strip()):
        return float(value.strip().removesuffix("%")) / 100
    return value


def _below_one(share: float) -> float:
    if not 0 <= share < 1:
        raise ValueError("is the share of the price that is saved, such as 0.5; 0 turns it off")
    return share


_Share = Annotated[
    float, BeforeValidator(_share, json_schema_input_type=float | str), AfterValidator(_below_one)
]


class Discounts(Model):
    """The share of the price that each way saves. What is left out is as the preset has it."""

    batch: _Share | None = None
    flex: _Share | None = None


def _key_file(value: object) -> object:
    return {"path": value} if isinstance(value, str) else value


class Provider(Model):
    """A provider with its preset and defaults filled in, and its paths absolute."""

    name: str
    preset: Annotated[str, choice("preset", PRESETS)] | None = None
    base_url: Annotated[Url, AfterValidator(_base_url)] = Field(repr=False)
    api: Annotated[
        Literal["chat", "anthropic", "responses"], choice("api", ("chat", "anthropic", "responses"))
    ] = "chat"
    local: bool = Field(default_factory=_local_by_default)
    stream: bool = Field(default_factory=lambda fields: fields.get("api") != "chat")
    max_in_flight: Count | None = Field(
        default_factory=lambda fields: _LOCAL_IN_FLIGHT if fields.get("local") else None
    )
    key_env: Many[Annotated[str, AfterValidator(_variable)]] = ()
    key_file: (
        Annotated[KeyFile, BeforeValidator(_key_file, json_schema_input_type=KeyFile | str)] | None
    ) = None
    key_command: Text | None = Field(default=None, repr=False)
    oauth: OAuth | None = None
    headers: Headers = Field(default={}, repr=False)
    ca_bundle: HomePath | None = None
    discounts: Discounts = Field(default_factory=Discounts.model_construct)
    batch_deployments: dict[Text, Text] = Field(default={})
    """For a model, the name that it has in a batch. On Azure no deployment takes both kinds."""

    @property
    def quirks(self) -> Quirks:
        return PRESETS[self.preset].quirks if self.preset else Quirks()

    @property
    def needs_key(self) -> bool:
        return bool(self.key_env or self.key_file or self.key_command or self.oauth)

    @property
    def on_loopback(self) -> bool:
        return _on_loopback(self.base_url)


def over_preset(name: str, entry: object) -> object:
    """A provider's written entry, laid over its preset if it has one."""
    if not isinstance(entry, dict | None):
        return entry
    written = {key: value for key, value in (entry or {}).items() if value is not None}
    chosen = str(written.get("preset", name)).strip().lower()
    if chosen not in PRESETS:
        return written | {"name": name}
    preset = PRESETS[chosen]
    defaults = {"base_url": preset.base_url, "key_env": preset.key_env, "api": preset.api}
    return defaults | written | {"name": name, "preset": chosen}
