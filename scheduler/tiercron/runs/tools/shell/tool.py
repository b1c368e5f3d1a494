"""The `shell` tool: plan what a command may see, run it, and tidy up after it."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, MutableSequence, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from threading import Event

from tiercron.config.tools import Shell
from tiercron.core.clock import span
from tiercron.core.errors import Failed
from tiercron.core.locks import try_lock
from tiercron.core.messages import Tool
from tiercron.core.text import decode
from tiercron.core.threads import on_own_thread
from tiercron.routing.privacy import find_marking
from tiercron.runs.inputs.command_paths import paths_of, start_of
from tiercron.runs.job_run import JobRun
from tiercron.runs.tools.home_files import is_within
from tiercron.runs.tools.shell import bubblewrap
from tiercron.runs.tools.shell.bubblewrap import Ended, NoSandbox
from tiercron.runs.tools.shell.cleanup import clean_up
from tiercron.runs.tools.shell.view import View, checked_folder
from tiercron.runs.tools.toolset import Effect, OfferedTool, ToolOutput, ToolUse
from tiercron.store import marks

_FINDINGS = None, "exited with status 1", "exited with status 123"
"""By convention 1 means "no": no match, a difference, a test that fails. `xargs` makes it 123."""
_LONGEST_COMMAND = 100_000  # Linux takes 128 KiB for one argument.
_MOST_HIDDEN = 400
_MOST_EXAMINED, _MOST_OF_A_FILE = 50, 2**20
_MOST_NOTES = 10
_REPLACED = "was stopped and its output withheld, since the home's settings changed; call again"
_SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}


class ShellTool:
    def __init__(self, run: JobRun, shell: Shell) -> None:
        self._run, self._shell, self._works = run, shell, False

    async def list(self) -> Sequence[OfferedTool]:
        await self._folder()
        rights = (
            "You may write there, but not in .git." if self._shell.write else "It is read-only."
        )
        description = (
            f"Run a bash command in your folder. {rights} There is no network. "
            "Each call starts afresh, with an empty /tmp, and leaves no process running."
        )
        effect = Effect.ACTS if self._shell.write else Effect.READS
        return [OfferedTool(Tool("shell", description, _SCHEMA), effect)]

    async def call(self, use: ToolUse) -> ToolOutput:
        command, timeout = use.arguments["command"], self._run.job.timeout
        if "\0" in command or len(command.encode(errors="replace")) > _LONGEST_COMMAND:
            return ToolOutput("A command may have no NUL, and at most 100,000 bytes.", True)
        root, ended, notes = await self._folder(), Ended(), list[str]()
        try:
            async with asyncio.timeout(timeout), _alone_in(root, self._shell.write):
                await self._perform(use.run, root, command, ended, notes)
        except TimeoutError:
            late = "did not end within {}, and was stopped"
            late = late if ended.started else "was not started: its folder was not ready within {}"
            ended.fault = late.format(span(timeout))
        except NoSandbox as error:
            self._works = False
            await self._folder()  # It fails the run if no command at all can start.
            ended.fault = f"was not started: {error}"
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES:] = [f"There were {len(notes) - _MOST_NOTES} more of these."]
        # These come first, since a long result is cut.
        head = [f"The command {ended.fault}."] * bool(ended.fault) + notes
        text = (await asyncio.to_thread(decode, bytes(ended.printed))).replace("\0", "\\x00")
        text = "".join(f"[{line}]\n" for line in head) + text
        return ToolOutput(text, bool(head), is_finding=bool(head) and ended.fault in _FINDINGS)

    async def _folder(self) -> str:
        """Raises Failed if there is no folder or no sandbox."""
        home = self._run.runtime.home
        try:
            if not self._works:
                await bubblewrap.require_sandbox()
                self._root = await asyncio.to_thread(checked_folder, home, self._shell)
                self._works = True
        except Failed as error:
            raise Failed(f"tools.shell: {error}", quotes=error.quotes) from None
        return self._root

    async def _perform(
        self, run: JobRun, root: str, command: str, ended: Ended, notes: MutableSequence[str]
    ) -> None:
        runtime, write = run.runtime, self._shell.write
        command = command.encode(errors="replace").decode()
        hidden = await _mark_or_hide(run, root, command)
        files = run.job.tools and run.job.tools.files
        kept = [str(self._shell.dir), *([str(files)] if files else [])]
        with ExitStack() as cleanup:
            view = View(runtime.home, root, write, cleanup)

            def plan(unwanted: Event) -> Sequence[str]:
                try:
                    if os.path.realpath(root) != root or not os.path.isdir(root):
                        raise Failed("its folder has been moved")
                    view.plan(runtime.safeguards.paths, hidden, kept, unwanted)
                    return view.options()
                except (OSError, Failed) as error:
                    raise NoSandbox(str(error)) from None

            def must_stop() -> str | None:
                return _REPLACED if view.secret_was_replaced() else None

            options = [*await on_own_thread(root, plan), "--setenv", "TZ", str(run.time(0).tzinfo)]
            try:
                await bubblewrap.run(command, options, ended, must_stop)
            finally:
                if ended.fault == _REPLACED or must_stop():
                    ended.printed, ended.fault = bytearray(), _REPLACED
                if write:
                    notes += await _cleaned_up(view)


async def _cleaned_up(view: View) -> list[str]:
    """It is finished even if the call's time runs out meanwhile."""
    work = asyncio.ensure_future(asyncio.to_thread(clean_up, view))
    try:
        return await asyncio.shield(work)
    except OSError as error:
        raise Failed(f"tools.shell: a new link or repository stays as it is: {error}") from None
    finally:
        await asyncio.wait([work])


