"""Templates, and the words and marks that they are given."""

from collections.abc import Mapping
from datetime import datetime, tzinfo
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from tiercron.alerts.notices import affected
from tiercron.core.clock import span, wall
from tiercron.core.counting import counted
from tiercron.core.redaction import printable
from tiercron.failover.incident_texts import in_words
from tiercron.failover.overview import EVERY_KEY
from tiercron.store import wording
from tiercron.store.reports import usage_of
from tiercron.store.tables import Run
from tiercron.web import prose
from tiercron.web.night import STATES, Cell, state_of


def _as_text(value: object) -> object:
    """Every value goes through here, and is escaped afterwards."""
    if value is None:
        return ""
    plain = isinstance(value, str) and not isinstance(value, Markup)
    return printable(str(value)) if plain else value


def _code_spans(text: str) -> Markup:
    """Messages quote commands and settings in backticks."""
    parts = Markup.escape(printable(text)).split("`")
    if len(parts) % 2 == 0:
        return Markup("`").join(parts)
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if n % 2 else part for n, part in enumerate(parts))


def _when(instant: float, now: float, zone: tzinfo) -> str:
    then, today = datetime.fromtimestamp(instant, zone), datetime.fromtimestamp(now, zone)
    near = {-1: "yesterday", 0: "today", 1: "tomorrow"}.get((then.date() - today.date()).days)
    day = near or then.strftime("%a %d %b" if then.year == today.year else "%d %b %Y")
    return f"{day} {then.hour:02}:{then.minute:02}"


# A page has hundreds of marks, and a template takes ten times as long over each.
_MARKS = {
    state: f'<a class="mark {state}" href="/runs/%d" title="{state}, %s"></a>' for state in STATES
}


def _lane(cells: Mapping[int, Cell], hours: list[str]) -> Markup:
    marks = (
        _MARKS[cell.state] % (cell.run_id, hour) if (cell := cells.get(n)) else "<i></i>"
        for n, hour in enumerate(hours)
    )
    return Markup("".join(marks))


def _strip(runs: list[Run]) -> Markup:
    return Markup("".join(_MARKS[state_of(run)] % (run.id, f"run {run.id}") for run in runs))


_templates = Environment(
    loader=PackageLoader("tiercron.web"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    affected=affected,
    batch_state=wording.batch_state,
    code_spans=_code_spans,
    counted=counted,
    formatted=prose.formatted,
    cost_caveat=wording.cost_caveat,
    counts_in_words=wording.counts_in_words,
    destinations=wording.destinations,
    grouped="{:,}".format,
    in_words=in_words,
    item_counts=wording.item_counts,
    known_cost=wording.known_cost,
    lane=_lane,
    message_state=wording.message_state,
    money=wording.money,
    outcome_words=wording.outcome_words,
    short_time=wording.short_time,
    span=span,
    state=state_of,
    status_notes=wording.status_notes,
    strip=_strip,
    total_cost=wording.total_cost,
    usage_of=usage_of,
    wall=wall,
    when=_when,
)
_templates.globals["EVERY_KEY"] = EVERY_KEY


def page(name: str, now: float, zone: tzinfo, values: Mapping[str, Any]) -> Response:
    html = _templates.get_template(f"{name}.html").render(values, now=now, zone=zone)
    return HTMLResponse(html.encode(errors="replace"))  # A file's name may be no valid Unicode.


@cache
def _file(name: str) -> bytes:
    return (files("tiercron.web") / "static" / name).read_bytes()


def asset(name: str, media_type: str) -> Response:
    return Response(_file(name), media_type=media_type)
