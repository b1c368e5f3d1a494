"""Add a message to the end of a file exactly once.

The outbox records where a write will begin before it does. After a crash, the bytes at that place
tell whether the write happened in full, in part or not at all.
"""

import codecs
import fcntl
import json
import os
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Self

from tiercron.alerts.csv_layout import BOM, CsvLayout
from tiercron.alerts.sending import NotSent
from tiercron.core import csv_text
from tiercron.core.files import replace_file, sync_folder
from tiercron.core.frozen import frozen
from tiercron.core.text import NotText, read_text
from tiercron.core.threads import on_thread
from tiercron.store import outbox
from tiercron.store.outbox import Append
from tiercron.store.runtime import Runtime
from tiercron.store.tables import OutboxMessage

_START = 2**20
"""How much of a CSV file is read to learn its layout."""


@frozen
class _Intent:
    inode: int
    offset: int
    line_end: str
    """What the file's last line lacks."""
    layout: CsvLayout | None

    @classmethod
    def of(cls, stored: str) -> Self:
        fields = json.loads(stored)
        return cls(**fields | {"layout": fields["layout"] and CsvLayout(**fields["layout"])})

    def data(self, body: str) -> bytes:
        text = self.layout.fitted(body) if self.layout else body
        return (self.line_end + text + "\n" * (not text.endswith(("\n", "\r")))).encode()


async def append(runtime: Runtime, message: OutboxMessage) -> bool:
    """Returns False if another process has taken the message over. Raises NotSent."""
    store, path = runtime.store, runtime.home.root / (message.path or "")
    try:
        with closing(await on_thread(lambda: _File(path, private=message.sensitive))) as file:
            # Read under the file's lock: a process that was frozen may have gone on meanwhile.
            if not (now := await store.read(outbox.still_claimed, message, runtime.owner)):
                return False
            if now.progress:
                tried = _Intent.of(now.progress)
                if await on_thread(lambda: file.holds(tried, message.body)):
                    return True
            intent = await on_thread(lambda: file.plan(message))
            stored = json.dumps(asdict(intent))
            if not await store.write(outbox.set_progress, message, runtime.owner, stored):
                return False
            await on_thread(lambda: file.write(intent.data(message.body)))
            return True
    except BlockingIOError:
        raise NotSent("another program has locked the file") from None
    except OSError as error:
        raise NotSent(f"the file could not be written: {error.strerror}") from None
    except NotText as error:
        raise NotSent(f"the file {error}; move it away") from None


class _File:
    """Open for appending, and locked. Every method blocks."""

    def __init__(self, path: Path, *, private: bool) -> None:
        self._path, self._mode = path, 0o600 if private else 0o666
        path.parent.mkdir(parents=True, exist_ok=True)
        self._fd = self._open()

    def _open(self) -> int:
        fd = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, self._mode)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            raise
        except OSError:
            pass  # Some network mounts have no locks. The outbox's order keeps writers apart.
        return fd

    def close(self) -> None:
        os.close(self._fd)

    def holds(self, intent: _Intent, body: str) -> bool:
        """Whether an earlier try wrote all of it. A part that it wrote is removed."""
        data = intent.data(body)
        with open(self._renamed(intent.inode) or self._path, "r+b") as file:
            file.seek(intent.offset)
            rest = file.read()
            if data in rest:
                os.fsync(file.fileno())
                return True
            if rest and data.startswith(rest):
                file.truncate(intent.offset)
        return False

    def _renamed(self, inode: int) -> Path | None:
        """Where the file has gone, if it was rotated within its folder."""
        for path in self._path.parent.iterdir() if os.fstat(self._fd).st_ino != inode else ():
            with suppress(FileNotFoundError):
                if path.lstat().st_ino == inode and path.is_file():
                    return path
        return None

    def plan(self, message: OutboxMessage) -> _Intent:
        layout = self._layout(message.body) if message.append == Append.CSV else None
        status = os.fstat(self._fd)
        last = os.pread(self._fd, 4, max(0, status.st_size - 4))
        ended = last in (b"", codecs.BOM_UTF8) or last.endswith((b"\n", b"\r"))
        line_end = "" if ended else layout.line_end if layout else "\n"
        return _Intent(status.st_ino, status.st_size, line_end, layout)

    def _layout(self, table: str) -> CsvLayout | None:
        """First makes the file fit for the table: in UTF-8, and with all of its columns."""
        start = os.pread(self._fd, _START, 0)
        try:
            text = codecs.getincrementaldecoder("utf-8")().decode(start, len(start) < _START)
        except UnicodeDecodeError:
            # The mark tells the spreadsheet that saved it that the encoding has changed.
            self._replace(text := BOM + read_text(self._path.read_bytes()))
        names = next(csv_text.rows(table))
        layout = CsvLayout.of(text[:_START], names)
        if layout and len(layout.places(names)) < len(set(names)):
            whole = self._path.read_bytes().decode(errors="surrogateescape")
            text, layout = layout.widened(whole, names)
            self._replace(text)
        return layout

    def _replace(self, text: str) -> None:
        replace_file(self._path, text.encode(errors="surrogateescape"), self._mode)
        old, self._fd = self._fd, self._open()
        os.close(old)

    def write(self, data: bytes) -> None:
        size = os.fstat(self._fd).st_size
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(self._fd, rest) :]
            os.fsync(self._fd)
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._fd, size)  # A full disk leaves no half row.
            raise
        if not size:
            sync_folder(self._path.parent)
