"""A process that a plugin forks never speaks for the plugin."""

import pytest

FORKS = """
import os, sys
def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
def register(ctx):
    if not (child := os.fork()):
        return
    assert status_of(child) == 0
    def fork(code):
        if not (child := os.fork()):
            return eval(code, globals(), {"ctx": ctx})
        return f"{status_of(child)} {ctx.llm.complete('From the parent.').text}"
    ctx.register_command("fork", fork)
"""


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("'the child'", 0),
        ("sys.exit()", 0),
        ("sys.exit(3)", 3),
        ("sys.exit('why')", 1),
        ("1 / 0", 1),
        ("ctx.llm.complete('From the child.')", 1),
    ],
)
def test_a_fork_ends_as_a_script_would(folder, sim, code, status):
    sim.answer(lambda got: got.text)
    folder.write("plugins/fork.py", FORKS)
    assert folder.cli("call", "fork", code).stdout.strip() == f"{status} From the parent."
    assert len(sim.requests) == 1
