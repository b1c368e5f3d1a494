"""From the results of a job with `for_each` to the messages that carry them."""

import asyncio
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from tiercron.config.job import Destination, FileDelivery, HttpDelivery
from tiercron.core.counting import counted
from tiercron.core.frozen import frozen
from tiercron.core.items import ItemResult
from tiercron.runs import templates
from tiercron.runs.delivery import readable, run_delivery
from tiercron.runs.delivery.http_delivery import RequestMaker, storable
from tiercron.runs.delivery.item_files import ItemFile, with_distinct_paths
from tiercron.runs.delivery.rows import Row, RowMaker, as_json
from tiercron.runs.delivery.run_delivery import Delivery
from tiercron.runs.job_run import JobRun
from tiercron.store.outbox import NewMessage

_MOST_SINGLE_MESSAGES = 20
"""For each target of `deliver_each`. A run's further items share one message."""
_MOST_IN_A_MESSAGE = 1000
_ADDS_BETWEEN_PAUSES = 256


@frozen
class _Entry:
    key: str
    output: Any
    sensitive: bool
    delivered: bool


class ItemDeliveries:
    """Takes results in the source's order. Only `finish` has any effect on the run."""

    def __init__(self, run: JobRun) -> None:
        self._run, self._job, self._variables = run, run.job, run.variables()
        job = run.job
        self._files = [to for to in job.deliver if isinstance(to, FileDelivery)]
        self._row_files = [
            (maker, ItemFile(to, maker)) for to in self._files if (maker := self._maker(to))
        ]
        self._each_file = [
            (to, self._maker(to)) for to in job.deliver_each if isinstance(to, FileDelivery)
        ]
        self._each_http = [
            RequestMaker(run, to) for to in job.deliver_each if isinstance(to, HttpDelivery)
        ]
        self._keeps_entries = (
            bool(job.approve or job.title)
            or any(map(_needs_entries, job.deliver))
            or any(isinstance(to, str) for to in job.deliver_each)
        )
        self._entries = io.BytesIO()
        """A line of JSON for each result that passed, which is far smaller than its objects."""
        self._requests: list[NewMessage] = []
        self._own_files: list[tuple[str, NewMessage]] = []
        self._shared_files: dict[tuple[int, str], ItemFile] = {}
        self._written_before: set[str] = set()
        self._added = self._passed = self._sensitive = self._sensitive_and_new = 0

    def _maker(self, to: FileDelivery) -> RowMaker | None:
        return RowMaker(to, self._job.json_schema, keyed=True) if to.has_rows else None

    async def add(self, result: ItemResult) -> None:
        """Raises Failed, and keeps nothing of the item, if a template or a path fails for it."""
        job, sensitive = self._job, result.sensitive or bool(self._run.caller.sensitive_reason)
        self._added += 1
        if self._added % _ADDS_BETWEEN_PAUSES == 0:
            await asyncio.sleep(0)
        output = result.output
        values = {**self._variables, "item": result.item, "key": result.key, "output": output}
        if job.deliver_if and not templates.holds(job.deliver_if, values):
            return
        if not self._passed:  # A refused path should stop the run before it has cost much.
            for to in self._files:
                if not templates.mentions(to.file, "output"):
                    await run_delivery.file_path(self._run, to, self._variables)
        rows = [
            (file, maker.row(values))
            for maker, file in self._row_files
            if not (result.delivered and file.to.append)
        ]
        if job.deliver_each:
            await self._add_each(result, values, sensitive)
        for file, row in rows:
            file.add(row, sensitive)
        if self._keeps_entries:
            entry = json.dumps([result.key, output, sensitive, result.delivered])
            self._entries.write(entry.encode() + b"\n")
        self._passed += 1
        self._sensitive += sensitive
        self._sensitive_and_new += sensitive and not result.delivered

    async def _add_each(
        self, result: ItemResult, values: Mapping[str, Any], sensitive: bool
    ) -> None:
        run = self._run
        paths = [await run_delivery.file_path(run, to, values) for to, _ in self._each_file]
        if result.delivered:
            self._written_before.update(path.casefold() for path in paths)
            return
        contents: list[Row | str] = [
            maker.row(values) if maker else result.text for _, maker in self._each_file
        ]
        self._requests += [
            requests.message(values, sensitive)
            for requests in self._each_http
            if requests.to.trusted or not sensitive
        ]
        # Nothing below can fail.
        for index, (to, maker) in enumerate(self._each_file):
            file = ItemFile(to, maker)
            if to.append:
                file = self._shared_files.setdefault((index, paths[index]), file)
            file.add(contents[index], sensitive)
            if not to.append:
                self._own_files.append((result.key, file.message(run, paths[index], run.job.name)))

    async def finish(self) -> Delivery:
        """Raises Blocked if the approval task does not agree, and Failed if a template fails."""
        run, job = self._run, self._job
        if self._added and not self._passed and job.deliver_if:
            run.notes.append(run_delivery.FILTERED)
        if not self._passed or run.caller.trial:
            return Delivery()
        if job.approve:
            await self._require_approval()
        title = await self._title()
        messages = await self._file_messages(title)
        messages += await asyncio.to_thread(lambda: list(self._other_messages(title)))
        for requests in self._each_http:
            if not requests.to.trusted:
                self._note_left_out(requests.origin, self._sensitive_and_new)
        return Delivery(title, (*messages, *self._requests))

    def _kept(self, *, sensitive: bool = True, delivered: bool = True) -> Iterator[_Entry]:
        """The results that passed `deliver_if`, with or without those of these two kinds."""
        for line in io.BytesIO(self._entries.getvalue()):
            entry = _Entry(*json.loads(line))
            if (sensitive or not entry.sensitive) and (delivered or not entry.delivered):
                yield entry

    def _with_output(self, entries: Iterable[_Entry]) -> dict[str, Any]:
        return {**self._variables, "output": [{"key": e.key, "output": e.output} for e in entries]}

    async def _require_approval(self) -> None:
        """The task judges all the results, so one sensitive item keeps it on a local model."""
        caller, text = self._run.caller, await asyncio.to_thread(_as_text, self._kept())
        for_this_call = self._sensitive and not caller.sensitive_reason
        if for_this_call:
            caller.sensitive_reason = "the approval task reads a sensitive item"
        try:
            await run_delivery.require_approval(self._run, text)
        finally:
            if for_this_call:
                caller.sensitive_reason = None

    async def _title(self) -> str:
        """Every target sees it, so it is made of sensitive items only if the whole run is so."""
        run, marked = self._run, bool(self._run.caller.sensitive_reason)
        if not run.job.title:
            return run.job.name
        entries = self._kept(sensitive=marked)
        if run.job.title == "auto":
            text = _as_text(islice(entries, _MOST_IN_A_MESSAGE))
            return await run_delivery.title_of(run, text, self._variables)
        values = await asyncio.to_thread(self._with_output, entries)
        if not values["output"] and templates.mentions(run.job.title, "output"):
            return run.job.name
        return storable(await run_delivery.title_of(run, "", values))

    async def _file_messages(self, title: str) -> list[NewMessage]:
        run, messages = self._run, list[NewMessage]()
        row_files = (file for _, file in self._row_files)
        for to in self._files:
            file = next(row_files) if to.has_rows else await asyncio.to_thread(self._text_file, to)
            if file.count:
                named = templates.mentions(to.file, "output")
                values = self._with_output(self._kept()) if named else self._variables
                path = await run_delivery.file_path(run, to, values)
                messages.append(await asyncio.to_thread(file.message, run, path, title))
        messages += (f.message(run, path, title) for (_, path), f in self._shared_files.items())
        taken = self._written_before | {(message.path or "").casefold() for message in messages}
        own, renamed = with_distinct_paths(self._own_files, taken)
        if renamed:
            what = f"{_items(renamed)} named the same file as another"
            run.notes.append(f"{what}, and got a name with a suffix")
        return messages + own

    def _text_file(self, to: FileDelivery) -> ItemFile:
        file, listed = ItemFile(to, None), to.file.lower().endswith(".json")
        for e in self._kept(delivered=not to.append):
            if listed:
                before = ",\n" if file.count else "[\n"
                file.add(before + as_json({"key": e.key, "output": e.output}), e.sensitive)
            else:
                file.add(readable.entry(e.key, e.output) + "\n\n", e.sensitive)
        if listed:
            file.add("\n]\n", sensitive=False)
        return file

    def _other_messages(self, title: str) -> Iterator[NewMessage]:
        for to in self._job.deliver:
            if isinstance(to, HttpDelivery):
                yield from self._request(to)
            elif isinstance(to, str):
                yield from self._to_target(to, title, singly=False)
        for to in self._job.deliver_each:
            if isinstance(to, str):
                yield from self._to_target(to, title, singly=True)

    def _request(self, to: HttpDelivery) -> Iterator[NewMessage]:
        requests, replaces = RequestMaker(self._run, to), to.method == "PUT"
        sensitive = self._sensitive if replaces else self._sensitive_and_new
        if self._run.caller.sensitive_reason and not to.trusted:
            self._note_left_out(requests.origin, self._passed)
            return
        left_out = 0 if to.trusted else sensitive
        self._note_left_out(requests.origin, left_out)
        values = self._with_output(self._kept(sensitive=to.trusted, delivered=replaces))
        if values["output"]:
            yield requests.message(values, sensitive > left_out, left_out)

    def _to_target(self, name: str, title: str, *, singly: bool) -> Iterator[NewMessage]:
        run, markdown = self._run, self._job.json_schema is None
        target = run.runtime.home.settings.targets.get(name)
        trusted = bool(target and target.trusted)

        def message(title: str, text: str, sensitive: bool, *notes: str) -> NewMessage:
            title, text = storable(title), storable(text)
            made = run_delivery.to_person(run, name, title, text, notes, markdown=markdown)
            return replace(made, sensitive=sensitive)

        if run.caller.sensitive_reason and not trusted:
            yield message(title, "", True)  # The outbox says where to read it instead.
            return
        entries, notes = self._kept(sensitive=trusted, delivered=not singly), []
        for e in islice(entries, _MOST_SINGLE_MESSAGES if singly else 0):
            if text := readable.text(e.output):
                yield message(f"{title}: {' '.join(e.key.split())[:100]}", text, e.sensitive)
        shown = list(islice(entries, _MOST_IN_A_MESSAGE))
        where = f"`tiercron show {run.caller.run_id}`"
        if more := sum(1 for _ in entries):
            notes.append(f"And {more:,} more: see {where}.")
        if left_out := 0 if trusted else self._sensitive_and_new if singly else self._sensitive:
            notes.append(f"Left out as sensitive: {_items(left_out)}. See {where}.")
            self._note_left_out(name, left_out)
        if shown or notes:
            title += f": {len(shown) + more:,} more" if singly and shown else ""
            text = _as_text(shown, markdown=markdown)
            yield message(title, text, any(e.sensitive for e in shown), *notes)

    def _note_left_out(self, name: str, count: int) -> None:
        note = f"left out for {name}, which is not `trusted`: {_items(count, 'sensitive ')}"
        if count and note not in self._run.notes:
            self._run.notes.append(note)


def _needs_entries(to: Destination) -> bool:
    return not (isinstance(to, FileDelivery) and to.has_rows) or templates.mentions(
        to.file, "output"
    )


def _as_text(entries: Iterable[_Entry], *, markdown: bool = False) -> str:
    return "\n\n".join(readable.entry(e.key, e.output, markdown=markdown) for e in entries)


def _items(count: int, kind: str = "") -> str:
    return counted(count, f"{kind}item")
