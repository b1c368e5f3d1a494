"""Find a job's script, and write the command that runs it as Hermes did."""

import os
import re
import shlex
from pathlib import Path

from tiercron.config.variables import NAME
from tiercron.core.frozen import frozen
from tiercron.hermes.source import SCRIPTS, Source

_SCANNED = 2**20


@frozen
class Script:
    command: str
    exists: bool
    variables: tuple[str, ...]
    """Those of Hermes's `.env` that its text mentions."""
    names_hermes: bool


def find_script(source: Source, name: str, workdir: str, python: str) -> Script:
    """Raises ValueError for a name that leads out of scripts/, which Hermes refuses too."""
    folder = Path(os.path.realpath(source.root / SCRIPTS))
    if not (name + workdir + python).isprintable():
        raise ValueError("a path of its script has control characters")
    path = Path(os.path.realpath(folder / os.path.expanduser(name)))
    # The home may be a copy, of one whose jobs give the whole path.
    if os.path.isabs(name) and folder not in path.parents and "/.hermes/scripts/" in name:
        path = Path(os.path.realpath(folder / name.partition("/.hermes/scripts/")[2]))
    if folder not in path.parents:
        raise ValueError("its script is outside scripts/")
    command = _command(SCRIPTS / path.relative_to(folder), workdir, python)
    text, exists = "", os.path.isfile(path) and os.access(path, os.R_OK)
    if exists:
        with open(path, errors="replace", encoding="utf-8") as file:
            text = file.read(_SCANNED)
    variables = tuple(sorted(source.env.keys() & re.findall(NAME, text)))
    return Script(command, exists, variables, bool(re.search(r"HERMES_HOME|\.hermes\b", text)))


def _command(script: Path, workdir: str, python: str) -> str:
    # Hermes goes by the ending alone, never by `#!`.
    is_shell = script.suffix.lower() in (".sh", ".bash")
    program = shlex.quote("bash" if is_shell else os.path.expanduser(python) or "python3")
    if workdir:
        place = shlex.quote(os.path.expanduser(workdir))
        return f'script="$PWD"/{shlex.quote(str(script))}; cd {place} && exec {program} "$script"'
    place = shlex.quote(f"./{script.parent}")
    return f"cd {place} && exec {program} {shlex.quote(f'./{script.name}')}"