@asynccontextmanager
async def _alone_in(root: str, write: bool) -> AsyncIterator[None]:
    """Commands that write in one folder take turns, also across jobs and processes.

    Otherwise one could swap a path for a link while the other's mounts are being made.
    """
    with ExitStack() as held:
        for folder in [*Path(root).parents[:-1][::-1], Path(root)] if write else []:
            how = fcntl.LOCK_EX if folder == Path(root) else fcntl.LOCK_SH
            with suppress(OSError):  # Some network disks have no locks for folders.
                held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                while not try_lock(descriptor, how):
                    await asyncio.sleep(0.02)
        yield


async def _mark_or_hide(run: JobRun, root: str, command: str) -> list[str]:
    """Mark the run by the files that the command names. Returns the files to hide from it.

    A command can read a file without naming it, so a sensitive job's files are hidden from a run
    that is not sensitive.
    """
    caller, home = run.caller, run.runtime.home.root.resolve()
    if caller.sensitive_reason:
        return []
    delivered = await run.runtime.store.read(marks.all_files)

    def examine(_: Event) -> tuple[str | None, list[str]]:
        paths = ((str(home / path), job) for path, job in delivered.items())
        there = {path: job for path, job in paths if is_within(path, root) and os.path.exists(path)}
        named = _named(root, command)
        for path, job in there.items():
            if len(there) > _MOST_HIDDEN or any(is_within(path, each) for each in named):
                return f"the shell can read a file that the sensitive job {job} wrote", []
        patterns = () if run.job.redacts else caller.patterns
        for path in named[:_MOST_EXAMINED] if caller.scan else ():
            if kind := find_marking(start_of(Path(path), _MOST_OF_A_FILE), patterns):
                return f"{kind} in a file that the shell reads", []
        return None, list(there)

    why, hidden = await on_own_thread((root, command), examine)
    caller.sensitive_reason = caller.sensitive_reason or why
    return hidden


def _named(root: str, command: str) -> list[str]:
    """The files and folders below `root` that the command's words suggest that it reads."""
    try:
        paths = map(str, paths_of(command, Path(root)).read)
    except (OSError, ValueError, RecursionError):
        return []
    return sorted(path for path in paths if path != root and is_within(path, root))
