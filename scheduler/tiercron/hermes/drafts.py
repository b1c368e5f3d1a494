"""A job file that the importer is still filling in."""

from dataclasses import dataclass, field
from typing import Any

from tiercron.hermes.records import HermesJob

_ORDER = (
    *("description", "enabled", "schedule", "timezone", "catch_up", "model", "fallback", "params"),
    *("env", "timeout", "inputs", "when", "command", "tools", "skills", "hooks", "approve_tools"),
    *("max_turns", "system", "prompt", "deliver", "deliver_if"),
)


@dataclass(repr=False)
class Draft:
    name: str
    hermes: HermesJob
    fields: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    """The names of the jobs whose output it gets. Its own may be one of them."""

    @property
    def enabled(self) -> bool:
        return "enabled" not in self.fields

    def disable(self, why: str) -> None:
        self.fields["enabled"] = False
        self.notes.append(f"disabled: {why}")

    def add(self, setting: str, entries: dict[str, Any]) -> None:
        """Extend a setting that is a mapping."""
        if entries:
            self.fields.setdefault(setting, {}).update(entries)

    @property
    def data(self) -> dict[str, Any]:
        return {key: self.fields[key] for key in _ORDER if key in self.fields}
