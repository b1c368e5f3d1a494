"""Read an input as a list of items, and leave out those that earlier runs have done."""

import asyncio
import json
from collections.abc import Sequence
from pathlib import Path
from shlex import quote
from typing import Any

from tiercron.alerts.subjects import any_incident
from tiercron.config.job import CommandInput, Format, Input, JobInput, UrlInput
from tiercron.core.errors import Failed
from tiercron.core.items import Item, count_of
from tiercron.core.outcomes import ItemStatus, Status
from tiercron.core.process import MAX_INPUT
from tiercron.core.redaction import REDACTED, printable
from tiercron.failover.call import NoLocalModel
from tiercron.routing.decision import private_chain
from tiercron.routing.privacy import scan
from tiercron.runs.inputs import file_marks, redacting
from tiercron.runs.inputs.command_paths import start_of
from tiercron.runs.inputs.job_outputs import read_job_outputs
from tiercron.runs.inputs.sources import Read
from tiercron.runs.items.item_lists import ItemList, Selection, flatten
from tiercron.runs.items.item_tally import fault_of
from tiercron.runs.job_run import JobRun
from tiercron.runs.memory import Intake
from tiercron.runs.steps import digest_of
from tiercron.store import blobs, items, marks
from tiercron.store.blobs import Document
from tiercron.store.items import ItemFailure, ItemOutcomes

_ROWS = "csv", "xlsx", "json", "jsonl", "lines"


async def read(
    run: JobRun, name: str, source: Input | str, env: dict[str, str], intake: Intake | None
) -> Document:
    """The result of the input's step. A `source` that is a string is the text that was given."""
    from tiercron.runs.inputs.item_sources import read_items

    runtime, job, limit = run.runtime, run.job, run.items.limit
    known = None
    if job.inputs[name].only_new:
        known = await runtime.store.read(items.remembered, job.name, name, run.prepared.item_recipe)
    may_leave = bool(known) or (limit is not None and limit <= job.max_items)
    chosen = Selection(known, min(limit or job.max_items, job.max_items), may_leave)
    chosen.patterns = runtime.home.settings.profile(job.agent).sensitivity.patterns
    chosen.keeps_left = bool(known) and isinstance(source, UrlInput | CommandInput)
    result: Document
    complete = True
    last = await runtime.store.read(items.last_list, job.name, f"input/{name}", run.caller.run_id)
    last_stored = json.loads(last.result) if last else {}
    carried = await _carry_over(run, name, chosen, last) if known and run.row and last else {}
    if isinstance(source, str):
        result = {"format": await _list_texts(run, name, [source], chosen)}
    elif isinstance(source, JobInput):
        assert intake
        found, inherited = await read_job_outputs(run, name, source, intake)
        texts = [text for _, text in found]
        # Over several runs one key may have many outputs, and each of them is an item.
        keyed = not source.since and found[0][0].items_ok and source.format in (None, "json")
        format = await _list_texts(run, name, texts, chosen, "key" if keyed else None)
        result = {"format": format, "inherited": inherited}
    else:
        urls = _url_hashes(job.inputs[name]) if isinstance(source, UrlInput) else []
        before = last_stored.get("listing", ())
        listing = [position for position, url in enumerate(urls) if url in before]
        listed = await read_items(
            runtime.home, job, name, source, runtime.clock(), env, intake, chosen, listing
        )
        result = {"format": listed.format, "missing": listed.missing, "asleep": listed.asleep}
        result |= {"stderr": listed.stderr} if listed.stderr else {}
        result |= {"listing": [urls[position] for position in listed.listing]} if urls else {}
        complete = listed.complete
    result |= {"items": chosen.take(), "count": chosen.count, "left": chosen.left}
    result |= {"aside": chosen.set_aside, "redacted_items": chosen.redacted}
    result |= {"marking": chosen.marking, "repeats": chosen.repeats, "layouts": chosen.layouts}
    if chosen.left and chosen.keeps_left and _may_drop_items(job.inputs[name], result):
        result["left_items"] = chosen.take_left()
    elif chosen.left and known and result["format"] in _ROWS:
        result["first_left"] = chosen.first_left
    if not isinstance(source, str | JobInput | UrlInput):
        command = source.command if isinstance(source, CommandInput) else ""
        result |= await _file_marks(run, name, ItemList(result), listed.files, command)
    if carried:
        result |= {"tries": carried["tries"], "given_up": len(chosen.given_up)}
        result["inherited"] = result.get("inherited") or carried["inherited"]
    if last and complete and not isinstance(source, str):
        if chosen.vanished:
            result["vanished"] = last.run_id, len(chosen.vanished)
        if dropped := len(chosen.left_before):
            if dropped == len(last_stored["first_left"]):
                result["left_gone"] = last.run_id, last_stored["left"]
            else:  # As when a ticket is closed, and leaves a list of open ones.
                result["some_left_gone"] = last.run_id, dropped
    if known and not run.caller.trial:
        # What is not listed today may belong to a source that was left out.
        gone = list((known.done | known.failed) - known.unlisted) if complete else []
        if gone or chosen.relisted:
            about = job.name, name, gone, chosen.relisted, runtime.clock()
            await runtime.store.write(items.note_listing, *about)
    return result


