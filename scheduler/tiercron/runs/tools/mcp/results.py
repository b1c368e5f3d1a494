"""Turn each kind of result into the text and images that a model can be sent."""

import json
from base64 import b64decode
from contextlib import suppress
from typing import assert_never

from mcp import types

from tiercron.core.errors import Failed
from tiercron.core.messages import Image
from tiercron.core.text import read_text
from tiercron.runs.inputs.sources import as_image
from tiercron.runs.tools.toolset import ToolOutput

# An image that a provider refuses would stay in the conversation, and fail every later turn.
_LARGEST_IMAGE = 5 * 10**6
"""In base64."""
_MOST_IMAGES = 8


def output_of(result: types.CallToolResult) -> ToolOutput:
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    images = [part for part in parts if isinstance(part, Image)]
    if len(images) > _MOST_IMAGES:
        texts.append(f"[{len(images) - _MOST_IMAGES} more images are left out]")
    if result.structured_content is not None and all(b.type == "text" for b in result.content):
        data = json.dumps(result.structured_content, ensure_ascii=False)
        # Most servers repeat the data as their text. Some give only a summary there.
        if not any(texts) or len(data) > 2 * sum(map(len, texts)) + 20:
            texts.append(data)
    text = "\n".join(texts) or ("" if images else "[the tool returned nothing]")
    return ToolOutput(text, result.is_error, tuple(images[:_MOST_IMAGES]))


def image_in(encoded: str) -> Image | None:
    """None unless it is of a kind and size that the providers take."""
    if len(encoded) <= _LARGEST_IMAGE:
        with suppress(ValueError, Failed):
            return as_image(b64decode(encoded), "")
    return None


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return image_in(block.data) or _left_out(block.mime_type, block.data)
        case types.AudioContent():
            return _left_out(block.mime_type, block.data)
        case types.ResourceLink():
            about = ", ".join(filter(None, (block.name, block.mime_type, block.description)))
            return f"[a link to {block.uri}: {about}]"
        case types.EmbeddedResource():
            resource = block.resource
            if isinstance(resource, types.TextResourceContents):
                return f"[{resource.uri}]\n{resource.text}"
            return image_in(resource.blob) or f"[{resource.uri}]\n{_blob_text(resource)}"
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
