"""The `files` toolset: list, read and search in one folder."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

from tiercron.core.clock import span
from tiercron.core.errors import Failed
from tiercron.core.messages import Image, Tool
from tiercron.core.process import MAX_INPUT
from tiercron.core.threads import on_own_thread
from tiercron.runs.inputs import file_marks, redacting
from tiercron.runs.inputs.documents import kind_of
from tiercron.runs.inputs.files import file_text
from tiercron.runs.inputs.sources import Read
from tiercron.runs.job_run import JobRun
from tiercron.runs.tools import file_search
from tiercron.runs.tools.excerpts import WholeText
from tiercron.runs.tools.file_search import PAGE, shown
from tiercron.runs.tools.folder import File, Folder, TooLarge
from tiercron.runs.tools.pictures import picture_in
from tiercron.runs.tools.toolset import Effect, OfferedTool, ToolOutput, ToolUse
from tiercron.store import marks
from tiercron.store.runtime import Runtime

T = TypeVar("T")

_CACHE_SECONDS = 5.0
_PATH = {"type": "string", "maxLength": 4096}
_OFFSET = {"type": "integer", "minimum": 0, "description": "To go on, as a result tells you."}
_WHERE = {
    "path": _PATH | {"description": "Only this folder or file."},
    "glob": {
        "type": "string",
        "maxLength": 200,
        "description": "Only names such as *.py or *.{js,ts}.",
    },
    "offset": _OFFSET,
}


def _tool(name: str, description: str, properties: dict[str, Any], *required: str) -> OfferedTool:
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return OfferedTool(Tool(name, description, schema), Effect.READS)


_TOOLS = (
    _tool("list_files", "List the files in your folder and its subfolders.", _WHERE),
    _tool(
        "read_file",
        "Read a file in your folder: text, PDF, DOCX, XLSX or a picture.",
        {
            "path": _PATH | {"description": "From the top of the folder."},
            "line": {"type": "integer", "minimum": 1, "description": "The line to start at."},
            "offset": _OFFSET,
        },
        "path",
    ),
    _tool(
        "search_files",
        "Find the lines in your folder's files that match a regular expression (RE2 syntax; "
        "start it with (?i) to ignore case).",
        {"pattern": {"type": "string", "maxLength": 1000}, **_WHERE},
        "pattern",
    ),
)


class _FolderCache:
    """Checked folders, and whether any file is marked. Each costs more than a small read."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._forget()

    def _forget(self) -> None:
        self._home, self._safeguards = self._runtime.home, self._runtime.safeguards
        self._until = time.monotonic() + _CACHE_SECONDS
        self.folders: dict[Path, Folder] = {}
        self._none_marked_at = 0.0

    async def may_be_marked(self, file: File) -> bool:
        """Whether a sensitive run may have written it.

        Its mark is stored before it is written, or else when its job becomes sensitive.
        """
        if file.changed_by < self._none_marked_at:
            return False
        asked_at, until = time.time(), self._until
        if await self._runtime.store.read(marks.any_files):
            return True
        if until == self._until:
            self._none_marked_at = asked_at
        return False

    def fresh(self) -> "_FolderCache":
        runtime = self._runtime
        changed = runtime.home is not self._home or runtime.safeguards is not self._safeguards
        if changed or time.monotonic() > self._until:
            self._forget()
        return self


