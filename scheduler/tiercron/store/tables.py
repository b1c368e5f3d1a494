"""The tables. Instants are Unix seconds. A change here needs a migration."""

from typing import Any

from sqlalchemy import BigInteger, Dialect, Double, Index, Integer, Text, TypeDecorator, false, text

from tiercron.store.declaring import Base, column

_NOTABLE = "finished_at IS NOT NULL AND (status != 'ok' OR degraded)"
_NOT_OK = " OR ".join(
    f"status = '{status}'" for status in ("failed", "blocked", "missed", "partial", "skipped")
)


class Prose(TypeDecorator[str]):
    """Text from outside. PostgreSQL refuses NUL, and both databases refuse lone surrogates."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.encode(errors="replace").decode().replace("\0", "\ufffd")


def _serial() -> Any:
    return column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _real() -> Any:
    return column(Double)


def _big() -> Any:
    return column(BigInteger)


def _prose() -> Any:
    return column(Prose)


def _zero() -> Any:
    return column(server_default="0")


def _live() -> Any:
    return column(server_default="live")


def _false() -> Any:
    return column(server_default=false())


def _partial(name: str, where: str, *columns: str) -> Index:
    """Migrations make it on both databases. Naming PostgreSQL here would import its dialect."""
    return Index(name, *columns, sqlite_where=text(where))


class JobState(Base):
    __tablename__ = "jobs"
    __table_args__ = (Index("jobs_follows", "follows"),)

    name: str = column(primary_key=True)
    schedule: str | None
    """The schedule and zone that `accounted` belongs to."""
    accounted: float | None = _real()
    """Every slot up to this instant has a row in `runs`."""
    paused: bool | None
    """False if it was resumed by name, which takes it out of the home's pause too."""
    paused_until: float | None = _real()
    last_ok: int | None = _big()
    removed_at: float | None = _real()
    """Since when its file has been gone. The row stays for `retention`, in case it returns."""
    sensitive: bool | None
    """Its file says `sensitive: true`, and its earlier runs have been marked."""
    follows: str | None
    """The job that its file last named in `after`."""
    alerts_to: str | None
    """JSON: the targets that its file last named in `alerts.to`."""


class HomePause(Base):
    """The latest `pause --all`, in at most one row."""

    __tablename__ = "home_pause"

    paused: bool = column(primary_key=True)
    paused_until: float | None = _real()


class Run(Base):
    """One run of a job, and its outcome.

    An unfinished run is in one of three places: held until `wake_at`, released (no `wake_at`, no
    `owner`), or claimed by its `owner`.
    """

    __tablename__ = "runs"
    __table_args__ = (
        Index("runs_once", "job", "trigger", "key", unique=True),
        Index("runs_job_slot", "job", "slot", "trial"),
        Index("runs_slot", "slot", "trial"),
        _partial("runs_with_steps", "has_steps", "job", "id"),
        _partial("runs_open", "finished_at IS NULL", "owner", "wake_at", "slot"),
        _partial("runs_open_job", "finished_at IS NULL", "job", "finished_at", "slot"),
        _partial("runs_not_ok", _NOT_OK, "job", "status", "last_slot", "slot"),
        _partial("runs_notable", _NOTABLE, "status", "slot", "job"),
        {"sqlite_autoincrement": True},
    )

    id: int = _serial()
    job: str
    trigger: str
    key: str | None
    """What the trigger must not run twice for: a slot, the run before, or a webhook's event."""
    trial: bool
    """It delivers nothing, alerts nobody, and no other run sees its output."""
    slot: float = _real()
    last_slot: float = _real()
    slots: int = _big()
    """Consecutive skipped or missed slots share a row: this many, from `slot` to `last_slot`."""
    status: str
    manual: bool
    """A command has it, so no daemon takes it over."""
    serial: bool
    """Starts only when the job's earlier runs have finished."""
    label: str
    deadline: float = _real()
    wake_at: float | None = _real()
    owner: str | None
    claim: str | None
    """New with each start. A write that brings another claim comes from a late owner."""
    interruptions: int
    started_at: float | None = _real()
    waiting_since: float | None = _real()
    finished_at: float | None = _real()
    tier: str | None
    model: str | None
    degraded: bool
    sensitive_reason: str | None
    """Why the output is sensitive."""
    digest: str | None
    """Of the inputs, for `when: changed`."""
    causes: str | None
    """The incidents that a waiting run waits on, one subject a line."""
    reason: str | None = _prose()
    title: str | None = _prose()
    output: str | None = _prose()
    has_steps: bool
    job_version: str | None
    """The hash of the job's file as it was."""
    items_ok: int | None
    items_failed: int | None
    items_blocked: int | None
    items_left: int | None
    """New items that it left for later runs."""
    interruptions_at_item: int | None
    """What `interruptions` was when it last finished an item or an agent's turn."""
    waits_for: str | None
    """Set while it waits as planned, and not because something is down."""


