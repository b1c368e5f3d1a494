"""Messages and files that must go out."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, insert, select, update

from tiercron.store import marks
from tiercron.store.sql import chunks, first_row, rows
from tiercron.store.tables import OutboxMessage, outbox, runs

FILES = ""
"""The `target` of a delivery to a file."""

OVERTAKEN = "a later one went through in its place"
WRITTEN_LATER = "a later slot has written this file"
"""Two reasons for dropping a message that lose nothing."""

UNSENT = outbox.c.sent_at.is_(None)
_GIVEN_UP = ~UNSENT & outbox.c.request.is_not(None)
SUMMARY = [column for column in outbox.c if column.name not in ("body", "request")]


class Append(StrEnum):
    TEXT = "text"
    CSV = "csv"
    """The body is a header and rows, to be fitted to the file's own header."""


@dataclass(frozen=True, slots=True)
class NewMessage:
    target: str
    title: str
    body: str
    run_id: int | None = None
    job: str | None = None
    path: str | None = None
    label: str = ""
    sensitive: bool = False
    owner: str | None = None
    """A file is written by the process that made it, and so on that machine, while it lives."""
    markdown: bool = False
    error: str | None = None
    """Why it is not to be sent. It is stored all the same, for the run's record."""
    append: Append | None = None
    request: str | None = None
    """For an `http` delivery. Its `target` is the URL's origin, and its `title` the item's key."""
    distinctive_lines: tuple[str, ...] = ()
    """For the mark of a sensitive file that is not simply the run's output."""
    question: bool = False
    progress: str | None = None
    """For a `PUT`, a hash of what it replaces."""


_COLUMNS = [name for name in NewMessage.__slots__ if name in outbox.c]


def is_http(target: str) -> bool:
    return "://" in target


def post(conn: Connection, messages: Sequence[NewMessage], now: float) -> None:
    if messages:
        fresh = {"created_at": now, "next_at": now, "tries": 0, "sent_at": None}
        dropped = fresh | {"sent_at": now, "body": "", "owner": None}
        for some in chunks(messages):
            values = [
                {name: getattr(message, name) for name in _COLUMNS}
                | (dropped if message.error else fresh)
                for message in some
            ]
            conn.execute(insert(outbox), values)


def _ours(owner: str, labels: Collection[str]) -> ColumnElement[bool]:
    free = outbox.c.owner.is_(None) & outbox.c.label.in_(["", *labels])
    return UNSENT & (free | (outbox.c.owner == owner))


def due_targets(conn: Connection, owner: str, labels: Collection[str], now: float) -> list[str]:
    query = select(outbox.c.target).where(_ours(owner, labels), outbox.c.next_at <= now)
    return list(conn.scalars(query.distinct()))


def claim(
    conn: Connection,
    target: str,
    owner: str,
    labels: Collection[str],
    now: float,
    in_order: bool = False,
    most: int = 20,
) -> list[OutboxMessage]:
    """Claim the least tried of a target's due messages; or, `in_order`, its oldest, which need
    not be due unless they are held."""
    query = select(outbox).where(_ours(owner, labels), outbox.c.target == target)
    due = outbox.c.next_at <= now
    query = (
        query.where(due | ~outbox.c.held) if in_order else query.where(due).order_by(outbox.c.tries)
    )
    messages = rows(OutboxMessage, conn.execute(query.order_by(outbox.c.id).limit(most)))
    if messages:
        ids = [message.id for message in messages]
        conn.execute(update(outbox).where(outbox.c.id.in_(ids)).values(owner=owner))
    return messages


def change(conn: Connection, message: OutboxMessage, values: Mapping[str, object]) -> None:
    conn.execute(update(outbox).where(outbox.c.id == message.id).values(dict(values)))


_BY_ID = update(outbox).where(outbox.c.id == bindparam("message"))
_DONE = _BY_ID.values(body="", owner=None, request=None)


