"""A job's skills: which a run has, their instructions, and a tool for their other files."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from threading import Event

from tiercron.config.home import Home
from tiercron.config.job import Job
from tiercron.config.problems import ConfigError, Fault
from tiercron.config.skills import AUTO, READ_SKILL_FILE, SKILL_FILE, Skill, Skills
from tiercron.core.errors import Failed, OffLimits
from tiercron.core.messages import Tool
from tiercron.core.process import MAX_INPUT
from tiercron.runs.inputs.files import file_text
from tiercron.runs.job_run import JobRun
from tiercron.runs.tools.folder import Folder
from tiercron.runs.tools.toolset import Effect, OfferedTool, ToolOutput, ToolUse

_MOST_LISTED = 50
_OWN_FOLDER = re.compile(r"^(\$\{\w*SKILL_DIR\}|\{baseDir\})/")  # As skills write their paths.


async def chosen(run: JobRun) -> tuple[str, ...]:
    """The job's skills, with `auto` replaced by what the `skills_hub` task picks."""
    named = tuple(name for name in run.job.skills if name != AUTO)
    if AUTO not in run.job.skills:
        return named
    readable = await asyncio.to_thread(lambda: Skills(run.runtime.home.root).readable)
    if not (offered := [skill for skill in readable if skill.description]):
        return named
    about = {skill.path: _about(skill) for skill in offered}
    paths = {name: skill.path for name, skill in _by_name(offered).items()}
    return named + await run.side_tasks.choose_skills(run.job.prompt or "", about, paths)


def _about(skill: Skill) -> str:
    other_name = "" if skill.name == skill.folder_name else f" Its name is {skill.name}."
    return skill.description + other_name


def _by_name(skills: Sequence[Skill]) -> dict[str, Skill]:
    """A model may give a skill's path, or any of its names that no other of these has."""
    names = [(name, s) for s in skills for name in dict.fromkeys((s.folder_name, s.name))]
    counts = Counter(name for name, _ in names)
    unique = {name: skill for name, skill in names if counts[name] == 1}
    return unique | {skill.path: skill for skill in skills}


def instructions(home: Home, names: Sequence[str]) -> str:
    """For the system prompt; empty without skills. It blocks, and raises Failed."""
    sections = []
    for skill in _found(home, names):
        text = f"# Skill: {skill.path}\n\n{skill.body}"
        if files := _other_files(home, skill):
            more = f" and {len(files) - _MOST_LISTED} more" if len(files) > _MOST_LISTED else ""
            listed = ", ".join(files[:_MOST_LISTED]) + more
            text += f"\n\nThis skill's other files, which {READ_SKILL_FILE} opens: {listed}"
        sections.append(text)
    return "\n\n".join(["Follow these skills where they apply.", *sections]) if sections else ""


def _found(home: Home, names: Sequence[str]) -> list[Skill]:
    if not names:
        return []
    skills = Skills(home.root)
    try:
        return list(dict.fromkeys(map(skills.find, names)))
    except (LookupError, ConfigError) as error:
        raise Failed(f"skills: {error}") from None


def _folder(home: Home, skill: Skill) -> Folder:
    return Folder(home, home.root / "skills" / skill.path)


def _other_files(home: Home, skill: Skill) -> list[str]:
    entries = _folder(home, skill).walk(".", Event())
    names = (entry.name for entry in entries if entry.size is not None)
    return [name for name in names if name.lower() != SKILL_FILE and not _is_hidden(name)]


def _is_hidden(path: str) -> bool:
    """A skill's scripts may keep their keys in a `.env` beside them."""
    return any(name.startswith(".") for name in path.split("/"))


class SkillFiles:
    def __init__(self, run: JobRun, names: Sequence[str]) -> None:
        self._home, self._names = run.runtime.home, names

    def _with_files(self) -> dict[str, Skill]:
        skills = _found(self._home, self._names)
        return _by_name([skill for skill in skills if _other_files(self._home, skill)])

    async def list(self) -> Sequence[OfferedTool]:
        if not self._names or not (skills := await asyncio.to_thread(self._with_files)):
            return ()
        properties = {
            "skill": {"type": "string", "enum": [*skills]},
            "path": {"type": "string", "description": "Inside the skill's folder."},
        }
        schema = {"type": "object", "properties": properties, "required": [*properties]}
        about = "Read a file that belongs to one of your skills."
        return [OfferedTool(Tool(READ_SKILL_FILE, about, schema), Effect.READS)]

    async def call(self, use: ToolUse) -> ToolOutput:
        return await asyncio.to_thread(self._read, use.arguments["skill"], use.arguments["path"])

    def _read(self, name: str, path: str) -> ToolOutput:
        try:
            if not (skill := self._with_files().get(name)):
                raise Failed(f"the skill {name} has no files any more")
            folder = _folder(self._home, skill)
            file = folder.read(_OWN_FOLDER.sub("", path), MAX_INPUT)
            if _is_hidden(os.path.relpath(file.real, folder.root)):
                raise OffLimits("hidden files are not part of a skill")
            return ToolOutput(file_text(path, file.data, None))
        except Failed as error:
            return ToolOutput.of_error(error)


def faults(skills: Skills, job: Job) -> Iterator[tuple[Fault, bool]]:
    """What `check` reports of a job's `skills`, each with whether it fails the run."""
    for index, name in enumerate(job.skills):
        place = "skills", index
        if name != AUTO:
            try:
                skills.find(name)
            except (LookupError, ConfigError) as error:
                yield (place, str(error)), True
            continue
        if not skills.files:
            yield (place, "there is nothing to choose from; add skills/NAME/SKILL.md"), False
        for path, file in skills.files.items():
            try:
                why = "" if skills.read(path).description else f"{file}: has no `description`"
            except ConfigError as error:
                why = str(error)
            if why:
                yield (place, f"one skill can never be chosen: {why}"), False
