"""Read a job's inputs, each as a step, and decide from them whether there is anything to do."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from hashlib import sha256
from shlex import quote

from tiercron.alerts.subjects import BAD_INPUT, any_incident
from tiercron.config.job import PAYLOAD, CommandInput, Input, JobInput, UrlInput
from tiercron.core.errors import Failed, NotNow, without_quotes
from tiercron.core.messages import Image
from tiercron.core.outcomes import StepKind, Trigger
from tiercron.core.redaction import REDACTED, describe_first, redact
from tiercron.core.spool import LARGE
from tiercron.core.workers import for_each
from tiercron.runs import templates
from tiercron.runs.inputs import file_marks, list_inputs, redacting
from tiercron.runs.inputs.job_outputs import read_job_input, read_outputs
from tiercron.runs.inputs.sources import Read, read_source
from tiercron.runs.job_run import JobRun
from tiercron.runs.memory import Intake
from tiercron.runs.silence import is_asleep
from tiercron.runs.steps import ClaimLost, StepNotes, digest_of
from tiercron.store import marks, outputs
from tiercron.store.blobs import Document
from tiercron.store.connection import Connection
from tiercron.store.tables import Run

_AT_ONCE = 8
_NOT_THE_SOURCE = {"timeout", "gate", "extract", "headers", "optional"}
"""An edit to one of these leaves what was read as good as it was."""


async def read(run: JobRun) -> None:
    """If one input must wait, the others are still read, and kept for when the run resumes."""
    job = run.job
    # A run by hand comes here again after each wait.
    run.inputs.clear()
    run.items.outcomes, run.items.shortfall, run.notices = [], None, []
    run.unshare()
    await run.memory.release()
    if wanted := run.prepared.looks_back_at:
        await _look_back(run, wanted)
    waits, fresh, failures = list[NotNow](), set[str](), dict[str, Failed]()

    def digest(name: str) -> str:
        return digest_of(job.inputs[name].model_dump(exclude=_NOT_THE_SOURCE), job.is_list(name))

    async def work(name: str) -> None:
        spec = job.inputs[name]
        try:
            if await _store(
                run, f"input/{name}", partial(_read_one, run, name, spec), digest(name)
            ):
                fresh.add(name)
        except Failed as error:
            # A job that is under way has not failed, so it is worth the wait.
            under_way = isinstance(spec, JobInput) and isinstance(error, NotNow)
            needed = not spec.optional or name == job.for_each or under_way
            if not needed and not isinstance(error, ClaimLost):
                failures[name] = error
            elif isinstance(error, NotNow):
                waits.append(error)
            else:
                raise

    await for_each(job.inputs, work, _AT_ONCE)
    if failures and len(failures) == len(job.input_names):
        waits = [error for error in failures.values() if isinstance(error, NotNow)]
        if not waits:
            raise next(iter(failures.values()))
    if waits:
        planned = waits[0].waits_for if all(error.waits_for for error in waits) else None
        retry_at = min(error.retry_at for error in waits)
        causes = waits[0].causes if len(waits) == 1 and not any_incident(waits[0].causes) else ()
        raise NotNow("; ".join(map(str, waits)), retry_at, causes=causes, waits_for=planned)
    for name, failure in failures.items():
        await _store(run, f"input/{name}", partial(_left_out, run, name, failure), digest(name))
    if job.input_names or "previous" in wanted:
        await _load_all(run, fresh, with_previous="previous" in wanted)


async def _left_out(run: JobRun, name: str, failure: Failed, *_: object) -> Document:
    """Stored as the input's result, so that a resumed run asks the model the same thing."""
    why = str(failure).removeprefix(f"input {name}: ")
    unscanned = run.job.is_list(name)  # The cause may quote a row of a table that has a marking.
    if unscanned or await run.gateway.why_sensitive(run.caller, why, run.job.agent, "the cause"):
        why = without_quotes(why, failure)
    return {"text": "", "missing": [("", redact(why))]}


async def _store(
    run: JobRun, key: str, work: Callable[[Intake, StepNotes], Awaitable[Document]], digest: str
) -> bool:
    """An input step. The memory that it takes for a large text is kept until that is committed."""
    async with AsyncExitStack() as stack:
        intake = Intake(run.memory, stack)
        done = await run.ensure(key, StepKind.INPUT, partial(work, intake), digest=digest)
        if intake.has_room:
            await run.saved()
        return done


