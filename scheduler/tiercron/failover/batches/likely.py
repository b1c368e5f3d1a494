"""Whether a job's unattended calls would be batch, flex or live, by its file and the settings."""

from typing import NamedTuple

from tiercron.config.job import Job
from tiercron.config.settings import Settings
from tiercron.core.messages import Hop, Usage
from tiercron.core.outcomes import Mode
from tiercron.failover.batches import caching
from tiercron.providers import pricing


class LikelyMode(NamedTuple):
    mode: Mode
    share: float = 0
    """Of the price, that it saves."""
    why_live: str = ""


def likely_mode(
    settings: Settings, job: Job, hop: Hop, usage: Usage | None = None, *, sensitive: bool
) -> LikelyMode:
    """`usage` is the mean of the job's live calls."""
    if sensitive:
        return LikelyMode(Mode.LIVE, why_live="sensitive text goes to a local model")
    if not (job.schedule or job.after or job.webhook):
        return LikelyMode(Mode.LIVE, why_live="the job runs only by hand, and such calls are live")
    batches = not job.is_agent and bool(pricing.discount(settings, hop, Mode.BATCH))
    cached = bool(
        batches
        and job.for_each
        and usage
        and caching.beats_a_batch(settings, hop, usage, job.params)
    )
    modes = [Mode.BATCH] * (batches and not cached) + [Mode.FLEX] * (
        "service_tier" not in job.params
    )
    for mode in modes:
        if share := pricing.discount(settings, hop, mode):
            return LikelyMode(mode, share)
    if cached:
        return LikelyMode(Mode.LIVE, why_live=caching.CACHE_IS_CHEAPER)
    lack = "an agent needs the flex tier, and {} has none" if job.is_agent else "{} has no discount"
    fix = f"if it has, set providers.{hop.provider}.discounts"
    return LikelyMode(Mode.LIVE, why_live=f"{lack.format(hop)} that tiercron knows of; {fix}")
