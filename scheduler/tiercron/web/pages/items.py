"""The items of a `for_each` run, put together from its stored list and its steps."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tiercron.core.outcomes import DELIVERED, OUTPUT, Status, StepKind, StepStatus
from tiercron.runs.items.item_lists import ItemList, flatten
from tiercron.runs.items.item_tally import fault_of
from tiercron.runs.steps import stored_failure
from tiercron.store import steps
from tiercron.store.blobs import Document, unpack
from tiercron.store.connection import Connection
from tiercron.store.dashboard.run import ItemStep, item_answers, item_steps
from tiercron.store.run_details import RunDetails
from tiercron.web.pages.hiding import Privacy

_FAULTS = Status.FAILED, Status.BLOCKED
STATUSES = Status.OK, *_FAULTS, Status.WAITING, Status.RUNNING, Status.QUEUED, Status.SKIPPED
_AT_ONCE = 50


class ShownItem(NamedTuple):
    """A hidden item has nothing but its number, its status and a cause that quotes nothing."""

    number: int
    status: str
    cause: str
    hidden: str = ""
    """Why, if it is."""
    key: str = ""
    value: Any = None
    answer: str = ""


def read(
    conn: Connection, details: RunDetails, for_each: str | None, privacy: Privacy
) -> "Items | None":
    """None if the run has no items, or their list is no longer kept. Raises ValueError."""
    lists = {
        step.key: packed
        for step in details.steps
        if step.kind == StepKind.INPUT and step.version == steps.VERSION
        if "items" in (packed := json.loads(step.result))
    }
    packed = lists.get(f"input/{for_each}")
    if not packed and details.item_steps and len(lists) == 1:  # The job has been edited since.
        (packed,) = lists.values()
    if not packed:
        return None
    items = Items(conn, details, unpack(conn, packed), privacy)
    return items if items.statuses else None


class Items:
    def __init__(
        self, conn: Connection, details: RunDetails, stored: Document, privacy: Privacy
    ) -> None:
        run, self._listed = details.run, ItemList(stored)
        self._run, self._privacy = run, privacy
        self._not_done = {entry.number: entry for entry in details.not_done}
        self._marked = {*self._listed.inherited, *self._listed.redacted}
        self._marked.update(entry.number for entry in details.not_done if entry.sensitive)
        self._outputs: dict[int, ItemStep] = {}
        self._begun: set[int] = set()
        digest, found = self._listed.digest(), item_steps(conn, run.id)
        for step in found:
            _, number, key = step.key.split("/", 2)
            if step.sensitive_reason:
                self._marked.add(int(number))
            # After an edit the list is read again, and older steps are about other items.
            if (step.digest or "").endswith(digest):
                self._begun.add(int(number))
                if key == OUTPUT:
                    self._outputs[int(number)] = step
        self.began = min((step.started_at for step in found), default=0)
        self.ended = max((step.started_at + step.seconds for step in found), default=0)
        concluded = run.finished_at is not None and run.items_ok is not None
        # Until some item has begun without a mark, the whole list may prove to be sensitive.
        self._cleared = concluded or not self._begun <= self._marked
        self.statuses = self._final(conn, details) if concluded else self._so_far()
        counts = Counter(self.statuses.values())
        self.counts = {status.value: counts[status] for status in STATUSES if counts[status]}

    def _failure(self, number: int) -> Document | None:
        step = self._outputs.get(number)
        return json.loads(step.failure) if step and step.failure else None

    def _so_far(self) -> dict[int, str]:
        ended = self._run.finished_at is not None
        found: dict[int, str] = dict.fromkeys(
            self._listed.numbers(), Status.SKIPPED if ended else Status.QUEUED
        )
        found |= dict.fromkeys(self._begun, Status.FAILED if ended else Status.RUNNING)
        for number, step in self._outputs.items():
            if failure := self._failure(number):
                found[number] = Status.BLOCKED if failure.get("blocked") else Status.FAILED
            elif step.status == StepStatus.OK:
                found[number] = Status.OK
            elif step.status == StepStatus.WAITING and not ended:
                found[number] = Status.WAITING
        return found

    def _final(self, conn: Connection, details: RunDetails) -> dict[int, str]:
        """An answered item may still fail in its delivery, and one may fail without a step."""
        run, found = self._run, self._so_far()
        if not (run.items_failed or run.items_blocked):
            return found
        done = b""
        if run.items_ok and any(step.key == DELIVERED for step in details.steps):
            done = zlib.decompress(steps.whole(conn, run.id, DELIVERED)[1]["flags"])
        for number, status in found.items():
            if number < len(done) and done[number]:
                found[number] = Status.OK
            elif entry := self._not_done.get(number):
                found[number] = entry.status
            elif status == Status.OK:
                found[number] = Status.FAILED
        # Those that were never tried all met the same end, which the run's counts tell.
        known = Counter(found.values())
        if (run.items_failed or 0) > known[Status.FAILED]:
            rest = Status.FAILED
        elif (run.items_blocked or 0) > known[Status.BLOCKED]:
            rest = Status.BLOCKED
        else:
            return found
        return {n: rest if status == Status.SKIPPED else status for n, status in found.items()}

    def numbers(self, status: str) -> list[int]:
        """Of all items, or of those with this status. What went wrong comes first."""
        chosen = (n for n, its in self.statuses.items() if its == status or not status)
        return sorted(chosen, key=lambda number: self.statuses[number] not in _FAULTS)

    def _answers(self, conn: Connection, numbers: Sequence[int]) -> dict[int, str]:
        return item_answers(conn, self._run.id, [n for n in numbers if n in self._outputs])

    def shown(self, conn: Connection, numbers: Sequence[int]) -> list[ShownItem]:
        answers = self._answers(conn, numbers)
        return [self._shown(conn, number, answers.get(number, "")) for number in numbers]

    def search(self, conn: Connection, numbers: Sequence[int], words: str) -> Iterator[ShownItem]:
        """A hidden item is never a hit, so neither the hits nor their number tell of its text."""
        words, start, size = words.casefold(), 0, _AT_ONCE
        as_stored = json.dumps(words, ensure_ascii=False)[1:-1]
        while not self._privacy.reason and (some := numbers[start : start + size]):
            answers = self._answers(conn, some)
            for number in some:
                answer, line = answers.get(number, ""), self._listed.line(number)
                if (
                    words in answer.casefold()
                    or as_stored in line.decode(errors="replace").casefold()
                ):
                    item = self._shown(conn, number, answer)
                    yield from () if item.hidden else (item,)
            start, size = start + size, min(2 * size, 2000)

    def _shown(self, conn: Connection, number: int, answer: str) -> ShownItem:
        status, cause = self.statuses[number], ""
        if entry := self._not_done.get(number):
            cause = entry.cause
        elif failure := self._failure(number):
            cause = fault_of(stored_failure(OUTPUT, unpack(conn, failure))).cause
        about = number, status, cause if status in _FAULTS else ""
        item = self._listed[number]
        if number in self._marked or self._privacy.hides(flatten(item.value), item.key, answer):
            return ShownItem(*about, "sensitive")
        if not self._cleared:
            return ShownItem(*about, "not scanned yet")
        return ShownItem(*about, "", item.key, item.value, answer)
