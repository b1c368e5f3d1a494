"""A job's page and the costs page."""

import json
import re

import pytest

from tests.agent.test_show import in_order
from tests.web.boards import BREAKFAST, DAY, HOUR, open_board, store_call
from tiercron.runs.compare.advice import basis_of
from tiercron.store import evidence
from tiercron.store.wording import money


def listed(html):
    return [int(n) for n in re.findall(r'href="/runs/(\d+)"', html.partition('id="runs"')[2])]


def spend(board, job, at, usd, **values):
    board.write(lambda conn: store_call(conn, None, job, at, usd=usd, **values))


async def test_an_old_failure_is_one_tap_away(board):
    job, ids = "repo-digest", {}
    for n in range(90):
        status = "failed" if 30 <= n < 60 else "ok"
        ids.setdefault(status, []).append(board.run(job, BREAKFAST - n * HOUR, status))
    waiting = board.run(
        job, BREAKFAST - 9 * DAY, "waiting", finished_at=None, deadline=9e9, wake_at=9e9
    )
    board.run("log-review", BREAKFAST, "failed")
    html = await board.html(f"/jobs/{job}")
    assert f'Last failed</dt><dd><a href="/runs/{ids["failed"][0]}">yesterday 01:42' in html
    assert re.findall(r"\?status=(\w+)#runs", html) == ["ok", "failed", "unfinished"]
    first = await board.html(f"/jobs/{job}?status=failed")
    older = re.search(r'rel="next" href="([^"]+)"', first)[1].replace("&amp;", "&")
    assert listed(first) + listed(await board.html(older)) == ids["failed"]
    assert listed(await board.html(f"/jobs/{job}?status=unfinished")) == [waiting]
    assert "No missed runs" in await board.text(f"/jobs/{job}?status=missed")
    await board.html(f"/jobs/{job}?status=bad", 404)
    board.run("backup-check", BREAKFAST, "failed", trial=True)
    assert "Last failed" not in await board.text("/jobs/backup-check")


async def test_cost_duration_and_length_over_time(board):
    for back, seconds, length in (3, 10, 400), (2, 20, 500), (1, 90, 3):
        at = BREAKFAST - back * DAY
        board.run("repo-digest", at, finished_at=at + seconds, output="é" * length)
        spend(board, "repo-digest", at, 0.25 * back)
    board.run("repo-digest", BREAKFAST - 4 * DAY, output="x" * 777, sensitive_reason="an SSN")
    board.run("repo-digest", BREAKFAST, "failed", output="x" * 888)
    text = await board.text("/jobs/repo-digest")
    in_order(text, "Cost by day $1.50 in 30 days", "06 Mar: $0.75", "08 Mar: $0.25")
    in_order(text, "Duration last 1m30s, median 16s", "in the answer last 3, median 400")
    assert "777" not in text and "888" not in text


@pytest.mark.parametrize("verdict", ["agrees", "unsure"])
async def test_a_move_is_advised_only_on_evidence_that_stands(folder, verdict):
    prices = {"a/m": 10, "b/small": 1}
    folder.settings(models={m: {"price": {"input": p, "output": p}} for m, p in prices.items()})
    folder.job()
    async with open_board(folder) as board:
        catalog = board.daemon.catalog
        found = {"job": "job", "model": "b/small", "at": BREAKFAST}
        found |= {"basis": basis_of(catalog.home.settings, catalog.jobs["job"]), "question": ""}
        found |= {"verdict": verdict, "cases": 200, "agreed": 196, "lower_bound": 0.954}
        found |= {"target": 0.9, "fields": "[]", "tokens": json.dumps([900, 100, 900, 100])}
        board.write(evidence.save, found)
        text = await board.text("/jobs/job")
        in_order(text, verdict, "b/small", "196 of 200", "at least 95%", "90% less", "not accuracy")
        assert ("set model: b/small" in text) == (verdict == "agrees")
        board.write(evidence.save, found | {"basis": "an older prompt"})
        text = await board.text("/jobs/job")
    assert "no longer counts" in text and "set model" not in text


async def test_every_job_budget_and_day_can_be_reached(folder):
    names = [f"job{n:02}" for n in range(40)]
    for name in names:
        folder.job(name, budget={"daily_usd": 1, "monthly_usd": 20})
    async with open_board(folder) as board:
        for n, name in enumerate(names):
            spend(board, name, BREAKFAST - n * DAY, 0.95 - n / 100)
        spend(board, "job00", BREAKFAST - DAY, 2)
        text = await board.text("/costs")
        in_order(text, "Job budgets job00 today $0.95 of $1.00", "job00 this month $2.95 of $20")
        assert "job39" not in text and "Show all 80" in text
        assert "job39 this month $0.00 of $20.00" in await board.text("/costs?budgets=all")
        assert "Daily budget $0.95 of $1.00" in await board.text("/jobs/job00")
        pages = [await board.html(f"/costs?by=job&days=90&page={n}") for n in (1, 2)]
        week = await board.text("/costs?by=day&days=7")
        await board.html("/costs?days=8", 404)
    assert re.findall(r'"row"><a href="/jobs/(\w+)"', "".join(pages)) == names
    assert ['rel="next"' in page for page in pages] == [True, False]
    in_order(week, "Last 7 days $8.44", "Tue 09 Mar 2027 1", "$0.95", "Mon 08 Mar 2027 2", "$2.94")
    assert "Wed 03 Mar" in week and "Tue 02 Mar" not in week


async def test_a_late_charge_to_an_earlier_day_shows_at_once(board):
    for back, shown in (
        (1, "1 4,200 310 $1.00"),
        (0, "2 8,400 620 $2.00"),
        (1, "3 12,600 930 $3.00"),
    ):
        spend(board, "repo-digest", BREAKFAST - back * DAY, 1)
        assert f"repo-digest {shown}" in await board.text("/costs?by=job")


async def test_a_price_is_asked_for_only_where_there_is_none(board):
    spend(board, "repo-digest", BREAKFAST, None, model="a/new")
    text = await board.text("/costs")
    assert "nothing was assumed" in text and "Set a price under models for a/new." in text


def test_money_is_written_as_people_write_it():
    sums = 0, 0.24, 0.5, 0.0996, 0.05, 0.024, 0.00941, 0.0000123, 1234.5
    assert " ".join(map(money, sums)) == (
        "$0.00 $0.24 $0.50 $0.10 $0.05 $0.024 $0.0094 $0.000012 $1,234.50"
    )
