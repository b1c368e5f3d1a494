"""What an import did, and what it could not do."""

from collections.abc import Iterable
from pathlib import Path

from tiercron.config.problems import may_be_secret
from tiercron.core.frozen import frozen


@frozen
class Note:
    """Something left behind or changed. It names settings, and never quotes a key or a prompt."""

    where: str
    message: str


class Notes(list[Note]):
    def add(self, where: str, message: str) -> None:
        self.append(Note(where, message))

    def left_out(self, where: str, names: Iterable[str]) -> None:
        if shown := [shown_name(name) for name in names]:
            self.add(where, f"not carried over: {', '.join(shown)}")


def shown_name(name: str) -> str:
    return "(not shown)" if may_be_secret(name) else name


@frozen
class ImportedJob:
    name: str
    hermes_id: str
    enabled: bool
    schedule: str | None
    model: str | None


@frozen
class ImportReport:
    home: Path
    jobs: list[ImportedJob]
    scripts: int
    skills: int
    mcp_servers: int
    keys: int
    cooldowns: int
    notes: list[Note]
