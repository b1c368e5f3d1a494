"""Which of Hermes's toolsets a job had."""

from collections.abc import Collection, Iterable

from tiercron.core.frozen import frozen
from tiercron.hermes.source import Source, words

_USUAL = ("web", "terminal", "file", "vision", "skills", "browser", "code_execution", "delegation")
_BUNDLES = {
    **dict.fromkeys(("all", "*", "coding"), _USUAL),
    **{f"{name}_tools": (name,) for name in _USUAL},  # Their older names.
    "debugging": ("terminal", "web", "file"),
    "safe": ("web", "vision", "image_gen"),
}
# Hermes withholds these from a scheduled job, or they only keep the model's own notes.
_NEEDLESS = frozenset(
    {"cronjob", "messaging", "clarify", "memory", "todo", "context_engine", "no_mcp"}
)


@frozen
class JobToolsets:
    toolsets: tuple[str, ...]
    servers: tuple[str, ...]
    named: frozenset[str]
    """The toolsets and servers that the job itself lists, and so is taken to need."""


class Toolsets:
    def __init__(self, source: Source, servers: Collection[str]) -> None:
        self._servers = servers
        self._off = set(self._expanded(words(source.take("agent", "disabled_toolsets"))))
        default = source.take("platform_toolsets", "cron")
        self._default = words(default) if isinstance(default, list) else list(_USUAL)

    def of(self, listed: Collection[str]) -> JobToolsets:
        """`listed` is a job's `enabled_toolsets`."""
        written = listed or self._default
        names = [name for name in self._expanded(written) if name not in self._off]
        # A list that names no server gets them all.
        servers = [name for name in self._servers if name in written] or self._servers
        if "no_mcp" in written:
            servers = [name for name in servers if name in names and listed]
        return JobToolsets(
            tuple(name for name in names if name not in _NEEDLESS and name not in self._servers),
            tuple(name for name in servers if name not in self._off),
            frozenset(names if listed else ()),
        )

    def _expanded(self, names: Iterable[str]) -> list[str]:
        found: list[str] = []
        for name in names:
            if (server := name.removeprefix("mcp-")) in self._servers:
                found.append(server)
            elif name.startswith("hermes-"):
                found += _USUAL
            else:
                found += _BUNDLES.get(name, [name])
        return list(dict.fromkeys(found))
