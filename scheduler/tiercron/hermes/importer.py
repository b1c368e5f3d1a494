"""Make a tiercron home of a Hermes Agent home."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiercron.config.catalog import MAX_JOBS
from tiercron.config.document import parse_document
from tiercron.config.files import MAX_BYTES
from tiercron.config.home import SETTINGS_FILES, Home, load_home
from tiercron.config.job_file import build_job
from tiercron.config.problems import ConfigError
from tiercron.config.variables import ENV_FILE
from tiercron.core.errors import UsageError
from tiercron.hermes.drafts import Draft
from tiercron.hermes.folders import copy_folder
from tiercron.hermes.jobs import Jobs
from tiercron.hermes.report import ImportedJob, ImportReport, Notes
from tiercron.hermes.settings import Conversion
from tiercron.hermes.source import ALIASES, AUTH, CONFIG, DIRECTORY, JOBS, SCRIPTS, read_source
from tiercron.hermes.staging import staged
from tiercron.hermes.targets import Targets
from tiercron.hermes.writing import yaml_file
from tiercron.store import keys
from tiercron.store.database import Database

_ORIGIN = "Imported from Hermes Agent."
_READ = (CONFIG, AUTH, SCRIPTS, ENV_FILE, DIRECTORY, ALIASES, "cron", "skills", "plugins")
_AUTH_READ = ("version", "updated_at", "credential_pool")


def import_home(hermes: Path, root: Path, environ: Mapping[str, str], now: float) -> ImportReport:
    """Raises UsageError or OSError, and then has changed nothing."""
    source, notes = read_source(hermes, environ), Notes()
    if len(source.jobs) > MAX_JOBS:
        raise UsageError(f"{JOBS} has more than the limit of {MAX_JOBS:,} jobs")
    conversion = Conversion(source, notes)
    targets = Targets(source, conversion.env)
    jobs = Jobs(conversion, targets, now)
    drafts = jobs.convert()
    settings = conversion.finish(jobs.models.pinned, now) | {"targets": targets.urls}
    settings["mcp_servers"] = jobs.tools.servers.settings
    if len(targets.urls) > 1:
        # By default alerts go to every target, and some of these are other people's chats.
        settings["alerts"] = {"to": (targets.homes or list(targets.urls))[:1]}
    with staged(root, hermes) as stage:
        home = _write_settings(stage, settings, conversion)
        imported = _write_jobs(home, drafts, notes)
        scripts = copy_folder(hermes / SCRIPTS, stage, SCRIPTS, notes)
        skills = jobs.tools.skills.copy(stage)
        jobs.tools.plugins.copy(stage)
        cooldowns = _write_pools(home, conversion)
        _note_the_rest(home, conversion)
    size = sum(pool.size for pool in conversion.pools)
    counts = scripts, skills, len(settings["mcp_servers"]), size, cooldowns
    return ImportReport(root, imported, *counts, list(dict.fromkeys(notes)))


def _write(path: Path, data: bytes) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)


def _write_settings(stage: Path, settings: dict[str, Any], conversion: Conversion) -> Home:
    written = {name: value for name, value in settings.items() if value}
    _write(stage / SETTINGS_FILES[0], yaml_file(written, [_ORIGIN]))
    if conversion.env.values:
        _write(stage / ENV_FILE, conversion.env.text().encode(errors="replace"))
    try:
        return load_home(stage, {})
    except ConfigError as error:
        faults = "; ".join(f"{p.setting}: {p.message}" for p in error.problems)
        raise UsageError(f"{CONFIG} has settings that tiercron cannot use: {faults}") from None


def _write_jobs(home: Home, drafts: list[Draft], notes: Notes) -> list[ImportedJob]:
    """Write the jobs that load. One that is left out takes the jobs that read it along."""
    files, names = {}, {draft.name for draft in drafts}
    todo = drafts
    while todo:
        for draft in todo:
            try:
                files[draft.name] = _job_file(home, draft, names)
            except ValueError as error:
                names.remove(draft.name)
                notes.add(f"job {draft.name}", f"not carried over: {error}")
        todo = [d for d in drafts if d.name in names and not names.issuperset(d.reads)]
    (home.root / "jobs").mkdir()
    imported = []
    for draft in (draft for draft in drafts if draft.name in names):
        _write(home.root / f"jobs/{draft.name}.yaml", files[draft.name])
        for message in draft.notes:
            notes.add(f"job {draft.name}", message)
        schedule, model = draft.fields.get("schedule"), draft.fields.get("model")
        imported.append(ImportedJob(draft.name, draft.hermes.id, draft.enabled, schedule, model))
    return imported


def _job_file(home: Home, draft: Draft, names: set[str]) -> bytes:
    text = yaml_file(draft.data, [_ORIGIN, *(f"Note: {note}." for note in draft.notes)])
    if len(text) > MAX_BYTES:
        raise ValueError("it is larger than the limit of 1 MiB")
    try:
        build_job(home, draft.name, parse_document(f"jobs/{draft.name}.yaml", text), names)
    except ConfigError as error:
        raise ValueError(f"{error.problems[0].setting}: {error.problems[0].message}") from None
    return text


def _write_pools(home: Home, conversion: Conversion) -> int:
    stored = [key for pool in conversion.pools for key in pool.stored]
    cooldowns = [cooldown for pool in conversion.pools for cooldown in pool.cooldowns]
    if stored or cooldowns:
        with Database.of(home) as database:
            for key in stored:
                database.write(keys.add, key)
            database.write(keys.set_cooldowns, cooldowns)
    return len(cooldowns)


def _note_the_rest(home: Home, conversion: Conversion) -> None:
    source, notes, settings = conversion.source, conversion.notes, home.settings
    main = conversion.main_hop
    if main and settings.is_local(main):
        for hop in (hop for hop in settings.fallback_providers if not settings.is_local(hop)):
            why = f"the main model is local, so only a job that names {hop} in `fallback` uses it"
            notes.add(f"{CONFIG}: fallback_providers", why)
    notes.left_out(CONFIG, (name for name in source.config if name != "_config_version"))
    used = source.asked | conversion.env.values.keys()
    notes.left_out(ENV_FILE, (name for name in source.env if name not in used))
    if isinstance(logins := source.auth.get("providers"), dict):
        notes.left_out(f"{AUTH}: OAuth logins", (name for name in logins if name != "zai"))
    known = (*_AUTH_READ, "providers")
    notes.left_out(AUTH, (name for name, v in source.auth.items() if v and name not in known))
    others = sorted(name for name in os.listdir(source.root) if name not in _READ)
    notes.left_out("other files", (n for n in others if not n.endswith((".lock", "-wal", "-shm"))))
