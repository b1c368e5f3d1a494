"""How the tool calls of a conversation went, for its stored result."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tiercron.config.skills import READ_SKILL_FILE
from tiercron.core.outcomes import ACTION, CallOutcome
from tiercron.runs.agent.calls import tool_of
from tiercron.runs.agent.delegate import DELEGATE
from tiercron.runs.agent.toolbox import READ_MORE
from tiercron.runs.job_run import JobRun
from tiercron.store.blobs import Document

_HELPERS = DELEGATE, READ_MORE, READ_SKILL_FILE
"""They do none of the job's work. A delegate's own calls are among the others."""
_LAST_CALLS = 3
"""A tool does not work if so many of its last calls have failed, or all of them."""
_NUMBER = re.compile(r"(?<=/)\d+")
_OUTCOME_WORDS = {
    CallOutcome.ERROR: "failed",
    CallOutcome.REFUSED: "refused",
    CallOutcome.DENIED: "denied",
    CallOutcome.NOT_RUN: "not made in this trial",
    CallOutcome.UNKNOWN: "with an unknown outcome",
}


class _FinishedCall(NamedTuple):
    tool: str
    outcome: str
    acted: bool
    """It was more than a read."""
    told: bool
    """It was cut short, and the run's failure said so before `retry` ended it with no text."""
    worked: bool
    would_act: bool
    """It acted, or was stopped by its own bad arguments."""


def call_report(run: JobRun) -> Document:
    """A `CallTally` reads it."""
    calls = list(_finished_calls(run))
    made = defaultdict[str, list[_FinishedCall]](list)
    for call in calls:
        if call.tool not in _HELPERS and (call.worked or call.outcome == CallOutcome.ERROR):
            made[call.tool].append(call)
    any_worked = any(call.worked for its in made.values() for call in its)
    undone = [
        tool
        for tool, its in made.items()
        if all(call.would_act and not call.worked for call in its[-_LAST_CALLS:])
    ]
    return {
        "troubles": _call_problems(calls),
        "unknown_action": any(
            call.acted and call.outcome == CallOutcome.UNKNOWN and not call.told for call in calls
        ),
        "made_calls": bool(made),
        "any_worked": any_worked,
        "action_undone": bool(undone),
        # A model can make up for a tool that reads by using another, but not for one that acts.
        "broken_tools": sorted(undone if any_worked else made),
    }


def _finished_calls(run: JobRun) -> Iterator[_FinishedCall]:
    """In order. That is read from their keys, since a resumed item's step numbers start again."""
    for key in sorted(run.stored, key=lambda key: list(map(int, _NUMBER.findall(key)))):
        if (name := tool_of(key)) and run.is_done(key):
            step = run.stored[key]
            result = json.loads(step.result)
            outcome, told = result["outcome"], result.get("text") == ""
            worked = outcome == CallOutcome.OK or "is_finding" in result
            acted = step.digest == ACTION
            yield _FinishedCall(name, outcome, acted, told, worked, acted or "would_act" in result)


def _call_problems(calls: list[_FinishedCall]) -> list[str]:
    """What the owner is told of calls that were not made or did not work, whatever the model says.

    A search that finds nothing is ordinary, so a read-only tool's errors count only if all fail.
    """
    outcomes, acting = defaultdict[str, Counter[str]](Counter), set[str]()
    for call in calls:
        outcomes[call.tool][call.outcome] += 1
        acting |= {call.tool} if call.acted else set()
    problems = []
    for name, counts in outcomes.items():
        harmless = CallOutcome.ERROR if counts[CallOutcome.OK] and name not in acting else None
        said = [
            f"{counts[o]} {words}"
            for o, words in _OUTCOME_WORDS.items()
            if counts[o] and o != harmless
        ]
        if said:
            what = "tools that it does not have" if name == "unknown" else name
            problems.append(f"calls of {what}: {', '.join(said)}, of {counts.total()}")
    return problems
