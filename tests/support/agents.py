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


def tool_call(name, /, **arguments):
    return {"name": name, "arguments": arguments}


def results(sim):
    """The text of each tool result in the latest request."""
    return [said.text for said in sim.requests[-1].conversation.results]
