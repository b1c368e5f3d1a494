-- The latest format, from which a new SQLite database is made. A change here needs a migration.
-- Instants are Unix seconds. The classes in `store/tables` say what the columns mean.
-- Of two indexes that look equally good, SQLite takes the newer, so the partial ones come last.

CREATE TABLE jobs (
    name VARCHAR NOT NULL,
    schedule VARCHAR,
    accounted DOUBLE,
    paused BOOLEAN,
    paused_until DOUBLE,
    last_ok BIGINT,
    removed_at DOUBLE,
    sensitive BOOLEAN,
    follows VARCHAR,
    alerts_to VARCHAR,
    PRIMARY KEY (name)
);
CREATE INDEX jobs_follows ON jobs (follows);

-- The latest `pause --all`, in at most one row.
CREATE TABLE home_pause (
    paused BOOLEAN NOT NULL,
    paused_until DOUBLE,
    PRIMARY KEY (paused)
);

CREATE TABLE job_versions (
    hash VARCHAR NOT NULL,
    source TEXT NOT NULL,
    PRIMARY KEY (hash)
);

CREATE TABLE runs (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    job VARCHAR NOT NULL,
    "trigger" VARCHAR NOT NULL,
    "key" VARCHAR,
    trial BOOLEAN NOT NULL,
    slot DOUBLE NOT NULL,
    last_slot DOUBLE NOT NULL,
    slots BIGINT NOT NULL,
    status VARCHAR NOT NULL,
    manual BOOLEAN NOT NULL,
    serial BOOLEAN NOT NULL,
    label VARCHAR NOT NULL,
    deadline DOUBLE NOT NULL,
    wake_at DOUBLE,
    owner VARCHAR,
    claim VARCHAR,
    interruptions INTEGER NOT NULL,
    started_at DOUBLE,
    waiting_since DOUBLE,
    finished_at DOUBLE,
    tier VARCHAR,
    model VARCHAR,
    degraded BOOLEAN NOT NULL,
    sensitive_reason VARCHAR,
    digest VARCHAR,
    causes VARCHAR,
    reason TEXT,
    title TEXT,
    output TEXT,
    has_steps BOOLEAN NOT NULL,
    job_version VARCHAR,
    items_ok INTEGER,
    items_failed INTEGER,
    items_blocked INTEGER,
    items_left INTEGER,
    interruptions_at_item INTEGER,
    waits_for VARCHAR
);
CREATE INDEX runs_job_slot ON runs (job, slot, trial);
CREATE UNIQUE INDEX runs_once ON runs (job, "trigger", "key");
CREATE INDEX runs_slot ON runs (slot, trial);
CREATE INDEX runs_not_ok ON runs (job, status, last_slot, slot)
    WHERE status = 'failed' OR status = 'blocked' OR status = 'missed' OR status = 'partial' OR status = 'skipped';
CREATE INDEX runs_notable ON runs (status, slot, job)
    WHERE finished_at IS NOT NULL AND (status != 'ok' OR degraded);
CREATE INDEX runs_open ON runs (owner, wake_at, slot) WHERE finished_at IS NULL;
CREATE INDEX runs_open_job ON runs (job, finished_at, slot) WHERE finished_at IS NULL;
CREATE INDEX runs_with_steps ON runs (job, id) WHERE has_steps;

CREATE TABLE confirmations (
    run_id BIGINT NOT NULL,
    "key" VARCHAR NOT NULL,
    digest VARCHAR NOT NULL,
    tool VARCHAR NOT NULL,
    arguments TEXT NOT NULL,
    why TEXT NOT NULL,
    sensitive BOOLEAN NOT NULL,
    asked_at DOUBLE,
    approved BOOLEAN,
    PRIMARY KEY (run_id, "key")
);

CREATE TABLE steps (
    run_id BIGINT NOT NULL,
    "key" TEXT NOT NULL,
    number INTEGER NOT NULL,
    version INTEGER NOT NULL,
    kind VARCHAR NOT NULL,
    status VARCHAR NOT NULL,
    digest VARCHAR,
    sensitive_reason VARCHAR,
    started_at DOUBLE NOT NULL,
    seconds DOUBLE NOT NULL,
    size BIGINT NOT NULL,
    request VARCHAR NOT NULL,
    result VARCHAR NOT NULL,
    PRIMARY KEY (run_id, "key")
);

-- A long text or an image, compressed with zlib, and stored once however many steps have it.
CREATE TABLE blobs (
    hash VARCHAR NOT NULL,
    size BIGINT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (hash)
);

-- A blob is kept while some run refers to it.
CREATE TABLE run_blobs (
    run_id BIGINT NOT NULL,
    hash VARCHAR NOT NULL,
    PRIMARY KEY (run_id, hash)
);
CREATE INDEX run_blobs_hash ON run_blobs (hash);

