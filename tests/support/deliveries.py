"""Deliver made-up results of items, with no model and no source."""

import csv
import json

from tiercron.config.catalog import load_job
from tiercron.core.items import ItemResult
from tiercron.core.outcomes import Status
from tiercron.runs.commit import Ending, commit
from tiercron.runs.delivery.item_delivery import ItemDeliveries
from tiercron.runs.job_run import JobRun
from tiercron.store import manual_runs
from tiercron.store.runs import RunResult

SCHEMA = {"type": "object", "properties": {"label": {}, "score": {}}}


def item_job(folder, name="job", **fields):
    fields = {"json_schema": SCHEMA} | fields
    folder.job(name, inputs={"list": {"file": "list.json"}}, for_each="list", **fields)


def result(key, output=None, *, sensitive=False, delivered=False, **item):
    output = {"label": f"label of {key}", "score": 1} if output is None else output
    text = output if isinstance(output, str) else json.dumps(output)
    return ItemResult(key, {"id": key} | item, text, output, sensitive, delivered)


async def start(engine, name="job"):
    runtime, job = engine.runtime, load_job(engine.runtime.home, name)
    row = await runtime.store.write(manual_runs.start, job, runtime.owner, runtime.clock())
    run = JobRun(runtime, engine.gateway, job, row.slot, row)
    await run.load()
    return run


async def end(run, deliveries):
    """Commit the messages. The engine sends them at its next poll, or as it closes."""
    sent = await deliveries.finish()
    ok = RunResult(Status.OK, sensitive_reason=run.caller.sensitive_reason)
    ending = Ending(run.row, ok, run.runtime.clock(), run.job, messages=sent.messages)
    await run.runtime.store.batch(commit, ending)


async def deliver(engine, *results, name="job", notices=()):
    run = await start(engine, name)
    run.notices += notices
    deliveries = ItemDeliveries(run)
    for each in results:
        await deliveries.add(each)
    await end(run, deliveries)
    return run


def table(path, separator=","):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, delimiter=separator))
