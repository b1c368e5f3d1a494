import time

from tests.cli.test_items import triage
from tests.support.postgres import SharedHome, postgres  # noqa: F401 (a fixture)
from tests.web.boards import DAY, HOUR, PAGES, open_board, run_job, store_call


async def test_every_query_works_on_postgresql(postgres, tmp_path, sim):  # noqa: F811
    home = SharedHome(tmp_path / "home", sim, postgres.create())
    for name in "one", "two":
        home.job(name)
    async with open_board(home) as board:
        await board.html("/metrics")
        now = board.daemon.engine.runtime.clock()
        hour = now // HOUR * HOUR - 5 * HOUR
        board.run("one", now - 2 * DAY, "missed", slots=3, last_slot=now - 20 * HOUR)
        ok = board.run("one", hour + HOUR - 1, output="Fine.")
        board.run("two", hour + HOUR - 1, "failed", reason="no luck")
        board.write(lambda conn: store_call(conn, ok, "one", now, usd=1.5))
        texts = {path: await board.text(path) for path in (*PAGES, "/jobs/two", "/metrics")}
        assert "1 ok, 1 failed, 1 missed" in texts["/"]
        assert f'title="failed, {hour // HOUR % 24:02.0f}:00"' in await board.html("/")
        assert "no luck" in texts["/jobs/two"]
        assert "one 1 4,200 310 $1.50" in texts["/costs?by=job"]
        assert 'runs_total{status="missed"} 3.0' in texts["/metrics"]
        assert "Fine." in await board.text(f"/runs/{ok}")


async def test_items_filters_and_budgets_work_on_postgresql(postgres, tmp_path, sim):  # noqa: F811
    home = SharedHome(tmp_path / "home", sim, postgres.create())
    home.settings(models={"a/m": {"price": {"input": 1, "output": 1}}})
    triage(home, budget={"daily_usd": 5})
    await run_job(home)
    async with open_board(home, clock=time.time) as board:
        assert "3 of 5 done" in await board.text("/runs/1")
        assert "T-2 ok fine" in await board.text("/runs/1?q=ticket+2")
        assert "ticket 1" in await board.text("/runs/1/items/4")
        text = await board.text("/jobs/job?status=partial")
        assert "Last failed" in text and "2 of 5 items are not done" in text
        assert "job today $0.0" in await board.text("/costs?by=job&days=7")