CREATE TABLE items (
    job VARCHAR NOT NULL,
    input VARCHAR NOT NULL,
    "key" VARCHAR NOT NULL,
    status VARCHAR NOT NULL,
    tries INTEGER NOT NULL,
    run_id BIGINT NOT NULL,
    at DOUBLE NOT NULL,
    recipe VARCHAR,
    reason VARCHAR,
    unlisted_since DOUBLE,
    PRIMARY KEY (job, input, "key")
);
CREATE INDEX items_not_done ON items (job, tries) WHERE status != 'done';

-- An optional source that the job's latest runs had to leave out.
CREATE TABLE missing_sources (
    job VARCHAR NOT NULL,
    source VARCHAR NOT NULL,
    runs INTEGER NOT NULL,
    run_id BIGINT NOT NULL,
    PRIMARY KEY (job, source)
);

CREATE TABLE evidence (
    job VARCHAR NOT NULL,
    model TEXT NOT NULL,
    at DOUBLE NOT NULL,
    basis VARCHAR NOT NULL,
    question VARCHAR NOT NULL,
    verdict VARCHAR NOT NULL,
    cases INTEGER NOT NULL,
    agreed INTEGER NOT NULL,
    lower_bound DOUBLE NOT NULL,
    target DOUBLE NOT NULL,
    fields TEXT NOT NULL,
    tokens VARCHAR NOT NULL,
    PRIMARY KEY (job, model)
);

