"""The commands on a home of version 0.1.0, with its files unchanged."""

import json

import pytest

from tests.upgrade.old_database import bring_to_0003, contents, schema
from tiercron.store import blobs
from tiercron.store.database import Database


@pytest.mark.parametrize("command", ["check", "drill mail", "route --jobs"])
def test_a_rehearsal_finds_the_added_keys_and_upgrades_nothing(folder, place, url, command):
    for name in "mail.txt", "long.txt", "picture.png":
        folder.write(name, "x")
    before = contents(place)
    done = folder.cli(*command.split())
    said = done.stdout + done.stderr
    assert "left out" not in said and "no key" not in said
    assert contents(place) == before


@pytest.mark.parametrize("url", [None])
def test_the_forecast_leaves_format_0003_as_it_is(folder, place):
    bring_to_0003(place)
    before = contents(place)
    assert "diary" in folder.cli("route", "--jobs").stdout
    assert contents(place) == before


def test_the_history_is_shown(folder, place):
    old = contents(place)["runs"]
    done = folder.cli("status", code=1)
    assert "broken" in done.stdout and done.stderr == ""
    shown = folder.json("runs", "--limit", 100)
    assert {run["id"]: run["status"] for run in shown} == {run["id"]: run["status"] for run in old}
    ids = {run["job"]: run["id"] for run in old}
    assert "Grüße" in folder.cli("show", ids["mail"], "--step", "input/mail").stdout
    for job in "page", "judged", "wasteful", "acting":
        steps = folder.json("show", ids[job])["steps"]
        said = folder.cli("show", ids[job], "--step", steps[-1]["key"]).stdout
        assert steps[-1]["key"] in folder.cli("show", ids[job]).stdout and said


@pytest.mark.parametrize("url", [None])
def test_a_backup_is_of_the_format_that_it_finds(folder, place, tmp_path):
    old = contents(place)
    folder.cli("backup", tmp_path / "old.db")
    assert contents(tmp_path / "old.db") == contents(place) == old

    Database(place).close()
    folder.cli("backup", tmp_path / "new.db")
    new = contents(tmp_path / "new.db")
    assert new == contents(place) and new["steps"] and new["blobs"] and new["run_blobs"]
    assert schema(tmp_path / "new.db") == schema(place)


@pytest.mark.parametrize("url", [None])
def test_copy_state_carries_steps_and_blobs(folder, place, postgres):
    text = "".join(f"{n}\t\\x00 🌙\n" for n in range(2000))
    folder.write("long.txt", text)
    folder.job("reader", inputs={"log": {"file": "long.txt"}})
    folder.cli("run", "reader")
    folder.settings(database=(target := postgres.create()))
    folder.cli("copy-state")
    old, new = contents(place), contents(target)
    for name in "steps", "blobs", "run_blobs", "job_versions", "sensitive_files", "runs":
        assert len(new[name]) == len(old[name]) > 0 and all(row in new[name] for row in old[name])
    (step,) = [s for s in new["steps"] if s["key"] == "input/log" and s["digest"]]
    with Database(target) as database:
        assert database.read(blobs.unpack, json.loads(step["result"]))["text"] == text
