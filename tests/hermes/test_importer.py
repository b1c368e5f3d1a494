import json
import time
from datetime import datetime
from pathlib import Path

import pytest

from tiercron.core.errors import UsageError
from tiercron.hermes.records import HermesJob

KEY, OTHER = (f"fake-{word}-0123456789" for word in ("one", "two"))


def snapshot(folder):
    return {p: p.read_bytes() if p.is_file() else None for p in folder.rglob("*")}


def test_the_command_imports_a_pool_that_works_and_shows_no_key(move, sim):
    benched = {"last_status": "exhausted", "last_status_at": time.time(), "last_error_code": 402}
    move.pools["custom:main"] = [
        {"label": KEY, "access_token": KEY} | benched,
        {"label": "second", "access_token": OTHER, "priority": 1, OTHER: "as a field"},
    ]
    move.job()
    move.save()
    before = snapshot(move.source)

    done = move.folder.cli("import-hermes", move.source, "--json")

    report = json.loads(done.stdout)
    assert ([job["name"] for job in report["jobs"]], report["keys"]) == (["job"], 2)
    assert snapshot(move.source) == before
    for key in KEY, OTHER:
        assert key not in done.stdout + done.stderr
        assert [path.stat().st_mode & 0o777 for path in move.files_with(key)] == [0o600]
    assert [attempt["key"] for attempt in move.folder.json("run", "job")["attempts"]] == ["second"]
    assert [got.key for got in sim.requests] == [OTHER]
    assert "a home already" in move.folder.cli("import-hermes", move.source, code=2).stderr


@pytest.mark.parametrize("place", ["hermes", "hermes/new/home", "link/home"])
def test_the_source_is_never_the_destination(move, tmp_path, place):
    move.save()
    (tmp_path / "link").symlink_to(move.source)
    before, move.root = snapshot(move.source), tmp_path / place
    with pytest.raises(UsageError, match="never written to"):
        move.convert()
    assert snapshot(move.source) == before


def test_nothing_is_overwritten(move):
    move.job("mine")
    move.job("other")
    (move.root / "jobs").mkdir(parents=True)
    (move.root / "jobs/other.yaml").write_text("command: echo\n")
    before = snapshot(move.root)
    with pytest.raises(UsageError, match=r"other\.yaml exists"):
        move.go()
    assert snapshot(move.root) == before

    move.jobs.pop()
    assert list(move.go()) == ["mine", "other"]


def test_an_error_at_the_last_step_leaves_nothing(move, monkeypatch):
    rename = Path.rename

    def full_disk(old, new):
        if new.name == "tiercron.yaml":
            raise OSError("No space left on device")
        return rename(old, new)

    monkeypatch.setattr(Path, "rename", full_disk)
    move.job()
    with pytest.raises(OSError, match="No space"):
        move.go()
    assert not move.root.parent.exists()


@pytest.mark.parametrize(
    ("file", "text", "error"),
    [
        ("cron/jobs.json", '{"jobs": [\n{]', r"cron/jobs\.json:2: not valid JSON"),
        ("cron/jobs.json", '{"tasks": []}', "a list of jobs"),
        ("auth.json", f'["{KEY}"]', "credential_pool"),
        ("config.yaml", f"a: b\napi_key: '{KEY}\n", r"config\.yaml:2: not valid YAML"),
    ],
)
def test_a_broken_file_is_named(move, file, text, error):
    move.write(file, text)
    with pytest.raises(UsageError, match=error) as raised:
        move.convert()
    assert KEY not in str(raised.value)
    assert not move.root.parent.exists()


def test_a_folder_of_another_kind_is_refused(move):
    with pytest.raises(UsageError, match="not a Hermes home"):
        move.convert()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_bare_list_saved_on_windows(move, encoding):
    move.job("café")
    text = json.dumps(move.jobs, indent=1, ensure_ascii=False)
    move.write("cron/jobs.json", "").write_text(text, encoding, newline="\r\n")
    assert list(move.convert()) == ["café"]


@pytest.mark.parametrize("text", ['{"jobs": null}', '{"updated_at": "2027"}', "{}", "[]"])
def test_a_file_without_jobs(move, text):
    move.write("cron/jobs.json", text)
    assert move.convert() == {}


def test_a_name_that_the_locale_cannot_spell(move):
    move.job("café news")
    move.save()
    move.folder.environ |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (job,) = move.folder.json("import-hermes", move.source)["jobs"]
    assert (move.root / f"jobs/{job['name']}.yaml").is_file()


def test_jobs_filed_under_their_ids(move):
    move.job("first", id=None)
    move.job("second", context_from=["abc"], id=None, job_id="def")
    move.save()
    first, second = move.jobs
    move.write("cron/jobs.json", json.dumps({"jobs": {"abc": first, "x": 7, "def": second}}))
    assert move.convert()["second"].inputs["job1"].job == "first"


def test_one_odd_job_never_stops_the_others(move):
    odd = [None, True, 0, -1, 1.5, 10**30, float("nan"), float("inf"), "", " ", "x", "\0", "\ud83d"]
    odd += ["~nobody/x", "${X}", "http://[", "a" * 5000, [], [None], [[1]], {"\ud83d": 1}]
    odd += ["0001-01-01T00:00+14:00", "9999-12-31T23:59", "every 999999999d", "telegram:\n"]
    move.write("scripts/s.sh", "")
    move.env["TELEGRAM_BOT_TOKEN"] = "123456789:" + "AAbb-cc_" * 4
    for value in odd:
        for name in sorted(HermesJob.model_fields.keys() - {"name"}):
            move.job("odd", **{"script": "s.sh", "deliver": "origin", name: value})
        move.job(value)
        move.job("odd", **{str(value): 1})
        move.job("odd", repeat={"times": value, "completed": value})
        move.job("odd", origin={"platform": "telegram", "chat_id": value}, deliver="origin")
        for kind, field in ("cron", "expr"), ("interval", "minutes"), ("once", "run_at"):
            move.job("odd", schedule={"kind": kind, field: value})
    move.job("fine")
    assert move.go()["fine"].enabled


def test_the_sample_home(move, conformance):
    jobs = move.convert(conformance / "hermes-home")
    zone = move.settings.timezone

    assert move.folder.json("check") | {"warnings": []} == {
        "ok": True,
        "jobs": 10,
        "errors": [],
        "warnings": [],
    }
    assert [name for name, job in jobs.items() if not job.enabled] == ["broken", "once"]
    monday = datetime(2027, 1, 4, 6, tzinfo=zone).timestamp()
    assert (zone.key, jobs["weekly"].next_slot(move.now, zone)) == ("Europe/Berlin", monday)
    assert {name: (str(job.model), job.fallback) for name, job in jobs.items() if job.model} == {
        "triage": ("lmstudio/m-fast", ()),
        "weekly": ("custom:cloud/m-strong", ()),
        "private": ("custom:localbox/m-local", ()),
    }
    gated = {name for name, job in jobs.items() if "script" in job.inputs}
    assert gated == {"news", "triage", "private", "changed", "broken"}
    assert all(jobs[name].inputs["script"].gate for name in gated)
    assert set(move.cooldowns()) == {"key1", "key2", "backup"}
