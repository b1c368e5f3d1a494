"""Reads for people. None of them grows with the number of runs stored."""

from collections import defaultdict
from collections.abc import Sequence

from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop, Usage
from tiercron.core.outcomes import TURNS
from tiercron.store.connection import Connection
from tiercron.store.runs import HAS_OUTPUT, OPEN, REAL, summaries
from tiercron.store.sql import whole_sums
from tiercron.store.tables import Attempt, Run

TOKENS = Usage.__slots__[:4]
_MEAN_TOKENS = ", ".join(f"avg({column})" for column in TOKENS)
_ANSWERED = "outcome = 'ok' AND task = ''"


@frozen
class Total:
    name: str
    requests: int
    input_tokens: int
    output_tokens: int
    cost_usd: float
    unpriced: int
    assumed_usd: float
    saved_usd: float = 0


@frozen
class PastAnswers:
    output_tokens: int
    """The mean, or 0 if there was no answer."""
    read_cache: bool | None
    """Whether any outside a batch read the prompt cache. None if none had the chance."""


@frozen
class PastRuns:
    answered: int
    idle: int
    """Those that read their inputs and had nothing to do."""


def last_runs(conn: Connection, now: float) -> dict[str, Run]:
    """Each job's newest run. One that was made ahead of its slot would hide those made since."""
    newest = """
        id IN (SELECT (
            SELECT id FROM runs AS own
            WHERE own.job = jobs.name AND NOT own.trial AND own.slot <= :now
            ORDER BY own.slot DESC LIMIT 1
        ) FROM jobs)
    """
    return {run.job: run for run in summaries(conn, newest, now=now)}


def attempts_of(conn: Connection, run_ids: Sequence[int]) -> dict[int, list[Attempt]]:
    found: dict[int, list[Attempt]] = defaultdict(list)
    query = "SELECT * FROM attempts WHERE run_id IN :ids ORDER BY at, id"
    for attempt in conn.rows(Attempt, query, ids=run_ids):
        found[attempt.run_id or 0].append(attempt)
    return found


def usage_of(made: Sequence[Attempt]) -> Usage:
    each = (Usage(*(getattr(attempt, name) for name in Usage.__slots__)) for attempt in made)
    return sum(each, Usage())


def totals(conn: Connection, by: str, first_day: str, before: str = "9999") -> list[Total]:
    """Spending from `first_day` on, by `job`, `model`, `key` or `day`."""
    name, dimension = ("day", "home") if by == "day" else ("name", by)
    query = f"""
        SELECT {name}, {whole_sums("requests", "input_tokens", "output_tokens")}, sum(cost_usd),
            {whole_sums("unpriced")}, sum(assumed_usd), sum(saved_usd)
        FROM spend WHERE dimension = :dimension AND day >= :first AND day < :before
        GROUP BY {name} ORDER BY {name}
    """
    found = conn.execute(query, dimension=dimension, first=first_day, before=before)
    return [Total(*row) for row in found]


def mean_usage(conn: Connection) -> dict[str, Usage]:
    """The mean tokens of each job's own answered calls, over the home's latest attempts."""
    query = f"""
        SELECT job, {_MEAN_TOKENS}
        FROM (
            SELECT job, task, outcome, {", ".join(TOKENS)} FROM attempts
            ORDER BY id DESC LIMIT 50000
        ) AS recent
        WHERE {_ANSWERED} GROUP BY job
    """
    return {job: Usage(*map(round, tokens)) for job, *tokens in conn.execute(query)}


def past_answers(conn: Connection, job: str, hop: Hop, tokens_in: int) -> PastAnswers:
    """From the job's latest ended runs, the answers to prompts of about this length or more."""
    single = "FILTER (WHERE mode != 'batch')"
    query = f"""
        SELECT avg(output_tokens), count(*) {single} - count(DISTINCT run_id) {single},
            max(cache_read_tokens) {single}
        FROM attempts
        WHERE {_ANSWERED} AND provider = :provider AND model = :model AND input_tokens >= :shortest
            AND run_id IN (
                SELECT id FROM runs WHERE job = :job AND NOT {OPEN} ORDER BY slot DESC LIMIT 100
            )
    """
    output, after_a_first, read = conn.one(query, job=job, shortest=tokens_in // 2, **hop._asdict())
    return PastAnswers(round(output or 0), bool(read) if read or after_a_first else None)


def mean_turns(conn: Connection, job: str) -> tuple[Usage, float] | None:
    """Over an agent's latest runs: a turn's mean tokens, and the turns of a run or of an item.

    The turns of its delegates count as its own.
    """
    query = f"""
        SELECT count(*), count(*) FILTER (WHERE step LIKE '%{TURNS}1' AND step NOT LIKE '%/tool/%'),
            {_MEAN_TOKENS}
        FROM attempts WHERE {_ANSWERED} AND step LIKE '%{TURNS}%' AND run_id IN (
            SELECT id FROM runs
            WHERE job = :job AND {REAL} AND NOT {OPEN} AND started_at IS NOT NULL
            ORDER BY slot DESC LIMIT 100
        )
    """
    turns, conversations, *means = conn.one(query, job=job)
    return (Usage(*map(round, means)), turns / conversations) if conversations else None


def past_runs(conn: Connection, job: str, since: float) -> PastRuns:
    query = f"""
        SELECT sum(slots) FILTER (WHERE {HAS_OUTPUT}),
            sum(slots) FILTER (WHERE status = 'skipped' AND digest IS NOT NULL)
        FROM runs WHERE job = :job AND slot >= :since AND {REAL}
    """
    return PastRuns(*(int(slots or 0) for slots in conn.one(query, job=job, since=since)))


def mean_items(conn: Connection, job: str) -> float | None:
    """How many items the job's latest runs asked about. A skipped run counts, with none."""
    query = f"""
        SELECT items_ok + items_failed FROM runs
        WHERE job = :job AND {REAL} AND (items_ok IS NOT NULL OR status = 'skipped')
        ORDER BY slot DESC LIMIT 100
    """
    found = conn.column(query, job=job)
    return sum(filter(None, found)) / len(found) if any(found) else None
