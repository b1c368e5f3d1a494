"""Fetch the URLs of one input together, and decide what the failure of one of them means."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import httpx

from tiercron.config.home import Home
from tiercron.config.job import Job, UrlInput
from tiercron.core.errors import Failed, NotNow, without_quotes
from tiercron.core.spool import LARGE, Spool
from tiercron.core.workers import run_workers
from tiercron.routing.privacy import find
from tiercron.runs.inputs.fetch import Download, fetch, same_site
from tiercron.runs.inputs.retrying import briefly
from tiercron.runs.memory import Intake

MOST_PAGES = 10_000
MOST_BYTES = 256 * 2**20
"""Of all the pages of one URL."""
_MOST_ALIKE = 25
_AT_ONCE = 16
_OPTIONAL_TIMEOUT = 30.0
_SNIFFED = 2**16

IsList = Callable[[str, Download], bool]
"""Judges a URL by the start of its first page."""


@dataclass(slots=True)
class Fetched:
    """What one URL gave."""

    url: str = field(repr=False)
    name: str
    """Its host, since the rest may be a secret, and its number if another has that host."""
    bodies: Spool
    heads: list[tuple[Download, int]] = field(default_factory=list)
    """Each page without its body, and that body's size."""
    error: Failed | None = None

    def pages(self) -> Iterator[Download]:
        """Blocking."""
        start = 0
        for head, size in self.heads:
            yield replace(head, body=self.bodies.part(start, size))
            start += size


class Urls:
    """Call `fetch`, then `convert`, then `close`."""

    def __init__(
        self, home: Home, job: Job, spec: UrlInput, now: float, intake: Intake | None
    ) -> None:
        self._env, self._spec, self._now, self._sensitive = home.env, spec, now, job.sensitive
        self._spool = partial(Spool, home.state, intake.on_large if intake else None)
        usual = min(job.timeout, _OPTIONAL_TIMEOUT) if spec.optional else job.timeout
        self._timeout = spec.timeout or usual
        hosts = [_host(url) for url in spec.urls]
        counts = Counter(hosts)
        self._all = [
            Fetched(url, host if counts[host] == 1 else f"{host} (URL {number})", self._spool())
            for number, (url, host) in enumerate(zip(spec.urls, hosts, strict=True), 1)
        ]

    @property
    def sizes(self) -> list[int]:
        """Of the pages that are to be converted."""
        return [size for source in self._all if not source.error for _, size in source.heads]

    @property
    def missing(self) -> tuple[tuple[str, str], ...]:
        return tuple((s.name, self._reason(s.error)) for s in self._all if s.error)

    async def fetch(self, is_list: IsList | None = None) -> None:
        """With `is_list`, the later pages of each list are fetched too."""
        todo = iter(self._all)

        async def work() -> None:
            for source in todo:
                try:
                    await self._fetch_pages(source, is_list)
                except Failed as error:
                    source.error = error
                    source.bodies.close()
                    if not self._spec.optional and not isinstance(error, NotNow):
                        raise self._as_one([source]) from None

        await run_workers(min(_AT_ONCE, len(self._all)), work)
        self._raise_if_lost()

    def convert(self, work: Callable[[Fetched], None]) -> None:
        """Blocking. Calls `work` for each URL that answered, in the order written."""
        for source in self._all:
            if not source.error:
                try:
                    work(source)
                except Failed as error:
                    source.error = error
                    self._raise_if_lost()
                source.bodies.close()

    def close(self) -> None:
        for source in self._all:
            source.bodies.close()

    async def _fetch_pages(self, source: Fetched, is_list: IsList | None) -> None:
        first = partial(self._fetch_page, source, source.url, with_headers=True)
        page = await (briefly(first) if self._spec.optional else first())
        if not page.next_url or not is_list:
            return
        start = replace(page, body=source.bodies.part(0, _SNIFFED))
        if not await asyncio.to_thread(is_list, source.url, start):
            return
        written = httpx.URL(source.url)
        seen, lately = {written}, deque[tuple[int, int]](maxlen=_MOST_ALIKE)
        while page.next_url:
            url = _next_page(written, page)
            if url in seen:  # Some servers end a list with a link to the same page.
                return
            seen.add(url)
            if len(source.heads) >= MOST_PAGES:
                raise Failed(f"the list has more than the limit of {MOST_PAGES:,} pages")
            # One hiccup should not cost all the pages before it.
            own = same_site(written, url)
            page = await briefly(partial(self._fetch_page, source, str(url), with_headers=own))
            if len(source.bodies) > MOST_BYTES:
                raise Failed(f"the list's pages are over the limit of {MOST_BYTES >> 20} MiB")
            size = source.heads[-1][1]
            lately.append((size, hash(source.bodies.part(len(source.bodies) - size, _SNIFFED))))
            if page.next_url and lately.count(lately[0]) == _MOST_ALIKE:
                raise Failed(f"the list does not end: {_MOST_ALIKE} pages in a row were the same")

    async def _fetch_page(self, source: Fetched, url: str, *, with_headers: bool) -> Download:
        body, headers = self._spool(), self._spec.headers if with_headers else {}
        try:
            page = await fetch(url, headers, self._timeout, self._now, self._env, body)
            source.heads.append((page, len(body)))
            if len(source.heads) == 1:
                source.bodies, body = body, source.bodies
            for start in range(0, len(body), LARGE):
                source.bodies.extend(body.part(start, LARGE))
                await source.bodies.wait_for_turn()
            return page
        finally:
            body.close()

    def _raise_if_lost(self) -> None:
        failed = [source for source in self._all if source.error]
        if failed and (not self._spec.optional or len(failed) == len(self._all)):
            raise self._as_one(failed)

    def _as_one(self, failed: list[Fetched]) -> Failed:
        errors = {source.name: source.error for source in failed if source.error}
        if len(self._all) == 1:
            return errors[failed[0].name]
        reason = "; ".join(
            str(error) if str(error).startswith(name) else f"{name}: {error}"
            for name, error in errors.items()
        )
        times = [error.retry_at for error in errors.values() if isinstance(error, NotNow)]
        whole = NotNow(reason, min(times)) if times else Failed(reason)
        whole.quotes = tuple(quote for error in errors.values() for quote in error.quotes)
        return whole

    def _reason(self, error: Failed) -> str:
        """It goes into messages, so what it quotes of the data is kept only if that is harmless."""
        reason = str(error)
        return without_quotes(reason, error) if self._sensitive or find(reason) else reason


def _host(url: str) -> str:
    with suppress(httpx.InvalidURL, ValueError):
        return httpx.URL(url).host
    return "a URL"


def _next_page(written: httpx.URL, page: Download) -> httpx.URL:
    """It may be at the origin that the job names, or the one to which that has redirected."""
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(page.next_url or "").copy_with(fragment=None)
        if same_site(written, url):
            return url.copy_with(userinfo=written.userinfo)
        if same_site(httpx.URL(page.base), url):
            return url
    raise Failed("the link to the list's next page leads to another scheme, host or port")
