"""`delegate`: a task in a conversation of its own, on the model that the task is routed to."""

from collections.abc import Awaitable, Callable, Sequence

from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop, Tool
from tiercron.routing.decision import decide
from tiercron.runs.tools.toolset import Effect, OfferedTool, ToolOutput, ToolUse

DELEGATE = "delegate"
_TOOL = Tool(
    DELEGATE,
    "Give a task to an assistant that has your other tools, and get its answer. It sees nothing "
    "of this conversation, so put all that it needs in the task.",
    {
        "type": "object",
        "properties": {"task": {"type": "string", "minLength": 1}},
        "required": ["task"],
    },
)


@frozen
class Delegate:
    converse: Callable[[ToolUse, tuple[Hop, ...]], Awaitable[str]]

    async def list(self) -> Sequence[OfferedTool]:
        # It does nothing itself. Each call that the delegate makes is judged, and stored, alone.
        return [OfferedTool(_TOOL, Effect.READS)]

    async def call(self, use: ToolUse) -> ToolOutput:
        plan, settings = use.run.plan, use.run.runtime.home.settings
        routed = decide(settings, use.arguments["task"], agent=plan.job.agent).chain
        chain = plan.bounds.within(settings, routed) or plan.usual.chain
        return ToolOutput(await self.converse(use, chain))