CREATE TABLE attempts (
    id INTEGER NOT NULL,
    run_id BIGINT,
    job VARCHAR NOT NULL,
    task TEXT NOT NULL,
    at DOUBLE NOT NULL,
    seconds DOUBLE NOT NULL,
    provider VARCHAR NOT NULL,
    model TEXT NOT NULL,
    "key" VARCHAR,
    outcome VARCHAR NOT NULL,
    http_status INTEGER,
    detail TEXT NOT NULL,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cache_read_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    cost_usd DOUBLE,
    assumed_usd DOUBLE,
    step TEXT DEFAULT '' NOT NULL,
    reservation_id VARCHAR,
    mode VARCHAR DEFAULT 'live' NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX attempts_run ON attempts (run_id, at);

-- Daily totals, once for the home and once each by job, model and key. `unpriced` counts the billed
-- requests whose cost is unknown, and `assumed_usd` is what budgets charged for them. `saved_usd` is
-- what batches and flex calls would have cost more as live calls.
CREATE TABLE spend (
    dimension VARCHAR NOT NULL,
    name VARCHAR NOT NULL,
    day VARCHAR NOT NULL,
    requests BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cost_usd DOUBLE NOT NULL,
    unpriced BIGINT NOT NULL,
    assumed_usd DOUBLE NOT NULL,
    saved_usd DOUBLE DEFAULT '0' NOT NULL,
    PRIMARY KEY (dimension, name, day)
);
CREATE INDEX spend_day ON spend (dimension, day);

CREATE TABLE reservations (
    id VARCHAR NOT NULL,
    owner VARCHAR NOT NULL,
    job VARCHAR NOT NULL,
    day VARCHAR NOT NULL,
    usd DOUBLE NOT NULL,
    run_id BIGINT,
    step TEXT DEFAULT '' NOT NULL,
    task TEXT DEFAULT '' NOT NULL,
    provider VARCHAR DEFAULT '' NOT NULL,
    model TEXT DEFAULT '' NOT NULL,
    at DOUBLE DEFAULT '0' NOT NULL,
    mode VARCHAR DEFAULT 'live' NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE batches (
    tag VARCHAR NOT NULL,
    run_id BIGINT NOT NULL,
    job VARCHAR NOT NULL,
    provider VARCHAR NOT NULL,
    model TEXT NOT NULL,
    state VARCHAR NOT NULL,
    awaited BOOLEAN NOT NULL,
    day VARCHAR NOT NULL,
    held_usd DOUBLE NOT NULL,
    lines INTEGER NOT NULL,
    size BIGINT NOT NULL,
    ran INTEGER NOT NULL,
    answered INTEGER NOT NULL,
    created_at DOUBLE NOT NULL,
    cancel_at DOUBLE NOT NULL,
    give_up_at DOUBLE NOT NULL,
    next_at DOUBLE,
    owner VARCHAR,
    "key" VARCHAR,
    fingerprint VARCHAR,
    tries INTEGER NOT NULL,
    last_tries INTEGER NOT NULL,
    in_turn BOOLEAN NOT NULL,
    makes_room BOOLEAN NOT NULL,
    sent_at DOUBLE,
    provider_id VARCHAR,
    fault TEXT,
    PRIMARY KEY (tag)
);
CREATE INDEX batches_job ON batches (job, run_id);
CREATE INDEX batches_run ON batches (run_id);
CREATE INDEX batches_open ON batches (next_at) WHERE next_at IS NOT NULL;

CREATE TABLE batch_lines (
    run_id BIGINT NOT NULL,
    id VARCHAR NOT NULL,
    tag VARCHAR NOT NULL,
    step TEXT NOT NULL,
    at DOUBLE NOT NULL,
    usd DOUBLE,
    request BLOB,
    result VARCHAR,
    PRIMARY KEY (run_id, id)
);
CREATE INDEX batch_lines_tag ON batch_lines (tag);

CREATE TABLE credentials (
    provider VARCHAR NOT NULL,
    label VARCHAR NOT NULL,
    fingerprint VARCHAR NOT NULL,
    secret VARCHAR NOT NULL,
    oauth BOOLEAN NOT NULL,
    refresh_token VARCHAR,
    expires_at DOUBLE,
    lifetime DOUBLE,
    refreshing_until DOUBLE,
    added_at DOUBLE NOT NULL,
    PRIMARY KEY (provider, label)
);

CREATE TABLE server_logins (
    server VARCHAR NOT NULL,
    "key" VARCHAR NOT NULL,
    value VARCHAR NOT NULL,
    expires_at DOUBLE,
    PRIMARY KEY (server, "key")
);

CREATE TABLE key_use (
    provider VARCHAR NOT NULL,
    fingerprint VARCHAR NOT NULL,
    label VARCHAR NOT NULL,
    requests BIGINT NOT NULL,
    last_used DOUBLE NOT NULL,
    PRIMARY KEY (provider, fingerprint)
);

CREATE TABLE cooldowns (
    provider VARCHAR NOT NULL,
    fingerprint VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    host VARCHAR NOT NULL,
    reason VARCHAR NOT NULL,
    http_status INTEGER,
    since DOUBLE NOT NULL,
    until DOUBLE NOT NULL,
    probe_at DOUBLE,
    strikes INTEGER NOT NULL,
    PRIMARY KEY (provider, fingerprint, model, host)
);

CREATE TABLE incidents (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    subject TEXT NOT NULL,
    title TEXT NOT NULL,
    body TEXT NOT NULL,
    jobs VARCHAR NOT NULL,
    cause VARCHAR,
    settled_at DOUBLE,
    opened_at DOUBLE NOT NULL,
    seen_at DOUBLE NOT NULL,
    told_at DOUBLE,
    told_to VARCHAR,
    reminders INTEGER NOT NULL,
    relapses INTEGER NOT NULL,
    healed_at DOUBLE,
    removed BOOLEAN NOT NULL,
    closed_at DOUBLE
);
CREATE INDEX incidents_subject ON incidents (subject, closed_at);
CREATE INDEX incidents_open ON incidents (closed_at, subject) WHERE closed_at IS NULL;

CREATE TABLE outbox (
    id INTEGER NOT NULL,
    run_id BIGINT,
    job VARCHAR,
    target VARCHAR NOT NULL,
    path TEXT,
    label VARCHAR NOT NULL,
    sensitive BOOLEAN NOT NULL,
    created_at DOUBLE NOT NULL,
    next_at DOUBLE NOT NULL,
    tries INTEGER NOT NULL,
    owner VARCHAR,
    sent_at DOUBLE,
    error TEXT,
    title TEXT NOT NULL,
    body TEXT NOT NULL,
    markdown BOOLEAN DEFAULT 0 NOT NULL,
    parts_sent INTEGER DEFAULT 0 NOT NULL,
    doubts INTEGER DEFAULT 0 NOT NULL,
    progress VARCHAR,
    held BOOLEAN DEFAULT 0 NOT NULL,
    append VARCHAR,
    request TEXT,
    question BOOLEAN DEFAULT 0 NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX outbox_run ON outbox (run_id);
CREATE INDEX outbox_errors ON outbox (job, sent_at) WHERE error IS NOT NULL;
CREATE INDEX outbox_queue ON outbox (target, tries, id) WHERE sent_at IS NULL;
CREATE INDEX outbox_unsent ON outbox (sent_at, next_at) WHERE sent_at IS NULL;

-- A file that a sensitive run was delivered to. A run that reads it inherits the mark. As in the
-- outbox, the path is relative to the home if it is inside.
CREATE TABLE sensitive_files (
    path TEXT NOT NULL,
    job VARCHAR NOT NULL,
    PRIMARY KEY (path)
);

-- The hash of a sensitive file's text or of one of its long lines, by which a copy is known.
CREATE TABLE sensitive_lines (
    path TEXT NOT NULL,
    hash VARCHAR NOT NULL,
    PRIMARY KEY (path, hash)
);
CREATE INDEX sensitive_lines_hash ON sensitive_lines (hash);

CREATE TABLE owners (
    id VARCHAR NOT NULL,
    daemon BOOLEAN NOT NULL,
    host VARCHAR NOT NULL,
    pid INTEGER NOT NULL,
    labels VARCHAR NOT NULL,
    fingerprints VARCHAR NOT NULL,
    started_at DOUBLE NOT NULL,
    lease_until DOUBLE NOT NULL,
    PRIMARY KEY (id)
);

-- Counters that tell other processes to read something again.
CREATE TABLE revisions (
    name VARCHAR NOT NULL,
    value BIGINT NOT NULL,
    PRIMARY KEY (name)
);

-- On PostgreSQL, the number of each writer's latest transaction, so that none is done twice.
CREATE TABLE last_commits (
    writer VARCHAR NOT NULL,
    serial BIGINT NOT NULL,
    at DOUBLE NOT NULL,
    PRIMARY KEY (writer)
);

CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY);
