import asyncio
import json
import os
from contextlib import AsyncExitStack, ExitStack, nullcontext
from datetime import UTC, datetime
from hashlib import sha256
from http.server import BaseHTTPRequestHandler

import pytest

from tests.core.network import serving
from tests.support.documents import SCAN, pdf, word, workbook
from tiercron.config.home import load_home
from tiercron.config.job import Job
from tiercron.core.errors import Failed, NotNow
from tiercron.runs import templates
from tiercron.runs.inputs import file_items, retrying, urls
from tiercron.runs.inputs.item_sources import read_items
from tiercron.runs.inputs.sources import read_source
from tiercron.runs.memory import Intake, Memory, RunMemory

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


class Reader:
    """Reads inputs of one home, and is the sink of their items."""

    def __init__(self, root):
        (root / "tiercron.yaml").write_text("timezone: UTC")
        self.home, self.done = load_home(root, {"PATH": os.environ["PATH"]}), set()

    def around(self, *_):
        pass

    first_line = assumed = repeated = around

    def wants(self, key):
        assert key not in self.asked
        self.asked.append(key)
        return key not in self.done

    def add(self, item):
        assert item.key == self.asked[-1]
        self.items.append(item)

    async def __call__(self, job=None, **spec):
        self.asked, self.items = [], []
        self.listed = await self._read(read_items, job, spec, self)
        return [item.value for item in self.items]

    async def text(self, **spec):
        return await self._read(read_source, None, spec)

    async def _read(self, read, job, spec, *sink):
        job, home = Job(name="j", inputs={"x": spec}, **job or {}), self.home
        async with AsyncExitStack() as stack, asyncio.timeout(60):
            intake = Intake(RunMemory(Memory(), nullcontext), stack)
            return await read(home, job, "x", job.inputs["x"], 0, home.command_env, intake, *sink)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(retrying, "PAUSES", (0, 0))
    (tmp_path / "in").mkdir()
    return Reader(tmp_path)