def _url_hashes(spec: Input) -> list[str]:
    """Of the URLs as the job writes them, which may hold secrets."""
    return [digest_of(url)[:12] for url in spec.urls] if isinstance(spec, UrlInput) else []


def _may_drop_items(spec: Input, stored: Document) -> bool:
    return stored["format"] == "feed" or isinstance(spec, CommandInput)


async def _carry_over(run: JobRun, name: str, into: Selection, last: Any) -> Document:
    """Take what the last run read and did not do, since a feed or a command may not give it again.

    An item that has gone down with three runs is not taken again if it may be why they failed.
    """
    store, spec = run.runtime.store, run.job.inputs[name]
    stored = json.loads(last.result)
    undone = stored.get("left") or (stored.get("count") and last.ended != Status.OK)
    if not undone:
        return {}
    assert into.known
    if not _may_drop_items(spec, stored):
        # A person may have taken a row out on purpose, so it is only reported.
        if last.finished_at and last.ended != Status.OK and stored["format"] in _ROWS:
            keys = await asyncio.to_thread(ItemList(await store.read(blobs.unpack, stored)).keys)
            into.vanished = set(keys) - into.known.done - into.known.set_aside
        into.left_before = set(stored.get("first_left", ()))
        return {}
    stored = await store.read(blobs.unpack, stored)
    earlier = ItemList(stored | {"items": stored["items"] + stored.get("left_items", b"")})
    tries_before, tries = dict(stored.get("tries", ())), list[tuple[int, int]]()
    # With `for_each`, an item's own failures are counted, and set it aside.
    outage = last.waiting_since or any_incident((last.causes or "").splitlines())
    counts = last.finished_at is not None and not outage and name != run.job.for_each
    for number in earlier.numbers():
        item = earlier[number]
        if item.key in into.known.done or item.key in into.known.set_aside:
            continue
        tried = tries_before.get(number, 0) + (counts and number <= stored["count"])
        if tried >= items.MOST_TRIES and await _may_be_to_blame(run, last.ended, stored, item):
            into.given_up.add(item.key)
        else:
            tries.append((into.carry(item, earlier.redacted.get(number)), tried))
    into.marking = stored.get("marking") if tries else None
    by_its_file = marks.from_a_job_file(last.sensitive_reason)
    kept = f"input {name} has items that a sensitive run read" if by_its_file else None
    return {"tries": tries, "inherited": (stored.get("inherited") or kept) if tries else None}


async def _may_be_to_blame(run: JobRun, ended: str, stored: Document, item: Item) -> bool:
    if ended != Status.BLOCKED:
        # A plain prompt job finds the items that are refused. One that acts is not tried on parts.
        return run.job.prompt is None or run.job.is_agent
    # A secret may go on over many lines, so only the entries of a feed are judged one by one.
    if stored["format"] != "feed" or stored.get("marking") or stored.get("inherited"):
        return True
    text = flatten(item.value)
    return REDACTED in text or bool(await scan(text, run.caller.patterns))


