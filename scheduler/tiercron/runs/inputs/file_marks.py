"""Find out whether a run has read a file that a sensitive run was delivered to."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from shlex import quote

from tiercron.config.job import CommandInput, FileInput, Input
from tiercron.config.safeguards import stored_path
from tiercron.core.errors import Failed
from tiercron.runs.inputs.command_paths import paths_of, start_of
from tiercron.runs.inputs.sources import Read
from tiercron.runs.job_run import JobRun
from tiercron.store import marks
from tiercron.store.writer import Writer

_WORDS_IN_COMMON, _SHORTEST_LINE = 6, 8
_MOST_OF_A_FILE, _MOST_COMPARED = 1 << 20, 4 << 20
_GREP_PREFIX = re.compile(r"^[^\s:]*[./][^\s:]*:(?:\d+:)?|^\d+:")


async def of_read(run: JobRun, what: str, read: Read, command: str = "") -> str | None:
    """Why this is sensitive, if it comes from a file that a sensitive run was delivered to."""
    if command and (why := await printed_to(run)):
        return why
    text, root = read.value if isinstance(read.value, str) else "", run.runtime.home.root
    job = await writer_of(run.runtime.store, root, text, read.files, command)
    if read.stderr and not job:
        job = await writer_of(run.runtime.store, root, read.stderr, (), command)
    return job and f"{what} comes from a file that the sensitive job {job} wrote"


async def printed_to(run: JobRun) -> str | None:
    """Why the run is sensitive, if a command of it has had tiercron print what is."""
    return await run.runtime.store.read(marks.marked_while_running, run.row.id) if run.row else None


async def of_failure(run: JobRun, name: str, spec: Input, error: Failed) -> str | None:
    """Like `of_read`, for what an input's failure has printed or quotes."""
    said = "\n".join(filter(None, (error.output, *error.quotes)))
    if not said or not isinstance(spec, CommandInput | FileInput):
        return None
    command = spec.command if isinstance(spec, CommandInput) else f"cat {quote(spec.file)}"
    return await of_read(run, f"input {name}", Read(said), command)


async def writer_of(
    store: Writer, root: Path, text: str, files: Sequence[Path] = (), command: str = ""
) -> str | None:
    """The sensitive job that `text` may come from, when `files` or a `command` gave it."""
    if not await store.read(marks.any_files):
        return None
    root = root.resolve()
    paths = await asyncio.to_thread(paths_of, command, root)
    if job := await store.read(marks.writer_of, _stored(root, {*files, *paths.read})):
        return job
    # `find .` and the like pass over everything, so for the home the output has to decide.
    around = {root, *root.parents}
    read = await _inside(store, root, paths.read - around)
    if job := next(iter(read.values()), None):
        return job
    lines = await store.read(marks.copied_lines, text)
    if mentioned := await _inside(store, root, paths.mentioned | (paths.read & around)):
        lines |= await asyncio.to_thread(_shared_lines, text, mentioned)
    return await store.read(marks.writer_of_lines, lines) if lines else None


def _stored(root: Path, paths: Iterable[Path]) -> list[str]:
    # The database cannot hold a name that is not UTF-8, and no delivery has one.
    return [name for path in paths if (name := stored_path(root, path)).isprintable()]


async def _inside(store: Writer, root: Path, paths: set[Path]) -> dict[Path, str]:
    """The sensitive files that are still in any of these folders, each with its job."""
    if not paths:
        return {}
    folders = await asyncio.to_thread(lambda: [path for path in paths if path.is_dir()])
    prefixes = {f"{name}/" for name in _stored(root, folders)}
    everything = any(root.is_relative_to(folder) for folder in folders)
    found = await store.read(marks.newest_under, prefixes | {""} if everything else prefixes)
    return await asyncio.to_thread(
        lambda: {root / path: job for path, job in found.items() if (root / path).exists()}
    )


def _shared_lines(text: str, files: Mapping[Path, str]) -> dict[str, str]:
    """The lines of `text` that are in these files, whole or in part, each with the file's job."""
    known, room = dict[tuple[str, ...], str](), _MOST_COMPARED
    for path, job in files.items():
        content = start_of(path, min(room, _MOST_OF_A_FILE))
        room -= len(content)
        known |= {phrase: job for line in content.splitlines() for phrase in _phrases(line)}
    lines = dict.fromkeys(_GREP_PREFIX.sub("", line).strip() for line in text.splitlines())
    return {line: known[p] for line in lines for p in _phrases(line) if p in known}


def _phrases(line: str) -> Iterator[tuple[str, ...]]:
    """Each six words in a row, or all the words of a shorter line."""
    words = tuple(word for word in line.split() if word.strip("-*#>|=:"))
    if sum(map(len, words)) >= _SHORTEST_LINE:
        for start in range(max(1, len(words) - _WORDS_IN_COMMON + 1)):
            yield words[start : start + _WORDS_IN_COMMON]
