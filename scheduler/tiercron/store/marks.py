"""Keep stored outputs, and the files made of them, marked as sensitive."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from hashlib import blake2b

from sqlalchemy import Connection, delete, exists, func, select, update

from tiercron.config.job import Job
from tiercron.config.safeguards import Reader
from tiercron.core.outcomes import Status
from tiercron.store.runs import SOME_ITEMS
from tiercron.store.sql import chunks, insert_new, upsert
from tiercron.store.steps import NewStep
from tiercron.store.tables import (
    incidents,
    jobs,
    outbox,
    runs,
    sensitive_files,
    sensitive_lines,
    steps,
)

SAYS_SO = "the job says `sensitive: true`"
READS = "the job reads the output of job"
_HIDDEN = "the cause is hidden, since the job has become sensitive; see `tiercron show`"
_SHORTEST_LINE = 40  # A shorter one, such as "Nothing to report.", is in many unrelated texts.
_MOST_LINES = 100
_RECENT_DELIVERIES = 1000


def mark_jobs(conn: Connection, names: Collection[str], readers: Collection[Reader] = ()) -> None:
    """When a job begins to say `sensitive: true`, all that it has made counts as sensitive.

    So does all that was made by the jobs that read it, and by the jobs that read those.
    """
    marked = set(conn.scalars(select(jobs.c.name).where(jobs.c.sensitive)))
    new = [name for name in names if name not in marked]
    reasons, todo = dict.fromkeys(new, SAYS_SO), list(new)
    while todo:
        name = todo.pop()
        paths = _mark_runs(conn, name, reasons[name])
        for reader in readers:
            if reader.job not in reasons and reader.reads(name, paths):
                reasons[reader.job] = f"{READS} {name}, which is sensitive"
                todo.append(reader.job)
    changed = {*new, *marked.difference(names)}
    upsert(conn, jobs, [{"name": name, "sensitive": name in names} for name in changed])


def from_a_job_file(mark: str | None) -> bool:
    """Whether the mark comes from `sensitive: true`, so that no scan would find it again."""
    return mark == SAYS_SO or (mark or "").startswith(READS)


def as_given(job: Job, step: NewStep) -> NewStep:
    """An input that a run starts with is marked as one that it reads would be."""
    return replace(step, sensitive_reason=SAYS_SO) if job.sensitive else step


def _mark_runs(conn: Connection, name: str, reason: str) -> list[str]:
    """Returns the files that the job has written."""
    not_whole = func.coalesce(runs.c.sensitive_reason, SOME_ITEMS) == SOME_ITEMS
    unmarked = update(runs).where(runs.c.job == name, not_whole)
    moved = runs.c.reason + "\n" + func.coalesce(runs.c.output, "")
    conn.execute(
        unmarked.where(runs.c.status == Status.FAILED).values(reason=_HIDDEN, output=moved)
    )
    conn.execute(unmarked.values(sensitive_reason=reason))
    # A replay takes its mark from the stored steps.
    its = steps.c.run_id.in_(select(runs.c.id).where(runs.c.job == name, runs.c.has_steps))
    conn.execute(
        update(steps).where(its, steps.c.sensitive_reason.is_(None)).values(sensitive_reason=reason)
    )
    conn.execute(update(outbox).where(outbox.c.job == name).values(sensitive=True))
    failure = incidents.c.subject == f"failed:{name}"
    conn.execute(update(incidents).where(failure).values(body=_HIDDEN))
    written = select(outbox.c.path, runs.c.output).join(runs, runs.c.id == outbox.c.run_id)
    written = written.where(runs.c.job == name, outbox.c.path.is_not(None)).order_by(outbox.c.id)
    files = {path: distinctive_lines(text or "") for path, text in conn.execute(written)}
    add_files(conn, [(path, name, lines) for path, lines in files.items()])
    return list(files)


def distinctive_lines(text: str, sources: Iterable[str] = ()) -> tuple[str, ...]:
    """What a copy of this text is known by: the whole of it, and its longest lines.

    A line that it quotes from one of its `sources` is left out, since reading that source again
    gives the line too.
    """
    lines = set(_long_lines(text))
    for source in sources:
        lines.difference_update(_long_lines(source))
    longest = sorted(lines, key=lambda line: (-len(line), line))[:_MOST_LINES]
    return (*longest, *filter(_is_distinctive, [text.strip()]))


def add_files(
    conn: Connection,
    files: Iterable[tuple[str, str, Iterable[str]]],
    appended: Collection[str] = (),
) -> None:
    """Each is a path, the job that writes it, and its `distinctive_lines`.

    A path that is `appended` to keeps its earlier lines.
    """
    latest = {path: (job, lines) for path, job, lines in files}
    upsert(conn, sensitive_files, [{"path": p, "job": job} for p, (job, _) in latest.items()])
    for some in chunks([path for path in latest if path not in appended]):
        conn.execute(delete(sensitive_lines).where(sensitive_lines.c.path.in_(some)))
    hashes = [
        {"path": path, "hash": _hash(line)} for path, (_, lines) in latest.items() for line in lines
    ]
    insert_new(conn, sensitive_lines, hashes)


def clear_files(conn: Connection, paths: Sequence[str]) -> None:
    """These have been replaced by text that is not sensitive, with nothing else on its way."""
    for table in sensitive_files, sensitive_lines:
        coming = exists().where(
            outbox.c.sent_at.is_(None), outbox.c.path == table.c.path, outbox.c.sensitive
        )
        for some in chunks(paths):
            conn.execute(delete(table).where(table.c.path.in_(some), ~coming))


def any_files(conn: Connection) -> bool:
    return bool(conn.scalar(select(exists().select_from(sensitive_files))))


def all_files(conn: Connection) -> dict[str, str]:
    """Each sensitive file, with its job."""
    return dict(conn.execute(select(sensitive_files.c.path, sensitive_files.c.job)).all())


def was_delivered(conn: Connection, path: str) -> bool:
    written = exists().where(outbox.c.path == path, outbox.c.error.is_(None))
    return bool(conn.scalar(select(written)))


def writer_of(conn: Connection, paths: Sequence[str]) -> str | None:
    """The job whose sensitive file is among these paths."""
    query = select(sensitive_files.c.job).limit(1)
    found = (conn.scalar(query.where(sensitive_files.c.path.in_(some))) for some in chunks(paths))
    return next(filter(None, found), None)


def newest_under(conn: Connection, prefixes: Iterable[str]) -> dict[str, str]:
    """Some of the sensitive files whose paths start like this, each with its job."""
    path, found = sensitive_files.c.path, dict[str, str]()
    for prefix in prefixes:
        query = select(path, sensitive_files.c.job).where(path.startswith(prefix, autoescape=True))
        found.update(conn.execute(query.order_by(path.desc()).limit(500)).all())
    return found


def copied_lines(conn: Connection, text: str) -> dict[str, str]:
    """The distinctive lines of sensitive files that this text has, each with the file's job."""
    lines = {_hash(line): line for line in (*_long_lines(text), text.strip())}
    query = select(sensitive_lines.c.hash, sensitive_files.c.job).distinct()
    query = query.join(sensitive_files, sensitive_files.c.path == sensitive_lines.c.path)
    return {
        lines[found]: job
        for some in chunks(list(lines))
        for found, job in conn.execute(query.where(sensitive_lines.c.hash.in_(some)))
    }


def writer_of_lines(conn: Connection, lines: Mapping[str, str]) -> str | None:
    """The job of one of these lines, unless ordinary runs have lately delivered them all too."""
    recent = select(outbox.c.run_id).where(outbox.c.run_id.is_not(None), ~outbox.c.sensitive)
    recent = recent.order_by(outbox.c.id.desc()).limit(_RECENT_DELIVERIES)
    for number, (line, job) in enumerate(lines.items()):
        has_it = runs.c.output.contains(line[:8000], autoescape=True)  # SQLite limits a pattern.
        public = exists().where(runs.c.id.in_(recent), has_it)
        if number > 2 * _MOST_LINES or not conn.scalar(select(public)):
            return job
    return None


def _long_lines(text: str) -> Iterable[str]:
    return filter(_is_distinctive, map(str.strip, text.splitlines()))


def _is_distinctive(line: str) -> bool:
    # Rules and table borders are long, and say nothing.
    return len(line) >= _SHORTEST_LINE and len(set(line[:1000])) > 10


def _hash(line: str) -> str:
    return blake2b(line.encode(errors="replace"), digest_size=8).hexdigest()
