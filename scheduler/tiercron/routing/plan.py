"""A job's route, as far as its own file decides it. Runs and all that shows one ask here."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tiercron.config.job import ImageInput, Job, UrlInput
from tiercron.config.settings import Settings
from tiercron.core.messages import Hop
from tiercron.core.outcomes import Tier
from tiercron.routing.decision import Decision, decide, private_chain
from tiercron.routing.privacy import find
from tiercron.routing.side_tasks import Bounds, blind, task_chain

_TEMPLATE_COMMENT = re.compile(r"\{#[^#]*#\}")


class KeptLocal(NamedTuple):
    setting: str
    why: str


@dataclass(frozen=True)
class Plan:
    settings: Settings = field(repr=False)
    job: Job = field(repr=False)
    usual: Decision
    """For text that is not sensitive. The gateway narrows its chain if the text is."""

    @property
    def tier(self) -> Tier:
        return self.usual.tier

    @cached_property
    def kept_local(self) -> KeptLocal | None:
        """The setting that keeps the job on local models, whatever its inputs hold."""
        return _kept_local(self.settings, self.job)

    @property
    def chain(self) -> tuple[Hop, ...]:
        """Empty when no model may answer. A sensitive input can still narrow it."""
        return self.private(self.usual.chain) if self.kept_local else self.usual.chain

    @property
    def model(self) -> Hop | None:
        return next(iter(self.chain), None)

    @property
    def reason(self) -> str:
        if not (kept := self.kept_local):
            return self.usual.reason
        subject = "" if kept.setting == "sensitive" else f"`{kept.setting}` "
        return f"{subject}{kept.why}, so only local models may see it"

    @cached_property
    def bounds(self) -> Bounds:
        job, first = self.job, self.usual.model
        if job.prompt is None and not (job.model or job.tier):
            first = self.settings.profile(job.agent).model
        local = first is not None and self.settings.is_local(first)
        chain = None if job.fallback is None else (*filter(None, [first]), *job.fallback)
        return Bounds(job.agent, chain, local, first)

    @property
    def side_tasks(self) -> list[str]:
        """Those that a run may need."""
        job, first, specs = self.job, self.usual.model, self.job.inputs.values()
        sightless = first is not None and blind(self.settings, first)
        wanted = {
            "web_extract": any(isinstance(spec, UrlInput) and spec.extract for spec in specs),
            "vision": sightless and any(isinstance(spec, ImageInput) for spec in specs),
            "skills_hub": "auto" in job.skills,
            "compression": job.overflow == "compress" or job.tools,
            "approval": job.approve or job.approve_tools,
            "title_generation": job.title == "auto",
        }
        return [task for task, on in wanted.items() if on]

    def private(self, chain: tuple[Hop, ...]) -> tuple[Hop, ...]:
        return private_chain(self.settings, chain, self.job.agent)

    def models_needed(self, keyed: Collection[str]) -> list[Hop]:
        """The job's chain, each side task's first model, and the local ones for sensitive text."""
        job = self.job
        hops = [] if job.command else list(self.chain)
        if job.plugin and self.bounds.model:
            hops.insert(0, self.bounds.model)
        side = {t: task_chain(self.settings, t, self.bounds, keyed)[:1] for t in self.side_tasks}
        hops += [hop for chain in side.values() for hop in chain]
        private = self.private(tuple(hops)) if hops else ()
        if job.sensitive:
            return list(private)
        if self.kept_local:  # A page is extracted before the prompt is scanned, and without it.
            return [*private, *side.get("web_extract", ())]
        return [*hops, *(private if job.sensitive is None else ())]


def plan_route(settings: Settings, job: Job) -> Plan:
    """Route by the prompt as written, so that a job keeps its model from night to night."""
    usual = decide(
        settings,
        "" if job.tier else job.prompt or "",  # A pinned tier leaves nothing to read from it.
        agent=job.agent,
        model=job.model,
        tier=job.tier,
        fallback=job.fallback,
        images=ImageInput in map(type, job.inputs.values()),
    )
    return Plan(settings, job, usual)


def _kept_local(settings: Settings, job: Job) -> KeptLocal | None:
    if job.sensitive is not None:
        return KeptLocal("sensitive", "the job is sensitive") if job.sensitive else None
    # All of the job's own text that a request carries, and that a run therefore scans.
    texts = {
        "prompt": job.prompt and _TEMPLATE_COMMENT.sub("", job.prompt),
        "system": job.system and _TEMPLATE_COMMENT.sub("", job.system),
        "params": job.params and json.dumps(job.params),
        "json_schema": job.json_schema and json.dumps(job.json_schema),
    }
    patterns = settings.profile(job.agent).sensitivity.patterns
    for setting, text in texts.items():
        if isinstance(text, str) and (finding := find(text, patterns)):
            return KeptLocal(setting, f"is sensitive ({finding})")
    return None
