"""The tools that a job may use."""

# ruff: noqa: RUF012 - pydantic copies a mutable default

from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from tiercron.config.fields import HomePath, Many, Model, Text, text_of
from tiercron.config.hosts import AllowedHost, parse_host
from tiercron.config.mcp import McpGrants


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
    fetch: Many[Host] = ()
    delegate: bool = False
    mcp: McpGrants = {}
    plugins: Many[Text] = ()

    @property
    def may_act(self) -> bool:
        writes = self.shell is not None and self.shell.write
        return writes or bool(self.plugins) or any(g != "read_only" for g in self.mcp.values())
