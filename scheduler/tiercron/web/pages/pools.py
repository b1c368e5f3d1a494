"""The keys of each provider."""

from starlette.requests import Request
from starlette.responses import Response

from tiercron.alerts.notices import in_brief
from tiercron.alerts.subjects import Kind, split
from tiercron.config.catalog import Catalog
from tiercron.config.presets import PRESETS
from tiercron.config.provider import Provider
from tiercron.core.counting import counted
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import Outcome
from tiercron.failover.incident_texts import fix_for
from tiercron.failover.keys import KEYLESS
from tiercron.failover.overview import EVERY_KEY, KeyView, overview
from tiercron.store import incidents, keys
from tiercron.store.tables import Incident
from tiercron.web.pages.context import Context


@frozen
class Pool:
    name: str
    keys: list[KeyView]
    unset: list[str]
    """The variables of `key_env` that hold nothing."""
    models: KeyView | None
    """The cooldowns that hold whatever the key."""
    incidents: list[Incident]
    """Its open ones. They last until a model answers, which a cooldown does not."""
    fixes: list[str]

    def in_doubt(self, key: KeyView) -> bool:
        """It is not cooling, but it has failed, or a model has, and has not answered since."""
        own = f"{self.name}/{key.label}"
        about = (split(incident.subject) for incident in self.incidents)
        return bool(self.models) or any(
            kind is not Kind.KEY or name.partition(" for ")[0] == own for kind, name in about
        )

    @property
    def summary(self) -> str:
        if not self.keys:
            return "has no key"
        if self.models or any(split(it.subject)[0] is Kind.MODEL for it in self.incidents):
            return "has a model that is unavailable"
        if self.keys[0].label == KEYLESS:
            return "needs no key"
        ready = sum(not key.cooldowns and not self.in_doubt(key) for key in self.keys)
        return f"{ready} of {counted(len(self.keys) + len(self.unset), 'key')} ready"


def show(context: Context, _: Request) -> Response:
    catalog = context.catalog
    views = overview(catalog.home, context.read(keys.pool_state), context.now())
    about: dict[str, list[Incident]] = {}
    for incident in context.read(incidents.open_incidents):
        kind, name = split(incident.subject)
        if kind in (Kind.POOL, Kind.MODEL, Kind.NO_KEY, Kind.KEY) and not incident.healed_at:
            about.setdefault(name.partition("/")[0], []).append(incident)
    shown = _in_use(catalog) | {view.provider for view in views} | about.keys()
    pools = [
        _pool(catalog, provider, [v for v in views if v.provider == name], about.get(name, []))
        for name, provider in catalog.home.settings.providers.items()
        if name in shown or not provider.preset
    ]
    return context.page("pools", pools=pools)


def _in_use(catalog: Catalog) -> set[str]:
    pinned = (hop for job in catalog.jobs.values() for hop in (job.model, *(job.fallback or ())))
    return {hop.provider for hop in (*catalog.home.settings.named_hops(), *pinned) if hop}


def _pool(
    catalog: Catalog, provider: Provider, views: list[KeyView], found: list[Incident]
) -> Pool:
    own = [view for view in views if view.label != EVERY_KEY]
    models = next((view for view in views if view.label == EVERY_KEY), None)
    if not own and not provider.needs_key:
        own = [KeyView(provider.name, KEYLESS, "none", 0, [])]
    unset = [variable for variable in provider.key_env if not catalog.home.env.get(variable)]
    # A preset's variables are ways to give a key, and one key is enough.
    if own and provider.preset and provider.key_env == PRESETS[provider.preset].key_env:
        unset = []
    outcomes = [cooldown.reason for view in views for _, cooldown in view.cooldowns]
    fixes = [] if found else [fix_for(provider, o) for o in (outcomes if own else [Outcome.NO_KEY])]
    return Pool(provider.name, own, unset, models, in_brief(found), list(dict.fromkeys(fixes)))
