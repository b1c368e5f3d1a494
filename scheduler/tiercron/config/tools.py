"""The tools that a job may use."""

# ruff: noqa: RUF012 - pydantic copies a mutable default

from typing import Annotated, Self

from pydantic import (
    BeforeValidator,
    ModelWrapValidatorHandler,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from tiercron.config.fields import HomePath, Model, NameList, Text, text_of
from tiercron.config.hosts import AllowedHost, parse_host
from tiercron.config.mcp import McpGrants

_FORMS = {
    "files": "files: notes",
    "shell": "shell: work",
    "fetch": "fetch: [docs.python.org]",
    "delegate": "delegate: true",
    "mcp": "mcp: {git: read_only}",
    "plugins": "plugins: [lookup]",
}
_SWITCHES = ("true", "false", "yes", "no", "on", "off")


def _folder_alone(value: object) -> object:
    return {"dir": value} if isinstance(value, str) else value


def _host(value: object) -> AllowedHost:
    return value if isinstance(value, AllowedHost) else parse_host(text_of(value))


Host = Annotated[
    AllowedHost,
    PlainValidator(_host, json_schema_input_type=str),
    PlainSerializer(lambda host: host.written, return_type=str),
]


class Shell(Model):
    dir: HomePath
    write: bool = False


class Tools(Model):
    files: HomePath | None = None
    shell: (
        Annotated[Shell, BeforeValidator(_folder_alone, json_schema_input_type=Shell | str)] | None
    ) = None
    fetch: NameList[Host] = ()
    delegate: bool = False
    mcp: McpGrants = {}
    plugins: NameList[Text] = ()

    @model_validator(mode="wrap")
    @classmethod
    def _in_form(cls, value: object, read: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(value, dict | cls):
            written = value if isinstance(value, list) else str(value).replace(",", " ").split()
            forms = [form for name, form in _FORMS.items() if name in written]
            example = ", ".join(forms or [_FORMS["files"], _FORMS["fetch"]])
            raise ValueError(f"must say what each tool may reach, as in `tools: {{{example}}}`")
        tools = read(value)
        if not any(getattr(tools, name) for name in _FORMS):
            raise ValueError(f"names no tool; write `tools: {{{_FORMS['files']}}}`, or remove it")
        return tools

    @model_validator(mode="before")
    @classmethod
    def _without_switches(cls, value: object) -> object:
        """`files: true` would be read as a folder of that name."""
        for name, given in value.items() if isinstance(value, dict) else ():
            if name in _FORMS.keys() - {"delegate", "mcp"} and str(given).lower() in _SWITCHES:
                raise ValueError(f"`{name}` is no switch; write `{_FORMS[name]}`, or leave it out")
        return value

    @property
    def may_act(self) -> bool:
        writes = self.shell is not None and self.shell.write
        return writes or bool(self.plugins) or any(g != "read_only" for g in self.mcp.values())
