"""What a format leaves out of a list: markings around the items, and repeated items."""

import asyncio
import io
import json
from zipfile import ZipFile

import pytest

from tests.runs.test_item_sources import site  # noqa: F401
from tests.runs.test_items import CARD, add_local_model, asked
from tests.support.formats import as_bytes, workbook
from tests.support.hand import Hand
from tests.support.night import Night, virtual
from tiercron.runs.preview import dry_run

TABLE = [["id", "name", "pay"], [1, "Ann", 90], [2, "Bo", 10]]
CSV = "id,name,pay\n1,Ann,90\n2,Bo,10\n"
LIST = [{"name": "Ann"}, {"name": "Bo"}]
PATH = {"json_path": "data.rows"}
TOKEN = "ghp" + "_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"


def document(inner=(), **outer):
    return json.dumps({"data": {"rows": LIST} | dict(inner)} | outer)


def rss(own):
    items = "".join(f"<item><guid>{n}</guid><title>{n}</title></item>" for n in ("Ann", "Bo"))
    return f'<rss version="2.0"><channel>{own}{items}</channel></rss>'


def json_feed(**own):
    items = [{"id": "Ann", "title": "Ann"}, {"id": "Bo", "title": "Bo"}]
    return json.dumps({"version": "https://jsonfeed.org/version/1.1", "items": items} | own)


def sheet_called(name):
    with ZipFile(io.BytesIO(workbook(TABLE))) as old, ZipFile(data := io.BytesIO(), "w") as new:
        for part in old.namelist():
            new.writestr(part, old.read(part).replace(b'"S1"', f'"{name}"'.encode()))
    return data.getvalue()


def job(night, name, data, source=(), each=True, **fields):
    (night.root / name).write_bytes(as_bytes(data))
    night.sim.answer(lambda got: "fine")
    inputs = {"t": {"file": name, "only_new": True} | dict(source)}
    how = {"for_each": "t", "prompt": "{{ item }}"} if each else {"prompt": "{{ inputs.t }}"}
    night.job(**{"inputs": inputs} | how | fields)


async def once(night):
    async with night.engine() as engine:
        return await Hand(engine).run()


MARKED = {
    "title": ("a.csv", "CONFIDENTIAL\n\n" + CSV, {}),
    "title in two cells": ("a.csv", "Classification:,Secret,\n\n" + CSV, {}),
    "pattern": ("a.csv", "Pay for Project Heron\n\n" + CSV, {}),
    "header": ("a.csv", CSV.replace("pay", "pay (strictly confidential)"), {}),
    "footer": ("a.csv", CSV + "CONFIDENTIAL,,\nPage 1,,\n", {}),
    "footer of one cell": ("a.csv", CSV + "Confidential\n", {"key": "id"}),
    "footer without a key": ("a.csv", CSV + "Confidential,,\n", {"key": "name"}),
    "pattern in a footer": ("a.csv", CSV + "\nMade for Project Heron\n", {}),
    "one column": ("a.csv", "CONFIDENTIAL\nAnn\nBo\n", {}),
    "lines": ("a.txt", "\n** CONFIDENTIAL **\nAnn\nBo\n", {"format": "lines"}),
    "longer stamp": ("a.txt", "Confidential - do not share\nAnn\n", {"format": "lines"}),
    "sheet title": ("a.xlsx", workbook([["CONFIDENTIAL"], [], *TABLE]), {}),
    "cover": ("a.xlsx", workbook([["Pay of all staff"], ["CONFIDENTIAL"]], TABLE), {}),
    "later sheet": ("a.xlsx", workbook(TABLE, [["Notes", "TLP:RED"]]), {}),
    "hidden sheet": ("a.xlsx", workbook(TABLE, [["CONFIDENTIAL"]], hidden=[2]), {}),
    "sheet name": ("a.xlsx", sheet_called("Confidential"), {}),
    "json": ("a.json", document(tlp="TLP:RED"), PATH),
    "json inside": ("a.json", document({"meta": {"stamp": "CONFIDENTIAL"}}), PATH),
    "jsonl": ("a.jsonl", f"{document()}\n{document(classification='secret')}", PATH),
    "feed title": ("a.rss", rss("<title>CONFIDENTIAL</title>"), {}),
    "feed about": ("a.rss", rss("<description>&lt;p>RESTRICTED&lt;/p></description>"), {}),
    "feed rights": ("a.rss", rss("<copyright>TLP:AMBER</copyright>"), {}),
    "json feed": ("a.json", json_feed(description="TLP:RED"), {}),
}


