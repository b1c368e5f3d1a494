"""`sensitive: redact` for a run's inputs and items."""

import asyncio
import pickle
from dataclasses import replace
from typing import Any

from tiercron.core.items import Item
from tiercron.core.redaction import REDACTED
from tiercron.routing.masking import mask, mask_field
from tiercron.routing.privacy import MARKING, find, plain, rule_matches, scan
from tiercron.runs.items.item_lists import ItemList, flatten
from tiercron.runs.job_run import JobRun


async def masked_item(run: JobRun, listed: ItemList, number: int) -> tuple[Item, int]:
    """The item as templates may see it, and how many findings were replaced."""
    item, patterns = listed[number], run.caller.patterns
    if not run.job.redacts:
        return item, 0
    # The home's own secrets were taken out before the list was stored.
    count = str(item.value).count(REDACTED) if number in listed.redacted else 0
    if number not in listed.masked:
        await run.gateway.pools.keyring.learn_secrets()
        masked = b""
        if await scan(flatten(item.value), patterns) or await scan(item.key, patterns):
            masked = pickle.dumps(await asyncio.to_thread(_mask_item, item, number, patterns))
        listed.masked[number] = masked
    item, more = pickle.loads(listed.masked[number]) if listed.masked[number] else (item, 0)
    return item, count + more


def note(run: JobRun, count: int, where: str) -> None:
    if count:
        what = "value was" if count == 1 else "values were"
        run.notes.append(f"{count:,} sensitive {what} replaced in {where}")


def _mask_item(item: Item, number: int, patterns: tuple[str, ...]) -> tuple[Item, int]:
    """An item that has a marking, or would still fail the scan, stays as it is."""
    flat = plain(flatten(item.value)).encode(errors="replace")
    if any(match.kind == MARKING for match in rule_matches(flat)):
        return item, 0
    key, count = item.key, 0

    def text(name: str, old: str) -> str:
        nonlocal key, count
        new, found = mask_field(name, old, patterns)
        if found:
            key, count = key.replace(old, new), count + found
        return new

    def walk(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            fields: dict[str, Any] = {}
            for field, each in value.items():
                label = text("", field)
                label += f" {len(fields) + 1}" if label in fields else ""
                fields[label] = walk(each, field)
            return fields
        if isinstance(value, list):
            return [walk(each, name) for each in value]
        if value is None or (new := text(name, str(value))) == str(value):
            return value
        return new

    value = walk(item.value, "")
    key = mask(key, patterns)[0]
    if find(flatten(value), patterns) or find(key, patterns):
        return item, 0
    # Keys that became the same placeholder must still differ.
    return replace(item, key=key if key == item.key else f"{key} #{number}", value=value), count
