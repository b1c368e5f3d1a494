"""A job file as frozen models."""

# ruff: noqa: RUF012 - pydantic copies a mutable default

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
)
from pydantic.json_schema import SkipJsonSchema

from tiercron.config.document import as_json
from tiercron.config.fields import (
    AgentName,
    Budget,
    Count,
    Duration,
    Headers,
    JobName,
    Kept,
    Many,
    Model,
    ModelName,
    NameList,
    NeededBy,
    TargetName,
    Text,
    TierName,
    Timeout,
    Url,
    When,
    Zone,
    choice,
    reference,
)
from tiercron.config.params import allowed, typed
from tiercron.config.problems import suggest
from tiercron.config.skills import AUTO
from tiercron.config.tools import Tools
from tiercron.config.variables import NAME

_FORMATS = ("feed", "csv", "xlsx", "json", "jsonl", "lines", "text")
_METHODS = ("POST", "PUT", "PATCH", "DELETE")
Format = Literal["feed", "csv", "xlsx", "json", "jsonl", "lines", "text"]
_URL, _URLS = TypeAdapter(Url), TypeAdapter(tuple[Url, ...])


def _urls(value: object) -> str | tuple[str, ...]:
    if value in ([], ()):
        raise ValueError("needs at least one URL")
    if isinstance(value, list | tuple):
        return tuple(dict.fromkeys(_URLS.validate_python(value)))
    return _URL.validate_python(value)


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("is not a known encoding; write it like utf-8 or windows-1252") from None
    return name


class _AnyInput(Model):
    only_new: bool = False
    optional: bool = False


class _TextInput(_AnyInput):
    format: Annotated[Format, choice("format", _FORMATS)] | None = None
    json_path: Text | None = None
    key: Text | None = None


class _BytesInput(_TextInput):
    encoding: Annotated[Text, AfterValidator(_encoding)] | None = None


class FileInput(_BytesInput):
    file: Text


class CommandInput(_BytesInput):
    command: Text
    timeout: Timeout | None = None
    gate: bool = False
    """Skip the run if this prints nothing, or ends with the line `{"wakeAgent": false}`."""


class UrlInput(_BytesInput):
    url: Annotated[
        str | tuple[str, ...], PlainValidator(_urls, json_schema_input_type=str | list[str])
    ] = Field(repr=False)
    headers: Headers = Field(default={}, repr=False)
    extract: Text | None = None
    timeout: Timeout | None = None

    @property
    def urls(self) -> tuple[str, ...]:
        return (self.url,) if isinstance(self.url, str) else self.url


class ImageInput(_AnyInput):
    image: Text


class JobInput(_TextInput):
    job: JobName
    max_age: Timeout | None = None
    since: Timeout | None = None
    """Read every ok output of this long back, not only the last."""


Input = FileInput | CommandInput | UrlInput | ImageInput | JobInput

_INPUTS: dict[str, type[Model]] = {
    "file": FileInput,
    "command": CommandInput,
    "url": UrlInput,
    "image": ImageInput,
    "job": JobInput,
}


PAYLOAD = "payload"
"""The input that holds a webhook's body."""


class Webhook(Model):
    token: Text | None = Field(default=None, repr=False)
    secret: Text | None = Field(default=None, repr=False)
    """For GitHub's signature."""


class JobAlerts(Model):
    to: Many[TargetName] | None = None
    """None means the home's."""


class FileDelivery(Model):
    file: Text
    append: bool = False
    columns: dict[Text, Text] | None = None
    """For a file of rows, each column's expression."""

    @property
    def is_csv(self) -> bool:
        return self.file.lower().endswith(".csv")

    @property
    def has_rows(self) -> bool:
        return self.file.lower().endswith((".csv", ".jsonl"))


class HttpDelivery(Model):
    """`${VAR}` stays in the URL and the headers until the request is sent."""

    http: Text = Field(repr=False)
    method: Annotated[Literal["POST", "PUT", "PATCH", "DELETE"], choice("method", _METHODS)] = (
        "POST"
    )
    headers: Headers = Field(default={}, repr=False)
    body: Annotated[Any, BeforeValidator(as_json)] = Field(default=None, alias="json", repr=False)
    trusted: bool = False

    @property
    def fixed_start(self) -> str:
        """The URL up to its first template tag."""
        return re.split(r"\{[{%#]", self.http, maxsplit=1)[0]

    @property
    def body_templates(self) -> list[str]:
        return list(_strings(self.body))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)


Destination = str | FileDelivery | HttpDelivery
"""A string is a target's name."""


def _one_word(label: str) -> str:
    if label.split() != [label]:
        raise ValueError("a label has no spaces; write it like my-box")
    return label


def _input(value: object, info: ValidationInfo) -> Model:
    if isinstance(value, Model):
        return value
    keys = list(value) if isinstance(value, dict) else []
    kinds = [key for key in keys if key in _INPUTS]
    if len(kinds) != 1:
        close = [hint for key in keys if (hint := suggest(key, _INPUTS)).endswith("?")]
        hint = close[0] if close and not kinds else ", as in {file: notes.md}"
        raise ValueError(f"needs exactly one of {', '.join(_INPUTS)}{hint}")
    return _INPUTS[kinds[0]].model_validate(value, context=info.context)


def _delivery(value: object, info: ValidationInfo) -> Destination:
    if isinstance(value, dict) and "http" in value:
        return HttpDelivery.model_validate(value)
    if not isinstance(value, str):
        return FileDelivery.model_validate(value)
    if "://" in value:
        raise ValueError("takes a target's name; put the URL under `targets` in tiercron.yaml")
    return reference("target")(value, info)


