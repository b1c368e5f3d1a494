"""Store what a batch's lines gave and cost, by the code that prices live requests."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from tiercron.core.messages import Hop, Reply, Request
from tiercron.core.outcomes import Failure, Mode, Outcome
from tiercron.failover.batches import forms
from tiercron.failover.charges import Outgoing, charge
from tiercron.providers.batches import Batch, Batches
from tiercron.store.batch_work import Settled
from tiercron.store.runtime import Runtime
from tiercron.store.spending import AttemptRecord, NewReservation
from tiercron.store.tables import BatchLine, BatchRow

_PAGE = 200


async def pages(
    runtime: Runtime, row: BatchRow, lines: list[BatchLine], api: Batches, batch: Batch
) -> AsyncGenerator[list[Settled]]:
    """The results of these lines, some at a time. Raises ResultsIncomplete."""
    by_id = {line.id: line for line in lines}

    def stored(custom_id: str) -> forms.StoredRequest | None:
        line = by_id.get(custom_id.rpartition("-")[2])
        found = forms.unpack_request(line.request) if line and line.request else None
        return found if found and found.line.custom_id == custom_id else None

    async def request_for(custom_id: str) -> Request | None:
        return found.request if (found := stored(custom_id)) else None

    page = []
    async with aclosing(api.results(batch, row.model, request_for)) as results:
        async for custom_id, result in results:
            sent = stored(custom_id)
            assert sent
            page.append(_settled(runtime, row, by_id[custom_id.rpartition("-")[2]], sent, result))
            if len(page) == _PAGE:
                yield page
                page = []
    if page:
        yield page


def _settled(
    runtime: Runtime,
    row: BatchRow,
    line: BatchLine,
    sent: forms.StoredRequest,
    result: Reply | Failure,
) -> Settled:
    settings, hop = runtime.home.settings, Hop(row.provider, row.model)
    held = NewReservation("", "", row.job, row.day, line.usd, ()) if line.usd else None
    out = Outgoing(settings, settings.provider(row.provider), hop, sent.request, sent.fixes, held)
    charged = charge(out._replace(mode=Mode.BATCH), result)
    packed = forms.pack_result(result, charged.usage, sent.request.params.get("max_tokens"))
    attempt = _attempt(runtime, row, line)._replace(**charged._asdict())
    if isinstance(result, Reply):
        return Settled(line, packed, attempt._replace(outcome=Outcome.OK, http_status=200))
    if result.outcome is Outcome.INTERRUPTED:
        return Settled(line, packed, None)
    failed = attempt._replace(outcome=result.outcome, http_status=result.status)
    return Settled(line, packed, failed._replace(detail=result.detail))


def in_doubt(runtime: Runtime, row: BatchRow, line: BatchLine) -> AttemptRecord:
    """For a line that may have been billed, and whose result will never be known."""
    counts = f"; it counts at its reservation of ${line.usd:.4g}" if line.usd else ""
    detail = f"the batch gave no result for it{counts}"
    return _attempt(runtime, row, line)._replace(detail=detail, assumed_usd=line.usd or 0)


def _attempt(runtime: Runtime, row: BatchRow, line: BatchLine) -> AttemptRecord:
    return AttemptRecord(
        run_id=row.run_id,
        job=row.job,
        task="",
        at=line.at,
        seconds=max(0, runtime.clock() - line.at),
        day=row.day or runtime.day(line.at),
        hop=Hop(row.provider, row.model),
        outcome=Outcome.INTERRUPTED,
        key=row.key,
        fingerprint=row.fingerprint or "",
        step=line.step,
        mode=Mode.BATCH,
    )
