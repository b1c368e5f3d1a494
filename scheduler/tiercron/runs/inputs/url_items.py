"""What the URLs of an input gave, as items. All of it blocks."""

import json
import pickle
import re
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from hashlib import sha256
from http import HTTPStatus
from pathlib import Path
from typing import Any

import httpx

from tiercron.config.job import Format, Job, UrlInput
from tiercron.core.errors import Failed
from tiercron.core.items import Item, ItemSink
from tiercron.core.redaction import redact
from tiercron.core.spool import Spool
from tiercron.runs.inputs.documents import kind_of
from tiercron.runs.inputs.fetch import Download
from tiercron.runs.inputs.formats import Lister, format_of
from tiercron.runs.inputs.links import without_tokens
from tiercron.runs.inputs.pages import keeps_tokens, page_text
from tiercron.runs.inputs.urls import Fetched

_LONGEST_LOGIN = 1500
_PASSWORD_FIELD = re.compile(rb"""(?i)<input\b[^<>]{0,500}?\btype=["']?password""")
_LOG_IN = re.compile(r"(?i)\b(?:(?:log|sign)[ -]?(?:in|on)|session (?:has )?expired)\b")
_LINK = re.compile(r"\[[^][]*\]\([^()]*\)")
_HTML = re.compile(rb"(?i)<(?:html|body|form)\b")


class _Buffer:
    """A sink that keeps one URL's items on disk, since none may count unless all can be read."""

    def __init__(self, folder: Path, sink: ItemSink) -> None:
        self.around, self.first_line, self.repeats = sink.around, sink.first_line, 0
        self.assumed = sink.assumed
        self._spool, self._sizes = Spool(folder), list[int]()
        self.digests: dict[str, bytes] = {}

    def wants(self, key: str) -> bool:
        # A list that changes while it is read has an item on two pages, perhaps edited between.
        return key not in self.digests

    def add(self, item: Item) -> None:
        self.digests[item.key] = sha256(json.dumps(item.value, sort_keys=True).encode()).digest()
        self._spool.extend(data := pickle.dumps(item))
        self._sizes.append(len(data))

    def repeated(self) -> None:
        self.repeats += 1

    def __iter__(self) -> Iterator[Item]:
        start = 0
        for size in self._sizes:
            yield pickle.loads(self._spool.part(start, size))
            start += size

    def close(self) -> None:
        self._spool.close()


class UrlLister:
    def __init__(
        self, job: Job, spec: UrlInput, sink: ItemSink, folder: Path, listed: Collection[int]
    ) -> None:
        self.listing = set(listed)
        """The URLs, by their position, that have given a list, now or in an earlier run."""
        self._job, self._spec, self._sink, self._folder = job, spec, sink, folder
        self._digests: dict[str, bytes] = {}
        self._formats: set[Format] = set()

    @property
    def format(self) -> Format:
        """Of several, `feed` is kept, since its text form shows other items as JSON."""
        if len(self._formats) == 1:
            return next(iter(self._formats))
        return "feed" if "feed" in self._formats else "json"

    def is_list(self, url: str, page: Download) -> bool:
        return self._format_of(url, page) != "text"

    def add(self, source: Fetched) -> None:
        with closing(_Buffer(self._folder, self._sink)) as buffer:
            format = self._read(source, buffer)
            # Two feeds often carry one entry, each in its own words.
            if format != "feed":
                self._refuse_shared_keys(buffer)
            cut = format != "text" and not keeps_tokens(self._job, self._spec)
            for item in buffer:
                if item.key not in self._digests:
                    key = _key_without_tokens(item.key) if cut else item.key
                    if self._sink.wants(key):
                        value = _without_tokens(item.value) if cut else item.value
                        self._sink.add(replace(item, key=key, value=value))
            # Pages repeat an item when the list changes while it is read.
            for _ in range(buffer.repeats if len(source.heads) == 1 else 0):
                self._sink.repeated()
            self._digests = buffer.digests | self._digests
            self._formats.add(format)
            self.listing.update([self._spec.urls.index(source.url)] if format != "text" else ())

    def _format_of(self, url: str, page: Download) -> Format:
        if self._spec.format:
            return self._spec.format
        if kind_of(page.body) not in (None, "xlsx"):
            return "text"
        format = format_of(httpx.URL(url).path, page.content_type, page.body)
        return "json" if self._spec.json_path and format != "jsonl" else format

    def _read(self, source: Fetched, buffer: _Buffer) -> Format:
        spec, format = self._spec, None
        for number, page in enumerate(source.pages(), 1):
            format = format or self._format_of(source.url, page)
            if page.status == HTTPStatus.NO_CONTENT:
                continue
            if format == "text":
                buffer.add(self._whole(source.url, page))
                break
            try:
                Lister(buffer, spec.key).add(
                    page.body,
                    format,
                    json_path=spec.json_path,
                    encoding=spec.encoding,
                    content_type=page.content_type,
                    base=page.base,
                )
            except Failed as error:
                if len(source.heads) > 1:
                    error.args = (f"page {number}: {error}",)
                raise
        return format or "text"

    def _whole(self, url: str, page: Download) -> Item:
        """A page or a document is new whenever its text is."""
        if not self._spec.format and self._spec.urls.index(url) in self.listing:
            raise Failed(
                "it gave a list before, and now a page; it may be an error or a login page"
            )
        if self._spec.key:
            raise Failed("it is a page and not a list, so it has no `key`; set `format` if it is")
        public = httpx.URL(url).copy_with(userinfo=b"", query=None, fragment=None)
        shown = redact(without_tokens(str(public)))
        try:
            text = page_text(page, self._job, self._spec)
        except Failed as error:
            if not kind_of(page.body):
                raise
            return Item(f"{shown}#{_hash(page.body)}", {"url": shown}, f"{public.host}: {error}")
        if not self._spec.format and _asks_to_log_in(page, text):
            raise Failed("it is a login page; check the URL and the input's `headers`")
        return Item(f"{shown}#{_hash(text.encode(errors='replace'))}", {"url": shown, "text": text})

    def _refuse_shared_keys(self, buffer: _Buffer) -> None:
        for key, digest in buffer.digests.items():
            if self._digests.get(key, digest) != digest:
                shown = _key_without_tokens(key)[:80]
                why = f"an earlier URL has a different item with the key {shown}; set another `key`"
                raise Failed(why, quotes=(shown,))


def _asks_to_log_in(page: Download, text: str) -> bool:
    """Many pages have a link or a box for logging in, but a login page has little else."""
    words = _LINK.sub("", text) if len(text) < 10 * _LONGEST_LOGIN else text
    if len(words) > _LONGEST_LOGIN or not _HTML.search(page.body):
        return False
    return bool(_PASSWORD_FIELD.search(page.body) or _LOG_IN.search(words))


def _hash(data: bytes) -> str:
    return sha256(data).hexdigest()[:16]


def _key_without_tokens(key: str) -> str:
    """The token may be all that tells two links apart."""
    cut = without_tokens(key)
    return key if cut == key else f"{cut}#{_hash(key.encode(errors='replace'))}"


def _without_tokens(value: Any) -> Any:
    match value:
        case str():
            return without_tokens(value)
        case list():
            return [_without_tokens(part) for part in value]
        case dict():
            return {name: _without_tokens(part) for name, part in value.items()}
    return value
