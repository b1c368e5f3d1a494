"""Read one input of a job as a list of items."""

import re
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar

from tiercron.config.home import Home
from tiercron.config.job import CommandInput, FileInput, Format, ImageInput, Job, UrlInput
from tiercron.core.errors import Failed
from tiercron.core.frozen import frozen
from tiercron.core.items import ItemSink
from tiercron.core.process import spool_command
from tiercron.core.spool import Spool
from tiercron.runs.inputs import file_items
from tiercron.runs.inputs.formats import Lister
from tiercron.runs.inputs.sources import Source, in_time, printed_text
from tiercron.runs.memory import Intake
from tiercron.runs.silence import is_asleep

T = TypeVar("T")

_WAKE = re.compile(r'\{\s*"wakeAgent"\s*:\s*true\s*\}')


@frozen
class Listed:
    format: Format
    files: tuple[Path, ...] = ()
    """The local files whose rows are the items. A file that is an item is in `Item.file`."""
    missing: tuple[tuple[str, str], ...] = ()
    """Of an `optional` list of URLs, each one that was left out: a name for it, and why."""
    stderr: str = ""
    asleep: bool = False
    """The command is a gate, and says that there is nothing to do."""
    complete: bool = True
    """False if the source may hold items that were not listed, and so must not be forgotten."""
    listing: tuple[int, ...] = ()
    """The URLs, by their position, that have ever given a list."""


async def read_items(
    home: Home,
    job: Job,
    name: str,
    spec: Source,
    now: float,
    env: Mapping[str, str],
    intake: Intake | None,
    sink: ItemSink,
    listing: Collection[int] = (),
) -> Listed:
    """Feed `sink`. Raises as `read_source` does, and what the sink has is then to be dropped."""

    async def converted(size: int, work: Callable[[threading.Event], T]) -> T:
        """Files and pages are converted one at a time, so `size` is that of the largest."""
        if intake:
            await intake.make_room(size)
        return await in_time(home, job, spec, work)

    try:
        match spec:
            case CommandInput():
                with closing(Spool(home.state, intake.on_large if intake else None)) as spool:
                    timeout = spec.timeout or job.timeout
                    stderr = await spool_command(
                        spec.command, spool, cwd=home.root, env=env, timeout=timeout
                    )
                    return await converted(
                        len(spool), lambda _: _printed(spec, spool.take(), stderr, sink)
                    )
            case UrlInput():
                from tiercron.runs.inputs.url_items import UrlLister
                from tiercron.runs.inputs.urls import Urls

                lister = UrlLister(job, spec, sink, home.state, listing)
                with closing(Urls(home, job, spec, now, intake)) as urls:
                    await urls.fetch(lister.is_list)
                    await converted(max(urls.sizes), lambda _: urls.convert(lister.add))
                    return Listed(
                        lister.format,
                        missing=urls.missing,
                        complete=not urls.missing,
                        listing=tuple(lister.listing),
                    )
            case ImageInput() if spec.image.lower().startswith(("http://", "https://")):
                raise Failed("only pictures in files can be items, as in `image: scans/*.jpg`")
            case FileInput() | ImageInput():
                found = await in_time(home, job, spec, partial(file_items.find, home.root, spec))
                largest = max((file.size for file in found), default=0)
                work = partial(file_items.add_all, spec, found, sink)
                format, files, complete = await converted(largest, work)
                return Listed(format, files, complete=complete)
    except Failed as error:
        error.args = (f"input {name}: {error}",)
        raise


def _printed(spec: CommandInput, data: bytes, stderr: str, sink: ItemSink) -> Listed:
    format = spec.format or ("json" if spec.json_path else "lines")
    if spec.gate and format != "xlsx":
        text = printed_text(spec, data)
        if is_asleep(text):
            return Listed(format, stderr=stderr, asleep=True, complete=False)
        # A gate's last line may be its verdict, which is no item.
        before, _, last = text.rstrip().rpartition("\n")
        if _WAKE.fullmatch(last.strip()):
            data, spec = before.encode(), spec.model_copy(update={"encoding": "utf-8"})
    if data.strip():  # Scripts print nothing for an empty list, whatever its format.
        Lister(sink, spec.key).add(data, format, json_path=spec.json_path, encoding=spec.encoding)
    return Listed(format, stderr=stderr)
