"""Runs can wait for a person or a batch, and tool calls for a decision."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def _partial_index(name: str, table: str, where: str, *columns: str) -> None:
    condition = sa.text(where)
    op.create_index(name, table, columns, sqlite_where=condition, postgresql_where=condition)


def upgrade() -> None:
    statuses = "failed", "blocked", "missed", "partial", "skipped"
    not_ok = " OR ".join(f"status = '{s}'" for s in statuses)
    _partial_index("runs_not_ok", "runs", not_ok, "job", "status", "last_slot", "slot")
    _partial_index("items_not_done", "items", "status != 'done'", "job", "tries")
    _partial_index("outbox_errors", "outbox", "error IS NOT NULL", "job", "sent_at")
    op.add_column("attempts", sa.Column("assumed_usd", sa.Double()))
    op.add_column("jobs", sa.Column("follows", sa.String()))
    op.create_index("jobs_follows", "jobs", ["follows"])
    op.add_column("runs", sa.Column("waits_for", sa.String()))
    op.add_column(
        "outbox", sa.Column("question", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_table(
        "server_logins",
        sa.Column("server", sa.String(), primary_key=True),
        sa.Column("key", sa.String(), primary_key=True),
        sa.Column("value", sa.String(), nullable=False),
        sa.Column("expires_at", sa.Double()),
    )
    op.create_table(
        "confirmations",
        sa.Column("run_id", sa.BigInteger(), primary_key=True),
        sa.Column("key", sa.String(), primary_key=True),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("tool", sa.String(), nullable=False),
        sa.Column("arguments", sa.Text(), nullable=False),
        sa.Column("why", sa.Text(), nullable=False),
        sa.Column("sensitive", sa.Boolean(), nullable=False),
        sa.Column("asked_at", sa.Double()),
        sa.Column("approved", sa.Boolean()),
    )
    op.create_table(
        "evidence",
        sa.Column("job", sa.String(), primary_key=True),
        sa.Column("model", sa.Text(), primary_key=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("basis", sa.String(), nullable=False),
        sa.Column("question", sa.String(), nullable=False),
        sa.Column("verdict", sa.String(), nullable=False),
        sa.Column("cases", sa.Integer(), nullable=False),
        sa.Column("agreed", sa.Integer(), nullable=False),
        sa.Column("lower_bound", sa.Double(), nullable=False),
        sa.Column("target", sa.Double(), nullable=False),
        sa.Column("fields", sa.Text(), nullable=False),
        sa.Column("tokens", sa.String(), nullable=False),
    )
    _add_batches()
    _add_controls()


def _add_controls() -> None:
    op.add_column("jobs", sa.Column("paused_until", sa.Double()))
    op.add_column("jobs", sa.Column("alerts_to", sa.String()))
    op.add_column("incidents", sa.Column("told_to", sa.String()))
    op.create_table(
        "home_pause",
        sa.Column("paused", sa.Boolean(), primary_key=True),
        sa.Column("paused_until", sa.Double()),
    )
    not_ok = sa.text("status != 'ok' AND finished_at IS NOT NULL")
    columns = "status", "slot", "job"
    op.create_index("runs_status", "runs", columns, sqlite_where=not_ok, postgresql_where=not_ok)


def _add_batches() -> None:
    for table in "attempts", "reservations":
        op.add_column(table, sa.Column("mode", sa.String(), nullable=False, server_default="live"))
    op.add_column("spend", sa.Column("saved_usd", sa.Double(), nullable=False, server_default="0"))
    op.create_table(
        "batches",
        sa.Column("tag", sa.String(), primary_key=True),
        sa.Column("run_id", sa.BigInteger(), nullable=False),
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("provider", sa.String(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("awaited", sa.Boolean(), nullable=False),
        sa.Column("day", sa.String(), nullable=False),
        sa.Column("held_usd", sa.Double(), nullable=False),
        sa.Column("lines", sa.Integer(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("ran", sa.Integer(), nullable=False),
        sa.Column("answered", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("cancel_at", sa.Double(), nullable=False),
        sa.Column("give_up_at", sa.Double(), nullable=False),
        sa.Column("next_at", sa.Double()),
        sa.Column("owner", sa.String()),
        sa.Column("key", sa.String()),
        sa.Column("fingerprint", sa.String()),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("last_tries", sa.Integer(), nullable=False),
        sa.Column("in_turn", sa.Boolean(), nullable=False),
        sa.Column("sent_at", sa.Double()),
        sa.Column("provider_id", sa.String()),
        sa.Column("fault", sa.Text()),
    )
    op.create_index("batches_run", "batches", ["run_id"])
    op.create_index("batches_job", "batches", ["job", "run_id"])
    is_open = sa.text("next_at IS NOT NULL")
    op.create_index(
        "batches_open", "batches", ["next_at"], sqlite_where=is_open, postgresql_where=is_open
    )
    op.create_table(
        "batch_lines",
        sa.Column("run_id", sa.BigInteger(), primary_key=True),
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("tag", sa.String(), nullable=False),
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("usd", sa.Double()),
        sa.Column("request", sa.LargeBinary()),
        sa.Column("result", sa.String()),
    )
    op.create_index("batch_lines_tag", "batch_lines", ["tag"])