async def _load_all(run: JobRun, fresh: set[str], *, with_previous: bool) -> None:
    names, caller = run.job.input_names, run.caller
    keys = [f"input/{name}" for name in names] + ["previous"] * with_previous
    size, loaded = map(sum, zip(*map(run.weigh, keys), strict=True))
    if size >= LARGE:
        await run.memory.hold(size, loaded)
    async with run.memory.converting(size):
        if with_previous:
            result = await run.result("previous")
            run.previous = result["text"]
            caller.sensitive_reason = caller.sensitive_reason or result["inherited"]
            _keep_mark(run, "previous")
        missing: dict[str, str] = {}
        for name in names:
            for source, why in await _load(run, name, fresh=name in fresh):
                missing[f"{source} of input {name}" if source else f"input {name}"] = why
        run.items.missing = missing
        run.notices += (f"left out: {source} ({why})" for source, why in missing.items())
        if names:
            run.digest = await asyncio.to_thread(_digest, run) if size >= LARGE else _digest(run)
    if run.extracted and not fresh and run.row and run.row.digest:
        # Format 0001 kept a side task's answer, and of what was read only the digest.
        run.digest = f"{run.row.digest.partition(':')[0]}:{run.prepared.recipe}"


def as_document(read: Read) -> Document:
    if isinstance(read.value, Image):
        return {"image": read.value.data, "mime_type": read.value.mime_type}
    extras = {"stderr": read.stderr, "missing": read.missing}
    return {"text": read.value} | {name: value for name, value in extras.items() if value}


async def last_ok_run(run: JobRun) -> Run | None:
    return await run.runtime.store.read(_last_ok, run)


def _last_ok(conn: Connection, run: JobRun, complete: bool = True) -> Run | None:
    row = run.row
    # A run for this very moment comes after all others. One for a given slot may be its second.
    now = not row or row.slot == row.started_at or row.trigger == Trigger.WEBHOOK
    return outputs.last_ok(conn, run.job.name, run.slot, inclusive=now, complete=complete)


async def command_variables(run: JobRun) -> dict[str, str]:
    """A command's whole environment."""
    last = await last_ok_run(run)
    about = {
        "TIERCRON_JOB": run.job.name,
        "TIERCRON_SLOT": run.time(run.slot).isoformat(),
        "TIERCRON_LAST_OK": run.time(last.slot).isoformat() if last else "",
    }
    return {**run.runtime.home.command_env, **about, **run.job.env}


async def _look_back(run: JobRun, wanted: Sequence[str]) -> None:
    """Each of `previous` and `last_ok` is a step, so that a resumed run sees what it saw before."""

    def choose(conn: Connection) -> list[Run]:
        return [last] if (last := _last_ok(conn, run, complete=False)) else []

    async def previous(intake: Intake, _: StepNotes) -> Document:
        last, text = next(iter(await read_outputs(run, choose, intake)), (None, ""))
        inherited = "`previous` is a sensitive output" if last and last.sensitive_reason else None
        run.caller.sensitive_reason = run.caller.sensitive_reason or inherited
        return {"text": text, "inherited": inherited}

    async def last_ok(_: StepNotes) -> Document:
        last = await last_ok_run(run)
        return {"slot": last and last.slot}

    if "previous" in wanted:
        await _store(run, "previous", previous, "")
    if "last_ok" in wanted:
        run.last_ok = (await run.step("last_ok", StepKind.INPUT, last_ok, digest=""))["slot"]


async def _read_one(
    run: JobRun, name: str, spec: Input, intake: Intake, notes: StepNotes
) -> Document:
    try:
        spec = templates.with_times(spec, run.variables())
    except Failed as error:
        raise Failed(f"input {name}: {error}") from None
    notes.request = {k: redact(v) for k, v in spec.model_dump().items() if isinstance(v, str)}
    try:
        return await _result_of(run, name, spec, intake)
    except Failed as error:
        caller = run.caller
        inherited = caller.sensitive_reason or await file_marks.of_failure(run, name, spec, error)
        caller.sensitive_reason = caller.sensitive_reason or inherited
        if address := templates.address_of(spec):  # Jobs that it fails alike share an alert.
            why = str(error).removeprefix(f"input {name}: ")
            error.causes = error.causes or (f"{BAD_INPUT}{digest_of(address, why)}",)
        raise


async def _result_of(run: JobRun, name: str, spec: Input, intake: Intake) -> Document:
    runtime, caller = run.runtime, run.caller
    command = spec.command if isinstance(spec, CommandInput) else ""
    env = await command_variables(run) if command else {}
    if run.job.is_list(name):
        await run.gateway.pools.keyring.learn_secrets()
        listed = await list_inputs.read(run, name, spec, env, intake)
        caller.sensitive_reason = caller.sensitive_reason or listed.get("inherited")
        return listed
    if isinstance(spec, JobInput):
        text, inherited = await read_job_input(run, name, spec, intake)
        read = Read(text)
    else:
        read = await read_source(runtime.home, run.job, name, spec, runtime.clock(), env, intake)
        local = not isinstance(spec, UrlInput)
        inherited = await file_marks.of_read(run, f"input {name}", read, command) if local else None
    caller.sensitive_reason = caller.sensitive_reason or inherited
    result = as_document(read) | {"inherited": inherited}
    if isinstance(read.value, str):
        text, masked = await run.masked(read.value)
        result["text"] = await run.scanned(text, f"input {name}")
        result["redacted"] = result["text"] is not text and describe_first(text)
        result |= {"masked": masked} if masked else {}
    return result