@pytest.mark.parametrize("each", [True, False])
@pytest.mark.parametrize("case", MARKED)
@virtual
async def test_a_marking_around_the_items_marks_them_all(night, case, each):
    night.settings(sensitivity={"patterns": ["Project Heron"]})
    job(night, *MARKED[case], each=each)
    run = await once(night)
    assert (run.status, asked(night)) == ("blocked", [])
    assert "around the items of input t" in run.sensitive_reason


@virtual
async def test_the_local_model_gets_the_marked_items(night):
    add_local_model(night)
    job(night, *MARKED["title"])
    run = await once(night)
    assert (run.status, run.items_ok, run.model) == ("ok", 2, "lab/l")


@pytest.mark.parametrize(
    "case",
    [
        ("a.json", document(next_token=TOKEN, password="hunter2-Xy9", card=CARD), PATH),
        ("a.csv", f"Statement of card {CARD}\n\n{CSV}", {}),
    ],
)
@virtual
async def test_secrets_that_are_never_sent_mark_nothing(night, case):
    job(night, *case)
    run = await once(night)
    assert (run.status, run.sensitive_reason, len(asked(night))) == ("ok", None, 2)


@pytest.mark.parametrize(
    "case",
    [
        ("a.csv", CSV.replace("Bo", "CONFIDENTIAL"), {}),
        ("a.txt", "Bo says that this is strictly confidential\nAnn\n", {"format": "lines"}),
        ("a.txt", "Ann\nCONFIDENTIAL\n", {"format": "lines"}),
        ("a.json", document().replace("Bo", "TLP:RED"), PATH),
        ("a.rss", rss("").replace("<title>Bo", "<title>TLP:RED"), {}),
    ],
)
@virtual
async def test_a_marking_in_an_item_marks_it_alone(night, case):
    job(night, *case)
    assert (await once(night)).status == "partial"
    (text,) = asked(night)
    assert "Ann" in text


@virtual
async def test_a_retry_keeps_the_mark_until_the_job_says_otherwise(night):
    job(night, *MARKED["title"])
    async with night.engine() as engine:
        hand = Hand(engine)
        await hand.run()
        job(night, "a.csv", CSV)
        run = await hand.retry(1)
        assert (run.status, (await hand.replay(run)).status) == ("blocked", "blocked")
        assert asked(night) == []
        job(night, "a.csv", CSV, sensitive=False)
        assert (await hand.retry(1)).status == "ok"
    assert len(asked(night)) == 2


@virtual
async def test_items_that_are_carried_over_keep_the_mark(night):
    job(night, *MARKED["feed rights"], each=False)
    await once(night)
    job(night, "a.rss", '<rss version="2.0"><channel></channel></rss>', each=False)
    assert ((await once(night)).status, asked(night)) == ("blocked", [])


async def test_a_marking_on_a_later_page_marks_the_earlier_ones(tmp_path, site):  # noqa: F811
    night = Night(tmp_path / "home", asyncio.get_running_loop())  # Real time, for a real server.
    night.settings(targets=None)  # Only virtual time stands in for the network under Apprise.
    last = json.dumps({"data": {"rows": []}, "tlp": "TLP:RED"}).encode()
    url, _ = site({"/1": (document().encode(), {"Link": '</2>; rel="next"'}), "/2": last})
    night.job(inputs={"t": {"url": f"{url}/1"} | PATH}, for_each="t", prompt="{{ item }}")
    run = await once(night)
    assert run.status == "blocked" and "around the items" in run.sensitive_reason


