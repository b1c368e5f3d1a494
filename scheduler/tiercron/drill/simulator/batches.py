"""The simulator's batches: how they run by its clock, and how they can go wrong."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from tiercron.core.frozen import frozen
from tiercron.core.outcomes import Mode, Outcome
from tiercron.drill.simulator.conversation import Json
from tiercron.drill.simulator.exchange import Received, Response

WINDOW = 86_400

Call = Literal["upload", "create", "list", "status", "cancel", "results", "delete", "files"]
Ending = Literal["completed", "cancelled", "expired", "failed"]


@frozen
class BatchScript:
    """How a batch goes. Lines are counted from 0, and are run at an even pace."""

    takes: float = 600
    """Seconds until the last line is done."""
    stalls_after: float | None = None
    """The share of its lines after which it runs no more."""
    expires: float = WINDOW
    """Seconds after which it ends, done or not."""
    invalid: str | None = None
    """The code with which it fails validation, such as `token_limit_exceeded`.
    Anthropic validates lines one by one, so there each of them fails."""
    cancelling_takes: float = 0
    reversed: bool = False
    twice: bool = False
    """Each line of the results is there twice."""
    missing: tuple[int, ...] = ()
    """These lines are run and billed, and are not in the results."""
    damaged: tuple[int, ...] = ()
    """Likewise, but half of each is there."""
    failed: tuple[int, ...] = ()
    """These lines get a server error."""
    foreign: bool = False
    """The results also have a line that nobody asked for."""


@dataclass(slots=True)
class SimulatedBatch:
    id: str
    account: tuple[str, str | None]
    created: Received
    """The request that made it."""
    lines: list[tuple[str, Json]] = field(repr=False)
    """Each line's `custom_id` and body."""
    path: str
    """Where a live request of its lines would go."""
    script: BatchScript
    faults: list[Json] = field(default_factory=list)
    """Why it fails validation."""
    replies: list[Response] = field(default_factory=list, repr=False)
    """To the lines that have been run."""
    files: dict[str, str] = field(default_factory=dict)
    """The ids of its `output` and `error` files, which it names even after they are deleted."""
    cancelled_at: float | None = None
    ending: Ending | None = None
    ended_at: float | None = None
    deleted: bool = False

    def due(self) -> float:
        """When the next line is done; infinity if it never is."""
        script, number, start = self.script, len(self.replies), self.created.time
        share = 1 if script.stalls_after is None else script.stalls_after
        if self.ending or self.faults or number >= int(share * len(self.lines)):
            return math.inf
        at = start + script.takes * (number + 1) / len(self.lines)
        cancelled = math.inf if self.cancelled_at is None else self.cancelled_at
        return at if at <= min(cancelled, start + script.expires) else math.inf

    def end_if_due(self, now: float) -> None:
        start, script = self.created.time, self.script
        ending: Ending
        if self.faults:
            ending, at = "failed", start
        elif self.cancelled_at is not None:
            ending, at = "cancelled", self.cancelled_at + script.cancelling_takes
        elif len(self.replies) == len(self.lines):
            ending, at = "completed", start + script.takes
        else:
            ending, at = "expired", start + script.expires
        if at <= now:
            self.ending, self.ended_at = ending, at

    def results(self, written: Callable[[str, Response | None], Json | None]) -> bytes:
        """A file of what `written` makes of each line's id and reply."""
        script, rows = self.script, list[str]()
        for number, (custom_id, _) in enumerate(self.lines):
            reply = self.replies[number] if number < len(self.replies) else None
            if number in script.missing or not (fields := written(custom_id, reply)):
                continue
            if script.foreign and not rows:
                rows.append(json.dumps(fields | {"custom_id": "someone-elses"}))
            row = json.dumps(fields)
            rows.append(row[: len(row) // 2] if number in script.damaged else row)
        rows = (rows[::-1] if script.reversed else rows) * (2 if script.twice else 1)
        return "".join(f"{row}\n" for row in rows).encode()


@dataclass(slots=True)
class StoredFile:
    account: tuple[str, str | None]
    fields: Json
    content: bytes = field(repr=False)


@dataclass(slots=True)
class CallFault:
    call: Call | None
    reply: Outcome | Response
    acts: bool
    times: int | None


class BatchService:
    """`sim.batches`. A line is answered by the rules for live requests, with the mode `batch`."""

    def __init__(self, answer: Callable[[Received, Outcome | None], Response]) -> None:
        self.script = BatchScript()
        """For every new batch that `next` has no script for."""
        self.most_lines: int | None = None
        self.most_bytes: int | None = None
        self.most_tokens: int | None = None
        """Of the prompts that one account may have waiting for one model, in OpenAI's API."""
        self.made: list[SimulatedBatch] = []
        self.files: dict[str, StoredFile] = {}
        """Those that have not been deleted."""
        self.calls: list[tuple[Call, Received]] = []
        self.uploads = 0
        self._answer = answer
        self._scripts: list[BatchScript] = []
        self._faults: list[CallFault] = []

    def next(self, *scripts: BatchScript) -> None:
        """Script the next batches, one each."""
        self._scripts += scripts

    def fail(
        self, call: Call | None, reply: Outcome | str | Response, *, times: int | None = None
    ) -> None:
        """Refuse this call (None: any) without acting on it."""
        meant = reply if isinstance(reply, Response) else Outcome(reply)
        self._faults.append(CallFault(call, meant, False, times))

    def lose_reply(
        self, call: Call, instead: Response | None = None, *, times: int | None = 1
    ) -> None:
        """Act on this call, and then drop the connection or send something else."""
        self._faults.append(CallFault(call, instead or Response(drop=True), True, times))

    def heal(self) -> None:
        """Remove what `fail` and `lose_reply` have set."""
        self._faults.clear()

    def fault_for(self, call: Call) -> CallFault | None:
        for fault in self._faults:
            if fault.times != 0 and fault.call in (None, call):
                fault.times = fault.times and fault.times - 1
                return fault
        return None

    def add(
        self,
        prefix: str,
        account: tuple[str, str | None],
        got: Received,
        lines: list[tuple[str, Json]],
        path: str,
    ) -> SimulatedBatch:
        script = self._scripts.pop(0) if self._scripts else self.script
        batch = SimulatedBatch(f"{prefix}{len(self.made) + 1}", account, got, lines, path, script)
        self.made.append(batch)
        return batch

    def advance(self, now: float) -> list[SimulatedBatch]:
        """Run the lines that are due, and give the batches that have now ended."""
        running = [batch for batch in self.made if not batch.ending]
        for batch in running:
            while (at := batch.due()) <= now:
                number, script = len(batch.replies), batch.script
                forced = Outcome.SERVER if number in script.failed else None
                forced = Outcome.BAD_REQUEST if script.invalid else forced
                batch.replies.append(self._answer(line_request(batch, number, at), forced))
            batch.end_if_due(now)
        return [batch for batch in running if batch.ending]


def line_request(batch: SimulatedBatch, number: int, at: float) -> Received:
    made, raw = batch.created, json.dumps(batch.lines[number][1]).encode()
    return Received("POST", batch.path, "", made.headers, raw, at, made.provider, mode=Mode.BATCH)
