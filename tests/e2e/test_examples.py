"""The checkout's own home. Its files run as written; only their addresses lead to the simulator."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.examples import CHECKOUT, KEYS, copy_home
from tiercron.config.catalog import load_job
from tiercron.drill.simulator import Response
from tiercron.engine.assembly import open_engine
from tiercron.runs.runner import Runner
from tiercron.store import manual_runs

CALM = {"urgent": False, "headline": "Only noise", "action": "None."}


@pytest.fixture
def home(folder):
    """The system's journal is the file `journal`."""
    copy_home(folder)
    folder.write("bin/journalctl", "#!/bin/sh\ncat journal\n").chmod(0o755)
    folder.environ["PATH"] = f"{folder.root / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return folder


async def run(home, name):
    async with open_engine(home.load()) as engine:
        runtime = engine.runtime
        job = load_job(runtime.home, name)
        started = await runtime.store.write(manual_runs.start, job, runtime.owner, runtime.clock())
        return await Runner(engine).perform(started, job)


def serve_feed(sim, *titles):
    items = "".join(f"<item><title>{title}</title></item>" for title in titles)
    sim.route("/lobste.rs/rss", f'<rss version="2.0"><channel>{items}</channel></rss>')


def written(home, pattern):
    [path] = home.root.glob(f"out/{pattern}")
    return path.read_text()


def test_every_example_has_a_test():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_example*.py"))
    for job in CHECKOUT.glob("jobs/*.yaml"):
        assert f'(home, "{job.stem}"' in tests


@pytest.mark.parametrize(
    "name", ["digest", "tickets", "ticket-summary", "invoices", "commit-review", "commit-wiki"]
)
def test_a_how_to_page_shows_the_example_as_it_is(name):
    shown = f"```yaml\n# jobs/{name}.yaml\n{(CHECKOUT / f'jobs/{name}.yaml').read_text()}```"
    assert any(shown in page.read_text() for page in CHECKOUT.glob("docs/how-to/*.md"))


def test_the_checkout_lacks_nothing_but_keys(folder):
    shutil.copy(CHECKOUT / "tiercron.yaml", folder.root)
    for name in "jobs", "plugins":
        shutil.copytree(CHECKOUT / name, folder.root / name, dirs_exist_ok=True)
    (folder.root / "inbox").mkdir()
    folder.write(".env", "")
    folder.environ["PATH"] = os.defpath  # Without the example's MCP server.
    report = folder.json("check", code=2)
    assert all("has no key" in found["message"] for found in report["errors"] + report["warnings"])
    folder.write(".env", KEYS)
    assert folder.json("check") == {"ok": True, "jobs": 10, "errors": [], "warnings": []}


async def test_triage_speaks_only_when_it_is_urgent(home, sim):
    home.write("journal", "")
    assert (await run(home, "log-triage")).status == "skipped"
    home.write("journal", "ntpd: clock stepped")
    sim.answer(json.dumps(CALM))
    assert ((await run(home, "log-triage")).status, sim.messages) == ("ok", [])
    home.write("journal", "kernel: I/O error on sda")
    sim.answer(json.dumps({"urgent": True, "headline": "sda is failing", "action": "Back it up."}))
    await run(home, "log-triage")
    [message] = sim.messages
    assert message.title == "Urgent: sda is failing" and "Back it up." in message.body
    assert len(sim.requests) == 2 and "I/O error on sda" in sim.requests[1].text


async def test_the_watcher_speaks_when_a_fact_changes(home, sim):
    async def look(page, release, news=""):
        sim.route(
            "/www.postgresql.org/support/versioning/",
            Response(f"<html><body><p>{page}</p></body></html>"),
        )
        sim.answer(json.dumps({"facts": [release], "changed": bool(news), "news": news}))
        return (await run(home, "page-watch")).status

    assert await look("17.1", "17.1") == "ok"
    assert await look("17.1", "17.1") == "skipped"
    assert await look("17.1. Donate!", "17.1") == "ok"
    assert sim.messages == []
    await look("17.2", "17.2", "17.2 is out.")
    assert [message.title for message in sim.messages] == ["17.2 is out."]
    assert '["17.1"]' in sim.requests[-1].text


async def test_the_strong_tier_reviews_the_weeks_outputs(home, sim):
    assert (await run(home, "weekly-review")).status == "skipped"
    for day in "Monday", "Tuesday":
        serve_feed(sim, day)
        sim.answer(f"The digest of {day}.")
        await run(home, "digest")
    home.write("journal", "ntpd: clock stepped")
    sim.answer(json.dumps(CALM))
    await run(home, "log-triage")
    sim.answer("A quiet week.")
    review = await run(home, "weekly-review")
    assert (review.tier, review.model) == ("strong", "anthropic/claude-opus-5-6")
    for output in "The digest of Monday.", "The digest of Tuesday.", "Only noise":
        assert output in sim.requests[-1].text
    assert written(home, "review/*-W*.md") == "A quiet week."


async def test_private_notes_stay_here_even_when_the_local_model_is_down(home, sim):
    assert (await run(home, "private-notes")).status == "skipped"
    home.write("notes/monday.md", "Promised the landlord an answer.")
    sim.answer("Answer the landlord.")
    await run(home, "private-notes")
    assert written(home, "loose-ends.md") == "Answer the landlord."
    assert sim.messages[0].title == "tiercron: private-notes finished"
    home.write("notes/tuesday.md", "Call the bank.")
    sim.fail("model_missing", provider="ollama")
    assert (await run(home, "private-notes")).status == "failed"
    assert {got.provider for got in sim.requests} == {"ollama"}
    assert "landlord" not in str(sim.messages)