class Site(BaseHTTPRequestHandler):
    """A reply is a status, a body, or a body and headers. A list of them is given in turn."""

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["authorization"]))
        reply = self.server.pages.get(self.path, 404)
        reply = reply.pop(0) if isinstance(reply, list) else reply
        body, headers = reply if isinstance(reply, tuple) else (reply, {})
        self.send_response(body if isinstance(body, int) else 200)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if not isinstance(body, int):
            self.wfile.write(body if isinstance(body, bytes) else body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ExitStack() as stack:

        def start(pages):
            server = stack.enter_context(serving(Site))
            server.pages = pages
            return f"http://{server.address}", server.seen

        yield start


def page(*ids, next=None, **fields):
    link = {"link": f'</first>; rel="first", <{next}>; title="a, b"; rel="next last"'}
    return json.dumps([{"id": id, **fields} for id in ids]), link if next else {}


def feed(*titles, title="News"):
    entries = "".join(
        f"<item><title>{t}</title><link>http://a.test/{t}</link></item>" for t in titles
    )
    return f'<rss version="2.0"><channel><title>{title}</title>{entries}</channel></rss>'


async def test_each_file_of_a_pattern_is_an_item_and_a_bad_one_fails_alone(read, tmp_path):
    files = {
        "a.pdf": pdf("Invoice"),
        "b.docx": word("Letter"),
        "c.csv": b"a,b\r\n1,2",
        "d.pdf": pdf(SCAN),
        "e.pdf": pdf("Hidden", encrypt="word"),
        "f.pdf": b"<html>Please sign in</html>",
        "g.bin": PNG,
        "h.txt": b"",
        "~$b.docx": b"\5owner",
    }
    for name, data in files.items():
        (tmp_path / "in" / name).write_bytes(data)
    os.truncate(tmp_path / "in/h.txt", 2**34)
    assert (await read(file="in/*"))[:3] == [
        {"path": "in/a.pdf", "text": "Invoice"},
        {"path": "in/b.docx", "text": "Letter"},
        {"path": "in/c.csv", "text": "a,b\n1,2"},
    ]
    faults = ["no text", "encrypted", "damaged", "not text", "20 MiB"]
    for item, words in zip(read.items[3:], faults, strict=True):
        assert words in item.fault and item.fault.startswith(item.value["path"])
    assert all(item.file == tmp_path.resolve() / item.value["path"] for item in read.items)


async def test_a_done_file_is_not_converted_and_an_edited_one_is_new(read, tmp_path, monkeypatch):
    (tmp_path / "in/a.pdf").write_bytes(pdf("One"))
    await read(file="in/*.pdf")
    read.done = {"in/a.pdf", *read.asked}
    with monkeypatch.context() as patch:
        patch.delattr(file_items, "file_text")
        assert await read(file="in/*.pdf") == []
    (tmp_path / "in/a.pdf").write_bytes(pdf("Two"))
    assert await read(file="in/*.pdf") == await read(file="in/a.pdf") != []
    assert await read(file="in/*.pdf", key="path") == []


async def test_the_limit_is_for_each_file_and_not_the_folder(read, tmp_path):
    for name in "abc":
        (tmp_path / f"in/{name}.txt").write_text(name * 8 * 2**20)
    assert [len(value["text"]) for value in await read(file="in/*")] == [8 * 2**20] * 3


async def test_an_empty_folder_has_no_items_but_a_missing_one_is_an_error(read):
    assert await read(file="in/*.pdf") == await read(file="in/**/*.csv", format="csv") == []
    for name, words in {"out/*": "folder out", "in/a.csv": "no file", "in": "name the"}.items():
        with pytest.raises(Failed, match=f"^input x: .*{words}"):
            await read(file=name)


async def test_the_rows_of_files(read, tmp_path):
    (tmp_path / "in/a.csv").write_text("id,name\nx,Ann\ny,Bo\n")
    (tmp_path / "in/b.jsonl").write_text('{"id": "y", "name": "Bo"}\n{"id": "z"}\n')
    assert [row["name"] for row in await read(file="in/a.csv")] == ["Ann", "Bo"]
    assert (read.listed.format, read.listed.files) == ("csv", (tmp_path.resolve() / "in/a.csv",))
    await read(file="in/*", key="id")
    assert read.asked == ["x", "y", "z"]
    with pytest.raises(Failed, match=r"^input x: in/b\.jsonl: .*`name`"):
        await read(file="in/*", key="name")


async def test_a_damaged_workbook_among_others_fails_alone(read, tmp_path):
    data = workbook(A=[["id", "name"], ["x", "Ann"]])
    (tmp_path / "in/a.xlsx").write_bytes(data[:-60])
    (tmp_path / "in/b.xlsx").write_bytes(data)
    row = {"id": "x", "name": "Ann"}
    assert await read(file="in/*.xlsx", key="id") == [{"path": "in/a.xlsx"}, row]
    assert "damaged" in read.items[0].fault and not read.listed.complete
    assert await read(file="in/b.xlsx") == [row] and read.listed.complete
    with pytest.raises(Failed, match="damaged"):
        await read(file="in/a.xlsx")


async def test_pictures(read, tmp_path):
    (tmp_path / "in/a.png").write_bytes(PNG)
    (tmp_path / "in/b.png").write_text("no")
    assert await read(image="in/*.png") == [{"path": "in/a.png"}, {"path": "in/b.png"}]
    assert read.items[0].image_hash == sha256(PNG).hexdigest()
    assert "not a picture" in read.items[1].fault


async def test_a_command_gives_its_lines(read):
    assert await read(command="echo a; echo; echo b; echo note >&2") == ["a", "b"]
    assert (read.listed.stderr, read.listed.asleep) == ("note\n", False)
    assert await read(command="""echo '{"a": [{"b": 1}]}'""", json_path="a") == [{"b": 1}]
    assert await read(command="true", format="json") == []
    assert await read(command="""echo a; echo '{"wakeAgent": true}'""", gate=True) == ["a"]
    assert await read(command="""echo a; echo '{"wakeAgent": false}'""", gate=True) == []
    assert read.listed.asleep


async def test_pages_are_followed_and_an_item_on_two_counts_once(read, site):
    url, seen = site(
        {
            "/t": page(1, 2, next="/t?p=2;x"),
            "/t?p=2;x": [503, page(2, 3, next="?p=3", edited=True)],
            "/t?p=3": page(4, next="/t"),
        }
    )
    await read(url=f"{url}/t", key="id", headers={"Authorization": "Bearer x"})
    assert read.asked == ["1", "2", "3", "4"]
    assert [login for _, login in seen] == ["Bearer x"] * 4


async def test_large_pages_keep_their_bytes(read, site):
    pages = {f"/{n}": page(n, next=n < 4 and f"/{n + 1}", text=str(n) * 200_001) for n in range(5)}
    read.home.state.mkdir(exist_ok=True)
    url, _ = site(pages)
    assert await read(url=f"{url}/0") == [{"id": n, "text": str(n) * 200_001} for n in range(5)]


async def test_a_list_is_never_cut_silently(read, site, monkeypatch):
    other, asked = site({"/": page(9)})
    pages = {f"/{n}": page(n, next=f"/{n + 1}") for n in range(5)}
    url, _ = site({"/away": page(1, next=f"{other}/"), **pages})
    with pytest.raises(Failed, match="another scheme, host or port"):
        await read(url=f"{url}/away")
    assert not asked
    with pytest.raises(Failed, match="HTTP 404"):
        await read(url=f"{url}/0")
    for limit in "MOST_PAGES", "MOST_BYTES":
        monkeypatch.setattr(urls, limit, 3)
        with pytest.raises(Failed, match="the limit of"):
            await read(url=f"{url}/0")
        assert read.asked == []


async def test_a_server_that_ignores_the_page_number_is_not_asked_for_ever(read, site):
    url, seen = site({f"/{n}": page(1, next=f"/{n + 1}") for n in range(99)})
    with pytest.raises(Failed, match="does not end"):
        await read(url=f"{url}/0")
    assert len(seen) == 26


async def test_pages_behind_a_redirect_to_another_origin_get_no_headers(read, site):
    moved, seen = site({"/1": page(1, next="/2"), "/2": page(2)})
    url, _ = site({"/": (302, {"location": f"{moved}/1"})})
    assert len(await read(url=url, headers={"Authorization": "Bearer x"})) == 2
    assert seen == [("/1", None), ("/2", None)]


async def test_a_page_or_document_that_is_no_list_is_one_item(read, site):
    html = "<html><h1>Prices</h1></html>", {"link": "</2>; rel=next"}
    url, _ = site({"/p?token=hush": html, "/d": pdf("Terms"), "/s": pdf(SCAN)})
    with_login = url.replace("//", "//me:hush@")
    assert await read(url=[f"{with_login}/p?token=hush", f"{url}/d", f"{url}/s"]) == [
        {"url": f"{url}/p", "text": "# Prices"},
        {"url": f"{url}/d", "text": "Terms"},
        {"url": f"{url}/s"},
    ]
    assert "no text" in read.items[2].fault and "hush" not in str(read.asked)


async def test_tokens_in_links_are_cut_unless_the_job_is_sensitive(read, site):
    token = "ghp_" + "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8xC0fL5rUi"
    links = [f"https://a.test/f?token={token[:-1]}{end}" for end in "ab"]
    url, _ = site({"/": json.dumps([{"see": {"link": link}} for link in links])})
    values = await read(url=url, key="see.link")
    assert len(values) == 2 and token[:-1] not in str([values, read.asked])
    assert token[:-1] in str(await read({"sensitive": True}, url=url))


async def test_optional_urls_that_fail_are_left_out_and_named(read, site):
    url, seen = site(
        {
            "/a": [503, feed("one", "two")],
            "/down": 503,
            "/login": "<html>Sign in</html>",
            "/b": feed("two", "three", title="Other"),
        }
    )
    all_of = [f"{url}/{path}" for path in ("a", "down", "gone?key=hush", "login", "b")]
    entries = await read(url=all_of, format="feed", optional=True)
    assert [entry["title"] for entry in entries] == ["one", "two", "three"]
    assert [name for name, _ in read.listed.missing] == [f"127.0.0.1 (URL {n})" for n in (2, 3, 4)]
    assert "hush" not in str(read.listed.missing)
    assert [sum(path.startswith(p) for path, _ in seen) for p in ("/down", "/gone")] == [3, 1]


async def test_nothing_is_added_of_a_url_that_fails_halfway(read, site):
    url, _ = site({"/a": page(1, next="/a2"), "/a2": '[{"id": 2}, {"name": 3}]', "/b": page(4)})
    assert await read(url=[f"{url}/a", f"{url}/b"], key="id", optional=True) == [{"id": 4}]
    assert read.listed.missing[0][1].startswith("page 2: ")


async def test_two_urls_may_not_give_one_key_to_different_items(read, site):
    url, _ = site({"/a": page(1), "/same": page(1), "/other": page(1, name="b")})
    assert await read(url=[f"{url}/a", f"{url}/same"], key="id") == [{"id": 1}]
    with pytest.raises(Failed, match=r"URL 2.*different item with the key 1"):
        await read(url=[f"{url}/a", f"{url}/other"], key="id")


@pytest.mark.parametrize("as_items", [True, False])
@pytest.mark.parametrize(
    ("paths", "optional", "error"),
    [
        ("down gone", True, NotNow),
        ("down picture", True, NotNow),
        ("gone picture", True, Failed),
        ("down", True, NotNow),
        ("good down", False, NotNow),
        ("good down gone", False, Failed),
        ("good picture", False, Failed),
    ],
)
async def test_when_urls_fail_the_input(read, site, as_items, paths, optional, error):
    url, _ = site({"/good": page(1), "/down": 503, "/picture": PNG})
    with pytest.raises(Failed, match=r"^input x: 127\.0\.0\.1") as raised:
        spec = {"url": [f"{url}/{path}" for path in paths.split()], "optional": optional}
        await (read(**spec) if as_items else read.text(**spec))
    assert raised.type is error


async def test_urls_are_fetched_together_and_kept_in_order(read):
    second_came = asyncio.Event()

    async def reply(reader, writer):
        path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
        await second_came.wait() if path == b"/1" else second_came.set()
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + path)
        writer.close()

    async with await asyncio.start_server(reply, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        got = await read.text(url=[f"{url}/1", f"{url}/2"])
    assert got.value == "==> 127.0.0.1 (URL 1) <==\n/1\n\n==> 127.0.0.1 (URL 2) <==\n/2\n"


async def test_as_one_text(read, site, tmp_path):
    html, russian = "<html><b>Hi</b></html>", "да".encode("koi8-r")
    document = pdf("Terms"), {"content-type": "application/pdf"}
    url, _ = site({"/h": html, "/r": russian, "/d": document})
    (tmp_path / "r").write_bytes(russian)
    (tmp_path / "d").write_bytes(word("Letter"))
    assert (await read.text(url=f"{url}/h", format="text")).value == html
    assert (await read.text(file="d")).value == "Letter"
    for spec in {"url": f"{url}/r"}, {"file": "r"}, {"command": "cat r"}:
        assert (await read.text(**spec, encoding="koi8-r")).value == "да"
        assert "да" in str(await read(**spec, encoding="koi8-r"))
    got = await read.text(url=[f"{url}/gone", f"{url}/d"], optional=True)
    assert got.value == "==> 127.0.0.1 (URL 2) <==\nTerms\n"
    assert got.missing == (("127.0.0.1 (URL 1)", "127.0.0.1 answered HTTP 404"),)


def test_each_url_of_a_list_may_name_a_time():
    written = ["http://a.test/{x}", "http://b.test/{{ slot.year }}?since={{ last_ok.year }}"]
    job = Job(name="j", prompt="p", inputs={"x": {"url": written}})
    times = {"slot": datetime(2027, 1, 1, tzinfo=UTC), "last_ok": datetime(2026, 1, 1, tzinfo=UTC)}
    filled = templates.with_times(job.inputs["x"], times)
    assert filled.urls == ("http://a.test/{x}", "http://b.test/2027?since=2026")
    assert templates.looks_back_at(job) == ("last_ok",)
