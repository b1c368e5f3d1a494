"""Reads for a run's page."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from tiercron.core.outcomes import ITEM_STEPS, OPENING, OUTPUT
from tiercron.store.blobs import unpack
from tiercron.store.connection import Connection
from tiercron.store.reports import Total
from tiercron.store.sql import whole_sums
from tiercron.store.steps import OF_AN_ITEM, VERSION
from tiercron.store.tables import Run


def run_to_show(conn: Connection, run_id: int, most_chars: int) -> Run | None:
    """A sensitive run's title and output never leave the database."""
    query = f"""
        SELECT {Run.columns_but("title", "output")},
            CASE WHEN sensitive_reason IS NULL THEN substr(title, 1, :most) END AS title,
            CASE WHEN sensitive_reason IS NULL THEN substr(output, 1, :most) END AS output
        FROM runs WHERE id = :id
    """
    return conn.row(Run, query, id=run_id, most=most_chars)


def costs_by_step(conn: Connection, run_id: int) -> dict[str, Total]:
    """The steps of all items count as one, whose key is ITEM_STEPS."""
    # Earlier formats stored no assumption.
    query = f"""
        SELECT CASE WHEN step LIKE '{ITEM_STEPS}%' THEN '{ITEM_STEPS}' ELSE step END AS part,
            count(*), {whole_sums("input_tokens", "output_tokens")}, coalesce(sum(cost_usd), 0),
            count(*) FILTER (
                WHERE assumed_usd IS NOT NULL OR cost_usd IS NULL AND input_tokens > 0
            ),
            coalesce(sum(assumed_usd), 0)
        FROM attempts WHERE run_id = :run GROUP BY part
    """
    return {row[0]: Total(*row) for row in conn.execute(query, run=run_id)}


class ItemStep(NamedTuple):
    key: str
    status: str
    digest: str | None
    sensitive_reason: str | None
    started_at: float
    seconds: float
    failure: str | None
    """The packed result of a step that failed."""


_ITS = f"steps WHERE run_id = :run AND version = {VERSION}"


def item_steps(conn: Connection, run_id: int) -> list[ItemStep]:
    """Those that tell how far each item has come, and whether it is sensitive."""
    query = f"""
        SELECT {", ".join(ItemStep._fields[:-1])}, CASE WHEN status = 'failed' THEN result END
        FROM {_ITS} AND {OF_AN_ITEM}
            AND (key LIKE '%{OUTPUT}' OR key LIKE '%{OPENING}' OR sensitive_reason IS NOT NULL)
    """
    return list(map(ItemStep._make, conn.execute(query, run=run_id)))


def item_answers(conn: Connection, run_id: int, numbers: Sequence[int]) -> dict[int, str]:
    """Raises ValueError if an answer cannot be read."""
    keys = {f"{ITEM_STEPS}{number}/{OUTPUT}": number for number in numbers}
    query = f"SELECT key, result FROM {_ITS} AND status = 'ok' AND key IN :keys"
    found = conn.tuples(query, run=run_id, keys=keys.keys())
    return {keys[key]: unpack(conn, json.loads(result)["text"]) for key, result in found}
