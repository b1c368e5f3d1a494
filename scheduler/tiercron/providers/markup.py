"""Separate a model's answer from its reasoning, and recognise a tool call written as text.

A server with no parser for its model passes the model's own markers on in the answer. The markers
here are those that the parsers of llama.cpp and vLLM look for. An answer may also quote a marker,
so where a marker stands decides what it means.
"""

import json
import re
from typing import Any, NamedTuple

from tiercron.core.messages import Request


class _Section(NamedTuple):
    """Patterns for the start and the end of a marked part of a reply."""

    start: str
    end: str
    ordinary: bool = False
    """The tag is a word that a job may well ask for in its own XML."""


_THINK = r"(?:\w{1,12}[:_|])?think(?:ing|_fast|_faster)?(?::\w{1,20})?"
_TURN = r"(?:<\|(?:start|begin)\|>assistant ?|<\|message_model\|>)?"
_FINAL = (
    rf"{_TURN}(?:<\|channel\|>final(?: ?<\|constrain\|>\w+| json)?<\|message\|>"
    r"|to=user<\|message\|>|<\|content(?:_text)?\|>)|assistantfinal"
)
_END_OF_MESSAGE = r"<\|(?:end|eom|end_message)\|>"

_REASONING = (
    _Section(rf"<{_THINK}>", rf"</{_THINK}>"),
    _Section(r"<thoughts?>", r"</thoughts?>", ordinary=True),
    _Section(r"<reason(?:ing)?>", r"</reason(?:ing)?>", ordinary=True),
    _Section(r"<(?:reflection|scratch_?pad)>", r"</(?:reflection|scratch_?pad)>", ordinary=True),
    _Section(r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    _Section(r"◁think▷", r"◁/think▷"),  # Kimi
    _Section(r"<\|open\|>think<\|sep\|>", r"<\|close\|>think<\|sep\|>"),  # Kimi K3
    _Section(r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Cohere
    _Section(r"<\|channel>(?:thought)?", r"<channel\|>"),  # Gemma 4
    _Section(r"<unused94>", r"<unused95>"),  # MedGemma
    _Section(r"\[unused16\]", r"\[unused17\]"),  # Pangu
    _Section(r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),  # Apertus
    _Section(r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    _Section(r"<\|plamo:begin_think:plamo\|>", r"<\|plamo:end_think:plamo\|>"),
    _Section(  # Apriel
        r"Here are my reasoning steps:(?=.*\[BEGIN FINAL)", r"\[BEGIN FINAL RESPONSE\]"
    ),
    # The channels of harmony, Muse, Solar and Inkling. A server that drops special tokens leaves
    # harmony's channel names joined to the text.
    _Section(
        rf"{_TURN}(?:<\|channel\|>(?:analysis|commentary)<\|message\|>|to=self<\|message\|>"
        r"|<\|(?:think|content_thinking)\|>)|(?-i:analysis(?=(?:We|The|User|I|Need|Let)\b))",
        rf"{_END_OF_MESSAGE}(?=\s*<\|)|{_FINAL}",
    ),
)
_GRANITE = re.compile(
    r"\s*Here(?: is|'s) my thought process:.*?Here(?: is|'s) my response:", re.DOTALL
)
_ANSWERS = (
    _Section(r"<answer>", r"</answer>", ordinary=True),
    _Section(r"<\|START_(?:RESPONSE|TEXT)\|>", r"<\|END_(?:RESPONSE|TEXT)\|>"),
    _Section(r"<\|open\|>response<\|sep\|>", r"<\|close\|>response<\|sep\|>"),
    _Section(r"<\|begin_of_solution\|>", r"<\|end_of_solution\|>"),
)
_ANSWERS_AFTER_REASONING = (
    *_ANSWERS,
    _Section(r"<(?:response|output)>(?!\s*<)", r"</(?:response|output)>", ordinary=True),
)
_END_OF_TURN = re.compile(
    rf"(?:\s*(?:{_END_OF_MESSAGE}|<\|(?:return|eot|end_of_msg|content_model_end_sampling)\|>"
    r"|<\|close\|>message<\|sep\|>|<turn\|>|\[END FINAL RESPONSE\]))+\s*\Z"
)
_FLAGS = re.IGNORECASE | re.DOTALL
_MARKS, _MARKED_OPENINGS = ("<", "[", "◁", "assistantfinal"), ("analysis", "Here")
SIGNS = (*_MARKS, "```tool_", " to=")
OPENINGS = (*_MARKED_OPENINGS, "{")
"""Text that holds none of the signs and starts with none of these has no markup and no call."""
_MOST_MARKERS = 64
"""Bounds the work on a reply that repeats a marker without end."""

_QUOTATION = re.compile(
    # A code block
    r"^[ \t]*(`{3,9}+|~{3,9}+)[^\n]*+\n(?>(?:(?![ \t]*\1)[^\n]*+\n)*)[ \t]*\1[ \t\r]*$"
    r"|(`{1,3}+)[^`\n]{1,400}+\2"
    r'|(?<![\w\\])"(?>(?:[^"\\\n]++|\\.)*)"(?!\w)'
    r"|^> [^\n]*+|(?<=\n\n)(?>(?:(?:    |\t)[^\n]*+\n?)+)",  # A quotation, or indented code
    re.MULTILINE,
)
_NAMED_NEXT = re.compile(
    r" (?:(?:is|are|was|were|and|or|tags?|tokens?|blocks?|markers?|marks|means|opens|closes|starts"
    r"|ends|appears|appeared)\b|(?:…|\.\.\.) ?[<\[◁])|(?:…|\.\.\.)[<\[◁]\S+ [a-z]"
)
_NAMED_BEFORE = re.compile(r"\b(?:the|an?|with|by|of|and|or|tag|token|closing|stray) \Z", re.I)
_INTRODUCES_A_TAG = re.compile(r"\b(?:tags?|tokens?|markers?|markup|lines?)\b.*:\s*\Z", re.I)
_OPENING_QUOTES, _CLOSING_QUOTES = tuple("`'\"“‘«(「"), tuple("`'\"”’»)」")  # noqa: RUF001
_SENTENCE_ENDS = tuple(".!?。！？")  # noqa: RUF001

_TOOL_CALL = re.compile(
    # Hermes, Qwen, GLM, Seed, MiniMax, Nemotron, and XML in the style of Anthropic's
    r"<(?:\w{1,12}[:_|])?(?:tool_?calls?|function_?calls?|tool_use|tool_code)(?::\w{1,20})?>"
    r"(?=\s*(?:[<\[{]|[\w.-]+\s*[<({]|\Z))"
    r"|<(?:\w{1,12}:)?(?:invoke|tool_call|tool_use) name=|<function=[\w.-]+>|<function name="
    r"|<\|python_(?:tag|start)\|>|\[TOOL_CALLS\]|functools\[\{"  # Llama, Mistral, Phi
    r"|<[|｜] ?(?:tool[▁_]calls?[▁_](?:section_)?(?:begin|start)|DSML) ?[|｜]"  # noqa: RUF001
    r"|<\|tool_calls?\|?>|<start_function_call>|```tool_(?:code|call)"  # Granite, Gemma
    r"|<\|(?:START_ACTION|tools_prefix|action_start|plamo:begin_tool_requests:plamo)\|>"
    r"|<\|open\|>tools<\|sep\|>|(?:<\|message_model\|>)?[\w.-]{0,64}<\|content_invoke_tool"
    rf"|{_TURN}(?:<\|channel\|>|\b(?:assistant)?)(?:commentary|analysis) to=[\w.]+"  # harmony
    rf"|{_TURN}\bto=[\w.-]+ ?<\|(?:channel|message|constrain)\|>",
    re.IGNORECASE,
)
_PYTHON_CALLS = re.compile(r"\[([A-Za-z_][\w.]*)\((?:\w+ ?=.*)?\)\]", re.DOTALL)
_INTENT = re.compile(r"\b(?:let me|let's|I(?:'ll| will| need to| am going to|'m going to))\b", re.I)
_LONGEST_LEAD_IN = 200
_LONGEST_BEFORE_CALL = 4000


def answer_in(text: str, request: Request) -> str:
    """The text without its reasoning; empty if there is nothing else. Unmarked text is kept."""
    if not (any(mark in text for mark in _MARKS) or text.lstrip().startswith(_MARKED_OPENINGS)):
        return text
    answer = text[granite.end() :] if (granite := _GRANITE.match(text)) else text
    for _ in range(_MOST_MARKERS):
        shorter = _without_first_reasoning(answer, request, begun=answer != text)
        if shorter is None:
            break
        answer = shorter
    reasoned = answer != text
    if reasoned:
        answer = _without_end_of_turn(answer)
    for section in _ANSWERS_AFTER_REASONING if reasoned else _ANSWERS:
        answer = _unwrapped(answer, section, request, reasoned)
    return text if answer == text else re.sub(r"\A\s*\n|\A ", "", answer).rstrip()


def _without_first_reasoning(text: str, request: Request, begun: bool) -> str | None:
    """None if there is none. `begun` says that reasoning was already cut from before the text."""
    for section in _REASONING:
        start = re.match(rf"\s*+(?:{section.start})", text, _FLAGS)
        if start and not _NAMED_NEXT.match(text, start.end()) and not _asked(section, request):
            end = _end_of(section, text, start.end())
            return text[end:] if end else ""
    present = [s for s in _REASONING if re.search(s.end, text, _FLAGS)]
    unquoted = _without_quotations(text) if present else ""
    for section in present:
        if _asked(section, request):
            continue
        ends = re.finditer(section.end, unquoted, _FLAGS)
        for _, found in zip(range(_MOST_MARKERS), ends, strict=False):
            starts = list(re.finditer(section.start, unquoted[: found.start()], _FLAGS))
            if _is_named(text, found):
                continue
            if starts and not _is_named(text, starts[-1]):
                if not section.ordinary and _interrupts(text, starts[-1], request):
                    return text[: starts[-1].start()] + text[found.end() :].lstrip()
            elif _ends_reasoning(text, found, request, strict=begun or bool(starts)):
                return text[found.end() :]
    return None


def _end_of(section: _Section, text: str, start: int) -> int | None:
    """Where open reasoning ends. It may quote its own end marker on the way."""
    for end in re.compile(section.end, _FLAGS).finditer(text, start):
        if not _in_quotes(text, end) and not _NAMED_NEXT.match(text, end.end()):
            return end.end()
    return None


def _ends_reasoning(text: str, end: re.Match[str], request: Request, strict: bool) -> bool:
    """Whether an end marker with no start closes reasoning that the chat template opened."""
    before, after = text[: end.start()], text[end.end() :]
    if not before.strip():
        return True
    if before.endswith("\n") and after[:1] in "\r\n":
        return not _INTRODUCES_A_TAG.search(before[-200:])
    if strict or before.rstrip().endswith(":"):
        return False
    # A job that is about the marker gets answers that are about it too.
    return before.endswith(_SENTENCE_ENDS) or not _mentions(request, re.escape(end[0]))


def _interrupts(text: str, start: re.Match[str], request: Request) -> bool:
    """Whether a block in the middle of the answer is reasoning, rather than an example of it."""
    before = text[: start.start()]
    apart = before.endswith("\n") or before.rstrip().endswith(_SENTENCE_ENDS)
    introduced = before.rstrip().endswith(":")
    return apart and not introduced and not _mentions(request, re.escape(start[0]))


def _is_named(text: str, marker: re.Match[str]) -> bool:
    """Whether a marker is a word in a sentence, as in "it ends with </think>, always"."""
    before = text[max(marker.start() - 20, 0) : marker.start()]
    if _in_quotes(text, marker) or _NAMED_NEXT.match(text, marker.end()):
        return True
    if not before.endswith(" ") or before.rstrip(" ").endswith((*_SENTENCE_ENDS, "\n")):
        return False
    goes_on = re.match(r"[.,;:)|]| [a-z|(-]", text[marker.end() : marker.end() + 2])
    return bool(goes_on or _NAMED_BEFORE.search(before))


def _in_quotes(text: str, marker: re.Match[str]) -> bool:
    opened = text.endswith(_OPENING_QUOTES, 0, marker.start())
    return opened and text.startswith(_CLOSING_QUOTES, marker.end())


def _without_quotations(text: str) -> str:
    """Code and quoted strings blanked out, with everything else in its place."""
    return _QUOTATION.sub(lambda quoted: "\0" * len(quoted[0]), text)


def _unwrapped(text: str, section: _Section, request: Request, reasoned: bool) -> str:
    start = re.match(rf"\s*+(?:{section.start})", text, _FLAGS)
    if not start or _NAMED_NEXT.match(text, start.end()) or _asked(section, request):
        return text
    inside, *rest = re.split(section.end, text[start.end() :], maxsplit=1, flags=_FLAGS)
    if not section.ordinary:
        return _without_end_of_turn(inside + "".join(rest))
    wraps_all = not rest[0].strip() if rest else reasoned
    return inside if wraps_all else text


def _without_end_of_turn(text: str) -> str:
    ending = _END_OF_TURN.search(text, max(len(text) - 200, 0))
    return text[: ending.start()] if ending else text


def _asked(section: _Section, request: Request) -> bool:
    return section.ordinary and _mentions(request, section.start)


def _mentions(request: Request, pattern: str) -> bool:
    return any(re.search(pattern, text, _FLAGS) for text in request.texts())


def is_tool_call(answer: str, request: Request) -> bool:
    """Whether the answer calls a tool, alone or after words such as "Let me check.\""""
    answer = answer.strip()
    if _is_bare_call(answer, request):
        return True
    head = answer[:_LONGEST_BEFORE_CALL]
    if not re.search(r"[<\[]|```tool_| to=", head):
        return False
    for call in _TOOL_CALL.finditer(head):
        lead_in = answer[: call.start()].rstrip()
        if _is_named(answer, call):
            continue
        if not lead_in:
            return True
        if not call[0].startswith("`") and _without_quotations(head)[call.start()] == "\0":
            continue
        if not answer.endswith((">", "}", "]", ")", "```")):
            return False  # The answer goes on in words, so the call was an example.
        if _INTENT.search(lead_in[-_LONGEST_LEAD_IN:].rpartition("\n")[2]):
            return True
        return len(lead_in) <= _LONGEST_LEAD_IN and _interrupts(answer, call, request)
    return False


def calls_offered_tool(answer: str, request: Request) -> bool:
    """Whether the answer holds a call of one of the request's own tools that was never made.

    That is much likelier a mistake than an example, so it counts wherever it is not quoted.
    """
    if not (names := "|".join(tool.name for tool in request.tools if tool.name in answer)):
        return False
    name = rf"(?<![\w-])(?:{names})(?![\w-])"
    as_json = rf'\{{\s*"(?:name|tool|function)"\s*:\s*"{name}"\s*,\s*"(?:arg|param|input)\w*"\s*:'
    fenced = re.fullmatch(r"([^`]{0,200})```\w*\s(.*)```", answer.strip(), re.DOTALL)
    alone = fenced and (not fenced[1] or _INTENT.search(fenced[1]))
    bare = (fenced[2] if fenced and alone else answer).strip()
    if re.fullmatch(rf"\[?{name}\((?:\w+ ?=.*|\{{.*\}})?\)\]?", bare, re.DOTALL):
        return True
    if re.search(rf"^[\[ ]*{as_json}", bare if alone else _without_code(bare), re.MULTILINE):
        return True
    unquoted = _without_quotations(bare)
    return any(
        unquoted[call.start()] != "\0"
        and not _is_named(bare, call)
        and re.search(name, bare[call.start() : call.end() + _LONGEST_LEAD_IN])
        for _, call in zip(range(_MOST_MARKERS), _TOOL_CALL.finditer(bare), strict=False)
    )


def _without_code(text: str) -> str:
    return "".join(text.split("```")[::2])


def _is_bare_call(answer: str, request: Request) -> bool:
    """Llama writes a call as JSON or as Python, with no marker. A job may ask for just that."""
    if request.json or not answer.startswith(("{", "[")):
        return False
    if call := _PYTHON_CALLS.fullmatch(answer):
        return not _mentions(request, re.escape(call[1]))
    try:
        value = json.loads(answer)
    except (ValueError, RecursionError):
        return False
    if isinstance(value, dict):
        value = value["tool_calls"] if value.keys() == {"tool_calls"} else [value]
    calls = bool(value) and isinstance(value, list) and all(map(_is_call, value))
    return calls and not _mentions(request, r'\bjson\b|"(?:parameters|arguments)"')


def _is_call(value: Any) -> bool:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    return isinstance(value, dict) and value.keys() - {"type", "id"} in (
        {"name", "parameters"},
        {"name", "arguments"},
    )
