"""Read skills in the Agent Skills format: a folder with a SKILL.md, anywhere under `skills/`."""

import os
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import field
from functools import cached_property
from pathlib import Path

from tiercron.config.document import parse_document
from tiercron.config.files import read_text
from tiercron.config.problems import ConfigError, Problem, suggest
from tiercron.core.frozen import frozen

READ_SKILL_FILE = "read_skill_file"
AUTO = "auto"
"""In a job's `skills`, lets the `skills_hub` task choose."""

SKILL_FILE = "skill.md"
"""In any letter case."""

_NOT_SKILLS = frozenset({"node_modules", "venv", "site-packages", "__pycache__"})
_SUPPORT = frozenset({"references", "templates", "assets", "scripts"})
_OPENING = re.compile(r"\s*---[^\S\n]*\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[^\S\n]*$", re.MULTILINE)
_LONGEST_DESCRIPTION = 1024


@frozen
class Skill:
    path: str
    """Of its folder under `skills/`, such as `ops/runbook`. No two skills share it."""
    name: str
    description: str
    body: str = field(repr=False)

    @property
    def folder_name(self) -> str:
        return self.path.rpartition("/")[2]


class Skills:
    """The skills of one home. Each is read when it is first needed."""

    def __init__(self, root: Path, folder: str = "skills") -> None:
        self.folder = root / folder
        self._root = root
        self.files = dict(sorted(self._walk()))
        """Each skill's file from the home, by the skill's path."""

    def _walk(self) -> Iterator[tuple[str, str]]:
        seen: set[str] = set()
        # People link shared skills into place, so links are followed, but not round a circle.
        for folder, inner, files in os.walk(self.folder, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                inner.clear()
                continue
            seen.add(real)
            path = Path(folder).relative_to(self.folder).as_posix()
            file = min((name for name in files if name.lower() == SKILL_FILE), default=None)
            left_out = _NOT_SKILLS | _SUPPORT if file else _NOT_SKILLS
            inner[:] = sorted(name for name in inner if name[0] != "." and name not in left_out)
            if file and path != ".":
                yield path, f"{self.folder.name}/{path}/{file}"

    def read(self, path: str) -> Skill:
        """Raises ConfigError."""
        file = self.files[path]
        text, header = read_text(self._root, file), ""
        if opening := _OPENING.match(text):
            if not (closing := _CLOSING.search(text, opening.end())):
                raise ConfigError(Problem(file, 1, "the header has no end; add a line of ---"))
            header, text = text[opening.end() : closing.start()], text[closing.end() :]
        if not text.strip():
            raise ConfigError(
                Problem(file, None, "has no instructions; write them after the header")
            )
        header = textwrap.dedent(header)
        name = _field(header, "name") or path.rpartition("/")[2]
        return Skill(path, name, _field(header, "description")[:_LONGEST_DESCRIPTION], text.strip())

    @cached_property
    def readable(self) -> list[Skill]:
        found = []
        for path in self.files:
            with suppress(ConfigError):
                found.append(self.read(path))
        return found

    def find(self, name: str) -> Skill:
        """By its path, its folder's name or the name in its header.

        Raises LookupError with a suggestion, or ConfigError if its file is unusable.
        """
        wanted = name.strip().strip("/").replace(":", "/")
        if wanted in self.files:
            return self.read(wanted)
        ending = f"/{wanted}".casefold()
        paths = [path for path in self.files if f"/{path}".casefold().endswith(ending)]
        paths = paths or [s.path for s in self.readable if s.name.casefold() == name.casefold()]
        if len(paths) > 1:
            raise LookupError(f"several skills are called {name}; write {' or '.join(paths)}")
        if not paths:
            hint = suggest(name, (path.rpartition("/")[2] for path in self.files))
            raise LookupError(f"there is no skills/{wanted}/SKILL.md{hint}")
        return self.read(paths[0])


def _field(header: str, key: str) -> str:
    """One text of the header, on one line.

    Many headers are not valid YAML, mostly for a colon in a description. So each field is read
    alone, and one that is not a quoted or block text is taken as it is written.
    """
    found = re.search(rf"(?im)^[\"']?{key}[\"']?[^\S\n]*:(.*(?:\n+[^\S\n].*)*)", header)
    value = found[1].strip() if found else ""
    if value.startswith(('"', "'", "|", ">")):
        with suppress(ConfigError):
            value = str(parse_document("", f"value: {value}".encode()).data["value"])
    elif key == "name":
        value = value.partition(" #")[0]
    return " ".join(value.split())
