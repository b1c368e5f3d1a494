"""A job's `hooks`: plugins that watch, block or change what its agent does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tiercron.core.messages import Hop, Message
from tiercron.runs.job_run import JobRun
from tiercron.runs.tools.toolset import ToolOutput, ToolUse


@dataclass(frozen=True, slots=True)
class Objection:
    action: Literal["block", "confirm"]
    message: str


class Hooks:
    """Made for each start of a run that has `hooks`, and shared by its items."""

    def __init__(self, run: JobRun) -> None:
        self._run = run

    async def before_conversation(self, run: JobRun, prompt: str, hop: Hop) -> str:
        """Text to add to the prompt."""
        raise NotImplementedError

    async def before_tool(self, use: ToolUse) -> Objection | None:
        raise NotImplementedError

    async def after_tool(self, use: ToolUse, output: ToolOutput, seconds: float) -> ToolOutput:
        raise NotImplementedError

    async def after_conversation(
        self, run: JobRun, prompt: str, messages: Sequence[Message], answer: str, hop: Hop
    ) -> str:
        """The answer as it is to be used."""
        raise NotImplementedError
