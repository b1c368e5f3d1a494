"""Store, read, copy and forget the steps of runs."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import (
    ColumnElement,
    Connection,
    and_,
    bindparam,
    case,
    delete,
    exists,
    func,
    insert,
    literal,
    select,
    text,
    update,
)

from tiercron.core.outcomes import (
    ACTION,
    ITEM_STEPS,
    OPENING,
    TURNS,
    CallOutcome,
    Status,
    StepKind,
    StepStatus,
    Trigger,
)
from tiercron.store.blobs import Document, Packer, unpack
from tiercron.store.sql import chunks, insert_new, rows, upsert
from tiercron.store.tables import Step, blobs, run_blobs, runs, steps

VERSION = 1
"""Of a step's request and result."""


@dataclass(frozen=True, slots=True)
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


_COLUMNS = [name for name in NewStep.__slots__ if name not in ("blobs", "replaces")]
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
    upsert(conn, steps, values)
    used = [(run_id, *blob) for run_id, step in new for blob in step.blobs.items()]
    insert_new(conn, run_blobs, [{"run_id": run_id, "hash": name} for run_id, name, _ in used])
    insert_new(
        conn, blobs, [{"hash": name, "size": len(data), "data": data} for _, name, data in used]
    )
    for run_id, hashes in replaced:
        _release(conn, run_id, hashes)


def _blobs_named(conn: Connection, run_id: int, key: str | None = None) -> set[str]:
    """The hashes in one step, or in all. A search of the text works for steps of any version."""
    query = select(steps.c.request, steps.c.result).where(steps.c.run_id == run_id)
    found = conn.execute(query if key is None else query.where(steps.c.key == key))
    return {name for step in found for part in step for name in _HASH.findall(part)}


def _release(conn: Connection, run_id: int, hashes: set[str] | None = None) -> None:
    """Of these blobs, or of all the run's, let go those that none of its steps names any more."""
    its = run_blobs.c.run_id == run_id
    if hashes is None:
        hashes = set(conn.scalars(select(run_blobs.c.hash).where(its)))
    if hashes:
        for some in chunks(list(hashes - _blobs_named(conn, run_id))):
            conn.execute(delete(run_blobs).where(its, run_blobs.c.hash.in_(some)))
            _delete_unused(conn, some)


def _delete_unused(conn: Connection, hashes: Collection[str]) -> None:
    unused = ~exists().where(run_blobs.c.hash == blobs.c.hash)
    for some in chunks(list(hashes)):
        conn.execute(delete(blobs).where(blobs.c.hash.in_(some), unused))


_THESE_RUNS = runs.c.id.in_(bindparam("ids", expanding=True))
_NEWLY_INTERRUPTED = runs.c.interruptions > func.coalesce(runs.c.interruptions_at_item, 0)
_CLAIMS = select(
    runs.c.id, runs.c.claim, runs.c.has_steps, _NEWLY_INTERRUPTED.label("interrupted")
).where(_THESE_RUNS)
_NOTE_ITEM = update(runs).where(_THESE_RUNS).values(interruptions_at_item=runs.c.interruptions)


def save(conn: Connection, batch: list[tuple[int, str | None, Sequence[NewStep]]]) -> list[bool]:
    """Store the steps of each run that is still under the same claim, and say which were."""
    run_ids = list({item[0] for item in batch})
    found = (conn.execute(_CLAIMS, {"ids": ids}) for ids in chunks(run_ids))
    held = {(row.id, row.claim): row for result in found for row in result}
    ours = [(row, step) for item in batch if (row := held.get(item[:2])) for step in item[2]]
    put(conn, [(row.id, step) for row, step in ours])
    _set_has_steps(conn, list({row.id for row, _ in ours if not row.has_steps}), True)
    for ids in chunks(list({row.id for row, s in ours if row.interrupted and _is_progress(s)})):
        conn.execute(_NOTE_ITEM, {"ids": ids})
    return [item[:2] in held for item in batch]


def _is_progress(step: NewStep) -> bool:
    """An item's answer or an agent's turn. What has failed may be asked again at the next start."""
    answers = step.kind == StepKind.MODEL and step.status == StepStatus.OK
    return answers and step.key.startswith((ITEM_STEPS, TURNS))


_AN_ACTION = select(steps.c.key).where(
    steps.c.run_id == bindparam("run"),
    steps.c.digest == ACTION,
    steps.c.status != StepStatus.WAITING,
)


def has_acted(conn: Connection, run_id: int) -> bool:
    """Whether the run's agent has begun a tool call that is not read-only."""
    return acted_on(conn, run_id) is not None


