"""`pause`, `resume` and `cancel`."""

from contextlib import suppress
from shlex import quote

import click

from tiercron.cli.common import current_home, run_argument, say
from tiercron.config.catalog import job_name, load_job
from tiercron.config.home import Home
from tiercron.core.errors import TiercronError
from tiercron.store import batches, runs, slots, steps
from tiercron.store.database import Database


def _set_paused(name: str, paused: bool) -> str:
    home = current_home()
    name = job_name(home, name)
    with Database.of(home) as database:
        database.write(slots.set_paused, name, paused, database.now())
    return name


@click.command()
@click.argument("job")
def pause(job: str) -> None:
    """Skip a job's slots until it is resumed. A run that is running goes on."""
    name = _set_paused(job, True)
    say(f"{name} is paused; `tiercron resume {quote(name)}` lets it run again.")


@click.command()
@click.argument("job")
def resume(job: str) -> None:
    """Let a paused job run again, from its next slot."""
    say(f"{_set_paused(job, False)} runs again from its next slot.")


@click.command()
@run_argument
def cancel(run_id: int) -> None:
    """End a queued, waiting or running run. It is recorded as failed, and raises no alert.

    A batch that it waits for is cancelled at the provider.
    """
    home = current_home()
    with Database.of(home) as database:
        database.write(runs.cancel, run_id, database.now())
        with suppress(TiercronError):  # A job's file may be broken or gone.
            job = load_job(home, database.read(runs.get, run_id).job)
            keep = home.settings.keep_inputs if job.keep_inputs is None else job.keep_inputs
            database.write(steps.keep_last, {job.name: keep})
        database.write(batches.forget_lines, run_id)
        has_batch = any(batch.run == run_id for batch in database.read(batches.unfinished))
    say(f"Run {run_id} is cancelled.")
    if has_batch:
        _cancel_batches(home, run_id)


def _cancel_batches(home: Home, run_id: int) -> None:
    """A daemon would do it too, but none may be running."""
    from tiercron.cli.work import with_engine
    from tiercron.failover.batches.worker import BatchWorker

    left = with_engine(
        home,
        "Cancelling its batch",
        lambda engine: BatchWorker(engine.runtime, engine.gateway, engine.client).wind_up(run_id),
    )
    for batch in left:
        if batch.state in ("cancelling", "ended"):
            told = "the provider has been asked to cancel it"
        else:
            told = "it could not be cancelled yet"
        say(f"Batch {batch.id or '(no id yet)'} at {batch.model}: {told}.")
    if left:
        say("The daemon will record what was billed, and delete the provider's files.")
    else:
        say("Its batch has ended, and the provider's files are deleted.")
