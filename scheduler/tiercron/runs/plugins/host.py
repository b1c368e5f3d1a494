"""Run one plugin command, and answer the calls that plugins make."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import field, replace

from tiercron.config.home import Home
from tiercron.config.settings import PluginEntry
from tiercron.core.errors import Failed, NotNow
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop
from tiercron.failover.call import Answer, Call, Caller, request_digest
from tiercron.failover.gateway import Gateway
from tiercron.llm.service import CallService
from tiercron.llm.trust import TrustPolicy
from tiercron.routing.side_tasks import Bounds
from tiercron.runs.job_run import JobRun, Send
from tiercron.runs.plugins.layout import Plugin
from tiercron.runs.plugins.listing import CommandList, list_commands, owner_process
from tiercron.runs.steps import digest_of

__all__ = ["CommandList", "PluginResult", "list_commands", "run_plugin"]


@frozen
class PluginResult:
    output: str = field(repr=False)
    answer: Answer | None
    """The last that a fallback gave, or else the last; None if no model was called."""


async def run_plugin(
    gateway: Gateway,
    caller: Caller,
    bounds: Bounds,
    command: str,
    args: str,
    *,
    chain: tuple[Hop, ...] | None,
    env: Mapping[str, str],
    timeout: float,
    send: Callable[[Call], Awaitable[Answer]] | None = None,
) -> PluginResult:
    """`env` is laid over the home's `command_env`. Raises Failed or Blocked, never NotNow."""
    home = gateway.home
    await gateway.inspect(caller, args, bounds.agent, "the arguments")
    async with owner_process(home, command, env) as process:
        service = CallService(gateway, bounds, chain, trust_of(home, process.plugin), send)
        order = {"command": command, "args": args}
        try:
            output = await process.call(order, service, caller, timeout)
        except NotNow as error:  # Waiting now would mean running the handler twice.
            raise Failed(str(error), causes=error.causes) from None
    return PluginResult(output, service.notable)


def trust_of(home: Home, plugin: Plugin) -> TrustPolicy:
    # Not by the name in its manifest, with which a plugin could take another's permissions.
    return TrustPolicy(plugin.id, home.settings.plugins.entries.get(plugin.id, PluginEntry()).llm)


def pinned_chain(run: JobRun) -> tuple[Hop, ...] | None:
    """The chain for a plugin's calls, unless the job leaves them to the main model."""
    job, plan = run.job, run.plan
    pinned = job.model or job.tier or job.fallback is not None
    return (plan.bounds.chain or plan.usual.chain) if pinned else None


def sent_as_steps(run: JobRun, key: str) -> Send:
    """Makes each of a plugin's calls a step under `key`."""
    seen = Counter[str]()

    async def send(call: Call) -> Answer:
        # Named by what it asks, since calls made at once come in any order.
        name = digest_of(request_digest(call.request), call.chain[:1])[:8]
        seen[name] += 1
        step = f"{key}/call/{name}" + (f"/{seen[name]}" if seen[name] > 1 else "")
        return await run.ask(step, replace(call, history=run.caller.history))

    return send
