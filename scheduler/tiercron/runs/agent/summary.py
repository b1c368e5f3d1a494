"""Go on from a summary, when a conversation has outgrown its model's context."""

from collections.abc import Sequence
from dataclasses import replace

from tiercron.core.message_forms import describe
from tiercron.core.messages import Hop, Message, Reasoning, ToolCall
from tiercron.core.outcomes import ACTION, StepKind
from tiercron.core.tokens import likely_tokens
from tiercron.llm.blocks import labelled
from tiercron.runs.agent.opening import Opening
from tiercron.runs.job_run import JobRun
from tiercron.runs.prompt import room_at
from tiercron.runs.steps import StepNotes
from tiercron.store.blobs import Document

_GO_ON = "You have begun this task, and your work so far is summed up below. Go on from there."
_DONE = "You have made these calls, each with the outcome shown. Do not make them again:"


async def shortened(
    run: JobRun,
    key: str,
    opening: Opening,
    messages: Sequence[Message],
    actions: Sequence[str],
    hop: Hop,
) -> list[Message]:
    """No earlier turn is kept, since providers bind a model's reasoning to all that led to it."""

    async def summarise(_: StepNotes) -> Document:
        parts = [part for message in messages[1:] for part in message.parts]
        work = parts[len(opening.prompt.parts) :]
        text = "\n\n".join(describe(part) for part in work if not isinstance(part, Reasoning))
        tokens = likely_tokens(text) // 3
        if room := await room_at(run, hop):
            tokens = min(tokens, room // 4)
        task = "\n".join(opening.prompt.texts())
        return {"text": await run.side_tasks.compress(text, tokens, task, key)}

    summary = (await run.step(key, StepKind.MODEL, summarise, digest=""))["text"]
    return messages_after(opening, summary, actions)


def action_lines(call: ToolCall, digest: str | None, result: Document) -> list[str]:
    """A line for a call that was not read-only, or whose delegate made such a call."""
    acted = digest == ACTION or result.get("acted")
    return [f"{call.name} {call.arguments[:300]}: {result['outcome']}"] if acted else []


def messages_after(opening: Opening, summary: str, actions: Sequence[str]) -> list[Message]:
    # The list is ours, since a summary may leave out what has been done.
    texts = [_GO_ON, labelled({"summary": summary}), *([_DONE, *actions] if actions else ())]
    prompt = replace(opening.prompt, parts=(*opening.prompt.parts, "\n\n".join(texts)))
    return [opening.system, prompt]
