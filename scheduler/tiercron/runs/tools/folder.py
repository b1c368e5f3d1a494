"""Open and list what is in one folder, and nothing else. All of it blocks.

A path is resolved first, and then opened one name at a time with no link followed. So a link that
is swapped in between the two makes the call fail, and leads nowhere.
"""

import errno
import os
import re
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import NamedTuple

from tiercron.config.home import Home
from tiercron.core.errors import Failed, OffLimits
from tiercron.runs.inputs.files import label, stop_if
from tiercron.runs.tools.home_files import (
    Identity,
    below,
    identities,
    is_kernel_path,
    is_within,
    real_folder,
    secret_paths,
)

NOT_ENTERED = frozenset({".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__"})
"""A walk lists these folders, but enters one only if it starts there."""

_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
# Without O_NONBLOCK, opening a pipe would wait for a writer.
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_LOCAL_DISKS = re.compile(r"ext\d|xfs|btrfs|zfs|f2fs|bcachefs|overlay|tmpfs|rootfs|squashfs|erofs")
_PRIVATE = "is one of tiercron's own files, which no tool may see"


class File(NamedTuple):
    real: str
    changed_by: float
    """It was last written or replaced no later than this, by its disk's clock."""
    data: bytes


class Parent(NamedTuple):
    """A folder that a walk has open, until it goes on to the next."""

    descriptor: int
    real: str
    secrets: set[Identity]


class Entry(NamedTuple):
    name: str
    """From the top of the folder."""
    size: int | None
    """None for a folder."""
    is_link: bool = False
    parent: Parent | None = None


class TooLarge(Failed):
    pass


