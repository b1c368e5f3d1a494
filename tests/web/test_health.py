"""The verdict and the counts, on the overview, in `status` and in the metrics."""

import html
import json
import os
import random
import re
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field

import pytest
from click.testing import CliRunner

from tests.web.boards import BREAKFAST, DAY, HOUR, MIDNIGHT, open_board, store_run
from tiercron.cli import jobs
from tiercron.cli import status as command
from tiercron.daemon.lock import sole_daemon
from tiercron.store import confirmations, incidents, outbox, outputs, retention, slots
from tiercron.store.confirmations import NewConfirmation
from tiercron.store.database import Database
from tiercron.store.incidents import IncidentEvent
from tiercron.store.outbox import NewMessage
from tiercron.store.sql import insert, upsert
from tiercron.store.tables import Owner

COLOURS = {"failing": "failed", "warning": "degraded", "busy": "running", "idle": "skipped"}
OPEN = {"finished_at": None, "wake_at": BREAKFAST + HOUR, "deadline": BREAKFAST + 2 * HOUR}
OUTAGE = f"{slots.SUPERSEDED}: a/m: quota 402"
THREE = MIDNIGHT + 3 * HOUR


@pytest.fixture
def views(folder, monkeypatch):
    """Gives `status --json`, once the overview and the metrics are seen to say the same."""
    monkeypatch.setattr(Database, "now", lambda _: BREAKFAST)
    monkeypatch.setattr(command, "home_root", lambda: folder.root)

    async def look(board, dead=False, text=False):
        with nullcontext() if dead else sole_daemon(board.daemon.catalog.home):
            done = CliRunner().invoke(command.status, ["--json"], env=folder.environ)
            said = json.loads(done.stdout) | {"exit": done.exit_code}
            if text:
                said["text"] = CliRunner().invoke(command.status, env=folder.environ).stdout
        page, metrics = await board.html("/"), await board.html("/metrics")
        assert f'class="verdict {COLOURS.get(said["verdict"], "ok")}"' in page
        assert html.unescape(re.search("<h1>(.*)</h1>", page)[1]) == said["headline"]
        counts = re.sub(r" \(.*?\)", "", re.search("Last 24 hours: (.*)", page)[1])
        assert {s: int(n) for n, s in re.findall(r"(\d+) (\w+)", counts)} == said["last_24h"]
        assert f'tiercron_verdict{{state="{said["verdict"]}"}} 1.0' in metrics
        gauges = re.findall(r'tiercron_last_24h\{status="(\w+)"\} ([1-9]\d*)', metrics)
        assert {s: int(n) for s, n in gauges} == said["last_24h"]
        return said

    return look


# What a slot can come to: its status, and the rest of its row.
ENDINGS = {
    "ok": ("ok", {}),
    "unchanged": ("skipped", {"reason": outputs.UNCHANGED}),
    "empty": ("skipped", {"reason": outputs.EMPTY}),
    "asleep": ("skipped", {"reason": f"input news {outputs.ASLEEP}"}),
    "fallback": ("ok", {"degraded": True}),
    "partial": ("partial", {}),
    "failed": ("failed", {"reason": f"the deadline passed: {outputs.EMPTY}"}),
    "blocked": ("blocked", {}),
    "missed": ("missed", {}),
    "overlap": ("skipped", {"reason": slots.OVERLAP}),
    "outage": ("skipped", {"reason": OUTAGE}),
    "paused": ("skipped", {"reason": slots.PAUSED}),
    "queued": ("queued", OPEN),
    "no route": ("waiting", OPEN),
    "batch": ("waiting", OPEN | {"waits_for": "batch"}),
}
WELL = {"ok", "unchanged", "empty", "asleep", "fallback"}
UNFINISHED = {"queued", "no route", "batch"}
SHARE_A_ROW = {"missed", "overlap", "paused"}
PERIODS = {"often": 6 * HOUR, "daily": DAY, "weekly": 7 * DAY, "off": DAY}
OTHERS = {"follower": "after", "hooked": "webhook", "removed": "schedule"}
ENABLED = "often", "daily", "weekly", "follower", "hooked"


