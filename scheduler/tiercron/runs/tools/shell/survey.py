"""Find what in a command's folder could lead out of the sandbox. All of it blocks."""

import errno
import os
import re
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from tiercron.runs.inputs.command_paths import start_of
from tiercron.runs.inputs.files import stop_if

_NAMED_PATH = re.compile(
    r"""(?im)(?:^|\])[ \t]*(hookspath|path)[ \t]*=[ \t]*(?:"([^"\n]*)"|([^#;\n]*))"""
)
_LONGEST_CONFIG = 2**20


@dataclass(slots=True)
class Survey:
    repositories: set[str] = field(default_factory=set)
    """Each `.git`, be it a folder, a file or a link, and each other folder that Git would use."""
    links: dict[str, str] = field(default_factory=dict)
    """With where each leads."""
    special: set[str] = field(default_factory=set)
    """Pipes, sockets and devices."""
    closed: set[str] = field(default_factory=set)
    """Folders that cannot be listed, and so may hold anything."""
    wanted: set[str] = field(default_factory=set)
    """Files with one of the inode numbers that were asked for."""


def survey(
    root: str,
    skip: Container[str],
    unwanted: Event,
    inodes: Container[int] = (),
    before_listing: Callable[[str], None] | None = None,
) -> Survey:
    found, todo = Survey(), [root]
    while todo:
        stop_if(unwanted)
        folder = todo.pop()
        try:
            if before_listing:
                before_listing(folder)
            with os.scandir(f"{folder}/.") as listing:  # With the dot, it must be open to search.
                entries = {entry.name: entry for entry in listing}
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENAMETOOLONG):
                found.closed.add(folder)
            continue
        if is_git_folder(entries.__contains__):
            found.repositories.add(folder)
        for name, entry in entries.items():
            if name.lower() == ".git":
                found.repositories.add(f"{folder}/{name}")
            if entry.is_file(follow_symlinks=False):
                if inodes and entry.inode() in inodes:
                    found.wanted.add(f"{folder}/{name}")
            elif (path := f"{folder}/{name}") in skip:
                continue
            elif entry.is_symlink():
                found.links[path] = resolved(path)[0]
            elif entry.is_dir():
                todo.append(path)
            else:
                found.special.add(path)
    return found


def is_git_folder(has: Callable[[str], bool]) -> bool:
    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def repositories_around(root: str) -> Iterator[str]:
    for top in Path(root).parents:
        if os.path.exists(top / ".git"):
            yield str(top / ".git")
        if is_git_folder(lambda name: os.path.exists(top / name)):  # noqa: B023 - called at once
            yield str(top)


def resolved(path: str) -> tuple[str, list[str]]:
    """The real path, and each link on the way to it."""
    real, links, todo = "/", list[str](), path.split("/")[::-1]
    while todo:
        step = os.path.normpath(os.path.join(real, todo.pop()))
        try:
            target = os.readlink(step)
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) == errno.ENAMETOOLONG:
                return "/", links  # The kernel can go on from here, to anywhere.
            real = step
            continue
        links.append(step)
        if len(links) > 40:  # The kernel gives up here too.
            return step, links
        real = "/" if target.startswith("/") else real
        todo += target.split("/")[::-1]
    return real, links


def used_by_git(repository: str) -> Iterator[str]:
    """The settings and hooks of one of `Survey.repositories`, wherever they are kept."""
    work_tree, folders = os.path.dirname(repository), [repository]
    if pointer := start_of(Path(repository), 4096).removeprefix("gitdir:").strip():
        folders = [os.path.join(work_tree, pointer)]
    if common := start_of(Path(folders[0], "commondir"), 4096).strip():
        folders.append(os.path.join(folders[0], common))
    configs = [f"{folder}/{name}" for folder in folders for name in ("config", "config.worktree")]
    yield from (f"{folder}/hooks" for folder in folders)
    configs += map(os.path.expanduser, ("~/.gitconfig", "~/.config/git/config"))
    for config in configs:  # It grows by the files that they include.
        yield config
        text = start_of(Path(config), _LONGEST_CONFIG)
        for setting, quoted, plain in _NAMED_PATH.findall(text):
            with suppress(ValueError):
                path = os.path.expanduser(quoted or plain.strip())
                if not path:
                    continue
                if setting.lower() == "hookspath":
                    # Husky's hooks are in `.husky/_`, and run the scripts beside that folder.
                    yield os.path.join(work_tree, path.removesuffix("/").removesuffix("/_"))
                elif len(configs) < 50:
                    configs.append(os.path.join(os.path.dirname(config), path))
