"""The rows of the tables that `migrations/schema.sql` describes. Instants are Unix seconds."""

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
from tiercron.store.tables.row import Row
from tiercron.store.tables.run_rows import Confirmation, Evidence, ItemState, JobState, Run, Step

__all__ = [
    "Attempt",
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
    "Row",
    "Run",
    "ServerLogin",
    "Step",
    "StoredKey",
]
