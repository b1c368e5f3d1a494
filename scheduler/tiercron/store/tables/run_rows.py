"""Jobs, their runs, and what runs keep."""

from tiercron.store.tables.row import Row


class JobState(Row, table="jobs"):
    name: str
    schedule: str | None
    """The schedule and zone that `accounted` belongs to."""
    accounted: float | None
    """Every slot up to this instant has a row in `runs`."""
    paused: bool | None
    """False if it was resumed by name, which takes it out of the home's pause too."""
    paused_until: float | None
    last_ok: int | None
    removed_at: float | None
    """Since when its file has been gone. The row stays for `retention`, in case it returns."""
    sensitive: bool | None
    """Its file says `sensitive: true`, and its earlier runs have been marked."""
    follows: str | None
    """The job that its file last named in `after`."""
    alerts_to: str | None
    """JSON: the targets that its file last named in `alerts.to`."""


class Run(Row, table="runs"):
    """One run of a job, and its outcome.

    An unfinished run is in one of three places: held until `wake_at`, released (no `wake_at`, no
    `owner`), or claimed by its `owner`.
    """

    id: int
    job: str
    trigger: str
    key: str | None
    """What the trigger must not run twice for: a slot, the run before, or a webhook's event."""
    trial: bool
    """It delivers nothing, alerts nobody, and no other run sees its output."""
    slot: float
    last_slot: float
    slots: int
    """Consecutive skipped or missed slots share a row: this many, from `slot` to `last_slot`."""
    status: str
    manual: bool
    """A command has it, so no daemon takes it over."""
    serial: bool
    """Starts only when the job's earlier runs have finished."""
    label: str
    deadline: float
    wake_at: float | None
    owner: str | None
    claim: str | None
    """New with each start. A write that brings another claim comes from a late owner."""
    interruptions: int
    started_at: float | None
    waiting_since: float | None
    finished_at: float | None
    tier: str | None
    model: str | None
    degraded: bool
    sensitive_reason: str | None
    """Why the output is sensitive."""
    digest: str | None
    """Of the inputs, for `when: changed`."""
    causes: str | None
    """The incidents that a waiting run waits on, one subject a line."""
    reason: str | None
    title: str | None
    output: str | None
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


class Confirmation(Row, table="confirmations"):
    """A tool call that a person must agree to. It is kept until its run has ended."""

    run_id: int
    key: str
    """Of the call's step."""
    digest: str
    """Of the call, so that a decision holds for nothing else."""
    tool: str
    arguments: str
    why: str
    """What a hook that asks for the confirmation has said."""
    sensitive: bool
    asked_at: float | None
    approved: bool | None


class Step(Row, table="steps"):
    """Something that a run has read, asked or done. `store/blobs.py` has the form of its JSON."""

    run_id: int
    key: str
    number: int
    """Its place in the run."""
    version: int
    kind: str
    status: str
    digest: str | None
    """Of what its result depends on. None for a result that was given, and always stands."""
    sensitive_reason: str | None
    started_at: float
    seconds: float
    size: int
    """The bytes of `request` and `result`."""
    request: str
    result: str


class ItemState(Row, table="items"):
    """What an `only_new` input remembers of one item."""

    job: str
    input: str
    key: str
    status: str
    tries: int
    """The runs in which it has failed."""
    run_id: int
    at: float
    recipe: str | None
    """Of the job when the item failed. After an edit it is tried again."""
    reason: str | None
    unlisted_since: float | None


class Evidence(Row, table="evidence"):
    """What `compare` found of one model for one job."""

    job: str
    model: str
    at: float
    basis: str
    """A digest of what shaped the job's output. The evidence lapses when that changes."""
    question: str
    """A digest of the stored cases and of how answers were compared."""
    verdict: str
    cases: int
    agreed: int
    lower_bound: float
    target: float
    fields: str
    """JSON: those that `--field` named."""
    tokens: str
    """JSON: a case's mean tokens in and out, for the job's own model and then for this one."""
