"""`pause`, `resume` and `cancel`."""

from contextlib import suppress
from shlex import quote

import click

from tiercron.cli.common import current_home, listed_names, run_argument, say
from tiercron.cli.times import near
from tiercron.config.catalog import job_name, job_names, load_job
from tiercron.config.home import Home
from tiercron.core.clock import wall
from tiercron.core.errors import TiercronError, UsageError
from tiercron.store import batches, pauses, runs, slots, steps
from tiercron.store.database import Database

_job_argument = click.argument("job", required=False)


def _chosen(home: Home, job: str | None, every: bool) -> str | None:
    """None stands for the whole home."""
    if every == (job is not None):
        raise UsageError("name one job, or give --all")
    return None if job is None else job_name(home, job)


@click.command()
@_job_argument
@click.option("--all", "every", is_flag=True, help="Every job, and those that are added meanwhile.")
@click.option("--until", metavar="TIME", help="End by itself: 2h, 07:30 or 2027-06-01T07:30.")
def pause(job: str | None, every: bool, until: str | None) -> None:
    """Skip a job's slots until it is resumed. A run that is running goes on."""
    home = current_home()
    name, zone = _chosen(home, job, every), home.settings.timezone
    with Database.of(home) as database:
        now = database.now()
        end = None if until is None else near("--until", until, zone, now, ahead=True)
        database.write(slots.set_paused, name, True, now, end)
        paused = database.read(pauses.read, now)
    if name is None:
        state = f"paused until {wall(end, zone)}" if end else "paused"
        say(f"All jobs are {state}, and new ones too; `tiercron resume --all` lets them run again.")
        if longer := [each for each in job_names(home) if end and paused.end(each) > end]:
            say(f"These have a longer pause of their own: {listed_names(longer)}.")
        return
    state = paused.in_words(name, zone)
    say(f"{name} is {state}; `tiercron resume {quote(name)}` lets it run again.")
    if end and paused.end(name) > end:
        say("`pause --all` holds it for longer than you asked.")


@click.command()
@_job_argument
@click.option("--all", "every", is_flag=True, help="End every pause, the jobs' own too.")
def resume(job: str | None, every: bool) -> None:
    """Let a paused job run again, from its next slot."""
    home = current_home()
    name = _chosen(home, job, every)
    with Database.of(home) as database:
        now = database.now()
        before = database.read(pauses.read, now)
        database.write(slots.set_paused, name, False, now)
    if name is None:
        say("All jobs run again from their next slots.")
        own = {each for each, its in before.own.items() if before.holds(its)}
        if named := own.intersection(job_names(home)):
            say(f"That includes those that were paused by name: {listed_names(named)}.")
    elif name not in before:
        say(f"{name} is not paused.")
    else:
        rest = " The other jobs stay paused." if before.holds(before.home) else ""
        say(f"{name} runs again from its next slot.{rest}")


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
