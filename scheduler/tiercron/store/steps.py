"""Store, read, copy and forget the steps of runs."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import field

from tiercron.core.frozen import field_names, frozen
from tiercron.core.outcomes import (
    ACTION,
    ITEM_STEPS,
    OPENING,
    TURNS,
    CallOutcome,
    StepKind,
    StepStatus,
)
from tiercron.store.blobs import Document, Packer, unpack
from tiercron.store.connection import Connection
from tiercron.store.sql import insert_new, upsert
from tiercron.store.tables import Run, Step

VERSION = 1
"""Of a step's request and result."""


@frozen
class NewStep:
    key: str
    number: int
    kind: StepKind
    status: StepStatus
    digest: str | None
    sensitive_reason: str | None
    started_at: float
    seconds: float
    request: str
    result: str
    blobs: Mapping[str, bytes] = field(repr=False)
    version: int = VERSION
    replaces: bool = False
    """The run has a step with this key already."""


_COLUMNS = [name for name in field_names(NewStep) if name not in ("blobs", "replaces")]
_HASH = re.compile(r"[0-9a-f]{64}")


def given(key: str, result: Document, now: float) -> NewStep:
    """An input that a run starts with, such as a webhook's body. It blocks for a large one."""
    new: dict[str, bytes] = {}
    packed = Packer().pack(result, new)
    return NewStep(key, 0, StepKind.INPUT, StepStatus.OK, None, None, now, 0, "{}", packed, new)


def put(conn: Connection, new: Sequence[tuple[int, NewStep]]) -> None:
    """Store steps under their runs' ids. The caller sets each run's `has_steps`."""
    values = [
        {name: getattr(step, name) for name in _COLUMNS}
        | {"run_id": run_id, "size": len(step.request) + len(step.result)}
        for run_id, step in new
    ]
    replaced = [
        (
            run_id,
            _blobs_named(conn, run_id, step.key) - {*_HASH.findall(step.request + step.result)},
        )
        for run_id, step in new
        if step.replaces
    ]
    upsert(conn, "steps", values, key="run_id, key")
    used = [(run_id, *blob) for run_id, step in new for blob in step.blobs.items()]
    insert_new(conn, "run_blobs", [{"run_id": run_id, "hash": name} for run_id, name, _ in used])
    contents = [{"hash": name, "size": len(data), "data": data} for _, name, data in used]
    insert_new(conn, "blobs", contents)
    for run_id, hashes in replaced:
        _release(conn, run_id, hashes)


def _blobs_named(conn: Connection, run_id: int, key: str | None = None) -> set[str]:
    """The hashes in one step, or in all. A search of the text works for steps of any version."""
    query = "SELECT request, result FROM steps WHERE run_id = :run"
    found = conn.execute(query if key is None else f"{query} AND key = :key", run=run_id, key=key)
    return {name for step in found for part in step for name in _HASH.findall(part)}


def _release(conn: Connection, run_id: int, hashes: set[str] | None = None) -> None:
    """Of these blobs, or of all the run's, let go those that none of its steps names any more."""
    its = "run_blobs WHERE run_id = :run"
    if hashes is None:
        hashes = set(conn.column(f"SELECT hash FROM {its}", run=run_id))
    if hashes and (unnamed := hashes - _blobs_named(conn, run_id)):
        conn.execute(f"DELETE FROM {its} AND hash IN :hashes", run=run_id, hashes=unnamed)
        _delete_unused(conn, unnamed)


def _delete_unused(conn: Connection, hashes: Collection[str]) -> None:
    unused = "NOT EXISTS (SELECT 1 FROM run_blobs WHERE run_blobs.hash = blobs.hash)"
    if hashes:
        conn.execute(f"DELETE FROM blobs WHERE hash IN :hashes AND {unused}", hashes=hashes)


def save(conn: Connection, batch: list[tuple[int, str | None, Sequence[NewStep]]]) -> list[bool]:
    """Store the steps of each run that is still under the same claim, and say which were."""
    query = """
        SELECT id, claim, has_steps, interruptions, interruptions_at_item FROM runs WHERE id IN :ids
    """
    found = conn.rows(Run, query, ids={item[0] for item in batch})
    held = {(run.id, run.claim): run for run in found}
    ours = [(run, step) for item in batch if (run := held.get(item[:2])) for step in item[2]]
    put(conn, [(run.id, step) for run, step in ours])
    _set_has_steps(conn, {run.id for run, _ in ours if not run.has_steps}, True)
    if progressed := {
        run.id
        for run, step in ours
        if run.interruptions > (run.interruptions_at_item or 0) and _is_progress(step)
    }:
        note = "UPDATE runs SET interruptions_at_item = interruptions WHERE id IN :ids"
        conn.execute(note, ids=progressed)
    return [item[:2] in held for item in batch]


def _is_progress(step: NewStep) -> bool:
    """An item's answer or an agent's turn. What has failed may be asked again at the next start."""
    answers = step.kind == StepKind.MODEL and step.status == StepStatus.OK
    return answers and step.key.startswith((ITEM_STEPS, TURNS))


