"""What `check` says of a job's `files` and `shell`."""

import asyncio
from collections.abc import Iterator
from functools import cache

from tiercron.config.home import Home
from tiercron.config.problems import Fault
from tiercron.config.tools import Tools
from tiercron.core.errors import Failed
from tiercron.runs.tools.home_files import real_folder, secret_paths
from tiercron.runs.tools.shell.bubblewrap import require_sandbox
from tiercron.runs.tools.shell.view import checked_folder


def faults(home: Home, tools: Tools) -> Iterator[Fault]:
    try:
        if tools.files:
            real_folder(tools.files, secret_paths(home))
    except Failed as error:
        yield ("tools", "files"), str(error)
    try:
        if tools.shell:
            checked_folder(home, tools.shell)
    except Failed as error:
        yield ("tools", "shell"), str(error)
    if tools.shell and (why := _lack_of_sandbox()):
        yield ("tools", "shell"), why


@cache
def _lack_of_sandbox() -> str | None:
    try:
        asyncio.run(require_sandbox())
    except Failed as error:
        return str(error)
    return None
