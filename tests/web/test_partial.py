"""Runs over items on the dashboard."""

from functools import partial

import pytest

from tests.cli.test_items import triage
from tests.routing.test_privacy import CARD
from tests.web.boards import BREAKFAST, open_board
from tiercron.store import runs
from tiercron.store.dashboard import timeline
from tiercron.store.sql import upsert


@pytest.mark.parametrize(
    ("statuses", "headline"),
    [
        (["partial"], "1 run left some items undone<"),
        (["partial", "ok"], "1 run left some items undone; later runs were ok<"),
        (["failed", "partial"], "1 run left some items undone<"),
        (["partial", "failed"], "1 run failed<"),
    ],
)
async def test_a_partial_run_is_not_well(board, statuses, headline):
    for hour, status in enumerate(statuses):
        run = board.run("repo-digest", BREAKFAST - (5 - hour) * timeline.HOUR, status)
        if status != "failed":
            board.write(
                partial(upsert, key="name"), "jobs", [{"name": "repo-digest", "last_ok": run}]
            )
    html = await board.html("/")
    assert f"<h1>{headline}" in html and "mark partial" in html
    assert "mark partial" in await board.html("/jobs?troubled=1")


async def test_a_run_with_a_sensitive_item_is_hidden(board):
    hidden = {"sensitive_reason": runs.SOME_ITEMS, "output": "the salary", "title": "the salary"}
    run = board.run("repo-digest", BREAKFAST, "partial", **hidden)
    assert "the salary" not in await board.html(f"/runs/{run}")


async def test_the_page_sums_up_and_hides_a_sensitive_key(folder):
    triage(folder, 30, deliver_each=[{"file": "out/{{ key }}.txt"}])
    folder.cli("run", "job", code=1)
    async with open_board(folder) as board:
        html = await board.html("/runs/1")
    assert "30 ok, 1 failed, 1 blocked" in html and "30 files" in html
    assert "red [31m" in html and "card number" in html and CARD not in html
    assert html.count("<tr>") < 40
