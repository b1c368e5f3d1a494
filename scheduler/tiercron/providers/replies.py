"""Turn what came back into an answer or a failure."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import httpx
from pydantic_core import from_json

from tiercron.core.messages import (
    NO_ANSWER,
    Hop,
    Part,
    Reasoning,
    Reply,
    Request,
    ToolCall,
    ToolResult,
    Usage,
)
from tiercron.core.outcomes import Failure, Outcome, ParameterFix, Scope
from tiercron.core.redaction import redact
from tiercron.providers import endings, error_body, flex, markup, tool_errors, usage
from tiercron.providers.bodies import CAPS
from tiercron.providers.cut_prompts import was_cut
from tiercron.providers.echoes import RequestWords
from tiercron.providers.endings import CUT_OFF, TOO_LONG, UNUSABLE, Ending
from tiercron.providers.endpoints import Endpoint
from tiercron.providers.failures import meaning
from tiercron.providers.formats import anthropic, chat, responses
from tiercron.providers.formats.parts import Json, WireReply
from tiercron.providers.parameter_fixes import fixes_for
from tiercron.providers.resets import reset_after

_READERS = {"chat": chat.read, "anthropic": anthropic.read, "responses": responses.read}
_PART_READERS = {
    "chat": chat.read_parts,
    "anthropic": anthropic.read_parts,
    "responses": responses.read_parts,
}
_STREAM = re.compile(r"\s*(data|event|id|retry)?:")
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_LONGEST_ENDING = 40
_NO_HEADERS = httpx.Headers()


@dataclass(slots=True, repr=False)
class SentRequest:
    """What a reply is a reply to."""

    endpoint: Endpoint
    secret: str | None
    request: Request
    body: Json
    fixes: tuple[ParameterFix, ...]
    context: int | None = None
    """The context length that the server says it used, if it is one that cuts prompts."""
    switched: bool = False
    """It went to Responses for the sake of its tools, though its provider is set to chat."""
    flex: bool = False


@dataclass(slots=True)
class Arrival:
    """As much of a reply as has come. Status 0 means none of it."""

    status: int = 0
    headers: httpx.Headers = field(default_factory=lambda: _NO_HEADERS)
    body: bytearray = field(default_factory=bytearray, repr=False)
    cut: bool = True


@dataclass(slots=True, repr=False)
class _Body:
    text: str
    streamed: bool
    events: list[Any]
    """One for a plain reply. If the body is not `readable`, those before the fault."""
    readable: bool


def read(sent: SentRequest, arrival: Arrival, now: float) -> Reply | Failure:
    body = _decode(arrival)
    used, tier = usage.reported(body.events)
    if sent.flex and not tier and arrival.headers.get("x-gemini-service-tier") == "flex":
        tier = "flex"
    result = _result(sent, arrival, body, used, now)
    if isinstance(result, Failure):
        return _charged(flex.refined(result) if sent.flex else result, used, tier)
    return replace(result, service_tier=tier) if tier else result


def with_usage(failure: Failure, arrival: Arrival) -> Failure:
    """Add what the part of a reply that came before a timeout says was used."""
    return _charged(failure, *usage.reported(_decode(arrival).events))


def _charged(failure: Failure, used: Usage, tier: str | None) -> Failure:
    billed = failure.billed or bool(used.total_tokens or used.cost_usd)
    return replace(failure, usage=used, service_tier=tier, billed=billed)


def _decode(arrival: Arrival) -> _Body:
    text = arrival.body.decode(errors="replace").removeprefix("\ufeff")
    streamed, events = bool(_STREAM.match(text)), list[Any]()
    try:
        events.extend(_events(text) if streamed else [_parsed(text)])
    except (ValueError, RecursionError):
        return _Body(text, streamed, events, readable=False)
    return _Body(text, streamed, events, readable=True)


def _result(
    sent: SentRequest, arrival: Arrival, body: _Body, used: Usage, now: float
) -> Reply | Failure:
    status, page = arrival.status, body.text.lstrip().startswith("<")
    events = [event for event in body.events if event is not None]
    if 300 <= status < 400:
        detail = "the server redirects, and redirects are not followed: correct base_url"
        return Failure(*UNUSABLE, status, detail=detail)
    if status >= 400 and page:
        title = re.search(r"<title>([^<]*)", body.text[:8192], re.IGNORECASE)
        return _failure(sent, arrival, title and title[1], now, error_body.WEB_PAGE)
    if status >= 400:
        return _failure(sent, arrival, events[-8:] if body.readable else body.text, now, "")
    provider = sent.endpoint.provider
    try:
        reply, readable = _READERS[provider.api](events), body.readable
        if sent.request.tools:
            reply.parts = _PART_READERS[provider.api](
                events, Hop(provider.name, sent.body["model"])
            )
    except _UNREADABLE:
        reply, readable = WireReply(), False
    if error := reply.error or _other_error(reply, events):
        in_place_of_answer = not (body.streamed or reply.finish or reply.begun)
        manner = error_body.GOOD_STATUS if in_place_of_answer else ""
        manner = error_body.MID_ANSWER if reply.finish == "error" else manner
        failure = _failure(sent, arrival, events if in_place_of_answer else error, now, manner)
        paid_for = reply.begun and not flex.is_unbilled(failure, error)
        return replace(failure, billed=failure.billed or paid_for)
    unfinished = readable and body.streamed and events and body.events[-1] is not None
    if (arrival.cut or unfinished) and not (readable and reply.finish):
        detail = "the reply broke off before its end"
        return Failure(Outcome.NETWORK, Scope.PROVIDER, status, detail=detail, billed=True)
    if not readable:
        detail = "a web page came back: check base_url" if page else "the reply cannot be read"
        return Failure(*UNUSABLE, status, detail=detail, billed=True)
    if not sent.request.tools and _is_ordinary(sent, reply, used):
        return Reply(reply.text, used)
    return _judge(sent, status, reply, used)


def _is_ordinary(sent: SentRequest, reply: WireReply, used: Usage) -> bool:
    """Whether the text is plainly a whole answer, so that `_judge` would pass it unchanged."""
    text, opening = reply.text, reply.text.lstrip()
    return (
        isinstance(reply.finish, str)
        and reply.finish in endings.GOOD
        and bool(opening)
        and text.isascii()
        and "\0" not in text
        and not opening.startswith(markup.OPENINGS)
        and not any(map(text.__contains__, markup.SIGNS))
        and used.output_tokens not in map(sent.body.get, CAPS)
        and not sent.endpoint.quirks.cuts_prompts
    )


def _events(stream: str) -> Iterator[Json | None]:
    """The data of each server-sent event; None stands for chat's closing `[DONE]`."""
    data: list[str] = []
    # Not splitlines: JSON may hold U+2028 and its kin unescaped.
    for line in *stream.replace("\r\n", "\n").replace("\r", "\n").split("\n"), "":
        if line:
            if line[:5] == "data:":
                data.append(line[5:])
            elif line.startswith(('{"error"', '{"base_resp"')):
                data.append(line)  # Gateways write a late error with no framing.
        elif payload := "\n".join(data).strip():
            data.clear()
            if payload == "[DONE]":
                yield None
                return
            try:
                yield _parsed(payload)
            except ValueError:
                if not stream.rstrip().endswith(payload):  # Else it was cut off mid-event.
                    raise


