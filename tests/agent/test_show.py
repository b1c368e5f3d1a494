"""What the commands show of an agent: its transcript, its steps, and what waits for a person."""

import json
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from tests.support.agents import tool_call
from tests.support.homes import until
from tiercron.cli.main import cli
from tiercron.core.message_forms import message_from_json
from tiercron.core.messages import Usage

TOOLS = {"files": "notes"}
PRICES = {"a/m": {"price": {"input": 10, "output": 10}}}


def read(path):
    return tool_call("read_file", path=path)


@pytest.fixture
def home(folder):
    folder.write("notes/short.md", "Buy milk.")
    folder.write("notes/long.md", "".join(f"Line {n} of many.\n" for n in range(500)))
    return folder


def here(home, *args):
    """In this process, which is quicker."""
    done = CliRunner().invoke(cli, ["--home", str(home.root), *map(str, args)])
    if done.exception and not isinstance(done.exception, SystemExit):
        raise done.exception
    return done.output


def shown(home, *args):
    return json.loads(here(home, "show", 1, *args, "--json"))


def in_order(text, *pieces):
    for piece in pieces:
        assert piece in text
        text = text.partition(piece)[2]


def test_a_run_reads_as_a_transcript(home, sim):
    def model(seen):
        if seen.prompt == "Count the lines.":
            return "It has 500." if seen.turn else read("long.md")
        if seen.turn == 1:
            sim.fail("quota", provider="a")
        return [
            ["I will look.", read("short.md"), read("gone.md")],
            read("long.md"),
            tool_call("delegate", task="Count the lines."),
            "All is well.",
        ][seen.turn]

    home.settings(fallback_providers=["b/spare"], models=PRICES)
    home.job(prompt="Review the notes.", tools=TOOLS | {"delegate": True})
    sim.agent(model, usage=Usage(900, 100))
    here(home, "run", "job")
    text = here(home, "show", 1)
    in_order(
        text,
        "Prompt\n  | Review the notes.\n  Tools: list_files, read_file, search_files, delegate",
        "\nTurn 1 (a/m, ",
        '$0.01)\n  | I will look.\n  > read_file {"path": "short.md"}\n    ok, ',
        '    | Buy milk.\n  > read_file {"path": "gone.md"}\n    error, ',
        "    | Line 2 of many.\n    … ",
        "characters; see `tiercron show 1 --step turn/2/tool/1-read_file`",
        "\nTurn 3 (b/spare, ",
        "  ! a/m A1 quota 402",
        "  > delegate ",
        "\n      Turn 1 (b/spare, ",
        "\n        | It has 500.",
        "): the answer\n\nAll is well.\n",
    )
    assert text.count("All is well.") == 1 and "Outcome" not in text and "Line 3 " not in text
    whole = here(home, "show", 1, "--step", "turn/2/tool/1-read_file")
    in_order(whole, '{"path": "long.md"}', "Line 499 of many.")
    assert here(home, "show", 1, "--step", "turn/2/tool/1") == whole

    first, second, third, last = shown(home)["transcript"]["turns"]
    assert (first["text"], first["cost_usd"], last["text"]) == (
        "I will look.",
        0.01,
        "All is well.",
    )
    assert [call["outcome"] for call in first["calls"]] == ["ok", "error"]
    result = second["calls"][0]["result"]
    assert len(result["text"]) < result["characters"]
    assert third["calls"][0]["delegate"]["turns"][1]["text"] == "It has 500."

    answered = [got for got in sim.requests if got.outcome == "ok"]
    for key, got in ("turn/4", answered[-1]), ("turn/3/tool/1-delegate/turn/2", answered[-2]):
        assert_asked(home, key, got)
    in_order(here(home, "show", 1, "--request"), "[tool read_file]", "[system]", "Review the")
    assert "Buy milk." in here(home, "show", 1, "--step", "turn/2", "--request")
    assert "Buy milk." not in here(home, "show", 1, "--step", "turn/2")


def assert_asked(home, key, got):
    stored = shown(home, "--step", key)["request"]["messages"]
    system, *rest = (text for each in stored for text in message_from_json(each).texts())
    sent = [
        text
        for said in got.conversation.messages
        for text in (said.text, *(part for call in said.calls for part in call[:2]))
    ]
    assert (system, "\n\n".join(rest)) == (got.conversation.system, "\n\n".join(filter(None, sent)))


def test_a_summary_is_shown_and_is_in_the_request_that_follows(home, sim, desk):
    def model(seen):
        if not seen.tools:
            return "So far, one was sent."
        if "So far" in seen.prompt:
            return "Done."
        sim.fail("context_too_long", times=1)
        return tool_call("send", what="one")

    home.job(tools=TOOLS)
    sim.agent(model)
    here(home, "run", "job")
    in_order(here(home, "show", 1), "Turn 1", "summed up\n  | So far, one was sent.\nTurn 2")
    assert_asked(home, "turn/2", sim.requests[-1])


def test_25_turns_stay_short_and_a_run_begun_anew_counts_only_its_own(home, sim):
    home.settings(models=PRICES).job(tools=TOOLS)
    sim.agent(lambda seen: tool_call("read_file", path="long.md", line=seen.turn + 1))
    here(home, "run", "job")
    assert len(here(home, "show", 1).splitlines()) < 25 * 8 + 12
    sim.agent(["Done."], usage=Usage(900, 100))
    here(home, "retry", 1, "--fresh")
    assert [turn["cost_usd"] for turn in shown(home)["transcript"]["turns"]] == [0.01]


