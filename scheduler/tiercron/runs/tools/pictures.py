"""Pictures that a tool shows to the model."""

from tiercron.core.errors import Failed
from tiercron.core.messages import Image
from tiercron.runs.inputs.sources import as_image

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
