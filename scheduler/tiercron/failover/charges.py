"""What a request has cost, whichever way it was sent. Pure."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tiercron.config.provider import Provider
from tiercron.config.settings import Settings
from tiercron.core.messages import Hop, Reply, Request, Usage
from tiercron.core.outcomes import Failure, Mode, ParameterFix
from tiercron.core.tokens import most_tokens
from tiercron.failover import policy
from tiercron.providers import bodies, pricing, shared_text
from tiercron.store.spending import NewReservation


class Outgoing(NamedTuple):
    """A request for one hop. Once admitted, it must be settled or released."""

    settings: Settings
    provider: Provider
    hop: Hop
    request: Request
    fixes: tuple[ParameterFix, ...] = ()
    reservation: NewReservation | None = None
    mode: Mode = Mode.LIVE


class Charge(NamedTuple):
    """As in an `AttemptRecord`."""

    usage: Usage
    assumed_usd: float | None
    mode: Mode
    saved_usd: float


def charge(out: Outgoing, result: Reply | Failure) -> Charge:
    cost, assumed = _cost(out, result)
    used, mode, saved = result.usage, out.mode, 0.0
    cached = used.cache_read_tokens, used.cache_write_tokens
    tokens = used.input_tokens, used.output_tokens, *cached
    if mode is Mode.FLEX and cost and (result.service_tier or "").lower() != Mode.FLEX:
        mode = Mode.LIVE  # It was served, and billed, as an ordinary request.
    if cost and mode is not Mode.LIVE:
        share = pricing.discount(out.settings, out.hop, mode) or 0
        saved = cost * share / (1 - share)
    return Charge(Usage(*tokens, cost), assumed, mode, saved)


def params_as_sent(out: Outgoing, request: Request) -> Mapping[str, Any]:
    """A fix may drop a parameter that changes the price, or lower the output cap.

    A conversation or a long shared text is priced as asking for a cache, which can cost more.
    """
    caches = request.conversation or shared_text.is_long(request)
    cached = {"prompt_cache_key": "any"} if caches else {}
    if not out.fixes:
        return {**cached, **request.params} if cached else request.params
    body = bodies.build(out.provider, out.hop.model, request, {}, out.fixes)
    caps = (body[name] for name in bodies.CAPS if name in body)
    return cached | body | {"max_tokens": next(caps, request.params.get("max_tokens"))}


def _cost(out: Outgoing, result: Reply | Failure) -> tuple[float | None, float | None]:
    """What a request is known to cost; and, if that may not be all, what budgets add to it.

    A token count that the provider did not report counts at its reservation.
    """
    settings, hop, usage = out.settings, out.hop, result.usage
    failure = result if isinstance(result, Failure) else None
    if failure and not (failure.billed or usage.total_tokens or usage.cost_usd):
        return None, None
    if usage.cost_usd is not None and (usage.cost_usd or not failure):
        return usage.cost_usd, None
    # An answer that broke off reports what it had used at its start, not at its end.
    broke_off = failure and failure.outcome not in policy.WHOLE_REPLIES
    output_known = usage.output_tokens and not broke_off
    params = params_as_sent(out, out.request)
    cost = pricing.cost(settings, hop, usage, params, result.service_tier, out.mode)
    if cost is not None and (
        (usage.input_tokens and output_known) or pricing.is_free(settings, hop)
    ):
        return cost, None
    # An answer with a count missing has no known price: a part must not pass for the whole.
    known = cost if failure and usage.total_tokens else None
    if out.reservation is None:
        return known, 0
    if not usage.total_tokens:
        return None, out.reservation.usd
    tokens_in = usage.input_tokens or most_tokens(out.request)
    tokens_out = usage.output_tokens if output_known else params["max_tokens"]
    most = pricing.ceiling(settings, hop, tokens_in, tokens_out, params, out.mode)
    return known, max(0, (most or out.reservation.usd) - (known or 0))
