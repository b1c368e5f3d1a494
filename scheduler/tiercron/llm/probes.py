"""Find out by a tiny live call whether each key can use each model. Model lists do not say."""

import asyncio
from collections.abc import Iterable

from tiercron.core.errors import Blocked
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop, Reply
from tiercron.core.outcomes import Outcome
from tiercron.failover import incident_texts, policy
from tiercron.failover.gateway import Gateway
from tiercron.failover.keys import Key
from tiercron.failover.pools import KeySearch

_TIMEOUT = 60


@frozen
class ProbeResult:
    hop: Hop
    key: Key | None
    outcome: Outcome | None
    """None if a budget forbade the call."""
    http_status: int | None = None
    cause: str = ""
    fix: str = ""
    healed: bool = False
    """It was cooling, and no longer is."""


async def examine(gateway: Gateway, hops: Iterable[Hop]) -> list[ProbeResult]:
    found = await asyncio.gather(*(_each_key(gateway, hop) for hop in dict.fromkeys(hops)))
    return [finding for findings in found for finding in findings]


async def _each_key(gateway: Gateway, hop: Hop) -> list[ProbeResult]:
    provider = gateway.home.settings.provider(hop.provider)
    if keys := await gateway.pools.keyring.keys(provider):
        return await asyncio.gather(*(_try(gateway, hop, key) for key in keys))
    cause = gateway.pools.keyring.fault(provider) or "no key"
    return [
        ProbeResult(
            hop, None, Outcome.NO_KEY, None, cause, incident_texts.fix_for(provider, Outcome.NO_KEY)
        )
    ]


async def _try(gateway: Gateway, hop: Hop, key: Key) -> ProbeResult:
    settings = gateway.home.settings
    provider = settings.provider(hop.provider)
    search = KeySearch(settings, provider, hop, only=key)
    cooling = gateway.pools.is_cooling(search, key)
    try:
        result = await gateway.probe(search, _TIMEOUT)
        if not isinstance(result, Reply) and policy.is_outage(result):
            await asyncio.sleep(settings.retry.backoff)  # One brief outage is not worth an alert.
            result = await gateway.probe(search, _TIMEOUT)
    except Blocked as error:
        return ProbeResult(hop, key, None, cause=str(error))
    if isinstance(result, Reply):
        return ProbeResult(hop, key, Outcome.OK, 200, healed=cooling)
    cause = policy.POLICIES[result.outcome].words + (f": {result.detail}" if result.detail else "")
    fix = incident_texts.fix_for(provider, result.outcome, key)
    return ProbeResult(hop, key, result.outcome, result.status, cause, fix)
