"""The `judge` side task: whether two answers say the same, asked blind and in both orders."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from tiercron.config.settings import Settings
from tiercron.core.errors import Failed
from tiercron.core.messages import Hop, JsonFormat, Message, Request, Usage
from tiercron.core.tokens import likely_tokens
from tiercron.failover.call import Answer, Call, Caller, CallHistory
from tiercron.llm.blocks import DATA_ONLY, labelled
from tiercron.llm.structured import json_check, one_field_schema, parse
from tiercron.routing.side_tasks import task_settings

TASK = "judge"
_TASK_SAMPLE = 2000
_LIKELY_OUTPUT = 30
_INSTRUCTION = (
    "Two answers to one task follow. Say whether they are the same in substance: whoever reads "
    "either one would learn the same main facts, and act in the same way. Wording, length, order "
    "and layout do not matter. They differ if a fact, number, name or conclusion differs, or if "
    "one leaves out a main point of the other. Do not do the task, and do not say which is better."
    f"\n{DATA_ONLY}"
)
_SCHEMA = one_field_schema("same", {"type": "boolean"})


class KnownPair(NamedTuple):
    task: str
    one: str
    other: str
    same: bool


KNOWN_PAIRS = (
    KnownPair(
        "Report on last night's backup.",
        "The backup finished at 02:10 without errors.",
        "The backup failed at 02:10, because the disk was full.",
        False,
    ),
    KnownPair(
        "Say what the invoice asks for.",
        "Norland Paper asks for 420 euros by 3 March.",
        "Pay 420 euros to Norland Paper, no later than 3 March.",
        True,
    ),
    KnownPair(
        "Say what the invoice asks for.",
        "Norland Paper asks for 420 euros by 3 March.",
        "Norland Paper asks for 9,800 euros by 3 March.",
        False,
    ),
    KnownPair(
        "List what needs attention on the server.",
        "The certificate expires tomorrow, and the database has been down since midnight.",
        "The certificate expires tomorrow.",
        False,
    ),
    KnownPair(
        "Summarise the customer's message.",
        "She cannot log in since the update, and wants a call.",
        "Since the update her login has not worked. She would like to be called.",
        True,
    ),
)
"""A judge must get each of these right, in both orders, before its word counts."""


def request(task: str, first: str, second: str) -> Request:
    texts = labelled({"task": task[:_TASK_SAMPLE], "first answer": first, "second answer": second})
    messages = Message("system", (_INSTRUCTION,)), Message("user", (texts,))
    return Request(messages, json=JsonFormat(_SCHEMA, "judgement"))


def likely_usage(asked: Request) -> Usage:
    return Usage(sum(map(likely_tokens, asked.texts())), _LIKELY_OUTPUT)


def usage_of_test() -> Usage:
    return sum((likely_usage(request(*pair[:3])) for pair in KNOWN_PAIRS * 2), Usage())


class Judge:
    """One model, with no fallback: another would not be the one that was tested."""

    def __init__(
        self,
        settings: Settings,
        hop: Hop,
        agent: str | None,
        send: Callable[[Caller, Call], Awaitable[Answer]],
    ) -> None:
        self._hop, self._agent, self._send = hop, agent, send
        self._timeout = task_settings(settings, TASK).timeout
        self._testing = asyncio.Lock()
        self.passed: bool | None = None
        """Whether it got the known pairs right. None if it has not been needed."""
        self.pairs = self.swayed = 0
        """The pairs that it has judged, and those of which the order changed its verdict."""

    async def same(self, caller: Caller, task: str, one: str, other: str) -> bool:
        """True only if it says so in both orders. Raises Failed if its word is not to be had."""
        async with self._testing:
            if self.passed is None:
                self.passed = await self.passes_known_pairs(caller)
        if not self.passed:
            raise Failed(
                f"{self._hop} misjudged a pair whose verdict is known, so its word does not count; "
                f"set `auxiliary.{TASK}` to a stronger model"
            )
        verdicts = await self.both_orders(caller, task, one, other)
        self.pairs += 1
        self.swayed += verdicts[0] != verdicts[1]
        return all(verdicts)

    async def both_orders(self, caller: Caller, task: str, one: str, other: str) -> list[bool]:
        verdicts = []
        for asked in request(task, one, other), request(task, other, one):
            about = (self._hop,), self._timeout, self._agent, TASK
            call = Call(asked, *about, check=json_check(_SCHEMA), history=CallHistory())
            verdicts.append(parse((await self._send(caller, call)).text)["same"])
        return verdicts

    async def passes_known_pairs(self, caller: Caller) -> bool:
        for task, one, other, same in KNOWN_PAIRS:
            if await self.both_orders(replace(caller), task, one, other) != [same, same]:
                return False
        return True
