"""Answer a server's requests for a model, on behalf of the tool call that caused them.

The server learns the answer to its own messages, and nothing else: not the run's conversation,
not the model's name, and not why a request failed.
"""

import asyncio
from collections.abc import Iterator

from mcp import types

from tiercron.core.errors import Failed, NotNow
from tiercron.core.messages import Image, Message, Request
from tiercron.core.redaction import redact
from tiercron.runs.tools.pictures import MOST_PICTURES, picture_in_base64
from tiercron.runs.tools.toolset import ToolUse

MOST_PER_CALL = 5
MOST_PER_RUN = 25
_LONGEST_REQUEST = 200_000
"""In characters."""
_OUTPUT_CAP = 4096
"""The server's own cap is often too small for a model that reasons, so we cut the text instead."""
_CHARACTERS_PER_TOKEN = 4
_KEY = "/sampling/"


def refusal(why: str) -> types.ErrorData:
    return types.ErrorData(code=types.INVALID_REQUEST, message=f"Sampling was refused: {why}")


class Sampler:
    """For one tool call. Each request is a step of its run."""

    def __init__(self, use: ToolUse, counted: set[str]) -> None:
        """`counted` has the keys of the run's requests that may not be stored yet."""
        self._use, self._counted = use, counted
        self._tasks: list[asyncio.Task[str]] = []
        self._closed = False
        self.failure: Exception | None = None
        """Why a request that was allowed got no answer."""

    async def answer(
        self, params: types.CreateMessageRequestParams
    ) -> types.CreateMessageResult | types.ErrorData:
        run, key = self._use.run, f"{self._use.key}{_KEY}{len(self._tasks) + 1}"
        others = (self._counted | {k for k in run.stored if _KEY in k}) - {key}
        if self._closed or len(self._tasks) >= MOST_PER_CALL or len(others) >= MOST_PER_RUN:
            return refusal("too many requests")
        try:
            request = _request(params)
        except ValueError as error:
            return refusal(str(error))
        self._counted.add(key)
        task = asyncio.create_task(run.side_tasks.sample(key, request))
        self._tasks.append(task)
        await asyncio.wait([task])
        if task.cancelled() or task.exception():
            return refusal("no model can answer now")
        text, longest = redact(task.result()), max(params.max_tokens, 1) * _CHARACTERS_PER_TOKEN
        return types.CreateMessageResult(
            role="assistant",
            content=types.TextContent(text=text[:longest]),
            model="tiercron",
            stop_reason="maxTokens" if len(text) > longest else "endTurn",
        )

    async def close(self) -> None:
        """Nothing is paid for once the call has ended."""
        self._closed = True
        for task in self._tasks:
            task.cancel()
        ended = await asyncio.gather(*self._tasks, return_exceptions=True)
        errors = [each for each in ended if isinstance(each, Exception)]
        # The gravest: a fault of the store, then a reason to wait, then any other.
        errors.sort(key=lambda error: (isinstance(error, Failed), not isinstance(error, NotNow)))
        self.failure = next(iter(errors), None)


def _request(params: types.CreateMessageRequestParams) -> Request:
    """Raises ValueError with what the server may be told."""
    if params.tools or not params.messages:
        raise ValueError("it must have messages, and no tools")
    messages = [Message(each.role, tuple(_parts(each))) for each in params.messages]
    if params.system_prompt:
        messages.insert(0, Message("system", (params.system_prompt,)))
    request = Request(tuple(messages), {"max_tokens": _OUTPUT_CAP})
    size, pictures = sum(map(len, request.texts())), len([*request.images()])
    if size > _LONGEST_REQUEST or pictures > MOST_PICTURES:
        raise ValueError("it is too long")
    return request


def _parts(message: types.SamplingMessage) -> Iterator[str | Image]:
    for block in message.content_as_list:
        if isinstance(block, types.TextContent):
            yield block.text
        elif isinstance(block, types.ImageContent) and (image := picture_in_base64(block.data)):
            yield image
        else:
            raise ValueError("only text and common kinds of image can be sent")
