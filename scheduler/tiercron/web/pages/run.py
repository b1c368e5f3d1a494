"""A run's page, and the page of one of its items."""

import json
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tiercron.config.job import Job
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import ITEM_STEPS, OPENING, OUTPUT, Status, StepKind
from tiercron.core.process import split_streams
from tiercron.store import run_details, transcript
from tiercron.store.blobs import unpack
from tiercron.store.connection import Connection
from tiercron.store.dashboard.costs import summed
from tiercron.store.dashboard.run import costs_by_step, run_to_show
from tiercron.store.run_details import RunDetails
from tiercron.store.tables import Confirmation
from tiercron.web.pages import items, timeline
from tiercron.web.pages.context import MOST_ROWS, PER_PAGE, Context, number
from tiercron.web.pages.hiding import Privacy
from tiercron.web.pages.items import Items

_MOST_OUTPUT = 100_000
_MOST_CALLS = 20
_COMMAND_FAILED = re.compile(r"the command (exited|was killed|did not end|printed more)")


@frozen
class _Stored:
    """A run, with what both pages need of it."""

    details: RunDetails
    job: Job | None
    privacy: Privacy
    items: Items | None
    damaged: bool


def _read(context: Context, request: Request) -> _Stored:
    run_id = int(number(request.path_params["id"]))
    run = context.read(run_to_show, run_id, _MOST_OUTPUT + 1)
    if run is None:
        raise HTTPException(404, f"There is no run {run_id}, or it is past `retention`.")
    # The page lists no step of an item, and only needs to know whether there is any.
    details, job = context.read(run_details.read, run, 1), context.catalog.jobs.get(run.job)
    privacy = Privacy.of(context.catalog, run, details.steps)
    try:
        listed = context.read(items.read, details, job.for_each if job else None, privacy)
    except ValueError:
        return _Stored(details, job, privacy, None, damaged=True)
    return _Stored(details, job, privacy, listed, damaged=False)


def show(context: Context, request: Request) -> Response:
    stored = _read(context, request)
    details, privacy, run = stored.details, stored.privacy, stored.details.run
    costs = context.read(costs_by_step, run.id)
    is_agent = any(step.key == OPENING for step in details.steps)
    return context.page(
        "run",
        run=run,
        details=details,
        hidden=privacy.reason or run.sensitive_reason,
        damaged=stored.damaged,
        raw="raw" in request.query_params,
        streams=context.read(_streams, stored),
        items=stored.items,
        listing=stored.items and _listing(context, request, stored.items),
        awaiting=context.read(_calls, stored, details.awaiting[:_MOST_CALLS]),
        spans=timeline.spans(details, stored.items, costs, context.now()),
        attempts=details.requests.own,
        cost=summed(costs.values()),
        most_output=_MOST_OUTPUT,
        most_rows=MOST_ROWS,
        conversation=context.read(_conversation, stored, "") if is_agent else None,
    )


def show_item(context: Context, request: Request) -> Response:
    stored, wanted = _read(context, request), int(number(request.path_params["number"]))
    run, listed = stored.details.run, stored.items
    if not listed or wanted not in listed.statuses:
        raise HTTPException(404, f"Run {run.id} has no item {wanted}, or it is past `keep_inputs`.")
    (item,) = context.read(listed.shown, [wanted])
    under = f"{ITEM_STEPS}{wanted}/"
    is_text = isinstance(item.value, str)
    return context.page(
        "item",
        run=run,
        details=stored.details,
        item=item,
        text=item.value if is_text else json.dumps(item.value, indent=2, ensure_ascii=False),
        raw="raw" in request.query_params,
        most_output=_MOST_OUTPUT,
        conversation=None if item.hidden else context.read(_conversation, stored, under),
    )


def _listing(context: Context, request: Request, listed: Items) -> dict[str, Any]:
    asked = request.query_params
    status, words = asked.get("status", ""), asked.get("q", "").strip()
    if status and status not in items.STATUSES:
        raise HTTPException(404, f"An item's status is one of {', '.join(items.STATUSES)}.")
    page = max(1, int(number(asked.get("page", "1"))))
    numbers, start = listed.numbers(status), (page - 1) * PER_PAGE
    end = start + PER_PAGE + 1
    if words:
        rows = context.read(lambda conn: [*islice(listed.search(conn, numbers, words), start, end)])
    else:
        rows = context.read(listed.shown, numbers[start:end])
    more = len(rows) > PER_PAGE
    return {"status": status, "q": words, "page": page, "rows": rows[:PER_PAGE], "more": more}


def _conversation(
    conn: Connection, stored: _Stored, under: str
) -> transcript.Transcript | str | None:
    """The transcript, or why it is not shown."""
    try:
        talk = transcript.read(conn, stored.details.run.id, under)
    except ValueError:
        return "cannot be read"
    return "is sensitive" if talk and stored.privacy.hides_transcript(talk) else talk


def _calls(
    conn: Connection, stored: _Stored, calls: Sequence[Confirmation]
) -> list[tuple[int | None, str, str | None]]:
    """Each with its item's number, its tool and, unless they are sensitive, its arguments."""
    shown = []
    for call in calls:
        item = int(call.key.split("/")[1]) if call.key.startswith(ITEM_STEPS) else None
        hidden = call.sensitive or stored.privacy.hides(call.arguments)
        if item and not hidden:  # The item may have become sensitive since the call was stored.
            listed = stored.items
            hidden = not (
                listed and item in listed.statuses and not listed.shown(conn, [item])[0].hidden
            )
        shown.append((item, call.tool, None if hidden else call.arguments))
    return shown


def _streams(conn: Connection, stored: _Stored) -> dict[str, str | None] | None:
    """What a command printed, by the stream's name. None stands for a stream that is sensitive."""
    run, output = stored.details.run, stored.details.run.output or ""
    if run.status == Status.FAILED and _COMMAND_FAILED.search(run.reason or ""):
        return dict(zip(("stdout", "stderr"), split_streams(output), strict=True))
    step = next(
        (s for s in stored.details.steps if (s.key, s.kind) == (OUTPUT, StepKind.TOOL)), None
    )
    try:
        stderr = unpack(conn, json.loads(step.result).get("stderr")) if step else None
    except ValueError:
        stderr = None
    if stderr is None:
        is_command = stored.job and stored.job.command and not run.model
        return {"stdout": output} if is_command and output else None
    return {"stdout": output, "stderr": None if stored.privacy.hides(stderr) else stderr}
