"""Decide what a command sees of its folder, and what it may change. All of it blocks.

A path is guarded by a mount on it. A mount cannot be renamed or removed, so each folder above a
guarded path becomes a mount too.
"""

import os
import stat
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from enum import Enum, auto
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Event

from tiercron.config.home import Home
from tiercron.config.tools import Shell
from tiercron.core.errors import Failed
from tiercron.runs.tools.home_files import below, identities, is_within, real_folder, secret_paths
from tiercron.runs.tools.shell.bubblewrap import SYSTEM
from tiercron.runs.tools.shell.survey import repositories_around, resolved, survey, used_by_git

_LOADED = ("jobs", "plugins", "skills")
_OF_THE_USER = """.gitconfig .config/git .config/systemd .config/autostart .ssh .profile .bashrc
    .bash_profile .bash_login .zshrc .zshenv .zprofile"""
_PLACEHOLDER = 0o1755
"""The mode of an empty folder that holds a name. A later command knows it by that after a crash."""
_MOST_MOUNTS = 2000
_NOTE = b"tiercron hides this file from the shell tool.\n"


class Mount(Enum):
    WRITABLE = auto()
    FIXED = auto()
    """A folder in which no name can be added or removed. What is in it can be changed."""
    READ_ONLY = auto()
    HIDDEN = auto()


def checked_folder(home: Home, shell: Shell) -> str:
    """The real path. Raises Failed if no command could work there."""
    root = real_folder(shell.dir, secret_paths(home))
    if root == "/":
        raise Failed("the whole machine cannot be its folder; name the folder that the job needs")
    own = [*(str(home.root / name) for name in _LOADED), *_installation()]
    if shell.write and (
        ".git" in root.split("/") or any(is_within(root, os.path.realpath(path)) for path in own)
    ):
        raise Failed("no command may write in its folder; choose another `dir`, or drop `write`")
    return root


