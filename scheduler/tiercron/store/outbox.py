"""Messages and files that must go out."""

from collections.abc import Callable, Collection, Mapping, Sequence
from enum import StrEnum

from tiercron.core.frozen import field_names, frozen
from tiercron.store import marks
from tiercron.store.connection import Connection
from tiercron.store.sql import equals, insert, update
from tiercron.store.tables import OutboxMessage

FILES = ""
"""The `target` of a delivery to a file."""

OVERTAKEN = "a later one went through in its place"
WRITTEN_LATER = "a later slot has written this file"
"""Two reasons for dropping a message that lose nothing."""

UNSENT = "outbox.sent_at IS NULL"
_GIVEN_UP = "sent_at IS NOT NULL AND request IS NOT NULL"
_WENT_THROUGH = "sent_at IS NOT NULL AND error IS NULL"
_OURS = f"{UNSENT} AND (owner IS NULL AND label IN :labels OR owner = :owner)"
_CLAIMED = f"id = :id AND owner = :owner AND {UNSENT}"
_SUMMARY = OutboxMessage.columns_but("body", "request")


class Append(StrEnum):
    TEXT = "text"
    CSV = "csv"
    """The body is a header and rows, to be fitted to the file's own header."""


@frozen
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


_COLUMNS = [name for name in field_names(NewMessage) if name in OutboxMessage.columns]


def is_http(target: str) -> bool:
    return "://" in target


def post(conn: Connection, messages: Sequence[NewMessage], now: float) -> None:
    fresh = {"created_at": now, "next_at": now, "tries": 0, "sent_at": None}
    dropped = fresh | {"sent_at": now, "body": "", "owner": None}
    rows = (
        {name: getattr(message, name) for name in _COLUMNS} | (dropped if message.error else fresh)
        for message in messages
    )
    insert(conn, "outbox", rows)


def summaries(conn: Connection, where: str, /, **values: object) -> list[OutboxMessage]:
    """Messages without their bodies. `where` may end in an order and a limit."""
    return conn.rows(OutboxMessage, f"SELECT {_SUMMARY} FROM outbox WHERE {where}", **values)


def due_targets(conn: Connection, owner: str, labels: Collection[str], now: float) -> list[str]:
    query = f"SELECT DISTINCT target FROM outbox WHERE {_OURS} AND next_at <= :now"
    return conn.column(query, owner=owner, labels=["", *labels], now=now)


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
    which = (
        "(next_at <= :now OR NOT held) ORDER BY" if in_order else "next_at <= :now ORDER BY tries,"
    )
    query = f"SELECT * FROM outbox WHERE {_OURS} AND target = :target AND {which} id LIMIT :most"
    ours = {"owner": owner, "labels": ["", *labels], "target": target}
    if messages := conn.rows(OutboxMessage, query, now=now, most=most, **ours):
        ids = [message.id for message in messages]
        conn.execute("UPDATE outbox SET owner = :owner WHERE id IN :ids", owner=owner, ids=ids)
    return messages


def change(conn: Connection, message: OutboxMessage, values: Mapping[str, object]) -> None:
    update(conn, "outbox", message.id, values)


def done(conn: Connection, messages: list[tuple[OutboxMessage, str | None, float]]) -> None:
    """Mark messages as sent or, with an error, as given up or unconfirmed."""
    _end(conn, messages, "owner = NULL, body = '', request = NULL")
    replaced = (m for m, error, _ in messages if not error and not m.append)
    marks.clear_files(conn, [m.path for m in replaced if m.path and not m.sensitive])


def give_up(conn: Connection, messages: Sequence[tuple[OutboxMessage, str, float]]) -> None:
    """Mark `http` requests as given up. They stay whole, so that `retry` can send them again."""
    _end(conn, messages, "owner = NULL")


def _end(
    conn: Connection, messages: Sequence[tuple[OutboxMessage, str | None, float]], changes: str
) -> None:
    conn.execute_many(
        f"UPDATE outbox SET {changes}, error = :error, sent_at = :at WHERE id = :id",
        ({"id": message.id, "error": error, "at": at} for message, error, at in messages),
    )


def runs_given_up(conn: Connection, message: OutboxMessage, most: int) -> list[int]:
    """The latest other runs of its job with requests to its host that can be sent again."""
    query = f"""
        SELECT DISTINCT run_id FROM outbox
        WHERE job = :job AND target = :target AND {_GIVEN_UP} AND run_id != :run_id
        ORDER BY run_id DESC LIMIT :most
    """
    return conn.column(query, most=most, **_about(message))


def _about(message: OutboxMessage) -> dict[str, object]:
    return {name: getattr(message, name) for name in ("id", "run_id", "job", "target", "path")}


def send_again(
    conn: Connection, run_id: int, mend: Callable[[str, str], str], now: float
) -> set[str]:
    """Queue a run's given-up requests, and return their hosts. `mend` gets host and request."""
    query = f"SELECT id, target, request FROM outbox WHERE run_id = :run AND {_GIVEN_UP}"
    found = conn.tuples(query, run=run_id)
    fresh = {"created_at": now, "next_at": now, "tries": 0, "sent_at": None, "error": None}
    for message_id, target, request in found:
        update(conn, "outbox", message_id, fresh | {"request": mend(target, request)})
    return {target for _, target, _ in found}


def still_claimed(conn: Connection, message: OutboxMessage, owner: str) -> OutboxMessage | None:
    """The message as it is now, without its body."""
    return next(iter(summaries(conn, _CLAIMED, id=message.id, owner=owner)), None)


