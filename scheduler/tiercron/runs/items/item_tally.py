"""How far each item of a run has come, in little memory: a run may have very many."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Container

from tiercron.alerts.subjects import any_incident
from tiercron.core.errors import Blocked, Failed, without_quotes
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import OUTPUT, ItemStatus, StepStatus
from tiercron.core.redaction import printable
from tiercron.runs.agent.call_tally import CallTally, why_broken
from tiercron.runs.steps import stored_failure
from tiercron.store import blobs, steps
from tiercron.store.blobs import Document
from tiercron.store.connection import Connection
from tiercron.store.steps import NewStep
from tiercron.store.tables import Step

_MOST_CAUSES = 5
_SUCH_AS = "such as "
_ON_A_LINE, _DETAILS = re.compile(r" on line \d+ of"), re.compile(r" until [^;]*")
_NUMBERS = re.compile(r"(?<![\w-])(?![1-5]\d\d\b)\d[\w.,-]*|\w*\d\w{7,}")


@frozen
class Fault:
    status: ItemStatus
    cause: str
    """It quotes nothing of the item, so an alert may have it."""
    detail: str
    incidents: tuple[str, ...] = ()
    own: bool = True
    """The item itself is to blame, rather than a budget, an outage or the clock."""
    example: str = ""
    """The cause with the name of the item's file, if an alert may have that."""

    @property
    def kind(self) -> str:
        """The same for causes that differ only in a count or an id."""
        return _NUMBERS.sub("", self.cause)


def fault_of(error: Failed, *, own: bool = True, sensitive: bool = False) -> Fault:
    status = ItemStatus.BLOCKED if isinstance(error, Blocked) else ItemStatus.FAILED
    cause = printable(_DETAILS.sub("", _ON_A_LINE.sub(" in", without_quotes(str(error), error))))[
        :400
    ]
    detail = cause if sensitive else printable(str(error))[:400]
    return Fault(status, cause, detail, error.causes, own and not any_incident(error.causes))


class Tally:
    def __init__(self, size: int) -> None:
        self.texts: list[str | None] = [None] * (size + 1)
        """The answers, by the item's number."""
        self.ok = 0
        self.sensitive: set[int] = set()
        self.faults: dict[int, Fault] = {}
        self.earlier: defaultdict[int, dict[str, Step | NewStep]] = defaultdict(dict)
        """The stored steps of the items that are not finished."""
        self.notes: set[str] = set()
        self.notices: set[str] = set()
        self.troubled = 0
        """The items whose agent had a tool call that did not work."""
        self.first_trouble: tuple[int, str] | None = None
        self.tool_calls = CallTally()
        self.tools_failed: dict[int, str] = {}
        self._models = Counter[str]()
        self._notable: Document = {}

    def add_answer(
        self, number: int, result: Document, sensitive: bool, *, delivered: bool = False
    ) -> None:
        """The calls of an item that was delivered before a retry have had their alert."""
        self.texts[number] = result["text"]
        self.ok += 1
        self._models[result["model"]] += 1
        self.notes.update(result.get("notes", ()))
        self.notices.update(result.get("notices", ()))
        if not delivered:
            self.tool_calls.add(result)
            if why := why_broken(result):
                self.tools_failed[number] = why
        if troubles := result.get("troubles"):
            self.troubled += 1
            self.first_trouble = self.first_trouble or (number, troubles[0])
        if sensitive:
            self.sensitive.add(number)
        if result["passed"] and "passed" not in self._notable:
            self._notable |= {"passed": result["passed"], "model": result["model"]}
        if result["unknown_ending"]:
            self._notable["unknown_ending"] = result["unknown_ending"]

    def add_fault(self, number: int, fault: Fault) -> None:
        self.ok -= self.texts[number] is not None
        self.texts[number], self.faults[number] = None, fault

    def is_finished(self, number: int) -> bool:
        return self.texts[number] is not None or number in self.faults

    def restore(
        self,
        conn: Connection,
        run_id: int,
        digest: str,
        delivered: Container[int],
        dropped: Container[int],
    ) -> None:
        """Take in what earlier starts of the run have stored. A delivered answer always stands."""
        for step in steps.of_items(conn, run_id):
            _, place, key = step.key.split("/", 2)
            if (number := int(place)) >= len(self.texts) or number in dropped:
                continue
            if self.texts[number] is not None:  # An agent's turns come after its output.
                self.earlier.pop(number, None)
                continue
            stands = key == OUTPUT and (step.digest == digest or number in delivered)
            result = blobs.unpack(conn, json.loads(step.result)) if stands else {}
            sensitive = bool(step.sensitive_reason)
            if stands and step.status == StepStatus.OK:
                self.add_answer(number, result, sensitive, delivered=number in delivered)
                continue
            if stands and step.status == StepStatus.FAILED:
                fault = fault_of(stored_failure(key, result), sensitive=sensitive)
                if fault.own and fault.status == ItemStatus.FAILED:  # It may have been paid for.
                    self.add_fault(number, fault)
            self.earlier[number][key] = step

    def models(self) -> Document:
        """For the run's output: the usual model, or else a fallback that answered some."""
        usual = self._models.most_common(1)
        return ({"model": usual[0][0]} if usual else {}) | self._notable

    def by_cause(self) -> str:
        kinds, causes = Counter[tuple[str, str]](), dict[str, str]()
        for fault, count in Counter(self.faults.values()).items():
            kinds[fault.status, fault.kind] += count
            several = fault.example and kinds[fault.status, fault.kind] > 1
            shown = causes.setdefault(fault.kind, fault.example or fault.cause)
            if several and not shown.startswith(_SUCH_AS):
                causes[fault.kind] = _SUCH_AS + shown
        common = kinds.most_common(_MOST_CAUSES)
        parts = [f"{count:,} {status}: {causes[kind]}" for (status, kind), count in common]
        if rest := len(self.faults) - sum(count for _, count in common):
            parts.append(f"{rest:,} for other causes")
        return ". ".join(parts)
