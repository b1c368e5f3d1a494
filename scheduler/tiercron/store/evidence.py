"""The stored answers that `compare` works from, and what it found."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, inspect, select

from tiercron.core.outcomes import OUTPUT, WITH_OUTPUT, StepStatus, Trigger
from tiercron.store import steps as stored_steps
from tiercron.store.runs import SUMMARY
from tiercron.store.sql import rows, upsert
from tiercron.store.tables import Evidence, Run, Step, evidence, runs, steps


def runs_with_cases(conn: Connection, job: str) -> list[Run]:
    """Newest first. A replay only repeats another run's inputs."""
    answered = runs.c.status.in_(WITH_OUTPUT), runs.c.trigger != Trigger.REPLAY
    query = select(*SUMMARY).where(runs.c.job == job, runs.c.has_steps, *answered)
    return rows(Run, conn.execute(query.order_by(runs.c.id.desc())))


def _is_answer(step: Step) -> bool:
    readable = step.status == StepStatus.OK and step.version == stored_steps.VERSION
    return readable and '"model":' in step.result  # The job may once have run a command.


def output_step(conn: Connection, run_id: int) -> Step | None:
    query = stored_steps.SUMMARY.where(steps.c.run_id == run_id, steps.c.key == OUTPUT)
    return next(filter(_is_answer, rows(Step, conn.execute(query))), None)


def item_outputs(conn: Connection, run_id: int) -> list[tuple[int, Step]]:
    """Each answered item's number and step."""
    found = ((step.key.split("/", 2), step) for step in stored_steps.of_items(conn, run_id))
    return [(int(key[1]), step) for key, step in found if key[2] == OUTPUT and _is_answer(step)]


def save(conn: Connection, found: Mapping[str, Any]) -> None:
    upsert(conn, evidence, [found])


def of_job(conn: Connection, job: str) -> list[Evidence]:
    query = select(evidence).where(evidence.c.job == job).order_by(evidence.c.model)
    return rows(Evidence, conn.execute(query))


def is_kept(conn: Connection) -> bool:
    """False for a database of an older format that has been opened without upgrading it."""
    return inspect(conn).has_table(evidence.name)
