"""`pause`, `resume`, `runs`, `--dry-run` and `show`, as people type and read them."""

import json
import re

import pytest

from tests.agent.test_show import here, in_order
from tests.support.agents import tool_call
from tests.web.boards import add_jobs, open_board
from tiercron.config.catalog import load_job
from tiercron.core.outcomes import ItemStatus
from tiercron.runs.prepared import PreparedJob
from tiercron.store import items, slots
from tiercron.store.database import Database

SCREEN = 40


def paused(home):
    return {job["name"]: job["paused_until"] for job in listed(home, "jobs") if job["paused"]}


def listed(home, *args):
    return json.loads(here(home, *args, "--json"))


def test_a_suggested_command_quotes_the_name_of_its_job(folder):
    folder.job("my job")
    with Database.of(home := folder.load()) as database:
        recipe = PreparedJob.of(home.settings, load_job(home, "my job")).item_recipe
        bad = items.ItemFailure("one", ItemStatus.FAILED, "refused", for_good=True)
        database.write(items.record, "my job", 1, recipe, items.ItemOutcomes("feed", (), [bad]), 0)
    assert "`tiercron items 'my job' --status set-aside" in here(folder, "items", "my job")


def test_pauses_say_who_and_until_when(folder):
    for name in "one", "two", "three":
        folder.job(name, schedule="@daily")
    here(folder, "pause", "one")
    said = here(folder, "pause", "--all", "--until", "2090-06-01T07:30")
    in_order(said, "paused until Thu 01 Jun 07:30:00 UTC", "of their own: one.")
    folder.job("new", schedule="@daily")
    assert "The other jobs stay paused" in here(folder, "resume", "two")
    end = "2090-06-01T07:30:00+00:00"
    assert paused(folder) == {"one": None, "three": end, "new": end}
    assert listed(folder, "status")["paused_until"] == paused(folder)
    in_order(here(folder, "status"), "all jobs but two, until Thu 01 Jun", "one, until resumed")
    assert re.search(r"new .* paused until Thu 01 Jun 07:30", here(folder, "jobs"))
    assert listed(folder, "jobs")[0]["next"] in (None, "2090-06-02T00:00:00+00:00")
    assert "for longer than you asked" in here(folder, "pause", "two", "--until", "1h")
    assert "paused by name: one, two." in here(folder, "resume", "--all")
    assert paused(folder) == {}
    assert here(folder, "resume", "one") == "one is not paused.\n"
    for wrong in ["pause"], ["pause", "one", "--all"], ["pause", "one", "--until", "2020-01-01"]:
        folder.cli(*wrong, code=2)
    assert paused(folder) == {}


async def test_the_dashboard_says_until_when(folder):
    add_jobs(folder)
    async with open_board(folder) as board:
        now = board.daemon.engine.runtime.clock()
        board.write(slots.set_paused, None, True, now, now + 7200)
        for path in "/", "/jobs", "/jobs/repo-digest":
            assert re.search(r"(?i)paused (\d jobs )?until ", await board.text(path)), path


def test_runs_by_status_and_time(folder):
    folder.job("good", command="true")
    folder.job("bad", command="false")
    here(folder, "run", "bad", "--slot", "2020-01-01")
    here(folder, "run", "good")
    here(folder, "run", "bad")

    def ids(*options):
        return [run["id"] for run in listed(folder, "runs", *options)]

    assert ids("--status", "Failed") == [3, 1]
    assert ids("--status", "failed,ok") == ids("--status", "ok", "--status", "failed") == [3, 2, 1]
    assert ids("--since", "1d") == ids("--since", "2020-01-02") == [3, 2]
    assert ids("--since", "1d", "--status", "failed", "--job", "bad") == [3]
    assert here(folder, "runs", "--status", "missed") == "No run matches.\n"
    assert "More runs match" in here(folder, "runs", "--status", "failed", "--limit", 1)
    assert "did you mean 'failed'?" in folder.cli("runs", "--status", "fail", code=2).stderr


