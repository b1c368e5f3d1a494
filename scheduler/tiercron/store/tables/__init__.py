"""The tables. Instants are Unix seconds. A change in this package needs a migration."""

from tiercron.store.tables.declaring import Base
from tiercron.store.tables.message_rows import Incident, OutboxMessage
from tiercron.store.tables.process_rows import Owner
from tiercron.store.tables.request_rows import (
    Attempt,
    BatchLine,
    BatchRow,
    CooldownRow,
    KeyUse,
    Reservation,
    ServerLogin,
    StoredKey,
)
from tiercron.store.tables.run_rows import Confirmation, Evidence, ItemState, JobState, Run, Step

__all__ = [
    "Attempt",
    "Base",
    "BatchLine",
    "BatchRow",
    "Confirmation",
    "CooldownRow",
    "Evidence",
    "Incident",
    "ItemState",
    "JobState",
    "KeyUse",
    "OutboxMessage",
    "Owner",
    "Reservation",
    "Run",
    "ServerLogin",
    "Step",
    "StoredKey",
]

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
