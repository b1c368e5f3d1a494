"""What follows from a job's file and the settings alone. It is worked out once for all its runs."""

import json
from typing import Self

from tiercron.config.job import Job, UrlInput
from tiercron.config.settings import Settings
from tiercron.core.frozen import frozen
from tiercron.core.hashes import text_hash
from tiercron.core.messages import JsonFormat
from tiercron.routing.plan import Plan, plan_route
from tiercron.runs import templates

_SHAPES_OUTPUT = {"prompt", "system", "params", "json_schema", "overflow", "command", "plugin"}
_SHAPES_OUTPUT |= {"args", "tier", "model", "agent", "expect", "tools", "skills", "hooks"}


@frozen
class PreparedJob:
    plan: Plan
    recipe: str
    """A hash of the settings that shape the output."""
    version: str
    """A hash of the file."""
    looks_back_at: tuple[str, ...]
    reads: bool
    """It has inputs, or uses an earlier run."""
    plain_prompt: str | None
    """The prompt, if it is sent just as it is written."""
    json_format: JsonFormat | None

    @property
    def item_recipe(self) -> str:
        """Changes with anything that may cure a failed item: the file, or a local model."""
        plan = self.plan
        local = plan.settings.profile(plan.job.agent).sensitivity.local_only_model
        return text_hash(f"{self.recipe} {self.version} {local}", 16)

    @classmethod
    def of(cls, settings: Settings, job: Job) -> Self:
        shaping = job.model_dump(include=_SHAPES_OUTPUT, exclude_defaults=True)
        for name, spec in job.inputs.items():
            if isinstance(spec, UrlInput) and spec.extract:
                shaping[name] = spec.extract
        looks_back_at = templates.looks_back_at(job)
        reads = bool(job.input_names or looks_back_at)
        return cls(
            plan_route(settings, job),
            text_hash(json.dumps(shaping, sort_keys=True, default=str), 16),
            version_of(job),
            looks_back_at,
            reads,
            None if reads or templates.has_tags(job.prompt or "") else job.prompt,
            None if job.json_schema is None else JsonFormat(job.json_schema),
        )


def version_of(job: Job) -> str:
    return text_hash(job.source, 32)
