"""Read one input of a job: files, a command, a URL or an image."""

import asyncio
import mimetypes
import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, TypeVar

from tiercron.config.home import Home
from tiercron.config.job import CommandInput, FileInput, ImageInput, Job, UrlInput
from tiercron.core.clock import span
from tiercron.core.errors import Failed
from tiercron.core.frozen import frozen
from tiercron.core.messages import Image
from tiercron.core.process import MAX_INPUT, spool_command
from tiercron.core.spool import LARGE, Spool
from tiercron.core.text import NotText, text_in
from tiercron.core.threads import on_own_thread
from tiercron.runs.inputs.files import LocalFile, copy_file, copy_files, files_text
from tiercron.runs.memory import Intake

if TYPE_CHECKING:
    from tiercron.runs.inputs.urls import Fetched, Urls

Source = FileInput | CommandInput | UrlInput | ImageInput
T = TypeVar("T")

_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL
)


@frozen
class Read:
    value: str | Image
    files: tuple[Path, ...] = ()
    """The local files that the value came from, with links resolved."""
    stderr: str = ""
    missing: tuple[tuple[str, str], ...] = ()
    """Of an `optional` list of URLs, each one that was left out: a name for it, and why."""


async def read_source(
    home: Home,
    job: Job,
    name: str,
    spec: Source,
    now: float,
    env: Mapping[str, str] = MappingProxyType({}),
    intake: Intake | None = None,
) -> Read:
    """Raises NotNow for a URL that is down for now, and Failed otherwise; both name the input.

    `env` is for a command. No timeout runs while the `intake` waits for memory.
    """
    # Not in /tmp, which is often memory.
    spool = Spool(home.state, intake.on_large if intake else None)
    blocking = partial(in_time, home, job, spec)

    async def converted(convert: Callable[[bytes], T]) -> T:
        if intake:
            await intake.make_room(len(spool))
        return await blocking(lambda _: convert(spool.take()))

    async def local(
        copy: Callable[[Spool, threading.Event], T], convert: Callable[[T, bytes], Read]
    ) -> Read:
        def read(unwanted: threading.Event) -> Read | Callable[[bytes], Read]:
            finish = partial(convert, copy(spool, unwanted))
            return finish(spool.take()) if len(spool) < LARGE else finish

        found = await blocking(read)
        return found if isinstance(found, Read) else await converted(found)

    try:
        match spec:
            case FileInput():
                return await local(partial(copy_files, home.root, spec.file), partial(_files, spec))
            case CommandInput():
                timeout = spec.timeout or job.timeout
                stderr = await spool_command(
                    spec.command, spool, cwd=home.root, env=env, timeout=timeout
                )
                return Read(await converted(partial(printed_text, spec)), stderr=stderr)
            case UrlInput():
                from tiercron.runs.inputs.urls import Urls

                with closing(Urls(home, job, spec, now, intake)) as urls:
                    await urls.fetch()
                    if intake:
                        await intake.make_room(sum(urls.sizes))
                    return await blocking(lambda _: _pages(urls, job, spec))
            # A URL is fetched here, since local models cannot, and `when: changed` needs the bytes.
            case ImageInput() if spec.image.lower().startswith(("http://", "https://")):
                from tiercron.runs.inputs.fetch import fetch

                picture = await fetch(spec.image, {}, job.timeout, now, home.env, spool)
                claimed = picture.content_type.partition(";")[0].lower()
                return Read(await converted(lambda body: as_image(body, claimed)))
            case ImageInput():
                return await local(partial(_copy_image, home.root, spec.image), _image_file)
    except Failed as error:
        error.args = (f"input {name}: {error}",)
        raise
    finally:
        spool.close()


async def in_time(home: Home, job: Job, spec: Source, work: Callable[[threading.Event], T]) -> T:
    """Do blocking work on an input, within the job's timeout."""
    try:
        async with asyncio.timeout(job.timeout):
            return await on_own_thread((home.root, job.name, spec), work)
    except TimeoutError:
        raise Failed(f"it could not be read within {span(job.timeout)}") from None


def _files(spec: FileInput, files: list[LocalFile], data: bytes) -> Read:
    return Read(files_text(files, data, spec.encoding), tuple(sorted(file.real for file in files)))


def printed_text(spec: CommandInput, data: bytes) -> str:
    try:
        return text_in(data, spec.encoding)
    except NotText as error:
        if b"\0" in data:  # As from `find -print0`, or in a log after a crash.
            return printed_text(spec, re.sub(rb"\0+", b"\n", data))
        raise Failed(f"what the command printed {error}") from None


def _pages(urls: "Urls", job: Job, spec: UrlInput) -> Read:
    from tiercron.runs.inputs.pages import page_text

    texts: list[str] = []

    def add(source: "Fetched") -> None:
        text = page_text(next(source.pages()), job, spec)
        if len(spec.urls) > 1:
            text = f"==> {source.name} <==\n{text.rstrip()}\n" if text.strip() else ""
            if sum(map(len, texts)) + len(text) > MAX_INPUT:
                raise Failed("its text takes the input over the limit of 20 MiB")
        texts.append(text)

    urls.convert(add)
    return Read("\n".join(filter(None, texts)), missing=urls.missing)


def _copy_image(root: Path, place: str, into: Spool, unwanted: threading.Event) -> LocalFile:
    name = os.path.expanduser(place)
    size = copy_file(root, name, into, unwanted)
    return LocalFile(name, (root / name).resolve(), size)


def _image_file(file: LocalFile, data: bytes) -> Read:
    return Read(file_image(file.name, data), (file.real,))


def file_image(name: str, data: bytes) -> Image:
    return as_image(data, mimetypes.guess_type(name)[0] or "")


def as_image(data: bytes, claimed: str) -> Image:
    if signature := _SIGNATURE.match(data):
        return Image(data, f"image/{signature.lastgroup}")
    if data and claimed.startswith("image/") and claimed[6:] not in _SIGNATURE.groupindex:
        return Image(data, claimed)
    raise Failed("it is not a picture, such as a PNG, JPEG, GIF or WebP")


def read_image(path: Path) -> Image:
    """One picture of a pattern. It blocks."""
    spool = Spool()
    copy_file(path.parent, path.name, spool, threading.Event())
    return file_image(path.name, spool.take())