def has_acted(conn: Connection, run_id: int) -> bool:
    """Whether the run's agent has begun a tool call that is not read-only."""
    return acted_on(conn, run_id) is not None


def acted_on(conn: Connection, run_id: int) -> str | None:
    """None if it has not acted. Else the digest of its `for_each` list, or "" without one."""
    actions = f"steps WHERE run_id = :run AND digest = '{ACTION}' AND status != 'waiting'"
    if (key := conn.value(f"SELECT key FROM {actions} LIMIT 1", run=run_id)) is None:
        return None
    opening = named(conn, run_id, key.partition(TURNS)[0] + OPENING)
    return ((opening and opening.digest) or "").partition(":")[2]


def mark_unknown(conn: Connection, run_id: int) -> None:
    """End the actions that were cut short, so that the agent goes on without doing them again."""
    query = f"""
        UPDATE steps SET status = 'ok', result = :result
        WHERE run_id = :run AND digest = '{ACTION}' AND status IN ('started', 'failed')
    """
    result = json.dumps({"outcome": CallOutcome.UNKNOWN, "text": ""})
    conn.execute(query, run=run_id, result=result)


def give(conn: Connection, run_id: int, new: Sequence[NewStep]) -> None:
    """For a run that is made in this transaction."""
    if new:
        put(conn, [(run_id, step) for step in new])
        _set_has_steps(conn, [run_id], True)


OF_AN_ITEM = f"steps.key LIKE '{ITEM_STEPS}%'"
_SUMMARY = Step.columns_but("request")


def summaries(conn: Connection, run_id: int, where: str, /, **values: object) -> list[Step]:
    """A run's steps without their requests. `where` may end in an order and a limit."""
    query = f"SELECT {_SUMMARY} FROM steps WHERE run_id = :run AND {where}"
    return conn.rows(Step, query, run=run_id, **values)


def named(conn: Connection, run_id: int, key: str) -> Step | None:
    return next(iter(summaries(conn, run_id, "key = :key", key=key)), None)


def of_run(conn: Connection, run_id: int, *, with_items: bool = True) -> list[Step]:
    """In order, without their requests."""
    which = "TRUE" if with_items else f"NOT {OF_AN_ITEM}"
    return summaries(conn, run_id, f"{which} ORDER BY number")


def of_items(conn: Connection, run_id: int) -> Iterator[Step]:
    """In no useful order, and a page at a time: there may be very many."""
    after, last = f"{OF_AN_ITEM} AND key > :last ORDER BY key LIMIT 2000", ""
    while page := summaries(conn, run_id, after, last=last):
        yield from page
        last = page[-1].key


def whole(conn: Connection, run_id: int, key: str) -> tuple[Document, Document]:
    """A step's request and result. Raises ValueError if they cannot be read."""
    query = "SELECT * FROM steps WHERE run_id = :run AND key = :key"
    if not (step := conn.row(Step, query, run=run_id, key=key)):
        raise ValueError("it is no longer kept")
    if step.version != VERSION:
        raise ValueError(f"it has version {step.version}")
    return unpack(conn, json.loads(step.request)), unpack(conn, json.loads(step.result))


def copy(conn: Connection, source: int, target: int, keys: Sequence[str]) -> None:
    """Give a new run some steps of an earlier one."""
    if not keys:
        return
    for table, columns, which in (
        ("steps", Step.columns_but("run_id"), "key IN :keys"),
        ("run_blobs", "hash", "TRUE"),
    ):
        query = f"""
            INSERT INTO {table} (run_id, {columns})
            SELECT :target, {columns} FROM {table} WHERE run_id = :source AND {which}
        """
        conn.execute(query, source=source, target=target, keys=keys)
    _release(conn, target)
    _set_has_steps(conn, [target], True)


def pin_inputs(conn: Connection, run_id: int) -> None:
    """Let the run's inputs stand, whatever the job now says of where they come from."""
    query = "UPDATE steps SET digest = NULL WHERE run_id = :run AND kind = 'input'"
    conn.execute(query, run=run_id)


def drop(conn: Connection, run_id: int, keys: Sequence[str]) -> None:
    if keys:
        conn.execute(
            "DELETE FROM steps WHERE run_id = :run AND key IN :keys", run=run_id, keys=keys
        )
        _release(conn, run_id)


def drop_claimed(conn: Connection, run_id: int, claim: str | None, keys: Sequence[str]) -> None:
    if conn.value("SELECT claim FROM runs WHERE id = :id", id=run_id) == claim:
        drop(conn, run_id, keys)


def forget(conn: Connection, run_ids: Sequence[int]) -> None:
    """Delete these runs' steps, and the blobs that no other run has."""
    if run_ids:
        conn.execute("DELETE FROM steps WHERE run_id IN :ids", ids=run_ids)
        freed = conn.column(
            "DELETE FROM run_blobs WHERE run_id IN :ids RETURNING hash", ids=run_ids
        )
        _delete_unused(conn, set(freed))
        _set_has_steps(conn, run_ids, False)


