"""The attempt log, its daily totals, and reservations against budgets."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from tiercron.config.fields import Budget
from tiercron.core.messages import Hop, Usage
from tiercron.core.outcomes import Mode, Outcome
from tiercron.store.connection import Connection
from tiercron.store.sql import equals, insert, upsert
from tiercron.store.tables import Reservation

_TOTALS = (
    "requests",
    "input_tokens",
    "output_tokens",
    "cost_usd",
    "unpriced",
    "assumed_usd",
    "saved_usd",
)
_Totals = dict[tuple[str, str, str], list[float]]


class Cap(NamedTuple):
    job: str
    """Empty for the home's."""
    period: str
    """A day, `2027-06-01`, or a month, `2027-06`."""
    usd: float

    @property
    def daily(self) -> bool:
        return self.period.count("-") == 2


def caps(job: str, budget: Budget | None, day: str) -> list[Cap]:
    limits = ((day, budget.daily_usd), (day[:7], budget.monthly_usd)) if budget else ()
    return [Cap(job, period, usd) for period, usd in limits if usd is not None]


class NewReservation(NamedTuple):
    """Money set aside for one request."""

    id: str
    owner: str
    job: str
    day: str
    usd: float
    caps: tuple[Cap, ...]
    run_id: int | None = None
    step: str = ""
    task: str = ""
    hop: Hop = Hop("", "")
    at: float = 0
    mode: Mode = Mode.LIVE


class BudgetRefusal(NamedTuple):
    cap: Cap
    spent: float
    final: bool
    """False when only other requests' reservations are in the way."""
    for_batches: bool = False
    """It would fit, but for the money that batches hold."""
    assumed: float = 0
    """The part of `spent` that stands for requests whose cost is unknown."""


class AttemptRecord(NamedTuple):
    """One attempt, with all that it changes in the totals."""

    run_id: int | None
    job: str
    task: str
    at: float
    seconds: float
    day: str
    hop: Hop
    outcome: Outcome
    key: str | None = None
    fingerprint: str = ""
    last_used: float = 0
    """The key's new position in the round-robin order."""
    http_status: int | None = None
    detail: str = ""
    usage: Usage = Usage()
    assumed_usd: float | None = None
    """If the cost is not known in full: what budgets charge for the rest."""
    step: str = ""
    reservation: NewReservation | None = None
    """The one that it replaces."""
    mode: Mode = Mode.LIVE
    saved_usd: float = 0


def record(conn: Connection, items: Sequence[AttemptRecord | NewReservation]) -> None:
    """Store the attempts, and release their reservations and those that are listed alone."""
    batch = [item for item in items if isinstance(item, AttemptRecord)]
    done = (item.reservation if isinstance(item, AttemptRecord) else item for item in items)
    _release(conn, list(filter(None, done)))
    if not batch:
        return
    alike: dict[tuple[str, str, Hop, str, str], list[AttemptRecord]] = defaultdict(list)
    for sent in batch:
        if sent.key is not None:  # Otherwise nothing went out.
            alike[sent.day, sent.job, sent.hop, sent.key, sent.fingerprint].append(sent)
    totals: _Totals = {}
    used: dict[tuple[str, str], dict[str, Any]] = {}
    for (day, job, hop, label, fingerprint), group in alike.items():
        names = _payers(job, hop) | {"key": f"{hop.provider}/{label}"}
        _add(totals, names, day, [sum(each) for each in zip(*map(_amounts, group), strict=True)])
        use = used.setdefault(
            (hop.provider, fingerprint),
            {"provider": hop.provider, "fingerprint": fingerprint, "requests": 0, "last_used": 0},
        )
        use["label"] = label
        use["requests"] += len(group)
        use["last_used"] = max(use["last_used"], *(sent.last_used for sent in group))
    insert(conn, "attempts", map(_attempt, batch))
    _store(conn, totals)
    upsert(conn, "key_use", used.values(), key="provider, fingerprint", add=["requests"])


def _payers(job: str, hop: Hop) -> dict[str, str]:
    """The totals that a request counts in, but for its key's. A reservation names no key."""
    model = {"model": str(hop)} if hop.provider else {}  # Format 0001's named no model either.
    return {"home": "", "job": job} | model


def _amounts(sent: AttemptRecord) -> tuple[float, ...]:
    usage, unpriced, assumed = sent.usage, sent.assumed_usd is not None, sent.assumed_usd or 0
    tokens = usage.input_tokens, usage.output_tokens
    return 1, *tokens, usage.cost_usd or 0, unpriced, assumed, sent.saved_usd


def _attempt(sent: AttemptRecord) -> dict[str, Any]:
    usage = sent.usage
    return {
        "run_id": sent.run_id,
        "step": sent.step,
        "job": sent.job,
        "task": sent.task,
        "at": sent.at,
        "seconds": sent.seconds,
        "provider": sent.hop.provider,
        "model": sent.hop.model,
        "key": sent.key,
        "outcome": sent.outcome,
        "http_status": sent.http_status,
        "detail": sent.detail,
        "assumed_usd": sent.assumed_usd,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "cost_usd": usage.cost_usd,
        "mode": sent.mode,
    }


def _release(conn: Connection, done: list[NewReservation]) -> None:
    query = "DELETE FROM reservations WHERE id IN :ids RETURNING id"
    released = set(conn.column(query, ids=[each.id for each in done]) if done else ())
    for reservation in done:
        if reservation.id not in released:
            _undo_forfeit(conn, reservation)


def _add(totals: _Totals, names: dict[str, str], day: str, amounts: Sequence[float]) -> None:
    for dimension, name in names.items():
        row = totals.setdefault((dimension, name, day), [0] * len(_TOTALS))
        for index, amount in enumerate(amounts):
            row[index] += amount


