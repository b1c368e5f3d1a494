"""Find and read the local files of an input. All of it blocks."""

import glob
import os
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from threading import Event, Semaphore
from typing import BinaryIO, NamedTuple

from tiercron.core.errors import Failed
from tiercron.core.process import MAX_INPUT
from tiercron.core.spool import LARGE, Spool
from tiercron.core.text import NotText, text_in

_COPYING = Semaphore(2)  # More threads would only take the processor from the event loop.


class LocalFile(NamedTuple):
    name: str
    real: Path
    size: int


def copy_files(root: Path, pattern: str, into: Spool, unwanted: Event) -> list[LocalFile]:
    """Add each match to the spool, in the order of their names."""
    pattern = os.path.expanduser(pattern)
    files = matches(root, pattern, unwanted)
    if not files:
        raise no_match(root, pattern)
    return [
        LocalFile(name, real, copy_file(root, name, into, unwanted))
        for real, name in sorted(files.items(), key=lambda file: file[1])
    ]


def no_match(root: Path, pattern: str) -> Failed:
    hint = "; name the files in it, as in `notes/*`" if os.path.isdir(root / pattern) else ""
    return Failed(f"no file matches {pattern}{hint}", quotes=(pattern,))


def open_now(path: Path) -> BinaryIO:
    """Without O_NONBLOCK, opening a pipe would wait for a writer."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def copy_file(root: Path, name: str, into: Spool, unwanted: Event) -> int:
    """Returns its size."""
    stop_if(unwanted)
    before = len(into)
    try:
        with open_now(root / name) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise _failed(name, "is not a regular file")
            while chunk := file.read(LARGE):
                stop_if(unwanted)
                with _COPYING if len(into) >= LARGE else nullcontext():
                    into.extend(chunk)
                if len(into) > MAX_INPUT:
                    raise _failed(name, "takes it over the limit of 20 MiB")
    except OSError as error:
        raise _failed(name, f"cannot be read: {error.strerror}") from None
    return len(into) - before


def files_text(files: list[LocalFile], data: bytes, encoding: str | None = None) -> str:
    """The text of each file that `data` holds, labelled if there are several."""
    texts, start, length = [], 0, 0
    for name, _, size in files:
        text = file_text(name, data[start : start + size], encoding)
        texts.append(f"==> {label(name)} <==\n{text.rstrip()}\n" if len(files) > 1 else text)
        start, length = start + size, length + len(text)
        if length > 2 * MAX_INPUT:  # Documents unpack, and a stray byte is written as four.
            raise _failed(name, "takes its text over the limit of 40 MiB")
    return "\n".join(texts)


def file_text(name: str, data: bytes, encoding: str | None) -> str:
    from tiercron.runs.inputs.documents import document_text

    try:
        if (text := document_text(data)) is None:
            text = text_in(data, encoding)
    except NotText as error:
        raise _failed(name, str(error)) from None
    except Failed as error:
        raise about(name, error) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def about(name: str, error: Failed) -> Failed:
    return Failed(f"{label(name)}: {error}", quotes=(label(name), *error.quotes))


def matches(root: Path, pattern: str, unwanted: Event) -> dict[Path, str]:
    """Each file once, by its real path. Of its names, one without a link is preferred."""
    # A name such as `notes [old].md` is a file before it is a pattern.
    names = [pattern] if os.path.isfile(root / pattern) else _expand(root, "", pattern, unwanted)
    found: dict[Path, list[str]] = {}
    for name in names:
        stop_if(unwanted)
        # Office keeps a `~$` file beside each document that is open.
        is_lock = name != pattern and os.path.basename(name).startswith("~$")
        if os.path.isfile(root / name) and not is_lock:
            found.setdefault((root / name).resolve(), []).append(name)
    base = root.resolve()
    return {
        real: min(names, key=lambda name: (base / name != real, len(name), name))
        for real, names in found.items()
    }


def _expand(root: Path, folder: str, pattern: str, unwanted: Event) -> Iterator[str]:
    """Like `glob`, whose own `**` follows links round and round."""
    parts = pattern.split("/")
    if "**" not in parts:
        yield from glob.iglob(os.path.join(glob.escape(folder), pattern), root_dir=root)
        return
    at = parts.index("**")
    before, after = "/".join([*parts[:at], ""]), "/".join(parts[at + 1 :] or ["*"])
    for top in _expand(root, folder, before, unwanted) if before else [folder]:
        for below in _folders(root, top, unwanted):
            yield from _expand(root, below, after, unwanted)


def _folders(root: Path, top: str, unwanted: Event) -> Iterator[str]:
    """`top` and each folder below it, once. Links come last, so real folders keep their names."""
    todo, seen = deque([top]), set()
    start = Path(os.path.realpath(root / top))
    while todo:
        stop_if(unwanted)
        folder = todo.popleft()
        real = Path(os.path.realpath(root / folder))
        if real in seen or real in start.parents:  # A link upwards would bring in all beside it.
            continue
        seen.add(real)
        yield folder
        with suppress(OSError), os.scandir(root / folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if not entry.name.startswith(".") and os.path.isdir(entry):
                    add = todo.append if entry.is_symlink() else todo.appendleft
                    add(os.path.join(folder, entry.name))


def stop_if(unwanted: Event) -> None:
    if unwanted.is_set():
        raise Failed("the read was given up")


def label(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _failed(name: str, fault: str) -> Failed:
    return Failed(f"{label(name)} {fault}", quotes=(label(name),))
