"""A home and its jobs with everything that could reach the outside taken out.

A drill's engine is given only what is made here: it holds no secret, command, address of an input
or a target, tool, server, plugin, delivery or database that it could use.
"""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiercron.config.home import Home
from tiercron.config.job import PAYLOAD, FileInput, ImageInput, Input, Job, JobInput, UrlInput
from tiercron.config.job_file import jobs_read_by
from tiercron.config.provider import KeyFile, Provider
from tiercron.config.settings import Target
from tiercron.config.skills import AUTO
from tiercron.config.tools import Tools
from tiercron.core.frozen import frozen
from tiercron.core.items import Item
from tiercron.core.messages import Image
from tiercron.failover.call import DEFAULT_TIMEOUT
from tiercron.failover.keyring import BorrowedKey
from tiercron.failover.keys import KEY_FILE, borrowed_labels, fingerprint
from tiercron.routing.classifier import without_tags
from tiercron.runs.inputs.input_steps import as_document
from tiercron.runs.inputs.sources import Read
from tiercron.runs.items.item_lists import Selection
from tiercron.store import steps
from tiercron.store.blobs import Document
from tiercron.store.database import read_if_any
from tiercron.store.keys import stored_keys
from tiercron.store.steps import NewStep
from tiercron.store.tables import StoredKey

NOBODY = "(nobody)"
"""Takes the alerts of a home that has no target for them."""

TOOL = "list_files"
"""The one that a rehearsed agent calls."""

_TEXT = "Stub text."
_ITEMS = 3
_PICTURE = "stub-picture"
_IMAGE = Image(b"\x89PNG\r\n\x1a\n", "image/png")


@frozen
class StubJob:
    job: Job
    given: list[NewStep]
    """The inputs, as steps that are done already."""

    @property
    def upstream(self) -> list[str]:
        return jobs_read_by(self.job)


def added_keys(home: Home) -> list[StoredKey]:
    """Stubs for the keys in the real database. A login has no token to be refreshed with."""
    return [
        StoredKey(
            provider=key.provider,
            label=key.label,
            fingerprint=fingerprint(_secret(key.fingerprint)),
            secret=_secret(key.fingerprint),
            oauth=key.oauth,
            refresh_token=None,
            expires_at=None,
            lifetime=None,
            refreshing_until=None,
            added_at=key.added_at,
        )
        for key in read_if_any(home, stored_keys) or ()
    ]


def _secret(of: str) -> str:
    """Keys that are the same stay the same, so a pool keeps its size."""
    return f"stub-{of}"


def stub_home(home: Home, scratch: Path, keyless: Collection[str]) -> Home:
    """The `keyless` providers lose their keys."""
    settings, env, providers = home.settings, dict[str, str](), {}
    for name, provider in settings.providers.items():
        own = {} if name in keyless else _keys(home, provider)
        env |= own
        # A borrowed key stands first in its pool, and is known by its label alone.
        labels = [label for label in borrowed_labels(provider) if label in own]
        unread = None if KEY_FILE in own else provider.key_file
        if name in keyless and borrowed_labels(provider):
            unread = KeyFile.model_construct(path=scratch / "no-key")
        providers[name] = provider.model_copy(
            update={
                "key_env": (*labels, *provider.key_env),
                "key_file": unread,
                "key_command": None,
                "headers": dict.fromkeys(provider.headers, "stub"),
            }
        )
    to = settings.alert_targets or (NOBODY,)
    changes = {
        "providers": providers,
        "mcp_servers": {},
        "targets": {name: Target(url=name) for name in (*to, *settings.targets)},
        "alerts": settings.alerts.model_copy(update={"to": to}),
        # A drill's failures last, so waiting would change nothing but how long it takes.
        "retry": settings.retry.model_copy(update={"backoff": 0, "patience": 0}),
    } | dict.fromkeys(["database", "heartbeat", "web"])
    return Home(scratch, settings.model_copy(update=changes), env, {})


def _keys(home: Home, provider: Provider) -> dict[str, str]:
    labels = borrowed_labels(provider)
    if KEY_FILE in labels and not asyncio.run(BorrowedKey(home, provider, KEY_FILE).read(0)):
        labels.remove(KEY_FILE)
    found = {name: fingerprint(value) for name in provider.key_env if (value := home.env.get(name))}
    return {name: _secret(of) for name, of in ({label: label for label in labels} | found).items()}


