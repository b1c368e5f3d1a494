"""When a provider refuses one call about many new items, find those to blame and go on without.

The list is halved until each refused item stands alone. A half that is answered is not asked
about again, so the search pays for each item once at most.
"""

from dataclasses import replace

from tiercron.core.errors import Failed, NotNow
from tiercron.core.items import Item, count_of
from tiercron.core.outcomes import OUTPUT, ItemStatus
from tiercron.failover.call import Refused
from tiercron.routing.privacy import find
from tiercron.runs import prompt
from tiercron.runs.inputs import list_inputs
from tiercron.runs.inputs.formats.quoting import quoted
from tiercron.runs.items.item_tally import fault_of
from tiercron.runs.job_run import JobRun
from tiercron.runs.steps import digest_of
from tiercron.store.blobs import Document
from tiercron.store.items import ItemFailure

MOST_CALLS = 24
"""Enough to find one item among 4,096. What is not judged by then is left for the next run."""
_MOST_NAMED = 5

_Place = tuple[str, int]
"""An item's input, and its number there."""


def _is_refusal(error: Failed) -> bool:
    return isinstance(error, Refused) and not isinstance(error, NotNow)


async def output_without_them(run: JobRun, digest: str, error: Failed) -> Document:
    """The output for the items that are not refused. Raises `error` if no item is to blame."""
    lists = {
        name: found for name, found in run.items.lists.items() if run.job.inputs[name].only_new
    }
    places = [(n, k) for n, found in lists.items() for k in found.numbers() if not found[k].fault]
    if not places or not _is_refusal(error):
        raise error
    search = _Search(run, digest, list(lists))
    if isinstance(await search.ask([]), Failed):
        raise error
    await search.split(places)
    good = [place for part in search.answered for place in part]
    result = await search.ask(good, final=True) if good else error
    if isinstance(result, Failed) and good:  # Only together are they refused, as for their length.
        result = await search.ask(good := max(search.answered, key=len), final=True)
    shortfall = _record(run, good, search.refused, len(places), error)
    if isinstance(result, Failed):
        raise shortfall or result
    run.items.shortfall = shortfall or run.items.shortfall
    return result


class _Search:
    def __init__(self, run: JobRun, digest: str, names: list[str]) -> None:
        self._run, self._digest, self._names = run, digest, names
        self._notes, self._calls = run.notes.copy(), 0
        self.answered: list[list[_Place]] = []
        self.refused: dict[_Place, Failed] = {}

    async def ask(self, places: list[_Place], *, final: bool = False) -> Document | Failed:
        """The job's own call with only these items. It is a step, so it is paid for once.

        Only the `final` answer is checked, since one about few items or none may well be unfit.
        """
        run = self._run
        checked = final and bool(run.job.expect or run.job.json_schema is not None)
        key = f"{OUTPUT}/{digest_of(places)[:8]}{'-checked' * checked}"
        for name in self._names:
            numbers = [number for its, number in places if its == name]
            text, _ = await list_inputs.as_one_text(run, name, numbers)
            run.inputs[name] = text or "(no items)"
        run.notes = self._notes.copy()
        try:
            return await prompt.output(run, self._digest, key, checked=checked)
        except Failed as error:
            if not _is_refusal(error):
                raise
            return error

    async def split(self, places: list[_Place]) -> None:
        middle = len(places) // 2
        for half in places[:middle], places[middle:]:
            if not half or self._calls == MOST_CALLS:
                continue
            self._calls += 1
            if not isinstance(result := await self.ask(half), Failed):
                self.answered.append(half)
            elif len(half) == 1:
                self.refused[half[0]] = result
            else:
                await self.split(half)


def _record(
    run: JobRun, good: list[_Place], refused: dict[_Place, Failed], total: int, error: Failed
) -> Failed | None:
    """Mark only the good items as done, and return what the run has to say of the others."""
    lists, sensitive = run.items.lists, bool(run.caller.sensitive_reason)
    causes = {place: fault_of(why, sensitive=sensitive).detail for place, why in refused.items()}
    for index, outcomes in enumerate(run.items.outcomes):
        found = lists[outcomes.input]
        done = [found[number].key for name, number in good if name == outcomes.input]
        aside = [
            ItemFailure(found[number].key, ItemStatus.FAILED, cause, for_good=True)
            for (name, number), cause in causes.items()
            if name == outcomes.input
        ]
        run.items.outcomes[index] = replace(outcomes, done=done, failed=[*outcomes.failed, *aside])
    told, names = [], [_name(run, lists[name][number]) for name, number in refused]
    if refused:
        run.notices.append(notice := f"{count_of(len(refused))} set aside as refused by the model")
        more = " and more" * (len(names) > _MOST_NAMED)
        told.append(f"{notice}: {', '.join(names[:_MOST_NAMED])}{more}")
    if left := total - len(good) - len(refused):
        run.notices.append(notice := f"{count_of(left)} left for the next run")
        told.append(f"{notice}, since the whole list was refused")
    if not told:
        return None
    return Failed(f"{'; '.join(told)} ({error})", quotes=(*names, *error.quotes))


def _name(run: JobRun, item: Item) -> str:
    """Its title, or else its key. Neither is safe as it is: `redact` masks only what is sent."""
    title = item.value.get("title") if isinstance(item.value, dict) else None
    name = str(title or item.key)
    return "(not shown)" if find(name, run.caller.patterns) else quoted(name)
