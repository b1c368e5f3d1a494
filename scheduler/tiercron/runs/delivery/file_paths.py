"""Where a file delivery may write, when its name comes from a template."""

import os
import re
from collections.abc import Container, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiercron.config.home import SETTINGS_FILES
from tiercron.config.safeguards import file_key
from tiercron.core.errors import Failed
from tiercron.runs.templates import OF_AN_ITEM, TAG, mentions, render_setting

_NOT_THE_USERS = ("output", "inputs", "previous", *OF_AN_ITEM)
_SCRIPT_OR_SETTINGS = re.compile(
    r"(?i)[^.]+|requirements.*\.txt|.*\.(?:(?:ba|z|k|fi)?sh|py[cw]?|[cm]?[jt]s|rb|pl|php|lua|r|go"
    r"|awk|sed|jq|sql|ps1|mk|j2|jinja2?|ya?ml|toml|json|ini|cfg|conf|env|properties|service|tf)"
)
_OUR_OWN = ("state", "jobs", "plugins", ".env", *SETTINGS_FILES)


def delivery_path(
    root: Path, source: str, values: Mapping[str, Any], loaded: Container[str] = ()
) -> Path:
    """Where a file delivery goes: always inside the folder that `source` names before any tag.

    `loaded` has the `file_key` of each file that the home loads or runs.
    """
    literal = TAG.split(source, maxsplit=1)[0]
    cut = literal.rfind("/") + 1
    name = render_setting("file", source[cut:], values)
    parts = name.split("/")
    if not name.isprintable() or not parts[-1] or any(len(p.encode()) > 255 for p in parts):
        raise Failed("the delivery's file name is empty, too long or has control characters")
    folder = Path(os.path.realpath(root / os.path.expanduser(literal[:cut])))
    path = Path(os.path.realpath(folder / name))
    # A value may not reach a hidden place such as .git/hooks or .bashrc, or climb with `..`.
    dotted = sum(p.startswith(".") for p in parts) > f"/{source[cut:]}".count("/.")
    if literal != source and (dotted or folder not in path.parents):
        raise Failed("the delivery's file name would leave its folder, or be hidden")
    refuse_our_own(root, path)
    if file_key(path) in loaded or (literal != source and _is_program(path)):
        why = f"a delivery may not replace {name}, which this home loads or runs"
        raise Failed(why, quotes=(name,))
    return path


def needs_own_file(source: str, path: Path) -> bool:
    """Whether this file may be replaced only if an earlier delivery wrote it.

    That holds when text that the user did not write has named what may be a script or settings.
    """
    if not any(mentions(source, name) for name in _NOT_THE_USERS):
        return False
    # In `out/{{ output.id }}.json` the user has chosen a folder for such files.
    if source.endswith(".json") and os.path.dirname(TAG.split(source)[0]).strip("./~"):
        return False
    return bool(_SCRIPT_OR_SETTINGS.fullmatch(path.name)) and path.is_file()


def _is_program(path: Path) -> bool:
    # Not by its mode: on some mounts every file is executable.
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(3) in (b"#!/", b"#! ", b"\x7fEL")
    return False


def refuse_our_own(root: Path, path: Path) -> None:
    for name in _OUR_OWN:
        # In any letter case, since macOS ignores it.
        if Path(str(path).casefold()).is_relative_to(os.path.realpath(root / name).casefold()):
            raise Failed(f"a delivery may not write to tiercron's own {name}")
