import re

from tests.support.homes import KEYS
from tests.web.boards import BREAKFAST, DAY, HOSTILE, HOUR, PAGES, open_board, store_call
from tiercron.core.outcomes import Outcome
from tiercron.store import incidents, keys, outbox, slots, steps
from tiercron.store.database import StoreDown
from tiercron.store.incidents import IncidentEvent
from tiercron.store.outbox import FILES, NewMessage


async def test_an_empty_home_says_what_to_do(folder):
    async with open_board(folder) as board:
        texts = {path: await board.text(path) for path in PAGES}
    assert "There are no jobs yet" in texts["/"]
    for path in "/", "/jobs":
        assert f"{folder.root}/jobs/hello.yaml" in texts[path] and "prompt: " in texts[path]
    assert "There are no jobs yet" in texts["/jobs"]
    assert "No incident is open" in texts["/incidents"]
    assert "No model has been called" in texts["/costs"]


async def test_the_overview_says_what_failed_and_why(board):
    board.run("repo-digest", BREAKFAST - HOUR, "failed", reason="a/m: quota 402")
    trouble = IncidentEvent(
        "pool:a", "the a pool is exhausted", "Fix: run `tiercron auth reset a`."
    )
    board.write(incidents.report, [(trouble, BREAKFAST - HOUR)])
    text = await board.text("/")
    assert "1 run failed" in text
    assert "repo-digest today 06:42 a/m: quota 402" in text
    assert "inbox-triage in 18m" in text
    for shown in text, await board.text("/incidents"):
        assert "the a pool is exhausted since today 06:42 Fix: run tiercron auth reset a." in shown


async def test_all_is_not_well_while_a_delivery_is_stuck(board):
    run = board.run("repo-digest", BREAKFAST - HOUR)
    assert "All is well" in await board.text("/")

    def stick(conn):
        outbox.post(conn, [NewMessage("ops", "t", "b", run, "repo-digest")], BREAKFAST)
        outbox.change(conn, outbox.unsent(conn)[0], {"error": "ops refused it", "tries": 1})

    board.write(stick)
    assert "Messages are not getting out" in await board.text("/")
    for path in "/", "/incidents", f"/runs/{run}":
        assert "not sent yet: ops refused it" in await board.text(path)


async def test_jobs_show_their_latest_outcomes_and_next_slot(folder):
    folder.job("daily", schedule="0 3 * * *")
    folder.job("held", schedule="0 3 * * *")
    folder.job("off", schedule="0 3 * * *", enabled=False)
    folder.write("jobs/typo.yaml", "promt: hi\n")
    async with open_board(folder) as board:
        board.write(slots.set_paused, "held", True, BREAKFAST)
        ids = [board.run("daily", BREAKFAST - n * DAY, "ok" if n else "failed") for n in range(10)]
        html, text = await board.html("/jobs"), await board.text("/jobs")
        assert "Its file is broken" in await board.text("/jobs/typo")
    assert [int(n) for n in re.findall(r'href="/runs/(\d+)"', html)] == ids[:8][::-1]
    assert "failed today 07:42 tomorrow 03:00 in 19h18m" in text
    assert "held 0 3 * * * none yet paused off 0 3 * * * none yet off typo none yet broken" in text


async def test_long_lists_come_in_pages_that_leave_nothing_out(folder):
    names = [f"job{n:02}" for n in range(30)]
    for name in names:
        folder.job(name)

    async def follow(path, pattern):
        html = await board.html(path)
        after = re.search(r'rel="next" href="([^"]+)"', html)
        rest = await follow(after[1].replace("&amp;", "&"), pattern) if after else []
        return re.findall(pattern, html) + rest

    async with open_board(folder) as board:
        ids = [str(board.run("job00", BREAKFAST - n / 7)) for n in range(30)]
        assert await follow("/jobs", r'href="/jobs/(\w+)"') == names
        assert await follow("/jobs?q=JOB1", r'href="/jobs/(\w+)"') == names[10:20]
        for n, name in enumerate(names[2:]):
            board.run(name, BREAKFAST - n, "failed")
        assert "28 jobs had trouble in all" in await board.text("/")
        assert await follow("/jobs?troubled=1", r'href="/jobs/(\w+)"') == names[2:]
        assert await follow("/jobs/job00", r'href="/runs/(\d+)"') == ids


async def test_a_cooling_key_shows_its_cause_and_time_left(board):
    provider = board.daemon.catalog.home.settings.providers["a"]
    key = board.daemon.engine.gateway.pools.keyring.own_keys(provider)[0]
    cooldown = keys.Cooldown(Outcome.QUOTA, 402, BREAKFAST, BREAKFAST + 1.5 * HOUR, None, 0)
    board.write(keys.set_cooldowns, [(keys.CooldownKey("a", key.fingerprint, "", ""), cooldown)])
    text = await board.text("/pools")
    assert "a 1 of 2 keys ready" in text
    assert "A1 environment 0 1h30m left out of quota (HTTP 402) until today 09:12" in text
    assert not any(secret in text for secret in KEYS.values())


