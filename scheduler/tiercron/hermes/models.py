"""Give a job the model, and the reasoning effort, that Hermes would have used."""

from tiercron.core.messages import Hop
from tiercron.hermes.drafts import Draft
from tiercron.hermes.records import CronSettings, HermesJob, Route
from tiercron.hermes.services import canonical
from tiercron.hermes.settings import Conversion

_EFFORTS = {
    **{level: level for level in ("none", "minimal", "low", "medium", "high", "xhigh", "max")},
    **dict.fromkeys(("false", "off", "no", "disabled"), "none"),
    "ultra": "max",
}
# The Anthropic format has no level below `low`, and `none` is the absence of the parameter.
_ANTHROPIC_EFFORTS = {"none": "", "minimal": "low"}


def _effort(written: object) -> str:
    return _EFFORTS.get(str(written).strip().lower(), "") if written is not None else ""


def _loosely(model: str) -> str:
    """Hermes matches an override to a model whatever the vendor prefix, dots or dashes."""
    return model.rpartition("/")[2].lower().replace(".", "-")


class Models:
    def __init__(self, conversion: Conversion, cron: CronSettings | None) -> None:
        """`cron` is None if that section cannot be read."""
        self._conversion, self._cron, self._cron_is_lost = (
            conversion,
            cron or CronSettings(),
            cron is None,
        )
        self._effort = _effort(conversion.source.take("agent", "reasoning_effort"))
        overrides = conversion.source.take("agent", "reasoning_overrides")
        self._efforts = {
            _loosely(model): _effort(level)
            for model, level in (overrides.items() if isinstance(overrides, dict) else ())
        }
        self.pinned: set[str] = set()
        """The providers that jobs are held to."""

    def choose(self, draft: Draft) -> None:
        job, conversion = draft.hermes, self._conversion
        if self._drifted(job):
            draft.disable(
                "the main model has changed since it was made, and Hermes does not run it on the "
                "new one; give it a `model`, or enable it as it is"
            )
        if self._cron_is_lost and not (job.provider and job.model):
            draft.disable("the `cron` settings, which may name its model, cannot be read")
        hop = self._hop(draft)
        if hop and conversion.providers.lost_login(hop):
            draft.disable(f"Hermes has a login for {hop.provider}, and no key; add a key for it")
        params = {
            "max_tokens": conversion.main.max_tokens,
            "reasoning_effort": self._level(draft, hop),
        }
        draft.add("params", {name: value for name, value in params.items() if value})

    def _hop(self, draft: Draft) -> Hop | None:
        job, conversion = draft.hermes, self._conversion
        pin = {
            "provider": job.provider or self._cron.model_provider,
            "model": job.model or self._cron.model,
            "base_url": job.base_url,
        }
        if not any(pin.values()):
            if conversion.main_hop is None:
                draft.disable("the main model is not carried over; set `model` in tiercron.yaml")
            return conversion.main_hop
        try:
            hop = conversion.providers.route(Route.model_validate(pin))
        except ValueError as error:
            draft.fields["fallback"] = []
            draft.disable(f"{error}; give it a `model` before you enable it")
            return None
        draft.fields["model"] = str(hop)
        endpoint = conversion.providers.of(hop)
        if not (job.provider or job.base_url):
            conversion.shared.add(hop.provider)
        elif endpoint.custom or endpoint.on_loopback:
            # Whoever pins a job to a server of their own may mean its text to stay there.
            draft.fields["fallback"] = []
            self.pinned.add(hop.provider)
        return hop

    def _level(self, draft: Draft, hop: Hop | None) -> str:
        written = draft.hermes.reasoning_effort
        level = _effort(written)
        if written is not None and not level:
            draft.notes.append("its `reasoning_effort` is not a level; Hermes ignores it too")
        level = level or self._efforts.get(_loosely(hop.model) if hop else "") or self._effort
        if hop and self._conversion.providers.of(hop).api == "anthropic":
            return _ANTHROPIC_EFFORTS.get(level, level)
        return level

    def _drifted(self, job: HermesJob) -> bool:
        main, hop = self._conversion.main, self._conversion.main_hop
        if hop is None:
            return False
        model = "" if job.model or self._cron.model else job.model_snapshot.lower()
        provider = "" if job.provider or self._cron.model_provider else job.provider_snapshot
        # Hermes records every address of the user's own as `custom`.
        endpoint = self._conversion.providers.of(hop)
        now = {"", endpoint.pool, canonical(main.provider)}
        if endpoint.custom or main.base_url:
            now |= {"custom", "openrouter"} if not main.provider else {"custom"}
        return model not in ("", main.model.lower()) or canonical(provider) not in now
