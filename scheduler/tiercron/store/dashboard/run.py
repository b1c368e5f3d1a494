"""Reads for a run's page."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Integer,
    bindparam,
    case,
    func,
    literal_column,
    select,
)

from tiercron.core.outcomes import ITEM_STEPS, OPENING, OUTPUT, StepStatus
from tiercron.store.blobs import unpack
from tiercron.store.reports import Total
from tiercron.store.runs import SUMMARY
from tiercron.store.sql import rows
from tiercron.store.steps import OF_AN_ITEM, VERSION
from tiercron.store.tables import Run, attempts, runs, steps


def _unless_sensitive(name: str) -> ColumnElement[str]:
    start = func.substr(runs.c[name], 1, bindparam("most", type_=Integer))
    return case((runs.c.sensitive_reason.is_(None), start)).label(name)


_SHOWN = select(
    *(column for column in SUMMARY if column.name != "title"),
    _unless_sensitive("title"),
    _unless_sensitive("output"),
).where(runs.c.id == bindparam("run"))


def run_to_show(conn: Connection, run_id: int, most_chars: int) -> Run | None:
    """A sensitive run's title and output never leave the database."""
    found = rows(Run, conn.execute(_SHOWN, {"run": run_id, "most": most_chars}))
    return found[0] if found else None


_CHARGES = select(
    case((attempts.c.step.startswith(ITEM_STEPS), ITEM_STEPS), else_=attempts.c.step).label("part"),
    func.count(),
    func.sum(attempts.c.input_tokens).cast(BigInteger),
    func.sum(attempts.c.output_tokens).cast(BigInteger),
    func.coalesce(func.sum(attempts.c.cost_usd), 0),
    # Earlier formats stored no assumption.
    func.count(
        case(
            (attempts.c.assumed_usd.is_not(None), 1),
            (attempts.c.cost_usd.is_(None) & (attempts.c.input_tokens > 0), 1),
        )
    ),
    func.coalesce(func.sum(attempts.c.assumed_usd), 0),
)
_BY_STEP = _CHARGES.where(attempts.c.run_id == bindparam("run")).group_by(literal_column("part"))


def costs_by_step(conn: Connection, run_id: int) -> dict[str, Total]:
    """The steps of all items count as one, whose key is ITEM_STEPS."""
    return {row.part: Total(*row) for row in conn.execute(_BY_STEP, {"run": run_id})}


class ItemStep(NamedTuple):
    key: str
    status: str
    digest: str | None
    sensitive_reason: str | None
    started_at: float
    seconds: float
    failure: str | None
    """The packed result of a step that failed."""


_ITS = steps.c.run_id == bindparam("run"), steps.c.version == VERSION
_ITEM_STEPS = select(
    *steps.c[ItemStep._fields[:-1]], case((steps.c.status == StepStatus.FAILED, steps.c.result))
).where(
    *_ITS,
    OF_AN_ITEM,
    steps.c.key.endswith(OUTPUT)
    | steps.c.key.endswith(OPENING)
    | steps.c.sensitive_reason.is_not(None),
)


def item_steps(conn: Connection, run_id: int) -> list[ItemStep]:
    """Those that tell how far each item has come, and whether it is sensitive."""
    return list(map(ItemStep._make, conn.execute(_ITEM_STEPS, {"run": run_id}).all()))


_ANSWERS = select(steps.c.key, steps.c.result).where(
    *_ITS, steps.c.status == StepStatus.OK, steps.c.key.in_(bindparam("keys", expanding=True))
)


def item_answers(conn: Connection, run_id: int, numbers: Sequence[int]) -> dict[int, str]:
    """For up to some thousands of items. Raises ValueError if an answer cannot be read."""
    keys = {f"{ITEM_STEPS}{number}/{OUTPUT}": number for number in numbers}
    found = conn.execute(_ANSWERS, {"run": run_id, "keys": list(keys)}).all()
    return {keys[key]: unpack(conn, json.loads(result)["text"]) for key, result in found}