def done(conn: Connection, messages: list[tuple[OutboxMessage, str | None, float]]) -> None:
    """Mark messages as sent or, with an error, as given up or unconfirmed."""
    values = [
        {"message": message.id, "error": error, "sent_at": at} for message, error, at in messages
    ]
    conn.execute(_DONE, values)
    replaced = (m for m, error, _ in messages if not error and not m.append)
    marks.clear_files(conn, [m.path for m in replaced if m.path and not m.sensitive])


def give_up(conn: Connection, messages: Sequence[tuple[OutboxMessage, str, float]]) -> None:
    """Mark `http` requests as given up. They stay whole, so that `retry` can send them again."""
    values = [{"message": m.id, "error": error, "sent_at": at} for m, error, at in messages]
    conn.execute(_BY_ID.values(owner=None), values)


def runs_given_up(conn: Connection, message: OutboxMessage, most: int) -> list[int]:
    """The latest other runs of its job with requests to its host that can be sent again."""
    alike = outbox.c.job == message.job, outbox.c.target == message.target
    query = select(outbox.c.run_id).where(*alike, _GIVEN_UP, outbox.c.run_id != message.run_id)
    return list(conn.scalars(query.distinct().order_by(outbox.c.run_id.desc()).limit(most)))


def send_again(
    conn: Connection, run_id: int, mend: Callable[[str, str], str], now: float
) -> set[str]:
    """Queue a run's given-up requests, and return their hosts. `mend` gets host and request."""
    query = select(outbox.c.id, outbox.c.target, outbox.c.request)
    found = conn.execute(query.where(outbox.c.run_id == run_id, _GIVEN_UP)).all()
    if found:
        fresh = _BY_ID.values(created_at=now, next_at=now, tries=0, sent_at=None, error=None)
        conn.execute(
            fresh, [{"message": m.id, "request": mend(m.target, m.request)} for m in found]
        )
    return {message.target for message in found}


def _claimed(message: OutboxMessage, owner: str) -> ColumnElement[bool]:
    return (outbox.c.id == message.id) & (outbox.c.owner == owner) & UNSENT


def still_claimed(conn: Connection, message: OutboxMessage, owner: str) -> OutboxMessage | None:
    """The message as it is now, without its body."""
    found = conn.execute(select(*SUMMARY).where(_claimed(message, owner)))
    return first_row(OutboxMessage, found)


def set_progress(conn: Connection, message: OutboxMessage, owner: str, progress: str) -> bool:
    """Returns False if the message is no longer this owner's."""
    query = update(outbox).where(_claimed(message, owner)).values(progress=progress)
    return bool(conn.execute(query).rowcount)


def wait_for_earlier(conn: Connection, message: OutboxMessage, now: float) -> float | None:
    """If an earlier message for this file is unsent, put this one off, and say until when."""
    same_file = (outbox.c.path == message.path) & (outbox.c.label == message.label)
    earlier = UNSENT & (outbox.c.target == FILES) & same_file & (outbox.c.id < message.id)
    if message.next_at == message.created_at:  # The fault may be mended, so a new run tries again.
        conn.execute(update(outbox).where(earlier).values(next_at=now))
    due: float | None = conn.scalar(
        select(outbox.c.next_at).where(earlier).order_by(outbox.c.id).limit(1)
    )
    if due is None:
        return None
    until = max(due, now + 0.5)
    change(conn, message, {"next_at": until})
    return until


def given_up(conn: Connection, message: OutboxMessage) -> tuple[list[str], int]:
    """Of its run's messages to its target: the errors of those given up, and how many there are."""
    lot = outbox.c.run_id == message.run_id, outbox.c.target == message.target
    errors = select(outbox.c.error).where(*lot, ~UNSENT, outbox.c.error.is_not(None))
    return list(conn.scalars(errors)), conn.scalar(select(func.count()).where(*lot)) or 0


def latest_all_sent(conn: Connection, message: OutboxMessage) -> bool:
    """Whether all that its job has sent to its target, from its run on, has gone through."""
    since = select(outbox.c.id).where(
        outbox.c.run_id >= message.run_id, outbox.c.job == message.job
    )
    open_or_lost = UNSENT | outbox.c.error.is_not(None)
    return not conn.scalar(since.where(outbox.c.target == message.target, open_or_lost).limit(1))


