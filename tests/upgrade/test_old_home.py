"""A home that version 0.1.0 wrote keeps every value, and its runs go on."""

import asyncio
import json
from collections import Counter
from functools import partial

import pytest

from tests.support.homes import KEYS
from tests.support.kills import TableQueue
from tests.support.night import DAY, HOUR, in_virtual_time, run_now
from tests.upgrade import home
from tests.upgrade.old_database import bring_to_0003, contents, execute, restore, schema
from tiercron.core.outcomes import Status
from tiercron.drill.simulator import Response
from tiercron.runs import programs
from tiercron.runs.inputs import sources
from tiercron.store import health_reads, items, marks, outbox, pauses, run_search
from tiercron.store.database import Database


def upgraded(place):
    Database(place).close()
    return contents(place)


def test_every_old_value_is_kept(place, capsys):
    old, new = contents(place), upgraded(place)
    assert capsys.readouterr() == ("", "")
    assert all(old.values()), "a table without rows proves nothing"
    for run in old["runs"]:
        run["sensitive_reason"] = run.pop("mark")
        del run["saved"], run["rerun"]
        if run["slot"] > run["last_slot"]:  # Only a microsecond had made it unique.
            run["slot"] = run["last_slot"]
    for name in old.keys() - {"alembic_version"}:
        assert [{column: row[column] for column in old[name][0]} for row in new[name]] == old[name]
    statuses = {"ok", "failed", "blocked", "skipped", "missed", "waiting", "running"}
    assert {run["status"] for run in new["runs"]} == statuses


def test_a_home_of_format_0003_opens_whole(place):
    bring_to_0003(place)
    old, new = contents(place), upgraded(place)
    assert old.pop("alembic_version") == [{"version_num": "0003"}]
    for name, rows in old.items():
        assert rows, f"{name} has no rows, which proves nothing"
        assert [{column: row[column] for column in rows[0]} for row in new[name]] == rows
    assert {row["mode"] for row in (*new["attempts"], *new["reservations"])} == {"live"}
    assert not any(message["question"] for message in new["outbox"])

    with Database(place) as database:
        read, now = database.read, home.CRASH + HOUR
        assert read(items.remembered, "diary", "feed", "beef").done == {"one"}
        assert read(health_reads.set_aside) == {"diary": 1}
        assert "out/rows.csv" in [message.path for message in read(outbox.unsent)]
        assert "resting" in read(pauses.read, now) and "diary" not in read(pauses.read, now)
        # These go by the indexes that the upgrade made.
        for status in Status:
            found = read(run_search.find, 100, None, [status])
            assert {r.id for r in found} == {r["id"] for r in old["runs"] if r["status"] == status}
        tallies, plainly_ok = read(health_reads.tallies, 0, now)
        ended = [run for run in old["runs"] if run["finished_at"]]
        assert plainly_ok == sum(run["status"] == "ok" and not run["degraded"] for run in ended)
        assert plainly_ok + sum(tally.runs for tally in tallies) == len(ended) < len(old["runs"])


def test_old_runs_get_their_trigger_and_key(place):
    runs = upgraded(place)["runs"]

    def of(job):
        return [(run["trigger"], run["key"]) for run in runs if run["job"] == job]

    assert of("errand") == [("manual", None)] * 2
    # It was retried by hand, and then its slot got a second row, a microsecond later.
    friday = str(int(home.MONDAY + 4 * DAY + 2 * HOUR))
    assert of("flaky") == [("schedule", friday), ("schedule", None)]
    assert of("resting") == [("schedule", None)]
    assert not any(run["trial"] for run in runs)


def test_the_schema_is_that_of_a_new_database(place, url, tmp_path, request):
    fresh = request.getfixturevalue("postgres").create() if url else tmp_path / "fresh.db"
    upgraded(place), upgraded(fresh)
    assert schema(place) == schema(fresh)
    assert not [line for line in schema(place) if "new_runs" in line]


