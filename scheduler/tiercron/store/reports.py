"""Reads for people. None of them grows with the number of runs stored."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, case, func, select

from tiercron.core.messages import Hop, Usage
from tiercron.core.outcomes import TURNS, WITH_OUTPUT, Mode, Outcome, Status
from tiercron.store.runs import OPEN, REAL, SUMMARY
from tiercron.store.sql import chunks, rows
from tiercron.store.tables import Attempt, Run, attempts, jobs, runs, spend

_TOKENS = Usage.__slots__[:4]


@dataclass(frozen=True, slots=True)
class Total:
    name: str
    requests: int
    input_tokens: int
    output_tokens: int
    cost_usd: float
    unpriced: int
    assumed_usd: float
    saved_usd: float = 0


@dataclass(frozen=True, slots=True)
class PastAnswers:
    output_tokens: int
    """The mean, or 0 if there was no answer."""
    read_cache: bool | None
    """Whether any outside a batch read the prompt cache. None if none had the chance."""


@dataclass(frozen=True, slots=True)
class PastRuns:
    answered: int
    idle: int
    """Those that read their inputs and had nothing to do."""


def last_runs(conn: Connection, now: float) -> dict[str, Run]:
    """Each job's newest run. One that was made ahead of its slot would hide those made since."""
    own = runs.alias()
    newest = (
        select(own.c.id)
        .where(own.c.job == jobs.c.name, ~own.c.trial, own.c.slot <= now)
        .order_by(own.c.slot.desc())
        .limit(1)
    )
    query = select(*SUMMARY).where(
        runs.c.id.in_(select(newest.scalar_subquery()).select_from(jobs))
    )
    return {run.job: run for run in rows(Run, conn.execute(query))}


def attempts_of(conn: Connection, run_ids: Sequence[int]) -> dict[int, list[Attempt]]:
    found: dict[int, list[Attempt]] = defaultdict(list)
    for ids in chunks(run_ids):
        query = select(attempts).where(attempts.c.run_id.in_(ids))
        for attempt in rows(Attempt, conn.execute(query.order_by(attempts.c.at, attempts.c.id))):
            found[attempt.run_id or 0].append(attempt)
    return found


def usage_of(made: Sequence[Attempt]) -> Usage:
    each = (Usage(*(getattr(attempt, name) for name in Usage.__slots__)) for attempt in made)
    return sum(each, Usage())


def totals(conn: Connection, by: str, first_day: str, before: str = "9999") -> list[Total]:
    """Spending from `first_day` on, by `job`, `model`, `key` or `day`."""
    name = spend.c.day if by == "day" else spend.c.name
    sums = [func.sum(spend.c[column]).cast(spend.c[column].type) for column in Total.__slots__[1:]]
    query = select(name, *sums).where(spend.c.dimension == ("home" if by == "day" else by))
    query = query.where(spend.c.day >= first_day, spend.c.day < before)
    query = query.group_by(name).order_by(name)
    return [Total(*row) for row in conn.execute(query)]


def mean_usage(conn: Connection) -> dict[str, Usage]:
    """The mean tokens of each job's own answered calls, over the home's latest attempts."""
    used = attempts.c[("job", "task", "outcome", *_TOKENS)]
    recent = select(*used).order_by(attempts.c.id.desc()).limit(50_000).subquery()
    means = map(func.avg, recent.c[_TOKENS])
    query = select(recent.c.job, *means).where(recent.c.outcome == Outcome.OK, recent.c.task == "")
    found = conn.execute(query.group_by(recent.c.job))
    return {job: Usage(*map(round, tokens)) for job, *tokens in found}


def past_answers(conn: Connection, job: str, hop: Hop, tokens_in: int) -> PastAnswers:
    """From the job's latest ended runs, the answers to prompts of about this length or more."""
    ended = select(runs.c.id).where(runs.c.job == job, ~OPEN).order_by(runs.c.slot.desc())
    at_hop = attempts.c.provider == hop.provider, attempts.c.model == hop.model
    single = attempts.c.mode != Mode.BATCH
    query = select(
        func.avg(attempts.c.output_tokens),
        func.count(case((single, 1))) - func.count(case((single, attempts.c.run_id)).distinct()),
        func.max(case((single, attempts.c.cache_read_tokens))),
    ).where(
        attempts.c.run_id.in_(ended.limit(100)),
        attempts.c.outcome == Outcome.OK,
        attempts.c.task == "",
        attempts.c.input_tokens >= tokens_in // 2,
        *at_hop,
    )
    output, after_a_first, read = conn.execute(query).one()
    return PastAnswers(round(output or 0), bool(read) if read or after_a_first else None)


def mean_turns(conn: Connection, job: str) -> tuple[Usage, float] | None:
    """Over an agent's latest runs: a turn's mean tokens, and the turns of a run or of an item.

    The turns of its delegates count as its own.
    """
    ended = select(runs.c.id).where(runs.c.job == job, REAL, ~OPEN, runs.c.started_at.is_not(None))
    latest = ended.order_by(runs.c.slot.desc()).limit(100)
    step, used = attempts.c.step, attempts.c[_TOKENS]
    first = case((step.endswith(f"{TURNS}1") & ~step.contains("/tool/"), 1), else_=0)
    query = select(func.count(), func.sum(first), *map(func.avg, used)).where(
        attempts.c.run_id.in_(latest),
        attempts.c.outcome == Outcome.OK,
        attempts.c.task == "",
        step.contains(TURNS),
    )
    turns, conversations, *means = conn.execute(query).one()
    return (Usage(*map(round, means)), turns / int(conversations)) if conversations else None


def past_runs(conn: Connection, job: str, since: float) -> PastRuns:
    its = select(func.sum(runs.c.slots)).where(runs.c.job == job, runs.c.slot >= since, REAL)
    answered = its.where(runs.c.status.in_(WITH_OUTPUT))
    idle = its.where(runs.c.status == Status.SKIPPED, runs.c.digest.is_not(None))
    return PastRuns(int(conn.scalar(answered) or 0), int(conn.scalar(idle) or 0))


def mean_items(conn: Connection, job: str) -> float | None:
    """How many items the job's latest runs asked about. A skipped run counts, with none."""
    asked = (runs.c.items_ok + runs.c.items_failed).label("asked")
    ran = runs.c.items_ok.is_not(None) | (runs.c.status == Status.SKIPPED)
    latest = select(asked).where(runs.c.job == job, REAL, ran).order_by(runs.c.slot.desc())
    found = conn.scalars(latest.limit(100)).all()
    return sum(filter(None, found)) / len(found) if any(found) else None
