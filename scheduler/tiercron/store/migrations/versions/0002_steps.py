"""Runs get a trigger and steps. Removed jobs, sensitive files and a message's parts are kept."""

import json
import zlib
from base64 import b64decode
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import sqlalchemy as sa
from alembic import context, op

from tiercron.store import marks
from tiercron.store.migrations.progress import Progress

revision = "0002"
down_revision = "0001"


_RUNS_AT_ONCE = 10_000
_MANY_RUNS = 50_000
_KEPT = (
    "id, job, last_slot, slots, status, manual, serial, label, deadline, wake_at, owner, "
    "claim, interruptions, started_at, waiting_since, finished_at, tier, model, degraded, digest, "
    "causes, reason, title, output"
)
# A scheduled run's key is its slot. A row that counts several slots has none. A run by hand had a
# slot with a fraction of a second, and a scheduled run that was retried was marked `manual` too.
_WHOLE = "slot = CAST(slot AS BIGINT)"
_BY_HAND = f"manual AND NOT {_WHOLE} AND slot = last_slot"
_NEW = {
    # A second row for one slot was moved by a microsecond, and would now pass for a later slot.
    "slot": f"CASE WHEN {_BY_HAND} THEN slot ELSE CAST(slot AS BIGINT) END",
    "trigger": f"CASE WHEN {_BY_HAND} THEN 'manual' ELSE 'schedule' END",
    "key": f"CASE WHEN slots = 1 AND {_WHOLE} THEN CAST(CAST(slot AS BIGINT) AS TEXT) END",
    "trial": "false",
    "has_steps": "false",
    "sensitive_reason": "mark",
}


# The key, kind, status and result of a step.
_Step = tuple[str, str, str, dict[str, Any]]


def upgrade() -> None:
    _add_step_tables()
    _steps_from_progress()
    _rebuild_runs(context.config.attributes["progress"])
    _add_columns()
    _mark_sensitive_files()
    _tie_spending_to_steps()


