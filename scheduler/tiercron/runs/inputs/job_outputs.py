"""A `job` input: another job's output, as of this run's slot."""

import asyncio
import json
from collections.abc import Callable

from tiercron.alerts.subjects import Kind
from tiercron.config.job import JobInput
from tiercron.core.clock import span, wall
from tiercron.core.errors import Failed, NotNow
from tiercron.core.outcomes import Trigger
from tiercron.core.process import MAX_INPUT
from tiercron.core.spool import LARGE
from tiercron.runs.job_run import JobRun
from tiercron.runs.memory import Intake
from tiercron.store import followers, outputs
from tiercron.store.connection import Connection
from tiercron.store.tables import Run


async def read_job_input(
    run: JobRun, name: str, spec: JobInput, intake: Intake
) -> tuple[str, str | None]:
    """The text, and why it is sensitive if it is."""
    found, inherited = await read_job_outputs(run, name, spec, intake)
    zone = run.runtime.home.settings.timezone
    labelled = (f"==> {wall(each.slot, zone)} <==\n{output}" for each, output in found)
    return "\n\n".join(labelled) if spec.since else found[0][1], inherited


async def read_job_outputs(
    run: JobRun, name: str, spec: JobInput, intake: Intake
) -> tuple[list[tuple[Run, str]], str | None]:
    most = MAX_INPUT if spec.since else None
    try:
        found = await read_outputs(run, lambda conn: _choose(conn, run, spec), intake, most)
        if run.row and _reads_its_cause(run, spec) and found[0][0].items_ok:
            found = [(found[0][0], await _own_items(run, run.row, found[0][1]))]
    except Failed as error:
        error.args = (f"input {name}: job {spec.job} {error}",)
        if not isinstance(error, NotNow):
            error.causes = (Kind.FAILED.of(spec.job),)
        raise
    marked = any(each.sensitive_reason for each, _ in found)
    return found, f"input {name} is a sensitive output of job {spec.job}" if marked else None


def _reads_its_cause(run: JobRun, spec: JobInput) -> bool:
    started_by_it = run.row and run.row.trigger == Trigger.AFTER and spec.job == run.job.after
    return bool(started_by_it and not spec.since)


async def _own_items(run: JobRun, row: Run, output: str) -> str:
    """After a retry the output holds all the items, and each goes to only one run of a follower."""
    recovered = await run.runtime.store.read(followers.recovered_keys, row)
    later = followers.is_for_recovered(row)
    if later and row.id not in recovered:
        raise Failed("recovered some items for this run, and which is past `keep_inputs`")
    if not recovered:
        return output
    keys = set(recovered[row.id]) if later else {k for some in recovered.values() for k in some}

    def chosen() -> str:
        own = (each for each in json.loads(output) if (each["key"] in keys) == later)
        return "[\n" + ",\n".join(json.dumps(each, ensure_ascii=False) for each in own) + "\n]"

    return await asyncio.to_thread(chosen)


async def read_outputs(
    run: JobRun,
    choose: Callable[[Connection], list[Run]],
    intake: Intake,
    most: int | None = None,
) -> list[tuple[Run, str]]:
    """The chosen runs, each with its output. Large outputs are loaded once there is room."""

    def first_look(conn: Connection) -> tuple[list[Run], int, dict[int, str] | None]:
        length = outputs.length_of(conn, found := choose(conn))
        return found, length, outputs.texts_of(conn, found) if length < LARGE else None

    found, length, texts = await run.runtime.store.read(first_look)
    if most and length > most:
        raise Failed("gave more than the limit of 20 MiB; shorten `since`")
    if texts is None:
        await intake.make_room(2 * length)  # A character of most scripts takes two or three bytes.
        texts = await run.runtime.store.read(outputs.texts_of, found)
    if len(texts) < len(found):
        raise NotNow("had an output that is past `retention` by now", run.runtime.clock())
    return [(each, texts[each.id]) for each in found]


def _choose(conn: Connection, run: JobRun, spec: JobInput) -> list[Run]:
    row, now = run.row, run.runtime.clock()
    if row and _reads_its_cause(run, spec):
        if not (cause := outputs.by_id(conn, cause_id := followers.cause_of(row))):
            raise Failed(f"no longer has its run {cause_id}, which is past `retention`")
        if cause.job != spec.job:
            raise Failed(f"did not start this run: job {cause.job} did, before an edit")
        return [cause]
    if outputs.under_way(conn, spec.job, run.slot):
        later = now + min(max((now - run.slot) / 4, 0.25), 30)
        if row and not row.manual and outputs.waits_for_a_batch(conn, spec.job):
            raise NotNow("waits for a batch", later, waits_for="job")
        raise NotNow("is under way", later)
    return _window(conn, run, spec, spec.since) if spec.since else [_last(conn, run, spec)]


def _window(conn: Connection, run: JobRun, spec: JobInput, since: float) -> list[Run]:
    stretch = spec.job, run.slot - since, run.slot
    found = outputs.ok_between(conn, *stretch)
    if not found and (lost := outputs.last_lost(conn, *stretch)):
        raise Failed(f"has no ok run in that time: its run {lost.id} is {lost.status}")
    if not found and run.job.when != "nonempty" and not outputs.has_worked(conn, spec.job):
        raise Failed("has had no ok run yet")
    return found


def _last(conn: Connection, run: JobRun, spec: JobInput) -> Run:
    last = outputs.last_ok(conn, spec.job, run.slot)
    news = outputs.news_after(conn, spec.job, last, run.slot)
    age = run.slot - ((news or last).finished_at or 0) if last else 0
    if news and news.reason != outputs.UNCHANGED:
        why = f"has no fresh output: its run {news.id} is {news.status}"
    elif last is None:
        why = "has had no ok run yet"
    elif spec.max_age and age > spec.max_age:
        why = f"is stale: {span(age)} old, and `max_age` is {span(spec.max_age)}"
    else:
        return last
    # A backfill asks about the past, so today's output is no answer for it.
    about_the_past = run.row is not None and run.row.trigger == Trigger.BACKFILL
    if not about_the_past and (later := outputs.made_up_for(conn, spec.job, run.slot)):
        return later
    raise Failed(why)