def _distinct(all_to: tuple[Destination, ...]) -> tuple[Destination, ...]:
    return tuple(to for index, to in enumerate(all_to) if to not in all_to[:index])


def _variable(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise ValueError("is not a variable's name; write `NAME: value`")
    return name


def _skill(name: str) -> str:
    return AUTO if name.lower() == AUTO else name


def _sensitive(value: object) -> bool | None:
    if str(value).lower() in ("auto", "redact"):
        return None
    try:
        return _FLAG.validate_python(value)
    except ValidationError:
        raise ValueError("must be auto, redact, true or false") from None


_FLAG = TypeAdapter(bool)
_Json = Annotated[dict[str, Any], BeforeValidator(as_json)]
_Delivery = Annotated[Destination, PlainValidator(_delivery, json_schema_input_type=Destination)]
_Deliveries = Annotated[Many[_Delivery], AfterValidator(_distinct)]


class Job(Model):
    """A job with `prompt_file` and a `json_schema` path already read in."""

    also_written = ("prompt_file",)

    name: str
    description: str = ""
    schedule: When | None = None
    after: JobName | None = None
    webhook: Webhook | None = None
    timezone: Zone | None = None
    """None means the home's."""
    tier: TierName | None = None
    model: ModelName | None = None
    fallback: Many[ModelName] | None = None
    agent: AgentName | None = None
    system: str | None = Field(default=None, repr=False)
    prompt: Text | None = Field(default=None, repr=False)
    command: Text | None = None
    plugin: Text | None = None
    args: str = ""
    env: dict[Annotated[str, AfterValidator(_variable)], str] = Field(default={}, repr=False)
    inputs: dict[str, Annotated[Input, PlainValidator(_input, json_schema_input_type=Input)]] = {}
    for_each: Text | None = None
    max_items: Count = 1000
    when: Annotated[
        Literal["always", "changed", "nonempty"], choice("value", ("always", "changed", "nonempty"))
    ] = "always"
    overflow: Annotated[Literal["fail", "compress"], choice("value", ("fail", "compress"))] = "fail"
    tools: Tools | None = None
    skills: NameList[Annotated[Text, AfterValidator(_skill)]] = ()
    hooks: NameList[Text] = ()
    confirm: NameList[Text] = ()
    approve_tools: Text | None = None
    max_turns: Annotated[int, Field(ge=1, le=1000)] = 25
    json_schema: _Json | None = None
    expect: Many[Text] = ()
    params: Annotated[dict[str, Any], BeforeValidator(typed), AfterValidator(allowed)] = {}
    sensitive: Annotated[
        bool | None,
        PlainValidator(_sensitive, json_schema_input_type=bool | Literal["auto", "redact"]),
    ] = None
    """None is `auto`."""
    redacts: SkipJsonSchema[bool] = False
    """The file says `sensitive: redact`. What cannot be redacted is treated as with `auto`."""
    deliver: _Deliveries = ()
    deliver_each: _Deliveries = ()
    deliver_if: Text | None = None
    alerts: JobAlerts = JobAlerts()
    approve: Text | None = None
    title: Text | None = None
    timeout: Timeout = 600
    ready_by: NeededBy | None = None
    deadline: Timeout = 6 * 3600
    catch_up: Annotated[
        Literal["latest", "all", "none"], choice("value", ("latest", "all", "none"))
    ] = "latest"
    overlap: Annotated[
        Literal["skip", "queue", "allow"], choice("value", ("skip", "queue", "allow"))
    ] = "skip"
    jitter: Duration = 0
    budget: Budget | None = None
    rerun: bool = False
    runs_on: Annotated[Text, AfterValidator(_one_word)] | None = None
    enabled: bool = True
    keep_inputs: Kept | None = None
    """None means the home's."""
    source: SkipJsonSchema[str] = Field(default="", repr=False)
    """The file as it is written."""

    @property
    def input_names(self) -> list[str]:
        return [PAYLOAD, *self.inputs] if self.webhook else list(self.inputs)

    @property
    def is_agent(self) -> bool:
        return bool(self.tools or self.skills or self.hooks)

    @property
    def deliveries(self) -> list[tuple[tuple[str, int], Destination]]:
        """Those of `deliver` and `deliver_each`, each with its place in the file."""
        settings = {"deliver": self.deliver, "deliver_each": self.deliver_each}
        return [((name, i), to) for name, each in settings.items() for i, to in enumerate(each)]

    def is_list(self, name: str) -> bool:
        """Whether this input is read as items. Any other is read as one text."""
        spec = self.inputs.get(name)
        if name == self.for_each or (spec and spec.only_new):
            return True
        return isinstance(spec, _TextInput) and bool(
            spec.json_path or spec.key or spec.format not in (None, "text")
        )

    @property
    def started_by(self) -> str:
        ways = self.schedule, self.after and f"after {self.after}", self.webhook and "webhook"
        return ", ".join(map(str, filter(None, ways))) or "by hand"

    def deadline_of(self, slot: float) -> float:
        """The instant. Unless the file sets it, it is at least an hour after `ready_by`."""
        if self.ready_by and "deadline" not in self.model_fields_set:
            return slot + max(self.deadline, self.ready_by.window(slot) + 3600)
        return slot + self.deadline

    def next_slot(self, after: float, home_zone: ZoneInfo) -> float | None:
        if not self.schedule or not self.enabled:
            return None
        return self.schedule.next_after(after, self.timezone or home_zone)
