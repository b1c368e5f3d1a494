"""The page of a run, for runs that have really been made."""

import json
import re

import pytest
from starlette.requests import Request

from tests.agent.test_show import in_order
from tests.cli.test_items import triage
from tests.routing.test_privacy import CARD
from tests.support.agents import tool_call
from tests.support.batches import booked, nightly, with_discounts
from tests.support.night import HOUR, virtual
from tests.web.boards import HOSTILE, open_board, run_job
from tiercron.core.messages import Usage
from tiercron.drill.simulator import Response
from tiercron.drill.simulator.batches import BatchScript
from tiercron.store.wording import money
from tiercron.web.pages import costs, job, run
from tiercron.web.pages.context import Context
from tiercron.web.prose import formatted

PRICES = {"a/m": {"price": {"input": 10, "output": 10}}}
TABLE = "# Night\n\n| Host | Free |\n| --- | --: |\n| [db](https://example.com/?a=1&b=2) | 4% |\n"


def listed(html):
    return [int(n) for n in re.findall(r'href="/runs/1/items/(\d+)"', html)]


def reopen(*statements):
    """Take run 1 back to just before its last commit, which is what marks it."""
    reset = "finished_at = NULL, sensitive_reason = NULL, items_ok = NULL, output = NULL"
    held = "status = 'running', manual = 1, owner = 'other', deadline = 9e9"
    final = "DELETE FROM steps WHERE key IN ('not_done', 'delivered')"

    def change(conn):
        for sql in f"UPDATE runs SET {reset}, {held}", final, *statements:
            conn.execute(sql)

    return change


async def test_the_answer_comes_first_and_its_raw_text_is_a_click_away(folder, sim):
    folder.settings(models=PRICES).job(inputs={"day": {"command": "echo Monday"}})
    sim.answer(TABLE, usage=Usage(900, 100))
    await run_job(folder)
    async with open_board(folder) as board:
        html, text = await board.html("/runs/1"), await board.text("/runs/1")
        raw = await board.html(re.search(r'href="([^"]+)">Raw<', html)[1])
    link = '<a href="https://example.com/?a=1&amp;b=2"'
    in_order(html, "<h3>Night</h3>", ">Host</th>", link, '<td class="number">4%', "Trigger")
    assert "| Host | Free |" in raw and "| Host" not in html and link not in raw
    in_order(text, "Steps 2", "input/day input ok", "output model ok", "$0.01", "Attempts")
    (_, first), (start, width) = re.findall(r'<rect x="([\d.]+)%" width="([\d.]+)%"', html)
    assert (
        float(start) > 0
        and float(first) > 0
        and float(start) + float(width) == pytest.approx(100, abs=0.1)
    )


@pytest.mark.parametrize(
    ("source", "html"),
    [
        ("[a](mailto:x@example.com)", '<a href="mailto:x@example.com"'),
        ("![chart](https://example.com/c.png)", ">Image: chart</a>"),
        ("[a](javascript:alert(1))", "<p>a</p>"),
        ("[a](/runs/1)", "a (<code>/runs/1</code>)"),
        ("<b onclick=x>bold</b>", "&lt;b onclick=x&gt;"),
        ("`\u202e` &#x202e;", r"<code>\u202e</code> \u202e"),
        ("3. c\n4. d", '<ol start="3">'),
        ("2*3*4 in __init__", "2*3*4 in __init__"),
        ('{"a":["<i>","\\u202e"]}', "[\n    &quot;&lt;i&gt;&quot;,\n    &quot;\\u202e"),
        ('[{"a": "*b*", "c', "&quot;*b*&quot;, &quot;c</pre>"),
        ("> " * 100 + "deep", "&gt; deep</pre>"),
        pytest.param("a|b\n-|-\n" + "1|2\n" * 1000, ">2</td></tr></table>", id="long table"),
        pytest.param("![" * 20_000 + "<i>", "![&lt;i&gt;</pre>", id="nothing but marks"),
    ],
)
def test_an_answer_loses_nothing_and_gains_no_power(source, html):
    assert html in formatted(source)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("echo 'FAILED test_login'; exit 1", "stdout FAILED test_login stderr empty"),
        ("echo broke >&2; exit 1", "stdout empty stderr broke"),
        ("echo out; echo err >&2; exit 1", "stdout out stderr err"),
        ("echo '# out'; echo err >&2", "stdout # out stderr err"),
        (f"echo out; echo {CARD} >&2", "stdout out stderr It is sensitive."),
    ],
)
async def test_a_commands_streams_are_named(folder, command, shown):
    folder.job(command=command)
    await run_job(folder)
    async with open_board(folder) as board:
        text = await board.text("/runs/1")
    assert shown in text and CARD not in text and "no output" not in text


