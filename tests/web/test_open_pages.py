"""A page that is left open, in a real browser."""

import asyncio
import signal
import time

import pytest
from playwright.async_api import expect

from tests.benchmarks.homes import free_address
from tests.web.boards import BREAKFAST, HOUR, add_jobs, find_chromium, open_board, open_browser
from tiercron.config.settings import Web
from tiercron.store.dashboard import changes
from tiercron.store.database import StoreDown
from tiercron.web.access import in_force

pytestmark = pytest.mark.skipif(not find_chromium(), reason="there is no chromium on PATH")

TOKEN, NEW_TOKEN = "open-" + "sesame-0123456789", "other-" + "sesame-0123456789"
SOON = {"timeout": 30_000}


async def opened(browser, url, **options):
    page = await browser.new_page(**options)
    await page.clock.install()
    await page.goto(url)
    return page


async def shows(page, selector, words):
    """Moves the page's clock on to its next question, so that the test need not wait for it."""
    await page.clock.run_for(2500)
    await expect(page.locator(selector).first).to_contain_text(words, **SOON)


async def test_it_follows_events_and_keeps_the_readers_place(folder, monkeypatch):
    add_jobs(folder)
    login = {"username": "me", "password": TOKEN}
    async with open_board(folder, token=TOKEN) as board, open_browser() as browser:
        board.run("repo-digest", BREAKFAST - 3 * HOUR)
        phone = {"viewport": {"width": 375, "height": 400}, "http_credentials": login}
        page, complaints = await opened(browser, board.url, **phone), []
        page.on("console", lambda message: complaints.append(message.text))
        assert await page.inner_text("h1") == "All is well"
        board.run("repo-digest", BREAKFAST - HOUR, "failed", reason="<img src=x> went wrong")
        await shows(page, "h1", "1 run failed")
        assert await page.title() == "1 run failed · tiercron"

        await page.goto(f"{board.url}jobs?q=i")
        await page.fill("input[name=q]", "half typed")
        last = page.locator("tbody tr").last
        await last.locator("small").select_text()
        await last.scroll_into_view_if_needed()
        top = (await last.bounding_box())["y"]
        folder.job("a-first-in-the-list")
        await shows(page, "tbody tr", "a-first-in-the-list")
        assert await page.evaluate("String(getSelection())") == "What was merged yesterday"
        assert await page.input_value("input[name=q]") == "half typed"
        assert (await last.bounding_box())["y"] == pytest.approx(top, abs=2)

        # Whatever two versions of a page hold, the old one ends up as the new one.
        patched = """([before, after]) => {
            const [old, fresh] = [before, after].map((html) =>
                new DOMParser().parseFromString(html, "text/html").body);
            old.querySelector("details").open = true;
            patch(document.adoptNode(old), fresh);
            return old.innerHTML;
        }"""
        turn = "<details{}><summary>Turn {}</summary>{}</details>".format
        before = f"<p>a</p> {turn('', 1, 'x')}<i>b</i><b>c</b> end"
        after = f"{turn('', 2, 'y')}{turn('{}', 1, 'xz')} <b>c</b> and <i>b</i>"
        assert await page.evaluate(patched, [before, after.format("")]) == after.format(' open=""')
        assert not complaints

        await page.context.set_offline(True)
        await shows(page, "#lost", "Lost the network")
        await page.context.set_offline(False)
        await expect(page.locator("#lost")).to_be_hidden(**SOON)

        def locked(_):
            raise StoreDown("the database is locked")

        with monkeypatch.context() as patch:
            patch.setattr(changes, "state", locked)
            await shows(page, "#lost", "the database is locked")

        folder.settings(web={"listen": "127.0.0.1:0", "token": NEW_TOKEN})
        await shows(page, "#lost", "Access has ended")
        assert await page.inner_text("main") == ""
        assert (await board.client.get("/", auth=("me", TOKEN))).status_code == 401
        assert (await board.client.get("/", auth=("me", NEW_TOKEN))).status_code == 200


async def test_it_says_when_the_daemon_is_frozen_or_gone_and_after_a_sleep(folder):
    address = free_address()
    folder.settings(web={"listen": address})
    folder.job()
    await asyncio.to_thread(folder.cli, "run", "job")
    async with open_browser() as browser:
        with folder.daemon() as daemon:
            page = await opened(browser, f"http://{address}/")
            assert await page.inner_text("h1") == "All is well"
            daemon.send_signal(signal.SIGSTOP)
            try:
                await page.clock.set_system_time(time.time() + 8 * HOUR)
                await shows(page, "#lost", "Out of date")
                assert "All is well" not in await page.inner_text("body") + await page.title()
                await page.clock.run_for(8000)
                await shows(page, "#lost", "Lost the daemon")
            finally:
                daemon.send_signal(signal.SIGCONT)
            await page.clock.run_for(2500)
            await expect(page.locator("#lost")).to_be_hidden(**SOON)
        await shows(page, "#lost", "Lost the daemon")
        assert "All is well" not in await page.inner_text("body") + await page.title()


async def test_a_page_is_not_built_again_while_nothing_has_changed(board):
    async def ask(stamp):
        reply = await board.client.get("/", headers={"Tiercron-Stamp": stamp})
        return reply.status_code, reply.headers["Tiercron-Stamp"]

    _, stamp = await ask("none")
    assert await ask(stamp) == (204, stamp)
    board.run("repo-digest", BREAKFAST - HOUR)
    assert (await ask(stamp))[0] == 200


def test_an_edit_never_opens_an_address_that_needs_a_token():
    assert in_force(Web(listen="127.0.0.1:1"), ("0.0.0.0", 1)) is None
    assert in_force(None, ("127.0.0.1", 1)) is None
    moved = in_force(Web(listen="0.0.0.0:2", token=TOKEN), ("127.0.0.1", 1))
    assert (moved.listen, moved.token) == (("127.0.0.1", 1), TOKEN)
