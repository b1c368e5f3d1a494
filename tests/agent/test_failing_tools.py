"""An answer that was given without working tools never passes for a good night."""

import json
import re
from dataclasses import replace

import pytest

from tests.agent.test_actions import for_tickets, nightly, send
from tests.agent.test_show import here
from tests.support.agents import tool_call
from tests.support.hand import Hand
from tests.support.night import DAY, HOUR, virtual
from tiercron.drill.simulator import Response
from tiercron.runs.tools.toolset import ToolOutput

ALERT = "tiercron: job job answered, but its tools failed"
PAGES = {
    "bad": ToolOutput("401: the token has expired", is_error=True),
    "worse": ToolOutput("401: the token has expired", is_error=True),
    "outside": ToolOutput("It is outside the folder.", is_error=True, refused=True),
}


def look(what):
    return tool_call("look", what=what)


def as_an_mcp_server(desk):
    """Each tool is also offered under the name that the server `desk` would give it."""
    desk.pages = PAGES
    desk.tools += [
        replace(t, tool=replace(t.tool, name=f"desk__{t.tool.name}")) for t in desk.tools
    ]


@pytest.mark.parametrize(
    ("calls", "named"),
    [
        ([look("bad")], "look"),
        ([look("bad"), look("outside"), tool_call("search", what="bad")], "look, search"),
        ([look("bad"), tool_call("read_more", result="turn/1/tool/1-look", offset=0)], "look"),
        ([look("good"), send("bad")], "send"),
        ([look("good"), tool_call("set", what="bad")], "set"),
        ([look("good"), tool_call("send")], "send"),
        ([look("good"), {"name": "send", "arguments": "{oops"}], "send"),
        ([*map(send, "abcdefgh"), send("bad"), send("worse"), tool_call("send")], "send"),
        ([send("good"), send("bad"), send("worse")], None),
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
        assert f"Calls of {named} did not work" in night.messages[0].body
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


@pytest.mark.parametrize(
    ("tool", "failing", "alerts"),
    [("look", 1, False), ("look", 2, False), ("look", 3, True), ("send", 1, True)],
)
@virtual
async def test_one_undone_action_or_most_lookups_raise_it(night, desk, tool, failing, alerts):
    desk.pages = {f"T{n}": PAGES["bad"] for n in range(failing)}
    for_tickets(night, 4, lambda seen: "Done." if seen.turn else tool_call(tool, what=seen.prompt))
    async with night.daemon():
        await night.until(2 * HOUR)
    assert night.titles == [ALERT] * alerts
    if alerts:
        assert f"{tool} did not work for {failing} of its items" in night.messages[0].body
    listed = json.loads(here(night, "items", "job", "--tools-failed", "--json"))["items"]
    assert [item["key"] for item in listed] == list(desk.pages)
    assert {item["cause"] for item in listed} == {f"calls of {tool} did not work"}


@pytest.mark.parametrize(("each", "again"), [(True, "T1 T3"), (False, "T1 T2 T3")])
@virtual
async def test_the_items_of_all_bad_nights_can_be_done_again(night, desk, each, again):
    def model(seen):
        return "Done." if seen.turn else send(" ".join(re.findall(r"T\d", seen.prompt)))

    async def one_night(day, tickets):
        for_tickets(night, tickets, model, **({} if each else {"for_each": None, "prompt": "Go."}))
        async with night.daemon():
            await night.until(day * DAY + 3 * HOUR)

    desk.pages = dict.fromkeys(["T1", "T1 T2", "T3"], PAGES["bad"])
    for day, tickets in enumerate([1, 3, 4, 5]):
        await one_night(day, tickets)
    alert, *_, notice = night.messages
    command = "`tiercron items job --tools-failed`"
    assert alert.title == ALERT and command in alert.body and command in notice.body
    assert f"But {len(again.split())} items are marked done" in notice.body

    desk.pages, before = {}, len(desk.made("send"))
    here(night, "items", "job", "--tools-failed", "--forget-all")
    await one_night(4, 5)
    assert " ".join(sorted(desk.made("send")[before:])) == again
    assert "no item whose tools failed" in here(night, "items", "job", "--tools-failed")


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
    assert night.titles == [ALERT] and "Calls of look did not work" in night.messages[0].body


@pytest.mark.parametrize(("name", "alerts"), [("desk__look", 1), ("look", 3)])
@virtual
async def test_jobs_that_fail_at_one_mcp_server_share_an_alert(night, desk, name, alerts):
    as_an_mcp_server(desk)
    night.sim.agent([tool_call(name, what="bad"), "All is well."])
    for hour in 1, 2, 3:
        night.job(f"job{hour}", tools={"plugins": ["desk"]}, schedule=f"0 {hour} * * *")
    async with night.daemon():
        await night.until(4 * HOUR)
    assert len(night.titles) == alerts


@virtual
async def test_a_job_that_has_not_run_since_does_not_silence_the_next_outage(night, desk):
    as_an_mcp_server(desk)
    night.sim.agent([tool_call("desk__look", what="bad"), "All is well."])
    for name, hours in ("often", "1,3"), ("seldom", "2"), ("late", "5"), ("later", "6"):
        night.job(name, tools={"plugins": ["desk"]}, schedule=f"0 {hours} * * *")
    async with night.daemon():
        await night.until(2.5 * HOUR)
        desk.pages = {}
        await night.until(4 * HOUR)
        desk.pages = PAGES
        await night.until(7 * HOUR)
    assert night.titles == [ALERT.replace("job job", f"job {name}") for name in ("often", "late")]


@virtual
async def test_another_tool_of_a_working_server_has_its_own_alert(night, desk):
    as_an_mcp_server(desk)

    def model(seen):
        calls = tool_call("desk__look", what="good"), tool_call(seen.prompt, what="bad")
        return (*calls, "All is well.")[seen.turn]

    night.sim.agent(model)
    for hour, tool in enumerate(["desk__send", "desk__set", "desk__send"], 1):
        fields = {"tools": {"plugins": ["desk"]}, "schedule": f"0 {hour} * * *"}
        night.job(f"job{hour}", prompt=tool, **fields)
    async with night.daemon():
        await night.until(4 * HOUR)
    assert night.titles == [ALERT.replace("job job", f"job job{hour}") for hour in (1, 2)]


@virtual
async def test_a_retry_does_not_tell_again_of_the_items_that_it_leaves(night, desk):
    refused = {"T1"}

    def model(seen):
        if seen.prompt in refused:
            return Response({"error": {"message": "Bad.", "type": "invalid_request_error"}}, 400)
        return "Done." if seen.turn else send(seen.prompt)

    desk.pages = {"T0": PAGES["bad"]}
    for_tickets(night, 2, model)
    async with night.daemon():
        await night.until(2 * HOUR)
    assert night.runs()[0]["status"] == "partial" and ALERT[10:] in night.messages[0].body
    refused.clear()
    async with night.engine() as engine:
        assert (await Hand(engine).retry(1)).status == "ok"
    async with night.daemon():
        await night.until(4 * HOUR)
    assert "Over: job job answered" in night.messages[-1].body
    assert "But 1 item is marked done" in night.messages[-1].body
