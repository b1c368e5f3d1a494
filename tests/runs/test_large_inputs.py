"""Large inputs take turns in memory, and what is stored of them stays within its limits."""

import asyncio
import base64
import random
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import pytest

from tests.store.conftest import Store, db, place, postgres  # noqa: F401
from tests.support.night import HOUR, MINUTE, START, run_now, virtual
from tiercron.config.job import Job
from tiercron.core import http
from tiercron.core.outcomes import Status
from tiercron.core.spool import LARGE, Spool
from tiercron.drill.simulator import Response
from tiercron.runs import memory
from tiercron.runs.job_run import JobRun
from tiercron.store import manual_runs, runs, steps
from tiercron.store.sql import update

SIZE = LARGE + 1000
TEXT = ("word " * SIZE)[:SIZE]
PNG = b"\x89PNG\r\n\x1a\n" + bytes(SIZE)
AT_ONE_MINUTE = "1 0 * * *"


@pytest.fixture(autouse=True)
def room_for_three(monkeypatch):
    monkeypatch.setattr(memory, "CONVERTING", SIZE + 1000)
    monkeypatch.setattr(memory, "HOLDING", 13 * SIZE)
    monkeypatch.setattr(http, "Transport", http.Transport)  # Undoes what `page` does.


def page(night, body):
    """A URL that the simulator serves without a socket, as virtual time needs."""
    http.Transport = lambda env: night.sim.transport()
    return night.sim.route("/page", body)


def noise(seed, size=30_000):
    return base64.b64encode(random.Random(seed).randbytes(size)).decode()


def most_at_once(night):
    calls = night.rows("SELECT at, seconds FROM attempts WHERE job LIKE 'big%' AND outcome = 'ok'")
    return max(sum(abs(other["at"] - call["at"]) < 5 for other in calls) for call in calls)


def statuses(night, where="job LIKE 'big%'"):
    return [run["status"] for run in night.runs(where)]