@pytest.mark.parametrize(
    ("case", "note"),
    [
        (
            ("a.csv", CSV + "1,Ann,90\n" * 2, {}),
            "2 repeated items of input t count once; give it a `key` to tell them apart",
        ),
        (
            ("a.txt", "Ann\nBo\nAnn\n", {"format": "lines"}),
            "1 repeated item of input t counts once",
        ),
        (("a.csv", CSV + "1,Ann,90\n", {"key": "id"}), None),
        (("a.rss", rss("<item><guid>Bo</guid><title>Bo</title></item>"), {}), None),
        (("a.csv", CSV, {"file": "*.csv", "format": "csv"}), None),
    ],
)
@virtual
async def test_repeats_within_a_file_are_noted(night, case, note):
    night.write("b.csv", CSV)
    job(night, *case)
    run = await once(night)
    assert (run.items_ok, run.reason or None) == (2, note)


@pytest.mark.parametrize(("cell", "status"), [("CONFIDENTIAL", "blocked"), ("Lookups", "ok")])
@virtual
async def test_a_hidden_sheet_of_a_document_is_not_sent_but_may_mark_it(night, cell, status):
    job(night, "a.xlsx", workbook(TABLE, [[cell]], hidden=[2]), {"only_new": False}, each=False)
    assert (await once(night)).status == status
    assert cell not in "".join(asked(night))


@pytest.mark.parametrize("column", ["Confidential", "CONFIDENTIAL", "confidential"])
@pytest.mark.parametrize("prompt", ["{{ item }}", "Judge it."])
@virtual
async def test_a_column_called_confidential_marks_the_rows_that_do_not_say_no(
    night, column, prompt
):
    job(night, "a.csv", f"{column},name\nNo,Ann\nyes,Bo\nask HR,Cy\n", prompt=prompt)
    run = await once(night)
    assert (run.items_ok, run.items_blocked) == (1, 2) and "Ann" in asked(night)[0]


@pytest.mark.parametrize(
    ("text", "count", "note"),
    [
        ("apple\npear\nplum\n", 2, "input t: line 1 is taken as the names of the columns"),
        ("Ann,Oslo\nBo,Rome\n", 1, "input t: line 1 is taken as the names of the columns"),
        ("Ann,open\nBo,open\n", 2, "input t: no line names the columns"),
        ("Name,Stadt\nBo,Rome\n", 1, ""),
        ("Wer,Betrag\nBo,12\n", 1, ""),
    ],
)
@virtual
async def test_a_layout_that_is_not_certain_is_said(night, text, count, note):
    job(night, "a.csv", text)
    async with night.engine() as engine:
        preview = await dry_run(engine.runtime, engine.gateway, Hand(engine).job())
    run = await once(night)
    assert run.items_ok == count and (run.reason or "") == "".join(preview.notes)
    assert run.reason.startswith(note) if note else not run.reason


@pytest.mark.parametrize(
    ("before", "page", "told"),
    [
        ([], "<h1>Desk</h1><form><input type=password></form>", "it is a login page"),
        ([], "<p>Please sign in to go on.</p>", "it is a login page"),
        ([rss("")], "<p>Just a moment</p>", "it gave a list before"),
        ([json.dumps(LIST)], "<p>Just a moment</p>", "it gave a list before"),
        ([], "<a href='/in'>Sign in</a><p>All is well.</p>", None),
    ],
)
async def test_a_page_in_place_of_a_list_fails_its_source(tmp_path, site, before, page, told):  # noqa: F811
    night = Night(tmp_path / "home", asyncio.get_running_loop())  # Real time, for a real server.
    night.settings(targets=None)  # Only virtual time stands in for the network under Apprise.
    html = f"<html><body>{page}</body></html>".encode(), {"Content-Type": "text/html"}
    url, _ = site({"/x": [*map(str.encode, before), html, html]})
    night.job(inputs={"t": {"url": f"{url}/x", "only_new": True}})
    ended = [await once(night) for _ in range(len(before) + 2)]
    if told:
        assert all(run.status == "failed" and told in run.reason for run in ended[-2:])
    else:
        assert [run.status for run in ended] == ["ok", "skipped"]
