"""Open and end incidents as the home's files are edited."""

from tiercron.alerts.subjects import ABOUT_A_JOB, ABOUT_ITS_JOBS, Kind, split
from tiercron.config.catalog import Catalog
from tiercron.config.fields import Budget
from tiercron.engine.assembly import Engine
from tiercron.failover.incident_texts import job_of_budget
from tiercron.failover.keys import KEYLESS, borrowed_labels
from tiercron.failover.overview import overview
from tiercron.routing.side_tasks import model_at
from tiercron.store import incidents, keys, slots
from tiercron.store.incidents import IncidentEvent
from tiercron.store.tables import Incident

_NO_JOBS = "jobs/"
_UNREAD_FOR = 30


def report_files(engine: Engine, catalog: Catalog) -> None:
    for file, error in catalog.broken.items():
        body = f"{error}\nIts last good version stays in use, if this daemon has read one."
        engine.tracker.report(IncidentEvent(Kind.FILE.of(file), f"{file} is broken", body))
    faulty = {*catalog.broken, *(() if catalog.names else [_NO_JOBS])}
    fixed = (file for file in engine.tracker.unresolved(Kind.FILE) if file not in faulty)
    engine.tracker.heal(map(Kind.FILE.of, fixed))


def report_no_jobs(engine: Engine, count: int) -> None:
    body = f"The home had {count}, and nothing will run.\nFix: put their files back in jobs/."
    engine.tracker.report(IncidentEvent(Kind.FILE.of(_NO_JOBS), "every job is gone", body))


def end_raised_budgets(engine: Engine, old: Catalog, new: Catalog) -> None:
    def budget(catalog: Catalog, job: str) -> Budget | None:
        return catalog.jobs[job].budget if job in catalog.jobs else catalog.home.settings.budget

    names = engine.tracker.unresolved(Kind.BUDGET)
    edited = (n for n in names if budget(old, job_of_budget(n)) != budget(new, job_of_budget(n)))
    engine.tracker.heal(map(Kind.BUDGET.of, edited))


async def end_fixed_keys(engine: Engine) -> None:
    """End the incidents about keys that have since been replaced or added.

    Such a key may not be used for days. Hosts that share a database may each have other keys, so
    there only an answer ends the incident.
    """
    runtime, tracker = engine.runtime, engine.tracker
    unresolved = {kind: tracker.unresolved(kind) for kind in (Kind.KEY, Kind.POOL, Kind.NO_KEY)}
    if not any(unresolved.values()) or runtime.store.database.shared:
        return
    views = overview(runtime.home, await runtime.store.write(keys.pool_state), now=0)
    fresh = [v for v in views if not v.cooldowns and v.source not in ("borrowed", "none")]
    names = {name for v in fresh for name in (v.provider, f"{v.provider}/{v.label}")}
    for kind, subjects in unresolved.items():
        end = " for " if kind is Kind.KEY else "/"
        tracker.heal(kind.of(name) for name in subjects if name.partition(end)[0] in names)


async def end_removed(engine: Engine, catalog: Catalog) -> None:
    """End the runs and incidents whose job, key, model or target is no longer in the home."""
    if not await engine.runtime.store.write(slots.end_removed, engine.runtime.clock()):
        return
    settings, jobs = catalog.home.settings, catalog.jobs.values()
    named: set[str] = set()

    def in_use(name: str) -> bool:
        if not named:
            pins = {hop for job in jobs for hop in (job.model, *(job.fallback or ())) if hop}
            hops = {*pins, *settings.named_hops()}
            providers = {hop.provider for hop in hops} | engine.gateway.keyed_providers()
            # Side tasks may choose a model that no file names.
            chosen = (model_at(settings, p, seeing=s) for p in providers for s in (False, True))
            named.update(providers, map(str, (*hops, *chosen)))
        return name in named or bool(catalog.broken)

    def exists(incident: Incident) -> bool:
        kind, name = split(incident.subject)
        if kind in ABOUT_A_JOB:
            return name in catalog.names
        listed = incidents.jobs_of(incident)
        if kind in ABOUT_ITS_JOBS:
            return not catalog.names.isdisjoint(incidents.troubled_jobs(incident) or listed)
        users = (catalog.jobs.get(job) for job in listed)
        by_plugin = any(job and job.plugin for job in users)  # It may call any model.
        match kind:
            case Kind.POOL | Kind.NO_KEY:
                return by_plugin or in_use(name.partition("/")[0])
            case Kind.MODEL:
                return by_plugin or in_use(name)
            case Kind.KEY:
                owner, _, label = name.partition("/")
                provider = settings.providers.get(owner)
                if not provider or not (by_plugin or in_use(owner)):
                    return False
                labels = [key.label for key in engine.gateway.pools.keyring.own_keys(provider)]
                known = (*labels, *provider.key_env, *borrowed_labels(provider), KEYLESS)
                return label in known or label.rpartition(" for ")[0] in known
            case Kind.BUDGET:
                job = job_of_budget(name)
                own = catalog.jobs[job].budget if job in catalog.jobs else job in catalog.names
                return bool(own if job else settings.budget)
            case Kind.SERVER:
                return any(job.tools and name in job.tools.mcp for job in jobs)
            case Kind.LABEL:
                return any(job.runs_on == name for job in jobs)
            case Kind.TARGET if "://" in name:  # An `http` delivery's host, perhaps with its job.
                return name.partition(" for ")[2] in ("", *catalog.names)
            case Kind.TARGET:
                return name in settings.targets or name == "files"
            case Kind.PREFLIGHT:
                return settings.preflight is not None and in_use(name.split()[1])
        return True

    # A command may have used a file that this daemon has not read yet.
    lately = engine.runtime.clock() - _UNREAD_FOR
    engine.tracker.end_removed(lambda incident: incident.seen_at > lately or exists(incident))
