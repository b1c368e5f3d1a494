"""Local files as items, or the rows in them. All of it blocks."""

import glob
import os
from contextlib import suppress
from hashlib import sha256
from itertools import takewhile
from pathlib import Path
from threading import Event

from tiercron.config.job import FileInput, Format, ImageInput
from tiercron.core.errors import Failed
from tiercron.core.items import Item, ItemSink
from tiercron.core.process import MAX_INPUT
from tiercron.runs.inputs.documents import ENDINGS, MAX_DOCUMENT, kind_of
from tiercron.runs.inputs.files import (
    LocalFile,
    about,
    file_text,
    label,
    matches,
    no_match,
    open_now,
    stop_if,
)
from tiercron.runs.inputs.formats import Lister, format_of, records
from tiercron.runs.inputs.sources import file_image

_HASH_IN_KEY = 16


def find(root: Path, spec: FileInput | ImageInput, unwanted: Event) -> list[LocalFile]:
    """The matches, in the order of their names. Only a folder that can be read may have none."""
    pattern = _pattern(spec)
    found = matches(root, pattern, unwanted)
    if not found and not glob.has_magic(pattern):
        raise no_match(root, pattern)
    if not found:
        folder = Path(*takewhile(lambda part: not glob.has_magic(part), Path(pattern).parts))
        try:
            os.scandir(root / folder).close()
        except OSError as error:
            why = f"the folder {folder} cannot be read: {error.strerror}"
            raise Failed(why, quotes=(str(folder),)) from None
    return sorted(LocalFile(name, real, _size(real)) for real, name in found.items())


def add_all(
    spec: FileInput | ImageInput, files: list[LocalFile], sink: ItemSink, unwanted: Event
) -> tuple[Format, tuple[Path, ...], bool]:
    """Returns the items' format, the files whose rows they are, and whether all were read."""
    only = files[0] if [file.name for file in files] == [_pattern(spec)] else None
    if isinstance(spec, FileInput) and _has_rows(spec, only):
        lister, formats = Lister(sink, spec.key), set[Format | None]()
        for file in files:
            stop_if(unwanted)
            formats.add(_add_rows(spec, file, lister, None if only else sink))
        known = [format for format in formats if format]
        paths = tuple(file.real for file in files)
        return known[0] if len(known) == 1 else "json", paths, None not in formats
    complete = True
    for file in files:
        stop_if(unwanted)
        complete &= _add_file(spec, file, sink)
    return "text", (), complete


def _pattern(spec: FileInput | ImageInput) -> str:
    return os.path.expanduser(spec.file if isinstance(spec, FileInput) else spec.image)


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def _has_rows(spec: FileInput, only: LocalFile | None) -> bool:
    """`only` is the file that the job names outright."""
    if spec.format or spec.json_path:
        return spec.format != "text"
    if spec.key not in (None, "path"):
        return True
    if not only:
        return False
    data = b""
    with suppress(Failed):  # It is reported when the file is read for its items.
        data = _read(only)
    return kind_of(data) in (None, "xlsx") and format_of(only.name, "", data) != "text"


def _add_rows(
    spec: FileInput, file: LocalFile, lister: Lister, faults: ItemSink | None
) -> Format | None:
    """With `faults`, a file that cannot even be opened as a list goes there, and gives None."""
    data, opened = b"", False
    try:
        data = _read(file)
        format = spec.format or format_of(file.name, "", data)
        format = "json" if spec.json_path and format == "text" else format
        try:
            lister.add(data, format, json_path=spec.json_path, encoding=spec.encoding)
        except Failed:
            next(records(data, format, json_path=spec.json_path, encoding=spec.encoding), None)
            opened = True  # The fault is in a row or a key, and other rows may have been added.
            raise
        return format
    except Failed as error:
        if opened or faults is None:
            raise about(file.name, error) from None
        path = label(file.name)
        if faults.wants(key := f"{path}#{sha256(data).hexdigest()[:_HASH_IN_KEY]}"):
            faults.add(Item(key, {"path": path}, str(about(file.name, error)), file.real))
        return None


def _add_file(spec: FileInput | ImageInput, file: LocalFile, sink: ItemSink) -> bool:
    """Returns whether its bytes could be read."""
    path, data, fault = label(file.name), b"", None
    try:
        data = _read(file)
    except Failed as error:
        if not os.path.lexists(file.real):  # It was moved away since the folder was listed.
            return True
        fault = str(about(file.name, error))
    digest, was_read = sha256(data).hexdigest(), not fault
    by_path = isinstance(spec, FileInput) and spec.key == "path"
    key = path if by_path else f"{path}#{'unread' if fault else digest[:_HASH_IN_KEY]}"
    if not sink.wants(key):
        return was_read
    value, image_hash = {"path": path}, None
    try:
        if not fault and isinstance(spec, ImageInput):
            _check_image(file, data)
            image_hash = digest
        elif not fault and isinstance(spec, FileInput):
            value["text"] = _text(file, data, spec.encoding)
    except Failed as error:
        fault = str(error)
    sink.add(Item(key, value, fault, file.real, image_hash))
    return was_read


def _check_image(file: LocalFile, data: bytes) -> None:
    try:
        file_image(file.name, data)
    except Failed as error:
        raise about(file.name, error) from None


def _text(file: LocalFile, data: bytes, encoding: str | None) -> str:
    # Such as a download that stopped early, or saved a login page.
    if file.name.lower().endswith(ENDINGS) and not kind_of(data):
        raise about(file.name, Failed("it is damaged, or not the document that its name says"))
    return file_text(file.name, data, encoding)


def _read(file: LocalFile) -> bytes:
    limit = MAX_DOCUMENT if file.name.lower().endswith(ENDINGS) else MAX_INPUT
    try:
        with open_now(file.real) as stream:
            if os.fstat(stream.fileno()).st_size <= limit:
                data = stream.read(limit + 1) or b""
                if len(data) <= limit:
                    return data
    except OSError as error:
        raise Failed(f"it cannot be read: {error.strerror}") from None
    raise Failed(f"it is over the limit of {limit >> 20} MiB")
