"""Delete the history that is older than the home keeps."""

import asyncio
from collections.abc import Mapping
from math import inf

from tiercron.config.catalog import Catalog
from tiercron.config.job import JobInput
from tiercron.store import batches, postgres, retention, steps
from tiercron.store.runtime import Runtime

_TOTALS_KEPT = 400 * 86400
_FORGOTTEN_AT_ONCE = 200


async def prune_history(runtime: Runtime, catalog: Catalog, now: float) -> None:
    keep = runtime.home.settings.retention
    first_day = runtime.day(max(now - max(keep, _TOTALS_KEPT), 0))
    needed = _needed(catalog, now)
    while await runtime.store.write(retention.prune, now - keep, first_day, needed):
        await asyncio.sleep(0.05)  # Other processes get the write lock between the pieces.
    if runtime.store.database.shared:
        await runtime.store.write(postgres.forget_old_writers, now)


async def prune_steps(runtime: Runtime, counts: Mapping[str, int]) -> None:
    """Apply `keep_inputs` where no run's own commit does: after a cancel or an edit, say."""
    surplus = await runtime.store.read(steps.surplus, counts) if counts else []
    for start in range(0, len(surplus), _FORGOTTEN_AT_ONCE):
        await runtime.store.write(
            steps.forget_finished, surplus[start : start + _FORGOTTEN_AT_ONCE]
        )
    if surplus:
        await runtime.store.write(batches.forget_lines)


async def limit_steps(runtime: Runtime) -> None:
    most = runtime.home.settings.input_storage
    if await runtime.store.read(steps.stored_bytes) > most:
        await runtime.store.write(steps.keep_within, most)


def _needed(catalog: Catalog, now: float) -> dict[str, float]:
    """For each job that is read with `since`, the oldest slot that a reader may ask for."""
    needed: dict[str, float] = {}
    for job in catalog.jobs.values():
        for source in job.inputs.values():
            if isinstance(source, JobInput) and source.since:
                oldest = now - (job.deadline_of(now) - now) - source.since
                needed[source.job] = min(oldest, needed.get(source.job, inf))
    return needed
