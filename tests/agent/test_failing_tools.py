"""An answer that was given without working tools never passes for a good night."""

import re
from dataclasses import replace

import pytest

from tests.agent.test_actions import for_tickets, nightly, send
from tests.agent.test_show import here
from tests.support.agents import tool_call
from tests.support.night import DAY, HOUR, virtual
from tiercron.runs.tools.toolset import ToolOutput

ALERT = "tiercron: job job answered, but its tools failed"
PAGES = {
    "bad": ToolOutput("401: the token has expired", is_error=True),
    "outside": ToolOutput("It is outside the folder.", is_error=True, refused=True),
}


def look(what):
    return tool_call("look", what=what)


@pytest.mark.parametrize(
    ("calls", "named"),
    [
        ([look("bad")], "look"),
        ([look("bad"), look("outside"), tool_call("search", what="bad")], "look or search"),
        ([look("bad"), tool_call("read_more", result="turn/1/tool/1-look", offset=0)], "look"),
        ([look("good"), send("bad")], "send"),
        ([look("good"), tool_call("set", what="bad")], "set"),
        ([look("good"), tool_call("send")], "send"),
        ([look("good"), {"name": "send", "arguments": "{oops"}], "send"),
        ([], None),
        ([look("outside"), tool_call("invented")], None),
        ([look("bad"), look("good")], None),
        ([look("bad"), tool_call("search", what="good")], None),
        ([send("bad"), send("good")], None),
        ([tool_call("send"), send("good")], None),
    ],
)
@virtual
async def test_which_failures_raise_an_alert(night, desk, calls, named):
    desk.pages = PAGES
    nightly(night, [*calls, "All is well."])
    async with night.daemon():
        await night.until(2 * HOUR)
    assert night.runs()[0]["status"] == "ok"
    assert night.titles == ([ALERT] if named else [])
    if named:
        assert f"No call of {named} worked" in night.messages[0].body
        assert not re.search("expired|forget", night.messages[0].body)


@virtual
async def test_it_is_told_once_and_ends_when_the_tool_works(night, desk):
    desk.pages = dict(PAGES)
    nightly(night, [look("bad"), "All is well."], schedule="0 * * * *")
    async with night.daemon():
        await night.until(5.5 * HOUR)
        assert night.titles == [ALERT]
        desk.pages.clear()
        await night.until(DAY)
    assert night.titles == [ALERT, "tiercron: the tools of job job recovered"]


@pytest.mark.parametrize("failing", [1, 3])
@virtual
async def test_the_items_of_a_run_are_judged_together(night, desk, failing):
    desk.pages = {f"T{n}": PAGES["bad"] for n in range(failing)}
    for_tickets(night, 3)
    async with night.daemon():
        await night.until(2 * HOUR)
    assert night.titles == ([ALERT] if failing == 3 else [])


@pytest.mark.parametrize("each", [True, False])
@virtual
async def test_the_alert_says_how_to_do_that_nights_items_again(night, desk, each):
    def model(seen):
        return "Done." if seen.turn else send(" ".join(re.findall(r"T\d", seen.prompt)))

    one_call = {} if each else {"for_each": None, "prompt": "Send these."}
    for count in 1, 3:
        for_tickets(night, count, model, **one_call)
        async with night.daemon():
            await night.until((count // 2) * DAY + 2 * HOUR)
        desk.pages = dict.fromkeys(["T1", "T2", "T1 T2"], PAGES["bad"])
    assert night.titles == [ALERT]
    command = re.search("`tiercron (items .*)`", night.messages[0].body)[1]
    assert "Forgot 2." in here(night, *command.split())
    desk.pages, before = {}, len(desk.made("send"))
    async with night.daemon():
        await night.until(2 * DAY + 2 * HOUR)
    assert sorted(" ".join(desk.made("send")[before:]).split()) == ["T1", "T2"]


@virtual
async def test_a_delegate_whose_calls_failed_has_not_worked(night, desk):
    def model(seen):
        if seen.turn:
            return "All is well."
        return look("bad") if seen.prompt == "Look." else tool_call("delegate", task="Look.")

    desk.pages = PAGES
    nightly(night, model, tools={"delegate": True})
    async with night.daemon():
        await night.until(2 * HOUR)
    assert night.titles == [ALERT] and "No call of look worked" in night.messages[0].body


@pytest.mark.parametrize(("name", "alerts"), [("desk__look", 1), ("look", 3)])
@virtual
async def test_jobs_that_fail_at_one_mcp_server_share_an_alert(night, desk, name, alerts):
    desk.pages, offered = PAGES, desk.tools[0]
    desk.tools = [replace(offered, tool=replace(offered.tool, name=name))]
    night.sim.agent([tool_call(name, what="bad"), "All is well."])
    for hour in 1, 2, 3:
        night.job(f"job{hour}", tools={"plugins": ["desk"]}, schedule=f"0 {hour} * * *")
    async with night.daemon():
        await night.until(4 * HOUR)
    assert len(night.titles) == alerts