def acted_on(conn: Connection, run_id: int) -> str | None:
    """None if it has not acted. Else the digest of its `for_each` list, or "" without one."""
    if (key := conn.scalar(_AN_ACTION.limit(1), {"run": run_id})) is None:
        return None
    its = steps.c.run_id == run_id, steps.c.key == key.partition(TURNS)[0] + OPENING
    return (conn.scalar(select(steps.c.digest).where(*its)) or "").partition(":")[2]


def mark_unknown(conn: Connection, run_id: int) -> None:
    """End the actions that were cut short, so that the agent goes on without doing them again."""
    cut_short = steps.c.status.in_([StepStatus.STARTED, StepStatus.FAILED])
    its = update(steps).where(steps.c.run_id == run_id, steps.c.digest == ACTION, cut_short)
    result = json.dumps({"outcome": CallOutcome.UNKNOWN, "text": ""})
    conn.execute(its.values(status=StepStatus.OK, result=result))


def give(conn: Connection, run_id: int, new: Sequence[NewStep]) -> None:
    """For a run that is made in this transaction."""
    if new:
        put(conn, [(run_id, step) for step in new])
        _set_has_steps(conn, [run_id], True)


SUMMARY = select(*(column for column in steps.c if column.name != "request"))
OF_AN_ITEM = steps.c.key.startswith(ITEM_STEPS)


def of_run(conn: Connection, run_id: int, *, with_items: bool = True) -> list[Step]:
    """In order, without their requests."""
    query = SUMMARY.where(steps.c.run_id == run_id).order_by(steps.c.number)
    return rows(Step, conn.execute(query if with_items else query.where(~OF_AN_ITEM)))


def of_items(conn: Connection, run_id: int) -> Iterator[Step]:
    """In no useful order, and a page at a time: there may be very many."""
    query = SUMMARY.where(steps.c.run_id == run_id, OF_AN_ITEM).order_by(steps.c.key).limit(2000)
    last = ""
    while page := rows(Step, conn.execute(query.where(steps.c.key > last))):
        yield from page
        last = page[-1].key


def whole(conn: Connection, run_id: int, key: str) -> tuple[Document, Document]:
    """A step's request and result. Raises ValueError if they cannot be read."""
    step = conn.execute(select(steps).where(steps.c.run_id == run_id, steps.c.key == key)).one()
    if step.version != VERSION:
        raise ValueError(f"it has version {step.version}")
    return unpack(conn, json.loads(step.request)), unpack(conn, json.loads(step.result))


def copy(conn: Connection, source: int, target: int, keys: Sequence[str]) -> None:
    """Give a new run some steps of an earlier one."""
    columns = [literal(target) if column.name == "run_id" else column for column in steps.c]
    for some in chunks(keys):
        chosen = select(*columns).where(steps.c.run_id == source, steps.c.key.in_(some))
        conn.execute(insert(steps).from_select(list(steps.c), chosen))
    if keys:
        used = select(literal(target), run_blobs.c.hash).where(run_blobs.c.run_id == source)
        conn.execute(insert(run_blobs).from_select(list(run_blobs.c), used))
        _release(conn, target)
        _set_has_steps(conn, [target], True)


def pin_inputs(conn: Connection, run_id: int) -> None:
    """Let the run's inputs stand, whatever the job now says of where they come from."""
    its = steps.c.run_id == run_id, steps.c.kind == StepKind.INPUT
    conn.execute(update(steps).where(*its).values(digest=None))


def drop(conn: Connection, run_id: int, keys: Sequence[str]) -> None:
    for some in chunks(keys):
        conn.execute(delete(steps).where(steps.c.run_id == run_id, steps.c.key.in_(some)))
    if keys:
        _release(conn, run_id)


def drop_claimed(conn: Connection, run_id: int, claim: str | None, keys: Sequence[str]) -> None:
    if conn.scalar(select(runs.c.claim).where(runs.c.id == run_id)) == claim:
        drop(conn, run_id, keys)


def forget(conn: Connection, run_ids: Sequence[int]) -> None:
    """Delete these runs' steps, and the blobs that no other run has."""
    for ids in chunks(run_ids):
        conn.execute(delete(steps).where(steps.c.run_id.in_(ids)))
        freed = delete(run_blobs).where(run_blobs.c.run_id.in_(ids)).returning(run_blobs.c.hash)
        _delete_unused(conn, set(conn.scalars(freed)))
    _set_has_steps(conn, run_ids, False)


def _set_has_steps(conn: Connection, run_ids: Sequence[int], value: bool) -> None:
    for ids in chunks(run_ids):
        conn.execute(update(runs).where(runs.c.id.in_(ids)).values(has_steps=value))