@pytest.mark.parametrize(
    ("later", "marked"),
    [("NULL, NULL", True), ("1, 'the disk is full'", True), ("1, NULL", False)],
    ids=["not written yet", "given up", "written"],
)
def test_a_file_stays_sensitive_until_it_is_written_over(place, later, marked):
    execute(
        place,
        "INSERT INTO outbox (target, path, label, sensitive, created_at, next_at, tries, title, "
        f"body, sent_at, error) VALUES ('', 'out/l.md', '', false, 1, 1, 0, '', '', {later})",
    )
    text = next(run["output"] for run in contents(place)["runs"] if run["job"] == "heir")
    with Database(place) as database:
        assert database.read(marks.writer_of, ["out/l.md"]) == ("ledger" if marked else None)
        assert database.read(marks.writer_of, ["out/diary.md"]) is None
        assert database.read(marks.copied_lines, f"A copy:\n{text}") == {text: "heir"}


@pytest.mark.parametrize(
    "saved",
    ['{"inputs": {"no', "null", '{"inputs": {"note": 5}}', '{"output": [], "model": null}'],
)
def test_damaged_progress_fails_its_run_and_is_kept(tmp_path, saved):
    restore(path := tmp_path / "tiercron.db")
    execute(path, "UPDATE runs SET saved = :saved WHERE job = 'private'", saved=saved)
    new = upgraded(path)
    run = next(run for run in new["runs"] if run["job"] == "private")
    (step,) = [step for step in new["steps"] if step["run_id"] == run["id"]]
    assert (step["version"], json.loads(step["result"])) == (0, {"saved": saved})
    assert step["sensitive_reason"] == run["sensitive_reason"] is not None


async def the_morning_after(night, site, url, monkeypatch):
    night.offset, sim = home.CRASH + 600, night.sim
    home.write_files(night.settings(database=url), site.origin)
    restore(place := url or night.root / "state/tiercron.db")
    execute(place, "UPDATE runs SET saved = substr(saved, 1, 30) WHERE job = 'damaged'")
    unknown = """'{"unknown": [1], ' || substr(saved, 2)"""
    execute(place, f"UPDATE runs SET saved = {unknown} WHERE job = 'newer'")
    for target, stand_in in {
        "runs.programs.command_output": home.in_real_time(programs.command_output),
        "runs.inputs.sources.spool_command": home.in_real_time(sources.spool_command),
        # PostgreSQL's clock and its queue cannot follow virtual time.
        "store.owners.server_time": lambda _: night.now(),
        "daemon.service.Daemon._open_queue": lambda daemon: TableQueue(daemon.engine.runtime),
    }.items():
        monkeypatch.setattr(f"tiercron.{target}", stand_in)
    site.route("/page", Response(home.PAGE.format(4), headers={"content-type": "text/html"}))
    sim.answer(lambda got: '{"approved": true}' if "Approve this" in got.text else "New answer.")
    sim.answer(cut=True, model="wasteful")

    old = contents(place)
    async with night.daemon() as daemon:
        await asyncio.sleep(2 * HOUR)
        morning = contents(place)
        check_the_unfinished_runs(night, old, morning)
        assert site.visits == []
        check_the_messages(night, old)
        check_the_books(night, old, morning)

        await run_now(daemon.engine, "errand")
        assert sim.requests[-1].key == home.ACCESS
        sim.requests.clear()
        await asyncio.sleep(DAY)
        check_the_next_night(night, old, contents(place))


def test_the_daemon_goes_on_where_the_old_one_died(tmp_path, sim, url, monkeypatch):
    scenario = partial(the_morning_after, site=sim, url=url, monkeypatch=monkeypatch)
    in_virtual_time(tmp_path / "home", scenario)


def saved_by(old, job):
    return next(json.loads(r["saved"]) for r in old["runs"] if r["job"] == job and r["saved"])