class View:
    """`cleanup` undoes what it has made on the disk, and is to be closed after the command."""

    def __init__(self, home: Home, root: str, write: bool, cleanup: ExitStack) -> None:
        self._home, self.root, self._write, self._cleanup = home, root, write, cleanup
        self.mounts = {root: Mount.WRITABLE if write else Mount.READ_ONLY}
        self.guarded: set[str] = set()
        """Real paths that the command may not change, also outside its folder."""
        self.absent: set[str] = set()
        """Those that do not exist, and whose readers would trip over a placeholder."""

    def plan(
        self, loaded: Collection[str], hidden: Iterable[str], kept: Iterable[str], unwanted: Event
    ) -> None:
        """The home runs or loads the files `loaded`. The folders `kept` must stay in place."""
        secrets = [*secret_paths(self._home), *hidden]
        hide = {resolved(path)[0] for path in secrets}
        own = [*(str(self._home.root / name) for name in _LOADED), *loaded] if self._write else []
        unseen, unchanged = _with_other_names(secrets), _with_other_names(own)
        inodes = {inode for _, inode in unseen | unchanged}
        self.found = found = survey(self.root, hide, unwanted, inodes)
        hide |= {path for path in found.wanted if identities([path]) & unseen}
        if self._write:
            journals = ("-wal", "-shm")
            self._guard_all([*own, *(p for p in secrets if not p.endswith(journals))], hold=True)
            self._guard_all([*found.wanted, *self._used_by_others()], hold=False)
            programs = filter(os.path.isabs, os.get_exec_path())
            inside = (path for path in programs if is_within(os.path.realpath(path), self.root))
            for path in *found.repositories, *_installation(), *inside:
                self._guard(path, hold=False)
            for script in (resolved(path)[0] for path in loaded if path.endswith(".py")):
                self._guard_imports(script)
            for real, links in map(resolved, kept):
                self._fix(map(os.path.dirname, links))
                if is_within(real, self.root) and os.path.isdir(real):
                    self._mount(real, Mount.WRITABLE)
        for path in hide | found.special | found.closed:
            if self._is_seen(path) and os.path.exists(path) and not _is_placeholder(path):
                self._mount(path, Mount.HIDDEN)
        self._secrets = identities(self._seen_secrets())

    def secret_was_replaced(self) -> bool:
        """A mount covers one file, and not another that an editor saves in its place."""
        return not identities(self._seen_secrets()) <= self._secrets

    def options(self) -> list[str]:
        """For bubblewrap."""
        mounts = self._needed()
        if len(mounts) > _MOST_MOUNTS:
            raise Failed(f"its folder has over {_MOST_MOUNTS:,} paths to guard; use a smaller one")
        note = self._cleanup.enter_context(NamedTemporaryFile(prefix="tiercron-", buffering=0))  # noqa: SIM115
        note.write(_NOTE)
        options = []
        for path, mount in mounts.items():
            if mount is not Mount.HIDDEN:
                options += ["--bind" if mount is Mount.WRITABLE else "--ro-bind", path, path]
            elif os.path.isdir(path):
                options += ["--tmpfs", path, "--remount-ro", path]
            else:
                options += ["--ro-bind", note.name, path]
        return [*options, "--chdir", self.root]

    def _needed(self) -> dict[str, Mount]:
        """Each folder before what is in it, and none that would undo the guard of one above."""
        mounts, needed = self.mounts.copy(), dict[str, Mount]()
        for path, mount in self.mounts.items():
            inside = list(_parents(path, self.root))
            if mount is Mount.FIXED:
                with os.scandir(path) as entries:
                    inside += [entry.path for entry in entries if not entry.is_symlink()]
            mounts = dict.fromkeys(inside, Mount.WRITABLE) | mounts
        for path in sorted(mounts):
            above = {needed.get(parent) for parent in _parents(path, "/")}
            covered = Mount.READ_ONLY in above and mounts[path] is not Mount.HIDDEN
            if not covered and Mount.HIDDEN not in above:
                needed[path] = mounts[path]
        return needed

    def _is_seen(self, real: str) -> bool:
        return any(is_within(real, top) for top in (self.root, *SYSTEM))

    def _seen_secrets(self) -> Iterator[str]:
        paths = map(os.path.realpath, secret_paths(self._home))
        return (path for path in paths if self._is_seen(path) and os.path.isfile(path))

    def _used_by_others(self) -> Iterator[str]:
        """By Git, also for a repository that the folder is part of, and by the user's logins."""
        for repository in *self.found.repositories, *repositories_around(self.root):
            yield from used_by_git(repository)
        yield from (os.path.expanduser(f"~/{name}") for name in _OF_THE_USER.split())

    def _guard_all(self, paths: Iterable[str], *, hold: bool) -> None:
        """These paths, and what the links in them lead to."""
        todo, seen = list(paths), set[str]()
        while todo:
            real = self._guard(todo.pop(), hold=hold)
            if real not in seen and not is_within(self.root, real):
                seen.add(real)
                todo += filter(os.path.islink, below([real]))

    def _guard(self, path: str, *, hold: bool) -> str:
        real, links = resolved(path)
        self._fix(map(os.path.dirname, links))  # Nothing can be mounted on a link.
        if real != "/" and is_within(self.root, real):
            self._mount(self.root, Mount.READ_ONLY)
        if not is_within(real, self.root):
            return real
        self.guarded.add(real)
        top = real
        while not os.path.lexists(os.path.dirname(top)):
            top = os.path.dirname(top)
        if not hold and not os.path.lexists(real):
            self.absent.add(real)
        elif hold and not os.path.isdir(os.path.dirname(top)):
            self._mount(os.path.dirname(top), Mount.READ_ONLY)
        elif not os.path.islink(top):
            if hold:
                self._hold(top)
            if os.path.exists(top):
                self._mount(top, Mount.READ_ONLY)
        return real

    def _hold(self, path: str) -> None:
        """A mount needs something to be on, so a missing path gets an empty folder for a while."""
        try:
            with suppress(FileExistsError):
                os.mkdir(path, _PLACEHOLDER)
        except OSError:  # The command could first change the mode of the folder, so it is fixed.
            self._fix([os.path.dirname(path)])
            return
        if _is_placeholder(path):
            self._cleanup.callback(_remove_if_empty, path)

    def _guard_imports(self, script: str) -> None:
        """Python looks for every module beside the script first."""
        folder = Path(script).parent
        if is_within(str(folder), self.root) and os.path.isfile(script):
            self._fix([str(folder)])
            packages = (path.parent for path in folder.glob("*/__init__.py"))
            for path in *folder.glob("*.py"), *folder.glob("__pycache__"), *packages:
                self._guard(str(path), hold=False)

    def _fix(self, folders: Iterable[str]) -> None:
        for folder in folders:
            if is_within(folder, self.root):
                self._mount(folder, Mount.FIXED)

    def _mount(self, path: str, mount: Mount) -> None:
        """The stricter of two holds."""
        self.mounts[path] = max(mount, self.mounts.get(path, mount), key=lambda each: each.value)


def _installation() -> list[str]:
    parts = (os.path.join(sys.prefix, name) for name in ("bin", "lib", "pyvenv.cfg"))
    return [*parts, str(Path(__file__).parents[3])]


def _parents(path: str, top: str) -> Iterator[str]:
    """The folders above `path` that are within `top`."""
    while path != "/" and is_within(path := os.path.dirname(path), top):
        yield path


def _with_other_names(paths: Iterable[str]) -> set[tuple[int, int]]:
    """The identities of the files, in or among these paths, that have hard links."""
    found = set()
    for path in below(paths):
        with suppress(OSError, ValueError):
            if stat.S_ISREG((status := os.stat(path)).st_mode) and status.st_nlink > 1:
                found.add((status.st_dev, status.st_ino))
    return found


def _is_placeholder(path: str) -> bool:
    try:
        return bool(os.stat(path).st_mode & stat.S_ISVTX) and not os.listdir(path)
    except OSError:
        return False


def _remove_if_empty(path: str) -> None:
    with suppress(OSError):
        os.rmdir(path)
