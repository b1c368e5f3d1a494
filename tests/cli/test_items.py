"""The commands, for jobs over items."""

import json
import sqlite3
from contextlib import closing

import pytest
import yaml

from tests.agent.test_show import here
from tests.routing.test_privacy import CARD
from tiercron.drill.simulator import Response

ODD = "red\x1b[31m\x07"
DIGEST = """
inputs:
  news: {url: [URL/rss, URL/atom], only_new: true, optional: true}
prompt: Pick the five that matter.
"""
TRIAGE = """
inputs:
  tickets: {url: "URL/api/tickets", json_path: data.tickets, key: id, only_new: true}
for_each: tickets
prompt: "Classify: {{ item.subject }} {{ item.body }}"
json_schema: {type: object, properties: {label: {enum: [bug, billing, other]}}, required: [label]}
deliver: [{file: out/tickets.csv, append: true}, {http: URL/all}]
deliver_each:
  - {http: "URL/api/tickets/{{ item.id }}/labels", json: {label: "{{ output.label }}"}}
"""


def triage(folder, good=3, **fields):
    """Its first item is refused, and its second is blocked."""
    refusal = Response({"error": {"message": "Bad.", "type": "invalid_request_error"}}, 400)
    folder.sim.answer(lambda got: refusal if "poison" in got.text else "fine")
    rows = [{"id": ODD, "body": "poison"}, {"id": CARD, "body": "mine"}]
    rows += [{"id": f"T-{n}", "body": f"ticket {n}"} for n in range(good)]
    folder.write("in.json", json.dumps(rows))
    inputs = {"t": {"file": "in.json", "key": "id", "only_new": True}}
    folder.job(**{"inputs": inputs, "for_each": "t", "prompt": "Say {{ item.body }}"} | fields)


def test_a_partial_run_in_the_morning(folder):
    triage(folder, schedule="0 3 * * *")
    assert folder.json("route", "--jobs")[0]["items_per_run"] == 1000
    run = folder.json("run", "job", code=1)
    assert (run["status"], run["items"]) == ("partial", {"ok": 3, "failed": 1, "blocked": 1})
    assert [(i["number"], i["status"]) for i in run["not_done"]] == [(1, "failed"), (2, "blocked")]
    assert run["not_done"][1]["key"] == CARD
    assert "1 partial" in folder.cli("status", code=1).stdout
    assert folder.json("runs")[0]["items"] == run["items"]
    shown = folder.cli("show", 1).stdout
    assert "3 ok, 1 failed, 1 blocked" in shown and "--step item/1/output" in shown
    assert "red" in shown and "\x07" not in shown
    assert "Say ticket 1" in folder.cli("show", 1, "--step", "item/4", "--request").stdout
    assert "Say poison" in folder.cli("show", 1, "--request").stdout
    assert '"body":"ticket 2"' in folder.cli("show", 1, "--step", "t").stdout
    assert '"body":"ticket 2"' in folder.json("show", 1, "--step", "t")["result"]["items"]
    assert "no step 'item/9'" in folder.cli("show", 1, "--step", "item/9", code=2).stderr

    folder.settings(models={"a/m": {"price": {"input": 1e3, "output": 1e3}}})
    (row,) = folder.json("route", "--jobs")
    assert row["items_per_run"] == 4
    assert row["monthly_usd"] == pytest.approx(30 * 4 * run["usage"]["total_tokens"] / 3e3)
    folder.cli("backup", copy := folder.root / "copy.db")
    with closing(sqlite3.connect(copy)) as db:
        assert db.execute("SELECT count(*) FROM items").fetchone() == (5,)


def test_a_large_run_is_summed_up(folder):
    triage(folder, 1010, max_items=2000, deliver_each=[{"file": "out/{{ key }}.txt"}])
    assert "delivery to 1,010 files: sent" in folder.cli("run", "job", code=1).stderr
    shown = folder.cli("show", 1).stdout
    assert len(shown.splitlines()) < 40 and "And 1,005 more" in shown
    assert len(json.loads(folder.cli("show", 1, "--output").stdout)) == 1010
    run = folder.json("show", 1)
    assert run["omitted"] == {"attempts": 11, "deliveries": 10, "steps": 12, "not_done": 0}
    (total,) = folder.json("usage", "--by", "job")["job"]
    for each in run, folder.json("runs")[0]:
        assert each["usage"]["input_tokens"] == total["input_tokens"] > 0


