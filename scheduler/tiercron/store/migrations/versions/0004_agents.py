"""Runs can wait for a person, and tool calls for a decision."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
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
