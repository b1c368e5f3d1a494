"""Copy a folder of scripts, a skill or a plugin into the new home."""

import os
import shutil
from pathlib import Path

from tiercron.hermes.report import Notes


def copy_folder(source: Path, home: Path, to: str, notes: Notes) -> int:
    """All of it, since code keeps helpers and state beside it. Returns the count of files."""
    top, count = Path(os.path.realpath(source)), 0
    folders = [top] if top.is_dir() else []
    while folders:
        folder = folders.pop()
        (home / to / folder.relative_to(top)).mkdir(mode=0o700, parents=True)
        for path in sorted(folder.iterdir()):
            name, real = to / path.relative_to(top), Path(os.path.realpath(path))
            if path.is_symlink() and real.is_relative_to(top):
                (home / name).symlink_to(os.path.relpath(real, folder))
            elif path.is_symlink() or not (path.is_dir() or path.is_file()):
                notes.add(str(name), f"not copied: it leads out of {to}/, or is no ordinary file")
            elif not os.access(path, os.R_OK):
                notes.add(str(name), "not copied: you may not read it")
            elif path.is_file():
                shutil.copyfile(path, home / name)
                # For the owner alone, since a script may hold a key.
                (home / name).chmod(path.stat().st_mode & 0o100 | 0o600)
                count += 1
            elif path.name != "__pycache__":
                folders.append(path)
    return count
