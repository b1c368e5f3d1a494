"""One turn of a conversation: the model's message, as a step."""

import json
import re
from dataclasses import replace
from operator import attrgetter
from typing import assert_never

from tiercron.core.errors import NotNow
from tiercron.core.frozen import frozen
from tiercron.core.message_forms import message_from_json, message_to_json
from tiercron.core.messages import Hop, Image, Message, Part, Reasoning, ToolCall, ToolResult
from tiercron.core.outcomes import TURNS
from tiercron.core.redaction import redact
from tiercron.failover.call import Call
from tiercron.runs.job_run import JobRun, Send, answer_document
from tiercron.store.blobs import Document

_TURN_KEY = re.compile(rf"(?:{TURNS}\d+/tool/[\w-]+/)?{TURNS}\d+")
_permissions = attrgetter("tools", "confirm", "approve_tools", "hooks")


@frozen
class Turn:
    message: Message
    hop: Hop
    result: Document
    """As for any answer, with the `key` that was used, and without its `text`."""

    @property
    def calls(self) -> list[ToolCall]:
        return calls_in(self.message)

    @property
    def text(self) -> str:
        return "".join(part for part in self.message.parts if isinstance(part, str))


def calls_in(message: Message) -> list[ToolCall]:
    return [part for part in message.parts if isinstance(part, ToolCall)]


def turns_taken(run: JobRun) -> int:
    """Delegates' turns count too, so that `max_turns` bounds what a run can cost."""
    return sum(run.is_done(key) for key in run.stored if _TURN_KEY.fullmatch(key))


def pause_if_needed(run: JobRun) -> None:
    """Before a turn or a call. Raises NotNow, so that the run resumes from its stored steps."""
    runtime = run.runtime
    # The end of a daemon's grace time could come in the middle of a turn or an action.
    if runtime.stopping and run.is_done(f"{TURNS}1"):
        raise NotNow("its daemon was stopped", runtime.clock())
    current = runtime.jobs.get(run.job.name, run.job)
    if current is not run.job and _permissions(current) != _permissions(run.job):
        raise NotNow("what its job may call was edited", runtime.clock())


async def take_turn(run: JobRun, key: str, call: Call) -> Turn:
    async def ask(send: Send) -> Document:
        answer = await send(call)
        message = Message("assistant", answer.parts or (answer.text,))
        # Before anything is redacted, and before any of its calls is made.
        said = "\n".join(message.texts())
        await run.gateway.inspect(run.caller, said, run.job.agent, "the model's message")
        result = answer_document(answer)
        del result["text"]
        message = Message("assistant", tuple(map(_redacted, message.parts)))
        return result | {"key": answer.key, "message": message_to_json(message)}

    if not run.is_done(key):
        pause_if_needed(run)
    result = await run.model_step(key, "", ask)
    return Turn(message_from_json(result["message"]), Hop.of(result["model"]), result)


def _redacted(part: Part) -> Part:
    match part:
        case str():
            return redact(part)
        case ToolCall():
            return replace(part, name=redact(part.name), arguments=_without_secrets(part.arguments))
        case Reasoning():
            return replace(part, opaque=redact(part.opaque), text=redact(part.text))
        case Image() | ToolResult():
            return part
        case _:
            assert_never(part)


def _without_secrets(arguments: str) -> str:
    """JSON can spell a secret with escapes."""
    if "\\" in arguments:
        try:
            plain = json.dumps(json.loads(arguments), ensure_ascii=False)
        except (ValueError, RecursionError):
            plain = arguments
        if (redacted := redact(plain)) != plain:
            return redacted
    return redact(arguments)
