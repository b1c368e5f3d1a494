"""The home's files that no tool may see. All of it blocks."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tiercron.config.home import SETTINGS_FILES, Home
from tiercron.config.variables import ENV_FILE
from tiercron.core.errors import Failed

Identity = tuple[int, int]
"""A device and an inode: the same for every name of a file."""


def secret_paths(home: Home) -> list[str]:
    """As the home names them, so they may be links, or not exist."""
    names = (ENV_FILE, *SETTINGS_FILES)
    paths = [str(home.state), *(str(home.root / name) for name in names)]
    paths += [str(p.key_file.path) for p in home.settings.providers.values() if p.key_file]
    with suppress(OSError):  # Copies, such as `.env.old` and an editor's `.tiercron.yaml.swp`.
        starts = tuple(name.lstrip(".") + end for name in names for end in ".~#")
        copies = (n for n in os.listdir(home.root) if n[0] in ".#" or n.startswith(SETTINGS_FILES))
        paths += [str(home.root / n) for n in copies if n.lstrip(".#").startswith(starts)]
    for link in filter(os.path.islink, below([str(home.state)])):
        # SQLite keeps its journal beside the file that a link leads to.
        paths += [link, *(os.path.realpath(link) + end for end in ("-wal", "-shm"))]
    return paths


def real_folder(path: Path, secrets: Iterable[str]) -> str:
    """Raises Failed unless a tool may be given this folder."""
    if not os.path.isdir(path):
        raise Failed(f"there is no folder {path}", quotes=(str(path),))
    real = os.path.realpath(path)
    if is_kernel_path(real) or any(is_within(real, os.path.realpath(s)) for s in secrets):
        why = f"{path} holds keys or tiercron's own state, which no tool may see"
        raise Failed(why, quotes=(str(path),))
    return real


def below(paths: Iterable[str]) -> Iterator[str]:
    """These paths, and all that is in the folders among them."""
    for path in paths:
        yield path
        for folder, folders, files in os.walk(path):
            yield from (os.path.join(folder, name) for name in (*folders, *files))


def identities(paths: Iterable[str]) -> set[Identity]:
    """Of those that exist."""
    found = set()
    for path in paths:
        try:
            status = os.stat(path)
        except OSError:
            continue
        found.add((status.st_dev, status.st_ino))
    return found


def is_within(path: str, folder: str) -> bool:
    """Both are absolute and normal. A folder is within itself."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_kernel_path(path: str) -> bool:
    """`/proc` has every process's variables, and so the keys."""
    return path.startswith(("/proc", "/sys", "/dev")) and (
        path.split("/")[1] in ("proc", "sys", "dev") and not is_within(path, "/dev/shm")
    )
