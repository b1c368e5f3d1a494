"""What the wire formats have in common."""

import base64
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tiercron.config.presets import Quirks
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop, Image, Message, Part, Reasoning, Tool, ToolCall, ToolResult
from tiercron.providers.schemas import JsonPlan

Json = dict[str, Any]

FAILED = "The tool failed."


@frozen
class WireRequest:
    """A request fitted to one provider, and ready for its format."""

    model: str
    messages: tuple[Message, ...]
    params: Mapping[str, Any]
    max_tokens: int | None
    json: JsonPlan | None
    stream: bool
    quirks: Quirks
    tools: tuple[Tool, ...] = ()


@dataclass(slots=True)
class WireReply:
    """What a reply with a good status holds."""

    text: str = field(default="", repr=False)
    finish: str | None = None
    """The provider's word for why the answer ended; None if it has not."""
    error: Any = None
    begun: bool = False
    """The model produced something, even if only reasoning."""
    parts: Sequence[Part] = field(default=(), repr=False)
    """Read only if the request has tools."""

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


def content(
    said: Sequence[str | Image], text_type: str, image: Callable[[Image], Json]
) -> str | list[Json]:
    """A plain string where there is no image, since some servers take nothing else."""
    texts = [part for part in said if isinstance(part, str)]
    if len(texts) == len(said):
        return "\n\n".join(texts)
    return [
        image(part) if isinstance(part, Image) else {"type": text_type, "text": part}
        for part in said
        if part
    ]


def flagged(result: ToolResult) -> tuple[str | Image, ...]:
    """A result's content, for the formats that have no field to say that a tool failed."""
    return (FAILED, *result.content) if result.is_error else result.content


def _finite(number: str) -> float:
    """Python reads NaN and 1e999, but cannot send them."""
    if not math.isfinite(value := float(number)):
        raise ValueError("not a JSON number")
    return value


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def arguments_of(call: ToolCall) -> Json:
    """An object, whatever the model wrote: servers parse earlier calls, and refuse bad ones."""
    try:
        parsed = _DECODER.decode(call.arguments.strip() or "{}")
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"INVALID_JSON": call.arguments}


def arguments_text(call: ToolCall) -> str:
    """The model's own spelling where it is valid, so that the provider's cache still matches."""
    parsed = arguments_of(call)
    return call.arguments if parsed and "INVALID_JSON" not in parsed else json.dumps(parsed)


def call_from(call_id: object, name: object, arguments: object, origin: Hop) -> ToolCall:
    """Some servers leave out the id, or give the arguments as an object, or none at all."""
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else json.dumps(arguments, ensure_ascii=False)
    given = arguments if arguments.strip() else "{}"
    return ToolCall(str(call_id or ""), str(name or ""), given, origin)


def reasoning_from(
    fields: Json, text: object, origin: Hop, api: str, call_id: str = ""
) -> Reasoning:
    opaque = json.dumps(fields, ensure_ascii=False)
    return Reasoning(origin, api, opaque, str(text or ""), call_id)


def system_text(messages: tuple[Message, ...]) -> str:
    return "\n\n".join(text for m in messages if m.role == "system" for text in m.texts())


def encoded(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def image_url(image: Image) -> str:
    return image.url or f"data:{image.mime_type};base64,{encoded(image)}"


def nest(body: Json, group: str, name: str, value: Any) -> None:
    """Set `body[group][name]`, keeping what the job's own `params` put in that group."""
    body[group] = {**body.get(group, {}), name: value}
