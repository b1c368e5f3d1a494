"""The `files` toolset: what it reads, and what it never shows."""

import os
import re
import socket
from io import BytesIO

import pytest
from PIL import Image

from tests.support.documents import pdf, word, workbook
from tests.support.homes import KEYS
from tiercron.core.errors import Failed
from tiercron.runs.tools import file_search
from tiercron.runs.tools.file_search import PAGE
from tiercron.runs.tools.toolset import MOST_SHOWN, Effect
from tiercron.store import marks

FILLER = "".join(f"line {number} of the filler\n" for number in range(3000))
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0" + "k1L2m3N4o5P6q7R8"


@pytest.fixture
def docs(folder):
    folder.write("docs/a.txt", "alpha\nbeta\n")
    folder.write("docs/sub/b.py", "gamma = 1\nBeta = 2")
    folder.write("outside.txt", "not for the model")
    return folder.root / "docs"


async def pages(tools, name, **arguments):
    found, offset = [], 0
    while True:
        text = await tools.text(name, offset=offset, **arguments)
        assert len(text) < MOST_SHOWN
        more = re.search(r"\n\[[^\n]*offset=(\d+)\.\]$", text)
        found.append(text[: more.start()] if more else text)
        if not more:
            return found
        offset = int(more[1])


async def test_it_lists_reads_and_searches(grant, docs):
    tools = await grant({"files": "docs"})
    offered = await tools.offered()
    assert {each.effect for each in offered.values()} == {Effect.READS}
    assert offered["read_file"].tool.schema["required"] == ["path"]
    assert await tools.text("list_files") == "a.txt\nsub/\nsub/b.py"
    for glob in "*.py", "**/*.py", "sub/*", "b.py":
        assert await tools.text("list_files", glob=glob) == "sub/b.py"
    for path in "a.txt", "./sub/../a.txt", str(docs / "a.txt"):
        assert await tools.text("read_file", path=path) == "alpha\nbeta\n"
    assert await tools.text("read_file", path="a.txt", line=2) == "beta\n"
    assert "2 lines" in await tools.refusal("read_file", path="a.txt", line=3)
    found = await tools.text("search_files", pattern="(?i)^beta")
    assert found == "a.txt:2: beta\nsub/b.py:2: Beta = 2"
    assert await tools.text("search_files", pattern="$", path="a.txt") == (
        "a.txt:1: alpha\na.txt:2: beta"
    )
    assert await tools.text("search_files", pattern="delta") == "No line matches."
    assert "not valid" in await tools.refusal("search_files", pattern="(?<=a")
    assert "is a folder" in await tools.refusal("read_file", path="sub")
    assert "there is no c.txt" in await tools.refusal("read_file", path="c.txt")
    assert not tools.mark


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        ("*.{py,txt}", "a.txt sub/b.py"),
        ("./**/*.{py, {md,csv}}", "sub/b.py x,y.md"),
        ("*.txt, *.py", "a.txt sub/b.py"),
        ("!*.{py,md}", "a.txt sub/"),
        ("*.*,!sub/*", "a.txt x,y.md"),
        ("x,y.md", "x,y.md"),
    ],
)
async def test_globs_as_models_write_them(grant, folder, docs, glob, names):
    folder.write("docs/x,y.md", "delta")
    tools = await grant({"files": "docs"})
    assert sorted((await tools.text("list_files", glob=glob)).split()) == names.split()


async def test_a_glob_that_matches_nothing_or_too_much_is_told_of(grant, docs):
    tools = await grant({"files": "docs"})
    said = await tools.text("search_files", pattern="alpha", glob="*.(txt|py)")
    assert "No name matches the glob" in said
    assert "over 100 choices" in await tools.refusal("list_files", glob="{a,b}" * 30)


async def test_a_missing_folder_fails_the_run(grant):
    for path, cause in ("gone", "there is no folder"), ("state", "no tool may see"):
        with pytest.raises(Failed, match=f"tools.files: .*{cause}"):
            await (await grant({"files": path})).offered()


async def test_no_path_leaves_the_folder(grant, docs):
    (docs / "link").symlink_to("../outside.txt")
    (docs / "up").symlink_to("..")
    (docs / "loop").symlink_to("loop")
    (docs / "inside").symlink_to("sub/b.py")
    (docs.parent / "docs2").mkdir()
    (docs.parent / "docs2/x").write_text("not for the model")
    os.mkfifo(docs / "pipe")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(docs / "s"))
    tools = await grant({"files": "docs"})
    outside = str(docs.parent / "outside.txt")
    paths = "../outside.txt", outside, "link", "up/outside.txt", "up", "..", "../docs2/x", "../no"
    for path in *paths, "loop", "pipe", "s", "a\0", "\ud800", "x" * 4000:
        for name in "read_file", "list_files", "search_files":
            cause = await tools.refusal(name, path=path, pattern="model")
            assert "outside the folder" in cause or path not in paths
    assert await tools.text("list_files") == "a.txt\ninside\nsub/\nsub/b.py"
    assert await tools.text("search_files", pattern="model") == "No line matches."
    assert "gamma" in await tools.text("read_file", path="inside")