# SQLite uses a partial index only for a query that repeats its condition word for word.
_FINISHED = and_(text("runs.has_steps"), runs.c.finished_at.is_not(None))
# A webhook's body cannot be read again, so it stays for `retry` until a run has dealt with it.
_UNHANDLED = and_(
    runs.c.trigger == Trigger.WEBHOOK,
    runs.c.status != Status.OK,
    (runs.c.status != Status.SKIPPED) | runs.c.digest.is_(None),
)
# Trials and skipped runs are counted apart, so that they do not push out last night's inputs.
_GROUP = case((runs.c.trial, 1), (_UNHANDLED, 3), (runs.c.status == Status.SKIPPED, 2), else_=0)
_RANKED = (
    select(
        runs.c.id,
        _GROUP.label("kind"),
        func.row_number()
        .over(
            partition_by=(runs.c.job, _GROUP),
            order_by=(runs.c.finished_at.desc(), runs.c.id.desc()),
        )
        .label("rank"),
    )
    .where(_FINISHED, runs.c.job.in_(bindparam("jobs", expanding=True)))
    .subquery()
)
_SURPLUS = select(_RANKED.c.id).where(
    _RANKED.c.rank > bindparam("keep"), (_RANKED.c.kind != 3) | (bindparam("keep") == 0)
)


def surplus(conn: Connection, counts: Mapping[str, int]) -> list[int]:
    """The finished runs with steps beyond so many of each job's."""
    by_count = defaultdict(list)
    for job, count in counts.items():
        by_count[count].append(job)
    return [
        run_id
        for count, jobs in by_count.items()
        for some in chunks(jobs)
        for run_id in conn.scalars(_SURPLUS, {"jobs": some, "keep": count})
    ]


def keep_last(conn: Connection, counts: Mapping[str, int]) -> None:
    """Keep the steps of only so many of each job's finished runs."""
    forget(conn, surplus(conn, counts))


def forget_finished(conn: Connection, run_ids: Sequence[int]) -> None:
    """For ids from an earlier transaction: `retry` may have opened one of them again."""
    forget(conn, list(conn.scalars(select(runs.c.id).where(runs.c.id.in_(run_ids), _FINISHED))))


def _total(column: ColumnElement[int]) -> ColumnElement[int]:
    return select(func.coalesce(func.sum(column), 0)).scalar_subquery()


_STORED = select(_total(blobs.c.size) + _total(steps.c.size))
_OLDEST_FIRST = select(runs.c.id).where(_FINISHED).order_by(runs.c.finished_at, runs.c.id)
_WEIGHED_AT_ONCE = 500


def stored_bytes(conn: Connection) -> int:
    return int(conn.scalar(_STORED) or 0)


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
        held = select(run_blobs.c.hash).where(run_blobs.c.run_id.in_(too_large))
        aside = conn.scalar(select(func.sum(blobs.c.size)).where(blobs.c.hash.in_(held)))
        excess = stored_bytes(conn) - int(aside or 0) - goal
    oldest = conn.scalars(_OLDEST_FIRST).all()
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
    large = select(blobs.c.hash).where(blobs.c.size > most_bytes // 1000)
    size = select(blobs.c.size).where(blobs.c.hash == run_blobs.c.hash).scalar_subquery()
    query = select(run_blobs.c.run_id).where(run_blobs.c.hash.in_(large.correlate(None)))
    return list(
        conn.scalars(query.group_by(run_blobs.c.run_id).having(func.sum(size) > most_bytes))
    )


def _freed_by(conn: Connection, run_ids: Sequence[int]) -> dict[int, int]:
    """The bytes that forgetting each run frees, in this order. A shared blob goes with the last."""
    freed = dict.fromkeys(run_ids, 0)
    own = select(steps.c.run_id, func.sum(steps.c.size)).where(steps.c.run_id.in_(run_ids))
    for run_id, size in conn.execute(own.group_by(steps.c.run_id)):
        freed[run_id] = int(size)
    other = run_blobs.alias()
    only_theirs = ~exists().where(other.c.hash == blobs.c.hash, other.c.run_id.not_in(run_ids))
    used = select(run_blobs.c.run_id, blobs.c.hash, blobs.c.size).where(
        run_blobs.c.run_id.in_(run_ids), run_blobs.c.hash == blobs.c.hash, only_theirs
    )
    place = {run_id: index for index, run_id in enumerate(run_ids)}
    in_order = sorted(conn.execute(used), key=lambda row: place[row.run_id])
    for last in {row.hash: row for row in in_order}.values():
        freed[last.run_id] += last.size
    return freed