def stub_job(job: Job, jobs: Mapping[str, Job], rehearsed: Collection[str]) -> StubJob:
    """Of a prompt job. An input from a job that is `rehearsed` too stays as it is."""
    specs: dict[str, Input] = {}
    given = {PAYLOAD: {"text": _TEXT}} if job.webhook else dict[str, Document]()
    for name, spec in job.inputs.items():
        if isinstance(spec, JobInput) and spec.job in rehearsed:
            # What the simulator answers has none of the fields that a real output has.
            lines = {"format": "lines", "json_path": None, "key": None, "only_new": False}
            specs[name] = spec.model_copy(update=lines) if job.is_list(name) else spec
            continue
        given[name] = as_document(Read(_IMAGE if isinstance(spec, ImageInput) else _TEXT))
        if name == job.for_each:
            if isinstance(spec, ImageInput):  # An item's own picture would need a file.
                specs[_PICTURE], given[_PICTURE] = _without_source(spec), given[name]
            given[name] = _items()
        if isinstance(spec, JobInput) and _is_sensitive(spec.job, jobs):
            given[name]["inherited"] = f"input {name} is a sensitive output of job {spec.job}"
        specs[name] = _without_source(spec)
    changes = {
        "inputs": specs,
        "env": {},
        "when": "always",
        # The simulator cannot fit every schema, and no verdict should hang on its answer.
        "json_schema": None if job.json_schema is None else {"type": "object"},
        "expect": (),
        "deliver": (),
        "deliver_each": (),
        "deliver_if": None,
        "title": "auto" if job.title == "auto" else None,
        "timeout": DEFAULT_TIMEOUT,
        "ready_by": None,
        "deadline": DEFAULT_TIMEOUT,
    }
    if job.is_agent:
        changes |= _without_tools(job)
    if job.for_each:  # Stub items have none of the fields that its templates name.
        changes["prompt"] = without_tags(job.prompt or "").strip() or _TEXT
        changes["system"] = job.system and without_tags(job.system)
    done = [steps.given(f"input/{name}", result, 0) for name, result in given.items()]
    return StubJob(job.model_copy(update=changes), done)


def _without_tools(job: Job) -> dict[str, Any]:
    """`with_tools` gives it others, once there is a scratch folder."""
    may_act = job.tools and job.tools.may_act
    return {
        "tools": job.tools and Tools.model_construct(),
        "skills": (AUTO,) if AUTO in job.skills else (),
        "hooks": (),
        "confirm": (),
        "max_turns": 2,
        "json_schema": None,
        # No stub tool acts, so the approval task is asked about the answer instead.
        "approve": job.approve or (job.approve_tools if may_act else None),
        "approve_tools": None,
    }


def with_tools(stub: StubJob, scratch: Path) -> StubJob:
    """In the place of its own tools, an agent gets those for reading an empty folder."""
    job = stub.job
    if job.skills:
        (folder := scratch / "skills/stub").mkdir(parents=True, exist_ok=True)
        (folder / "SKILL.md").write_text(f"---\nname: stub\ndescription: {_TEXT}\n---\n{_TEXT}\n")
    if not job.tools:
        return stub
    (folder := scratch / "empty").mkdir(exist_ok=True)
    # `confirm` is what stops it after its first turn, until the rehearsal agrees.
    changes = {
        "tools": Tools.model_construct(files=folder),
        "confirm": (TOOL,) if _starts_with_a_turn(job) else (),
    }
    return replace(stub, job=job.model_copy(update=changes))


def _starts_with_a_turn(job: Job) -> bool:
    """It asks no side task first, and reads no other job."""
    return not job.skills and all(
        isinstance(spec, FileInput) or (isinstance(spec, UrlInput) and not spec.extract)
        for spec in job.inputs.values()
    )


def _items() -> Document:
    chosen = Selection(None, _ITEMS, may_leave=False)
    for number in range(1, _ITEMS + 1):
        chosen.add(Item(f"stub-{number}", _TEXT))
    return {"items": chosen.take(), "format": "lines", "left": 0, "aside": 0}


def _without_source(spec: Input) -> Input:
    """Keeps only what chooses a model or a side task."""
    if isinstance(spec, UrlInput):
        return UrlInput.model_construct(url="", extract=spec.extract)
    if isinstance(spec, ImageInput):
        return ImageInput.model_construct(image="")
    return FileInput.model_construct(file="")


def _is_sensitive(name: str, jobs: Mapping[str, Job]) -> bool:
    if (job := jobs.get(name)) is None:
        return False
    return bool(job.sensitive) or any(_is_sensitive(other, jobs) for other in jobs_read_by(job))
