"""`compare` on four real models' recorded answers, which the simulator plays."""

import csv
import json
import os
import sqlite3
from contextlib import closing
from heapq import nsmallest

import pytest
from click.testing import CliRunner

from tests.support.comparing import item_job, label, number_in
from tiercron.cli.main import cli
from tiercron.runs.compare.cases import place_of
from tiercron.runs.compare.verdicts import RISK, at_least, verdict

LONG = os.environ.get("TIERCRON_LONG") == "1"
OWN, FLASH = "gemini-1.5-pro-002", "gemini-1.5-flash-002"
CANDIDATES = FLASH, "Meta-Llama-3_1-70B-Instruct", "Meta-Llama-3_1-8B-Instruct"


@pytest.fixture(scope="module")
def recorded(conformance):
    with open(conformance / "recorded-answers.csv", newline="") as file:
        return {int(row["item"]): row for row in csv.DictReader(file)}


@pytest.fixture
def command(folder, sim, recorded):
    """The command in this process, which spares each call the imports."""
    price = {"price": {"input": 1, "output": 1}}
    folder.settings(models={f"a/{model}": price for model in (OWN, *CANDIDATES)})
    sim.answer(lambda got: label(recorded[number_in(got)][got.model]))

    def command(*args):
        sim.requests.clear()
        words = ["--home", folder.root, *args, "--json"]
        done = CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    return command


def make_job(folder, items, name="job"):
    texts = [f"ticket {item}" for item in items]
    item_job(folder, texts, name, tier=None, model=f"a/{OWN}", max_items=len(texts))


def agreement(recorded, items, model):
    return sum(recorded[item][model] == recorded[item][OWN] for item in items)


def test_the_counts_are_those_of_the_record(folder, sim, recorded, command):
    make_job(folder, list(recorded)[::80])
    command("run", "job")
    models = [word for model in CANDIDATES for word in ("--model", f"a/{model}")]
    report = command("compare", "job", "--cases", 60, *models)
    sample = {number_in(got) for got in sim.requests}
    assert len(sample) == report["yardstick"]["agreed"] == 60
    for model, found in zip(CANDIDATES, report["candidates"], strict=True):
        assert found["agreed"] == agreement(recorded, sample, model)
        assert (found["verdict"], found["cases"]) == ("differs", 60)
        assert len(found["disagreements"]) == 60 - found["agreed"]


def test_eight_agreeing_cases_are_not_enough(folder, recorded, command):
    make_job(folder, [item for item in recorded if agreement(recorded, [item], FLASH)][:8])
    command("run", "job")
    (found,) = command("compare", "job", "--model", f"a/{FLASH}")["candidates"]
    assert (found["verdict"], found["agreed"], found["lower_bound"]) == ("unsure", 8, 0.6877)


def within_the_risk(wrong, tries):
    """A true rate of 5% gives a count this high at least one time in a hundred."""
    return at_least(wrong, tries, RISK) > 0.01


def test_seeded_draws_seldom_approve_a_model_that_is_just_below_the_target(recorded):
    items, seeds = (list(recorded), 2000) if LONG else (list(recorded)[::12], 200)
    drawn = (nsmallest(200, items, key=lambda n: place_of(f"job{s}", str(n))) for s in range(seeds))
    samples = list(drawn)
    for model in CANDIDATES:
        rate = agreement(recorded, items, model) / len(items)
        counts = [agreement(recorded, sample, model) for sample in samples]
        targets = 0.9, rate + 0.02, rate + 0.001, rate - 0.12
        approved = [
            sum(verdict(count, 200 - count, 200, target, RISK) == "agrees" for count in counts)
            for target in targets
        ]
        print(f"{model}: true {rate:.3f}; of {seeds}, at 0.9, +0.02, +0.001, -0.12: {approved}")
        assert approved[0] == 0 and approved[1] <= RISK * seeds
        assert within_the_risk(approved[2], seeds) and approved[3] > 0.9 * seeds


def test_seeded_commands_seldom_approve_it(folder, recorded, command):
    """A job's name seeds its sample, so the stored run is handed from name to name."""
    items, seeds, size = (list(recorded), 100, 200) if LONG else (list(recorded)[::120], 3, 30)
    target, verdicts, counts = agreement(recorded, items, FLASH) / len(items) + 0.001, [], set()
    make_job(folder, items)
    command("run", "job")
    for seed in range(seeds):
        name = f"job{seed}"
        (folder.root / f"jobs/{name}.yaml").write_text((folder.root / "jobs/job.yaml").read_text())
        with closing(sqlite3.connect(folder.root / "state/tiercron.db")) as db, db:
            db.execute("UPDATE runs SET job = ?", [name])
        options = "--model", f"a/{FLASH}", "--agree", target, "--cases", size
        (found,) = command("compare", name, *options)["candidates"]
        verdicts.append(found["verdict"])
        counts.add(found["agreed"])
    print(f"target {target:.3f}: {verdicts.count('agrees')} of {seeds} commands gave agrees")
    assert len(counts) > 1 and within_the_risk(verdicts.count("agrees"), seeds)
