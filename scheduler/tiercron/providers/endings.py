"""What a provider's word for the end of an answer means."""

import re

from tiercron.core.outcomes import Outcome, Scope

Ending = tuple[Outcome, Scope]

CUT_OFF = (Outcome.TRUNCATED, Scope.REQUEST)
TOO_LONG = (Outcome.CONTEXT_TOO_LONG, Scope.REQUEST)
UNUSABLE = (Outcome.MALFORMED, Scope.PROVIDER)

GOOD = frozenset(
    {"stop", "stop_sequence", "stop_word", "end_turn", "end_of_turn", "end", "eos", "eos_token"}
    | {"eot", "completed", "complete", "finished", "done", "normal", "success"}
)
CALLING = frozenset({"tool_calls", "tool_call", "tool_use", "function_call"})
"""Good only for a request with tools, and only if the reply has a call."""

# Servers spell these in many ways, so each is a pattern. The first that is found decides.
_BAD: tuple[tuple[str, Ending], ...] = (
    (r"context|model_length", TOO_LONG),  # A higher cap would not help; another model may.
    (r"length|max\w*_tokens?|token_limit|truncat|^limit$|^incomplete$", CUT_OFF),
    (
        r"content_?filter|refus|safety|recitation|sensitive|prohibited|blocklist|^blocked|spii"
        r"|guardrail|moderat|toxic",
        (Outcome.CONTENT_POLICY, Scope.REQUEST),
    ),
    (r"insufficient_system_resource|overload", (Outcome.OVERLOADED, Scope.PROVIDER)),
    (r"^incomplete|tool|function_call|pause|schema|repetit|in_progress|queued", UNUSABLE),
    (
        r"error|fail|abort|cancel|interrupt|time_?out|timed_out|deadline|expired|terminat|killed"
        r"|disconnect|preempt",
        (Outcome.SERVER, Scope.PROVIDER),
    ),
)


def word(stated: object) -> str:
    """In one spelling, and without the explanation that some servers add after a colon."""
    if isinstance(stated, str) and (stated in GOOD or stated in CALLING):
        return stated
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(stated or "")[:200].partition(":")[0].strip())
    return re.sub(r"[ -]", "_", spaced.lower())


def failure_of(stated: object) -> Ending | None:
    """None for an ending that is good, or that we do not know."""
    if (ending := word(stated)) in GOOD:
        return None
    return next((meant for pattern, meant in _BAD if re.search(pattern, ending)), None)
