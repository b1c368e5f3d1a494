"""The errors that only a request with tools can get, and the changes that may cure them.

None of them says that a key or a model is out of order, so none may cool anything.
"""

import re
from dataclasses import replace
from typing import NamedTuple

from tiercron.core.messages import Reasoning, Request
from tiercron.core.outcomes import Failure, Outcome, ParameterFix, Scope
from tiercron.providers.error_body import ErrorBody
from tiercron.providers.formats.parts import Json

# These fixes change more than a parameter. Their names are no parameter's.
DROP_REASONING = "<drop reasoning>"
PAD_REASONING = ParameterFix("<pad reasoning>")
SIGN_CALLS = ParameterFix("<sign calls>")
ANSWER_RESULTS = ParameterFix("<answer results>")
PLAIN_SCHEMAS = ParameterFix("<plain schemas>")
USE_RESPONSES = ParameterFix("<use responses>")
REASONING_OFF = ParameterFix("<reasoning off>")
ASK_AGAIN = ParameterFix("<ask again>")
"""Changes nothing. Like every fix, it is tried once."""

BAD_CALL = "the model wrote a tool call that its server cannot read"
NO_TOOLS = "this model or server does not support tools"


class _Rule(NamedTuple):
    words: str
    fix: ParameterFix | None = None
    cause: str = ""
    outcome: Outcome = Outcome.BAD_REQUEST


_TOOLS = r"(tools?|tool[ _-](use|call\w*)|function[ _-]?call\w*|functions)"
_RULES = (
    _Rule(r"tools.{0,160}/responses|function tools with reasoning", USE_RESPONSES),
    _Rule(
        r"reasoning_content.{0,60}(passed back|missing)|missing.{0,4}reasoning_content",
        PAD_REASONING,
    ),
    _Rule(r"missing an? .?thought.?signature", SIGN_CALLS),
    _Rule(r"role .user. after role .tool.", ANSWER_RESULTS),
    # Anthropic's manual thinking cannot go on from a turn that another model made.
    _Rule(r"expected .thinking. or|must start with a thinking block", ParameterFix("thinking")),
    _Rule(
        r"thinking.{0,60}(signature|block)|signature.{0,60}thinking|different conversation"
        r"|thought.?signature|encrypted.content|reasoning_(content|details)|extra_content"
        r"|\brs_\w+|(messages|input)\W+\d+.{0,80}\b(reasoning|phase)\b",
        ParameterFix(DROP_REASONING),
    ),
    _Rule(
        r"tool_use_failed|output_parse_failed|(error parsing|failed to parse) (tool call|input at)",
        ASK_AGAIN,
        BAD_CALL,
        Outcome.MALFORMED,
    ),
    _Rule(
        r"invalid schema|input_schema|function_declarations|function\.parameters|parsing grammar"
        r"|tools\W+\d+.{0,40}parameters|schema.to.grammar|schema conversion|parse grammar"
        r"|unable to generate parser|invalid arguments passed to the model",
        PLAIN_SCHEMAS,
    ),
    _Rule(
        rf"(not support|n't support|no support for|unsupported( \w+)?:?|found that support)"
        rf" \W?{_TOOLS}\b(?! ?choice)|\b{_TOOLS}\W? (\w+ )?(is|are) (currently )?"
        r"(not (\w+ )?(supported|enabled|available)|unsupported)"
        r"|enable-auto-tool-choice|requires --jinja|(supplied|field|parameter): \W?tools\b",
        cause=NO_TOOLS,
    ),
    # The model's chat template has no place for tools or their results.
    _Rule(r"jinja|roles must alternate|chat template", cause=NO_TOOLS),
)
_MAY_BE_ABOUT_TOOLS = (Outcome.BAD_REQUEST, Outcome.MODEL_MISSING, Outcome.SERVER)
_NO_SUCH_PATH = (404, 405, 501)


def refined(
    failure: Failure,
    error: ErrorBody,
    request: Request,
    body: Json,
    applied: tuple[ParameterFix, ...],
    switched: bool,
) -> Failure:
    """`switched` says that the request went to Responses, though its provider is set to chat."""
    text = " ".join([error.prose_without_prompt, *error.codes, *error.params]).lower()
    text = " ".join(text.split())
    no_path = error.status in _NO_SUCH_PATH and "model_not_found" not in text
    if switched and (no_path or "missing scopes" in text):
        return _as(failure, _Rule("", REASONING_OFF))
    if "cache_control" in body and re.search(
        r"no (endpoints|allowed providers)|cache_control", text
    ):
        # OpenRouter leaves out the hosts that lack it, which may be all that a home allows.
        return _as(failure, _Rule("", ParameterFix("cache_control")))
    if failure.outcome in _MAY_BE_ABOUT_TOOLS:
        for rule in _RULES:
            if re.search(rule.words, text):
                if rule.fix and rule.fix.param == DROP_REASONING:
                    rule = rule._replace(fix=_drop_reasoning(request, applied))
                return _as(failure, rule)
    # A model that has lost its tools would answer as if it had looked.
    return replace(failure, fixes=tuple(fix for fix in failure.fixes if fix.param != "tools"))


def _as(failure: Failure, rule: _Rule) -> Failure:
    return replace(
        failure,
        outcome=rule.outcome,
        scope=Scope.REQUEST,
        reset_after=None,
        detail=f"{rule.cause}: {failure.detail}" if rule.cause else failure.detail,
        fixes=(rule.fix,) if rule.fix else (),
        billed=rule.outcome is Outcome.MALFORMED,
    )


def _drop_reasoning(request: Request, applied: tuple[ParameterFix, ...]) -> ParameterFix | None:
    """At first the reasoning so far. If later reasoning is rejected too, all of it for good."""
    earlier = [fix for fix in applied if fix.param == DROP_REASONING]
    kept = request.messages[without_reasoning(request, applied) :]
    if not any(isinstance(part, Reasoning) for message in kept for part in message.parts):
        return None
    return ParameterFix(DROP_REASONING, messages=None if earlier else len(request.messages))


def without_reasoning(request: Request, fixes: tuple[ParameterFix, ...]) -> int:
    """How many of the first messages go without their reasoning."""
    counts = (fix.messages or len(request.messages) for fix in fixes if fix.param == DROP_REASONING)
    return max(counts, default=0)
