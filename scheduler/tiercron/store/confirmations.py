"""Tool calls that wait for a person, and what the person has decided."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, delete, exists, func, select, update

from tiercron.core.errors import UsageError
from tiercron.store import runs
from tiercron.store.sql import rows, upsert
from tiercron.store.tables import Confirmation, Run, confirmations
from tiercron.store.tables import runs as runs_table

_UNDECIDED = confirmations.c.approved.is_(None)
_ASKED = _UNDECIDED & confirmations.c.asked_at.is_not(None)


@dataclass(frozen=True, slots=True)
class NewConfirmation:
    run_id: int
    key: str
    digest: str
    tool: str
    arguments: str
    sensitive: bool
    why: str = ""


def decision(conn: Connection, call: NewConfirmation) -> bool | None:
    """None if there is none yet. A call that is new is stored, to be asked about."""
    its = confirmations.c.run_id == call.run_id, confirmations.c.key == call.key
    known = conn.execute(select(confirmations).where(*its)).first()
    if known and known.digest == call.digest:
        if call.sensitive and not known.sensitive:  # It may not have been shown yet.
            conn.execute(update(confirmations).where(*its).values(sensitive=True))
        approved: bool | None = known.approved
        return approved
    upsert(conn, confirmations, [asdict(call) | {"asked_at": None, "approved": None}])
    return None


def denied(conn: Connection, run_id: int) -> set[str]:
    """The keys of the calls that a person has refused."""
    its = confirmations.c.run_id == run_id, confirmations.c.approved.is_(False)
    return set(conn.scalars(select(confirmations.c.key).where(*its)))


def to_ask(conn: Connection, run_id: int, keys: Collection[str], now: float) -> list[Confirmation]:
    """For a run that begins to wait on these calls: those that a person is now to be told of.

    None is, while an earlier message has no answer. A decision covers only what has been told.
    """
    its = confirmations.c.run_id == run_id
    known = rows(Confirmation, conn.execute(select(confirmations).where(its)))
    if any(call.key in keys and call.approved is not None for call in known):
        _wake(conn, run_id, now)  # It was decided while the run was at work on something else.
        return []
    if conn.scalar(select(exists().where(its, _ASKED))):
        return []
    conn.execute(update(confirmations).where(its, _UNDECIDED).values(asked_at=now))
    return waiting(conn, run_id)


def waiting(conn: Connection, run_id: int) -> list[Confirmation]:
    query = select(confirmations).where(confirmations.c.run_id == run_id, _ASKED)
    found = rows(Confirmation, conn.execute(query))
    return sorted(found, key=lambda call: [part.zfill(9) for part in call.key.split("/")])


def unanswered(conn: Connection) -> list[tuple[Run, int]]:
    """The unfinished runs that have asked a person, each with how many calls it asks about."""
    asked = select(confirmations.c.run_id, func.count()).where(_ASKED)
    counts = dict(conn.execute(asked.group_by(confirmations.c.run_id)).all())
    its = runs_table.c.id.in_(select(confirmations.c.run_id).where(_ASKED))
    found = conn.execute(select(*runs.SUMMARY).where(its, runs.OPEN).order_by(runs_table.c.id))
    return [(run, counts[run.id]) for run in rows(Run, found) if run.id in counts]


def later_question(conn: Connection, run_id: int) -> list[Confirmation]:
    """The calls that wait, if the run has had an answer about others before."""
    answered = exists().where(confirmations.c.run_id == run_id, ~_UNDECIDED)
    return waiting(conn, run_id) if conn.scalar(select(answered)) else []


def decide(
    conn: Connection, run_id: int, approved: bool, now: float, shown: Sequence[Confirmation] = ()
) -> list[Confirmation]:
    """Decide on all the calls that the run has asked about, and let it go on.

    If the person has just been `shown` them, they must still be the same.
    """
    run, calls = runs.get(conn, run_id), waiting(conn, run_id)
    if run.finished_at is not None:
        raise UsageError(f"run {run_id} has already ended: {run.status}")
    if not calls:
        raise UsageError(f"run {run_id} is {run.status}, and has no call that waits for a person")
    if shown and shown != calls:
        raise UsageError(
            f"run {run_id} asks about other calls by now; see `tiercron show {run_id}`"
        )
    if run.deadline <= now:
        again = f"`tiercron cancel {run_id}`, then `tiercron retry {run_id}`, asks again"
        raise UsageError(f"the deadline of run {run_id} has passed, which denies its call; {again}")
    these = update(confirmations).where(confirmations.c.run_id == run_id, _ASKED)
    conn.execute(these.values(approved=approved))
    _wake(conn, run_id, now)
    return calls


def _wake(conn: Connection, run_id: int, now: float) -> None:
    held = runs_table.c.id == run_id, runs.UNOWNED, runs_table.c.wake_at.is_not(None)
    conn.execute(update(runs_table).where(*held).values(wake_at=now))


def forget_ended(conn: Connection) -> None:
    """A decision holds only until its run ends, and a call's arguments are not kept longer."""
    still_open = select(runs_table.c.id).where(runs.OPEN)
    conn.execute(delete(confirmations).where(confirmations.c.run_id.not_in(still_open)))