def items(folder, *args):
    return json.loads(here(folder, "items", "job", *args, "--json"))


def test_items_are_listed_and_forgotten(folder):
    triage(folder)
    assert "no run has done one yet" in here(folder, "items", "job")
    for good in 1, 2, 3:
        triage(folder, good)
        folder.cli("run", "job", code=1)
    found = items(folder)
    assert found["counts"] == {"done": 3, "failed": 0, "blocked": 0, "set-aside": 2}
    assert [item["tries"] for item in found["items"]] == [3, 3, 0, 0, 0]
    text = here(folder, "items", "job", "--status", "set-aside")
    assert "\x07" not in text and "card number" in text and "T-1" not in text

    wrong = folder.cli("items", "job", "--forget", "T-1", "--forget", "T-9", code=2)
    assert "no item 'T-9', so nothing was forgotten" in wrong.stderr
    assert "job" in folder.cli("items", "jbo", code=2).stderr
    assert "needs --status" in folder.cli("items", "job", "--forget-all", code=2).stderr
    both = folder.cli("items", "job", "--tools-failed", "--forget", "T-1", code=2)
    assert "cannot be combined" in both.stderr
    assert items(folder, "--tools-failed", "--forget-all") == {"forgotten": 0}
    assert items(folder, "--forget", "T-1") == {"forgotten": 1}
    assert folder.json("run", "job")["items"]["ok"] == 1

    triage(folder, prompt="An edit gives {{ item.body }} another chance.")
    assert items(folder)["counts"]["set-aside"] == 0
    assert items(folder, "--status", "failed", "--forget-all") == {"forgotten": 1}
    assert [item["key"] for item in items(folder, "--limit", 1)["items"]] == [CARD]


def test_a_retry_leaves_a_forgotten_item_new(folder):
    triage(folder)
    folder.cli("run", "job", code=1)
    items(folder, "--forget", "T-1")
    folder.cli("retry", 1, code=1)
    assert items(folder)["counts"]["done"] == 2
    assert folder.json("run", "job", code=1)["items"]["ok"] == 1


def test_check_and_drill_touch_no_source_and_send_nothing(folder, sim):
    folder.settings(fallback_providers=["b/m"], tiers={"strong": {"model": "a/big"}})
    for name, text in ("digest", DIGEST), ("triage", TRIAGE):
        folder.job(name, **yaml.safe_load(text.replace("URL", sim.url("desk"))))
    for name, source in (
        ("papers", {"file": "inbox/*.pdf", "only_new": True}),
        ("photos", {"image": "inbox/*.png"}),
        ("lines", {"command": "touch ran"}),
        ("second", {"job": "triage", "key": "key", "only_new": True}),
    ):
        prompt = "Prove step by step that {{ item.a.b | length }} is prime, and debug the proof."
        folder.job(name, inputs={"t": source}, for_each="t", prompt=prompt)
    assert folder.json("check")["errors"] == []
    tiers = {row["job"]: row["tier"] for row in folder.json("route", "--jobs")}
    for failure in "a=server", "a=rate_limit":
        jobs = folder.json("drill", "--fail", failure)["jobs"]
        assert {job["job"]: job["tier"] for job in jobs} == tiers
        assert {(job["status"], job["model"]) for job in jobs} == {("ok", "b/m")}
    assert sum(attempt["outcome"] == "ok" for attempt in jobs[-1]["attempts"]) == 3
    assert "would wait" in folder.cli("drill", "--fail", "a=server", "--fail", "b=server").stdout
    assert sim.requests == [] and sim.messages == []
    assert not (folder.root / "ran").exists() and not (folder.root / "out").exists()
