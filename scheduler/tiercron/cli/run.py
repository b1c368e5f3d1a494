"""The commands that run a job now: `run`, `retry`, `replay` and `backfill`."""

import difflib
import json
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from tiercron.cli import records
from tiercron.cli.common import (
    DURATION,
    current_home,
    json_option,
    print_json,
    progress_lines,
    read_stdin,
    run_argument,
    say,
)
from tiercron.cli.show import print_message, print_section
from tiercron.cli.statuses import status_cell
from tiercron.cli.times import instant
from tiercron.cli.transcript_view import print_awaiting
from tiercron.cli.work import with_engine
from tiercron.config.catalog import load_job
from tiercron.config.home import Home
from tiercron.config.job import Job
from tiercron.config.problems import known
from tiercron.core.clock import wall
from tiercron.core.errors import UsageError
from tiercron.core.frozen import field_names
from tiercron.core.messages import Request
from tiercron.core.outcomes import WITH_OUTPUT, Status, Tier
from tiercron.daemon.lock import running_daemons
from tiercron.engine.assembly import Engine
from tiercron.runs.by_hand import Session
from tiercron.runs.runner import ByHand
from tiercron.store import outbox, runs
from tiercron.store.database import Database
from tiercron.store.run_details import RunDetails
from tiercron.store.tables import Run
from tiercron.store.wording import money

_Given = Mapping[str, Path | str]

_EXIT_CODES = {Status.OK: 0, Status.SKIPPED: 0, Status.BLOCKED: 3}
_MOST_AWAITING = 20
_wait_option = click.option(
    "--wait",
    type=DURATION,
    help="How long to wait for a route to return. Default: up to 60s, if one is expected by then.",
)


