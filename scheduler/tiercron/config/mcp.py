"""The home's MCP servers, and what a job may use of each."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from tiercron.config.fields import Headers, Many, Model, Text, Url, reference
from tiercron.config.problems import quoted, suggest

_Grant = Literal["all", "read_only"] | tuple[str, ...]
_GRANTS = "all, read_only or a list of tools such as [get_issue]"


def _server_name(name: str) -> str:
    # It starts each tool's name, where the first `__` must mark its end.
    if len(name) > 32 or not re.fullmatch(r"[A-Za-z](?:[-_]?[A-Za-z0-9])*", name):
        raise ValueError(
            "a server's name starts with a letter, and has up to 32 letters and digits "
            "with single - or _ between them"
        )
    return name


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[^=\0\s]+", name):
        raise ValueError("is not a variable's name; write `NAME: value`")
    return name


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("has a NUL character; remove it")
    return text


def _grant(value: object) -> _Grant:
    if isinstance(value, str):
        match value.strip().lower():
            case "all":
                return "all"
            case "read_only":
                return "read_only"
        hint = suggest(value, ("all", "read_only"))
        hint = hint if "did you mean" in hint else "; put even one tool in [brackets]"
        raise ValueError(f"must be {_GRANTS}, not {quoted(value)}{hint}")
    if not isinstance(value, list | tuple) or not value:
        raise ValueError(f"must be {_GRANTS}")
    if not all(isinstance(name, str) and name.strip() for name in value):
        raise ValueError("must list the names of tools, such as [get_issue, add_label]")
    return tuple(dict.fromkeys(str(name).strip() for name in value))


def _by_server(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError("must say what the job may use of each server, as in {git: read_only}")
    return value


_Argument = Annotated[str, AfterValidator(_without_nul)]
ServerName = Annotated[str, AfterValidator(_server_name)]
McpGrant = Annotated[_Grant, PlainValidator(_grant, json_schema_input_type=_Grant)]
McpGrants = Annotated[
    dict[Annotated[str, BeforeValidator(reference("server"))], McpGrant],
    BeforeValidator(_by_server),
]


class McpServer(Model):
    command: Text | None = Field(default=None, repr=False)
    args: Many[_Argument] = Field(default=(), repr=False)
    env: dict[Annotated[str, AfterValidator(_variable_name)], _Argument] = Field(
        default={}, repr=False
    )
    url: Url | None = Field(default=None, repr=False)
    headers: Headers = Field(default={}, repr=False)
    trusted: bool = False
    sampling: bool = False

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.command and self.url:
            raise ValueError("has both `command` and `url`; keep one of them")
        if not (self.command or self.url):
            raise ValueError("needs a `command` that starts the server, or its `url`")
        if self.url and (self.args or self.env):
            raise ValueError("`args` and `env` are for a `command`; with `url`, use `headers`")
        if self.command and self.headers:
            raise ValueError("`headers` are for a `url`; with `command`, use `env`")
        return self