async def _list_texts(
    run: JobRun, name: str, texts: Sequence[str], into: Selection, own_key: str | None = None
) -> str:
    from tiercron.runs.inputs.formats import Lister

    spec = run.job.inputs[name]
    path, key = (getattr(spec, setting, None) for setting in ("json_path", "key"))
    key = key or (None if path else own_key)
    looks_like_json = any(text.lstrip().startswith(("[", "{")) for text in texts)
    guess: Format = "json" if path or key or looks_like_json else "lines"
    kind: Format = getattr(spec, "format", None) or guess

    def add() -> None:
        lister = Lister(into, key)
        for text in texts:
            lister.add(text.encode(errors="replace"), kind, json_path=path, encoding="utf-8")

    try:
        await asyncio.to_thread(add)
    except Failed as error:
        error.args = (f"input {name}: {error}",)
        raise
    return kind


async def _file_marks(
    run: JobRun, name: str, found: ItemList, files: Sequence[Path], command: str
) -> Document:
    """An item that is a file has that file's mark. Rows and lines share their source's."""
    if command and (printed := await file_marks.printed_to(run)):
        return {"inherited": printed}
    if not found.size or not await run.runtime.store.read(marks.any_files):
        return {}

    async def why(text: str, files: Sequence[Path]) -> str | None:
        return await file_marks.of_read(run, f"input {name}", Read(text, tuple(files)), command)

    if files or command:
        values = (found[number].value for number in found.numbers())
        parts = (start_of(file, MAX_INPUT) for file in files) if files else map(_text, values)
        return {"inherited": await why(await asyncio.to_thread("\n".join, parts), files)}
    marked = []
    for number in found.numbers():
        item = found[number]
        if reason := await why(_text(item.value), [item.file] if item.file else []):
            marked.append((number, reason))
    return {"marked_items": marked}


def _text(value: object) -> str:
    return value if isinstance(value, str) else flatten(value)


async def load(run: JobRun, name: str, stored: Document, *, fresh: bool) -> str | None:
    """Give the run its list. Returns the list as text, unless the job does one item at a time."""
    job, caller = run.job, run.caller
    found = run.items.lists[name] = ItemList(stored)
    if job.inputs[name].only_new and run.row and not caller.trial and not fresh:
        keys = await asyncio.to_thread(found.keys)
        done = await run.runtime.store.read(items.done_by_others, job.name, name, keys, run.row.id)
        found.dropped = {number for number, key in enumerate(keys, 1) if key in done}
    _say_what_is_left_out(run, name, found, stored)
    if name != job.for_each and not stored.get("marking"):
        await _leave_out_blocked(run, name, found)
    _take_marks(run, name, found, stored.get("marking"))
    if name == job.for_each:
        return None
    text, masked = await as_one_text(run, name, _readable(run, name, found))
    redacting.note(run, masked, f"input {name}")
    return text


def _say_what_is_left_out(run: JobRun, name: str, found: ItemList, stored: Document) -> None:
    job = run.job
    if found.left:
        later = "left for later runs" if job.inputs[name].only_new else "left out"
        limit = "`--limit`" if run.items.limit else "`max_items`"
        run.notices.append(f"{count_of(found.left)} {later} because of {limit} (input {name})")
    if given_up := stored.get("given_up"):
        gone = f"three runs failed with them, and input {name} no longer lists them"
        run.notices.append(f"{count_of(given_up)} given up: {gone}")
    if vanished := stored.get("vanished"):
        run_id, count = vanished
        said = f"{count_of(count)} no longer in input {name}, though run {run_id} left them undone"
        run.items.vanished.append(f"{said}; `tiercron retry {run_id}` does them")
        run.notices.append(run.items.vanished[-1])
    if left_gone := stored.get("left_gone"):
        run_id, count = left_gone
        said = f"input {name} no longer lists the items that run {run_id} left for later runs"
        run.items.vanished.append(f"{said} ({count:,}); they are not stored, so list them again")
        run.notices.append(run.items.vanished[-1])
    if some_gone := stored.get("some_left_gone"):
        run_id, count = some_gone
        said = f"input {name} no longer lists at least {count} of the items"
        run.notices.append(f"{said} that run {run_id} left for later runs")
    if found.dropped:
        run.notes.append(f"{count_of(len(found.dropped))} done by another run meanwhile")
    if found.set_aside:
        run.notes.append(
            f"{count_of(found.set_aside)} set aside; see `tiercron items {quote(job.name)}`"
        )
    run.notes += (f"input {name}: {layout}" for layout in stored.get("layouts", ()))
    if found.size and (repeats := stored.get("repeats")):
        some, count = ("item", "counts") if repeats == 1 else ("items", "count")
        fix = "" if found.format == "lines" else "; give it a `key` to tell them apart"
        run.notes.append(f"{repeats:,} repeated {some} of input {name} {count} once{fix}")