@pytest.mark.parametrize(
    ("source", "at_once"),
    [("file", 3), ("emoji", 1), ("url", 3), ("image", 2), ("job", 3), ("two", 1), ("pieces", 3)],
)
@virtual
async def test_large_runs_take_turns_and_a_small_job_misses_no_slot(night, source, at_once):
    night.write("text", TEXT)
    night.write("emoji", TEXT + "\N{ROCKET}")
    night.write("piece", TEXT[: SIZE // 8])
    (night.root / "a.png").write_bytes(PNG)
    night.sim.answer(TEXT, model="long")
    night.sim.answer("Slow.", delay=10, model="slow")
    night.job("source", model="a/long", schedule="at 2027-06-01T00:00:10")
    given = {
        "file": {"x": {"file": "text"}},
        "emoji": {"x": {"file": "emoji"}},
        "url": {"x": {"url": page(night, TEXT), "timeout": "2s"}},
        "image": {"x": {"image": "a.png"}},
        "job": {"x": {"job": "source"}},
        "two": {name: {"file": "emoji"} for name in "xy"},  # More than the whole budget.
        "pieces": {name: {"file": "piece"} for name in "abcdefgh"},
    }[source]
    night.settings(concurrency=6)
    for number in range(6):
        night.job(
            f"big{number}", schedule=AT_ONE_MINUTE, model="a/slow", inputs=given, timeout="15s"
        )
    night.job("small", schedule="every 2s", inputs={"x": {"file": "piece"}})
    await night.until(5)
    async with night.daemon():
        await night.until(2 * MINUTE + 11)
    assert statuses(night) == ["ok"] * 6
    assert most_at_once(night) == at_once
    small = night.runs("job = 'small'")
    assert {run["status"] for run in small} == {"ok"}
    assert max(run["started_at"] - run["slot"] for run in small) < 1


@virtual
async def test_runs_that_resume_after_an_outage_take_turns(night):
    night.sim.fail("server")
    for number in range(7):
        night.write(f"text{number}", f"{number}{TEXT}")
        night.job(f"big{number}", schedule=AT_ONE_MINUTE, inputs={"x": {"file": f"text{number}"}})
    async with night.daemon():
        await night.until(20 * MINUTE)
    assert len(night.rows("SELECT hash FROM blobs")) == 7
    night.sim.heal()
    night.sim.answer("Slow.", delay=10)
    await night.until(HOUR)
    async with night.daemon():
        await night.until(2 * HOUR)
    assert statuses(night) == ["ok"] * 7
    assert most_at_once(night) == 3


@virtual
async def test_a_deadline_in_the_queue_says_so_and_holds_up_nobody(night):
    night.write("x", TEXT + "\N{ROCKET}")
    night.sim.answer("Slow.", delay=100)
    for number, deadline in enumerate(["1h", "30s", "1h"]):
        at = f"at 2027-06-01T00:01:0{number}"
        night.job(f"big{number}", schedule=at, inputs={"x": {"file": "x"}}, deadline=deadline)
    async with night.daemon():
        await night.until(10 * MINUTE)
    assert statuses(night) == ["ok", "failed", "ok"]
    assert "waited for memory" in night.runs()[1]["reason"]


@virtual
async def test_one_input_is_converted_at_a_time_and_no_timeout_runs_meanwhile(night, monkeypatch):
    vetted, began = JobRun.scanned, []

    async def slowly(*arguments):
        began.append(night.now() - START - MINUTE)
        await asyncio.sleep(10)
        return await vetted(*arguments)

    monkeypatch.setattr(JobRun, "scanned", slowly)
    night.write("x", TEXT)
    given = {"x": {"file": "x"}, "y": {"url": page(night, TEXT)}}
    for number in range(2):
        night.job(f"big{number}", schedule=AT_ONE_MINUTE, inputs=given, timeout="2s")
    async with night.daemon():
        await night.until(5 * MINUTE)
    assert statuses(night) == ["ok", "ok"]
    assert began == pytest.approx([0, 10, 20, 30], abs=0.5)


@virtual
async def test_runs_give_up_their_places_while_many_large_inputs_arrive(night):
    night.settings(concurrency=6)
    url = page(night, Response(TEXT, trickle=5))
    for number in range(6):
        night.job(f"big{number}", schedule=AT_ONE_MINUTE, inputs={"x": {"url": url}})
    night.job("small", schedule="at 2027-06-01T00:01:20")
    async with night.daemon():
        await night.until(MINUTE + 30)
        assert statuses(night) == ["running"] * 6
    [small] = night.runs("job = 'small'")
    assert small["status"] == "ok"
    assert small["finished_at"] < small["slot"] + 1


async def test_a_budget_is_first_come_first_served_and_survives_cancelling():
    budget, order = memory.Allowance(10), []

    async def use(name, amount):
        async with budget.share(amount, nullcontext):
            order.append(name)

    async with budget.share(6, nullcontext):
        asked = {"granted": 10, "waiting": 5, "huge": 99, "little": 1}
        tasks = {name: asyncio.create_task(use(name, size)) for name, size in asked.items()}
        await asyncio.sleep(0)
        tasks["waiting"].cancel()
        await asyncio.sleep(0)
        assert not order
    tasks["granted"].cancel()
    await asyncio.wait(tasks.values())
    await use("all", 10)
    assert order == ["huge", "little", "all"]


@pytest.mark.parametrize("folder", [".", "cannot-be-written"])
def test_a_spool_loses_nothing_and_leaves_no_file(tmp_path, folder):
    spool, data = Spool(tmp_path / folder), noise(1, 3 * LARGE).encode()
    for start in range(0, len(data), 70_000):
        spool.extend(data[start : start + 70_000])
    assert not list(tmp_path.iterdir())
    assert (len(spool), spool.take()) == (len(data), data)


def test_a_large_output_of_a_command_reaches_the_next_command_whole(folder):
    folder.write("x", text := noise(1, 2 * LARGE))
    folder.job(inputs={"x": {"command": "cat x"}}, command="cat")
    assert folder.json("run", "job")["output"] == text


def test_a_large_previous_and_input_reach_the_model_and_a_dry_run(folder, sim):
    sim.answer(TEXT.upper())
    folder.write("x", TEXT)
    folder.job(inputs={"x": {"file": "x"}}, prompt="{{ previous }}|{{ inputs.x }}")
    for _ in range(2):
        folder.cli("run", "job")
    previous, _, given = sim.requests[-1].text.partition("|")
    assert (previous.strip(), given) == (TEXT.upper().strip(), TEXT)
    assert TEXT in folder.cli("run", "job", "--dry-run", "--json").stdout


def kept(night):
    return [run["id"] for run in night.runs("has_steps")]


@virtual
async def test_a_job_that_reads_new_text_every_minute_stays_within_input_storage(night):
    night.settings(input_storage="200KB")
    url = page(night, lambda _: noise(night.now()))
    night.job(schedule="* * * * *", inputs={"x": {"url": url}})
    pages = []
    await night.until(5)
    async with night.daemon():
        for minute in range(1, 41):
            await night.until(minute * MINUTE + 30)
            assert night.rows("SELECT sum(size) AS n FROM blobs")[0]["n"] <= 200_000
            pages.append(night.rows("PRAGMA page_count")[0]["page_count"])
    assert len(kept(night)) >= 5
    assert (pages[-1] - pages[9]) * 4096 < 60_000  # Thirty more inputs are 900,000 bytes.


@virtual
async def test_lowered_limits_apply_to_jobs_that_do_not_run_again(night):
    night.job(inputs={"x": {"file": "x"}})
    async with night.engine() as engine:
        for number in range(5):
            night.write("x", noise(number))
            await run_now(engine)
    for change, left in ({"keep_inputs": 3}, [3, 4, 5]), ({"input_storage": "40KB"}, [5]):
        night.settings(**change)
        async with night.daemon():
            await asyncio.sleep(MINUTE)
        assert kept(night) == left


@pytest.mark.parametrize("end", ["deadline", "cancel", "removed", "interrupted"])
@virtual
async def test_keep_inputs_0_holds_for_a_run_that_is_ended_from_outside(night, end):
    night.sim.fail("server")
    night.write("x", noise(1))
    night.settings(retention="1000d").job("other")
    deadline = "20m" if end == "deadline" else "12h"
    night.job(schedule=AT_ONE_MINUTE, inputs={"x": {"file": "x"}}, keep_inputs=0, deadline=deadline)
    async with night.daemon() as daemon:
        await night.until(10 * MINUTE)
        assert kept(night) == [1]
        store = daemon.engine.runtime.store
        if end == "cancel":
            await store.write(runs.cancel, 1, night.now())
        elif end == "removed":
            (night.root / "jobs/job.yaml").unlink()
        elif end == "interrupted":
            dead = {"owner": "dead", "manual": True, "status": "running"}
            await store.write(update, "runs", 1, dead)
            await store.write(runs.recover, [], night.now())
        await night.until(50 * MINUTE)
    assert night.runs()[0]["finished_at"]
    assert not kept(night) + night.rows("SELECT hash FROM blobs")


def add_run(db, *texts, finished=True, job="job"):  # noqa: F811
    given = [steps.given(f"input/{n}", {"text": text}, 0) for n, text in enumerate(texts)]
    now = START + len(db.all("runs"))
    run = db.write(manual_runs.start, Job(name=job, prompt="Hi."), "me", now, None, given)
    if finished:
        db.write(runs.close_runs, f"id = {run.id}", Status.FAILED, "", now)
    return run.id


def with_steps(db):  # noqa: F811
    return [run.id for run in db.all("runs") if run.has_steps]


def test_cancel_needs_no_daemon_to_apply_keep_inputs(folder):
    folder.job(keep_inputs=0)
    with Store(folder.root / "state/tiercron.db") as store:
        add_run(store, noise(1), finished=False)
        folder.cli("cancel", 1)
        assert not store.all("blobs")


def test_a_blob_goes_with_the_last_step_that_names_it(db):  # noqa: F811
    first, second = add_run(db, noise(1), noise(2), noise(2)), add_run(db)
    for attempt in range(3, 9):
        step = replace(steps.given("input/0", {"text": noise(attempt)}, 0), replaces=True)
        db.write(steps.put, [(first, step)])
    assert len(db.all("blobs")) == 2
    db.write(steps.drop, first, ["input/1"])
    db.write(steps.copy, first, second, ["input/2"])
    assert db.read(steps.whole, first, "input/0")[1] == {"text": noise(8)}
    db.write(steps.forget, [first])
    assert len(db.all("blobs")) == 1
    assert db.read(steps.whole, second, "input/2")[1] == {"text": noise(2)}
    db.write(steps.drop, second, ["input/2"])
    assert not db.all("blobs")


@pytest.mark.parametrize("finished", [True, False])
def test_a_run_larger_than_input_storage_pushes_out_no_other(db, finished):  # noqa: F811
    small = [add_run(db, noise(number)) for number in range(2)]
    huge = add_run(db, noise(9, 150_000), finished=finished)
    db.write(steps.keep_within, 100_000)
    assert with_steps(db) == small + ([] if finished else [huge])


def watching(conn, note):
    def execute(sql, /, **values):
        note((sql, values))
        return type(conn).execute(conn, sql, **values)

    return patch.object(conn, "execute", execute)


def test_shared_blobs_count_once_and_are_freed_in_one_pass(db):  # noqa: F811
    for _ in range(40):
        add_run(db, noise(0))
    newer = [add_run(db, noise(number)) for number in (1, 2)]
    statements = []

    def trim(conn):
        with watching(conn, statements.append):
            steps.keep_within(conn, 65_000)

    db.write(trim)
    assert with_steps(db) == newer
    assert len(statements) < 20


def test_the_limits_look_only_at_runs_that_have_steps(tmp_path):
    plans, statements = [], []

    def trim(conn):
        with watching(conn, statements.append):
            steps.keep_last(conn, {"job": 2})
            steps.keep_within(conn, 40_000)
        for sql, values in statements:
            plan = conn.execute(f"EXPLAIN QUERY PLAN {sql}", **values)
            plans.extend(row[3] for row in plan if "runs" in row[3].split())

    with Store(tmp_path / "state/tiercron.db") as store:
        for number in range(3):
            add_run(store, noise(number))
        store.write(trim)
        assert with_steps(store) == [3]
    assert plans
    assert all("runs_with_steps" in plan or "PRIMARY KEY" in plan for plan in plans), plans
