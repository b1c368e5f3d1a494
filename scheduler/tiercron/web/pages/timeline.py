"""A run's steps, each with its place in the run's time and with its cost."""

from collections.abc import Mapping
from typing import NamedTuple

from tiercron.core.outcomes import DELIVERED, ITEM_STEPS, Status, StepStatus
from tiercron.store.reports import Total
from tiercron.store.run_details import RunDetails
from tiercron.web.pages.items import Items

_NARROWEST = 0.8


class Span(NamedTuple):
    key: str
    kind: str
    status: str
    at: float
    seconds: float
    cost: Total | None
    left: float = 0
    width: float = 0
    """Both in percent of the time from the first step's start to the last one's end."""


def spans(
    details: RunDetails, items: Items | None, costs: Mapping[str, Total], now: float
) -> list[Span]:
    """The steps of all items share one span."""
    run, found = details.run, []
    for step in details.steps:
        status, seconds = step.status, step.seconds
        if status == StepStatus.STARTED:
            status = Status.FAILED if run.finished_at else Status.RUNNING
            seconds = max(0, (run.finished_at or now) - step.started_at)
        if step.key != DELIVERED:
            about = step.key, step.kind, status, step.started_at, seconds
            found.append(Span(*about, costs.get(step.key)))
    if items and items.began:
        times = items.began, items.ended - items.began
        found.append(Span("all items", "model", run.status, *times, costs.get(ITEM_STEPS)))
    if not found:
        return []
    first = min(span.at for span in found)
    whole = max(span.at + span.seconds for span in found) - first or 1

    def placed(span: Span) -> Span:
        width = max(100 * span.seconds / whole, _NARROWEST)
        left = min(100 * (span.at - first) / whole, 100 - width)
        return span._replace(left=round(left, 2), width=round(width, 2))

    return sorted(map(placed, found), key=lambda span: span.at)