async def _leave_out_blocked(run: JobRun, name: str, found: ItemList) -> None:
    """With no local model, one sensitive item would block the others as long as it is listed."""
    job, caller = run.job, run.caller
    # A secret may go on over many lines, so lines are not judged one by one.
    apart = job.prompt is not None and job.inputs[name].only_new and found.format != "lines"
    if not apart or not caller.scan or caller.sensitive_reason or found.inherited:
        return
    if private_chain(run.runtime.home.settings, run.plan.usual.chain, job.agent):
        return
    blocked: dict[int, NoLocalModel] = {}
    for number in found.numbers():
        item, _ = await redacting.masked_item(run, found, number)
        why = await run.gateway.why_sensitive(caller, flatten(item.value), job.agent, "the item")
        if number in found.redacted and not job.redacts:
            why = f"{found.redacted[number]} was in the item"
        if why and not item.fault:
            blocked[number] = NoLocalModel(why)
    if not blocked:
        return
    causes = {number: fault_of(error).cause for number, error in blocked.items()}
    failed = [ItemFailure(found[n].key, ItemStatus.BLOCKED, why) for n, why in causes.items()]
    run.items.outcomes.append(ItemOutcomes(name, (), failed))
    if len(blocked) < len(found):
        found.dropped.update(blocked)
        run.notices.append(notice := f"{count_of(len(blocked))} left out of input {name}")
        see = f"`tiercron items {quote(job.name)}` names what is left out"
        run.items.shortfall = Failed(f"{notice}: {failed[0].reason}; {see}")


def _take_marks(run: JobRun, name: str, found: ItemList, marking: str | None) -> None:
    """Mark the run by what stands around the items and, if they go in one call, by their marks."""
    caller, reasons = run.caller, []
    if found.size and caller.scan and marking:
        reasons.append(f"{marking} stands around the items of input {name}")
    if name != run.job.for_each:
        secret = next((found.redacted[n] for n in found.numbers() if n in found.redacted), None)
        if caller.scan and not run.job.redacts and secret:
            reasons.append(f"{secret} was in input {name}")
        reasons += found.inherited.values()
    caller.sensitive_reason = caller.sensitive_reason or next(iter(reasons), None)


def _readable(run: JobRun, name: str, found: ItemList) -> list[int]:
    """The items that can be read. They are done if the run ends well, and the rest have failed."""
    listed = {number: found[number] for number in found.numbers()}
    readable = [number for number, item in listed.items() if not item.fault]
    faults = [(item.key, item.fault) for item in listed.values() if item.fault]
    if run.job.inputs[name].only_new:
        failed = [ItemFailure(key, ItemStatus.FAILED, printable(why)) for key, why in faults]
        run.items.outcomes.append(ItemOutcomes(name, [listed[n].key for n in readable], failed))
    if faults and not readable:
        raise Failed(f"input {name}: {faults[0][1]}", quotes=(faults[0][1],))
    if faults:
        unread = f"{count_of(len(faults))} left out of input {name} as unreadable"
        run.items.shortfall = Failed(f"{unread}: {faults[0][1]}", quotes=(faults[0][1],))
        run.notices.append(unread)
    return readable


async def as_one_text(run: JobRun, name: str, numbers: Sequence[int]) -> tuple[str, int]:
    """These items of a list, masked and scanned, and how many findings were replaced."""
    from tiercron.runs.inputs.formats import as_text

    found = run.items.lists[name]
    each = [await redacting.masked_item(run, found, number) for number in numbers]
    values, masked = [item.value for item, _ in each], sum(count for _, count in each)
    text = await asyncio.to_thread(as_text, values, found.format)
    # As JSON, a marking no longer stands on a line of its own.
    flat = await asyncio.to_thread(flatten, values)
    if all(isinstance(value, str) for value in values):  # A private key takes many lines.
        text, more = await run.masked(text)
        flat, masked = text if more else flat, masked + more
    await run.gateway.inspect(run.caller, flat, run.job.agent, f"input {name}")
    return text, masked
