"""An agent's conversation, put together from its steps, as plain data for people to read.

Texts are as models and tools wrote them: whoever shows one must escape it.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

from tiercron.core.frozen import frozen
from tiercron.core.message_forms import describe, message_from_json
from tiercron.core.messages import Message, Reasoning, ToolCall
from tiercron.core.outcomes import OPENING, TURNS, StepStatus, call_key
from tiercron.store import steps as stored_steps
from tiercron.store.blobs import Document, unpack
from tiercron.store.connection import Connection
from tiercron.store.sql import escaped
from tiercron.store.tables import Attempt, Step

_LONGEST = 2000


@frozen
class Excerpt:
    """The start of a text that may be very long. The step has all of it."""

    text: str
    characters: int
    """Of the whole."""


@frozen
class CallRecord:
    key: str
    tool: str
    arguments: str
    outcome: str | None
    """A `CallOutcome`; else its step's status, if it has not ended; None if it has no step."""
    seconds: float | None
    result: Excerpt | None
    images: int
    sensitive: bool
    delegate: "Transcript | None"


@frozen
class Turn:
    key: str
    number: int
    status: str | None
    """Of its step. None if it has none yet."""
    model: str | None
    """The one that answered."""
    at: float | None
    seconds: float | None
    attempts: Sequence[Attempt]
    summaries: Sequence[Excerpt]
    """Made just before it, each in the place of all that went before."""
    reasoning: Excerpt | None
    text: str
    calls: Sequence[CallRecord]
    sensitive: bool


@frozen
class Transcript:
    key: str
    """Of the step that has the system prompt, the prompt and the tools whole."""
    prompt: Excerpt
    tools: Sequence[str]
    turns: Sequence[Turn]
    sensitive: bool
    """Of the prompt. Each turn and call has its own mark."""

    def all_turns(self) -> Iterator[Turn]:
        """With those of its delegates."""
        for turn in self.turns:
            yield turn
            for call in turn.calls:
                yield from call.delegate.all_turns() if call.delegate else ()


def read(conn: Connection, run_id: int, under: str = "") -> Transcript | None:
    """The conversation whose keys begin with `under`, such as `item/3/`, if there is one.

    Raises ValueError if a step cannot be read.
    """
    if not (opening := stored_steps.named(conn, run_id, under + OPENING)):
        return None
    turns = f"{escaped(under + TURNS)}%"
    found = stored_steps.summaries(conn, run_id, "key LIKE :turns ESCAPE '/'", turns=turns)
    # Attempts outlast their steps, so a run that was begun anew has older ones with the same keys.
    query = """
        SELECT * FROM attempts WHERE run_id = :run AND step LIKE :turns ESCAPE '/' AND at >= :began
        ORDER BY at, id
    """
    made = conn.rows(Attempt, query, run=run_id, turns=turns, began=opening.started_at)
    return _Reader(conn, [opening, *found], made).transcript(under)


def _excerpt(text: str) -> Excerpt:
    return Excerpt(text[:_LONGEST], len(text))


class _Reader:
    def __init__(self, conn: Connection, found: Sequence[Step], made: Sequence[Attempt]) -> None:
        self._conn, self._steps = conn, {step.key: step for step in found}
        self._attempts = defaultdict[str, list[Attempt]](list)
        for attempt in made:
            self._attempts[attempt.step].append(attempt)

    def _result(self, key: str) -> Document:
        """Empty unless the step has ended well. Pictures stay in the store."""
        if not (step := self._steps.get(key)) or step.status != StepStatus.OK:
            return {}
        if step.version != stored_steps.VERSION:
            raise ValueError(f"step `{key}` has version {step.version}")
        packed = json.loads(step.result)
        result: Document = unpack(self._conn, packed | {"images": len(packed.get("images", ()))})
        return result

    def transcript(self, under: str) -> Transcript | None:
        if not (opening := self._result(key := under + OPENING)):
            return None
        prompt = "\n\n".join(map(describe, message_from_json(opening["messages"][-1]).parts))
        tools = [name for name, *_ in json.loads(opening["tools"])]
        turns = []
        for number in count(1):
            if not (turn := self._turn(f"{under}{TURNS}{number}", number, tools)):
                break
            turns.append(turn)
        sensitive = bool(self._steps[key].sensitive_reason)
        return Transcript(key, _excerpt(prompt), tools, turns, sensitive)

    def _turn(self, key: str, number: int, tools: Sequence[str]) -> Turn | None:
        step, result, summaries = self._steps.get(key), self._result(key), list[Excerpt]()
        if not (step or self._attempts[key]):
            return None
        while summary := self._result(f"{key}/summary/{len(summaries) + 1}"):
            summaries.append(_excerpt(summary["text"]))
        message = message_from_json(result["message"]) if result else Message("assistant", ())
        calls = (part for part in message.parts if isinstance(part, ToolCall))
        thought = "\n".join(part.text for part in message.parts if isinstance(part, Reasoning))
        return Turn(
            key,
            number,
            step.status if step else None,
            result.get("model"),
            step.started_at if step else None,
            step.seconds if step else None,
            self._attempts[key],
            summaries,
            _excerpt(thought) if thought.strip() else None,
            "".join(part for part in message.parts if isinstance(part, str)),
            [self._call(call_key(key, n, c.name, tools), c, key) for n, c in enumerate(calls, 1)],
            bool(step and step.sensitive_reason),
        )

    def _call(self, key: str, call: ToolCall, turn: str) -> CallRecord:
        step, result = self._steps.get(key), self._result(key)
        return CallRecord(
            key,
            call.name,
            call.arguments,
            result.get("outcome") or (step.status if step else None),
            step.seconds if step and result else None,
            _excerpt(result["text"]) if result else None,
            result.get("images", 0),
            bool((step or self._steps[turn]).sensitive_reason),
            self.transcript(f"{key}/"),
        )