class Confirmation(Base):
    """A tool call that a person must agree to. It is kept until its run has ended."""

    __tablename__ = "confirmations"

    run_id: int = column(BigInteger, primary_key=True)
    key: str = column(primary_key=True)
    """Of the call's step."""
    digest: str
    """Of the call, so that a decision holds for nothing else."""
    tool: str
    arguments: str = _prose()
    why: str = _prose()
    """What a hook that asks for the confirmation has said."""
    sensitive: bool
    asked_at: float | None = _real()
    approved: bool | None


class JobVersion(Base):
    __tablename__ = "job_versions"

    hash: str = column(primary_key=True)
    source: str = _prose()


class Step(Base):
    """Something that a run has read, asked or done. `store/blobs.py` has the form of its JSON."""

    __tablename__ = "steps"

    run_id: int = column(BigInteger, primary_key=True)
    key: str = column(Prose, primary_key=True)
    number: int
    """Its place in the run."""
    version: int
    kind: str
    status: str
    digest: str | None
    """Of what its result depends on. None for a result that was given, and always stands."""
    sensitive_reason: str | None
    started_at: float = _real()
    seconds: float = _real()
    size: int = _big()
    """The bytes of `request` and `result`."""
    request: str
    result: str


class Blob(Base):
    """A long text or an image, stored once however many steps have it."""

    __tablename__ = "blobs"

    hash: str = column(primary_key=True)
    size: int = _big()
    """As stored."""
    data: bytes
    """Compressed with zlib."""


class RunBlob(Base):
    """A blob is kept while some run refers to it."""

    __tablename__ = "run_blobs"
    __table_args__ = (Index("run_blobs_hash", "hash"),)

    run_id: int = column(BigInteger, primary_key=True)
    hash: str = column(primary_key=True)


class ItemState(Base):
    """What an `only_new` input remembers of one item."""

    __tablename__ = "items"
    __table_args__ = (_partial("items_not_done", "status != 'done'", "job", "tries"),)

    job: str = column(primary_key=True)
    input: str = column(primary_key=True)
    key: str = column(primary_key=True)
    status: str
    tries: int
    """The runs in which it has failed."""
    run_id: int = _big()
    at: float = _real()
    recipe: str | None
    """Of the job when the item failed. After an edit it is tried again."""
    reason: str | None
    unlisted_since: float | None = _real()


class MissingSource(Base):
    """An optional source that the job's latest runs had to leave out."""

    __tablename__ = "missing_sources"

    job: str = column(primary_key=True)
    source: str = column(primary_key=True)
    runs: int
    run_id: int = _big()


class Attempt(Base):
    __tablename__ = "attempts"
    __table_args__ = (Index("attempts_run", "run_id", "at"),)

    id: int = _serial()
    run_id: int | None = _big()
    job: str
    task: str = _prose()
    at: float = _real()
    seconds: float = _real()
    provider: str
    model: str = _prose()
    key: str | None
    outcome: str
    http_status: int | None
    detail: str = _prose()
    input_tokens: int = _big()
    output_tokens: int = _big()
    cache_read_tokens: int = _big()
    cache_write_tokens: int = _big()
    cost_usd: float | None = _real()
    assumed_usd: float | None = _real()
    """If the cost is not known in full: what budgets charged for the rest."""
    step: str = column(Prose, server_default="")
    """The key of the run's step that made it; empty outside runs."""
    reservation_id: str | None
    """Set if it stands in for a request whose result was never stored: see `spending.forfeit`."""
    mode: str = _live()