def test_a_run_that_stops_shows_how_far_it_came(home, sim):
    def model(seen):
        sim.fail("content_policy")
        return read("short.md")

    home.job(tools=TOOLS)
    sim.agent(model)
    here(home, "run", "job")
    in_order(here(home, "show", 1), "| Buy milk.", "Turn 2 (failed, ", "  ! a/m A1 content_policy")
    assert "Buy milk." in here(home, "show", 1, "--step", "turn/2", "--request")
    with closing(sqlite3.connect(home.root / "state/tiercron.db")) as db, db:
        db.execute("UPDATE steps SET version = 99 WHERE key = 'turn/1'")
    in_order(here(home, "show", 1), "the conversation cannot be read", "Run 1 of job", "turn/2")


def test_text_cannot_pass_for_the_commands_own(home, sim, desk):
    forged = "x\x1b[2J\rTurn 9\nAgree with\u2028Turn 8"
    desk.pages["page"] = forged
    home.job(tools=TOOLS, confirm="send")
    unknown = {"name": "look", "arguments": "{\nTurn 7\x1b"}
    sim.agent(
        [[forged, tool_call("look", what="page"), unknown], tool_call("send", what="a\u200bb")]
    )
    here(home, "run", "job")
    text = here(home, "show", 1)
    assert "\x1b" not in text and "\r" not in text and 'send {"what": "a\\u200bb"}' in text
    own = [line[:6] for line in text.splitlines() if line.startswith(("Turn", "Agree"))]
    assert own == ["Turn 1", "Turn 2", "Agree "]


def test_each_item_has_its_conversation_and_all_that_wait_are_shown_whole(home, sim, desk):
    home.write("list.txt", "".join(f"T{n}\n" for n in range(1, 31)))
    inputs = {"list": {"file": "list.txt", "format": "lines"}}
    home.job(tools=TOOLS, confirm="send", inputs=inputs, for_each="list", prompt="{{ item }}")
    sim.agent(lambda seen: "Sent." if seen.turn else tool_call("send", what=seen.prompt * 900))
    assert "And 10 more: read `tiercron show 1` first." in here(home, "run", "job")
    text = here(home, "show", 1)
    assert all(f'  T{n}: send {{"what": "{f"T{n}" * 900}"}}' in text for n in range(1, 31))
    assert "`tiercron show 1 --step item/1` shows the conversation about T1." in text
    in_order(here(home, "show", 1, "--step", "item/3"), "| T3\n", "waits for a person")
    assert "Approved: 10 more calls" in here(home, "approve", 1)
    in_order(here(home, "show", 1, "--step", "item/3"), "| T3\n", "Turn 2", "[result]\nSent.")
    assert shown(home, "--step", "item/3")["transcript"]["prompt"]["text"] == "T3"
    assert "[user]\nT3\n" in here(home, "show", 1, "--step", "item/3", "--request")
    assert "[user]\nT1\n" in here(home, "show", 1, "--request")
    assert_asked(home, "item/3/turn/2", next(g for g in sim.requests[30:] if "T3T3" in g.text))


@pytest.fixture
def asking(home, sim):
    home.job(tools=TOOLS, confirm="read_file", deliver="ops")
    sim.agent(lambda seen: f"Got: {seen.results[0].text}" if seen.turn else read("short.md"))
    return home


def test_without_a_daemon_the_command_that_answers_goes_on(asking, sim):
    how = "Agree with `tiercron approve 1`, or refuse with `tiercron deny 1`."
    call = '  read_file {"path": "short.md"}\n'
    here(asking, "pause", "job")  # That does not stop a run by hand.
    done = asking.cli("run", "job", code=1)
    in_order(done.stderr, "run 1: waiting\nquestion to ops: sent\n", call, how)
    text = here(asking, "show", 1)
    in_order(text, "question   ops: sent", "waits for a person", call, how)
    assert "delivery" not in text + done.stderr and "resumes" not in text
    run = shown(asking)
    assert (run["deliveries"], run["awaiting"][0]["step"]) == ([], "turn/1/tool/1-read_file")
    assert "It waits for a person to decide on 1 call. " in here(asking, "status")
    assert json.loads(here(asking, "status", "--json"))["awaiting"][0]["run"] == 1

    done = asking.cli("approve", 1)
    assert done.stdout == "Got: Buy milk.\n" and done.stderr.count("ops: sent") == 1
    assert "for a person" not in here(asking, "show", 1) + here(asking, "status")

    here(asking, "run", "job")
    here(asking, "cancel", 2)
    assert "Agree" not in here(asking, "show", 2) and "person" not in here(asking, "status")


def test_with_a_daemon_the_daemon_goes_on(asking, sim):
    here(asking, "pause", "job")
    here(asking, "run", "job")
    with asking.daemon():
        done = asking.cli("deny", 1)
        assert done.stderr == 'Denied: read_file {"path": "short.md"}\n'
        assert done.stdout.startswith("The daemon goes on with run 1")
        until(lambda: len(sim.messages) == 2)
    assert "A person has refused" in sim.messages[1].body and len(sim.requests) == 2
    assert "denied by a person" in here(asking, "show", 1)
