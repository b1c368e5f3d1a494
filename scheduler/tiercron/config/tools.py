"""The tools that a job may use."""

# ruff: noqa: RUF012 - pydantic copies a mutable default

from typing import Annotated

from pydantic import BeforeValidator

from tiercron.config.fields import HomePath, Many, Model, Text
from tiercron.config.mcp import McpGrants


def _folder_alone(value: object) -> object:
    return {"dir": value} if isinstance(value, str) else value


class Shell(Model):
    dir: HomePath
    write: bool = False


class Tools(Model):
    files: HomePath | None = None
    shell: (
        Annotated[Shell, BeforeValidator(_folder_alone, json_schema_input_type=Shell | str)] | None
    ) = None
    fetch: Many[Text] = ()
    delegate: bool = False
    mcp: McpGrants = {}
    plugins: Many[Text] = ()

    @property
    def may_act(self) -> bool:
        writes = self.shell is not None and self.shell.write
        return writes or bool(self.plugins) or any(g != "read_only" for g in self.mcp.values())