def _parsed(text: str) -> Any:
    try:
        return from_json(text, cache_strings="keys")
    except ValueError:  # The fast parser refuses half an emoji, with which an event may end.
        return json.loads(text)


def _other_error(reply: WireReply, events: list[Any]) -> Any:
    """An error with a good status, in some provider's or gateway's own envelope."""
    for event in events[-3:]:
        state = event.get("base_resp") if isinstance(event, dict) else None
        if isinstance(state, dict) and state.get("status_code"):  # MiniMax, even after some text.
            return event
        silent = not reply.text.strip() and not endings.failure_of(reply.finish)
        if silent and isinstance(event, dict | list) and error_body.states_error(event):
            return event
    return None


def _failure(sent: SentRequest, arrival: Arrival, body: Any, now: float, manner: str) -> Failure:
    status = arrival.status if arrival.status >= 400 else 200
    words = RequestWords(sent.request, sent.body)
    error = error_body.parse(status, arrival.headers, body, words, manner)
    outcome, scope, *_ = meaning(error, words)
    cap = CAPS[2] if sent.endpoint.provider.api == "responses" else sent.endpoint.quirks.output_cap
    failure = Failure(
        outcome,
        scope,
        arrival.status,
        reset_after(error, outcome, now),
        error_body.detail(error, sent.request, sent.secret),
        fixes_for(error, outcome, sent.body, cap, sent.fixes) if scope is Scope.REQUEST else (),
        billed=outcome is Outcome.TIMEOUT,
    )
    if sent.flex:
        failure = flex.refined(failure, error)
    if not sent.request.tools or failure.outcome is Outcome.NO_FLEX:
        return failure
    return tool_errors.refined(failure, error, sent.request, sent.body, sent.fixes, sent.switched)


