"""Ask Linux whether any of many files may have changed, instead of looking at each.

Events are trusted only where they are sure to come. The other files are handed back, to be looked
at as before.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from inotify_simple import INotify, flags, masks

# No event comes for an edit from another machine, or from the host of a virtual one.
_LOCAL = "bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"
_CHANGES = masks.ALL_EVENTS & ~(flags.ACCESS | flags.OPEN | flags.CLOSE_NOWRITE)
_MOST_LINKS = 40
_MOUNTS = Path("/proc/self/mounts")


class FileEvents:
    def __init__(self, root: Path, listed: str, files: Iterable[str]) -> None:
        """Watch these files, and every name in the folder `listed`. Raises OSError if it cannot."""
        self._mounts = _mounts()
        self._inotify = INotify()
        self._folders: dict[str, tuple[int, os.stat_result, str] | None] = {}
        """By its path as given: its watch, what it was, and its real path."""
        self._names = defaultdict[int, set[str]](set)
        if not (folder := self._folder(os.path.join(root, listed))):
            self.close()
            raise OSError(f"{listed} cannot be watched")
        self._listed = folder[0]
        self.unwatched = [file for file in files if not self._watch(os.path.join(root, file))]

    def any(self) -> bool:
        """Whether something may have changed. After that, these watches are out of date."""
        # An event without a name is about a folder itself, or says that events were lost.
        return any(
            not event.name or event.wd == self._listed or event.name in self._names[event.wd]
            for event in self._inotify.read(timeout=0)
        ) or any(found and _replaced(path, found[1]) for path, found in self._folders.items())

    def close(self) -> None:
        self._inotify.close()

    def _watch(self, path: str) -> bool:
        """Watch each symbolic link on the way, and the file at the end."""
        for _ in range(_MOST_LINKS):
            parent, name = os.path.split(path)
            if not (folder := self._folder(parent)):
                return False
            watch, _, real = folder
            self._names[watch].add(name)
            try:
                status = os.lstat(path)
                if not stat.S_ISLNK(status.st_mode):
                    # Written under another name, it would raise no event in this folder.
                    return status.st_nlink == 1 and f"{real}/{name}" not in self._mounts
                path = os.path.join(parent, os.readlink(path))
            except OSError as error:
                return isinstance(error, FileNotFoundError)
        return False

    def _folder(self, path: str) -> tuple[int, os.stat_result, str] | None:
        if path not in self._folders:
            self._folders[path] = None
            try:
                status, real = os.stat(path), Path(os.path.realpath(path))
                kinds = (self._mounts.get(str(each)) for each in (real, *real.parents))
                if next(filter(None, kinds), None) in _LOCAL:
                    self._folders[path] = self._inotify.add_watch(path, _CHANGES), status, str(real)
            except OSError:  # It is missing, or the system allows no more watches.
                pass
        return self._folders[path]


def _replaced(folder: str, status: os.stat_result) -> bool:
    """A link or a folder above it may have been changed, as Kubernetes and git-sync do."""
    try:
        return not os.path.samestat(os.stat(folder), status)
    except OSError:
        return True


def _mounts() -> dict[str, str]:
    """The kind of file system at each mount point. Spaces in those are written in octal."""
    rows = (line.split(" ") for line in os.fsdecode(_MOUNTS.read_bytes()).split("\n") if line)
    return {re.sub(r"\\(\d{3})", lambda m: chr(int(m[1], 8)), row[1]): row[2] for row in rows}