def test_a_dry_run_reads_as_the_prompt_was_written(folder):
    folder.write("rows.csv", 'id,body\nT-1,"Grüße\x1b[2J"\n')
    folder.job(
        system="Be brief.",
        prompt='First line.\nSay "{{ item.body }}".',
        inputs={"rows": {"file": "rows.csv", "key": "id"}},
        for_each="rows",
        json_schema={"type": "object"},
        params={"max_tokens": 50},
    )
    said = here(folder, "run", "job", "--dry-run")
    in_order(said, "[system]\nBe brief.", '[user]\nFirst line.\nSay "Grüße', "[json_schema]")
    in_order(said, '{"max_tokens": 50}', "the request above is for T-1")
    assert "\x1b" not in said
    assert listed(folder, "run", "job", "--dry-run")["request"]["model"] == "m"


def test_a_long_output_and_many_attempts_fit_a_screen(folder, sim):
    sim.fail("server", provider="a")
    sim.answer(long := "A line.\n" * 500 + "x" * 50_000)
    folder.write("note.txt", "A note.")
    inputs = {f"in{n}": {"file": "note.txt"} for n in range(20)}
    fallback = ["a/m2", "a/m3", "a/m4", "b/m"]
    folder.job(inputs=inputs, fallback=fallback)
    assert "run 1: ok" in here(folder, "run", "job")[-500:]
    assert len(listed(folder, "show", 1)["attempts"]) > 8
    said = here(folder, "show", 1)
    in_order(said, "more steps", "the last that failed", "A line.", "show 1 --output")
    assert len(said.splitlines()) <= SCREEN, said
    assert here(folder, "show", 1, "--output") == f"{long}\n"


def test_many_items_fit_a_screen_and_go_by_their_keys(folder, sim):
    card = "4111 1111 " + "1111 1111"
    rows = "".join(f"T-{n + 500},{'bad' if n % 3 == 2 else 'fine'}\n" for n in range(60))
    folder.write("rows.csv", f"id,body\n{card},bad\n{rows}")
    sim.answer(lambda got: "no" if "bad" in got.text else "yes " * 500)
    inputs = {"rows": {"file": "rows.csv", "key": "id"}}
    folder.job(prompt="{{ item.body }}", inputs=inputs, for_each="rows", expect="output != 'no'")
    here(folder, "run", "job")
    said = here(folder, "show", 1)
    in_order(said, "item/1 (its key is sensitive)", "T-502", "item/4", "more are not done")
    assert card not in said
    assert len(said.splitlines()) <= SCREEN, said
    assert "for T-502" in here(folder, "show", 1, "--step", "item/4")


@pytest.mark.parametrize(("sensitive", "name"), [("auto", "T-17"), (True, "number 1")])
def test_a_notice_names_its_item_unless_that_is_sensitive(folder, sim, sensitive, name):
    folder.settings(providers={"a": {"local": True}}, sensitivity={"local_only_model": "a/m"})
    folder.write("notes/list.txt", "T-17\n")
    inputs = {"list": {"file": "notes/list.txt", "format": "lines"}}
    folder.job(tools={"files": "notes"}, inputs=inputs, for_each="list", sensitive=sensitive)
    sim.agent(lambda seen: "Done." if seen.turn else tool_call("read_file", path="absent.md"))
    assert f"(item {name}: calls of read_file" in here(folder, "run", "job")


def test_a_question_and_a_test_alert_go_to_the_jobs_targets(folder, sim):
    folder.settings(targets={"team": sim.target("team")}, alerts={"to": ["ops"]})
    folder.write("notes/a.md", "A note.")
    folder.job(tools={"files": "notes"}, confirm="read_file", alerts={"to": ["team"]})
    sim.agent(lambda seen: tool_call("read_file", path="a.md"))
    here(folder, "run", "job")
    assert [(m.target, m.title) for m in sim.messages] == [
        ("team", "job job asks to call read_file")
    ]
    here(folder, "doctor", "--notify")
    assert [m.target for m in sim.messages[1:]] == ["ops", "team"]
