"""The loop: ask the model, make its calls, and ask again until it answers."""

from collections import deque

from tiercron.core.errors import Failed, NotNow
from tiercron.core.messages import NO_ANSWER, Hop, Image, Message, Request, ToolResult
from tiercron.core.outcomes import TURNS, StepKind
from tiercron.failover.call import Call, Check, TooLong, Unfit
from tiercron.routing.side_tasks import blind
from tiercron.runs.agent import results, summary
from tiercron.runs.agent.calls import Calls, tool_of
from tiercron.runs.agent.delegate import DELEGATE
from tiercron.runs.agent.opening import Opening
from tiercron.runs.agent.turns import Turn, take_turn, turns_taken
from tiercron.runs.job_run import JobRun
from tiercron.runs.steps import ClaimLost, StepNotes, digest_of
from tiercron.store.blobs import Document

_MOST_SUMMARIES = 3
"""Before one turn."""
_IN_A_ROW = 3
_UNSEEN = "[An image, which no model here can see.]"
_NOT_DESCRIBED = "a tool gave a picture that no model could see"
_EMPTY = Unfit(
    reason="the answer is empty",
    repair="Go on. If the task is done, repeat no call, and write the result.",
)


class Conversation:
    """It keeps nothing that its steps do not give again, so it resumes by being run again.

    Only a step that is new can end it with a failure. That is how `retry` gets past one.
    """

    def __init__(
        self, run: JobRun, opening: Opening, calls: Calls, chain: tuple[Hop, ...], under: str = ""
    ) -> None:
        """`under` is what the keys of its steps begin with."""
        self._run, self._opening, self._calls, self._under = run, opening, calls, under
        self._chain = self._whole_chain = chain
        self._key: str | None = None
        self._name = digest_of(run.job.name, run.caller.run_id, run.prefix, under)
        self.messages = [opening.system, opening.prompt]
        self.passed: dict[str, str] = {}
        """By hop, the first reason why it did not answer."""
        self._turns = 0
        self._no_delegates = not under and all(tool.name != DELEGATE for tool in opening.tools)
        self._repaired: list[Hop] = []
        self._has_images = any(opening.prompt.images())
        self._actions: list[str] = []
        self._last_turns = deque[object](maxlen=_IN_A_ROW)
        self._last_calls = deque[object](maxlen=_IN_A_ROW)

    async def answer(self, check: Check | None = None) -> Turn:
        while True:
            key = f"{self._under}{TURNS}{self._turns + 1}"
            if new := not self._run.is_done(key):
                self._require_a_turn()
            turn = await self._turn(key)
            self._turns += 1
            self.messages.append(turn.message)
            if turn.calls:
                self.messages.append(await self._use_tools(key, turn))
            elif turn.text == NO_ANSWER:
                self._ask_for_repair(turn, _EMPTY, new=new)
            elif check and (unfit := check(turn.text)):
                self._ask_for_repair(turn, unfit, new=new)
            else:
                return turn

    def _require_a_turn(self) -> None:
        most = self._run.job.max_turns
        if (self._turns if self._no_delegates else turns_taken(self._run)) >= most:
            fix = "raise it, and `retry` goes on from there"
            raise Failed(f"the agent had not finished after `max_turns` ({most}); {fix}")

    async def _turn(self, key: str) -> Turn:
        run, summaries = self._run, 0
        while True:
            summary_key = f"{key}/summary/{summaries + 1}"
            if not run.is_done(summary_key):
                try:
                    turn = await take_turn(run, key, self._call())
                    break
                except TooLong:
                    if summaries == _MOST_SUMMARIES or self.messages[-1] is self._opening.prompt:
                        raise
            summaries += 1
            about = self._opening, self.messages, self._actions, self._chain[0]
            self.messages = await summary.shortened(run, summary_key, *about)
        # A provider's cache belongs to the model and the key, so both are kept while they work.
        # A hop that an edit has taken out of the route gets no more. A local one may be outside it.
        if turn.hop in self._whole_chain or run.caller.sensitive_reason:
            self._chain = tuple(dict.fromkeys((turn.hop, *self._chain)))
        self._key = turn.result["key"] if self._chain[0] == turn.hop else None
        for why in turn.result["passed"]:
            self.passed.setdefault(why.partition(": ")[0], why)
        return turn

    def _call(self) -> Call:
        job, chain, tools = self._run.job, self._chain, self._opening.tools
        if self._has_images:
            settings = self._run.runtime.home.settings
            chain = tuple(hop for hop in chain if not blind(settings, hop)) or chain
        request = Request(tuple(self.messages), job.params, tools=tools, conversation=self._name)
        key = self._key if chain[:1] == self._chain[:1] else None
        return Call(request, chain, job.timeout, job.agent, preferred_key=key)

    async def _use_tools(self, turn_key: str, turn: Turn) -> Message:
        run, calls = self._run, turn.calls
        keys = self._calls.keys(turn_key, calls)
        if new := not run.is_done(keys[-1]):
            self._require_a_turn()  # Nothing is done whose result the model could not be told.
        made = await self._calls.make(keys, calls)
        parts, seen = [], []
        for key, call, result in zip(keys, calls, made, strict=True):
            parts.append(await self._for_its_model(key, results.as_part(call.id, key, result)))
            seen.append((call.name, call.arguments, result["text"], result.get("images")))
            self._actions += summary.action_lines(call, run.stored[key].digest, result)
        for latest, item in *((self._last_calls, each) for each in seen), (self._last_turns, seen):
            latest.append(item)
            if new and latest.count(item) == _IN_A_ROW:
                why = "three times running, with the same arguments and the same result"
                raise Failed(f"the agent called {tool_of(keys[-1])} {why}")
        return Message("user", tuple(parts))

    async def _for_its_model(self, key: str, result: ToolResult) -> ToolResult:
        """A model that cannot see gets a description in the place of each image."""
        run, message = self._run, Message("user", (result,))
        if not (images := list(message.images())):
            return result
        if not run.is_done(f"{key}/seen") and not blind(run.runtime.home.settings, self._chain[0]):
            self._has_images = True
            return result

        async def describe(_: StepNotes) -> Document:
            return {
                "words": [
                    await _description(run, it, f"{key}/{n}") for n, it in enumerate(images, 1)
                ]
            }

        # A step of its own, so that a resumed conversation has the same words, also for a failure.
        seen = await run.step(f"{key}/seen", StepKind.MODEL, describe, digest="")
        if _UNSEEN in seen["words"] and _NOT_DESCRIBED not in run.notices:
            run.notices.append(_NOT_DESCRIBED)
        (described,) = message.with_images_as(dict(zip(images, seen["words"], strict=True))).parts
        assert isinstance(described, ToolResult)
        return described

    def _ask_for_repair(self, turn: Turn, unfit: Unfit, *, new: bool) -> None:
        """Each hop gets one repair, as with any answer that does not fit."""
        self._repaired.append(turn.hop)
        if (tries := self._repaired.count(turn.hop)) > 1:
            self._chain, self._key = tuple(hop for hop in self._chain if hop != turn.hop), None
            self.passed.setdefault(str(turn.hop), f"{turn.hop}: {unfit.reason}")
        if not self._chain or tries > 2:
            if new:
                raise Failed(f"{turn.hop}: {unfit.reason}, even after a repair", output=turn.text)
            self._chain, self._repaired = self._whole_chain, []
        self.messages.append(Message("user", (unfit.repair,)))


async def _description(run: JobRun, image: Image, key: str) -> str:
    try:
        return await run.side_tasks.describe(image, key)
    except (NotNow, ClaimLost):
        raise
    except Failed:
        return _UNSEEN