@click.command()
@click.argument("name", metavar="JOB")
@click.option(
    "--slot", metavar="TIME", help="Run as if it were due then, such as 2027-06-01T03:00."
)
@click.option(
    "--input",
    "inputs",
    metavar="NAME=FILE",
    multiple=True,
    help="Take this input from a file, or with NAME=- from stdin.",
)
@click.option("--no-deliver", is_flag=True, help="A trial: deliver, trigger and alert nothing.")
@click.option("--force", is_flag=True, help="Ignore `when`, and a batch that is out.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Do only the first N items.")
@_wait_option
@click.option("--dry-run", is_flag=True, help="Read the inputs and show the request; send nothing.")
@json_option
def run(
    name: str,
    slot: str | None,
    inputs: tuple[str, ...],
    no_deliver: bool,
    force: bool,
    limit: int | None,
    wait: float | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Run a job now, deliver its result, and print its output."""
    home = current_home()
    job = load_job(home, name)
    at, given = _instant("--slot", slot, home, job) if slot else None, _given(job, inputs)
    if limit and not any(map(job.is_list, job.inputs)):
        raise UsageError(f"--limit: {job.name} has no list of items")
    if dry_run:
        _dry_run(home, job, at, given, force, limit, as_json)
        return
    done = in_session(
        home, job, wait, lambda s: s.run(job, at, given, trial=no_deliver), force, limit=limit
    )
    report(home, done[0], as_json)


@click.command()
@run_argument
@click.option("--fresh", is_flag=True, help="Read the inputs again, and reuse no step.")
@_wait_option
@json_option
def retry(run_id: int, fresh: bool, wait: float | None, as_json: bool) -> None:
    """Go on with a run that did not end well. Only what failed is done again.

    The run's `http` deliveries that were given up are sent again too, even if it was ok.
    """
    home = current_home()
    before = _stored(home, run_id)
    job = load_job(home, before.job)
    if before.digest and before.status != Status.OK and not (before.has_steps or fresh):
        say(f"The inputs of run {run_id} are no longer kept, so they are read again.", err=True)
    in_session(home, job, wait, lambda s: s.retry(run_id, job, fresh))
    report(home, run_id, as_json)


@click.command()
@run_argument
@click.option("--tier", type=click.Choice([tier.value for tier in Tier], case_sensitive=False))
@click.option("--model", metavar="PROVIDER/MODEL", help="Try this model, with no fallback.")
@_wait_option
@json_option
def replay(
    run_id: int, tier: str | None, model: str | None, wait: float | None, as_json: bool
) -> None:
    """Try today's job file on a run's stored inputs, and show how the answer differs.

    It is a trial: it delivers nothing, and no other run sees its output.
    """
    home = current_home()
    before = _stored(home, run_id)
    job = load_job(home, before.job)
    if (tier or model) and job.command:
        raise UsageError(f"{job.name} runs a command, so it has no tier or model")
    if model:
        job = job.model_copy(update={"model": home.settings.hop(model), "fallback": ()})
    if tier:
        job = job.model_copy(update={"tier": Tier(tier)} | ({} if model else {"model": None}))
    (done,) = in_session(
        home, job, wait, lambda s: s.replay(before, job, only_its_model=bool(model)), force=True
    )
    after = _stored(home, done)
    if tier and not model and after.sensitive_reason:
        say("The run is sensitive, and such text goes to a local model in any tier.", err=True)
    was, now = (f"run {run.id} ({run.model or run.status})" for run in (before, after))
    old, new = ((run.output or "").splitlines() for run in (before, after))
    diff = list(difflib.unified_diff(old, new, was, now, lineterm=""))
    if not as_json and after.status in WITH_OUTPUT:
        if not diff:
            say((after.output or "").rstrip("\n"))
            say(f"The answer is the same as in run {run_id}.", err=True)
        for line in diff:
            say(line, {"+": "green", "-": "red", "@": "cyan"}.get(line[:1]))
    extra = {"replay_of": run_id, "diff": "\n".join(diff)}
    report(home, done, as_json, extra, with_output=after.status not in WITH_OUTPUT)


@click.command()
@click.argument("name", metavar="JOB")
@click.option("--from", "first", metavar="TIME", required=True, help="Such as 2027-06-01.")
@click.option("--to", "last", metavar="TIME", required=True, help="A date alone includes its day.")
@_wait_option
@json_option
def backfill(name: str, first: str, last: str, wait: float | None, as_json: bool) -> None:
    """Run the slots in a range that have no ok run, oldest first. Both ends are included."""
    home = current_home()
    job = load_job(home, name)
    start, end = _instant("--from", first, home, job), _instant("--to", last, home, job, end=True)
    if start > end:
        raise UsageError("--from is later than --to")
    zone = job.timezone or home.settings.timezone

    def show(number: int, count: int, run: Run) -> None:
        status, colour = status_cell(run)
        line = f"{number}/{count} {wall(run.slot, zone)}: run {run.id}: {status}"
        say("; ".join(filter(None, (line, run.reason))), colour or None, err=True)

    done = in_session(home, job, wait, lambda s: s.backfill(job, start, end, show), spin=False)
    stored = records.read_runs(home, done)
    if as_json:
        print_json([records.whole_run_json(record, home.settings.timezone) for record in stored])
    elif not done:
        say(f"Every slot of {job.name} in that range has an ok run, or there is none.")
    codes = set(map(_exit_code, stored))
    sys.exit(1 if 1 in codes else max(codes, default=0))


def _instant(option: str, text: str, home: Home, job: Job, *, end: bool = False) -> float:
    """A time without an offset is in the job's zone. With `end`, a date means its last second."""
    if found := instant(text, job.timezone or home.settings.timezone, end=end):
        return found
    raise UsageError(f"{option}: {text!r} is not a time; write 2027-06-01 or 2027-06-01T03:00")


def _given(job: Job, options: tuple[str, ...]) -> _Given:
    """By input, a file's path or the text of stdin."""
    given: dict[str, Path | str] = {}
    for option in options:
        name, _, file = option.partition("=")
        if not file:
            raise UsageError("--input takes NAME=FILE, or NAME=- for stdin")
        if not job.input_names:
            raise UsageError(f"--input: {job.name} has no inputs")
        try:
            name = known("input", name, job.input_names)
        except ValueError as error:
            raise UsageError(f"--input: {error}") from None
        if name in given or (file == "-" and any(isinstance(v, str) for v in given.values())):
            raise UsageError("--input: give each input once, and read stdin for one at most")
        given[name] = read_stdin() if file == "-" else Path(file).expanduser().absolute()
    return given


def _stored(home: Home, run_id: int) -> Run:
    with Database.of(home) as database:
        return database.read(runs.get, run_id)


def in_session(
    home: Home,
    job: Job,
    wait: float | None,
    work: Callable[[Session], Awaitable[list[int]]],
    force: bool = False,
    *,
    spin: bool = True,
    limit: int | None = None,
) -> list[int]:
    how = ByHand(60 if wait is None else wait, wait is not None, partial(say, err=True), force)
    how = replace(how, limit=limit, progress=progress_lines("items"))

    async def main(engine: Engine) -> list[int]:
        runtime = engine.runtime
        alone = not running_daemons(home, runtime.store.database, runtime.clock())
        return await work(Session(engine, how, runs_followers=alone))

    return with_engine(home, f"Running {job.name}" if spin else "", main)


def report(
    home: Home,
    run_id: int,
    as_json: bool,
    extra: Mapping[str, object] = {},
    *,
    with_output: bool = True,
    exit_code: int | None = None,
) -> None:
    [record], zone = records.read_runs(home, [run_id]), home.settings.timezone
    run = record.run
    if as_json:
        print_json(records.whole_run_json(record, zone) | dict(extra))
    else:
        if run.output and with_output:
            say(run.output.rstrip("\n"), err=run.status not in WITH_OUTPUT)
        status, colour = status_cell(run)
        only_asks = record.awaiting and run.items_ok is None  # The lines below say it better.
        parts = f"run {run.id}: {status}", run.model, None if only_asks else run.reason
        say("; ".join(filter(None, parts)), colour or None, err=True)
        for line in records.delivery_lines(record, zone):
            say(f"delivery to {line}", err=True)
        if record.awaiting:
            for line in records.question_lines(record, zone):
                say(f"question to {line}", err=True)
            print_awaiting(record, zone, _MOST_AWAITING, err=True)
    sys.exit(_exit_code(record) if exit_code is None else exit_code)


def _exit_code(record: RunDetails) -> int:
    """A delivery that will be tried again is no failure, but an `http` request given up is."""
    ended = (message for message, _ in record.deliveries if message.sent_at and message.error)
    given_up = any(outbox.is_http(m.target) and m.error != outbox.OVERTAKEN for m in ended)
    return _EXIT_CODES.get(Status(record.run.status), 1) or int(given_up)


def _saving(mode: str, usd: float | None, why_live: str | None) -> str:
    if why_live:
        return f"saves nothing: {why_live}"
    way = "in a batch" if mode == "batch" else "by the flex tier"
    return f"under the daemon it goes {way}" + (
        f", which saves {money(usd)} of that" if usd else ""
    )


def _print_request(request: Request) -> None:
    for message in request.messages:
        print_message(message)
    if request.json and request.json.schema:
        print_section("json_schema", json.dumps(request.json.schema, ensure_ascii=False))
    if request.params:
        print_section("params", json.dumps(dict(request.params), ensure_ascii=False))
    say()


def _dry_run(
    home: Home,
    job: Job,
    slot: float | None,
    given: _Given,
    force: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    from tiercron.runs.inputs.given import read_given
    from tiercron.runs.preview import Preview, dry_run

    if job.prompt is None:
        what = {"command": job.command} if job.command else {"plugin": job.plugin, "args": job.args}
        if as_json:
            print_json({"job": job.name, **what})
        else:
            say(f"{job.name} makes no request of its own. It runs: {job.command or job.plugin}")
        return

    async def work(engine: Engine) -> Preview:
        results = await read_given(engine, job, given, limit)
        return await dry_run(engine.runtime, engine.gateway, job, slot, results, force, limit)

    plan = with_engine(home, "Reading the inputs", work)
    chain, usage = [str(hop) for hop in plan.chain], plan.usage
    if as_json:
        fields = {name: getattr(plan, name) for name in field_names(Preview) if name != "asked"}
        print_json({"job": job.name, **fields, "chain": chain, "usage": records.usage_json(usage)})
        return
    _print_request(plan.asked)
    first = " for the first turn" + " of each item" * bool(plan.items) if plan.tools else ""
    facts = {
        "items": plan.items and f"{plan.items:,}; the request above is for {plan.item}",
        "chain": " -> ".join(chain),
        "tier": plan.tier,
        "why": plan.reason,
        "sensitive": plan.sensitive,
        "side tasks": ", ".join(plan.side_tasks),
        "tools": ", ".join(n + " (confirm)" * (n in job.confirm) for n in plan.tools or ()),
        "cost": f"{money(usage.cost_usd)}{first}, for about {usage.input_tokens} tokens in and "
        f"{usage.output_tokens} out" + (", without the side tasks" if plan.side_tasks else ""),
        "ready_by": job.ready_by and _saving(plan.mode, plan.saving_usd, plan.why_live),
        "max_turns": plan.max_turns
        and f"{money(plan.max_turns_cost_usd)} if all {plan.max_turns} are used, each with one "
        "result of full length and no cache",
        "notes": "; ".join(plan.notes),
        "skipped": plan.skipped,
    }
    for name, value in facts.items():
        if value:
            say(f"{name:<11} {value}")
