import asyncio
import gzip
import json
import os
import subprocess
import sys
import threading
from contextlib import AsyncExitStack

import httpx
import pytest

from tests.core.network import AnyProxy, serving
from tests.core.test_http import Hello
from tiercron.config.home import load_home
from tiercron.config.job import Job
from tiercron.core.errors import Failed, NotNow
from tiercron.core.messages import Image
from tiercron.core.redaction import remember
from tiercron.routing.privacy import find
from tiercron.runs.inputs import files
from tiercron.runs.inputs.fetch import same_site
from tiercron.runs.inputs.sources import read_source

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
RSS = """<?xml version="1.0" encoding="iso-8859-1"?><!-- hi --><rss version="2.0"><channel>
<lastBuildDate>{built}</lastBuildDate><item><title>Café &amp; co</title><link>http://a.test/1</link>
<pubDate>Mon, 01 Mar 2027 10:00:00 GMT</pubDate>
<description>&lt;p&gt;Open again&lt;script&gt;x()&lt;/script&gt;</description>
</item></channel></rss>"""
ATOM = """<feed xmlns="http://www.w3.org/2005/Atom"><entry><title>a &lt; b</title>
<link href="http://a.test/2"/><updated>2027-03-01T10:00:00Z</updated>
<content>Body</content></entry></feed>"""


@pytest.fixture
def read(tmp_path):
    (tmp_path / "tiercron.yaml").write_text("timezone: UTC")

    async def read(job=None, **spec):
        home = load_home(
            tmp_path, {"PATH": os.environ["PATH"], "OPENAI_API_KEY": "not-for-commands"}
        )
        job = Job(name="j", inputs={"x": spec}, env={"GIVEN": "yes"}, **job or {})
        env = {**home.command_env, **job.env}
        return (await read_source(home, job, "x", job.inputs["x"], 1000, env)).value

    return read


@pytest.fixture
async def runtime():
    """Start a server that gives every request one reply. Returns its URL and its requests."""
    async with AsyncExitStack() as stack:

        async def start(body=b"", status=200, stall=False, **headers):
            seen = []

            async def reply(reader, writer):
                seen.append((await reader.readuntil(b"\r\n\r\n")).decode())
                lines = "".join(f"{k.replace('_', '-')}: {v}\r\n" for k, v in headers.items())
                writer.write(f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body)
                if stall:
                    await reader.read()
                writer.close()

            server = await asyncio.start_server(reply, "127.0.0.1", 0)
            await stack.enter_async_context(server)
            return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/p?token=hush", seen

        yield start


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
async def test_a_file_reads_the_same_however_it_was_saved(read, tmp_path, encoding):
    (tmp_path / "a [1].txt").write_bytes("Café\r\nau lait\r\n".encode(encoding))
    assert await read(file="a [1].txt") == "Café\nau lait\n"


async def test_several_files_are_sorted_and_labelled(read, tmp_path):
    (tmp_path / "n/folder.md").mkdir(parents=True)
    for name in "ba":
        (tmp_path / f"n/{name}.md").write_text(name)
    assert await read(file="n/*.md") == "==> n/a.md <==\na\n\n==> n/b.md <==\nb\n"