@dataclass
class Story:
    """What happened, in words that know nothing of the tables."""

    daemon: str
    slots: dict = field(default_factory=dict)
    """By job, each slot's time and ending, oldest first."""
    by_hand: dict = field(default_factory=dict)
    """By job, the time of an ok run by hand."""
    unrecorded: bool = False
    undelivered: str | None = None


def random_story(rng):
    story = Story(rng.choices(["alive", "dead", "frozen"], [14, 1, 1])[0])
    unlucky = rng.sample([*PERIODS, *OTHERS], rng.choice([1, 1, 2, 3]))
    for job in *PERIODS, *OTHERS:
        period, ending, story.slots[job] = PERIODS.get(job, 11 * HOUR), "ok", []
        for back in reversed(range(rng.randint(1, 6))):
            if job in unlucky and (ending not in SHARE_A_ROW or rng.random() < 0.5):
                ending = rng.choice([*ENDINGS, "ok", "ok", "ok"])
            story.slots[job].append(((BREAKFAST // period - back) * period, ending))
        if rng.random() < 0.2:
            story.by_hand[job] = rng.choice(story.slots[job])[0] + rng.choice([0, 600])
    story.unrecorded = rng.random() < 0.05
    story.undelivered = rng.choices([None, "unsent", "given up"], [14, 1, 1])[0]
    return story


def store_story(conn, story, rng, owner):
    for table in "runs", "outbox", "owners":
        conn.execute(f"DELETE FROM {table}")
    if story.daemon != "dead":
        lease = BREAKFAST + (10 if story.daemon == "alive" else -10)
        insert(conn, "owners", [owner | {"lease_until": lease}])
    rows = []
    for job, its in story.slots.items():
        accounted = BREAKFAST - 7 * HOUR * (story.unrecorded and job == "often")
        upsert(conn, "jobs", [{"name": job, "accounted": accounted}], key="name")
        for n, (slot, ending) in enumerate(its):
            if n and ending in SHARE_A_ROW and ending == its[n - 1][1]:
                rows[-1][3] |= {"last_slot": slot, "slots": rows[-1][3].get("slots", 1) + 1}
            else:
                status, values = ENDINGS[ending]
                rows.append([job, slot, status, values | {"trigger": OTHERS.get(job, "schedule")}])
        if job in story.by_hand:
            rows.append([job, story.by_hand[job], "ok", {"trigger": "manual"}])
        rows.append([job, BREAKFAST - 60, rng.choice(["ok", "failed"]), {"trial": True}])
    rng.shuffle(rows)  # Retries and backfills end slots in any order.
    for job, slot, status, values in rows:
        run = store_run(conn, job, slot, status, **values)
    if story.undelivered:
        error = "refused" if story.undelivered == "given up" else None
        outbox.post(conn, [NewMessage("ops", "", "", run, "daily", error=error)], BREAKFAST)
        conn.execute("UPDATE outbox SET next_at = :at", at=BREAKFAST + HOUR)


def endings_of(story, job):
    by_hand = [(story.by_hand[job], "ok")] if job in story.by_hand else []
    return [ending for _, ending in sorted(story.slots[job] + by_hand, key=lambda each: each[0])]


def still_lost(endings):
    failed = missed = False
    for ending in endings:
        proves = ending in ("ok", "fallback", "partial", "unchanged")
        failed = ending in ("failed", "blocked") or (failed and not proves)
        missed = ending == "missed" or (missed and not proves and ending not in WELL)
    return failed or missed


async def test_green_only_if_every_last_slot_ended_well_and_all_views_agree(folder, views):
    for job, period in PERIODS.items():
        folder.job(job, schedule=f"every {period}s", enabled=job != "off")
    folder.job("follower", after="daily")
    folder.job("hooked", webhook={"token": "hook-" + "0123456789abcdef"})
    seen = Counter()
    async with open_board(folder) as board:
        owner = board.write(lambda conn: conn.row(Owner, "SELECT * FROM owners"))._asdict()
        for seed in range(1000 if os.environ.get("TIERCRON_LONG") else 60):
            story = random_story(rng := random.Random(seed))
            board.write(store_story, story, rng, owner)
            said = await views(board, dead=story.daemon == "dead")
            seen[verdict := said["verdict"]] += 1

            endings = [endings_of(story, job) for job in ENABLED]
            down = story.daemon != "alive" or story.unrecorded
            assert (verdict == "failing") == (down or any(map(still_lost, endings))), seed
            assert said["exit"] == (story.daemon != "alive"), seed
            if verdict == "ok":
                assert all(its[-1] in WELL and not UNFINISHED & {*its} for its in endings), seed
                assert not story.undelivered, seed
            elif all({*its} <= WELL - {"fallback"} for its in endings):
                assert down or story.undelivered, seed

            every = [each for its in story.slots.values() for each in its]
            every += [(at, "ok") for at in story.by_hand.values()]
            counted = (e for at, e in every if at > BREAKFAST - DAY or e in UNFINISHED)
            assert said["last_24h"] == Counter(ENDINGS[ending][0] for ending in counted), seed
        board.write(store_story, Story("alive"), rng, owner)
    assert min(seen[verdict] for verdict in ("ok", "warning", "failing")) >= 5


async def test_a_weekly_failure_is_red_until_an_ok_run_even_past_retention(board, views):
    board.run("inbox-triage", BREAKFAST - HOUR)
    failed = board.run("repo-digest", BREAKFAST - 28 * HOUR, "failed", reason="a/m: truncated")
    board.write(retention.prune, BREAKFAST - DAY, "", {})
    said = await views(board, text=True)
    assert (said["verdict"], said["headline"], said["exit"]) == ("failing", "1 run failed", 0)
    assert f"run {failed} of repo-digest, Mon 08 Mar 03:42:00 UTC: a/m: truncated" in said["text"]
    board.run("repo-digest", BREAKFAST, trigger="manual")
    assert (await views(board))["headline"] == "All is well"
    board.write(retention.prune, BREAKFAST - DAY, "", {})
    await board.html(f"/runs/{failed}", 404)


async def test_only_a_skip_that_leaves_a_good_output_standing_ends_a_failure(board, views):
    board.run("log-review", THREE, "failed")
    board.run("log-review", THREE + HOUR, "skipped", reason=outputs.EMPTY)
    assert (await views(board))["verdict"] == "failing"
    board.run("log-review", THREE + 2 * HOUR, "skipped", reason=outputs.UNCHANGED)
    assert (await views(board))["verdict"] == "warning"


async def test_slots_lost_to_an_outage_are_amber_with_the_cause(board, views):
    for hour in range(5):
        board.run("inbox-triage", MIDNIGHT + hour * HOUR, "skipped", reason=OUTAGE)
    board.run("inbox-triage", MIDNIGHT + 5 * HOUR)
    said = await views(board)
    assert (said["verdict"], said["headline"]) == ("warning", "5 slots lost to an outage")
    assert "inbox-triage 5 slots, last today 04:00 a/m: quota 402" in await board.text("/")
    assert "inbox-triage" in await board.text("/jobs?troubled=1")
    assert (await board.html("/")).count('<a class="mark outage"') == 5


async def test_an_older_retry_or_a_deleted_job_turns_nothing_red(board, views):
    board.run("repo-digest", THREE - HOUR, "failed")
    board.run("repo-digest", THREE)
    board.run("repo-digest", THREE - 2 * HOUR, manual=True)
    board.run("deleted", THREE, "failed")
    board.write(incidents.report, [(IncidentEvent("failed:deleted", "it failed"), THREE)])
    said = await views(board)
    assert (said["verdict"], said["headline"]) == ("warning", "1 run failed; later runs were ok")
    assert len(said["concerns"]) == 1


@pytest.mark.parametrize(
    ("status", "headline"),
    [("skipped", "Nothing is wrong, with 1 job paused"), ("missed", "1 run missed")],
)
async def test_of_four_nights_one_is_counted_and_drawn(board, views, status, headline):
    board.write(slots.set_paused, "repo-digest", status == "skipped", BREAKFAST)
    nights = {"slots": 4, "last_slot": THREE, "reason": slots.PAUSED}
    board.run("repo-digest", THREE - 3 * DAY, status, **nights)
    said = await views(board)
    assert (said["headline"], said["last_24h"]) == (headline, {status: 1})
    assert (await board.html("/")).count(f'<a class="mark {status}"') == 1


async def test_a_waiting_run_shows_its_deadline_and_what_to_type(board, views):
    deadline = "Its deadline is Tue 09 Mar 09:42:00 UTC (2h left)."
    run = board.run("log-review", THREE, "waiting", waits_for="batch", **OPEN)
    assert (await views(board))["verdict"] == "busy"
    assert f"tiercron cancel {run} ends it. {deadline}" in await board.text("/")
    board.run("price-watch", THREE, "waiting", reason="a/m: quota 402", **OPEN)
    assert (await views(board))["headline"] == "1 run waiting"
    assert f"a/m: quota 402 {deadline}" in await board.text("/")
    run = board.run("repo-digest", THREE, "waiting", waits_for="confirm", **OPEN)
    board.write(confirmations.decision, NewConfirmation(run, "k", "d", "shell", "private", True))
    board.write(confirmations.to_ask, run, ["k"], THREE)
    assert (await views(board))["headline"] == "1 run waiting for a person"
    text = await board.text("/")
    assert f"tiercron approve {run} or tiercron deny {run}. {deadline}" in text
    assert "private" not in text


async def test_a_run_past_its_ready_by_is_late(folder, views):
    folder.job("brief", schedule="0 3 * * *", ready_by="07:30")
    async with open_board(folder) as board:
        board.run("brief", THREE, "waiting", waits_for="batch", **OPEN)
        said = await views(board)
    assert (said["verdict"], said["headline"]) == ("warning", "1 run late")
    assert "`ready_by` is Tue 09 Mar 07:30:00 UTC" in said["concerns"][0]["cause"]


async def test_a_file_that_broke_after_loading_is_not_well(folder, board, views):
    board.run("repo-digest", THREE)
    folder.write("jobs/repo-digest.yaml", "promt: hi\n")
    await board.daemon._reload()
    said = await views(board)
    assert (said["verdict"], said["headline"]) == ("failing", "1 file cannot be loaded")
    assert "jobs/repo-digest.yaml" in await board.text("/")
    assert "broken Its last good version is in use" in await board.text("/jobs")
    text = await board.text("/jobs/repo-digest")
    assert "promt: unknown setting" in text and "Its last good version is in use" in text


@pytest.mark.parametrize("slip", ["{{ slot }", "{{ inputs.nwes }}"])
async def test_a_template_that_will_fail_tonight_is_not_well(folder, board, views, slip):
    async def after(**edit):
        folder.job("repo-digest", schedule="0 3 * * *", **edit)
        await board.daemon._reload()
        return await views(board, text=True)

    board.run("log-review", THREE)
    said = await after(prompt=slip)
    assert (said["verdict"], said["headline"]) == ("warning", "1 job file with an error")
    assert re.search(r"repo-digest: prompt: .*[.?] Mend it", said["text"])
    assert "error prompt: " in await board.text("/jobs/repo-digest")
    assert (await after(prompt=slip, enabled=False))["verdict"] == "ok"
    assert (await after(prompt="{{ slot }}"))["verdict"] == "ok"


async def test_a_variable_that_only_the_daemon_has_breaks_no_file(folder, views, monkeypatch):
    folder.job("desk", env={"QUEUE": "${DESK_QUEUE}"})
    with monkeypatch.context() as daemons:
        daemons.setattr(folder, "environ", folder.environ | {"DESK_QUEUE": "support"})
        async with open_board(folder) as board:
            daemons.undo()
            board.run("desk", THREE)
            assert (await views(board))["headline"] == "All is well"
            folder.job("desk", env={"QUEUE": "${NOBODY_HAS_THIS}"})
            await board.daemon._reload()
            await board.daemon.engine.runtime.store.write(lambda _: None)  # After the incident.
            assert (await views(board))["headline"] == "1 file cannot be loaded"


async def test_a_run_made_ahead_of_its_slot_hides_no_later_failure(folder, board, monkeypatch):
    monkeypatch.setattr(jobs, "home_root", lambda: folder.root)
    monkeypatch.setattr(jobs, "system_clock", lambda: BREAKFAST)
    board.run("repo-digest", THREE + 7 * DAY, trigger="manual")
    board.run("repo-digest", THREE, "failed")
    listed = json.loads(CliRunner().invoke(jobs.jobs, ["--json"], env=folder.environ).stdout)
    assert [job["last"]["status"] for job in listed if job["last"]] == ["failed"]
    assert "failed today 03:00" in await board.text("/jobs")


async def test_many_failures_do_not_hide_a_question(folder, views):
    for n in range(12):
        folder.job(f"job{n}")
    async with open_board(folder) as board:
        for n in range(11):
            board.run(f"job{n}", THREE, "failed")
        run = board.run("job11", THREE, "waiting", waits_for="confirm", **OPEN)
        board.write(confirmations.decision, NewConfirmation(run, "k", "d", "shell", "ls", False))
        board.write(confirmations.to_ask, run, ["k"], THREE)
        text = (await views(board, text=True))["text"]
        assert f"tiercron approve {run}" in text and "and 1 more" in text
        assert f"tiercron approve {run}" in await board.text("/")


async def test_a_label_that_no_daemon_serves_is_not_well(folder, views):
    folder.job("heavy", schedule="0 3 * * *", runs_on="gpu")
    async with open_board(folder) as board:
        said = await views(board)
    assert (said["verdict"], said["headline"]) == ("warning", "No daemon can run 1 job")
    assert "tiercron serve --label gpu" in said["concerns"][0]["cause"]


async def test_an_ok_run_that_left_something_undone_is_not_well(board, views):
    run = board.run("repo-digest", BREAKFAST - 3 * DAY)
    board.run("inbox-triage", THREE)

    async def after_dropping(error):
        message = NewMessage("ops", "t", "b", run, "repo-digest", error=error)
        board.write(outbox.post, [message], BREAKFAST - 3 * DAY + 60)
        return (await views(board))["headline"]

    assert await after_dropping(outbox.OVERTAKEN) == "All is well"
    assert await after_dropping("HTTP 400") == "1 message given up"
    board.run("repo-digest", THREE)
    item = {"job": "repo-digest", "input": "new", "key": "T1", "status": "failed", "tries": 3}
    board.write(insert, "items", [item | {"run_id": run, "at": THREE}])
    assert (await views(board))["headline"] == "1 item set aside"


async def test_incidents_link_to_their_runs(board):
    def happen(subject, job, slot, **jobs):
        run = board.run(job, slot, "failed")
        board.write(incidents.report, [(IncidentEvent(subject, "trouble", jobs=jobs), slot + 12)])
        return f'href="/runs/{run}">{job}, run {run}<'

    old = happen("failed:log-review", "log-review", BREAKFAST - 2 * DAY)
    ended = dict.fromkeys(["healed_at", "closed_at"], BREAKFAST - DAY)
    board.write(lambda conn: incidents.mark(conn, incidents.open_incidents(conn), **ended))
    new = happen("pool:a", "log-review", THREE, **{"log-review": "failed"})
    current, closed = (await board.html("/incidents")).split("Lately closed")
    assert new in current and old in closed and new in await board.html("/")
