"""Incidents and the outbox."""

from tiercron.store.tables.row import Row


class Incident(Row, table="incidents"):
    id: int
    subject: str
    title: str
    body: str
    jobs: str
    """JSON: each affected job, and what became of its run."""
    cause: str | None
    """Equal for failed jobs that failed for the same reason, which are told of as one."""
    settled_at: float | None
    """When a call that raised it first ended, so that the alert can say what answered instead."""
    opened_at: float
    seen_at: float
    told_at: float | None
    told_to: str | None
    """JSON: the targets that have heard of it. In an earlier format, they were the home's."""
    reminders: int
    relapses: int
    """How many times in a row the subject has come back within hours of its recovery."""
    healed_at: float | None
    removed: bool
    closed_at: float | None


class OutboxMessage(Row, table="outbox"):
    """The outbox: one alert or delivery for one target or file."""

    id: int
    run_id: int | None
    """None for an alert."""
    job: str | None
    target: str
    path: str | None
    label: str
    sensitive: bool
    created_at: float
    next_at: float
    tries: int
    owner: str | None
    sent_at: float | None
    error: str | None
    title: str
    body: str
    markdown: bool
    """The body is a model's Markdown, to be shown formatted where the service can."""
    parts_sent: int
    """How many parts of a split message need not be sent again."""
    doubts: int
    """How many sends got neither a clear yes nor a clear no from the service."""
    progress: str | None
    """The detail behind those counts: see `alerts/progress.py`. For a `PUT`, what it replaces."""
    held: bool
    """It waits for `next_at`, even when later messages to its target go out."""
    append: str | None
    """How it is added to its file. `progress` then says where the last try began to write."""
    request: str | None
    """For an `http` delivery, until it has gone through: see `alerts/http_request.py`."""
    question: bool
    """It asks a person about its run's tool calls, and is no delivery."""
