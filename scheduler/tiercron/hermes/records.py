"""The records of a Hermes Agent home. Fields not named here are kept, to be listed."""

import re
from datetime import datetime
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)

from tiercron.config.fields import Count, Many
from tiercron.hermes.phrases import read_phrase
from tiercron.hermes.report import Notes, shown_name


def is_empty(value: object) -> bool:
    return value is None or value in ("", [], {})


def _spelled(*names: str) -> Any:
    return Field("", validation_alias=AliasChoices(*names), repr=False)


def _aware(moment: datetime) -> datetime:
    # Hermes reads a time without an offset in the machine's zone, whatever its own setting.
    return moment if moment.tzinfo else moment.astimezone()


Moment = Annotated[datetime, AfterValidator(_aware)]


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="allow", coerce_numbers_to_str=True, str_strip_whitespace=True
    )
    bookkeeping: ClassVar[str] = ""
    """A pattern for the fields that say nothing about what is to happen."""

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if not is_empty(value)}

    @classmethod
    def read(cls, data: object, where: str, notes: Notes) -> Self | None:
        """The record, with a note of its unknown fields; None, with a note, if it is unreadable."""
        try:
            record = cls.model_validate({} if data is None else data)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(shown_name(str(step)) for step in first["loc"])
            why = f"`{field}`: {first['msg']}" if field else "it is not a mapping"
            notes.add(where, f"not carried over, since it cannot be read ({why})")
            return None
        notes.left_out(where, record.unknown())
        return record

    def unknown(self) -> list[str]:
        names = [
            name for name in self.model_extra or () if not re.fullmatch(self.bookkeeping, name)
        ]
        for field, value in self.__dict__.items():
            if isinstance(value, Record):
                names += (f"{field}.{name}" for name in value.unknown())
        return names


class Address(Record):
    base_url: str = _spelled("base_url", "baseUrl", "url", "api", "api_base")
    api_key: str = _spelled("api_key", "apiKey")
    key_env: str = _spelled("key_env", "api_key_env", "keyEnv", "apiKeyEnv")
    api_mode: str = _spelled("api_mode", "apiMode", "transport")


class Route(Address):
    """A model, and where to find it."""

    provider: str = ""
    model: str = _spelled("default", "model", "name")


class MainModel(Route):
    context_length: Count | None = None
    max_tokens: Count | None = None


class Task(Route):
    timeout: Annotated[float, Field(gt=0, lt=1e6)] | None = None
    fallback_chain: Many[Any] = ()


class CustomProvider(Address):
    name: str = ""
    enabled: bool = True
    model: str = _spelled("model", "default_model", "defaultModel")
    extra_headers: dict[str, str] = Field(default={}, repr=False)
    ssl_ca_cert: str = ""


class CronSettings(Record):
    model: str = ""
    model_provider: str = ""
    script_timeout_seconds: Any = None
    catch_up_missed: bool = True


class Server(Record):
    """An entry of `mcp_servers`."""

    command: str = ""
    args: Many[Any] = Field((), repr=False)
    env: dict[str, Any] = Field({}, repr=False)
    url: str = Field("", repr=False)
    headers: dict[str, Any] = Field({}, repr=False)
    transport: str = ""
    auth: str = ""
    enabled: bool = True
    tools: dict[str, Any] = {}


class Credential(Record):
    bookkeeping = "id|request_count|last_error_reason|last_error_message|last_refresh"

    label: str = ""
    auth_type: str = "api_key"
    priority: int = 0
    source: str = "manual"
    access_token: str = Field("", repr=False)
    refresh_token: str = Field("", repr=False)
    secret_fingerprint: str = ""
    base_url: str = Field("", repr=False)
    last_status: str = ""
    last_status_at: Moment | None = None
    last_error_code: Annotated[int, Field(ge=0, lt=1_000_000)] | None = None
    last_error_reset_at: Moment | None = None


class ScheduleRecord(Record):
    bookkeeping = "display|value"

    kind: str = _spelled("kind", "type")
    expr: str = _spelled("expr", "cron", "expression")
    minutes: float | None = None
    run_at: str = ""


def _schedule(value: object) -> object:
    """Hermes writes a mapping. Its tools and its users also leave text, or leave out `kind`."""
    if not isinstance(value, dict):
        return read_phrase(value) if isinstance(value, str) else {}
    kinds = {"minutes": "interval", "run_at": "once"}
    kinds |= dict.fromkeys(("expr", "cron", "expression"), "cron")
    given = {kind for field, kind in kinds.items() if not is_empty(value.get(field))}
    written = {field: item for field, item in value.items() if not is_empty(item)}
    if not given and isinstance(text := value.get("value") or value.get("display"), str):
        return read_phrase(text) | written
    if len(given) == 1 and "type" not in written:
        return {"kind": given.pop()} | written
    return written


def _times(value: object) -> object:
    words = dict.fromkeys(("forever", "infinite", "inf", "none"), 0)
    words |= dict.fromkeys(("once", "one", "1x"), 1)
    return words.get(value.strip().lower(), value) if isinstance(value, str) else value


class Repeat(Record):
    times: Annotated[int, BeforeValidator(_times)] = 0
    completed: int = 0

    @property
    def left(self) -> int | None:
        """The runs to come, or None if there is no limit."""
        return max(self.times - max(self.completed, 0), 0) if self.times > 0 else None


def _repeat(value: object) -> object:
    return value if isinstance(value, dict) else {"times": value}


class Origin(Record):
    """The chat in which a job was made."""

    model_config = ConfigDict(extra="ignore")

    platform: str = ""
    chat_id: str = ""
    thread_id: str = ""


def _mapping_or_none(value: object) -> object:
    return value if isinstance(value, dict) else {}


def _without_blank_items(value: object) -> object:
    return [item for item in value if not is_empty(item)] if isinstance(value, list) else value


Words = Annotated[Many[str], BeforeValidator(_without_blank_items)]


class HermesJob(Record):
    bookkeeping = (
        r"(last|latest|manual_run|quota_hold)_\w+|\w+_(claim|alerted|streak)|(created|updated)_at"
        "|schedule_display|paused_reason|monitor_state|pending_slot|unreachable_retry"
    )

    @model_validator(mode="wrap")
    @classmethod
    def _null_is_off(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Hermes runs a job that has no `enabled`, but not one whose `enabled` is blank."""
        blank = isinstance(data, dict) and is_empty(data.get("enabled", True))
        return validate(data | {"enabled": False} if blank else data)

    id: str = _spelled("id", "job_id")
    name: str = ""
    prompt: str = Field("", repr=False)
    schedule: Annotated[ScheduleRecord, BeforeValidator(_schedule)] = ScheduleRecord()
    timezone: str = ""
    repeat: Annotated[Repeat, BeforeValidator(_repeat)] = Repeat()
    enabled: bool = True
    state: str = ""
    paused_at: Any = None
    next_run_at: str = ""
    last_run_at: str = ""
    provider: str = ""
    model: str = ""
    base_url: str = Field("", repr=False)
    provider_snapshot: str = ""
    model_snapshot: str = ""
    reasoning_effort: Any = None
    script: str = ""
    interpreter: str = ""
    no_agent: bool = False
    monitor_script: str = ""
    monitor_url: str = Field("", repr=False)
    context_from: Words = ()
    skills: Words = ()
    skill: str = ""
    enabled_toolsets: Words = ()
    workdir: str = ""
    deliver: Words = ()
    origin: Annotated[Origin, BeforeValidator(_mapping_or_none)] = Origin()

    @property
    def has_monitor(self) -> bool:
        return bool(self.monitor_script or self.monitor_url)