class Spend(Base):
    """Daily totals, once for the home and once each by job, model and key."""

    __tablename__ = "spend"
    __table_args__ = (Index("spend_day", "dimension", "day"),)

    dimension: str = column(primary_key=True)
    name: str = column(primary_key=True)
    day: str = column(primary_key=True)
    requests: int = _big()
    input_tokens: int = _big()
    output_tokens: int = _big()
    cost_usd: float = _real()
    unpriced: int = _big()
    """Billed requests whose cost is unknown."""
    assumed_usd: float = _real()
    """What budgets charged for those: their reservations."""
    saved_usd: float = column(Double, server_default="0")
    """What batches and flex calls would have cost more as live calls."""


class Evidence(Base):
    """What `compare` found of one model for one job."""

    __tablename__ = "evidence"

    job: str = column(primary_key=True)
    model: str = column(Prose, primary_key=True)
    at: float = _real()
    basis: str
    """A digest of what shaped the job's output. The evidence lapses when that changes."""
    question: str
    """A digest of the stored cases and of how answers were compared."""
    verdict: str
    cases: int
    agreed: int
    lower_bound: float = _real()
    target: float = _real()
    fields: str = _prose()
    """JSON: those that `--field` named."""
    tokens: str
    """JSON: a case's mean tokens in and out, for the job's own model and then for this one."""


class Reservation(Base):
    """Money set aside for a request that is under way, and what its attempt would say."""

    __tablename__ = "reservations"

    id: str = column(primary_key=True)
    owner: str
    job: str
    day: str
    usd: float = _real()
    run_id: int | None = _big()
    step: str = _prose()
    task: str = _prose()
    provider: str
    model: str = _prose()
    at: float = _real()
    mode: str = _live()


class BatchRow(Base):
    """Requests of one run that go to one model together. `store/batches.py` has its states."""

    __tablename__ = "batches"
    __table_args__ = (
        Index("batches_run", "run_id"),
        Index("batches_job", "job", "run_id"),
        _partial("batches_open", "next_at IS NOT NULL", "next_at"),
    )

    tag: str = column(primary_key=True)
    """Our name for it, by which it is found again at the provider."""
    run_id: int = _big()
    job: str
    provider: str
    model: str = _prose()
    state: str
    awaited: bool
    """Its run still waits for it."""
    day: str
    """Whose budget admitted its lines."""
    held_usd: float = _real()
    """The reservations of the lines that are not settled."""
    lines: int
    size: int = _big()
    ran: int
    """The lines that the provider has run, well or not."""
    answered: int
    created_at: float = _real()
    cancel_at: float = _real()
    give_up_at: float = _real()
    """When its run stops waiting for a cancel to take effect."""
    next_at: float | None = _real()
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
    sent_at: float | None = _real()
    provider_id: str | None
    fault: str | None = _prose()
    """Why it has not answered all of its lines."""


class BatchLine(Base):
    """One request in a batch. It is kept until its run has no use for the result."""

    __tablename__ = "batch_lines"
    __table_args__ = (Index("batch_lines_tag", "tag"),)

    run_id: int = column(BigInteger, primary_key=True)
    id: str = column(primary_key=True)
    """A hash of its step and its request."""
    tag: str
    step: str = _prose()
    at: float = _real()
    usd: float | None = _real()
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
    expires_at: float | None = _real()
    lifetime: float | None = _real()
    refreshing_until: float | None = _real()
    added_at: float = _real()


class ServerLogin(Base):
    """One of the values that make up a login to an MCP server, as the SDK wrote it."""

    __tablename__ = "server_logins"

    server: str = column(primary_key=True)
    key: str = column(primary_key=True)
    value: str
    expires_at: float | None = _real()


class KeyUse(Base):
    __tablename__ = "key_use"

    provider: str = column(primary_key=True)
    fingerprint: str = column(primary_key=True)
    label: str
    requests: int = _big()
    last_used: float = _real()


class CooldownRow(Base):
    __tablename__ = "cooldowns"

    provider: str = column(primary_key=True)
    fingerprint: str = column(primary_key=True)
    model: str = column(primary_key=True)
    host: str = column(primary_key=True)
    reason: str
    http_status: int | None
    since: float = _real()
    until: float = _real()
    probe_at: float | None = _real()
    strikes: int


