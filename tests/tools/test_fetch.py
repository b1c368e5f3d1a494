"""The `fetch` tool, against loopback servers of the test's own."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import httpx
import pytest

from tests.support.agents import results, tool_call
from tests.support.documents import pdf
from tiercron.config.hosts import parse_host
from tiercron.core.errors import UsageError
from tiercron.runs.tools.toolset import Effect

PAGES = {
    "/page": b"<html><script>x()</script><body><h1>Title</h1><p>Some text.</p></body></html>",
    "/doc": pdf("A document"),
    "/picture": b"GIF89a",
    "/binary": bytes(range(256)),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.headers)
        if self.path == "/slow":
            self.server.ending.wait()
            return
        to = unquote(self.path.partition("/to/")[2])
        status = 302 if to else int(self.path[1:]) if self.path[1:].isdigit() else 200
        self.send_response(status)
        self.send_header("location", to)
        self.end_headers()
        self.wfile.write(
            b" " * (20 * 2**20 + 1) if self.path == "/big" else PAGES.get(self.path, b"")
        )

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.ending = [], threading.Event()
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.ending.set()
            server.shutdown()


@pytest.fixture
def site():
    with serving() as server:
        yield server


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        (
            "Docs.Example.",
            "https://docs.example/a http://DOCS.example.:8080",
            "https://www.docs.example https://docs.example.evil.example https://xdocs.example",
        ),
        (
            "bücher.example",
            "https://xn--bcher-kva.example https://BÜCHER.example",
            "http://bucher.example",
        ),
        (
            "a.example:80",
            "http://a.example http://a.example:80",
            "https://a.example http://a.example:0",
        ),
        ("127.0.0.1", "http://127.0.0.1:8123", "http://localhost http://127.0.0.2 http://[::1]"),
        ("[::1]:81", "http://[::1]:81", "http://[::1]"),
        ("https://a.example/", "https://a.example/x", "http://a.example https://a.example:444"),
        ("http://a.example", "http://a.example https://a.example", "http://a.example:81"),
        (
            "https://a.example/us/",
            "https://a.example/us https://a.example/us/x?y=/..",
            "https://a.example/user https://a.example/us/../x https://a.example/us/%2e%2e/x "
            "https://a.example/us/..;/x https://a.example/us/%252e%252e/x https://a.example/us/..\\x",
        ),
    ],
)
def test_what_an_entry_allows(entry, allowed, refused):
    urls = [*allowed.split(), *refused.split()]
    assert [url for url in urls if parse_host(entry).allows(httpx.URL(url))] == allowed.split()


async def test_a_bad_entry_is_an_error_in_the_job(grant):
    for entry in "*.example", "ftp://a.example", "me:pw@a.example", "a b", "a.example:99999", "/":
        with pytest.raises(UsageError, match=r"agent\.yaml:\d+.*tools\.fetch"):
            await grant({"fetch": [entry]})


async def test_a_page_becomes_text_and_a_fault_an_error(grant, site):
    tools = await grant({"fetch": site.host})
    offered = (await tools.offered())["fetch"]
    assert offered.leaves and offered.effect is Effect.READS
    assert site.host in offered.tool.description
    assert await tools.text("fetch", url=f"{site.url}/to//page") == "# Title\n\nSome text."
    assert "A document" in await tools.text("fetch", url=f"{site.url}/doc")
    assert (await tools("fetch", url=f"{site.url}/picture")).images
    faults = {"404": "HTTP 404", "503": "HTTP 503", "binary": "not text", "big": "20 MiB"}
    for path, cause in faults.items():
        assert cause in await tools.refusal("fetch", url=f"{site.url}/{path}")
    assert await tools.refusal("fetch", url=f"{site.url}/blank") == "the page has no text"
    assert not {"authorization", "cookie"} & {name.lower() for seen in site.seen for name in seen}
    tools = await grant({"fetch": site.host}, timeout="200ms")
    assert "did not answer" in await tools.refusal("fetch", url=f"{site.url}/slow")


async def test_no_request_goes_to_another_host(grant, folder, site):
    tools = await grant({"fetch": [site.host]})
    with serving() as other:
        for url in (
            other.url,
            f"http://localhost:{site.server_port}/page",
            f"http://{site.host}@{other.host}/",
            f"http://{other.host}\\@{site.host}/",
            f"http://{other.host}#@{site.host}/",
            f"http://me:pw@{site.host}/page",
            f"file://{folder.root}/.env",
        ):
            before = len(site.seen)
            await tools.refusal("fetch", url=url)
            await tools.refusal("fetch", url=f"{site.url}/to/{url.replace('#', '%23')}")
            assert len(site.seen) == before + 1
        assert "redirects to an address that is not allowed" in await tools.refusal(
            "fetch", url=f"{site.url}/to/{other.url}"
        )
        assert not other.seen


async def test_the_dashboard_is_refused(grant, folder, site):
    folder.settings(web={"listen": site.host})
    tools = await grant({"fetch": "127.0.0.1"})
    assert "dashboard" in await tools.refusal("fetch", url=f"{site.url}/page")
    assert not site.seen


def test_a_whole_job_fetches(folder, sim, site):
    folder.job(tools={"fetch": ["127.0.0.1"]})
    sim.agent([tool_call("fetch", url=f"{site.url}/page"), "Done."])
    folder.cli("run", "job")
    assert "Some text." in results(sim)[0]


async def test_only_an_address_beyond_the_list_counts_as_refused(grant):
    with serving() as server, serving() as other:
        tools = await grant({"fetch": [server.host]})
        urls = f"{server.url}/404", other.url, f"{server.url}/to/{other.url}"
        refused = [(await tools("fetch", url=url)).refused for url in urls]
    assert refused == [False, True, True]
