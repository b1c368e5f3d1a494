"""The entries of a job's `tools.fetch`."""

import re
from typing import TYPE_CHECKING

from tiercron.core.frozen import frozen

if TYPE_CHECKING:
    import httpx

_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[a-z\d_-]+(?:\.[a-z\d_-]+)*|[a-f\d.]*:[a-f\d:.]+")
# A server may read each of these as a step up to the folder above.
_DISGUISED_STEP = re.compile(r"\\|/\.\.|%2e|%2f|%5c", re.IGNORECASE)


@frozen
class AllowedHost:
    written: str
    host: str
    port: int | None
    """None for any."""
    scheme: str | None
    path: str

    def allows(self, url: "httpx.URL") -> bool:
        secured = (self.scheme, self.port, url.scheme, port_of(url)) == ("http", 80, "https", 443)
        same = self.port in (None, port_of(url)) and self.scheme in (None, url.scheme)
        below = f"{url.path}/".startswith(f"{self.path}/") and not _DISGUISED_STEP.search(url.path)
        return _host(url) == self.host and (same or secured) and (below or not self.path)


def port_of(url: "httpx.URL") -> int:
    return _PORTS[url.scheme] if url.port is None else url.port


def parse_host(text: str) -> AllowedHost:
    """A host, a host and port, or a URL."""
    import httpx

    if "*" in text:
        raise ValueError("takes no `*`; list each host, such as docs.python.org")
    text, has_scheme = text.strip(), "://" in text
    try:
        # With a scheme that has no usual port, a written `:80` is kept.
        url = httpx.URL(text if has_scheme else f"any://{text}")
    except (httpx.InvalidURL, ValueError):
        url = httpx.URL()
    if url.userinfo or url.query:
        raise ValueError("takes no user name, password or query, since `fetch` sends none")
    valid = _HOST.fullmatch(_host(url)) and 0 < (1 if url.port is None else url.port) < 2**16
    if not valid or (has_scheme and url.scheme not in _PORTS):
        raise ValueError("must be a host, a host:port or an http(s) URL, such as docs.python.org")
    port, scheme = (port_of(url), url.scheme) if has_scheme else (url.port, None)
    return AllowedHost(text, _host(url), port, scheme, url.path.rstrip("/"))


def _host(url: "httpx.URL") -> str:
    """In lower case and ASCII, as DNS has it."""
    return url.raw_host.decode().lower().removesuffix(".")