async def test_files_that_cannot_be_inputs(read, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    os.mkfifo(tmp_path / "pipe")
    for name in "12":
        (tmp_path / f"{name}.big").write_bytes(b"x" * 11 * 2**20)
    cases = {"*.md": "no file matches", "a.png": "not text", "*.big": "20 MiB", "pipe": "no file"}
    for pattern, words in cases.items():
        with pytest.raises(Failed, match=f"^input x: .*{words}"):
            await read(file=pattern)


async def test_a_command_gets_the_jobs_variables_and_no_key(read):
    assert await read(command='echo "$GIVEN:$OPENAI_API_KEY"; ls') == "yes:\ntiercron.yaml\n"


async def test_a_command_may_end_its_lines_with_nul(read):
    assert (
        await read(command=r"printf 'one.txt\0two.txt\0three.txt\0'")
        == "one.txt\ntwo.txt\nthree.txt\n"
    )


async def test_html_becomes_readable(read, runtime):
    html = (
        "<html><head><meta charset=windows-1252><meta name=csrf content=123><style>p{}</style>"
        "</head><form><h1>Café</h1><script>x()</script><a href='/more'>More</a></form>"
    )
    url, _ = await runtime(html.encode("cp1252"), content_type="text/html")
    assert await read(url=url) == f"# Café\n\n[More]({url.partition('/p')[0]}/more)"


async def test_links_do_not_carry_the_urls_secret(read, runtime):
    url, _ = await runtime(b"<a href='#top'>Top</a><a href=''>Here</a>", content_type="text/html")
    assert "hush" not in await read(url=url)


async def test_a_page_too_deep_to_read_is_not_cut_silently(read, runtime):
    url, _ = await runtime(b"<div>" * 3000 + b"deep", content_type="text/html")
    with pytest.raises(Failed, match="too deeply"):
        await read(url=url)


@pytest.mark.parametrize(
    "built", ["Mon, 01 Mar 2027 11:00:00 GMT", "Tue, 02 Mar 2027 11:00:00 GMT"]
)
async def test_a_feed_is_its_entries_alone(read, runtime, built):
    url, _ = await runtime(RSS.format(built=built).encode("latin-1"), content_type="text/html")
    expected = "## Café & co\nhttp://a.test/1\nMon, 01 Mar 2027 10:00:00 GMT\nOpen again"
    assert await read(url=url) == expected


async def test_atom_in_gzip(read, runtime):
    url, _ = await runtime(gzip.compress(ATOM.encode()), content_encoding="gzip")
    assert await read(url=url) == "## a < b\nhttp://a.test/2\n2027-03-01T10:00:00Z\nBody"


async def test_headers_stay_with_their_origin_and_proxies_are_ignored(read, runtime, monkeypatch):
    proxy, proxied = await runtime()
    monkeypatch.setenv("HTTP_PROXY", proxy)
    final, there = await runtime(b'{"a": "<b>"}', content_type="application/json")
    url, here = await runtime(status=302, location=final)
    assert await read(url=url, headers={"X-Key": "mine"}) == '{"a": "<b>"}'
    assert ["mine" in here[0], "mine" in there[0], proxied] == [True, False, []]


@pytest.mark.parametrize(
    ("first", "then", "same"),
    [
        ("http://a.test/", "https://a.test/x", True),
        ("https://a.test/", "http://a.test/", False),
        ("https://a.test/", "https://b.a.test/", False),
    ],
)
def test_same_site(first, then, same):
    assert same_site(httpx.URL(first), httpx.URL(then)) is same


@pytest.mark.parametrize(
    ("reply", "retry_at"),
    [
        ({"status": 503}, 1060),
        ({"status": 429, "retry_after": "7"}, 1007),
        ({"status": 503, "retry_after": "Thu, 01 Jan 1970 00:20:00 GMT"}, 1200),
        ({"body": b"half", "content_length": "99"}, 1060),
        ({"body": b"slow", "stall": True}, 1060),
        ({"status": 404}, None),
        ({"status": 302, "location": "/p"}, None),
        ({"status": 302, "location": "ftp://127.0.0.1/"}, None),
        ({"body": PNG}, None),
        ({"body": b"<br>" * 500_000, "content_type": "text/html"}, None),
        ({"body": b"<rss><channel"}, None),
        ({"body": b"\x0b", "content_encoding": "br"}, None),
        ({"body": gzip.compress(b"x" * 21 * 2**20, 1), "content_encoding": "gzip"}, None),
    ],
)
async def test_only_a_site_that_is_down_is_waited_for(read, runtime, reply, retry_at):
    url, _ = await runtime(**reply)
    with pytest.raises(Failed) as caught:
        await read(url=url, timeout="300ms" if "stall" in reply else "1m")
    assert (caught.value.retry_at if isinstance(caught.value, NotNow) else None) == retry_at
    assert "hush" not in str(caught.value)


async def test_images_are_typed_by_content(read, runtime, tmp_path):
    (tmp_path / "a.jpg").write_bytes(PNG)
    (tmp_path / "b.png").write_text("<html>Not found")
    url, _ = await runtime(PNG)
    assert await read(image="a.jpg") == await read(image=url) == Image(PNG, "image/png")
    with pytest.raises(Failed, match="not a picture"):
        await read(image="b.png")


async def test_a_proxy_in_the_env_file_is_used(read, runtime, tmp_path):
    url, _ = await runtime(b"Hi")
    with serving(AnyProxy) as proxy:
        (tmp_path / ".env").write_text(f"ALL_PROXY=socks5://{proxy.address}")
        assert await read(url=url.replace("127.0.0.1", "site.invalid")) == "Hi"
    assert proxy.seen == [("site.invalid", None)]


async def test_fetches_share_a_connection(read):
    with serving(Hello) as server:
        assert [await read(url=f"http://{server.address}/") for _ in range(10)] == ["Hi"] * 10
    assert len(set(server.seen)) < 5


@pytest.mark.parametrize(
    ("body", "kind", "if_nonempty"),
    [
        ("", "text/html", ""),
        (" \n", "application/json", ""),
        ("<html><title>App</title><div id=root></div><script>x()</script>", "text/plain", None),
        ("<body><noscript>Turn scripts on.</noscript><script src=a></script>", "text/html", None),
        ("<div>Loading…</div><script src=a></script>", "text/html", None),
    ],
)
async def test_a_page_with_no_text_fails(read, runtime, body, kind, if_nonempty):
    url, _ = await runtime(body.encode(), content_type=kind)
    with pytest.raises(Failed, match="no text"):
        await read(url=url)
    if if_nonempty is None:
        with pytest.raises(Failed, match="no text"):
            await read({"when": "nonempty"}, url=url)
    else:
        assert await read({"when": "nonempty"}, url=url) == if_nonempty


async def test_an_answer_that_there_is_nothing_is_no_failure(read, runtime):
    for reply in {"status": 204}, {"body": b"<rss><channel><title>T</title></channel></rss>"}:
        assert await read(url=(await runtime(**reply))[0]) == ""


@pytest.fixture(params=["file", "command", "url"])
def read_bytes(request, read, runtime, tmp_path):
    async def read_bytes(data):
        (tmp_path / "data").write_bytes(data)
        places = {"file": "data", "command": "cat data", "url": (await runtime(data))[0]}
        return await read(**{request.param: places[request.param]})

    return read_bytes


async def test_every_source_reads_other_encodings_and_refuses_other_bytes(read_bytes):
    text = "Счёт оплачен. Остаток: 500 руб."
    assert await read_bytes(text.encode("cp1251")) == text
    for data in b"%PDF-1.4\n1 0 obj\n<< >>\nendobj\n", gzip.compress(text.encode(), mtime=0):
        with pytest.raises(Failed, match=r"not text|damaged PDF"):
            await read_bytes(data)


async def test_a_pattern_gives_each_file_once(read, tmp_path):
    for name in "notes/z/a.md", "notes/.hidden/b.md", "away/c.md", "beside.md":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    links = {"me": ".", "again": ".", "up": "..", "a": "z", "b.md": "z/a.md", "far": "../away"}
    for name, target in {**links, "loop": "loop"}.items():
        (tmp_path / "notes" / name).symlink_to(target)
    expected = "==> notes/far/c.md <==\nx\n\n==> notes/z/a.md <==\nx\n"
    for pattern in "notes/**/*.md", "notes/**", "n*/**/**/*.md":
        assert await read(file=pattern) == expected


async def test_a_read_names_its_files_and_an_error_its_quotes(tmp_path, read):
    (tmp_path / "real.txt").write_text("x")
    (tmp_path / "link.md").symlink_to("real.txt")
    job = Job(name="j", inputs={"x": {"file": "*.md"}})
    got = await read_source(load_home(tmp_path, {}), job, "x", job.inputs["x"], 0)
    assert got.files == ((tmp_path / "real.txt").resolve(),)
    (tmp_path / "merger.md").write_bytes(PNG)
    with pytest.raises(Failed) as caught:
        await read(file="*.md")
    assert caught.value.quotes == ("merger.md",)


async def test_a_stuck_disk_takes_one_thread_and_no_pool(read, monkeypatch):
    freed, stuck = threading.Event(), []

    def hang(root, name, into, unwanted):
        stuck.append(threading.current_thread())
        freed.wait(60)
        into.extend(b"x")
        return 1

    monkeypatch.setattr(files, "copy_file", hang)
    for _ in range(2):
        with pytest.raises(Failed, match="could not be read within"):
            await read({"timeout": "1s"}, file="tiercron.yaml")
    assert [thread.name for thread in stuck] == ["tiercron-blocking"]
    freed.set()
    assert await read(file="tiercron.yaml") == "x"


def test_a_stuck_thread_does_not_hold_up_the_exit():
    script = (
        "import asyncio, time; from tiercron.core.threads import on_own_thread;"
        "asyncio.run(asyncio.wait_for(on_own_thread(1, lambda _: time.sleep(999)), 0.01))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.stderr.endswith(b"TimeoutError\n")


JWT = ".".join(
    ["eyJ" + "hbGciOiJIUzI1NiJ9", "eyJ" + "zdWIiOiIxMjM0NTY3In0", "dBjftJeZ4CVPmB92K27u"]
)


@pytest.mark.parametrize(
    ("link", "cut"),
    [
        (f"a.test/p?id=7&view_token={JWT}&x=1", "a.test/p?id=7&view_token=REDACTED&x=1"),
        (f"a.test/p_(1)/{JWT}/q#top", "a.test/p_(1)/REDACTED/q#top"),
        (f"a.test/w_1,h_2/p#access_token={JWT}", "a.test/w_1,h_2/p#access_token=REDACTED"),
        ("ana:" + "w1nter42@a.test/p?id=7", "a.test/p?id=7"),
        ("a.test/f?sig=" + "aB3dE5gH7jK9mN1pQ%3D&sp=r", "a.test/f?sig=REDACTED&sp=r"),
        ("a.test/f?AWSAccessKeyId=AKIA" + "Q7W3E5R7T9Y1U3I5", "a.test/f?AWSAccessKeyId=REDACTED"),
    ],
)
async def test_a_strangers_token_is_cut_out_of_a_link(read, runtime, link, cut):
    link = f"https://{link}"
    escaped = link.replace("&", "&amp;")
    for body, kind in (
        (f"See {link}.", "text/plain"),
        (json.dumps([link]).replace("/", "\\/").replace("&", "\\u0026"), "application/json"),
        (f"<a href='{escaped}'>More</a>", "text/html"),
        (f"<rss><channel><item><link>{escaped}</link></item></channel></rss>", "text/xml"),
    ):
        url, _ = await runtime(body.encode(), content_type=kind)
        text = await read(url=url)
        assert not find(text)
        assert f"https://{cut}" in (json.loads(text) if "json" in kind else text)
        assert find(await read({"command": "cat"}, url=url))


async def test_other_secrets_in_a_page_are_still_found(read, runtime):
    remember(own := "own-" + "7f3a9c1e5b2d8f40")
    link = f"https://a.test/?token={JWT}"
    for body in f"{link} {JWT}", f"{link},{JWT}", f"https://a.test/?token={own}":
        assert find(await read(url=(await runtime(body.encode()))[0]))
