"""Fit a request to one provider."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tiercron.config.presets import JsonMode, Quirks
from tiercron.config.provider import Provider
from tiercron.core.messages import Hop, Message, Request
from tiercron.core.outcomes import Mode, ParameterFix
from tiercron.providers import (
    schemas,
    shared_text,
    tool_errors,
    tool_params,
    tool_schemas,
    transcripts,
)
from tiercron.providers.endpoints import Endpoint
from tiercron.providers.formats import anthropic, chat, responses
from tiercron.providers.formats.parts import Json, WireRequest

CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
JSON_FORMAT = "response_format"
"""A fix's name for the JSON format, whatever the wire calls it."""
JSON_OBJECT = "json_object"
FIXED = frozenset({"model", "messages", "input", "system", "instructions", "provider", "stream"})
"""Set by the route and the conversation. Neither `params` nor a fix may touch them."""

_ONLY_LIVE = ("service_tier", "speed", "stream_options")
_BUILDERS = {"chat": chat.build, "anthropic": anthropic.build, "responses": responses.build}


def build(
    provider: Provider,
    model: str,
    request: Request,
    routing: Mapping[str, Any],
    fixes: tuple[ParameterFix, ...] = (),
) -> Json:
    """For a caller that does not keep the provider's endpoint."""
    endpoint = endpoint_for(Endpoint(provider), model, request, fixes)
    return build_for(endpoint, model, request, routing, fixes)


def endpoint_for(
    usual: Endpoint, model: str, request: Request, fixes: tuple[ParameterFix, ...]
) -> Endpoint:
    """OpenAI's newer models take tools together with reasoning only in Responses."""
    if not request.tools or usual.provider.api != "chat" or tool_errors.REASONING_OFF in fixes:
        return usual
    known = usual.quirks.tools_need_responses
    needed = (known and re.match(known, model)) or tool_errors.USE_RESPONSES in fixes
    return usual.as_responses if needed else usual


def build_for(
    endpoint: Endpoint,
    model: str,
    request: Request,
    routing: Mapping[str, Any],
    fixes: tuple[ParameterFix, ...] = (),
    mode: Mode = Mode.LIVE,
) -> Json:
    provider, quirks = endpoint.provider, endpoint.quirks
    renames, given, tools = dict(quirks.renames), request.params, request.tools
    continues = bool(request.conversation and tools)  # Without tools, the first answer ends it.
    if continues:
        hints = tool_params.cache_hints(request.conversation, model, provider.api, quirks)
        given = {**hints, **given}
    params = {
        renames.get(name, name): value
        for name, value in given.items()
        if value is not None and name not in (*FIXED, *CAPS, *quirks.refuses)
    }
    if tools:
        quirks = _as_learned(quirks, fixes) if fixes else quirks
        tools = tool_schemas.fitted(tools, quirks.plain_schemas)
        params = tool_params.for_tools(params, request, provider.api)
        if tool_errors.REASONING_OFF in fixes:
            params["reasoning_effort"] = "none"
    caps = (request.params.get(name) for name in CAPS)
    cap = min((int(each) for each in caps if each is not None), default=None)
    messages, plan = request.messages, None
    if not all(isinstance(part, str) for message in messages for part in message.parts):
        dropped = tool_errors.without_reasoning(request, fixes)
        messages = transcripts.fit(messages, Hop(provider.name, model), provider.api, dropped)
    if request.json:
        modes = (JsonMode.CLOSED,) if provider.api == "anthropic" else quirks.json
        for fix in fixes:
            if fix.param == JSON_FORMAT:
                modes = (JsonMode.OBJECT,) if fix.rename and JsonMode.OBJECT in modes else ()
        fixes = tuple(fix for fix in fixes if fix.param != JSON_FORMAT)
        plan = schemas.plan(request.json, modes, quirks.shows_schema)
        messages = _instructed(messages, plan.instruction, continues)
    if mode is Mode.FLEX:
        params["service_tier"] = "flex"
    elif mode is Mode.BATCH:
        params = {name: value for name, value in params.items() if name not in _ONLY_LIVE}
    stream = provider.stream and mode is not Mode.BATCH
    fitted = WireRequest(model, messages, params, cap, plan, stream, quirks, tools)
    body = _BUILDERS[provider.api](fitted)
    if quirks.routing and (wishes := {**request.params.get("provider", {}), **routing}):
        body["provider"] = wishes
    if not request.conversation and not any("cache" in fix.param for fix in fixes):
        shared_text.mark(body, request, provider.api, quirks)
    for fix in fixes:
        _apply(fix, body)
    if continues and provider.api == "anthropic":
        anthropic.cache_system_prompt(body)
    return body


def _as_learned(quirks: Quirks, fixes: tuple[ParameterFix, ...]) -> Quirks:
    """A gateway shows the quirks of the provider behind it only by its errors."""
    return replace(
        quirks,
        needs_reasoning=quirks.needs_reasoning or tool_errors.PAD_REASONING in fixes,
        signs_calls=quirks.signs_calls or tool_errors.SIGN_CALLS in fixes,
        answers_results=quirks.answers_results or tool_errors.ANSWER_RESULTS in fixes,
        plain_schemas=quirks.plain_schemas or tool_errors.PLAIN_SCHEMAS in fixes,
    )


def _apply(fix: ParameterFix, body: Json) -> None:
    group, _, inner = fix.param.partition(".")
    if fix.lower is not None:
        body[fix.param] = min(fix.lower, body.get(fix.param, fix.lower))
    elif fix.param in body:
        value = body.pop(fix.param)
        if fix.rename:
            body[fix.rename] = value
    elif isinstance(body.get(group), dict):
        # A copy, since the group may be the job's own `params`.
        body[group] = {name: value for name, value in body[group].items() if name != inner}
        if not body[group]:
            del body[group]


def _instructed(
    messages: tuple[Message, ...], instruction: str, continues: bool
) -> tuple[Message, ...]:
    """Add to the last user turn: Responses looks for the word JSON there, not in the system's.

    In a conversation that `continues` it is the first, so that the next request begins with this.
    """
    if not instruction:
        return messages
    users = [number for number, message in enumerate(messages) if message.role == "user"]
    if not users or not (continues or messages[-1].role == "user"):
        return (*messages, Message("user", (instruction,)))
    at = users[0 if continues else -1]
    return (
        *messages[:at],
        Message("user", (*messages[at].parts, instruction)),
        *messages[at + 1 :],
    )