@pytest.mark.parametrize("swapped", ["sub/b.py", "sub", "."])
async def test_a_link_swapped_in_after_the_check_leads_nowhere(
    grant, folder, docs, monkeypatch, swapped
):
    folder.write("other/sub/b.py", "not for the model")
    tools, resolve = await grant({"files": "docs"}), os.path.realpath
    await tools.offered()

    def resolve_and_swap(path, **options):
        real = resolve(path, **options)
        if "sub/../sub" in str(path):
            (docs / swapped).rename(folder.root / "moved")
            (docs / swapped).symlink_to(folder.root / "other" / swapped)
        return real

    monkeypatch.setattr(os.path, "realpath", resolve_and_swap)
    assert "cannot be read" in await tools.refusal("read_file", path="sub/../sub/b.py")


@pytest.mark.parametrize("swapped", ["sub", "sub/c.py", "a secret for sub/c.py"])
async def test_what_is_swapped_in_during_a_search_is_not_searched(
    grant, folder, docs, monkeypatch, swapped
):
    folder.write("docs/sub/c.py", "delta")
    folder.write("other/sub/c.py", "not for the model")
    tools, read = await grant({"files": "docs"}), file_search.file_text

    def read_and_swap(name, *rest):
        if name == "sub/b.py" and "secret" in swapped:
            (folder.root / "other/sub/c.py").rename(folder.root / ".env")
            (docs / "sub/c.py").unlink()
            os.link(folder.root / ".env", docs / "sub/c.py")
        elif name == "sub/b.py":
            (docs / swapped).rename(folder.root / "moved")
            (docs / swapped).symlink_to(folder.root / "other" / swapped)
        return read(name, *rest)

    monkeypatch.setattr(file_search, "file_text", read_and_swap)
    found = await tools.text("search_files", pattern="gamma|model")
    assert "gamma" in found
    assert "model" not in found


async def test_a_search_that_fills_its_page_leaves_no_folder_open(grant, folder, docs):
    for name in "cde":
        folder.write(f"docs/sub/{name}.txt", FILLER)
    tools = await grant({"files": "docs"})
    assert "offset=" in await tools.text("search_files", pattern="filler")
    opened = (os.path.realpath(f"/dev/fd/{number}") for number in os.listdir("/dev/fd"))
    assert not [path for path in opened if path.startswith(str(docs))]


@pytest.mark.parametrize("top", [".", ".."])
async def test_the_homes_secrets_are_hidden_under_every_name(grant, folder, top):
    root = folder.root
    (root / ".env").rename(root / "keys.txt")
    (root / ".env").symlink_to("keys.txt")
    folder.write(".env.old", "A1=hidden")
    folder.write("token.txt", "hidden-token")
    folder.write("state/deep/note", "hidden")
    folder.settings(providers={"b": {"key_env": None, "key_file": "token.txt"}})
    os.link(root / "keys.txt", root / "hard")
    os.link(root / "state/deep/note", root / "harder")
    (root / "soft").symlink_to("state")
    tools, prefix = await grant({"files": top}), "home/" * (top == "..")
    names = ".env keys.txt .env.old token.txt hard harder tiercron.yaml state soft/deep/note"
    for name in *names.split(), "state/tiercron.db", "jobs/../.env":
        for tool in "read_file", "list_files", "search_files":
            assert "no tool may see" in await tools.refusal(tool, path=prefix + name, pattern=".")
    listed = await tools.text("list_files", path=prefix)
    assert listed.split() == [f"{prefix}jobs/", f"{prefix}jobs/agent.yaml"]
    assert await tools.text("search_files", pattern="A1|hidden|base_url") == "No line matches."


async def test_encodings_documents_and_pictures(grant, docs):
    text = "Die Größe der Tür ist für Müller schön, sagte der Bäcker über die Straße.\n"
    Image.new("L", (2, 2)).save(picture := BytesIO(), "PNG")
    files = {
        "latin": text.encode("cp1252"),
        "wide": text.replace("\n", "\r\n").encode("utf-16"),
        "bom": text.encode("utf-8-sig"),
        "p.pdf": pdf("Müller pays"),
        "w.docx": word("Müller writes"),
        "x.xlsx": workbook(Sheet=[["name"], ["Müller"]]),
        "picture": picture.getvalue(),
        "binary": bytes(range(256)) * 9,
        "empty": b"",
    }
    for name, data in files.items():
        (docs / name).write_bytes(data)
    with open(docs / "huge", "wb") as huge:
        huge.truncate(2**36)
    tools = await grant({"files": "docs"})
    for name in "latin", "wide", "bom":
        assert await tools.text("read_file", path=name) == text
    assert "Müller pays" in await tools.text("read_file", path="p.pdf")
    assert (await tools("read_file", path="picture")).images[0].mime_type == "image/png"
    assert "empty" in await tools.text("read_file", path="empty")
    assert "is not text" in await tools.refusal("read_file", path="binary")
    assert "limit of 20 MiB" in await tools.refusal("read_file", path="huge")
    *hits, note = (await tools.text("search_files", pattern="Müller")).splitlines()
    assert {hit.split(":")[0] for hit in hits} == set(list(files)[:6])
    assert "not searched" in note and "3, such as huge" in note


