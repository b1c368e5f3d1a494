"""What a stored turn or call was asked. They store no request, so it is put together again."""

import re

from tiercron.core.message_forms import message_from_json, message_to_json
from tiercron.core.messages import Message
from tiercron.core.outcomes import ITEM_STEPS, OPENING, TURNS, StepStatus, call_key
from tiercron.runs.agent import results, summary
from tiercron.runs.agent.opening import Opening
from tiercron.runs.agent.turns import calls_in
from tiercron.store import steps
from tiercron.store.blobs import Document
from tiercron.store.connection import Connection

_KEY = re.compile(rf"((?:{ITEM_STEPS}\d+/)?)((?:{TURNS}.+/)?){TURNS}(\d+)(?:/tool/(\d+)-[\w-]+)?")
_REPAIR = "[The answer did not fit, so the model was told why, in words that are not stored.]"


def request_of(conn: Connection, run_id: int, key: str) -> Document:
    """Empty for any other step. Raises ValueError if a step that it needs cannot be read."""
    if not (found := _KEY.fullmatch(key)):
        return {}
    stored = _Conversation(conn, run_id, found[1], found[2])
    if not found[4]:
        return stored.request(int(found[3]))
    call = calls_in(stored.message(int(found[3])))[int(found[4]) - 1]
    return {"tool": call.name, "arguments": call.arguments}


class _Conversation:
    def __init__(self, conn: Connection, run_id: int, item: str, under: str) -> None:
        """A step's key begins with `item`, but the model knows it without."""
        self._conn, self._run_id, self._item, self._under = conn, run_id, item, under

    def _ended(self, key: str) -> tuple[Document, str | None] | None:
        """The result and the digest of a step that has ended well."""
        step = steps.named(self._conn, self._run_id, self._item + key)
        if not step or step.status != StepStatus.OK:
            return None
        return steps.whole(self._conn, self._run_id, step.key)[1], step.digest

    def _needed(self, key: str) -> tuple[Document, str | None]:
        if not (ended := self._ended(key)):
            raise ValueError(f"it rests on step `{self._item}{key}`, which has no result")
        return ended

    def message(self, turn: int) -> Message:
        return message_from_json(self._needed(f"{self._under}{TURNS}{turn}")[0]["message"])

    def request(self, last: int) -> Document:
        begun = self._needed(self._under + OPENING)[0]
        opening, actions = Opening.of(begun), list[str]()
        messages = [opening.system, opening.prompt]
        offered = {tool.name for tool in opening.tools}
        for turn in range(1, last + 1):
            key, summaries = f"{self._under}{TURNS}{turn}", 0
            while ended := self._ended(f"{key}/summary/{summaries + 1}"):
                messages = summary.messages_after(opening, ended[0]["text"], actions)
                summaries += 1
            if turn == last:
                break
            said, parts = self.message(turn), []
            for number, call in enumerate(calls_in(said), 1):
                result, digest = self._needed(its := call_key(key, number, call.name, offered))
                parts.append(results.as_part(call.id, its, result))
                actions += summary.action_lines(call, digest, result)
            messages += said, Message("user", tuple(parts) or (_REPAIR,))
        return {"tools": begun["tools"], "messages": list(map(message_to_json, messages))}