def _add_step_tables() -> None:
    op.create_table(
        "job_versions",
        sa.Column("hash", sa.String(), primary_key=True),
        sa.Column("source", sa.Text(), nullable=False),
    )
    op.create_table(
        "steps",
        sa.Column("run_id", sa.BigInteger(), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("digest", sa.String()),
        sa.Column("sensitive_reason", sa.String()),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("request", sa.String(), nullable=False),
        sa.Column("result", sa.String(), nullable=False),
    )
    op.create_table(
        "blobs",
        sa.Column("hash", sa.String(), primary_key=True),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "run_blobs",
        sa.Column("run_id", sa.BigInteger(), primary_key=True),
        sa.Column("hash", sa.String(), primary_key=True),
    )
    op.create_index("run_blobs_hash", "run_blobs", ["hash"])


def _steps_from_progress() -> None:
    """What each unfinished run had gathered becomes its steps."""
    conn = op.get_bind()
    for run_id in conn.scalars(sa.text("SELECT id FROM runs WHERE finished_at IS NULL")).all():
        run = conn.execute(sa.text(f"SELECT * FROM runs WHERE id = {run_id}")).one()
        try:
            saved = json.loads(run.saved or "{}")
            mark = _text(saved.get("mark") or run.mark or "") or None
            version, found = 1, [*_inputs(run_id, saved, mark), *_answer(saved)]
        except (ValueError, LookupError, TypeError, AttributeError):
            # No version 0 can be read, so the run fails rather than pay or act a second time.
            saved, mark, version = {}, run.mark, 0
            found = [("output", "model", "ok", {"saved": run.saved})]
        if run.owner and not (run.rerun or run.manual) and saved.get("output") is None:
            found = [step for step in found if step[0] != "output"]
            found.append(("output", "tool", "started", {}))
        for number, (key, kind, status, result) in enumerate(found):
            text = json.dumps(result)
            _insert(
                "steps",
                {"run_id": run_id, "key": key, "number": number, "version": version, "kind": kind}
                | {"status": status, "sensitive_reason": mark, "seconds": 0}
                | {"started_at": run.started_at or run.slot, "size": len(text)}
                | {"request": "{}", "result": text},
            )


def _inputs(run_id: int, saved: dict[str, Any], mark: str | None) -> Iterator[_Step]:
    """A side task's answer was saved in the place of its input."""
    for name, value in saved.get("inputs", {}).items():
        if isinstance(value, str):
            result = {"text": _blob(run_id, value.encode(errors="surrogatepass"), "text")}
        else:
            data = _blob(run_id, b64decode(value["data"]), "bytes")
            result = {"image": data, "mime_type": value["mime_type"]}
        done = {
            "extract": name in saved.get("extracted", ()),
            "describe": f"image {name} was described in words" in saved.get("notes", ()),
            "compress": f"input {name} was compressed" in saved.get("notes", ()),
        }
        notes = [_text(note) for note in saved.get("notes", ()) if f" {name} was " in note]
        extras = {"inherited": mark, "extracted": any(done.values()), "notes": notes}
        yield f"input/{name}", "input", "ok", result | extras
        # These show that the run has been paid for, so it does not give way to the next slot.
        yield from ((f"{task}/{name}", "model", "ok", result) for task in done if done[task])


def _answer(saved: dict[str, Any]) -> Iterator[_Step]:
    """The output, and what the call that waits has learnt of each hop."""
    waiting, task = "output", ""
    if saved.get("output") is not None:
        model, passed = saved["model"] and _text(saved["model"]), [*map(_text, saved["passed"])]
        answer = {"text": _text(saved["output"]), "model": model, "passed": passed}
        yield "output", "model" if model else "tool", "ok", answer
        waiting = task = "approval"
    wasted = [(k, int(n)) for k, n in saved.get("wasted", {}).items() if k.startswith(f"{task}:")]
    rejected = [(hop, _text(why)) for hop, why in saved.get("spent", {}).items()]
    if wasted or rejected:
        yield waiting, "model", "waiting", {"wasted": wasted, "rejected": rejected}


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _blob(run_id: int, data: bytes, kind: str) -> dict[str, Any]:
    name, packed = sha256(data).hexdigest(), zlib.compress(data, 1)
    _insert("blobs", {"hash": name, "size": len(packed), "data": packed})
    _insert("run_blobs", {"run_id": run_id, "hash": name})
    return {"$blob": name, "type": kind, "size": len(data)}


def _insert(table: str, row: dict[str, Any]) -> None:
    columns, values = ", ".join(row), ", :".join(row)
    statement = f"INSERT INTO {table} ({columns}) VALUES (:{values}) ON CONFLICT DO NOTHING"
    op.get_bind().execute(sa.text(statement), row)


def _rebuild_runs(progress: Progress) -> None:
    """SQLite cannot drop a constraint, so the rows move to a new table, on both databases."""
    conn = op.get_bind()
    op.create_table(
        "new_runs",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("trigger", sa.String(), nullable=False),
        sa.Column("key", sa.String()),
        sa.Column("trial", sa.Boolean(), nullable=False),
        sa.Column("slot", sa.Double(), nullable=False),
        sa.Column("last_slot", sa.Double(), nullable=False),
        sa.Column("slots", sa.BigInteger(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("manual", sa.Boolean(), nullable=False),
        sa.Column("serial", sa.Boolean(), nullable=False),
        sa.Column("label", sa.String(), nullable=False),
        sa.Column("deadline", sa.Double(), nullable=False),
        sa.Column("wake_at", sa.Double()),
        sa.Column("owner", sa.String()),
        sa.Column("claim", sa.String()),
        sa.Column("interruptions", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.Double()),
        sa.Column("waiting_since", sa.Double()),
        sa.Column("finished_at", sa.Double()),
        sa.Column("tier", sa.String()),
        sa.Column("model", sa.String()),
        sa.Column("degraded", sa.Boolean(), nullable=False),
        sa.Column("sensitive_reason", sa.String()),
        sa.Column("digest", sa.String()),
        sa.Column("causes", sa.String()),
        sa.Column("has_steps", sa.Boolean(), nullable=False),
        sa.Column("job_version", sa.String()),
        sa.Column("reason", sa.Text()),
        sa.Column("title", sa.Text()),
        sa.Column("output", sa.Text()),
        sqlite_autoincrement=True,
    )
    for index in "runs_slot", "runs_open", "runs_open_job", "runs_notable":
        op.drop_index(index)
    _move_runs(progress)
    # The ids of runs that retention has deleted are not given out again.
    if conn.dialect.name == "sqlite":
        op.execute("DELETE FROM sqlite_sequence WHERE name = 'new_runs'")
        op.execute("UPDATE sqlite_sequence SET name = 'new_runs' WHERE name = 'runs'")
    else:
        op.execute("SELECT setval('new_runs_id_seq', last_value, is_called) FROM runs_id_seq")
    op.drop_table("runs")
    op.rename_table("new_runs", "runs")
    op.execute("UPDATE runs SET has_steps = true WHERE id IN (SELECT run_id FROM steps)")
    progress.doing = "indexing the runs"
    _index_runs()
    if conn.dialect.name == "postgresql":
        op.execute("ALTER INDEX new_runs_pkey RENAME TO runs_pkey")
        op.execute("ALTER SEQUENCE new_runs_id_seq RENAME TO runs_id_seq")
        op.execute("ANALYZE runs")


def _move_runs(progress: Progress) -> None:
    conn, names = op.get_bind(), ", ".join(f'"{name}"' for name in _NEW)
    copy = f"INSERT INTO new_runs ({_KEPT}, {names}) SELECT {_KEPT}, {', '.join(_NEW.values())}"
    total = conn.execute(sa.text("SELECT count(*) FROM runs")).scalar_one()
    if total >= _MANY_RUNS:
        progress.show_now(f"{total:,} runs to move")
    last = 0
    for moved in range(0, total, _RUNS_AT_ONCE):
        progress.doing = f"moved {moved:,} of {total:,} runs ({moved / total:.0%})"
        batch = f"SELECT id FROM runs WHERE id > {last} ORDER BY id LIMIT {_RUNS_AT_ONCE}"
        first, last = last, conn.scalar(sa.text(f"SELECT max(id) FROM ({batch}) AS batch"))
        these = f"FROM runs WHERE id > {first} AND id <= {last}"
        op.execute(f"{copy} {these}")
        if conn.dialect.name == "sqlite":
            op.execute(f"DELETE {these}")  # The next batch reuses the room, or the file doubles.


def _index_runs() -> None:
    op.create_index("runs_once", "runs", ["job", "trigger", "key"], unique=True)
    op.create_index("runs_job_slot", "runs", ["job", "slot", "trial"])
    op.create_index("runs_slot", "runs", ["slot", "trial"])
    for name, where, columns in (
        ("runs_with_steps", "has_steps", ["job", "id"]),
        ("runs_open", "finished_at IS NULL", ["owner", "wake_at", "slot"]),
        ("runs_open_job", "finished_at IS NULL", ["job", "finished_at", "slot"]),
        ("runs_notable", "status != 'ok' OR degraded", ["slot"]),
    ):
        partial = sa.text(where)
        op.create_index(name, "runs", columns, sqlite_where=partial, postgresql_where=partial)


def _add_columns() -> None:
    op.add_column("jobs", sa.Column("removed_at", sa.Double()))
    op.add_column("jobs", sa.Column("sensitive", sa.Boolean()))
    op.add_column("incidents", sa.Column("cause", sa.String()))
    op.create_table(
        "last_commits",
        sa.Column("writer", sa.String(), primary_key=True),
        sa.Column("serial", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
    )
    for name, kind, default in (
        ("markdown", sa.Boolean(), sa.false()),
        ("held", sa.Boolean(), sa.false()),
        ("parts_sent", sa.Integer(), sa.text("0")),
        ("doubts", sa.Integer(), sa.text("0")),
    ):
        op.add_column("outbox", sa.Column(name, kind, nullable=False, server_default=default))
    op.add_column("outbox", sa.Column("progress", sa.String()))
    op.create_table(
        "sensitive_files",
        sa.Column("path", sa.Text(), primary_key=True),
        sa.Column("job", sa.String(), nullable=False),
    )
    op.create_table(
        "sensitive_lines",
        sa.Column("path", sa.Text(), primary_key=True),
        sa.Column("hash", sa.String(), primary_key=True),
    )
    op.create_index("sensitive_lines_hash", "sensitive_lines", ["hash"])


def _mark_sensitive_files() -> None:
    """A file stays sensitive until other text has really been written over it."""
    written = sa.text("""
        SELECT outbox.path, outbox.job, coalesce(runs.output, outbox.body) AS text FROM outbox
        LEFT JOIN runs ON runs.id = outbox.run_id WHERE outbox.sensitive AND outbox.id IN (
            SELECT max(id) FROM outbox WHERE path IS NOT NULL
            AND (sensitive OR (sent_at IS NOT NULL AND error IS NULL)) GROUP BY path)
    """).execution_options(yield_per=20)
    for path, job, text in op.get_bind().execute(written):
        lines = marks.distinctive_lines(text)
        marks.add_files(context.config.attributes["conn"], [(path, job, lines)])


def _tie_spending_to_steps() -> None:
    op.add_column("attempts", sa.Column("step", sa.Text(), nullable=False, server_default=""))
    op.add_column("attempts", sa.Column("reservation_id", sa.String()))
    op.add_column("reservations", sa.Column("run_id", sa.BigInteger()))
    for name, kind, default in (
        ("step", sa.Text(), ""),
        ("task", sa.Text(), ""),
        ("provider", sa.String(), ""),
        ("model", sa.Text(), ""),
        ("at", sa.Double(), "0"),
    ):
        op.add_column("reservations", sa.Column(name, kind, nullable=False, server_default=default))