async def test_an_unknown_cost_is_never_zero(board):
    run = board.run("repo-digest", BREAKFAST)
    board.write(lambda conn: store_call(conn, run, "repo-digest", BREAKFAST, "a/new", usd=None))
    assert "Cost unknown" in await board.text(f"/runs/{run}")
    assert "Spent today unknown" in await board.text("/")
    assert "09 Mar: unknown?" in await board.text("/costs")
    board.write(lambda conn: store_call(conn, None, "", BREAKFAST - DAY, usd=2.5))
    text = await board.text("/costs")
    assert "Last 30 days $2.50 + 1 unknown" in text
    assert "a/m 1 4,200 310 $2.50 a/new 1 4,200 310 unknown" in text
    assert "(no job) 1 4,200 310 $2.50" in await board.text("/costs?by=job")


async def test_a_sensitive_run_hides_its_output_its_title_and_file_names(board):
    run = board.run(
        "log-review", BREAKFAST, sensitive_reason="an SSN", title="Merger", output="Merger soon"
    )
    message = NewMessage(FILES, "Merger", "b", run, "log-review", "out/Merger.md", sensitive=True)
    board.write(outbox.post, [message], BREAKFAST + HOUR)
    assert "This run is sensitive (an SSN)" in await board.text(f"/runs/{run}")
    for path in *PAGES, f"/runs/{run}", "/jobs/log-review", "/metrics":
        assert "Merger" not in await board.html(path)


async def test_outside_text_stays_text_on_every_page(board):
    words = f"`{HOSTILE}` {KEYS['A1']}"
    run = board.run("log-review", BREAKFAST, "failed", reason=words, title=words, output=words)
    board.write(lambda conn: store_call(conn, run, "log-review", BREAKFAST, f"a/{words}"))
    board.write(
        incidents.report, [(IncidentEvent("pool:a", words, words, {"x": words}), BREAKFAST)]
    )
    for path in "/", "/incidents", "/costs", "/jobs/log-review", f"/runs/{run}":
        html = await board.html(path)
        assert "&lt;script&gt;" in html
        assert r"\x1b[31mred \u202egnp {{ 7*7 }}" in html
        assert not any(bad in html for bad in ("<script>", "<img src=x", "\x1b", KEYS["A1"]))
    assert "<script>" not in await board.html('/jobs?q="><script>')
    assert "<script>" not in await board.html("/jobs/<script>", 404)


async def test_a_huge_output_is_cut(board):
    run = board.run("log-review", BREAKFAST, output="é" * 3_000_000)
    text = await board.text(f"/runs/{run}")
    assert text.count("é") == 100_000
    assert f"tiercron show {run} --output prints it all" in text


async def test_wrong_addresses_are_not_found(board):
    numbers = "/runs/7", "/runs/x", "/runs/" + "9" * 40, "/jobs?page=x", "/jobs/a?before=nan"
    for path in *numbers, "/jobs/nope", "/jobs/%00", "/costs?by=week", "/nope", "/jobs/a/b":
        assert "Not Found" in await board.text(path, 404)


async def test_a_failing_page_leaves_the_rest_alone(board, monkeypatch):
    for error, status, words in (
        (StoreDown("the database is locked"), 503, "the database is locked"),
        (KeyError("private"), 500, "This page failed"),
    ):

        def fail(*_, error=error):
            raise error

        monkeypatch.setattr(incidents, "latest", fail)
        text = await board.text("/incidents", status)
        assert words in text
        assert "private" not in text
        assert await board.text("/healthz") == "ok"


async def test_a_job_shows_the_models_that_it_may_reach(folder, sim):
    folder.settings(
        providers={"lab": {"base_url": sim.url("lab"), "local": True}},
        sensitivity={"local_only_model": "lab/m"},
    )
    folder.job("public", fallback=["b/m"])
    folder.job("private", fallback=["b/m"], sensitive=True)
    async with open_board(folder) as board:
        assert "Model a/m Fallback b/m" in await board.text("/jobs/public")
        assert "Model lab/m Fallback none" in await board.text("/jobs/private")


async def test_a_run_shows_its_trigger_and_its_steps_but_not_their_content(board):
    run = board.run("repo-digest", BREAKFAST, trigger="webhook")
    board.write(steps.give, run, [steps.given("input/payload", {"text": "private"}, BREAKFAST)])
    text = await board.text(f"/runs/{run}")
    assert "Trigger webhook" in text
    assert "input/payload input ok 07:42:00" in text
    assert "private" not in text
    assert "trial" not in text


async def test_trials_do_not_colour_the_verdict(board):
    board.run("repo-digest", BREAKFAST - HOUR)
    trial = {"trigger": "replay", "trial": True}
    failed = board.run("repo-digest", BREAKFAST - HOUR, "failed", **trial)
    board.run("log-review", BREAKFAST - 2 * DAY, "running", finished_at=None, manual=True, **trial)
    assert "All is well" in await board.text("/")
    assert "failed" not in await board.text("/jobs")
    assert "This run is a trial" in await board.text(f"/runs/{failed}")


async def test_runs_of_one_slot_are_all_listed(board):
    ids = [board.run("repo-digest", BREAKFAST, trial=bool(n)) for n in range(30)]
    first = await board.html("/jobs/repo-digest")
    older = re.search(r'rel="next" href="([^"]+)"', first)[1].replace("&amp;", "&")
    listed = re.findall(r'href="/runs/(\d+)"', first + await board.html(older))
    assert list(map(int, listed)) == ids[::-1]


async def test_a_trial_hides_no_missed_slots(board):
    board.run("repo-digest", BREAKFAST - 3 * DAY, "missed", slots=3, last_slot=BREAKFAST - HOUR)
    board.run("repo-digest", BREAKFAST - 2 * DAY, trial=True)
    assert "1 run missed" in await board.text("/")
