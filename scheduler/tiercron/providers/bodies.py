"""Fit a request to one provider."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tiercron.config.presets import JsonMode
from tiercron.config.provider import Provider
from tiercron.core.messages import Hop, Message, Request
from tiercron.core.outcomes import ParameterFix
from tiercron.providers import schemas, transcripts
from tiercron.providers.endpoints import Endpoint
from tiercron.providers.formats import anthropic, chat, responses
from tiercron.providers.formats.parts import Json, WireRequest

CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
JSON_FORMAT = "response_format"
"""A fix's name for the JSON format, whatever the wire calls it."""
JSON_OBJECT = "json_object"
FIXED = frozenset({"model", "messages", "input", "system", "instructions", "provider", "stream"})
"""Set by the route and the conversation. Neither `params` nor a fix may touch them."""

_BUILDERS = {"chat": chat.build, "anthropic": anthropic.build, "responses": responses.build}


def build(
    provider: Provider,
    model: str,
    request: Request,
    routing: Mapping[str, Any],
    fixes: tuple[ParameterFix, ...] = (),
) -> Json:
    """For a caller that does not keep the provider's endpoint."""
    return build_for(Endpoint(provider), model, request, routing, fixes)


def build_for(
    endpoint: Endpoint,
    model: str,
    request: Request,
    routing: Mapping[str, Any],
    fixes: tuple[ParameterFix, ...] = (),
) -> Json:
    provider, quirks = endpoint.provider, endpoint.quirks
    renames = dict(quirks.renames)
    params = {
        renames.get(name, name): value
        for name, value in request.params.items()
        if value is not None and name not in (*FIXED, *CAPS, *quirks.refuses)
    }
    caps = (request.params.get(name) for name in CAPS)
    cap = min((int(each) for each in caps if each is not None), default=None)
    messages, plan = request.messages, None
    if not all(isinstance(part, str) for message in messages for part in message.parts):
        messages = transcripts.fit(messages, Hop(provider.name, model), provider.api)
    if request.json:
        modes = (JsonMode.CLOSED,) if provider.api == "anthropic" else quirks.json
        for fix in fixes:
            if fix.param == JSON_FORMAT:
                modes = (JsonMode.OBJECT,) if fix.rename and JsonMode.OBJECT in modes else ()
        fixes = tuple(fix for fix in fixes if fix.param != JSON_FORMAT)
        plan = schemas.plan(request.json, modes, quirks.shows_schema)
        messages = _instructed(messages, plan.instruction)
    fitted = WireRequest(model, messages, params, cap, plan, provider.stream, quirks, request.tools)
    body = _BUILDERS[provider.api](fitted)
    if quirks.routing and (wishes := {**request.params.get("provider", {}), **routing}):
        body["provider"] = wishes
    for fix in fixes:
        _apply(fix, body)
    return body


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


def _instructed(messages: tuple[Message, ...], instruction: str) -> tuple[Message, ...]:
    """Add to the last user turn: Responses looks for the word JSON there, not in the system's."""
    if not instruction:
        return messages
    if messages and messages[-1].role == "user":
        return (*messages[:-1], replace(messages[-1], parts=(*messages[-1].parts, instruction)))
    return (*messages, Message("user", (instruction,)))
