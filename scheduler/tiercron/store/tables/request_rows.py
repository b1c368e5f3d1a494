"""Requests to models: attempts, money, batches, keys and cooldowns."""

from tiercron.store.tables.row import Row


class Attempt(Row, table="attempts"):
    id: int
    run_id: int | None
    job: str
    task: str
    at: float
    seconds: float
    provider: str
    model: str
    key: str | None
    outcome: str
    http_status: int | None
    detail: str
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float | None
    assumed_usd: float | None
    """If the cost is not known in full: what budgets charged for the rest."""
    step: str
    """The key of the run's step that made it; empty outside runs."""
    reservation_id: str | None
    """Set if it stands in for a request whose result was never stored: see `spending.forfeit`."""
    mode: str


class Reservation(Row, table="reservations"):
    """Money set aside for a request that is under way, and what its attempt would say."""

    id: str
    owner: str
    job: str
    day: str
    usd: float
    run_id: int | None
    step: str
    task: str
    provider: str
    model: str
    at: float
    mode: str


class BatchRow(Row, table="batches"):
    """Requests of one run that go to one model together. `store/batches.py` has its states."""

    tag: str
    """Our name for it, by which it is found again at the provider."""
    run_id: int
    job: str
    provider: str
    model: str
    state: str
    awaited: bool
    """Its run still waits for it."""
    day: str
    """Whose budget admitted its lines."""
    held_usd: float
    """The reservations of the lines that are not settled."""
    lines: int
    size: int
    ran: int
    """The lines that the provider has run, well or not."""
    answered: int
    created_at: float
    cancel_at: float
    give_up_at: float
    """When its run stops waiting for a cancel to take effect."""
    next_at: float | None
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
    sent_at: float | None
    provider_id: str | None
    fault: str | None
    """Why it has not answered all of its lines."""


class BatchLine(Row, table="batch_lines"):
    """One request in a batch. It is kept until its run has no use for the result."""

    run_id: int
    id: str
    """A hash of its step and its request."""
    tag: str
    step: str
    at: float
    usd: float | None
    """Its reservation, if a budget applies."""
    request: bytes | None
    """Until it is settled. `failover/batches/forms.py` has its form, and that of `result`."""
    result: str | None


class StoredKey(Row, table="credentials"):
    """A key from `auth add` or `auth login`."""

    provider: str
    label: str
    fingerprint: str
    """Of the first secret, so that an OAuth login stays one key through its refreshes."""
    secret: str
    oauth: bool
    refresh_token: str | None
    expires_at: float | None
    lifetime: float | None
    refreshing_until: float | None
    added_at: float


class ServerLogin(Row, table="server_logins"):
    """One of the values that make up a login to an MCP server, as the SDK wrote it."""

    server: str
    key: str
    value: str
    expires_at: float | None


class KeyUse(Row, table="key_use"):
    provider: str
    fingerprint: str
    label: str
    requests: int
    last_used: float


class CooldownRow(Row, table="cooldowns"):
    provider: str
    fingerprint: str
    model: str
    host: str
    reason: str
    http_status: int | None
    since: float
    until: float
    probe_at: float | None
    strikes: int