async def test_a_priced_model_that_times_out_says_what_was_assumed(folder, sim):
    folder.settings(models=PRICES, budget={"daily_usd": 5}, retry={"attempts": 1})
    folder.job(timeout="1s", params={"max_tokens": 24000}, fallback=["a/other"])
    folder.settings(models={"a/other": PRICES["a/m"]})
    sim.answer(
        lambda got: Response(delay=2) if got.model == "m" else "Fine.", usage=Usage(900, 100)
    )
    await run_job(folder)
    (attempt,) = folder.rows("SELECT * FROM attempts WHERE outcome = 'timeout'")
    async with open_board(folder, clock=lambda: attempt["at"] + 5) as board:
        texts = await board.text("/runs/1"), await board.text("/costs")
    for text in texts:
        assert "$0.01 + 1 unknown ($0.24 assumed)" in text
        assert "Budgets assume the most that it could have cost, which is $0.24." in text
        assert "Set a price" not in text
    assert "Daily budget $0.25 of $5.00" in texts[1]


async def test_items_are_paged_filtered_and_searched(folder):
    triage(folder, 60)
    await run_job(folder)
    async with open_board(folder) as board:
        text = await board.text("/runs/1")
        in_order(text, "60 of 62 done", "All 62", "Ok 60", "Failed 1", "Blocked 1", "T-0 ok fine")
        pages = [listed(await board.html(f"/runs/1?page={n}")) for n in (1, 2, 3, 4)]
        assert list(map(len, pages)) == [25, 25, 12, 0]
        assert sorted(n for page in pages for n in page) == list(range(1, 63))
        for query, found in {
            "status=failed": [1],
            "status=blocked": [2],
            "q=t-59": [62],
            "q=TICKET+5": [8, *range(53, 63)],
            "q=fine&page=3": list(range(53, 63)),
            "q=poison&status=ok": [],
            "q=%25": [],
            "q=%00": [],
        }.items():
            assert listed(await board.html(f"/runs/1?{query}")) == found, query
        in_order(await board.text("/runs/1/items/4"), "Answer", "fine", "T-1", '"body": "ticket 1"')
        for path in "/runs/1/items/63", "/runs/1/items/x", "/runs/1?status=good":
            await board.html(path, 404)

        board.write(reopen("DELETE FROM steps WHERE key LIKE 'item/6_/%'"))
        text = await board.text("/runs/1")
    in_order(text, "57 of 62 answered so far", "Failed 1", "Blocked 1", "Queued 3")


@pytest.mark.parametrize("ended", [True, False])
async def test_nothing_tells_what_a_sensitive_item_holds(folder, sim, ended):
    """One has a finding in its text, and one only in its answer."""
    folder.settings(
        providers={"lab": {"base_url": sim.url("lab"), "local": True}},
        sensitivity={"local_only_model": "lab/m"},
    )
    rows = {"plain": "hello", "zebra": f"okapi {CARD}", "quagga": "tapir"}
    folder.write("in.json", json.dumps([{"id": key, "body": body} for key, body in rows.items()]))
    folder.job(inputs={"t": {"file": "in.json", "key": "id"}}, for_each="t", title="{{ output }}")
    sim.answer(
        lambda got: (
            f"ibex {CARD}" if "tapir" in got.text else "gnu" if "okapi" in got.text else "hi"
        )
    )
    await run_job(folder)
    secrets = "zebra", "okapi", "quagga", "tapir", "ibex", "gnu", CARD
    async with open_board(folder) as board:
        if not ended:
            board.write(reopen())
        assert "1 plain ok hi 2 hidden: sensitive ok 3 hidden" in await board.text("/runs/1")
        for path in "/runs/1", "/runs/1?raw=1", "/runs/1/items/2", "/runs/1/items/3", "/jobs/job":
            html = await board.html(path)
            assert not [secret for secret in secrets if secret in html], path
        miss = await board.text("/runs/1?q=absent")
        for secret in secrets:
            assert await board.text(f"/runs/1?q={secret}") == miss


