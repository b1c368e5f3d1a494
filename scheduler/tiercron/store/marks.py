"""Keep stored outputs, and the files made of them, marked as sensitive."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import blake2b
from itertools import chain

from tiercron.config.job import Job
from tiercron.config.safeguards import Reader
from tiercron.store.connection import Connection
from tiercron.store.runs import OPEN, SOME_ITEMS
from tiercron.store.sql import escaped, insert_new, upsert
from tiercron.store.steps import NewStep

SAYS_SO = "the job says `sensitive: true`"
READS = "the job reads the output of job"
_PRINTED = "its command had tiercron print what is sensitive:"
_HIDDEN = "the cause is hidden, since the job has become sensitive; see `tiercron show`"
_SHORTEST_LINE = 40  # A shorter one, such as "Nothing to report.", is in many unrelated texts.
_MOST_LINES = 100
_RECENT_DELIVERIES = 1000
_JSON_STRING = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?')  # Or left open, to stay linear.


def mark_jobs(conn: Connection, names: Collection[str], readers: Collection[Reader] = ()) -> None:
    """When a job begins to say `sensitive: true`, all that it has made counts as sensitive.

    So does all that was made by the jobs that read it, and by the jobs that read those.
    """
    marked = set(conn.column("SELECT name FROM jobs WHERE sensitive"))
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
    upsert(conn, "jobs", [{"name": n, "sensitive": n in names} for n in changed], key="name")


def mark_running(conn: Connection, job: str, printed: str) -> None:
    """A command of this job is about to be shown something sensitive."""
    query = f"""
        UPDATE runs SET sensitive_reason = :why
        WHERE job = :job AND {OPEN} AND status = 'running'
            AND coalesce(sensitive_reason, '{SOME_ITEMS}') = '{SOME_ITEMS}'
    """
    conn.execute(query, job=job, why=f"{_PRINTED} {printed}")


def marked_while_running(conn: Connection, run_id: int) -> str | None:
    why = conn.value("SELECT sensitive_reason FROM runs WHERE id = :id", id=run_id)
    return why if why and why.startswith(_PRINTED) else None


def from_a_job_file(mark: str | None) -> bool:
    """Whether the mark comes from `sensitive: true`, so that no scan would find it again."""
    return mark == SAYS_SO or (mark or "").startswith(READS)


def as_given(job: Job, step: NewStep) -> NewStep:
    """An input that a run starts with is marked as one that it reads would be."""
    return replace(step, sensitive_reason=SAYS_SO) if job.sensitive else step


def _mark_runs(conn: Connection, name: str, reason: str) -> list[str]:
    """Returns the files that the job has written."""
    unmarked = f"job = :job AND coalesce(sensitive_reason, '{SOME_ITEMS}') = '{SOME_ITEMS}'"
    for change in (
        f"""UPDATE runs SET reason = :hidden, output = reason || :newline || coalesce(output, '')
            WHERE {unmarked} AND status = 'failed'""",
        f"UPDATE runs SET sensitive_reason = :why WHERE {unmarked}",
        # A replay takes its mark from the stored steps.
        """UPDATE steps SET sensitive_reason = :why WHERE sensitive_reason IS NULL
            AND run_id IN (SELECT id FROM runs WHERE job = :job AND has_steps)""",
        "UPDATE outbox SET sensitive = TRUE WHERE job = :job",
        "UPDATE incidents SET body = :hidden WHERE subject = 'failed:' || :job",
    ):
        conn.execute(change, job=name, why=reason, hidden=_HIDDEN, newline="\n")
    written = """
        SELECT path, output FROM outbox JOIN runs ON runs.id = outbox.run_id
        WHERE runs.job = :job AND path IS NOT NULL ORDER BY outbox.id
    """
    files = {path: distinctive_lines(text or "") for path, text in conn.execute(written, job=name)}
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
    writers = [{"path": path, "job": job} for path, (job, _) in latest.items()]
    upsert(conn, "sensitive_files", writers, key="path")
    replaced = [path for path in latest if path not in appended]
    conn.execute("DELETE FROM sensitive_lines WHERE path IN :paths", paths=replaced)
    hashes = [
        {"path": path, "hash": _hash(line)} for path, (_, lines) in latest.items() for line in lines
    ]
    insert_new(conn, "sensitive_lines", hashes)


def clear_files(conn: Connection, paths: Sequence[str]) -> None:
    """These have been replaced by text that is not sensitive, with nothing else on its way."""
    for table in ("sensitive_files", "sensitive_lines") if paths else ():
        query = f"""
            DELETE FROM {table} WHERE path IN :paths AND NOT EXISTS (
                SELECT 1 FROM outbox
                WHERE sent_at IS NULL AND outbox.path = {table}.path AND sensitive
            )
        """
        conn.execute(query, paths=paths)


def any_files(conn: Connection) -> bool:
    return conn.has("sensitive_files")


def all_files(conn: Connection) -> dict[str, str]:
    """Each sensitive file, with its job."""
    return dict(conn.tuples("SELECT path, job FROM sensitive_files"))


def was_delivered(conn: Connection, path: str) -> bool:
    return conn.has("outbox WHERE path = :path AND error IS NULL", path=path)


def writer_of(conn: Connection, paths: Sequence[str]) -> str | None:
    """The job whose sensitive file is among these paths."""
    return conn.value("SELECT job FROM sensitive_files WHERE path IN :paths LIMIT 1", paths=paths)


def newest_under(conn: Connection, prefixes: Iterable[str]) -> dict[str, str]:
    """Some of the sensitive files whose paths start like this, each with its job."""
    query = """
        SELECT path, job FROM sensitive_files WHERE path LIKE :under ESCAPE '/'
        ORDER BY path DESC LIMIT 500
    """
    found = (conn.tuples(query, under=f"{escaped(prefix)}%") for prefix in prefixes)
    return dict(chain.from_iterable(found))


def copied_lines(conn: Connection, text: str) -> dict[str, str]:
    """The distinctive lines of sensitive files that this text has, each with the file's job."""
    texts = text, *_json_strings(text)
    lines = {_hash(line): line for each in texts for line in (*_long_lines(each), each.strip())}
    query = """
        SELECT DISTINCT hash, job FROM sensitive_lines JOIN sensitive_files USING (path)
        WHERE hash IN :hashes
    """
    return {lines[found]: job for found, job in conn.execute(query, hashes=lines.keys())}