class Files:
    def __init__(self, run: JobRun, path: Path) -> None:
        self._run, self._path = run, path
        self._cache = run.runtime.shared(_FolderCache)

    async def list(self) -> Sequence[OfferedTool]:
        try:
            await self._folder()
        except Failed as error:
            raise Failed(f"tools.files: {error}", quotes=error.quotes) from None
        return _TOOLS

    async def call(self, use: ToolUse) -> ToolOutput:
        try:
            folder = await self._folder()
            if use.name == "read_file":
                return await self._read(folder, use)
            if use.name == "search_files":
                return await self._search(folder, use)
            work = partial(file_search.list_files, folder, use.arguments)
            return ToolOutput(await self._blocking(work))
        except Failed as error:
            return ToolOutput.of_error(error)

    async def _folder(self) -> Folder:
        folders, home = self._cache.fresh().folders, self._run.runtime.home
        if self._path not in folders:
            folders[self._path] = await self._blocking(lambda _: Folder(home, self._path))
        return folders[self._path]

    async def _blocking(self, work: Callable[[Event], T]) -> T:
        timeout = self._run.job.timeout
        try:
            async with asyncio.timeout(timeout):
                return await on_own_thread((self._run.job.name, self._path), work)
        except TimeoutError:
            raise Failed(f"the folder could not be read within {span(timeout)}") from None

    async def _read(self, folder: Folder, use: ToolUse) -> ToolOutput:
        name, run = use.arguments["path"], use.run
        file, value = _small_text(folder, name) or await self._blocking(
            lambda _: _content(folder, name)
        )
        if not folder.is_local or await self._cache.may_be_marked(file):
            await _inherit(run, "the result of read_file", Read(value, (Path(file.real),)))
        if isinstance(value, Image):
            return ToolOutput(f"The picture {shown(name)}:", images=(value,))
        offset, line = (int(use.arguments.get(key) or 0) for key in ("offset", "line"))
        if len(value) <= PAGE and not offset and line <= 1:
            return ToolOutput(value or "[The file is empty.]")
        await run.gateway.pools.keyring.learn_secrets()
        whole = await self._blocking(lambda _: WholeText(run, value))
        page, why = await self._blocking(lambda _: _page(whole, offset, line))
        if why and not run.caller.sensitive_reason:
            run.caller.sensitive_reason = f"{why} in a file that read_file read"
        redacting.note(run, whole.masked, "a file that read_file read")
        return ToolOutput(page)

    async def _search(self, folder: Folder, use: ToolUse) -> ToolOutput:
        run = use.run
        await run.gateway.pools.keyring.learn_secrets()
        work = partial(file_search.search_files, folder, use.arguments, partial(WholeText, run))
        hits = await self._blocking(work)
        run.caller.sensitive_reason = run.caller.sensitive_reason or hits.sensitive_reason
        redacting.note(run, hits.masked, "files that search_files found")
        found = Read("\n".join(hits.lines), tuple(hits.files))
        await _inherit(run, "the result of search_files", found)
        return ToolOutput(hits.listing.text("No line matches."))


async def _inherit(run: JobRun, what: str, read: Read) -> None:
    if not run.caller.sensitive_reason and (why := await file_marks.of_read(run, what, read)):
        run.caller.sensitive_reason = why


def _small_text(folder: Folder, name: str) -> tuple[File, str | Image] | None:
    """The usual case, which takes less time than handing it to a thread would."""
    if folder.is_local:
        with suppress(TooLarge, UnicodeDecodeError):
            file = folder.read(name, PAGE)
            file.data.decode()  # To find any other encoding takes long.
            if b"\0" not in file.data and not kind_of(file.data):
                return file, file_text(name, file.data, None)
    return None


def _content(folder: Folder, name: str) -> tuple[File, str | Image]:
    file = folder.read(name, MAX_INPUT)
    return file, picture_in(file.data, shown(name)) or file_text(name, file.data, None)


def _page(whole: WholeText, offset: int, line: int) -> tuple[str, str | None]:
    """The page, and why it is sensitive. It ends with a line, unless that would halve it."""
    text, start = whole.text, offset
    if not offset and line > 1:
        *before, rest = text.split("\n", min(line - 1, len(text)))
        start = len(text) - len(rest) if len(before) == line - 1 else len(text)
    if start >= len(text):
        lines = text.count("\n") + (not text.endswith("\n"))
        raise Failed(f"the file ends before that: it has {lines} lines and {len(text)} characters")
    end = start + PAGE
    if end < len(text):
        end = text.rfind("\n", start + PAGE // 2, end) + 1 or end
    touched = text[text.rfind("\n", 0, start) + 1 : text.find("\n", end - 1) + 1 or len(text)]
    page = text[start:end]
    if end < len(text):
        page += f"\n[Characters {start} to {end} of {len(text)}. Call again with offset={end}.]"
    return page, whole.why_sensitive(touched.removesuffix("\n").split("\n"))