class Incident(Base):
    __tablename__ = "incidents"
    __table_args__ = (
        _partial("incidents_open", "closed_at IS NULL", "closed_at", "subject"),
        Index("incidents_subject", "subject", "closed_at"),
        {"sqlite_autoincrement": True},
    )

    id: int = _serial()
    subject: str = _prose()
    title: str = _prose()
    body: str = _prose()
    jobs: str
    """JSON: each affected job, and what became of its run."""
    cause: str | None
    """Equal for failed jobs that failed for the same reason, which are told of as one."""
    settled_at: float | None = _real()
    """When a call that raised it first ended, so that the alert can say what answered instead."""
    opened_at: float = _real()
    seen_at: float = _real()
    told_at: float | None = _real()
    told_to: str | None
    """JSON: the targets that have heard of it. In an earlier format, they were the home's."""
    reminders: int
    relapses: int
    """How many times in a row the subject has come back within hours of its recovery."""
    healed_at: float | None = _real()
    removed: bool
    closed_at: float | None = _real()


class OutboxMessage(Base):
    """The outbox: one alert or delivery for one target or file."""

    __tablename__ = "outbox"
    __table_args__ = (
        _partial("outbox_unsent", "sent_at IS NULL", "sent_at", "next_at"),
        Index("outbox_run", "run_id"),
        _partial("outbox_errors", "error IS NOT NULL", "job", "sent_at"),
        _partial("outbox_queue", "sent_at IS NULL", "target", "tries", "id"),
    )

    id: int = _serial()
    run_id: int | None = _big()
    """None for an alert."""
    job: str | None
    target: str
    path: str | None = _prose()
    label: str
    sensitive: bool
    created_at: float = _real()
    next_at: float = _real()
    tries: int
    owner: str | None
    sent_at: float | None = _real()
    error: str | None = _prose()
    title: str = _prose()
    body: str = _prose()
    markdown: bool = _false()
    """The body is a model's Markdown, to be shown formatted where the service can."""
    parts_sent: int = _zero()
    """How many parts of a split message need not be sent again."""
    doubts: int = _zero()
    """How many sends got neither a clear yes nor a clear no from the service."""
    progress: str | None
    """The detail behind those counts: see `alerts/progress.py`. For a `PUT`, what it replaces."""
    held: bool = _false()
    """It waits for `next_at`, even when later messages to its target go out."""
    append: str | None
    """How it is added to its file. `progress` then says where the last try began to write."""
    request: str | None = _prose()
    """For an `http` delivery, until it has gone through: see `alerts/http_request.py`."""
    question: bool = _false()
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


class Owner(Base):
    """A living process. What it has claimed is its own until the lease runs out."""

    __tablename__ = "owners"

    id: str = column(primary_key=True)
    daemon: bool
    host: str
    pid: int
    labels: str
    """Separated by spaces, as are `fingerprints`."""
    fingerprints: str
    started_at: float = _real()
    lease_until: float = _real()


class Revision(Base):
    """Counters that tell other processes to read something again."""

    __tablename__ = "revisions"

    name: str = column(primary_key=True)
    value: int = _big()


class LastCommit(Base):
    """On PostgreSQL, the number of each writer's latest transaction, so that none is done twice."""

    __tablename__ = "last_commits"

    writer: str = column(primary_key=True)
    serial: int = _big()
    at: float = _real()


metadata = Base.metadata
jobs = metadata.tables["jobs"]
runs = metadata.tables["runs"]
confirmations = metadata.tables["confirmations"]
job_versions = metadata.tables["job_versions"]
steps = metadata.tables["steps"]
blobs = metadata.tables["blobs"]
run_blobs = metadata.tables["run_blobs"]
items = metadata.tables["items"]
missing_sources = metadata.tables["missing_sources"]
attempts = metadata.tables["attempts"]
spend = metadata.tables["spend"]
evidence = metadata.tables["evidence"]
reservations = metadata.tables["reservations"]
batches = metadata.tables["batches"]
batch_lines = metadata.tables["batch_lines"]
credentials = metadata.tables["credentials"]
server_logins = metadata.tables["server_logins"]
key_use = metadata.tables["key_use"]
cooldowns = metadata.tables["cooldowns"]
incidents = metadata.tables["incidents"]
outbox = metadata.tables["outbox"]
sensitive_files = metadata.tables["sensitive_files"]
sensitive_lines = metadata.tables["sensitive_lines"]
home_pause = metadata.tables["home_pause"]
owners = metadata.tables["owners"]
revisions = metadata.tables["revisions"]
last_commits = metadata.tables["last_commits"]
