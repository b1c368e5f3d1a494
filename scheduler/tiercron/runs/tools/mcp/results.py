"""Turn each kind of result into the text and images that a model can be sent."""

import json
from base64 import b64decode
from typing import assert_never

from mcp import types

from tiercron.core.errors import Failed
from tiercron.core.messages import Image
from tiercron.core.text import read_text
from tiercron.runs.tools.pictures import output_of_parts, picture_in_base64
from tiercron.runs.tools.toolset import ToolOutput


def output_of(result: types.CallToolResult) -> ToolOutput:
    parts = [_part(block) for block in result.content]
    if result.structured_content is not None and all(b.type == "text" for b in result.content):
        data = json.dumps(result.structured_content, ensure_ascii=False)
        size = sum(len(part) for part in parts if isinstance(part, str))
        # Most servers repeat the data as their text. Some give only a summary there.
        if not size or len(data) > 2 * size + 20:
            parts.append(data)
    parts = parts if any(parts) else ["[the tool returned nothing]"]
    return output_of_parts(parts, is_error=result.is_error)


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return picture_in_base64(block.data) or _left_out(block.mime_type, block.data)
        case types.AudioContent():
            return _left_out(block.mime_type, block.data)
        case types.ResourceLink():
            about = ", ".join(filter(None, (block.name, block.mime_type, block.description)))
            return f"[a link to {block.uri}: {about}]"
        case types.EmbeddedResource():
            resource = block.resource
            if isinstance(resource, types.TextResourceContents):
                return f"[{resource.uri}]\n{resource.text}"
            return picture_in_base64(resource.blob) or f"[{resource.uri}]\n{_blob_text(resource)}"
        case _:
            assert_never(block)


def _blob_text(resource: types.BlobResourceContents) -> str:
    try:
        return read_text(b64decode(resource.blob))
    except (ValueError, Failed):
        return _left_out(resource.mime_type, resource.blob)


def _left_out(mime_type: str | None, encoded: str) -> str:
    size = len(encoded.rstrip("=")) * 3 // 4
    return f"[{size:,} bytes of {mime_type or 'binary data'}, which cannot be shown]"
