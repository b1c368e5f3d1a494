"""The queries behind an agent's transcript, its questions and its forecast."""

import json

from tests.agent.test_show import here, in_order
from tests.support.agents import tool_call
from tiercron.core.messages import Usage


def test_an_agent_is_shown_asked_about_and_priced(postgres, folder, sim):
    folder.write("notes/a.md", "A note.")
    folder.settings(
        database=postgres.create(), models={"a/m": {"price": {"input": 1, "output": 1}}}
    )
    folder.job(schedule="@daily", tools={"files": "notes"}, confirm="read_file")
    sim.agent([tool_call("read_file", path="a.md"), "Done."], usage=Usage(900, 100))
    in_order(here(folder, "run", "job"), "question to ops: sent", "tiercron approve 1")
    assert "It waits for a person" in here(folder, "status")
    here(folder, "approve", 1)
    in_order(here(folder, "show", 1), "Turn 1", "| A note.", "Turn 2", "Done.")
    (row,) = json.loads(here(folder, "route", "--jobs", "--json"))
    assert (row["turns"], row["monthly_usd"]) == (2, round(0.002 * row["runs_per_month"], 6))