class Folder:
    """Its methods raise Failed, with a cause that a model may be told."""

    def __init__(self, home: Home, path: Path) -> None:
        self._secrets = secret_paths(home)
        self.root = real_folder(path, self._secrets)
        self._real_secrets = tuple(os.path.join(os.path.realpath(p), "") for p in self._secrets)
        self.is_local = _is_on_a_local_disk(self.root)
        """If so, a small read cannot hang."""

    def read(self, name: str, most: int, parent: Parent | None = None) -> File:
        """Raises TooLarge for a file of more than `most` bytes."""
        descriptor, real, status = self._open(name, parent)
        try:
            if stat.S_ISDIR(status.st_mode):
                raise Failed(f"{label(name)} is a folder; use list_files")
            if status.st_size > most:
                raise TooLarge(f"{label(name)} is over the limit of {most >> 20} MiB")
            data = os.read(descriptor, status.st_size)
            while len(data) < status.st_size and (more := os.read(descriptor, most - len(data))):
                data += more
            changed = os.fstat(descriptor).st_ctime
        except OSError as error:
            raise Failed(f"{label(name)} cannot be read: {error.strerror}") from None
        finally:
            os.close(descriptor)
        # The kernel rounds such times down by a tick, and some disks to a whole second.
        return File(real, changed + (0.02 if changed % 1 else 2), data)

    def walk(self, name: str, unwanted: Event) -> Iterator[Entry]:
        """This file, or what is in this folder: the top first, and by name. No link is entered."""
        descriptor, real, status = self._open(name)
        os.close(descriptor)
        top = real[len(self.root) :].lstrip("/")
        if not stat.S_ISDIR(status.st_mode):
            yield Entry(top, status.st_size)
            return
        todo, secrets = deque([top]), identities(below(self._secrets))
        while todo:
            folder = todo.popleft()
            with suppress(Failed, OSError):  # It has gone, or may not be read.
                descriptor, real, _ = self._open(folder)
                try:
                    parent = Parent(descriptor, real, secrets | identities(self._secrets))
                    for entry in sorted(self._entries(folder, parent, unwanted)):
                        yield entry
                        enter = entry.size is None and not entry.is_link
                        if enter and os.path.basename(entry.name) not in NOT_ENTERED:
                            todo.append(entry.name)
                finally:
                    os.close(descriptor)
            stop_if(unwanted)

    def _entries(self, folder: str, parent: Parent, unwanted: Event) -> Iterator[Entry]:
        start = folder and f"{folder}/"
        with os.scandir(parent.descriptor) as entries:
            for entry in entries:
                stop_if(unwanted)
                name = start + entry.name
                try:
                    if is_link := entry.is_symlink():
                        target, _, status = self._open(name)
                        os.close(target)
                    else:
                        status = entry.stat(follow_symlinks=False)
                except (Failed, OSError):
                    continue
                if _identity(status) in parent.secrets:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    yield Entry(name, None, is_link)
                elif stat.S_ISREG(status.st_mode):
                    yield Entry(name, status.st_size, is_link, parent)

    def _open(self, name: str, parent: Parent | None = None) -> tuple[int, str, os.stat_result]:
        """A descriptor of a regular file or a folder, its real path, and its status."""
        try:
            if parent:
                real = f"{parent.real.rstrip('/')}/{name.rpartition('/')[2]}"
                self._require_allowed(real)
                return self._open_last(real, parent.descriptor, parent.secrets)
            path = os.path.join(self.root, name)
            if ".." not in name and is_within(real := os.path.normpath(path), self.root):
                try:
                    return self._open_real(real)
                except OSError as error:
                    if error.errno not in (errno.ELOOP, errno.ENOTDIR):  # No link is on the way.
                        raise
            if not is_within(real := os.path.realpath(path), self.root):
                raise OffLimits("is outside the folder; give a path from its top, such as a/b.txt")
            return self._open_real(real)
        except Failed as error:
            raise type(error)(f"{label(name)} {error}") from None
        except FileNotFoundError:
            raise Failed(f"there is no {label(name)}; list_files shows what there is") from None
        except OSError as error:
            raise Failed(f"{label(name)} cannot be read: {error.strerror}") from None
        except (ValueError, RecursionError):
            raise Failed("that is not a valid path") from None

    def _require_allowed(self, real: str) -> None:
        if is_kernel_path(real):
            raise Failed("is not a regular file")
        if f"{real}/".startswith(self._real_secrets):
            raise OffLimits(_PRIVATE)

    def _open_real(self, real: str) -> tuple[int, str, os.stat_result]:
        self._require_allowed(real)
        # By identity too, since a file has other names: hard links, mounts, other letter case.
        secrets = identities(self._secrets)
        at, above = os.open("/", _THROUGH), self.root.count("/") - 1
        try:
            for depth, name in enumerate(real.split("/")[1:-1]):
                at, parent = os.open(name, _THROUGH, dir_fd=at), at
                os.close(parent)
                if depth >= above and _identity(os.fstat(at)) in secrets:
                    raise OffLimits(_PRIVATE)
            return self._open_last(real, at, secrets)
        finally:
            os.close(at)

    def _open_last(
        self, real: str, at: int, secrets: set[Identity]
    ) -> tuple[int, str, os.stat_result]:
        """`at` is the descriptor of the folder that it is in."""
        last = real.rpartition("/")[2] or "."
        # To open a device or a pipe can already act on it.
        _require_ordinary(os.stat(last, dir_fd=at, follow_symlinks=False))
        descriptor = os.open(last, _READ, dir_fd=at)
        try:
            _require_ordinary(status := os.fstat(descriptor))
            if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
                secrets = identities(below(self._secrets))
            if _identity(status) in secrets:
                raise OffLimits(_PRIVATE)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor, real, status


def _identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def _require_ordinary(status: os.stat_result) -> None:
    if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
        raise Failed("is not a regular file")


def _is_on_a_local_disk(root: str) -> bool:
    """Only Linux says."""
    try:
        with open("/proc/self/mounts", errors="surrogateescape") as table:
            mounts = [line.split()[1:3] for line in table]
    except OSError:
        return False
    root = root.replace(" ", r"\040")
    kinds = [kind for at, kind in mounts if is_within(root, at) or is_within(at, root)]
    return bool(kinds) and all(map(_LOCAL_DISKS.fullmatch, kinds))
