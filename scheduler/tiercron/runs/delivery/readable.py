"""Items' outputs as text for a person."""

import re
from collections.abc import Iterator
from typing import Any

from tiercron.runs.delivery.rows import as_json

_MARKUP = re.compile(r"[\\`*\[\]<]|(?<![^\W_])_|_(?![^\W_])")
_DEEPEST = 8


def entry(key: str, output: Any, *, markdown: bool = False) -> str:
    """An item's key, with its output under it."""
    key = " ".join(key.split())
    if markdown:
        return "**" + _MARKUP.sub(r"\\\g<0>", key) + f"**\n\n{text(output)}"
    return f"{key}\n{text(output)}"


def text(output: Any) -> str:
    return output.strip() if isinstance(output, str) else "\n".join(_lines(output, 0))


def _lines(value: Any, depth: int) -> Iterator[str]:
    if not _is_nested(value) or depth > _DEEPEST:
        yield from (value if isinstance(value, str) else as_json(value)).splitlines() or [""]
        return
    named = isinstance(value, dict)
    for name, part in value.items() if named else enumerate(value):
        lines = _lines(part, depth + 1)
        if named and _is_nested(part):
            yield f"{name}:"
        else:
            yield (f"{name}: " if named else "- ") + next(lines)
        yield from (f"  {line}" for line in lines)


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)
