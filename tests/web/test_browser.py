import json

import pytest

from tests.support.agents import tool_call
from tests.web.boards import (
    BREAKFAST,
    HOSTILE,
    PAGES,
    add_jobs,
    find_chromium,
    open_board,
    open_browser,
    run_job,
    store_call,
    store_history,
)
from tiercron.store import incidents, steps
from tiercron.store.incidents import IncidentEvent

pytestmark = pytest.mark.skipif(not find_chromium(), reason="there is no chromium on PATH")

TOKEN = "open-" + "sesame-0123456789"
LONG = "unbroken" * 12
ANSWER = f"""{HOSTILE}

![a](http://127.0.0.1:9/a.png) <img src="/icon.svg?b"> <iframe src="/?c"></iframe>
[d](javascript:alert(1)) [e](data:text/html,x) [f](file:///etc/hosts) [g](//example.com) [h](/costs)
[i](mailto:i@example.com) https://example.com/{LONG}

| {LONG} | b |
| --- | --- |
| <style>body {{ display: none }}</style> | `{LONG}` |
"""
# A link in a model's running text is as high as its line.
HARD_TO_TAP = """() => [...document.querySelectorAll("a, summary, button, input")]
  .filter((it) => it.checkVisibility() && !it.closest(".prose"))
  .filter((it) => getComputedStyle(it).pointerEvents !== "none")
  .filter((it) => {
    it.scrollIntoView({block: "center"});
    const box = (it.closest(".lane") ?? it).getClientRects()[0];
    const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
    const hits = (dx, dy) => it.contains(document.elementFromPoint(x + dx, y + dy));
    return !(hits(0, -21) && hits(0, 21) && hits(-11, 0) && hits(11, 0));
  })
  .map((it) => it.outerHTML.slice(0, 100))"""


async def test_from_the_verdict_to_the_output_with_a_password_and_no_script(folder):
    add_jobs(folder)
    async with open_board(folder, token=TOKEN) as board, open_browser() as browser:
        failure = {"status": "failed", "reason": "a/m: truncated", "output": f"\n{HOSTILE}"}
        board.write(store_history, 1, {("repo-digest", 3): failure})
        login = {"username": "me", "password": TOKEN}
        page = await browser.new_page(http_credentials=login, java_script_enabled=False)
        await page.goto(board.url)
        assert await page.inner_text("h1") == "1 run failed"
        signs = "marks => marks.map(mark => getComputedStyle(mark, '::before').content)"
        assert len(set(await page.eval_on_selector_all(".legend .mark", signs))) == 2
        await page.get_by_role("link", name="failed, 03:00").click()
        shown = HOSTILE.replace("\x1b", r"\x1b").replace("\u202e", r"\u202e")
        assert await page.text_content("pre") == f"\n{shown}"
        assert await page.locator("main script, main img").count() == 0


async def make_runs(folder, sim):
    """An answer, a list of items and a conversation that waits, all with hostile text."""
    folder.write("notes/a.md", ANSWER)
    folder.write("in.json", json.dumps([{"id": f"{n} {ANSWER}"} for n in range(30)]))
    folder.job("answer")
    folder.job("items", inputs={"t": {"file": "in.json", "key": "id"}}, for_each="t")
    folder.job("agent", tools={"files": "notes", "delegate": True}, confirm=["delegate"])
    sim.answer(ANSWER)
    await run_job(folder, "answer")
    await run_job(folder, "items")
    sim.agent([[ANSWER, tool_call("read_file", path="a.md")], tool_call("delegate", task=ANSWER)])
    await run_job(folder, "agent")
    assert [run["status"] for run in folder.runs()] == ["ok", "ok", "waiting"]
    return "/runs/1", "/runs/2", "/runs/2/items/1", "/runs/3"


async def test_pages_fit_a_phone_and_a_desk_and_load_nothing_but_their_own(folder, sim):
    made = await make_runs(folder, sim)
    add_jobs(folder)
    every_five = "0,5,10,15,20,25,30,35,40,45,50,55 1,2,3,4,5,6,7 * * *"
    folder.job(LONG, schedule=every_five, budget={"daily_usd": 1})
    async with open_board(folder) as board, open_browser() as browser:
        board.write(store_history, 1)
        run = board.run(LONG, BREAKFAST, "failed", reason=LONG, model=LONG, output=HOSTILE + LONG)
        board.write(lambda conn: store_call(conn, run, LONG, BREAKFAST, f"a/{LONG}", key=LONG))
        board.write(steps.give, run, [steps.given(f"input/{LONG}", {}, BREAKFAST)])
        board.write(incidents.report, [(IncidentEvent("pool:a", LONG, f"`{LONG}`"), BREAKFAST)])
        page, asked, complaints, backgrounds = await browser.new_page(), set(), [], set()
        page.on("request", lambda request: asked.add(request.url.replace(board.url, "/")))
        page.on("console", lambda message: complaints.append(message.text))
        paths = *PAGES, f"/jobs/{LONG}", "/jobs/inbox-triage", f"/runs/{run}", *made
        links, hard_to_tap = set(), []
        for path in paths:
            await page.goto(board.url + path[1:])
            await page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            for width, scheme in (920, "light"), (320, "dark"):
                await page.set_viewport_size({"width": width, "height": 700})
                await page.emulate_media(color_scheme=scheme)
                assert await page.evaluate("document.documentElement.scrollWidth") == width, path
                backgrounds.add(await page.evaluate("getComputedStyle(document.body).background"))
            hard_to_tap += [f"{path} {it}" for it in await page.evaluate(HARD_TO_TAP)]
            assert not await page.locator("main :is(script, img, iframe, style)").count(), path
            assert path not in made or "<script>document.title" in await page.inner_text("main")
            links.update(await page.eval_on_selector_all(".prose a", "all => all.map(a => a.href)"))
    assert not hard_to_tap, "\n".join(hard_to_tap)
    assert len(backgrounds) == 2
    assert not complaints
    assert asked - {*paths} <= {"/style.css", "/health.css", "/live.js", "/icon.svg"}
    outside = "http://127.0.0.1:9/a.png", "mailto:i@example.com", f"https://example.com/{LONG}"
    assert links == {*outside}
