"""The home's MCP servers, and what a job may use of each."""

from typing import Literal

from pydantic import Field

from tiercron.config.fields import Headers, Many, Model, Text, Url

McpGrant = Literal["all", "read_only"] | tuple[Text, ...]


class McpServer(Model):
    command: Text | None = None
    args: Many[str] = Field(default=(), repr=False)
    env: dict[str, str] = Field(default={}, repr=False)
    url: Url | None = Field(default=None, repr=False)
    headers: Headers = Field(default={}, repr=False)
    trusted: bool = False
    sampling: bool = False
