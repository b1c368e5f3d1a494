"""The flex tier: half the price, if the provider has capacity to spare."""

import re
from dataclasses import replace

from tiercron.core.outcomes import Failure, Outcome, Scope
from tiercron.providers.error_body import ErrorBody

_NAMES_THE_TIER = re.compile(r"\bflex\b|flex_|service[ _]?tier")
_NAMES_A_LIMIT = re.compile(r"rate[ _-]?limit|quota|per ?(min|sec|day)|\b[tr]p[md]\b")
_NO_CAPACITY = (Outcome.OVERLOADED, Outcome.SERVER, Outcome.TIMEOUT)
_WITHOUT_FLEX = (Outcome.BAD_REQUEST, Outcome.FORBIDDEN, Outcome.MODEL_MISSING, Outcome.RATE_LIMIT)


def refined(failure: Failure, error: ErrorBody | None = None) -> Failure:
    """What a flex request's failure means. Without `error`, no reply gave a reason.

    Providers refuse flex with 429, 498, 502 or 503, or by silence, just as they fail in an outage.
    None of that shows that a live call would fail, and if it would, that call will find out.
    """
    refused = failure.outcome in _NO_CAPACITY
    if error and failure.outcome in _WITHOUT_FLEX:
        said = " ".join((error.prose_without_prompt, *error.codes, *error.params)).lower()
        unexplained = failure.outcome is Outcome.RATE_LIMIT and not _NAMES_A_LIMIT.search(said)
        refused = unexplained or bool(_NAMES_THE_TIER.search(said))
    if not refused:
        return failure
    return replace(failure, outcome=Outcome.NO_FLEX, scope=Scope.REQUEST, fixes=())


def is_unbilled(failure: Failure, error: object) -> bool:
    """Whether an answer was given up for lack of capacity, which costs nothing even midway."""
    said = str(error).lower()
    return failure.outcome is Outcome.NO_FLEX and ("flex" in said or "resource_unavailable" in said)