async def _load(run: JobRun, name: str, *, fresh: bool) -> Sequence[tuple[str, str]]:
    """Returns the sources that were left out of this input."""
    key, caller = f"input/{name}", run.caller
    if name == PAYLOAD and key not in run.stored:
        if not run.row or run.row.trigger not in (
            Trigger.SCHEDULE,
            Trigger.AFTER,
            Trigger.BACKFILL,
        ):
            raise Failed(f"no webhook's body is stored; give one with `--input {PAYLOAD}=FILE`")
        run.inputs[name] = ""
        return ()
    result = await run.result(key)
    caller.sensitive_reason = caller.sensitive_reason or result.get("inherited")
    _keep_mark(run, key)
    if "image" in result:
        run.inputs[name] = Image(result["image"], result["mime_type"])
        return ()
    missing: Sequence[tuple[str, str]] = result.get("missing", ())
    if "items" in result:
        if result.get("asleep"):
            run.items.asleep = name
        if (text := await list_inputs.load(run, name, result, fresh=fresh)) is not None:
            run.inputs[name] = await run.scanned(text, f"input {name}")
        return missing
    if name == run.job.for_each:
        fix = f"`tiercron run {quote(run.job.name)} --no-deliver` reads it anew"
        raise Failed(f"input {name} was stored as one text, and is a list now; {fix}")
    text = result["text"]
    run.share(key, text)
    masked = result.get("masked", 0)
    if not fresh:  # Judged again, by the settings as they are now.
        if result.get("redacted") and run.job.redacts:
            masked += text.count(REDACTED)
        elif result.get("redacted") and caller.scan and not caller.sensitive_reason:
            caller.sensitive_reason = f"{result['redacted']} was in input {name}"
        text, more = await run.masked(text)
        text, masked = await run.scanned(text, f"input {name}"), masked + more
    redacting.note(run, masked, f"input {name}")
    run.inputs[name] = text
    if result.get("extracted"):
        run.extracted.append(name)
        run.notes += result.get("notes", ())
    return missing


def _keep_mark(run: JobRun, key: str) -> None:
    """Stored text keeps a mark that came from a job's file. One from the scan is judged again."""
    mark, caller = run.stored[key].sensitive_reason or "", run.caller
    if caller.sensitive_reason or not marks.from_a_job_file(mark):
        return
    caller.sensitive_reason = mark
    if mark == marks.SAYS_SO:
        anew = "`tiercron retry --fresh` or a new run" if run.stored[key].digest else "a new run"
        why = f"`{key}` is kept from when the job said `sensitive: true`; {anew} reads it anew"
        caller.sensitive_reason = why
        run.notes.append(why)


def _digest(run: JobRun) -> str:
    whole = sha256()
    for name, value in sorted(run.inputs.items()):
        data = value.data if isinstance(value, Image) else value.encode(errors="replace")
        whole.update(name.encode() + sha256(data).digest())
    if listed := run.items.lists.get(run.job.for_each or ""):
        run.items.shared_digest = whole.hexdigest()
        whole.update(listed.lines)
    return f"{whole.hexdigest()}:{run.prepared.recipe}"


async def nothing_to_do(run: JobRun, *, force: bool) -> str | None:
    """Why the run is to be skipped, if it is. `force` ignores `when`, but not a gate."""
    job, lists = run.job, run.items.lists
    for name, spec in job.inputs.items():
        gate = isinstance(spec, CommandInput) and spec.gate and name not in lists
        if name == run.items.asleep or (gate and is_asleep(run.inputs[name])):
            return f"input {name} {outputs.ASLEEP}"
    if job.for_each:
        if not lists[job.for_each]:
            return outputs.NO_ITEMS
    elif not force or any(found.dropped for found in lists.values()):
        new = [lists.get(name) for name, spec in job.inputs.items() if spec.only_new]
        if new and not any(new):
            return outputs.NO_ITEMS
    if job.when == "always" or force:
        return None
    if job.when == "nonempty":
        empty = (isinstance(value, str) and not value.strip() for value in run.inputs.values())
        return outputs.EMPTY if all(empty) and not job.for_each else None
    last = await last_ok_run(run)
    # Format 0001 stored the first half of a digest alone.
    if not last or not f"{run.digest}:".startswith(f"{last.digest}:"):
        return None
    if last.digest != run.digest and not run.caller.trial:
        run.runtime.store.write(outputs.set_digest, last.id, run.digest)
    return outputs.UNCHANGED
