"""A conversation that is cut at any commit, request or action goes on as if it had not been.

The usual form restarts from a seeded sample of those moments, and TIERCRON_LONG=1 from every one.
"""

import asyncio
import os
import random
from collections import Counter

from tests.support.agents import tool_call
from tests.support.hand import Hand
from tests.support.kills import Act, Moment, Postgres, Sqlite, live_from
from tests.support.night import MINUTE
from tests.support.postgres import postgres  # noqa: F401
from tiercron.runs.tools.toolset import ToolOutput
from tiercron.store import confirmations

LONG = os.environ.get("TIERCRON_LONG") == "1"
DELEGATED = "turn/2/tool/1-delegate/"
SCRIPTS = {
    "": [
        [tool_call("look", what="a"), tool_call("send", what="b")],
        tool_call("delegate", task=DELEGATED),
        tool_call("set", what="e"),
        "Done.",
    ],
    DELEGATED: [[tool_call("send", what="c"), tool_call("set", what="d")], "Sent."],
}
"""By what their steps' keys begin with. Each call of `set` needs a person."""


def scenario_with(desk):
    def scenario(life):
        night = life.night

        def model(seen):
            under = seen.prompt if seen.prompt == DELEGATED else ""
            history = repr((seen.system, [(said.role, said.text) for said in seen.messages]))
            life.saw(Act(f"{under}turn/{seen.turn + 1}", history, night.now(), True, usd=0))
            return SCRIPTS[under][seen.turn]

        async def call(use):
            what = use.arguments["what"]
            await asyncio.sleep(1)
            life.saw(Act(use.key, what, night.now(), True))
            await asyncio.sleep(1)
            return ToolOutput(f"{use.name}: {what}")

        desk.call = call
        night.sim.agent(model, delay=3)
        night.sim.fail("quota", provider="a")
        night.settings(alerts={"group_wait": "1s"}, fallback_providers=["b/m"])
        tools = {"plugins": ["desk"], "delegate": True}
        night.job(schedule="1 0 * * *", tools=tools, confirm="set", deliver="ops")
        life.operator = asyncio.create_task(operate(life))

    return scenario


async def operate(life):
    """Does what the messages say: approves each question, and retries an interrupted run."""
    night = life.night
    while True:
        await asyncio.sleep(5)
        now, told = life.now, " ".join(message.body for message in night.messages)
        for row in now.rows("confirmations", approved=None):
            if row["asked_at"] and row["arguments"] in told and not now.rows("runs", status="ok"):
                async with night.engine() as engine:
                    await engine.runtime.store.write(confirmations.decide, 1, True, night.now())
        if now.rows("runs", status="failed") and "during its step" in told:
            async with night.engine() as engine:
                await Hand(engine).retry(1)
        if now.rows("runs", status="ok"):
            return


def check(calm, kill, end):
    (run,), later = end.rows("runs"), end.acts[len(kill.acts) :]
    assert (run["status"], run["output"]) == ("ok", "Done."), run["reason"]
    assert not {act.step for act in later} & {row["key"] for row in kill.rows("steps", status="ok")}
    counts, cut = Counter(act.step for act in end.acts), kill.rows("steps", status="started")
    assert all(count == 1 for step, count in counts.items() if step.endswith("-send"))
    if cut:
        key = cut[0]["key"]
        assert key not in {act.step for act in later} and "unknown outcome" in run["reason"]
        assert any(f"step `{key}`" in message.body for message in end.messages)
        assert set(counts) | {key} == {act.step for act in calm.acts}
    else:  # Each request is the very one that it would have been.
        assert {(a.step, a.what) for a in end.acts} == {(a.step, a.what) for a in calm.acts}
    # Only a message that was on its way at the kill may come twice.
    questions = [message for message in end.messages if "asks to" in message.title]
    assert len(questions) - len(kill.rows("outbox", sent_at=None)) <= 2 <= len(questions)
    return bool(cut)


def cut_everywhere(root, database, desk, sample):
    dice = random.Random(15)

    def live(start, watching=False):
        scenario = scenario_with(desk)
        return live_from(
            start, root, database, scenario, dice, first_slot=MINUTE, watching=watching
        )

    calm = live(Moment(), watching=True)
    assert [act.what for act in calm.end.acts if act.usd is None] == list("abcde")
    moments = [moment for moment in calm.moments if moment.rows("runs")]
    for moment in moments:  # A turn is never on the bill before it is stored.
        stored = {row["key"] for row in moment.rows("steps", status="ok")}
        assert stored >= {row["step"] for row in moment.rows("attempts", outcome="ok")}
    acting = [moment for moment in moments if moment.rows("steps", status="started")]
    moments = moments if LONG else [*dice.sample(moments, sample), dice.choice(acting)]
    cut = sum(check(calm.end, moment, live(moment).end) for moment in moments)
    print(f"{len(moments)} moments, of which {cut} in an action")


def test_kills_at_any_moment_of_a_conversation(tmp_path, desk):
    cut_everywhere(tmp_path / "home", Sqlite(), desk, 4)


def test_kills_at_any_moment_on_postgres(tmp_path, desk, postgres):  # noqa: F811
    import psycopg.rows

    url = postgres.create()
    with psycopg.connect(url, autocommit=True, row_factory=psycopg.rows.dict_row) as own:
        cut_everywhere(tmp_path / "home", Postgres(url, own), desk, 0)
