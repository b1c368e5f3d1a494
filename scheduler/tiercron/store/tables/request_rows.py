"""Requests to models: attempts, money, batches, keys and cooldowns."""

from sqlalchemy import BigInteger, Double, Index

from tiercron.store.tables.declaring import (
    Base,
    Prose,
    auto_id,
    big,
    column,
    default_live,
    partial_index,
    prose,
    real,
)


class Attempt(Base):
    __tablename__ = "attempts"
    __table_args__ = (Index("attempts_run", "run_id", "at"),)

    id: int = auto_id()
    run_id: int | None = big()
    job: str
    task: str = prose()
    at: float = real()
    seconds: float = real()
    provider: str
    model: str = prose()
    key: str | None
    outcome: str
    http_status: int | None
    detail: str = prose()
    input_tokens: int = big()
    output_tokens: int = big()
    cache_read_tokens: int = big()
    cache_write_tokens: int = big()
    cost_usd: float | None = real()
    assumed_usd: float | None = real()
    """If the cost is not known in full: what budgets charged for the rest."""
    step: str = column(Prose, server_default="")
    """The key of the run's step that made it; empty outside runs."""
    reservation_id: str | None
    """Set if it stands in for a request whose result was never stored: see `spending.forfeit`."""
    mode: str = default_live()


class Spend(Base):
    """Daily totals, once for the home and once each by job, model and key."""

    __tablename__ = "spend"
    __table_args__ = (Index("spend_day", "dimension", "day"),)

    dimension: str = column(primary_key=True)
    name: str = column(primary_key=True)
    day: str = column(primary_key=True)
    requests: int = big()
    input_tokens: int = big()
    output_tokens: int = big()
    cost_usd: float = real()
    unpriced: int = big()
    """Billed requests whose cost is unknown."""
    assumed_usd: float = real()
    """What budgets charged for those: their reservations."""
    saved_usd: float = column(Double, server_default="0")
    """What batches and flex calls would have cost more as live calls."""


class Reservation(Base):
    """Money set aside for a request that is under way, and what its attempt would say."""

    __tablename__ = "reservations"

    id: str = column(primary_key=True)
    owner: str
    job: str
    day: str
    usd: float = real()
    run_id: int | None = big()
    step: str = column(Prose, server_default="")
    task: str = column(Prose, server_default="")
    provider: str = column(server_default="")
    model: str = column(Prose, server_default="")
    at: float = column(Double, server_default="0")
    mode: str = default_live()


class BatchRow(Base):
    """Requests of one run that go to one model together. `store/batches.py` has its states."""

    __tablename__ = "batches"
    __table_args__ = (
        Index("batches_run", "run_id"),
        Index("batches_job", "job", "run_id"),
        partial_index("batches_open", "next_at IS NOT NULL", "next_at"),
    )

    tag: str = column(primary_key=True)
    """Our name for it, by which it is found again at the provider."""
    run_id: int = big()
    job: str
    provider: str
    model: str = prose()
    state: str
    awaited: bool
    """Its run still waits for it."""
    day: str
    """Whose budget admitted its lines."""
    held_usd: float = real()
    """The reservations of the lines that are not settled."""
    lines: int
    size: int = big()
    ran: int
    """The lines that the provider has run, well or not."""
    answered: int
    created_at: float = real()
    cancel_at: float = real()
    give_up_at: float = real()
    """When its run stops waiting for a cancel to take effect."""
    next_at: float | None = real()
    """When it is looked at next. None once nothing is left to do."""
    owner: str | None
    key: str | None
    fingerprint: str | None
    tries: int
    """How often its submission was begun."""
    last_tries: int
    """How often it has been looked at since it became old enough to write off."""
    in_turn: bool
    """The provider's queue was full, so it is sent only when no other batch is out."""
    makes_room: bool
    """It is cancelled early, since a live call needs the money that it holds."""
    sent_at: float | None = real()
    provider_id: str | None
    fault: str | None = prose()
    """Why it has not answered all of its lines."""


class BatchLine(Base):
    """One request in a batch. It is kept until its run has no use for the result."""

    __tablename__ = "batch_lines"
    __table_args__ = (Index("batch_lines_tag", "tag"),)

    run_id: int = column(BigInteger, primary_key=True)
    id: str = column(primary_key=True)
    """A hash of its step and its request."""
    tag: str
    step: str = prose()
    at: float = real()
    usd: float | None = real()
    """Its reservation, if a budget applies."""
    request: bytes | None
    """Until it is settled. `failover/batches/forms.py` has its form, and that of `result`."""
    result: str | None


class StoredKey(Base):
    """A key from `auth add` or `auth login`."""

    __tablename__ = "credentials"

    provider: str = column(primary_key=True)
    label: str = column(primary_key=True)
    fingerprint: str
    """Of the first secret, so that an OAuth login stays one key through its refreshes."""
    secret: str
    oauth: bool
    refresh_token: str | None
    expires_at: float | None = real()
    lifetime: float | None = real()
    refreshing_until: float | None = real()
    added_at: float = real()


class ServerLogin(Base):
    """One of the values that make up a login to an MCP server, as the SDK wrote it."""

    __tablename__ = "server_logins"

    server: str = column(primary_key=True)
    key: str = column(primary_key=True)
    value: str
    expires_at: float | None = real()


class KeyUse(Base):
    __tablename__ = "key_use"

    provider: str = column(primary_key=True)
    fingerprint: str = column(primary_key=True)
    label: str
    requests: int = big()
    last_used: float = real()


class CooldownRow(Base):
    __tablename__ = "cooldowns"

    provider: str = column(primary_key=True)
    fingerprint: str = column(primary_key=True)
    model: str = column(primary_key=True)
    host: str = column(primary_key=True)
    reason: str
    http_status: int | None
    since: float = real()
    until: float = real()
    probe_at: float | None = real()
    strikes: int
