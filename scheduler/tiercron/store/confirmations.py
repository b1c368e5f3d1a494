"""Tool calls that wait for a person, and what the person has decided."""

from collections.abc import Collection, Sequence
from dataclasses import asdict

from tiercron.core.errors import UsageError
from tiercron.core.frozen import frozen
from tiercron.store import runs
from tiercron.store.connection import Connection
from tiercron.store.sql import update, upsert
from tiercron.store.tables import Confirmation, Run

_ASKED = "approved IS NULL AND asked_at IS NOT NULL"


@frozen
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
    its, named = "run_id = :run AND key = :key", {"run": call.run_id, "key": call.key}
    known = conn.row(Confirmation, f"SELECT * FROM confirmations WHERE {its}", **named)
    if known and known.digest == call.digest:
        if call.sensitive and not known.sensitive:  # It may not have been shown yet.
            conn.execute(f"UPDATE confirmations SET sensitive = TRUE WHERE {its}", **named)
        return known.approved
    undecided = asdict(call) | {"asked_at": None, "approved": None}
    upsert(conn, "confirmations", [undecided], key="run_id, key")
    return None


def denied(conn: Connection, run_id: int) -> set[str]:
    """The keys of the calls that a person has refused."""
    query = "SELECT key FROM confirmations WHERE run_id = :run AND NOT approved"
    return set(conn.column(query, run=run_id))


def to_ask(conn: Connection, run_id: int, keys: Collection[str], now: float) -> list[Confirmation]:
    """For a run that begins to wait on these calls: those that a person is now to be told of.

    None is, while an earlier message has no answer. A decision covers only what has been told.
    """
    its = "confirmations WHERE run_id = :run"
    if conn.has(f"{its} AND key IN :keys AND approved IS NOT NULL", run=run_id, keys=keys):
        _wake(conn, run_id, now)  # It was decided while the run was at work on something else.
        return []
    if conn.has(f"{its} AND {_ASKED}", run=run_id):
        return []
    query = "UPDATE confirmations SET asked_at = :now WHERE run_id = :run AND approved IS NULL"
    conn.execute(query, run=run_id, now=now)
    return waiting(conn, run_id)


def waiting(conn: Connection, run_id: int) -> list[Confirmation]:
    query = f"SELECT * FROM confirmations WHERE run_id = :run AND {_ASKED}"
    found = conn.rows(Confirmation, query, run=run_id)
    return sorted(found, key=lambda call: [part.zfill(9) for part in call.key.split("/")])


def unanswered(conn: Connection) -> list[tuple[Run, int]]:
    """The unfinished runs that have asked a person, each with how many calls it asks about."""
    asked = f"SELECT run_id, count(*) FROM confirmations WHERE {_ASKED} GROUP BY run_id"
    counts = dict(conn.tuples(asked))
    found = runs.summaries(conn, f"id IN :ids AND {runs.OPEN} ORDER BY id", ids=counts)
    return [(run, counts[run.id]) for run in found]


def later_question(conn: Connection, run_id: int) -> list[Confirmation]:
    """The calls that wait, if the run has had an answer about others before."""
    answered = conn.has("confirmations WHERE run_id = :run AND approved IS NOT NULL", run=run_id)
    return waiting(conn, run_id) if answered else []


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
    query = f"UPDATE confirmations SET approved = :approved WHERE run_id = :run AND {_ASKED}"
    conn.execute(query, run=run_id, approved=approved)
    update(conn, "runs", run_id, {"reason": "a person has answered, and it is about to go on"})
    _wake(conn, run_id, now)
    return calls


def _wake(conn: Connection, run_id: int, now: float) -> None:
    held = f"id = :id AND {runs.UNOWNED} AND wake_at IS NOT NULL"
    conn.execute(f"UPDATE runs SET wake_at = :now WHERE {held}", id=run_id, now=now)


def forget_ended(conn: Connection) -> None:
    """A decision holds only until its run ends, and a call's arguments are not kept longer."""
    still_open = f"SELECT id FROM runs WHERE {runs.OPEN}"
    conn.execute(f"DELETE FROM confirmations WHERE run_id NOT IN ({still_open})")
