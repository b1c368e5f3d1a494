"""Helpers for tests of jobs with tools.

The simulator plays the model, in any wire format, in memory (`night.sim`) or on loopback (`sim`).
A turn is a text, a call, or a list of both. Give it a list, whose entry N is turn N of every
conversation (the last one repeats):

    sim.agent([tool_call("f", path="a.txt"), ["Both.", tool_call("f"), tool_call("g")], "Done."])

or a function of the conversation so far:

    def model(seen):  # seen.system, .prompt, .messages, .tools, .turn, .results
        if not seen.results:
            return tool_call("add", a=17, b=25)
        return f"It is {seen.results[-1].text}."  # A result also has .is_error.

    sim.agent(model, provider="a")

`sim.requests[-1].conversation` is what the model last saw. For arguments that are not JSON, write
`{"name": "add", "arguments": "{oops"}`. The list is plain data, so the simulator's own process
takes it too: `python -m tiercron.drill.simulator --script turns.json`.
"""

import asyncio

from tiercron.core.errors import NotNow
from tiercron.core.messages import Tool
from tiercron.runs.tools.toolset import Effect, OfferedTool, ToolOutput


def tool_call(name, /, **arguments):
    return {"name": name, "arguments": arguments}


def results(sim):
    """The text of each tool result in the latest request."""
    return [said.text for said in sim.requests[-1].conversation.results]


class Desk:
    """A toolset in the test's own process, for virtual time: `look` reads, and `send` acts.

    It takes the place of whatever `tools` the job names.
    """

    def __init__(self, monkeypatch):
        monkeypatch.setattr("tiercron.runs.agent.toolbox.toolsets", lambda run: {"desk": self})
        self.calls, self.pages, self.delay, self.down_until = [], {}, 0, 0
        schema = {"type": "object", "properties": {"what": {"type": "string"}}}
        self.tools = [
            OfferedTool(Tool("look", "Look.", schema), Effect.READS),
            OfferedTool(Tool("send", "Send.", schema | {"required": ["what"]}), Effect.ACTS),
            OfferedTool(Tool("set", "Set.", schema), Effect.IDEMPOTENT),
            OfferedTool(Tool("search", "Search the web.", schema), Effect.READS, leaves=True),
        ]

    def made(self, name):
        return [what for its, what in self.calls if its == name]

    async def list(self):
        return self.tools

    async def call(self, use):
        if use.run.runtime.clock() < self.down_until:
            raise NotNow("the desk is down", self.down_until)
        what = use.arguments.get("what", "")
        self.calls.append((use.name, what))
        await asyncio.sleep(self.delay)
        page = self.pages.get(what, f"{use.name}: {what}")
        return page if isinstance(page, ToolOutput) else ToolOutput(page)
