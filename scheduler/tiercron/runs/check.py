"""Everything that can be known to be wrong with a home without calling anyone."""

import asyncio
import json
import re
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from tiercron.alerts.sending import valid_url
from tiercron.config.catalog import Catalog, Watcher
from tiercron.config.document import Document, read_document
from tiercron.config.home import Home, settings_file
from tiercron.config.job import FileDelivery, Job
from tiercron.config.job_file import included_files
from tiercron.config.models import retirement
from tiercron.config.problems import ConfigError, Place, Problem
from tiercron.config.safeguards import file_key
from tiercron.config.settings import Settings
from tiercron.core.clock import system_clock
from tiercron.core.errors import Failed, StoreError
from tiercron.core.messages import Hop
from tiercron.core.outcomes import Tier
from tiercron.failover.keys import providers_with_keys
from tiercron.providers.pricing import price_known
from tiercron.routing.classifier import without_tags
from tiercron.routing.plan import plan_route
from tiercron.runs import template_checks, templates
from tiercron.runs.tools.mcp.faults import Misconfigured
from tiercron.runs.tools.mcp.program import command_line

_SPEAKS_OF_TODAY = re.compile(
    r"""\b(?: todays? | tonight | tomorrow | yesterday | overdue
      | this \s+ (?:morning|afternoon|evening)
      | current \s+ (?:date|day|time|week|month|quarter|year)
      | (?:this|next|last|past|coming) \s+
        (?: night | week | weekend | month | quarter | year
          | (?:mon|tues|wednes|thurs|fri|satur|sun)day )
      | (?:next|last|past|coming) \s+ (?:\d+|few|two|three|seven|ten|thirty) \s+
        (?:days|weeks|months)
      | (?:days|weeks) \s+ (?:ago|left|until|from \s+ now)
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_DATE_LINE = "Today is {{ slot.strftime('%A %d %B %Y') }}."


class _Note(NamedTuple):
    place: Place
    message: str
    fatal: bool = True
    shared: bool = False
    """One cure serves every place that has it, so it is said once."""


class Report:
    def __init__(self) -> None:
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []
        self.jobs = 0

    def add(self, document: Document, note: _Note) -> None:
        from_file = note.place == ("prompt",) and "prompt_file" in document.data
        found = document.problems([(("prompt_file",) if from_file else note.place, note.message)])
        (self.errors if note.fatal else self.warnings).extend(found)


def examine(root: Path) -> Report:
    report = Report()
    try:
        watcher = Watcher(root)
        document = read_document(root, settings_file(root))
    except ConfigError as error:
        report.errors += error.problems
        if any(root.glob("jobs/*")):
            report.warnings.append(Problem("jobs", None, "not checked until the settings load"))
        return report
    home, jobs = watcher.catalog.home, watcher.catalog.jobs
    report.jobs = len(watcher.catalog.names)
    report.errors += [problem for error in watcher.errors.values() for problem in error.problems]
    keyed = _keyed(home, report)

    sharing: dict[str, list[tuple[str, _Note]]] = {}
    for name, job in jobs.items():
        for note in _job_notes(watcher.catalog, job, keyed):
            if note.shared:
                sharing.setdefault(note.message, []).append((name, note))
            else:
                report.add(watcher.documents[name], note)
    for message, notes in sharing.items():
        name, note = next((found for found in notes if found[1].fatal), notes[0])
        others = len({name for name, _ in notes}) - 1
        more = f" (and {others} more job{'s' if others > 1 else ''})" if others else ""
        report.add(watcher.documents[name], note._replace(message=message + more))
    for note in _home_notes(home.settings, keyed):
        if note.message not in sharing:
            report.add(document, note)
        if note.shared:
            sharing[note.message] = []

    for note in _server_notes(home, jobs.values()):
        report.add(document, note)
    if any(job.skills for job in jobs.values()):
        _check_skills(watcher, report)
    if (root / "plugins").is_dir() or any(map(_uses_plugins, jobs.values())):
        asyncio.run(_check_plugins(home, watcher, report))
    if any(job.confirm for job in jobs.values()):
        asyncio.run(_check_confirm(watcher, report))
    report.warnings += _ignored_files(root, watcher.documents.values())
    for found in report.errors, report.warnings:
        found.sort(key=lambda problem: ("/" in problem.file, problem.file, problem.line or 0))
    return report


def _keyed(home: Home, report: Report) -> frozenset[str]:
    """The providers that have a key, or may have one in a database that cannot be asked."""
    if home.settings.database:
        why = (
            "keys are not checked, since some may be on the database server; run `tiercron doctor`"
        )
        report.warnings.append(Problem(settings_file(home.root), None, why, "database"))
    else:
        try:
            return providers_with_keys(home)
        except StoreError as error:
            report.errors.append(Problem("state", None, str(error)))
    return frozenset(home.settings.providers)


def _home_notes(settings: Settings, keyed: frozenset[str]) -> Iterator[_Note]:
    for name, target in settings.targets.items():
        if not valid_url(target.url):
            yield _Note(
                ("targets", name), "is not one URL that Apprise can send to; check its form"
            )
    if not settings.alert_targets:
        place = ("alerts", "to") if settings.targets else ("targets",)
        yield _Note(place, "no target gets alerts, so nobody will hear of trouble; add one", False)
    unset = [t for t in Tier if t not in settings.tiers or not settings.tiers[t].model]
    if unset and (settings.model or settings.tiers):
        instead = f"{settings.model} is used" if settings.model else "there is no main `model`"
        yield _Note(("tiers",), f"no model is set for {', '.join(unset)}; {instead}", False)
    for name, provider in settings.providers.items():
        if provider.ca_bundle and not provider.ca_bundle.exists():
            yield _Note(("providers", name, "ca_bundle"), "there is no such file")
    for use, hop in settings.uses():
        if hop and (lack := _lack_of_key(settings, hop, keyed)):
            yield _Note(use, lack, False, shared=True)
        if hop and settings.budget and not price_known(settings, hop):
            yield _Note(use, _lack_of_price(settings, hop), shared=True)
        if hop and (retired := _retired(settings, hop)):
            yield _Note(use, retired, False)


def _job_notes(catalog: Catalog, job: Job, keyed: frozenset[str]) -> Iterator[_Note]:
    settings, faults = catalog.home.settings, template_checks.problems(job)
    for (setting, _), to in job.deliveries:
        loaded = catalog.safeguards.files
        if isinstance(to, FileDelivery) and file_key(catalog.home.root / to.file) in loaded:
            yield _Note((setting,), f"may not replace {to.file}, which this home loads or runs")
    for setting, message in faults:
        yield _Note((setting,), message)
    if not job.enabled:
        return
    if job.tools and (job.tools.files or job.tools.shell):
        from tiercron.runs.tools.check import faults as tool_faults

        # A job for another machine finds its folder and its sandbox there.
        for place, message in tool_faults(catalog.home, job.tools):
            yield _Note(place, message, not job.runs_on, shared=True)
    if job.webhook and not settings.web:
        why = 'nothing listens for it; add `web: {listen: "127.0.0.1:8642"}` to tiercron.yaml'
        yield _Note(("webhook",), why, False, shared=True)
    if not (faults or job.is_agent):  # An agent is told the date.
        yield from _date_notes(job)
    pins: list[tuple[Place, Hop | None]] = [(("model",), job.model)]
    pins += [(("fallback", index), hop) for index, hop in enumerate(job.fallback or ())]
    for place, hop in pins:
        if hop and (retired := _retired(settings, hop)):
            yield _Note(place, retired, False)
    zone = job.timezone or settings.timezone
    if job.schedule and job.schedule.next_after(system_clock(), zone) is None:
        yield _Note(("schedule",), "this time has passed, so the job runs only by hand", False)
    if job.command is None:
        yield from _route_notes(settings, job, keyed)


def _date_notes(job: Job) -> Iterator[_Note]:
    """A model does not know what day it is, and answers as if it did."""
    texts = {"prompt": job.prompt or "", "system": job.system or ""}
    for setting, text in texts.items():
        if found := _SPEAKS_OF_TODAY.search(without_tags(text)):
            if not any(templates.mentions(source, "slot") for source in texts.values()):
                words = " ".join(found[0].split())
                why = f'says "{words}", but the model is not told the date; add: {_DATE_LINE}'
                yield _Note((setting,), why, False)
            return


def _route_notes(settings: Settings, job: Job, keyed: frozenset[str]) -> Iterator[_Note]:
    # A plugin may never call a model.
    needed = job.prompt is not None or bool(job.model or job.tier)
    place: Place = ("model",) if job.model else ("tier",) if job.tier else ()
    plan = plan_route(settings, job)
    chain = plan.chain
    if plan.kept_local and not chain:
        fix = "no local model may answer it; set sensitivity.local_only_model"
        yield _Note((plan.kept_local.setting,), f"{plan.kept_local.why}, and {fix}", needed)
    elif needed and not chain:
        yield _Note(place, "no model can run it; set `model` in tiercron.yaml", shared=True)
    if job.ready_by and chain:
        from tiercron.failover.batches.likely import likely_mode

        if why := likely_mode(settings, job, chain[0], sensitive=bool(plan.kept_local)).why_live:
            yield _Note(("ready_by",), f"saves nothing: {why}", False)
        elif job.schedule and job.overlap != "allow" and _outlasts_next_slot(settings, job):
            why = "is later than the job's next slot, which would be skipped or wait meanwhile"
            yield _Note(("ready_by",), f"{why}; shorten it, or set `overlap: allow`", False)
    for hop in chain:
        if lack := _lack_of_key(settings, hop, keyed):
            yield _Note(place, lack, needed and hop == chain[0], shared=True)
        if (job.budget or settings.budget) and not price_known(settings, hop):
            yield _Note(
                ("budget",) if job.budget else place, _lack_of_price(settings, hop), shared=True
            )


def _outlasts_next_slot(settings: Settings, job: Job) -> bool:
    slot = job.next_slot(system_clock(), settings.timezone)
    following = slot and job.next_slot(slot, settings.timezone)
    return bool(
        slot and following and job.ready_by and job.ready_by.window(slot) > following - slot
    )


def _lack_of_key(settings: Settings, hop: Hop, keyed: frozenset[str]) -> str | None:
    provider = settings.providers[hop.provider]
    if not provider.needs_key or provider.name in keyed:
        return None
    fix = f"run `tiercron auth {'login' if provider.oauth else 'add'} {provider.name}`"
    variable = f"set {provider.key_env[0]} in .env, or " if provider.key_env else ""
    return f"{provider.name} has no key; {variable}{fix}"


def _retired(settings: Settings, hop: Hop) -> str | None:
    provider = settings.providers[hop.provider]
    found = None if provider.local else retirement(provider.preset or "", hop.model)
    if found is None:
        return None
    if found.shutdown is None:
        state = "is deprecated or retired"
    elif found.shutdown > datetime.fromtimestamp(system_clock(), UTC).date():
        state = f"will be retired on {found.shutdown}"
    else:
        state = f"was retired on {found.shutdown}"
    return f"{hop} {state}; a current model is {Hop(hop.provider, found.instead)}"


def _lack_of_price(settings: Settings, hop: Hop) -> str:
    # Nothing is taken to be free: even a local address may be a gateway that bills.
    if settings.is_local(hop):
        when, price = "if it is free, add", "{input: 0, output: 0}"
    else:
        when, price = "in USD per million tokens (0 if it is free), add", "{input: N, output: N}"
    entry = f"`{json.dumps(str(hop), ensure_ascii=False)}: {{price: {price}}}`"
    return f"a budget applies, and the price of {hop} is unknown; {when} {entry} under `models`"


def _server_notes(home: Home, jobs: Collection[Job]) -> Iterator[_Note]:
    # A job with `runs_on` may run on a machine that has the program.
    here = [job.tools for job in jobs if job.tools and job.enabled and not job.runs_on]
    # Like all else that a disabled job needs, its servers are not checked.
    unused = {name for job in jobs if job.tools for name in job.tools.mcp}
    unused -= {name for job in jobs if job.tools and job.enabled for name in job.tools.mcp}
    for name, server in home.settings.mcp_servers.items():
        try:
            if server.command and name not in unused:
                command_line(home, name, server)
        except Misconfigured as fault:
            needed = any(name in tools.mcp for tools in here)
            yield _Note(("mcp_servers", name, "command"), f"{fault.why}; {fault.fix}", needed)


def _check_skills(watcher: Watcher, report: Report) -> None:
    from tiercron.config.skills import Skills
    from tiercron.runs.tools.skills import faults

    skills = Skills(watcher.catalog.home.root)
    for name, job in watcher.catalog.jobs.items():
        for fault, fatal in faults(skills, job):
            report.add(watcher.documents[name], _Note(*fault, fatal and job.enabled))


async def _check_confirm(watcher: Watcher, report: Report) -> None:
    from tiercron.runs.agent.check import confirm_faults

    for name, job in watcher.catalog.jobs.items():
        async for fault, fatal in confirm_faults(watcher.catalog.home, job):
            report.add(watcher.documents[name], _Note(*fault, fatal and job.enabled))


def _uses_plugins(job: Job) -> bool:
    return bool(job.plugin or job.hooks or (job.tools and job.tools.plugins))


async def _check_plugins(home: Home, watcher: Watcher, report: Report) -> None:
    from tiercron.runs.plugins.listing import list_commands, owner
    from tiercron.runs.tools.plugins import faults

    for name, job in watcher.catalog.jobs.items():
        if job.plugin:
            try:
                # With the job's variables, which a plugin may need in order to load.
                await owner(home, job.plugin, job.env)
            except Failed as error:
                report.add(watcher.documents[name], _Note(("plugin",), str(error), job.enabled))
        async for fault, fatal in faults(home, job):
            report.add(watcher.documents[name], _Note(*fault, fatal and job.enabled))
    listing = await list_commands(home)
    report.errors += [Problem(plugin, None, why) for plugin, why in listing.errors.items()]
    for plugin, ignored in listing.ignored.items():
        why = f"it loads, but these have no effect here: {', '.join(ignored)}"
        report.warnings.append(Problem(plugin, None, why))


def _ignored_files(root: Path, documents: Iterable[Document]) -> Iterator[Problem]:
    included = {root / file for document in documents for file in included_files(document)}
    for pattern in "jobs/[!.]*.y*ml.txt", "jobs/[!.]*/*.y*ml":
        for path in set(root.glob(pattern)) - included:
            why = "is ignored; a job is a file directly in jobs/ whose name ends in .yaml"
            yield Problem(str(path.relative_to(root)), None, why)
