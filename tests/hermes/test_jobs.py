import random
import re
import sys
from datetime import datetime

import pytest

from tiercron.core.outcomes import Outcome
from tiercron.runs import templates


def test_a_prompt_stays_text(move):
    chance = random.Random(3)
    pieces = ["{", "}", "{{", "}}", "{%", "%}", "{#", "${X}", "{% endraw %}", "\n", " a", '"', "é"]
    prompts = ["{{ 7 * 7 }} ${HOME} {% if x %}", "null", "12:30", "a: b\n  - c\t\n#d"]
    prompts += ["x" + "".join(chance.choices(pieces, k=12)).rstrip() for _ in range(60)]
    for number, prompt in enumerate(prompts):
        move.job(f"j{number}", prompt=prompt)
    jobs = move.go()
    assert [templates.render(jobs[f"j{n}"].prompt, {}) for n in range(len(prompts))] == prompts


def test_names_become_safe_and_unique(move):
    key = "sk-" + "proj-" + "aB3dE5" * 8
    names = ["../../etc/x", "News", "news", "news-2", ".hidden", "", "日報", "a\nb\x1b", "é" * 300]
    for name in [*names, f"use {key}"]:
        move.job(name)
    assert set(move.go()) == {
        *("etc-x", "news", "news-2", "news-2-2", "hidden", "job-000000000005", "日報", "a-b"),
        *("é" * 40, "job-000000000009"),
    }
    assert move.files_with(key) == []


@pytest.mark.parametrize(
    "fields", [{"skills": ["blog"]}, {"skill": "blog"}, {"enabled_toolsets": ["blog"]}]
)
def test_a_job_that_needs_tools_arrives_disabled(move, fields):
    move.job(**fields)
    assert not move.go()["job"].enabled
    assert "blog" in move.notes


def test_a_job_made_for_another_main_model_arrives_disabled(move):
    move.job("same", provider_snapshot="custom", model_snapshot="M")
    move.job("model", provider_snapshot="custom", model_snapshot="cheap")
    move.job("provider", provider_snapshot="openrouter", model_snapshot="m")
    assert [name for name, job in move.go().items() if job.enabled] == ["same"]


def test_what_cannot_be_carried_over_is_listed_and_stops_nothing_else(move):
    move.job("fine", colour="red", workdir="/no/such", repeat={"until": "May"})
    move.job("odd", enabled="perhaps")
    move.job("nul", prompt="a\0b")
    move.job("half", prompt="\ud83d")
    move.job("empty", prompt="")
    move.jobs.append("text")
    assert list(move.go()) == ["fine"]
    for words in "colour", "repeat.until", "workdir", "jobs[1]", "jobs[3]", "jobs[5]":
        assert words in move.notes
    for name in "nul", "empty":
        assert f"job {name}: not carried over" in move.notes


def test_context_becomes_inputs_without_circles(move):
    first = move.job("a", context_from=["000000000001", "feedfeed"])
    move.job("b", context_from=first)
    move.job("diary", context_from=["000000000002"])
    jobs = move.go()
    assert len(jobs["a"].inputs) + len(jobs["b"].inputs) == 1
    assert "wait for each other" in move.notes
    assert "feedfeed" in move.notes
    assert templates.mentions(jobs["diary"].prompt, "previous")


@pytest.mark.parametrize("name", ["../outside.sh", "/bin/true", "link.sh", "a\0b", "."])
def test_a_script_outside_the_folder_is_never_run(move, name):
    move.write("scripts/fine.sh", "")
    (move.source / "scripts/link.sh").symlink_to(move.write("outside.sh", "echo elsewhere"))
    move.job("asks", script=name)
    move.job("runs", script=name, no_agent=True)
    jobs = move.go()
    assert (list(jobs), jobs["asks"].enabled, jobs["asks"].inputs) == (["asks"], False, {})
    assert move.files_with("echo elsewhere") == []


def test_scripts_run_as_in_hermes_and_feed_the_model(move, sim):
    name = "sub dir/-it's $(touch x); y.SH"
    move.write(f"scripts/{name}", '#!/bin/false\n[[ -e beside ]] && echo "$CITY/$XAI_API_KEY"')
    move.write("scripts/sub dir/beside", "")
    move.write("scripts/count", "print(6 * 7)")
    move.env |= {"CITY": r"""'it\'s \\ Oslo'""", "XAI_API_KEY": "fake-xai-0123456789"}
    count = move.job("count", script=str(move.source / "scripts/count"), no_agent=True)
    move.job("report", script=name, context_from=[count], prompt="Sum up {{ this }}.")
    move.go()

    assert move.folder.json("run", "count")["output"].strip() == "42"
    assert move.folder.json("run", "report")["model"] == "custom:main/m"
    (text,) = (got.text for got in sim.requests)
    assert text.index("42") < text.index("it's \\ Oslo/\n") < text.index("Sum up {{ this }}.")
    assert not list(move.root.rglob("x"))


