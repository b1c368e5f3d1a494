"""Incidents, the outbox, and the sensitive files that deliveries write."""

from sqlalchemy import Index

from tiercron.store.tables.declaring import (
    Base,
    Prose,
    auto_id,
    big,
    column,
    default_false,
    default_zero,
    partial_index,
    prose,
    real,
)


class Incident(Base):
    __tablename__ = "incidents"
    __table_args__ = (
        partial_index("incidents_open", "closed_at IS NULL", "closed_at", "subject"),
        Index("incidents_subject", "subject", "closed_at"),
        {"sqlite_autoincrement": True},
    )

    id: int = auto_id()
    subject: str = prose()
    title: str = prose()
    body: str = prose()
    jobs: str
    """JSON: each affected job, and what became of its run."""
    cause: str | None
    """Equal for failed jobs that failed for the same reason, which are told of as one."""
    settled_at: float | None = real()
    """When a call that raised it first ended, so that the alert can say what answered instead."""
    opened_at: float = real()
    seen_at: float = real()
    told_at: float | None = real()
    told_to: str | None
    """JSON: the targets that have heard of it. In an earlier format, they were the home's."""
    reminders: int
    relapses: int
    """How many times in a row the subject has come back within hours of its recovery."""
    healed_at: float | None = real()
    removed: bool
    closed_at: float | None = real()


class OutboxMessage(Base):
    """The outbox: one alert or delivery for one target or file."""

    __tablename__ = "outbox"
    __table_args__ = (
        partial_index("outbox_unsent", "sent_at IS NULL", "sent_at", "next_at"),
        Index("outbox_run", "run_id"),
        partial_index("outbox_errors", "error IS NOT NULL", "job", "sent_at"),
        partial_index("outbox_queue", "sent_at IS NULL", "target", "tries", "id"),
    )

    id: int = auto_id()
    run_id: int | None = big()
    """None for an alert."""
    job: str | None
    target: str
    path: str | None = prose()
    label: str
    sensitive: bool
    created_at: float = real()
    next_at: float = real()
    tries: int
    owner: str | None
    sent_at: float | None = real()
    error: str | None = prose()
    title: str = prose()
    body: str = prose()
    markdown: bool = default_false()
    """The body is a model's Markdown, to be shown formatted where the service can."""
    parts_sent: int = default_zero()
    """How many parts of a split message need not be sent again."""
    doubts: int = default_zero()
    """How many sends got neither a clear yes nor a clear no from the service."""
    progress: str | None
    """The detail behind those counts: see `alerts/progress.py`. For a `PUT`, what it replaces."""
    held: bool = default_false()
    """It waits for `next_at`, even when later messages to its target go out."""
    append: str | None
    """How it is added to its file. `progress` then says where the last try began to write."""
    request: str | None = prose()
    """For an `http` delivery, until it has gone through: see `alerts/http_request.py`."""
    question: bool = default_false()
    """It asks a person about its run's tool calls, and is no delivery."""


class SensitiveFile(Base):
    """A file that a sensitive run was delivered to. A run that reads it inherits the mark."""

    __tablename__ = "sensitive_files"

    path: str = column(Prose, primary_key=True)
    """As in the outbox: relative to the home if it is inside."""
    job: str


class SensitiveLine(Base):
    """The hash of a sensitive file's text or of one of its long lines, by which a copy is known."""

    __tablename__ = "sensitive_lines"
    __table_args__ = (Index("sensitive_lines_hash", "hash"),)

    path: str = column(Prose, primary_key=True)
    hash: str = column(primary_key=True)