async def test_pages_add_up_to_the_whole(grant, docs):
    text = FILLER + "é" * 60_000 + "needle" + "x" * 999 + "\nend"
    (docs / "long").write_text(text)
    names = [f"{number:03}{'n' * 200}" for number in range(250)]
    for name in names:
        (docs / "sub" / name).touch()
    tools = await grant({"files": "docs"})
    assert "".join(await pages(tools, "read_file", path="long")) == text
    listed = "\n".join(await pages(tools, "list_files", path="sub", glob="*n"))
    assert listed.split() == [f"sub/{name}" for name in names]
    found = "\n".join(await pages(tools, "search_files", pattern="filler")).splitlines()
    assert found == [f"long:{n + 1}: line {n} of the filler" for n in range(3000)]
    hit = await tools.text("search_files", pattern="needle|(é+)+y")
    assert "needle" in hit and len(hit) < 500


async def test_a_huge_tree_is_cut_short_and_says_so(grant, folder, docs, monkeypatch):
    folder.write("docs/.git/config", "gamma")
    tools = await grant({"files": "docs"})
    assert ".git/config" not in await tools.text("search_files", pattern="gamma")
    assert await tools.text("list_files", path=".git") == ".git/config"
    monkeypatch.setattr(file_search, "MOST_SEARCHED", 5)
    assert "Stopped after" in await tools.text("search_files", pattern="gamma")
    monkeypatch.setattr(file_search, "MOST_ENTRIES", 2)
    assert "Stopped after 2 names" in await tools.text("list_files")


PARTS = [("read_file", {"path": "f", "offset": 30_000}), ("search_files", {"pattern": "e 1500 "})]


@pytest.mark.parametrize(("name", "arguments"), PARTS)
async def test_a_part_is_as_sensitive_as_a_marking_makes_the_file(
    grant, folder, docs, name, arguments
):
    folder.settings(sensitivity={"patterns": ["Project Owl"]})
    for head, why in ("CONFIDENTIAL", "marking"), ("Project Owl", "pattern 1"), (TOKEN, None):
        (docs / "f").write_text(f"{head}\n{FILLER}")
        tools = await grant({"files": "docs"})
        assert head not in await tools.text(name, **arguments)
        assert why in tools.mark if why else not tools.mark


async def test_a_secret_cut_in_two_does_not_get_out(grant, docs):
    for secret in TOKEN, KEYS["A1"]:
        (docs / "f").write_text("x" * (PAGE - 11) + f" {secret} " + "y" * 99)
        for offset in 0, PAGE - 1:
            tools = await grant({"files": "docs"})
            await tools.text("read_file", path="f", offset=offset)
            assert tools.mark
        tools = await grant({"files": "docs"}, sensitive="redact")
        assert secret[:8] not in "".join(await pages(tools, "read_file", path="f"))
        assert not tools.mark
    tools = await grant({"files": "docs"}, sensitive=False)
    assert KEYS["A1"][:8] not in "".join(await pages(tools, "read_file", path="f"))


async def test_a_hit_inside_a_private_key_is_sensitive(grant, docs):
    ends = (f"-----{end} RSA PRIVATE" + " KEY-----" for end in ("BEGIN", "END"))
    (docs / "f").write_text(("\n" + "MIIEowIBAAKCAQEA" * 4 + "\n" + "Zq8x" * 16 + "\n").join(ends))
    tools = await grant({"files": "docs"})
    await tools.text("search_files", pattern="Zq8x")
    assert "a private key" in tools.mark


@pytest.mark.parametrize(("name", "arguments"), [("read_file", {"path": "alias"}), *PARTS[1:]])
async def test_a_file_that_a_sensitive_job_delivered_passes_on_its_mark(
    grant, docs, name, arguments
):
    (docs / "alias").symlink_to("f")
    (docs / "f").write_text("line 1500 is public")
    tools = await grant({"files": "docs"})
    await tools.text(name, **arguments)
    await tools.run.runtime.store.write(marks.add_files, [("docs/f", "payroll", ())])
    (docs / "f").write_text("line 1500 is private")
    await tools.text("read_file", path="a.txt")
    assert not tools.mark
    await tools.text(name, **arguments)
    assert "the sensitive job payroll" in tools.mark