def writer_of_lines(conn: Connection, lines: Mapping[str, str]) -> str | None:
    """The job of one of these lines, unless ordinary runs have lately delivered them all too."""
    public = f"""
        runs WHERE output LIKE :has_it ESCAPE '/' AND id IN (
            SELECT run_id FROM outbox WHERE run_id IS NOT NULL AND NOT sensitive
            ORDER BY id DESC LIMIT {_RECENT_DELIVERIES}
        )
    """
    for number, (line, job) in enumerate(lines.items()):
        has_it = f"%{escaped(line[:8000])}%"  # SQLite limits a pattern.
        if number > 2 * _MOST_LINES or not conn.has(public, has_it=has_it):
            return job
    return None


def _json_strings(text: str) -> Iterator[str]:
    for found in _JSON_STRING.finditer(text):
        if len(found[0]) > _SHORTEST_LINE:
            with suppress(ValueError):
                yield json.loads(found[0])


def _long_lines(text: str) -> Iterable[str]:
    return filter(_is_distinctive, map(str.strip, text.splitlines()))


def _is_distinctive(line: str) -> bool:
    # Rules and table borders are long, and say nothing.
    return len(line) >= _SHORTEST_LINE and len(set(line[:1000])) > 10


def _hash(line: str) -> str:
    return blake2b(line.encode(errors="replace"), digest_size=8).hexdigest()
