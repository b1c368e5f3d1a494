"""A prompt job: fit its inputs to the model, and make the call."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from tiercron.config.job import UrlInput
from tiercron.core.errors import Failed, NotNow
from tiercron.core.messages import Hop, Image, Message, Request
from tiercron.core.outcomes import OUTPUT
from tiercron.core.tokens import likely_tokens
from tiercron.failover.call import Answer, Call, TooLong, Unanswered
from tiercron.providers import pricing, shared_text
from tiercron.routing.side_tasks import blind
from tiercron.runs import templates
from tiercron.runs.expectations import answer_check
from tiercron.runs.job_run import JobRun, Send, answer_document
from tiercron.store.blobs import Document

_MOST_SHRINKS = 5
_FIRST_GUESS = 24_000
"""Tokens to shrink to when a model of unknown context has refused a longer request."""
_SHORT = 300
"""Characters. So short a prompt adds nothing that matters to what is cached."""


def build_call(run: JobRun) -> Call:
    job = run.job
    images = (value for value in run.inputs.values() if isinstance(value, Image))
    text = run.prepared.plain_prompt or templates.build_prompt(job.prompt or "", run.variables())
    if not text.strip():
        raise Failed("the prompt is empty; `when: nonempty` skips a run that has no input")
    messages = [Message("user", (text, *images))]
    if job.system:
        messages.insert(0, Message("system", (templates.render(job.system, run.variables()),)))
    wanted = run.prepared.json_format
    request = Request(tuple(messages), job.params, json=wanted, shared=_shared(run, text))
    return Call(request, run.plan.usual.chain, job.timeout, job.agent, check=answer_check(run))


def _shared(run: JobRun, text: str) -> int | None:
    """How much of an item's prompt the other items have too; None if even the system's differs."""
    job = run.job
    if not (run.item and job.for_each) or len(run.items.lists[job.for_each]) < 2:
        return None
    if templates.names_item(job.system or ""):
        return None
    if len(text) < _SHORT:
        return 0
    values = {name: value for name, value in run.variables().items() if name not in run.item}
    values["inputs"].pop(job.for_each, None)
    start = templates.shared_start(job.prompt or "", values).rstrip()
    return len(start) if text.startswith(start) else 0


async def output(run: JobRun, digest: str, key: str = OUTPUT, *, checked: bool = True) -> Document:
    """Unless `checked`, the answer need not meet `json_schema` and `expect`."""
    ask = answer_of if checked else _unchecked_answer_of
    result = await run.model_step(key, digest, partial(ask, run))
    run.notes += result.get("notes", [])
    return result


async def _unchecked_answer_of(run: JobRun, send: Send) -> Document:
    return await answer_of(run, lambda call: send(replace(call, check=None)))


async def opening(run: JobRun) -> tuple[Request, list[str]]:
    """An agent's prompt, fitted to its first model with room left to work in; and notes on that."""
    with _for_this_call(run) as notes:
        call = build_call(run)
        first = (await run.gateway.chain_for(run.caller, call))[0]
        if any(call.request.images()) and blind(run.runtime.home.settings, first):
            await _describe_images(run)
            call = build_call(run)
        if run.job.overflow == "compress":
            room = await room_at(run, first) or 2 * _FIRST_GUESS
            if (excess := _size(call) - room // 2) > 0:
                await _shrink(run, excess)
                call = build_call(run)
    return call.request, notes


async def extract(run: JobRun) -> None:
    for name, spec in run.job.inputs.items():
        if isinstance(spec, UrlInput) and spec.extract and name not in run.extracted:
            run.inputs[name] = await run.side_tasks.extract(
                str(run.inputs[name]), spec.extract, name
            )


async def answer_of(run: JobRun, send: Send) -> Document:
    send = partial(_send_item, run, send) if run.item else send
    if run.job.overflow == "fail" and Image not in map(type, run.inputs.values()):
        return answer_document(await _fitted(run, send, build_call(run))) | {"notes": []}
    with _for_this_call(run) as notes:
        answer = await _ask(run, send)
    return answer_document(answer) | {"notes": notes}


async def _send_item(run: JobRun, send: Send, call: Call) -> Answer:
    # A sensitive item goes to a local model, and writes nothing that the others could read.
    if run.caller.sensitive_reason or not shared_text.is_long(call.request):
        return await send(call)
    return await run.items.first_call.after_the_first(partial(send, call))


@contextmanager
def _for_this_call(run: JobRun) -> Iterator[list[str]]:
    """Inputs are described and compressed for one call alone, since a resumed run skips it."""
    read, item, notes = run.inputs.copy(), run.item.copy(), list[str]()
    try:
        yield notes
        for name, value in read.items():
            if run.inputs[name] is not value:
                described = f"image {name} was described in words"
                notes.append(
                    described if isinstance(value, Image) else f"input {name} was compressed"
                )
        if run.item != item:
            notes.append("an item was compressed")
    finally:
        run.inputs, run.item = read, item


async def _ask(run: JobRun, send: Send) -> Answer:
    call = build_call(run)
    if any(call.request.images()):
        settings, chain = (
            run.runtime.home.settings,
            await run.gateway.chain_for(run.caller, call),
        )
        seeing = tuple(hop for hop in chain if not blind(settings, hop))
        if chain[0] in seeing:
            try:
                return await _fitted(run, send, replace(call, chain=seeing))
            except (NotNow, Unanswered) as error:
                if seeing == chain or (isinstance(error, NotNow) and error.waits_for):
                    raise
        await _describe_images(run)
        call = build_call(run)
    return await _fitted(run, send, call)


async def _describe_images(run: JobRun) -> None:
    for name, value in run.inputs.items():
        if isinstance(value, Image):
            run.inputs[name] = await run.side_tasks.describe(value, name)


async def _fitted(run: JobRun, send: Send, call: Call) -> Answer:
    if run.job.overflow == "fail":
        try:
            return await send(call)
        except TooLong as error:
            error.args = (f"{error}; `overflow: compress` shrinks long inputs",)
            raise
    room = await room_at(run, (await run.gateway.chain_for(run.caller, call))[0])
    for left in reversed(range(_MOST_SHRINKS)):
        if room and (excess := _size(call) - room) > 0:
            await _shrink(run, excess)
            call = replace(build_call(run), chain=call.chain)
        try:
            return await send(call)
        except TooLong:
            if not left:
                raise
            room = min(_size(call) // 2, room or _FIRST_GUESS)
    raise AssertionError("unreachable")


async def room_at(run: JobRun, hop: Hop) -> int | None:
    """The tokens of input that the model can take and still answer."""
    settings = run.runtime.home.settings
    await pricing.warm(settings, hop)
    if not (window := pricing.context_window(settings, hop)):
        return None
    return int(window * 0.9) - int(run.job.params.get("max_tokens") or min(window // 8, 4096))


def _size(call: Call) -> int:
    return sum(map(likely_tokens, call.request.texts()))


async def _shrink(run: JobRun, excess: int) -> None:
    """Share the room evenly; what a short input leaves over goes to the longer ones."""
    item = run.item.get("item")
    if isinstance(item, dict):
        item = run.item["item"] = dict(item)
    # Each text by its name, with where it is kept.
    places: dict[str, tuple[dict[str, Any], str]] = {n: (run.inputs, n) for n in run.inputs}
    if isinstance(item, dict):
        places |= {f"item.{number}": (item, field) for number, field in enumerate(item, 1)}
    elif run.item:
        places["item"] = run.item, "item"
    texts = {name: holder[key] for name, (holder, key) in places.items()}
    sizes = {name: likely_tokens(text) for name, text in texts.items() if isinstance(text, str)}
    room = sum(sizes.values()) - excess
    for done, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
        share = room // (len(sizes) - done)
        if sizes[name] > share:
            (holder, key), purpose = places[name], run.job.prompt or ""
            holder[key] = await run.side_tasks.compress(texts[name], share, purpose, name)
        room -= min(sizes[name], share)
