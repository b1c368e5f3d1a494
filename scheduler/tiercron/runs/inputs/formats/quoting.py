"""Data as an error shows it. The result belongs in the `quotes` of that error."""

import json
from collections.abc import Collection

_MOST_NAMES = 20
_LONGEST = 80


def quoted(text: str) -> str:
    cut = text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
    return json.dumps(cut, ensure_ascii=not cut.isprintable())


def listed(names: Collection[str]) -> str:
    shown = ", ".join(quoted(name) for name in list(names)[:_MOST_NAMES])
    return f"{shown} and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else shown
