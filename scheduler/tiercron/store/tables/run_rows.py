"""Jobs, their runs, and what runs keep."""

from sqlalchemy import BigInteger, Index

from tiercron.store.tables.declaring import (
    Base,
    Prose,
    auto_id,
    big,
    column,
    partial_index,
    prose,
    real,
)

_NOTABLE = "finished_at IS NOT NULL AND (status != 'ok' OR degraded)"
_NOT_OK = " OR ".join(
    f"status = '{status}'" for status in ("failed", "blocked", "missed", "partial", "skipped")
)


class JobState(Base):
    __tablename__ = "jobs"
    __table_args__ = (Index("jobs_follows", "follows"),)

    name: str = column(primary_key=True)
    schedule: str | None
    """The schedule and zone that `accounted` belongs to."""
    accounted: float | None = real()
    """Every slot up to this instant has a row in `runs`."""
    paused: bool | None
    """False if it was resumed by name, which takes it out of the home's pause too."""
    paused_until: float | None = real()
    last_ok: int | None = big()
    removed_at: float | None = real()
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
    paused_until: float | None = real()


class JobVersion(Base):
    __tablename__ = "job_versions"

    hash: str = column(primary_key=True)
    source: str = prose()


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
        partial_index("runs_with_steps", "has_steps", "job", "id"),
        partial_index("runs_open", "finished_at IS NULL", "owner", "wake_at", "slot"),
        partial_index("runs_open_job", "finished_at IS NULL", "job", "finished_at", "slot"),
        partial_index("runs_not_ok", _NOT_OK, "job", "status", "last_slot", "slot"),
        partial_index("runs_notable", _NOTABLE, "status", "slot", "job"),
        {"sqlite_autoincrement": True},
    )

    id: int = auto_id()
    job: str
    trigger: str
    key: str | None
    """What the trigger must not run twice for: a slot, the run before, or a webhook's event."""
    trial: bool
    """It delivers nothing, alerts nobody, and no other run sees its output."""
    slot: float = real()
    last_slot: float = real()
    slots: int = big()
    """Consecutive skipped or missed slots share a row: this many, from `slot` to `last_slot`."""
    status: str
    manual: bool
    """A command has it, so no daemon takes it over."""
    serial: bool
    """Starts only when the job's earlier runs have finished."""
    label: str
    deadline: float = real()
    wake_at: float | None = real()
    owner: str | None
    claim: str | None
    """New with each start. A write that brings another claim comes from a late owner."""
    interruptions: int
    started_at: float | None = real()
    waiting_since: float | None = real()
    finished_at: float | None = real()
    tier: str | None
    model: str | None
    degraded: bool
    sensitive_reason: str | None
    """Why the output is sensitive."""
    digest: str | None
    """Of the inputs, for `when: changed`."""
    causes: str | None
    """The incidents that a waiting run waits on, one subject a line."""
    reason: str | None = prose()
    title: str | None = prose()
    output: str | None = prose()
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
    arguments: str = prose()
    why: str = prose()
    """What a hook that asks for the confirmation has said."""
    sensitive: bool
    asked_at: float | None = real()
    approved: bool | None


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
    started_at: float = real()
    seconds: float = real()
    size: int = big()
    """The bytes of `request` and `result`."""
    request: str
    result: str


class Blob(Base):
    """A long text or an image, stored once however many steps have it."""

    __tablename__ = "blobs"

    hash: str = column(primary_key=True)
    size: int = big()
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
    __table_args__ = (partial_index("items_not_done", "status != 'done'", "job", "tries"),)

    job: str = column(primary_key=True)
    input: str = column(primary_key=True)
    key: str = column(primary_key=True)
    status: str
    tries: int
    """The runs in which it has failed."""
    run_id: int = big()
    at: float = real()
    recipe: str | None
    """Of the job when the item failed. After an edit it is tried again."""
    reason: str | None
    unlisted_since: float | None = real()


class MissingSource(Base):
    """An optional source that the job's latest runs had to leave out."""

    __tablename__ = "missing_sources"

    job: str = column(primary_key=True)
    source: str = column(primary_key=True)
    runs: int
    run_id: int = big()


class Evidence(Base):
    """What `compare` found of one model for one job."""

    __tablename__ = "evidence"

    job: str = column(primary_key=True)
    model: str = column(Prose, primary_key=True)
    at: float = real()
    basis: str
    """A digest of what shaped the job's output. The evidence lapses when that changes."""
    question: str
    """A digest of the stored cases and of how answers were compared."""
    verdict: str
    cases: int
    agreed: int
    lower_bound: float = real()
    target: float = real()
    fields: str = prose()
    """JSON: those that `--field` named."""
    tokens: str
    """JSON: a case's mean tokens in and out, for the job's own model and then for this one."""
