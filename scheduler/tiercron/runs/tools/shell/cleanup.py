"""Remove or rename what a command has made and no mount could prevent. All of it blocks.

Git runs the programs that a new repository names, and a delivery or an input follows a new link.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from threading import Event

from tiercron.runs.tools.home_files import is_within
from tiercron.runs.tools.shell.survey import survey
from tiercron.runs.tools.shell.view import Mount, View

_RUN_BY_GIT = ("config", "config.worktree", "commondir", "hooks")
_GUARDS = (Mount.READ_ONLY, Mount.HIDDEN)


def clean_up(view: View) -> list[str]:
    """Returns what was done, for the model."""
    done = list[str]()
    while more := _clean_up_once(view):  # With one link gone, another may lead somewhere else.
        done += more
    return done


def _clean_up_once(view: View) -> list[str]:
    guarded = {path for path, mount in view.mounts.items() if mount in _GUARDS}
    after = survey(view.root, guarded, Event(), before_listing=_open_to_owner)
    done = []
    for link, target in after.links.items():
        if view.found.links.get(link) != target and _leads_out_of_bounds(
            view, guarded, link, target
        ):
            _open_to_owner(os.path.dirname(link), stat.S_IRWXU)
            with suppress(FileNotFoundError):
                os.unlink(link)
            done.append(f"The link {_name(view, link)} to {_name(view, target)} was removed.")
    # The deepest first, since a new name for a folder changes the paths of all in it.
    unwanted = {*_of_git(after.repositories - view.found.repositories), *view.absent}
    for path in sorted(unwanted, reverse=True):
        if os.path.lexists(path):
            names = (f"{path}.disabled{number or ''}" for number in count())
            _open_to_owner(os.path.dirname(path), stat.S_IRWXU)
            os.rename(path, new := next(name for name in names if not os.path.lexists(name)))
            done.append(f"{_name(view, path)} may not be made here; it is now {_name(view, new)}.")
    return done


def _of_git(repositories: set[str]) -> Iterator[str]:
    for path in repositories:
        if os.path.isdir(path) and not os.path.islink(path):
            yield from (f"{path}/{name}" for name in _RUN_BY_GIT)
        else:
            yield path


def _leads_out_of_bounds(view: View, guarded: set[str], link: str, target: str) -> bool:
    if os.path.basename(os.path.dirname(link)) == "bin" and target.startswith("/usr/"):
        return not os.path.basename(target).startswith("python")  # A virtual environment's.
    if not is_within(target, view.root):
        return True
    # Through a link to a folder above it, a guarded path has a new name too.
    return any(is_within(target, p) or is_within(p, target) for p in guarded | view.guarded)


def _open_to_owner(folder: str, rights: int = stat.S_IRUSR | stat.S_IXUSR) -> None:
    """A command can close a folder to hide what it has put there."""
    with suppress(OSError):
        if (mode := os.stat(folder).st_mode) & rights != rights:
            os.chmod(folder, stat.S_IMODE(mode) | rights)


def _name(view: View, path: str) -> str:
    return ascii(os.path.relpath(path, view.root))
