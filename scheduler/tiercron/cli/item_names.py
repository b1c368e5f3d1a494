"""Steps go by an item's number, and people know it by its key."""

from collections.abc import Iterable
from contextlib import suppress

from tiercron.core.outcomes import ITEM_STEPS, StepKind
from tiercron.store import steps
from tiercron.store.connection import Connection
from tiercron.store.run_details import RunDetails

_LONGEST = 60


def item_of(step: str) -> str:
    """`item/12` for the key of one of that item's steps, and nothing for any other."""
    return "/".join(step.split("/")[:2]) if step.startswith(ITEM_STEPS) else ""


def name_of(number: int, key: str) -> str:
    from tiercron.routing.privacy import find

    if find(key):
        return f"{ITEM_STEPS}{number} (its key is sensitive)"
    # Paths and addresses often differ only at their end.
    return key if len(key) <= _LONGEST else f"{key[:20]}…{key[21 - _LONGEST :]}"


def read_names(conn: Connection, record: RunDetails, step_keys: Iterable[str]) -> dict[str, str]:
    """By `item/12`, the names of these steps' items, while the run's list is kept."""
    if not (wanted := {item for item in map(item_of, step_keys) if item}):
        return {}
    from tiercron.runs.items.item_lists import ItemList

    digests = {(step.digest or "").rpartition(":")[2] for step in record.item_steps}
    for step in record.steps:
        with suppress(ValueError, IndexError):
            stored = step.kind == StepKind.INPUT and steps.whole(conn, record.run.id, step.key)[1]
            if stored and "items" in stored and (listed := ItemList(stored)).digest() in digests:
                numbers = {item: int(item.removeprefix(ITEM_STEPS)) for item in wanted}
                return {item: name_of(n, listed[n].key) for item, n in numbers.items()}
    return {}
