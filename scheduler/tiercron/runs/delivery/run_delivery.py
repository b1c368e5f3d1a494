"""From a run's output to the messages that carry it."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tiercron.config.job import FileDelivery, HttpDelivery, JobInput
from tiercron.config.safeguards import stored_path
from tiercron.core.errors import Blocked, Failed
from tiercron.core.frozen import frozen
from tiercron.core.logs import log
from tiercron.core.outcomes import ending_warning
from tiercron.core.redaction import redact
from tiercron.llm.structured import parse
from tiercron.runs import templates
from tiercron.runs.delivery.file_paths import delivery_path, needs_own_file
from tiercron.runs.delivery.http_delivery import RequestMaker, storable
from tiercron.runs.delivery.rows import RowMaker, Rows
from tiercron.runs.job_run import JobRun
from tiercron.store import marks
from tiercron.store.outbox import FILES, Append, NewMessage

FILTERED = "not delivered: `deliver_if` is false"


@frozen
class Delivery:
    title: str | None = None
    messages: tuple[NewMessage, ...] = ()
    distinctive_lines: tuple[str, ...] | None = None
    """Of a sensitive output that goes to a file."""


async def prepare(run: JobRun) -> Delivery:
    """Raises Blocked if the approval task does not agree."""
    job, text = run.job, run.output["text"]
    variables = run.variables(output=text if job.json_schema is None else parse(text))
    if job.deliver_if and not templates.holds(job.deliver_if, variables):
        run.notes.append(FILTERED)
        return Delivery()
    if run.caller.trial:
        return Delivery()
    await require_approval(run, text)
    title, messages = await title_of(run, text, variables), list[NewMessage]()
    for to in job.deliver:
        if isinstance(to, FileDelivery):
            messages += await _to_file(run, to, title, variables)
        elif not text.strip():
            continue  # As with cron, a command that prints nothing has nothing to say.
        elif isinstance(to, HttpDelivery):
            requests = RequestMaker(run, to)
            if run.caller.sensitive_reason and not to.trusted:
                run.notes.append(f"not sent to {requests.origin}, which is not `trusted`")
            else:
                messages.append(requests.message(variables, sensitive=False))
        else:
            markdown = job.prompt is not None and job.json_schema is None
            messages.append(to_person(run, to, title, text, _notes(run), markdown=markdown))
    lines = None
    if run.caller.sensitive_reason and any(message.path for message in messages):
        read = (v for k, v in run.inputs.items() if not isinstance(job.inputs.get(k), JobInput))
        sources = [value for value in read if isinstance(value, str)]
        lines = await asyncio.to_thread(marks.distinctive_lines, text, sources)
    return Delivery(title, tuple(messages), lines)


async def _to_file(
    run: JobRun, to: FileDelivery, title: str, variables: Mapping[str, Any]
) -> list[NewMessage]:
    path, schema = await file_path(run, to, variables), run.job.json_schema
    if not to.has_rows or not (to.columns or (to.append and schema is not None)):
        text = run.output["text"]
        return [to_file(run, to, path, title, text)] if text.strip() or not to.append else []
    outputs = variables["output"]
    if not isinstance(outputs, list):
        outputs = [outputs]
    elif schema and isinstance(schema.get("items"), dict):
        schema = schema["items"]
    maker = RowMaker(to, schema, keyed=False)
    rows = Rows(maker.names, csv=to.is_csv)
    for output in outputs:
        rows.add(maker.row({**variables, "output": output}))
    message = to_file(run, to, path, title, storable(rows.text()), rows=True)
    if run.caller.sensitive_reason:
        lines = await asyncio.to_thread(marks.distinctive_lines, message.body)
        message = replace(message, distinctive_lines=lines)
    return [message] if outputs or not to.append else []


async def require_approval(run: JobRun, text: str) -> None:
    if run.job.approve and not await run.side_tasks.approve(text, run.job.approve):
        raise Blocked("the delivery is withheld: the approval task did not agree to `approve`")


async def title_of(run: JobRun, text: str, variables: Mapping[str, Any]) -> str:
    job, title = run.job, run.job.name
    if job.title == "auto":
        title = await _generated_title(run, text) or title
    elif job.title:
        title = templates.render_setting("title", job.title, variables)
    await run.gateway.inspect(run.caller, title, job.agent, "the title")
    return redact(title)


async def file_path(run: JobRun, to: FileDelivery, variables: Mapping[str, Any]) -> str:
    """The path as the outbox stores it. Raises Failed if it may not be written."""
    runtime = run.runtime
    root = runtime.home.root.resolve()
    path = delivery_path(root, to.file, variables, runtime.safeguards.files)
    stored = stored_path(root, path)
    if needs_own_file(to.file, path) and not await runtime.store.read(marks.was_delivered, stored):
        why = f"a name from the output may not replace {path.name}, which is not a delivery"
        raise Failed(f"{why} and may be a script or settings", quotes=(path.name,))
    return stored


def to_file(
    run: JobRun, to: FileDelivery, path: str, title: str, text: str, *, rows: bool = False
) -> NewMessage:
    append = (Append.CSV if rows and to.is_csv else Append.TEXT) if to.append else None
    about = run.caller.run_id, run.job.name, path, run.job.runs_on or ""
    return NewMessage(FILES, title, text, *about, owner=run.runtime.owner, append=append)


def to_person(
    run: JobRun, target: str, title: str, text: str, notes: Sequence[str], *, markdown: bool
) -> NewMessage:
    if endings := [*notes, *map(redact, run.notices)]:
        text = "\n\n".join(filter(None, [text.rstrip(), *endings]))
    return NewMessage(target, title, text, run.caller.run_id, run.job.name, markdown=markdown)


def _notes(run: JobRun) -> list[str]:
    output, notes = run.output, []
    if passed := "; ".join(output.get("passed", ())):
        if passed.startswith(f"{output['model']}: "):  # An agent came back to its own model.
            notes.append(f"[A fallback answered some turns. Tried first: {passed}]")
        else:
            notes.append(f"[Answered by the fallback {output['model']}. Tried first: {passed}]")
    if ending := output.get("unknown_ending"):
        notes.append(f"[Note: {ending_warning(ending)}.]")
    return notes


async def _generated_title(run: JobRun, output: str) -> str | None:
    assert run.row
    run.caller.wait_until = None
    try:
        async with asyncio.timeout((run.row.deadline - run.runtime.clock()) / 2):
            return await run.side_tasks.title(output) if output.strip() else None
    except (Failed, TimeoutError) as error:
        log("title.failed", logging.WARNING, job=run.job.name, cause=str(error) or "too slow")
        return None
