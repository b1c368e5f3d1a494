"""Check what a caller wrote, and make a request of it. Errors name the place, never the text."""

import base64
import math
import re
from collections.abc import Mapping
from typing import Any

from tiercron.core.messages import Image, JsonFormat, Message, Part, Request
from tiercron.llm.surface import Ask

_NAMES = ("provider", "model", "agent_id", "profile", "purpose", "task", "schema_name")
DATA_URL = re.compile(r"data:(image/[\w.+-]+);base64,")


def request_for(ask: Ask) -> Request:
    """Raises ValueError."""
    _check_options(ask)
    shaping = {"temperature": ask.temperature, "max_tokens": ask.max_tokens}
    params = {name: value for name, value in shaping.items() if value is not None}
    if ask.method == "complete_structured":
        return _structured(ask, params)
    if ask.method == "delegate" and not isinstance(ask.content, str):
        raise ValueError("delegate takes a string")
    given = (
        [{"role": "user", "content": ask.content}] if isinstance(ask.content, str) else ask.content
    )
    if not isinstance(given, list | tuple):
        raise ValueError('messages must be a list of {"role": ..., "content": ...}')
    messages = tuple(_message(each, f"messages[{at}]") for at, each in enumerate(given))
    if all(_blank(message.parts) for message in messages):
        raise ValueError("there is nothing to send: the messages are empty")
    return Request(messages, params)


def _check_options(ask: Ask) -> None:
    for name in (*_NAMES, "system_prompt"):
        if not isinstance(getattr(ask, name), str | None):
            raise ValueError(f"{name} must be a string")
    if not isinstance(ask.json_schema, dict | None):
        raise ValueError("json_schema must be a dict")
    for name, kind, least, rule in (
        ("temperature", (int, float), 0, "a number, 0 or more"),
        ("max_tokens", (int,), 1, "a whole number above 0"),
        ("timeout", (int, float), 0.001, "a number of seconds above 0"),
    ):
        value = getattr(ask, name)
        if value is not None and not (isinstance(value, kind) and least <= value < math.inf):
            raise ValueError(f"{name} must be {rule}")


def _structured(ask: Ask, params: Mapping[str, Any]) -> Request:
    if not isinstance(ask.instructions, str) or not ask.instructions.strip():
        raise ValueError("instructions are empty")
    parts = _parts(ask.content, "input")
    if _blank(parts):
        raise ValueError("input is empty")
    wanted = None
    if ask.json_mode or ask.json_schema is not None:
        wanted = JsonFormat(ask.json_schema, ask.schema_name or "result")
    opening = (Message("system", (ask.system_prompt,)),) if ask.system_prompt else ()
    return Request((*opening, Message("user", (ask.instructions, *parts))), params, wanted)


def _blank(parts: tuple[Part, ...]) -> bool:
    return all(isinstance(part, str) and not part.strip() for part in parts)


def _message(given: object, place: str) -> Message:
    match given:
        case {"role": "system" | "user" | "assistant" | "developer" as role, "content": content}:
            parts = _parts(content, f"{place}.content")
            if role in ("system", "developer") and any(isinstance(p, Image) for p in parts):
                raise ValueError(f"{place}: an image belongs in a user's message")
            return Message("system" if role == "developer" else role, parts)
    raise ValueError(f"{place} needs content, and a role of system, user or assistant")


def _parts(content: object, place: str) -> tuple[str | Image, ...]:
    if isinstance(content, str):
        return (content,)
    if not isinstance(content, list | tuple):
        raise ValueError(f"{place} must be a string or a list of blocks")
    return tuple(_part(block, f"{place}[{at}]") for at, block in enumerate(content))


def _part(block: object, place: str) -> str | Image:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case {"type": "image", "data": bytes() | str() as data, "mime_type": str(mime_type)} if (
            data
        ):
            return Image(data if isinstance(data, bytes) else _decoded(data, place), mime_type)
        case {"type": "image", "url": str(url)} | {
            "type": "image_url",
            "image_url": {"url": str(url)},
        }:
            if inline := DATA_URL.match(url):
                return Image(_decoded(url[inline.end() :], place), inline[1])
            if url.lower().startswith(("http://", "https://")):
                return Image(url=url)
            raise ValueError(f"{place}: an image's url must start with https:, http: or data:")
    raise ValueError(
        f"{place} must be {{type: text, text}}, {{type: image, data, mime_type}} "
        "or {type: image, url}"
    )


def _decoded(data: str, place: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise ValueError(f"{place}: an image's data must be bytes or base64") from None
