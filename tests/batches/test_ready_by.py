"""`ready_by` in a job's file, and what the commands say of it."""

import json
import subprocess
import sys
from datetime import datetime

import pytest
from click.testing import CliRunner

from tests.support.batches import assert_nothing_left, nightly, with_discounts
from tests.support.homes import until
from tiercron.cli.main import cli
from tiercron.config.catalog import load_job
from tiercron.config.problems import ConfigError
from tiercron.core.outcomes import Trigger
from tiercron.drill.simulator.batches import BatchScript
from tiercron.store.runs import triggered


def said_by(folder, *args, code=0):
    """The command in this process, which is quicker."""
    done = CliRunner().invoke(cli, ["--home", str(folder.root), *args], env=folder.environ)
    assert done.exit_code == code, done.output
    return done.output


def job_with(folder, text):
    folder.settings(timezone="Europe/Berlin")
    folder.write("jobs/job.yaml", f"prompt: Hello.\nschedule: 0 1 * * *\n{text}\n")
    return load_job(folder.load(), "job")


@pytest.mark.parametrize(
    ("text", "slot", "hours", "deadline"),
    [
        ("ready_by: 2h", "2027-06-01T01:00+02:00", 2, 6),
        ("ready_by: 8h", "2027-03-28T01:00+01:00", 8, 9),
        ("ready_by: 7:30", "2027-06-01T01:00+02:00", 6.5, 7.5),
        ("ready_by: '07:30'", "2027-06-01T07:30+02:00", 24, 25),
        ("ready_by: '07:30'", "2027-03-28T01:00+01:00", 5.5, 6.5),
        ("ready_by: '07:30'", "2027-10-31T01:00+02:00", 7.5, 8.5),
        ("ready_by: '02:30'", "2027-03-28T01:00+01:00", 1, 6),
        ("ready_by: '07:30'\ntimezone: UTC", "2027-06-01T01:00+00:00", 6.5, 7.5),
        ("ready_by: 2h\ndeadline: 2h30m", "2027-06-01T01:00+02:00", 2, 2.5),
    ],
)
def test_the_time_and_the_deadline(folder, text, slot, hours, deadline):
    job, at = job_with(folder, text), datetime.fromisoformat(slot).timestamp()
    assert (job.ready_by.window(at), job.deadline_of(at) - at) == (hours * 3600, deadline * 3600)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("ready_by: 5h\ndeadline: 4h", "deadline.*before `ready_by`, which is 5h after"),
        ("ready_by: '07:30'\ndeadline: 6h", "before `ready_by`, which is 6h30m after"),
        *((f"ready_by: {bad}", "write it like 5h") for bad in ("0", "7", "25:00", "8am")),
    ],
)
def test_a_wrong_time_is_refused(folder, text, error):
    with pytest.raises(ConfigError, match=error):
        job_with(folder, text)


def test_check_a_dry_run_and_a_drill(folder):
    with_discounts(folder)
    nightly(folder, items=10)
    nightly(folder, "plain", model="b/m")
    nightly(folder, "often", schedule="every 1h")
    said = said_by(folder, "check")
    assert said.count("saves nothing") == 1 and "b/m has no discount" in said
    assert said.count("later than the job's next slot") == 1
    plan = json.loads(said_by(folder, "run", "job", "--dry-run", "--json"))
    assert (plan["mode"], plan["saving_usd"]) == ("batch", plan["usage"]["cost_usd"] / 2)
    assert "goes in a batch, which saves $" in said_by(folder, "run", "job", "--dry-run")
    said_by(folder, "drill", "job")


def test_a_waiting_batch_is_shown_and_cancel_needs_no_daemon(folder, sim):
    with_discounts(folder, budget={"daily_usd": 1})
    nightly(folder, items=4, schedule="every 1s")
    sim.batches.script = BatchScript(takes=0, stalls_after=0.5)
    with folder.daemon():
        until(lambda: folder.rows("SELECT * FROM batches WHERE state = 'out' AND owner IS NULL"))
    assert "has 4 requests; what is left at" in said_by(folder, "status", code=1)
    assert "files are deleted" in folder.cli("cancel", 1).stdout
    assert sim.batches.made[0].ending == "cancelled"
    assert_nothing_left(folder)
    shown = json.loads(said_by(folder, "show", "1", "--json"))
    assert [attempt["mode"] for attempt in shown["attempts"]] == ["batch", "batch"]
    assert shown["batches"][0].items() >= {"state": "closed", "requests": 4, "answered": 2}.items()
    assert "or 50% of the full price" in said_by(folder, "usage")


def test_other_jobs_import_nothing_for_batches():
    code = "import sys, tiercron.daemon.service, tiercron.cli.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if "tiercron" in name and "batch" in name] == [
        "tiercron.store.batches"
    ]


def test_a_webhooks_run_has_until_the_next_such_time(folder):
    job = job_with(folder, "ready_by: '07:30'")
    noon = datetime.fromisoformat("2027-06-01T12:00+02:00").timestamp()
    assert triggered(job, Trigger.WEBHOOK, None, noon, noon)["deadline"] == noon + 20.5 * 3600