def _set_has_steps(conn: Connection, run_ids: Collection[int], value: bool) -> None:
    if run_ids:
        conn.execute(
            "UPDATE runs SET has_steps = :value WHERE id IN :ids", ids=run_ids, value=value
        )


_FINISHED = "has_steps AND finished_at IS NOT NULL"
# Trials and skipped runs are counted apart, so that they do not push out last night's inputs.
# A webhook's body cannot be read again, so it stays for `retry` until a run has dealt with it.
_KIND = """CASE
    WHEN trial THEN 'trial'
    WHEN trigger = 'webhook' AND status != 'ok' AND (status != 'skipped' OR digest IS NULL)
        THEN 'unhandled'
    WHEN status = 'skipped' THEN 'skipped'
    ELSE 'other'
END"""
_SURPLUS = f"""
    SELECT id FROM (
        SELECT id, {_KIND} AS kind, row_number() OVER (
            PARTITION BY job, {_KIND} ORDER BY finished_at DESC, id DESC
        ) AS place
        FROM runs WHERE {_FINISHED} AND job IN :jobs
    ) AS ranked
    WHERE place > :keep AND (kind != 'unhandled' OR :keep = 0)
"""


def surplus(conn: Connection, counts: Mapping[str, int]) -> list[int]:
    """The finished runs with steps beyond so many of each job's."""
    by_count = defaultdict(list)
    for job, count in counts.items():
        by_count[count].append(job)
    return [
        run_id
        for count, jobs in by_count.items()
        for run_id in conn.column(_SURPLUS, jobs=jobs, keep=count)
    ]


def keep_last(conn: Connection, counts: Mapping[str, int]) -> None:
    """Keep the steps of only so many of each job's finished runs."""
    forget(conn, surplus(conn, counts))


def forget_finished(conn: Connection, run_ids: Sequence[int]) -> None:
    """For ids from an earlier transaction: `retry` may have opened one of them again."""
    forget(conn, conn.column(f"SELECT id FROM runs WHERE id IN :ids AND {_FINISHED}", ids=run_ids))


_WEIGHED_AT_ONCE = 500


def stored_bytes(conn: Connection) -> int:
    sizes = (conn.value(f"SELECT sum(size) FROM {table}") for table in ("blobs", "steps"))
    return sum(int(size or 0) for size in sizes)


def keep_within(conn: Connection, most_bytes: int) -> None:
    """Forget the steps of the oldest finished runs, until a hundredth of the limit is free.

    That is the room for what is stored before this is called again.
    """
    goal = most_bytes - most_bytes // 100
    if (excess := stored_bytes(conn) - goal) <= 0:
        return
    # A run that could not fit even alone must not push out all the others.
    if too_large := _too_large(conn, goal):
        forget_finished(conn, too_large)
        held = "hash IN (SELECT hash FROM run_blobs WHERE run_id IN :ids)"
        aside = conn.value(f"SELECT sum(size) FROM blobs WHERE {held}", ids=too_large)
        excess = stored_bytes(conn) - int(aside or 0) - goal
    oldest = conn.column(f"SELECT id FROM runs WHERE {_FINISHED} ORDER BY finished_at, id")
    for start in range(0, len(oldest), _WEIGHED_AT_ONCE):
        chosen = []
        for run_id, freed in _freed_by(conn, oldest[start : start + _WEIGHED_AT_ONCE]).items():
            if excess > 0:
                chosen.append(run_id)
                excess -= freed
        forget(conn, chosen)
        if excess <= 0:
            return


def _too_large(conn: Connection, most_bytes: int) -> list[int]:
    """Only large blobs are added up, which spares a join of all the small ones."""
    query = """
        SELECT run_id FROM run_blobs WHERE hash IN (SELECT hash FROM blobs WHERE size > :large)
        GROUP BY run_id HAVING sum((SELECT size FROM blobs WHERE hash = run_blobs.hash)) > :most
    """
    return conn.column(query, large=most_bytes // 1000, most=most_bytes)


def _freed_by(conn: Connection, run_ids: Sequence[int]) -> dict[int, int]:
    """The bytes that forgetting each run frees, in this order. A shared blob goes with the last."""
    freed = dict.fromkeys(run_ids, 0)
    own = "SELECT run_id, sum(size) FROM steps WHERE run_id IN :ids GROUP BY run_id"
    for run_id, size in conn.execute(own, ids=run_ids):
        freed[run_id] = int(size)
    only_theirs = """
        SELECT run_id, hash, size FROM run_blobs JOIN blobs USING (hash)
        WHERE run_id IN :ids AND NOT EXISTS (
            SELECT 1 FROM run_blobs AS other
            WHERE other.hash = blobs.hash AND other.run_id NOT IN :ids
        )
    """
    place = {run_id: index for index, run_id in enumerate(run_ids)}
    in_order = sorted(conn.execute(only_theirs, ids=run_ids), key=lambda row: place[row[0]])
    for run_id, size in {name: (run_id, size) for run_id, name, size in in_order}.values():
        freed[run_id] += size
    return freed
