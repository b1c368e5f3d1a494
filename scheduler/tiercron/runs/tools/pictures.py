"""Pictures that a tool shows to the model."""

from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress

from tiercron.core.errors import Failed
from tiercron.core.messages import Image
from tiercron.runs.inputs.sources import as_image
from tiercron.runs.tools.toolset import ToolOutput

MOST_PICTURES = 8
"""In one result."""
_LARGEST = 5 * 2**20 * 3 // 4
"""5 MiB in base64. Anthropic refuses a larger one, and with it the rest of the conversation."""


def picture_in(data: bytes, name: str) -> Image | None:
    """None unless it is a PNG, JPEG, GIF or WebP."""
    try:
        picture = as_image(data, "")
    except Failed:
        return None
    if len(data) > _LARGEST:
        raise Failed(f"{name} is over the limit of 3.75 MiB for a picture")
    return picture


def picture_in_base64(encoded: str) -> Image | None:
    """None unless it is of a kind and size that the providers take."""
    with suppress(ValueError, Failed):
        return picture_in(b64decode(encoded), "")
    return None


def output_of_parts(parts: Sequence[str | Image], *, is_error: bool = False) -> ToolOutput:
    texts = [part for part in parts if isinstance(part, str)]
    images = [part for part in parts if isinstance(part, Image)]
    if len(images) > MOST_PICTURES:
        texts.append(f"[{len(images) - MOST_PICTURES} more images are left out]")
    return ToolOutput("\n".join(texts), is_error, tuple(images[:MOST_PICTURES]))
