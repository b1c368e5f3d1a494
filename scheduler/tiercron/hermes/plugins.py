"""Hermes's plugins: a job gets the tools that it named, and the hooks that watched its tools."""

import re
from pathlib import Path

from tiercron.config.variables import NAME
from tiercron.hermes.drafts import Draft
from tiercron.hermes.folders import copy_folder
from tiercron.hermes.settings import Conversion
from tiercron.hermes.source import words
from tiercron.runs.plugins.context import HOOKS
from tiercron.runs.plugins.layout import Plugin, plugins_of


class HermesPlugins:
    """An import runs no plugin, so what each registers is judged from its text."""

    def __init__(self, conversion: Conversion) -> None:
        self._conversion, source = conversion, conversion.source
        on, off = (set(words(source.take("plugins", key))) for key in ("enabled", "disabled"))
        self._all = [plugin for plugin in plugins_of(source.root) if plugin.manifest is not None]
        self._enabled = [p for p in self._all if on & {*p.names} and not off & {*p.names}]
        self._used: set[Plugin] = set()

    def give_toolset(self, draft: Draft, toolset: str) -> bool:
        """Says whether a plugin has it."""
        owners = [p for p in self._enabled if b"register_tool" in p.source and p.quotes(toolset)]
        if len(owners) == 1:
            draft.fields.setdefault("tools", {}).setdefault("plugins", []).append(toolset)
            self._use(draft, owners[0])
        return len(owners) == 1

    def give_hooks(self, draft: Draft) -> None:
        """In Hermes every hook applies to every job, and may be what keeps its tools safe."""
        for plugin in self._enabled:
            if any(map(plugin.quotes, HOOKS)):
                draft.fields.setdefault("hooks", []).append(plugin.id)
                self._use(draft, plugin)

    def _use(self, draft: Draft, plugin: Plugin) -> None:
        self._used.add(plugin)
        mentioned = {
            *re.findall(NAME, plugin.source.decode(errors="replace")),
            *plugin.requires_env,
        }
        names = sorted(mentioned & self._conversion.source.env.keys())
        draft.add("env", self._conversion.variables_for_code(names))

    def copy(self, home: Path) -> None:
        """Only those in use, since `check` loads every plugin, and others may need Hermes."""
        notes = self._conversion.notes
        for plugin in self._all:
            if plugin in self._used:
                copy_folder(plugin.path.parent, home, plugin.label, notes)
        notes.left_out("plugins", (plugin.id for plugin in self._all if plugin not in self._used))