def set_progress(conn: Connection, message: OutboxMessage, owner: str, progress: str) -> bool:
    """Returns False if the message is no longer this owner's."""
    query = f"UPDATE outbox SET progress = :progress WHERE {_CLAIMED}"
    return bool(conn.changed(query, id=message.id, owner=owner, progress=progress))


def wait_for_earlier(conn: Connection, message: OutboxMessage, now: float) -> float | None:
    """If an earlier message for this file is unsent, put this one off, and say until when."""
    earlier = f"{UNSENT} AND target = '{FILES}' AND path = :path AND label = :label AND id < :id"
    values = {"id": message.id, "path": message.path, "label": message.label}
    if message.next_at == message.created_at:  # The fault may be mended, so a new run tries again.
        conn.execute(f"UPDATE outbox SET next_at = :now WHERE {earlier}", now=now, **values)
    first = f"SELECT next_at FROM outbox WHERE {earlier} ORDER BY id LIMIT 1"
    due: float | None = conn.value(first, **values)
    if due is None:
        return None
    until = max(due, now + 0.5)
    change(conn, message, {"next_at": until})
    return until


def given_up(conn: Connection, message: OutboxMessage) -> tuple[list[str], int]:
    """Of its run's messages to its target: the errors of those given up, and how many there are."""
    lot = f"outbox WHERE {equals('run_id', message.run_id)} AND target = :target"
    errors = f"SELECT error FROM {lot} AND sent_at IS NOT NULL AND error IS NOT NULL"
    about = _about(message)
    return conn.column(errors, **about), conn.value(f"SELECT count(*) FROM {lot}", **about) or 0


def latest_all_sent(conn: Connection, message: OutboxMessage) -> bool:
    """Whether all that its job has sent to its target, from its run on, has gone through."""
    since = "outbox WHERE run_id >= :run_id AND job = :job AND target = :target"
    return not conn.has(f"{since} AND ({UNSENT} OR error IS NOT NULL)", **_about(message))


def overtaken(conn: Connection, message: OutboxMessage, old: bool) -> bool:
    """Whether a later run has written this message's file; or, if the message is `old`, has had its
    own delivery to the target go through."""
    if message.append or not (old or message.path):
        return False
    same_route = f"target = :target AND {equals('job', message.job)}"
    another_run = "(run_id IS NULL OR run_id != coalesce(:run_id, 0))"
    alike = f"{same_route} AND {another_run}" if old else "path = :path"
    later = f"outbox WHERE id > :id AND {_WENT_THROUGH} AND append IS NULL"
    return conn.has(f"{later} AND {alike}", **_about(message))


def put_later(conn: Connection, message: OutboxMessage) -> bool:
    """Whether its job has put something newer where this `PUT` goes."""
    slot = conn.value("SELECT slot FROM runs WHERE id = :id", id=message.run_id)
    # A run has one request for each item, and may have very many items.
    others = "AND runs.id != :run_id" if message.title else ""
    newer = f"""
        outbox JOIN runs ON runs.id = outbox.run_id
        WHERE runs.job = :job AND slot >= :slot {others} AND (slot > :slot OR outbox.id > :id)
            AND progress = :progress AND {_WENT_THROUGH}
    """
    return conn.has(newer, slot=slot, progress=message.progress or "", **_about(message))


def postpone(conn: Connection, target: str, tried_until: float, untried_until: float) -> None:
    """The target is refusing: none of its messages is due before these times."""
    its = f"UPDATE outbox SET next_at = :until WHERE {UNSENT} AND target = :target"
    for which, until in ("tries > 0", tried_until), ("tries = 0", untried_until):
        conn.execute(f"{its} AND {which} AND next_at < :until", target=target, until=until)


def release(conn: Connection, target: str, owner: str) -> None:
    query = f"UPDATE outbox SET owner = NULL WHERE {UNSENT} AND target = :target AND owner = :owner"
    conn.execute(query, target=target, owner=owner)


def is_stuck(conn: Connection, target: str) -> bool:
    """Whether a message to this target has failed and is still waiting."""
    return conn.has(f"outbox WHERE {UNSENT} AND target = :target AND tries > 0", target=target)


def recover(conn: Connection, living: Collection[str]) -> None:
    query = f"UPDATE outbox SET owner = NULL WHERE {UNSENT} AND owner NOT IN :living"
    conn.execute(query, living=living)


def unsent(conn: Connection, limit: int = 200) -> list[OutboxMessage]:
    return summaries(conn, f"{UNSENT} ORDER BY next_at LIMIT :most", most=limit)


def unsent_in_brief(conn: Connection) -> list[tuple[OutboxMessage, int]]:
    """Each with 1, but of a run's requests to a host that stand alike, the first and the count."""
    firsts = f"""
        SELECT min(id), count(*) FROM outbox WHERE {UNSENT}
        GROUP BY run_id, target, error, CASE WHEN request IS NULL THEN id END
    """
    return sorted(with_counts(conn, dict(conn.tuples(firsts))), key=lambda each: each[0].next_at)


def with_counts(conn: Connection, counts: Mapping[int, int]) -> list[tuple[OutboxMessage, int]]:
    """The messages with these ids, in order and without their bodies, each with its count."""
    found = summaries(conn, "id IN :ids ORDER BY id", ids=counts.keys())
    return [(message, counts[message.id]) for message in found]


def oldest_alert(conn: Connection) -> float | None:
    """When the oldest alert that is still unsent was posted."""
    posted = "min(created_at) FILTER (WHERE run_id IS NULL)"
    return conn.value(f"SELECT {posted} FROM outbox WHERE {UNSENT}")
