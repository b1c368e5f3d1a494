"""A tool call's stored result, as the model gets it: in pieces, if it is long."""

from collections.abc import Sequence

from tiercron.core.messages import Image, Tool, ToolResult
from tiercron.core.outcomes import TURNS, CallOutcome, StepKind
from tiercron.runs.tools.toolset import MOST_SHOWN, Effect, OfferedTool, ToolOutput, ToolUse
from tiercron.store.blobs import Document

UNKNOWN = (
    "The outcome of this call is unknown: it was started, and may or may not have taken effect. "
    "Do not call it again unless you have found that it did not."
)
_PIECE = MOST_SHOWN - 500
"""Leaves room for the line that says how to read on."""
_READ_MORE = Tool(
    "read_more",
    "Read on in a tool's result that was cut.",
    {
        "type": "object",
        "properties": {"result": {"type": "string"}, "offset": {"type": "integer", "minimum": 0}},
        "required": ["result", "offset"],
    },
)


def as_part(call_id: str, key: str, result: Document) -> ToolResult:
    text, outcome = result["text"], result["outcome"]
    if len(text) > MOST_SHOWN:
        text = _piece(key, text, 0)
    if outcome == CallOutcome.UNKNOWN:
        text = f"{text}\n{UNKNOWN}".lstrip()
    images = [Image(data, mime_type) for data, mime_type in result.get("images", ())]
    content = (text, *images) if text.strip() else (*images,) or ("(The result is empty.)",)
    return ToolResult(call_id, content, outcome != CallOutcome.OK)


def _piece(key: str, text: str, start: int) -> str:
    if (end := start + _PIECE) >= len(text):
        return text[start:]
    on = f'Call read_more with result "{key}" and offset {end} to read on.'
    return f"{text[start:end]}\n[Cut after {end} of {len(text)} characters. {on}]"


class ReadMore:
    async def list(self) -> Sequence[OfferedTool]:
        return [OfferedTool(_READ_MORE, Effect.READS)]

    async def call(self, use: ToolUse) -> ToolOutput:
        run, key = use.run, use.arguments["result"]
        if key.startswith(TURNS) and run.is_done(key) and run.stored[key].kind == StepKind.TOOL:
            text = (await run.result(key)).get("text", "")
            return ToolOutput(_piece(key, text, int(use.arguments["offset"])))
        return ToolOutput("There is no such result. A cut result ends with its name.", True)
