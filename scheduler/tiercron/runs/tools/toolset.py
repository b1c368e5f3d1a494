"""The seam that every kind of tool stands behind: list, and call."""

from collections.abc import Sequence
from dataclasses import field
from enum import StrEnum
from typing import Any, Protocol, Self

from tiercron.core.errors import Failed, OffLimits
from tiercron.core.frozen import frozen
from tiercron.core.messages import Image, Tool
from tiercron.runs.job_run import JobRun

MOST_SHOWN = 24_000
"""The characters of a result that the model gets at once."""

MOST_KEPT = 2**20
"""The characters of a result that are stored, for the model to read on in."""


class Effect(StrEnum):
    READS = "read-only"
    IDEMPOTENT = "idempotent"
    ACTS = "acts"
    """It is never started twice."""


@frozen
class OfferedTool:
    tool: Tool
    effect: Effect
    leaves: bool = False
    """Its arguments go to someone who is not trusted with sensitive text."""


@frozen
class ToolUse:
    """A call that has passed every check, with arguments that fit the tool's schema."""

    name: str
    arguments: dict[str, Any] = field(repr=False)
    call_id: str
    key: str
    """Of its step. Steps that the call makes have keys that begin with this and a slash."""
    run: JobRun
    """With `for_each`, the item's part of the run, which has its own privacy mark."""


@frozen
class ToolOutput:
    text: str = field(repr=False)
    is_error: bool = False
    images: tuple[Image, ...] = ()
    unknown: bool = False
    """The call may or may not have taken effect. The model is told so."""
    refused: bool = False
    """The call asked for something beyond the job's limits. The owner is told so."""
    is_finding: bool = False
    """The tool works, and its error is what it found, as when `grep` exits with 1."""

    @classmethod
    def of_error(cls, error: Failed) -> Self:
        return cls(str(error), is_error=True, refused=isinstance(error, OffLimits))


class Toolset(Protocol):
    """Made from the run for each start of it, and shared by its items, which call it at once."""

    async def list(self) -> Sequence[OfferedTool]:
        """Only what the job names. Raises NotNow if it may work later, or else Failed."""

    async def call(self, use: ToolUse) -> ToolOutput:
        """A tool's error or timeout is an output. Raises NotNow only if nothing was done."""