def _store(conn: Connection, totals: _Totals) -> None:
    columns = ("dimension", "name", "day", *_TOTALS)
    values = [dict(zip(columns, (*key, *row), strict=True)) for key, row in totals.items()]
    upsert(conn, "spend", values, key="dimension, name, day", add=_TOTALS)


_COPIED = ("id", "owner", "job", "day", "usd", "run_id", "step", "task", "at", "mode")


def spent(conn: Connection, cap: Cap) -> float:
    return sum(_known_and_assumed(conn, cap))


def _known_and_assumed(conn: Connection, cap: Cap) -> tuple[float, float]:
    job, period = cap.job, cap.period
    first, last = (period, period) if cap.daily else (f"{period}-01", f"{period}-31")
    query = """
        SELECT sum(cost_usd), sum(assumed_usd) FROM spend
        WHERE dimension = :dimension AND name = :name AND day BETWEEN :first AND :last
    """
    dimension = "job" if job else "home"
    known, assumed = conn.one(query, dimension=dimension, name=job, first=first, last=last)
    return known or 0.0, assumed or 0.0


def in_batches(conn: Connection, limits: Collection[Cap]) -> dict[Cap, float]:
    """The money that batches hold under each cap. A batch belongs to the day that admitted it."""
    query = "SELECT job, day, held_usd FROM batches WHERE next_at IS NOT NULL AND held_usd > 0"
    held = conn.tuples(query)
    return {
        cap: sum(
            usd for job, day, usd in held if cap.job in ("", job) and day.startswith(cap.period)
        )
        for cap in limits
    }


def _refusal(
    wanted: NewReservation, cap: Cap, paid: tuple[float, float], batched: float, held: float
) -> BudgetRefusal | None:
    limit, used = cap.usd, sum(paid)
    if wanted.mode is Mode.BATCH and (batched or held):
        # Batches hold their money for hours, so they leave half of the rest for live calls.
        limit = (cap.usd + used) / 2
    if used + batched + held + wanted.usd <= limit:
        return None
    final = used + batched + wanted.usd > (limit if batched else cap.usd)
    return BudgetRefusal(cap, used, final, final and used + wanted.usd <= cap.usd, paid[1])


def reserve(conn: Connection, wanted: list[NewReservation]) -> list[BudgetRefusal | None]:
    """Grant each reservation that fits under all of its caps, beside what is spent and reserved."""
    held = dict[str, float](conn.tuples("SELECT job, sum(usd) FROM reservations GROUP BY job"))
    held[""] = sum(held.values())
    totals = {cap: _known_and_assumed(conn, cap) for cap in {c for h in wanted for c in h.caps}}
    batched = in_batches(conn, totals)
    verdicts: list[BudgetRefusal | None] = []
    granted = []
    for reservation in wanted:
        refusals = [
            refusal
            for cap in reservation.caps
            if (
                refusal := _refusal(
                    reservation, cap, totals[cap], batched[cap], held.get(cap.job, 0)
                )
            )
        ]
        verdicts.append(max(refusals, key=lambda r: (r.final, not r.for_batches), default=None))
        if not refusals:
            values = {name: getattr(reservation, name) for name in _COPIED}
            granted.append(values | reservation.hop._asdict())
            for job in {"", reservation.job}:
                held[job] = held.get(job, 0) + reservation.usd
    insert(conn, "reservations", granted)
    return verdicts


def forfeit(conn: Connection, living: Collection[str]) -> None:
    """Count as spent each reservation whose process has died or has lost the run.

    Its request may have been billed. An `interrupted` attempt stands in for it, until a process
    that was only frozen stores the real one.
    """
    lost = """
        DELETE FROM reservations WHERE owner NOT IN :living OR run_id IS NOT NULL AND NOT EXISTS (
            SELECT 1 FROM runs
            WHERE runs.id = reservations.run_id AND runs.owner = reservations.owner
        )
        RETURNING *
    """
    totals: _Totals = {}
    interrupted = []
    for row in conn.rows(Reservation, lost, living=living):
        if row.mode == Mode.BATCH:
            continue  # Nothing was sent: a batch takes over its lines' reservations first.
        hop = Hop(row.provider, row.model)
        _add(totals, _payers(row.job, hop), row.day, (1, 0, 0, 0, 1, row.usd))
        what = row.run_id, row.job, row.task, row.at, 0, row.day, hop
        detail = f"no result was stored; it counts at its reservation of ${row.usd:.4g}"
        attempt = AttemptRecord(*what, Outcome.INTERRUPTED, detail=detail, step=row.step)
        reserved = {"reservation_id": row.id, "mode": row.mode, "assumed_usd": row.usd}
        interrupted.append(_attempt(attempt) | reserved)
    insert(conn, "attempts", interrupted)
    _store(conn, totals)


def _undo_forfeit(conn: Connection, late: NewReservation) -> None:
    """Take back the stand-in attempt and its assumed cost, if `forfeit` has made them."""
    indexed = f"{equals('run_id', late.run_id)} AND at = :at"
    stand_in = f"DELETE FROM attempts WHERE {indexed} AND reservation_id = :id"
    if not conn.changed(stand_in, run_id=late.run_id, at=late.at, id=late.id):
        return
    totals: _Totals = {}
    _add(totals, _payers(late.job, late.hop), late.day, (-1, 0, 0, 0, -1, -late.usd))
    _store(conn, totals)
    # Subtraction must leave no empty total and no rounding error behind.
    changed = "dimension != 'key' AND day = :day"
    conn.execute(f"DELETE FROM spend WHERE {changed} AND requests = 0", day=late.day)
    conn.execute(f"UPDATE spend SET assumed_usd = 0 WHERE {changed} AND unpriced = 0", day=late.day)