@pytest.mark.parametrize("ended", [True, False])
async def test_a_marking_around_the_list_hides_every_item(folder, ended):
    folder.write(
        "in.json", json.dumps({"note": "STRICTLY CONFIDENTIAL", "all": ["okapi", "tapir"]})
    )
    folder.job(inputs={"t": {"file": "in.json", "json_path": "all"}}, for_each="t")
    await run_job(folder)
    assert folder.runs()[0]["sensitive_reason"]
    async with open_board(folder) as board:
        if not ended:
            board.write(reopen("DELETE FROM steps WHERE key LIKE 'item/2/%'"))
        for path in "/runs/1", "/runs/1?q=api", "/runs/1/items/1", "/runs/1/items/2":
            assert not re.search("okapi|tapir", await board.html(path)), path


async def agent(folder, sim, note, **fields):
    folder.write("notes/a.md", note)
    folder.settings(models=PRICES)
    folder.job(prompt="Review the okapi.", tools={"files": "notes", "delegate": True}, **fields)

    def model(seen):
        if seen.prompt == "Count.":
            return "It has one line."
        read = [tool_call("read_file", path=path) for path in ("a.md", "gone.md")]
        return [["I will look.", *read], tool_call("delegate", task="Count."), "Done."][seen.turn]

    sim.agent(model, usage=Usage(900, 100))
    await run_job(folder)


async def test_a_conversation_is_shown_turn_by_turn(folder, sim):
    await agent(folder, sim, HOSTILE)
    async with open_board(folder) as board:
        html, text = await board.html("/runs/1"), await board.text("/runs/1")
    in_order(text, "Answer", "Done.", "Conversation 3 turns", "Review the okapi.", "Turn 1 a/m")
    in_order(text, "$0.01", "I will look.", "a.md", "ok", "<script>", "gone.md", "error", "Turn 2")
    in_order(text, "Turn 2", "delegate", "Turn 1", "It has one line.", "Turn 3", "answer above")
    assert "<script>" not in html


@pytest.mark.parametrize("ended", [True, False])
async def test_a_conversation_that_became_sensitive_is_hidden_whole(folder, sim, ended):
    await agent(folder, sim, f"tapir {CARD}")
    async with open_board(folder) as board:
        if not ended:
            board.write(reopen())
        html = await board.html("/runs/1")
    assert "The conversation is sensitive" in html and "turn/1" in html
    assert not re.search(rf"okapi|tapir|a\.md|I will look|{CARD}", html)


async def test_a_call_that_waits_says_what_to_type(folder, sim):
    await agent(folder, sim, "Buy milk.", confirm=["delegate"])
    started = folder.runs()[0]["started_at"]
    async with open_board(folder, clock=lambda: started) as board:
        text = await board.text("/runs/1")
        in_order(text, "This call waits for you", "delegate", "Count.", "tiercron approve 1")
        in_order(text, "tiercron deny 1", "With no answer by", "Turn 2", "waits for you")
        marked = "UPDATE confirmations SET sensitive = 1", "UPDATE steps SET sensitive_reason = 'x'"
        board.write(lambda conn: [conn.execute(sql) for sql in marked])
        text = await board.text("/runs/1")
    assert "Its arguments are sensitive" in text and "Count." not in text


@virtual
async def test_a_batch_says_what_to_type_and_then_what_it_saved(night):
    def html(page):
        scope = {"type": "http", "query_string": b"", "path_params": {"id": "1", "name": "job"}}
        return page.show(Context(daemon), Request(scope)).body.decode()

    with_discounts(night, budget={"daily_usd": 5})
    nightly(night, items=3)
    night.sim.batches.script = BatchScript(takes=HOUR)
    async with night.daemon() as daemon:
        await night.until(1.5 * HOUR)
        in_order(html(run), "waits for a batch", "by today 04:00", "tiercron cancel 1", "retry 1")
        in_order(html(run), "0 of 3 answered so far", "thing0", "waiting", "has 3 requests")
        assert "reserved for batches" in html(costs)
        await night.until(2.5 * HOUR)
        saved = money(booked(night, "saved_usd"))
        in_order(html(run), "3 of 3 done", "About thing0", "answered 3 of 3 requests")
        in_order(html(costs), "Batches and flex saved", saved, "50%")
        assert f"batches and flex saved {saved}" in html(job)