def _judge(sent: SentRequest, status: int, reply: WireReply, used: Usage) -> Reply | Failure:
    text = markup.answer_in(error_body.scrub(reply.text), sent.request)
    finish = endings.word(reply.finish)
    if sent.request.tools and finish in endings.CALLING and reply.calls:
        reply.finish = finish = "completed"
    ending, detail = _fault(sent, reply, text, used)
    if ending == UNUSABLE and _stops_after_results(sent.request, reply, text):
        ending, text = None, NO_ANSWER
    if not ending:
        known = not finish or finish in endings.GOOD
        parts = _storable(reply, text) if sent.request.tools else ()
        return Reply(
            text, used, unknown_ending=None if known else _shown(reply.finish), parts=parts
        )
    kept = text if ending == CUT_OFF else ""
    billed = ending[0] is not Outcome.OVERLOADED or reply.begun
    if sent.request.tools and ending == UNUSABLE:
        # The model may be of use to every job that has no tools.
        fixes = (tool_errors.ASK_AGAIN,) if re.search("tool|function_call", finish) else ()
        return Failure(ending[0], Scope.REQUEST, status, detail=detail, fixes=fixes, billed=True)
    return Failure(*ending, status, detail=detail, billed=billed, text=kept)


def _stops_after_results(request: Request, reply: WireReply, text: str) -> bool:
    """A model may think that its calls have said it all. The same request would get the same."""
    finish = endings.word(reply.finish)
    if text.strip() or reply.calls or finish not in endings.GOOD or finish in endings.CALLING:
        return False
    return any(isinstance(part, ToolResult) for part in request.messages[-1].parts)


def _fault(
    sent: SentRequest, reply: WireReply, text: str, used: Usage
) -> tuple[Ending | None, str]:
    """What keeps a reply from being a whole answer, if anything does."""
    if sent.endpoint.quirks.cuts_prompts and was_cut(sent.request, used.input_tokens, sent.context):
        return TOO_LONG, (
            f"Ollama read only {used.input_tokens} tokens of the prompt: "
            "raise OLLAMA_CONTEXT_LENGTH on its server"
        )
    ending = endings.failure_of(reply.finish)
    detail = f"the answer ended with '{_shown(reply.finish)}'" if ending else ""
    at_cap = used.output_tokens > 0 and used.output_tokens in map(sent.body.get, CAPS)
    # llama.cpp calls even a cut answer completed.
    if not ending and at_cap and (reply.finish == "completed" or reply.calls or not text.strip()):
        ending, detail = CUT_OFF, "the answer ended at the output cap"
    if ending == CUT_OFF and (lowered := [fix.lower for fix in sent.fixes if fix.lower]):
        # The job's own cap was not the one reached, so another model may still do it all.
        limit = min(lowered)
        return TOO_LONG, f"the answer needs more than the {limit} tokens that the provider allows"
    if ending:
        return ending, detail
    if reply.calls:
        named = all(call.name for call in reply.calls)
        return (None, "") if named else (UNUSABLE, "a tool call has no name")
    if sent.request.tools and markup.calls_offered_tool(text, sent.request):
        return UNUSABLE, "the model wrote a tool call as text: its server may not support tools"
    if markup.is_tool_call(text, sent.request):
        return UNUSABLE, "the model wrote a tool call instead of an answer"
    if not text.strip():
        only_reasoning = reply.text.strip() and "the reply has reasoning but no answer"
        return UNUSABLE, only_reasoning or "the answer is empty"
    return None, ""


def _storable(reply: WireReply, answer: str) -> tuple[Part, ...]:
    """The parts, with `answer` for their text if that held reasoning or is not among them."""
    scrub, parts = error_body.scrub, list[Part]()
    texts = [part for part in reply.parts if isinstance(part, str) and part.strip()]
    changed = answer != scrub(reply.text) or not texts
    for part in reply.parts:
        if isinstance(part, ToolCall):
            parts.append(
                ToolCall(scrub(part.id), scrub(part.name), scrub(part.arguments), part.origin)
            )
        elif isinstance(part, Reasoning):
            parts.append(replace(part, opaque=scrub(part.opaque), text=scrub(part.text)))
        elif isinstance(part, str) and part.strip() and not changed:
            parts.append(scrub(part))
    if changed and answer.strip():
        first_call = next((n for n, p in enumerate(parts) if isinstance(p, ToolCall)), len(parts))
        parts.insert(first_call, answer)
    return tuple(parts)


def _shown(finish: object) -> str:
    """Without what follows a colon, which may repeat the prompt."""
    word = str(finish)[:200].partition(":")[0]
    return error_body.tidy(redact(word))[:_LONGEST_ENDING] or "?"
