"""Answers that an earlier run paid for and never delivered."""

import json
from hashlib import sha256

from tiercron.core.outcomes import OUTPUT, StepStatus
from tiercron.runs.items.item_lists import ItemList
from tiercron.store import blobs, items, steps
from tiercron.store.blobs import Document
from tiercron.store.connection import Connection
from tiercron.store.tables import Run

Answers = dict[bytes, tuple[Document, str | None]]
"""By the hash of an item's line: its step's result, and its privacy mark."""


def item_hash(listed: ItemList, number: int) -> bytes:
    return sha256(listed.line(number)).digest()[:16]


def unused_answers(conn: Connection, row: Run, name: str, question: str, only_new: bool) -> Answers:
    """Those of the job's stopped runs, whose steps' digests begin with `question`."""
    answers = Answers()
    # Without `only_new`, each run pays for every item anyway, and a new answer may do better.
    for stopped in items.undelivered_before(conn, row, also_failed=only_new):
        answers |= _answers_of(conn, stopped, name, question)
    return answers


def _answers_of(conn: Connection, stopped: int, name: str, question: str) -> Answers:
    own = {step.key: step for step in steps.of_run(conn, stopped, with_items=False)}
    stored = json.loads(own[f"input/{name}"].result) if f"input/{name}" in own else {}
    if "items" not in stored:
        return {}
    listed, answers = ItemList(blobs.unpack(conn, stored)), Answers()
    digest = f"{question}:{listed.digest()}"
    for step in steps.of_items(conn, stopped):
        _, number, key = step.key.split("/", 2)
        if (key, step.status, step.digest) == (OUTPUT, StepStatus.OK, digest):
            result = blobs.unpack(conn, json.loads(step.result))
            answers[item_hash(listed, int(number))] = result, step.sensitive_reason
    return answers
