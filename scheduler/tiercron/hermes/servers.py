"""From Hermes's `mcp_servers` to ours, with every secret in `.env`."""

import re
from typing import Any

from tiercron.config.mcp import McpServer
from tiercron.config.problems import may_be_secret
from tiercron.core.frozen import frozen
from tiercron.hermes.records import Server
from tiercron.hermes.report import shown_name
from tiercron.hermes.settings import Conversion
from tiercron.hermes.source import CONFIG, words
from tiercron.hermes.writing import Names, has_credential

_SECRET_FLAG = re.compile(r"key|token|secret|auth|pass|header|credential|^-H$", re.I)
_REFERENCE = re.compile(r"\$\{(?:env:)?([^}]*)\}")
_SHORTEST_SECRET = 8
_LONGEST_NAME = 28  # Of 32, so that a number fits after it.


@frozen
class Access:
    """What a job that had one of Hermes's servers gets."""

    name: str = ""
    grant: str | list[str] = "all"
    fault: str = ""
    """Why it gets nothing."""


class Servers:
    def __init__(self, conversion: Conversion) -> None:
        self._conversion, self._names = conversion, Names()
        self.settings: dict[str, dict[str, Any]] = {}
        self.enabled: dict[str, Access] = {}
        """By Hermes's name."""
        for name, entry in conversion.source.section("mcp_servers").items():
            where = f"{CONFIG}: mcp_servers.{shown_name(name)}"
            if not (server := Server.read(entry, where, conversion.notes)):
                self.enabled[name] = Access(fault="its settings cannot be read")
            elif not server.enabled:
                conversion.notes.add(where, "not carried over: it is switched off in Hermes")
            else:
                try:
                    self.enabled[name] = self._convert(name, server)
                except ValueError as error:
                    self.enabled[name] = Access(fault=f"it is not carried over: {error}")
                if fault := self.enabled[name].fault:
                    conversion.notes.add(where, f"no job gets it, since {fault}")

    def _convert(self, written: str, server: Server) -> Access:
        name = "-".join(re.findall(r"[A-Za-z0-9]+(?:_[A-Za-z0-9]+)*", written))
        name = name if name[:1].isalpha() else f"mcp-{name}"
        name = self._names.take(name[:_LONGEST_NAME].rstrip("-_"))
        entry = self._entry(server)
        try:
            McpServer.model_validate(entry)
        except ValueError:
            raise ValueError("its command or address is not valid") from None
        self.settings[name] = self._hidden(name, entry)
        if server.auth.lower() == "oauth":
            fix = f"run `tiercron auth login {name}`, and add it under `tools.mcp`"
            return Access(name, fault=f"its login stays with Hermes; {fix}")
        if included := words(server.tools.get("include")):
            return Access(name, included)
        if excluded := ", ".join(map(shown_name, words(server.tools.get("exclude")))):
            fix = f"list the others under `tools.mcp.{name}`"
            return Access(name, fault=f"Hermes excludes some of its tools ({excluded}); {fix}")
        return Access(name)

    def _entry(self, server: Server) -> dict[str, Any]:
        if server.transport.lower() == "sse":
            raise ValueError("it uses the older SSE transport")
        if server.url and "client_cert" in server.unknown():
            raise ValueError("it needs a client certificate")
        if not (server.url or server.command):
            raise ValueError("it has no `command` or `url`")
        text = self._filled
        if server.url:
            headers = {name: text(value) for name, value in server.headers.items()}
            return {"url": text(server.url)} | ({"headers": headers} if headers else {})
        args, env = [*map(text, server.args)], {n: text(value) for n, value in server.env.items()}
        entry = {"command": text(server.command), "args": args, "env": env}
        return {setting: value for setting, value in entry.items() if value}

    def _filled(self, value: object) -> str:
        def variable(found: re.Match[str]) -> str:
            if not (text := self._conversion.source.variable(found[1])):
                raise ValueError(f"the variable {shown_name(found[1])} is not set")
            return text

        text = (
            str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
        )
        return _REFERENCE.sub(variable, text)

    def _hidden(self, name: str, entry: dict[str, Any]) -> dict[str, Any]:
        def hide(about: str, value: str, secret: bool) -> str:
            if value.strip() and (secret or self._looks_secret(value)):
                return self._conversion.env.hide(f"mcp {name} {about}", value)
            return value.replace("${", "$${")

        hidden = dict(entry)
        for setting in entry.keys() & {"command", "url"}:
            hidden[setting] = hide(setting, entry[setting], "?" in entry[setting])
        for setting in entry.keys() & {"env", "headers"}:
            hidden[setting] = {key: hide(key, value, True) for key, value in entry[setting].items()}
        if args := entry.get("args"):
            pairs = enumerate(zip(["", *args], args, strict=False), 1)
            hidden["args"] = [hide(f"arg {at}", pair[1], _is_flagged(*pair)) for at, pair in pairs]
        return hidden

    def _looks_secret(self, text: str) -> bool:
        known = (v for v in self._conversion.source.env.values() if len(v) >= _SHORTEST_SECRET)
        parts = re.split(r"[/:.=]", text)
        return (
            has_credential(text) or any(map(may_be_secret, parts)) or any(v in text for v in known)
        )


def _is_flagged(before: str, arg: str) -> bool:
    """Whether an argument is the value in `--token X` or `--token=X`."""
    follows = before.startswith("-") and "=" not in before and not arg.startswith("-")
    flags = [before] * follows + [arg.partition("=")[0]] * ("=" in arg)
    return any(map(_SECRET_FLAG.search, flags))
