"""What a job would send, and where, without calling a model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from tiercron.config.job import Job
from tiercron.core.errors import Failed
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop, Request, Usage
from tiercron.core.outcomes import Mode
from tiercron.failover.batches.caching import with_cache
from tiercron.failover.call import Call
from tiercron.failover.gateway import Gateway
from tiercron.providers import pricing, shared_text
from tiercron.providers.client import preview
from tiercron.runs import prompt
from tiercron.runs.forecast import likely_usage, long_conversation
from tiercron.runs.inputs import input_steps
from tiercron.runs.items.each_item import item_part
from tiercron.runs.items.item_lists import ItemList
from tiercron.runs.job_run import JobRun
from tiercron.store.blobs import Document
from tiercron.store.outputs import NO_ITEMS
from tiercron.store.reports import mean_usage, past_answers
from tiercron.store.runtime import Runtime

_SAMPLE = 100


@frozen
class Preview:
    tier: str
    chain: tuple[Hop, ...]
    reason: str
    sensitive: str | None
    skipped: str | None
    """Why the run would be skipped."""
    side_tasks: list[str]
    """Those that may change the request or follow it; none was run."""
    request: dict[str, Any]
    """As it goes on the wire."""
    asked: Request
    usage: Usage
    """An estimate, for all items together. For an agent, it is of the first turn alone."""
    items: int | None = None
    tools: list[str] | None = None
    max_turns: int | None = None
    max_turns_cost_usd: float | None = None
    """If every turn were used, and each added a tool's result of full length."""
    notes: Sequence[str] = ()
    """What the run would say of its inputs."""
    mode: Mode = Mode.LIVE
    """The way that an unattended run would go. `usage` has the price of a live call."""
    saving_usd: float | None = None
    why_live: str | None = None
    """Why `ready_by` saves nothing."""
    item: str | None = None
    """The key of the item that the request is for."""


async def dry_run(
    runtime: Runtime,
    gateway: Gateway,
    job: Job,
    slot: float | None = None,
    given: Mapping[str, Document] = MappingProxyType({}),
    force: bool = False,
    limit: int | None = None,
) -> Preview:
    """Reads the job's inputs, so its input commands do run. Raises Blocked as a run would."""
    settings = runtime.home.settings
    run = JobRun(runtime, gateway, job, runtime.clock() if slot is None else slot)
    run.items.limit = limit
    for key, result in given.items():
        run.assume(key, result)
    await input_steps.read(run)
    skipped = await input_steps.nothing_to_do(run, force=force)
    listed = run.items.lists.get(job.for_each or "")
    parts = [run] if listed is None else await _sample(run, listed)
    calls = await _first_turns(run, parts) if job.is_agent else list(map(prompt.build_call, parts))
    # The request that is shown is one that the job's usual model may see, if there is any.
    part, call = min(
        zip(parts, calls, strict=True), key=lambda p: bool(p[0].caller.sensitive_reason)
    )
    chain = await gateway.chain_for(part.caller, call)
    await pricing.warm(settings, chain[0])
    tools = call.request.tools
    told = [f"{tool.name} {tool.description} {json.dumps(tool.schema)}" for tool in tools]
    each = [likely_usage(job, (*call.request.texts(), *told)) for call in calls]
    if not tools and (measured := (await runtime.store.read(mean_usage)).get(job.name)):
        # No guess can know how long the model reasons before it answers.
        each = [replace(usage, output_tokens=measured.output_tokens) for usage in each]
    cached = None
    if listed and not tools and (shared := shared_text.long_tokens(call.request)):
        past = await runtime.store.read(past_answers, job.name, chain[0], shared)
        if past.read_cache is not False:
            known = replace(each[calls.index(call)], output_tokens=past.output_tokens)
            cached = with_cache(known, call.request, len(listed))
        if past.read_cache:  # Until then the cost leaves the cache out, so as not to be too low.
            each = [with_cache(usage, call.request, len(listed)) for usage in each]
    costs = [pricing.cost(settings, chain[0], usage, job.params) for usage in each]
    scale = 1 if listed is None else len(listed) / len(each)
    usage = Usage(
        round(scale * sum(usage.input_tokens for usage in each)),
        round(scale * sum(usage.output_tokens for usage in each)),
        cost_usd=None if None in costs else scale * sum(filter(None, costs)),
    )
    mean = Usage(sum(u.input_tokens for u in each) // len(each), each[0].output_tokens)
    longest = long_conversation(settings, job, chain[0], mean) if tools else None
    provider = settings.provider(chain[0].provider)
    plan = Preview(
        run.plan.tier,
        chain,
        run.plan.reason,
        part.caller.sensitive_reason,
        skipped,
        run.plan.side_tasks,
        preview(provider, chain[0].model, call.request, settings.provider_routing),
        call.request,
        usage,
        None if listed is None else len(listed),
        [tool.name for tool in tools] or None,
        job.max_turns if tools else None,
        longest and longest * (1 if listed is None else len(listed)),
        [*run.notes, *run.notices],
        item=part.item.get("key"),
    )
    if not job.ready_by:
        return plan
    from tiercron.failover.batches.likely import likely_mode

    await pricing.warm(settings, chain[0], discounts=True)
    way = likely_mode(settings, job, chain[0], cached, sensitive=bool(plan.sensitive))
    saving = usage.cost_usd and usage.cost_usd * way.share
    return replace(plan, mode=way.mode, saving_usd=saving, why_live=way.why_live or None)


async def _first_turns(run: JobRun, parts: list[JobRun]) -> list[Call]:
    """It lists the job's tools, which starts their servers, and calls none."""
    from tiercron.runs.agent.agent import Agent

    async with run.closing:
        agent = Agent(run)
        calls = [prompt.build_call(part) for part in parts]
        return [
            replace(call, request=await agent.first_request(part, call.request))
            for part, call in zip(parts, calls, strict=True)
        ]


async def _sample(run: JobRun, listed: ItemList) -> list[JobRun]:
    """Items from all over the list, enough to tell what the whole would cost."""
    parts, failure = [], Failed(f"{NO_ITEMS}, and so no request to show")
    for number in range(1, listed.size + 1, max(1, listed.size // _SAMPLE)):
        try:
            parts.append(await item_part(run, listed, number, {}))
        except Failed as error:
            failure = error
    if not parts:
        raise failure
    return parts