def check_the_unfinished_runs(night, old, new):
    unfinished = {run["id"] for run in old["runs"] if run["finished_at"] is None}
    runs = {run["job"]: run for run in new["runs"] if run["id"] in unfinished}
    bad = {job: run["status"] for job, run in runs.items() if run["status"] != "ok"}
    assert bad == {"acting": "failed", "damaged": "failed", "wasteful": "failed"}
    assert "interrupted" in runs["acting"]["reason"] and "--fresh" in runs["damaged"]["reason"]
    assert "described in words" in runs["blind"]["reason"]
    assert "compressed" in runs["long"]["reason"]
    assert runs["private"]["sensitive_reason"] and runs["leaky"]["sensitive_reason"]
    assert (night.root / "ran.log").read_text() == "harmless\n"

    # One request for each: no side task again, no second answer for `judged`, no try of the model
    # that refused `picky`, and for `wasteful` only the last of its three paid tries.
    def asker(got):
        return next((job for job in runs if f"This is {job}." in got.text), "(approval)")

    sent = Counter((asker(got), got.provider) for got in night.sim.requests)
    assert sent == {
        **{(job, "down"): 1 for job in ("page", "mail", "blind", "long", "picky", "newer")},
        ("private", "lab"): 1,
        ("wasteful", "b"): 1,
        ("thinking", "b"): 1,
        ("(approval)", "b"): 1,
        ("(approval)", "lab"): 1,
    }
    requests = {asker(got): got for got in night.sim.requests}
    for job in "page", "mail", "blind", "long", "newer", "private", "thinking":
        for value in saved_by(old, job)["inputs"].values():
            if isinstance(value, str):
                assert value.strip() in requests[job].text
            else:
                assert value["data"].encode() in requests[job].raw
    assert home.MAIL.strip() in requests["mail"].text
    assert {got.key for got in night.sim.sent(provider="down")} == {home.ADDED_KEY}


def check_the_messages(night, old):
    alerts = [m for m in night.messages if m.title.startswith("tiercron:")]
    delivered = {(m.target, m.title): m.body for m in night.messages if m not in alerts}
    assert len(delivered) == len(night.messages) - len(alerts), "one went twice"
    to_ops = "mail", "blind", "long", "picky", "judged", "newer", "thinking", "harmless"
    assert delivered.keys() == {
        *[("chat", "diary"), ("pager", "last"), ("vault", "private"), ("vault", "leaky")],
        *[("ops", job) for job in to_ops],
    }
    for message in old["outbox"]:
        if message["sent_at"] is None:
            assert delivered[message["target"], message["title"]] == message["body"]
    assert delivered["ops", "judged"] == saved_by(old, "judged")["output"]
    assert delivered["vault", "leaky"] == "The key is [redacted]."
    told = "\n".join(f"{m.title}\n{m.body}" for m in alerts)
    assert "acting" in told and "damaged" in told and "chat recovered" in told
    for incident in old["incidents"]:
        assert told.count(incident["title"]) == told.count(f"Over: {incident['title']}") <= 1


def check_the_books(night, old, new):
    def assumed(books):
        its = (r for r in books["spend"] if (r["dimension"], r["name"]) == ("job", "thinking"))
        return sum(row["assumed_usd"] for row in its)

    (reservation,) = old["reservations"]
    assert (assumed(old), assumed(new), new["reservations"]) == (0, reservation["usd"], [])
    assert not night.sim.sent(key=KEYS["A1"])
    still_open = {row["subject"] for row in new["incidents"] if row["closed_at"] is None}
    assert {"failed:broken", "blocked:refused", "key:a/A1"} <= still_open


def check_the_next_night(night, old, new):
    sunday = [run for run in new["runs"] if run["slot"] > home.MONDAY + 6 * DAY]
    assert sorted((run["job"], run["status"]) for run in sunday) == [
        ("broken", "failed"),
        ("diary", "ok"),
        ("page", "skipped"),
        ("watch", "skipped"),
    ]
    previous = [run["output"] for run in old["runs"] if run["job"] == "diary"][-1]
    assert [got.text for got in night.sim.requests] == [f"Go on from: {previous}"]
    assert not [m for m in night.messages if "broken" in m.title + m.body]
    assert {run["status"] for run in new["runs"] if run["job"] == "resting"} == {"skipped"}
    pruned = max(run["id"] for run in old["runs"]) + 1
    assert min(run["id"] for run in new["runs"] if run["id"] >= pruned) == pruned + 1