def test_a_gate_skips_the_model_until_there_is_news(move, sim):
    move.write("scripts/g.sh", """[ -e seen ] && echo '{"wakeAgent": false}' || tee seen <<< new""")
    move.job(script="g.sh")
    move.go()
    assert [move.folder.json("run", "job")["status"] for _ in range(2)] == ["ok", "skipped"]
    assert len(sim.requests) == 1


def test_a_private_job_stays_on_its_own_provider(move, sim):
    move.write("scripts/p.sh", "echo SSN 123-45-" + "6789")
    move.job(script="p.sh", provider="custom:box", model="own")
    move.go()
    assert move.folder.json("run", "job")["model"] == "custom:box/own"
    sim.fail(Outcome.QUOTA, provider="box")
    assert move.folder.json("run", "job", "--wait", "0s", code=1)["status"] == "failed"
    assert {got.provider for got in sim.requests} == {"box"}


def test_the_model_is_told_the_date_and_the_zone(move, sim):
    move.job(prompt="Which bills are due today?")
    job = move.go()["job"]
    slot = datetime(2027, 1, 4, 0, 30, tzinfo=move.settings.timezone)
    assert templates.render(job.system, {"slot": slot}) == (
        "Today is Monday, January 04, 2027. The time zone is Europe/Berlin (CET, UTC+0100)."
    )
    assert "jobs/job.yaml" not in str(move.folder.json("check")["warnings"])
    move.folder.json("run", "job")
    assert re.search(r"Today is \w+day, \w+ \d\d, \d{4}\.", sim.requests[0].text)


def test_self_gives_a_job_its_last_answer_cut_as_in_hermes(move, sim):
    move.job(context_from=["Self", "000000000000"])
    assert move.go()["job"].inputs == {}
    sim.answer("First answer." + " more" * 4000)
    for _ in range(2):
        move.folder.json("run", "job")
    assert [got.text.count("First answer.") for got in sim.requests] == [0, 1]
    assert 8000 < len(sim.requests[1].text) < 8400


@pytest.mark.parametrize("kind", ["monitor_script", "monitor_url"])
def test_a_monitor_calls_the_model_only_after_a_change(move, sim, tmp_path, kind):
    price = tmp_path / "price"
    move.write("scripts/m.sh", f"cat {price}")
    url = sim.route("/price", lambda request: price.read_text()) + "?token=abc123def456"
    move.job(context_from=["self"], **{kind: url if kind == "monitor_url" else "m.sh"})
    assert move.go()["job"].enabled
    statuses = []
    for text in "19 euros", "19 euros", "17 euros":
        price.write_text(text)
        statuses.append(move.folder.json("run", "job")["status"])
    assert statuses == ["ok", "skipped", "ok"]
    assert ["17 euros" in got.text for got in sim.sent(provider="main")] == [False, True]
    assert set(move.files_with("abc123def456")) <= {move.root / ".env"}


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"monitor_script": "s.sh", "script": "s.sh"}, "all of its inputs"),
        ({"monitor_script": "s.sh", "context_from": ["000000000000"]}, "all of its inputs"),
        ({"monitor_script": "gone.sh"}, "not in scripts/"),
        ({"monitor_script": "../s.sh"}, "monitor cannot be used"),
        ({"monitor_url": "file:///etc/hosts"}, "monitor cannot be used"),
        ({"monitor_script": "s.sh", "script": "s.sh", "no_agent": True}, "does not allow"),
        ({"workdir": "/"}, "holds Hermes's keys"),
        ({"workdir": "/no/such", "script": "s.sh", "no_agent": True}, "`workdir` is not"),
        ({"interpreter": "python9", "script": "s.sh"}, "`interpreter` is not"),
        ({"prompt": "Sum up https://news.lan."}, "cannot open"),
        ({"context_from": ["000000000001"]}, "reads paused, which is disabled"),
    ],
)
def test_a_job_that_loses_something_arrives_disabled(move, fields, why):
    move.write("scripts/s.sh", "")
    move.job("other")
    move.job("paused", enabled=False)
    move.job(**fields)
    assert [name for name, job in move.go().items() if job.enabled] == ["other"]
    assert why in (move.root / "jobs/job.yaml").read_text()


def test_a_script_runs_in_its_workdir_with_its_interpreter(move, tmp_path):
    (place := tmp_path / "it's here").mkdir()
    move.write("scripts/w x.py", "import os, sys; print(os.getcwd(), sys.executable)")
    move.job(script="w x.py", no_agent=True, workdir=str(place), interpreter=sys.executable)
    assert move.go()["job"].enabled
    assert move.folder.json("run", "job")["output"].strip() == f"{place} {sys.executable}"
