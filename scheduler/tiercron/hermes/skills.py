"""Hermes's skills: find those that a job names, and copy them."""

import os
from pathlib import Path
from typing import NamedTuple

from tiercron.config.problems import ConfigError
from tiercron.config.skills import Skill, Skills
from tiercron.hermes.folders import copy_folder
from tiercron.hermes.report import Notes, shown_name
from tiercron.hermes.source import Source, words


class Found(NamedTuple):
    skill: Skill
    has_scripts: bool


class HermesSkills:
    def __init__(self, source: Source, notes: Notes) -> None:
        self._notes = notes
        own = Skills(source.root)
        outside = words(source.take("skills", "external_dirs"))
        folders = [source.root / os.path.expanduser(folder) for folder in outside]
        self._libraries = [own, *(Skills(folder.parent, folder.name) for folder in folders)]
        by_platform = source.take("skills", "platform_disabled")
        for_cron = by_platform.get("cron") if isinstance(by_platform, dict) else None
        self._off = {*words(source.take("skills", "disabled")), *words(for_cron)}
        self.folders: dict[str, Path] = {}
        """Those to copy, by their path in the new home."""
        for library in self._libraries:
            for skill in library.readable:
                if self._is_on(skill):
                    self.folders.setdefault(skill.path, library.folder / skill.path)
        notes.left_out("skills", (path for path in own.files if path not in self.folders))

    def _is_on(self, skill: Skill) -> bool:
        return self._off.isdisjoint({skill.name, skill.folder_name})

    def find(self, name: str) -> Found:
        """Raises ValueError, which says why a job cannot have it."""
        why = "is not in Hermes's skills/, or several have that name"
        for library in self._libraries:
            try:
                skill = library.find(name)
            except LookupError:
                continue
            except ConfigError as error:
                why = f"cannot be used: {error}"
                break
            if self.folders.get(skill.path) == library.folder / skill.path:
                return Found(skill, any((library.folder / skill.path).glob("scripts/*")))
            why = "is switched off in Hermes, or another has its folder's name"
        raise ValueError(f"its skill {shown_name(name)} {why}")

    def copy(self, home: Path) -> int:
        for path, folder in sorted(self.folders.items()):
            if not (home / "skills" / path).exists():  # A skill may lie inside another.
                copy_folder(folder, home, f"skills/{path}", self._notes)
        return len(self.folders)
