"""Agents, batches, `compare`, timed pauses, a job's own alert targets, and the home's health.

It adds tables, columns and indexes, and replaces one index. No stored value changes.
"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    _add_agents()
    _add_batches()
    _add_evidence()
    _add_pauses_and_job_settings()
    _index_for_health()


def _add_agents() -> None:
    op.add_column("runs", sa.Column("waits_for", sa.String()))
    op.add_column(
        "outbox", sa.Column("question", sa.Boolean(), nullable=False, server_default=sa.false())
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
        "server_logins",
        sa.Column("server", sa.String(), primary_key=True),
        sa.Column("key", sa.String(), primary_key=True),
        sa.Column("value", sa.String(), nullable=False),
        sa.Column("expires_at", sa.Double()),
    )


def _add_batches() -> None:
    op.add_column("attempts", sa.Column("assumed_usd", sa.Double()))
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
        sa.Column("makes_room", sa.Boolean(), nullable=False),
        sa.Column("sent_at", sa.Double()),
        sa.Column("provider_id", sa.String()),
        sa.Column("fault", sa.Text()),
    )
    op.create_index("batches_run", "batches", ["run_id"])
    op.create_index("batches_job", "batches", ["job", "run_id"])
    _partial_index("batches_open", "batches", "next_at IS NOT NULL", "next_at")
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


def _add_evidence() -> None:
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


def _add_pauses_and_job_settings() -> None:
    op.add_column("jobs", sa.Column("paused_until", sa.Double()))
    op.create_table(
        "home_pause",
        sa.Column("paused", sa.Boolean(), primary_key=True),
        sa.Column("paused_until", sa.Double()),
    )
    op.add_column("jobs", sa.Column("follows", sa.String()))
    op.create_index("jobs_follows", "jobs", ["follows"])
    op.add_column("jobs", sa.Column("alerts_to", sa.String()))
    op.add_column("incidents", sa.Column("told_to", sa.String()))


def _index_for_health() -> None:
    # Unlike the index that it replaces, this one never holds a run that ends plainly ok.
    op.drop_index("runs_notable")
    notable = "finished_at IS NOT NULL AND (status != 'ok' OR degraded)"
    _partial_index("runs_notable", "runs", notable, "status", "slot", "job")
    statuses = "failed", "blocked", "missed", "partial", "skipped"
    not_ok = " OR ".join(f"status = '{status}'" for status in statuses)
    _partial_index("runs_not_ok", "runs", not_ok, "job", "status", "last_slot", "slot")
    _partial_index("items_not_done", "items", "status != 'done'", "job", "tries")
    _partial_index("outbox_errors", "outbox", "error IS NOT NULL", "job", "sent_at")


def _partial_index(name: str, table: str, where: str, *columns: str) -> None:
    condition = sa.text(where)
    op.create_index(name, table, columns, sqlite_where=condition, postgresql_where=condition)