def overtaken(conn: Connection, message: OutboxMessage, old: bool) -> bool:
    """Whether a later run has written this message's file; or, if the message is `old`, has had its
    own delivery to the target go through."""
    if message.append or not (old or message.path):
        return False
    same_route = (outbox.c.target == message.target) & (outbox.c.job == message.job)
    another_run = outbox.c.run_id.is_distinct_from(message.run_id or 0)
    alike = same_route & another_run if old else outbox.c.path == message.path
    alike &= outbox.c.append.is_(None)
    later = select(outbox.c.id).where(outbox.c.id > message.id, ~UNSENT, outbox.c.error.is_(None))
    return conn.scalar(later.where(alike).limit(1)) is not None


def put_later(conn: Connection, message: OutboxMessage) -> bool:
    """Whether its job has put something newer where this `PUT` goes."""
    slot = select(runs.c.slot).where(runs.c.id == message.run_id).correlate(None).scalar_subquery()
    since = runs.c.job == message.job, runs.c.slot >= slot
    # A run has one request for each item, and may have very many items.
    others = [runs.c.id != message.run_id] if message.title else []
    newer = (runs.c.slot > slot) | (outbox.c.id > message.id)
    sent = outbox.c.progress == (message.progress or ""), ~UNSENT, outbox.c.error.is_(None)
    query = select(outbox.c.id).join(runs, runs.c.id == outbox.c.run_id)
    return conn.scalar(query.where(*since, *others, newer, *sent).limit(1)) is not None


def postpone(conn: Connection, target: str, tried_until: float, untried_until: float) -> None:
    """The target is refusing: none of its messages is due before these times."""
    its = update(outbox).where(UNSENT, outbox.c.target == target)
    for which, until in (outbox.c.tries > 0, tried_until), (outbox.c.tries == 0, untried_until):
        conn.execute(its.where(which, outbox.c.next_at < until).values(next_at=until))


def release(conn: Connection, target: str, owner: str) -> None:
    its = update(outbox).where(UNSENT, outbox.c.target == target, outbox.c.owner == owner)
    conn.execute(its.values(owner=None))


def is_stuck(conn: Connection, target: str) -> bool:
    """Whether a message to this target has failed and is still waiting."""
    failed = select(outbox.c.id).where(UNSENT, outbox.c.target == target, outbox.c.tries > 0)
    return conn.scalar(failed.limit(1)) is not None


def recover(conn: Connection, living: Collection[str]) -> None:
    conn.execute(update(outbox).where(UNSENT, outbox.c.owner.not_in(living)).values(owner=None))


def unsent(conn: Connection, limit: int = 200) -> list[OutboxMessage]:
    query = select(*SUMMARY).where(UNSENT).order_by(outbox.c.next_at).limit(limit)
    return rows(OutboxMessage, conn.execute(query))


def unsent_in_brief(conn: Connection) -> list[tuple[OutboxMessage, int]]:
    """Each with 1, but of a run's requests to a host that stand alike, the first and the count."""
    alone = case((outbox.c.request.is_(None), outbox.c.id))
    alike = outbox.c.run_id, outbox.c.target, outbox.c.error, alone
    firsts = select(func.min(outbox.c.id), func.count())
    found = with_counts(conn, dict(conn.execute(firsts.where(UNSENT).group_by(*alike)).all()))
    return sorted(found, key=lambda each: each[0].next_at)


def with_counts(conn: Connection, counts: Mapping[int, int]) -> list[tuple[OutboxMessage, int]]:
    """The messages with these ids, in order and without their bodies, each with its count."""
    query = select(*SUMMARY).order_by(outbox.c.id)
    return [
        (message, counts[message.id])
        for ids in chunks(sorted(counts))
        for message in rows(OutboxMessage, conn.execute(query.where(outbox.c.id.in_(ids))))
    ]


def oldest_alert(conn: Connection) -> float | None:
    """When the oldest alert that is still unsent was posted."""
    posted = func.min(case((outbox.c.run_id.is_(None), outbox.c.created_at)))
    oldest: float | None = conn.scalar(select(posted).where(UNSENT))
    return oldest
