"""What the simulator gets, and what it sends back."""

import asyncio
import json
import math
import re
import zlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import parse_qsl

from tiercron.core.frozen import frozen
from tiercron.core.messages import Usage
from tiercron.core.outcomes import Mode, Outcome
from tiercron.core.tokens import likely_tokens
from tiercron.drill.simulator.conversation import Conversation, read, texts

Api = Literal["chat", "anthropic", "responses"]

_ENDPOINTS: dict[str, Api] = {
    "completions": "chat",
    "messages": "anthropic",
    "responses": "responses",
}


@dataclass(slots=True)
class Received:
    """One request. Header names are in lower case."""

    method: str
    path: str
    query: str
    headers: dict[str, str] = field(repr=False)
    raw: bytes = field(repr=False)
    time: float
    provider: str
    body: dict[str, Any] = field(default_factory=dict, repr=False)
    """The JSON object or the form that was sent."""
    outcome: Outcome | None = None
    """What the reply was meant to mean; None for a raw one."""
    mode: Mode = Mode.LIVE
    """As it was asked for."""
    usage: Usage | None = None
    """What it was billed for."""
    _conversation: Conversation | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.headers.get("content-type", "").startswith("multipart/"):
            return
        try:
            body = json.loads(self.raw)
        except ValueError:
            body = dict(parse_qsl(self.raw.decode(errors="replace")))
        self.body = body if isinstance(body, dict) else {}
        if self.mode is Mode.LIVE and self.body.get("service_tier") == "flex":
            self.mode = Mode.FLEX

    @property
    def api(self) -> Api | None:
        return _ENDPOINTS.get(self.path.rpartition("/")[2])

    @property
    def key(self) -> str | None:
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        return bearer or self.headers.get("x-api-key") or self.headers.get("api-key")

    @property
    def model(self) -> str:
        return str(self.body.get("model", ""))

    @property
    def streamed(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def max_tokens(self) -> int | None:
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        return next((self.body[name] for name in names if name in self.body), None)

    @property
    def text(self) -> str:
        """All the text of the conversation, whatever its format."""
        fields = ("system", "instructions", "messages", "input")
        return "\n".join(text for name in fields for text in texts(self.body.get(name)))

    @property
    def tokens(self) -> int:
        """Of the whole prompt."""
        if not self.body.get("tools"):
            return likely_tokens(self.text)
        calls = (call for said in self.conversation.messages for call in said.calls)
        written = "".join(call.name + call.arguments for call in calls)
        return likely_tokens(self.text + written + json.dumps(self.body["tools"]))

    @property
    def conversation(self) -> Conversation:
        self._conversation = self._conversation or read(self.body)
        return self._conversation


class Notification(NamedTuple):
    """A message that Apprise delivered."""

    target: str
    title: str
    body: str


@frozen
class Response:
    """A reply, and the manner of its sending. A body that is not text or bytes is sent as JSON."""

    body: Any = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    """Seconds before the first byte."""
    trickle: float | None = None
    """After the body, send a blank line this often, for ever."""
    pace: float | None = None
    """Send each event of a stream by itself, one in this many seconds."""
    cut: bool = False
    """Close the connection halfway through the body."""
    drop: bool = False
    """Close the connection without a word."""

    @classmethod
    def hang(cls) -> Self:
        return cls(delay=math.inf)

    @classmethod
    def redirect(cls, location: str) -> Self:
        return cls(status=307, headers={"location": location})

    @classmethod
    def html(cls, status: int = 502) -> Self:
        page = f"<html><head><title>Error {status}</title></head><body>nginx</body></html>"
        return cls(page, status, {"content-type": "text/html"})

    @classmethod
    def gzip_bomb(cls, mebibytes: int = 64) -> Self:
        packer, blanks = zlib.compressobj(wbits=31), b" " * 2**20
        packed = b"".join(packer.compress(blanks) for _ in range(mebibytes)) + packer.flush()
        return cls(packed, headers={"content-encoding": "gzip"})

    def encode(self) -> tuple[dict[str, str], bytes]:
        """The headers, less those that frame the body, and the body."""
        if isinstance(self.body, bytes):
            kind, content = "application/octet-stream", self.body
        elif isinstance(self.body, str):
            kind, content = "text/plain; charset=utf-8", self.body.encode()
        else:
            kind, content = "application/json", json.dumps(self.body).encode()
        return {"content-type": kind} | {k.lower(): v for k, v in self.headers.items()}, content

    async def wait(self) -> None:
        if self.delay == math.inf:
            await asyncio.Event().wait()
        elif self.delay:
            await asyncio.sleep(self.delay)

    async def pieces(self, content: bytes) -> AsyncIterator[bytes]:
        content = content[: len(content) // 2 + 1] if self.cut else content
        if self.pace is not None:
            now = asyncio.get_running_loop().time
            due = now()
            for event in filter(None, re.split(rb"(?<=\n\n)", content)):
                if due > now():  # A real provider does not slow down when this machine is busy.
                    await asyncio.sleep(due - now())
                yield event
                due += self.pace
        elif content:
            yield content
        while self.trickle is not None:
            await asyncio.sleep(self.trickle)
            yield b"\n"
