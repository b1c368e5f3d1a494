"""The files of a job with `for_each`, as its results fill them."""

import os
from collections.abc import Iterable
from dataclasses import replace

from tiercron.config.job import FileDelivery
from tiercron.core.hashes import text_hash
from tiercron.runs.delivery import run_delivery
from tiercron.runs.delivery.http_delivery import storable
from tiercron.runs.delivery.rows import Row, RowMaker, Rows
from tiercron.runs.job_run import JobRun
from tiercron.store import marks
from tiercron.store.outbox import NewMessage

_MOST_SENSITIVE_TEXTS = 1000


class ItemFile:
    """What one run writes to one file: rows, or else texts."""

    __slots__ = ("_rows", "_sensitive", "_texts", "count", "to")

    def __init__(self, to: FileDelivery, maker: RowMaker | None) -> None:
        self.to, self.count = to, 0
        self._rows = maker and Rows(maker.names, csv=to.is_csv)
        self._texts, self._sensitive = bytearray(), list[str]()

    def add(self, content: Row | str, sensitive: bool) -> None:
        if isinstance(content, str):
            if self.to.append and not content.endswith("\n"):
                content += "\n"
            self._texts += content.encode(errors="replace")
        else:
            assert self._rows
            content = self._rows.add(content)
        self.count += 1
        if sensitive and len(self._sensitive) < _MOST_SENSITIVE_TEXTS:
            self._sensitive.append(content)

    def message(self, run: JobRun, path: str, title: str) -> NewMessage:
        text = storable(self._rows.text() if self._rows else self._texts.decode())
        message = run_delivery.to_file(run, self.to, path, title, text, rows=bool(self._rows))
        if not self._sensitive:
            return message
        lines = marks.distinctive_lines("".join(self._sensitive))
        return replace(message, sensitive=True, distinctive_lines=lines)


def with_distinct_paths(
    files: Iterable[tuple[str, NewMessage]], taken: set[str]
) -> tuple[list[NewMessage], int]:
    """Rename each item's file that would replace another's, and count them.

    `files` come with their items' keys. To fail such an item would not do: the next run would
    try it alone, and replace the file after all.
    """
    messages, renamed = [], 0
    for key, message in files:
        path = message.path or ""
        if path.casefold() in taken:  # In any letter case, since macOS ignores it.
            stem, ending = os.path.splitext(path)
            path = f"{stem}-{text_hash(key, 8)}{ending}"
            renamed += 1
        taken.add(path.casefold())
        messages.append(replace(message, path=path))
    return messages, renamed
