"""The stored answers that `compare` works from, and what it found."""

from collections.abc import Mapping
from typing import Any

from tiercron.core.outcomes import OUTPUT, StepStatus
from tiercron.store import steps as stored_steps
from tiercron.store.connection import Connection
from tiercron.store.runs import HAS_OUTPUT, summaries
from tiercron.store.sql import has_table, upsert
from tiercron.store.tables import Evidence, Run, Step


def runs_with_cases(conn: Connection, job: str) -> list[Run]:
    """Newest first. A replay only repeats another run's inputs."""
    answered = f"job = :job AND has_steps AND {HAS_OUTPUT} AND trigger != 'replay'"
    return summaries(conn, f"{answered} ORDER BY id DESC", job=job)


def _is_answer(step: Step) -> bool:
    readable = step.status == StepStatus.OK and step.version == stored_steps.VERSION
    return readable and '"model":' in step.result  # The job may once have run a command.


def output_step(conn: Connection, run_id: int) -> Step | None:
    step = stored_steps.named(conn, run_id, OUTPUT)
    return step if step and _is_answer(step) else None


def item_outputs(conn: Connection, run_id: int) -> list[tuple[int, Step]]:
    """Each answered item's number and step."""
    found = ((step.key.split("/", 2), step) for step in stored_steps.of_items(conn, run_id))
    return [(int(key[1]), step) for key, step in found if key[2] == OUTPUT and _is_answer(step)]


def save(conn: Connection, found: Mapping[str, Any]) -> None:
    upsert(conn, "evidence", [found], key="job, model")


def of_job(conn: Connection, job: str) -> list[Evidence]:
    return conn.rows(Evidence, "SELECT * FROM evidence WHERE job = :job ORDER BY model", job=job)


def is_kept(conn: Connection) -> bool:
    """False for a database of an older format that has been opened without upgrading it."""
    return has_table(conn, "evidence")
