"""A conversation and its answer, in no provider's format."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, assert_never

from tiercron.core.frozen import frozen


class Hop(NamedTuple):
    """One model at one provider."""

    provider: str
    model: str

    def __str__(self) -> str:
        return f"{self.provider}/{self.model}"

    @classmethod
    def of(cls, stored: str) -> "Hop":
        """The reverse of `str`. For what a person wrote, use `Settings.hop`."""
        provider, _, model = stored.partition("/")
        return cls(provider, model)


@frozen
class Image:
    """A picture: either `data` with its `mime_type`, or a `url` for the provider to fetch."""

    data: bytes = field(default=b"", repr=False)
    mime_type: str = ""
    url: str = ""


@frozen
class ToolCall:
    """A model's wish to use a tool. It belongs in an assistant message."""

    id: str
    name: str
    arguments: str = field(repr=False)
    """JSON text as the model wrote it, which may be invalid."""
    origin: Hop | None = None
    """The hop that made the call. Any other is sent a new id, since their rules for ids differ."""


@frozen
class ToolResult:
    """What a tool gave back. It belongs in a user message that follows the call."""

    call_id: str
    content: tuple[str | Image, ...] = field(repr=False)
    is_error: bool = False


@frozen
class Reasoning:
    """A model's thinking, in an assistant message. It is sent back only to its origin."""

    origin: Hop
    api: str
    """The wire format that `opaque` is in, since a provider's `api` can be edited."""
    opaque: str = field(repr=False)
    """A JSON object, as text, that goes back unchanged: Anthropic's block, an item of Responses,
    or the extra fields of a chat message."""
    text: str = field(default="", repr=False)
    """All of `opaque` that a person can read."""
    call_id: str = ""
    """In chat, the tool call that has the fields, if the message does not. Gemini signs calls."""


Part = str | Image | ToolCall | ToolResult | Reasoning


@frozen
class Message:
    role: Literal["system", "user", "assistant"]
    parts: tuple[Part, ...] = field(repr=False)

    def texts(self) -> Iterator[str]:
        """All the readable text that would be sent, in order. An image's address is not text."""
        return (each for each in self._contents() if isinstance(each, str))

    def images(self) -> Iterator[Image]:
        """Every image, also those in tool results."""
        return (each for each in self._contents() if isinstance(each, Image))

    def with_images_as(self, texts: Mapping[Image, str]) -> "Message":
        """The same message with a text in the place of each image."""

        def swapped(part: Part) -> Part:
            match part:
                case Image():
                    return texts[part]
                case ToolResult():
                    content = (
                        each if isinstance(each, str) else texts[each] for each in part.content
                    )
                    return ToolResult(part.call_id, tuple(content), part.is_error)
                case str() | ToolCall() | Reasoning():
                    return part
                case _:
                    assert_never(part)

        return Message(self.role, tuple(map(swapped, self.parts)))

    def _contents(self) -> Iterator[str | Image]:
        for part in self.parts:
            match part:
                case str() | Image():
                    yield part
                case ToolCall():
                    yield part.name
                    yield part.arguments
                case ToolResult():
                    yield from part.content
                case Reasoning():
                    yield part.text
                case _:
                    assert_never(part)


@dataclass(frozen=True)
class JsonFormat:
    """Ask for JSON: any, or of this schema. What follows from it is worked out once."""

    schema: Mapping[str, Any] | None = None
    name: str = "result"

    @cached_property
    def text(self) -> str:
        return json.dumps(self.schema or {}, default=str)

    def __hash__(self) -> int:
        return hash(self.text)


@frozen
class Tool:
    """A tool as a model is told of it."""

    name: str
    """Of letters, digits, `_` and `-`, and at most 64 long."""
    description: str
    schema: Mapping[str, Any] = field(hash=False)
    """Of its arguments, as its author wrote it. A wire format sends what its provider takes."""


NO_ANSWER = "[no answer]"
"""Stands for a model's empty turn after a tool's result, since providers refuse an empty one."""


@frozen
class Request:
    messages: tuple[Message, ...]
    params: Mapping[str, Any] = field(default_factory=dict)
    """Passed to the provider. The output cap is always called `max_tokens` here."""
    json: JsonFormat | None = None
    tools: tuple[Tool, ...] = ()
    conversation: str = ""
    """Set if later requests will begin with this one. It is the same for all of them."""
    shared: int | None = None
    """Set if many requests have this one's system prompt: how many characters at the start of its
    first user message they also have."""

    def with_max_tokens(self, cap: int) -> "Request":
        return replace(self, params={**self.params, "max_tokens": cap})

    def texts(self) -> Iterator[str]:
        return (text for message in self.messages for text in message.texts())

    def images(self) -> Iterator[Image]:
        return (image for message in self.messages for image in message.images())


@dataclass(frozen=True, slots=True)
class Usage:
    """Input counts include cached tokens; output counts include reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = None
    """None when the price is unknown."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Self) -> "Usage":
        costs = [u.cost_usd for u in (self, other) if u.total_tokens or u.cost_usd is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            sum(filter(None, costs), 0.0) if costs and None not in costs else None,
        )


LimitUnit = Literal["requests", "tokens", "input", "output"]


class RateLimit(NamedTuple):
    """One limit, as the headers of a reply state it."""

    name: str
    unit: LimitUnit
    size: float
    remaining: float
    reset: float | None
    """Seconds until it is whole again."""


@frozen
class Reply:
    """A whole, usable answer."""

    text: str = field(repr=False)
    usage: Usage = Usage()
    service_tier: str | None = None
    """The tier that the provider says it billed, such as `flex` or `priority`."""
    unknown_ending: str | None = None
    """The provider's word for why the answer ended, if it is one that we do not know."""
    limits: tuple[RateLimit, ...] = ()
    """Read only for requests that are paced."""
    parts: tuple[Part, ...] = field(default=(), repr=False)
    """For a request with tools, the whole message in order: reasoning, text and calls."""
