from prometheus_client.parser import text_string_to_metric_families

from tests.web.boards import BREAKFAST, DAY, open_board, store_call
from tiercron.store import retention
from tiercron.store.sql import update


async def scrape(board):
    families = text_string_to_metric_families(await board.html("/metrics"))
    return {
        " ".join([sample.name.removeprefix("tiercron_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


async def test_counters_count_each_run_once_and_survive_pruning(board):
    assert (await scrape(board))["runs_total failed"] == 0
    ok = board.run("log-review", BREAKFAST - 3, degraded=True)
    board.run("log-review", BREAKFAST - 2, "missed", slots=4)
    slow = board.run(
        "log-review", BREAKFAST - 1, "waiting", finished_at=None, wake_at=BREAKFAST + 9
    )
    for values in {"outcome": "quota"}, {"usd": 0.25}, {"usd": None}:
        board.write(lambda conn, v=values: store_call(conn, ok, "log-review", BREAKFAST, **v))
    expected = {
        "runs_total ok": 1,
        "runs_total missed": 4,
        "runs_total failed": 0,
        "degraded_runs_total": 1,
        "runs_unfinished waiting": 1,
        "requests_total ok a": 2,
        "requests_total quota a": 1,
        "requests_total auth a": 0,
        "tokens_total input a": 8400,
        "cost_usd_total a": 0.25,
        "unpriced_requests_total a": 1,
        "keys a ready": 2,
        "healthy": 1,
        "jobs": 6,
    }
    assert (await scrape(board)).items() >= expected.items()

    board.write(update, "runs", slow, {"status": "failed", "finished_at": BREAKFAST})
    expected |= {"runs_total failed": 1, "runs_unfinished waiting": 0}
    assert (await scrape(board)).items() >= expected.items()

    board.run("log-review", BREAKFAST)  # A failure is kept until it is made good.
    expected["runs_total ok"] += 1
    board.write(retention.prune, BREAKFAST + DAY, "2030-01-01", {})
    await board.html(f"/runs/{slow}", 404)
    after = await scrape(board)
    assert after.items() >= expected.items()
    assert not any("log-review" in name or "A1" in name for name in after)


async def test_a_budget_is_shown_with_what_is_spent_of_it(folder):
    folder.settings(budget={"daily_usd": 2})
    async with open_board(folder) as board:
        board.write(lambda conn: store_call(conn, None, "", BREAKFAST, usd=0.5))
        values = await scrape(board)
        assert (values["budget_usd day"], values["budget_spent_usd day"]) == (2, 0.5)
        assert "Daily budget $0.50 of $2.00" in await board.text("/costs")
